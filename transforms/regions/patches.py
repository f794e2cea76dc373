"""A band of a run's stored labels, with what is known of the regions in it.

With a halo all round, a cell's neighbour is a slice of the same array. The twins of the metrics all
start from these, so each band is laid out once, by the step `lay_out`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.base.dense import Array, divided
from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import step
from gridlake.engine.stored_tables import StoredTables
from gridlake.transforms.regions.ruler import Ruler, ruler_of

_HALO = 16  # rows; most patches have a neighbour of their class so near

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
    here = labels[OWN, OWN]
    for beyond in (labels[BEYOND["east"]], labels[BEYOND["south"]]):
        differs = ((here != beyond) & (here > 0) & (beyond > 0)).ravel()
        yield here.ravel().compress(differs), beyond.ravel().compress(differs)


class Spans(NamedTuple):
    """The stretches of one patch in a row, in reading order."""

    row: Array
    first: Array
    last: Array
    patch: Array

    @classmethod
    def of(cls, patch: Array, top: int) -> "Spans":
        """Find the spans of some rows, which have a column of no patch on each side."""
        cells = patch.ravel()
        starts = np.flatnonzero(cells[1:] != cells[:-1]).astype(np.int32) + 1
        owner = cells.take(starts)
        kept = np.flatnonzero(owner)
        row, col = divided(starts.take(kept), patch.shape[1])
        length = np.diff(starts).take(kept)
        return cls(row + top, col - 1, col - 2 + length, owner.take(kept))

    def at(self, chosen: Array | slice) -> "Spans":
        return Spans(*(column[chosen] for column in self))

    @property
    def length(self) -> Array:
        return np.asarray(self.last - self.first + 1)

    def sums(self, counts: Array, top: int) -> Array:
        """For each, the sum of its cells' counts. Those must be 0 where there is no patch."""
        starts = (self.row - top).astype(np.intp) * counts.shape[1] + self.first
        return np.add.reduceat(counts.ravel(), starts, dtype=np.int32) if len(starts) else starts


def regions_in_rows(tables: StoredTables, top: int, bottom: int) -> pl.DataFrame:
    """The regions that reach into some rows, in the order of their ids, with their zones."""
    ranges = {"min_row": (0, bottom - 1), "max_row": (top, tables.parameters["height"])}
    in_rows = tables.within("regions", ranges).select("region", "value", "^m(in|ax)_(row|col)$")
    regions = in_rows.sort("region").collect()
    if not tables.parts.get("region_zones") or regions.is_empty():
        return regions.with_columns(zone=pl.lit(None, pl.String))
    zones = tables.between("region_zones", "region", *regions["region"][[0, -1]])
    return (
        regions.lazy()
        .join(zones.select("region", "zone"), "region", "left", maintain_order="left")
        .collect()
    )


def with_offsets(tables: StoredTables, zoned: pl.DataFrame) -> pl.DataFrame:
    """Add what turns each zone's rows and columns into the map's."""
    if not tables.parameters.get("is_cut_out"):
        return zoned.with_columns(row_offset=0, col_offset=0)
    offsets = tables.scan("zone_windows").select("zone", "row_offset", "col_offset").collect()
    return zoned.join(offsets, "zone", maintain_order="left")


@dataclass(frozen=True)
class Patches:
    """The regions of a band, numbered anew from 1 as *patches* to keep arrays by patch short."""

    band: Band
    halo: int
    padded: Array  # each cell's patch, with the halo. 0 is no patch
    frame: pl.DataFrame  # by patch: its region, its box and its kind
    kinds: pl.DataFrame  # by kind, from 1: a zone and a value, and the zone's offsets

    @classmethod
    def read(cls, tables: StoredTables, band: Band, halo: int = 1) -> "Patches":
        regions = regions_in_rows(tables, band.top - halo, band.bottom + halo)
        kinds = with_offsets(tables, regions.select("zone", "value").unique())
        kinds = kinds.with_row_index("kind", 1)
        frame = regions.join(kinds, ["zone", "value"], nulls_equal=True, maintain_order="left")
        padded = patch_lookup(frame)[labels_of(tables, band, halo)]
        return cls(band, halo, padded, frame.drop("zone", "value", "col_offset"), kinds)

    @property
    def grid(self) -> Array:
        """Each cell's patch, with one cell of halo all round."""
        return self.padded[self.halo - 1 : self.halo + self.band.rows + 1]

    def spans(self) -> Spans:
        """The spans of the band itself, without its halo."""
        return Spans.of(self.grid[OWN], self.band.top)

    def by_patch(self, column: str) -> Array:
        values = self.frame[column].to_numpy()
        return np.concatenate([np.zeros(1, values.dtype), values])

    @property
    def kind(self) -> Array:
        """The kind of each patch."""
        return self.by_patch("kind").astype(np.min_scalar_type(self.kinds.height))

    def map_rows(self, spans: Spans) -> Array:
        return np.asarray(spans.row + self.by_patch("row_offset")[spans.patch])

    @property
    def lies_within(self) -> pl.Expr:
        return (pl.col("min_row") >= self.band.top) & (pl.col("max_row") < self.band.bottom)

    @property
    def crosses(self) -> pl.Expr:
        """Whether a patch has cells both in the band and beyond it."""
        is_here = (pl.col("min_row") < self.band.bottom) & (pl.col("max_row") >= self.band.top)
        return is_here & ~self.lies_within


def patch_lookup(frame: pl.DataFrame) -> Array:
    """By region: its place among some regions, from 1."""
    ids = frame["region"].to_numpy()
    patch_of = np.zeros(ids.max(initial=0) + 1, np.int32)  # its untouched pages cost nothing
    patch_of[ids] = np.arange(1, len(ids) + 1)
    return patch_of


@dataclass(frozen=True)
class Layout:
    bands: list[Band]
    patches: list[Saved[Patches]]
    ruler: Ruler


def _distinct(tables: StoredTables, table: str, column: str) -> int:
    if not tables.parts.get(table):
        return 0
    count = tables.scan(table).select(pl.col(column).approx_n_unique())
    return int(count.collect(engine="streaming").item())


def _lay_out_band(run: Run, band: Band) -> Saved[Patches]:
    return run.save(Patches.read(run.tables, band, min(_HALO, band.rows)))


@step(reads=["labels", "regions", "region_zones", "zone_windows", "row_sizes", "parameters"])
def lay_out(run: Run) -> Layout:
    names = _distinct(run.tables, "regions", "value") + _distinct(
        run.tables, "zone_windows", "zone"
    )
    bands = run.bands(*run.tables.shape, bytes_per_cell=300, names=names)
    return Layout(
        bands, run.map("lay_out", partial(_lay_out_band, run), bands), ruler_of(run.tables)
    )
