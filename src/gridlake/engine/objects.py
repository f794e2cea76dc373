"""Inputs in a bucket. The listing is their fingerprint, so only one that must run is downloaded."""

import os
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gridlake.base import globs
from gridlake.base.buckets import Bucket, Listed, Listing
from gridlake.base.errors import InputError, ServiceError
from gridlake.engine.job import Job
from gridlake.engine.source import Source
from gridlake.lake.manifest import digest
from gridlake.readers import formats
from gridlake.readers.sidecars import SIDE_FILES, is_passed_over

_NO_VRT = "a VRT in a bucket is not read, since it names other files; give its tiles, or a GeoTIFF"
_ROOM_FOR_HEADERS = 1 << 20
_PATIENCE = 12  # seconds of failed downloads, after which a job tries no more
_seconds_lost: dict[str, float] = defaultdict(float)  # by listing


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
    return globs.matches(key, pattern) and not is_hidden and not is_passed_over(key, pattern)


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
    matching = (each for each in below if _is_input(each.key[start:], pattern))
    return [each for each in matching if not bucket.is_a_marker(each)], listing


def matching(url: str) -> Matches:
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
