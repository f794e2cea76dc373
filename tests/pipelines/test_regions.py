import math

import numpy as np
import polars as pl
import pytest
import reference
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rasterio import Affine, features
from skimage import measure
from strategies import grids, routes, spiral, twin_routes
from support import grid_text, manifest_of, random_grid, rows_of, solve

from gridlake.transforms.regions import pieces, seams


@settings(max_examples=settings.default.max_examples // 2)
@given(grids("AB") | grids("AB0"), st.sampled_from([4, 8]), st.sampled_from([None, "B"]))
@example(["AABAA"], 4, None)
@example(list("AABAA"), 8, "B")
@example(["BB", "BB"], 4, "B")
@example(["AAAAA", "ABABA", "AABAA", "AAAAA"], 4, None)
@example(["ABAB", "BABA"] * 4, 8, None)
@example(spiral(11), 4, None)
def test_tables_equal_the_reference_whole_and_in_bands(grid, connectivity, nodata):
    rules = {"connectivity": connectivity, "nodata": nodata}
    expected = reference.regions(grid, **rules)
    for at, route in enumerate(twin_routes(grid)):
        result = solve("regions", grid_text(grid), audit=at == 0, **rules, **route)
        for table in expected if at == 0 else ("cells", "labels", "regions", "summary"):
            assert rows_of(result, table) == expected[table], (table, route)


@pytest.mark.sweep
@pytest.mark.parametrize("connectivity", [4, 8])
def test_labels_equal_those_of_scikit_image(connectivity):
    text = random_grid(210, 170, "AAB")
    image = np.array([list(line.encode()) for line in text.split()])
    expected = measure.label(image, connectivity=connectivity // 4)
    for route in ({}, {"memory": "4MB"}, {"band_rows": 3}):
        result = solve("regions", text, connectivity=connectivity, **route)
        labels = result.table("labels").sort("row", "col").collect()["region"]
        assert (labels.to_numpy() == expected.ravel()).all()
        assert (manifest_of(result)["work"]["bands"] > 1) == bool(route)


def test_map_measures_equal_those_of_rasterio_polygons():
    image = np.random.default_rng(1).choice([1, 1, 2, 3], (30, 24)).astype("u1")
    header = "ncols 24\nnrows 30\nxllcorner 1000.5\nyllcorner -200\ndx 30\ndy 12.5\n"
    text = header + "\n".join(" ".join(map(str, row)) for row in image)
    place = Affine(30, 0, 1000.5, 0, -12.5, -200 + 30 * 12.5)
    expected = []
    for polygon, value in features.shapes(image, transform=place):
        area = length = sides = moment_x = moment_y = 0
        for at, ring in enumerate(polygon["coordinates"]):
            x, y = np.array(ring).T
            cross = x[:-1] * y[1:] - x[1:] * y[:-1]
            cross *= np.sign(cross.sum()) * (-1 if at else 1)
            area += cross.sum() / 2
            moment_x += ((x[:-1] + x[1:]) * cross).sum() / 6
            moment_y += ((y[:-1] + y[1:]) * cross).sum() / 6
            length += np.abs(np.diff(x)).sum() + np.abs(np.diff(y)).sum()
            flat = np.diff(y) == 0
            sides += (flat != np.roll(flat, 1)).sum()
        expected.append((value, area, length, sides, moment_x / area, moment_y / area))
    columns = "value", "map_area", "map_perimeter", "sides", "centroid_x", "centroid_y"
    results = [solve("regions", text, **route) for route in routes(text)]
    found = results[0].table("regions").select(pl.col(*columns).cast(float)).collect().rows()
    assert sorted(map(tuple, np.round(found, 4))) == sorted(map(tuple, np.round(expected, 4)))
    assert all(rows_of(each, "regions") == rows_of(results[0], "regions") for each in results)


def test_a_snake_is_labelled_in_logarithmic_rounds():
    size = 256
    grid = np.full((size, size), "B")
    grid[:, ::2] = grid[-1, 1::4] = grid[0, 3::4] = "A"
    result = solve("regions", grid_text(grid), engine="sql")
    assert result.summary.regions == size // 2 + 1
    work = manifest_of(result)["work"]
    assert 0 < work["labels/hook"] + work["labels/jump"] <= 2 * math.log2(size * size)


def test_ids_and_counts_pass_32_bits():
    """Three bands that each claim billions of pieces, and of cells in the piece that they share."""
    codes = np.array([1, 2], np.uint8)
    band = pieces.label(codes, codes * 0, 0, 4, centroids=False)
    band.pieces[0, "area"] = 2**32 - 1
    rim = seams.rim(band, 2)
    rims = [seams.Rim(**{**vars(rim), "valued": 3_000_000_000})] * 3
    joins = seams.hand_down(seams.join(rims, 4), None)
    assert joins[2].regions_before == 6_000_000_000 - 2
    assert seams.finish(band, joins[0])[1]["area"][0] == 3 * (2**32 - 1)
    nothing_joined = joins[0].absorbed, joins[0].grown.clear()
    labels, _ = seams.finish(band, seams.Joins(joins[2].regions_before, *nothing_joined))
    assert labels.to_list() == [6_000_000_000 - 1, 6_000_000_000]
