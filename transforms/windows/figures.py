"""A run's windows as rasters: one for each radius and figure."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.engine.stored_runs import Raster, StoredRun, Window
from gridlake.readers.text import as_number

OF_A_LANDSCAPE = ("cells", "coverage", "pr", "shdi", "sidi", "te", "ed")
OF_A_CLASS = ("pland", "te", "ed")


def cells_of(
    run: StoredRun, radius: float, figure: pl.Expr, value: str | None, window: Window
) -> Array:
    """A figure of one class, or of the landscape. It is NaN where there is no window."""
    table = "landscape_metrics" if value is None else "class_metrics"
    rows = run.tables.between(table, "row", window.rows[0], window.rows[-1]).filter(radius=radius)
    return run.laid_out(rows if value is None else rows.filter(value=value), figure, window, np.nan)


def distinct(run: StoredRun, table: str, column: str) -> pl.Series:
    return (
        run.tables.scan(table)
        .select(pl.col(column).unique().sort())
        .collect(engine="streaming")[column]
    )


def rasters(run: StoredRun) -> list[Raster]:
    """A raster for each radius and figure.

    Unless the classes are distinct numbers, which 01 and 1 are not, `majority` counts them from 1
    and its name lists them.
    """
    leaders, legend = distinct(run, "landscape_metrics", "majority").to_list(), ""
    numbers = list(map(as_number, leaders))
    if np.isnan(numbers).any() or len(set(numbers)) < len(numbers):
        numbers = [float(number) for number in range(1, len(leaders) + 1)]
        legend = f" ({', '.join(f'{at} {name}' for at, name in enumerate(leaders, 1))})"
    majority = pl.col("majority").replace_strict(
        leaders, numbers, default=None, return_dtype=pl.Float64
    )
    layers = []
    for radius in distinct(run, "spans", "radius"):
        end = f"_{radius:.12g}"
        figures: list[tuple[str, pl.Expr, str | None]] = [
            *((name + end, pl.col(name), None) for name in OF_A_LANDSCAPE),
            (f"majority{end}{legend}", majority, None),
        ]
        for value in distinct(run, "classes", "value"):
            figures += [(f"{name}_{value}{end}", pl.col(name), value) for name in OF_A_CLASS]
        layers += [
            Raster(name, "float64", np.nan, partial(cells_of, run, radius, figure, value))
            for name, figure, value in figures
        ]
    return layers
