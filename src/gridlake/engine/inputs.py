"""Finding a job's inputs: the files that its paths, patterns and URLs mean, and their names."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from gridlake.base import buckets
from gridlake.base.disk import files_matching, folder_of, is_folder_or_pattern
from gridlake.base.errors import GridlakeError, ServiceError
from gridlake.engine import arrays
from gridlake.engine.job import Job
from gridlake.engine.kept_inputs import KeptSource
from gridlake.engine.source import BucketObject, ObjectSource, Source, objects_matching
from gridlake.lake.records import Manifest
from gridlake.lake.store import Lake, path_as_text
from gridlake.readers.sidecars import is_passed_over

STDIN = "-"


@dataclass(frozen=True)
class Input:
    """One input of a job, under the name that the lake knows it by, or why there is none."""

    name: str
    path: Path
    problem: str | None = None  # set for a folder or pattern in which there is no file
    error: GridlakeError | None = None  # set for a model or a listing that fails, or a model's grid
    in_bucket: BucketObject | None = None
    is_blank: bool = False  # set for a prefix below which nothing at all was listed
    kept: Manifest | None = None  # the run of an input whose file has gone

    def source(self, job: Job, lake: Lake, settle: float) -> Source:
        """Return the source that the input is read from: its kept run, its object or its file."""
        if self.kept:
            return KeptSource.of(lake, self.kept)
        if self.in_bucket:
            return ObjectSource.of(self.in_bucket, job)
        return Source.inspect(self.path, job, settle)

    def size(self) -> int:
        """Return the size of its file or object in bytes, or 0 if that cannot be found."""
        try:
            return self.in_bucket.listed.size if self.in_bucket else self.path.stat().st_size
        except OSError:
            return 0


def _input_files(path: Path, lake: Lake) -> list[Path]:
    """Return the input files of a folder or pattern.

    Files in the lake are left out, unless the path itself lies in the lake.
    """
    pattern = "*" if path.is_dir() else path.name
    inside_lake = folder_of(path).is_relative_to(lake.root)
    return [
        file
        for file in files_matching(path)
        if not is_passed_over(file.name, pattern)
        and (inside_lake or not file.is_relative_to(lake.root))
    ]


def _is_stream(path: Path) -> bool:
    try:
        return stat.S_ISFIFO(path.stat().st_mode) or str(path) == "/dev/stdin"
    except OSError:
        return False


def _inputs_in_bucket(url: str) -> list[Input]:
    try:
        matches = objects_matching(url)
    except ServiceError as error:
        return [Input(url, Path(), error=error)]
    inputs = [Input(match.url, Path(), in_bucket=match) for match in matches.objects]
    for key in matches.bad_keys:
        cause = (
            f"a key that starts with {key} is no path, and hides the names beside it that start "
            "with punctuation; delete or rename it"
        )
        inputs.append(Input(key, Path(), error=ServiceError(cause)))
    if not inputs:
        return [Input(url, Path(), "no object matches", is_blank=matches.is_blank)]
    return inputs


def path_of(given: str, project: Path | None) -> Path:
    """Return the absolute path of an input as a job gives it.

    A relative path starts at `project`, the folder of the config, or with none at the working
    folder.
    """
    return Path(project or "", os.path.expanduser(given)).absolute()


def _name_of(path: Path, given: str, project: Path | None, lake: Lake) -> str:
    """Name a file as its config spells it, so that it has that name wherever the project lies.

    A command may spell one file in many ways, so with no config it is named by its real path.
    """
    if project is None:
        return lake.input_name(Path(os.path.realpath(path)))
    if os.path.isabs(os.path.expanduser(given)):
        return path_as_text(os.path.normpath(path))
    return path_as_text(os.path.relpath(path, project))


def _copy_stream(given: str, path: Path, lake: Lake, workspace: Path) -> Path:
    """Copy stdin or a pipe to a file in the workspace, and return the path of that."""
    copy = workspace / f"stream-{os.urandom(4).hex()}"
    stream = nullcontext(sys.stdin.buffer) if given == STDIN else path.open("rb")
    with stream as reader, lake.writing(), copy.open("wb") as writer:
        shutil.copyfileobj(reader, writer)
    return copy


def _expand(given: str, project: Path | None, lake: Lake, workspace: Path) -> Iterator[Input]:
    """Yield the inputs that one path, pattern or URL stands for."""
    if buckets.is_url(given):
        yield from _inputs_in_bucket(given)
        return
    path = path_of(given, project)
    if (given == STDIN and not project) or _is_stream(path):
        if lake.dry_run:
            yield Input(given, path, "a stream can be read only once, so a dry run leaves it")
        else:
            yield Input(given, _copy_stream(given, path, lake, workspace))
        return
    if name := arrays.name_of(path):
        yield Input(name, path)
        return
    if is_folder_or_pattern(path):
        paths = _input_files(path, lake)
        if not paths:
            problem = "the folder holds no input file" if path.is_dir() else "no file matches"
            yield Input(_name_of(path, given, project, lake), path, problem)
    else:
        paths = [path]
    for file in paths:
        yield Input(_name_of(file, given, project, lake), Path(os.path.realpath(file)))


def expand(job: Job, lake: Lake, workspace: Path) -> list[Input]:
    """Return a job's inputs, each file once, in the order given.

    Streams are first copied into `workspace`.
    """
    by_file: dict[str, Input] = {}
    for given in dict.fromkeys(job.paths):
        for item in _expand(given, job.folder, lake, workspace):
            file = item.name if buckets.is_url(given) else str(item.path)
            by_file.setdefault(file, item)
    by_name = {item.name: item for item in by_file.values()}
    return list(by_name.values())


def may_name_many_files(given: str) -> bool:
    """Return whether a path or URL is a folder, a prefix or a pattern, and not one file."""
    if buckets.is_url(given):
        url = buckets.checked("an input", given)
        return any(item.name != given for item in _inputs_in_bucket(url))
    return is_folder_or_pattern(Path(given).absolute())
