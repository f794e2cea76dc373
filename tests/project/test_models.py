import os
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest
from support import cli, project, query, records, write

import gridlake
from gridlake.lake.store import Lake
from gridlake.project import models
from gridlake.project.definition import ModelFolders

TOTAL = "-- stored\nselect sum(removed) as total from peel.summary"


def publish():
    changes = models.publish(Lake.open(None), ModelFolders(Path("models"), Path.cwd()))
    return changes.done, [str(error) for error in changes.errors.values()]


@pytest.fixture(autouse=True)
def lake():
    project()
    gridlake.peel("inbox/a.txt")


AS_PEOPLE_WRITE = {
    "upper": ("SELECT MAX(Round) AS N FROM PEEL.ROUNDS", ["peel.rounds"]),
    "Quoted Name": ('select max("round") as "a ""b""" from "peel"."rounds"', ["peel.rounds"]),
    "comments": (
        "/* from nope; */ -- join regions.sides\nselect 9 as n -- it's; the end",
        [],
    ),
    "semicolon": ("select rounds, from peel.summary;  -- done\n\n", ["peel.summary"]),
    "windows": ("\ufeff-- Grain.\r\nselect rounds\r\nfrom peel.summary;\r\n", ["peel.summary"]),
    "runs_cte": ("with runs as (select 9 as copy) from runs", []),
    "itself": ("with itself as (from peel.summary) select rounds from itself", ["peel.summary"]),
    "shadow": ("with runs as (select 9 * count(*) from runs) from runs", ["runs"]),
    "inner": ("select max(n) from (with upper as (select 1 n) from upper) union all from upper "
              "order by 1 desc limit 1", ["models.upper"]),
    "recursive": ("with recursive t(n) as (select 1 union all select n + 1 from t where n < 9) "
                  "select max(n) from t", []),
    "a_reader": ('select (from MODELS."quoted name") from main.current_runs',
                 ["current_runs", "models.Quoted Name"]),
    "pivoted": ("pivot (select job, round from peel.rounds) on job in ('peel') using max(round)",
                ["peel.rounds"]),
}  # fmt: skip


@pytest.mark.parametrize("header", ["", "-- STORED\n"])
def test_models_as_people_write_sql(header):
    for name, (text, _) in AS_PEOPLE_WRITE.items():
        mark, body = ("\ufeff", text[1:]) if text[0] == "\ufeff" else ("", text)
        write(f"models/{name}.sql", mark + header + body)
    assert publish() == ({f"models.{name}": "published" for name in AS_PEOPLE_WRITE}, [])
    listed = {each["table"]: each for each in records("tables", "models")}
    for name, (_, reads) in AS_PEOPLE_WRITE.items():
        assert query(f'from models."{name}"') == [(9,)], name
        assert listed[f"models.{name}"]["reads"] == reads
        assert listed[f"models.{name}"]["stored"] == bool(header)


def test_a_stored_model_keeps_any_type_exactly():
    text = """
        select count(*), 1.5::decimal(9, 3) as price, sum(9007199254740993) as huge,
            interval '-1 day 5 microseconds' as took, [sum(9007199254740993)] as list,
            {'Key': interval 7 microseconds} as struct, map {'a': sum(9007199254740993)} as map,
            'B'::enum('a', 'B') as enum, date '2026-01-31' as day, '10:00:00+02'::timetz as time,
            '{"a": 1}'::json as json, [1, 2]::integer[2] as pair, null as nothing, '101'::bit,
            union_value(n := 1) as either, (1, 'a') as tuple, 'é' as "größe", 1 as a, 2 as a
        from peel.summary"""
    project({"view": text, "stored": f"-- stored{text}"})
    assert publish()[1] == []
    for shown in ("describe from models.{}", "select columns(*)::varchar from models.{}"):
        assert query(shown.format("stored")) == query(shown.format("view"))
    [described] = records("tables", "models.stored")
    assert described["columns"][1] == {"name": "price", "type": "decimal(9,3)", "about": ""}
    assert len(described["columns"]) == 19


FAULTS = {
    "syntax": ("selec 1", "syntax error"),
    "table": ("from peel.round", "did you mean 'peel.rounds'"),
    "column": ("select\nrmoved from peel.rounds", "LINE 2"),
    "key_name": ("-- key: inptu\nfrom peel.summary", "did you mean 'input'"),
    "key_repeats": ("-- key: job\n-- stored\nfrom peel.rounds", "key is repeated (job=peel)"),
    "key_null": ("-- key: a\n-- stored\nselect null::int as a", "key is null"),
    "when_run": ("-- stored\nselect job::integer from peel.summary", "Conversion Error"),
    "delete": ("delete from peel.cells", "DELETE is refused"),
    "create": ("create table t as select 1", "CREATE is refused"),
    "second": ("select 1; copy (select 1) to 'out.csv'", "COPY is refused"),
    "in_cte": ("with x as (copy (select 1) to 'out.csv') select 1", "COPY is refused"),
    "hidden": ("from query('select 1')", "query() is refused"),
    "logging": ("-- stored\nfrom enable_logging(storage = 'file', storage_path = 'out.csv')", ""),
    "two": ("select 1; select 2", "one SELECT, and holds 2"),
    "empty": ("-- to do", "one SELECT, and holds 0"),
    "pivot": ("pivot peel.rounds on round using max(removed)", "IN (...)"),
    "deep": ("select " + " + ".join(["1"] * 900), "nested too deeply"),
    "hen": ("from models.egg", "in a cycle"),
    "egg": ("from models.hen", "in a cycle"),
    "downstream": ("from models.syntax", "it reads models.syntax, which has failed"),
}


def test_a_bad_model_is_named_and_spoils_only_its_readers():
    project({"good": TOTAL, **{name: text for name, (text, _) in FAULTS.items()}})
    messages = cli("run", code=1).stderr.split("error: models/")[1:]
    found = {message.partition(".sql: ")[0]: message for message in messages}
    assert found.keys() == FAULTS.keys()
    for name, (_, cause) in FAULTS.items():
        assert cause in found[name]
    assert query("select total, (select count(*) from peel.cells) from models.good") == [(43, 100)]
    assert "models/table.sql: unknown table" in cli("sql", "from models.table", code=1).stderr
    assert not Path("out.csv").exists()


@pytest.mark.sweep
@pytest.mark.parametrize("first", [TOTAL, TOTAL.removeprefix("-- stored")])
@pytest.mark.parametrize("spoilt", ["selec", "select nope from runs", "from models.reader"])
def test_a_model_that_fails_keeps_its_last_good_form(first, spoilt, caplog):
    project({"total": first, "reader": "select total + 1 from models.total"})
    publish()
    write("models/total.sql", spoilt)
    for _ in range(2):
        assert any(error.startswith("models/total.sql: ") for error in publish()[1])
        assert query("from models.total, models.reader") == [(43, 44)]
    assert "models.total is out of date: it is at its last good form" in caplog.text
    write("models/total.sql", "select 7 as total")
    assert publish()[1] == []
    assert query("from models.reader") == [(8,)]


def test_a_reader_of_a_column_that_has_gone_fails_alone():
    project({"total": TOTAL, "reader": "select t.total from models.total as t"})
    publish()
    write("models/total.sql", "select 1 as other")
    done, [error] = publish()
    assert (done, error[:18]) == ({"models.total": "published"}, "models/reader.sql:")
    with pytest.raises(duckdb.Error, match=r"models/reader\.sql"):
        query("select count(*) from models.reader")


def test_a_stored_model_is_rebuilt_only_when_it_has_to_be():
    project(
        {
            "total": TOTAL,
            "doubled": "select 2 * total as n from models.total",
            "last": "-- stored\nfrom models.doubled",
            "areas": "-- stored\nselect count(*) from regions.regions",
        }
    )
    publish()
    assert publish() == ({}, [])
    write("models/doubled.sql", "select 3 * total as n from models.total")
    assert publish()[0] == {"models.doubled": "published", "models.last": "rebuilt"}
    write("inbox/b.txt", "@\n")
    rebuilt = [line for line in cli("run").stdout.splitlines() if line.startswith("models.")]
    assert rebuilt == ["models.total: rebuilt", "models.last: rebuilt"]
    assert query("from models.last") == [(132,)]

    for part in Path("lake/_models").glob("*.parquet"):
        part.unlink()
    assert query("select removed from peel.summary order by 1") == [(1,), (43,)]
    assert set(publish()[0]) == {"models.total", "models.last", "models.areas"}
    Path("models/areas.sql").unlink()
    assert publish()[0] == {"models.areas": "removed"}
    with pytest.raises(duckdb.CatalogException):
        query("from models.areas")


def test_the_lake_has_the_models_without_the_project():
    write("weights.csv", "job,weight\npeel,2\n")
    weighted = "select removed * weight as n from peel.summary join '../p/weights.csv' using (job)"
    project({"total": TOTAL, "view": "select total from models.total"})
    write("p/gridlake.toml", Path("gridlake.toml").read_text().replace('"lake"', '"../lake"'))
    shutil.copytree("models", "p/models")
    shutil.move("weights.csv", "p")
    write("p/models/weighted.sql", weighted)
    write("p/inbox/b.txt", "@\n")
    shutil.copy("inbox/a.txt", "p/inbox")
    cli("run", "p")
    for folder in ("p", "models"):
        shutil.rmtree(folder)
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        assert plain.execute("from models.view").fetchall() == [(44,)]
        assert plain.execute("from models.weighted order by 1").fetchall() == [(2,), (86,)]
    cli("export", "out")
    assert pl.read_parquet("out/models/view.parquet").rows() == [(44,)]


def test_stored_models_follow_a_run_that_has_no_project():
    project({"total": TOTAL, "history": "-- stored\nselect count(*) from runs"})
    publish()
    shutil.rmtree("models")
    gridlake.peel(write("inbox/a.txt", "@@\n"))
    assert query("from models.total, models.history") == [(2, 2)]
    cli("peel", write("b.txt", "@\n"))
    cli("prune")
    assert query("from models.total, models.history") == [(3, 2)]
    assert len(list(Path("lake/_models").glob("*.parquet"))) <= 4


def test_a_damaged_index_spoils_no_other_table():
    project({"total": TOTAL})
    publish()
    index = Path("lake/_models/index.json")
    write(index, index.read_text().replace("sum(", "max("))
    assert "is damaged" in cli("sql", "from peel.summary").stderr
    assert publish()[0] == {"models.total": "published"}


def test_a_query_that_is_under_way_keeps_the_previous_file_of_a_stored_model():
    project({"total": TOTAL})
    publish()
    with gridlake.connect() as earlier:
        gridlake.peel(write("inbox/a.txt", "@@\n"))
        assert earlier.execute("from models.total").fetchall() == [(43,)]
    assert query("from models.total") == [(2,)]


def test_a_model_that_asks_for_the_time_or_for_chance_never_freezes():
    volatile = {
        "stored": "-- stored\nselect now()::varchar as it",
        "view": "select current_timestamp::varchar as it",
        "chance": "-- stored\nselect random() as it",
        "reader": "-- stored\nfrom models.view",
        "viewer": "from models.chance",
    }
    steady = {"steady": "-- stored\nselect 'now()' as now, 1 as random"}
    project(volatile | steady, more='export = { to = "out", tables = ["models"] }')

    def after_a_run():
        shown = cli("run").stdout
        files = (pl.read_parquet(f"out/models/{name}.parquet").item() for name in volatile)
        return shown, [*files, *query("from models.stored"), *query("from models.reader")]

    (_, first), (shown, second) = after_a_run(), after_a_run()
    assert all(one != other for one, other in zip(first, second, strict=True))
    assert "exported 5 files" in shown
    assert "steady" not in shown
    cli("status")


@pytest.mark.slow
def test_the_time_is_in_utc_in_any_zone():
    recent = "select count(*) as n from runs where started_at > now() - interval 1 hour"
    assert records("sql", recent, env={**os.environ, "TZ": "Asia/Tokyo"}) == [{"n": 1}]


def test_a_relative_path_starts_at_the_project_s_folder(monkeypatch):
    forms = ["'names.csv'", "read_csv('names.csv')", "read_csv(['nam*.csv'])", '"names.csv"']
    check = "from peel.summary, 'names.csv' where name != 'own'"
    models = {f"m{at}": f"select 'é', name from {form}" for at, form in enumerate(forms)}
    Path("it's [1]").mkdir()
    monkeypatch.chdir("it's [1]")
    project({**models, "other": "select 'é', name from 'only_here.csv'"}, {"own": check})
    write("gridlake.toml", Path("gridlake.toml").read_text().replace('"lake"', '"../data/lake"'))
    write("names.csv", "name\nown\n")
    monkeypatch.chdir("..")
    write("names.csv", "name\nstray\n")
    write("only_here.csv", "name\nown\n")
    every = " union ".join(f"from models.{name}" for name in (*models, "other"))
    cli("run", "it's [1]")
    assert query(every, "data/lake") == [("é", "own")]
    cli("peel", "inbox/a.txt", "--lake", "data/lake")
    assert query(every, "data/lake") == [("é", "own")]


def test_a_model_is_built_within_the_memory_of_the_jobs():
    project({"limit": "-- stored\nselect current_setting('memory_limit')"})
    cli("run", "--memory", "1GB")
    [(limit,)] = query('from models."limit"')
    assert 300 < float(limit.removesuffix(" MiB")) < 550
