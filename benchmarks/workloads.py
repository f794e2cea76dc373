"""Seeded inputs. SIZE is the grid's side, or the number of boards.

python -m benchmarks.workloads WORKLOAD SIZE FILE...     each file gets the next seed
"""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PIPELINE = {
    "rolls": "peel",
    "patches": "regions",
    "noise": "regions",
    "snake": "regions",
    "boards": "bingo",
    "strip": "peel",
    "path": "peel",
    "wide": "regions",
    "ribbon": "regions",
    "cover": "regions",
    "degrees": "regions",
    "ragged": "regions",
    "apart": "regions",
    "values": "regions",
    "masks": "bingo",
}


def grid_text(grid: NDArray[Any]) -> bytes:
    return np.pad(grid.astype("u1"), ((0, 0), (0, 1)), constant_values=10).tobytes()


def make(workload: str, size: int, seed: int = 0) -> bytes:
    rng = np.random.default_rng(seed)
    if workload == "rolls":  # the density of real puzzle inputs: 50 to 150 rounds
        filled = rng.random((size, size), dtype="f4") < 0.65
        return grid_text(np.where(filled, np.uint8(ord("@")), np.uint8(ord("."))))
    if workload == "strip":  # two full rows, which peel in size / 2 rounds
        return grid_text(np.full((2, size), ord("@")))
    if workload == "patches":  # land cover: blobs with ragged borders
        blobs = rng.integers(65, 91, (size // 12 + 2,) * 2, dtype="u1")
        at = np.arange(size, dtype="i4")
        down, across = rng.integers(0, 3, (2, size, size), dtype="u1")
        return grid_text(blobs[(at[:, None] + down) // 12, (at + across) // 12])
    if workload == "ribbon":  # the patches, cut into twenty strips that lie side by side
        rows = np.frombuffer(make("patches", size, seed), "u1").reshape(size, -1)[:, :-1]
        return grid_text(np.hstack(np.split(rows, 20)))
    if workload == "noise":  # very many small regions
        return grid_text(rng.integers(65, 68, (size, size), dtype="u1"))
    if workload == "snake":  # one region whose length is half the grid's area
        grid = np.full((size, size), 66, "u1")
        grid[:, ::2] = grid[-1, 1::4] = grid[0, 3::4] = 65
        return grid_text(grid)
    if workload == "path":  # the snake, to be peeled from its two ends
        return make("snake", size).translate(bytes.maketrans(b"AB", b"@."))
    if workload == "wide":  # noise, 25 times as wide as it is high
        return grid_text(rng.integers(65, 68, (size, 25 * size), dtype="u1"))
    if workload == "ragged":  # one vast patch, full of holes
        return grid_text(np.where(rng.random((size, size), dtype="f4") < 0.8, 65, 66))
    if workload == "apart":  # two discs of one class, in opposite corners
        row, col = np.ogrid[:size, :size]
        away = np.minimum(np.hypot(row, col), np.hypot(size - row, size - col))
        return grid_text(np.where(away < size / 3, 65, 66))
    if workload == "values":  # a value for every four cells
        row, col = np.ogrid[:size, :size]
        np.save(saved := io.BytesIO(), (row // 2 * size + col // 2).astype("i4"))
        return saved.getvalue()
    if workload == "masks":  # not an input, but a file for --masks
        drawn = np.where(rng.random((size, 5, 5)) < 0.5, ord("X"), ord("."))
        return b"\n".join(map(grid_text, drawn))
    if workload == "boards":
        numbers = np.tile(np.arange(100, dtype="u1"), (size, 1))
        rows = rng.permuted(numbers, axis=1)[:, :25].reshape(size, 5, 5)
        text = np.full((size, 5, 5, 3), 32, "u1")
        text[..., 0] = np.where(rows > 9, 48 + rows // 10, 32)
        text[..., 1] = 48 + rows % 10
        text[:, :, 4, 2] = 10
        body = np.pad(text.reshape(size, 75), ((0, 0), (1, 0)), constant_values=10)
        return ",".join(map(str, rng.permutation(100))).encode() + b"\n" + body.tobytes()
    raise SystemExit(f"workloads: {', '.join(PIPELINE)}")


def write_cover(size: int, seed: int, file: str, in_degrees: bool) -> None:
    """A GeoTIFF of 15 unevenly common classes, in ragged blocks and specks, like real cover."""
    import rasterio

    rng, shares = np.random.default_rng(seed), 0.7 ** np.arange(15)
    classes = rng.choice(np.arange(11, 26, dtype="u1"), 1000, p=shares / shares.sum())
    blocks = classes[rng.integers(0, 1000, (size // 5 + 2,) * 2, dtype="i2")]
    profile = {"driver": "GTiff", "height": size, "width": size, "count": 1, "dtype": "uint8"}
    place = {"crs": "EPSG:32617", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    if in_degrees:
        place = {"crs": "EPSG:4326", "transform": rasterio.Affine(3e-4, 0, -81, 0, -3e-4, 36)}
    with rasterio.open(file, "w", nodata=0, **profile, **place) as raster:
        for top in range(0, size, 500):
            row, col = np.ogrid[top : min(top + 500, size), :size]
            down, across = rng.integers(0, 2, (2, len(row), size))
            cells = blocks[(row + down) // 5, (col + across) // 5]
            specks = rng.random(cells.shape) < 0.035
            cells[specks] = rng.choice(classes, specks.sum())
            raster.write(cells, 1, window=((top, top + len(row)), (0, size)))


def write_heights(size: int, seed: int, file: str) -> None:
    """A GeoTIFF of rough hills in float32, on the grid of a cover. Nearly all its cells differ."""
    import rasterio

    row, col = np.ogrid[:size, :size]
    roughness = np.random.default_rng(seed).random((size, size), dtype="f4")
    heights = (500 + 200 * np.sin(row / 300) * np.cos(col / 200) + roughness).astype("f4")
    profile = {"driver": "GTiff", "height": size, "width": size, "count": 1, "dtype": "float32"}
    place = {"crs": "EPSG:32617", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    with rasterio.open(file, "w", nodata=-9999, **profile, **place) as raster:
        raster.write(heights, 1)


def write_mosaic(tile: Path, side: int, times: int) -> Path:
    """A VRT that has a projected cover again and again, and starts where that does."""
    size = f'xSize="{side}" ySize="{side}"'
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{tile.name}</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{left}" yOff="{top}" {size}/>'
        "</SimpleSource>"
        for top in range(0, side * times, side)
        for left in range(0, side * times, side)
    )
    tile.with_suffix(".vrt").write_text(
        f'<VRTDataset rasterXSize="{side * times}" rasterYSize="{side * times}">'
        # A UTM zone would distort so wide a map, which would be refused.
        "<SRS>+proj=laea +lat_0=40 +lon_0=-100 +x_0=1400000 +y_0=3100000 +datum=WGS84</SRS>"
        "<GeoTransform>5e5, 30, 0, 4e6, 0, -30</GeoTransform>"
        f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand></VRTDataset>'
    )
    return tile.with_suffix(".vrt")


if __name__ == "__main__":
    for seed, file in enumerate(sys.argv[3:]):
        if sys.argv[1] in ("cover", "degrees"):
            write_cover(int(sys.argv[2]), seed, file, in_degrees=sys.argv[1] == "degrees")
        elif sys.argv[1] == "heights":
            write_heights(int(sys.argv[2]), seed, file)
        else:
            Path(file).write_bytes(make(sys.argv[1], int(sys.argv[2]), seed))
