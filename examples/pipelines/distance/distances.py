"""The exact Euclidean distance transform: first along each column, and then along each row."""

import numpy as np
import polars as pl


def distances(cells: pl.LazyFrame, parameters: pl.LazyFrame) -> pl.DataFrame:
    grid = parameters.collect().row(0, named=True)
    # A grid with no georeference has cells of 1 m.
    across = np.hypot(grid["x_per_col"] or 0, grid["y_per_col"] or 0) or 1
    down = np.hypot(grid["x_per_row"] or 0, grid["y_per_row"] or 0) or 1

    known = cells.drop_nulls("value").collect()
    targets = known.filter(pl.col("value") == grid["target"])
    if targets.is_empty():
        return known.select("row", "col", metres=0.0).clear()

    upright = np.full((grid["height"], grid["width"]), np.inf)
    upright[targets["row"], targets["col"]] = 0
    for rows in (upright, upright[::-1]):
        for row in range(1, len(rows)):
            np.minimum(rows[row], rows[row - 1] + down, out=rows[row])

    in_column = upright**2
    least = in_column.copy()
    for shift in range(1, grid["width"]):
        aside = (shift * across) ** 2
        if aside >= least.max():  # no column that far away can be nearer
            break
        np.minimum(least[:, shift:], in_column[:, :-shift] + aside, out=least[:, shift:])
        np.minimum(least[:, :-shift], in_column[:, shift:] + aside, out=least[:, :-shift])

    return known.select("row", "col", metres=np.sqrt(least[known["row"], known["col"]]))
