"""From the paths, folders, patterns and URLs that a user gives to the files that they mean."""

import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from gridlake.base import buckets, globs
from gridlake.base.errors import GridlakeError, ServiceError
from gridlake.engine import arrays, objects
from gridlake.engine.job import Job
from gridlake.engine.objects import Object, ObjectSource
from gridlake.engine.source import Source
from gridlake.lake.store import Lake
from gridlake.readers.sidecars import is_passed_over

STDIN = "-"


@dataclass(frozen=True)
class Input:
    name: str
    path: Path
    problem: str | None = None  # set for a folder or pattern in which there is no file
    error: GridlakeError | None = None  # set for a model or a listing that fails, or a model's grid
    in_bucket: Object | None = None
    is_blank: bool = False  # set for a prefix below which nothing at all was listed

    def source(self, job: Job, settle: float) -> Source:
        if self.in_bucket:
            return ObjectSource.of(self.in_bucket, job)
        return Source.inspect(self.path, job, settle)

    def size(self) -> int:
        try:
            return self.in_bucket.own.size if self.in_bucket else self.path.stat().st_size
        except OSError:
            return 0


def _matches(path: Path, lake: Lake) -> list[Path]:
    pattern = "*" if path.is_dir() else path.name
    inside_lake = globs.folder_of(path).is_relative_to(lake.root)
    return [
        each
        for each in globs.matching(path)
        if not is_passed_over(each.name, pattern)
        and (inside_lake or not each.is_relative_to(lake.root))
    ]


def _is_stream(path: Path) -> bool:
    try:
        return stat.S_ISFIFO(path.stat().st_mode) or str(path) == "/dev/stdin"
    except OSError:
        return False


def _in_bucket(url: str) -> list[Input]:
    try:
        matches = objects.matching(url)
    except ServiceError as error:
        return [Input(url, Path(), error=error)]
    found = [Input(each.url, Path(), in_bucket=each) for each in matches.objects]
    for key in matches.bad_keys:
        cause = (
            f"a key that starts with {key} is no path, and hides the names beside it that start "
            "with punctuation; delete or rename it"
        )
        found.append(Input(key, Path(), error=ServiceError(cause)))
    return found or [Input(url, Path(), "no object matches", is_blank=matches.is_blank)]


def _expand(given: str, lake: Lake, workspace: Path) -> Iterator[Input]:
    if buckets.is_url(given):
        yield from _in_bucket(given)
        return
    path = Path(os.path.expanduser(given)).absolute()
    if given == STDIN or _is_stream(path):
        if lake.dry_run:
            yield Input(given, path, "a stream can be read only once, so a dry run leaves it")
            return
        copy = workspace / f"stream-{os.urandom(4).hex()}"
        stream = nullcontext(sys.stdin.buffer) if given == STDIN else path.open("rb")
        with stream as reader, lake.writing(), copy.open("wb") as writer:
            shutil.copyfileobj(reader, writer)
        yield Input(given, copy)
        return
    if name := arrays.name_of(path):
        yield Input(name, path)
        return
    if globs.is_many(path):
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


def is_many(given: str) -> bool:
    """Whether it is a folder, a prefix or a pattern."""
    if buckets.is_url(given):
        return any(each.name != given for each in _in_bucket(buckets.checked("an input", given)))
    return globs.is_many(Path(given).absolute())
