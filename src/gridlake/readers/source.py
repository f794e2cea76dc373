"""An input file: its fingerprint, whether it has come to rest, and its unpacked bytes."""

import errno
import fcntl
import gzip
import hashlib
import os
import shutil
import signal
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gridlake.errors import InputBusyError, InputError
from gridlake.options.settings import Limits
from gridlake.threads import checkpoint

BLOCK = 1 << 20
SIDECARS = (".prj", ".PRJ", ".tfw", ".aux.xml", ".msk")
_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENXIO)
_COARSEST_CLOCK_NS = 2_000_000_000


def _state(path: Path) -> tuple[int, int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sha256(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(BLOCK):
                checkpoint()
                digest.update(block)
    return digest.hexdigest()


def _sidecars(path: Path) -> tuple[Path, ...]:
    """The files beside a raster that can give it a CRS, a position or no-data cells."""
    stem = os.path.splitext(str(path).removesuffix(".gz"))[0]
    names = [*(stem + end for end in SIDECARS[:3]), *(f"{path}{end}" for end in SIDECARS[3:])]
    return tuple(Path(name) for name in names if os.path.isfile(name))


def _has_writer(path: Path) -> bool:
    """Whether another process has the file open for writing. Only Linux can tell."""
    if sys.platform != "linux":
        return False
    with path.open("rb") as file:
        try:
            # A lease's default signal is fatal; this one is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            return False
        except BlockingIOError:
            pass
        except OSError:
            return False
    for handle in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if handle.samefile(path) and handle.lstat().st_mode & 0o200:
                return False
    # Network file systems refuse leases whoever has the file open.
    mounts = (line.split() for line in Path("/proc/mounts").read_text("latin-1").splitlines())
    kinds = {mount[1]: mount[2] for mount in mounts if path.is_relative_to(mount[1])}
    return not kinds.get(max(kinds, key=len, default=""), "").startswith(("nfs", "cifs", "smb"))


@contextmanager
def reading() -> Iterator[None]:
    """Report as input errors the faults that trying again will not mend."""
    try:
        yield
    except OSError as error:
        if error.errno in _LASTING:
            raise InputError(os.strerror(error.errno).lower()) from error
        raise


@dataclass(frozen=True)
class Source:
    path: Path
    sidecars: tuple[Path, ...]
    state: tuple[int, int, int, int]
    seen_at: int
    content_hash: str
    sidecar_hash: str | None

    @classmethod
    def inspect(cls, path: Path, settle: float, force: bool) -> "Source":
        """Fingerprint a file that has stayed as it is for `settle` seconds."""
        with reading():
            state = _state(path)
            if (rest := min(settle, settle - (time.time_ns() - state[3]) / 1e9)) > 0:
                checkpoint(pause=rest)
            if _state(path) != state:
                raise InputBusyError("the file is still being written")
            if not force and _has_writer(path):
                raise InputBusyError(
                    "another program has the file open for writing; wait for it, or give --force"
                )
            sidecars, seen_at = _sidecars(path), time.time_ns()
            beside = _sha256(*sidecars) if sidecars else None
            return cls(path, sidecars, state, seen_at, _sha256(path), beside)

    @property
    def size(self) -> int:
        return self.state[1]

    def confirm(self) -> None:
        """Raise unless the file still holds what was fingerprinted."""
        # Times cannot show a change in the same clock tick as the one before it.
        racy = self.seen_at - self.state[3] < _COARSEST_CLOCK_NS
        with reading():
            if _state(self.path) != self.state or (
                racy and _sha256(self.path) != self.content_hash
            ):
                raise InputBusyError("the file changed while it was being read")

    def copied_to(self, folder: Path) -> "Source":
        folder.mkdir(exist_ok=True)
        with reading():
            copies = [Path(shutil.copyfile(each, folder / each.name)) for each in self.sidecars]
            path = Path(shutil.copyfile(self.path, folder / self.path.name))
        self.confirm()
        return replace(self, path=path, sidecars=tuple(copies), state=_state(path))


def is_gzip(path: Path) -> bool:
    with reading(), path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def blocks(path: Path, limits: Limits) -> Iterator[bytes]:
    """The file's bytes, unpacked if it is gzip."""
    packed, total = is_gzip(path), 0
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            while block := file.read(BLOCK):
                checkpoint()
                total += len(block)
                if packed and total > limits.max_unpacked:
                    raise InputError(
                        f"it unpacks to over {limits.max_unpacked:,} bytes; raise --max-unpacked"
                    )
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is damaged or cut short ({error})") from error
