"""The twin of regions/class_adjacency.sql."""

from functools import partial

import polars as pl

from gridlake.steps.bands import Band
from gridlake.steps.run import Run
from gridlake.steps.step import step
from gridlake.transforms.regions.patches import READS, Patches, contacts


def _count_band(run: Run, band: Band) -> pl.DataFrame:
    """The fences between two classes, each counted from its western or northern side."""
    patches = Patches(run.tables, band, halo=1)
    east, south = (
        pl.DataFrame({"kind": one, "beyond": other}).cast(pl.UInt32).group_by(pl.all()).len()
        for one, other in contacts(patches.kinds[patches.grid])
    )
    fences, none = pl.col("len").cast(pl.Int64), pl.lit(0, pl.Int64)
    names = patches.frame.select("kind", "zone", "value").unique()
    return (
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


@step(reads=READS, writes=["class_adjacency"])
def class_adjacency(run: Run) -> None:
    bands = run.bands(*run.tables.shape, bytes_per_cell=200)
    one_way = pl.concat(run.each("class_adjacency", partial(_count_band, run), bands))
    other_way = one_way.with_columns(value="neighbour", neighbour="value")
    both_ways = pl.concat([one_way, other_way]).group_by("zone", "value", "neighbour").sum()
    run.write("class_adjacency", both_ways)
