"""Before a job runs: whether the lake takes its pipeline, and which inputs it has and has lost."""

import os
from pathlib import Path

from gridlake.base import buckets
from gridlake.engine import inputs, missing_inputs
from gridlake.engine.inputs import Input
from gridlake.engine.job import Job
from gridlake.engine.missing_inputs import GoneInputs
from gridlake.lake import definitions
from gridlake.lake.history import History
from gridlake.lake.store import Lake
from gridlake.lake.upkeep import drop_forgotten_jobs
from gridlake.project.definition import Project
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED


def find(
    project: Project, job: Job, history: History, workspace: Path
) -> tuple[list[Input], GoneInputs]:
    """Find a job's inputs. A one-off command looks for those that have gone only if it is asked."""
    if job.model:
        from gridlake.project import followers  # other jobs start sooner without it

        found = followers.inputs_of(project, job, history.lake, workspace)
        return found, missing_inputs.not_given(history, job, found)
    found = inputs.expand(job, history.lake, workspace)
    if not (project.config or job.settings.on_missing):
        return found, GoneInputs()
    found = missing_inputs.without_the_gone(history, job, found)
    return found, missing_inputs.find_gone(history, job, found)


def admit_one_off(job: Job, lake: Lake) -> None:
    """Refuse a pipeline whose runs would not fit those of its name that the lake has."""
    pipeline = job.pipeline
    if pipeline.name in RESERVED:  # no other pipeline can have its name
        return
    others = {other.definition: other for other in definitions.kept(lake, pipeline.name)}
    if pipeline.name in builtin.names():
        others[""] = builtin.pipelines()[pipeline.name]
    errors = {name: definitions.conflict(lake, pipeline, other) for name, other in others.items()}
    for state in History(lake).states() if any(errors.values()) else ():
        run = state.damaged.manifest if state.damaged else state.current
        if run and run.pipeline == pipeline.name and (error := errors.get(run.kept_definition)):
            raise error


def settle_left_jobs(lake: Lake) -> None:
    """Drop the jobs that have left their config with no inputs, and note the others' lost files.

    A file may go just as its job is renamed, and is then an input that only the old job keeps.
    """
    left = {key: job for key, job in lake.ledger().declared.items() if job.has_left}
    if not left:
        return
    history = History(lake)
    states = [state for state in history.states() if state.job_key in left]
    lost = [
        state
        for state in states
        if state.current and left[state.job_key].keeps_inputs and not buckets.is_url(state.input)
        if not os.path.lexists(history.paths_of(state)[0])
    ]
    missing_inputs.record_missing(history, lost)
    with lake.editing_ledger() as ledger:
        drop_forgotten_jobs(ledger, states)
