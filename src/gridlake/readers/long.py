"""Long tables with row, col and value columns, in CSV or Parquet."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from gridlake.errors import InputError
from gridlake.readers.builder import GridBuilder
from gridlake.readers.fields import Fields, split
from gridlake.readers.spool import check_size
from gridlake.readers.symbols import ErrorLocator
from gridlake.readers.text import Chunk, Line, quoted
from gridlake.spreadsheet import unguarded

_BATCH_ROWS = 1 << 20
_BAND_CELLS = 1 << 24
_ENTRY = np.dtype([("row", "i4"), ("col", "i4"), ("code", "u4"), ("line", "i8")])


def _columns(names: Sequence[str], line: int | None = None) -> list[int]:
    """Where row, col and value stand among the names."""
    plain = [re.sub("^column$", "col", name.strip().lower()) for name in names]
    for wanted in ("row", "col", "value"):
        if plain.count(wanted) != 1:
            count = plain.count(wanted) or "no"
            cause = f"a long table needs one each of row, col and value; it has {count} {wanted!r}"
            raise InputError(cause, line)
    return [plain.index(wanted) for wanted in ("row", "col", "value")]


def find_header(sample: list[Line]) -> tuple[Line, str] | None:
    """The line that names row and col, and its separator."""
    for line in sample[:10]:
        for separator in "\t;,| " if "row" in line.text[:1000].lower() else "":
            names = {name.strip(' "').lower() for name in line.text.split(separator)}
            if "row" in names and names & {"col", "column"} and "#" not in names:
                return line, separator
    return None


class _Entries:
    """Cells in any order, kept on disk until the grid's size is known."""

    def __init__(self, builder: GridBuilder, unit: str) -> None:
        self.builder = builder
        self.unit = unit
        self.batches: list[tuple[int, int, Path]] = []
        self.height = self.width = 0

    def add(
        self, columns: list[pl.Series], lines: Sequence[int], locators: list[ErrorLocator]
    ) -> None:
        entries = np.empty(len(lines), _ENTRY)
        for name, given, locate in zip(("row", "col"), columns, locators, strict=False):
            text = given.str.strip_chars() if given.dtype == pl.String else given
            number = text.cast(pl.Float64, strict=False)
            bad = ~((number >= 0) & (number < 2**31) & (number == number.floor())).fill_null(False)
            for at in bad.arg_true().head(1):
                cause = f"{name} must be a whole number from 0, not {quoted(str(given[at]))}"
                raise locate(cause, at)
            entries[name] = number.to_numpy()
        values = columns[2].cast(pl.UInt8) if columns[2].dtype == pl.Boolean else columns[2]
        spell = str if self.unit == "record" else lambda text: unguarded(text.strip())
        entries["code"] = self.builder.symbols.encode(
            values.cast(pl.String).fill_null(""), locators[2], spell
        )
        entries["line"] = lines
        last_row = int(entries["row"].max())
        self.height = max(self.height, last_row + 1)
        self.width = max(self.width, int(entries["col"].max()) + 1)
        check_size(self.height, self.width, self.builder.limits)
        path = self.builder.spool.path.with_name(f"entries-{len(self.batches)}")
        path.write_bytes(entries.data)
        self.batches.append((int(entries["row"].min()), last_row, path))

    def _repeated(self, entry: np.void) -> InputError:
        cause = (
            f"cell (row {entry['row']}, col {entry['col']}) is repeated; "
            "a table must hold one grid, so filter an export to one run"
        )
        if self.unit == "line":
            return InputError(cause, int(entry["line"]), 1)
        return InputError(f"record {entry['line']}: {cause}")

    def finish(self) -> None:
        if not self.batches:
            raise InputError("the table has no rows")
        kind = np.min_scalar_type(len(self.builder.symbols.codes))
        step = max(1, _BAND_CELLS // self.width)
        for top in range(0, self.height, step):
            rows = min(step, self.height - top)
            codes, seen = np.zeros(rows * self.width, kind), np.zeros(rows * self.width, bool)
            for first, last, path in self.batches:
                if first < top + rows and last >= top:
                    entries = np.fromfile(path, _ENTRY)
                    entries = entries[(entries["row"] >= top) & (entries["row"] < top + rows)]
                    cells = (entries["row"].astype(np.int64) - top) * self.width + entries["col"]
                    again = seen[cells] | ~pl.Series(cells).is_first_distinct().to_numpy()
                    if again.any():
                        raise self._repeated(entries[again.argmax()])
                    codes[cells], seen[cells] = entries["code"], True
            self.builder.spool.append(codes.reshape(rows, self.width))


def read_text(header: Line, separator: str, chunks: Iterator[Chunk], builder: GridBuilder) -> None:
    names = split(header, separator)
    places, width = _columns(names, header.number), len(names)
    entries = _Entries(builder, "line")

    def locate(fields: Fields, place: int) -> ErrorLocator:
        return lambda cause, at: fields.error(cause, at * width + place)

    for chunk in chunks:
        if lines := [line for line in chunk.lines() if line.text.strip(f' \t"{separator}')]:
            fields = Fields.of(lines, separator)
            fields.require(width)
            entries.add(
                [fields.values.gather_every(width, place) for place in places],
                [line.number for line in lines],
                [locate(fields, place) for place in places],
            )
    entries.finish()


def read_parquet(path: Path, builder: GridBuilder) -> None:
    entries = _Entries(builder, "record")

    def locate(first: int) -> ErrorLocator:
        return lambda cause, at: InputError(f"record {first + at}: {cause}")

    try:
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        names = table.collect_schema().names()
        table = table.select(pl.nth(place) for place in _columns(names))
        count = table.select(pl.len()).collect().item()
        check_size(count, 1, builder.limits)
        for offset in range(0, count, _BATCH_ROWS):
            batch = table.slice(offset, _BATCH_ROWS).collect()
            records = range(offset + 1, offset + 1 + batch.height)
            entries.add(batch.get_columns(), records, [locate(offset + 1)] * 3)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError) as error:
        raise InputError(f"cannot read it as a Parquet table: {error}".splitlines()[0]) from error
    entries.finish()
