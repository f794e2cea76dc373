"""A band of a run's stored labels, with what is known of the regions in it.

With a halo all round, a cell's neighbour is a slice of the same array.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gridlake.steps.bands import Band
from gridlake.steps.tables import StoredTables
from gridlake.transforms.dense import Array

READS = ("labels", "regions", "region_zones", "parameters")

OWN, BEFORE, AFTER = slice(1, -1), slice(None, -2), slice(2, None)
BEYOND = {
    "north": (BEFORE, OWN),
    "east": (OWN, AFTER),
    "south": (AFTER, OWN),
    "west": (OWN, BEFORE),
}


def labels_of(tables: StoredTables, band: Band, halo: int = 1) -> Array:
    """Each cell's region, and 0 where there is none."""
    cells = tables.parameters["height"] * tables.parameters["width"]
    region = pl.col("region").cast(pl.Int32 if cells < 2**31 else pl.Int64)
    return tables.grid("labels", region, band, halo)


def contacts(labels: Array) -> Iterator[tuple[Array, Array]]:
    """The differing labels of each cell and the one east of it; then the one south of it."""
    own = labels[OWN, OWN]
    for beyond in (labels[BEYOND["east"]], labels[BEYOND["south"]]):
        differs = ((own != beyond) & (own > 0) & (beyond > 0)).ravel()
        yield own.ravel().compress(differs), beyond.ravel().compress(differs)


def with_zones(tables: StoredTables, regions: pl.LazyFrame, first: int, last: int) -> pl.LazyFrame:
    """Add `zone` to some regions, whose ids lie between `first` and `last`."""
    if not tables.parts.get("region_zones"):
        return regions.with_columns(zone=pl.lit(None, pl.String))
    zones = tables.between("region_zones", "region", first, last).select("region", "zone")
    return regions.join(zones, on="region", how="left", maintain_order="left")


def regions_in_rows(tables: StoredTables, top: int, bottom: int) -> pl.DataFrame:
    """In the order of their ids, with their zones."""
    ranges = {"min_row": (0, bottom - 1), "max_row": (top, tables.parameters["height"])}
    found = tables.within("regions", ranges).select("region", "value", "min_row", "max_row")
    regions = found.sort("region").collect()
    first, last = regions["region"][[0, -1]] if regions.height else (0, 0)
    return with_zones(tables, regions.lazy(), first, last).collect()


@dataclass
class Patches:
    """The regions are numbered anew from 1 as *patches*, so that arrays by patch are short."""

    tables: StoredTables
    band: Band
    halo: int

    @cached_property
    def frame(self) -> pl.DataFrame:
        """A row for each patch. `kind` numbers the pairs of zone and value, from 1."""
        regions = regions_in_rows(
            self.tables, self.band.top - self.halo, self.band.bottom + self.halo
        )
        kinds = regions.select("zone", "value").unique().with_row_index("kind", 1)
        return regions.join(kinds, ["zone", "value"], nulls_equal=True, maintain_order="left")

    @cached_property
    def grid(self) -> Array:
        """Each cell's patch, with the halo all round. 0 is no patch."""
        ids = self.frame["region"].to_numpy()
        patch_of = np.zeros(ids.max(initial=0) + 1, np.int32)  # its untouched pages cost nothing
        patch_of[ids] = np.arange(1, len(ids) + 1)
        patches: Array = patch_of[labels_of(self.tables, self.band, self.halo)]
        return patches

    @cached_property
    def kinds(self) -> Array:
        """By patch."""
        kinds = np.append(0, self.frame["kind"].to_numpy())
        return kinds.astype(np.min_scalar_type(kinds.max()))

    @property
    def lies_within(self) -> pl.Expr:
        return (pl.col("min_row") >= self.band.top) & (pl.col("max_row") < self.band.bottom)
