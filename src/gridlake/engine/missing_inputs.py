"""Deciding what becomes of the inputs that a job has in the lake and no longer finds.

Such an input is *retired*, which takes it out of the tables, or *kept*, which leaves it in. If it
can be neither, it is *stale*, and leaves its job out of date.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gridlake.base import buckets
from gridlake.base.disk import is_folder_or_pattern
from gridlake.base.errors import ModelError, ServiceError
from gridlake.base.text import counted
from gridlake.engine import kept_inputs
from gridlake.engine.inputs import Input, path_of
from gridlake.engine.job import Job
from gridlake.lake.history import FullInputState, History, input_key

_MOST_NAMES = 5


@dataclass
class GoneInputs:
    """The inputs that a job no longer finds, by what becomes of them."""

    retired: list[FullInputState] = field(default_factory=list)
    kept: list[FullInputState] = field(default_factory=list)
    # The job cannot give what a new lake would while it has these. They are listed by the reason.
    stale: dict[str, list[FullInputState]] = field(default_factory=dict)

    @property
    def missing(self) -> list[FullInputState]:
        """The inputs that are not retired: the kept ones and the stale ones."""
        return [*self.kept, *(state for states in self.stale.values() for state in states)]

    @property
    def kept_inputs(self) -> list[Input]:
        """The kept inputs that have rows, and so must follow any change of their job."""
        return [
            Input(state.input, Path(), kept=state.current) for state in self.kept if state.current
        ]


def _is_readable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.R_OK | os.X_OK)


def _searched_folder(path: Path) -> Path:
    """Return the folder that a job looks in: the part of a pattern before its first wildcard."""
    if path.is_dir():
        return path
    return next(
        parent for parent in path.parents if parent.is_dir() or not is_folder_or_pattern(parent)
    )


def mark_gone_files(history: History, job: Job, items: list[Input]) -> list[Input]:
    """Return the inputs, with a `problem` set on each file that the lake knows and that has gone.

    So a path that the job names outright counts as missing, and not as failing.
    """

    def is_gone(item: Input) -> bool:
        if item.problem or buckets.is_url(item.name) or os.path.lexists(item.path):
            return False
        state = history.of(job.pipeline.name, job.name, item.name).state()
        return bool(state and (state.current or state.state != "failing"))

    return [
        Input(item.name, item.path, "no such file or directory") if is_gone(item) else item
        for item in items
    ]


def _states_not_among(history: History, job: Job, items: list[Input]) -> Iterator[FullInputState]:
    """Yield the job's inputs in the lake that are not among `items`, nor retired."""
    pipeline = job.pipeline.name
    found_keys = {input_key(pipeline, job.name, item.name) for item in items if not item.problem}
    for key, input_history in history.inputs.items():
        if input_history.pipeline != pipeline or key in found_keys:
            continue
        state = input_history.state()
        if state and state.job == job.name and state.state != "retired":
            yield state


def _why_stale(job: Job, state: FullInputState) -> str | None:
    """Return why an input that has gone and is not retired leaves its job out of date, or None."""
    if state.current is None:  # it has no rows
        return None
    if job.settings.on_missing is None:
        return (
            'and does not say what to do with such inputs. Set on_missing = "retire" to take them '
            'out of the tables, or on_missing = "keep" to leave them in'
        )
    if job.settings.on_missing == "retire":
        return (
            "and cannot retire them, because a folder is absent or unreadable, or lists nothing "
            "at all. If it is gone for good, run `gridlake forget FOLDER`"
        )
    if changed := kept_inputs.changed_reading_options(job, state.current):
        return (
            f"and cannot read them again with the new {' and '.join(changed)}. Bring their files "
            "back, undo that change, or run `gridlake forget INPUT...`"
        )
    return None


def find_gone(history: History, job: Job, items: list[Input]) -> GoneInputs:
    """Sort the job's inputs in the lake that are not in `items` into retired, kept and stale."""
    gone = GoneInputs()
    if any(isinstance(item.error, ServiceError) for item in items):
        return gone  # a listing has failed, so nothing is known
    patterns = (path_of(given, job.folder) for given in job.paths if not buckets.is_url(given))
    searched_all = all(_is_readable(_searched_folder(pattern)) for pattern in patterns)
    found_files = {item.path for item in items if not item.problem}
    for state in _states_not_among(history, job, items):
        path, *other_paths = history.paths_of(state)
        # A folder that is absent or unreadable may be a share that is not mounted.
        is_certain = _is_readable(path.parent) and (searched_all or not os.path.lexists(path))
        if buckets.is_url(state.input):
            is_certain = not any(item.is_blank for item in items)
        is_to_retire = job.settings.on_missing == "retire" and is_certain
        has_another_name = bool(found_files.intersection([path, *other_paths]))
        was_a_folder = state.current is None and path.is_dir()  # it failed while it was absent
        if is_to_retire or has_another_name or was_a_folder:
            gone.retired.append(state)
        elif why := _why_stale(job, state):
            gone.stale.setdefault(why, []).append(state)
        else:
            gone.kept.append(state)
    return gone


def find_gone_from_model(history: History, job: Job, items: list[Input]) -> GoneInputs:
    """Return as retired the inputs that a job's model no longer gives.

    If the model has failed, that is unknown, and there are none.
    """
    if any(isinstance(item.error, ModelError) for item in items):
        return GoneInputs()
    return GoneInputs(retired=list(_states_not_among(history, job, items)))


def record_retired(history: History, gone: GoneInputs) -> None:
    """Note in the ledger which inputs are retired."""
    if gone.retired:
        with history.lake.editing_ledger() as ledger:
            history.retire(ledger, gone.retired)


def record_missing(history: History, states: Collection[FullInputState]) -> None:
    """Note in the ledger that some inputs are missing, unless it says so already."""
    if unnoted := [state for state in states if not history.inputs[state.key].is_noted_missing]:
        with history.lake.editing_ledger() as ledger:
            history.note_missing(ledger, unnoted)


def _count_and_names(inputs: list[FullInputState]) -> str:
    names = sorted(state.input for state in inputs)
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return f"{counted(len(names), 'input')} ({', '.join(names[:_MOST_NAMES])}{more})"


def notes_on(gone: GoneInputs) -> Iterator[str]:
    """Yield the notes that tell the user which inputs were retired, and which are kept."""
    if gone.retired:
        yield f"retired {_count_and_names(gone.retired)} that it no longer finds"
    if with_rows := [state for state in gone.kept if state.current]:
        yield f"the tables keep {_count_and_names(with_rows)} that it no longer finds"


def why_stale(gone: GoneInputs) -> list[str]:
    """Return a message for each reason why inputs that have gone leave their job out of date."""
    return [
        f"it no longer finds {_count_and_names(states)}, {why}"
        for why, states in gone.stale.items()
    ]
