"""The label or round raster as a GeoTIFF that lies over its input."""

import warnings
from pathlib import Path

from gridlake.errors import UsageError, optional
from gridlake.georeference import Georeference
from gridlake.plots.stored import EMPTY, StoredRun, Window
from gridlake.threads import checkpoint

_TILE = 256
_BAND_CELLS = 1 << 23


def write_raster(run: StoredRun, path: Path) -> None:
    if run.manifest.pipeline == "regions":
        many = (run.manifest.summary["regions"] or 0) >= 2**31
        layer, nodata, kind, name = run.labels, 0, "int64" if many else "int32", "region"
    elif run.manifest.pipeline == "peel":
        layer, nodata, kind, name = run.rounds, EMPTY, "int32", "round"
    else:
        raise UsageError(f"a {run.manifest.pipeline} run has no raster")
    rasterio = optional("rasterio", "geo", "Writing GeoTIFF")
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    grid = run.tables.parameters
    height, width = grid["height"], grid["width"]
    profile = {
        "driver": "GTiff",
        "count": 1,
        "dtype": kind,
        "nodata": nodata,
        "bigtiff": "if_safer",
    }
    profile |= {"height": height, "width": width, "tiled": True, "compress": "deflate"}
    if grid["origin_x"] is not None:
        order = ("x_per_col", "x_per_row", "origin_x", "y_per_col", "y_per_row", "origin_y")
        profile["transform"] = rasterio.Affine(*(grid[key] for key in order))
    if grid["crs"]:
        profile["crs"] = Georeference.of_columns(grid).as_crs(rasterio)
    step = max(1, _BAND_CELLS // width // _TILE) * _TILE
    with rasterio.open(path, "w", **profile) as raster:
        raster.set_band_description(1, name)
        for top in range(0, height, step):
            checkpoint()
            rows = range(top, min(top + step, height))
            raster.write(
                layer(Window(rows, range(width))).astype(kind),
                1,
                window=((top, rows.stop), (0, width)),
            )
