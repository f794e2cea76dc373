"""Declaring an option once, with its default, its help and the kind of value that it takes.

This is not done with pydantic, because importing it would add a fifth to a small run's time.
"""

import codecs
import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from gridlake.base.errors import UsageError, refuse_url

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Kind:
    wanted: str  # completes "threshold must be ..."
    parse: Callable[[Any], Any]  # gives the value in its one spelling, or None to refuse it
    accepts: Any  # the type of a flow's parameter
    metavar: str | None = None
    flag_type: type = str
    is_path: bool = False  # in a config file, relative to that file
    repeats: bool = False
    has_opposite: bool = False  # a switch with a --no- form, which is neither if it is not given

    def checked(self, name: str, given: object) -> Any:
        if self.is_path:
            for path in given if isinstance(given, list | tuple) else [given]:
                refuse_url(name, path)
        if (value := self.parse(given)) is None:
            raise UsageError(f"{name} must be {self.wanted}, not {given!r}")
        return value


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Kind
    help: str


def option(default: Any, kind: Kind, help: str = "") -> Any:
    """Declare a field of an `Options` class."""
    return field(default=default, metadata={"kind": kind, "help": help})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of each set of options. Making one checks every value."""

    @classmethod
    def declared(cls) -> list[Option]:
        """The class's own options in their order, and then those that it inherits."""
        by_name = {each.name: each for each in fields(cls)}
        names = dict.fromkeys(
            name for base in cls.__mro__ for name in inspect.get_annotations(base)
        )
        return [Option(name, by_name[name].default, **by_name[name].metadata) for name in names]

    @property
    def loads_other_files(self) -> bool:
        """Whether a run needs more files than its input's, which a Dask worker may not see."""
        return False

    def __post_init__(self) -> None:
        for each in self.declared():
            if (given := getattr(self, each.name)) is not None:
                object.__setattr__(self, each.name, each.kind.checked(each.name, given))


def whole(least: int, most: int = 2**31 - 1) -> Kind:
    def parse(value: Any) -> int | None:
        return value if type(value) is int and least <= value <= most else None

    return Kind(f"a whole number from {least} to {most}", parse, int, "N", int)


def one_of(*choices: str | int) -> Kind:
    kind, names = type(choices[0]), list(map(str, choices))

    def parse(value: Any) -> Any:
        return value if type(value) is kind and value in choices else None

    metavar = "|".join(names) if len(names) < 4 else "NAME"
    return Kind(f"one of {', '.join(names)}", parse, kind, metavar, kind)


def _names(value: Any) -> list[str]:
    given = value if isinstance(value, list | tuple) else [value]
    return [name.strip() for item in given for name in str(item).split(",") if name.strip()]


def some_of(*choices: str) -> Kind:
    """A list, or text with commas. The word `none` stands for no choice."""

    def parse(value: Any) -> list[str] | None:
        names = _names(value)
        if not set(names) <= {*choices, "none"}:
            return None
        return [choice for choice in choices if choice in names]

    return Kind(f"some of {', '.join(choices)}, or none", parse, str | list[str], "LIST")


def text(wanted: str, metavar: str) -> Kind:
    return Kind(wanted, lambda value: value if value and type(value) is str else None, str, metavar)


def _cell_value(value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    return str(value) or None


def _cell_values(value: Any) -> str | list[str] | None:
    """A single value stays as it is, since that is how earlier runs have it."""
    given = value if isinstance(value, list | tuple) else [value]
    values = sorted({_cell_value(each) or "" for each in given})
    if "" in values:
        return None
    return values[0] if len(values) == 1 else values


def _marker(value: Any) -> str | None:
    return value.strip() if isinstance(value, str) else _cell_value(value)


def _encoding(value: Any) -> str | None:
    try:
        "".encode(value)  # refuses the codecs that are not for text
        return codecs.lookup(value).name
    except (LookupError, TypeError, ValueError):
        return None


def _three_names(value: Any) -> list[str] | None:
    names = list(map(str, value)) if isinstance(value, list | tuple) else _names(value)
    return names if len(names) == len(set(names)) == 3 else None


def _shape(value: Any) -> list[int] | None:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    found = re.fullmatch(r"([1-9]\d{0,5}) *[xX×] *([1-9]\d{0,5})", text.strip())
    return [int(found[1]), int(found[2])] if found else None


def _size(value: Any) -> int | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not found:
        return None
    number, prefix, binary = found.groups()
    power = " kmgt".index(prefix or " ")
    return int(float(number) * (1024 if binary else 1000) ** power) or None


def _seconds(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value <= 86_400 else None


def _time_limit(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 < value <= 1e8 else None


def _duration(value: Any) -> float | None:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
    found = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) *([smhdw])", str(value).strip())
    return float(found[1]) * units[found[2]] if found else None


def metres(value: object) -> float | None:
    """A length above 0, such as 250, 250m or 1.5km."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?(?:[eE][+-]?\d{1,2})?) *(m|km)?", str(value).strip())
    if not found or not float(found[1]):
        return None
    return float(found[1]) * (1000 if found[2] == "km" else 1)


def _lengths(value: Any) -> list[float] | None:
    lengths = {metres(each) or 0 for each in _names(value)}
    return sorted(lengths) if lengths and 0 not in lengths else None


def _depth(value: Any) -> int | str | None:
    if str(value).isdecimal():
        return int(value) if 1 <= int(value) <= 1000 else None
    length = metres(value) if str(value).endswith("m") else None
    return f"{length:.12g}m" if length else None


def _path(value: Any) -> str | None:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else None


def _classes(value: Any) -> str | dict[str, str] | None:
    if not isinstance(value, Mapping):
        return _path(value)
    return {str(key): "" if name is None else str(name) for key, name in value.items()}


def _crs(value: Any) -> str | None:
    from gridlake.geo import systems  # imports NumPy, which `--help` need not wait for

    text = f"EPSG:{value}" if str(value).isdecimal() else value
    return text if isinstance(text, str) and systems.parse(text) is not None else None


def _paths(value: Any) -> list[str | None] | None:
    paths = [_path(each) for each in (value if isinstance(value, list | tuple) else [value])]
    return paths if all(paths) else None


SWITCH = Kind("True or False", lambda value: value if type(value) is bool else None, bool)
CELL_VALUE = Kind("a cell's value, as text or a number", _cell_value, str | int | float, "VALUE")
CELL_VALUES = Kind(
    "a cell's value or a list of them",
    _cell_values,
    str | int | float | list[str | int | float],
    "VALUE",
    repeats=True,
)
MARKER = Kind("a cell's value, which may be empty", _marker, str | int, "VALUE")
YES_OR_NO = replace(SWITCH, has_opposite=True)
ENCODING = Kind("an encoding's name, such as cp1251", _encoding, str, "NAME")
COLUMNS = Kind("three different columns, as X,Y,VALUE", _three_names, str | list[str], "X,Y,VALUE")
SHAPE = Kind("rows by columns, such as 5x5", _shape, str | list[int], "HxW")
SIZE = Kind("a size such as 500MB or 2GiB", _size, int | str, "SIZE")
SECONDS = Kind("from 0 to 86400 seconds", _seconds, float, "SECONDS", float)
TIME_LIMIT = Kind("a number of seconds above 0", _time_limit, float, "SECONDS", float)
DURATION = Kind("a duration such as 90d, 12h, 30m or 2w", _duration, str, "AGE")
LENGTHS = Kind(
    "lengths above 0, in metres, such as 250,500",
    _lengths,
    float | str | list[float],
    "METRES",
    repeats=True,
)
DEPTH = Kind("from 1 to 1000 cells, or a length such as 100m", _depth, int | str, "DEPTH")
CRS = Kind("a coordinate system that PROJ knows, such as EPSG:32617", _crs, str | int, "CRS")
CLASSES = Kind(
    "a file's path, or a dict of each value's class",
    _classes,
    str | Path | dict[str | int, str | int | None],
    "FILE",
    is_path=True,
)
FILE = Kind("a file's path", _path, str | Path, "FILE", is_path=True)
FILES = Kind("a list of paths", _paths, list[str], "PATH", is_path=True, repeats=True)
NAMES = Kind("a list of names", _names, str | list[str], "LIST", repeats=True)
