"""A published run's table, a piece at a time: from its parts, by its twin, or by its SQL."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from gridlake import budget, machine
from gridlake.db.connection import new_connection
from gridlake.errors import UsageError, unknown
from gridlake.graph import builtin
from gridlake.graph.model import STAMP, Model
from gridlake.lake import parquet, scratch, views
from gridlake.lake.integrity import sound_run
from gridlake.lake.manifest import Manifest
from gridlake.lake.parquet import Columns
from gridlake.lake.run_views import RunViews
from gridlake.lake.store import Lake
from gridlake.threads import checkpoint, in_threads, interruptible, on_interrupt
from gridlake.transforms.bands import evenly
from gridlake.twins import twin_of
from gridlake.twins.twin import BAND_CELLS, StoredTables, ViewTwin

_ROWS = 1 << 20


def twinned_inputs(table: Model, run: Manifest) -> set[Model]:
    """The tables with twins that a table's query reads, where the run has not stored them."""
    found = set()
    for each in (builtin.all_tables()[name] for name in table.reads):
        if each.name not in run.tables:
            found |= {each} if twin_of(each) else twinned_inputs(each, run)
    return found


@dataclass(frozen=True)
class RunReader:
    lake: Lake
    run: Manifest
    memory: int  # bytes for data

    def _parts(self) -> dict[str, list[str]]:
        return {name: self.lake.parts(self.run, name) for name in self.run.tables}

    def _by_twin(self, twin: ViewTwin) -> Iterator[Columns]:
        tables, threads = StoredTables(self._parts()), machine.cores()
        rows, width = twin.shape(tables)
        # Each thread has a band in hand, and one or two that wait to be taken.
        cells = min(BAND_CELLS, self.memory // (2 * threads) // twin.bytes_per_cell)
        cut = evenly(rows, max(1, cells // width))
        with tempfile.TemporaryDirectory() as folder:
            left_open = []
            for settled, rest in in_threads(partial(twin.band, tables), cut, threads):
                yield settled
                if twin.rest:
                    left_open.append(scratch.save(rest, Path(folder)))
            if twin.rest:
                yield from twin.rest(tables, scratch.SavedList(left_open))

    def _by_query(self, table: Model) -> Iterator[Columns]:
        parts = self._parts()
        with (
            tempfile.TemporaryDirectory() as folder,
            new_connection(memory_limit=budget.sql_limit(self.memory)) as connection,
            on_interrupt(connection.interrupt),
        ):
            for each in twinned_inputs(table, self.run):
                pieces = ((self.run.stamp, piece) for piece in self.pieces(each))
                parquet.write_pieces(each, pieces, path := Path(folder, each.name), {})
                parts[each.name] = [str(path)]
            run_views = RunViews(
                connection, self.run.pipeline, self.run.stamp, lambda name: parts.get(name, [])
            )
            stored = parts.get(table.name)
            query = views.over_parts(table, stored) if stored else run_views.computed(table)
            yield pl.DataFrame(connection.sql(query))

    def pieces(self, table: Model) -> Iterator[Columns]:
        parts = self.lake.parts(self.run, table.name)
        if parts and not views.columns_to_cast(table):
            for piece in parquet.batches(parts, [each.name for each in table.own_columns], _ROWS):
                checkpoint()
                yield piece
        elif not parts and (twin := twin_of(table)):
            yield from self._by_twin(twin)
        else:
            yield from self._by_query(table)


def read_table(folder: Path, name: str) -> pl.LazyFrame:
    """A table of the run that is published in `folder`."""
    lake, pipeline = Lake.open(folder.parent.parent), folder.parent.name
    tables = builtin.tables(pipeline)
    if (table := tables.get(name.removeprefix(f"{pipeline}."))) is None:
        raise UsageError(unknown("table", name, list(tables)))
    run = sound_run(lake, pipeline, folder.name)
    if (parts := lake.parts(run, table.name)) and not views.columns_to_cast(table):
        return parquet.scan(parts)
    reader, types = RunReader(lake, run, budget.for_data(None)), parquet.types(table)
    stamp = [pl.lit(text).alias(column.name) for column, text in zip(STAMP, run.stamp, strict=True)]
    own = [pl.col(each.name).cast(types[each.name]) for each in table.own_columns]
    pieces = interruptible(lambda: list(reader.pieces(table)))
    rows = pl.concat([pl.DataFrame(piece).lazy().select(*stamp, *own) for piece in pieces])
    return rows.sort(table.key) if twin_of(table) else rows
