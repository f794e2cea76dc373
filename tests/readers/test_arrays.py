"""Arrays and frames from Python."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rasterio
from support import query, rows_of, solve

import gridlake

ARRAY = np.array([[1, 1, 9], [0, 1, 2]])
MASKED = np.ma.masked_equal(ARRAY, 9)
LONG = {"row": [0, 0, 0, 1, 1, 1], "col": [0, 1, 2] * 2, "value": [1, 1, None, 0, 1, 2]}
FORMS = {
    "masked": MASKED,
    "masked text": MASKED.astype(str),
    "nan": np.asfortranarray(MASKED.astype("f4").filled(np.nan)),
    "objects": np.array(MASKED.tolist(), object),
    "one band": MASKED[None],
    "polars": pl.DataFrame(LONG),
    "lazy": pl.LazyFrame(LONG),
    "pandas": pd.DataFrame(LONG),
    "pandas with nullable types": pd.DataFrame(LONG).convert_dtypes(),
    "pandas with categories": pd.DataFrame(LONG).astype({"value": "category"}),
}


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("name", FORMS)
def test_the_same_tables_as_from_a_file(name):
    result, expected = gridlake.regions(FORMS[name]), solve("regions", "1,1,\n0,1,2\n")
    for table in ("cells", "regions"):
        assert rows_of(result, table) == rows_of(expected, table)


def test_they_are_hashed_and_stored_like_any_input():
    first = gridlake.peel(ARRAY, occupied=1, name="plot 7")
    assert (first.input, first.status, first.summary.occupied) == ("plot 7", "ok", 3)
    assert gridlake.peel(ARRAY.copy(), occupied=1, name="plot 7").status == "unchanged"
    gridlake.peel(ARRAY * 0 + 1, occupied=1, name="plot 7")
    unnamed = [gridlake.peel(each, occupied=1) for each in (ARRAY, ARRAY.T, ARRAY)]
    assert [each.status for each in unnamed] == ["ok", "ok", "unchanged"]
    assert query("select occupied from peel.summary order by input") == [(3,), (3,), (6,)]
    assert os.listdir("lake/.work") == []


def test_a_transform_and_a_crs_place_it():
    for transform, area in (
        (rasterio.Affine(10, 0, 0, 0, -10, 20), 300),
        ((2, 0, 0, 0, -2, 4), 12),
    ):
        result = gridlake.regions(MASKED, name="map", transform=transform, crs="EPSG:32617")
        first = result.table("regions").sort("region").collect().row(0, named=True)
        assert (first["map_area"], first["map_unit"]) == (area, "metre")


def test_large_whole_numbers_stay_apart_under_a_mask():
    array = np.ma.masked_equal([[2**60, 2**60 + 1, 0]], 0)
    assert gridlake.regions(array).summary.regions == 2


@pytest.mark.parametrize(
    ("grid", "options", "error", "message"),
    [
        (ARRAY, {"transform": (100, 10, 0, 220, 0, -10)}, gridlake.UsageError, "from_gdal"),
        (ARRAY, {"transform": (1, 2)}, gridlake.UsageError, "transform must be"),
        (ARRAY, {"crs": "nowhere"}, gridlake.UsageError, "crs must be"),
        (ARRAY, {"name": ""}, gridlake.UsageError, "name must be"),
        ("grid.txt", {"name": "a"}, gridlake.UsageError, "not for a file"),
        (np.arange(3), {"name": "flat"}, gridlake.InputError, r"^flat: .*shape \(3,\)"),
        (pd.DataFrame(ARRAY), {}, gridlake.InputError, "row, col and value"),
    ],
)
def test_mistakes(grid, options, error, message):
    with pytest.raises(error, match=message):
        gridlake.regions(grid, **options)
