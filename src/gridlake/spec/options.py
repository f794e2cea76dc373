"""What a user can set. Flags, config keys and flow parameters all follow from these declarations.

A pipeline's options decide its result, and `Settings` only decide how it is reached. They are not
checked by pydantic, because importing it would add a fifth to a small run's time.
"""

import codecs
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from gridlake.base.errors import UsageError, refuse_url

StrPath = str | os.PathLike[str]
SEPARATORS = {"csv": ",", "semicolon": ";", "tsv": "\t", "spaces": " ", "pipe": "|"}
GRID_FORMATS = ("auto", "chars", *SEPARATORS, "long", "parquet", "npy", "esri", "geotiff", "raster")
BINGO_FORMATS = ("auto", "csv", "semicolon", "tsv", "spaces", "pipe")
_WINS = ("rows", "columns", "diagonals", "corners", "full")
Engine = Literal["polars", "sql"]


@dataclass(frozen=True)
class Kind:
    """What values an option takes, and how its flag is shown."""

    wanted: str  # completes "threshold must be ..."
    parse: Callable[[Any], Any]  # gives the value in its one spelling, or None to refuse it
    accepts: Any  # the type of a flow's parameter
    metavar: str | None = None
    flag_type: type = str
    is_path: bool = False  # in a config file, relative to that file
    repeats: bool = False
    has_opposite: bool = False  # a switch with a --no- form, which is neither if it is not given

    def checked(self, name: str, given: object) -> Any:
        """Return a value in its one spelling. Raises UsageError if it is not of this kind."""
        if self.is_path:
            for path in given if isinstance(given, list | tuple) else [given]:
                refuse_url(name, path)
        if (value := self.parse(given)) is None:
            raise UsageError(f"{name} must be {self.wanted}, not {given!r}")
        return value


@dataclass(frozen=True)
class Option:
    """One declared option."""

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
    @cache
    def declared(cls) -> tuple[Option, ...]:
        """Return the class's own options in their order, and then those that it inherits."""
        by_name = {declared.name: declared for declared in fields(cls)}
        names = dict.fromkeys(
            name for base in cls.__mro__ for name in inspect.get_annotations(base)
        )
        return tuple(
            Option(name, by_name[name].default, **by_name[name].metadata) for name in names
        )

    @property
    def loads_other_files(self) -> bool:
        """Whether a run needs more files than its input's, which a Dask worker may not see."""
        return False

    @property
    def rules(self) -> Sequence[str]:
        """The options that play no part in reading a file, so that a kept input can follow them."""
        return ()

    def __post_init__(self) -> None:
        for declared in self.declared():
            given = getattr(self, declared.name)
            if given is not None:
                value = declared.kind.checked(declared.name, given)
                object.__setattr__(self, declared.name, value)  # the class is frozen


def whole(least: int, most: int = 2**31 - 1) -> Kind:
    """Return the kind of a whole number in a range."""

    def parse(value: Any) -> int | None:
        return value if type(value) is int and least <= value <= most else None

    return Kind(f"a whole number from {least} to {most}", parse, int, "N", int)


def one_of(*choices: str | int) -> Kind:
    """Return the kind of one choice among some."""
    kind, names = type(choices[0]), list(map(str, choices))

    def parse(value: Any) -> Any:
        return value if type(value) is kind and value in choices else None

    metavar = "|".join(names) if len(names) < 4 else "NAME"
    return Kind(f"one of {', '.join(names)}", parse, kind, metavar, kind)


def _names(value: Any) -> list[str]:
    given = value if isinstance(value, list | tuple) else [value]
    return [name.strip() for item in given for name in str(item).split(",") if name.strip()]


def some_of(*choices: str) -> Kind:
    """Return the kind of several choices: a list, or text with commas, or the word `none`."""

    def parse(value: Any) -> list[str] | None:
        names = _names(value)
        if not set(names) <= {*choices, "none"}:
            return None
        return [choice for choice in choices if choice in names]

    return Kind(f"some of {', '.join(choices)}, or none", parse, str | list[str], "LIST")


def text(wanted: str, metavar: str) -> Kind:
    """Return the kind of any text that is not empty."""
    return Kind(wanted, lambda value: value if value and type(value) is str else None, str, metavar)


def _cell_value(value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    return str(value) or None


def _cell_values(value: Any) -> str | list[str] | None:
    """Parse one cell value or several. One is not put in a list, as in earlier runs."""
    given = value if isinstance(value, list | tuple) else [value]
    values = sorted({_cell_value(item) or "" for item in given})
    if "" in values:
        return None
    return values[0] if len(values) == 1 else values


def _marker(value: Any) -> str | None:
    return value.strip() if isinstance(value, str) else _cell_value(value)


def _band(value: Any) -> int | str | None:
    if isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]{1,18}", value.strip()):
        value = int(value)
    if type(value) is int:
        return value if value >= 1 else None
    return value if isinstance(value, str) and value.strip() else None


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
    match = re.fullmatch(r"([1-9]\d{0,5}) *[xX×] *([1-9]\d{0,5})", text.strip())
    return [int(match[1]), int(match[2])] if match else None


def _size(value: Any) -> int | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        return None
    number, prefix, binary = match.groups()
    power = " kmgt".index(prefix or " ")
    return int(float(number) * (1024 if binary else 1000) ** power) or None


def _seconds(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value <= 86_400 else None


def _time_limit(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 < value <= 1e8 else None


def _duration(value: Any) -> float | None:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
    match = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) *([smhdw])", str(value).strip())
    return float(match[1]) * units[match[2]] if match else None


def metres(value: object) -> float | None:
    """Parse a length above 0, such as 250, 250m or 1.5km. Returns None if it is none."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?(?:[eE][+-]?\d{1,2})?) *(m|km)?", str(value).strip())
    if not match or not float(match[1]):
        return None
    return float(match[1]) * (1000 if match[2] == "km" else 1)


def _lengths(value: Any) -> list[float] | None:
    lengths = {metres(item) or 0 for item in _names(value)}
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
    paths = [_path(item) for item in (value if isinstance(value, list | tuple) else [value])]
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
BAND = Kind("a whole number from 1, or a band's name", _band, int | str, "BAND")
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


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    """How a text file is read."""

    encoding: str | None = option(None, ENCODING, "The text's encoding. Default: inferred.")


@dataclass(frozen=True, kw_only=True)
class GridOptions(TextOptions):
    """How a grid is read, for every pipeline of grids."""

    nodata: str | Sequence[str] | None = option(
        None, CELL_VALUES, "Cells of this value have no data. Repeatable."
    )
    classes: str | Mapping[str, str] | None = option(
        None, CLASSES, "A table of value, class and optionally colour, applied as the grid is read."
    )
    input_format: str = option("auto", one_of(*GRID_FORMATS), f"One of {', '.join(GRID_FORMATS)}.")
    band: int | str | None = option(None, BAND, "The band of a raster: its number from 1, or name.")
    header: bool | None = option(None, YES_OR_NO, "Whether the first row holds labels.")
    row_labels: bool | None = option(None, YES_OR_NO, "Whether the first column holds labels.")
    columns: Sequence[str] | None = option(
        None, COLUMNS, "The columns of a table of map coordinates, by name or from 1."
    )
    crs: str | None = option(None, CRS, "The map's coordinate system, in place of its own.")

    @property
    def nodata_values(self) -> Sequence[str]:
        return [self.nodata] if isinstance(self.nodata, str) else self.nodata or []

    @property
    def is_planar(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(GridOptions):
    """The options that a user's pipeline has besides those of its parameters.sql."""

    # Unset by default, or a flow would hand False to a folder's own option of this name.
    all_classes: bool | None = option(None, SWITCH, "Take every value as it is, also -9999.")

    @property
    def rules(self) -> Sequence[str]:
        return ["all_classes"]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "all_classes", bool(self.all_classes))


@dataclass(frozen=True, kw_only=True)
class PeelOptions(GridOptions):
    """The options of `peel`. sql/peel/parameters.sql has its rules too, so that a copy runs."""

    occupied: str | None = option(
        None, CELL_VALUE, "The value of an occupied cell. Without it, @ is occupied and . is empty."
    )
    threshold: int = option(4, whole(0), "A cell with fewer occupied neighbours is removed.")
    neighbours: int = option(8, one_of(8, 4), "4 leaves out the corners.")

    @property
    def rules(self) -> Sequence[str]:
        return "occupied", "threshold", "neighbours"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classes is not None and self.occupied is None:
            raise UsageError("classes needs occupied, which names the class to peel")


@dataclass(frozen=True, kw_only=True)
class MeasuringOptions(GridOptions):
    """The options of a pipeline that gives metres, or shares of the landscape."""

    planar: bool = option(False, SWITCH, "Measure on the map's plane, however that distorts.")
    all_classes: bool = option(False, SWITCH, "Take every value for a class, also -9999 or 0.5.")

    @property
    def is_planar(self) -> bool:
        return self.planar


@dataclass(frozen=True, kw_only=True)
class WindowsOptions(MeasuringOptions):
    """The options of `windows`."""

    radius: Sequence[float] | None = option(None, LENGTHS, "The windows' radii, such as 250,500.")
    value: str | Sequence[str] | None = option(
        None, CELL_VALUES, "A class to give metrics of. Repeatable. Default: all."
    )
    step: int = option(1, whole(1), "Keep only every Nth row and column.")
    square: bool = option(False, SWITCH, "Take the square around each circle.")

    @property
    def rules(self) -> Sequence[str]:
        return "radius", "value", "step", "square"


@dataclass(frozen=True, kw_only=True)
class RegionsOptions(MeasuringOptions):
    """The options of `regions`."""

    connectivity: int = option(
        4, one_of(4, 8), "8 also joins cells that touch at a corner, as FRAGSTATS does by default."
    )
    metrics: bool = option(False, SWITCH, "Store FRAGSTATS' patch, class and landscape metrics.")
    edge_depth: int | str = option(1, DEPTH, "The edge that is not core: cells, or as in 100m.")
    zones: str | None = option(None, FILE, "Polygons, a raster of zones, or sites for --radius.")
    zone_field: str | None = option(
        None, text("a field's name", "NAME"), "The field that names the zones or the sites."
    )
    zone_size: int | None = option(None, whole(1), "Square zones of N cells from the top left.")
    zone_layer: str | None = option(
        None, text("a layer's name", "NAME"), "The layer of a file of zones that has several."
    )
    radius: Sequence[float] | None = option(
        None, LENGTHS, "Circles of these radii around the sites of --zones. Implies --cut-out."
    )
    cut_out: bool = option(False, SWITCH, "Measure each zone alone, so that zones may overlap.")
    border: bool = option(False, SWITCH, "Judge cores on the map beyond each zone's rim.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zones is not None and self.zone_size:
            raise UsageError("give only one of zones and zone_size")
        for name in ("zone_field", "zone_layer", "radius"):
            if getattr(self, name) and self.zones is None:
                raise UsageError(f"{name} needs zones")
        for name in ("cut_out", "border"):
            if getattr(self, name) and not self.is_zoned:
                raise UsageError(f"{name} needs zones")
        if self.radius:
            object.__setattr__(self, "cut_out", True)

    @property
    def is_zoned(self) -> bool:
        return self.zones is not None or bool(self.zone_size)

    @property
    def loads_other_files(self) -> bool:
        return self.zones is not None

    @property
    def rules(self) -> Sequence[str]:
        """With a border, the depth of the edge decides how much of the map is read."""
        return ["connectivity"] if self.border else ["connectivity", "edge_depth"]


@dataclass(frozen=True, kw_only=True)
class BingoOptions(TextOptions):
    """The options of `bingo`."""

    win: Sequence[str] = option(
        "rows,columns", some_of(*_WINS), f"The lines that win: any of {','.join(_WINS)}, or none."
    )
    masks: str | None = option(None, FILE, "More winning shapes, drawn with X and dots.")
    need: int = option(1, whole(1), "The lines that a board needs.")
    input_format: str = option(
        "auto", one_of(*BINGO_FORMATS), f"One of {', '.join(BINGO_FORMATS)}."
    )
    blank: str | None = option(None, MARKER, 'A cell that stands for a blank, such as 0 or "".')
    free: str | None = option(None, MARKER, "A cell that stands for a free cell.")
    card: Sequence[int] | None = option(
        None, SHAPE, "The boards' shape, for a file with one card a line."
    )
    cards: str | None = option(None, FILE, "A file of the cards. Each input then holds only draws.")

    @property
    def loads_other_files(self) -> bool:
        return self.cards is not None

    @property
    def rules(self) -> Sequence[str]:
        return "win", "masks", "need"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blank is not None and self.blank == self.free:
            raise UsageError(f"{self.blank!r} cannot stand for both a blank and a free cell")
        if not self.win and self.masks is None:
            raise UsageError("win names no line and there are no masks, so nothing could win")


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """Past these a file is refused, so that a small one cannot claim the machine."""

    max_cells: int = option(1_000_000_000, whole(1, 2**62), "The most cells in an input.")
    max_values: int = option(1_000_000, whole(1), "The most distinct values in a grid.")
    max_value_length: int = option(1000, whole(1), "The most characters in a cell.")
    max_line_length: int = option("16MB", SIZE, "The longest line of text.")
    max_unpacked: int = option("4GB", SIZE, "The most that a gzip or Parquet file may unpack to.")


@dataclass(frozen=True, kw_only=True)
class Settings(Limits):
    """How a job of any pipeline is run. None of these changes a result."""

    engine: Engine = option("polars", one_of("polars", "sql"), "Same tables; polars is faster.")
    store: Sequence[str] = option((), NAMES, "Views to store as Parquet too, such as sides,fences.")
    checks: Sequence[str] = option((), FILES, "SQL files that check each run. Repeatable.")
    audit: bool = option(False, SWITCH, "Run the thorough audits too.")
    timeout: float | None = option(None, TIME_LIMIT, "Fail an input that takes longer.")
    force: bool = option(False, SWITCH, "Compute again even if nothing has changed.")
    prefect: bool = option(
        False, SWITCH, "Run as a Prefect flow, on a server of its own if none is set."
    )
    memory: int | None = option(None, SIZE, "Such as 2GB. Default: half of what is free.")
    band_rows: int | None = option(
        None, whole(1), "Rows (or boards) to a band. Default: what fits."
    )
    dask: str | None = option(
        None, text("a scheduler's address or 'local'", "ADDRESS"), "A Dask scheduler, or 'local'."
    )
    dask_timeout: int = option(20, whole(1), "Seconds to wait for Dask.")
    on_missing: Literal["keep", "retire"] | None = option(
        None,
        one_of("keep", "retire"),
        "What to do with the job's inputs that it no longer finds.",
    )
    retain: float | None = option(
        None, DURATION, "Prune the job's runs that ended this long ago, such as 90d."
    )
    settle: float = option(0, SECONDS, "How long a file must have been at rest.")
