"""A pipeline that calls another gets the tables that the other gives alone."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from maps import NO_DATA, blocks, geotiff
from polars.testing import assert_frame_equal
from support import ROOT, cli, manifest_of, query, records, rows_of, with_added_files, write

import gridlake
from gridlake.spec import builtin

UTM = 32617, 500_000, 3_700_000, 30
DEGREES = 4326, 20, 60, 0.0005
ONE_ROW = "select 1 as one"
# It has no row for a cell with no data, nor for one of class 3, and its rows are in no order.
CHOSEN = "select row, col, value from cells where value != '3' order by hash(row, col)"
SIZES = {
    "parameters.sql": "create table parameters (least integer default 1, joined integer default 4)",
    "large.sql": "-- key: region\nselect region, value, area "
    "from regions.regions(cells, connectivity := joined), parameters where area >= least",
    "unused.sql": "select error('no call needs this table')::integer as never from cells",
    "summary.sql": "select count(*) as large from large",
}


def folder(name, files):
    shutil.rmtree(name, ignore_errors=True)
    for file, text in ({"summary.sql": ONE_ROW} | files).items():
        write(f"{name}/{file}", text)
    return name


def own_rows(result, table):
    return result.table(table).drop("run_id", "job", "input").collect()


def assert_same_rows(called, alone):
    exact = [name for name, kind in alone.schema.items() if not kind.is_float()]
    order = [*exact, *(name for name in alone.columns if name not in exact)]
    assert_frame_equal(called.sort(order), alone.sort(order), rel_tol=1e-9, abs_tol=1e-9)


def as_arguments(options):
    return "".join(f", {name} := {value!r}" for name, value in options.items())


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize(
    ("pipeline", "options", "place", "settings"),
    [
        ("peel", {"occupied": 1, "threshold": 5}, UTM, {}),
        ("peel", {"occupied": "2", "neighbours": 4}, UTM, {"engine": "sql", "audit": True}),
        ("regions", {"connectivity": 8, "zone_size": 7}, UTM, {"band_rows": 3}),
        ("regions", {"edge_depth": "70m"}, DEGREES, {"engine": "sql"}),
        ("windows", {"radius": [60, 100], "value": [1, 2]}, UTM, {"band_rows": 4, "audit": True}),
        ("windows", {"radius": 90, "step": 2}, DEGREES, {"engine": "sql"}),
    ],
)
def test_each_called_table_equals_that_of_the_pipeline_alone(pipeline, options, place, settings):
    grid = blocks(17, 19, seed=len(options) + len(settings))
    geotiff("chosen.tif", np.where(grid == 3, NO_DATA, grid), *place)
    stored = {"metrics": True} if pipeline == "regions" else {}
    alone = getattr(gridlake, pipeline)("chosen.tif", **options, **stored)
    tables = builtin.pipelines()[pipeline].tables
    files = {
        f"their_{name}.sql": f"from {pipeline}.{name}(chosen{as_arguments(options)})"
        for name in tables
    }
    caller = folder("caller", {"chosen.sql": CHOSEN, **files})
    called = gridlake.apply(caller, geotiff("map.tif", grid, *place), **settings)
    for name in tables:
        assert_same_rows(own_rows(called, f"their_{name}"), own_rows(alone, name))


@pytest.mark.sweep
@pytest.mark.parametrize("value_type", ["varchar", "smallint", "float", "decimal(4, 1)"])
def test_a_call_on_the_cells_gives_the_same_whatever_their_type(value_type):
    source = geotiff("map.tif", blocks(12, 11), *UTM)
    files = {
        "cells.sql": f"create table cells (row integer, col integer, value {value_type})",
        "patches.sql": "from regions.regions(cells)",
    }
    called = gridlake.apply(folder("caller", files), source)
    assert_same_rows(own_rows(called, "patches"), own_rows(gridlake.regions(source), "regions"))


def test_text_keeps_its_spelling_and_a_boolean_is_0_or_1():
    files = {
        "spelt.sql": "select row, col, ['1', '01', 'NA'][col + 1] as value from cells",
        "marked.sql": "select row, col, col = 0 as value from cells",
        "classes.sql": "select value from regions.classes(spelt) "
        "union all select 'is ' || value from regions.classes(marked)",
    }
    found = rows_of(gridlake.apply(folder("caller", files), write("a.txt", "AAA\n")), "classes")
    assert found == {("1",), ("01",), ("NA",), ("is 0",), ("is 1",)}


@pytest.mark.sweep
@pytest.mark.parametrize("engine", ["polars", "sql"])
def test_a_called_folder_and_a_call_inside_it(engine):
    grid = blocks(15, 14)
    geotiff("chosen.tif", np.where(grid == 3, NO_DATA, grid), *UTM)
    without_the_fault = {name: text for name, text in SIZES.items() if name != "unused.sql"}
    alone = gridlake.apply(folder("sizes", without_the_fault), "chosen.tif", least=5, joined=8)
    folder("sizes", SIZES)
    files = {
        "parameters.sql": "create table parameters (Smallest integer default 5)",
        "chosen.sql": CHOSEN,
        "large.sql": "select large.* from sizes.large(chosen, joined := 8, least := smallest)",
    }
    source = geotiff("map.tif", grid, *UTM)
    called = gridlake.apply(folder("caller", files), source, engine=engine, lake="other")
    assert len(rows_of(alone, "large")) > 1
    assert_same_rows(own_rows(called, "large"), own_rows(alone, "large"))
    assert query("select pipeline from runs", "other") == [("caller",)]
    assert manifest_of(called)["tables"].keys() == {
        "parameters",
        "cells",
        "chosen",
        "large",
        "summary",
    }


def test_a_callee_takes_numbers_and_further_inputs_from_tables():
    callee = {
        "cells.sql": "create table cells (row integer, col integer, value double)",
        "inputs/heights.sql": "create table heights (row integer, col integer, value float)",
        "inputs/mask.sql": "create table mask (row integer, col integer)",
        "inputs/weights.sql": "create table weights (col integer primary key, weight double)",
        "inputs/spare.sql": "-- optional\ncreate table spare (row integer, col integer)",
        "summary.sql": "select sum(cells.value * heights.value * weight) as total, "
        "(select count(*) from spare) as spare from cells join heights using (row, col) "
        "join mask using (row, col) join weights using (col)",
    }
    files = {
        "thirds.sql": "select row, col, (row * 3 + col) / 3 as value from cells",
        "marks.sql": "select row, col, value from cells",
        "factors.sql": "select range as col, 'x' as more, range + 1 as Weight from range(3)",
        "summary.sql": "from weigh.summary("
        "thirds, heights := marks, mask := marks, weights := factors)",
    }
    folder("weigh", callee)
    result = gridlake.apply(folder("caller", files), write("a.txt", "102\n030\n"), max_values=4)
    assert (result.summary.total, result.summary.spare) == (pytest.approx(2 / 3 * 6 + 4 / 3 * 6), 0)


def test_like_calls_share_their_steps_and_take_only_those_that_they_need():
    files = {
        "a.sql": "from regions.labels(cells, connectivity := 8, edge_depth := 1)",
        "b.sql": "from regions.sides(cells, edge_depth := 1, connectivity := 8)",
        "c.sql": "from regions.labels(cells)",
        "d.sql": "from peel.neighbour_counts(cells, occupied := 'A')",
    }
    result = gridlake.apply(folder("caller", files), write("a.txt", "AB\nBA\n"))
    steps = [name.rpartition(": ")[2] for name in manifest_of(result)["steps"]]
    assert [steps.count(name) for name in ("labels", "sides", "fences", "removals")] == [2, 1, 0, 0]
    assert [max(row[2] for row in rows_of(result, name)) for name in "ac"] == [2, 4]


def test_options_that_differ_only_in_case_are_two_calls():
    counts = [f"(select occupied from peel.summary(cells, occupied := '{v}'))" for v in "aA"]
    files = {"summary.sql": "select {} as small, {} as large".format(*counts)}
    summary = gridlake.apply(folder("caller", files), write("a.txt", "aAA\n")).summary
    assert (summary.small, summary.large) == (1, 2)


def test_a_loop_and_an_audit_may_call():
    files = {
        "grown.toml": "steps = ['patches', { times = 2, do = ['patches += again'] }]",
        "grown/patches.sql": "select region from regions.regions(cells)",
        "grown/again.sql": "select region from regions.regions(cells)",
        "grown.sql": "select count(*) as patches from patches",
        "audits/thorough/is_whole.sql": "from regions.summary(cells, connectivity := 8) "
        "where regions > 1",
    }
    assert rows_of(gridlake.apply(folder("caller", files), write("a.txt", "AB\n")), "grown") == {
        (6,)
    }
    with pytest.raises(gridlake.GridlakeError, match="the audit is_whole failed"):
        gridlake.apply("caller", "a.txt", audit=True)


def test_a_callee_s_audits_run_where_they_concern_what_it_computes():
    audits = {
        "audits/few.sql": "from summary where large > 2",
        "audits/low.sql": "-- severity: warn\nfrom parameters where height > 1",
        "audits/never.sql": "from unused",
    }
    folder("sizes", SIZES | audits)
    folder(
        "caller", {"large.sql": "from sizes.large(cells)", "all.sql": "from sizes.summary(cells)"}
    )
    [note] = gridlake.apply("caller", write("a.txt", "AB\nAB\n")).notes
    assert note.startswith("sizes(cells): the audit low warns")
    with pytest.raises(
        gridlake.GridlakeError, match=r"call of sizes\(cells\): .*few.sql: the audit"
    ):
        gridlake.apply("caller", write("a.txt", "ABC\n"))
    assert query("select large from caller.all") == [(2,)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("from regions.region(cells)", "regions: unknown table 'region'; did you mean 'regions'"),
        ("from region.labels(cells)", "unknown pipeline 'region'; did you mean 'regions'"),
        ("from regions.labels(cells, conectivity := 8)", "unknown option 'conectivity'; did you"),
        ("from regions.labels(cells, nodata := 8)", "unknown option 'nodata'"),
        ("from regions.labels(cells, connectivity := 5)", "connectivity must be one of 4, 8"),
        ("from regions.labels(cells, connectivity := joined)", "unknown option 'joined'"),
        ("from regions.labels(cells, connectivity := (from summary))", "must be a constant"),
        ("from regions.labels(cells, planar := true, planar := true)", "twice|uplicate"),
        ("from regions.labels(cells, 8)", "takes a table, and then only arguments such as"),
        ("from regions.labels", r"give it a grid, as in regions.labels\(cells\)"),
        ("from regions.labels()", "takes a table"),
        ("from regions.labels('cells')", "must be the name of one of the folder's tables"),
        ("from regions.labels(cels)", "unknown table 'cels'; did you mean 'cells'"),
        ("with cells as (from summary) from regions.labels(cells)", "is cells, which is a CTE"),
        ("from regions.labels(summary)", "needs a column row, which .*summary.sql lacks"),
        ("from regions.labels(found)", "it is in a cycle"),
        ("from windows.summary(cells)", "windows needs the option radius"),
        ("from bingo.wins(cells)", "bingo cannot be called"),
        ("from masked.summary(cells)", "needs the input mask; give it as mask := TABLE"),
        ("from masked.summary(cells, mask := 1)", "must be the name of one of the folder's tables"),
        ("from caller.summary(cells)", "it is in a cycle: caller calls caller"),
    ],
)
def test_a_mistaken_call_is_refused_with_its_file_before_any_input_is_read(text, cause):
    folder("masked", {"inputs/mask.sql": "create table mask (row integer, col integer)"})
    with pytest.raises(gridlake.UsageError, match=f"caller/found.sql: .*({cause})"):
        gridlake.apply(folder("caller", {"found.sql": text}), write("a.txt", "A\n"))
    assert not Path("lake").exists()


def test_a_cycle_through_other_folders_is_named():
    for name, callee in (("a", "b"), ("b", "c"), ("c", "b")):
        folder(name, {"summary.sql": f"from {callee}.summary(cells)"})
    with pytest.raises(gridlake.UsageError, match=r"c/summary.sql: .* cycle: b calls c calls b"):
        gridlake.apply("a", write("a.txt", "A\n"))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("from cells union all from cells", r"two rows for the cell \(row 0, col 0\)"),
        (
            "select row - 1 as row, col, value from cells",
            r"\(row -1, col 0\), which is off the grid",
        ),
        (
            "select row, col + 1 as col, value from cells",
            r"\(row 0, col 2\), which is off the grid",
        ),
        ("select row, nullif(col, 1) as col, value from cells", r"\(row 0, col null\)"),
        (
            "select row, col, col / 2 as value from cells",
            "row 0, col 1: the value '0.5' does not fit",
        ),
        ("select row, col, -col as value from cells", "row 0, col 1: the value '-1' fails"),
    ],
)
def test_a_table_that_is_no_grid_of_the_callee_fails_the_run_and_loses_nothing(rows, cause):
    typed = "create table cells (row integer, col integer, value integer check (value >= 0))"
    folder("counts", {"cells.sql": typed, "summary.sql": "select count(value) as cells from cells"})
    files = {"given.sql": "from cells", "summary.sql": "from counts.summary(given)"}
    gridlake.apply(folder("caller", files), write("a.txt", "12\n"))
    Path("caller/given.sql").write_text(rows)
    write("gridlake.toml", '[jobs.a]\npipeline = "caller"\ninputs = "a.txt"\nsettle = 0')
    [failed] = records("run", code=1)
    assert re.search(
        rf"caller/summary.sql: in the call of counts\(given\): .*{cause}", failed["error"]
    )
    assert query("select cells from caller.summary") == [(2,)]


def test_a_call_s_metres_are_right_or_refused_as_the_pipeline_s_are():
    source = geotiff("map.tif", blocks(9, 9), None, 20, 60, 0.001)
    areas = "select round(sum(ca) * 1e10)::integer as area from regions.class_metrics(cells{})"
    with pytest.raises(gridlake.InputError, match=r"look like degrees.*the argument planar"):
        gridlake.apply(folder("caller", {"summary.sql": areas.format("")}), source)
    planar = folder("caller", {"summary.sql": areas.format(", planar := true")})
    assert gridlake.apply(planar, source).summary.area == (blocks(9, 9) != NO_DATA).sum()

    write("a.txt", "AB\n"), write("a.tfw", "30\n0\n0\n-30\n15\n15\n")
    folder("nested", {"summary.sql": areas.format("")})
    with pytest.raises(gridlake.InputError, match="The size of its cells is unknown"):
        gridlake.apply(folder("outer", {"summary.sql": "from nested.summary(cells)"}), "a.txt")


def test_a_changed_callee_runs_the_input_again_and_a_broken_one_fails_only_its_callers():
    folder("sizes", SIZES)
    folder("caller", {"summary.sql": "from sizes.summary(cells)"})
    write("a.txt", "AAB\n")
    jobs = (("a", "caller"), ("b", "regions"))
    job = '[jobs.{}]\npipeline = "{}"\ninputs = "*.txt"\nsettle = 0\non_missing = "keep"\n'
    write("gridlake.toml", "".join(job.format(*pair) for pair in jobs))
    assert records("run")[0]["large"] == 2
    write("sizes/summary.sql", "-- Only a comment is new.\n" + SIZES["summary.sql"])
    assert [record["status"] for record in records("run")] == ["unchanged"] * 2

    write("sizes/parameters.sql", SIZES["parameters.sql"].replace("default 1", "default 2"))
    assert records("run", "--dry-run")[0]["reason"] == "a pipeline that it calls has changed"
    Path("a.txt").rename("a.old")  # a kept input follows too
    write("b.txt", "A\n")
    assert [record["large"] for record in records("run") if "large" in record] == [0, 1]

    write("caller/summary.sql", "from sizes.summary(cells, lest := 1)")
    assert "unknown option 'lest'" in cli("run", code=1).stderr
    assert query("select name, state from health order by all") == [("a", "failing"), ("b", "ok")]


def test_a_callee_that_asks_for_chance_is_never_unchanged():
    folder("dice", {"summary.sql": "select random() as throw"})
    folder("caller", {"summary.sql": "from dice.summary(cells)"})
    assert [gridlake.apply("caller", write("a.txt", "A\n")).status for _ in range(2)] == ["ok"] * 2


def test_a_copy_of_peel_is_called_as_peel_is():
    shutil.copytree(ROOT / "sql/peel", "erode")
    files = {
        f"of_{name}.sql": f"from {name}.rounds(cells, occupied := 1)" for name in ("erode", "peel")
    }
    result = gridlake.apply(folder("caller", files), geotiff("map.tif", blocks(20, 20), *UTM))
    assert rows_of(result, "of_erode") == rows_of(result, "of_peel") != set()


@pytest.mark.slow
def test_a_later_built_in_takes_over_no_pipeline_of_its_name():
    folder("toy", {"summary.sql": "select 'mine' as whose"})
    folder("caller", {"summary.sql": "from toy.summary(cells)"})
    write("a.txt", "A\n")
    job = '[jobs.{0}]\npipeline = "{0}"\ninputs = "a.txt"\nsettle = 0\n'
    write("gridlake.toml", 'export = { to = "out" }\n' + job.format("toy") + job.format("caller"))
    cli("run")

    later = with_added_files({"sql/toy/summary.sql": "select 1 as theirs"})
    ran = records("run", env=later)
    assert [(record["status"], record["whose"]) for record in ran] == [("unchanged", "mine")] * 2
    assert records("sql", "select whose from toy.summary", env=later) == [{"whose": "mine"}]

    write("elsewhere/gridlake.toml", job.format("toy").replace("a.txt", "../a.txt"))
    assert records("run", "elsewhere", "--lake", "fresh", env=later)[0]["theirs"] == 1
    refused = cli("apply", "toy", "a.txt", "--job", "once", "--lake", "fresh", env=later, code=2)
    assert "toy is the name of a built-in and of a folder" in refused.stderr
