"""A run as its steps see it: its bands, its scratch files, its tables, and a place to write.

- A *run* is the work of one job on one input.
- Its *draft* is the folder of its tables until it is published, by renaming that into the lake.
- A *part* is one of the Parquet files of a table.
"""

import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from gridlake.base.disk import checksum, replacing, start_flushing
from gridlake.base.threads import checkpoint, in_threads
from gridlake.engine.bands import CACHED_CELLS, Band, bands_of_height, even_bands
from gridlake.engine.saved import Pickler, Saved
from gridlake.engine.stored_tables import StoredTables
from gridlake.lake import parquet
from gridlake.lake.records import Stamp
from gridlake.lake.views import RunFiles
from gridlake.spec.model import Pipeline
from gridlake.spec.options import Settings

_LARGE_PART_BYTES = 100_000
_TASK_CELLS = 1 << 23  # on Dask, enough work to be worth a task
_INDEXABLE_CELLS = 1 << 29
_BYTES_PER_NAME = 250

Item = TypeVar("Item")
Value = TypeVar("Value")
MapBands = Callable[["Run", str, Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def part_name(number: int) -> str:
    """Return the file name of a table's part."""
    return f"part-{number:05}.parquet"


@dataclass(frozen=True)
class Run:
    """A run in the making, through which steps read and write tables and share out their work.

    It holds no data, so that it is cheap to send to another machine.
    """

    pipeline: Pipeline
    stamp: Stamp
    folder: Path  # for scratch files
    memory: int  # bytes for this run's own data
    threads: int
    stores: frozenset[str]  # the tables that its steps are to write
    settings: Settings = field(default_factory=Settings)
    published: RunFiles | None = None  # set to compute more tables of a run that is in the lake
    is_scratch: bool = False  # its tables will not be published, as those of a call are not
    debug: bool = False  # see debugging.py
    map_bands: MapBands | None = None  # set to have bands reported, or worked on elsewhere
    listener: Callable[[str, str], None] | None = None  # see `tell`

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "map_bands": None, "listener": None}  # they belong to this process

    def refreshed(self) -> "Run":
        """Return a copy whose `tables` are listed anew, and so include all written since."""
        return replace(self)

    def tell(self, work: str, place: str) -> None:
        """Tell the listener, if there is one, how far a long step has come.

        A terminal shows `work` as progress, and the error of a timeout names `place`.
        """
        if self.listener:
            self.listener(work, place)

    def folder_of_call(self, name: str) -> Path:
        """Return the scratch folder of one of the pipeline's calls."""
        return self.folder / f"call-{list(self.pipeline.calls).index(name)}"

    @cached_property
    def draft(self) -> Path:
        """The folder of its tables, which is renamed into the lake."""
        return self.folder / "draft"

    def _table_folders(self) -> dict[str, str]:
        """Return the folder of each table so far, including those that its calls have written."""
        folders = {table: f"{self.draft}/{table}" for table in sorted(os.listdir(self.draft))}
        for call in self.pipeline.calls.values():
            draft = self.folder_of_call(call.name) / "draft"
            for name_in_caller, table in call.tables.items():
                folder = f"{draft}/{table}"
                if os.path.isdir(folder):
                    folders[name_in_caller] = folder
        return folders

    def files(self) -> RunFiles:
        """List the parts that it has so far, with those of the tables that its queries call."""
        parts = {}
        for table, folder in self._table_folders().items():
            # By length first, so that part 100000 comes after part 99999.
            if names := sorted(os.listdir(folder), key=lambda name: (len(name), name)):
                parts[table] = [f"{folder}/{name}" for name in names]
        if self.published is None:
            return RunFiles(self.stamp, parts)
        old_columns = self.published.columns
        return replace(
            self.published,
            parts={**self.published.parts, **parts},
            columns={table: names for table, names in old_columns.items() if table not in parts},
        )

    @cached_property
    def tables(self) -> StoredTables:
        """The tables that were written when this was first used. See `refreshed`."""
        return StoredTables(self.files().parts)

    def write(self, table: str, frame: parquet.Columns, part: int = 0) -> None:
        """Write a part of a table. Like all that a step does, this is safe to repeat."""
        target = self.draft / table / part_name(part)
        target.parent.mkdir(exist_ok=True)
        with replacing(target, self.folder, durable=False) as path:
            parquet.write(self.pipeline.tables[table], [(self.stamp, frame)], path)
            if not self.is_scratch and path.stat().st_size > _LARGE_PART_BYTES:
                self._checksum_file(table, target.name).write_text(checksum(path))
                start_flushing(path)

    def write_row(self, table: str, /, **values: object) -> None:
        """Write a table of one row. A value may be a series of one."""
        row = {
            name: value if isinstance(value, pl.Series) else pl.Series([value])
            for name, value in values.items()
        }
        self.write(table, row)

    def write_no_rows(self, table: str) -> None:
        """Write a table that has its columns and no rows."""
        self.write(table, pl.DataFrame(schema=parquet.types(self.pipeline.tables[table])))

    def write_parts(self, table: str, frames: Iterable[pl.DataFrame], first_part: int = 0) -> None:
        """Write a part for each frame that has rows. A table's first part may be empty."""
        for part, frame in enumerate(frames, first_part):
            checkpoint()
            if part == 0 or not frame.is_empty():
                self.write(table, frame, part)

    def _checksum_file(self, table: str, part: str) -> Path:
        return self.folder / f"{table}-{part}.sha256"

    def checksum(self, table: str, part: str) -> str:
        """Return the checksum of the part at a path.

        That of a large part was saved as it was written, while it was in memory and perhaps on
        another machine.
        """
        saved = self._checksum_file(table, os.path.basename(part))
        if os.path.getsize(part) > _LARGE_PART_BYTES and table in self.pipeline.tables:
            return saved.read_text()
        return checksum(part)

    def save(self, value: Value) -> Saved[Value]:
        """Write a value to a scratch file, and return a handle to it."""
        path = self.folder / f"saved-{os.urandom(8).hex()}"
        with path.open("wb") as file:
            Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return Saved(path)

    def bands(
        self,
        rows: int,
        width: int,
        bytes_per_cell: int,
        cells: int = 2 * CACHED_CELLS,
        *,
        names: int = 0,
    ) -> list[Band]:
        """Cut a grid into even bands of up to `cells` cells.

        They are smaller if one for each thread would not fit in memory, and may be larger on Dask.
        The setting `band_rows` overrides both. `names` is the number of distinct values and zones,
        whose text takes memory too.
        """
        most_rows = max(1, _INDEXABLE_CELLS // width)
        if self.settings.band_rows is not None:
            return bands_of_height(rows, min(self.settings.band_rows, most_rows))
        wanted_cells = max(cells, _TASK_CELLS) if self.settings.dask else cells
        memory = max(self.memory - names * _BYTES_PER_NAME, self.memory // 8)
        band_cells = min(wanted_cells, memory // self.threads // bytes_per_cell)
        band_rows = max(1, band_cells // width)
        return even_bands(rows, min(band_rows, most_rows))

    def map(self, name: str, work: Callable[[Item], Value], bands: Sequence[Item]) -> list[Value]:
        """Do `work` on each band, in any order, and give the results in the order of the bands."""
        if self.map_bands:
            return list(self.map_bands(self, name, work, bands))
        return list(in_threads(work, bands, self.threads))
