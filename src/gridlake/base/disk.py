"""Files: finding them by a pattern, flushing, checksums, locks, and folders to work in."""

import fcntl
import glob
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from gridlake.base.threads import checkpoint

DRAFTS = ".draft-" + "[0-9a-f]" * 16  # a pattern for the names that `replacing` gives
_WORKSPACE = re.compile(r"gridlake-[0-9a-f]{24}")  # no other folder is ever cleared
_OWNER_LOCK = "owner"


def flush(path: Path) -> None:
    """Put a file's bytes, or a folder's names, on the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        # On macOS, fsync leaves the bytes in the drive's cache. Not every file system takes this.
        if hasattr(fcntl, "F_FULLFSYNC"):
            with suppress(OSError):
                fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
                return
        os.fsync(handle)
    finally:
        os.close(handle)


def read_with_time(path: str) -> tuple[bytes, int]:
    """A small file's bytes and its time of change, in as few system calls as can be."""
    handle = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(handle)
        return os.read(handle, status.st_size), status.st_mtime_ns
    finally:
        os.close(handle)


def checksum(*paths: str | Path) -> str:
    """The SHA-256 of some files, one after the other. Ctrl-C ends it, however large they are."""
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while block := file.read(1 << 18):
                checkpoint()
                digest.update(block)
    return digest.hexdigest()


def start_flushing(path: Path) -> None:
    """Have the disk work while we do, so that a later `flush` has little to wait for."""
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def replacing(
    target: Path, draft_folder: Path | None = None, durable: bool = True
) -> Iterator[Path]:
    """Give a path to write to, and move it over `target` only once it is whole."""
    draft = (draft_folder or target.parent) / f".draft-{os.urandom(8).hex()}"
    try:
        yield draft
        if durable:
            flush(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold a lock that dies with its process. Gives False if it is taken and `wait` is off."""
    handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        while not (held := _try_lock(handle)) and wait:
            checkpoint(pause=0.01)
        yield held
    finally:
        os.close(handle)


def _try_lock(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_in_use(workspace: Path) -> bool:
    """Whether a process holds a workspace's lock. It writes nothing, so a lake may be read-only."""
    try:
        with (workspace / _OWNER_LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _clear_if_abandoned(folder: Path) -> None:
    # Any error means that its owner has just removed it, or that it is not ours.
    with suppress(OSError):
        with locked(folder / _OWNER_LOCK, wait=False) as abandoned:
            pass
        if abandoned:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def workspace(parent: Path, making: AbstractContextManager[object]) -> Iterator[Path]:
    """A new folder that is locked by its process, so that a dead process's can be cleared.

    `making` is a lock, under which no folder is seen between its making and its own locking.
    """
    folder = parent / f"gridlake-{os.urandom(12).hex()}"
    with ExitStack() as stack:
        # Runs last, once the lock is closed: NFS cannot remove a folder that has an open file.
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with making:
            parent.mkdir(exist_ok=True)
            for other in parent.iterdir():
                if _WORKSPACE.fullmatch(other.name) and not other.is_symlink():
                    _clear_if_abandoned(other)
            folder.mkdir()
            folder.chmod(parent.stat().st_mode)  # Dask workers may be other users
            stack.enter_context(locked(folder / _OWNER_LOCK))
        yield folder


def is_folder_or_pattern(path: Path) -> bool:
    """Whether an absolute path is a folder or a pattern. A name that exists is no pattern."""
    existing = next(place for place in (path, *path.parents) if os.path.exists(place))
    return os.path.isdir(path) or any(char in "*?[" for char in str(path.relative_to(existing)))


def folder_of(path: Path) -> Path:
    """The deepest folder of an absolute path that exists."""
    return next(folder for folder in (path, *path.parents) if os.path.isdir(folder))


def files_matching(path: Path, in_folder: str = "*") -> list[Path]:
    """The files of an absolute pattern, or those of a folder that match `in_folder`."""
    root = folder_of(path)
    pattern = in_folder if root == path else str(path.relative_to(root))
    matches = (root / name for name in glob.glob(pattern, root_dir=root, recursive=True))
    return sorted(match for match in matches if match.is_file())


def is_match(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern, as in `files_matching`.

    A * stays within a folder, and a ** stands for any folders.
    """

    def fit(parts: list[str], wanted: list[str]) -> bool:
        if not wanted or not parts:
            return not wanted and not parts
        if wanted[0] == "**":
            return len(wanted) == 1 or fit(parts, wanted[1:]) or fit(parts[1:], wanted)
        return fnmatchcase(parts[0], wanted[0]) and fit(parts[1:], wanted[1:])

    return fit(name.split("/"), pattern.split("/"))
