"""Answering SQL: as a table, a grid of text, or a file."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import shorten

import click
import duckdb

from gridlake import plots
from gridlake.base import machine, parser
from gridlake.base.connection import Connection, Relation, lock_settings, querying
from gridlake.base.errors import QueryError
from gridlake.base.progress import QueryProgress, showing_progress
from gridlake.base.text import printable, show_table, tell
from gridlake.base.threads import interruptible
from gridlake.engine.routes import Deliver, Router
from gridlake.lake import catalog, result_files
from gridlake.lake.records import RUN_ID
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.plots.result_cells import CELLS, result_cells, value_column

_LONGEST_SIDE = 1000
_NO_CELL = "."
_MOST_ROWS = 1000
_LONGEST_NAME = 40  # of a query, beside its progress
_FILE_HINT = "If a file of the lake cannot be read, try again, and then run `gridlake verify`."


def _cells(connection: Connection, rows: Relation) -> dict[tuple[int, int], str]:
    """The text of each cell of a result, by its row and col."""
    column = value_column(rows, "--grid")
    with result_cells(connection, rows.limit(_LONGEST_SIDE**2 + 1), column, "varchar") as cells:
        cells.refuse_misplaced()
        texts = connection.execute(f'select "row"::bigint, col::bigint, value from {CELLS}')
        return {
            (row, col): _NO_CELL if text is None else printable(text)
            for row, col, text in texts.fetchall()
        }


def _span(places: list[int]) -> range:
    """From 0, so that the cells stand as they do on the map, unless they lie far from there."""
    start, stop = min(0, *places), max(places) + 1
    if stop - start > _LONGEST_SIDE:
        start = min(places)
    if stop - start > _LONGEST_SIDE:
        raise QueryError(f"--grid draws {_LONGEST_SIDE:,} cells a side; filter on row and col")
    return range(start, stop)


def _draw(cells: dict[tuple[int, int], str]) -> None:
    from rich.cells import cell_len  # slow to import

    if not cells:
        return
    rows, cols = (_span(list(places)) for places in zip(*cells, strict=True))
    if rows.start or cols.start:
        tell("note", f"the top left is row {rows.start}, col {cols.start}")
    width = max(map(cell_len, set(cells.values())))
    for row in rows:
        texts = (cells.get((row, col), _NO_CELL) for col in cols)
        padded = (" " * (width - cell_len(text)) + text for text in texts)
        print((" " if width > 1 else "").join(padded))


def _lines(rows: Relation, form: str) -> Iterator[str]:
    return result_files.json_lines(rows) if form == "json" else result_files.csv_lines(rows)


def _discard(rows: Relation) -> None:
    rows.fetchall()


@dataclass
class _Printer:
    connection: Connection
    form: str
    most_rows: int | None
    progress: QueryProgress

    def _table(self, rows: Relation) -> None:
        most = self.most_rows
        is_a_plan = rows.columns == ["explain_key", "explain_value"]
        fetched = (rows if most is None or is_a_plan else rows.limit(most + 1)).fetchall()
        self.progress.end()
        if is_a_plan:
            print(printable("".join(plan for _, plan in fetched), lines=True))
            return
        show_table(rows.columns, fetched[:most])
        if most is not None and len(fetched) > most:
            print(f"... the first {most:,} rows; --csv, --json and -o give them all")

    def _text(self, lines: Iterable[str]) -> None:
        for some in lines:
            if sys.stdout.isatty():
                self.progress.end()
            sys.stdout.write(some)

    def print(self, rows: Relation) -> None:
        if self.form == "table":
            self._table(rows)
        elif self.form == "grid":
            cells = _cells(self.connection, rows)
            self.progress.end()
            _draw(cells)
        else:
            self._text(_lines(rows, self.form))


class Session:
    """A connection to a lake, which answers SQL."""

    def __init__(
        self,
        lake: str | None,
        run: str | None = None,
        as_of: str | None = None,
        memory: int | None = None,
    ) -> None:
        self.lake = Lake.open(lake)
        self.follows_the_lake = run is None and as_of is None
        self.memory = machine.memory_for_data(memory)
        self.connection, self.snapshot = interruptible(
            lambda: catalog.connect(self.lake, run, as_of, memory=self.memory)
        )
        lock_settings(self.connection)
        self.router = Router(self.connection, self.memory)
        click.get_current_context().call_on_close(self.router.close)

    def catch_up(self) -> None:
        """Take in the runs that have been published meanwhile, if the session follows the lake."""
        if self.follows_the_lake:
            self.snapshot = catalog.attach(self.connection, Snapshot.of(self.lake), self.memory)

    def _note_other_runs(self, text: str) -> None:
        """A filter on a run that is not in the tables would give no rows, and no reason."""
        if named := set(RUN_ID.findall(text)):
            for run_id in sorted(named - {run.run_id for run in self.snapshot.current}):
                advice = f"If it is superseded or retired, give --run {run_id}"
                tell("note", f"the pipelines' tables do not hold the run {run_id}. {advice}")

    def _save(self, form: str, target: Path, rows: Relation) -> None:
        if form == "parquet":
            result_files.save_parquet(rows, target)
        elif form == "tif":
            from gridlake.plots.raster import write_result  # imports the engines

            write_result(self.connection, self.lake, rows, target)
        elif form == "picture":
            plots.plot_result(self.connection, self.lake, rows, target)
        else:
            result_files.save_text(_lines(rows, form), target)

    def answer(
        self, text: str, form: str, output: Path | None = None, most_rows: int | None = _MOST_ROWS
    ) -> None:
        """Run statements, and print their rows in `form` or write the last one's to `output`."""
        target = output and result_files.check_output(self.lake, output)

        def work() -> None:
            with querying(self.connection):
                statements = parser.read_only_statements(self.connection, text)
                if target and (not statements or statements[-1][1]):
                    raise QueryError("the statement gives no rows to write")
                for place, (statement, changes) in enumerate(statements, 1):
                    is_last = place == len(statements)
                    if target and not is_last and not changes:
                        continue
                    name = shorten(statement, _LONGEST_NAME, placeholder=" ...")
                    with showing_progress(name, self.connection) as progress:
                        deliver: Deliver = _Printer(
                            self.connection, form, most_rows, progress
                        ).print
                        if changes and not is_last:
                            deliver = _discard
                        elif target:
                            deliver = partial(self._save, form, target)
                        self.router.answer(self.snapshot, statement, deliver, progress)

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
