"""A run in the making: what its steps are given, and where they leave their work."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

from gridlake import sql
from gridlake.lake import parquet
from gridlake.lake.disk import replacing
from gridlake.options import Options, Settings
from gridlake.readers.source import Source

OptionsT = TypeVar("OptionsT", bound=Options, covariant=True)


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

    def part(self, table: str, number: int) -> Path:
        folder = self.draft / table
        folder.mkdir(exist_ok=True)
        return folder / f"part-{number:05}.parquet"

    def parts(self, table: str) -> list[str]:
        paths = (self.draft / table).iterdir()
        return sorted(map(str, paths), key=lambda path: (len(path), path))

    def write(self, table: str, frame: pl.DataFrame, part: int = 0) -> None:
        """Write one part of a table. Like all of a step's effects, it is safe to repeat."""
        with replacing(self.part(table, part), self.folder) as path:
            parquet.write(sql.tables(self.pipeline)[table], frame, self.stamp, path)

    def write_row(self, table: str, **values: object) -> None:
        self.write(table, pl.DataFrame({name: [value] for name, value in values.items()}))

    def stash(self, name: str, value: object) -> None:
        """Keep something for a later step, which may run in another process."""
        with replacing(self.folder / name, durable=False) as path, path.open("wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def fetch(self, name: str) -> Any:
        with (self.folder / name).open("rb") as file:
            return pickle.load(file)
