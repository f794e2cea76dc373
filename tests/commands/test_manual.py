"""The manual's examples, run as a reader would: page by page, in a folder with a copy of examples/.

A `console` block is a transcript. Each line that starts with `$ ` is a command, and the lines below
it are all that it prints, with `...` on a line of its own for any lines that are left out. A
command must exit 0, unless `echo $?` follows it. RUN_ID stands for the last id that was printed.

What becomes of any other block depends on how the sentence before it ends:

    Save this as `PATH`:            it is written to that file
    Add this to the end of `PATH`:  it is appended
    This is `PATH`:                 the file must have it, comments and layout aside

If that sentence names no file, a `python` block is run, and SQL, TOML or a chart is only read.
"""

import re
import shlex
import shutil
import subprocess
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from support import ROOT, cli, write

import gridlake

PAGES = [
    "README.md",
    "docs/tutorial.md",
    "docs/pipelines.md",
    "docs/calls.md",
    "docs/reading.md",
    "docs/testing.md",
    "docs/commands.md",
    "docs/models.md",
    "docs/python.md",
    "docs/rules.md",
]
NOT_RUN = {'pip install ".[all]"', "make demo", "make test", "gridlake serve"}
ONLY_READ = {"sql", "toml", "mermaid"}

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NAMED_FILE = re.compile(r"(save this as|add this to the end of|this is) `([^`]+)`:$", re.IGNORECASE)
RUN_ID = re.compile(r"\d{8}T\d{12}-[a-z0-9]{13}")
TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
SECONDS = re.compile(r" +\d+\.\d{3}\b")


def blocks_of(page):
    """Each fenced block's language and text, after the prose that leads to it."""
    *parts, _ = BLOCK.split(page)
    blocks = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    outside = BLOCK.sub("", page)
    assert not re.search(r"```|~~~|^\s*\$ ", outside, re.MULTILINE), "an example is in no block"
    return [(" ".join(prose.split()), language, text) for prose, language, text in blocks]


def commands_of(transcript):
    """Each command of a console block, with the output that is shown below it."""
    before, *parts = re.split(r"^\$ (.*)\n", transcript, flags=re.MULTILINE)
    assert parts and not before, f"a console block must start with a command:\n{transcript}"
    return list(zip(parts[::2], parts[1::2], strict=True))


def without_layout(code):
    return re.sub(r"(--|# ).*", "", code).replace(",", " , ").split()


def is_transcript(shown, stdout, stderr):
    """Whether the lines shown are those of the two streams, which a terminal may interleave."""

    @cache
    def matches(shown, stdout, stderr):
        if not shown:
            return not stdout and not stderr
        is_gap = shown[0] == "..."
        if is_gap and matches(shown[1:], stdout, stderr):
            return True
        rest = shown if is_gap else shown[1:]
        if stdout and (is_gap or stdout[0] == shown[0]) and matches(rest, stdout[1:], stderr):
            return True
        if stderr and (is_gap or stderr[0] == shown[0]):
            return matches(rest, stdout, stderr[1:])
        return False

    return matches(tuple(shown), tuple(stdout), tuple(stderr))


class Reader:
    """Does what a page says, in the working folder."""

    def __init__(self, monkeypatch):
        self.change_folder = monkeypatch.chdir
        self.start = Path.cwd()
        self.run_id = None
        self.exit_code = 0
        self.examples_run = 0
        shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("lake", "out"))

    def follow(self, page):
        for prose, language, text in blocks_of(page):
            if language == "console":
                self.type_in(text)
            elif named := NAMED_FILE.search(prose):
                self.use_file(named[1].lower(), Path(named[2]), text)
            elif language == "python":
                exec(text, {})
                self.examples_run += 1
            else:
                is_command = re.search(r"^(\$|gridlake) ", text, re.MULTILINE)
                assert language in ONLY_READ and not is_command, f"this block is not run:\n{text}"
        assert self.examples_run, "no example ran"

    def use_file(self, instruction, path, text):
        if instruction == "save this as":
            write(path, text)
        elif instruction == "add this to the end of":
            write(path, f"{path.read_text()}\n{text}")
        else:
            assert without_layout(text) == without_layout(path.read_text()), f"{path} differs"

    def type_in(self, transcript):
        for (command, shown), (following, _) in pairwise([*commands_of(transcript), ("", "")]):
            if command in NOT_RUN:
                assert not shown, f"nothing checks the output of {command}"
                continue
            done = self.run(command)
            report = f"$ {command}\n{done.stdout}{done.stderr}"
            assert done.returncode == 0 or following == "echo $?", f"it failed:\n{report}"
            lines = [self.lines_of(text, command) for text in (shown, done.stdout, done.stderr)]
            assert is_transcript(*lines), f"the output differs:\n{report}\nThe page has:\n{shown}"
            self.exit_code = done.returncode
            self.examples_run += 1
            if run_ids := RUN_ID.findall(done.stdout + done.stderr):
                self.run_id = run_ids[-1]

    def run(self, command):
        if self.run_id:
            command = command.replace("RUN_ID", self.run_id)
        program, *arguments = shlex.split(command)
        if program == "gridlake":
            return cli(*arguments, code=None)
        if program == "cd":
            self.change_folder(*arguments)
            return subprocess.CompletedProcess(command, 0, "", "")
        script = f"(exit {self.exit_code}); {command}"
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=60)

    def lines_of(self, output, command):
        """The lines that are not blank, without what differs from one reader to the next."""
        output = output.replace(str(self.start), "...")
        output = TIME.sub("TIME", RUN_ID.sub("RUN_ID", output))
        if "--debug" in command:
            output = SECONDS.sub(" SECONDS", output)
        return [line.rstrip() for line in output.splitlines() if line.strip()]


@pytest.fixture
def reader(monkeypatch):
    return Reader(monkeypatch)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_work_as_written(reader, page):
    reader.follow((ROOT / page).read_text())
    if page == "docs/tutorial.md":
        with gridlake.connect() as lake:
            assert lake.sql("from models.slowest").fetchall()


def test_each_command_that_is_not_run_is_in_the_manual():
    manual = "".join((ROOT / page).read_text() for page in PAGES)
    assert {command for command in NOT_RUN if f"\n$ {command}\n" not in manual} == set()


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("Only prose.", "no example ran"),
        ("```console\n$ make test\n```", "no example ran"),
        ("```console\n$ make test\npassed\n```", "nothing checks"),
        ("```console\ngridlake runs\n```", "must start with a command"),
        ("```sh\nls\n```", "is not run"),
        ("```sql\n$ ls\n```", "is not run"),
        ("- A list\n  ```console\n  $ ls\n  ```", "in no block"),
        ("```console\n$ false\n```", "it failed"),
        ("```console\n$ false\n$ echo $?\n2\n```", "output differs"),
        ("```console\n$ seq 2\n1\n```", "output differs"),
        ("```console\n$ seq 2\n2\n...\n1\n```", "output differs"),
        ("```console\n$ echo note >&2\n```", "output differs"),
        ("This is `examples/gridlake.toml`:\n\n```toml\nlake = 1\n```", "differs"),
    ],
)
def test_a_wrong_page_fails(reader, page, complaint):
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(page)
