"""Seeded rasters for `paths`, and the usual script, which calls scikit-image.

python -m benchmarks.frictions make KIND SIZE FILE
python -m benchmarks.frictions search FRICTION SOURCES OUT
"""

import json
import sys
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray

_CELL = 30  # m


def _maze(size: int, rng: np.random.Generator) -> NDArray[Any]:
    """A random spanning tree of the cells in even rows and columns, with walls between."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    rooms = np.arange(size * size).reshape(size, size)[::2, ::2]
    one = np.concatenate([rooms[:-1].ravel(), rooms[:, :-1].ravel()])
    other = np.concatenate([rooms[1:].ravel(), rooms[:, 1:].ravel()])
    doors = coo_array((1 + rng.random(len(one)), (one, other)), shape=(size * size,) * 2)
    tree = minimum_spanning_tree(doors).tocoo()
    grid = np.full(size * size, np.nan)
    grid[rooms] = grid[(tree.row + tree.col) // 2] = 1
    return grid.reshape(size, size)


def _cells(kind: str, size: int) -> NDArray[Any]:
    rng = np.random.default_rng(0)
    if kind == "land":  # blocks of land cover, each with a friction from 1 to 10, and some noise
        blocks = rng.integers(1, 11, (size // 20 + 1,) * 2).astype("f4")
        cells = blocks.repeat(20, 0).repeat(20, 1)[:size, :size]
        return np.asarray(cells + rng.random((size, size), dtype="f4"))
    if kind == "powers":  # from 0.001 to 1000, cell by cell
        return 10 ** rng.uniform(-3, 3, (size, size))
    if kind == "blocks":  # the same, in blocks of 20 x 20
        blocks = 10 ** rng.uniform(-3, 3, (size // 20 + 1,) * 2).astype("f4")
        return np.asarray(blocks.repeat(20, 0).repeat(20, 1)[:size, :size])
    if kind == "maze":
        return _maze(size, rng)
    if kind == "corridor":  # it winds through every other row
        grid = np.full((size, size), np.nan)
        grid[::2] = grid[1::4, -1] = grid[3::4, 0] = 1
        return grid
    marks = np.zeros((size, size), "u1")
    if kind == "many":  # a source for every 10,000 cells
        marks.flat[rng.choice(size * size, size * size // 10_000)] = 1
    else:
        at = {"corner": 0, "middle": size // 2}[kind]
        marks[at, at] = 1
    return marks


def make(kind: str, size: int, file: str) -> None:
    cells = _cells(kind, size)
    cells = cells if cells.dtype == "u1" else cells.astype("f4", copy=False)
    profile = {"driver": "GTiff", "height": size, "width": size, "count": 1, "dtype": cells.dtype}
    crs = "+proj=laea +lat_0=40 +lon_0=-100 +datum=WGS84"
    transform = rasterio.Affine(_CELL, 0, 0, 0, -_CELL, 0)
    with rasterio.open(file, "w", crs=crs, transform=transform, **profile) as raster:
        raster.write(cells, 1)


def search(friction: str, sources: str, out: str) -> None:
    import polars as pl
    from skimage.graph import MCP_Geometric

    with rasterio.open(friction) as one, rasterio.open(sources) as other:
        cells, starts = one.read(1), np.argwhere(other.read(1))
    cells[np.isnan(cells)] = np.inf
    costs, _ = MCP_Geometric(cells, sampling=(_CELL, _CELL)).find_costs(starts)
    row, col = np.nonzero(is_reached := np.isfinite(costs))
    rows = pl.DataFrame(
        {"row": row.astype("i4"), "col": col.astype("i4"), "cost": costs[is_reached]}
    )
    rows.write_parquet(out)
    print(json.dumps({"reached": len(rows), "greatest_cost": rows["cost"].max()}))


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(sys.argv[2], int(sys.argv[3]), sys.argv[4])
    else:
        search(*sys.argv[2:])
