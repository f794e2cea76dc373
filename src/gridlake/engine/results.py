"""What running a pipeline on an input gives back."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from importlib import import_module
from itertools import repeat
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from gridlake.base.errors import GridlakeError, UsageError

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Summary(Mapping[str, int | None]):
    """A run's row of its summary table. Read it by attribute or by key."""

    def __getitem__(self, key: str) -> int | None:
        value: int | None = vars(self)[key]
        return value

    def __iter__(self) -> Iterator[str]:
        return (figure.name for figure in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


@dataclass(frozen=True, eq=False)
class PeelSummary(Summary):
    """The summary of a `peel` run."""

    occupied: int
    accessible: int
    removed: int
    remaining: int
    rounds: int


@dataclass(frozen=True, eq=False)
class RegionsSummary(Summary):
    """The summary of a `regions` run."""

    regions: int
    area: int
    perimeter: int
    sides: int
    perimeter_price: int
    sides_price: int


@dataclass(frozen=True, eq=False)
class WindowsSummary(Summary):
    """The summary of a `windows` run."""

    windows: int
    radii: int
    classes: int


@dataclass(frozen=True, eq=False)
class BingoSummary(Summary):
    """The summary of a `bingo` run."""

    boards: int
    winners: int
    first_board: int | None
    first_score: int | None
    last_board: int | None
    last_score: int | None


class Figures(Summary):
    """The summary of a user's pipeline, whose figures may be of any type."""

    _figures: dict[str, Any]

    def __init__(self, /, **figures: Any) -> None:
        vars(self)["_figures"] = figures

    def __getitem__(self, key: str) -> Any:
        return self._figures[key]

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_figures"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        return f"Figures({', '.join(f'{name}={value!r}' for name, value in self.items())})"


SummaryT = TypeVar("SummaryT", bound=Summary, covariant=True)


@dataclass(frozen=True)
class Result(Generic[SummaryT]):
    """A run in the lake: a new one (`ok`), or the one that was there already (`unchanged`)."""

    input: str
    pipeline: str
    job: str
    run_id: str
    status: Literal["ok", "unchanged"]
    path: Path
    summary: SummaryT
    notes: tuple[str, ...] = ()

    def table(self, name: str) -> "pl.LazyFrame":
        """Return one of this run's tables, such as `rounds`. A view is computed by this call."""
        from gridlake.engine.stored_runs import read_table  # imports the engines

        return read_table(self.path, name)

    def plot(self, ax: Any = None, by: str | None = None, close_up: bool = False) -> Any:
        """Return the picture of `gridlake plot` as a matplotlib figure.

        It is drawn on the axes `ax`, if those are given, and coloured `by` a metric. It needs the
        extra `plot`.
        """
        from gridlake import plots

        return plots.figure(self.path, ax, by, close_up)

    def sites(self) -> "pl.DataFrame":
        """Return a row for each site: its own columns, and one per metric, class and radius."""
        if self.pipeline != "regions":
            raise UsageError(f"a {self.pipeline} run has no sites")
        frame: pl.DataFrame = _module_of_regions("sites").frame_of(self)
        return frame

    def polygons(self) -> Any:
        """Return the regions with their measures, as a GeoDataFrame. It needs geopandas."""
        from gridlake import plots

        return plots.geodataframe(self.path)

    def _repr_html_(self) -> str:
        """Return the HTML table by which a notebook shows the result."""
        from html import escape

        def line(cells: Iterable[object], tags: Iterable[str]) -> str:
            shown = (escape("" if cell is None else str(cell)) for cell in cells)
            tagged = (f"<{tag}>{text}</{tag}>" for tag, text in zip(tags, shown, strict=False))
            return f"<tr>{''.join(tagged)}</tr>"

        lines = [line(pair, ("th", "td")) for pair in self.summary.items()]
        remarks = [f"note: {note}" for note in self.notes]
        if self.pipeline == "regions" and any(self.path.glob("class_metrics")):
            header, rows, table_remarks = _module_of_regions("report").class_table([self])
            lines = [line(header, repeat("th")), *(line(row, repeat("td")) for row in rows)]
            remarks = [*table_remarks, *remarks]
        title = escape(f"{self.job}: {self.input} ({self.status}, run {self.run_id})")
        below = "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
        return f"<table><caption>{title}</caption>{''.join(lines)}</table>{below}"


@dataclass(frozen=True)
class Failure:
    """An input that gave no tables. `run_id` and `path` are those of its record, if it has one."""

    input: str
    pipeline: str
    job: str
    run_id: str | None
    path: Path | None
    error: GridlakeError
    status: Literal["failed"] = field(default="failed", init=False)


Outcome = Result[Any] | Failure


def _module_of_regions(name: str) -> ModuleType:
    """Import a module of transforms/regions/ when it is needed, since those import this one."""
    return import_module(f"gridlake.transforms.regions.{name}")
