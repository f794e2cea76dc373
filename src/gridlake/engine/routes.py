"""Answering a query from only the runs that it needs, each by the quickest route.

A view in the catalog is one query over all runs, and DuckDB cannot take every filter to the bottom
of that. So the query is run, as it was written, in a *front database*, whose views of the same
names hold fewer runs. `references.py` has the rule for which those are. In any doubt the catalog
answers.

A large run's rows come from the table's *twin*, which is Python that gives the same rows as its
SQL, unless the query wants only a small *corner* of them. The others come from the table's SQL or
its parts.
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
_TWIN_CELLS = (
    400_000  # the number of cells above which a twin is worth the time that it takes to start
)
_TWIN_CELLS_IF_OPTIONAL = 10_000  # the SQL of an optional table is far slower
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
    """Whether a table may be quicker in a front database than in the catalog.

    The catalog does as well for the parts of a few runs, and has its own copy of the summaries.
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
class _QueryNeeds:
    """The tables that a query reads, itself or through view models, and the runs that it needs."""

    connection: Connection
    snapshot: Snapshot
    tables: dict[str, Model] = field(default_factory=dict)  # by full name
    # By a table's full name: the runs that each reference can see, and its conditions on them.
    _filters: dict[str, list[tuple[Snapshot, list[Node]]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # The view models whose queries were added, each with whether its rows are read.
    _followed: set[tuple[str, bool]] = field(default_factory=set)

    def _tables_by_name(self, model: Model | None) -> dict[str, Model]:
        """Return the tables that a query, or that of `model`, can name, by name in lower case."""
        tables = {name.lower(): table for name, table in self.snapshot.tables().items()}
        if model:  # in which a bare name means a model first
            reads = (tables.get(name.lower()) for name in model.reads)
            tables |= {read.name.lower(): read for read in reads if read and _is_a_model(read)}
        return tables

    def add(self, text: str, model: Model | None = None, needs_rows: bool = True) -> bool:
        """Add what a query or a model's query needs. Return False if the catalog must answer."""
        [statement] = syntax.statements(self.connection, text)
        references = references_in(statement)
        if references is None:
            return False
        known = self._tables_by_name(model)
        visible = self.snapshot.for_models if model else self.snapshot
        shown = self.snapshot.user_pipelines
        if any(shown.get(name) != pipeline for name, pipeline in visible.user_pipelines.items()):
            return False  # the model sees a pipeline by another definition than the query does
        for reference in references:
            table = known.get(reference.table.removeprefix(f"{LAKE_SCHEMA}."))
            if table is None:
                return False
            name = table.full_name
            is_read = needs_rows and reference.needs_rows
            self.tables[name] = table
            if is_read:
                self._filters[name].append((visible, reference.conditions))
            is_a_view_model = _is_a_model(table) and not self.snapshot.models[name].part
            if is_a_view_model and (name, is_read) not in self._followed:
                self._followed.add((name, is_read))
                if not (table.query and self.add(table.query, table, is_read)):
                    return False
        return True

    def _ids_meeting(self, runs: list[RunHeader], conditions: list[Node]) -> set[str]:
        """Return the ids of the runs that meet all the conditions."""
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
        """Return the runs that any of a table's references needs, in the catalog's order."""
        needed: set[str] = set()
        for visible, conditions in self._filters[table.full_name]:
            needed |= self._ids_meeting(_runs_of(visible, table), conditions)
        return [run for run in self.snapshot.current if run.run_id in needed]


class Router:
    """Runs statements on a connection that shows a lake, each by its quickest route.

    What twins have computed is kept until the router is closed.
    """

    def __init__(self, connection: Connection, memory: int) -> None:
        self.connection = connection
        self.memory = memory
        self._computed: dict[tuple[str, str], list[str]] = {}  # parts, by table and run
        self._scratch = ExitStack()
        # A user's view or macro may read any table, and may take the name of one or of a function.
        self._has_user_definitions = False

    def close(self) -> None:
        """Delete the files that twins have computed."""
        self._scratch.close()

    def parts(
        self, snapshot: Snapshot, run: RunHeader, table: Model, progress: QueryProgress
    ) -> list[str]:
        """Return Parquet files with a run's rows of a table, which its twin computes only once."""
        from gridlake.engine.stored_runs import parts_of  # imports the engines

        def on_step(name: str, share: float) -> None:
            progress.step = f"{run.input}: {name}", share

        key = (table.full_name, run.run_id)
        if key not in self._computed:
            pipeline = snapshot.pipelines[run.pipeline]
            files = snapshot.lake.files(run)
            computing = parts_of(pipeline, files, table, self.memory, on_step)
            self._computed[key] = self._scratch.enter_context(computing)
            progress.step = None
        return self._computed[key]

    @contextmanager
    def _routed(self, snapshot: Snapshot, text: str, progress: QueryProgress) -> Iterator[None]:
        """Switch the connection to a front database for the block, if that helps a statement."""
        query = None
        try:
            query = parser.parse(self.connection, text)
        except QueryError:  # it is no SELECT
            self._has_user_definitions |= _may_redefine_a_name(text)
        needs = _QueryNeeds(self.connection, snapshot)
        with ExitStack() as stack:
            if query and not self._has_user_definitions and needs.add(text):
                _FrontDatabase(self, snapshot, query, progress, stack).activate(needs)
            yield

    def answer(
        self, snapshot: Snapshot, text: str, deliver: Deliver, progress: QueryProgress
    ) -> None:
        """Run one statement, and hand its rows to `deliver` if it gives any."""
        with self._routed(snapshot, text, progress):
            rows = self.connection.sql(text)
            if rows is not None:
                deliver(rows)


@dataclass
class _FrontDatabase:
    """The database that stands in front of the catalog for one query."""

    router: Router
    snapshot: Snapshot
    query: parser.Query
    progress: QueryProgress
    stack: ExitStack  # puts the connection back as it was

    def _execute(self, statements: str) -> Connection:
        return self.router.connection.execute(statements)

    def _new_database(self, name: str) -> None:
        self._execute(f"attach ':memory:' as {name}; use {name}; create schema internal")
        self.stack.callback(self._execute, f"use lake; detach {name}")

    def _wants_only_a_corner(self, sizes: Mapping[str, float]) -> bool:
        """Whether the query bounds some column to a small share of its range in `sizes`."""
        return any(
            min(most, sizes[column]) - least < _CORNER * sizes[column]
            for column, (least, most) in self.query.bounds.items()
            if column in sizes
        )

    def _is_twin_quicker(self, table: Model, shape: Mapping[str, int]) -> bool:
        """Whether a table's twin is quicker than its SQL, for a run of the given shape."""
        cells = math.prod(shape.values())
        if table.optional:  # these take all of a run's cells, whichever rows are wanted
            return cells > _TWIN_CELLS_IF_OPTIONAL
        sizes: dict[str, float]
        if "boards" in shape:
            sizes = {"board": shape["boards"]}
        else:
            sizes = {"row": shape["height"], "col": shape["width"], "region": cells / 100}
        return cells > _TWIN_CELLS and not self._wants_only_a_corner(sizes)

    def _quicker_by_twin(self, table: Model, runs: list[RunHeader]) -> set[str]:
        """Return the ids of the runs for which a table's twin is quicker than its SQL."""
        pipeline = self.snapshot.pipelines[table.schema]
        if not _has_twin(pipeline, table):
            return set()
        parameters = pipeline.tables["parameters"]
        run_files = map(self.snapshot.lake.files, runs)
        parts = [
            files.parts[parameters.name][0] for files in run_files if not files.selection(table)
        ]
        if not parts:
            return set()
        columns = "run_id, columns('^(height|width|boards)$')"
        rows = self._execute(views.over_parts(parameters, parts, columns))
        dimensions = [name for name, *_ in rows.description[1:]]
        run_ids = set()
        for run_id, *counts in rows.fetchall():
            shape = dict(zip(dimensions, counts, strict=True))
            if self._is_twin_quicker(table, shape):
                run_ids.add(run_id)
        return run_ids

    def _query_by_sql(self, table: Model, runs: list[RunHeader]) -> str:
        """Return a query for a table's view over some runs, made in a database of their own."""
        if len(runs) == len(_runs_of(self.snapshot, table)) >= _FEW_RUNS:
            return f"from lake.{table.sql_name}"
        database = f"internal_{os.urandom(8).hex()}"
        self._new_database(database)
        connection = self.router.connection
        pipeline = self.snapshot.pipelines[table.schema]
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

    def _query_for_rows(self, table: Model, runs: list[RunHeader]) -> str:
        """Return a query for a table's rows in some runs, each by its twin or by SQL."""
        by_twin = self._quicker_by_twin(table, runs)
        selects = [
            views.over_parts(table, self.router.parts(self.snapshot, run, table, self.progress))
            for run in runs
            if run.run_id in by_twin
        ]
        if by_sql := [run for run in runs if run.run_id not in by_twin]:
            selects.append(self._query_by_sql(table, by_sql))
        query = "\nunion all\n".join(selects) if selects else table.no_rows()
        return views.in_order(table, query)

    def activate(self, needs: _QueryNeeds) -> None:
        """Make this the connection's database, unless the catalog had better answer."""
        connection = self.router.connection
        tables = needs.tables.values()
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
            elif table in routed:
                rows = table.no_rows()  # until the query is known to bind
            else:
                rows = f"from lake.{table.sql_name}"
            self._execute(views.create(table, rows, bind=False))
        try:
            connection.sql(self.query.text)  # which only binds it, before any rows are computed
        except (duckdb.CatalogException, duckdb.BinderException):
            # It may name what only the catalog has. If it is wrong, the catalog says why.
            self.stack.close()
            return
        for table in routed:
            rows = self._query_for_rows(table, needs.runs(table))
            self._execute(views.create(table, rows, bind=False))
