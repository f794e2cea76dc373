"""Pictures, rasters and polygons of a stored run, and pictures of a query's result.

Every `gridlake sql` imports this package, so the engines are imported only where they are used.
"""

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gridlake.base.connection import Connection, Relation
from gridlake.base.errors import UsageError, optional
from gridlake.lake.records import Manifest
from gridlake.lake.result_files import replacing_output
from gridlake.lake.store import Lake

if TYPE_CHECKING:
    from gridlake.engine.stored_runs import StoredRun


def _require_matplotlib() -> None:
    optional("matplotlib", "plot", "Drawing a picture")


def plot(
    lake: Lake, run: Manifest, target: Path, by: str | None = None, close_up: bool = False
) -> None:
    """Draw a run's picture, or write its raster if `target` is a GeoTIFF."""
    from gridlake.engine.stored_runs import StoredRun

    stored, kind = StoredRun(lake, run), target.suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf", "tif", "tiff"):
        raise UsageError("-o needs a name that ends in .png, .svg, .pdf or .tif")
    if kind.startswith("tif"):
        from gridlake.plots.raster import write_raster

        if by or close_up:
            raise UsageError("--by and --close-up are for a picture; a .tif has all the bands")
        write_raster(stored, target)
        return
    _require_matplotlib()
    from gridlake.plots.pictures import figure_of, save

    save(figure_of(stored, None, by, close_up), target)


def plot_result(connection: Connection, lake: Lake, rows: Relation, target: Path) -> None:
    """Draw a query's result as a .png, .svg or .pdf."""
    _require_matplotlib()
    from gridlake.plots.result_picture import draw_result

    draw_result(connection, lake, rows, target)


def _tracer(run: "StoredRun") -> ModuleType:
    from gridlake.engine.steps import transform_module

    if (tracer := transform_module(run.pipeline, "polygons")) is None:
        raise UsageError(f"a {run.pipeline.name} run has no regions")
    return tracer


def polygons(lake: Lake, run: Manifest, target: Path, memory: int | None = None) -> None:
    """Write a run's regions as polygons, in the format of the target's suffix."""
    from gridlake.engine.stored_runs import StoredRun
    from gridlake.plots.geopackage import replacing_layer

    kind = target.suffix.lower().lstrip(".").replace("geoparquet", "parquet")
    if kind not in ("gpkg", "geojson", "parquet"):
        raise UsageError("-o needs a name that ends in .gpkg, .geojson or .parquet")
    replacing = replacing_layer if kind == "gpkg" else replacing_output
    with replacing(target) as draft:
        stored = StoredRun(lake, run)
        _tracer(stored).write_polygons(stored, draft, kind, memory)


def figure(folder: Path, ax: Any, by: str | None, close_up: bool) -> Any:
    """The picture of the run that is published in `folder`, as a matplotlib figure."""
    _require_matplotlib()
    from gridlake.engine.stored_runs import StoredRun
    from gridlake.plots.pictures import figure_of

    return figure_of(StoredRun.at(folder), ax, by, close_up)


def geodataframe(folder: Path) -> Any:
    from gridlake.engine.stored_runs import StoredRun

    run = StoredRun.at(folder)
    return _tracer(run).geodataframe_of(run)
