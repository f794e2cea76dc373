"""The catalog has the comments of the SQL files, and is always what a rebuild would give."""

import shutil
from pathlib import Path

import duckdb
import pytest
from folders import folder
from support import cli, project, query, records, write

import gridlake
from gridlake.lake import catalog, template
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake

COMMENTS = """
select schema_name, table_name, column_name, comment from duckdb_columns()
where not internal and schema_name not like 'internal%' and comment is not null
union all
select schema_name, view_name, null, comment from duckdb_views()
where not internal and comment is not null
"""
DEFINITIONS = (
    "select schema_name from duckdb_schemas() where not internal",
    "select schema_name, view_name, sql, comment from duckdb_views() where not internal",
    "select schema_name, table_name, column_name, data_type, comment from duckdb_columns() "
    "where not internal",
    "select schema_name, function_name, macro_definition from duckdb_functions() "
    "where not internal",
    "select schema_name, type_name, labels from duckdb_types() where not internal",
)
AWKWARD = """it's "é" \\ $$ ?'; drop view runs; /* {x}"""


def plain(text, lake="lake"):
    with duckdb.connect(Path(lake, "catalog.duckdb"), read_only=True) as connection:
        return connection.execute(text).fetchall()


def counting(grain, remark):
    return f"-- {grain}\nselect\n    count(*) as cells  -- {remark}\nfrom cells"


def total(grain, remark):
    return f"-- {grain}\nselect\n    sum(removed)::int as Removed  -- {remark}\nfrom peel.summary"


def project_with_a_pipeline():
    folder({"summary": counting("The map.", "all of them")})
    project(
        {"total": total("The lake.", "rolls"), "kept": total("Kept.\n-- stored", "rolls")},
        grids={"a": "@@\n@.\n"},
    )
    with open("gridlake.toml", "a") as config:
        config.write('[jobs.toy]\npipeline = "./toy"\ninputs = ["inbox"]\nsettle = 0\n')


def test_the_template_is_that_of_the_sql_files():
    assert not template.is_outdated(), "run: make generate"


def test_every_way_into_the_lake_shows_the_comments():
    project_with_a_pipeline()
    cli("run")
    expected = {
        (table.schema, table.name, name, comment)
        for table in Snapshot.of(Lake.open("lake")).tables().values()
        for name, comment in [(None, table.grain), *((c.name, c.about) for c in table.columns)]
        if comment
    }
    assert {
        ("main", "runs", "status", "ok or failed"),
        ("windows", "summary", "job", "the job that it ran under"),
        ("toy", "summary", "cells", "all of them"),
        ("toy", "summary", None, "The map."),
        ("models", "total", "Removed", "rolls"),
        ("models", "kept", None, "Kept."),
    } < expected
    assert set(plain(COMMENTS)) == expected
    assert set(gridlake.connect("lake").execute(COMMENTS).fetchall()) == expected
    [(run_id,)] = plain("select run_id from toy.summary")
    for flags in ((), ("--run", run_id), ("--as-of", "2999-01-01")):
        assert {tuple(row.values()) for row in records("sql", COMMENTS, *flags)} == expected


def test_an_edit_of_only_a_comment_reaches_the_catalog_as_text():
    project_with_a_pipeline()
    cli("run")
    write("toy/summary.sql", counting(AWKWARD, AWKWARD))
    cli("run")
    edited = {("toy", "summary", None), ("toy", "summary", "cells")}
    assert {row[:3] for row in plain(COMMENTS) if row[3] == AWKWARD} == edited
    write("models/total.sql", total(AWKWARD, AWKWARD))
    cli("run")
    edited |= {("models", "total", None), ("models", "total", "Removed")}
    assert {row[:3] for row in plain(COMMENTS) if row[3] == AWKWARD} == edited
    assert plain("select count(*) from runs") == [(2,)]


def everything_in(lake):
    """All that a lake's catalog defines, and the rows of its tables."""
    with duckdb.connect(Path(lake, "catalog.duckdb"), read_only=True) as connection:
        tables = connection.execute("select schema_name, table_name from duckdb_tables()")
        rows = [f"from {schema}.{name}" for schema, name in sorted(tables.fetchall())]
        return [
            connection.execute(f"{text} order by all").fetchall() for text in (*DEFINITIONS, *rows)
        ]


def assert_is_as_if_rebuilt(lake="lake"):
    """Compare the catalog with one that is built with no earlier catalog and no kept template."""
    path = Path(lake, "catalog.duckdb")
    before, content = everything_in(lake), path.read_bytes()
    path.unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(template, "_cached_templates", {})
        catalog.refresh(Lake.open(lake))
    assert before == everything_in(lake)
    assert len(content) < 1.2 * path.stat().st_size
    path.write_bytes(content)


@pytest.mark.slow
def test_the_catalog_is_what_a_rebuild_gives_after_any_change_to_the_lake(monkeypatch):
    monkeypatch.setattr("gridlake.lake.contents.MANY_RUNS", 2)
    project_with_a_pipeline()
    cli("run")
    assert_is_as_if_rebuilt()

    write("inbox/a.txt", "@@@\n")
    write("inbox/b.txt", "@\n")
    write("inbox/ragged.txt", "@@\n@\n")
    cli("run", code=None)
    assert plain("select count(*) from runs where status = 'failed'") == [(2,)]
    assert_is_as_if_rebuilt()

    folder({"summary": counting("Edited.", "edited"), "extra": "select 1 as one  -- new"})
    write("models/total.sql", "select nothing from peel.summary")
    Path("models/kept.sql").unlink()
    cli("run", code=None)
    assert_is_as_if_rebuilt()

    gridlake.regions("inbox/a.txt")
    assert_is_as_if_rebuilt()
    cli("forget", "--pipeline", "regions")
    assert_is_as_if_rebuilt()
    cli("prune", "--older-than", "0s")
    assert_is_as_if_rebuilt()

    shutil.move("lake", "moved")
    gridlake.peel("inbox/b.txt", lake="moved")
    assert_is_as_if_rebuilt("moved")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "change",
    [
        "create table mine as select 1; drop view peel.rounds; comment on view runs is 'mine'",
        """create or replace macro internal."query_of_bingo.wins"() as 'select 1'""",
        "drop table internal.manifests; create or replace view internal.built as select 'older'",
        None,
    ],
    ids=["a user's views", "a user's macro", "older", "damaged"],
)
def test_the_next_run_keeps_nothing_of_a_catalog_that_was_changed(change):
    gridlake.peel(write("a.txt", "@\n"))
    path = Path("lake/catalog.duckdb")
    if change:
        with duckdb.connect(path) as connection:
            connection.execute(change)
    else:
        path.write_bytes(path.read_bytes()[:20_000])
    gridlake.peel(write("b.txt", "@\n"))
    assert_is_as_if_rebuilt()


@pytest.mark.sweep
@pytest.mark.parametrize("is_missing", [True, False], ids=["missing", "outdated"])
def test_the_catalog_is_the_same_without_the_generated_template(monkeypatch, is_missing):
    gridlake.regions(write("a.txt", "AB\n"))
    if not is_missing:
        with duckdb.connect("other.duckdb") as other:
            other.execute("create schema internal; create view internal.built as select 'other'")
    monkeypatch.setattr(template, "BUILT_INS", Path("other.duckdb").absolute())
    assert template.is_outdated()
    assert_is_as_if_rebuilt()


def test_a_kept_template_holds_nothing_of_another_lake():
    gridlake.peel(write("secret.txt", "@\n"), lake="first")
    gridlake.peel(write("a.txt", "@@\n"))
    assert query("select input from peel.summary") == [("a.txt",)]
    assert b"secret" not in Path("lake/catalog.duckdb").read_bytes()


def test_a_quoted_name_keeps_its_comment_and_the_catalog_can_be_attached():
    write("own/summary.sql", 'select count(*) as "all cells. n"  -- counted\nfrom cells')
    gridlake.apply("own", write("grid.txt", "ab\n"))
    with duckdb.connect() as connection:
        connection.execute("attach 'lake/catalog.duckdb' as other (read_only)")
        comment = "select comment from duckdb_columns() where column_name = 'all cells. n'"
        assert connection.execute(comment).fetchall() == [("counted",)]
        assert connection.execute('select "all cells. n" from other.own.summary').fetchall() == [
            (2,)
        ]
