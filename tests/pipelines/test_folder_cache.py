"""A folder that has not changed is not loaded again, and any change is seen."""

from pathlib import Path

import pytest
from support import write

from gridlake.engine.pipelines import in_folder
from gridlake.spec import builtin, folder

FILES = {
    "own/summary.sql": "select count(*) as n from middle.summary(cells), "
    "paths.costs(cells, sources := cells)",
    "own/looped.sql": "from work",
    "own/looped.toml": 'steps = ["work"]',
    "own/looped/work.sql": "select 1 as n",
    "middle/summary.sql": "from inner_one.summary(cells)",
    "inner_one/summary.sql": "select 1 as n",
}
CHANGES = {
    "own/looped.sql": "-- A new comment.\nfrom work",
    "own/looped.toml": 'steps = ["work", "work"]',
    "own/looped/work.sql": "select 2 as n",
    "own/summary.py": "def summary(): ...",
    "own/audits/thorough/new.sql": "from looped",
    "own/inputs/more.sql": "create table more (n integer)",
    "inner_one/summary.sql": "select 2 as n",
}


def settled():
    """The second load is the first that knows which callees to watch."""
    in_folder(Path("own"))
    return in_folder(Path("own"))


@pytest.fixture(autouse=True)
def folders():
    for name, text in FILES.items():
        write(name, text)


def test_each_change_gives_what_a_new_load_would():
    before = settled()
    for name, text in CHANGES.items():
        assert in_folder(Path("own")) is before
        write(name, text)
        after = in_folder(Path("own"))
        assert after != before, name
        assert after == folder.load(Path("own").absolute(), builtin.find_builtin)
        before = after
    Path("own/summary.py").unlink()
    assert not in_folder(Path("own")).functions


def test_a_callee_that_changes_after_the_first_load_is_seen():
    before = in_folder(Path("own"))
    write("inner_one/summary.sql", "select 2 as n")
    assert in_folder(Path("own")).fingerprint != before.fingerprint


def test_a_new_folder_takes_the_place_of_a_built_in():
    settled()
    write("paths/inputs/sources.sql", "create table sources (row integer, col integer)")
    write("paths/costs.sql", "select 1 as cost")
    write("paths/summary.sql", "select count(*) as n from cells")
    callees = [call.callee for call in in_folder(Path("own")).calls.values()]
    assert not any(callee.is_builtin for callee in callees)
