"""A project's run. Every command, call, flow and scheduled tick that runs a job comes here."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gridlake.base.connection import queries_limited_to
from gridlake.base.errors import GridlakeError
from gridlake.engine.results import Outcome
from gridlake.flows.executor import Executor
from gridlake.flows.job import run_job
from gridlake.lake.store import Lake
from gridlake.project import exports, finding, models
from gridlake.project.definition import Project
from gridlake.project.project_checks import run_checks
from gridlake.project.recording import Recorder


@dataclass
class ProjectResult:
    outcomes: list[Outcome]
    errors: list[GridlakeError] = field(default_factory=list)  # of the stages after the jobs


def _run_stages(
    project: Project, lake: Lake, executor: Executor, recorder: Recorder
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for job in project.jobs:
        parents = recorder.parents_of(job)
        own = executor.job(job, lake, partial(run_job, project, job, lake))
        recorder.job(job, own, parents)
        outcomes += own

    if project.models:
        publish = partial(models.publish, lake, project.folders, project.memory)
        recorder.models(executor.stage("models", f"{project.models.name}/", publish).errors)
    else:
        models.follow_runs(lake, project.memory)

    checked = None
    if project.checks:
        checked = executor.stage("checks", "project", partial(run_checks, project, lake))
        recorder.checks(checked)

    if project.export and checked and checked.errors:
        executor.observer.tell("note", "the export is held back until the project's checks pass")
        recorder.export_left_out()
    elif project.export:
        export = partial(exports.keep_current, lake, project, checked.results if checked else None)
        exported = executor.stage("export", f"{Path(project.export.to).name}/", export)
        if exported.is_overtaken:
            recorder.export_left_out()
        else:
            recorder.export(exported)
    return outcomes


def run_project(project: Project, executor: Executor) -> ProjectResult:
    """Each job, upstream first, and then the models, the checks, the export and the alerts."""
    recorder, observer = Recorder(project), executor.observer
    for note in project.notes:
        observer.tell("note", note)
    try:
        lake = Lake.create(project.lake)
        finding.admit_pipelines(project, lake)
        with lake.workspace() as sign_of_life, queries_limited_to(project.timeout):
            recorder.declare(sign_of_life)
            outcomes = _run_stages(project, lake, executor, recorder)
    except Exception as error:
        recorder.stopped([job.name for job in project.jobs], error)
        raise
    finally:
        for warning in recorder.finish():
            observer.tell("warning", warning)
    return ProjectResult(outcomes, recorder.errors)
