"""The files that a map of zones is made of."""

from pathlib import Path

from gridlake.errors import InputError
from gridlake.lake.disk import checksum
from gridlake.lake.manifest import digest
from gridlake.options.settings import Limits
from gridlake.readers import sidecars
from gridlake.readers.reading import Reading, lasting_faults

VECTOR = (".geojson", ".json", ".gpkg", ".shp", ".zip", ".fgb", ".kml")
_BESIDE_A_SHAPEFILE = (".dbf", ".prj", ".cpg", ".shx")


def beside(path: Path) -> tuple[Path, ...]:
    if path.suffix.lower() == ".shp":
        others = (each for each in path.parent.iterdir() if each.stem == path.stem)
        return tuple(sorted(each for each in others if each.suffix.lower() in _BESIDE_A_SHAPEFILE))
    if path.suffix.lower() in VECTOR:
        log = Path(f"{path}-wal")  # a GeoPackage's latest edits, while a program has it open
        return (log,) if log.exists() else ()
    return sidecars.find(Reading(path, Limits()), "auto")[0]


def fingerprint(path: Path) -> str:
    try:
        with lasting_faults():
            return digest(checksum(path), *map(checksum, beside(path)))
    except InputError as error:
        error.file = str(path)
        raise
