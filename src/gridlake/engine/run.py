"""A run as its steps see it: its bands, its scratch files, its tables, and a place to write.

- A *run* is the work of one job on one input.
- Its *draft* is the folder of its tables until it is published, by renaming that into the lake.
- A *part* is one of the Parquet files of a table.
- A *band* is a stretch of rows that is worked on at one time, so that a large grid fits in memory.
- A *step* is a function that writes some of a run's tables in place of a query, or computes a value
  that other steps need.

A step names the tables that it reads and writes, and its annotations say the rest. Each parameter
is given the value of its type: the `Run`, the `Job`, the job's options, the input's `Source`, or
what another step returned. A step returns nothing, one value, or a tuple of values.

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
_LARGE_PART_BYTES = 100_000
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
    """Cut `rows` rows into bands of `height` rows, and a last one with the rest."""
    tops = range(0, rows, height)
    return [Band(number, top, min(top + height, rows)) for number, top in enumerate(tops)]


def evenly(rows: int, most_rows: int) -> list[Band]:
    """Cut `rows` rows into the fewest bands of at most `most_rows`, all of about one height."""
    count = math.ceil(rows / most_rows)
    return of_height(rows, math.ceil(rows / count))


def check_budget(
    budget: int | None, rows: int, width: int, bytes_per_cell: int, least_rows: int = 1
) -> list[str]:
    """Raise InputError if an input's thinnest bands are over the `budget` of `--memory`.

    A small input adds next to nothing to the program's own size, so it runs all the same, and a
    note for it is returned.
    """
    rows_in_memory = min(rows, least_rows * machine.cores())
    least_budget = machine.least_budget(bytes_per_cell * width * rows_in_memory)
    if budget is None or budget >= least_budget:
        return []
    if rows * width > CACHED_CELLS // 4:
        raise InputError(machine.budget_too_small(least_budget))
    return [machine.budget_too_small(least_budget)]


def part_name(number: int) -> str:
    """Return the file name of a table's part."""
    return f"part-{number:05}.parquet"


class _Pickler(pickle.Pickler):
    """Pickles integer columns that have no nulls straight from their memory.

    polars' own way makes a copy, and holds the GIL meanwhile.
    """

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
        """Read the value from its file."""
        with self.path.open("rb") as file:
            value: Value = pickle.load(file)
        return value

    def discard(self) -> None:
        """Delete the file, if it is still there."""
        self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class SavedList(Generic[Value]):
    """Saved values that can be iterated over many times, with one in memory at a time."""

    saved: list[Saved[Value]]

    def __iter__(self) -> Iterator[Value]:
        return (saved.load() for saved in self.saved)


@dataclass
class StoredTables:
    """Reads the tables of one run, published or not, from their parts."""

    parts: Mapping[str, list[str]]  # the paths, by table
    # By part and column: the least and the greatest value.
    _value_ranges: dict[tuple[str, str], tuple[float, float]] = field(default_factory=dict)

    def scan(self, table: str) -> pl.LazyFrame:
        """Return a whole table as a lazy frame."""
        return parquet.scan(self.parts[table])

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The one row of the table `parameters`, by column."""
        return parquet.only_row(self.parts["parameters"])

    @property
    def shape(self) -> tuple[int, int]:
        """The grid's height and width."""
        return self.parameters["height"], self.parameters["width"]

    @property
    def extent(self) -> Extent:
        """The grid's size and georeference."""
        return Extent(*self.shape, Georeference.of_columns(self.parameters))

    def rows(self, table: Model, *names: str) -> Iterator[pl.DataFrame]:
        """Yield some columns of a table, a chunk of rows at a time, with names in lower case.

        A name that the table does not have is left out.
        """
        columns = [column.name for column in map(table.column, names) if column]
        for frame in parquet.frames(self.parts[table.name], columns, CACHED_CELLS):
            yield frame.select(columns).rename(str.lower)

    def _may_have_rows_between(self, part: str, column: str, least: int, most: int) -> bool:
        if (part, column) not in self._value_ranges:
            self._value_ranges[part, column] = parquet.extent(part, column)
        low, high = self._value_ranges[part, column]
        return low <= most and high >= least

    def parts_within(self, table: str, ranges: Mapping[str, tuple[int, int]]) -> list[str]:
        """Return the parts that may have rows whose columns lie in some inclusive ranges.

        If none may, the first part is returned, so that a reader still finds the columns.
        """
        chosen = [
            part
            for part in self.parts[table]
            if all(
                self._may_have_rows_between(part, column, *ends) for column, ends in ranges.items()
            )
        ]
        return chosen or self.parts[table][:1]

    def within(self, table: str, ranges: Mapping[str, tuple[int, int]]) -> pl.LazyFrame:
        """Return the rows whose columns lie in some inclusive ranges.

        Only the parts that may have such rows are scanned.
        """
        rows = parquet.scan(self.parts_within(table, ranges))
        return rows.filter(pl.col(column).is_between(*ends) for column, ends in ranges.items())

    def between(self, table: str, column: str, least: int, most: int) -> pl.LazyFrame:
        """Return the rows in which a column is from `least` to `most`, inclusive."""
        return self.within(table, {column: (least, most)})

    def grid(self, table: str, value: pl.Expr, band: Band, halo: int = 1) -> NDArray[Any]:
        """Return a band of a table of cells as an array of `value`, with 0 where it has no row.

        The array has `halo` more rows above and below, and one more column on each side.
        """
        top = band.top - halo
        width = self.parameters["width"] + 2
        cells = self.between(table, "row", top, band.bottom + halo - 1)
        flat_index = (pl.col("row").cast(pl.Int64) - top) * width + pl.col("col") + 1
        columns = cells.select(index=flat_index, value=value).collect()
        indices, values = (column.to_numpy() for column in columns)
        array = np.zeros((band.rows + 2 * halo) * width, values.dtype)
        array[indices] = values
        return array.reshape(-1, width)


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
        """Cut a grid into even bands of up to `cells` cells.

        They are smaller if one for each thread would not fit in memory, and may be larger on Dask.
        The setting `band_rows` overrides both. `names` is the number of distinct values and zones,
        whose text takes memory too.
        """
        most_rows = max(1, _INDEXABLE_CELLS // width)
        if self.settings.band_rows is not None:
            return of_height(rows, min(self.settings.band_rows, most_rows))
        wanted_cells = max(cells, _TASK_CELLS) if self.settings.dask else cells
        memory = max(self.memory - names * _BYTES_PER_NAME, self.memory // 8)
        band_cells = min(wanted_cells, memory // self.threads // bytes_per_cell)
        band_rows = max(1, band_cells // width)
        return evenly(rows, min(band_rows, most_rows))

    def map(self, name: str, work: Callable[[Item], Value], bands: Sequence[Item]) -> list[Value]:
        """Do `work` on each band, in any order, and give the results in the order of the bands."""
        if self.map_bands:
            return list(self.map_bands(self, name, work, bands))
        return list(in_threads(work, bands, self.threads))


@dataclass(frozen=True)
class ManifestUpdate:
    """What a step adds to the run's manifest. Any step may return one."""

    form: dict[str, Any] = field(default_factory=dict)  # how the input's file was saved
    notes: list[str] = field(default_factory=list)
    work: dict[str, int] = field(default_factory=dict)  # counts, such as a table's bands
    checks: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """A step's function, with the tables that it reads and writes."""

    function: Callable[..., Any]
    reads: Sequence[str]
    writes: Sequence[str]
    table: str | None = None  # for a function that serves any table: what it gets as `table`

    @property
    def name(self) -> str:
        return self.table or self.function.__name__

    @cached_property
    def parameter_types(self) -> dict[str, type]:
        """By name, the type of each parameter that is given a value by its type."""
        hints = get_type_hints(self.function)
        return {name: hint for name, hint in hints.items() if name not in ("return", "table")}

    @property
    def return_types(self) -> tuple[type, ...]:
        """The types of the values that the function returns."""
        hint = get_type_hints(self.function)["return"]
        return get_args(hint) if get_origin(hint) is tuple else (hint,)


_steps_by_module: dict[str, list[Step]] = defaultdict(list)


def step(
    *, reads: Sequence[str] = (), writes: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Return a decorator that declares a step. Only the one named `load` may read the input."""

    def declare(function: Function) -> Function:
        _steps_by_module[function.__module__].append(Step(function, reads, writes))
        return function

    return declare


def steps_in(module: str) -> list[Step]:
    """Return the steps that an imported module has declared."""
    return _steps_by_module[module]


def transform_module(pipeline: Pipeline, name: str) -> ModuleType | None:
    """Import transforms/<pipeline>/<name>.py. Return None unless a built-in has such a file."""
    if builtin.has_module(pipeline, name):
        return importlib.import_module(f"{_TRANSFORMS}.{pipeline.name}.{name}")
    return None


def twin_of(pipeline: Pipeline, table: str) -> list[Step]:
    """Return the steps of a built-in table's twin, which are none if it has no twin."""
    twin = transform_module(pipeline, table)
    if twin is None:
        return []
    twin_steps = steps_in(twin.__name__)
    # Several twins may need one value. Its step is then in the module that defines its type.
    modules = {
        kind.__module__ for twin_step in twin_steps for kind in twin_step.parameter_types.values()
    }
    shared_steps = []
    for module in sorted(modules):
        if module.startswith(_TRANSFORMS):
            shared_steps += [shared for shared in steps_in(module) if shared not in twin_steps]
    return [*shared_steps, *twin_steps]
