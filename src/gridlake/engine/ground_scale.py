"""Whether a grid that has been read can be measured in metres, and with which scale."""

from dataclasses import replace
from typing import TypeVar

from gridlake.geo import distortion
from gridlake.geo.scale import Scale
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading

_AnyGrid = TypeVar("_AnyGrid", bound=Grid)


def assess(grid: Grid, reading: Reading) -> distortion.Verdict:
    """Return the scale that a grid needs to be measured in metres, or why it cannot be."""
    if reading.lost_place and not grid.georeference.is_planar:
        advice = "The size of its cells is unknown; --planar takes it as 1 m"
        return distortion.Verdict(refusal=f"{reading.lost_place}. {advice}")
    return distortion.assess(grid.extent, grid.cells_with_data)


def with_scale(grid: _AnyGrid, scale: Scale | None) -> _AnyGrid:
    """Return a copy of a grid whose georeference has the given scale."""
    return replace(grid, georeference=replace(grid.georeference, scale=scale))
