"""The twin of regions/nearest.sql, in bands. distances.py searches within one.

Each band first looks in the rows nearby. That is the answer, unless a cell that a span has not seen
could be nearer still. Such spans are left *open*, and then look in each band within their reach.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import Array, is_first_of_its_kind, ranges
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import step
from gridlake.transforms.regions import distances
from gridlake.transforms.regions.patches import Layout, Patches, Spans
from gridlake.transforms.regions.ruler import Boxes, Ruler

_CLASS = ["zone", "value"]


@dataclass(frozen=True)
class _Searched:
    """A band after its first look. Spans have the map's rows, and regions in place of patches."""

    number: int
    spans: Saved[Spans]  # all its own, by class
    classes: Saved[pl.DataFrame]  # for each: its box, its least and greatest region, and its spans
    open_spans: Saved[Spans]  # by region
    open_patches: Saved[pl.DataFrame]  # for each: its class, its distance, and its open spans' box
    crossing: pl.DataFrame  # the region and distance of the patches that reach other bands


def _groups(spans: Spans, keys: Array) -> pl.DataFrame:
    """For each stretch of spans with one key."""
    starts = np.flatnonzero(is_first_of_its_kind(keys))
    return pl.DataFrame(
        {
            "key": keys[starts].astype(np.int64),
            "start": starts,
            "count": np.diff(starts, append=len(keys)),
            "top": np.minimum.reduceat(spans.row, starts),
            "bottom": np.maximum.reduceat(spans.row, starts),
            "left": np.minimum.reduceat(spans.first, starts),
            "right": np.maximum.reduceat(spans.last, starts),
            "least": np.minimum.reduceat(spans.patch, starts),
            "most": np.maximum.reduceat(spans.patch, starts),
        }
    )


def _unseen(
    ruler: Ruler, patches: Patches, spans: Spans, rows: Array, shape: tuple[int, int]
) -> Array:
    """For each span, a distance within which the rows nearby have shown all that there is."""
    band, (height, width) = patches.band, shape
    away = np.full(len(rows), distances.NEAR_ROWS + 1)
    if (top := band.top - patches.halo) > 0:
        away = np.minimum(away, spans.row - top + 1)
    if (bottom := band.bottom + patches.halo) < height:
        away = np.minimum(away, bottom - spans.row)
    behind = ruler.round_the_back(Boxes(rows, rows, spans.first, spans.last), width)
    return np.asarray(np.minimum(away * distances.least_height(ruler, rows), behind))


def _look_nearby(run: Run, ruler: Ruler, saved: Saved[Patches]) -> _Searched:
    patches = saved.load()
    band, kind_of = patches.band, patches.kind
    spans = Spans.of(patches.padded, band.top - patches.halo)
    spans = spans.at(kind_of[spans.patch].argsort(kind="stable"))
    kind, rows = kind_of[spans.patch], patches.map_rows(spans)
    is_own = (spans.row >= band.top) & (spans.row < band.bottom)
    best, has_company = np.full(len(kind_of), np.inf), np.bincount(kind_of) > 1
    if len(looking := np.flatnonzero(is_own & has_company[kind])):
        distances.in_the_rows_nearby(ruler, spans, kind, rows, looking, run.tables.shape[1], best)

    spans, kind, rows = spans.at(is_own), kind[is_own], rows[is_own]
    left = np.zeros(0, np.intp)
    if len(rows):
        left = np.flatnonzero(
            _unseen(ruler, patches, spans, rows, run.tables.shape) < best[spans.patch]
        )
    left = left[spans.patch[left].argsort(kind="stable")]
    placed = Spans(rows, spans.first, spans.last, patches.by_patch("region")[spans.patch])
    classes, opened = _groups(placed, kind), _groups(placed.at(left), spans.patch[left])

    measured = patches.frame.with_columns(distance=best[1:])
    is_open = pl.Series(np.bincount(opened["key"], minlength=len(best))[1:] > 0)
    run.write(
        "nearest",
        measured.filter(patches.lies_within, ~is_open, pl.col("distance").is_finite()),
        band.number,
    )
    still_open = measured[opened["key"] - 1]
    return _Searched(
        number=band.number,
        spans=run.save(placed),
        classes=run.save(classes.hstack(patches.kinds[classes["key"] - 1].select(_CLASS))),
        open_spans=run.save(placed.at(left)),
        open_patches=run.save(
            opened.hstack(patches.kinds[still_open["kind"] - 1].select(_CLASS)).hstack(
                still_open.select("region", "distance")
            )
        ),
        crossing=measured.filter(patches.crosses).select("region", "distance"),
    )


def _boxes(frame: pl.DataFrame, suffix: str = "") -> Boxes:
    return Boxes(*(frame[side + suffix].to_numpy() for side in Boxes._fields))


def _spans_of(spans: Spans, groups: pl.DataFrame, suffix: str, label: str) -> tuple[Spans, Array]:
    at, group = ranges(*(groups[name + suffix].to_numpy() for name in ("start", "count")))
    return spans.at(at), groups[label].to_numpy()[group]


def _look_far(
    ruler: Ruler,
    bands: list[Saved[Spans]],
    known: Saved[tuple[pl.DataFrame, pl.DataFrame]],
    band: _Searched,
) -> pl.DataFrame:
    """The region and distance of a band's open patches."""
    patches, (classes, crossing) = band.open_patches.load().with_row_index("patch"), known.load()
    elsewhere = patches.select("region").join(crossing, "region", "left", maintain_order="left")
    best = np.fmin(patches["distance"].to_numpy(), elsewhere["distance"].to_numpy())
    pairs = patches.join(classes, _CLASS, nulls_equal=True, suffix="_there").filter(
        (pl.col("least_there") != pl.col("region")) | (pl.col("most_there") != pl.col("region"))
    )
    pairs = pairs.with_columns(at_least=ruler.at_least(_boxes(pairs), _boxes(pairs, "_there")))
    pairs = pairs.filter(pairs["at_least"] < best[pairs["patch"].to_numpy()])
    by_band, open_spans = pairs.partition_by("band"), band.open_spans.load()
    # The nearest bands come first, since what is found there spares the others.
    for there in sorted(
        by_band,
        key=lambda of_band: (of_band["at_least"].min(), abs(of_band["band"][0] - band.number)),
    ):
        there = there.filter(there["at_least"] < best[there["patch"].to_numpy()])
        if there.height:
            kind_of_patch = np.zeros(len(best), np.int64)
            kind_of_patch[there["patch"].to_numpy()] = there["key_there"].to_numpy()
            ours = _spans_of(open_spans, there, "", "patch")
            theirs = _spans_of(
                bands[there["band"][0]].load(), there.unique("key_there"), "_there", "key_there"
            )
            distances.by_trees(ruler, *ours, *theirs, kind_of_patch, best)
    return patches.select("region", distance=best)


def _shared_classes(searched: list[_Searched]) -> pl.DataFrame:
    """Each band's classes, but for most of those that have only one region in the whole map.

    They are told by a hash, since a million names would not fit. One too many does no harm.
    """
    code = (pl.col("zone").hash(1) ^ pl.col("value").hash(2)).alias("code")
    ends = pl.concat(band.classes.load().select(code, "least", "most") for band in searched)
    several = ends["code"].is_duplicated() | (ends["least"] != ends["most"])
    shared = ends.filter(several).filter(
        pl.min("least").over("code") != pl.max("most").over("code")
    )
    return pl.concat(
        band.classes.load()
        .filter(code.is_in(shared["code"].implode()))
        .with_columns(band=band.number)
        for band in searched
    )


@step(writes=["nearest"])
def nearest(run: Run, layout: Layout) -> None:
    searched = run.map("nearest", partial(_look_nearby, run, layout.ruler), layout.patches)
    crossing = pl.concat(band.crossing for band in searched).group_by("region").min()
    known = run.save((_shared_classes(searched), crossing))
    look = partial(_look_far, layout.ruler, [band.spans for band in searched], known)
    least = pl.concat([crossing, *run.map("far", look, searched)]).group_by("region").min()
    run.write_parts(
        "nearest", [least.filter(pl.col("distance").is_finite()).sort("region")], len(searched)
    )
