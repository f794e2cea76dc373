"""The files that lie beside a grid, and give it a CRS, a position or no-data cells."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gridlake.base.errors import GridlakeError
from gridlake.geo.georeference import Georeference
from gridlake.readers import formats
from gridlake.readers.reading import Reading

ARRAY_PLACE = "gridlake-array.json"  # the georeference of an array that gridlake has saved
SIDE_FILES = (
    *(".prj", ".wld", ".tfw", ".tifw", ".tiffw", ".pgw", ".pngw", ".jgw", ".jpgw", ".j2w", ".gfw"),
    *(".bpw", ".blw", ".aux", ".xml", ".msk", ".ige", ".rpb", ".imd", ".hdr", ".stx", ".sta"),
    *(".clr", ".rdc", ".smp", ".sgrd", ".mgrd", ".gri", ".gpkg-wal"),
)
# Also half-copied files, editors' backups, and the rest of what GIS tools leave beside a raster.
_NOT_INPUTS = (
    *SIDE_FILES,
    *(".part", ".partial", ".filepart", ".crdownload", ".tmp", "~", ".qpj", ".ovr", ".rrd", ".cpg"),
    *(".dbf", ".qml", ".qmd", ".sld", ".lyr", ".lyrx", ".lock", ".gpkg-shm", ".gpkg-journal"),
)
_WORLD_FILES = (".tfw", ".wld", ".tifw", ".tiffw", ".pgw", ".pngw", ".TFW", ".WLD", ".PGW")


def is_passed_over(name: str, pattern: str) -> bool:
    """Whether a file that a pattern finds is left out, as being no input.

    A pattern takes such a file only if it asks for that kind, as `*.xml` does.
    """
    return name.lower().endswith(_NOT_INPUTS) and not pattern.lower().endswith(_NOT_INPUTS)


def find(reading: Reading, input_format: str) -> tuple[tuple[Path, ...], bool]:
    """A file's side files, and whether it is a raster.

    They are those of the usual names and, for a raster, all that GDAL reads.
    """
    path, head = reading.path, b""
    with suppress(GridlakeError):  # reading the file will report it
        head = reading.head()
    stem = os.path.splitext(str(path).removesuffix(".gz"))[0]
    names = [f"{stem}.prj", f"{stem}.PRJ", f"{stem}.tfw", f"{path}.aux.xml", f"{path}.msk"]
    if path.stem == Path(ARRAY_PLACE).stem:
        names.append(f"{stem}.json")
    if what := formats.gdal_format(path, head, input_format):
        if "gzip" in reading.form:
            names += [stem + ending for ending in _WORLD_FILES]
        else:
            with suppress(GridlakeError):
                names += map(str, formats.gdal_files(path, what))
    return tuple(Path(name) for name in dict.fromkeys(names) if os.path.isfile(name)), bool(what)


def georeference(reading: Reading, place: Georeference) -> Georeference:
    """A grid's own georeference with what its side files add. GDAL leaves most .prj files."""
    for path in reading.sidecars:
        if path.name == ARRAY_PLACE:
            transform, crs, *_ = json.loads(path.read_bytes())
            return Georeference(
                tuple(transform) if transform else place.transform, crs or place.crs
            )
        if path.suffix.lower() == ".prj" and place.transform and not place.crs:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                place = replace(place, crs=file.read(100_000).strip() or None)
        elif path.suffix.lower() in (".prj", ".tfw") and place.transform is None:
            reading.lose_place(
                f"the georeference in {path.name} is kept only for a raster with a world file"
            )
    return place


def values_of_codes(reading: Reading) -> list[str] | None:
    """What the cells stand for, in an array that was saved from a model's rows."""
    for path in reading.sidecars:
        if path.name == ARRAY_PLACE:
            _, _, *values = json.loads(path.read_bytes())
            return values[0] if values else None
    return None
