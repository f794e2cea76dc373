"""Flushing and locking."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gridlake.threads import checkpoint


def flush(path: Path) -> None:
    """Put a file's bytes, or a folder's names, on the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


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
