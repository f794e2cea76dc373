"""The SQL prompt, in a real pseudo-terminal."""

from contextlib import contextmanager
from pathlib import Path

import pexpect
import pytest
from support import GRIDLAKE, WORKED_EXAMPLE, write

import gridlake

pytestmark = pytest.mark.slow

UP, ENTER = "\x1b[A", "\r"


@contextmanager
def prompt():
    """Gives a function that types some keys, and waits for a text and the prompt after it."""
    with pexpect.spawn(GRIDLAKE, ["sql"], encoding="utf-8", dimensions=(50, 200)) as terminal:

        def typing(keys, shows, then_prompt=True):
            terminal.send(keys)
            terminal.expect_exact(shows, timeout=60)
            if then_prompt:
                terminal.expect_exact("gridlake>", timeout=60)

        typing("", ".help says more")
        yield typing
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


def test_a_session_at_the_prompt(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("state").absolute()))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    gridlake.peel(write("grid.txt", WORKED_EXAMPLE))
    with prompt() as typing:
        typing("from nope;" + ENTER, "nope does not exist")
        typing(".help" + ENTER, "search the history")
        typing(".tables peel" + ENTER, "One row per removed cell")
        typing(".schema rounds" + ENTER, "after the round")
        typing(".shema" + ENTER, "did you mean '.schema'")
        typing("select 6 * 7; select 7 * 8; -- two" + ENTER, "56")
        typing("select upper('a;" + ENTER + "b') as text;" + ENTER, "A;\\nB")

        typing("from peel.summ\t", "ary", then_prompt=False)
        typing(" select 1000 + acce\t", "ssible", then_prompt=False)
        typing(";" + ENTER, "1013")

        typing("select max(hash(n)) from range(1e12::bigint) as t (n);" + ENTER, "\n", False)
        typing("\x03", "gridlake>", then_prompt=False)
        gridlake.peel(write("other.txt", "@@"))
        typing("select 100 * sum(removed)" + ENTER + "from peel.summary;" + ENTER, "4500")

    with prompt() as typing:
        typing(UP, "peel.summary;", then_prompt=False)
        typing(ENTER, "4500")
