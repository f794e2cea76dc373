"""A seeded state machine: the lake must always agree with a plain dictionary."""

import os
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import query, write

import gridlake
from gridlake.lake.store import Lake
from gridlake.lake.upkeep import forget, prune

pytestmark = pytest.mark.slow

NAMES = st.sampled_from(["a.txt", "b.txt", "c.txt"])
SIZES = st.integers(1, 3)
PICK = st.integers(0, 99)
BROKEN = 0
TABLES = """
    select input, removed, (select count(*) from peel.occupied where run_id = summary.run_id)
    from peel.summary order by input
"""


@dataclass
class Known:
    state: str = "ok"
    current: tuple[int, int] | None = None  # the run's number, and its grid's size
    ended: list[int | None] = field(default_factory=list)  # runs to prune; None for a failed one
    failures: int = 0  # since its state last was something else


class Inbox(RuleBasedStateMachine):
    @initialize(on_missing=st.sampled_from(["keep", "retire"]), size=SIZES)
    def start(self, on_missing, size):
        os.chdir(tempfile.mkdtemp(dir=self.home))
        self.on_missing = on_missing
        self.files, self.before_break = {}, {}
        self.inputs, self.pruned, self.past, self.runs = {}, set(), [], 0
        self.add_or_change("a.txt", size)

    def put(self, name, size):
        self.files[name] = size
        write(f"inbox/{name}", "x\n" if size == BROKEN else "@" * size)

    def one_of(self, names, pick):
        return sorted(names)[pick % len(names)]

    def enter(self, known, state):
        if state != "failing":
            known.ended += [None] * known.failures
            known.failures = 0
        if state == "retired" and known.current:
            known.ended.append(known.current[0])
            known.current = None
        known.state = state

    def tick(self):
        gridlake.batch("peel", "inbox/*.txt", on_missing=self.on_missing)
        for name, known in self.inputs.items():
            if name not in self.files and known.state != "retired":
                self.enter(known, "missing" if self.on_missing == "keep" else "retired")
        for name, size in self.files.items():
            known = self.inputs.setdefault(name, Known())
            if size == BROKEN:
                known.failures = 1
                self.enter(known, "failing")
                continue
            if known.current is None or known.current[1] != size:
                known.ended += [known.current[0]] if known.current else []
                self.runs += 1
                known.current = (self.runs, size)
            self.enter(known, "ok")
        self.compare()

    @rule(name=NAMES, size=SIZES)
    def add_or_change(self, name, size):
        self.put(name, size)
        self.tick()

    @precondition(lambda self: any(self.files.values()))
    @rule(pick=PICK)
    def spoil(self, pick):
        name = self.one_of([name for name, size in self.files.items() if size], pick)
        self.before_break[name] = self.files[name]
        self.put(name, BROKEN)
        self.tick()

    @precondition(lambda self: BROKEN in self.files.values())
    @rule(pick=PICK)
    def mend(self, pick):
        name = self.one_of([name for name, size in self.files.items() if size == BROKEN], pick)
        self.put(name, self.before_break.get(name, 1))
        self.tick()

    @precondition(lambda self: self.files)
    @rule(pick=PICK, new_name=NAMES)
    def rename(self, pick, new_name):
        name = self.one_of(self.files, pick)
        self.files[new_name] = self.files.pop(name)
        os.rename(f"inbox/{name}", f"inbox/{new_name}")
        self.tick()

    @precondition(lambda self: self.files)
    @rule(pick=PICK)
    def delete(self, pick):
        name = self.one_of(self.files, pick)
        del self.files[name]
        os.remove(f"inbox/{name}")
        self.tick()

    @precondition(lambda self: self.inputs)
    @rule(pick=PICK)
    def forget(self, pick):
        name = self.one_of(self.inputs, pick)
        forget(Lake.open(None), [f"inbox/{name}"], job=None)
        self.enter(self.inputs[name], "retired")
        self.compare()

    @rule()
    def prune(self):
        dropped = prune(Lake.open(None)).dropped
        assert len(dropped) == sum(len(known.ended) for known in self.inputs.values())
        for name, known in list(self.inputs.items()):
            self.pruned.update(known.ended)
            known.ended = []
            if known.state == "retired":
                del self.inputs[name]
        self.compare()

    def compare(self):
        current = {name: known.current for name, known in self.inputs.items() if known.current}
        rows = [(f"inbox/{name}", size, size) for name, (_, size) in sorted(current.items())]
        assert query(TABLES) == rows
        assert query("select input, state, run_id is not null, error is not null from inputs") == [
            (f"inbox/{name}", known.state, known.current is not None, known.state == "failing")
            for name, known in sorted(self.inputs.items())
        ]
        self.past.append((datetime.now(UTC), rows, {run for run, _ in current.values()}))
        if len(self.past) % 3 == 0:
            self.look_back(*self.past[len(self.past) // 2])

    def look_back(self, time, rows, runs):
        if runs & self.pruned:
            with pytest.raises(gridlake.LakeError, match="have been pruned"):
                gridlake.connect(as_of=time)
        else:
            with gridlake.connect(as_of=time) as lake:
                assert lake.execute(TABLES).fetchall() == rows

    def teardown(self):
        for moment in getattr(self, "past", []):
            self.look_back(*moment)


def test_the_tables_the_inputs_and_the_past_agree_with_a_dictionary():
    Inbox.home = Path.cwd()
    examples = settings().max_examples // 3
    run_state_machine_as_test(
        Inbox, settings=settings(max_examples=examples, stateful_step_count=18)
    )
