"""Random grids, saved by the programs that people use, give their cells and never any others.

The grids have at least three rows and columns: docs/inputs.md says what smaller ones cannot show.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import read, read_as_told

MANY = settings(max_examples=settings.default.max_examples * 10)
PLACE = rasterio.Affine(30, 0, 500_000, 0, -30, 4_100_000)
DRIVERS = {
    "GTiff": "tif",
    "HFA": "img",
    "netCDF": "nc",
    "GPKG": "gpkg",
    "VRT": "vrt",
    "PNG": "png",
    "AAIGrid": "asc",
    "ENVI": "dat",
    "EHdr": "bil",
    "SAGA": "sdat",
    "RST": "rst",
    "GS7BG": "grd",
    "RRASTER": "grd",
    "XYZ": "xyz",
}


@st.composite
def grids(draw, classes=((0, 1), (0, 1, 2, 3), (11, 41, 42, 90), (111, 112, 211), (0.5, 1.25, 2))):
    """Masked arrays. No row or column at the edge is all no-data, since text cannot show that."""
    shape = draw(st.integers(3, 9)), draw(st.integers(3, 9))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    mask = rng.random(shape) < draw(st.sampled_from([0, 0.3]))
    mask[0, 0] &= draw(st.booleans())
    mask[0, 1] = mask[1, 0] = mask[-1, -1] = False
    return np.ma.array(rng.choice(draw(st.sampled_from(classes)), shape), mask=mask)


def cells_of(grid):
    return [[None if cell is None else f"{cell:g}" for cell in row] for row in grid.tolist()]


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("driver", DRIVERS)
@given(data=st.data())
def test_gdal(driver, data, tmp_path_factory):
    kind, nodata = ("uint8", 255)
    if driver not in ("PNG", "RST"):
        kind, nodata = data.draw(st.sampled_from([("int16", -9999), ("float32", -9999.9)]))
    grid = data.draw(grids() if kind == "float32" else grids(((0, 1, 2), (41, 42, 43, 90))))
    folder = tmp_path_factory.mktemp("gdal")
    profile = {"height": grid.shape[0], "width": grid.shape[1], "count": 1, "dtype": kind}
    profile |= {
        "transform": PLACE,
        "crs": "EPSG:32617",
        "nodata": nodata if grid.mask.any() else None,
    }
    with rasterio.open(folder / "source.tiff", "w", "GTiff", **profile) as source:
        source.write(grid.astype(kind).filled(nodata), 1)
    path = folder / f"map.{DRIVERS[driver]}"
    with rasterio.Env(session=rasterio.session.DummySession()):  # boto3 is slow to start
        rasterio.shutil.copy(folder / "source.tiff", path, driver=driver)

    # XYZ has no way to declare no-data, and Surfer's is a number of its own.
    options = {"nodata": float(np.array(nodata, kind))} if driver == "XYZ" else {}
    rows, found, _ = read_as_told(path, **options)
    assert rows == cells_of(grid)
    assert found.georeference.transform == pytest.approx((500_000, 4_100_000, 30, 0, 0, -30))


@MANY
@given(
    grids(),
    st.sampled_from([" ", ",", "\t", ";"]),
    st.sampled_from(["%.18e", "%g"]),
    st.sampled_from(["", "a mask", "x y z", "made by\nsome program\n" * 40]),
    st.sampled_from(["", "end", "1 2 3"]),
    st.sampled_from([np.nan, -9999]),
)
def test_numpy(grid, delimiter, fmt, header, footer, nodata):
    cells = grid.astype(float).filled(nodata)
    np.savetxt("grid", cells, fmt, delimiter, header=header, footer=footer)
    assert read_as_told(Path("grid"), nodata=-9999)[0] == cells_of(grid)


@MANY
@given(grids(), st.booleans(), st.booleans(), st.sampled_from(",;\t"), st.booleans(), st.booleans())
def test_pandas(grid, header, index, separator, named, saved_twice):
    frame = pd.DataFrame(grid.astype(float).filled(np.nan) if grid.mask.any() else grid.data)
    if named:
        frame.columns = list("abcdefghi")[: frame.shape[1]]
    if saved_twice and header:
        frame.to_csv("grid")
        frame = pd.read_csv("grid")
    frame.to_csv("grid", sep=separator, header=header, index=index)
    if is_cells_that_count_up(grid, header, index):
        return
    assert read_as_told(Path("grid"))[0] == cells_of(grid)


def is_cells_that_count_up(grid, header, index):
    """Such a grid is refused too, and it is the refusal's other flag that reads it."""
    rows = grid.filled(-1)
    lines = [rows[0]] * (not header) + [rows[:, 0]] * (not index)
    return any((line == np.arange(len(line))).all() for line in lines)


@MANY
@given(grids(), st.booleans(), st.booleans(), st.booleans(), st.randoms())
def test_tables_of_coordinates(grid, header, index, shuffled, random):
    rows, cols = np.nonzero(np.ones(grid.shape))
    x, y = 500_015 + 30 * cols, 4_099_985 - 30 * rows
    frame = pd.DataFrame({"x": x, "y": y, "cover": grid.astype(float).filled(np.nan).ravel()})
    if shuffled:
        frame = frame.sample(frac=1, random_state=random.randrange(99)).reset_index(drop=True)
    frame.to_csv("grid", header=header, index=index)
    cells, found, _ = read_as_told(Path("grid"))
    assert cells == cells_of(grid)
    assert found.georeference.transform == (500_000, 4_100_000, 30, 0, 0, -30)


@given(grids(), st.sampled_from([None, "y"]))
def test_coordinates_as_labels(grid, corner):
    frame = pd.DataFrame(
        grid.astype(float).filled(np.nan),
        index=pd.Index(51.5 - np.arange(grid.shape[0]) / 4, name=corner),
        columns=500_015 + 30 * np.arange(grid.shape[1]),
    )
    frame.to_csv("grid")
    rows, _, notes = read_as_told(Path("grid"))
    assert rows == cells_of(grid)
    assert "no georeference is kept" in notes[-1]


def test_cells_that_count_up_are_read_under_the_other_flag():
    for options in ({"header": False}, {"input_format": "csv"}):
        assert read("0,1,2\n1,1,0\n", **options)[0] == [list("012"), list("110")]
