"""From the paths, folders and patterns that a user gives to the files that they mean."""

import glob
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from gridlake.lake.store import Lake

STDIN = "-"
# Half-copied files, editors' backups, and what GIS tools leave beside a raster.
_NOT_INPUTS = (
    *(".part", ".partial", ".filepart", ".crdownload", ".tmp", "~"),
    *(".prj", ".tfw", ".aux.xml", ".msk", ".ovr"),
)


@dataclass(frozen=True)
class Input:
    name: str
    path: Path
    problem: str | None = None  # set for a folder or pattern in which there is no file


def is_many(path: Path) -> bool:
    """Whether an absolute path is a folder or a pattern. A name that exists is no pattern."""
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))
    return os.path.isdir(path) or bool(re.search(r"[*?\[]", str(path.relative_to(existing))))


def _matches(path: Path, lake: Lake) -> list[Path]:
    root = next(folder for folder in (path, *path.parents) if os.path.isdir(folder))
    pattern = "*" if root == path else str(path.relative_to(root))
    found = (root / name for name in glob.glob(pattern, root_dir=root, recursive=True))
    asked = pattern.lower().endswith(_NOT_INPUTS)
    return sorted(
        each
        for each in found
        if each.is_file()
        and (asked or not each.name.lower().endswith(_NOT_INPUTS))
        and (root.is_relative_to(lake.root) or not each.is_relative_to(lake.root))
    )


def _is_stream(path: Path) -> bool:
    try:
        return stat.S_ISFIFO(path.stat().st_mode) or str(path) == "/dev/stdin"
    except OSError:
        return False


def _expand(given: str, lake: Lake, workspace: Path) -> Iterator[Input]:
    path = Path(os.path.expanduser(given)).absolute()
    if given == STDIN or _is_stream(path):
        copy = workspace / f"stream-{os.urandom(4).hex()}"
        stream = nullcontext(sys.stdin.buffer) if given == STDIN else path.open("rb")
        with stream as reader, lake.writing(), copy.open("wb") as writer:
            shutil.copyfileobj(reader, writer)
        yield Input(given, copy)
        return
    if is_many(path):
        paths = _matches(path, lake)
        if not paths:
            problem = "the folder holds no input file" if path.is_dir() else "no file matches"
            yield Input(lake.input_name(Path(os.path.realpath(path))), path, problem)
    else:
        paths = [path]
    for each in paths:
        resolved = Path(os.path.realpath(each))
        yield Input(lake.input_name(resolved), resolved)


def expand(given: Iterable[str], lake: Lake, workspace: Path) -> list[Input]:
    """Each file once, in the order given. Streams are first copied into `workspace`."""
    found = (each for text in dict.fromkeys(given) for each in _expand(text, lake, workspace))
    return list({each.name: each for each in found}.values())
