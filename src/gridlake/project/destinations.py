"""Where an export goes: a folder or a bucket. A file is named by its path below that."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gridlake import buckets
from gridlake.buckets import Bucket
from gridlake.errors import GridlakeError
from gridlake.graph import files
from gridlake.graph.model import PROJECT_SCHEMA
from gridlake.lake.disk import DRAFTS, checksum, replacing
from gridlake.lake.result_files import check_target
from gridlake.lake.store import Lake

_SCHEMAS = (*files.pipelines(), PROJECT_SCHEMA)

Write = Callable[[Path], None]


@dataclass
class Folder:
    lake: Lake
    shown: str
    root: Path

    @property
    def name(self) -> str:
        """As the lake knows it."""
        return self.lake.input_name(self.root)

    def clear_drafts(self) -> None:
        """Those of an export that was killed."""
        for schema in ("", *_SCHEMAS):
            for draft in (self.root / schema).glob(DRAFTS):
                draft.unlink(missing_ok=True)

    def files_in(self, folder: str) -> list[str]:
        path = self.root / folder
        return [folder + name for name in os.listdir(path)] if path.is_dir() else []

    def mark(self, file: str) -> str | None:
        """What tells that a file is still as it was written. None if it is absent."""
        path = f"{self.root}/{file}"
        return checksum(path) if os.path.isfile(path) else None

    def put(self, file: str, write: Write) -> str | None:
        """Gives its mark. The draft is not in a table's folder, all of which readers may read."""
        target, schema = check_target(self.lake, self.root / file), file.partition("/")[0]
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target, self.root / (schema if schema in _SCHEMAS else "")) as draft:
                write(draft)
        except OSError as error:
            raise GridlakeError(f"cannot write {target}: {error.strerror or error}") from error
        return self.mark(file)

    def delete(self, file: str) -> None:
        (self.root / file).unlink(missing_ok=True)


@dataclass
class Prefix:
    bucket: Bucket
    prefix: str  # empty, or ending in a slash

    @property
    def name(self) -> str:
        return f"{self.bucket.root}/{self.prefix}".removesuffix("/")

    @property
    def shown(self) -> str:
        return self.name

    @cached_property
    def _etags(self) -> dict[str, str]:
        listed = self.bucket.listing(self.prefix.removesuffix("/"), recursive=True)
        return {each.key.removeprefix(self.prefix): each.etag for each in listed}

    def clear_drafts(self) -> None:
        """An upload that is cut off leaves no object."""

    def files_in(self, folder: str) -> list[str]:
        return [file for file in self._etags if file.startswith(folder)]

    def mark(self, file: str) -> str | None:
        return self._etags.get(file)

    def put(self, file: str, write: Write) -> str | None:
        with tempfile.TemporaryDirectory() as scratch:
            write(draft := Path(scratch, "draft.parquet"))
            return self.bucket.upload(draft, self.prefix + file)

    def delete(self, file: str) -> None:
        if self._etags.pop(file, None):
            self.bucket.delete(self.prefix + file)


Destination = Folder | Prefix


def destination_of(lake: Lake, to: str | Path) -> Destination:
    if buckets.is_url(to):
        bucket, key = Bucket.and_key(str(to))
        return Prefix(bucket, f"{key}/" if key else "")
    return Folder(lake, str(to), check_target(lake, Path(to)))
