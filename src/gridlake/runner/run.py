"""A run in the making: what its steps are given, and where they leave their work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from gridlake.graph import builtin
from gridlake.lake import parquet, scratch
from gridlake.lake.disk import checksum, replacing, start_flushing
from gridlake.lake.manifest import Manifest
from gridlake.lake.scratch import Saved, Value
from gridlake.lake.store import Lake
from gridlake.options.declaring import Options
from gridlake.options.settings import Settings
from gridlake.runner.request import Request
from gridlake.runner.source import Source

_LARGE_PART = 100_000  # bytes

OptionsT = TypeVar("OptionsT", bound=Options, covariant=True)


@dataclass(frozen=True)
class Run(Generic[OptionsT]):
    """Holds no data, so that it is cheap to send to another machine."""

    request: Request
    options: OptionsT  # those of the request, in their own type
    manifest: Manifest  # as far as it is known before the first step
    source: Source
    lake: Lake
    folder: Path  # for scratch files
    memory: int  # bytes for this run's own data
    threads: int

    @property
    def settings(self) -> Settings:
        return self.request.settings

    @cached_property
    def draft(self) -> Path:
        """The folder that is renamed into the lake."""
        return self.folder / "draft"

    @contextmanager
    def part(self, table: str, number: int) -> Iterator[Path]:
        """A path to write a table's part to. Like all that a step does, it is safe to repeat."""
        target = self.draft / table / f"part-{number:05}.parquet"
        target.parent.mkdir(exist_ok=True)
        with replacing(target, self.folder, durable=False) as path:
            yield path
            if path.stat().st_size > _LARGE_PART:
                self._checksum_file(table, target.name).write_text(checksum(path))
                start_flushing(path)

    def _checksum_file(self, table: str, part: str) -> Path:
        # Taken as a large part is written, while it is in memory and perhaps on another machine.
        return self.folder / f"{table}-{part}.sha256"

    def checksum(self, table: str, part: str) -> str:
        if os.path.getsize(part) > _LARGE_PART:
            return self._checksum_file(table, os.path.basename(part)).read_text()
        return checksum(part)

    def parts(self, table: str) -> list[str]:
        """The files of a table that are written so far."""
        folder = f"{self.draft}/{table}"
        names = os.listdir(folder) if os.path.exists(folder) else []
        return [f"{folder}/{name}" for name in sorted(names, key=lambda name: (len(name), name))]

    def stores(self, table: str) -> bool:
        """Whether a step is to write one of the optional tables that it declares."""
        return any(table in node.writes for node in self.request.plan.values())

    def write(self, table: str, frame: parquet.Columns, part: int = 0) -> None:
        model = builtin.tables(self.manifest.pipeline)[table]
        with self.part(table, part) as path:
            parquet.write(model, frame, self.manifest.stamp, path)

    def write_row(self, table: str, **values: object) -> None:
        model = builtin.tables(self.manifest.pipeline)[table]
        with self.part(table, 0) as path:
            parquet.write_row(model, values, self.manifest.stamp, path)

    def save(self, value: Value) -> Saved[Value]:
        return scratch.save(value, self.folder)
