"""Answering SQL: as a table, a grid of text, or a file."""

import sys
from collections.abc import Iterator
from pathlib import Path

import duckdb

from gridlake.base import machine, parser
from gridlake.base.connection import Relation, lock_settings, querying
from gridlake.base.errors import QueryError
from gridlake.base.text import identifier, printable, show_table, tell
from gridlake.base.threads import interruptible
from gridlake.lake import catalog, result_files
from gridlake.lake.records import RUN_ID
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.spec.model import STAMP

_LONGEST_SIDE = 1000
_NO_CELL = "."
_MOST_ROWS = 1000
_FILE_HINT = "If a file of the lake cannot be read, try again, and then run `gridlake verify`."


def _cells(rows: Relation) -> dict[tuple[int, int], str]:
    others = [name for name in rows.columns if name.lower() not in ("row", "col")]
    if len(rows.columns) - len(others) == 2 and len(others) > 1:  # as `select *` gives
        others = [name for name in others if name not in [column.name for column in STAMP]]
    if len(others) != 1 or not {"row", "col"} <= {name.lower() for name in rows.columns}:
        raise QueryError(
            f"--grid needs row, col and one more column, not {', '.join(rows.columns)}"
        )
    wanted = f'"row"::bigint, col::bigint, {identifier(others[0])}::varchar'
    found = rows.project(wanted).limit(_LONGEST_SIDE**2 + 1).fetchall()
    cells = {}
    for row, col, value in found:
        if row is None or col is None:
            raise QueryError("--grid cannot place a cell whose row or col is null")
        if (row, col) in cells:
            raise QueryError(f"row {row}, col {col} comes twice; choose one run, input or board")
        cells[row, col] = _NO_CELL if value is None else printable(value)
    return cells


def _span(places: list[int]) -> range:
    """From 0, so that the cells stand as they do on the map, unless they lie far from there."""
    start, stop = min(0, *places), max(places) + 1
    if stop - start > _LONGEST_SIDE:
        start = min(places)
    if stop - start > _LONGEST_SIDE:
        raise QueryError(f"--grid draws {_LONGEST_SIDE:,} cells a side; filter on row and col")
    return range(start, stop)


def draw(result: Relation) -> None:
    from rich.cells import cell_len  # slow to import

    if not (cells := _cells(result)):
        return
    rows, cols = (_span(list(places)) for places in zip(*cells, strict=True))
    if rows.start or cols.start:
        tell("note", f"the top left is row {rows.start}, col {cols.start}")
    width = max(map(cell_len, set(cells.values())))
    for row in rows:
        texts = (cells.get((row, col), _NO_CELL) for col in cols)
        padded = (" " * (width - cell_len(text)) + text for text in texts)
        print((" " if width > 1 else "").join(padded))


def _show(rows: Relation, most_rows: int | None) -> None:
    if rows.columns == ["explain_key", "explain_value"]:
        print(printable("".join(plan for _, plan in rows.fetchall()), lines=True))
        return
    found = (rows if most_rows is None else rows.limit(most_rows + 1)).fetchall()
    show_table(rows.columns, found[:most_rows])
    if most_rows is not None and len(found) > most_rows:
        print(f"... the first {most_rows:,} rows; --csv, --json and -o give them all")


def _lines(rows: Relation, form: str) -> Iterator[str]:
    return result_files.json_lines(rows) if form == "json" else result_files.csv_lines(rows)


def _print(rows: Relation, form: str, most_rows: int | None) -> None:
    if form == "table":
        _show(rows, most_rows)
    elif form == "grid":
        # imports Rich

        draw(rows)
    else:
        sys.stdout.writelines(_lines(rows, form))


class Session:
    def __init__(
        self,
        lake: str | None,
        run: str | None = None,
        as_of: str | None = None,
        memory: int | None = None,
    ) -> None:
        self.lake = Lake.open(lake)
        self.follows_the_lake = run is None and as_of is None
        limit = machine.sql_memory_limit(machine.memory_for_data(memory))
        self.connection, self.snapshot = interruptible(
            lambda: catalog.connect(self.lake, run, as_of, memory_limit=limit)
        )
        lock_settings(self.connection)

    def catch_up(self) -> None:
        """See the runs that have been published since."""
        if self.follows_the_lake:
            self.snapshot = catalog.attach(self.connection, Snapshot.of(self.lake))

    def _note_other_runs(self, text: str) -> None:
        """A filter on a run that is not in the tables would give no rows, and no reason."""
        if named := set(RUN_ID.findall(text)):
            for run_id in sorted(named - {run.run_id for run in self.snapshot.current}):
                print(
                    f"note: the pipelines' tables do not hold the run {run_id}. If it is "
                    f"superseded or retired, give --run {run_id}",
                    file=sys.stderr,
                )

    def answer(
        self, text: str, form: str, output: Path | None = None, most_rows: int | None = _MOST_ROWS
    ) -> None:
        target = output and result_files.check_target(self.lake, output)

        def work() -> None:
            with querying(self.connection):
                results = parser.read_only_results(self.connection, text)
                if not target:
                    for rows in results:
                        _print(rows, form, most_rows)
                elif not (found := list(results)):
                    raise QueryError("the statement gives no rows to write")
                elif form == "parquet":
                    result_files.save_parquet(found[-1], target)
                elif form == "tif":
                    from gridlake.plots.raster import write_result  # imports the engines

                    write_result(self.connection, self.lake, found[-1], target)
                else:
                    result_files.save_text(_lines(found[-1], form), target)

        self._note_other_runs(text)
        try:
            interruptible(work)
        except QueryError as error:
            if isinstance(error.__cause__, duckdb.OutOfMemoryException):
                cause = str(error).splitlines()[0]
                raise QueryError(f"{cause}\nRaise --memory, or filter on a run.") from error
            # DuckDB names no file where Parquet does not decode, and has no class for that error.
            if str(self.lake.root) in str(error) or type(error.__cause__) is duckdb.Error:
                raise QueryError(f"{error}\n{_FILE_HINT}") from error
            raise
