"""Before a job runs: whether the lake takes its pipeline, and which inputs it has and has lost.

A *one-off* job is that of a command or a flow with no config. A job has *left* its config if the
lake's ledger has it from that config, and the file no longer does.
"""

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
    """Return a job's inputs, and those that it has in the lake and no longer finds.

    A one-off command looks for the latter only if `on_missing` is set.
    """
    if job.model:
        from gridlake.project import followers  # other jobs start sooner without it

        items = followers.inputs_of(project, job, history.lake, workspace)
        return items, missing_inputs.find_gone_from_model(history, job, items)
    items = inputs.expand(job, history.lake, workspace)
    if not (project.config or job.settings.on_missing):
        return items, GoneInputs()
    items = missing_inputs.mark_gone_files(history, job, items)
    return items, missing_inputs.find_gone(history, job, items)


def admit_one_off(job: Job, lake: Lake) -> None:
    """Refuse a pipeline that conflicts with another of its name, whose runs the lake has."""
    pipeline = job.pipeline
    if pipeline.name in RESERVED:  # no other pipeline can have its name
        return
    namesakes = {kept.definition: kept for kept in definitions.kept(lake, pipeline.name)}
    if pipeline.name in builtin.names():
        namesakes[""] = builtin.pipelines()[pipeline.name]  # a built-in's definition is empty
    conflicts = {
        definition: definitions.conflict(lake, pipeline, namesake)
        for definition, namesake in namesakes.items()
    }
    if not any(conflicts.values()):
        return
    for state in History(lake).states():
        run = state.damaged.manifest if state.damaged else state.current
        if run and run.pipeline == pipeline.name:
            conflict = conflicts.get(run.saved_definition)
            if conflict:
                raise conflict


def tidy_left_jobs(lake: Lake) -> None:
    """Drop the jobs that have left their config with no inputs, and note the others' lost files.

    A file may go just as its job is renamed, and is then an input that only the old job keeps.
    """
    left = {key: job for key, job in lake.ledger().declared.items() if job.has_left}
    if not left:
        return
    history = History(lake)
    states = [state for state in history.states() if state.job_key in left]
    kept = [state for state in states if state.current and left[state.job_key].keeps_inputs]
    local = [state for state in kept if not buckets.is_url(state.input)]
    lost = [state for state in local if not os.path.lexists(history.paths_of(state)[0])]
    missing_inputs.record_missing(history, lost)
    with lake.editing_ledger() as ledger:
        drop_forgotten_jobs(ledger, states)
