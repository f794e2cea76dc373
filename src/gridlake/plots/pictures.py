"""A run's picture, drawn with matplotlib. transforms/<pipeline>/picture.py paints it."""

import io
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gridlake.base.dense import Array
from gridlake.base.errors import UsageError
from gridlake.base.text import printable
from gridlake.engine.published import StoredRun, Window
from gridlake.engine.run import own_module
from gridlake.geo.georeference import Extent
from gridlake.plots import maps

INK, PAPER, NO_DATA = "#1f2430", "#ffffff", "#eceef2"
_CLOSE_UP = 80  # cells to a side


def shortened(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else "…" + text[-most + 1 :]


@dataclass
class Canvas:
    """What is to be drawn, and where: on a figure of its own, or on the caller's axes."""

    figure: Figure
    run: StoredRun
    given: Axes | None
    by: str | None  # the column to colour by
    close_up: bool
    used: list[Axes] = field(default_factory=list)

    def panels(self, rows: int, cols: int, shape: float) -> list[Axes]:
        """Row by row. `shape` is the height of each for a width of 1."""
        if self.given:
            if rows * cols > 1:
                raise UsageError(f"this picture has {rows * cols} panels, and `ax` holds one")
            self.used = [self.given]
            return self.used
        width = 8 if cols == 1 else 12 / cols
        height = min(max(width * shape, 3.0), 1.15 * width)
        self.figure.set_size_inches(
            2.5 + cols * min(width, max(height / shape, 4)), 1.5 + rows * height
        )
        self.used = list(self.figure.subplots(rows, cols, squeeze=False).flat)
        return self.used

    def show_map(self, extent: Extent, cells: Window, paint: Callable[[Window], Array]) -> Axes:
        """Draw some cells, thinned out if need be. On request, their middle is shown enlarged."""
        whole, *others = self.panels(1, 2 if self.close_up else 1, maps.shape_of(extent, cells))
        thinned = maps.thinned(cells)
        maps.show(whole, extent, thinned, paint(thinned))
        for axes in others:
            starts = (max(0, len(side) - _CLOSE_UP) // 2 for side in cells)
            middle = Window(
                *(side[at : at + _CLOSE_UP] for side, at in zip(cells, starts, strict=True))
            )
            maps.show(axes, extent, middle, paint(middle))
            maps.frame(whole, extent, middle)
            axes.set_title("the middle, enlarged")
        return whole

    def add_legend(self, entries: dict[str, Any], title: str | None = None) -> None:
        """With a title it stands at the side, and without one below."""
        patches = [Patch(facecolor=each, edgecolor=INK, linewidth=0.5) for each in entries.values()]
        style: Any = {"ncols": 1 if title else 3, "title": title, "frameon": False}
        if self.given:
            style |= {"loc": "center left" if title else "upper center"}
            style |= {"bbox_to_anchor": (1, 0.5) if title else (0.5, -0.12)}
            self.given.legend(patches, list(entries), **style)
        else:
            style |= {"loc": "outside right center" if title else "outside lower center"}
            self.figure.legend(patches, list(entries), **style)

    def add_colour_bar(
        self, scale: ScalarMappable, label: str, beside: Sequence[Axes] = (), **style: Any
    ) -> None:
        self.figure.colorbar(scale, ax=list(beside or self.used), label=label, shrink=0.7, **style)

    def refuse_by(self) -> None:
        if self.by is not None:
            raise UsageError(f"a {self.run.manifest.pipeline} run has no columns to colour by")


def _style() -> AbstractContextManager[None]:
    warnings.filterwarnings("ignore", "Glyph .* missing from")
    return matplotlib.rc_context({"text.parse_math": False})


def figure_of(
    run: StoredRun, ax: Axes | None = None, by: str | None = None, close_up: bool = False
) -> Figure:
    if (picture := own_module(run.pipeline, "picture")) is None:
        raise UsageError(f"a {run.manifest.pipeline} run has no picture; try `gridlake sql --grid`")
    with _style():
        figure: Any = ax.get_figure(root=True) if ax else _Picture(dpi=150, layout="constrained")
        caption = picture.paint(Canvas(figure, run, ax, by, close_up))
        title = f"{shortened(run.manifest.input, 70)}\n{caption}"
        if ax:
            ax.set_title(title)
        else:
            figure.suptitle(title, fontsize=13)
    found: Figure = figure
    return found


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        """How a notebook shows it, also before pyplot has been used there."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def draw(run: StoredRun, path: Path, kind: str, by: str | None, close_up: bool) -> None:
    figure = figure_of(run, None, by, close_up)
    with _style():
        figure.savefig(path, format=kind)
