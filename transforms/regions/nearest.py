"""The twin of regions/nearest.sql, in bands. distances.py searches within one.

Each band finds the nearest neighbours that it can see. That is the answer, unless a row beyond its
halo is nearer still to one of a patch's edge cells. Those cells are left open, and a second pass
takes them to the other bands within their reach.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.steps.bands import Band
from gridlake.steps.run import Run
from gridlake.steps.scratch import Saved, SavedList
from gridlake.steps.step import step
from gridlake.steps.tables import StoredTables
from gridlake.transforms.dense import Array
from gridlake.transforms.regions import distances
from gridlake.transforms.regions.distances import Points
from gridlake.transforms.regions.patches import READS, Patches, with_zones

_HALO = 16


class _Open(NamedTuple):
    band: Band
    patches: pl.DataFrame  # region, zone, value and the distance so far, of those not settled
    cells: pl.DataFrame  # region, row, col, and the `gap` to the nearest row that was not seen


def _aspect(tables: StoredTables) -> float:
    at = tables.parameters
    if at["x_per_col"] is None:
        return 1
    return float(
        np.hypot(at["x_per_row"], at["y_per_row"]) / np.hypot(at["x_per_col"], at["y_per_col"])
    )


def _first_pass(run: Run, band: Band) -> Saved[_Open]:
    tables = run.tables
    halo, aspect, height = min(_HALO, band.rows), _aspect(tables), tables.parameters["height"]
    patches, top, bottom = Patches(tables, band, halo), band.top - halo, band.bottom + halo
    grid, kinds = patches.grid[:, halo:-halo], patches.kinds
    best = distances.in_the_rows_nearby(grid, kinds, range(halo, halo + band.rows), aspect)

    is_far = (best > min(halo, distances.NEAR_ROWS) * aspect) & (kinds > 0)
    own = distances.edge_points(grid, kinds, is_far, top)
    own = own.where((own.row >= band.top) & (own.row < band.bottom))
    has_company = np.bincount(kinds) > 1
    queries = own.where((best[own.patch] > distances.NEAR_ROWS * aspect) & has_company[own.kind])
    targets = distances.edge_points(grid, kinds, np.isin(kinds, queries.kind), top)
    distances.by_tree(targets, queries, aspect, best)

    above, below = top - 1 if top > 0 else -np.inf, bottom if bottom < height else np.inf
    gap = np.minimum(own.row - above, below - own.row) * aspect
    is_open = gap < best[own.patch]
    row, col, patch, _ = own.where(is_open)
    region = patches.frame["region"][patch - 1]
    cells = pl.DataFrame({"region": region, "row": row, "col": col, "gap": gap[is_open]})

    found = patches.frame.with_columns(distance=best[1:])
    is_settled = patches.lies_within & ~pl.col("region").is_in(region.unique().implode())
    is_here = (pl.col("min_row") < band.bottom) & (pl.col("max_row") >= band.top)
    left = found.filter(is_here, ~is_settled).select("region", "zone", "value", "distance")
    run.write("nearest", found.filter(is_settled, pl.col("distance").is_finite()), band.number)
    return run.save(_Open(band, left, cells))


def _with_company(tables: StoredTables, patches: pl.DataFrame) -> pl.DataFrame:
    """Those that are not the only one of their class."""
    if patches["distance"].is_finite().all():
        return patches
    every = with_zones(tables, tables.scan("regions").select("region", "value"), 1, 2**62)
    shared = every.group_by("zone", "value").len().filter(pl.col("len") > 1).collect()
    return patches.join(shared, ["zone", "value"], "semi", nulls_equal=True, maintain_order="left")


def _look_in(patches: Patches, sought: pl.DataFrame, cells: pl.DataFrame, best: Array) -> None:
    """Lower `best`, which is by the index of `sought`, to the distances from some of its cells."""
    kinds = patches.frame.select("zone", "value", "kind").unique()
    kind = sought.join(kinds, ["zone", "value"], "left", nulls_equal=True, maintain_order="left")
    at = cells["index"].to_numpy()
    queries = Points(
        cells["row"].to_numpy(),
        cells["col"].to_numpy(),
        at,
        kind["kind"].fill_null(0).to_numpy()[at],
    )
    queries = queries.where(queries.kind > 0)
    if len(queries.kind):
        is_wanted = np.isin(patches.kinds, queries.kind)
        targets = distances.edge_points(patches.grid, patches.kinds, is_wanted, patches.band.top)
        index = patches.frame.join(sought, "region", "left", maintain_order="left")["index"]
        targets = targets._replace(patch=index.fill_null(-1).to_numpy()[targets.patch - 1])
        distances.by_tree(targets, queries, _aspect(patches.tables), best)


def _second_pass(tables: StoredTables, left_open: Iterable[_Open]) -> pl.DataFrame:
    bands, parts = zip(*((each.band, each.patches) for each in left_open), strict=True)
    merged = pl.concat(parts).group_by("region", "zone", "value").min().sort("region")
    sought = _with_company(tables, merged).with_row_index().cast({"index": pl.Int64})
    cells = pl.concat(
        each.cells.join(sought.select("region", "index", "distance"), "region")
        .filter(pl.col("gap") < pl.col("distance"))
        .select("index", "row", "col")
        for each in left_open
    )
    best, aspect = sought["distance"].to_numpy(writable=True), _aspect(tables)
    row, index = cells["row"].to_numpy(), cells["index"].to_numpy()
    for band in bands:
        gap = np.maximum(band.top - row, row - (band.bottom - 1)) * aspect
        if (in_reach := (gap > 0) & (gap < best[index])).any():
            _look_in(Patches(tables, band, 0), sought, cells.filter(in_reach), best)
    return sought.with_columns(distance=best).filter(pl.col("distance").is_finite())


@step(reads=READS, writes=["nearest"])
def nearest(run: Run) -> None:
    bands = run.bands(*run.tables.shape, bytes_per_cell=300)
    left_open = run.each("nearest", partial(_first_pass, run), bands)
    run.write_parts("nearest", [_second_pass(run.tables, SavedList(left_open))], len(bands))
