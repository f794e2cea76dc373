"""What running a pipeline on an input gives back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from gridlake.base.errors import GridlakeError

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Summary(Mapping[str, int | None]):
    """A run's row of its summary table. Read it by attribute or by key."""

    def __getitem__(self, key: str) -> int | None:
        value: int | None = vars(self)[key]
        return value

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


@dataclass(frozen=True, eq=False)
class PeelSummary(Summary):
    occupied: int
    accessible: int
    removed: int
    remaining: int
    rounds: int


@dataclass(frozen=True, eq=False)
class RegionsSummary(Summary):
    regions: int
    area: int
    perimeter: int
    sides: int
    perimeter_price: int
    sides_price: int


@dataclass(frozen=True, eq=False)
class BingoSummary(Summary):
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
        """One of this run's tables, such as `rounds`. A view is computed by this call."""
        from gridlake.engine.published import read_table  # imports the engines

        return read_table(self.path, name)

    def plot(self) -> Any:
        """The picture of `gridlake plot`, as a matplotlib figure. It needs the extra `plot`."""
        from gridlake import plots

        return plots.figure(self.path)

    def polygons(self) -> Any:
        """The regions with their measures, as a GeoDataFrame. It needs geopandas."""
        from gridlake import plots

        return plots.geodataframe(self.path)

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        from html import escape

        title = escape(f"{self.job}: {self.input} ({self.status}, run {self.run_id})")
        figures = ((escape(name), escape(str(value))) for name, value in self.summary.items())
        rows = (f"<tr><th>{name}</th><td>{value}</td></tr>" for name, value in figures)
        notes = (f"<p>note: {escape(note)}</p>" for note in self.notes)
        return f"<table><caption>{title}</caption>{''.join(rows)}</table>{''.join(notes)}"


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
