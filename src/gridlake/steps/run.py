"""A run as its steps see it: its tables so far, its share of the machine, and a place to write."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from gridlake.lake import parquet
from gridlake.lake.disk import checksum, replacing, start_flushing
from gridlake.lake.manifest import Stamp
from gridlake.lake.views import RunFiles
from gridlake.options.settings import Settings
from gridlake.spec.model import Pipeline
from gridlake.steps import scratch
from gridlake.steps.bands import CACHED_CELLS, Band, evenly, of_height
from gridlake.steps.scratch import Saved
from gridlake.steps.tables import StoredTables
from gridlake.threads import checkpoint, in_threads

Item = TypeVar("Item")
Value = TypeVar("Value")

MapBands = Callable[["Run", str, Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_LARGE_PART = 100_000  # bytes
_TASK_CELLS = 1 << 23  # on Dask, enough work to be worth a task
_INDEXABLE_CELLS = 1 << 29
_BYTES_PER_NAME = 250


@dataclass(frozen=True)
class Run:
    """Holds no data, so that it is cheap to send to another machine."""

    pipeline: Pipeline
    stamp: Stamp
    folder: Path  # for scratch files
    memory: int  # bytes for this run's own data
    threads: int
    stores: frozenset[str]  # the tables that its steps are to write
    settings: Settings = field(default_factory=Settings)
    published: RunFiles | None = None  # set to compute more tables of a run that is in the lake
    map_bands: MapBands | None = None  # set to have bands reported, or worked on elsewhere

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "map_bands": None}  # which belongs to this process

    @cached_property
    def draft(self) -> Path:
        """The folder of its tables, which is renamed into the lake."""
        return self.folder / "draft"

    def files(self) -> RunFiles:
        """The parts that it has so far."""
        parts = {}
        for table in sorted(os.listdir(self.draft)):
            folder = f"{self.draft}/{table}"
            if names := sorted(os.listdir(folder), key=lambda name: (len(name), name)):
                parts[table] = [f"{folder}/{name}" for name in names]
        if self.published is None:
            return RunFiles(self.stamp, parts)
        had = self.published.columns
        return replace(
            self.published,
            parts={**self.published.parts, **parts},
            columns={table: had[table] for table in had if table not in parts},
        )

    @cached_property
    def tables(self) -> StoredTables:
        """Those that earlier steps have written."""
        return StoredTables(self.files().parts)

    def write(self, table: str, frame: parquet.Columns, part: int = 0) -> None:
        """Write a part of a table. Like all that a step does, this is safe to repeat."""
        target = self.draft / table / f"part-{part:05}.parquet"
        target.parent.mkdir(exist_ok=True)
        with replacing(target, self.folder, durable=False) as path:
            parquet.write(self.pipeline.tables[table], [(self.stamp, frame)], path)
            if self.published is None and path.stat().st_size > _LARGE_PART:
                self._checksum_file(table, target.name).write_text(checksum(path))
                start_flushing(path)

    def write_row(self, table: str, /, **values: object) -> None:
        self.write(table, {name: pl.Series([value]) for name, value in values.items()})

    def write_parts(self, table: str, frames: Iterable[pl.DataFrame], first_part: int = 0) -> None:
        """Write a part for each frame that has rows. A table's first part may be empty."""
        for part, frame in enumerate(frames, first_part):
            checkpoint()
            if part == 0 or not frame.is_empty():
                self.write(table, frame, part)

    def _checksum_file(self, table: str, part: str) -> Path:
        # Taken as a large part is written, while it is in memory and perhaps on another machine.
        return self.folder / f"{table}-{part}.sha256"

    def checksum(self, table: str, part: str) -> str:
        if os.path.getsize(part) > _LARGE_PART:
            return self._checksum_file(table, os.path.basename(part)).read_text()
        return checksum(part)

    def save(self, value: Value) -> Saved[Value]:
        return scratch.save(value, self.folder)

    def bands(
        self,
        rows: int,
        width: int,
        bytes_per_cell: int,
        cells: int = 2 * CACHED_CELLS,
        *,
        names: int = 0,
    ) -> list[Band]:
        """Even bands of up to `cells` cells, or smaller if one for each thread would not fit.

        `names` is the number of distinct values and zones, whose text takes memory too.
        """
        most_rows = max(1, _INDEXABLE_CELLS // width)
        if self.settings.band_rows is not None:
            return of_height(rows, min(self.settings.band_rows, most_rows))
        wanted = max(cells, _TASK_CELLS) if self.settings.dask else cells
        memory = max(self.memory - names * _BYTES_PER_NAME, self.memory // 8)
        fitting = min(wanted, memory // self.threads // bytes_per_cell)
        return evenly(rows, min(max(1, fitting // width), most_rows))

    def each(self, name: str, work: Callable[[Item], Value], bands: Sequence[Item]) -> list[Value]:
        """Do `work` on each band, in any order, and give the results in the order of the bands."""
        if self.map_bands:
            return list(self.map_bands(self, name, work, bands))
        return list(in_threads(work, bands, self.threads))
