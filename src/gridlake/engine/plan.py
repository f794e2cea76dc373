"""Which steps a run takes, in which order, and how one is taken.

The plan starts from the tables that are wanted, and works backwards. A table is written by the
step that declares it, or else by its query. That in turn waits for the steps that write what it
reads, and for those that give the values that it needs.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from gridlake.base.errors import ModelError, unknown
from gridlake.engine import functions, halos, querying
from gridlake.engine.run import Run, Step
from gridlake.spec.model import Model, Pipeline


@dataclass(frozen=True)
class Node:
    name: str
    step: Step | None  # None for the query or the function of the table `name`
    writes: tuple[str, ...]  # those that it must; it may write any other that its step declares
    after: tuple[str, ...]  # the nodes that it waits for, by their keys in the plan
    calls: tuple[str, ...] = ()  # if it is a callee's: the call, and any calls within that one


Plan = dict[str, Node]
"""The nodes, each after those that it waits for. A key is a name, with those of any calls."""


class Planner:
    def __init__(
        self,
        pipeline: Pipeline,
        steps: Iterable[Step],
        stored: Collection[str],
        at_hand: Collection[str] = (),
    ) -> None:
        """Tables are `at_hand` already, or are `stored` if they are needed, or else are views.

        Of two steps with one name, the later holds.
        """
        self.pipeline = pipeline.name
        self.tables = pipeline.tables
        self.functions = pipeline.functions
        self.stored = stored
        self.at_hand = at_hand
        self.steps = {step.name: step for step in steps}
        self.writer = {table: step.name for step in self.steps.values() for table in step.writes}

    def _writers(self, tables: Iterable[str]) -> Iterator[str]:
        """The nodes that write some tables. For a view, those that write what it reads."""
        for name in sorted(each.removeprefix(f"{self.pipeline}.") for each in tables):
            if name not in self.tables:
                raise ModelError(f"{self.pipeline}: {unknown('table', name, sorted(self.tables))}")
            table = self.tables[name]
            if name in self.at_hand:
                continue
            if name not in self.stored:
                yield from self._writers(table.reads)
            elif name in self.writer:
                yield self.writer[name]
            elif not (table.query or name in self.functions or self.at_hand):
                raise ModelError(f"{table.path}: it has no query, and no step writes it")
            elif name in self.steps:
                raise ModelError(f"{table.path}: a step that does not write it has its name")
            else:
                yield name

    def _node(self, name: str) -> Node:
        if (step := self.steps.get(name)) is None:
            writes, after = [name], list(self._writers(self.tables[name].reads))
        else:
            needs = set(step.needs.values())
            givers = [other.name for other in self.steps.values() if needs & set(other.gives)]
            writes = [table for table in step.writes if table in self.stored]
            after = [*givers, *self._writers(step.reads)]
        return Node(name, step, tuple(writes), tuple(dict.fromkeys(after)))

    def plan(self, wanted: Iterable[str]) -> Plan:
        nodes: Plan = {}
        waiting = list(self._writers(wanted))
        while waiting:
            if (name := waiting.pop(0)) not in nodes:
                nodes[name] = self._node(name)
                waiting += nodes[name].after
        try:
            order = TopologicalSorter({name: node.after for name, node in nodes.items()})
            return {name: nodes[name] for name in order.static_order()}
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise ModelError(f"{self.pipeline}: its steps wait for each other: {cycle}") from error


def _write_table(run: Run, table: Model) -> object:
    """By its function, unless that is a twin and the engine is SQL; or else by its query."""
    function = run.pipeline.functions.get(table.name)
    if function and not (table.query and run.settings.engine == "sql"):
        functions.write_table(run, table, function)
        return None
    if table.halo:
        return halos.write_table(run, table)
    return querying.write_table(run, table)


def tables_written_by(plan: Plan) -> frozenset[str]:
    """Those of its own pipeline."""
    return frozenset(table for node in plan.values() if not node.calls for table in node.writes)


def build(node: Node, run: Run, values: Sequence[object] = ()) -> object:
    """Write a node's tables, and hold its step to what it declares. Gives what that returns."""
    earlier = set(os.listdir(run.draft))
    may_write = set(node.step.writes if node.step else node.writes)
    for table in earlier & may_write:  # left by a try that failed
        shutil.rmtree(run.draft / table)
        earlier.remove(table)
    run = replace(run)  # a new copy sees the tables that have been written since
    if node.step is None:
        return _write_table(run, run.pipeline.tables[node.name])
    arguments: dict[str, object] = {}
    if node.step.table:
        arguments["table"] = run.pipeline.tables[node.step.table]
    for parameter, kind in node.step.needs.items():
        fitting = [value for value in (run, *values) if isinstance(value, kind)]
        if len(fitting) != 1:
            raise ModelError(
                f"the step {node.name} needs one {kind.__name__}, and has {len(fitting)}"
            )
        arguments[parameter] = fitting[0]
    returned = node.step.function(**arguments)
    if not set(node.writes) <= (written := set(os.listdir(run.draft)) - earlier) <= may_write:
        raise ModelError(
            f"the step {node.name} declares {sorted(node.writes)}, but wrote {sorted(written)}"
        )
    return returned
