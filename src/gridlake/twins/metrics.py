"""The twins of regions' cores and class_adjacency."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from gridlake.transforms import cores, outlines
from gridlake.transforms.bands import Band
from gridlake.twins.patches import READS, Patches
from gridlake.twins.twin import StoredTables, ViewTwin


def _cores(tables: StoredTables, band: Band) -> tuple[pl.DataFrame, pl.DataFrame]:
    depth = 1
    if tables.parts.get("edge_depths"):
        depth = tables.scan("edge_depths").collect()["edge_depth"].item()
    patches = Patches(tables, band, halo=depth)
    counts = np.bincount(cores.core_cells(patches.grid, depth), minlength=patches.frame.height + 1)
    found = patches.frame.with_columns(core_cells=counts[1:]).filter(pl.col("core_cells") > 0)
    crossing = found.filter(~patches.lies_within).select("region", "core_cells")
    return found.filter(patches.lies_within), crossing


def _crossing_cores(_: StoredTables, parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    yield pl.concat(parts).group_by("region").sum().sort("region")


def _class_contacts(tables: StoredTables, band: Band) -> tuple[pl.DataFrame, pl.DataFrame]:
    patches = Patches(tables, band, halo=1)
    east, south = (
        pl.DataFrame({"kind": one, "beyond": other}).cast(pl.UInt32).group_by(pl.all()).len()
        for one, other in outlines.contacts(patches.kinds[patches.grid])
    )
    fences, none = pl.col("len").cast(pl.Int64), pl.lit(0, pl.Int64)
    names = patches.frame.select("kind", "zone", "value").unique()
    counted = (
        pl.concat(
            [
                east.with_columns(flat=none, upright=fences),
                south.with_columns(flat=fences, upright=none),
            ]
        )
        .join(names, "kind")
        .join(names, left_on="beyond", right_on="kind")
        .filter(pl.col("zone").eq_missing(pl.col("zone_right")))
        .select("zone", "value", pl.col("value_right").alias("neighbour"), "flat", "upright")
    )
    return counted.clear(), counted


def _class_adjacency(_: StoredTables, parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    one_way = pl.concat(parts)
    other_way = one_way.with_columns(value="neighbour", neighbour="value")
    yield pl.concat([one_way, other_way]).group_by("zone", "value", "neighbour").sum()


TWINS = {
    "regions.cores": ViewTwin((*READS, "edge_depths"), 200, _cores, _crossing_cores),
    "regions.class_adjacency": ViewTwin(READS, 200, _class_contacts, _class_adjacency),
}
