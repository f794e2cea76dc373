"""A band of a run's labels, with what is known of the regions in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gridlake.transforms.bands import Band
from gridlake.transforms.dense import Array
from gridlake.twins.regions import labels_of
from gridlake.twins.twin import StoredTables

READS = ("labels", "regions", "region_zones", "parameters")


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
