"""A job's inputs: the files that its paths, patterns and URLs mean, and those that have gone."""

import os
import shutil
import stat
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gridlake.base import buckets
from gridlake.base.disk import checksum, files_matching, folder_of, is_folder_or_pattern
from gridlake.base.errors import GridlakeError, ModelError, ServiceError
from gridlake.base.text import counted
from gridlake.engine import arrays
from gridlake.engine.job import Job
from gridlake.engine.source import Object, ObjectSource, Source, objects_matching
from gridlake.lake.history import History, ReadState, key_of
from gridlake.lake.store import Lake
from gridlake.readers.sidecars import is_passed_over

STDIN = "-"
_MOST_NAMES = 5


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
    inside_lake = folder_of(path).is_relative_to(lake.root)
    return [
        each
        for each in files_matching(path)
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
        matches = objects_matching(url)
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
    if is_folder_or_pattern(path):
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
    return is_folder_or_pattern(Path(given).absolute())


@dataclass
class Gone:
    kept: list[ReadState] = field(default_factory=list)
    retired: list[ReadState] = field(default_factory=list)
    out_of_reach: list[ReadState] = field(default_factory=list)  # kept, though `retire` is set
    renamed: dict[str, ReadState] = field(default_factory=dict)  # by the new name


def _is_readable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.R_OK | os.X_OK)


def _searched_folder(pattern: str) -> Path:
    """The folder that a job looks in: the part of a pattern before its first wildcard."""
    path = Path(os.path.expanduser(pattern)).absolute()
    if path.is_dir():
        return path
    return next(each for each in path.parents if each.is_dir() or not is_folder_or_pattern(each))


def without_the_gone(history: History, job: Job, items: list[Input]) -> list[Input]:
    """A path that the job names outright, and that the lake knows, is missing and not failing."""

    def is_gone(item: Input) -> bool:
        if item.problem or buckets.is_url(item.name) or os.path.lexists(item.path):
            return False
        own = history.of(job.pipeline.name, job.name, item.name)
        state = own.state()
        return bool(state and (state.current or state.state != "failing"))

    return [
        Input(item.name, item.path, "no such file or directory") if is_gone(item) else item
        for item in items
    ]


def _others(history: History, job: Job, items: list[Input]) -> Iterator[ReadState]:
    """The job's inputs in the lake that are not among `items`, nor retired."""
    pipeline = job.pipeline.name
    found = {key_of(pipeline, job.name, item.name) for item in items if not item.problem}
    for key, each in history.inputs.items():
        state = each.state() if each.pipeline == pipeline and key not in found else None
        if state and state.job == job.name and state.state != "retired":
            yield state


def _is_a_new_file(history: History, job: Job, item: Input) -> bool:
    known = history.of(job.pipeline.name, job.name, item.name).state()
    is_a_file = not item.problem and not item.in_bucket
    return is_a_file and (known is None or known.state in ("missing", "retired"))


def _renamed(
    history: History, job: Job, gone: list[ReadState], items: list[Input]
) -> dict[str, ReadState]:
    """By their new names: the inputs that have just gone, whose content and time a new file has."""
    by_time: dict[int | None, dict[str, ReadState]] = defaultdict(dict)  # and then by key
    for state in gone:
        own = history.inputs[state.key]
        if state.current and not own.is_noted_missing:
            by_time[own.modified_at(state.current)][state.key] = state
    found = {}
    for item in items if by_time else ():
        with suppress(OSError):  # its own attempt reports that
            alike = by_time.get(item.path.stat().st_mtime_ns)
            if not alike or not _is_a_new_file(history, job, item):
                continue
            content = checksum(item.path)
            for key, state in alike.items():
                if state.current and state.current.content_hash == content:
                    found[item.name] = alike.pop(key)
                    break
    return found


def find_gone(history: History, job: Job, items: list[Input]) -> Gone:
    lake, gone = history.lake, Gone()
    if any(isinstance(item.error, ServiceError) for item in items):
        return gone  # a listing has failed, so nothing is known
    folders = [_searched_folder(pattern) for pattern in job.paths if not buckets.is_url(pattern)]
    searched_all = all(map(_is_readable, folders))
    others = list(_others(history, job, items))
    gone.renamed = _renamed(history, job, others, items)
    renamed = {each.key for each in gone.renamed.values()}
    for state in (each for each in others if each.key not in renamed):
        path = lake.input_path(state.input)
        # A folder that is absent or unreadable may be a share that is not mounted.
        is_certain = _is_readable(path.parent) and (searched_all or not os.path.lexists(path))
        if buckets.is_url(state.input):
            is_certain = not any(item.is_blank for item in items)
        if state.current is None and path.is_dir():  # it failed as a file, while it was absent
            gone.retired.append(state)
        elif job.settings.on_missing == "keep":
            gone.kept.append(state)
        elif is_certain:
            gone.retired.append(state)
        else:
            gone.out_of_reach.append(state)
    return gone


def not_given(history: History, job: Job, items: list[Input]) -> Gone:
    """The inputs that a job's model no longer gives. If the model has failed, that is unknown."""
    if any(isinstance(item.error, ModelError) for item in items):
        return Gone()
    return Gone(retired=list(_others(history, job, items)))


def record_gone(history: History, gone: Gone) -> None:
    missing = [*gone.kept, *gone.out_of_reach]
    newly_missing = [each for each in missing if not history.inputs[each.key].is_noted_missing]
    if newly_missing or gone.retired or gone.renamed:
        with history.lake.changing() as ledger:
            history.note_missing(ledger, newly_missing)
            history.retire(ledger, [*gone.retired, *gone.renamed.values()])


def _listed(inputs: list[ReadState]) -> str:
    names = sorted(each.input for each in inputs)
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return f"{counted(len(names), 'input')} ({', '.join(names[:_MOST_NAMES])}{more})"


def notes_on_gone(job: str, gone: Gone) -> list[str]:
    found = []
    if gone.retired:
        found.append(f"{job}: retired {_listed(gone.retired)} that it no longer finds")
    if gone.renamed:
        renamed = _listed(list(gone.renamed.values()))
        found.append(f"{job}: retired {renamed} that it has found under another name")
    if current := [each for each in gone.kept if each.current]:
        found.append(
            f"{job}: the tables still hold {_listed(current)} that it no longer finds. To retire "
            'such inputs, run `gridlake forget INPUT...`, or set on_missing = "retire"'
        )
    if gone.out_of_reach:
        found.append(
            f"{job}: {_listed(gone.out_of_reach)} cannot be retired, because a folder is absent "
            "or unreadable, or lists nothing at all. If it is gone for good, run "
            "`gridlake forget FOLDER`"
        )
    return found
