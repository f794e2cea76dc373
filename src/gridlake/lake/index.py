"""The index of a large lake, which spares each command from reading every input's manifest.

It is only a cache. It holds the inputs that were found to be well, each with the times at which its
run's files had last been changed. An input whose files or history have changed since is read again,
and so are all of them if the index is lost or damaged.
"""

import json
import os
import time
from contextlib import suppress
from dataclasses import fields
from typing import Any, NamedTuple

from gridlake.base.disk import replacing
from gridlake.lake import definitions
from gridlake.lake.history import FullInputState, History, InputHistory, InputState, key_of_run
from gridlake.lake.records import (
    FORMAT_VERSION,
    MANIFEST,
    RunHeader,
    Timestamp,
    as_checked_json,
    parse_checked_json,
)
from gridlake.lake.store import Lake

INDEX = ".index.json"
MANY_RUNS = 50  # fewer are quickly read one by one

# Many runs have all of these alike. Together they are called a layout.
_OF_A_LAYOUT = [
    each.name for each in fields(RunHeader) if each.name not in ("run_id", "job", "input")
]


class _Row(NamedTuple):
    last_timestamp: Timestamp  # that of the input's history
    run_id: str
    job: str
    input: str
    since: Timestamp
    layout: int
    times: int  # their sum


class _Index:
    def __init__(self, lake: Lake) -> None:
        self.lake, self.root, self.read_at = lake, str(lake.root), time.time_ns()
        self.rows: dict[str, list[Any]] = {}  # by the input's key
        self.layouts: list[dict[str, Any]] = []
        with suppress(OSError, ValueError, KeyError):
            body = parse_checked_json((lake.root / INDEX).read_bytes())
            if body["format_version"] == FORMAT_VERSION:
                self.rows, self.layouts = body["inputs"], body["layouts"]
        self.files = list(map(_files_of, self.layouts))
        heads = (RunHeader(run_id="", job="", input="", **each) for each in self.layouts)
        self.is_defined = [not definitions.damage_of(lake, each) for each in heads]

    def _times(self, pipeline: str, run_id: str, files: list[str]) -> list[int]:
        """Unlike a file's time of modification, no program can put these back."""
        folder = f"{self.root}/{pipeline}/{run_id}/"
        try:
            return [os.stat(folder + name).st_ctime_ns for name in files]
        except OSError:
            return []

    def state_of(self, history: InputHistory) -> InputState | None:
        """None unless the input is just as the index has it."""
        if (row := self.rows.get(history.key)) is None:
            return None
        last_timestamp, run_id, job, input, since, layout, times = row
        pipeline = history.pipeline
        is_as_it_was = (
            history.last_timestamp == last_timestamp
            and history.run_ids[:1] == [run_id]
            and self.is_defined[layout]
            and sum(self._times(pipeline, run_id, self.files[layout])) == times
        )
        if not is_as_it_was:
            return None
        run = RunHeader(run_id=run_id, job=job, input=input, **self.layouts[layout])
        return InputState(history.key, pipeline, job, input, "ok", since, run)

    def save(self, history: History, found: list[InputState]) -> None:
        rows, layouts = {}, dict[str, int]()
        for each in found:
            run, own = each.current, history.inputs[each.key]
            if run is None or each.state != "ok":
                continue
            layout = {name: getattr(run, name) for name in _OF_A_LAYOUT}
            layout["tables"] = {table: list(parts) for table, parts in run.tables.items()}
            if isinstance(each, FullInputState):
                times = self._times(run.pipeline, run.run_id, _files_of(layout))
                if not times or max(times) >= self.read_at:  # it has changed since it was read
                    continue
            else:
                times = [_Row(*self.rows[each.key]).times]
            number = layouts.setdefault(json.dumps(layout), len(layouts))
            rows[each.key] = _Row(
                own.last_timestamp, run.run_id, run.job, run.input, each.since, number, sum(times)
            )
        body = {"layouts": list(map(json.loads, layouts)), "inputs": rows}
        root = self.lake.root  # which may be read-only
        with suppress(OSError), replacing(root / INDEX, root / ".locks", durable=False) as draft:
            draft.write_bytes(as_checked_json({"format_version": FORMAT_VERSION, **body}))


def _files_of(layout: dict[str, Any]) -> list[str]:
    parts = (f"{table}/{name}" for table, names in layout["tables"].items() for name in names)
    return [MANIFEST, *parts]


def states(history: History) -> list[InputState]:
    """What `history.states()` gives, but with only the heads of most manifests."""
    lake = history.lake
    index = _Index(lake)
    for name in (*history.ledger.damaged, *lake.unrecorded_damage):
        index.rows.pop(key_of_run(name), None)
    known = (index.state_of(each) or each.state() for each in history.inputs.values())
    found = [each for each in known if each]
    were_read = sum(isinstance(each, FullInputState) and each.state == "ok" for each in found)
    if were_read >= MANY_RUNS and not lake.dry_run:
        index.save(history, found)
    return found
