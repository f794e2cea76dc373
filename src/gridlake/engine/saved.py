"""Values in scratch files, which steps and bands hand on without holding them in memory."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

Value = TypeVar("Value")


class Pickler(pickle.Pickler):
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
