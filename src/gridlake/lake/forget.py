"""Retiring inputs by name."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from gridlake.base import globs
from gridlake.base.errors import UsageError, unknown
from gridlake.lake import catalog
from gridlake.lake.history import History, InputState
from gridlake.lake.store import Lake


def _named(lake: Lake, states: list[InputState], given: str) -> list[InputState]:
    """The inputs at a path or with that name in the lake, or else those of a folder or pattern."""
    at_path = lake.input_name(Path(os.path.realpath(os.path.expanduser(given))))
    for name in (at_path, given):
        if found := [each for each in states if each.input == name]:
            return found
    for pattern in (at_path, given):
        if found := [
            each
            for each in states
            if each.input.startswith(f"{pattern}/") or globs.matches(each.input, pattern)
        ]:
            return found
    inputs = sorted({each.input for each in states})
    close = get_close_matches(at_path, inputs, n=1)
    hint = f"did you mean {close[0]!r}?" if close else "see `gridlake status`"
    raise UsageError(f"the lake has no input {given!r}; {hint}")


def forget(
    lake: Lake, names: Sequence[str], job: str | None, pipeline: str | None = None
) -> list[InputState]:
    """Retire some inputs, or all of a job, in one step. Gives those that were not retired yet."""
    if not names and job is None and pipeline is None:
        raise UsageError("name the inputs to forget, or give --job for all of a job's")
    if pipeline not in (None, *lake.pipeline_names()):
        raise UsageError(unknown("pipeline", str(pipeline), lake.pipeline_names()))
    history = History(lake)
    states = [each for each in history.states() if pipeline in (None, each.pipeline)]
    if job is not None:
        jobs = sorted({each.job for each in states})
        if job not in jobs:
            raise UsageError(unknown("job", job, jobs))
        states = [each for each in states if each.job == job]
    if names:
        keys = {each.key for name in names for each in _named(lake, states, name)}
        states = [each for each in states if each.key in keys]
    chosen = [each for each in states if each.state != "retired"]
    if chosen and not lake.dry_run:
        with lake.changing() as ledger:
            history.retire(ledger, chosen)
        catalog.refresh(lake)
    return sorted(chosen, key=lambda each: (each.job, each.input))
