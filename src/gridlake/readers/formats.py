"""Telling a file's format from its first bytes. Whatever is not named here is read as text."""

import re
from pathlib import Path

from gridlake.base.errors import InputError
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


def _match(patterns: dict[str, bytes], head: bytes) -> str | None:
    return next((name for name, start in patterns.items() if re.match(start, head)), None)


def own_format(head: bytes) -> str | None:
    return _match(_OWN, head)


def is_vrt(path: Path) -> bool:
    """GDAL looks for the mark anywhere in a file's head, whatever that starts with."""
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
    if kind := _match(_FOREIGN, head):
        raise InputError(f"this file is {kind}", 1, 1)
