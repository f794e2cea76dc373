"""Recording how each stage of a project's run went: for `health`, and for the alerts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from gridlake.errors import GridlakeError, InputBusyError, LakeError, NoInputError
from gridlake.lake import catalog, health, model_index
from gridlake.lake.health import Kind, Record, Records
from gridlake.lake.manifest import now
from gridlake.lake.store import Lake
from gridlake.project import alerts
from gridlake.project.definition import Project
from gridlake.project.destinations import destination_of
from gridlake.project.exports import Exported
from gridlake.project.project_checks import Checked
from gridlake.results import Failure, Outcome
from gridlake.runner.job import Job


def _first(errors: Sequence[object]) -> str | None:
    more = f" (and {len(errors) - 1:,} more)" if len(errors) > 1 else ""
    return f"{errors[0]}{more}" if errors else None


class Recorder:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.lake = Lake(project.lake)
        self.failures: dict[str, alerts.Failures] = {}  # by the subjects of the alerts
        self.errors: list[GridlakeError] = []  # of the stages after the jobs
        self.has_changed = False  # in more than its times
        self.owner = project.flow and f"the flow of {project.flow}"
        if project.config:
            self.owner = self.lake.input_name(project.config.resolve())

    @contextmanager
    def _records(self) -> Iterator[Records]:
        def timeless(records: Records) -> list[Record]:
            return [replace(each, checked_at=None) for each in records.values() if each.owner]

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
            record.owner, record.error = record.owner or self.owner, error
        return record

    def _export_name(self) -> str | None:
        export = self.project.export
        return destination_of(self.lake, export.to).name if export else None

    def declare(self) -> None:
        """Record what the project consists of, and drop what it no longer has."""
        if self.owner is None:
            return
        project, export = self.project, self._export_name()
        with self._records() as records:
            for key, each in list(records.items()):
                if each.owner != self.owner:
                    continue
                if each.kind == "job" and project.config and each.name not in project.pipelines:
                    each.is_removed, each.is_scheduled, each.error = True, False, None
                is_gone = each.name != export if each.kind == "export" else not project.checks
                if each.kind in ("export", "check") and is_gone:
                    del records[key]
            for name, schedule in project.schedules.items():
                record = self._record(records, "job", name)
                record.owner, record.is_removed = self.owner, False
                record.after = list(project.after[name])
                record.is_scheduled = schedule.is_set
            if export:
                self._record(records, "export", export).owner = self.owner

    def job(self, job: Job, outcomes: list[Outcome]) -> None:
        self.failures |= alerts.of_job(job.name, outcomes)
        # A failure that has left a run shows through its input, for as long as that is failing.
        unrecorded = [
            each.error
            for each in outcomes
            if isinstance(each, Failure) and each.run_id is None
            if not isinstance(each.error, NoInputError | InputBusyError)
        ]
        with self._records() as records:
            self._attempted(records, "job", job.name, _first(unrecorded))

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

    def checks(self, checked: Checked) -> None:
        self._stage("checks", checked.errors)
        with self._records() as records:
            for key, each in list(records.items()):
                if (each.kind, each.owner) == (
                    "check",
                    self.owner,
                ) and each.name not in checked.reads:
                    del records[key]
            for name, reads in checked.reads.items():
                error = str(checked.errors[name]) if name in checked.errors else None
                self._attempted(records, "check", name, error).tables = dict.fromkeys(reads, "")

    def export(self, exported: Exported) -> None:
        self._stage("export", exported.errors)
        with self._records() as records:
            error = _first(list(exported.errors.values()))
            record = self._attempted(records, "export", self._export_name() or "", error)
            record.tables = exported.versions

    def stopped(self, jobs: Sequence[str], cause: object) -> None:
        for job in jobs:
            self.failures |= alerts.of_stopped_job(job, cause)
        if self.owner and self.lake.ledger_bytes():
            with suppress(LakeError), self._records() as records:  # the lake may be what failed
                for job in jobs:
                    self._attempted(records, "job", job, str(cause))

    def finish(self) -> list[str]:
        """Show the new health in the catalog, and send the alerts. Gives warnings about those."""
        if self.has_changed:
            with suppress(LakeError):  # the next query rebuilds it
                catalog.refresh(self.lake)
        return alerts.update(self.project.lake, self.project.notify, self.failures)


def record_stop(project: Project, jobs: Sequence[str], cause: object) -> list[str]:
    """For jobs that could not start, or whose process was killed."""
    recorder = Recorder(project)
    recorder.stopped(jobs, cause)
    return recorder.finish()
