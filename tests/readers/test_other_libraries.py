"""What xarray, rasterio and geopandas hold is read as it is."""

import subprocess
import sys

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
import xarray
from maps import blocks, geotiff
from support import rows_of

import gridlake

UTM = (32617, 500_000, 3_700_000, 30, -20)


def measured(source, **options):
    patches = gridlake.regions(source, **options).table("regions").sort("region")
    return (
        patches.select("value", "map_area", "centroid_x", "centroid_y", "map_unit").collect().rows()
    )


FORMS = {
    "as it is opened": lambda array: array,
    "masked": lambda array: array.where(array != array.rio.nodata),
    "x first": lambda array: array[0].T,
    "south up": lambda array: array.sortby("y"),
    "packed": lambda array: (2 * array).assign_attrs(scale_factor=0.5, _FillValue=18),
}


@pytest.mark.sweep
@pytest.mark.parametrize("form", FORMS)
def test_a_data_array_keeps_its_place_system_and_no_data(form):
    with rioxarray.open_rasterio(geotiff("map.tif", blocks(9, 12), *UTM)) as array:
        assert measured(FORMS[form](array)) == measured("map.tif")


def test_a_slice_lies_where_its_coordinates_say():
    geotiff("part.tif", blocks(9, 12)[4:, 2:], 32617, 500_060, 3_699_920, 30, -20)
    with rioxarray.open_rasterio(geotiff("map.tif", blocks(9, 12), *UTM)) as array:
        assert measured(array[:, 4:, 2:]) == measured("part.tif")


def test_longitude_and_latitude_need_no_system_and_bare_dimensions_no_place():
    cells = np.array([[1, 2], [3, 3]])
    array = xarray.DataArray(cells, {"lat": [50.75, 50.25], "lon": [10.25, 10.75]})
    assert measured(array) == measured(geotiff("map.tif", cells, 4326, 10, 51, 0.5))
    assert measured(xarray.DataArray(cells)) == measured(cells)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (xarray.DataArray(np.ones((2, 3)), {"y": [0, 1], "x": [0, 1, 5]}), "no even grid"),
        (xarray.DataArray(np.ones((2, 2, 2)), dims=["time", "y", "x"]), r"time \(2\)"),
        (xarray.Dataset({"cover": (("y", "x"), np.ones((2, 2)))}), "it has cover"),
    ],
)
def test_what_is_no_map(array, cause):
    with pytest.raises(gridlake.UsageError, match=cause):
        gridlake.regions(array)


def test_an_open_raster():
    expected = measured(geotiff("map.tif", blocks(9, 12), *UTM))
    with rasterio.open("map.tif") as raster:
        assert gridlake.regions(raster).status == "unchanged"
        assert measured(raster, name="cover") == expected
    with (
        open("map.tif", "rb") as file,
        rasterio.MemoryFile(file) as memory,
        memory.open() as raster,
    ):
        assert measured(raster) == expected
        assert gridlake.regions(raster).status == "unchanged"


def test_a_dict_of_classes_and_a_geodataframe_of_zones():
    source = geotiff("map.tif", [[1, 2, 3, 1]], *UTM)
    boxes = [shapely.box(left, 3_699_980, left + 60, 3_700_000) for left in (500_000, 500_060)]
    zones = geopandas.GeoDataFrame({"name": ["west", "east"]}, geometry=boxes, crs=32617)
    options = {"classes": {np.uint8(1): "wood", 2: "wood", 3: None}, "zones": zones.to_crs(4326)}
    result = gridlake.regions(source, **options)
    assert rows_of(result, "region_zones") == {(1, "west"), (2, "east")}
    assert rows_of(result, "classes") == {("wood", 2, 3, 10, None)}
    assert gridlake.regions(source, **options).status == "unchanged"


@pytest.mark.slow
def test_the_caller_keeps_pyproj_s_network():
    """Nothing is transformed here, so nothing is fetched."""
    script = """
from concurrent.futures import ThreadPoolExecutor
import pyproj, gridlake
pyproj.network.set_network_enabled(True)
gridlake.regions("map.tif")
assert pyproj.network.is_network_enabled()
# A thread keeps the setting that it started with, so only a new one shows the process's.
assert ThreadPoolExecutor().submit(pyproj.network.is_network_enabled).result()
"""
    geotiff("map.tif", [[1]], 4326, 10, 50, 1)
    subprocess.run([sys.executable, "-c", script], check=True)
