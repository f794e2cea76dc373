import sys

import numpy as np
import pytest
import rasterio
from support import manifest_of, rows_of, solve, write

import gridlake

HEADER = "ncols 3\nnrows 2\nxllcorner 100\nyllcorner 200\ncellsize 10\nNODATA_value -9999\n"
BODY = "1 1 -9999\n0 1 2\n"
ARRAY = np.array([[1, 1, -9999], [0, 1, 2]], "i2")
CELLS = {(0, 0, "1"), (0, 1, "1"), (0, 2, None), (1, 0, "0"), (1, 1, "1"), (1, 2, "2")}
LAST_REGION = (3, "2", 1, 4, 4, 1, 1, 2, 2, 100.0, 40.0, 125.0, 205.0)


def geotiff(name, *bands, crs="EPSG:32617", **profile):
    shape = {"height": bands[0].shape[0], "width": bands[0].shape[1], "count": len(bands)}
    profile = {"transform": rasterio.Affine(10, 0, 100, 0, -10, 220), **profile}
    with rasterio.open(
        name, "w", "GTiff", **shape, dtype=bands[0].dtype, crs=crs, **profile
    ) as out:
        out.write(np.stack(bands))
    return name


@pytest.mark.parametrize(
    "text",
    [
        HEADER + BODY,
        "".join(reversed(HEADER.upper().splitlines(True))) + BODY,
        HEADER.replace("corner 100", "center 105").replace("corner 200", "center 205") + BODY,
        HEADER.replace("cellsize 10", "dx 10\ndy\t10,0") + BODY,
        HEADER.replace("-9999", "-9999.0") + BODY,
        (HEADER + BODY).replace("-9999", "nan"),
        HEADER.replace("-9999", "-3.4028234663852886e+38") + BODY.replace("-9999", "-3.402823e+38"),
        HEADER + "1 1\n-9999\n0 1\n2",
        HEADER + "1 1 -9999 0 1 2",
        HEADER + " 1,0 1,00 -9999,0\r\n 0,0 1 2,0\r\n",
    ],
)
def test_esri_forms(text):
    result = solve("regions", text)
    assert rows_of(result, "cells") == CELLS
    assert max(rows_of(result, "regions")) == (*LAST_REGION, None)


def test_esri_without_nodata_keeps_every_value():
    assert solve("regions", HEADER.replace("NODATA_value -9999\n", "") + BODY).summary.area == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1 1 1\n1 1\n", "line 8, column 1: the line has 2 values where ncols is 3"),
        (HEADER + "1 1 1 1\n1 1 1\n", "line 7, column 1: the line has 4 values"),
        (HEADER + "1 1\n1 1 1 1\n", "line 7, column 1: the line has 2 values"),
        (HEADER + "1 1\n1 1\n1 1\n", "are nrows and ncols swapped"),
        (HEADER + "1 1 1\n", "line 7: the values end after 3"),
        (HEADER + BODY + "1 1 1\n", "line 9, column 1: there are more values"),
        (HEADER + "1 1 1\n1 l 1\n", "line 8, column 3: 'l' is no number"),
        (HEADER + "1 1\n1 1 1\n1 1 1\n1 1 1 1\n", "line 7"),
        (HEADER.replace("NODATA_value", "NODATA_valeu") + BODY, "line 6, .* is no header key"),
        (HEADER.replace("cellsize 10\n", "") + BODY, "must give cellsize or dx"),
        (HEADER.replace("ncols 3", "ncols 3.5") + BODY, "line 1, column 7: ncols must be a whole"),
        ("nrows 2\n" + HEADER + BODY, "line 3, column 1: the header gives nrows twice"),
    ],
)
def test_esri_faults(text, message):
    with pytest.raises(gridlake.InputError, match=message):
        solve("regions", text)


def test_a_prj_file_gives_the_unit_and_counts_as_content():
    source = write("map.asc", HEADER + BODY)
    for code, unit in ((32617, "metre"), (4326, "degree"), (2263, "US survey foot")):
        write("map.prj", rasterio.CRS.from_epsg(code).to_wkt(version="WKT1_ESRI"))
        assert max(rows_of(gridlake.regions(source), "regions"))[-1] == unit


@pytest.mark.parametrize(
    ("array", "profile"),
    [
        (ARRAY, {"nodata": -9999, "compress": "lzw", "tiled": True}),
        (np.where(ARRAY < 0, np.nan, ARRAY).astype("f4"), {"nodata": np.nan}),
        (np.where(ARRAY < 0, 255, ARRAY).astype("u1"), {"nodata": 255, "bigtiff": "yes"}),
    ],
)
def test_geotiff(array, profile):
    result = gridlake.regions(geotiff("map.tif", array, **profile))
    assert rows_of(result, "cells") == CELLS
    assert max(rows_of(result, "regions")) == (*LAST_REGION, "metre")
    assert "UTM zone 17N" in result.table("parameters").collect()["crs"][0]


def test_degrees_are_named_as_such():
    result = gridlake.regions(geotiff("map.tif", ARRAY, crs="EPSG:4326", nodata=-9999))
    assert max(rows_of(result, "regions"))[-1] == "degree"
    assert "in degrees" in result.notes[0]


def test_several_bands_need_a_choice():
    source = geotiff("map.tif", ARRAY * 0, ARRAY, nodata=-9999)
    for band in (None, 3):
        with pytest.raises(gridlake.InputError, match="2 bands; choose one with --band: 1, 2"):
            gridlake.regions(source, band=band)
    result = gridlake.peel(source, band=2, occupied=1.0)
    assert result.summary.occupied == 3
    assert manifest_of(result)["form"] == {"format": "geotiff", "band": 2}


def test_a_geotiff_that_is_cut_short():
    with open(geotiff("map.tif", np.ones((300, 300), "u1")), "rb") as file:
        content = file.read()
    with pytest.raises(gridlake.InputError, match="cannot read it as a GeoTIFF"):
        solve("regions", content[:40_000])


def test_a_tiny_geotiff_that_claims_a_huge_grid():
    shape = {"height": 100_000, "width": 100_000, "count": 1, "dtype": "uint8"}
    place = rasterio.Affine.scale(2)
    rasterio.open(
        "map.tif", "w", "GTiff", **shape, transform=place, sparse_ok=True, tiled=True
    ).close()
    with pytest.raises(gridlake.InputError, match="raise --max-cells"):
        gridlake.regions("map.tif")


def test_a_missing_extra_is_named(monkeypatch):
    source = geotiff("map.tif", ARRAY)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(gridlake.GridlakeError, match=r'pip install "\.\[geo\]"'):
        gridlake.regions(source)
