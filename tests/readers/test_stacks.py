"""Choosing a band of a stack, finding its axes, and telling a mask from a band."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray
from reading import read
from support import cli, manifest_of
from test_rasters import geotiff

import gridlake
from gridlake import InputError, UsageError

DATES = np.array(["2000-01-01", "2010-06-30"], "datetime64[ns]")
CELLS = np.arange(24, dtype="i2").reshape(2, 3, 4)
STACK = xarray.DataArray(
    CELLS,
    {"time": DATES, "lat": [50.75, 50.25, 49.75], "lon": [10.25, 10.75, 11.25, 11.75]},
    name="cover",
)
CORNER_AND_SIZE = (10, 51, 0.5, 0, 0, -0.5)


def texts(cells):
    return np.asarray(cells).astype(str).tolist()


def saved(stack, **how):
    stack.to_netcdf("stack.nc", **how)
    return Path("stack.nc")


@pytest.mark.parametrize("order", list(permutations(STACK.dims)), ids="-".join)
@pytest.mark.parametrize("north", [1, -1])
def test_the_axes_may_be_in_any_order(order, north):
    rows, grid, notes = read(saved(STACK[:, ::north].transpose(*order)), band=2)
    assert rows == texts(CELLS[1])
    assert grid.georeference.transform == CORNER_AND_SIZE
    assert notes == ["band 2 (cover:2010-06-30) was read"]


def test_axes_are_known_by_their_units():
    stack = STACK.rename(time="a", lat="b", lon="c").transpose("c", "b", "a")
    stack.b.attrs["units"], stack.c.attrs["units"] = "degrees_north", "degrees_east"
    assert read(saved(stack), band=2)[0] == texts(CELLS[1])


def test_two_further_axes():
    stack = xarray.concat([STACK, STACK + 100], "depth").assign_coords(depth=[5, 10])
    for order in (("time", "depth", "lat", "lon"), ("lat", "time", "lon", "depth")):
        source = saved(stack.transpose(*order))
        assert read(source, band=2)[0] == texts(CELLS[0] + 100)
        assert read(source, band="cover:2010-06-30:5")[0] == texts(CELLS[1])


def test_time_last_keeps_fill_scale_range_and_system():
    metres = {"y": [3_700_075, 3_700_045, 3_700_015], "x": 500_015 + 30 * np.arange(4)}
    stack = STACK.rename(lat="y", lon="x").assign_coords(metres).transpose("y", "x", "time")
    stack.attrs = {"scale_factor": 2, "_FillValue": 13, "grid_mapping": "crs"}
    stack.attrs["valid_range"] = np.array([0, 14], "i2")
    system = xarray.DataArray(0, attrs={"crs_wkt": rasterio.CRS.from_epsg(32617).to_wkt()})
    rows, grid, _ = read(saved(xarray.Dataset({"cover": stack, "crs": system})), band=2)
    assert rows[0] == ["24", None, "28", None]
    assert "UTM zone 17N" in grid.georeference.crs
    assert grid.georeference.transform == (500_000, 3_700_090, 30, 0, 0, -30)


def test_a_slice_of_space_by_time_is_no_map():
    with pytest.raises(InputError, match="no map: the axes of cover are time and lon"):
        read(saved(STACK[:, 0]))
    with pytest.raises(UsageError, match=r"time \(2\), lon \(4\); for a plain grid"):
        gridlake.regions(STACK[:, 0])
    with pytest.raises(UsageError, match=r"choose with \.sel"):
        gridlake.regions(STACK[:, :1])


def test_an_array_with_one_date_last():
    result = gridlake.regions(STACK[1:].transpose("lon", "lat", "time"))
    cells = result.table("cells").sort("row", "col").collect()
    assert cells["value"].to_list() == texts(CELLS[1].ravel())


def test_a_refusal_lists_what_band_takes():
    source = saved(xarray.Dataset({"checked": STACK + 50, "cover": STACK}))
    listed = (
        "the raster has 4 bands; choose one with --band: 1 (checked:2000-01-01), "
        "2 (checked:2010-06-30), 3 (cover:2000-01-01), 4 (cover:2010-06-30)"
    )
    for band, cause in (
        (None, ""),
        (5, "--band 5 names no band; "),
        ("cover", "--band cover names 2 bands; "),
    ):
        with pytest.raises(InputError) as refusal:
            read(source, band=band)
        assert refusal.value.cause == cause + listed
    for band in (3, "3", "cover:2000-01-01"):
        assert read(source, band=band)[0] == texts(CELLS[0])


def test_a_band_by_its_description():
    source = geotiff("years.tif", *CELLS)
    with rasterio.open(source, "r+") as raster:
        raster.descriptions = "before", "2020"
    assert read(Path(source), band="before")[0] == texts(CELLS[0])
    assert "band 2 (2020) was read" in cli("regions", source, "--band", "2020").stderr


def test_a_number_is_the_same_option_however_it_is_given():
    source = geotiff("years.tif", *CELLS)
    cli("regions", source, "--band", "2")
    result = gridlake.regions(source, band=2)
    assert result.status == "unchanged"
    assert manifest_of(result)["parameters"]["band"] == 2
    assert "band must be" in cli("regions", source, "--band", "0", code=2).stderr


@pytest.mark.parametrize("fourth", [[0, 21, 41], [0, 1, 1], [0, 21, 255], [0, 0, 0]])
def test_a_fourth_date_is_no_mask(fourth):
    source = Path(geotiff("dates.tif", *np.array([[[11, 21, 41]]] * 3 + [[fourth]], "u1")))
    rows, _, notes = read(source, band=1)
    assert rows == [["11", "21", "41"]]
    assert "band 4 is tagged alpha but is no mask" in notes[1]
    assert read(source, band=4)[0] == texts([fourth])


def test_a_true_mask_hides_cells_and_says_so():
    source = geotiff("rgba.tif", *np.array([[[11, 21, 41]]] * 3 + [[[0, 255, 255]]], "u1"))
    rows, _, notes = read(Path(source), band=1)
    assert rows == [[None, "21", "41"]]
    assert "the cells where it is 0 are no-data" in notes[1]
