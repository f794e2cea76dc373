"""A run as its steps see it: its bands, its scratch files, its tables, and a place to write.

A step is a function that writes some of a run's tables, in place of a query.

It names the tables that it reads and writes, and its annotations say the rest. Each parameter is
given the value of its type: the `Run`, the `Job`, the job's options, the input's `Source`, or what
another step returned. A step returns nothing, one value, or a tuple of values.

A built-in's own steps are in transforms/<pipeline>/loader.py. A *twin* is a step in
transforms/<pipeline>/<table>.py. It replaces the SQL of that table, except on the SQL engine.
"""

import importlib
import math
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base import machine
from gridlake.base.disk import checksum, replacing, start_flushing
from gridlake.base.errors import InputError
from gridlake.base.threads import checkpoint, in_threads
from gridlake.geo.georeference import Extent, Georeference
from gridlake.lake import parquet
from gridlake.lake.records import Stamp
from gridlake.lake.views import RunFiles
from gridlake.spec import builtin
from gridlake.spec.model import Model, Pipeline
from gridlake.spec.options import Settings

# The arrays for this many cells stay in the processor's cache. See docs/performance.md.
CACHED_CELLS = 1 << 20
_LARGE_PART = 100_000  # bytes
_TASK_CELLS = 1 << 23  # on Dask, enough work to be worth a task
_INDEXABLE_CELLS = 1 << 29
_BYTES_PER_NAME = 250

Item = TypeVar("Item")
Value = TypeVar("Value")
MapBands = Callable[["Run", str, Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
_TRANSFORMS = "gridlake.transforms"

Function = TypeVar("Function", bound=Callable[..., Any])


class Band(NamedTuple):
    """A stretch of whole rows, or of whole boards, that is worked on at one time."""

    number: int
    top: int
    bottom: int  # the first row below it

    @property
    def rows(self) -> int:
        return self.bottom - self.top


def of_height(rows: int, height: int) -> list[Band]:
    """Bands of `height` rows, and a last one with the rest."""
    tops = range(0, rows, height)
    return [Band(number, top, min(top + height, rows)) for number, top in enumerate(tops)]


def evenly(rows: int, most_rows: int) -> list[Band]:
    """As few bands as can be, of about one height."""
    count = math.ceil(rows / most_rows)
    return of_height(rows, math.ceil(rows / count))


def check_budget(
    budget: int | None, rows: int, width: int, bytes_per_cell: int, least_rows: int = 1
) -> list[str]:
    """Refuse an input whose thinnest bands are over the `budget` of `--memory`.

    A small input adds next to nothing to the program's own size, so it runs, with a note.
    """
    least = machine.least_budget(bytes_per_cell * width * min(rows, least_rows * machine.cores()))
    if budget is None or budget >= least:
        return []
    if rows * width > CACHED_CELLS // 4:
        raise InputError(machine.budget_too_small(least))
    return [machine.budget_too_small(least)]


class _Pickler(pickle.Pickler):
    """Writes plain columns straight from their memory. polars' own way copies, holding the GIL."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, pl.DataFrame):
            return pl.DataFrame, (value.get_columns(),)
        if isinstance(value, pl.Series) and value.dtype.is_integer() and not value.has_nulls():
            return pl.Series, (value.name, value.to_numpy())
        return NotImplemented


@dataclass(frozen=True)
class Saved(Generic[Value]):
    """A value in a scratch file. It takes no memory until it is loaded, and is cheap to send."""

    path: Path

    def load(self) -> Value:
        with self.path.open("rb") as file:
            value: Value = pickle.load(file)
        return value

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class SavedList(Generic[Value]):
    """Can be walked again and again, with one value in memory at a time."""

    saved: list[Saved[Value]]

    def __iter__(self) -> Iterator[Value]:
        return (each.load() for each in self.saved)


@dataclass
class StoredTables:
    """Those of one run, published or not."""

    parts: Mapping[str, list[str]]
    _extents: dict[str, tuple[float, float]] = field(default_factory=dict)

    def scan(self, table: str) -> pl.LazyFrame:
        return parquet.scan(self.parts[table])

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return parquet.only_row(self.parts["parameters"])

    @property
    def shape(self) -> tuple[int, int]:
        return self.parameters["height"], self.parameters["width"]

    @property
    def extent(self) -> Extent:
        return Extent(*self.shape, Georeference.of_columns(self.parameters))

    def rows(self, table: Model, *names: str) -> Iterator[pl.DataFrame]:
        """Some columns of a table by their names in lower case, a few rows at a time."""
        columns = [column.name for name in names if (column := table.column(name))]
        for frame in parquet.frames(self.parts[table.name], columns, CACHED_CELLS):
            yield frame.select(columns).rename(str.lower)

    def _may_hold(self, part: str, column: str, least: int, most: int) -> bool:
        if (key := f"{column} {part}") not in self._extents:
            self._extents[key] = parquet.extent(part, column)
        low, high = self._extents[key]
        return low <= most and high >= least

    def parts_within(self, table: str, ranges: Mapping[str, tuple[int, int]]) -> list[str]:
        """The parts that may have rows whose columns lie in some ranges. There is always one."""
        chosen = [
            part
            for part in self.parts[table]
            if all(self._may_hold(part, column, *ends) for column, ends in ranges.items())
        ]
        return chosen or self.parts[table][:1]

    def within(self, table: str, ranges: Mapping[str, tuple[int, int]]) -> pl.LazyFrame:
        """The rows whose columns lie in some ranges. Only the parts with such rows are opened."""
        rows = parquet.scan(self.parts_within(table, ranges))
        return rows.filter(pl.col(column).is_between(*ends) for column, ends in ranges.items())

    def between(self, table: str, column: str, least: int, most: int) -> pl.LazyFrame:
        return self.within(table, {column: (least, most)})

    def grid(self, table: str, value: pl.Expr, band: Band, halo: int = 1) -> NDArray[Any]:
        """A table of cells as an array, with 0 where it has no row.

        It has a `halo` of rows above and below, and one more column on each side.
        """
        top, width = band.top - halo, self.parameters["width"] + 2
        cells = self.between(table, "row", top, band.bottom + halo - 1)
        at = (pl.col("row").cast(pl.Int64) - top) * width + pl.col("col") + 1
        places, values = (each.to_numpy() for each in cells.select(at=at, of=value).collect())
        laid_out = np.zeros((band.rows + 2 * halo) * width, values.dtype)
        laid_out[places] = values
        return laid_out.reshape(-1, width)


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
    is_scratch: bool = False  # its tables will not be published, as those of a call are not
    debug: bool = False  # see debugging.py
    map_bands: MapBands | None = None  # set to have bands reported, or worked on elsewhere
    listener: Callable[[str, str], None] | None = None  # see `tell`

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "map_bands": None, "listener": None}  # they belong to this process

    def tell(self, work: str, place: str) -> None:
        """Say what a long step is at: as a terminal shows it, and as a timeout would name it."""
        if self.listener:
            self.listener(work, place)

    def folder_of_call(self, name: str) -> Path:
        return self.folder / f"call-{list(self.pipeline.calls).index(name)}"

    @cached_property
    def draft(self) -> Path:
        """The folder of its tables, which is renamed into the lake."""
        return self.folder / "draft"

    def files(self) -> RunFiles:
        """The parts that it has so far, with those of the tables that its queries call."""
        folders = {table: f"{self.draft}/{table}" for table in sorted(os.listdir(self.draft))}
        for call in self.pipeline.calls.values():
            draft = self.folder_of_call(call.name) / "draft"
            called = {name: f"{draft}/{table}" for name, table in call.tables.items()}
            folders |= {name: folder for name, folder in called.items() if os.path.isdir(folder)}
        parts = {}
        for table, folder in folders.items():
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
            if not self.is_scratch and path.stat().st_size > _LARGE_PART:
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
        self.write(table, pl.DataFrame(schema=parquet.types(self.pipeline.tables[table])))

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
        saved = self._checksum_file(table, os.path.basename(part))
        if os.path.getsize(part) > _LARGE_PART and table in self.pipeline.tables:
            return saved.read_text()
        return checksum(part)

    def save(self, value: Value) -> Saved[Value]:
        path = self.folder / f"saved-{os.urandom(8).hex()}"
        with path.open("wb") as file:
            _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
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

    def map(self, name: str, work: Callable[[Item], Value], bands: Sequence[Item]) -> list[Value]:
        """Do `work` on each band, in any order, and give the results in the order of the bands."""
        if self.map_bands:
            return list(self.map_bands(self, name, work, bands))
        return list(in_threads(work, bands, self.threads))


@dataclass(frozen=True)
class ManifestUpdate:
    """What a step adds to the run's manifest. Any step may return one."""

    form: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    work: dict[str, int] = field(default_factory=dict)
    checks: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    function: Callable[..., Any]
    reads: Sequence[str]
    writes: Sequence[str]
    table: str | None = None  # for a function that serves any table: its parameter of this name

    @property
    def name(self) -> str:
        return self.table or self.function.__name__

    @cached_property
    def needs(self) -> dict[str, type]:
        """The type of each parameter that is found by its type."""
        hints = get_type_hints(self.function)
        return {name: hint for name, hint in hints.items() if name not in ("return", "table")}

    @property
    def gives(self) -> tuple[type, ...]:
        hint = get_type_hints(self.function)["return"]
        return get_args(hint) if get_origin(hint) is tuple else (hint,)


_by_module: dict[str, list[Step]] = defaultdict(list)


def step(
    *, reads: Sequence[str] = (), writes: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Declare a step. Only the one named `load` may read the input."""

    def declare(function: Function) -> Function:
        _by_module[function.__module__].append(Step(function, reads, writes))
        return function

    return declare


def steps_in(module: str) -> list[Step]:
    return _by_module[module]


def transform_module(pipeline: Pipeline, name: str) -> ModuleType | None:
    """transforms/<pipeline>/<name>.py, if the pipeline is a built-in that has such a file."""
    if builtin.has_module(pipeline, name):
        return importlib.import_module(f"{_TRANSFORMS}.{pipeline.name}.{name}")
    return None


def twin_of(pipeline: Pipeline, table: str) -> list[Step]:
    """The steps of a built-in table's twin, which are none if it has no twin."""
    if (twin := transform_module(pipeline, table)) is None:
        return []
    own = steps_in(twin.__name__)
    # Several twins may need one value, whose step then stands beside its type.
    modules = {kind.__module__ for each in own for kind in each.needs.values()}
    shared = (steps_in(name) for name in sorted(modules) if name.startswith(_TRANSFORMS))
    return [*(each for steps in shared for each in steps if each not in own), *own]
