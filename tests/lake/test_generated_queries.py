"""`gridlake sql` and stored models give what plain DuckDB gives on the catalog."""

import re
import shutil
from collections import Counter
from contextlib import chdir, closing

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, project, random_grid, records, write

import gridlake
from gridlake.base.progress import QueryProgress
from gridlake.engine import routes
from gridlake.lake import catalog
from gridlake.lake.store import Lake

MODELS = {
    "busy": "select * from peel.neighbour_counts where neighbours > 1",
    "first": "from peel.neighbour_counts where input like '%a.txt'",
    "swapped": "select run_id, input as job, job as input, row, col from busy",
}
# All have run_id, job, input, row and col. The second view reads the first.
VIEWS = ["peel.occupied", "peel.neighbour_counts"]
TABLES = [
    *(VIEWS * 5),
    *("peel.cells", "regions.fences", "lake.peel.neighbour_counts", "lake.models.busy"),
    *(f"models.{name}" for name in MODELS),
]
# `@` stands where a table's alias may.
ON_THE_STAMP = [
    *("@input = 'inbox/a.txt'", "@input != 'inbox/b.txt'", "@input like '%b.txt'"),
    *("@input in ('c.txt', 'inbox/b.txt')", "@input not in ('c.txt', null)", "@input is null"),
    *("@job = 'once'", "@job = 'peel'", "upper(@job) between 'A' and 'P'", "@job < @input"),
    *("ends_with(@input, 'a.txt')", "@input is distinct from 'c.txt'", "@run_id is not null"),
    *("@run_id = 'RUN'", "(@job is null or @job = 'once')", "@job is distinct from 'peel'"),
]
OTHER_CONDITIONS = [
    *("@row < 2", "@col = 1", "@row + length(@input) > 11", "random() < 2", "true"),
    "@run_id in (select run_id from peel.summary where job = 'once')",
    "exists (from peel.occupied as o where o.col = 3 and input = 'inbox/b.txt')",
    "@row < (select count(*) / 9 from peel.neighbour_counts)",
]
JOINS = ["", "", "left", "right", "full", "semi", "anti"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A project with two inputs and view models, and one-off runs of two pipelines."""
    with chdir(folder := tmp_path_factory.mktemp("generated")):
        project(MODELS, grids={"a": random_grid(3, 3, "@@."), "b": random_grid(3, 4, "@@.", 1)})
        cli("run")
        gridlake.peel(write("c.txt", "@@\n@@\n@.\n.@\n"), job="once")
        gridlake.batch("regions", ["inbox/a.txt", "c.txt"])
    return folder


@pytest.fixture(scope="module")
def plain(folder):
    copy = shutil.copy(folder / "lake/catalog.duckdb", folder / "lake.duckdb")
    with duckdb.connect(copy, read_only=True) as connection:
        yield connection


@pytest.fixture(scope="module")
def routed(folder):
    """What `gridlake sql` does with a query, without starting DuckDB for each."""
    connection, snapshot = catalog.connect(Lake.open(folder / "lake"))

    def answer(text):
        answers = []
        progress = QueryProgress("", connection)
        router.answer(snapshot, text, lambda rows: answers.append(outcome(rows)), progress)
        return answers

    with connection, closing(routes.Router(connection, 10**9)) as router:
        yield answer


def outcome(rows):
    return rows.columns, rows.types, Counter(rows.fetchall())


def condition(random, aliases, depth=2):
    if depth and random.random() < 0.45:
        left, right = (condition(random, aliases, depth - 1) for _ in range(2))
        form = random.choice(["{} and {}", "{} and {}", "({} or {})", "not ({} and {})"])
        return form.format(left, right)
    term = random.choice(ON_THE_STAMP if random.random() < 0.75 else OTHER_CONDITIONS)
    return re.sub("@", lambda _: random.choice(aliases), term)


def source(random, alias, depth):
    if depth and random.random() < 0.25:
        return f"({query(random, depth - 1)}) as {alias}"
    renamed = " (run_id, input, job)" if random.random() < 0.1 else ""
    return f"{random.choice(TABLES)} as {alias}{renamed}"


def query(random, depth):
    """A query of the columns run_id, job, input, row and col, with one right answer."""
    first, second = (source(random, alias, depth) for alias in "ab")
    on_one, on_both = condition(random, ["", "a."]), condition(random, ["a.", "b."])
    columns, join = "a.run_id, a.job, a.input, a.row, a.col", random.choice(JOINS)
    mixed = "a.run_id, b.job, a.input, b.row, a.col"
    if join in ("semi", "anti"):
        mixed, on_both = columns, on_one
    on_shared = condition(random, ["a.", "a.", "b."][: 2 if mixed == columns else 3])
    using = on_shared.replace("a.input", "input")
    filtered = f"select {columns} from {first} where {on_one}"
    forms = [
        filtered,
        f"select run_id, input as job, job as input, row, col from {first} where {on_one}",
        f"{filtered} qualify rank() over (order by a.input, a.row) < 5",
        f"select run_id, job, input, count(*) over () as row, col from {first} qualify {on_one}",
        f"select {mixed} from {first} {join} join {second} "
        f"on a.row = b.row + 1 and a.col = b.col where {on_both}",
        f"select {mixed} from {first} {join} join {second} using (input, row, col) where {using}",
        f"select {columns} from {first} asof join (select distinct row from peel.occupied) as b "
        f"on a.row > b.row where {condition(random, ['a.'])}",
        f"select a.run_id, a.job, a.input, b.row, a.col from (select distinct row from "
        f"peel.occupied order by all) as b positional join (from {first} order by all) as a "
        f"where {condition(random, ['a.'])}",
    ]
    if depth:
        one, other = query(random, depth - 1), query(random, depth - 1)
        operator = random.choice(["union", "union all", "except all", "intersect"])
        forms += [
            f"({one}) {operator} ({other})",
            f"with occupied as ({one}) select {columns} from occupied as a where {on_one}",
            f"with recursive walk as (({one}) union select {columns} from walk as w "
            f"join {first} on a.row = w.row + 1 and a.col = w.col "
            f"where {condition(random, ['a.', 'w.'])}) from walk",
        ]
    return random.choice(forms)


def whole_query(random):
    text = query(random, depth=random.choice([0, 0, 1]))
    rows = f"from {random.choice(VIEWS)}"
    return random.choice(
        [
            *[text] * 8,
            f"describe {text}",
            f"({text}) union all (select run_id, job, input, row, col {rows} limit 0)",
            f"select count(*), (select count(*) {rows} using sample 17 rows) from ({text})",
            f"select count(*) {rows} tablesample 100% (bernoulli) where {condition(random, [''])}",
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("large", [0, 10**9], ids=["twins", "sql"])
@settings(max_examples=settings().max_examples * 5)
@given(random=st.randoms(use_true_random=True))
def test_a_generated_query_gives_what_the_catalog_gives(plain, routed, large, random):
    [(run_id,)] = plain.sql("select run_id from peel.summary where job = 'once'").fetchall()
    text = whole_query(random).replace("RUN", run_id)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routes, "_TWIN_CELLS", large)
        assert routed(text) == [outcome(plain.sql(text))], text


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize(
    "text",
    [
        # A bare `input` that is not the view's.
        "select count(*) from peel.occupied join ((select 'x' as input) as a "
        "join (select 'x' as input) as b using (input)) on true where input = 'x'",
        "select count(*) from (select 'C.TXT' collate nocase as input) "
        "join peel.occupied using (input) where input = 'C.txt'",
        "select (select count(*) from peel.occupied as o (a, b, c) where input = 'x') "
        "from (select 'x' as input)",
        # Rows that a condition drops have had a part in the answer.
        "select count(*) from peel.summary as s left join peel.occupied as o using (run_id) "
        "where o.input is null",
        "select count(*) from peel.occupied as o right join peel.summary as s using (run_id) "
        "where o.input is null",
        "select count(*) from (values ('z')) as v (name) asof join peel.occupied as o "
        "on v.name > o.input where o.input = 'c.txt'",
        "select n from range(99) as r (n) positional join peel.cells as c where c.job = 'once'",
        # Tables that are read unseen, and the database itself.
        "select count(*), (select count(*) from query_table('peel.occupied')) "
        "from peel.occupied where job = 'once'",
        "select count(*), (select sum(cells) from regions.transitions('c.txt', 'c.txt')) "
        "from regions.fences where job = 'none'",
        "select count(*), current_database(), current_catalog from peel.occupied",
        "select count(*), (select count(*) from information_schema.schemata "
        "where catalog_name like 'internal%') from peel.occupied",
        # A condition that DuckDB cannot write out again.
        pytest.param(
            "select count(*) from peel.occupied where job = job" + " || ''" * 99, id="long"
        ),
    ],
)
def test_a_query_that_only_seems_to_choose_runs_gives_what_the_catalog_gives(plain, routed, text):
    assert routed(text) == [outcome(plain.sql(text))]


@pytest.mark.parametrize(
    "rows", ["tablesample 1 rows where job = 'once'", "where job = 'once' using sample 1 rows"]
)
def test_a_sample_is_drawn_from_all_runs_before_the_filter(routed, rows):
    """Under a third of the rows are of that job, so 20 hits have a chance below 1 in 10**10."""
    draws = " union all ".join([f"(select row from peel.occupied {rows})"] * 20)
    [(_, _, counts)] = routed(draws)
    assert counts.total() < 20


@pytest.mark.parametrize(
    ("definition", "counted"),
    [
        ("view everything as from peel.occupied", "(select count(*) from everything)"),
        ("view runs as from peel.occupied", "(select count(*) from runs)"),
        ("macro everything() as (select count(*) from peel.occupied)", "everything()"),
        ("macro lower(text) as 'once'", "count(*)"),
    ],
)
def test_a_user_s_own_view_or_macro_sees_all_runs(folder, plain, definition, counted):
    text = f"select {counted} as n, count(*) from peel.occupied where lower(job) = 'once'"
    [row] = records("sql", f"create temp {definition}; {text}", "--lake", folder / "lake")
    assert [(row["n"],)] == plain.sql("select count(*) from peel.occupied").fetchall()


@pytest.mark.slow
def test_a_filter_by_chance_and_a_recursion_see_the_rows_in_a_query_and_in_a_stored_model():
    # Of 10,000 rows it keeps 100, and is outside these bounds less than once in 10**12 times.
    chance = "select count(*) between 30 and 200 as ok from peel.occupied where random() < 0.01"
    # Without the view's rows, this would count for ever.
    recursion = """
        with recursive counted (n) as (
            select 0 union all select n + 1 from counted
            where n + 4990 != (select count(row) from peel.occupied where input like '%a.txt')
        )
        select max(n) = 10 as ok from counted
    """
    queries = {"chance": chance, "recursion": recursion}
    grid = ("@" * 100 + "\n") * 50
    project(
        {name: f"-- stored\n{text}" for name, text in queries.items()}, grids={"a": grid, "b": grid}
    )
    cli("run", own_process=True)  # which has a time limit
    for name, text in queries.items():
        assert records("sql", text) == records("sql", f"from models.{name}") == [{"ok": True}]
