"""Taking things out of a lake: `forget` retires inputs, and `prune` deletes runs that have ended.

A *retired* input is out of the tables, but its runs stay on the disk. A run has *ended* once it is
*superseded* by a later good run of its input, or its input is retired. A failed run also ends when
a later attempt finds its input ok or missing.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from gridlake.base.disk import flush, is_match
from gridlake.base.errors import UsageError, unknown
from gridlake.lake import catalog, verify
from gridlake.lake.history import FullInputState, History, InputHistory, InputState, jobs_named
from gridlake.lake.integrity import RunFolder, damage_message, full_damage, read_run
from gridlake.lake.records import Ledger, Timestamp, run_key, seconds_ago, start_of_run
from gridlake.lake.store import Lake

_END_OF_TIME = "9" * 21  # sorts after every timestamp


def _inputs_matching(
    lake: Lake, states: list[FullInputState], paths: Mapping[str, str], given: str
) -> list[FullInputState]:
    """Return the inputs that a user means by a path or a name, or else by a folder or a pattern.

    `paths` are those of the inputs' files, by key. Raises UsageError if there are none.
    """
    real_path = os.path.realpath(os.path.expanduser(given))
    names = {state.key: state.input for state in states}
    spellings = ((paths, real_path), (names, given))
    for by_key, wanted in spellings:
        matches = [state for state in states if by_key[state.key] == wanted]
        if matches:
            return matches
    for by_key, pattern in spellings:
        matches = [
            state
            for state in states
            if by_key[state.key].startswith(f"{pattern}/") or is_match(by_key[state.key], pattern)
        ]
        if matches:
            return matches
    close = get_close_matches(lake.input_name(Path(real_path)), sorted(set(names.values())), n=1)
    hint = f"did you mean {close[0]!r}?" if close else "see `gridlake status`"
    raise UsageError(f"the lake has no input {given!r}; {hint}")


def _inputs_of_job(states: list[FullInputState], job: str) -> list[FullInputState]:
    """Return the inputs of the job, or of the matrix of jobs, that has some name."""
    jobs = jobs_named([job], sorted({state.job for state in states}))
    # A job that has become a matrix is forgotten without the combinations that replace it.
    if any(state.job == job and state.state != "retired" for state in states):
        jobs = [job]
    return [state for state in states if state.job in jobs]


def drop_forgotten_jobs(ledger: Ledger, states: Iterable[InputState]) -> None:
    """Drop from the ledger each job that has left its config, once all its inputs are retired."""
    with_inputs = {state.job_key for state in states if state.state != "retired"}
    ledger.declared = {
        key: job for key, job in ledger.declared.items() if key in with_inputs or not job.has_left
    }


def forget(
    lake: Lake, names: Sequence[str], job: str | None, pipeline: str | None = None
) -> list[FullInputState]:
    """Retire some inputs, or all of a job or a pipeline, in one step.

    Returns those that were not retired yet.
    """
    if not names and job is None and pipeline is None:
        raise UsageError("name the inputs to forget, or give --job for all of a job's")
    if pipeline not in (None, *lake.pipeline_names()):
        raise UsageError(unknown("pipeline", str(pipeline), lake.pipeline_names()))
    history = History(lake)
    all_states = history.states()
    states = [state for state in all_states if pipeline in (None, state.pipeline)]
    if job is not None:
        states = _inputs_of_job(states, job)
    if names:
        paths = {state.key: str(history.paths_of(state)[0]) for state in states}
        keys = {
            state.key for name in names for state in _inputs_matching(lake, states, paths, name)
        }
        states = [state for state in states if state.key in keys]
    chosen = [state for state in states if state.state != "retired"]
    if chosen and not lake.dry_run:
        with lake.editing_ledger() as ledger:
            history.retire(ledger, chosen)
            retired = {state.key for state in chosen}
            drop_forgotten_jobs(ledger, [state for state in all_states if state.key not in retired])
        catalog.refresh(lake)
    return sorted(chosen, key=lambda state: (state.job, state.input))


@dataclass(frozen=True)
class EndedRun:
    """A run that no longer shows in the tables or in its input's state."""

    history: InputHistory
    run: RunFolder
    ended_at: Timestamp

    @property
    def name(self) -> str:
        """The run as `pipeline/run_id`."""
        return run_key(self.history.pipeline, self.run.run_id)


@dataclass(frozen=True)
class PruneResult:
    """What a prune has dropped, or would drop in a dry run."""

    dropped: list[EndedRun]
    errors: list[str]  # of damaged current runs, behind which nothing was dropped


def _runs_with_successors(
    history: InputHistory, cutoff: Timestamp
) -> Iterator[tuple[RunFolder, Timestamp]]:
    """Yield an input's runs up to the cutoff, oldest first, each with when it was superseded.

    That is `_END_OF_TIME` if none of those runs supersedes it.
    """
    not_superseded: list[RunFolder] = []
    for run_id in reversed(history.run_ids):
        if start_of_run(run_id) > cutoff:
            break
        run = read_run(history.lake, history.pipeline, run_id)
        if run is None:
            continue
        if run.succeeded:
            for earlier in not_superseded:
                yield earlier, run.published_at
            not_superseded = []
        not_superseded.append(run)
    for run in not_superseded:
        yield run, _END_OF_TIME


def _ended_runs(history: InputHistory, cutoff: Timestamp) -> list[EndedRun]:
    """List an input's runs that had ended by the cutoff, oldest first."""
    ended_runs = []
    for run, superseded_at in _runs_with_successors(history, cutoff):
        events = list(history.entry.retired_at)
        if not run.succeeded:
            events.append(history.entry.seen_at)
        later_events = [time for time in events if time > run.run_id]
        ended_at = min([superseded_at, *later_events])
        if ended_at <= cutoff and ended_at != _END_OF_TIME:
            ended_runs.append(EndedRun(history, run, ended_at))
    return ended_runs


def _runs_to_drop(
    history: InputHistory, cutoff: Timestamp, keep: int, only: tuple[str, str] | None
) -> list[EndedRun]:
    """List the runs of one input that `prune` should drop."""
    if len(history.run_ids) < 2 and history.key not in history.ledger.inputs:
        return []  # nothing can have ended its only run
    only_pipeline, only_job = only or (None, None)
    if only and history.pipeline != only_pipeline:
        return []
    ended_runs = _ended_runs(history, cutoff)
    to_drop = ended_runs[: max(len(ended_runs) - keep, 0)]
    if to_drop and only:
        state = history.state()
        if state and state.job != only_job:
            return []
    return to_drop


def _damage_of_current_run(history: InputHistory) -> verify.Finding | None:
    """Read an input's current run in full, and return a finding if it is damaged."""
    current, _ = history.latest()
    if current is None:
        return None
    damage = current.damage or full_damage(history.lake, current)
    if not damage:
        return None
    return verify.Finding.of(history.pipeline, current.run_id, current.manifest, damage)


def _merged(periods: list[list[Timestamp]]) -> list[list[Timestamp]]:
    """Sort periods of `[start, end]`, join those that touch or overlap, and drop empty ones."""
    merged: list[list[Timestamp]] = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        elif start < end:
            merged.append([start, end])
    return merged


def _mark_dropped(lake: Lake, ledger: Ledger, to_drop: list[EndedRun]) -> None:
    """Note in a ledger that some runs are pruned.

    This is the prune's one atomic step. The folders can then go in any order, or later.
    """
    ledger.dropping = sorted({*ledger.dropping, *(ended.name for ended in to_drop)})
    periods = [[ended.run.published_at, ended.ended_at] for ended in to_drop if ended.run.succeeded]
    ledger.pruned = _merged([*ledger.pruned, *periods])
    ledger.prunes += 1
    for ended in to_drop:
        ledger.damaged.pop(ended.name, None)
        entry = ledger.inputs.get(ended.history.key)
        if entry and entry.latest_run == ended.run.run_id:
            entry.latest_run = None
    _trim_entries(lake, ledger, {ended.history.key for ended in to_drop})


def _trim_entries(lake: Lake, ledger: Ledger, keys: set[str]) -> None:
    """Drop from some inputs' entries whatever matters only to runs that are being dropped."""
    dropping = set(ledger.dropping)
    histories = History(lake).inputs
    for key in keys & ledger.inputs.keys():
        entry = ledger.inputs[key]
        history = histories[key]
        remaining = [
            run_id
            for run_id in history.run_ids
            if run_key(history.pipeline, run_id) not in dropping
        ]
        if remaining:
            oldest = remaining[-1]
            entry.retired_at = [time for time in entry.retired_at if time > oldest]
        elif entry.seen == "missing":
            entry.retired_at = []
        else:
            del ledger.inputs[key]


def _remove_folders(lake: Lake, names: list[str]) -> None:
    """Delete the folders of pruned runs, by moving them to a workspace that is then removed."""
    catalog.refresh(lake)  # from here on, no new catalog can name these runs
    with lake.workspace() as trash, lake.editing_ledger() as ledger:
        for name in set(names) & set(ledger.dropping):
            folder = lake.root / name
            if folder.exists():
                folder.rename(trash / name.replace("/", "-"))
            lake.check_results_path(folder.name).unlink(missing_ok=True)
        for pipeline in {name.partition("/")[0] for name in names}:
            flush(lake.root / pipeline)
        ledger.dropping = sorted(set(ledger.dropping) - set(names))


def prune(
    lake: Lake, keep: int = 0, older_than: float | None = None, only: tuple[str, str] | None = None
) -> PruneResult:
    """Drop the runs that ended over `older_than` seconds ago, but for each input's `keep` newest.

    `only` is a pipeline and a job. An input whose current run is damaged keeps all its runs.
    """
    history = History(lake)
    cutoff = _END_OF_TIME if older_than is None else seconds_ago(older_than)
    to_drop: list[EndedRun] = []
    damaged: list[verify.Finding] = []
    for input_history in history.inputs.values():
        runs = _runs_to_drop(input_history, cutoff, keep, only)
        if not runs:
            continue
        if finding := _damage_of_current_run(input_history):
            damaged.append(finding)
        else:
            to_drop += runs
    if damaged:
        damaged = verify.without_pruned(lake, damaged)

    if not lake.dry_run:
        verify.record(lake, damaged)
        if to_drop:
            with lake.editing_ledger() as ledger:
                _mark_dropped(lake, ledger, to_drop)
        if names := lake.ledger().dropping:  # also those of a prune that was cut short
            _remove_folders(lake, names)
        elif damaged:
            catalog.refresh(lake)
    errors = [damage_message(finding.run_id, str(finding.error)) for finding in damaged]
    return PruneResult(to_drop, errors)
