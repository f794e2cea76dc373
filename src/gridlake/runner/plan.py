"""Which steps a run takes, and in which order.

The plan starts from the tables that the run must store, and works backwards. A table is written
by the step that declares it, or else by its view twin or query. That in turn waits for the steps
that write what it reads, and for those that give the values that it needs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from gridlake.errors import ModelError, UsageError, unknown
from gridlake.graph import builtin, comments
from gridlake.graph.model import Model
from gridlake.options.declaring import Options
from gridlake.options.settings import Settings
from gridlake.runner.pipeline import LOAD, Pipeline, Step
from gridlake.twins import twin_of
from gridlake.twins.twin import ViewTwin


@dataclass(frozen=True)
class Node:
    name: str
    step: Step | None  # None for the view twin or the query of the table `name`
    writes: tuple[str, ...]
    after: tuple[str, ...]  # the names of the nodes that it waits for


def requested_tables(pipeline: Pipeline, options: Options, settings: Settings) -> set[str]:
    """The tables that the options call for, and those that `--store` names."""
    tables = builtin.tables(pipeline.name)
    names = {name.removeprefix(f"{pipeline.name}.") for name in settings.store}
    if wrong := names - tables.keys():
        raise UsageError(f"store: {unknown('table', min(wrong), sorted(tables))}")
    return names | set(pipeline.stores(options))


def view_twin(table: Model, settings: Settings) -> ViewTwin | None:
    return twin_of(table) if settings.engine == "polars" else None


class _Planner:
    def __init__(self, pipeline: Pipeline, options: Options, settings: Settings) -> None:
        self.pipeline = pipeline.name
        self.settings = settings
        self.tables = builtin.tables(pipeline.name)
        self.stored = {name for name, table in self.tables.items() if table.stored}
        self.stored |= requested_tables(pipeline, options, settings)
        self.steps = {
            step.name: step for step in pipeline.steps if step.engine in (None, settings.engine)
        }
        self.writer = {table: step.name for step in self.steps.values() for table in step.writes}

    def writers(self, tables: Iterable[str]) -> Iterator[str]:
        """The nodes that write some tables. For a view, those that write what it reads."""
        for name in sorted(each.removeprefix(f"{self.pipeline}.") for each in tables):
            if name not in self.tables:
                raise ModelError(f"{self.pipeline}: {unknown('table', name, sorted(self.tables))}")
            table = self.tables[name]
            if name not in self.stored:
                yield from self.writers(table.reads)
            elif name in self.writer:
                yield self.writer[name]
            elif table.query is None:
                raise ModelError(f"{table.path}: it has no query, and no step writes it")
            elif name in self.steps:
                raise ModelError(f"{table.path}: a step that does not write it has its name")
            else:
                yield name

    def node(self, name: str) -> Node:
        if (step := self.steps.get(name)) is None:
            definition = view_twin(self.tables[name], self.settings) or self.tables[name]
            writes, after = [name], list(self.writers(definition.reads))
        else:
            needs = set(step.needs.values())
            givers = [other.name for other in self.steps.values() if needs & set(other.gives)]
            writes = [table for table in step.writes if table in self.stored]
            after = [*givers, *self.writers(step.reads)]
        return Node(name, step, tuple(writes), tuple(dict.fromkeys(after)))


def plan(pipeline: Pipeline, options: Options, settings: Settings) -> dict[str, Node]:
    """The nodes by name, each after those that it waits for."""
    for file, broken in builtin.broken().items():
        if file.schema == pipeline.name and comments.header(file.text).stored:
            raise broken
    planner = _Planner(pipeline, options, settings)
    nodes: dict[str, Node] = {}
    wanted = list(planner.writers(planner.stored))
    while wanted:
        if (name := wanted.pop(0)) not in nodes:
            nodes[name] = planner.node(name)
            wanted += nodes[name].after
    if LOAD not in nodes or nodes[LOAD].after:
        raise ModelError(f"{pipeline.name}: it needs a step named {LOAD} that waits for no other")
    try:
        order = TopologicalSorter({name: node.after for name, node in nodes.items()}).static_order()
        return {name: nodes[name] for name in order}
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise ModelError(f"{pipeline.name}: its steps wait for each other: {cycle}") from error
