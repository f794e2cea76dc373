"""Which steps a run takes, in which order, and how one is taken.

A *node* is one piece of a run's work: a Python step (see run.py), or the writing of one table by
its query or its TABLE.py. A *plan* is a run's nodes in the order in which they are taken.

The plan starts from the tables that are wanted, and works backwards. A table is written by the step
that declares it, or else by its query. That in turn waits for the steps that write what it reads,
and for those that return the values that it needs.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from gridlake.base.errors import ModelError, unknown
from gridlake.engine import functions, halos, querying
from gridlake.engine.run import Run
from gridlake.engine.steps import Step
from gridlake.spec.model import Model, Pipeline


@dataclass(frozen=True)
class Node:
    """One piece of a plan's work, with the tables that it writes and the nodes it waits for."""

    name: str
    step: Step | None  # None for the query or the function of the table `name`
    writes: tuple[str, ...]  # it must write these, and may write others that its step declares
    after: tuple[str, ...]  # the nodes that it waits for, by their keys in the plan
    calls: tuple[str, ...] = ()  # if it is a callee's: the call, and any calls within that one


Plan = dict[str, Node]
"""The nodes, each after those it waits for. A key is a node's name, after those of its calls."""


class Planner:
    """Works out which nodes write some tables of a pipeline, and in which order."""

    def __init__(
        self,
        pipeline: Pipeline,
        steps: Iterable[Step],
        stored: Collection[str],
        available: Collection[str] = (),
    ) -> None:
        """Take the pipeline's steps, and which of its tables are to be written.

        The `available` tables exist already, and the `stored` ones are written if they are needed.
        The others are views. Of two steps with one name, the later one is used.
        """
        self.pipeline_name = pipeline.name
        self.tables = pipeline.tables
        self.functions = pipeline.functions
        self.stored = stored
        self.available = available
        self.steps = {step.name: step for step in steps}
        self.step_by_table = {
            table: step.name for step in self.steps.values() for table in step.writes
        }

    def _writers(self, tables: Iterable[str]) -> Iterator[str]:
        """Yield the names of the nodes that write some tables, or what a view among them reads."""
        names = [full_name.removeprefix(f"{self.pipeline_name}.") for full_name in tables]
        for name in sorted(names):
            if name not in self.tables:
                cause = unknown("table", name, sorted(self.tables))
                raise ModelError(f"{self.pipeline_name}: {cause}")
            table = self.tables[name]
            if name in self.available:
                continue
            if name not in self.stored:
                yield from self._writers(table.reads)
            elif name in self.step_by_table:
                yield self.step_by_table[name]
            elif not (table.query or name in self.functions or self.available):
                raise ModelError(f"{table.path}: it has no query, and no step writes it")
            elif name in self.steps:
                raise ModelError(f"{table.path}: a step that does not write it has its name")
            else:
                yield name

    def _node(self, name: str) -> Node:
        step = self.steps.get(name)
        if step is None:
            writes = [name]
            after = list(self._writers(self.tables[name].reads))
        else:
            needed_types = set(step.parameter_types.values())
            providers = [
                provider.name
                for provider in self.steps.values()
                if needed_types & set(provider.return_types)
            ]
            writes = [table for table in step.writes if table in self.stored]
            after = [*providers, *self._writers(step.reads)]
        return Node(name, step, tuple(writes), tuple(dict.fromkeys(after)))

    def plan(self, wanted: Iterable[str]) -> Plan:
        """Return the plan that writes the `wanted` tables. Raises ModelError if there is none."""
        nodes: Plan = {}
        waiting = list(self._writers(wanted))
        while waiting:
            name = waiting.pop(0)
            if name not in nodes:
                nodes[name] = self._node(name)
                waiting += nodes[name].after
        try:
            order = TopologicalSorter({name: node.after for name, node in nodes.items()})
            return {name: nodes[name] for name in order.static_order()}
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise ModelError(
                f"{self.pipeline_name}: its steps wait for each other: {cycle}"
            ) from error


def _write_table(run: Run, table: Model) -> object:
    """Write a table by the function in its TABLE.py, or else by its query.

    If it has both, the SQL engine takes the query.
    """
    function = run.pipeline.functions.get(table.name)
    if function and not (table.query and run.settings.engine == "sql"):
        functions.write_table(run, table, function)
        return None
    if table.halo:
        return halos.write_table(run, table)
    return querying.write_table(run, table)


def tables_written_by(plan: Plan) -> frozenset[str]:
    """Return the tables that a plan writes, apart from those of its calls."""
    return frozenset(table for node in plan.values() if not node.calls for table in node.writes)


def _arguments_for(step: Step, run: Run, values: Sequence[object]) -> dict[str, object]:
    """Give each of a step's parameters the one value of its type, among the run and `values`."""
    arguments: dict[str, object] = {}
    if step.table:
        arguments["table"] = run.pipeline.tables[step.table]
    for parameter, kind in step.parameter_types.items():
        matches = [value for value in (run, *values) if isinstance(value, kind)]
        if len(matches) != 1:
            raise ModelError(
                f"the step {step.name} needs one {kind.__name__}, and has {len(matches)}"
            )
        arguments[parameter] = matches[0]
    return arguments


def build(node: Node, run: Run, values: Sequence[object] = ()) -> object:
    """Write a node's tables, and return what its step or its query returns.

    A step's arguments are chosen from `values`. Raises ModelError if it does not write the tables
    that it declares.
    """
    earlier_tables = set(os.listdir(run.draft))
    may_write = set(node.step.writes if node.step else node.writes)
    for table in earlier_tables & may_write:  # left by a try that failed
        shutil.rmtree(run.draft / table)
        earlier_tables.remove(table)
    run = run.refreshed()
    if node.step is None:
        return _write_table(run, run.pipeline.tables[node.name])
    returned = node.step.function(**_arguments_for(node.step, run, values))
    written = set(os.listdir(run.draft)) - earlier_tables
    if not set(node.writes) <= written <= may_write:
        raise ModelError(
            f"the step {node.name} declares {sorted(node.writes)}, but wrote {sorted(written)}"
        )
    return returned
