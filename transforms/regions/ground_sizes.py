"""The twin of regions/ground_sizes.sql."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import step
from gridlake.transforms.regions.patches import BEYOND, OWN, Layout, Patches
from gridlake.transforms.regions.ruler import Ground, Ruler

_COLUMNS = ("region", "ground_area", "ground_perimeter")


def _as_stored(sizes: pl.DataFrame, ruler: Ruler) -> pl.DataFrame:
    """Where all cells have one size, other tables count them, and so need no area."""
    if isinstance(ruler, Ground):
        return sizes
    return sizes.with_columns(ground_area=pl.lit(None, pl.Float64))


def _write_band(run: Run, ruler: Ruler, saved: Saved[Patches]) -> pl.DataFrame:
    """Write the patches that lie within a band. Gives its share of the others."""
    patches = saved.load()
    spans, here = patches.spans(), patches.grid[OWN, OWN]
    rows, count = patches.map_rows(spans), patches.frame.height + 1
    perimeter = 2 * ruler.heights(rows)
    for facing, face in (("north", "top_face"), ("south", "bottom_face")):
        is_fenced = (here != patches.grid[BEYOND[facing]]) & (here > 0)
        widths = ruler.sizes[face][rows] if isinstance(ruler, Ground) else ruler.widths(rows)
        perimeter += spans.sums(is_fenced, patches.band.top) * widths
    sizes = patches.frame.with_columns(
        ground_area=np.bincount(spans.patch, spans.length * ruler.areas(rows), count)[1:],
        ground_perimeter=np.bincount(spans.patch, perimeter, count)[1:] * ruler.metres,
    ).cast({"ground_area": pl.Float64, "ground_perimeter": pl.Float64})
    run.write(
        "ground_sizes", _as_stored(sizes.filter(patches.lies_within), ruler), patches.band.number
    )
    return sizes.filter(patches.crosses).select(_COLUMNS)


@step(writes=["ground_sizes"])
def ground_sizes(run: Run, layout: Layout) -> None:
    if not isinstance(layout.ruler, Ground) and run.tables.parameters["width_scale"] is None:
        run.write("ground_sizes", pl.DataFrame(schema=_COLUMNS))
        return
    shares = run.map("ground_sizes", partial(_write_band, run, layout.ruler), layout.patches)
    wholes = pl.concat(shares).group_by("region").sum().sort("region")
    run.write_parts("ground_sizes", [_as_stored(wholes, layout.ruler)], len(layout.bands))
