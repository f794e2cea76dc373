"""Fail the first write of a command, then the second, and so on, as SQLite tests itself.

Of the writes that come by the very same calls, such as one for each part, only the first is failed.
"""

import errno
import os
import shutil
import sys
import traceback
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from pyarrow.parquet import ParquetWriter
from support import ROOT, query, write

import gridlake
from gridlake.lake.store import Lake
from gridlake.lake.upkeep import forget, prune

pytestmark = pytest.mark.slow

CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod", "os.utime"}
PACKAGE = os.path.dirname(gridlake.__file__)
STATE = """
    select
        (select list((input, removed) order by input) from peel.summary),
        (select count(*) from peel.cells),
        (select list((input, state) order by input) from inputs),
        (select count(*) from runs where status = 'ok')
"""


def callers():
    """The innermost lines of gridlake that have led here."""
    lines = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    return tuple(each for each in lines if each[0].startswith(PACKAGE))[:3]


class Disk:
    """Fails the n-th write, and if `for_good` every later one."""

    active = None

    def __init__(self, nth, for_good):
        self.nth, self.for_good, self.callers = nth, for_good, set()

    @classmethod
    def write(cls):
        if disk := cls.active:
            before = len(disk.callers)
            disk.callers.add(callers())
            if before < disk.nth == len(disk.callers) or (disk.for_good and before >= disk.nth):
                raise OSError(errno.EIO, "Input/output error")

    @contextmanager
    def in_use(self):
        Disk.active = self
        try:
            yield
        finally:
            Disk.active = None


def audit_hook(event, arguments):
    opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if opens_to_write or event in CHANGES:
        Disk.write()


@pytest.fixture(scope="module", autouse=True)
def hooked():
    sys.addaudithook(audit_hook)


@pytest.fixture(autouse=True)
def every_write_is_seen(monkeypatch):
    def watched(honest):
        return lambda *arguments, **keywords: Disk.write() or honest(*arguments, **keywords)

    for owner, name in ((os, "fsync"), (ParquetWriter, "write_table")):  # these raise no event
        monkeypatch.setattr(owner, name, watched(getattr(owner, name)))


def state():
    return query(STATE)


def used_lake():
    gridlake.peel(write("a.txt", "@\n"))
    gridlake.batch("peel", [write("a.txt", "@@\n"), write("b.txt", "x\n")])
    forget(Lake.open(None), ["b.txt"], None)
    gridlake.peel(write("c.txt", "@\n"))
    write("a.txt", "@@@\n")


def released_lake():
    shutil.copytree(ROOT / "tests/lake/released/format-1", ".", dirs_exist_ok=True)


COMMANDS = {
    "run": (used_lake, lambda: gridlake.peel("a.txt")),
    "forget": (used_lake, lambda: forget(Lake.open(None), [], "peel")),
    "prune": (used_lake, lambda: prune(Lake.open(None))),
    "migration": (released_lake, lambda: Lake.create(None)),
}


# A disk that fails for good leaves no chance to tidy up. For a run, the kill -9 test covers that.
@pytest.mark.parametrize(
    ("name", "for_good"),
    [("run", False), ("forget", False), ("prune", False), ("prune", True), ("migration", False)],
)
def test_the_lake_is_as_before_or_as_after(name, for_good):
    prepare, command = COMMANDS[name]
    prepare()
    before = state()
    shutil.copytree("lake", "saved")
    command()
    after, ledger = state(), Lake.open(None).ledger()
    assert before != after or name == "migration"

    seen = []
    for nth in count(1):
        shutil.rmtree("lake")
        shutil.copytree("saved", "lake")
        disk = Disk(nth, for_good)
        with disk.in_use(), suppress(gridlake.LakeError):
            command()
        if len(disk.callers) < nth:
            break
        found = state()
        assert found in (before, after), nth
        seen.append((found == after, Lake.open(None).ledger().format_version))
        command()
        assert state() == after, nth
        assert Lake.open(None).ledger().format_version == ledger.format_version
        assert not Lake.open(None).ledger().dropping
    assert len(seen) > 5
    assert len(set(seen)) == 2
    assert all(Path(run, "manifest.json").exists() for run in Path("lake/peel").iterdir())
