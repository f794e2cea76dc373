"""The files that zones come in: which form each has, and which others belong to it.

GDAL picks a driver by a file's content, and some drivers fetch what a file names. So it is given
only files that are known to be of a form that holds its shapes itself.
"""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gridlake.base.disk import checksum
from gridlake.base.errors import InputError
from gridlake.lake.manifest import digest
from gridlake.options.settings import Limits
from gridlake.readers import formats, sidecars
from gridlake.readers.reading import HEAD, Reading, lasting_faults

BESIDE_A_SHAPEFILE = (".dbf", ".prj", ".cpg", ".shx")

_FORMS = {
    "shp": rb"\0\0\x27\x0a",
    "fgb": rb"fgb\x03",
    "gpkg": rb"(?s)SQLite format 3.{53}GP",
    "zip": rb"PK\x03\x04",
    "parquet": rb"PAR1",
    "json": rb'[\s\x1e]*\{\s*["}]',
    "xml": rb"\s*<[?!\w]+[\s>:]",
}
_NOT_READ = {
    **dict.fromkeys((".tab", ".mif"), "a MapInfo file"),
    **dict.fromkeys((".dxf", ".dwg", ".dgn"), "a CAD drawing"),
    **dict.fromkeys((".sqlite", ".db"), "a SpatiaLite database"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook"),
    **dict.fromkeys((".dbf", ".shx"), "only a part of a shapefile"),
    **dict.fromkeys((".geojson", ".json", ".shp", ".kml", ".fgb"), "not what its name says"),
}
_XML_ROOTS = {"OGRVRTDataSource": "a VRT", "FeatureCollection": "GML", "gpx": "GPX"}
_ADVICE = "save the zones as GeoPackage, GeoJSON or a shapefile, or sites as CSV"


def form_of(path: Path) -> str | None:
    """The form of a file that may hold shapes. None for any other, such as a raster."""
    if path.is_dir():
        return "gdb" if any(path.glob("*.gdbtable")) else "folder"
    with path.open("rb") as file:
        head = file.read(HEAD).removeprefix(b"\xef\xbb\xbf")
    if path.suffix.lower() in (".xlsx", ".ods", ".shx") or formats.is_vrt(path):
        return None
    return next((form for form, start in _FORMS.items() if re.match(start, head)), None)


def refuse_unread_forms(path: Path) -> None:
    """For a file of no known form, before it is tried as a grid or a table."""
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    if kind := _NOT_READ.get(path.suffix.lower()):
        raise InputError(f"this file is {kind}; {_ADVICE}")


def require_kml(path: Path) -> None:
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, ["start"]))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"it is not well-formed XML: {error}") from error
    if (name := root.tag.rpartition("}")[2]) not in ("kml", "Document", "Folder"):
        raise InputError(f"this file is {_XML_ROOTS.get(name, f'XML of {name}')}; {_ADVICE}")


def _without_links(members: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, value in members:
        is_a_system = key.lower() == "crs" and isinstance(value, dict)
        if is_a_system and str(value.get("type")).lower() not in ("name", "epsg", "ogc"):
            raise InputError("its crs is a link, which is not followed; name it, as in EPSG:32633")
    # Nothing else is needed, and a large file's coordinates would fill the memory.
    return {key.lower(): None if isinstance(value, list) else value for key, value in members}


def json_driver(path: Path) -> str:
    """GDAL's driver for a JSON file, once that is known to link to nothing."""
    text, documents = path.read_text("utf-8-sig", errors="replace"), []
    decoder, end = json.JSONDecoder(object_pairs_hook=_without_links, strict=False), 0
    try:
        while start := re.compile(r"[^\s\x1e]").search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(f"it is not JSON: {error.msg}", error.lineno, error.colno) from error
    if len(documents) > 1:
        return "GeoJSONSeq"
    if "type" not in documents[0] and "features" in documents[0]:
        return "ESRIJSON"
    return "TopoJSON" if documents[0].get("type") == "Topology" else "GeoJSON"


def beside(path: Path) -> tuple[Path, ...]:
    """The other files that decide the zones. Those of a folder are all that it holds."""
    form = form_of(path)
    if form in ("gdb", "folder"):
        return tuple(sorted(each for each in path.rglob("*") if each.is_file()))
    if form == "shp":
        others = (each for each in path.parent.iterdir() if each.stem == path.stem)
        return tuple(sorted(each for each in others if each.suffix.lower() in BESIDE_A_SHAPEFILE))
    if form:
        log = Path(f"{path}-wal")  # a GeoPackage's latest edits, while a program has it open
        return (log,) if log.exists() else ()
    return sidecars.find(Reading(path, Limits()), "auto")[0]


def fingerprint(path: Path) -> str:
    try:
        with lasting_faults():
            own = [] if path.is_dir() else [path]
            return digest(*map(checksum, (*own, *beside(path))))
    except InputError as error:
        error.file = str(path)
        raise
