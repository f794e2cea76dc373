"""Tables with a row for each cell, in text or Parquet: row, col and value, or x, y and a value."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.exceptions import PanicException, PolarsError

from gridlake.base.connection import borrowed
from gridlake.base.errors import InputError, unknown
from gridlake.base.text import path_list, quoted, unguarded
from gridlake.geo.georeference import Georeference
from gridlake.readers.builder import GridBuilder
from gridlake.readers.layout import Layout
from gridlake.readers.reading import BLOCK, check_size
from gridlake.readers.symbols import ErrorLocator
from gridlake.readers.text import (
    COMMENT,
    NUMBER,
    PROSE,
    Fields,
    Line,
    Text,
    are_numbers,
    records,
    split,
)
from gridlake.spec.options import GridOptions

_BAND_CELLS = 1 << 24
_POINT = np.dtype([("row", "f8"), ("col", "f8"), ("code", "u8"), ("line", "i8")])
_BATCH_ROWS = 1 << 20
_BATCH_BYTES = 1 << 25
LONGITUDES, LATITUDES = ("lon", "long", "lng", "longitude"), ("lat", "latitude")
_SYNONYMS = {
    "column": "col",
    **dict.fromkeys((*LONGITUDES, "easting"), "x"),
    **dict.fromkeys((*LATITUDES, "northing"), "y"),
}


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
    """The cells of a table, which are kept on disk until they are laid out as a grid.

    On a map, `row` is -y and `col` is x until the cell size is known.
    """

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
            is_bad = ~is_good.fill_null(False)
            if is_bad.any():
                at = is_bad.arg_true()[0]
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

        height, width = (
            int(index(axis, distinct[-1])) + 1 for axis, distinct in self.distinct.items()
        )
        check_size(height, width, self.builder.reading.limits)
        kind = self.builder.symbols.code_type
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
                    if again.any():
                        at = again.argmax()
                        row, col = divmod(int(cells[at]), width)
                        cause = f"cell (row {top + row}, col {col}) is repeated; a table must hold"
                        cause += " one grid, so filter an export to one run"
                        raise locate(cause, int(points["line"][at]))
                    codes[cells], seen[cells] = points["code"], True
            self.builder.spool.append(codes.reshape(-1, width))


def _plain(names: Sequence[str]) -> list[str]:
    bare = (name.strip(' "').lower() for name in names)
    return [_SYNONYMS.get(name, name) for name in bare]


def _places(names: list[str], wanted: Sequence[str], line: int | None) -> tuple[list[int], bool]:
    """Where a cell's two coordinates and its value stand, and whether those are x and y."""
    if wanted:
        known = names if set(wanted) <= set(names) else [str(at + 1) for at in range(len(names))]
        if not set(wanted) <= set(known):
            wrong = next(name for name in wanted if name not in names)
            raise InputError(f"--columns: {unknown('column', wrong, names)}", line)
        return [known.index(name) for name in wanted], True
    plain = _plain(names)
    if {"x", "y"} <= set(plain) and not {"row", "col"} <= set(plain):
        x, y = plain.index("x"), plain.index("y")
        others = [at for at, name in enumerate(plain) if name not in ("x", "y", "", "unnamed: 0")]
        if len(others) == 1 or "value" in plain:
            return [x, y, plain.index("value") if "value" in plain else others[0]], True
        if not others:
            raise InputError("the table has x and y, but no column of values", line)
        example = shlex.quote(",".join(names[at] for at in (x, y, others[0])))
        raise InputError(f"it has several columns; for the first, give --columns {example}", line)
    for name in ("row", "col", "value"):
        if (count := plain.count(name)) != 1:
            cause = f"a table needs one each of row, col and value; it has {count or 'no'} {name!r}"
            raise InputError(f"{cause}. For map coordinates, give --columns X,Y,VALUE", line)
    return [plain.index(name) for name in ("row", "col", "value")], False


def _are_degrees(names: list[str], places: list[int]) -> bool:
    x, y = (names[place].strip(' "').lower() for place in places[:2])
    return x in LONGITUDES and y in LATITUDES


def find_header(sample: list[Line]) -> tuple[Line, str] | None:
    """The line that names row and col, or x and y over numbers, and its separator."""
    lines = [line for line in sample if not PROSE.match(line.text)]
    has_digits = bool(lines and re.search(r"\d", lines[-1].text))
    for line in lines[:10]:
        if len(line.text) >= 10_000:
            continue
        for separator in "\t;,| ":
            names = _plain(line.text.split(separator.strip(" ") or None))
            if {"row", "col"} <= set(names) and "#" not in names:
                return line, separator
            # A grid of letters may have x and y too, and so has a header through the alphabet.
            are_names = len(set(names)) == len(names) < 24 and not any(map(NUMBER.fullmatch, names))
            if {"x", "y"} <= set(names) and are_names and has_digits:
                return line, separator
    return None


def _in_blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += len(line.text) + 1  # with its newline, so that blank lines fill a block too
        if size >= BLOCK:
            yield block
            block, size = [], 0
    yield block


def read_text(text: Text, options: GridOptions, builder: GridBuilder) -> None:
    if header := find_header(text.sample):
        first, separator = header
        text.note_skipped(text.sample[: text.sample.index(first)])
    elif options.columns:
        layout = Layout(text, options)
        first, separator = layout.header or layout.rows[0], layout.separator or ","
    else:
        raise InputError("no header names the columns row, col and value", text.sample[0].number, 1)
    coming = records(text.lines_from(first.number), separator)
    first = next(coming)
    names = split(first, separator)
    places, is_map = _places(names, options.columns or (), first.number)
    builder.is_in_degrees = _are_degrees(names, places)
    has_header = options.header
    if has_header is None:
        has_header = not are_numbers(names[place] for place in places[:2])
    if not has_header:
        coming = chain([first], coming)
    points, width = Points(builder, is_map, lambda value: unguarded(value.strip())), len(names)

    def is_comment(line: str) -> bool:
        may_be_a_row = places[2] == 0 and line.count(separator) == width - 1
        return bool(re.match(COMMENT, line)) and not may_be_a_row

    def locate(fields: Fields, column: int, cause: str, at: int) -> InputError:
        return fields.error(cause, at * width + places[column])

    for batch in _in_blocks(coming):
        if lines := text.rows(batch, f' \t"{separator}', is_comment):
            fields = Fields.of(lines, separator)
            fields.require(width)
            columns = [fields.values.gather_every(width, place) for place in places]
            points.add(columns, [line.number for line in lines], partial(locate, fields))
    points.finish(lambda cause, line: InputError(cause, line, 1))


def _text_bytes(path: Path) -> tuple[int, float]:
    """The unpacked size of a Parquet file's text: in all, and to a row where it is greatest."""
    with borrowed() as connection:
        [sizes] = connection.execute(
            "select sum(total_uncompressed_size), max(total_uncompressed_size / num_values) "
            f"from parquet_metadata({path_list([str(path)])}) "
            "where type like '%BYTE_ARRAY' and num_values > 0"
        ).fetchall()
    return sizes[0] or 0, sizes[1] or 1


def read_parquet(path: Path, options: GridOptions, builder: GridBuilder) -> None:
    def locate(first: int, column: int, cause: str, at: int) -> InputError:
        return InputError(f"record {first + at}: {cause}")

    try:
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        names = table.collect_schema().names()
        places, is_map = _places(names, options.columns or (), None)
        builder.is_in_degrees = _are_degrees(names, places)
        table, points = table.select(pl.nth(places)), Points(builder, is_map, str)
        kind = table.collect_schema().dtypes()[2]
        if kind.is_integer() or kind.is_float():
            builder.take_type(pl.Series(dtype=kind).to_numpy().dtype)
        count, (unpacked, to_a_row) = table.select(pl.len()).collect().item(), _text_bytes(path)
        check_size(count, 1, builder.reading.limits)
        builder.reading.check_unpacked(unpacked)
        step = min(_BATCH_ROWS, int(_BATCH_BYTES / to_a_row) + 1)
        for first in range(1, count + 1, step):
            batch = table.slice(first - 1, step).collect()
            numbers = range(first, first + len(batch))
            points.add(batch.get_columns(), numbers, partial(locate, first))
    except (PolarsError, PanicException, duckdb.Error, ValueError) as error:
        raise InputError(f"cannot read it as a Parquet table: {error}".splitlines()[0]) from error
    points.finish(lambda cause, record: locate(record, 0, cause, 0))
