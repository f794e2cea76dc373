"""The life of each input, from the names of its runs' folders and its entry in the ledger.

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
    start_of_run,
)
from gridlake.lake.store import Lake

State = Literal["ok", "failing", "missing", "retired"]


@dataclass
class InputState:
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
    """One that has been read from the manifests themselves, and not from the lake's index."""

    current: Manifest | None = None
    last_failure: Manifest | None = None  # set while that is why it is failing


@dataclass
class InputHistory:
    lake: Lake
    ledger: Ledger
    pipeline: str
    key: str
    run_ids: list[str]  # newest first

    @property
    def entry(self) -> InputRecord:
        return self.ledger.inputs.get(self.key) or _NO_ENTRY

    @property
    def last_timestamp(self) -> Timestamp:
        newest = start_of_run(self.run_ids[0]) if self.run_ids else ""
        return max(newest, self.entry.seen_at, *self.entry.retired_at)

    @property
    def is_noted_missing(self) -> bool:
        return self.entry.seen == "missing" and self.entry.seen_at == self.last_timestamp

    def latest(self, until: Timestamp | None = None) -> tuple[RunFolder | None, list[RunFolder]]:
        """The last run that succeeded, and the failed ones since, now or `until` some moment."""
        entry = self.entry
        retired_at = entry.retired_at[-1] if entry.retired_at else ""
        if until is not None:
            retired_at = max((at for at in entry.retired_at if at <= until), default="")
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

    def _names(self, runs: list[RunFolder]) -> tuple[str, str]:
        """Its job and input. If no manifest can say, the run's folder stands for the input."""
        if self.entry is not _NO_ENTRY:
            return self.entry.job, self.entry.input
        older = (read_run(self.lake, self.pipeline, run_id) for run_id in self.run_ids)
        for run in chain(runs, older):
            if run and run.manifest:
                return run.manifest.job, run.manifest.input
        return "", f"{self.pipeline}/{runs[0].run_id}"

    def state(self) -> FullInputState | None:
        """None for an input that the lake does not know."""
        entry, (good, failures) = self.entry, self.latest()
        runs = [*failures, good] if good else failures
        if not runs and entry is _NO_ENTRY:
            return None
        found = FullInputState(self.key, self.pipeline, *self._names(runs), "ok", entry.seen_at)
        if good and good.damage:
            found.damaged = good
        elif good:
            found.current = good.manifest

        if failures := [run for run in failures if run.run_id > entry.seen_at]:
            last = failures[0]
            found.state, found.since = "failing", failures[-1].published_at
            found.last_failure = last.manifest
            found.error = last.manifest.error if last.manifest else None
            found.error = found.error or damage_message(last.run_id, str(last.damage))
        elif good and good.damage:
            found.state, found.since = "failing", good.published_at
            found.error = damage_message(good.run_id, good.damage)
        elif good and good.run_id > entry.seen_at:
            found.since = good.published_at
        elif entry.seen == "missing" or (entry.seen and good):
            found.state = entry.seen
        elif entry.retired_at:
            found.state, found.since = "retired", entry.retired_at[-1]
        else:
            return None
        return found


_NO_ENTRY = InputRecord("", "")


class History:
    """Every input's history. Making it lists the folders, and reads no manifest."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        # The ledger and the folders must be of one moment, or a retired input could seem current.
        data, unchanged = lake.ledger_bytes(), False
        while not unchanged:
            listed = {pipeline: lake.run_ids(pipeline) for pipeline in lake.pipeline_names()}
            before, data = data, lake.ledger_bytes()
            unchanged = data == before
        self.ledger = lake.ledger(data)

        run_ids: dict[str, set[str]] = {}
        for key, entry in self.ledger.inputs.items():
            run_ids[key] = {entry.latest_run} if entry.latest_run else set()
        for pipeline, names in listed.items():
            for run_id in names:
                run_ids.setdefault(f"{pipeline}/{run_id[22:]}", set()).add(run_id)
        for name in self.ledger.dropping:
            run_ids.get(key_of_run(name), set()).discard(name.partition("/")[2])
        self.inputs = {
            key: InputHistory(lake, self.ledger, pipeline, key, sorted(ids, reverse=True))
            for key, ids in sorted(run_ids.items())
            if (pipeline := key.partition("/")[0]) in listed
        }

    def of(self, pipeline: str, job: str, input: str) -> InputHistory:
        key = key_of(pipeline, job, input)
        return self.inputs.get(key) or InputHistory(self.lake, self.ledger, pipeline, key, [])

    def states(self) -> list[FullInputState]:
        return [state for history in self.inputs.values() if (state := history.state())]

    def paths_of(self, state: InputState) -> list[Path]:
        """Where an input's file may be, the likeliest place first."""
        own = self.inputs[state.key]
        for run_id in own.run_ids:
            run = read_run(self.lake, own.pipeline, run_id)
            if run and run.manifest:
                return self.lake.paths_of(run.manifest, self.ledger)
        return [self.lake.input_path(state.input)]

    def runs(self) -> list[tuple[InputHistory, str]]:
        """Every run's id, with the history of its input."""
        return [(each, run_id) for each in self.inputs.values() for run_id in each.run_ids]

    def find(self, prefix: str) -> Manifest:
        """The run whose id starts with `prefix`, current or not. It must have tables."""
        found = [(each, run_id) for each, run_id in self.runs() if run_id.startswith(prefix)]
        if len(found) != 1:
            hint = (
                "see `gridlake runs`" if found else "it may have been pruned, or be in another lake"
            )
            raise LakeError(f"{len(found)} run ids start with {prefix!r}; {hint}")
        [(history, run_id)] = found
        return readable_run(self.lake, history.pipeline, run_id)

    def current_at(self, moment: Timestamp) -> list[Manifest]:
        """The runs that were current at some moment."""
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

    def _now(self, entry: InputRecord, key: str) -> Timestamp:
        last = max(self.inputs[key].last_timestamp, entry.seen_at, *entry.retired_at)
        return next_timestamp(last)

    def retire(self, ledger: Ledger, inputs: Iterable[InputState]) -> None:
        for each in inputs:
            entry = ledger.entry(each.key, each.job, each.input)
            entry.retired_at.append(self._now(entry, each.key))
            entry.seen, entry.seen_at, entry.latest_run = None, "", None

    def note_missing(self, ledger: Ledger, inputs: Iterable[InputState]) -> None:
        for each in inputs:
            entry = ledger.entry(each.key, each.job, each.input)
            entry.seen, entry.seen_at = "missing", self._now(entry, each.key)


def note_current(ledger: Ledger, run: Manifest, confirmed_at: Timestamp | None) -> None:
    """Name an input's current run, and when an attempt found it still right, if it had not been."""
    entry = ledger.entry(key_of(run.pipeline, run.job, run.input), run.job, run.input)
    if run.run_id < max(entry.retired_at, default=""):  # it was retired during the attempt
        return
    entry.latest_run = max(run.run_id, entry.latest_run or "")
    if confirmed_at and confirmed_at > entry.seen_at:
        entry.seen, entry.seen_at = "ok", confirmed_at


def is_job_named(job: str, name: str) -> bool:
    """Whether a job has some name, or is a combination in the matrix of that name."""
    return job == name or (job.startswith(f"{name}:") and "=" in job.removeprefix(name))


def jobs_named(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """The jobs that some names stand for."""
    known, found = list(dict.fromkeys(known)), []
    for name in names:
        if not (own := [job for job in known if is_job_named(job, name)]):
            raise UsageError(unknown("job", name, known))
        found += own
    return found


def key_of(pipeline: str, job: str, input: str) -> str:
    return f"{pipeline}/{digest(job, input)}"


def key_of_run(name: str) -> str:
    """The key of the input of a run that is named `pipeline/run_id`."""
    pipeline, _, run_id = name.partition("/")
    return f"{pipeline}/{run_id.partition('-')[2]}"
