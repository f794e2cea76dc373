"""The twins of regions' fences, sides and adjacency."""

from collections.abc import Iterable

import polars as pl

from gridlake.lake.parquet import Columns
from gridlake.transforms import outlines
from gridlake.transforms.bands import Band
from gridlake.transforms.dense import Array
from gridlake.twins.twin import StoredTables, ViewTwin

_LABELS = ("labels", "parameters")


def labels_of(tables: StoredTables, band: Band, halo: int = 1) -> Array:
    cells = tables.parameters["height"] * tables.parameters["width"]
    region = pl.col("region").cast(pl.Int32 if cells < 2**31 else pl.Int64)
    return tables.grid("labels", region, band, halo)


def _fences(tables: StoredTables, band: Band) -> tuple[Columns, None]:
    return outlines.fences(labels_of(tables, band), band.top), None


def _sides(tables: StoredTables, band: Band) -> tuple[Columns, pl.DataFrame]:
    return outlines.sides(labels_of(tables, band), band.top)


def _crossing_sides(_: StoredTables, parts: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
    return outlines.crossing_sides(parts)


def _adjacency(tables: StoredTables, band: Band) -> tuple[Columns, outlines.OpenPairs]:
    return outlines.adjacency(labels_of(tables, band))


def _crossing_pairs(_: StoredTables, pairs: Iterable[outlines.OpenPairs]) -> Iterable[pl.DataFrame]:
    return outlines.crossing_pairs(pairs)


TWINS = {
    "regions.fences": ViewTwin(_LABELS, 250, _fences),
    "regions.sides": ViewTwin(_LABELS, 300, _sides, _crossing_sides),
    "regions.adjacency": ViewTwin(_LABELS, 300, _adjacency, _crossing_pairs),
}
