"""The bands of a raster's pages and layers, and the one that `--band` chooses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.errors import InputError
from gridlake.base.text import counted
from gridlake.readers import netcdf
from gridlake.readers.reading import BLOCK

_MOST_LISTED = 12
_OPAQUE = (255, 32767, 65535)


@dataclass(frozen=True)
class Band:
    number: int  # as `--band` counts: from 1, through all the layers
    layer: str  # the name by which GDAL opens it
    index: int  # in its layer, from 1
    labels: tuple[str, ...]  # such as a variable and a date
    colour: str  # what GDAL takes it for, such as green or alpha
    variable: netcdf.Variable | None
    why_no_map: str | None

    @property
    def name(self) -> str:
        return ":".join(self.labels)

    def __str__(self) -> str:
        return f"{self.number} ({self.name})" if self.name else str(self.number)


def is_a_mask(raster: Any, alpha: int) -> bool:
    """Whether a band that is tagged alpha has the values of a mask.

    GDAL tags the fourth of four byte bands so unasked. That one must be only clear or opaque.
    """
    may_be_unasked = raster.count == 4 and raster.driver != "PNG"
    step, greatest = max(1, BLOCK // raster.width), 0
    for top in range(0, raster.height, step):
        window = (top, min(top + step, raster.height)), (0, raster.width)
        cells = raster.read(alpha, window=window)
        if may_be_unasked and ((cells > 0) & (cells < min(_OPAQUE))).any():
            return False
        greatest = np.fmax(greatest, cells.max())
    return greatest in (1, *_OPAQUE)


def _bands(open_raster: Any, path: Path) -> Iterator[Band]:
    with open_raster(path) as whole:
        about = whole.tags(ns="SUBDATASETS")
    layers = [name for key, name in about.items() if "NAME" in key]
    number = 0
    for layer in layers or [str(path)]:
        with open_raster(layer) as raster:
            # A page of a TIFF has no name: what GDAL calls it ends with the file's.
            name = layer.rpartition(":")[2] if layers and raster.driver != "GTiff" else None
            variable = netcdf.variable(path, raster, name) if raster.driver == "netCDF" else None
            bands: list[tuple[Sequence[str | None], str]]
            if variable:
                bands = [(labels, "gray") for labels in variable.labels]
            else:
                colours = [colour.name for colour in raster.colorinterp]
                names = [(name, description) for description in raster.descriptions]
                bands = list(zip(names, colours, strict=True))
        why_no_map = variable.why_no_map if variable else None
        for index, (labels, colour) in enumerate(bands, 1):
            number += 1
            given = tuple(dict.fromkeys(filter(None, labels)))
            yield Band(number, layer, index, given, colour, variable, why_no_map)


def _named(bands: Sequence[Band], name: str) -> list[Band]:
    """The bands of this name, or else those of which it is the variable or the date."""
    exact = [band for band in bands if band.name == name]
    return exact or [band for band in bands if name in band.labels]


def _refusal(maps: Sequence[Band], cause: str | None) -> InputError:
    def shown(band: Band) -> str:
        return str(band) if _named(maps, band.name) == [band] else str(band.number)

    listed = [shown(band) for band in maps[:_MOST_LISTED]]
    if len(maps) > _MOST_LISTED:
        listed[-2:] = ["...", shown(maps[-1])]
    text = f"the raster has {counted(len(maps), 'band')}; choose one with --band: "
    text += ", ".join(listed)
    if any(band.colour == "green" for band in maps):
        text += ". If it is a colour picture, its bands are shares of red, green and blue and"
        text += " not classes; to label its colours, save it with a palette"
    return InputError(f"{cause}; {text}" if cause else text)


def _is_a_mask(open_raster: Any, band: Band) -> bool:
    if band.colour != "alpha":
        return False
    with open_raster(band.layer) as raster:
        return is_a_mask(raster, band.index)


def chosen(open_raster: Any, path: Path, wanted: int | str | None) -> Band:
    """The band of a number or a name. With neither, the raster must have only one map."""
    maps, others = [], []
    for band in _bands(open_raster, path):
        if band.why_no_map:
            others.append(band)
        elif band.number == wanted:
            return band
        else:
            maps.append(band)
    if not maps:
        raise InputError(f"it has no map: {others[-1].why_no_map}" if others else "it has no band")

    if wanted is None:
        candidates = [band for band in maps if len(maps) == 1 or not _is_a_mask(open_raster, band)]
        cause = None
    elif no_maps := [band for band in others if wanted in (band.number, band.name)]:
        candidates, cause = [], f"--band {wanted} is no map: {no_maps[0].why_no_map}"
    else:
        candidates = _named(maps, str(wanted))  # a name may be a number, such as a year
        how_many = counted(len(candidates), "band") if candidates else "no band"
        cause = f"--band {wanted} names {how_many}"
    if len(candidates) != 1:
        raise _refusal(maps, cause)
    return candidates[0]
