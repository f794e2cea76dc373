"""The tables of `gridlake windows` for one class, by SciPy's FFT. The map has no no-data.

It works in single precision on all cores, and transforms each kernel once.

python -m benchmarks.scipy_windows MAP RADIUS VALUE FOLDER
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import rasterio
from numpy.typing import NDArray
from scipy import fft

Array = NDArray[Any]


def counter(kernel: Array, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    """Counts the true cells under the kernel, around each cell."""
    reach = len(kernel) // 2
    padded = [fft.next_fast_len(side + 2 * reach, real=True) for side in shape]
    spectrum = fft.rfft2(kernel[::-1, ::-1].astype("f4"), padded, workers=-1)

    def count(layer: Array) -> Array:
        product = fft.rfft2(layer.astype("f4"), padded, workers=-1) * spectrum
        whole = fft.irfft2(product, padded, workers=-1, overwrite_x=True)
        return np.asarray(np.rint(whole[reach:, reach:][: shape[0], : shape[1]]).clip(0).ravel())

    return count


def main(path: str, radius: float, value: int, folder: Path) -> None:
    with rasterio.open(path) as raster:
        grid, side = raster.read(1), raster.res[0]
    steps = np.arange(-int(radius / side), int(radius / side) + 1)
    circle = np.hypot(steps[:, None], steps) * side <= radius
    count = counter(circle, grid.shape)
    counts = {each: count(grid == each) for each in sorted(np.unique(grid), key=str)}
    cells = np.sum(list(counts.values()), axis=0, dtype=float)
    richness, majority = np.zeros((2, grid.size), "u1")
    largest, (logs, squares) = np.zeros(grid.size, "f4"), np.zeros((2, grid.size))
    times_log = np.arange(circle.sum() + 1) * np.log(np.arange(circle.sum() + 1).clip(1))
    for each, own in counts.items():
        richness += own > 0
        logs += times_log[own.astype("i4")]
        squares += np.square(own, dtype=float)
        np.putmask(majority, own > largest, each)
        np.maximum(largest, own, out=largest)

    edge, own_edge = np.zeros((2, grid.size))
    for axis, widths in ((0, ((0, 1), (0, 0))), (1, ((0, 0), (0, 1)))):
        beyond = np.delete(np.pad(grid, widths, "edge"), 0, axis)
        count = counter(circle & np.delete(np.pad(circle, widths), 0, axis), grid.shape)
        edge += side * count(grid != beyond)
        own_edge += side * count((grid == value) != (beyond == value))

    row, col = np.indices(grid.shape, "i4").reshape(2, -1)
    hectares = cells * side**2 / 10_000
    place = pl.DataFrame({"row": row, "col": col}).with_columns(radius=radius)
    landscapes = place.with_columns(
        cells=cells.astype("i8"),
        coverage=cells / circle.sum(),
        pr=richness,
        shdi=np.log(cells) - logs / cells,
        sidi=1 - squares / cells**2,
        te=edge,
        ed=edge / hectares,
        majority=majority,
    )
    classes = place.with_columns(
        value=value, pland=100 * counts[value] / cells, te=own_edge, ed=own_edge / hectares
    )
    landscapes.write_parquet(folder / "landscape_metrics.parquet", compression="lz4")
    classes.write_parquet(folder / "class_metrics.parquet", compression="lz4")
    print(json.dumps({"windows": grid.size}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
