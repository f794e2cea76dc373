"""How each job, model, project check and export is doing.

A project's run records its last attempt at each. Their states follow from those records and from
the lake as it is now, so that a later change, such as damage or `forget`, shows at once.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from gridlake.base.disk import replacing
from gridlake.base.text import counted, first_of
from gridlake.lake.history import InputState
from gridlake.lake.model_index import ModelIndex, Versions
from gridlake.lake.records import FLOW, DeclaredJob, digest
from gridlake.lake.store import Lake
from gridlake.spec.model import PROJECT_SCHEMA

Kind = Literal["job", "model", "check", "export", "config"]


@dataclass
class Record:
    kind: Kind
    name: str
    owner: str | None = None  # the config or flow that declares it; None for a one-off command
    declared_at: str | None = None
    checked_at: str | None = None
    error: str | None = None
    stale: str | None = None  # why a job's last attempt has left it out of date
    after: list[str] = field(default_factory=list)  # the jobs that a job follows
    is_scheduled: bool = False
    version: str | None = None  # of a job, as its config now has it
    attempted_version: str | None = None  # the same, at its last attempt
    tables: dict[str, str] = field(default_factory=dict)  # those that it read, with their versions
    began: str | None = None  # the workspace of a run that has yet to finish it
    followed: str | None = None  # of a job that takes a model's rows: the `state_of` its parents
    altered: str | None = None  # what `status` has found wrong with an export's files

    @property
    def must_run(self) -> bool:
        """Whether a job is new, or has changed since its last attempt."""
        return self.version != self.attempted_version


Records = dict[str, Record]
_FIELDS = {declared.name for declared in fields(Record)}


@dataclass(frozen=True)
class Health:
    kind: Kind
    name: str
    state: Literal["ok", "failing", "stale"]
    error: str | None
    owner: str | None = None
    # Why its rows are not those that a new lake would have. An input that has never given any
    # rows makes its job fail, and is no such reason.
    obstacle: str | None = None
    pipelines: tuple[str, ...] = ()  # those whose tables a job fills
    has_kept_inputs: bool = False  # set for a job that has left its config with some


def key_of(kind: str, name: str) -> str:
    return digest(kind, name)


def path_of(lake: Lake) -> Path:
    return lake.root / ".health.json"


def read(lake: Lake) -> Records:
    try:
        return {
            key: Record(**{name: value for name, value in record.items() if name in _FIELDS})
            for key, record in json.loads(path_of(lake).read_bytes()).items()
        }
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, AttributeError):
        lake.warn(f"{path_of(lake)} is damaged, so `health` knows too little until the next run")
        return {}


@contextmanager
def changing(lake: Lake) -> Iterator[Records]:
    with lake.writing(), lake.lock("health"):
        records = read(lake)
        yield records
        with replacing(path_of(lake), lake.root / ".locks") as draft:
            draft.write_text(json.dumps({key: vars(record) for key, record in records.items()}))


def state_of(inputs: Iterable[InputState]) -> str:
    """A name for the current runs of some inputs, which is empty if they have none."""
    runs = sorted(state.current.run_id for state in inputs if state.current)
    return digest(*runs) if runs else ""


def sources_of(
    tables: Collection[str], states: Iterable[Health], owner: str | None
) -> list[Health]:
    """The models among some tables, and the jobs that fill the others for a config or a flow."""
    states = list(states)
    jobs = [health for health in states if health.pipelines]  # not those that have left
    if owner and not owner.startswith(FLOW):  # a flow sees every job
        jobs = [job for job in jobs if job.owner == owner]
    schemas = {table.partition(".")[0] for table in tables if "." in table} - {PROJECT_SCHEMA}
    reads_the_lake = any("." not in table for table in tables)  # as `current_runs` does
    return [
        *(health for health in states if health.kind == "model" and health.name in tables),
        *(job for job in jobs if reads_the_lake or schemas.intersection(job.pipelines)),
    ]


def left_with_inputs(states: Iterable[Health], owner: str | None) -> list[Health]:
    """The jobs that have left a config while they kept inputs, which no other job now has."""
    return [job for job in states if job.has_kept_inputs and job.owner == owner]


def obstacle_to(tables: Collection[str], states: Collection[Health], owner: str) -> str | None:
    """Why some tables of a config are not those that a new lake would have, if they are not."""
    return _first_obstacle([*left_with_inputs(states, owner), *sources_of(tables, states, owner)])


def _first_obstacle(states: Iterable[Health]) -> str | None:
    return next((health.obstacle for health in states if health.obstacle), None)


def _ended_runs(lake: Lake, records: Records) -> set[str]:
    """The workspaces of the runs that have left something unfinished."""
    begun = {record.began for record in records.values() if record.began}
    ended = {workspace for workspace in begun if not lake.is_at_work(workspace)}
    # One may have finished all just after its records were read.
    return ended & {record.began for record in read(lake).values()} if ended else ended


def _error_of(state: InputState) -> str:
    error = str(state.error)
    return error if error.startswith(state.input) else f"{state.input}: {error}"


class _Assessment:
    """Each kind of thing needs only those before it: jobs, then models, checks and exports."""

    def __init__(
        self, lake: Lake, inputs: list[InputState], declared: Mapping[str, DeclaredJob]
    ) -> None:
        self.records = read(lake)
        self.ended = _ended_runs(lake, self.records)
        self.declared: dict[str, dict[str, DeclaredJob]] = {}  # by job, and then by pipeline
        for key, declaration in declared.items():
            pipeline, _, job = key.partition("/")
            self.declared.setdefault(job, {})[pipeline] = declaration
        self.inputs: dict[str, list[InputState]] = {}  # by job
        for state in inputs:
            if state.state != "retired":
                self.inputs.setdefault(state.job, []).append(state)
        self.found: dict[tuple[Kind, str], Health] = {}
        self.causes: dict[Health, str] = {}  # for all that needs it, if it is not ok

    def of_kind(self, kind: Kind) -> list[Record]:
        return [record for record in self.records.values() if record.kind == kind]

    def add(
        self,
        record: Record,
        needs: Collection[Health] = (),
        error: str | None = None,
        behind: str | None = None,
        harmless: Collection[str | None] = (),
        **of_a_job: Any,
    ) -> Health:
        """Judge a thing. It is failing by an `error`, and stale by its `needs` or if `behind`.

        Neither of those is an obstacle if it is among the `harmless` ones.
        """
        kind, name = record.kind, record.name
        if record.began in self.ended:
            behind = "a run began and was stopped before it had finished this"
        cause = next((self.causes[need] for need in needs if need.state != "ok"), None)
        state: Literal["ok", "failing", "stale"] = "ok"
        if error:
            state = "failing"
        elif cause or behind:
            state = "stale"
        obstacle = _first_obstacle(needs)
        if own := [reason for reason in (error, behind) if reason and reason not in harmless]:
            obstacle = f"the {kind} {name} is {state}: {own[0]}"
        why = error or cause or behind
        health = Health(kind, name, state, why, record.owner, obstacle, **of_a_job)
        self.found[kind, name] = health
        self.causes[health] = (not error and cause) or f"the {kind} {name} is {state}"
        return health

    def pipelines_of(self, job: str) -> list[str]:
        """That which a config gives a job, or else all that have run under its name."""
        if job in self.declared:
            return [name for name, declared in self.declared[job].items() if not declared.has_left]
        return sorted({state.pipeline for state in self.inputs.get(job, ())})

    def inputs_of(self, job: str) -> list[InputState]:
        pipelines = self.pipelines_of(job)
        return [state for state in self.inputs.get(job, ()) if state.pipeline in pipelines]

    def _why_behind(self, record: Record) -> str | None:
        if record.must_run:
            what = "has changed since it last ran" if record.attempted_version else "has yet to run"
            return f"it {what}"
        if record.followed is not None:
            parents = (state for parent in record.after for state in self.inputs_of(parent))
            if record.followed != state_of(parents):
                return f"it is behind {', '.join(record.after)}; the next run catches up"
        return record.stale

    def _why_left(self, job: str) -> tuple[str | None, bool]:
        """What to do if a job has left its config, or its pipeline; and if it has kept inputs."""
        for pipeline, declared in self.declared.get(job, {}).items():
            inputs = [state for state in self.inputs.get(job, ()) if state.pipeline == pipeline]
            if declared.has_left and inputs:
                forget = f"`gridlake forget --job {job} --pipeline {pipeline}`"
                why = f"it is no longer in {declared.config}; retire it with {forget}"
                kept = sum(bool(state.current) for state in inputs if state.state == "missing")
                if kept and declared.keeps_inputs:
                    return f"{why}, or bring it back for its {counted(kept, 'kept input')}", True
                return why, False
        return None, False

    def job(self, name: str) -> Health:
        if known := self.found.get(("job", name)):
            return known
        record = self.records.get(key_of("job", name)) or Record("job", name)
        for declared in self.declared.get(name, {}).values():
            record.owner = declared.config
        self.add(record)  # in case two configs have recorded a circle

        failing = [state for state in self.inputs_of(name) if state.error]
        with_old_rows = [state for state in failing if state.current or state.damaged]
        error = record.error or first_of(list(map(_error_of, with_old_rows or failing)))
        left, has_kept_inputs = self._why_left(name)
        behind = left if has_kept_inputs else self._why_behind(record) or left
        harmless = [] if has_kept_inputs else [left]
        if not (record.error or with_old_rows):
            harmless.append(error)
        needs = list(map(self.job, record.after))
        pipelines = tuple(self.pipelines_of(name))
        return self.add(
            record,
            needs,
            error,
            behind,
            harmless,
            pipelines=pipelines,
            has_kept_inputs=has_kept_inputs,
        )

    def sources_of(self, tables: Collection[str], owner: str | None) -> list[Health]:
        return sources_of(tables, self.found.values(), owner)


def assess(
    lake: Lake,
    inputs: list[InputState],
    declared: Mapping[str, DeclaredJob],
    models: ModelIndex,
    outdated: Mapping[str, str],
    versions_for: Callable[[str | None], Versions],
) -> list[Health]:
    """Judge all that the lake knows of, each after what it needs.

    `outdated` are the models that are not as their files and the current runs say, with why.
    `versions_for` gives the versions of the tables as a config or a flow sees them.
    """
    assessment = _Assessment(lake, inputs, declared)
    for record in assessment.of_kind("config"):
        assessment.add(record, error=record.error)
    jobs = assessment.of_kind("job")
    of_flows = [record.name for record in jobs if record.owner and record.owner.startswith(FLOW)]
    for name in (*assessment.declared, *of_flows, *assessment.inputs):
        assessment.job(name)

    records = {record.name: record for record in assessment.of_kind("model")}
    for name, entry in models.items():
        record = records.pop(name, Record("model", name))
        record.owner = entry.owner
        needs = assessment.sources_of(entry.model.reads if entry.model else (), entry.owner)
        assessment.add(record, needs, entry.error, outdated.get(name))
    for record in records.values():
        if record.began in assessment.ended:  # it was never published
            assessment.add(record)

    failing_checks: dict[str | None, list[Health]] = {}  # by owner
    for record in assessment.of_kind("check"):
        needs = assessment.sources_of(record.tables, record.owner)
        check = assessment.add(record, needs, record.error)
        if record.error:
            failing_checks.setdefault(record.owner, []).append(check)

    for record in assessment.of_kind("export"):
        needs = assessment.sources_of(record.tables, record.owner)
        versions = versions_for(record.owner)
        is_current = record.checked_at and all(
            versions.of_table(table) == version for table, version in record.tables.items()
        )
        behind = record.altered if is_current else "it is behind the lake; the next run writes it"
        left = left_with_inputs(assessment.found.values(), record.owner)
        needs = [*failing_checks.get(record.owner, ()), *left, *needs]
        assessment.add(record, needs, record.error, behind)
    return list(assessment.found.values())
