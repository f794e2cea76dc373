"""Before a job runs: whether the lake takes its pipeline, and which inputs it has and has lost."""

from pathlib import Path

from gridlake.engine import inputs
from gridlake.engine.inputs import Gone, Input
from gridlake.engine.job import Job
from gridlake.lake import definitions
from gridlake.lake.history import History
from gridlake.lake.store import Lake
from gridlake.project import feeding
from gridlake.project.definition import Project


def find(project: Project, job: Job, history: History, workspace: Path) -> tuple[list[Input], Gone]:
    if job.model:
        found = feeding.inputs_of(project, job, history.lake, workspace)
        return found, inputs.not_given(history, job, found)
    found = inputs.expand(job.paths, history.lake, workspace)
    if not job.settings.on_missing:
        return found, Gone()
    found = inputs.without_the_gone(history, job, found)
    return found, inputs.find_gone(history, job, found)


def admit_pipelines(project: Project, lake: Lake) -> None:
    """Keep the definitions of a project's own pipelines, unless one would spoil current runs."""
    running = {job.pipeline.name: job.pipeline for job in project.jobs}
    for pipeline in (*running.values(), *project.pipelines.values()):
        if pipeline.is_builtin:
            continue
        kept = definitions.kept(lake, pipeline.name)
        if kept and running.get(pipeline.name) is not pipeline:  # models need only some definition
            continue
        errors = {each.fingerprint: definitions.conflict(lake, pipeline, each) for each in kept}
        for state in History(lake).states() if any(errors.values()) else ():
            run = state.current
            if run and run.pipeline == pipeline.name and (error := errors.get(run.definition)):
                raise error
        if not lake.dry_run:
            definitions.keep(lake, pipeline)
