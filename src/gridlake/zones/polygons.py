"""Zones from polygons. A cell is in the zone that holds its centre."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.errors import InputError, optional, unknown
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading
from gridlake.readers.spool import Spool
from gridlake.readers.symbols import plain_number
from gridlake.terminal import quoted
from gridlake.zones.files import VECTOR
from gridlake.zones.kinds import Array, Spooled

_BAND_CELLS = 1 << 22


def _geo(module: str) -> Any:
    return optional(module, "geo", "Reading polygons")


@contextmanager
def _opening(path: Path) -> Iterator[Any]:
    pyogrio = _geo("pyogrio")
    with path.open("rb") as file:
        if b"<OGRVRT" in file.read(1 << 16):  # which could name a file on another host
            raise InputError("it is a VRT; save its polygons as a file of their own")
    try:
        yield pyogrio
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise InputError(f"cannot read it as polygons: {error}") from error


def recognised(path: Path) -> bool:
    if path.suffix.lower() != ".gpkg":
        return path.suffix.lower() in VECTOR
    try:  # a GeoPackage may hold a raster
        with _opening(path) as pyogrio:
            return any(kind for _, kind in pyogrio.list_layers(path))
    except InputError:
        return False


def _names(fields: list[str], columns: list[Array], field: str | None, count: int) -> list[str]:
    if field is None and not fields:
        return [str(number) for number in range(1, count + 1)]
    if field is None and len(fields) > 1:
        raise InputError(f"name the zones with --zone-field, one of {', '.join(fields)}")
    if field is not None and field not in fields:
        raise InputError(
            unknown("field", field, fields) if fields else f"it has no field {field!r}"
        )
    column = columns[fields.index(field) if field else 0]
    names = []
    for number, value in enumerate(column.tolist(), 1):
        if value is None or value == "" or value != value:  # NaN stands for a missing number
            raise InputError(f"feature {number} has no {field or fields[0]}, and so no zone")
        names.append(plain_number(str(value)) if isinstance(value, float) else str(value))
    return names


def _features(path: Path, field: str | None) -> tuple[Array, list[str], str | None]:
    """The shapes, their zones and their coordinate system."""
    shapely = _geo("shapely")
    with _opening(path) as pyogrio:
        layers = [name for name, kind in pyogrio.list_layers(path) if kind]
        if len(layers) != 1:
            raise InputError(
                f"it must hold one layer of polygons, and holds: {', '.join(layers) or 'none'}"
            )
        about, _, binary, columns = pyogrio.raw.read(path, layer=layers[0], force_2d=True)
    shapes = shapely.from_wkb(binary, on_invalid="fix")
    for number, shape in enumerate(shapes, 1):
        if shape is not None and shape.geom_type not in ("Polygon", "MultiPolygon"):
            raise InputError(f"feature {number} is a {shape.geom_type}, and not a polygon")
    return shapes, _names(list(about["fields"]), columns, field, len(shapes)), about["crs"]


def _on_the_grid(shapes: Array, crs: str | None, grid: Grid, notes: list[str]) -> Array:
    """The shapes in col and row, where a cell's centre is at the halves."""
    shapely, rasterio, place = _geo("shapely"), _geo("rasterio"), grid.georeference
    if place.transform is None:
        raise InputError("the map has no georeference, so polygons cannot be placed on it")
    x, y = shapely.get_coordinates(shapes).T
    if crs and place.crs:
        try:
            x, y = np.array(_geo("rasterio.warp").transform(crs, place.as_crs(rasterio), x, y))
        except (rasterio.errors.CRSError, rasterio._err.CPLE_BaseError) as error:
            raise InputError(
                f"cannot reproject it from {quoted(crs)} to the map: {error}"
            ) from error
    elif crs or place.crs:
        lacking = "map has" if crs else "zones have"
        notes.append(f"the {lacking} no coordinate system, so both are taken to be in the same")
    origin_x, origin_y, *steps = place.transform
    cells = np.linalg.solve(np.reshape(steps, (2, 2)).T, np.array([x - origin_x, y - origin_y]))
    if not np.isfinite(cells).all():
        raise InputError("some of its points have no place in the map's coordinate system")
    placed: Array = shapely.set_coordinates(shapes.copy(), cells.T)
    return placed


def _refuse_overlap(
    shapes: Array, names: list[str], one: Array, other: Array, differs: Array, top: int
) -> None:
    """A centre on the line between two zones is no overlap, and goes to one of them."""
    row, col = np.nonzero(differs)
    one, other, shapely = one[differs] - 1, other[differs] - 1, _geo("shapely")
    in_one, in_other = (
        shapely.contains_xy(shapes[each], col + 0.5, row + top + 0.5) for each in (one, other)
    )
    for at in np.flatnonzero(in_one & in_other)[:1]:
        pair = f"{quoted(names[one[at]])} and {quoted(names[other[at]])}"
        raise InputError(f"the zones {pair} overlap, at row {row[at] + top}, col {col[at]}")


def burnt(path: Path, field: str | None, grid: Grid, reading: Reading, scratch: Path) -> Spooled:
    """Polygons of one name are one zone."""
    shapely, rasterio, features = map(_geo, ("shapely", "rasterio", "rasterio.features"))
    shapes, names, crs = _features(path, field)
    shapes = _on_the_grid(shapes, crs, grid, reading.notes)
    shapely.prepare(shapes)
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    codes = {name: code for code, name in enumerate(dict.fromkeys([None, *names]))}
    zone_of = np.array([0, *(codes[name] for name in names)], np.min_scalar_type(len(codes)))
    index, spool = shapely.STRtree(shapes), Spool(scratch / "grid", reading.limits)
    step = max(1, _BAND_CELLS // grid.width)
    for top in range(0, grid.height, step):
        size = (min(step, grid.height - top), grid.width)
        near = index.query(shapely.box(0, top, grid.width, top + size[0])) + 1
        burns = [(shapes[at - 1].__geo_interface__, at) for at in sorted(near, key=zone_of.item)]
        # The later polygon stays, so the two orders differ wherever two zones hold a cell.
        first, last = np.zeros((2, *size), np.int32)
        for out, ordered in ((first, burns[::-1]), (last, burns)) if burns else ():
            features.rasterize(ordered, out=out, transform=rasterio.Affine(1, 0, 0, 0, 1, top))
        _refuse_overlap(shapes, names, first, last, zone_of[first] != zone_of[last], top)
        spool.append(zone_of[last])
    return Spooled(list(codes), spool)
