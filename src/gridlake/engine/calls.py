"""A call as more steps in the caller's plan.

The callee has a job and a run of its own, inside those of the caller. Its input is a
`CalledSource`, and its tables stay in the caller's scratch folder, where the caller reads them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gridlake.base.errors import GridlakeError, InputError
from gridlake.engine import checking
from gridlake.engine.call_inputs import CalledSource
from gridlake.engine.job import LOAD, Job
from gridlake.engine.plan import Node, Plan, build, tables_written_by
from gridlake.engine.run import ManifestUpdate, Run, Step
from gridlake.engine.source import LOST_PLACE, Source
from gridlake.spec import lineage
from gridlake.spec.model import Call, Check, Pipeline

JobOfCallee = Callable[[Job, Call, Collection[str]], Job]
"""Makes the job of a caller's call, of which some tables are read."""


def needed_for(
    callee: Pipeline, tables: Collection[str], is_thorough: bool
) -> tuple[set[str], tuple[Check, ...]]:
    """The tables that a call must have for some to be read, and the audits that it runs.

    An audit runs if it reads a table that is computed, or only tables that the callee is given.
    """
    given = {"cells", "parameters", *callee.given, *callee.inputs}
    audits = callee.audits_to_run(is_thorough)
    needed = {"parameters", *tables}
    while True:
        upstream = lineage.upstream(callee.by_full_name, map(callee.table, needed))
        computed = {table.name for table in upstream} - given
        chosen, more = [], set()
        for audit in audits:
            reads = {callee.table(name).name for name in audit.reads}
            if reads & computed or reads <= given:
                chosen.append(audit)
                more |= reads
        if more <= needed:
            return needed, tuple(chosen)
        needed |= more


def _key(call: Call, key_in_callee: str) -> str:
    return f"{call.name}: {key_in_callee}"


def _nodes_of(call: Call, callee: Job, plan: Plan) -> Plan:
    """A callee's nodes and then its audit, for a caller whose `plan` writes the arguments."""
    arguments = {"parameters", call.grid, *call.inputs.values()}
    writers = tuple(
        key for key, node in plan.items() if not node.calls and arguments & set(node.writes)
    )
    awaited = {key for node in callee.plan.values() for key in node.after}
    last = Node(
        "audit",
        Step(checking.audit, (), ()),
        (),
        tuple(key for key in callee.plan if key not in awaited),
    )
    nodes = {}
    for key, node in (callee.plan | {"audit": last}).items():
        after = tuple(_key(call, earlier) for earlier in node.after)
        if key == LOAD:
            after = writers
        elif not after:
            after = (_key(call, LOAD),)
        nodes[_key(call, key)] = replace(node, after=after, calls=(call.name, *node.calls))
    return nodes


def with_calls(job: Job, job_of_callee: JobOfCallee) -> Job:
    """A job with the steps of each call before the first of its own steps that needs that call."""
    pipeline = job.pipeline
    if not pipeline.calls:
        return job
    owners = {
        f"{pipeline.name}.{name}": call for call in pipeline.calls.values() for name in call.tables
    }
    called = {
        key: pipeline.tables[key].calls for key, node in job.plan.items() if node.step is None
    }
    audits = pipeline.audits_to_run(job.settings.audit)
    by_audits = [name for check in audits for name in check.calls]
    tables: dict[str, set[str]] = defaultdict(set)  # by call
    for name in (*(name for names in called.values() for name in names), *by_audits):
        tables[owners[name].name].add(owners[name].tables[pipeline.table(name).name])
    callees = {
        name: job_of_callee(job, pipeline.calls[name], read) for name, read in tables.items()
    }

    plan: Plan = {}

    def add_calls(names: Sequence[str]) -> list[str]:
        """Gives the keys of the last nodes of those calls."""
        for call in map(owners.__getitem__, names):
            if _key(call, LOAD) not in plan:
                plan.update(_nodes_of(call, callees[call.name], plan))
        return list(dict.fromkeys(_key(owners[name], "audit") for name in names))

    for key, node in job.plan.items():
        ends = add_calls(called.get(key, ()))
        plan[key] = replace(node, after=(*node.after, *ends))
    add_calls(by_audits)
    return replace(job, plan=plan, calls=callees)


@contextmanager
def _naming(call: Call) -> Iterator[None]:
    try:
        yield
    except GridlakeError as error:
        cause = f"{call.path}: in the call of {call.name}: {error}"
        if flag := re.search(r" --(planar|occupied|edge-depth|radius|step|value|square)\b", cause):
            cause += f". In a call, --{flag[1]} is the argument {flag[1].replace('-', '_')}"
        raise (InputError if isinstance(error, InputError) else type(error))(cause) from error


def _as_the_caller_s(call: Call, value: object) -> object:
    """What a callee's step adds to a manifest goes to the caller's, under the name of the call."""
    if not isinstance(value, ManifestUpdate):
        return value
    return ManifestUpdate(
        form={key: cause for key, cause in value.form.items() if key == LOST_PLACE},
        notes=[f"{call.name}: {note}" for note in value.notes],
        work={_key(call, key): count for key, count in value.work.items()},
    )


def take_step(node: Node, job: Job, run: Run, source: Source, values: Sequence[object]) -> object:
    """Take a step of a run, or of a call in it. `values` are from the steps that it waited for."""
    if not node.calls:
        where = job.pipeline.functions.get(node.name) or job.pipeline.tables.get(node.name)
        run.tell("", where.path if where else node.name)
        return build(node, run, [job, job.options, source, *values])
    call, callee = job.pipeline.calls[node.calls[0]], job.calls[node.calls[0]]
    own_run = replace(
        run,
        pipeline=callee.pipeline,
        folder=run.folder_of_call(call.name),
        stores=tables_written_by(callee.plan),
        is_scratch=True,
    )
    own_run.draft.mkdir(parents=True, exist_ok=True)
    with _naming(call):
        inner = replace(node, calls=node.calls[1:])
        returned = take_step(inner, callee, own_run, CalledSource.of(run, call, values), values)
    several = returned if type(returned) is tuple else (returned,)
    return tuple(_as_the_caller_s(call, value) for value in several)
