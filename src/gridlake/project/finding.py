"""A job's inputs, from its paths or from its model, and those that it had and no longer has."""

from pathlib import Path

from gridlake.lake.history import History
from gridlake.project import feeding
from gridlake.project.definition import Project
from gridlake.runner import inputs, missing
from gridlake.runner.inputs import Input
from gridlake.runner.job import Job
from gridlake.runner.missing import Gone


def find(project: Project, job: Job, history: History, workspace: Path) -> tuple[list[Input], Gone]:
    if job.model:
        found = feeding.inputs(project, job, history.lake, workspace)
        return found, missing.not_given(history, job, found)
    found = inputs.expand(job.paths, history.lake, workspace)
    if not job.settings.on_missing:
        return found, Gone()
    found = missing.without_the_gone(history, job, found)
    return found, missing.find(history, job, found)
