"""The shapes of a file of zones or sites, with their names and their coordinate system.

GDAL picks a driver by a file's content, and some drivers fetch what a file names. So it is given
only files that are known to be of a form that holds its shapes itself.
"""

import json
import math
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from xml.etree import ElementTree

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from gridlake.base.dense import Array
from gridlake.base.disk import checksum
from gridlake.base.encoding import decoded
from gridlake.base.errors import InputError, optional, unknown
from gridlake.lake.records import digest
from gridlake.readers import formats, sidecars
from gridlake.readers.builder import plain_number
from gridlake.readers.reading import HEAD, Reading, faults_in
from gridlake.spec.options import Limits, RegionsOptions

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
Wanted = Literal["polygon", "point"]
Attributes = dict[str, Any]

_USUAL_SITE_FIELDS = ("site", "name", "site_id", "site_name", "plot", "id")
_UNKNOWN_CODE_PAGES = (b"\0", b"\x57")  # in a .dbf's header: none, and that of its writer's system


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
    """Refuse a file that is empty, or whose suffix is of a form that is not read.

    It is for a file of no known form, before that is tried as a grid or a table.
    """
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
        return tuple(sorted(file for file in path.rglob("*") if file.is_file()))
    if form == "shp":
        others = (file for file in path.parent.iterdir() if file.stem == path.stem)
        return tuple(sorted(file for file in others if file.suffix.lower() in BESIDE_A_SHAPEFILE))
    if form:
        log = Path(f"{path}-wal")  # a GeoPackage's latest edits, while a program has it open
        return (log,) if log.exists() else ()
    return sidecars.find(Reading(path, Limits()), "auto")[0]


def fingerprint(path: Path) -> str:
    with faults_in(path):
        files = [] if path.is_dir() else [path]
        return digest(*map(checksum, (*files, *beside(path))))


@dataclass(frozen=True)
class Features:
    shapes: Array
    names: list[str | None]
    field: str | None  # that of the names
    crs: str | None
    rows: list[Attributes]  # the other fields


@dataclass(frozen=True)
class _Layer:
    name: str
    source: str  # as GDAL is to open it
    name_in_source: str
    geometry: str


def geo(module: str) -> Any:
    """Import a module of the extra `geo`."""
    return optional(module, "geo", "Reading shapes")


def name_field(fields: Sequence[str], given: str | None, wanted: Wanted) -> str | None:
    """The field that names the features. With none, they are numbered."""
    if given is not None:
        if given not in fields:
            raise InputError(
                unknown("field", given, fields) if fields else f"it has no field {given!r}"
            )
        return given
    usual = [field for name in _USUAL_SITE_FIELDS for field in fields if field.lower() == name]
    if len(fields) > 1 and not (wanted == "point" and usual):
        raise InputError(f"name the zones with --zone-field, one of {', '.join(fields)}")
    return next(iter([*usual, *fields]), None)


def as_names(values: Sequence[object] | None, field: str | None, count: int) -> list[str | None]:
    names: list[str | None] = []
    for value in range(1, count + 1) if values is None else values:
        if isinstance(value, list | dict):
            raise InputError(f"the field {field} holds lists, and a zone needs one name")
        if value is None or value == "" or value != value:  # NaN stands for a missing number
            names.append(None)
        else:
            names.append(plain_number(str(value)) if isinstance(value, float) else str(value))
    return names


def as_json(rows: Sequence[Attributes]) -> str:
    """What all the rows of one zone agree on. A field in which they differ is null."""
    agreed = {
        name: value if all(row[name] == value for row in rows) else None
        for name, value in rows[0].items()
    }
    finite = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in agreed.items()
    }
    return json.dumps(finite, ensure_ascii=False, default=str)


def _features(
    table: pa.Table, shapes: pa.Array, given: str | None, wanted: Wanted, crs: str | None
) -> Features:
    """`table` has the fields, but not the shapes."""
    field = name_field(table.column_names, given, wanted)
    names = as_names(table[field].to_pylist() if field else None, field, len(shapes))
    rows = table.drop_columns(field or []).to_pylist() or [{}] * len(shapes)
    drawn = geo("shapely").from_wkb(shapes.to_pylist(), on_invalid="fix")
    return Features(drawn, names, field, crs, rows)


def _unpacked(path: Path, folder: Path, reading: Reading) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            reading.check_unpacked(sum(member.file_size for member in archive.infolist()))
            archive.extractall(folder)  # which keeps every member inside it
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
        raise InputError(f"cannot unpack it: {error}") from error
    shutil.rmtree(folder / "__MACOSX", ignore_errors=True)
    return folder


def _members(folder: Path) -> Iterator[Path]:
    """What may hold shapes in a folder, without the descriptions that go with those."""
    for path in sorted(folder.iterdir()):
        form = form_of(path)
        if form == "folder":
            yield from _members(path)
        elif form in ("shp", "gdb", "gpkg", "fgb", "json") or path.suffix.lower() == ".kml":
            yield path


def _layers(path: Path, links: Path) -> list[_Layer]:
    """GDAL is given a link with a plain name, since pyogrio cuts a path at ! and at ;."""
    pyogrio, form = geo("pyogrio"), form_of(path)
    if form == "xml":
        require_kml(path)
    ending = {"xml": "kml", "json": "geojson"}.get(form or "", form)
    link = Path(tempfile.mkdtemp(dir=links), f"shapes.{ending}")
    link.symlink_to(path.absolute())
    if form == "shp":
        for other in beside(path):
            link.with_suffix(other.suffix.lower()).symlink_to(other.absolute())
    source = f"{json_driver(path)}:{link}" if form == "json" else str(link)
    try:
        listed = pyogrio.list_layers(source)
    except pyogrio.errors.DataSourceError:
        if form != "gpkg":
            raise
        return []  # it holds only rasters
    stem = PurePosixPath(path.name).stem
    return [
        _Layer(stem if name == link.stem else name, source, name, geometry)
        for name, geometry in listed
        if geometry
    ]


def _chosen(layers: list[_Layer], given: str | None, wanted: Wanted) -> _Layer:
    if given is not None:
        for layer in layers:
            if layer.name == given:
                return layer
        cause = unknown("layer", given, [layer.name for layer in layers])
        raise InputError(f"--zone-layer: {cause}")
    kinds = (wanted, "unknown", "collection", "surface")
    fitting = [layer for layer in layers if any(kind in layer.geometry.lower() for kind in kinds)]
    layers = fitting or layers
    if len(layers) > 1:
        names = ", ".join(layer.name for layer in layers)
        raise InputError(f"it has several layers; choose with --zone-layer, one of {names}")
    return layers[0]


def _lacks_an_encoding(layer: _Layer) -> bool:
    """Whether a layer is a shapefile that names its encoding in neither a .cpg nor its .dbf."""
    table = Path(layer.source).with_suffix(".dbf")
    if not layer.source.endswith(".shp") or not table.exists():
        return False
    with table.open("rb") as file:
        code_page = file.read(30)[29:]
    return code_page in _UNKNOWN_CODE_PAGES and not table.with_suffix(".cpg").exists()


def _encoding_of_fields(layer: _Layer, notes: list[str]) -> str:
    # Latin-1 has a character for each byte, so it gives the bytes back as they were saved.
    _, table = geo("pyogrio").raw.read_arrow(layer.source, encoding="latin1", read_geometry=False)
    columns = (column.drop_null() for column in table.columns if column.type == pa.string())
    texts = [*table.column_names, *(text for column in columns for text in column.to_pylist())]
    decoding = decoded("".join(f" {text}" for text in texts).encode("latin1"))
    if decoding.is_a_guess:
        notes.append(
            f"--zones: it has no .cpg file, so its names were read as {decoding.encoding.title()}; "
            "if their letters differ, give --encoding"
        )
    return decoding.encoding


def _read_layer(
    layer: _Layer, options: RegionsOptions, wanted: Wanted, notes: list[str]
) -> Features:
    encoding = None
    if _lacks_an_encoding(layer):
        encoding = options.encoding or _encoding_of_fields(layer, notes)
    # Through Arrow, or one null would turn 64-bit ids into floats.
    meta, table = geo("pyogrio").raw.read_arrow(
        layer.source, layer=layer.name_in_source, encoding=encoding
    )
    shapes = table[meta["geometry_name"] or "wkb_geometry"]
    fields = table.select(list(meta["fields"]))
    return _features(fields, shapes, options.zone_field, wanted, meta["crs"])


def _read_geoparquet(path: Path, given: str | None, wanted: Wanted) -> Features | None:
    with path.open("rb") as file, suppress(pa.ArrowException):  # the grid's reader reports those
        parquet = ParquetFile(file)
        if described := (parquet.schema_arrow.metadata or {}).get(b"geo"):
            about = json.loads(described)
            name = about["primary_column"]
            column = about["columns"][name]
            if column["encoding"] != "WKB":
                raise InputError("its shapes are in GeoArrow's encoding; save them as WKB")
            others = (field for field in parquet.schema_arrow if field.name not in about["columns"])
            fields = [field.name for field in others if not pa.types.is_struct(field.type)]
            table, crs = parquet.read(), column.get("crs", "OGC:CRS84")
            system = json.dumps(crs) if isinstance(crs, dict) else crs
            return _features(table.select(fields), table[name], given, wanted, system)
    return None


def read(path: Path, options: RegionsOptions, wanted: Wanted, reading: Reading) -> Features | None:
    """Read a file's features. None if it holds no shapes, and may be a raster or a table."""
    if (form := form_of(path)) is None:
        refuse_unread_forms(path)
        return None
    if form == "parquet":
        return _read_geoparquet(path, options.zone_field, wanted)
    pyogrio = geo("pyogrio")
    with tempfile.TemporaryDirectory() as scratch:
        if form == "zip":
            path = _unpacked(path, Path(scratch, "unpacked"), reading)
        try:
            members = _members(path) if form_of(path) == "folder" else [path]
            layers = [layer for member in members for layer in _layers(member, Path(scratch))]
            if layers:
                layer = _chosen(layers, options.zone_layer, wanted)
                return _read_layer(layer, options, wanted, reading.notes)
        except (
            pyogrio.errors.DataSourceError,
            pyogrio.errors.DataLayerError,
            UnicodeError,
        ) as error:
            raise InputError(f"cannot read it as {wanted}s: {error}") from error
    if form != "gpkg":
        raise InputError(f"it holds no layer of {wanted}s")
    return None
