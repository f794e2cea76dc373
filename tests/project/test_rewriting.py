"""A query that is pointed at other tables, or at a project's files, means what it meant."""

from pathlib import Path

import duckdb
import pytest
from support import ROOT, cli, project, records, write

import gridlake
from gridlake.base import parser, syntax

QUERIES = [
    pytest.param(f"select {' + '.join(['a'] * 50)} as total from old.t", id="a long sum"),
    "from s: old.t",
    "table old.t",
    "summarize old.t",
    "describe old.t",
    "select column_name, max from (summarize select a from old.t)",
    'from "OLD" /* a comment. */ . T',
    "select 'é' as é, old.t.a, old.t.a + 1 from memory.old.t",
    "select (select max(a) from old.t), (select (select min(b) from old.t) from (values (1)))",
    "select columns('a|b') + (select count(*) from old.t), exists (from old.t) from old.t",
    "pivot old.t on c in ('x', 'y') using sum(a) as total, max(b)",
    "from old.t pivot (sum(a) for c in (x, y as other))",
    "unpivot old.t on a as First, b into name which value amount",
    "select [n + a for n in [1, 2, 3] if n > 1], list_apply([a], lambda n: -n) from old.t",
    "select * exclude (c, d) replace (a + 1 as a, b + 1 as b) from old.t",
    "select * rename (a as z, b as y, c as x), max(columns('a|b')) over () from old.t",
    "from old.t using sample reservoir(2 rows) repeatable (3)",
    "from old.t tablesample 100% (bernoulli)",
    "with recursive r (a, n) using key (a) as (select a, 0 from old.t union all "
    "select a, r.n + 1 from r join recurring.r as s using (a) where r.n < a) from r",
    "select x.a, y.b from old.t as x asof left join old.t as y on x.a > y.a",
    "select 1e0, 1.50, -1, 1_000, 123456789012345678901234567890123456789012345, '' from old.t",
    r"select 'it''s', e'a\nb', x'ab', c like 'x' escape '\', (-2) ** 2, a - -1 from old.t",
    "select date '2020-01-01' + interval (a) day, {'a b': a}, if(a > 1, 1, 2.5) from old.t",
    "select a, b, c, count(*) from old.t group by cube (a, b), c",
    "with v (a) as (values (1), (2)) from old.t semi join v using (a)",
    "with t as (select 7 as a) select t.a, u.a from t, old.t as u",
    "select a, sum(b) over w from old.t window w as (order by a) qualify a > 1 order by all desc",
]


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield connection


def answer(connection, schema, text):
    """The columns and rows of a query, when the one table is in `schema`."""
    rows = "(values (1, 5, 'x', 0), (2, 6, 'y', 0), (3, 7, 'x', 0)) as t (a, b, c, d)"
    connection.execute(f"create schema {schema}; create table {schema}.t as from {rows}")
    try:
        result = connection.sql(text)
        return result.columns, result.types, sorted(result.fetchall(), key=repr)
    finally:
        connection.execute(f"drop schema {schema} cascade")


@pytest.mark.parametrize("text", QUERIES)
def test_a_query_gives_the_same_names_types_and_rows_from_another_schema(connection, text):
    moved = parser.with_schemas(connection, text, {"old.t": "moved"})
    assert answer(connection, "moved", moved) == answer(connection, "old", text)


def test_a_query_that_duckdb_would_write_with_another_meaning_is_refused(connection):
    text = "select (-1)[1] from old.t"  # which it writes as -1[1]
    assert parser.with_schemas(connection, text, {"other.t": "moved"}) == text
    with pytest.raises(duckdb.Error, match="same meaning"):
        parser.with_schemas(connection, text, {"old.t": "moved"})
    with pytest.raises(duckdb.Error, match="split it"):
        parser.with_schemas(connection, f"select a{' + a' * 200} from old.t", {"old.t": "moved"})


def test_every_query_of_the_repository_can_be_written_again(connection):
    files = [*ROOT.glob("sql/**/*.sql"), *ROOT.glob("examples/**/*.sql")]
    trees = [tree for file in files for tree in syntax.statements(connection, file.read_text())]
    assert len([syntax.as_sql(connection, tree) for tree in trees]) > 50


def test_view_models_of_any_spelling_leave_out_a_one_off_run():
    models = {
        "prefixed": "select count(*) as runs from s: peel.summary",
        "tabled": "select count(*) as runs from (table peel.summary)",
        "summarized": "select max(count) as runs from (summarize peel.summary)",
    }
    project(models)
    cli("run")
    gridlake.peel(write("one-off.txt", "@@@@\n"), job="once")
    for name in models:
        assert records("sql", f"from models.{name}") == [{"runs": 1}]


@pytest.mark.parametrize(
    "rows", ["s: 'a.csv'", "(table 'a.csv')", "read_csv($$a.csv$$)", "read_csv(['a' || '.csv'])"]
)
def test_a_relative_path_starts_at_the_folder_however_it_is_spelt(connection, rows):
    write("a.csv", "place\nworking\n")
    write("it's [here]/a.csv", "place\nproject\n")
    query = parser.parse(connection, f"select place from {rows};", Path("it's [here]").absolute())
    assert connection.sql(query.text).fetchall() == [("project",)]
