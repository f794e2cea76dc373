"""The twin of regions/adjacency.sql.

Two regions can also meet in another band only if both reach the seam with it. Those pairs are left
*open*, and are summed by a walk down the bands.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved, SavedList
from gridlake.engine.steps import step
from gridlake.transforms.regions.patches import contacts, labels_of


class OpenPairs(NamedTuple):
    pairs: pl.DataFrame
    below: pl.Series  # the regions of the next band's first row


def _both_among(regions: pl.Series) -> pl.Expr:
    return pl.all_horizontal(pl.col("region", "neighbour").is_in(regions.implode()))


def _both_ways(pairs: pl.DataFrame) -> pl.DataFrame:
    swapped = pairs.rename({"region": "neighbour", "neighbour": "region"}).select(pairs.columns)
    return pl.concat([pairs, swapped]).sort("region")


def _write_band(run: Run, band: Band) -> Saved[OpenPairs]:
    labels = labels_of(run.tables, band)
    one, other = (np.concatenate(ends) for ends in zip(*contacts(labels), strict=True))
    pairs = (
        pl.DataFrame({"region": np.minimum(one, other), "neighbour": np.maximum(one, other)})
        .group_by("region", "neighbour")
        .agg(shared_length=pl.len().cast(pl.Int64))
    )
    first_row, below = (pl.Series(labels[row]).unique() for row in (1, -1))
    is_open = _both_among(first_row) | _both_among(below)
    run.write("adjacency", _both_ways(pairs.filter(~is_open)), band.number)
    return run.save(OpenPairs(pairs.filter(is_open), below))


def _crossing(open_pairs: Iterable[OpenPairs]) -> Iterator[pl.DataFrame]:
    carried: list[pl.DataFrame] = []
    for pairs, below in open_pairs:
        summed = pl.concat([*carried, pairs]).group_by("region", "neighbour").sum()
        yield _both_ways(summed.filter(~_both_among(below)))
        carried = [summed.filter(_both_among(below))]


@step(reads=["labels", "parameters"], writes=["adjacency"])
def adjacency(run: Run) -> None:
    bands = run.bands(*run.tables.shape, bytes_per_cell=300)
    open_pairs = run.map("adjacency", partial(_write_band, run), bands)
    run.write_parts("adjacency", _crossing(SavedList(open_pairs)), first_part=len(bands))
