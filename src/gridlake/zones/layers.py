"""The shapes of a file of zones or sites, with their names and their coordinate system."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from gridlake.base.dense import Array
from gridlake.base.errors import InputError, optional, unknown
from gridlake.options.pipelines import RegionsOptions
from gridlake.readers.reading import Reading
from gridlake.readers.symbols import plain_number
from gridlake.zones import files

Wanted = Literal["polygon", "point"]

_USUAL_SITE_FIELDS = ("site", "name", "site_id", "site_name", "plot", "id")
_UNKNOWN_CODE_PAGES = (b"\0", b"\x57")  # in a .dbf's header: none, and that of its writer's system


@dataclass(frozen=True)
class Features:
    shapes: Array
    names: list[str | None]
    field: str | None  # that of the names
    crs: str | None


@dataclass(frozen=True)
class _Layer:
    name: str
    source: str  # as GDAL is to open it
    name_in_source: str
    geometry: str


def geo(module: str) -> Any:
    return optional(module, "geo", "Reading shapes")


def name_field(fields: Sequence[str], given: str | None, wanted: Wanted) -> str | None:
    """The field that names the features. With none, they are numbered."""
    if given is not None:
        if given not in fields:
            raise InputError(
                unknown("field", given, fields) if fields else f"it has no field {given!r}"
            )
        return given
    usual = [each for name in _USUAL_SITE_FIELDS for each in fields if each.lower() == name]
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


def _unpacked(path: Path, folder: Path, reading: Reading) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            reading.check_unpacked(sum(each.file_size for each in archive.infolist()))
            archive.extractall(folder)  # which keeps every member inside it
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
        raise InputError(f"cannot unpack it: {error}") from error
    shutil.rmtree(folder / "__MACOSX", ignore_errors=True)
    return folder


def _members(folder: Path) -> Iterator[Path]:
    """What may hold shapes in a folder, without the descriptions that go with those."""
    for path in sorted(folder.iterdir()):
        form = files.form_of(path)
        if form == "folder":
            yield from _members(path)
        elif form in ("shp", "gdb", "gpkg", "fgb", "json") or path.suffix.lower() == ".kml":
            yield path


def _layers(path: Path, links: Path) -> list[_Layer]:
    """GDAL is given a link with a plain name, since pyogrio cuts a path at ! and at ;."""
    pyogrio, form = geo("pyogrio"), files.form_of(path)
    if form == "xml":
        files.require_kml(path)
    ending = {"xml": "kml", "json": "geojson"}.get(form or "", form)
    link = Path(tempfile.mkdtemp(dir=links), f"shapes.{ending}")
    link.symlink_to(path.absolute())
    for other in files.beside(path) if form == "shp" else ():
        link.with_suffix(other.suffix.lower()).symlink_to(other.absolute())
    source = f"{files.json_driver(path)}:{link}" if form == "json" else str(link)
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
        raise InputError(f"--zone-layer: {unknown('layer', given, [each.name for each in layers])}")
    kinds = (wanted, "unknown", "collection", "surface")
    fitting = [each for each in layers if any(kind in each.geometry.lower() for kind in kinds)]
    if len(layers := fitting or layers) > 1:
        names = ", ".join(each.name for each in layers)
        raise InputError(f"it has several layers; choose with --zone-layer, one of {names}")
    return layers[0]


def _has_no_encoding(source: str) -> bool:
    table = Path(source).with_suffix(".dbf")
    if not source.endswith(".shp") or not table.exists() or table.with_suffix(".cpg").exists():
        return False
    with table.open("rb") as file:
        return file.read(30)[29:] in _UNKNOWN_CODE_PAGES


def _decoded(texts: list[str], notes: list[str]) -> list[str]:
    """Texts that were read byte for byte, as Latin-1."""
    if all(text.isascii() for text in texts):
        return texts
    from bs4.dammit import UnicodeDammit  # slow to import

    data = "\0".join(texts).encode("latin-1")
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    if found.original_encoding != "utf-8":
        notes.append("--zones: it has no .cpg file, so its names were read as Windows-1252")
    return str(found.unicode_markup).split("\0")


def _read_layer(layer: _Layer, given: str | None, wanted: Wanted, notes: list[str]) -> Features:
    pyogrio = geo("pyogrio")
    encoding = "ISO-8859-1" if _has_no_encoding(layer.source) else None
    which = {"layer": layer.name_in_source, "encoding": encoding}
    about = pyogrio.read_info(layer.source, **which)
    own_fields = list(about["fields"])
    fields = _decoded(own_fields, []) if encoding else own_fields
    field = name_field(fields, given, wanted)
    at = [] if field is None else [fields.index(field)]
    # Through Arrow, or one null would turn 64-bit ids into floats.
    meta, table = pyogrio.raw.read_arrow(
        layer.source, columns=[own_fields[each] for each in at], **which
    )
    binary = table[meta["geometry_name"] or "wkb_geometry"].to_pylist()
    names = as_names(table[own_fields[at[0]]].to_pylist() if at else None, field, len(binary))
    if encoding:
        names = [name or None for name in _decoded([name or "" for name in names], notes)]
    return Features(geo("shapely").from_wkb(binary, on_invalid="fix"), names, field, about["crs"])


def _read_geoparquet(path: Path, given: str | None, wanted: Wanted) -> Features | None:
    with path.open("rb") as file, suppress(pa.ArrowException):  # the grid's reader reports those
        parquet = ParquetFile(file)
        if described := (parquet.schema_arrow.metadata or {}).get(b"geo"):
            about = json.loads(described)
            column = about["columns"][name := about["primary_column"]]
            if column["encoding"] != "WKB":
                raise InputError("its shapes are in GeoArrow's encoding; save them as WKB")
            others = (each for each in parquet.schema_arrow if each.name not in about["columns"])
            fields = [each.name for each in others if not pa.types.is_struct(each.type)]
            field, table = name_field(fields, given, wanted), parquet.read()
            shapes = geo("shapely").from_wkb(table[name].to_pylist(), on_invalid="fix")
            names = as_names(table[field].to_pylist() if field else None, field, len(shapes))
            crs = column.get("crs", "OGC:CRS84")
            return Features(shapes, names, field, json.dumps(crs) if isinstance(crs, dict) else crs)
    return None


def read(path: Path, options: RegionsOptions, wanted: Wanted, reading: Reading) -> Features | None:
    """None for a file that holds no shapes, and may be a raster or a table."""
    if (form := files.form_of(path)) is None:
        files.refuse_unread_forms(path)
        return None
    if form == "parquet":
        return _read_geoparquet(path, options.zone_field, wanted)
    pyogrio = geo("pyogrio")
    with tempfile.TemporaryDirectory() as scratch:
        if form == "zip":
            path = _unpacked(path, Path(scratch, "unpacked"), reading)
        try:
            members = _members(path) if files.form_of(path) == "folder" else [path]
            layers = [layer for each in members for layer in _layers(each, Path(scratch))]
            if layers:
                layer = _chosen(layers, options.zone_layer, wanted)
                return _read_layer(layer, options.zone_field, wanted, reading.notes)
        except (
            pyogrio.errors.DataSourceError,
            pyogrio.errors.DataLayerError,
            UnicodeError,
        ) as error:
            raise InputError(f"cannot read it as {wanted}s: {error}") from error
    if form != "gpkg":
        raise InputError(f"it holds no layer of {wanted}s")
    return None
