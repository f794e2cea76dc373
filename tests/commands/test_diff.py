"""`gridlake diff`, and ages for --as-of."""

import shutil
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import cli, project, records, write

import gridlake
from gridlake.base.connection import new_connection
from gridlake.lake.comparing import CHANGES, Comparison
from gridlake.lake.records import now


def compared(before, after, key=()):
    """Each change's rows, without the column `change`."""
    for name, rows in (("before", before), ("after", after)):
        rows.write_parquet(name)
    with new_connection() as connection:
        found = Comparison.of(connection, Path("before").absolute(), Path("after").absolute(), key)
        return {each: [row[2:] for row in found.records(each).fetchall()] for each in CHANGES}


def test_random_tables_with_nulls_and_repeats():
    rng = np.random.default_rng(0)

    def some_rows():
        choices = ([None, 1, 2, 3], [None, "", "a"], [None, 0.5, 1e300])
        return [tuple(each[rng.integers(len(each))] for each in choices) for _ in range(12)]

    def frame(rows):
        return pl.DataFrame(rows, {"k": pl.Int64, "t": pl.String, "x": pl.Float64}, orient="row")

    for _ in range(10):
        old, new = some_rows(), some_rows()
        found = {name: Counter(rows) for name, rows in compared(frame(old), frame(new)).items()}
        added, removed = Counter(new) - Counter(old), Counter(old) - Counter(new)
        assert found == {"added": added, "removed": removed, "changed": Counter()}

        old, new = ({row[:2]: row for row in rows} for rows in (old, new))
        found = compared(frame(list(old.values())), frame(list(new.values())), ["k", "t"])
        assert {name: set(rows) for name, rows in found.items()} == {
            "added": {new[key] for key in new.keys() - old.keys()},
            "removed": {old[key] for key in old.keys() - new.keys()},
            "changed": {new[key] for key in new.keys() & old.keys() if new[key] != old[key]},
        }


def test_doubles_that_agree_to_twelve_digits_are_equal():
    equal = [(0.1 + 0.2, 0.3), (0.0, -0.0), (np.nan, np.nan), (np.inf, np.inf)]
    equal += [(1.0000000000049999, 1.0000000000050002)]  # these two round apart
    unequal = [(9.99999999998, 9.99999999999), (0.0, 1e-300), (np.nan, 1.0), (np.inf, 1e308)]
    old, new = (
        pl.DataFrame({"x": side}).with_row_index() for side in zip(*equal, *unequal, strict=True)
    )
    for key, changes in ((["index"], ["changed"]), ([], ["added", "removed"])):
        found = compared(old, new, key)
        assert {name: [row[0] for row in rows] for name, rows in found.items() if rows} == {
            change: [5, 6, 7, 8] for change in changes
        }


def test_a_key_that_repeats_pairs_the_equal_rows_first():
    old, new = (pl.DataFrame({"k": 1, "v": values}) for values in ([2, 3, 4], [1, 2, 3]))
    assert compared(old, new, ["k"]) == {"added": [], "removed": [], "changed": [(1, 1)]}


def test_a_changed_a_new_and_a_retired_input():
    for name in ("same", "edited", "retired"):
        gridlake.regions(write(f"{name}.txt", "AAB\n"))
    then = now()
    assert "0 added, 0 removed, 0 changed" in cli("diff", "regions.cells", "--as-of", then).stdout
    gridlake.regions("same.txt", force=True)
    gridlake.batch("regions", [write("edited.txt", "ABB\n"), write("new.txt", "C\n")])
    cli("forget", "retired.txt")

    shown = cli("diff", "regions.cells", "--as-of", then, code=1).stdout
    assert shown.startswith("regions.cells: 1 added, 3 removed, 1 changed\n")
    assert "columns that changed: value (1 row)" in shown
    assert shown.split()[-7:] == ["regions", "edited.txt", "0", "1", "A", "->", "B"]
    rows = records("diff", "regions.cells", "--as-of", then, code=1)
    assert [(row["change"], row["input"], row["value"], row["before"]) for row in rows] == [
        ("added", "new.txt", "C", None),
        *(("removed", "retired.txt", value, None) for value in "AAB"),
        ("changed", "edited.txt", "B", {"value": "A"}),
    ]
    sides = records("diff", "sides", "--as-of", then, code=1)  # a view
    assert {row["input"] for row in sides} == {"new.txt", "retired.txt", "edited.txt"}


def test_what_an_edit_to_the_models_would_change():
    rounds = "select run_id, round, removed from peel.rounds"
    keyed, unkeyed = f"-- key: run_id, round\n{rounds}", "select removed from peel.rounds"
    models = {"keyed": keyed, "unkeyed": unkeyed, "wider": unkeyed, "same": rounds}
    project(models, grids={"a": "@@@\n" * 3})
    cli("run")
    edits = {
        "keyed": keyed.replace("removed", "removed + (round = 2)::int as removed"),
        "unkeyed": f"{unkeyed} where round > 1",
        "wider": unkeyed.replace("removed", "removed, nullif(removed, 4) as change"),
        "new": "select 1 as one",
        "broken": "from nowhere",
    }
    for name, text in edits.items():
        write(f"models/{name}.sql", text)
    cli("run", "--trial", "--lake", "try", code=1)

    def diff(model, code=1):
        return records("diff", f"models.{model}", "--against", "try", code=code)

    assert diff("same", code=0) == []
    changed = {"change": "changed", "before": {"removed": 4}, "job": "peel", "input": "inbox/a.txt"}
    assert diff("keyed") == [changed | {"round": 2, "removed": 5}]
    assert diff("unkeyed") == [{"change": "removed", "before": None, "removed": 4}]
    assert diff("wider") == [
        {"change": "changed", "before": {"change": None}, "removed": 1, "change_1": 1}
    ]
    assert "new columns: change" in cli("diff", "wider", "--against", "try", code=1).stdout
    assert diff("new") == [{"change": "added", "before": None, "one": 1}]
    assert "has failed" in cli("diff", "broken", "--against", "try", code=1).stderr
    assert "several tables" in cli("diff", "summary", "--against", "try", code=2).stderr
    assert "give one of" in cli("diff", "keyed", code=2).stderr

    lines = cli("diff", "--against", "try", code=1).stdout.splitlines()
    assert lines[0].startswith("models.broken has failed in ")
    assert lines[1:] == [
        "models.keyed: 0 added, 0 removed, 1 changed",
        "models.new: new, with 1 row",
        "models.unkeyed: 0 added, 1 removed, 0 changed",
        "models.wider: 0 added, 0 removed, 1 changed; new columns: change",
        "",
        "Differences in 5 of 10 tables: the models and what would be exported.",
        "To see the rows of one: gridlake diff models.keyed --against try",
    ]
    backwards = records("diff", "--lake", "try", "--against", "lake", code=1)
    assert [(table["change"], table["removed"], table["gone_columns"]) for table in backwards] == [
        ("failed", None, []),
        ("changed", 0, []),
        ("gone", 1, []),
        ("changed", 0, []),
        ("changed", 0, ["change"]),
    ]


def test_as_of_takes_an_age():
    gridlake.peel(write("a.txt", "@\n"))
    time.sleep(0.01)
    count = "select count(*) as n from peel.summary"
    assert [records("sql", count, "--as-of", age) for age in ("1h", "0.001s")] == [
        [{"n": 0}],
        [{"n": 1}],
    ]
    assert gridlake.connect(as_of="2d").sql(count).fetchall() == [(0,)]
    assert "1 added" in cli("diff", "peel.summary", "--as-of", "1w", code=1).stdout
    assert "an age such as 1d" in cli("sql", count, "--as-of", "1y", code=2).stderr


@pytest.mark.slow
def test_a_column_of_another_type_is_named_and_compared():
    edits = {
        "text": ("1 as a, 2 as b", "'1' as a, 'two' as b"),
        "list": ("1 as a, 2 as b", "1 as a, [2] as b"),
        "day": ("1 as a, date '2020-01-01' as b", "1 as a, 2 as b"),
        "wide": (f"1 as a, {10**37}::hugeint as b", "1 as a, 0.55::decimal(38, 2) as b"),
        "same": ("1 as a, 2 as b", "1 as a, 2.0 as b"),
    }
    for side, lake in enumerate(("lake", "try")):
        project({name: f"-- key: a\nselect {texts[side]}" for name, texts in edits.items()})
        cli("run", "--trial", "--lake", lake) if side else cli("run")
    for name in edits:
        shown = cli("diff", f"models.{name}", "--against", "try", code=1).stdout
        assert f"0 added, 0 removed, {int(name != 'same')} changed" in shown
        assert "columns of another type: " in shown
    assert "b (integer -> decimal(2,1))" in shown
    done = cli("diff", "models.list", "--against", "try", "--json", code=1)
    assert done.stdout == '{"change":"changed","before":{"b":"2"},"a":1,"b":"[2]"}\n'
    assert "b (integer -> integer[])" in done.stderr
    assert records("diff", "--against", "try", code=1)[2] == {
        "table": "models.same",
        "change": "changed",
        **dict.fromkeys(CHANGES, 0),
        "new_columns": [],
        "gone_columns": [],
        "retyped_columns": [{"name": "b", "before": "integer", "after": "decimal(2,1)"}],
        "error": None,
    }


def test_a_run_in_both_states_is_compared_if_its_definition_has_changed():
    view = "-- key: row\n-- keeps runs apart\nselect run_id, row, {} as n from cells"
    write("toy/summary.sql", "select 1 as n")
    write("toy/v.sql", view.format(1))
    gridlake.apply("toy", write("a.txt", "A\n"))
    then = now()
    write("toy/v.sql", view.format(2))
    gridlake.apply("toy", write("b.txt", "A\n"))
    rows = records("diff", "toy.v", "--as-of", then, code=1)
    assert [(row["change"], row["input"]) for row in rows] == [
        ("added", "b.txt"),
        ("changed", "a.txt"),
    ]


def changed_tables(*flags):
    """By each table that differs: the counts of its added, removed and changed rows."""
    tables = records("diff", *flags, code=1)
    return {table["table"]: tuple(table[change] for change in CHANGES) for table in tables}


@pytest.mark.slow
def test_one_off_runs_ids_and_times_are_no_differences():
    models = {
        "renamed": "-- stored\nselect run_id as made_by, rounds from peel.summary",
        "timed": "select run_id, finished_at from runs where is_current",
    }
    export = '[export]\nto = "out"\ntables = ["peel.rounds", "runs", "inputs", "health"]'
    project(models, grids={"a": "@@@\n" * 3}, more=export)
    cli("run")
    cli("run", "--force")
    then = now()
    cli("peel", write("other.txt", "@\n"))
    cli("regions", "other.txt")
    cli("run", "--trial", "--lake", "elsewhere/try")

    for flags in (("--against", "elsewhere/try"), ("--as-of", then)):
        assert (
            cli("diff", *flags).stdout
            == "No differences in 6 tables: the models and what would be exported.\n"
        )
    assert records("diff", "--against", "elsewhere/try") == []
    for table in ("peel.rounds", "models.renamed"):
        assert records("diff", table, "--against", "elsewhere/try") == []
    # These two are not about the project, and so count the one-off runs.
    assert "1 removed" in cli("diff", "regions.cells", "--against", "elsewhere/try", code=1).stdout
    assert "1 added" in cli("diff", "peel.rounds", "--as-of", then, code=1).stdout

    Path("gridlake.toml").unlink()
    whole = changed_tables("--against", "elsewhere/try")
    assert whole["peel.cells"] == whole["regions.summary"] == (0, 1, 0)
    assert "peel.rounds" not in whole  # it is a view


@pytest.mark.slow
def test_an_edit_to_a_pipeline_that_a_one_off_command_has_tried():
    write("toy/summary.sql", "select 1 as n")
    write("toy/marked.sql", "-- key: row, col\nselect row, col, col as mark from cells")
    write("toy/dropped.sql", "select 1 as n")
    write("in/a.txt", "AB\n")
    write("in/b.txt", "A\n")
    write("gridlake.toml", '[jobs.own]\npipeline = "toy"\ninputs = "in"\nsettle = 0\n')
    cli("run")
    shutil.copytree("lake", "copy/lake")  # as in another checkout of the project
    then = now()
    # The two cells of a.txt swap their marks, which a careless sum of hashes would not notice.
    swapped = "select row, col, max(col) over () - col as mark from cells"
    write("toy/marked.sql", f"-- key: row, col\n{swapped}")
    Path("toy/dropped.sql").unlink()
    cli("apply", "toy", "in/a.txt")
    cli("run", "--trial", "--lake", "try")

    expected = {"toy.dropped": (0, 2, 0), "toy.marked": (0, 0, 2)}
    assert changed_tables("--against", "try") == expected
    assert "2 removed" in cli("diff", "dropped", "--against", "try", code=1).stdout
    assert records("diff", "--against", "copy/lake") == []
    cli("run")
    assert changed_tables("--as-of", then) == expected


@pytest.mark.slow
def test_a_job_that_takes_the_place_of_another():
    project(grids={"a": "@\n"})
    cli("run")
    write("gridlake.toml", '[jobs.patches]\npipeline = "regions"\ninputs = "inbox"\nsettle = 0\n')
    cli("run", "--trial", "--lake", "try")
    tables = changed_tables("--against", "try")
    assert (tables["peel.summary"], tables["regions.summary"]) == ((0, 1, 0), (1, 0, 0))

    cli("peel", "inbox/a.txt", "--lake", "only_one_offs")
    tables = changed_tables("--lake", "only_one_offs", "--against", "try")
    assert tables["regions.summary"] == (1, 0, 0)
    assert "peel.summary" not in tables


@pytest.mark.slow
def test_a_trial_that_fails_in_a_lake_with_good_rows_is_no_all_clear():
    project()
    cli("run")
    cli("run", "--trial", "--lake", "try")
    cli("diff", "--against", "try")
    write("inbox/a.txt", "@@\n@@@\n@@\n")
    cli("run", "--trial", "--lake", "try", code=1)
    [line] = cli("diff", "--against", "try", code=1).stdout.splitlines()
    assert line.startswith("job peel is failing in ") and "ragged" in line


@pytest.mark.parametrize(
    ("before", "after"),
    [("[[1], [2]]", "[[1, 2]]"), ("1::hugeint", f"{2**64}::hugeint"), ("[]::int[]", "null::int[]")],
)
def test_values_that_duckdb_hashes_alike_still_differ(before, after):
    write("a.txt", "ab\n")
    for lake, value in (("lake", before), ("try", after)):
        write("own/summary.sql", f"select {value} as figure from cells limit 1")
        gridlake.apply("own", "a.txt", lake=lake)
    assert "1 changed" in cli("diff", "own.summary", "--against", "try", code=1).stdout
