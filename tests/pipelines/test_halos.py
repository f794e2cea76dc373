"""A table with a halo has the rows that it would have without one."""

import shutil

import pytest
from maps import blocks, geotiff
from polars.testing import assert_frame_equal
from support import manifest_of, query, write

import gridlake

NEARBY = """
select cell.row, cell.col, count(*) as alike, avg(near.col / 7) as mean
from {0} as cell, parameters, {0} as near
where near.value = cell.value and abs(near.row - cell.row) <= reach and abs(near.col - cell.col) < 2
group by all
"""
QUERIES = {
    "of the cells": NEARBY.format("cells"),
    "of a table": NEARBY.format("chosen"),
    "of a view": NEARBY.format("ranked"),
    "of a call": NEARBY.format("(select row, col, region as value from regions.labels(cells))"),
    "with a kernel": "select cells.row + kernel.row as row, cells.col, count(*) as votes "
    "from cells, kernel group by all",
}
FILES = {
    "parameters.sql": "create table parameters (reach integer default 2)",
    "chosen.sql": "from cells where value != '3'",
    "ranked.sql": "-- keeps runs apart\nselect run_id, row, col, "
    "rank() over (partition by run_id order by value) as value from cells",
    "kernel.sql": "select range - 2 as row, 0 as col from range(5)",
    "summary.sql": "select 1 as one",
}


def folder(found, **files):
    shutil.rmtree("near", ignore_errors=True)
    for file, text in (FILES | {"found.sql": found} | files).items():
        write(f"near/{file}", text)
    return "near"


def found_by(query, height=13, **options):
    source = geotiff("map.tif", blocks(height, 9), 32617, 500_000, 3_700_000, 30)
    result = gridlake.apply(folder(query), source, force=True, **options)
    return result, result.table("found").drop("run_id").collect()


@pytest.mark.sweep
@pytest.mark.parametrize("text", QUERIES.values(), ids=QUERIES)
def test_bands_give_the_rows_of_the_whole(text):
    _, whole = found_by(text)
    for band_rows, bands in ((1, 13), (5, 3)):
        result, banded = found_by(f"-- halo: reach\n{text}", band_rows=band_rows, audit=bands == 3)
        assert manifest_of(result)["work"]["found/bands"] == bands
        assert_frame_equal(banded, whole, check_row_order=False)


@pytest.mark.parametrize("null_row", [0, 7])
def test_a_null_row_is_refused_in_any_band(null_row):
    text = f"select nullif(row, {null_row}) as row, count(value) as cells from cells group by all"
    assert found_by(text)[1].height == 13
    with pytest.raises(gridlake.ModelError, match="it gives a null `row`"):
        found_by(f"-- halo: 1\n{text}", band_rows=5)


def test_a_loop_runs_in_each_band():
    files = {
        "found.toml": "steps = ['wet = sources', { times = 'reach', do = ['wet = spread'] }]",
        "found/sources.sql": "select row, col from cells where value = 'S'",
        "found/spread.sql": "from wet union select row + down, col + across from wet, offsets(4)",
    }
    write("a.txt", "..\n" * 4 + "S.\n" + "..\n" * 4)
    gridlake.apply(folder("-- halo: reach\nfrom wet", **files), "a.txt", band_rows=2, audit=True)
    assert query("select count(*), min(row), max(row) from near.found") == [(13, 2, 6)]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options", [{"band_rows": 4}, {"audit": True}, {"audit": True, "band_rows": 1}]
)
@pytest.mark.parametrize(
    "text",
    [
        f"-- halo: 1\n{QUERIES['of the cells']}",
        "-- halo: 0\nselect row, col, count(*) over () as cells from cells",
    ],
    ids=["too small", "not local"],
)
def test_a_false_halo_fails_the_run_and_the_last_one_stays(text, options):
    good, _ = found_by(text.partition("\n")[2])
    with pytest.raises(
        gridlake.GridlakeError, match=r"found.sql: .* more than its `halo: \d` allows"
    ):
        found_by(text, **options)
    assert query("select run_id from current_runs") == [(good.run_id,)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "-- halo: far\nfrom cells",
            "halo must be a whole number from 0, or the name of an option",
        ),
        ("-- halo: -1\nfrom cells", "halo must be a whole number from 0"),
        ("-- halo: 1\nselect col from cells", "a table with a halo needs a column row"),
        ("-- halo 1\nfrom cells", "`-- halo 1` has no effect; did you mean `-- halo: 1`"),
    ],
)
def test_a_mistaken_halo_is_refused(text, cause):
    with pytest.raises(gridlake.UsageError, match=f"found.sql: {cause}"):
        found_by(text)


def test_an_option_gives_no_negative_halo():
    with pytest.raises(gridlake.GridlakeError, match=r"found.sql: the option reach must be from 0"):
        found_by("-- halo: reach\nfrom cells", reach=-1)


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize(
    ("rows", "is_a_key"),
    [
        ("from cells", True),
        ("select row - 20 as row, col from cells", True),
        ("from cells limit 0", True),
        ("from cells union all from cells where row = 12 and col = 8", False),
        ("select row, nullif(col, 3) as col from cells", False),
        ("select row // 2 - 20 as row, col from cells", False),
    ],
)
def test_a_key_of_cells_is_checked_on_and_off_the_grid(rows, is_a_key):
    if is_a_key:
        assert found_by(f"-- key: row, col\n{rows}")[0].status == "ok"
    else:
        with pytest.raises(gridlake.GridlakeError, match="the audit key_of_found failed"):
            found_by(f"-- key: row, col\n{rows}")
