"""Whether a grid that has been read can be measured in metres."""

from gridlake.geo import distortion
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading


def doubt_of_place(grid: Grid, reading: Reading) -> str | None:
    if reading.lost_place and not grid.georeference.is_planar:
        return f"{reading.lost_place}. The size of its cells is unknown; --planar takes it as 1 m"
    return distortion.refusal(grid.extent, grid.cells_with_data)
