"""The history and the state of each input, from its runs' folders and its entry in the ledger.

An input is one file under one job of one pipeline. Its *key* is `pipeline/digest`, where the digest
is that of the job and the input, and is also the second half of each of its runs' ids.

- Its *current* run is the latest that succeeded. Only current runs show in the tables.
- A run is *superseded* once a later run of the same input has succeeded.
- It is *retired* when it is taken out of the tables, as by `gridlake forget`, until it runs again.
- It is *missing* when its file has gone and it has not been retired.

Read from the newest run backwards, an input has some failed runs and then a good one, which is
current. The search ends there, or at the input's last retirement: no older run ever takes the
place of one that is retired or damaged.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from gridlake.base.errors import LakeError, UsageError, unknown
from gridlake.lake.integrity import RunFolder, damage_message, read_run, readable_run, with_damage
from gridlake.lake.records import (
    InputRecord,
    Ledger,
    Manifest,
    RunHeader,
    Timestamp,
    as_iso,
    digest,
    job_key,
    next_timestamp,
    run_key,
    start_of_run,
)
from gridlake.lake.store import Lake

State = Literal["ok", "failing", "missing", "retired"]

_NO_ENTRY = InputRecord("", "")  # stands in for an input that has no entry in the ledger
_DIGEST_START = len("YYYYMMDDTHHMMSSffffff-")  # in a run's id


@dataclass
class InputState:
    """How one input is doing, since when, and which run is its current one."""

    key: str  # that of its entry in the ledger
    pipeline: str
    job: str
    input: str
    state: State
    since: Timestamp
    current: RunHeader | None = None
    error: str | None = None
    damaged: RunFolder | None = None  # the run that would be current

    @property
    def job_key(self) -> str:
        return job_key(self.pipeline, self.job)


@dataclass
class FullInputState(InputState):
    """An input's state with whole manifests, which the lake's index does not hold."""

    current: Manifest | None = None
    last_failure: Manifest | None = None  # set while that is why it is failing


@dataclass
class InputHistory:
    """One input's runs and its entry in the ledger. Manifests are read only when needed."""

    lake: Lake
    ledger: Ledger
    pipeline: str
    key: str
    run_ids: list[str]  # newest first

    @property
    def entry(self) -> InputRecord:
        """The input's entry in the ledger, or an empty one. It must not be changed."""
        return self.ledger.inputs.get(self.key) or _NO_ENTRY

    @property
    def last_timestamp(self) -> Timestamp:
        """The time of its last event: a run's start, a note in the ledger, or a retirement."""
        newest = start_of_run(self.run_ids[0]) if self.run_ids else ""
        return max(newest, self.entry.seen_at, *self.entry.retired_at)

    @property
    def is_noted_missing(self) -> bool:
        """Whether its last event is the ledger's note that its file is missing."""
        return self.entry.seen == "missing" and self.entry.seen_at == self.last_timestamp

    def latest(self, until: Timestamp | None = None) -> tuple[RunFolder | None, list[RunFolder]]:
        """Return the last run that succeeded, if any, and the failed runs since, newest first.

        Runs from before the last retirement do not count, nor does anything after `until`.
        """
        entry = self.entry
        if until is None:
            retired_at = entry.retired_at[-1] if entry.retired_at else ""
        else:
            retired_at = max((time for time in entry.retired_at if time <= until), default="")
        failures: list[RunFolder] = []
        for run_id in self.run_ids:
            if run_id < retired_at:
                break
            if until is not None and start_of_run(run_id) > until:
                continue
            run = read_run(self.lake, self.pipeline, run_id)
            if run is None or (until is not None and run.published_at > until):
                continue
            if run.succeeded or run_id == entry.latest_run:
                return with_damage(self.lake, self.ledger, self.pipeline, run), failures
            failures.append(run)
        return None, failures

    def _job_and_input(self, runs: list[RunFolder]) -> tuple[str, str]:
        """Return the job and the input. If no manifest can say, a run's folder names the input."""
        if self.entry is not _NO_ENTRY:
            return self.entry.job, self.entry.input
        older = (read_run(self.lake, self.pipeline, run_id) for run_id in self.run_ids)
        for run in chain(runs, older):
            if run and run.manifest:
                return run.manifest.job, run.manifest.input
        return "", run_key(self.pipeline, runs[0].run_id)

    def state(self) -> FullInputState | None:
        """Work out the input's present state. Returns None if the lake does not know the input."""
        entry = self.entry
        success, failures = self.latest()
        runs = [*failures, success] if success else failures
        if not runs and entry is _NO_ENTRY:
            return None
        job, input = self._job_and_input(runs)
        state = FullInputState(self.key, self.pipeline, job, input, "ok", since=entry.seen_at)
        if success and success.damage:
            state.damaged = success
        elif success:
            state.current = success.manifest

        # A failure no longer counts once a later attempt has found the input ok or missing.
        failures = [run for run in failures if run.run_id > entry.seen_at]
        if failures:
            state.state, state.since = "failing", failures[-1].published_at
            state.last_failure = failures[0].manifest
            state.error = _error_of_failure(failures[0])
        elif success and success.damage:
            state.state, state.since = "failing", success.published_at
            state.error = damage_message(success.run_id, success.damage)
        elif success and success.run_id > entry.seen_at:
            state.since = success.published_at
        elif entry.seen == "missing" or (entry.seen == "ok" and success):
            state.state = entry.seen
        elif entry.retired_at:
            state.state, state.since = "retired", entry.retired_at[-1]
        else:
            return None
        return state


def _error_of_failure(run: RunFolder) -> str:
    """Return a failed run's message, or else why its manifest cannot be read."""
    if run.manifest and run.manifest.error:
        return run.manifest.error
    return damage_message(run.run_id, str(run.damage))


def _read_ledger_and_run_ids(lake: Lake) -> tuple[Ledger, dict[str, list[str]]]:
    """Return the ledger, and the ids of each pipeline's runs.

    Both must be of one moment, or a retired input could seem current. So the folders are listed
    again if the ledger has changed meanwhile.
    """
    before = lake.ledger_bytes()
    while True:
        run_ids = {pipeline: lake.run_ids(pipeline) for pipeline in lake.pipeline_names()}
        after = lake.ledger_bytes()
        if after == before:
            return lake.ledger(after), run_ids
        before = after


def _run_ids_by_input(ledger: Ledger, by_pipeline: dict[str, list[str]]) -> dict[str, set[str]]:
    """Group the runs' ids by their inputs' keys, leaving out those that have been pruned.

    A run that the ledger names as an input's latest counts even if its folder has gone.
    """
    by_input: dict[str, set[str]] = {}
    for key, entry in ledger.inputs.items():
        by_input[key] = {entry.latest_run} if entry.latest_run else set()
    for pipeline, run_ids in by_pipeline.items():
        for run_id in run_ids:
            by_input.setdefault(f"{pipeline}/{run_id[_DIGEST_START:]}", set()).add(run_id)
    for name in ledger.dropping:
        key = key_of_run(name)
        if key in by_input:
            by_input[key].discard(name.partition("/")[2])
    return by_input


class History:
    """Every input's history. Making it lists the folders, and reads no manifest."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.ledger, by_pipeline = _read_ledger_and_run_ids(lake)
        self.inputs: dict[str, InputHistory] = {}  # by key
        for key, run_ids in sorted(_run_ids_by_input(self.ledger, by_pipeline).items()):
            pipeline = key.partition("/")[0]
            if pipeline in by_pipeline:
                newest_first = sorted(run_ids, reverse=True)
                self.inputs[key] = InputHistory(lake, self.ledger, pipeline, key, newest_first)

    def of(self, pipeline: str, job: str, input: str) -> InputHistory:
        """Return one input's history, which is empty if the lake does not know the input."""
        key = input_key(pipeline, job, input)
        return self.inputs.get(key) or InputHistory(self.lake, self.ledger, pipeline, key, [])

    def states(self) -> list[FullInputState]:
        """Read the state of every input that the lake knows, retired ones included."""
        states = (history.state() for history in self.inputs.values())
        return [state for state in states if state]

    def paths_of(self, state: InputState) -> list[Path]:
        """List where an input's file may be, the likeliest place first."""
        history = self.inputs[state.key]
        for run_id in history.run_ids:
            run = read_run(self.lake, history.pipeline, run_id)
            if run and run.manifest:
                return self.lake.paths_of(run.manifest, self.ledger)
        return [self.lake.input_path(state.input)]

    def runs(self) -> list[tuple[InputHistory, str]]:
        """List every run, current or not, as the history of its input and its id."""
        return [(history, run_id) for history in self.inputs.values() for run_id in history.run_ids]

    def find(self, prefix: str) -> Manifest:
        """Return the one run whose id starts with `prefix`, current or not. It must have tables."""
        matches = [
            (history, run_id) for history, run_id in self.runs() if run_id.startswith(prefix)
        ]
        if len(matches) != 1:
            if matches:
                hint = "see `gridlake runs`"
            else:
                hint = "it may have been pruned, or be in another lake"
            raise LakeError(f"{len(matches)} run ids start with {prefix!r}; {hint}")
        [(history, run_id)] = matches
        return readable_run(self.lake, history.pipeline, run_id)

    def current_at(self, moment: Timestamp) -> list[Manifest]:
        """List the runs that were current at some moment. Raises LakeError if any was pruned."""
        for start, end in self.ledger.pruned:
            if start <= moment < end:
                raise LakeError(
                    f"the lake cannot be shown as of {as_iso(moment)} UTC, because runs "
                    f"that were current then have been pruned; it can from {as_iso(end)}"
                )
        current = []
        for history in self.inputs.values():
            run, _ = history.latest(moment)
            if run and run.damage:
                self.lake.warn(damage_message(run.run_id, run.damage))
            elif run and run.manifest:
                current.append(run.manifest)
        return current

    def _next_timestamp(self, entry: InputRecord, key: str) -> Timestamp:
        """Return the time for a new event of an input, which is after all its earlier ones."""
        last = max(self.inputs[key].last_timestamp, entry.seen_at, *entry.retired_at)
        return next_timestamp(last)

    def retire(self, ledger: Ledger, inputs: Iterable[InputState]) -> None:
        """Mark some inputs as retired, in a ledger that is being edited."""
        for state in inputs:
            entry = ledger.entry(state.key, state.job, state.input)
            entry.retired_at.append(self._next_timestamp(entry, state.key))
            entry.seen, entry.seen_at, entry.latest_run = None, "", None

    def note_missing(self, ledger: Ledger, inputs: Iterable[InputState]) -> None:
        """Note that the files of some inputs have gone, in a ledger that is being edited."""
        for state in inputs:
            entry = ledger.entry(state.key, state.job, state.input)
            entry.seen, entry.seen_at = "missing", self._next_timestamp(entry, state.key)


def note_current(ledger: Ledger, run: Manifest, confirmed_at: Timestamp | None) -> None:
    """Note an input's current run, in a ledger that is being edited.

    `confirmed_at` is when an attempt found that run still right, for an input that had not been ok.
    """
    entry = ledger.entry(input_key(run.pipeline, run.job, run.input), run.job, run.input)
    if run.run_id < max(entry.retired_at, default=""):  # it was retired during the attempt
        return
    entry.latest_run = max(run.run_id, entry.latest_run or "")
    if confirmed_at and confirmed_at > entry.seen_at:
        entry.seen, entry.seen_at = "ok", confirmed_at


def is_job_named(job: str, name: str) -> bool:
    """Whether a job has this name, or is one combination of a matrix that has it."""
    return job == name or (job.startswith(f"{name}:") and "=" in job.removeprefix(name))


def jobs_named(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """List the known jobs that some names stand for. Raises UsageError for a name of none."""
    known = list(dict.fromkeys(known))
    jobs = []
    for name in names:
        matches = [job for job in known if is_job_named(job, name)]
        if not matches:
            raise UsageError(unknown("job", name, known))
        jobs += matches
    return jobs


def input_key(pipeline: str, job: str, input: str) -> str:
    """Return an input's key, `pipeline/digest`, by which the ledger knows it."""
    return f"{pipeline}/{digest(job, input)}"


def key_of_run(name: str) -> str:
    """Return the key of the input of a run that is named `pipeline/run_id`."""
    pipeline, _, run_id = name.partition("/")
    return f"{pipeline}/{run_id.partition('-')[2]}"
