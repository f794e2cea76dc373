"""How each job, model, project check and export is doing: the rows of the table `health`.

A project's run records its last attempt at each, in .health.json. Their states follow from those
records and from the lake as it is now, so that a later change, such as damage or `forget`, shows
at once.

- An item is *failing* if it has an error of its own.
- It is *stale* if it is out of date, or if something that it needs is not ok.
- Its *owner* is the config or flow that declares it.
- An *obstacle* is a reason why its rows are not those that a new lake would have.
- A job has *left* when its config no longer has it. A *kept input* is one whose file has gone,
  and whose run is still current.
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
from gridlake.lake.records import FLOW_PREFIX, DeclaredJob, digest
from gridlake.lake.store import Lake
from gridlake.spec.model import PROJECT_SCHEMA

Kind = Literal["job", "model", "check", "export", "config"]


@dataclass
class Record:
    """What .health.json holds of one item: how it is declared, and how its last attempt went."""

    kind: Kind
    name: str
    owner: str | None = None  # the config or flow that declares it; None for a one-off command
    declared_at: str | None = None
    checked_at: str | None = None  # the end of its last attempt
    error: str | None = None
    stale: str | None = None  # why a job's last attempt has left it out of date
    after: list[str] = field(default_factory=list)  # the jobs that a job follows
    is_scheduled: bool = False
    version: str | None = None  # of a job, as its config now has it
    attempted_version: str | None = None  # the same, at its last attempt
    tables: dict[str, str] = field(default_factory=dict)  # those that it read, with their versions
    began: str | None = None  # the workspace of a run that has yet to finish it
    # Of a job that takes a model's rows: the `digest_of_current_runs` its parents.
    followed: str | None = None
    altered: str | None = None  # what `status` has found wrong with an export's files

    @property
    def must_run(self) -> bool:
        """Whether a job is new, or has changed since its last attempt."""
        return self.version != self.attempted_version


Records = dict[str, Record]  # by `key_of`
_RECORD_FIELDS = {record_field.name for record_field in fields(Record)}


@dataclass(frozen=True)
class Health:
    """The present state of one item, and why it is not ok."""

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
    """Return the key of an item's record in .health.json."""
    return digest(kind, name)


def path_of(lake: Lake) -> Path:
    """Return the path of the lake's .health.json."""
    return lake.root / ".health.json"


def _parse_record(body: dict[str, Any]) -> Record:
    return Record(**{name: value for name, value in body.items() if name in _RECORD_FIELDS})


def read(lake: Lake) -> Records:
    """Read the records. There are none if their file is missing or, with a warning, damaged."""
    try:
        bodies = json.loads(path_of(lake).read_bytes())
        return {key: _parse_record(body) for key, body in bodies.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, AttributeError):
        lake.warn(f"{path_of(lake)} is damaged, so `health` knows too little until the next run")
        return {}


@contextmanager
def editing_records(lake: Lake) -> Iterator[Records]:
    """Lock the records and yield them to be edited, and then replace their file."""
    with lake.writing(), lake.lock("health"):
        records = read(lake)
        yield records
        with replacing(path_of(lake), lake.root / ".locks") as draft:
            draft.write_text(json.dumps({key: vars(record) for key, record in records.items()}))


def digest_of_current_runs(inputs: Iterable[InputState]) -> str:
    """Return a digest of the current runs of some inputs, or the empty text if they have none."""
    runs = sorted(state.current.run_id for state in inputs if state.current)
    return digest(*runs) if runs else ""


def _sources_of(
    tables: Collection[str], states: Collection[Health], owner: str | None
) -> list[Health]:
    """Return the models among some tables, and the jobs that fill the others for an owner."""
    models = [health for health in states if health.kind == "model" and health.name in tables]
    jobs = [health for health in states if health.pipelines]  # not those that have left
    if owner and not owner.startswith(FLOW_PREFIX):  # a flow sees every job
        jobs = [job for job in jobs if job.owner == owner]
    # A table with no schema, such as `current_runs`, is the lake's own, and every job fills it.
    if all("." in table for table in tables):
        pipelines = {table.partition(".")[0] for table in tables} - {PROJECT_SCHEMA}
        jobs = [job for job in jobs if pipelines.intersection(job.pipelines)]
    return [*models, *jobs]


def left_with_inputs(states: Iterable[Health], owner: str | None) -> list[Health]:
    """Return the jobs that have left a config with kept inputs, which no other job now has."""
    return [job for job in states if job.has_kept_inputs and job.owner == owner]


def obstacle_to(tables: Collection[str], states: Collection[Health], owner: str) -> str | None:
    """Return why some tables of a config are not those that a new lake would have, or None."""
    return _first_obstacle([*left_with_inputs(states, owner), *_sources_of(tables, states, owner)])


def _first_obstacle(states: Iterable[Health]) -> str | None:
    return next((health.obstacle for health in states if health.obstacle), None)


def _abandoned_workspaces(lake: Lake, records: Records) -> set[str]:
    """Return the workspaces of the project's runs that ended with something unfinished."""
    begun = {record.began for record in records.values() if record.began}
    ended = {workspace for workspace in begun if not lake.is_workspace_in_use(workspace)}
    if not ended:
        return set()
    # A run may have finished everything just after its records were read, so read them again.
    return ended & {record.began for record in read(lake).values()}


def _error_of(state: InputState) -> str:
    """Return an input's error, starting with the input's name."""
    error = str(state.error)
    return error if error.startswith(state.input) else f"{state.input}: {error}"


class _Assessment:
    """The health of the items that have been judged so far.

    Each kind needs only the kinds before it: jobs, then models, checks and exports.
    """

    def __init__(
        self, lake: Lake, inputs: list[InputState], declared: Mapping[str, DeclaredJob]
    ) -> None:
        self.records = read(lake)
        self.abandoned = _abandoned_workspaces(lake, self.records)
        self.declared: dict[str, dict[str, DeclaredJob]] = {}  # by job, and then by pipeline
        for key, declaration in declared.items():
            pipeline, _, job = key.partition("/")
            self.declared.setdefault(job, {})[pipeline] = declaration
        self.inputs: dict[str, list[InputState]] = {}  # by job
        for state in inputs:
            if state.state != "retired":
                self.inputs.setdefault(state.job, []).append(state)
        self.judged: dict[tuple[Kind, str], Health] = {}
        # For an item that is not ok: the reason to give for the items that need it.
        self.root_causes: dict[Health, str] = {}

    def _records_of(self, kind: Kind) -> list[Record]:
        return [record for record in self.records.values() if record.kind == kind]

    def _judge(
        self,
        record: Record,
        needs: Collection[Health] = (),
        error: str | None = None,
        why_behind: str | None = None,
        harmless: Collection[str | None] = (),
        pipelines: tuple[str, ...] = (),
        has_kept_inputs: bool = False,
    ) -> Health:
        """Work out an item's health, and note it for the items that need it.

        It is failing if it has an `error`. It is stale if it has a `why_behind`, or if one of its
        `needs` is not ok. Its own two reasons are obstacles, unless they are among the `harmless`.
        """
        kind, name = record.kind, record.name
        if record.began in self.abandoned:
            why_behind = "a run began and was stopped before it had finished this"
        upstream_cause = next(
            (self.root_causes[need] for need in needs if need.state != "ok"), None
        )
        state: Literal["ok", "failing", "stale"] = "ok"
        if error:
            state = "failing"
        elif upstream_cause or why_behind:
            state = "stale"
        headline = f"the {kind} {name} is {state}"

        harmful = [reason for reason in (error, why_behind) if reason and reason not in harmless]
        obstacle = f"{headline}: {harmful[0]}" if harmful else _first_obstacle(needs)
        why = error or upstream_cause or why_behind
        health = Health(kind, name, state, why, record.owner, obstacle, pipelines, has_kept_inputs)
        self.judged[kind, name] = health
        if upstream_cause and not error:
            self.root_causes[health] = upstream_cause
        else:
            self.root_causes[health] = headline
        return health

    def _pipelines_of(self, job: str) -> list[str]:
        """Return the pipeline that a config gives a job, or else all that ran under its name."""
        if job in self.declared:
            return [name for name, declared in self.declared[job].items() if not declared.has_left]
        return sorted({state.pipeline for state in self.inputs.get(job, ())})

    def _inputs_of(self, job: str) -> list[InputState]:
        pipelines = self._pipelines_of(job)
        return [state for state in self.inputs.get(job, ()) if state.pipeline in pipelines]

    def _why_behind(self, record: Record) -> str | None:
        """Return why a job is out of date, or None."""
        if record.must_run:
            what = "has changed since it last ran" if record.attempted_version else "has yet to run"
            return f"it {what}"
        if record.followed is not None:
            parents = (state for parent in record.after for state in self._inputs_of(parent))
            if record.followed != digest_of_current_runs(parents):
                return f"it is behind {', '.join(record.after)}; the next run catches up"
        return record.stale

    def _why_left(self, job: str) -> tuple[str | None, bool]:
        """Return advice if a job has left its config or pipeline, and whether it kept inputs."""
        for pipeline, declared in self.declared.get(job, {}).items():
            inputs = [state for state in self.inputs.get(job, ()) if state.pipeline == pipeline]
            if declared.has_left and inputs:
                forget = f"`gridlake forget --job {job} --pipeline {pipeline}`"
                why = f"it is no longer in {declared.config}; retire it with {forget}"
                kept = [state for state in inputs if state.state == "missing" and state.current]
                if kept and declared.keeps_inputs:
                    kept_inputs = counted(len(kept), "kept input")
                    return f"{why}, or bring it back for its {kept_inputs}", True
                return why, False
        return None, False

    def _judge_job(self, name: str) -> Health:
        """Return a job's health, after judging the jobs that it follows."""
        if ("job", name) in self.judged:
            return self.judged["job", name]
        record = self.records.get(key_of("job", name)) or Record("job", name)
        for declared in self.declared.get(name, {}).values():
            record.owner = declared.config
        # A provisional result ends the recursion, in case two configs have recorded a cycle.
        self._judge(record)

        harmless = []
        failing = [state for state in self._inputs_of(name) if state.error]
        with_old_rows = [state for state in failing if state.current or state.damaged]
        if record.error:
            error: str | None = record.error
        elif with_old_rows:
            error = first_of([_error_of(state) for state in with_old_rows])
        else:  # a new lake would have no rows of these inputs either
            error = first_of([_error_of(state) for state in failing])
            harmless.append(error)

        why_left, has_kept_inputs = self._why_left(name)
        if has_kept_inputs:
            why_behind = why_left
        else:
            why_behind = self._why_behind(record) or why_left
            harmless.append(why_left)

        needs = [self._judge_job(parent) for parent in record.after]
        pipelines = tuple(self._pipelines_of(name))
        return self._judge(record, needs, error, why_behind, harmless, pipelines, has_kept_inputs)

    def judge_configs(self) -> None:
        """Judge the configs that `serve` could not take up."""
        for record in self._records_of("config"):
            self._judge(record, error=record.error)

    def judge_jobs(self) -> None:
        """Judge each job that a config or a flow declares, or that has inputs."""
        of_flows = [
            record.name
            for record in self._records_of("job")
            if record.owner and record.owner.startswith(FLOW_PREFIX)
        ]
        for name in (*self.declared, *of_flows, *self.inputs):
            self._judge_job(name)

    def judge_models(self, models: ModelIndex, outdated: Mapping[str, str]) -> None:
        """Judge the published models, and those that a stopped run never published."""
        records = {record.name: record for record in self._records_of("model")}
        for name, entry in models.items():
            record = records.pop(name, Record("model", name))
            record.owner = entry.owner
            reads = entry.model.reads if entry.model else ()
            needs = _sources_of(reads, self.judged.values(), entry.owner)
            self._judge(record, needs, entry.error, outdated.get(name))
        for unpublished in records.values():
            if unpublished.began in self.abandoned:
                self._judge(unpublished)

    def judge_checks(self) -> list[Health]:
        """Judge the project checks, and return those that are failing."""
        failing = []
        for record in self._records_of("check"):
            needs = _sources_of(record.tables, self.judged.values(), record.owner)
            check = self._judge(record, needs, record.error)
            if record.error:
                failing.append(check)
        return failing

    def judge_exports(
        self, failing_checks: list[Health], versions_for: Callable[[str | None], Versions]
    ) -> None:
        """Judge the exports. Each also waits for its owner's failing checks and left jobs."""
        for record in self._records_of("export"):
            needs = [check for check in failing_checks if check.owner == record.owner]
            needs += left_with_inputs(self.judged.values(), record.owner)
            needs += _sources_of(record.tables, self.judged.values(), record.owner)
            versions = versions_for(record.owner)
            is_current = bool(record.checked_at) and all(
                versions.of_table(table) == version for table, version in record.tables.items()
            )
            if is_current:
                why_behind = record.altered
            else:
                why_behind = "it is behind the lake; the next run writes it"
            self._judge(record, needs, record.error, why_behind)


def assess(
    lake: Lake,
    inputs: list[InputState],
    declared: Mapping[str, DeclaredJob],
    models: ModelIndex,
    outdated: Mapping[str, str],
    versions_for: Callable[[str | None], Versions],
) -> list[Health]:
    """Return the health of every item that the lake knows of.

    `outdated` are the models that are not as their files and the current runs say, with why.
    `versions_for` gives the versions of the tables as a config or a flow sees them.
    """
    assessment = _Assessment(lake, inputs, declared)
    assessment.judge_configs()
    assessment.judge_jobs()
    assessment.judge_models(models, outdated)
    failing_checks = assessment.judge_checks()
    assessment.judge_exports(failing_checks, versions_for)
    return list(assessment.judged.values())
