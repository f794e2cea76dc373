"""The twin of regions/class_adjacency.sql."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import step
from gridlake.transforms.regions.patches import BEYOND, OWN, Layout, Patches
from gridlake.transforms.regions.ruler import Ground, Ruler

_BYTES_PER_PAIR, _LEAST_ROWS, _PART_ROWS = 1000, 100, 1 << 18
_FENCES = (("east", "side_face", "upright", "flat"), ("south", "bottom_face", "flat", "upright"))


def _count_band(ruler: Ruler, saved: Saved[Patches]) -> pl.DataFrame:
    """The fences between two classes, each counted from its western or northern side."""
    patches, counts = saved.load(), []
    kind, names = patches.kind[patches.grid], patches.kinds
    here = np.ascontiguousarray(kind[OWN, OWN])
    for facing, face, counted, other in _FENCES:
        beyond = np.ascontiguousarray(kind[BEYOND[facing]])
        at = np.flatnonzero((here != beyond) & (here > 0) & (beyond > 0))
        one = here.take(at)
        fences = pl.DataFrame({"pair": one.astype(np.int64) << 32 | beyond.take(at)})
        sums = {counted: pl.len().cast(pl.Int64)}
        if isinstance(ruler, Ground):
            rows = at // here.shape[1] + patches.band.top + names["row_offset"].to_numpy()[one - 1]
            fences = fences.with_columns(ground_length=ruler.sizes[face][rows])
            sums["ground_length"] = pl.sum("ground_length")
        counts.append(
            fences.group_by("pair").agg(**sums).with_columns(pl.lit(0, pl.Int64).alias(other))
        )
    pairs = pl.concat(counts, how="diagonal")
    ones, others = (names[kinds - 1] for kinds in np.divmod(pairs["pair"].to_numpy(), 1 << 32))
    return (
        pairs.drop("pair")
        .with_columns(zone=ones["zone"], value=ones["value"], neighbour=others["value"])
        .filter(ones["zone"].eq_missing(others["zone"]))
    )


def _save_band(run: Run, ruler: Ruler, saved: Saved[Patches]) -> tuple[int, Saved[pl.DataFrame]]:
    one_way = _count_band(ruler, saved)
    both_ways = pl.concat([one_way, one_way.with_columns(value="neighbour", neighbour="value")])
    return both_ways.height, run.save(both_ways)


def _share_out(run: Run, shares: int, saved: Saved[pl.DataFrame]) -> list[Saved[pl.DataFrame]]:
    if shares == 1:
        return [saved]
    pairs = saved.load()
    share = (pairs["value"].hash(1) ^ pairs["zone"].hash(2)) % shares
    return [run.save(pairs.filter(share == number)) for number in range(shares)]


@step(writes=["class_adjacency"])
def class_adjacency(run: Run, layout: Layout) -> None:
    """Count the fences between classes.

    A map of very many values or zones is summed in shares, so that each fits in memory.
    """
    bands = run.map("class_adjacency", partial(_save_band, run, layout.ruler), layout.patches)
    most = min(max(run.memory // _BYTES_PER_PAIR, _LEAST_ROWS), _PART_ROWS)
    shares = sum(rows for rows, _ in bands) // most + 1
    by_band = [_share_out(run, shares, saved) for _, saved in bands]
    for number, share in enumerate(zip(*by_band, strict=True)):
        summed = (
            pl.concat(saved.load() for saved in share).group_by("zone", "value", "neighbour").sum()
        )
        if not isinstance(layout.ruler, Ground):
            summed = summed.with_columns(ground_length=None)
        run.write_parts("class_adjacency", [summed], number)
