"""Pictures, rasters and polygons of a stored run."""

from pathlib import Path
from types import ModuleType
from typing import Any

from gridlake.base.errors import UsageError, optional
from gridlake.engine.published import StoredRun
from gridlake.engine.run import own_module
from gridlake.lake.records import Manifest
from gridlake.lake.result_files import replacing_output
from gridlake.lake.store import Lake
from gridlake.plots.geopackage import replacing_layer


def plot(
    lake: Lake, run: Manifest, target: Path, by: str | None = None, close_up: bool = False
) -> None:
    stored, kind = StoredRun(lake, run), target.suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf", "tif", "tiff"):
        raise UsageError("-o needs a name that ends in .png, .svg, .pdf or .tif")
    if kind.startswith("tif"):
        from gridlake.plots.raster import write_raster

        if by or close_up:
            raise UsageError("--by and --close-up are for a picture; a .tif has all the bands")
        write_raster(stored, target)
        return
    optional("matplotlib", "plot", "Drawing a picture")
    from gridlake.plots.pictures import draw

    with replacing_output(target) as draft:
        draw(stored, draft, kind, by, close_up)


def _tracer(run: StoredRun) -> ModuleType:
    if (found := own_module(run.pipeline, "polygons")) is None:
        raise UsageError(f"a {run.pipeline.name} run has no regions")
    return found


def polygons(lake: Lake, run: Manifest, target: Path, memory: int | None = None) -> None:
    kind = target.suffix.lower().lstrip(".").replace("geoparquet", "parquet")
    if kind not in ("gpkg", "geojson", "parquet"):
        raise UsageError("-o needs a name that ends in .gpkg, .geojson or .parquet")
    replacing = replacing_layer if kind == "gpkg" else replacing_output
    with replacing(target) as draft:
        stored = StoredRun(lake, run)
        _tracer(stored).write_polygons(stored, draft, kind, memory)


def figure(folder: Path, ax: Any, by: str | None, close_up: bool) -> Any:
    """That of the run that is published in `folder`."""
    optional("matplotlib", "plot", "Drawing a picture")
    from gridlake.plots.pictures import figure_of

    return figure_of(StoredRun.at(folder), ax, by, close_up)


def geodataframe(folder: Path) -> Any:
    run = StoredRun.at(folder)
    return _tracer(run).geodataframe_of(run)
