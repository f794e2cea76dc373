"""Writing a run's table by its query and any loop, from the tables that are written so far.

A *loop* is declared in TABLE.toml. Its steps are queries that fill temporary *working tables*, some
of them round after round, before the table's own query reads those.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import duckdb
import polars as pl

from gridlake.base.connection import Connection, borrowed, use_schema
from gridlake.base.errors import InputError, ModelError
from gridlake.base.text import identifier
from gridlake.base.threads import checkpoint
from gridlake.engine.loop_log import LoopLog
from gridlake.engine.run import Run
from gridlake.engine.steps import ManifestUpdate
from gridlake.lake import parquet
from gridlake.lake.views import RunFiles, Views
from gridlake.spec import column_types, loops
from gridlake.spec.model import Column, LoopStep, Model, Pipeline

_PART_ROWS = 1 << 21
_RAISED_BY_SQL = "Invalid Input Error: "  # what DuckDB puts before the text of error(...)


@contextmanager
def views_of(runs: Sequence[Run], alone: bool = True, stamped: bool = True) -> Iterator[Views]:
    """Borrow a connection, and yield its views of the tables of some runs of one job.

    They show one run `alone`, or else the stored tables of several. Unless `stamped`, the tables of
    one run leave out `run_id`, `job` and `input`.
    """
    first = runs[0]
    with borrowed(first.folder.parent, first.memory, first.threads) as connection:
        views = views_in(connection, first.pipeline, [run.files() for run in runs], alone, stamped)
        yield views
        views.drop_macros()


def views_in(
    connection: Connection,
    pipeline: Pipeline,
    runs: Sequence[RunFiles],
    alone: bool,
    stamped: bool = True,
) -> Views:
    """Return views of some runs in a given connection, as `views_of` describes them.

    The pipeline becomes the connection's schema, so that a query may leave its name out.
    """
    use_schema(connection, pipeline.name)
    return Views(connection, pipeline, runs, alone, stamped=stamped)


@contextmanager
def naming_file_in_errors(pipeline: Pipeline, path: str) -> Iterator[None]:
    """Turn the errors of a user's query into a ModelError that names its file.

    A built-in refuses its input by calling `error(...)`, which becomes an InputError.
    """
    try:
        yield
    except duckdb.IOException:
        raise  # the disk's, and worth another try
    except (duckdb.Error, OSError) as error:  # Arrow hands on DuckDB's errors as OSError
        cause = str(error).partition("\n")[0]
        if pipeline.is_builtin and cause.startswith(_RAISED_BY_SQL):
            raise InputError(cause.removeprefix(_RAISED_BY_SQL)) from error
        if pipeline.is_builtin or getattr(error, "errno", None):
            raise
        if cause.startswith("Out of Memory"):
            cause += ". If it is no recursion without an end, raise --memory"
        raise ModelError(f"{path}: {cause}") from error


def casts_to_declared_types(columns: Iterable[Column]) -> str:
    """Return a select list that casts each column to its declared type, under its own name."""
    return ", ".join(
        f"{identifier(column.name)}::{column.type} as {identifier(column.name)}"
        for column in columns
    )


def read_in_parts(
    run: Run, table: Model, connection: Connection, source: str
) -> Iterator[pl.DataFrame]:
    """Select a table's own columns from the SQL `source`, and yield a frame for each part.

    There is always a first frame, which may be empty.
    """
    columns = ", ".join(
        f"{identifier(column.name)}::{column_types.stand_in(connection.sqltype(column.type))} "
        f"as {identifier(column.name)}"
        for column in table.own_columns
    )
    key = ", ".join(identifier(name) for name in table.key if name != "run_id")
    order_by = f" order by {key}" if key and table.in_key_order else ""
    # A part is in memory several times over while it is written.
    rows_that_fit = run.memory // (128 * len(table.columns))
    part_rows = min(max(rows_that_fit, 2048), _PART_ROWS)
    query = f"select {columns} from {source}{order_by}"
    reader: Any = connection.sql(query).to_arrow_reader(part_rows)
    frames = map(pl.DataFrame, reader)
    yield next(frames, pl.DataFrame(schema=parquet.types(table)))
    yield from frames


def rows_in_parts(run: Run, name: str, views: Views, where: str = "true") -> Iterator[pl.DataFrame]:
    """Return the rows of a table's view that meet `where`, as a frame for each part."""
    table = run.pipeline.tables[name]
    views.provide([name])
    return read_in_parts(run, table, views.connection, f"{table.sql_name} where {where}")


def resolve_count(run: Run, given: str, path: str) -> int | None:
    """Return the count that a file gives as a number or as an option's name.

    It is None if that option is null.
    """
    count = int(given) if given.isdecimal() else run.tables.parameters[given]
    if count is not None and count < 0:
        raise ModelError(f"{path}: the option {given} must be from 0 up, and is {count}")
    return None if count is None else int(count)


@dataclass
class TableQuery:
    """Makes all that one table's query reads: views, macros, and the working tables of its loop."""

    run: Run
    table: Model
    views: Views
    taken: Counter[str] = field(default_factory=Counter)  # how often each step was taken
    log: LoopLog = field(default_factory=LoopLog)

    @property
    def connection(self) -> Connection:
        return self.views.connection

    def _report_progress(self, step: LoopStep, rounds: tuple[int, ...]) -> None:
        checkpoint()
        in_words = "".join(f", round {number}" for number in rounds)
        self.run.tell(f"{self.table.name}{in_words}", f"{step.path}{in_words}")

    def _repeat(self, step: LoopStep, rounds: tuple[int, ...]) -> None:
        """Take a step's body until its query has no rows, or as many times as it says."""
        times = resolve_count(self.run, step.times, step.path) if step.times else None
        if times is None and step.query is None:
            raise ModelError(f"{step.path}: times: the option {step.times} needs a value")
        number = 1
        while times is None or number <= times:
            self._report_progress(step, (*rounds, number))
            any_row = f"from ({step.query}\n) limit 1"
            if step.query and not self.connection.execute(any_row).fetchall():
                return
            loops.start_round(self.connection, step, number)
            self.follow(step.body, (*rounds, number))
            number += 1

    def _fill(self, step: LoopStep, is_repeated: bool) -> None:
        """Fill a step's working table, and under `--debug` log its rows and seconds."""
        self.taken[f"{self.table.name}/{step.name}"] += 1
        if not self.run.debug:
            loops.fill(self.connection, step)
            return
        rows_before = self._count_rows(step) if step.adds else 0
        started = time.perf_counter()
        loops.fill(self.connection, step)
        seconds = time.perf_counter() - started
        self.log.add(step, is_repeated, self._count_rows(step) - rows_before, seconds)

    def _count_rows(self, step: LoopStep) -> int:
        return len(self.connection.sql(f"from temp.{identifier(str(step.fills))}"))

    def follow(self, steps: Iterable[LoopStep], rounds: tuple[int, ...] = ()) -> None:
        """Take some steps of a loop, in order.

        `rounds` has the current round of each loop around them, from the outermost.
        """
        for step in steps:
            with naming_file_in_errors(self.run.pipeline, step.path):
                if step.fills:
                    self._report_progress(step, rounds)
                    self._fill(step, is_repeated=bool(rounds))
                else:
                    self._repeat(step, rounds)

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """Make the views and run the loop, so that the query can be run inside this block."""
        table = self.table
        self.views.provide([*table.reads, *table.calls], table.macros)
        self.follow(table.loop)
        if table.loop:
            self.run.tell(table.name, table.path)
        yield
        loops.drop_working_tables(self.connection, table.loop)

    def save_for_debugging(self) -> None:
        """Save the loop's log and working tables, if the run is under `--debug`."""
        if self.run.debug and self.table.loop:
            self.log.save(self.run, self.table, self.connection)


def _write_by_query(run: Run, table: Model) -> ManifestUpdate:
    with ExitStack() as after_an_error, views_of([run], stamped=table.sees_stamp) as views:
        query = TableQuery(run, table, views)
        # After an error, save outside the block of `views_of`, where a timeout would interrupt it.
        after_an_error.callback(query.save_for_debugging)
        with query.prepared():
            parts = read_in_parts(run, table, views.connection, f"({table.query}\n)")
            run.write_parts(table.name, parts)
            query.save_for_debugging()
        after_an_error.pop_all()
    return ManifestUpdate(work=dict(query.taken))


def write_table(run: Run, table: Model) -> ManifestUpdate | None:
    """Write a table by its query and any loop, or else by its view."""
    with naming_file_in_errors(run.pipeline, table.path):
        if table.is_for_one_run and not run.published:
            return _write_by_query(run, table)
        with views_of([run]) as views:
            run.write_parts(table.name, rows_in_parts(run, table.name, views))
        return None
