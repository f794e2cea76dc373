"""Folders to work in. Each is locked by its process, so that a dead one's can be cleared."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from gridlake.lake.disk import locked

# Only a folder with a name of this form is ever cleared.
_NAME = re.compile(r"gridlake-[0-9a-f]{24}")
_LOCK = "owner"


def _clear_if_abandoned(folder: Path) -> None:
    # Any error means that its owner has just removed it, or that it is not ours to judge.
    with suppress(OSError):
        with locked(folder / _LOCK, wait=False) as abandoned:
            pass
        if abandoned:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def workspace(parent: Path, making: AbstractContextManager[object]) -> Iterator[Path]:
    """`making` is a lock, under which no folder is seen between its making and its own locking."""
    folder = parent / f"gridlake-{os.urandom(12).hex()}"
    with ExitStack() as stack:
        # Runs last, once the lock is closed: NFS cannot remove a folder that has an open file.
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with making:
            parent.mkdir(exist_ok=True)
            for other in parent.iterdir():
                if _NAME.fullmatch(other.name) and not other.is_symlink():
                    _clear_if_abandoned(other)
            folder.mkdir()
            folder.chmod(parent.stat().st_mode)  # Dask workers may be other users
            stack.enter_context(locked(folder / _LOCK))
        yield folder
