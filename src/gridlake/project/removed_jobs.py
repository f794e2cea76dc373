"""The jobs that have results in the lake, and are no longer in the config."""

import shlex
from collections import Counter
from collections.abc import Iterable

from gridlake.lake.history import History, key_of
from gridlake.lake.store import Lake
from gridlake.project.definition import Project
from gridlake.results import Outcome
from gridlake.terminal import counted


def removed_jobs(lake: Lake, project: Project, just_run: Iterable[Outcome] = ()) -> list[str]:
    """A note for each. The inputs that have `just_run` need not be looked at."""
    if project.config is None:
        return []
    seen = {key_of(each.pipeline, each.job, each.input) for each in just_run}
    others = (each for key, each in History(lake).inputs.items() if key not in seen)
    counts = Counter(
        (state.pipeline, state.job)
        for each in others
        if (state := each.state()) and state.state != "retired"
    )
    return [
        f"the {pipeline} job {job!r} is not in {project.config.name}, but the lake still has "
        f"{counted(count, 'input')} of it. To retire them, run "
        f"`gridlake forget --job {shlex.quote(job)} --pipeline {pipeline}`"
        for (pipeline, job), count in sorted(counts.items())
        # A job that is named after its pipeline holds the results of one-off commands.
        if project.pipelines.get(job) != pipeline and job not in (pipeline, "")
    ]
