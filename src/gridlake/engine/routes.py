"""Answering a query from only the runs that it needs, each by the quickest route.

A view in the catalog is one query over all runs, and DuckDB cannot take every filter to the bottom
of that. So the query is first shown tables in which each run is only a *gate*: a row of its
run_id, job and input, which fails with that run's id as soon as anything more is asked of it.
DuckDB's own filters and joins then decide which gates are reached. Those runs get their rows in
place of their gates, and the query is tried again. Once it reaches no gate, its result is that
which the catalog's views would give.

A large run's rows come from the table's twin, unless the query wants only a corner of them. The
others come from the table's SQL or its parts, over just the runs that were reached.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import duckdb

from gridlake.base import parser
from gridlake.base.connection import Connection, Relation, use_schema
from gridlake.base.errors import QueryError
from gridlake.base.progress import QueryProgress
from gridlake.base.text import identifier, literal
from gridlake.lake import catalog, views
from gridlake.lake.index import MANY_RUNS
from gridlake.lake.records import RunHead, Stamp
from gridlake.lake.snapshot import Snapshot
from gridlake.spec import builtin, lineage
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, Pipeline

Deliver = Callable[[Relation, bool], None]
"""Takes a query's rows, and whether this try is the last. Any other may yet fail at a gate."""

_FRONT = "internal_front"  # the database of the tables with gates
_MOST_TRIES = 8  # for one table, after which it gets all the runs that have no twin to wait for
# The cells from which a twin is worth its start. The SQL of an optional table is far slower.
_LARGE, _LARGE_IF_OPTIONAL = 400_000, 10_000
_CORNER = 1 / 16  # of a run's rows, columns, boards or regions


@dataclass
class _Gated:
    """One table of a pipeline. Each of its runs is behind a gate, or waiting, or shown."""

    pipeline: Pipeline
    table: Model
    runs: dict[str, RunHead]  # by id
    has_twin: bool
    reached: set[str] = field(default_factory=set)
    shown: set[str] = field(default_factory=set)
    rows: list[str] = field(default_factory=list)  # queries for those of the shown runs


def _has_twin(pipeline: Pipeline, table: Model) -> bool:
    """Whether a view, or one that it reads, has a twin."""
    reads = lineage.upstream(pipeline.by_full_name, [table])
    return any(not each.stored and builtin.has_python(each.schema, each.name) for each in reads)


def _named(snapshot: Snapshot, names: Iterable[str]) -> list[Model]:
    """Some tables, and those that the unstored models among them read."""
    known = {name.lower(): table for name, table in snapshot.tables().items()}
    found: dict[str, Model] = {}
    waiting = [name.removeprefix(f"{LAKE_SCHEMA}.") for name in names]
    while waiting:
        if (table := known.get(waiting.pop().lower())) and table.full_name not in found:
            found[table.full_name] = table
            if table.schema == PROJECT_SCHEMA and not snapshot.models[table.full_name].part:
                waiting += table.reads
    return list(found.values())


def _worth_gates(snapshot: Snapshot, tables: list[Model]) -> Iterator[_Gated]:
    """The catalog does as well for the parts of a few runs, and has its own copy of summaries."""
    for table in tables:
        if (pipeline := snapshot.pipelines.get(table.schema)) and table.name != "summary":
            runs = {run.run_id: run for run in snapshot.current if run.pipeline == pipeline.name}
            has_twin = _has_twin(pipeline, table)
            if len(runs) < MANY_RUNS:
                is_stored = all(snapshot.lake.files(run).selection(table) for run in runs.values())
                if is_stored or (len(runs) == 1 and not has_twin):
                    continue
            yield _Gated(pipeline, table, runs, has_twin)


class Router:
    """For a connection that shows a lake. What twins have computed is kept until it is closed."""

    def __init__(self, connection: Connection, memory: int) -> None:
        self.connection, self.memory = connection, memory
        self._computed: dict[tuple[str, str], list[str]] = {}  # parts, by table and run
        self._scratch = ExitStack()

    def close(self) -> None:
        self._scratch.close()

    def parts(
        self, snapshot: Snapshot, run: RunHead, table: Model, told: QueryProgress
    ) -> list[str]:
        from gridlake.engine.published import parts_of  # imports the engines

        def on_step(name: str, share: float) -> None:
            told.step = f"{run.input}: {name}", share

        if (key := (table.full_name, run.run_id)) not in self._computed:
            pipeline, files = snapshot.pipelines[run.pipeline], snapshot.lake.files(run)
            computing = parts_of(pipeline, files, table, self.memory, on_step)
            self._computed[key] = self._scratch.enter_context(computing)
            told.step = None
        return self._computed[key]

    def answer(self, snapshot: Snapshot, text: str, deliver: Deliver, told: QueryProgress) -> None:
        """Run one statement. `deliver` may be called several times, and the last call counts."""
        query = None
        with suppress(QueryError):  # it is no SELECT
            query = parser.parse(self.connection, text)
        tables = _named(snapshot, query.tables if query else ())
        if query and (gated := list(_worth_gates(snapshot, tables))):
            # It may name what only the catalog has. If it is wrong, that says why.
            with suppress(duckdb.CatalogException, duckdb.BinderException), ExitStack() as stack:
                _Answering(self, snapshot, query, gated, told, stack).run(tables, deliver)
                return
        if (rows := self.connection.sql(text)) is not None:
            deliver(rows, True)


@dataclass
class _Answering:
    router: Router
    snapshot: Snapshot
    query: parser.Query
    gated: list[_Gated]
    told: QueryProgress
    stack: ExitStack  # puts the connection back as it was
    mark: str = field(default_factory=lambda: os.urandom(8).hex())  # of a gate's error

    def _execute(self, statements: str) -> Connection:
        return self.router.connection.execute(statements)

    def _new_database(self, name: str) -> None:
        self._execute(f"attach ':memory:' as {name}; use {name}; create schema internal")
        self.stack.callback(self._execute, f"use lake; detach {name}")

    def _show(self, number: int) -> None:
        each = self.gated[number]
        selects, table = list(each.rows), each.table
        if len(each.reached) < len(each.runs):
            kinds = ", ".join(f"{identifier(own.name)} {own.type}" for own in table.own_columns)
            failing = f"('{self.mark} {number} ' || run_id)::struct({kinds})[]"
            gates = f"select *, unnest({failing}) as own from internal.gates_{number}"
            selects.insert(0, f"select {', '.join(Stamp._fields)}, own.* from ({gates})")
            # A join filters only its larger side by the other. This has no rows, but seems vast.
            nothing = f"select null from internal.gates_{number} where run_id = job"
            nulls = table.no_rows().removesuffix(" where false")
            selects.append(f"{nulls} from range(1000000000), ({nothing})")
        rows = "\nunion all\n".join(selects) or table.no_rows()
        self._execute(views.create(table, views.in_order(table, rows), bind=False))

    def _set_up(self, tables: list[Model]) -> None:
        self._new_database(_FRONT)
        for table in tables:
            self._execute(f"create schema if not exists {identifier(table.schema)}")
        for table in tables:
            rows = f"from lake.{table.sql_name}"
            if table.schema == PROJECT_SCHEMA:
                part = self.snapshot.models[table.full_name].part
                rows = catalog.model_rows(self.router.connection, self.snapshot, table, part)
            self._execute(views.create(table, rows, bind=False))
        for number, each in enumerate(self.gated):
            stamps = catalog.rows_of_text(Stamp._fields, [run.stamp for run in each.runs.values()])
            self._execute(f"create table internal.gates_{number} as {stamps}")
            self._show(number)

    def _is_a_corner(self, sizes: Mapping[str, float]) -> bool:
        return any(
            min(most, sizes[column]) - least < _CORNER * sizes[column]
            for column, (least, most) in self.query.bounds.items()
            if column in sizes
        )

    def _by_twin(self, each: _Gated, ids: Iterable[str]) -> list[str]:
        """Which of some runs are quicker by the twin."""
        table, parameters = each.table, each.pipeline.tables["parameters"]
        runs = [self.snapshot.lake.files(each.runs[run_id]) for run_id in ids if each.has_twin]
        parts = [run.parts[parameters.name][0] for run in runs if not run.selection(table)]
        if not parts:
            return []
        shape = "run_id, columns('^(height|width|boards)$')"
        rows = self._execute(views.over_parts(parameters, parts, shape))
        names, chosen = [name for name, *_ in rows.description[1:]], []
        for run_id, *counts in rows.fetchall():
            cells, shape_of = math.prod(counts), dict(zip(names, counts, strict=True))
            if "boards" in shape_of:
                sizes = {"board": shape_of["boards"]}
            else:
                sizes = {"row": shape_of["height"], "col": shape_of["width"], "region": cells / 100}
            if table.optional:  # these take all of a run's cells, whichever rows are wanted
                is_quicker = cells > _LARGE_IF_OPTIONAL
            else:
                is_quicker = cells > _LARGE and not self._is_a_corner(sizes)
            chosen += [run_id] if is_quicker else []
        return chosen

    def _open_gate(self, number: int, run_id: str) -> None:
        each = self.gated[number]
        each.reached.add(run_id)
        if len(each.reached) == _MOST_TRIES:
            each.reached |= each.runs.keys() - set(self._by_twin(each, each.runs))
        opened = f"select unnest(string_split({literal(' '.join(each.reached))}, ' '))"
        self._execute(f"delete from internal.gates_{number} where run_id in ({opened})")

    def _by_sql(self, each: _Gated, ids: list[str]) -> str:
        """The table's view over some runs, in a database of their own."""
        if len(ids) == len(each.runs) >= _MOST_TRIES:
            return f"from lake.{each.table.sql_name}"
        self._new_database(database := f"internal_{os.urandom(8).hex()}")
        runs = [self.snapshot.lake.files(each.runs[run_id]) for run_id in ids]
        use_schema(self.router.connection, each.pipeline.name)
        views.Views(self.router.connection, each.pipeline, runs).provide([each.table.name])
        rows = each.table.sql_name
        if each.table.optional and len(ids) < _MOST_TRIES:
            # Its query takes longer to bind than to run, and a view would be bound three times.
            self._execute(f"create table internal.computed as from {rows}")
            rows = "internal.computed"
        self._execute(f"use {_FRONT}")
        return f"from {database}.{rows}"

    def _show_the_reached(self) -> None:
        for number, each in enumerate(self.gated):
            waiting = sorted(each.reached - each.shown)
            by_twin = self._by_twin(each, waiting)
            for run_id in by_twin:
                parts = self.router.parts(self.snapshot, each.runs[run_id], each.table, self.told)
                each.rows.append(views.over_parts(each.table, parts))
            if by_sql := sorted(set(waiting).difference(by_twin)):
                each.rows.append(self._by_sql(each, by_sql))
            each.shown |= each.reached
            self._show(number)

    def _passes(self, work: Callable[[Relation], object]) -> bool:
        """Whether some work on the query's rows reaches no gate. One that it reaches is opened."""
        try:
            work(self.router.connection.sql(self.query.text))
        except Exception as error:  # of any kind, since Arrow and our writers hand it on
            if not (gate := re.search(rf"{self.mark} (\d+) ([\w-]+)", str(error))):
                raise
            self._open_gate(int(gate[1]), gate[2])
            return False
        return True

    @property
    def _has_gates(self) -> bool:
        return any(len(each.reached) < len(each.runs) for each in self.gated)

    def run(self, tables: list[Model], deliver: Deliver) -> None:
        self._set_up(tables)
        while not self._passes(lambda rows: deliver(rows, not self._has_gates)):
            # It is quickest to find the other gates now, while there are few rows behind them.
            with suppress(duckdb.Error):  # which may be for want of those rows
                while self._has_gates and not self._passes(lambda rows: rows.limit(1).fetchall()):
                    pass
            self._show_the_reached()
