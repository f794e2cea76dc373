"""Where a grid lies on a map, and in which unit that map is measured."""

import re
from dataclasses import dataclass
from typing import Any

from gridlake.errors import InputError

TRANSFORM = ("origin_x", "origin_y", "x_per_col", "y_per_col", "x_per_row", "y_per_row")
_UNITS = {"meter": "metre", "meters": "metre", "m": "metre", "degree": "degree", "dd": "degree"}
_OLD_UNITS = {"feet": "US survey foot", "ds": "arc-second"}  # as Arc/Info means them


def _unit_of_wkt(wkt: str) -> str | None:
    horizontal = re.split(r"VERT_?CR?S\[", wkt)[0]
    unit = r'\b(?:ANGLE|LENGTH)?UNIT\[\s*"([^"]+)"'
    # Version 2 lists the axes after CS, with any height last. Version 1 names their unit last.
    if axes := re.search(r"\bCS\[", horizontal):
        names = re.findall(unit, horizontal[axes.end() :])[:1]
    else:
        names = re.findall(unit, horizontal)[-1:]
    return names[0] if names else None


def _unit_of_old_prj(text: str) -> str | None:
    """An Arc/Info .prj has lines such as `Projection UTM` and `Units METERS`."""
    if found := re.search(r"^\s*units\s+([a-z]+)\s*$", text, re.I | re.M):
        return _OLD_UNITS.get(found[1].lower(), found[1].lower())
    return "degree" if re.search(r"^\s*projection\s+geographic", text, re.I | re.M) else None


@dataclass(frozen=True)
class Georeference:
    transform: tuple[float, ...] | None = None  # in the order of TRANSFORM
    crs: str | None = None

    @classmethod
    def of_affine(cls, at: Any, crs: str | None) -> "Georeference":
        """From the first six numbers of rasterio's `Affine`."""
        a, b, c, d, e, f = map(float, at[:6])
        return cls((c, f, a, d, b, e), crs)

    @classmethod
    def of_columns(cls, row: dict[str, Any]) -> "Georeference":
        """The reverse of `columns`."""
        transform = tuple(row[name] for name in TRANSFORM)
        return cls(None if None in transform else transform, row["crs"])

    def as_crs(self, rasterio: Any) -> Any:
        try:
            return rasterio.CRS.from_wkt(self.crs)
        except rasterio.errors.CRSError as error:
            raise InputError(f"the map's .prj is not well-known text ({error})") from error

    @property
    def unit(self) -> str | None:
        """The unit of the map's axes."""
        if self.crs is None or self.transform is None:
            return None
        name = _unit_of_wkt(self.crs) or _unit_of_old_prj(self.crs)
        return _UNITS.get(name.lower(), name) if name else None

    def columns(self) -> dict[str, Any]:
        numbers = dict(zip(TRANSFORM, self.transform or [None] * 6, strict=True))
        return {"crs": self.crs, "map_unit": self.unit, **numbers}

    def caveat(self) -> str | None:
        """Why areas and lengths on this map are not those on the ground, if they are not."""
        if self.crs is None:
            return None
        if self.transform is None:
            return "the map has a CRS but no position, so map_area and map_perimeter are null"
        if self.unit is None:
            return "the map's CRS names no unit, so map_unit is null"
        if self.unit in ("degree", "grad", "arc-second"):
            return f"the map is in {self.unit}s, and so are map_area and map_perimeter"
        words = self.crs.lower()
        if "mercator" in words and "transverse" not in words and "oblique" not in words:
            return (
                "the map is in Web Mercator or another Mercator projection, so map_area and "
                "map_perimeter are too large, by more the further it is from the equator"
            )
        return None
