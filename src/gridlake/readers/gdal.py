"""Opening rasters with GDAL, through rasterio, so that only local files are ever read."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from gridlake.base.errors import GridlakeError, InputError, optional
from gridlake.base.machine import hiding
from gridlake.readers import formats

# These reach other hosts, or name files that `_sources` cannot see.
_REMOTE = {
    *("DAAS", "EEDAI", "GTI", "HTTP", "KMLSUPEROVERLAY", "NGW", "OGCAPI", "PLMOSAIC"),
    *("PostGISRaster", "STACIT", "STACTA", "WCS", "WMS", "WMTS"),
}
_NAMES_A_FILE = re.compile(r"(filename|dataset|dempath)$", re.I)
_OVERVIEWS = (".ovr", ".rrd")  # never read, since we take every cell
_LAYER = re.compile(r'(?:NETCDF|HDF5|GPKG):"?([^":]+)"?:.*|GTIFF_DIR:\d+:(.+)', re.I)


@contextmanager
def opener(what: str, **settings: str) -> Iterator[Any]:
    """Gives a function that opens a file or a layer. GDAL's errors in the block are InputErrors."""
    with hiding("boto3"):  # it takes twice as long to import as rasterio, and no file is remote
        rasterio = optional("rasterio", "geo", f"Reading {what}")
    errors = (rasterio.errors.RasterioError, rasterio.errors.CRSError, rasterio._err.CPLE_BaseError)
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    try:
        with rasterio.Env(
            session=rasterio.session.DummySession(),  # or it would start boto3 for credentials
            GDAL_CACHEMAX=64 << 20,
            CPL_VSIL_CURL_ALLOWED_FILENAME="none",
            **settings,
        ) as gdal:
            drivers = sorted(gdal.drivers().keys() - _REMOTE)
            yield lambda name: rasterio.io.DatasetReader(str(name), drivers)
    except (*errors, UnicodeError) as error:
        raise InputError(f"cannot read it as {what}: {error.__cause__ or error}") from error


def format_of(path: Path, head: bytes, input_format: str) -> str | None:
    """What to call a file that is for GDAL to read. None for any other."""
    if input_format in ("geotiff", "raster"):
        return "a GeoTIFF" if input_format == "geotiff" else "a raster"
    if input_format != "auto":
        return None
    if (name := formats.raster_format(path, head)) is None and formats.is_unknown_binary(head):
        with suppress(GridlakeError), opener("a raster") as open_raster, open_raster(path) as found:
            name = f"a {found.driver} raster"
    return name


def _local(name: str, folder: Path) -> Path:
    layer = _LAYER.fullmatch(name)
    file = (layer[1] or layer[2]) if layer else name
    if re.search(r"^/vsi|:/|^\w\w+:|<", file) or not (folder / file).is_file():
        raise InputError(f"the VRT points at {name!r}, which is no local file")
    return (folder / file).absolute()


def _sources(path: Path) -> Iterator[tuple[Path, bool]]:
    """The files that a VRT names, and whether each is a raster and not bare bytes."""
    if not formats.is_vrt(path):
        return
    from xml.etree import ElementTree

    try:
        elements = list(ElementTree.parse(path).iter())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path.name} is no well-formed VRT: {error}") from error
    raw_bands = (each for each in elements if each.get("subClass") == "VRTRawRasterBand")
    bare = set(chain(*raw_bands))
    for element in elements:
        values = {key.lower(): value for key, value in element.attrib.items()}
        values[values.get("key") or values.get("name") or element.tag] = element.text or ""
        folder = path.parent if values.get("relativetovrt") == "1" else Path()
        for key, name in values.items():
            if _NAMES_A_FILE.search(key) and name.strip():
                yield _local(name.strip(), folder), element not in bare


def files(path: Path, what: str) -> list[Path]:
    """The other files that give a raster its cells or its place: tiles, headers, world files.

    VRTs are followed here before anything is opened, because GDAL would open whatever they name.
    """
    is_raster, waiting = {path: True}, [path]
    while waiting:
        for source, can_open in _sources(waiting.pop()):
            if source.resolve() not in is_raster:
                is_raster[source.resolve()] = can_open
                waiting.append(source)
    found = set(is_raster)
    with opener(what) as open_raster:
        for each in reversed([each for each in is_raster if is_raster[each]]):
            with open_raster(each) as raster:
                found.update(Path(name) for name in raster.files if not name.endswith(_OVERVIEWS))
    return sorted(each for each in found - {path} if each.is_file())
