"""What a user can set, checked once for the command line, the config file and Python.

A pipeline's options decide its result. `Settings` only decide how it is reached.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from gridlake.errors import UsageError

Engine = Literal["polars", "sql"]
StrPath = str | PathLike[str]

ENGINES = ("polars", "sql")
SEPARATORS = {"csv": ",", "semicolon": ";", "tsv": "\t", "spaces": " ", "pipe": "|"}
GRID_FORMATS = ("auto", "chars", *SEPARATORS, "long", "parquet", "npy", "esri", "geotiff")
BINGO_FORMATS = ("auto", "csv", "semicolon", "tsv", "spaces")
WINS = ("rows", "columns", "diagonals", "corners", "full")


def _choice(name: str, value: object, choices: Sequence[object]) -> None:
    if not any(value == choice and type(value) is type(choice) for choice in choices):
        raise UsageError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def _whole(name: str, value: object, least: int, most: int = 2**31 - 1) -> None:
    if type(value) is not int or not least <= value <= most:
        raise UsageError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


def _cell_value(name: str, value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise UsageError(f"{name} must be a cell's value, as text or a number, not {value!r}")
    return str(value)


def parse_size(name: str, size: object) -> int:
    """Bytes, from a number or from text such as 500MB or 2GiB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if found:
        power = " kmgt".index(found[2] or " ")
        if count := int(float(found[1]) * (1024 if found[3] else 1000) ** power):
            return count
    raise UsageError(f"{name} must be a size such as 500MB or 2GiB, not {size!r}")


def check_job_name(job: object) -> None:
    # Prefect refuses these characters in a deployment's name.
    if not isinstance(job, str) or not job.strip(". ") or not job.isprintable():
        raise UsageError(f"job must be a name, not {job!r}")
    if len(job) > 200 or set(job) & set("/\\%&<>"):
        raise UsageError(f"job must be a name of up to 200 characters, without /\\%&<>: {job!r}")


@dataclass(frozen=True)
class Options:
    """The base of each pipeline's options."""

    def parameters(self) -> dict[str, Any]:
        """All that decides the result, as the manifest keeps it."""
        return asdict(self)


@dataclass(frozen=True)
class GridOptions(Options):
    input_format: str = "auto"
    band: int | None = None

    def __post_init__(self) -> None:
        _choice("input_format", self.input_format, GRID_FORMATS)
        if self.band is not None:
            _whole("band", self.band, 1)


@dataclass(frozen=True)
class PeelOptions(GridOptions):
    occupied: str | None = None
    threshold: int = 4
    neighbours: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "occupied", _cell_value("occupied", self.occupied))
        _whole("threshold", self.threshold, 0)
        _choice("neighbours", self.neighbours, (8, 4))


@dataclass(frozen=True)
class RegionsOptions(GridOptions):
    connectivity: int = 4
    nodata: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "nodata", _cell_value("nodata", self.nodata))
        _choice("connectivity", self.connectivity, (4, 8))


@dataclass(frozen=True)
class BingoOptions(Options):
    input_format: str = "auto"
    win: str | Sequence[str] = ("rows", "columns")
    masks: StrPath | None = None
    need: int = 1

    def __post_init__(self) -> None:
        _choice("input_format", self.input_format, BINGO_FORMATS)
        _whole("need", self.need, 1)
        if not isinstance(self.masks, str | PathLike | None):
            raise UsageError(f"masks must be a file's path, not {self.masks!r}")
        named = self.win if isinstance(self.win, list | tuple) else str(self.win).split(",")
        names = [str(name).strip() for name in named]
        for name in names:
            _choice("win", name, (*WINS, "none"))
        object.__setattr__(self, "win", [name for name in WINS if name in names])
        if not self.win and self.masks is None:
            raise UsageError("win names no line and there are no masks, so nothing could win")

    def parameters(self) -> dict[str, Any]:
        """With the shapes in place of their file, so that editing it changes the result."""
        from gridlake.readers.masks import read_masks

        shapes = [] if self.masks is None else read_masks(Path(self.masks), Limits())
        return {**asdict(self), "masks": shapes}


@dataclass(frozen=True)
class Limits:
    """Past these a file is refused, so that a small one cannot claim the machine."""

    max_cells: int = 1_000_000_000
    max_values: int = 1_000_000
    max_line_length: int = 16_000_000
    max_unpacked: int = 4_000_000_000

    def __post_init__(self) -> None:
        _whole("max_cells", self.max_cells, 1, 2**62)
        _whole("max_values", self.max_values, 1)
        for name in ("max_line_length", "max_unpacked"):
            object.__setattr__(self, name, parse_size(name, getattr(self, name)))


@dataclass(frozen=True)
class Settings(Limits):
    engine: Engine = "polars"
    audit: bool = False
    force: bool = False
    prefect: bool = False
    memory: int | None = None
    band_rows: int | None = None
    dask: str | None = None
    dask_timeout: int = 20
    settle: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _choice("engine", self.engine, ENGINES)
        for name in ("audit", "force", "prefect"):
            _choice(name, getattr(self, name), (True, False))
        if self.memory is not None:
            object.__setattr__(self, "memory", parse_size("memory", self.memory))
        if self.band_rows is not None:
            _whole("band_rows", self.band_rows, 1)
        if not (self.dask is None or (isinstance(self.dask, str) and self.dask)):
            raise UsageError(f"dask must be a scheduler's address or 'local', not {self.dask!r}")
        _whole("dask_timeout", self.dask_timeout, 1)
        if type(self.settle) not in (int, float) or not 0 <= self.settle <= 86_400:
            raise UsageError(f"settle must be from 0 to 86400 seconds, not {self.settle!r}")


def split_keys(
    kind: type[Options], given: Mapping[str, Any], others: Sequence[str]
) -> tuple[Options, Settings]:
    """Sort one flat set of keys into a pipeline's options and the settings. None means unset."""
    own, general = ([field.name for field in fields(each)] for each in (kind, Settings))
    for key in given.keys() - {*own, *general}:
        raise UsageError(unknown("key", key, [*others, *own, *general]))
    values = {key: value for key, value in given.items() if value is not None}
    return (
        kind(**{key: values[key] for key in own if key in values}),
        Settings(**{key: values[key] for key in general if key in values}),
    )


def unknown(what: str, name: str, known: Sequence[str]) -> str:
    close = get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return f"unknown {what} {name!r}; {hint}"
