"""A project's run. Every command, call, flow and scheduled tick that runs a job comes here."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gridlake.errors import GridlakeError
from gridlake.flows.executor import Errors, Executor
from gridlake.flows.job import run_job
from gridlake.lake.store import Lake
from gridlake.project import alerts, exports, models
from gridlake.project.definition import Export, Project
from gridlake.project.removed_jobs import removed_jobs
from gridlake.results import Outcome
from gridlake.runner.observer import Observer
from gridlake.terminal import counted


@dataclass
class ProjectResult:
    outcomes: list[Outcome] = field(default_factory=list)
    errors: list[GridlakeError] = field(default_factory=list)  # of the models and the export


def run_project(project: Project, executor: Executor) -> ProjectResult:
    """Each job, then the models, the export and the alerts. What fails stops nothing after it."""
    result, observer = ProjectResult(), executor.observer
    failures: dict[str, alerts.Failures] = {}

    def record(subject: str, errors: Errors) -> None:
        result.errors += errors.values()
        failures[subject] = alerts.of_errors(errors)

    try:
        lake = Lake.create(project.lake)
        for job in project.jobs:
            outcomes = executor.job(job, lake, partial(run_job, job, lake))
            result.outcomes += outcomes
            failures |= alerts.of_job(job.name, outcomes)
        for note in removed_jobs(lake, project, result.outcomes):
            observer.tell("note", note)

        if project.models:
            work = partial(_publish_models, lake, project.models, observer)
            record("models", executor.stage("models", f"{project.models.name}/", work))
        else:
            models.follow_runs(lake)

        if project.export:
            work = partial(_export, lake, project.export, project.memory, observer)
            record("export", executor.stage("export", f"{Path(project.export.to).name}/", work))
    except Exception as error:
        for job in project.jobs:
            failures |= alerts.of_stopped_job(job.name, error)
        raise
    finally:
        for warning in alerts.update(project.lake, project.notify, failures):
            observer.tell("warning", warning)
    return result


def _publish_models(lake: Lake, folder: Path, observer: Observer) -> Errors:
    changes = models.publish(lake, folder)
    for name, what in changes.done.items():
        observer.tell("info", f"{name}: {what}")
    return changes.errors


def _export(lake: Lake, export: Export, memory: int | None, observer: Observer) -> Errors:
    exported = exports.keep_current(lake, export, memory)
    if exported.written:
        observer.tell("info", f"exported {counted(len(exported.written), 'file')} to {export.to}")
    return exported.errors
