"""An input's fingerprint, and whether its files have come to rest."""

import fcntl
import hashlib
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gridlake.base.errors import InputBusyError
from gridlake.base.threads import checkpoint
from gridlake.engine.job import Job
from gridlake.options.settings import Limits
from gridlake.readers import sidecars
from gridlake.readers.reading import BLOCK, Reading, lasting_faults

_COARSEST_CLOCK_NS = 2_000_000_000


class _State(NamedTuple):
    inode: int
    size: int
    modified_at: int
    changed_at: int


def _states(*paths: Path) -> list[_State]:
    return [
        _State(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for status in map(Path.stat, paths)
    ]


def _sha256(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(BLOCK):
                checkpoint()
                digest.update(block)
    return digest.hexdigest()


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


@dataclass(frozen=True)
class Source:
    path: Path
    sidecars: tuple[Path, ...]  # all other files that decide the result, such as a mosaic's tiles
    states: list[_State]
    seen_at: int
    content_hash: str
    sidecar_hash: str | None
    is_raster: bool

    @classmethod
    def inspect(cls, path: Path, job: Job, settle: float) -> "Source":
        """Fingerprint an input whose files have stayed as they are for `settle` seconds."""
        with lasting_faults():
            states = _states(path)
            input_format = job.parameters.get("input_format", "auto")
            beside, is_raster = sidecars.find(Reading(path, job.settings), input_format)
            states += _states(*beside)
            changed_at = max(state.changed_at for state in states)
            if (rest := min(settle, settle - (time.time_ns() - changed_at) / 1e9)) > 0:
                checkpoint(pause=rest)
            if _states(path, *beside) != states:
                raise InputBusyError("the file is still being written")
            if not job.settings.force and any(map(_has_writer, (path, *beside))):
                raise InputBusyError(
                    "another program has the file open for writing; wait for it, or give --force"
                )
            seen_at = time.time_ns()
            sidecar_hash = _sha256(*beside) if beside else None
            return cls(path, beside, states, seen_at, _sha256(path), sidecar_hash, is_raster)

    @classmethod
    def of_a_copy(cls, path: Path, input_format: str, content_hash: str) -> "Source":
        """For files in the workspace, which nobody else writes."""
        beside, is_raster = sidecars.find(Reading(path, Limits()), input_format)
        states = _states(path, *beside)
        long_after = states[0].changed_at + _COARSEST_CLOCK_NS
        return cls(path, beside, states, long_after, content_hash, None, is_raster)

    @property
    def is_at_hand(self) -> bool:
        """If not, it can be read only once it has been copied."""
        return True

    @property
    def modified_at(self) -> int | None:
        return self.states[0].modified_at if self.states else None

    def reading(self, limits: Limits) -> Reading:
        return Reading(self.path, limits, self.sidecars)

    def confirm(self) -> None:
        """Raise unless the files still hold what was fingerprinted."""
        # Times cannot show a change in the same clock tick as the one before it.
        racy = self.seen_at - self.states[0].changed_at < _COARSEST_CLOCK_NS
        with lasting_faults():
            if _states(self.path, *self.sidecars) != self.states or (
                racy and _sha256(self.path) != self.content_hash
            ):
                raise InputBusyError("the file changed while it was being read")

    @property
    def may_be_compressed(self) -> bool:
        """Whether a small file may hold a large grid."""
        return self.is_raster or self.path.suffix.lower() in (".gz", ".parquet")

    @property
    def can_be_copied(self) -> bool:
        """A mosaic cannot, because it names its tiles by where they are."""
        return all(each.parent == self.path.parent for each in self.sidecars) and (
            self.path.suffix.lower() != ".vrt"
        )

    def copied_to(self, folder: Path) -> "Source":
        folder.mkdir(parents=True, exist_ok=True)
        with lasting_faults():
            files = (self.path, *self.sidecars)
            path, *beside = (Path(shutil.copyfile(each, folder / each.name)) for each in files)
        self.confirm()
        return replace(self, path=path, sidecars=tuple(beside), states=_states(path, *beside))
