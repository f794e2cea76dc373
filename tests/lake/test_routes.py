"""A query gives the same rows by each route, and reads only the runs that it needs."""

import shutil
from pathlib import Path

import duckdb
import pexpect
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import GRIDLAKE, RELEASED, cli, game_text, project, random_grid, records, write

import gridlake
from gridlake.base.progress import QueryProgress
from gridlake.engine import routes, stored_runs
from gridlake.lake import catalog
from gridlake.lake.store import Lake
from gridlake.spec import builtin

GAME = game_text([3, 1, 4, 2, 9], [[[1, 2], [3, 4]], [[9, "FREE"], [7, 1]]])


def all_are_large(monkeypatch, least=0):
    for limit in ("_TWIN_CELLS", "_TWIN_CELLS_IF_OPTIONAL"):
        monkeypatch.setattr(routes, limit, least)


@pytest.fixture
def computed(monkeypatch):
    """The tables and inputs that have gone to a twin."""
    found, honest = [], stored_runs.parts_of

    def watched(pipeline, files, table, *more):
        found.append((table.name, files.stamp.input))
        return honest(pipeline, files, table, *more)

    monkeypatch.setattr(stored_runs, "parts_of", watched)
    return found


def routed(connection, snapshot, text):
    frames, router = [], routes.Router(connection, 10**9)
    progress = QueryProgress("", connection)
    router.answer(snapshot, text, lambda rows: frames.append(rows.pl()), progress)
    router.close()
    [frame] = frames
    return frame


@pytest.mark.sweep(every=2)
@pytest.mark.parametrize("name", ["peel", "regions", "bingo"])
def test_every_view_has_the_same_rows_by_each_route(name, monkeypatch, computed):
    """Over the runs of an earlier release, one that stores every table, and two that do not."""
    shutil.copytree(RELEASED[2], ".", dirs_exist_ok=True)
    views = [table for table in builtin.pipelines()[name].tables.values() if not table.stored]
    for seed, store in enumerate([[table.name for table in views], [], []]):
        content = GAME if name == "bingo" else random_grid(6, 7, "@@.", seed)
        getattr(gridlake, name)(write(f"{seed}.txt", content), store=store)
    connection, snapshot = catalog.connect(Lake.open(None))
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        for table in views:
            expected = plain.sql(f"from {table.sql_name} order by all").pl()
            assert table.optional or expected["run_id"].n_unique() > 3
            for least in (0, 10**9):  # by any twin, and by SQL over some of the runs
                all_are_large(monkeypatch, least)
                query = f"from {table.sql_name} where input != '2.txt' order by all"
                found = routed(connection, snapshot, query)
                assert_frame_equal(found, expected.filter(pl.col("input") != "2.txt"), rel_tol=1e-9)
    inputs = {input for _, input in computed}
    assert "1.txt" in inputs and len(inputs) > 1 and not inputs & {"0.txt", "2.txt"}


@pytest.fixture
def three_maps(monkeypatch):
    all_are_large(monkeypatch, 100)
    maps = {"a_large": (40, 40), "small": (3, 3), "z_large": (20, 20)}
    paths = [write(f"{name}.txt", random_grid(*shape, "AB")) for name, shape in maps.items()]
    gridlake.batch("regions", paths)


def test_only_the_runs_that_a_query_s_filters_leave_are_computed(three_maps, computed):
    small = "(from regions.summary where area = 9)"
    lake = gridlake.connect()
    for rest, needed in {
        "where input in ('small.txt', 'other.txt')": "",
        "where input like 'sm%'": "",
        f"join {small} using (run_id) where sides.input = 'small.txt'": "",
        "join regions.regions as r using (run_id) where sides.input like 'z%' and r.area > 0": "z",
        "where (lower(INPUT) like 'z%' or job = 'none') and random() < 2": "z",
        "where parse_filename(input) not in ('a_large.txt')": "z",
        "limit 0": "",
        "positional join range(9)": "",  # a twin's rows may come in another order
        "tablesample reservoir(9999 rows) repeatable (1)": "",
        "where input = 'none'": "",
        "where row between 3 and 3 and col < 20": "",  # a corner comes by SQL
        "where input like 'z%' and row != col": "z",
        "where input like 'z%' and row > 1": "z",
        "where length is null or input = 'small.txt'": "az",
        f"where run_id in (select run_id from {small})": "az",
    }.items():
        computed.clear()
        query = f"select count(*) as n, sum(sides.length) as length from regions.sides {rest}"
        rows = records("sql", query)
        assert [tuple(row.values()) for row in rows] == lake.sql(query).fetchall(), rest
        assert "".join(sorted(input[0] for _, input in computed)) == needed, rest
    computed.clear()
    assert len(records("sql", "describe regions.sides")) > 3
    cli("sql", "select lenght from regions.sides", code=1)
    assert computed == []
    records("sql", "create temp table t as select 1; select count(*) from regions.sides")
    assert len(computed) == 2


def test_rows_in_any_form_and_errors_are_those_of_the_catalog(three_maps):
    query = "select region from regions.labels union all select region from regions.sides"
    query += " where input like 'z%'"
    expected = sorted(str(region) for (region,) in gridlake.connect().sql(query).fetchall())
    assert sorted(cli("sql", query, "--csv").stdout.split()[1:]) == expected
    cli("sql", query, "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").height == len(expected)
    assert '"length"' in cli("sql", "select lenght from regions.sides", code=1).stderr
    assert "no way" in cli("sql", "select error('no way') from regions.sides", code=1).stderr
    with_a_macro = "select max(regions.distance(0, 0, 3, 4, null, null)) as d from regions.sides"
    assert records("sql", with_a_macro) == [{"d": 5}]
    own_view = "create temp view v as from regions.fences; select count(*) > 0 as some from v"
    assert records("sql", f"{own_view} join regions.sides using (run_id)") == [{"some": True}]


def test_models_take_the_same_routes_and_count_only_the_project_s_jobs(monkeypatch, computed):
    all_are_large(monkeypatch)
    gridlake.peel(write("one-off.txt", "@@@@\n"), job="once")
    total = "select sum(neighbours) as total from peel.neighbour_counts"
    project({"view": total, "stored": "-- stored\nfrom view"}, grids={"a": "@@\n"})
    cli("run")
    assert computed == [("neighbour_counts", "inbox/a.txt")]
    for model in ("view", "stored"):
        assert records("sql", f"from models.{model}") == [{"total": 2}]
    assert [input for _, input in computed] == ["inbox/a.txt"] * 2


def test_a_filter_reaches_the_cores_in_plain_duckdb():
    """The parts of the other run are not read, or the query would fail."""
    kept, other = gridlake.batch("regions", [write(f"{n}.txt", "AAA\n" * 3) for n in "ab"])
    part = next(other.path.glob("labels/*"))
    part.write_bytes(b"PAR1" + bytes(60) + part.read_bytes()[64:])
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        cores = "select row, col from regions.core_cells"
        assert plain.sql(f"{cores} where run_id = '{kept.run_id}'").fetchall() == [(1, 1)]
        with pytest.raises(duckdb.Error):
            plain.sql(cores).fetchall()


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["sql", "from models.slow"], ["run"]])
def test_a_slow_query_or_model_shows_its_name_and_ctrl_c_ends_it(arguments, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    slow = "select max(hash(n)) as most from range(1e13::bigint) as numbers (n)"
    project({"slow": slow})
    cli("run")
    Path("models/slow.sql").write_text(f"-- stored\n{slow}")
    with pexpect.spawn(GRIDLAKE, arguments, encoding="utf-8", dimensions=(50, 200)) as terminal:
        terminal.expect(r"models\.slow .*\d%", timeout=60)
        terminal.sendintr()
        terminal.expect("interrupted")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 130
