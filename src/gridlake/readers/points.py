"""Cells that come in any order, each with its coordinates, and are put in place at the end."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.base.terminal import quoted
from gridlake.geo.georeference import Georeference
from gridlake.readers.builder import GridBuilder
from gridlake.readers.spool import check_size
from gridlake.readers.symbols import ErrorLocator

_BAND_CELLS = 1 << 24
_POINT = np.dtype([("row", "f8"), ("col", "f8"), ("code", "u4"), ("line", "i8")])


def _cell_size(name: str, coordinates: NDArray[Any]) -> float | None:
    """The distance of which every gap between the sorted coordinates is a multiple."""
    if len(gaps := np.diff(coordinates)) == 0:
        return None
    steps = np.rint(gaps / gaps.min()).cumsum()
    size = float(coordinates[-1] - coordinates[0]) / steps[-1]
    # A tenth of a cell allows for coordinates that were rounded.
    if np.abs(coordinates[1:] - coordinates[0] - steps * size).max() > size / 10:
        raise InputError(f"the {name} coordinates are not evenly spaced, so the points are no grid")
    return float(size)


class Points:
    """They are kept on disk. On a map, `row` is -y and `col` is x until the cell size is known."""

    def __init__(self, builder: GridBuilder, is_map: bool, spell: Callable[[str], str]) -> None:
        self.builder, self.is_map, self.spell = builder, is_map, spell
        self.batches: list[tuple[float, float, Path]] = []  # the least and the greatest row
        self.distinct = {"row": np.empty(0), "col": np.empty(0)}

    def add(
        self,
        columns: list[pl.Series],
        lines: Sequence[int],
        locate: Callable[[int, str, int], InputError],  # by column, cause and index
    ) -> None:
        points = np.empty(len(lines), _POINT)
        for column, axis in enumerate(("col", "row") if self.is_map else ("row", "col")):
            given = text = columns[column]
            if given.dtype == pl.String:
                # A comma is decimal, unless it may mark thousands.
                text = given.str.strip_chars().str.replace(r",(\d{1,2}|\d{4,})$", ".$1")
            number = text.cast(pl.Float64, strict=False)
            if self.is_map:
                is_good, wanted = number.abs() < 1e100, f"{'xy'[column]} must be a number"
                number = number.round_sig_figs(13) * (1 if axis == "col" else -1)
            else:
                is_good = (number >= 0) & (number < 2**31) & (number == number.floor())
                wanted = f"{axis} must be a whole number from 0"
            for at in (~is_good.fill_null(False)).arg_true().head(1):
                raise locate(column, f"{wanted}, not {quoted(str(given[at]))}", at)
            points[axis] = number.to_numpy()
            self.distinct[axis] = np.union1d(self.distinct[axis], number.unique())
        values = columns[2].cast(pl.UInt8) if columns[2].dtype == pl.Boolean else columns[2]
        points["code"] = self.builder.symbols.encode(
            values.cast(pl.String).fill_null(""), lambda cause, at: locate(2, cause, at), self.spell
        )
        points["line"] = lines
        check_size(
            len(self.distinct["row"]), len(self.distinct["col"]), self.builder.reading.limits
        )
        path = self.builder.spool.path.with_name(f"points-{len(self.batches)}")
        path.write_bytes(points.data)
        self.batches.append((points["row"].min(), points["row"].max(), path))

    def _axes(self) -> dict[str, tuple[float, float]]:
        """For rows and for cols: the coordinate of the first, and the distance to the next."""
        if not self.is_map:
            return {"row": (0, 1), "col": (0, 1)}
        rows, cols = self.distinct["row"], self.distinct["col"]
        down, across = _cell_size("y", rows), _cell_size("x", cols)
        down, across = down or across or 1.0, across or down or 1.0
        corner = float(cols[0]) - across / 2, down / 2 - float(rows[0])
        self.builder.georeference = Georeference((*corner, across, 0.0, 0.0, -down))
        self.builder.reading.form["cell_size"] = [across, down]
        return {"row": (rows[0], down), "col": (cols[0], across)}

    def finish(self, locate: ErrorLocator) -> None:
        if not self.batches:
            raise InputError("the table has no rows")
        axes = self._axes()

        def index(axis: str, coordinates: Any) -> Any:
            return np.rint((coordinates - axes[axis][0]) / axes[axis][1])

        height, width = (int(index(axis, each[-1])) + 1 for axis, each in self.distinct.items())
        check_size(height, width, self.builder.reading.limits)
        kind = np.min_scalar_type(len(self.builder.symbols.codes))
        step = max(1, _BAND_CELLS // width)
        for top in range(0, height, step):
            size = min(step, height - top) * width
            codes, seen = np.zeros(size, kind), np.zeros(size, bool)
            for first, last, path in self.batches:
                if index("row", first) < top + step and index("row", last) >= top:
                    points = np.fromfile(path, _POINT)
                    rows, cols = index("row", points["row"]), index("col", points["col"])
                    cells = (rows - top) * width + cols
                    inside = (cells >= 0) & (cells < size)
                    points, cells = points[inside], cells[inside].astype(np.int64)
                    again = seen[cells] | ~pl.Series(cells).is_first_distinct().to_numpy()
                    for at in np.flatnonzero(again)[:1]:
                        row, col = divmod(int(cells[at]), width)
                        cause = f"cell (row {top + row}, col {col}) is repeated; a table must hold"
                        cause += " one grid, so filter an export to one run"
                        raise locate(cause, int(points["line"][at]))
                    codes[cells], seen[cells] = points["code"], True
            self.builder.spool.append(codes.reshape(-1, width))
