"""Retiring inputs, and dropping the runs that are superseded, retired or past failures."""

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
from gridlake.lake.records import Ledger, Timestamp, seconds_ago, start_of_run
from gridlake.lake.store import Lake

_FOR_EVER = "9" * 21


def _named(
    lake: Lake, states: list[FullInputState], paths: Mapping[str, str], given: str
) -> list[FullInputState]:
    """The inputs at a path or with that name in the lake, or else those of a folder or pattern.

    `paths` are those of their files, by key.
    """
    real_path = os.path.realpath(os.path.expanduser(given))
    at_path = lake.input_name(Path(real_path))
    names = {state.key: state.input for state in states}
    spellings = ((paths, real_path), (names, given))
    for known, wanted in spellings:
        if found := [state for state in states if known[state.key] == wanted]:
            return found
    for known, pattern in spellings:
        if found := [
            state
            for state in states
            if known[state.key].startswith(f"{pattern}/") or is_match(known[state.key], pattern)
        ]:
            return found
    inputs = sorted({each.input for each in states})
    close = get_close_matches(at_path, inputs, n=1)
    hint = f"did you mean {close[0]!r}?" if close else "see `gridlake status`"
    raise UsageError(f"the lake has no input {given!r}; {hint}")


def drop_forgotten_jobs(ledger: Ledger, states: Iterable[InputState]) -> None:
    """Drop from the ledger each job that has left its config, once all its inputs are retired."""
    with_inputs = {state.job_key for state in states if state.state != "retired"}
    ledger.declared = {
        key: job for key, job in ledger.declared.items() if key in with_inputs or not job.has_left
    }


def forget(
    lake: Lake, names: Sequence[str], job: str | None, pipeline: str | None = None
) -> list[FullInputState]:
    """Retire some inputs, or all of a job, in one step. Gives those that were not retired yet."""
    if not names and job is None and pipeline is None:
        raise UsageError("name the inputs to forget, or give --job for all of a job's")
    if pipeline not in (None, *lake.pipeline_names()):
        raise UsageError(unknown("pipeline", str(pipeline), lake.pipeline_names()))
    history = History(lake)
    every = history.states()
    states = [each for each in every if pipeline in (None, each.pipeline)]
    if job is not None:
        jobs = jobs_named([job], sorted({each.job for each in states}))
        # A job that has become a matrix is forgotten without the combinations that replace it.
        if any(each.job == job and each.state != "retired" for each in states):
            jobs = [job]
        states = [each for each in states if each.job in jobs]
    if names:
        paths = {state.key: str(history.paths_of(state)[0]) for state in states}
        keys = {each.key for name in names for each in _named(lake, states, paths, name)}
        states = [each for each in states if each.key in keys]
    chosen = [each for each in states if each.state != "retired"]
    if chosen and not lake.dry_run:
        with lake.editing_ledger() as ledger:
            history.retire(ledger, chosen)
            retired = {state.key for state in chosen}
            drop_forgotten_jobs(ledger, [state for state in every if state.key not in retired])
        catalog.refresh(lake)
    return sorted(chosen, key=lambda each: (each.job, each.input))


@dataclass(frozen=True)
class Ended:
    """A run that no longer shows in the tables or in its input's state."""

    history: InputHistory
    run: RunFolder
    at: Timestamp

    @property
    def name(self) -> str:
        return f"{self.history.pipeline}/{self.run.run_id}"


@dataclass(frozen=True)
class Pruned:
    dropped: list[Ended]
    errors: list[str]  # of damaged current runs, behind which nothing was dropped


def _ended(history: InputHistory, cutoff: Timestamp) -> Iterator[Ended]:
    """An input's runs that had ended by the cutoff, oldest first."""

    def ending(run: RunFolder, superseded_at: Timestamp) -> Iterator[Ended]:
        later = list(history.entry.retired_at)
        if not run.succeeded:
            later.append(history.entry.seen_at)
        at = min([superseded_at, *(each for each in later if each > run.run_id)])
        if at <= cutoff and at != _FOR_EVER:
            yield Ended(history, run, at)

    waiting: list[RunFolder] = []
    for run_id in reversed(history.run_ids):
        if start_of_run(run_id) > cutoff:
            break
        if run := read_run(history.lake, history.pipeline, run_id):
            if run.succeeded:
                for earlier in waiting:
                    yield from ending(earlier, run.published_at)
                waiting = []
            waiting.append(run)
    for run in waiting:
        yield from ending(run, _FOR_EVER)


def _merged(periods: list[list[Timestamp]]) -> list[list[Timestamp]]:
    merged: list[list[Timestamp]] = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        elif start < end:
            merged.append([start, end])
    return merged


def _mark_dropped(ledger: Ledger, doomed: list[Ended]) -> None:
    """This is the prune's one atomic step. The folders can then go in any order, or later."""
    ledger.dropping = sorted({*ledger.dropping, *(each.name for each in doomed)})
    periods = [[each.run.published_at, each.at] for each in doomed if each.run.succeeded]
    ledger.pruned = _merged([*ledger.pruned, *periods])
    ledger.prunes += 1
    for each in doomed:
        ledger.damaged.pop(each.name, None)
        entry = ledger.inputs.get(each.history.key)
        if entry and entry.latest_run == each.run.run_id:
            entry.latest_run = None

    dropping, present = set(ledger.dropping), History(doomed[0].history.lake)
    for key in {each.history.key for each in doomed} & ledger.inputs.keys():
        entry, history = ledger.inputs[key], present.inputs[key]
        left = [
            run_id for run_id in history.run_ids if f"{history.pipeline}/{run_id}" not in dropping
        ]
        entry.retired_at = [at for at in entry.retired_at if left and at > left[-1]]
        if not left and entry.seen != "missing":
            del ledger.inputs[key]


def _remove_folders(lake: Lake, names: list[str]) -> None:
    catalog.refresh(lake)  # from here on, no new catalog can name these runs
    with lake.workspace() as bin_folder, lake.editing_ledger() as ledger:
        for name in set(names) & set(ledger.dropping):
            folder = lake.root / name
            if folder.exists():
                folder.rename(bin_folder / name.replace("/", "-"))
            lake.check_results_path(folder.name).unlink(missing_ok=True)
        for pipeline in {name.partition("/")[0] for name in names}:
            flush(lake.root / pipeline)
        ledger.dropping = sorted(set(ledger.dropping) - set(names))


def prune(
    lake: Lake, keep: int = 0, older_than: float | None = None, only: tuple[str, str] | None = None
) -> Pruned:
    """Drop the runs that ended over `older_than` seconds ago, but for each input's `keep` newest.

    `only` is a pipeline and a job.
    """
    history = History(lake)
    cutoff = _FOR_EVER if older_than is None else seconds_ago(older_than)
    doomed, damaged = [], []
    for each in history.inputs.values():
        if (len(each.run_ids) < 2 and each.key not in history.ledger.inputs) or (
            only and each.pipeline != only[0]
        ):
            continue
        ended = list(_ended(each, cutoff))
        ended = ended[: max(len(ended) - keep, 0)]
        if not ended or (only and (state := each.state()) and state.job != only[1]):
            continue
        current, _ = each.latest()
        if current and (damage := current.damage or full_damage(lake, current)):
            damaged.append(verify.finding(each.pipeline, current.run_id, current.manifest, damage))
        else:
            doomed += ended

    damaged = verify.still_there(lake, damaged) if damaged else []
    if not lake.dry_run:
        verify.record(lake, damaged)
        if doomed:
            with lake.editing_ledger() as ledger:
                _mark_dropped(ledger, doomed)
        if names := lake.ledger().dropping:  # also those of a prune that was cut short
            _remove_folders(lake, names)
        elif damaged:
            catalog.refresh(lake)
    return Pruned(doomed, [damage_message(each.run_id, str(each.error)) for each in damaged])
