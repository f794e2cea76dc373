"""Answering a query from only the runs that it needs, each by the quickest route.

A view in the catalog is one query over all runs, and DuckDB cannot take every filter to the bottom
of that. So the query is run, as it was written, in a database whose views of the same names hold
fewer runs. `references.py` has the rule for which those are. In any doubt the catalog answers.

A large run's rows come from the table's twin, unless the query wants only a corner of them. The
others come from the table's SQL or its parts.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import duckdb

from gridlake.base import parser, syntax
from gridlake.base.connection import Connection, Relation, use_schema
from gridlake.base.errors import QueryError
from gridlake.base.progress import QueryProgress
from gridlake.base.syntax import Node
from gridlake.base.text import identifier
from gridlake.engine.references import references_in
from gridlake.lake import contents, views
from gridlake.lake.index import MANY_RUNS
from gridlake.lake.records import RunHeader, Stamp
from gridlake.lake.snapshot import Snapshot
from gridlake.spec import builtin, lineage
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, Pipeline

Deliver = Callable[[Relation], None]

_FRONT = "internal_front"  # the database that the query runs in
_FEW_RUNS = 8
# The cells from which a twin is worth its start. The SQL of an optional table is far slower.
_LARGE, _LARGE_IF_OPTIONAL = 400_000, 10_000
_CORNER = 1 / 16  # of a run's rows, columns, boards or regions
_TEMPORARY_TABLE = re.compile(r"create (or replace )?temp(orary)? table ")


def _has_twin(pipeline: Pipeline, table: Model) -> bool:
    """Whether a view, or one that it reads, has a twin."""
    reads = lineage.upstream(pipeline.by_full_name, [table])
    return any(not read.stored and builtin.has_module(pipeline, read.name) for read in reads)


def _is_a_model(table: Model) -> bool:
    return table.schema == PROJECT_SCHEMA


def _runs_of(snapshot: Snapshot, table: Model) -> list[RunHeader]:
    return [run for run in snapshot.current if run.pipeline == table.schema]


def _is_worth_routing(snapshot: Snapshot, table: Model) -> bool:
    """Whether a table may be quicker here than in the catalog.

    That does as well for the parts of a few runs, and has its own copy of the summaries.
    """
    if table.schema not in snapshot.pipelines or table.name == "summary":
        return False
    runs = _runs_of(snapshot, table)
    if any(run.has_failed for run in runs):
        return False  # only the catalog knows which tables `--debug` could not keep
    if len(runs) >= MANY_RUNS:
        return True
    if all(snapshot.lake.files(run).selection(table) for run in runs):
        return False
    return len(runs) > 1 or _has_twin(snapshot.pipelines[table.schema], table)


def _may_redefine_a_name(text: str) -> bool:
    """Whether a statement makes or drops something, other than making a temporary table."""
    tokens = [token.lower() for token in parser.without_comments(text)]
    return bool({"create", "drop"} & set(tokens)) and not _TEMPORARY_TABLE.match(" ".join(tokens))


@dataclass
class _Needs:
    """The tables that a query reads, itself or through view models, and the runs that it needs."""

    connection: Connection
    snapshot: Snapshot
    tables: dict[str, Model] = field(default_factory=dict)  # by full name
    # By a table's full name: the runs that each reference can see, and its conditions on them.
    _filters: dict[str, list[tuple[Snapshot, list[Node]]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _followed: set[tuple[str, bool]] = field(default_factory=set)

    def add(self, text: str, model: Model | None = None, needs_rows: bool = True) -> bool:
        """Take in a query, which may be a model's. Gives False if only the catalog may answer."""
        [statement] = syntax.statements(self.connection, text)
        if (references := references_in(statement)) is None:
            return False
        known = {name.lower(): table for name, table in self.snapshot.tables().items()}
        if model:  # in which a bare name means a model first
            reads = (known.get(name.lower()) for name in model.reads)
            known |= {read.name.lower(): read for read in reads if read and _is_a_model(read)}
        visible = self.snapshot.for_models if model else self.snapshot
        shown = self.snapshot.user_pipelines
        if any(shown.get(name) != own for name, own in visible.user_pipelines.items()):
            return False  # the model sees a pipeline by another definition than the query does
        for reference in references:
            if not (table := known.get(reference.table.removeprefix(f"{LAKE_SCHEMA}."))):
                return False
            name, is_read = table.full_name, needs_rows and reference.needs_rows
            self.tables[name] = table
            if is_read:
                self._filters[name].append((visible, reference.conditions))
            is_a_view_model = _is_a_model(table) and not self.snapshot.models[name].part
            if is_a_view_model and (name, is_read) not in self._followed:
                self._followed.add((name, is_read))
                if not (table.query and self.add(table.query, table, is_read)):
                    return False
        return True

    def _passing(self, runs: list[RunHeader], conditions: list[Node]) -> set[str]:
        """The ids of the runs that meet all the conditions."""
        all_ids = {run.run_id for run in runs}
        if not (runs and conditions):
            return all_ids
        stamps = contents.rows_of_text(Stamp._fields, [run.stamp for run in runs])
        try:
            terms = (syntax.expression_as_sql(self.connection, term) for term in conditions)
            passing = f"select run_id from ({stamps}) where ({') and ('.join(terms)})"
            return {run_id for (run_id,) in self.connection.execute(passing).fetchall()}
        except duckdb.InterruptException:
            raise
        except duckdb.Error:  # a condition may fail for a run that the query never comes to
            return all_ids

    def runs(self, table: Model) -> list[RunHeader]:
        """The runs that any of a table's references needs, in the catalog's order."""
        needed: set[str] = set()
        for visible, conditions in self._filters[table.full_name]:
            needed |= self._passing(_runs_of(visible, table), conditions)
        return [run for run in self.snapshot.current if run.run_id in needed]


class Router:
    """For a connection that shows a lake. What twins have computed is kept until it is closed."""

    def __init__(self, connection: Connection, memory: int) -> None:
        self.connection, self.memory = connection, memory
        self._computed: dict[tuple[str, str], list[str]] = {}  # parts, by table and run
        self._scratch = ExitStack()
        # A user's view or macro may read any table, and may take the name of one or of a function.
        self._has_own_definitions = False

    def close(self) -> None:
        self._scratch.close()

    def parts(
        self, snapshot: Snapshot, run: RunHeader, table: Model, told: QueryProgress
    ) -> list[str]:
        """Parquet files with a run's rows of a table, which its twin computes."""
        from gridlake.engine.stored_runs import parts_of  # imports the engines

        def on_step(name: str, share: float) -> None:
            told.step = f"{run.input}: {name}", share

        if (key := (table.full_name, run.run_id)) not in self._computed:
            pipeline, files = snapshot.pipelines[run.pipeline], snapshot.lake.files(run)
            computing = parts_of(pipeline, files, table, self.memory, on_step)
            self._computed[key] = self._scratch.enter_context(computing)
            told.step = None
        return self._computed[key]

    @contextmanager
    def _routed(self, snapshot: Snapshot, text: str, told: QueryProgress) -> Iterator[None]:
        """For the block, the connection's database is the one in which to run a statement."""
        query = None
        try:
            query = parser.parse(self.connection, text)
        except QueryError:  # it is no SELECT
            self._has_own_definitions |= _may_redefine_a_name(text)
        needs = _Needs(self.connection, snapshot)
        with ExitStack() as stack:
            if query and not self._has_own_definitions and needs.add(text):
                _Front(self, snapshot, query, told, stack).show(needs)
            yield

    def answer(self, snapshot: Snapshot, text: str, deliver: Deliver, told: QueryProgress) -> None:
        """Run one statement, and hand its rows to `deliver` if it gives any."""
        with self._routed(snapshot, text, told):
            if (rows := self.connection.sql(text)) is not None:
                deliver(rows)


@dataclass
class _Front:
    """The database that stands in front of the catalog for one query."""

    router: Router
    snapshot: Snapshot
    query: parser.Query
    told: QueryProgress
    stack: ExitStack  # puts the connection back as it was

    def _execute(self, statements: str) -> Connection:
        return self.router.connection.execute(statements)

    def _new_database(self, name: str) -> None:
        self._execute(f"attach ':memory:' as {name}; use {name}; create schema internal")
        self.stack.callback(self._execute, f"use lake; detach {name}")

    def _is_a_corner(self, sizes: Mapping[str, float]) -> bool:
        return any(
            min(most, sizes[column]) - least < _CORNER * sizes[column]
            for column, (least, most) in self.query.bounds.items()
            if column in sizes
        )

    def _quicker_by_twin(self, table: Model, runs: list[RunHeader]) -> set[str]:
        """The ids of those of some runs for which a table's twin is quicker than its SQL."""
        pipeline = self.snapshot.pipelines[table.schema]
        if not _has_twin(pipeline, table):
            return set()
        parameters, files = pipeline.tables["parameters"], map(self.snapshot.lake.files, runs)
        parts = [run.parts[parameters.name][0] for run in files if not run.selection(table)]
        if not parts:
            return set()
        shape = "run_id, columns('^(height|width|boards)$')"
        rows = self._execute(views.over_parts(parameters, parts, shape))
        names, chosen = [name for name, *_ in rows.description[1:]], set()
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
            if is_quicker:
                chosen.add(run_id)
        return chosen

    def _by_sql(self, table: Model, runs: list[RunHeader]) -> str:
        """A query for a table's view over some runs, which is made in a database of their own."""
        if len(runs) == len(_runs_of(self.snapshot, table)) >= _FEW_RUNS:
            return f"from lake.{table.sql_name}"
        self._new_database(database := f"internal_{os.urandom(8).hex()}")
        connection, pipeline = self.router.connection, self.snapshot.pipelines[table.schema]
        use_schema(connection, pipeline.name)
        files = [self.snapshot.lake.files(run) for run in runs]
        views.Views(connection, pipeline, files).provide([table.name])
        rows = table.sql_name
        if table.optional and len(runs) < _FEW_RUNS:
            # Its query takes longer to bind than to run, and a view would be bound three times.
            self._execute(f"create table internal.computed as from {rows}")
            rows = "internal.computed"
        self._execute(f"use {_FRONT}")
        return f"from {database}.{rows}"

    def _rows(self, table: Model, runs: list[RunHeader]) -> str:
        """A query for a table's rows in some runs."""
        by_twin = self._quicker_by_twin(table, runs)
        selects = [
            views.over_parts(table, self.router.parts(self.snapshot, run, table, self.told))
            for run in runs
            if run.run_id in by_twin
        ]
        if others := [run for run in runs if run.run_id not in by_twin]:
            selects.append(self._by_sql(table, others))
        return views.in_order(table, "\nunion all\n".join(selects) or table.no_rows())

    def show(self, needs: _Needs) -> None:
        """Make this the connection's database, unless the catalog had better answer."""
        connection, tables = self.router.connection, needs.tables.values()
        routed = [table for table in tables if _is_worth_routing(self.snapshot, table)]
        if not routed:
            return
        self._new_database(_FRONT)
        for schema in {table.schema for table in tables}:
            self._execute(f"create schema if not exists {identifier(schema)}")
        for table in tables:
            if _is_a_model(table):
                part = self.snapshot.models[table.full_name].part
                rows = contents.model_rows(connection, self.snapshot, table, part)
            else:
                rows = table.no_rows() if table in routed else f"from lake.{table.sql_name}"
            self._execute(views.create(table, rows, bind=False))
        try:
            connection.sql(self.query.text)  # which only binds it, before any rows are computed
        except (duckdb.CatalogException, duckdb.BinderException):
            # It may name what only the catalog has. If it is wrong, the catalog says why.
            self.stack.close()
            return
        for table in routed:
            self._execute(views.create(table, self._rows(table, needs.runs(table)), bind=False))
