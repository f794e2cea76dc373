"""Small land-cover maps, and comparing their metrics."""

import numpy as np
import pytest
import rasterio
from hypothesis import strategies as st

LEVELS = {"patch_metrics": "region", "class_metrics": "value", "landscape_metrics": "zone"}
NO_DATA = 9


@st.composite
def maps(draw):
    """Blocks with specks, some of them no-data."""
    height, width = draw(st.integers(1, 24)), draw(st.integers(1, 16))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = draw(st.sampled_from([[1, 2, 3, 4], [1, 2, 3, NO_DATA], [1, NO_DATA], [1, 1, 1, 2]]))
    side = draw(st.sampled_from([3, 1, 8]))
    blocks = rng.choice(values, (height, width)).repeat(side, 0).repeat(side, 1)[:height, :width]
    specks = rng.random((height, width)) < draw(st.sampled_from([0.03, 0.2]))
    return np.where(specks, rng.choice([*values, 5], (height, width)), blocks).tolist()


def esri(grid, width=30, height=30, left=0):
    shape = f"ncols {len(grid[0])}\nnrows {len(grid)}\nxllcorner {left}\nyllcorner 0\n"
    rows = "".join(" ".join(map(str, row)) + "\n" for row in grid)
    return f"{shape}dx {width}\ndy {height}\nnodata_value {NO_DATA}\n{rows}"


def geotiff(name, grid, crs, left, top, width, height=None, shear=0):
    """`height` is negative for a map with north up."""
    grid = np.asarray(grid, "uint8")
    place = rasterio.Affine(width, shear, left, 0, height or -width, top)
    shape = {"height": len(grid), "width": len(grid[0]), "count": 1, "dtype": "uint8"}
    with rasterio.open(name, "w", crs=crs, transform=place, nodata=NO_DATA, **shape) as raster:
        raster.write(grid, 1)
    return name


def blocks(height, width, seed=0):
    """Land cover: blocks of three classes and no-data, with specks of a rare fourth."""
    rng = np.random.default_rng(seed)
    coarse = rng.choice([1, 1, 2, 2, 3, NO_DATA], (height, width))
    grid = coarse.repeat(4, 0).repeat(5, 1)[:height, :width]
    return np.where(rng.random(grid.shape) < 0.01, 4, grid)


def metric_rows(frame, level):
    return (
        frame.drop("run_id", "job", "input", "number", strict=False)
        .sort(LEVELS[level], maintain_order=True)
        .to_dicts()
    )


def about(rows, share=1e-9):
    """NaN equals nothing, and None only itself."""

    def near(value):
        return pytest.approx(value, share, share) if isinstance(value, float) else value

    return [{name: near(value) for name, value in row.items()} for row in rows]
