import numpy as np
import polars as pl
import pytest
import reference_metrics
from hypothesis import example, given, settings
from hypothesis import strategies as st
from maps import LEVELS, NO_DATA, about, esri, maps, metric_rows
from rasterio import CRS
from scipy.spatial.distance import cdist
from strategies import both_engines
from support import cli, manifest_of, query, solve, write

import gridlake

FOUR = [[1, 1, 2, 3], [1, 1, 2, 2], [2, 3, 3, 1]]


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 3)
@given(
    maps(),
    st.sampled_from([8, 4]),
    st.sampled_from([(30, 30), (10, 25), (12, 0.5)]),
    st.sampled_from([1, 2, 3, "30m", "45m"]),
)
@example([[1]], 8, (1, 1), 1)
@example([[NO_DATA] * 2], 4, (30, 30), 1)
@example([[1] * 8] * 7, 4, (10, 25), 3)
@example([[1] * 12] * 5 + [[1] * 5 + [2] + [1] * 6] + [[1] * 12] * 5, 8, (10, 25), "50m")
@example([[1, NO_DATA, 2]], 8, (30, 30), 1)
@example([[1, 2] * 3, [2, 1] * 3] * 2, 4, (30, 30), 2)
def test_the_twins_give_the_metrics_of_the_reference(grid, connectivity, cell, edge_depth):
    values = [[None if value == NO_DATA else str(value) for value in row] for row in grid]
    expected = reference_metrics.metrics(values, connectivity, *cell, edge_depth)
    options = {"metrics": True, "connectivity": connectivity, "edge_depth": edge_depth}
    result = solve("regions", esri(grid, *cell), **options, **both_engines(grid)[1])
    for level in LEVELS:
        rows = [{**row, "zone": None} for row in expected[level]]
        assert metric_rows(result.table(level).collect(), level) == about(rows), level


@pytest.mark.slow
@pytest.mark.parametrize("route", [{"engine": "sql"}, {}, {"band_rows": 9}])
def test_the_nearest_neighbours_of_large_patches_that_lie_far_apart(route):
    grid = np.full((160, 130), NO_DATA)
    for top, left, side in ((0, 0, 30), (5, 95, 25), (100, 50, 20), (150, 0, 10), (70, 128, 2)):
        grid[top : top + side, left : left + side] = 1
    grid[60, 3] = grid[159, 129] = 2
    result = solve("regions", esri(grid.tolist(), 10, 15), metrics=True, **route)
    cells = result.table("labels").join(result.table("regions"), "region").collect()
    centres = cells.select(pl.col("row") * 15, pl.col("col") * 10).to_numpy()
    region, value = cells["region"].to_numpy(), cells["value"].to_numpy()
    apart = np.where(
        (region[:, None] != region) & (value[:, None] == value), cdist(centres, centres), np.inf
    )
    expected = [apart[region == each].min() for each in range(1, 8)]
    found = result.table("patch_metrics").sort("region").collect()["enn"]
    assert found.to_list() == pytest.approx(expected)


@pytest.mark.slow
def test_the_queries_answer_for_a_run_without_metrics():
    source = write("map.asc", esri(FOUR))
    stored = gridlake.regions(source, metrics=True, audit=True)
    plain = gridlake.regions(source, job="plain")
    assert "class_metrics" not in manifest_of(plain)["tables"]
    for level in LEVELS:
        expected = about(metric_rows(stored.table(level).collect(), level))
        assert metric_rows(plain.table(level).collect(), level) == expected
        by_sql = gridlake.connect().sql(f"from regions.{level} where job = 'plain'").pl()
        assert metric_rows(by_sql, level) == expected
    assert gridlake.regions(source).status == "unchanged"
    assert gridlake.regions(source, job="plain", metrics=True).status == "ok"


def test_the_metrics_are_exported_once_a_run_has_them():
    source = write("map.asc", esri(FOUR))
    gridlake.regions(source, job="plain")
    assert "metrics" not in cli("export", "out").stdout
    gridlake.regions(source, metrics=True)
    cli("export", "out")
    assert pl.read_parquet("out/regions/landscape_metrics.parquet")["np"].to_list() == [6, 6]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("crs", "version", "metres"),
    [
        (32617, "WKT1_ESRI", 1),
        (2263, "WKT1_ESRI", 1200 / 3937),
        (2263, "WKT2_2019", 1200 / 3937),
        (2222, "WKT1_ESRI", 0.3048),
        (2222, "WKT2_2019", 0.3048),
        (None, None, 1),
    ],
)
def test_units(crs, version, metres):
    if crs:
        write("map.prj", CRS.from_epsg(crs).to_wkt(version=version))
    result = gridlake.regions(write("map.asc", esri(FOUR, 2, 2)), metrics=True)
    assert any("no unit" in each for each in result.notes) == (crs is None)
    [row] = result.table("landscape_metrics").collect().to_dicts()
    expected = {"ta": 48 * metres**2 / 1e4, "te": 20 * metres, "lpi": 100 / 3}
    assert {name: row[name] for name in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_an_edge_of_one_cell_s_width_is_one_cell_and_a_length_is_a_circle():
    def core(depth):
        result = solve("regions", esri(grid.tolist()), metrics=True, edge_depth=depth)
        return result.table("cores").collect()["core_cells"].sum()

    grid = np.ones((21, 21), int)
    grid[10, 10] = 2
    assert core("30m") == core(1) == 19**2 - 5
    assert (core(3), core("90m"), core("1km")) == (15**2 - 25, 15**2 - 29, 0)
    for depth in ("0m", "2.5", "100ft"):
        assert "a length such as 100m" in cli("regions", "a", "--edge-depth", depth, code=2).stderr


def test_the_command_prints_hectares_and_classes_sort_as_numbers():
    printed = cli(
        "regions", write("map.asc", esri([[100, 11, 11], [100, 8, 11]])), "--metrics"
    ).stdout
    header, _, *rows = (line.split() for line in printed.splitlines()[1:6])
    assert header[:3] == ["class", "area", "ha"]
    assert [row[:2] for row in rows] == [["8", "0.0900"], ["11", "0.2700"], ["100", "0.1800"]]
    assert "price" not in printed
    assert "4-connected" in printed
    for table in ("classes", "patch_metrics", "class_metrics"):
        assert query(f"select value from regions.{table} where number >= 100") == [("100",)]


@pytest.mark.parametrize("patches", [9, 10])
def test_pafrac_needs_ten_patches(patches):
    row = [value for length in range(1, patches + 1) for value in [1] * length + [NO_DATA]]
    result = solve("regions", esri([row]), metrics=True)
    lengths = np.arange(1, patches + 1)
    slope = np.polyfit(np.log(2 * lengths + 2), np.log(lengths), 1)[0]
    for level in ("class_metrics", "landscape_metrics"):
        pafrac = result.table(level).collect()["pafrac"].item()
        assert pafrac == (pytest.approx(2 / slope) if patches == 10 else None)


@pytest.mark.slow
@pytest.mark.parametrize("zoning", [{}, {"zone_size": 4}], ids=["values", "zones"])
def test_very_many_classes_are_measured_in_slices(zoning, monkeypatch):
    text = esri(np.random.default_rng(0).integers(1, 9 if not zoning else 4, (8, 8)).tolist())
    whole = solve("regions", text, metrics=True, **zoning)
    monkeypatch.setattr("gridlake.base.machine.memory_for_data", lambda allowed: 10**9)
    monkeypatch.setattr("gridlake.transforms.regions.slices._BYTES_PER_CLASS", 10**9 // 3)
    monkeypatch.setattr("gridlake.transforms.regions.class_adjacency._PART_ROWS", 30)
    sliced = solve("regions", text, metrics=True, **zoning)
    for table in ("common_metrics", "class_adjacency"):
        assert len(manifest_of(sliced)["tables"][table]) > 1
    for level in ("class_metrics", "landscape_metrics"):
        found, expected = (each.table(level).sort("zone").collect() for each in (sliced, whole))
        assert metric_rows(found, level) == about(metric_rows(expected, level))
