"""A run in the making: what its steps are given, and where they leave their work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import polars as pl

from gridlake.graph import builtin
from gridlake.lake import parquet
from gridlake.lake.disk import checksum, replacing, start_flushing
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake
from gridlake.options.declaring import Options
from gridlake.options.settings import Settings
from gridlake.runner import scratch
from gridlake.runner.request import Request
from gridlake.runner.scratch import Saved, Value
from gridlake.runner.source import Source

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

    @property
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
            self._checksum_file(table, target.name).write_text(checksum(path))
            start_flushing(path)

    def _checksum_file(self, table: str, part: str) -> Path:
        # Taken as each part is written, while it is in memory and perhaps on another machine.
        return self.folder / f"{table}-{part}.sha256"

    def checksums(self, table: str) -> dict[str, str]:
        names = map(os.path.basename, self.parts(table))
        return {f"{table}/{name}": self._checksum_file(table, name).read_text() for name in names}

    def parts(self, table: str) -> list[str]:
        """The files of a table that are written so far."""
        folder = self.draft / table
        paths = map(str, folder.iterdir()) if folder.exists() else ()
        return sorted(paths, key=lambda path: (len(path), path))

    def write(self, table: str, frame: pl.DataFrame, part: int = 0) -> None:
        model = builtin.tables(self.manifest.pipeline)[table]
        with self.part(table, part) as path:
            parquet.write(model, frame, self.manifest.stamp, path)

    def write_row(self, table: str, **values: object) -> None:
        self.write(table, pl.DataFrame({name: [value] for name, value in values.items()}))

    def save(self, value: Value) -> Saved[Value]:
        return scratch.save(value, self.folder)
