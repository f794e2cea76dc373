"""Planning and running calls, as more steps in the caller's plan.

A *call* is a query's use of another pipeline, as in `from regions.regions(cells)`. That pipeline is
the *callee*, and the query's own is the *caller*.

The callee has a job and a run of its own, inside those of the caller. Its input is a
`CalledSource`, and its tables stay in the caller's scratch folder, where the caller reads them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from gridlake.base.errors import GridlakeError, InputError
from gridlake.engine import checking
from gridlake.engine.call_inputs import CalledSource
from gridlake.engine.job import LOAD, Job
from gridlake.engine.plan import Node, Plan, build, tables_written_by
from gridlake.engine.run import Run
from gridlake.engine.source import LOST_PLACE, Source
from gridlake.engine.steps import ManifestUpdate, Step
from gridlake.spec import lineage
from gridlake.spec.model import Call, Check, Pipeline

JobOfCallee = Callable[[Job, Call, Collection[str]], Job]
"""Makes a callee's job from the caller's job, the call, and the callee's tables that are read."""


def needed_for(
    callee: Pipeline, tables: Collection[str], is_thorough: bool
) -> tuple[set[str], tuple[Check, ...]]:
    """Return the tables that a callee needs for `tables` to be read, and the audits that it runs.

    An audit runs if it reads a table that is computed, or only tables that the callee is given.
    What it reads is then needed too, which may bring in further audits.
    """
    given = {"cells", "parameters", *callee.given, *callee.inputs}
    audits = callee.audits_to_run(is_thorough)
    needed = {"parameters", *tables}
    while True:
        upstream = lineage.upstream(callee.by_full_name, map(callee.table, needed))
        computed = {table.name for table in upstream} - given
        chosen_audits = []
        read_by_audits = set()
        for audit in audits:
            reads = {callee.table(name).name for name in audit.reads}
            if reads & computed or reads <= given:
                chosen_audits.append(audit)
                read_by_audits |= reads
        if read_by_audits <= needed:
            return needed, tuple(chosen_audits)
        needed |= read_by_audits


def _key_in_caller(call: Call, key_in_callee: str) -> str:
    return f"{call.name}: {key_in_callee}"


def _nodes_of(call: Call, callee: Job, plan: Plan) -> Plan:
    """Return a callee's nodes and then its audit, keyed for the caller's plan.

    `plan` is the caller's plan so far, which writes the tables that the call passes.
    """
    arguments = {"parameters", call.grid, *call.inputs.values()}
    writers = tuple(
        key for key, node in plan.items() if not node.calls and arguments & set(node.writes)
    )
    awaited = {key for node in callee.plan.values() for key in node.after}
    audit = Node(
        name="audit",
        step=Step(checking.audit, reads=(), writes=()),
        writes=(),
        after=tuple(key for key in callee.plan if key not in awaited),
    )
    nodes = {}
    for key, node in (callee.plan | {"audit": audit}).items():
        after = tuple(_key_in_caller(call, earlier) for earlier in node.after)
        if key == LOAD:
            after = writers
        elif not after:
            after = (_key_in_caller(call, LOAD),)
        nodes[_key_in_caller(call, key)] = replace(
            node, after=after, calls=(call.name, *node.calls)
        )
    return nodes


def _tables_by_call(
    pipeline: Pipeline, call_of: Mapping[str, Call], called_tables: Iterable[str]
) -> dict[str, set[str]]:
    """Group some called tables by the name of their call, under the names that the callee uses."""
    tables: dict[str, set[str]] = defaultdict(set)
    for full_name in called_tables:
        call = call_of[full_name]
        tables[call.name].add(call.tables[pipeline.table(full_name).name])
    return tables


def with_calls(job: Job, job_of_callee: JobOfCallee) -> Job:
    """Return a job whose plan has each call's nodes before the first node that needs the call."""
    pipeline = job.pipeline
    if not pipeline.calls:
        return job
    # A called table goes by the full name under which the caller's queries see it.
    call_of = {
        f"{pipeline.name}.{name}": call for call in pipeline.calls.values() for name in call.tables
    }
    called_by_node = {
        key: pipeline.tables[key].calls for key, node in job.plan.items() if node.step is None
    }
    audits = pipeline.audits_to_run(job.settings.audit)
    called_by_audits = [name for audit in audits for name in audit.calls]
    all_called = chain(*called_by_node.values(), called_by_audits)
    callees = {
        name: job_of_callee(job, pipeline.calls[name], tables)
        for name, tables in _tables_by_call(pipeline, call_of, all_called).items()
    }

    plan: Plan = {}

    def add_calls(called_tables: Sequence[str]) -> list[str]:
        """Plan the calls that give some tables, once each. Return the keys of their last nodes."""
        calls = [call_of[name] for name in called_tables]
        for call in calls:
            if _key_in_caller(call, LOAD) not in plan:
                plan.update(_nodes_of(call, callees[call.name], plan))
        return list(dict.fromkeys(_key_in_caller(call, "audit") for call in calls))

    for key, node in job.plan.items():
        last_keys = add_calls(called_by_node.get(key, ()))
        plan[key] = replace(node, after=(*node.after, *last_keys))
    add_calls(called_by_audits)
    return replace(job, plan=plan, calls=callees)


@contextmanager
def _naming_call_in_errors(call: Call) -> Iterator[None]:
    try:
        yield
    except GridlakeError as error:
        cause = f"{call.path}: in the call of {call.name}: {error}"
        if flag := re.search(r" --(planar|occupied|edge-depth|radius|step|value|square)\b", cause):
            cause += f". In a call, --{flag[1]} is the argument {flag[1].replace('-', '_')}"
        error_type = InputError if isinstance(error, InputError) else type(error)
        raise error_type(cause) from error


def _for_the_caller(call: Call, value: object) -> object:
    """Turn a callee's ManifestUpdate into one for the caller, under the name of the call.

    Any other value is returned as it is.
    """
    if not isinstance(value, ManifestUpdate):
        return value
    return ManifestUpdate(
        form={key: cause for key, cause in value.form.items() if key == LOST_PLACE},
        notes=[f"{call.name}: {note}" for note in value.notes],
        work={_key_in_caller(call, key): count for key, count in value.work.items()},
    )


def take_step(node: Node, job: Job, run: Run, source: Source, values: Sequence[object]) -> object:
    """Take a step of a run, or of a call in it, and return what the step returns.

    `values` are what the steps that it waited for have returned.
    """
    if not node.calls:
        definition = job.pipeline.functions.get(node.name) or job.pipeline.tables.get(node.name)
        run.tell("", definition.path if definition else node.name)
        return build(node, run, [job, job.options, source, *values])
    call_name = node.calls[0]
    call = job.pipeline.calls[call_name]
    callee = job.calls[call_name]
    callee_run = replace(
        run,
        pipeline=callee.pipeline,
        folder=run.folder_of_call(call.name),
        stores=tables_written_by(callee.plan),
        is_scratch=True,
    )
    callee_run.draft.mkdir(parents=True, exist_ok=True)
    with _naming_call_in_errors(call):
        callee_node = replace(node, calls=node.calls[1:])
        callee_source = CalledSource.of(run, call, values)
        returned = take_step(callee_node, callee, callee_run, callee_source, values)
    returned_values = returned if type(returned) is tuple else (returned,)
    return tuple(_for_the_caller(call, value) for value in returned_values)
