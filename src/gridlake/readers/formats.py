"""Telling a file's format, and opening a raster with GDAL so that only local files are read.

Whatever is not named here is read as text.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from gridlake.base.errors import GridlakeError, InputError, optional
from gridlake.base.machine import hiding
from gridlake.readers.reading import HEAD

NETCDF = "a NetCDF or HDF5 file"
TEXT_FILES = (".txt", ".csv", ".tsv", ".asc", ".xyz")

_OWN = {"npy": rb"\x93NUMPY", "parquet": rb"PAR1[\x15\x19]", "geotiff": rb"II[*+]\0|MM\0[*+]"}
_RASTERS = {
    "a GeoTIFF": _OWN["geotiff"],
    "a VRT": rb"(?s).*<VRTDataset",
    "a PNG": rb"\x89PNG",
    "a JPEG": rb"\xff\xd8\xff|\0\0\0\x0cjP",
    "an Erdas Imagine raster": rb"EHFA_HEADER_TAG",
    NETCDF: rb"CDF[\1\2\5]|\x89HDF",
    "a GeoPackage": rb"SQLite format 3",
    "a Surfer grid": rb"DSAA\s+\d+ \d",
    "a raster's header": rb"\[general\]\s|DatasetHeader Begin|PDS_VERSION_ID",
}
_FOREIGN = {
    "a zip file or a workbook; save the sheet as CSV": rb"PK\x03\x04",
    "an Excel or Word file; save it as CSV or text": rb"\xd0\xcf\x11\xe0",
    "a PDF": rb"%PDF-",
    "rich text; save it as plain text": rb"\{\\rtf",
    "a Life pattern in a packed form; save it as .cells": rb"#Life 1|(#.*\n)*x *= *\d+, *y *=",
    "a Netpbm picture in text; save it as PNG": rb"P[123]\s+(#.*\n)*\d+\s+\d+\s",
    "a sparse Matrix Market file; save it as CSV": rb"%%MatrixMarket matrix coordinate",
}
_HEADER_FILES = (".hdr", ".HDR", ".sgrd", ".rdc", ".grd", ".ers")
# These reach other hosts, or name files that `_sources` cannot see.
_REMOTE = {
    *("DAAS", "EEDAI", "GTI", "HTTP", "KMLSUPEROVERLAY", "NGW", "OGCAPI", "PLMOSAIC"),
    *("PostGISRaster", "STACIT", "STACTA", "WCS", "WMS", "WMTS"),
}
_NAMES_A_FILE = re.compile(r"(filename|dataset|dempath)$", re.I)
_OVERVIEWS = (".ovr", ".rrd")  # never read, since we take every cell
_LAYER = re.compile(r'(?:NETCDF|HDF5|GPKG):"?([^":]+)"?:.*|GTIFF_DIR:\d+:(.+)', re.I)


def _match(patterns: dict[str, bytes], head: bytes) -> str | None:
    return next((name for name, start in patterns.items() if re.match(start, head)), None)


def own_format(head: bytes) -> str | None:
    """The format that a file's first bytes show, if it is npy, parquet or geotiff."""
    return _match(_OWN, head)


def is_vrt(path: Path) -> bool:
    """Whether a file is a VRT. Like GDAL, this looks for the mark anywhere in its head."""
    with path.open("rb") as file:
        return bool(re.match(_RASTERS["a VRT"], file.read(HEAD)))


def raster_format(path: Path, head: bytes) -> str | None:
    """The name of a format that is certainly for GDAL to read."""
    if name := _match(_RASTERS, head):
        return name
    # Bare cells have no mark, and may even pass for text, but their header lies beside them.
    if path.suffix.lower() not in (*TEXT_FILES, ".gz") and not own_format(head):
        for ending in _HEADER_FILES:
            if ending != path.suffix and path.with_suffix(ending).is_file():
                return f"a raster with a {ending} file"
    return None


def is_unknown_binary(head: bytes) -> bool:
    is_wide_text = head.lstrip(b"\0").startswith((b"\xff\xfe", b"\xfe\xff"))
    return b"\0" in head and not (is_wide_text or _match(_OWN | _FOREIGN, head))


def refuse_foreign(head: bytes) -> None:
    """Raise InputError for a format that is known and is not read, such as a workbook or a PDF."""
    if kind := _match(_FOREIGN, head):
        raise InputError(f"this file is {kind}", 1, 1)


@contextmanager
def gdal_opener(what: str, **settings: str) -> Iterator[Any]:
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


def gdal_format(path: Path, head: bytes, input_format: str) -> str | None:
    """What to call a file that is for GDAL to read. None for any other."""
    if input_format in ("geotiff", "raster"):
        return "a GeoTIFF" if input_format == "geotiff" else "a raster"
    if input_format != "auto":
        return None
    if (name := raster_format(path, head)) is None and is_unknown_binary(head):
        with (
            suppress(GridlakeError),
            gdal_opener("a raster") as open_raster,
            open_raster(path) as raster,
        ):
            name = f"a {raster.driver} raster"
    return name


def with_file(name: str, file: Path) -> str:
    """A VRT's name for a source, which may be a layer of a file, with another file in it."""
    if (layer := _LAYER.fullmatch(name)) is None:
        return str(file)
    start, stop = layer.span(1 if layer[1] else 2)
    return f"{name[:start]}{file}{name[stop:]}"


def local_file(name: str, folder: Path) -> Path:
    """The file of a source that a VRT names. Any that is not on this machine is refused."""
    layer = _LAYER.fullmatch(name)
    file = (layer[1] or layer[2]) if layer else name
    if re.search(r"^/vsi|:/|^\w\w+:|<", file) or not (folder / file).is_file():
        raise InputError(f"the VRT points at {name!r}, which is no local file")
    return (folder / file).absolute()


def _sources(path: Path) -> Iterator[tuple[Path, bool]]:
    """The files that a VRT names, and whether each is a raster and not bare bytes."""
    if not is_vrt(path):
        return
    from xml.etree import ElementTree

    try:
        elements = list(ElementTree.parse(path).iter())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path.name} is no well-formed VRT: {error}") from error
    raw_bands = (element for element in elements if element.get("subClass") == "VRTRawRasterBand")
    bare = set(chain(*raw_bands))
    for element in elements:
        values = {key.lower(): value for key, value in element.attrib.items()}
        values[values.get("key") or values.get("name") or element.tag] = element.text or ""
        folder = path.parent if values.get("relativetovrt") == "1" else Path()
        for key, name in values.items():
            if _NAMES_A_FILE.search(key) and name.strip():
                yield local_file(name.strip(), folder), element not in bare


def gdal_files(path: Path, what: str) -> list[Path]:
    """The other files that give a raster its cells or its place: tiles, headers, world files.

    VRTs are followed here before anything is opened, because GDAL would open whatever they name.
    """
    is_raster, waiting = {path: True}, [path]
    while waiting:
        for source, can_open in _sources(waiting.pop()):
            if source.resolve() not in is_raster:
                is_raster[source.resolve()] = can_open
                waiting.append(source)
    files = set(is_raster)
    with gdal_opener(what) as open_raster:
        for file in reversed([file for file in is_raster if is_raster[file]]):
            with open_raster(file) as raster:
                files.update(Path(name) for name in raster.files if not name.endswith(_OVERVIEWS))
    return sorted(file for file in files - {path} if file.is_file())
