"""An input's fingerprint, and whether its files have come to rest.

In a bucket the listing is the fingerprint, so only an object that must run is downloaded.
"""

import fcntl
import os
import re
import shutil
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gridlake.base.buckets import Bucket, Listed, Listing
from gridlake.base.disk import checksum, is_match
from gridlake.base.errors import InputBusyError, InputError, ServiceError
from gridlake.base.threads import checkpoint
from gridlake.engine.job import Job
from gridlake.lake.records import digest
from gridlake.readers import formats, sidecars
from gridlake.readers.builder import Grid
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading, lasting_faults
from gridlake.readers.sidecars import SIDE_FILES, is_passed_over
from gridlake.readers.symbols import Check
from gridlake.spec.options import GridOptions, Limits

LOST_PLACE = "lost_place"  # the key of a run's form that keeps `Reading.lost_place`

_COARSEST_CLOCK_NS = 2_000_000_000
_NO_VRT = "a VRT in a bucket is not read, since it names other files; give its tiles, or a GeoTIFF"
_ROOM_FOR_HEADERS = 1 << 20
_PATIENCE = 12  # seconds of failed downloads, after which a job tries no more
_seconds_lost: dict[str, float] = defaultdict(float)  # by listing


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
            sidecar_hash = checksum(*beside) if beside else None
            return cls(path, beside, states, seen_at, checksum(path), sidecar_hash, is_raster)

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

    def reading(self, limits: Limits) -> Reading:
        return Reading(self.path, limits, self.sidecars)

    def grid(
        self,
        reading: Reading,
        scratch: Path,
        options: GridOptions,
        check: Check | None = None,
        value_type: str = "varchar",
    ) -> Grid:
        """Its cells, which are kept below `scratch`."""
        return read_grid(reading, scratch, options, check=check, value_type=value_type)

    def confirm(self) -> None:
        """Raise unless the files still hold what was fingerprinted."""
        # Times cannot show a change in the same clock tick as the one before it.
        racy = self.seen_at - self.states[0].changed_at < _COARSEST_CLOCK_NS
        with lasting_faults():
            if _states(self.path, *self.sidecars) != self.states or (
                racy and checksum(self.path) != self.content_hash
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


@dataclass(frozen=True)
class Object:
    bucket: Bucket
    own: Listed
    side_files: tuple[Listed, ...]
    listing: str  # the same for all that were found together

    @property
    def url(self) -> str:
        return f"{self.bucket.root}/{self.own.key}"


def _is_input(key: str, pattern: str) -> bool:
    """As in a folder, a wildcard passes over hidden files, side files and unfinished ones."""
    is_hidden = "/." in f"/{key}" and "/." not in f"/{pattern}"
    return is_match(key, pattern) and not is_hidden and not is_passed_over(key, pattern)


@dataclass(frozen=True)
class Matches:
    objects: list[Object]
    bad_keys: list[str]
    is_blank: bool  # nothing at all was listed, as when another server has answered


def _chosen(bucket: Bucket, key: str) -> tuple[list[Listed], Listing]:
    """The objects that a key, a prefix or a pattern stands for; and all that were listed."""
    before_a_wildcard, *wild = re.split(r"[*?[]", key, maxsplit=1)
    folder, pattern = key, "*"
    listing = Listing() if wild else bucket.listing(key, recursive=False)
    if listing == Listing():
        folder = before_a_wildcard.rpartition("/")[0]
        pattern = key.removeprefix(folder).lstrip("/")
        listing = bucket.listing(folder, recursive="/" in pattern or "**" in pattern)
    start = len(folder) + 1 if folder else 0
    below = [each for each in listing.objects if each.key != folder]
    if named := [each for each in below if each.key == key]:
        return named, Listing(listing.objects)
    objects_matching = (each for each in below if _is_input(each.key[start:], pattern))
    return [each for each in objects_matching if not bucket.is_a_marker(each)], listing


def objects_matching(url: str) -> Matches:
    bucket, key = Bucket.and_key(url)
    (chosen, listed), listing = _chosen(bucket, key), os.urandom(8).hex()
    beside: dict[str, list[Listed]] = defaultdict(list)
    for each in listed.objects:
        if each.key.lower().endswith(SIDE_FILES):
            beside[re.sub(r"(\.aux)?\.[^.]*$", "", each.key)].append(each)

    def side_files(own: Listed) -> tuple[Listed, ...]:
        stems = {own.key, os.path.splitext(own.key.removesuffix(".gz"))[0]}
        return tuple(sorted(each for stem in stems for each in beside[stem] if each != own))

    return Matches(
        objects=[Object(bucket, each, side_files(each), listing) for each in chosen],
        bad_keys=[f"{bucket.root}/{each}" for each in listed.bad_keys],
        is_blank=not listed.objects,
    )


@dataclass(frozen=True)
class ObjectSource(Source):
    found: Object
    input_format: str

    @classmethod
    def of(cls, found: Object, job: Job) -> "ObjectSource":
        limits, path = job.settings, Path(found.own.key)
        if path.suffix.lower() == ".vrt":
            raise InputError(_NO_VRT)
        size = sum(each.size for each in (found.own, *found.side_files))
        if size > limits.max_unpacked:
            raise InputError(
                f"it has {size:,} bytes, which is over the limit; raise --max-unpacked"
            )
        if size > limits.max_cells * limits.max_value_length + _ROOM_FOR_HEADERS:
            raise InputError(f"its {size:,} bytes hold too many cells; raise --max-cells")
        return cls(
            path=path,
            sidecars=(),
            states=[],
            seen_at=0,
            content_hash=f"etag:{found.own.etag}:{found.own.size}",
            sidecar_hash=digest(repr(found.side_files)) if found.side_files else None,
            is_raster=path.suffix.lower() not in formats.TEXT_FILES,
            found=found,
            input_format=job.parameters.get("input_format", "auto"),
        )

    @property
    def is_at_hand(self) -> bool:
        return False

    def copied_to(self, folder: Path) -> Source:
        found, started = self.found, time.monotonic()
        if _seconds_lost.get(found.listing, 0) > _PATIENCE:
            raise ServiceError("it was not downloaded, because other downloads from there failed")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for each in (found.own, *found.side_files):  # under their last names alone
                found.bucket.download(each, folder / PurePosixPath(each.key).name)
        except ServiceError:
            _seconds_lost[found.listing] += time.monotonic() - started
            raise
        if formats.is_vrt(path := folder / self.path.name):
            raise InputError(_NO_VRT)
        return Source.of_a_copy(path, self.input_format, self.content_hash)
