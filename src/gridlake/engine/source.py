"""Where an input is read from: its fingerprint, and whether its files have come to rest.

A *fingerprint* is the hashes by which a changed input is told from an unchanged one. A *sidecar* or
*side file* is another file that decides the result, such as a raster's .prj. In a bucket the
listing is the fingerprint, so only an object that must run is downloaded.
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
from dataclasses import dataclass, field, replace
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
_MOST_SECONDS_LOST = 12  # seconds of failed downloads, after which a job tries no more
_seconds_lost: dict[str, float] = defaultdict(float)  # by the id of a listing


class _FileState(NamedTuple):
    inode: int
    size: int
    modified_at: int
    changed_at: int


def _file_states(*paths: Path) -> list[_FileState]:
    return [
        _FileState(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for status in map(Path.stat, paths)
    ]


def _is_open_for_writing_here(path: Path) -> bool:
    """Whether this process itself has the file open for writing."""
    for handle in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if handle.samefile(path) and handle.lstat().st_mode & 0o200:
                return True
    return False


def _is_on_a_network_share(path: Path) -> bool:
    mounts = (line.split() for line in Path("/proc/mounts").read_text("latin-1").splitlines())
    file_systems = {mount[1]: mount[2] for mount in mounts if path.is_relative_to(mount[1])}
    innermost_mount = max(file_systems, key=len, default="")
    return file_systems.get(innermost_mount, "").startswith(("nfs", "cifs", "smb"))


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
    # The lease was refused. Network file systems refuse leases whoever has the file open.
    return not _is_open_for_writing_here(path) and not _is_on_a_network_share(path)


def _input_format(job: Job) -> str:
    input_format: str = job.parameters.get("input_format", "auto")
    return input_format


@dataclass(frozen=True)
class Source:
    """An input's file and sidecars, with their fingerprint.

    Its subclasses stand for an object in a bucket, a kept input and the input of a call.
    """

    path: Path
    # The defaults are those of a source that has no local file.
    sidecars: tuple[Path, ...] = ()  # all other files that decide the result, as a mosaic's tiles
    states: list[_FileState] = field(default_factory=list)  # of `path`, and then of the sidecars
    seen_at: int = 0  # when it was fingerprinted, in nanoseconds
    content_hash: str = ""
    sidecar_hash: str | None = None
    is_raster: bool = False

    @classmethod
    def inspect(cls, path: Path, job: Job, settle: float) -> "Source":
        """Fingerprint an input whose files have stayed as they are for `settle` seconds."""
        with lasting_faults():
            states = _file_states(path)
            beside, is_raster = sidecars.find(Reading(path, job.settings), _input_format(job))
            states += _file_states(*beside)
            changed_at = max(state.changed_at for state in states)
            seconds_at_rest = (time.time_ns() - changed_at) / 1e9
            pause = min(settle, settle - seconds_at_rest)
            if pause > 0:
                checkpoint(pause=pause)
            if _file_states(path, *beside) != states:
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
        """Make the source for files in the workspace, which nobody else writes."""
        beside, is_raster = sidecars.find(Reading(path, Limits()), input_format)
        states = _file_states(path, *beside)
        long_after = states[0].changed_at + _COARSEST_CLOCK_NS
        return cls(path, beside, states, long_after, content_hash, None, is_raster)

    @property
    def is_at_hand(self) -> bool:
        """Whether it can be read where it is. If not, `copied_to` must fetch it first."""
        return True

    def reading(self, limits: Limits) -> Reading:
        """Start a `Reading` of the input, which collects the notes on how it was read."""
        return Reading(self.path, limits, self.sidecars)

    def grid(
        self,
        reading: Reading,
        scratch: Path,
        options: GridOptions,
        check: Check | None = None,
        value_type: str = "varchar",
    ) -> Grid:
        """Read the input as a grid, whose cells are kept below `scratch`."""
        return read_grid(reading, scratch, options, check=check, value_type=value_type)

    def confirm(self) -> None:
        """Raise unless the files still hold what was fingerprinted."""
        # Times cannot show a change in the same clock tick as the one before it.
        needs_checksum = self.seen_at - self.states[0].changed_at < _COARSEST_CLOCK_NS
        with lasting_faults():
            has_changed = _file_states(self.path, *self.sidecars) != self.states
            if has_changed or (needs_checksum and checksum(self.path) != self.content_hash):
                raise InputBusyError("the file changed while it was being read")

    @property
    def may_be_compressed(self) -> bool:
        """Whether a small file may hold a large grid."""
        return self.is_raster or self.path.suffix.lower() in (".gz", ".parquet")

    @property
    def can_be_copied(self) -> bool:
        """Whether a copy in another folder reads the same.

        That of a mosaic does not, because it names its tiles by where they are.
        """
        in_one_folder = all(sidecar.parent == self.path.parent for sidecar in self.sidecars)
        return in_one_folder and self.path.suffix.lower() != ".vrt"

    def copied_to(self, folder: Path) -> "Source":
        """Copy the input's files into `folder`, and return the source for the copies."""
        folder.mkdir(parents=True, exist_ok=True)
        with lasting_faults():
            files = (self.path, *self.sidecars)
            path, *beside = (Path(shutil.copyfile(file, folder / file.name)) for file in files)
        self.confirm()
        return replace(self, path=path, sidecars=tuple(beside), states=_file_states(path, *beside))


@dataclass(frozen=True)
class BucketObject:
    """An input that is an object in a bucket, with the objects that are its side files."""

    bucket: Bucket
    listed: Listed
    side_files: tuple[Listed, ...]
    listing_id: str  # the same for all that were found together

    @property
    def url(self) -> str:
        return f"{self.bucket.root}/{self.listed.key}"


def _is_input(key: str, pattern: str) -> bool:
    """Whether a key is an input that a pattern matches.

    As in a folder, a wildcard passes over hidden files, side files and unfinished ones.
    """
    is_hidden = "/." in f"/{key}" and "/." not in f"/{pattern}"
    return is_match(key, pattern) and not is_hidden and not is_passed_over(key, pattern)


@dataclass(frozen=True)
class Matches:
    """What was found in a bucket for one URL."""

    objects: list[BucketObject]
    bad_keys: list[str]  # the URLs of the keys that are no paths, or of their starts
    is_blank: bool  # nothing at all was listed, as when another server has answered


def _list_matches(bucket: Bucket, key: str) -> tuple[list[Listed], Listing]:
    """Return the objects that a key, a prefix or a pattern stands for, and all that were listed."""
    before_a_wildcard = re.split(r"[*?[]", key, maxsplit=1)[0]
    has_wildcard = before_a_wildcard != key
    folder = key
    pattern = "*"
    listing = Listing() if has_wildcard else bucket.listing(key, recursive=False)
    if listing == Listing():  # the key is no folder, so list the folder that it is in
        folder = before_a_wildcard.rpartition("/")[0]
        pattern = key.removeprefix(folder).lstrip("/")
        listing = bucket.listing(folder, recursive="/" in pattern or "**" in pattern)
    start = len(folder) + 1 if folder else 0
    below = [listed for listed in listing.objects if listed.key != folder]
    if named := [listed for listed in below if listed.key == key]:
        return named, Listing(listing.objects)
    inputs = (listed for listed in below if _is_input(listed.key[start:], pattern))
    return [listed for listed in inputs if not bucket.is_a_marker(listed)], listing


def objects_matching(url: str) -> Matches:
    """List a bucket, and return the objects that a URL stands for, each with its side files."""
    bucket, key = Bucket.and_key(url)
    matches, listing = _list_matches(bucket, key)
    listing_id = os.urandom(8).hex()
    side_files_by_stem: dict[str, list[Listed]] = defaultdict(list)
    for listed in listing.objects:
        if listed.key.lower().endswith(SIDE_FILES):
            stem = re.sub(r"(\.aux)?\.[^.]*$", "", listed.key)
            side_files_by_stem[stem].append(listed)

    def side_files(match: Listed) -> tuple[Listed, ...]:
        stems = {match.key, os.path.splitext(match.key.removesuffix(".gz"))[0]}
        candidates = (listed for stem in stems for listed in side_files_by_stem[stem])
        return tuple(sorted(listed for listed in candidates if listed != match))

    return Matches(
        objects=[BucketObject(bucket, match, side_files(match), listing_id) for match in matches],
        bad_keys=[f"{bucket.root}/{bad_key}" for bad_key in listing.bad_keys],
        is_blank=not listing.objects,
    )


@dataclass(frozen=True, kw_only=True)
class ObjectSource(Source):
    """A source that is an object in a bucket, and must be downloaded before it is read."""

    remote: BucketObject
    input_format: str

    @classmethod
    def of(cls, remote: BucketObject, job: Job) -> "ObjectSource":
        """Fingerprint an object by its listing. Raises InputError if it is a VRT or too large."""
        limits = job.settings
        path = Path(remote.listed.key)
        if path.suffix.lower() == ".vrt":
            raise InputError(_NO_VRT)
        size = sum(listed.size for listed in (remote.listed, *remote.side_files))
        if size > limits.max_unpacked:
            raise InputError(
                f"it has {size:,} bytes, which is over the limit; raise --max-unpacked"
            )
        if size > limits.max_cells * limits.max_value_length + _ROOM_FOR_HEADERS:
            raise InputError(f"its {size:,} bytes hold too many cells; raise --max-cells")
        return cls(
            path=path,
            content_hash=f"etag:{remote.listed.etag}:{remote.listed.size}",
            sidecar_hash=digest(repr(remote.side_files)) if remote.side_files else None,
            is_raster=path.suffix.lower() not in formats.TEXT_FILES,
            remote=remote,
            input_format=_input_format(job),
        )

    @property
    def is_at_hand(self) -> bool:
        return False

    def copied_to(self, folder: Path) -> Source:
        """Download the object and its side files into `folder`, and return their source."""
        remote = self.remote
        started = time.monotonic()
        if _seconds_lost.get(remote.listing_id, 0) > _MOST_SECONDS_LOST:
            raise ServiceError("it was not downloaded, because other downloads from there failed")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for listed in (remote.listed, *remote.side_files):  # under their last names alone
                remote.bucket.download(listed, folder / PurePosixPath(listed.key).name)
        except ServiceError:
            _seconds_lost[remote.listing_id] += time.monotonic() - started
            raise
        path = folder / self.path.name
        if formats.is_vrt(path):
            raise InputError(_NO_VRT)
        return Source.of_a_copy(path, self.input_format, self.content_hash)
