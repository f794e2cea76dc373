"""A run in the making: what its steps are given, and where they leave their work."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

from gridlake import sql
from gridlake.lake import parquet
from gridlake.lake.disk import replacing, start_flushing
from gridlake.options import Options, Settings
from gridlake.readers.source import Source

OptionsT = TypeVar("OptionsT", bound=Options, covariant=True)


class _Pickler(pickle.Pickler):
    """Writes plain columns straight from their memory. polars' own way copies, holding the GIL."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, pl.DataFrame):
            return pl.DataFrame, (value.get_columns(),)
        if isinstance(value, pl.Series) and value.dtype.is_integer() and not value.has_nulls():
            return pl.Series, (value.name, value.to_numpy())
        return NotImplemented


@dataclass(frozen=True)
class Run(Generic[OptionsT]):
    """Holds names and paths only, so that it is cheap to send to another machine."""

    run_id: str
    pipeline: str
    job: str
    input: str
    source: Source
    options: OptionsT
    parameters: dict[str, Any]
    settings: Settings
    folder: Path
    memory: int  # bytes for this run's own data
    threads: int

    @property
    def draft(self) -> Path:
        """The folder that is renamed into the lake."""
        return self.folder / "draft"

    @property
    def stamp(self) -> tuple[str, str, str]:
        return self.run_id, self.job, self.input

    @contextmanager
    def part(self, table: str, number: int) -> Iterator[Path]:
        """A path to write a table's part to. Like all that a step does, it is safe to repeat."""
        target = self.draft / table / f"part-{number:05}.parquet"
        target.parent.mkdir(exist_ok=True)
        with replacing(target, self.folder, durable=False) as path:
            yield path
            start_flushing(path)

    def parts(self, table: str) -> list[str]:
        paths = (self.draft / table).iterdir()
        return sorted(map(str, paths), key=lambda path: (len(path), path))

    def write(self, table: str, frame: pl.DataFrame, part: int = 0) -> None:
        with self.part(table, part) as path:
            parquet.write(sql.tables(self.pipeline)[table], frame, self.stamp, path)

    def write_row(self, table: str, **values: object) -> None:
        self.write(table, pl.DataFrame({name: [value] for name, value in values.items()}))

    def stash(self, name: str, value: object) -> None:
        """Keep something for a later step, which may run in another process."""
        with replacing(self.folder / name, durable=False) as path, path.open("wb") as file:
            _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)

    def fetch(self, name: str) -> Any:
        with (self.folder / name).open("rb") as file:
            return pickle.load(file)
