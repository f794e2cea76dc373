"""Recording in the ledger what has happened to inputs."""

from collections.abc import Iterable

from gridlake.lake import moments
from gridlake.lake.history import History, InputState, key_of
from gridlake.lake.ledger import Entry, Ledger
from gridlake.lake.manifest import Manifest
from gridlake.lake.moments import Moment


def _entry(ledger: Ledger, key: str, job: str, input: str) -> Entry:
    return ledger.inputs.setdefault(key, Entry(job, input))


def _now(history: History, entry: Entry, key: str) -> Moment:
    last = max(history.inputs[key].last_moment, entry.seen_at, *entry.retired_at)
    return moments.now_but_after(last)


def retire(ledger: Ledger, history: History, inputs: Iterable[InputState]) -> None:
    for each in inputs:
        entry = _entry(ledger, each.key, each.job, each.input)
        entry.retired_at.append(_now(history, entry, each.key))
        entry.seen, entry.seen_at, entry.latest_run = None, "", None


def note_missing(ledger: Ledger, history: History, inputs: Iterable[InputState]) -> None:
    for each in inputs:
        entry = _entry(ledger, each.key, each.job, each.input)
        entry.seen, entry.seen_at = "missing", _now(history, entry, each.key)


def note_current(ledger: Ledger, run: Manifest, confirmed_at: Moment | None) -> None:
    """Name an input's current run, and when an attempt found it still right, if that is news."""
    entry = _entry(ledger, key_of(run.pipeline, run.job, run.input), run.job, run.input)
    if run.run_id < max(entry.retired_at, default=""):  # it was retired during the attempt
        return
    entry.latest_run = max(run.run_id, entry.latest_run or "")
    if confirmed_at and confirmed_at > entry.seen_at:
        entry.seen, entry.seen_at = "ok", confirmed_at
