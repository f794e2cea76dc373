"""Showing a run of regions: its classes as a table, and its labels as a raster."""

from decimal import Decimal
from functools import partial
from typing import Any

import polars as pl

from gridlake.base.dense import Array
from gridlake.base.text import printable, show_table
from gridlake.engine.job import Job
from gridlake.engine.results import Result
from gridlake.engine.stored_runs import Raster, StoredRun, Window
from gridlake.lake import parquet
from gridlake.transforms.regions.ruler import place_of

_MOST_CLASSES = 40
_CLASS_FIGURES = {
    "ca": "area ha",
    "pland": "share %",
    "np": "patches",
    "area_mn": "mean patch ha",
    "tca": "core ha",
    "ed": "edge m/ha",
}


def _stored(result: Result[Any], table: str) -> list[str]:
    return sorted(map(str, result.path.glob(f"{table}/*")))


def _edge_depth(result: Result[Any]) -> str:
    """In cells and in metres. Where cells differ in size, it goes by the longest side."""
    grid = parquet.only_row(_stored(result, "parameters"))
    if grid["measured_on"] == "ellipsoid":
        faces = pl.max_horizontal("top_face", "bottom_face", "side_face").max()
        side = parquet.scan(_stored(result, "row_sizes")).select(faces).collect().item()
    else:
        side = place_of(grid).longest_side
    cells = grid["edge_depth"] or grid["edge_metres"] / side
    in_cells = f"{cells:.3g} cell{'' if cells == 1 else 's'}"
    return f"{in_cells}, or {round(cells * side, 2):g} m" if side else in_cells


def class_table(results: list[Result[Any]]) -> tuple[list[str], list[list[object]], list[str]]:
    """The table of classes: its header, its first rows, and what a reader should know of them."""
    shown = ["input", "zone", "number", "value", *_CLASS_FIGURES]
    # From the parts as they are, since an older run's newer columns would have to be computed.
    tables = (
        parquet.scan(_stored(result, "class_metrics")) for result in results[: _MOST_CLASSES + 1]
    )
    in_order = (
        table.select(shown).sort("zone", "number", "value", nulls_last=True) for table in tables
    )
    classes = pl.concat(table.head(_MOST_CLASSES + 1) for table in in_order).collect()
    places = ["input"] if len(results) > 1 else []
    if classes["zone"].is_not_null().any():
        places.append("zone")
    rows = classes.head(_MOST_CLASSES).select(*places, "value", *_CLASS_FIGURES).rows()
    digits = 4 if (classes["ca"] < 1).all() else 2
    rounded = [
        [Decimal(f"{cell:.{digits}f}") if isinstance(cell, float) else cell for cell in row]
        for row in rows
    ]
    connectivity = parquet.only_row(_stored(results[0], "parameters"))["connectivity"]
    joined = "by their sides and corners" if connectivity == 8 else "by their sides"
    depths = list(dict.fromkeys(_edge_depth(result) for result in results[: _MOST_CLASSES + 1]))
    depth = depths[0] if len(depths) == 1 else f"{depths[0]} on the first map"
    more = "More rows and metrics" if classes.height > _MOST_CLASSES else "More metrics"
    remarks = [
        f"Patches are {connectivity}-connected: their cells join {joined}.",
        f"Core is what lies inside an edge of {depth}.",
        f"{more} are in regions.patch_metrics, class_metrics and landscape_metrics.",
    ]
    return [*places, "class", *_CLASS_FIGURES.values()], rounded, remarks


def show_classes(job: Job, results: list[Result[Any]]) -> bool:
    """With `--metrics`, print the classes in place of the puzzle's prices. Says whether it did."""
    if not job.keys.get("metrics"):
        return False
    first = results[0]
    if len(results) == 1:
        print(printable(f"{first.job}: {first.input} ({first.status}, run {first.run_id})"))
    else:
        print(printable(f"{first.job}: {len(results)} inputs"))
    header, rows, remarks = class_table(results)
    show_table(header, rows)
    print(*remarks, "", sep="\n")
    return True


def labels_in(run: StoredRun, window: Window) -> Array:
    """The region of each cell of a window, and 0 for no-data."""
    return run.laid_out(run.tables.scan("labels"), pl.col("region"), window, 0)


def rasters(run: StoredRun) -> list[Raster]:
    are_many = run.manifest.summary["regions"] >= 2**31
    return [Raster("region", "int64" if are_many else "int32", 0, partial(labels_in, run))]
