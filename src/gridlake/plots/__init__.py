"""Pictures and rasters of a stored run."""

from pathlib import Path

from gridlake.errors import GridlakeError, UsageError, optional
from gridlake.lake.disk import replacing
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake
from gridlake.plots.stored import StoredRun


def plot(lake: Lake, run: Manifest, target: Path) -> None:
    stored, kind = StoredRun(lake, run), target.suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf", "tif", "tiff"):
        raise UsageError("-o needs a name that ends in .png, .svg, .pdf or .tif")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            if kind.startswith("tif"):
                from gridlake.plots.raster import write_raster

                write_raster(stored, draft)
            else:
                optional("matplotlib", "plot", "Drawing a picture")
                from gridlake.plots.pictures import draw

                draw(stored, draft, kind)
    except OSError as error:
        raise GridlakeError(f"cannot write {target}: {error.strerror or error}") from error
