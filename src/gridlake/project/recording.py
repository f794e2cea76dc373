"""Recording how each stage of a project's run went: for `health`, and for the alerts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gridlake.base import machine
from gridlake.base.errors import (
    GridlakeError,
    InputBusyError,
    LakeError,
    NoInputError,
    without_credentials,
)
from gridlake.base.text import first_of
from gridlake.engine.job import Job
from gridlake.engine.results import Failure, Outcome
from gridlake.lake import catalog, definitions, health, index, model_index
from gridlake.lake.health import Kind, Record, Records
from gridlake.lake.history import History, is_job_named
from gridlake.lake.records import FLOW, now
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project import alerts, job_inputs, models, project_checks
from gridlake.project.definition import Project
from gridlake.project.destinations import destination_of
from gridlake.project.exports import ExportReport
from gridlake.project.project_checks import CheckReport
from gridlake.spec.model import PROJECT_SCHEMA


class Recorder:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.lake = Lake(project.lake)
        self.failures: dict[str, alerts.Failures] = {}  # by the subjects of the alerts
        self.errors: list[GridlakeError] = []  # all but those of single inputs
        self.has_changed = False  # in more than its times
        self.owner = project.owner

    @contextmanager
    def _records(self) -> Iterator[Records]:
        def timeless(records: Records) -> list[Record]:
            return [
                replace(each, checked_at=None, began=None)
                for each in records.values()
                if each.owner
            ]

        with health.changing(self.lake) as records:
            before = timeless(records)
            yield records
            self.has_changed |= timeless(records) != before

    def _record(self, records: Records, kind: Kind, name: str) -> Record:
        return records.setdefault(health.key_of(kind, name), Record(kind, name, declared_at=now()))

    def _attempted(self, records: Records, kind: Kind, name: str, error: str | None) -> Record:
        record = self._record(records, kind, name)
        record.checked_at = now()
        if self.owner:  # nothing would ever clear the error of a one-off command
            record.owner, record.began, record.stale = record.owner or self.owner, None, None
            record.error = error and without_credentials(error)
        return record

    def _export_name(self) -> str | None:
        export = self.project.export
        return destination_of(self.lake, export.to).name if export else None

    def _begin(self, records: Records, workspace: str) -> None:
        """Mark all that a run is to do, so that whatever a kill cuts off shows as stale."""
        project, export = self.project, self._export_name()
        for job in project.jobs:
            record = self._record(records, "job", job.name)
            record.owner, record.began = self.owner, workspace
        for record in records.values():
            if record.kind == "model":
                record.began = workspace if project.models else None
        for name in models.names_in(project.models):
            self._record(records, "model", f"{PROJECT_SCHEMA}.{name}").began = workspace
        for name in project_checks.by_name(project, self.lake):
            record = self._record(records, "check", name)
            record.owner, record.began = self.owner, workspace
        if export:
            self._record(records, "export", export).began = workspace

    def _drop_what_has_gone(self, records: Records) -> None:
        """Drop what this project no longer has, and all of a config that no longer has a job."""
        project, export = self.project, self._export_name()
        configs = {declared.config for declared in self.lake.ledger().declared.values()}
        for key, record in list(records.items()):
            if record.owner != self.owner:
                is_of_a_config = record.owner and not record.owner.startswith(FLOW)
                is_gone = bool(project.config and is_of_a_config and record.owner not in configs)
                is_gone &= record.kind != "job" or record.name not in project.config_jobs
            else:
                is_gone = {
                    "job": bool(project.config) and record.name not in project.config_jobs,
                    "model": False,
                    "check": not project.checks,
                    "export": record.name != export,
                    "config": record.kind == "config" and not self._is_served(),
                }[record.kind]
            if is_gone:
                del records[key]

    def declare(self, workspace: Path | None = None) -> None:
        """Record what the project consists of, and drop what it no longer has.

        A run gives a `workspace`, which it holds until it ends.
        """
        project = self.project
        for pipeline in {job.pipeline.name: job.pipeline for job in project.all_jobs}.values():
            definitions.keep(self.lake, pipeline)
        if self.owner is None:
            return
        if project.declaring(declared := self.lake.ledger().declared) != declared:
            with self.lake.editing_ledger() as ledger:
                ledger.declared = project.declaring(ledger.declared)
            self.has_changed = True
        job_inputs.settle_left_jobs(self.lake)
        with self._records() as records:
            self._drop_what_has_gone(records)
            for name, own in project.config_jobs.items():
                record = self._record(records, "job", name)
                record.owner, record.version = self.owner, own.version
                record.after, record.is_scheduled = list(own.after), own.schedule.is_set
            if export := self._export_name():
                self._record(records, "export", export).owner = self.owner
            if workspace:
                self._begin(records, workspace.name)

    def _is_served(self) -> bool:
        with self.lake.lock("serve", wait=False) as is_idle:
            return not is_idle

    def config(self, error: object | None) -> None:
        """Record why `serve` cannot take up the config, or that it has."""
        assert self.owner
        with suppress(LakeError), self._records() as records:
            if error:
                self._attempted(records, "config", self.owner, str(error))
            else:
                records.pop(health.key_of("config", self.owner), None)
        self.failures["the config"] = {"": str(error)} if error else {}

    def parents_of(self, job: Job) -> str | None:
        """A name for the runs whose rows a job is about to take, if it takes a model's."""
        if not job.model:
            return None
        parents = {self.project.config_jobs[name].key for name in job.after}
        states = index.states(History(self.lake))
        return health.state_of(state for state in states if state.job_key in parents)

    def job(
        self, job: Job, outcomes: list[Outcome], parents: str | None, stale: Sequence[str]
    ) -> None:
        """Record a job's attempt. `stale` are the reasons why that has left it out of date."""
        why_stale = first_of(stale)
        self.failures |= alerts.of_job(job.name, outcomes, why_stale)
        # A failure that has left a run shows through its input, for as long as that is failing.
        unrecorded = [
            outcome.error
            for outcome in outcomes
            if isinstance(outcome, Failure) and outcome.run_id is None
            if not isinstance(outcome.error, NoInputError | InputBusyError)
        ]
        with self._records() as records:
            record = self._attempted(records, "job", job.name, first_of(unrecorded))
            if self.owner:
                record.stale, record.followed = why_stale, parents
            if self.project.config:
                record.attempted_version = job.version

    def _stage(self, subject: str, errors: Mapping[str, GridlakeError]) -> None:
        self.errors += errors.values()
        self.failures[subject] = alerts.of_errors(errors)

    def models(self, errors: Mapping[str, GridlakeError]) -> None:
        """Their errors are in the lake's index of models, so only the time is recorded here."""
        self._stage("models", errors)
        with self._records() as records:
            for key in [key for key, each in records.items() if each.kind == "model"]:
                del records[key]
            for name in model_index.read_index(self.lake):
                self._record(records, "model", name).checked_at = now()

    def checks(self, checked: CheckReport) -> None:
        self._stage("checks", checked.errors)
        with self._records() as records:
            for key, each in list(records.items()):
                is_own_check = each.kind == "check" and each.owner == self.owner
                if is_own_check and each.name not in checked.reads:
                    del records[key]
            for name, reads in checked.reads.items():
                error = str(checked.errors[name]) if name in checked.errors else None
                self._attempted(records, "check", name, error).tables = dict.fromkeys(reads, "")

    def export(self, exported: ExportReport) -> None:
        self._stage("export", exported.errors)
        with self._records() as records:
            error = first_of(list(exported.errors.values()))
            record = self._attempted(records, "export", self._export_name() or "", error)
            record.tables, record.altered = exported.versions, None

    def export_left_out(self, obstacle: str | None = None) -> None:
        # Any other job that the export waits for will run, or sends an alert of its own.
        if obstacle and health.left_with_inputs(Snapshot.of(self.lake).health, self.owner):
            self.failures["export"] = {"": f"it waits, because {obstacle}"}
        with self._records() as records:
            self._record(records, "export", self._export_name() or "").began = None

    def stopped(self, jobs: Sequence[str], cause: object) -> None:
        for job in jobs:
            self.failures |= alerts.of_stopped_job(job, cause)
        if self.owner and self.lake.ledger_bytes():
            with suppress(LakeError), self._records() as records:  # the lake may be what failed
                for job in jobs:
                    record = self._attempted(records, "job", job, str(cause))
                    record.attempted_version = record.version

    def finish(self) -> list[str]:
        """Show the new health in the catalog, and send the alerts. Gives warnings about those."""
        if self.has_changed:
            with suppress(LakeError):  # the next query rebuilds it
                catalog.refresh(self.lake, machine.memory_for_data(self.project.memory))
        return alerts.update(self.project.lake, self.project.notify, self.failures)


def record_stop(project: Project, names: Sequence[str], cause: object) -> list[str]:
    """For jobs or matrices that could not start, or whose process was killed."""
    recorder = Recorder(project)
    records = health.read(recorder.lake).values()
    known = [each.name for each in records if each.kind == "job"]
    for name in names:
        recorder.stopped([job for job in known if is_job_named(job, name)] or [name], cause)
    return recorder.finish()
