"""Large values that one step leaves for another, which may run in another process."""

import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

Value = TypeVar("Value")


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


def save(value: Value, folder: Path) -> Saved[Value]:
    path = folder / f"saved-{os.urandom(8).hex()}"
    with path.open("wb") as file:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return Saved(path)
