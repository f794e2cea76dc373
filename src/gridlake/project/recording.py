"""Recording how each stage of a project's run went: for the view `health`, and for the alerts.

The lake has a health *record* for each job, model, check and export, and one for a config that
`serve` cannot load. A record's *owner* is the config or flow that it belongs to. A one-off command
has no owner, and records little more than when it ran.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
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
from gridlake.lake.records import FLOW_PREFIX, now
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project import alerts, job_inputs, models, project_checks
from gridlake.project.definition import Project
from gridlake.project.destinations import destination_of
from gridlake.project.exports import ExportReport
from gridlake.project.project_checks import CheckReport
from gridlake.spec.model import PROJECT_SCHEMA


class Recorder:
    """Writes the health records of one run of a project, and gathers failures for the alerts."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.lake = Lake(project.lake)
        self.failures: dict[str, alerts.Failures] = {}  # by the subjects of the alerts
        self.errors: list[GridlakeError] = []  # all but those of single inputs
        self.has_changed = False  # whether the lake's health has, in more than its times
        self.owner = project.owner

    @contextmanager
    def _editing_records(self) -> Iterator[Records]:
        """Yield the lake's health records to be edited, and note whether they change."""

        def without_times(records: Records) -> list[Record]:
            return [
                replace(record, checked_at=None, began=None)
                for record in records.values()
                if record.owner
            ]

        with health.editing_records(self.lake) as records:
            before = without_times(records)
            yield records
            self.has_changed |= without_times(records) != before

    def _record_of(self, records: Records, kind: Kind, name: str) -> Record:
        """Return the record of a kind and a name, which is added if there is none."""
        return records.setdefault(health.key_of(kind, name), Record(kind, name, declared_at=now()))

    def _record_attempt(self, records: Records, kind: Kind, name: str, error: str | None) -> Record:
        """Note that something has just been attempted, with any error, and return its record."""
        record = self._record_of(records, kind, name)
        record.checked_at = now()
        if self.owner:  # nothing would ever clear the error of a one-off command
            record.owner = record.owner or self.owner
            record.began = None
            record.stale = None
            record.error = without_credentials(error) if error else error
        return record

    def _export_name(self) -> str | None:
        export = self.project.export
        return destination_of(self.lake, export.to).name if export else None

    def _mark_as_begun(self, records: Records, workspace: str) -> None:
        """Mark all that a run is to do, so that whatever a kill cuts off shows as stale."""
        project = self.project
        export = self._export_name()
        for job in project.jobs:
            record = self._record_of(records, "job", job.name)
            record.owner = self.owner
            record.began = workspace
        for record in records.values():
            if record.kind == "model":
                record.began = workspace if project.models else None
        for name in models.names_in(project.models):
            self._record_of(records, "model", f"{PROJECT_SCHEMA}.{name}").began = workspace
        for name in project_checks.paths_by_name(project, self.lake):
            record = self._record_of(records, "check", name)
            record.owner = self.owner
            record.began = workspace
        if export:
            self._record_of(records, "export", export).began = workspace

    def _drop_what_has_gone(self, records: Records) -> None:
        """Drop what this project no longer has, and all of a config that no longer has a job."""
        export = self._export_name()
        configs = {declared.config for declared in self.lake.ledger().declared.values()}
        for key, record in list(records.items()):
            if record.owner == self.owner:
                is_gone = self._has_left_the_project(record, export)
            else:
                is_gone = self._is_orphaned(record, configs)
            if is_gone:
                del records[key]

    def _has_left_the_project(self, record: Record, export: str | None) -> bool:
        """Whether one of this project's records is about something that it no longer has."""
        project = self.project
        if record.kind == "job":
            return bool(project.config) and record.name not in project.config_jobs
        if record.kind == "check":
            return not project.checks
        if record.kind == "export":
            return record.name != export
        if record.kind == "config":
            return not self._is_served()
        return False  # the models' records are renewed when they are published

    def _is_orphaned(self, record: Record, configs: Collection[str]) -> bool:
        """Whether a record is of another config, which is not among the `configs` with jobs."""
        if not self.project.config:
            return False
        if not record.owner or record.owner.startswith(FLOW_PREFIX) or record.owner in configs:
            return False
        is_taken_over = record.kind == "job" and record.name in self.project.config_jobs
        return not is_taken_over

    def declare(self, workspace: Path | None = None) -> None:
        """Record what the project consists of, and drop what it no longer has.

        A run gives a `workspace`, which it holds until it ends.
        """
        project = self.project
        pipelines = {job.pipeline.name: job.pipeline for job in project.all_jobs}
        for pipeline in pipelines.values():
            definitions.keep(self.lake, pipeline)
        if self.owner is None:
            return
        declared = self.lake.ledger().declared
        if project.updated_declarations(declared) != declared:
            with self.lake.editing_ledger() as ledger:
                ledger.declared = project.updated_declarations(ledger.declared)
            self.has_changed = True
        job_inputs.tidy_left_jobs(self.lake)
        with self._editing_records() as records:
            self._drop_what_has_gone(records)
            for name, config_job in project.config_jobs.items():
                record = self._record_of(records, "job", name)
                record.owner = self.owner
                record.version = config_job.version
                record.after = list(config_job.after)
                record.is_scheduled = config_job.schedule.is_set
            if export := self._export_name():
                self._record_of(records, "export", export).owner = self.owner
            if workspace:
                self._mark_as_begun(records, workspace.name)

    def _is_served(self) -> bool:
        """Whether a `serve` is running on the lake."""
        with self.lake.lock("serve", wait=False) as is_idle:
            return not is_idle

    def config(self, error: object | None) -> None:
        """Record why `serve` cannot take up the config, or that it has."""
        assert self.owner
        with suppress(LakeError), self._editing_records() as records:
            if error:
                self._record_attempt(records, "config", self.owner, str(error))
            else:
                records.pop(health.key_of("config", self.owner), None)
        self.failures["the config"] = {"": str(error)} if error else {}

    def digest_of_parent_runs(self, job: Job) -> str | None:
        """Return a digest of the current runs of the jobs that a job follows.

        It is None unless the job takes a model's rows.
        """
        if not job.model:
            return None
        parents = self.project.parent_keys(job)
        states = index.states(History(self.lake))
        return health.digest_of_current_runs(state for state in states if state.job_key in parents)

    def job(
        self, job: Job, outcomes: list[Outcome], parents: str | None, stale: Sequence[str]
    ) -> None:
        """Record how a job went.

        `parents` is what `parents_of` gave before it ran, and `stale` are the reasons why it is
        still out of date.
        """
        why_stale = first_of(stale)
        self.failures |= alerts.job_failures(job.name, outcomes, why_stale)
        # A failure that has left a run shows through its input, for as long as that is failing.
        unrecorded = [
            outcome.error
            for outcome in outcomes
            if isinstance(outcome, Failure) and outcome.run_id is None
            if not isinstance(outcome.error, NoInputError | InputBusyError)
        ]
        with self._editing_records() as records:
            record = self._record_attempt(records, "job", job.name, first_of(unrecorded))
            if self.owner:
                record.stale = why_stale
                record.followed = parents
            if self.project.config:
                record.attempted_version = job.version

    def _note_errors(self, subject: str, errors: Mapping[str, GridlakeError]) -> None:
        self.errors += errors.values()
        self.failures[subject] = {name: str(error) for name, error in errors.items()}

    def models(self, errors: Mapping[str, GridlakeError]) -> None:
        """Record that the models have been published, and note their errors for the alerts.

        The records get only the time, since the errors are in the lake's index of models.
        """
        self._note_errors("models", errors)
        with self._editing_records() as records:
            for key, record in list(records.items()):
                if record.kind == "model":
                    del records[key]
            for name in model_index.read_index(self.lake):
                self._record_of(records, "model", name).checked_at = now()

    def checks(self, report: CheckReport) -> None:
        """Record how each of the project's checks went, and drop those that it no longer has."""
        self._note_errors("checks", report.errors)
        with self._editing_records() as records:
            for key, record in list(records.items()):
                is_own_check = record.kind == "check" and record.owner == self.owner
                if is_own_check and record.name not in report.reads:
                    del records[key]
            for name, reads in report.reads.items():
                error = str(report.errors[name]) if name in report.errors else None
                record = self._record_attempt(records, "check", name, error)
                record.tables = dict.fromkeys(reads, "")

    def export(self, report: ExportReport) -> None:
        """Record how the export went, and the versions of the tables that it now holds."""
        self._note_errors("export", report.errors)
        with self._editing_records() as records:
            error = first_of(list(report.errors.values()))
            record = self._record_attempt(records, "export", self._export_name() or "", error)
            record.tables = report.versions
            record.altered = None

    def export_skipped(self, obstacle: str | None = None) -> None:
        """Record that this run has not updated the export. An `obstacle` says why that waits."""
        # Only a job that has left the config with inputs calls for an alert. Any other job that
        # the export waits for will run, or sends an alert of its own.
        if obstacle and health.left_with_inputs(Snapshot.of(self.lake).health, self.owner):
            self.failures["export"] = {"": f"it waits, because {obstacle}"}
        with self._editing_records() as records:
            self._record_of(records, "export", self._export_name() or "").began = None

    def stopped(self, jobs: Sequence[str], cause: object) -> None:
        """Record that some jobs have failed as a whole, for one `cause`."""
        for job in jobs:
            self.failures |= alerts.stopped_job_failures(job, cause)
        if self.owner and self.lake.ledger_bytes():
            with (
                suppress(LakeError),
                self._editing_records() as records,
            ):  # the lake may be what failed
                for job in jobs:
                    record = self._record_attempt(records, "job", job, str(cause))
                    record.attempted_version = record.version

    def finish(self) -> list[str]:
        """Show the new health in the catalog and send the alerts. Returns warnings about those."""
        if self.has_changed:
            with suppress(LakeError):  # the next query rebuilds it
                catalog.refresh(self.lake, machine.memory_for_data(self.project.memory))
        return alerts.update(self.project.lake, self.project.notify, self.failures)


def record_stop(project: Project, names: Sequence[str], cause: object) -> list[str]:
    """Record that some jobs or matrices could not start or were killed, and send the alerts.

    Returns a warning for each alert that could not be sent.
    """
    recorder = Recorder(project)
    records = health.read(recorder.lake).values()
    known_jobs = [record.name for record in records if record.kind == "job"]
    for name in names:
        jobs = [job for job in known_jobs if is_job_named(job, name)]
        recorder.stopped(jobs or [name], cause)
    return recorder.finish()
