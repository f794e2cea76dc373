"""The index of a large lake, .index.json, which spares each command from reading every manifest.

It is only a cache. It has a row for each input that was found to be ok, with the times at which
its run's files had last been changed. An input whose files or history have changed since is read
again, and so are all of them if the index is lost or damaged.

A *layout* is a run's header without its id, job and input. Many runs have the same, so the index
holds each layout once, and a row refers to it by its position.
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
    Stamp,
    Timestamp,
    as_checked_json,
    parse_checked_json,
)
from gridlake.lake.store import Lake

INDEX = ".index.json"
MANY_RUNS = 50  # fewer are quickly read one by one

_LAYOUT_FIELDS = [field.name for field in fields(RunHeader) if field.name not in Stamp._fields]


class _Row(NamedTuple):
    """What the index holds of one input. In the file it is a JSON list."""

    last_timestamp: Timestamp  # that of the input's history
    run_id: str
    job: str
    input: str
    since: Timestamp
    layout: int  # a position among the layouts
    ctime_sum: int  # over the run's manifest and parts


class _Index:
    """The index as it is on the disk: empty if it is missing, damaged or of another format."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.root = str(lake.root)
        self.read_at = time.time_ns()
        self.rows: dict[str, list[Any]] = {}  # by the input's key
        self.layouts: list[dict[str, Any]] = []
        with suppress(OSError, ValueError, KeyError):
            body = parse_checked_json((lake.root / INDEX).read_bytes())
            if body["format_version"] == FORMAT_VERSION:
                self.rows, self.layouts = body["inputs"], body["layouts"]
        # For each layout: a run's files, and whether its pipeline's definition can be read.
        self.files = [_files_of(layout) for layout in self.layouts]
        headers = (RunHeader(run_id="", job="", input="", **layout) for layout in self.layouts)
        self.has_definition = [not definitions.damage_of(lake, header) for header in headers]

    def _ctimes(self, pipeline: str, run_id: str, files: list[str]) -> list[int]:
        """Return the times of change of a run's files, or none at all if one cannot be found.

        Unlike a file's time of modification, no program can put these back.
        """
        folder = f"{self.root}/{pipeline}/{run_id}/"
        try:
            return [os.stat(folder + name).st_ctime_ns for name in files]
        except OSError:
            return []

    def state_of(self, history: InputHistory) -> InputState | None:
        """Return an input's state, or None if it is not in the index or has changed since."""
        row = self.rows.get(history.key)
        if row is None:
            return None
        last_timestamp, run_id, job, input, since, layout, ctime_sum = row
        pipeline = history.pipeline
        is_unchanged = (
            history.last_timestamp == last_timestamp
            and history.run_ids[:1] == [run_id]
            and self.has_definition[layout]
            and sum(self._ctimes(pipeline, run_id, self.files[layout])) == ctime_sum
        )
        if not is_unchanged:
            return None
        run = RunHeader(run_id=run_id, job=job, input=input, **self.layouts[layout])
        return InputState(history.key, pipeline, job, input, "ok", since, run)

    def save(self, history: History, states: list[InputState]) -> None:
        """Replace the index by one of the inputs that are ok, unless it cannot be written."""
        rows = {}
        positions: dict[str, int] = {}  # of the layouts, by their JSON
        for state in states:
            run = state.current
            if run is None or state.state != "ok":
                continue
            layout = _layout_of(run)
            if isinstance(state, FullInputState):  # it came from its manifest, not from the index
                ctimes = self._ctimes(run.pipeline, run.run_id, _files_of(layout))
                if not ctimes or max(ctimes) >= self.read_at:  # it has changed since it was read
                    continue
                ctime_sum = sum(ctimes)
            else:
                ctime_sum = _Row(*self.rows[state.key]).ctime_sum
            position = positions.setdefault(json.dumps(layout), len(positions))
            last_timestamp = history.inputs[state.key].last_timestamp
            rows[state.key] = _Row(
                last_timestamp, run.run_id, run.job, run.input, state.since, position, ctime_sum
            )
        layouts = [json.loads(text) for text in positions]
        body = {"format_version": FORMAT_VERSION, "layouts": layouts, "inputs": rows}
        root = self.lake.root  # which may be read-only
        with suppress(OSError), replacing(root / INDEX, root / ".locks", durable=False) as draft:
            draft.write_bytes(as_checked_json(body))


def _layout_of(run: RunHeader) -> dict[str, Any]:
    layout = {name: getattr(run, name) for name in _LAYOUT_FIELDS}
    layout["tables"] = {table: list(parts) for table, parts in run.tables.items()}  # no sizes
    return layout


def _files_of(layout: dict[str, Any]) -> list[str]:
    """List the manifest and the parts of a run, by their paths from its folder."""
    parts = (f"{table}/{name}" for table, names in layout["tables"].items() for name in names)
    return [MANIFEST, *parts]


def states(history: History) -> list[InputState]:
    """Return every input's state, from the index where it can, and renew the index if that pays.

    The result is that of `history.states()`, but a state from the index has only its run's header.
    """
    lake = history.lake
    index = _Index(lake)
    for name in (*history.ledger.damaged, *lake.unrecorded_damage):
        index.rows.pop(key_of_run(name), None)
    input_states = []
    not_in_index = 0  # inputs that are ok, and whose manifests had to be read
    for input_history in history.inputs.values():
        state = index.state_of(input_history)
        if state is None:
            state = input_history.state()
            if state and state.state == "ok":
                not_in_index += 1
        if state:
            input_states.append(state)
    if not_in_index >= MANY_RUNS and not lake.dry_run:
        index.save(history, input_states)
    return input_states
