"""A run's picture, drawn with matplotlib. transforms/<pipeline>/picture.py paints it."""

import io
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from gridlake.base.errors import UsageError
from gridlake.base.text import printable
from gridlake.engine.published import StoredRun, Window
from gridlake.engine.run import own_module

PIXELS = 1100  # about the longer side of a map
LEGIBLE, _DETAIL = 400, 80  # a map with a side over the first gets a close-up of the second
INK, PAPER = "#1f2430", "#ffffff"


def shortened(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else "…" + text[-most + 1 :]


def _windows(run: StoredRun) -> list[Window]:
    """The whole grid, thinned out if need be; and its middle, if the cells would be specks."""
    sides = run.tables.parameters["height"], run.tables.parameters["width"]
    whole = Window(*(range(0, side, -(-side // PIXELS)) for side in sides))
    middle = (
        range(max(0, side - _DETAIL) // 2, min(side, (side + _DETAIL) // 2)) for side in sides
    )
    return [whole, Window(*middle)] if max(sides) > LEGIBLE else [whole]


def size_for_maps(figure: Figure, run: StoredRun, least_height: float = 4.5) -> None:
    shape = run.tables.parameters["height"] / run.tables.parameters["width"]
    height = min(9.5, max(least_height, 8 * shape + 1.5))
    figure.set_size_inches(2 + 8 * len(_windows(run)), height)


def show_maps(figure: Figure, run: StoredRun, paint: Callable[[Window], NDArray[Any]]) -> None:
    windows = _windows(run)
    for place, window in enumerate(windows, 1):
        axes, (rows, cols) = figure.add_subplot(1, len(windows), place), window
        height, width = rows.stop - rows.start, cols.stop - cols.start
        aspect: Any = "auto" if max(height, width) > 8 * min(height, width) else "equal"
        extent = (cols.start - 0.5, cols.stop - 0.5, rows.stop - 0.5, rows.start - 0.5)
        axes.imshow(paint(window), extent=extent, interpolation="nearest", aspect=aspect)
        axes.set(xlabel="col", ylabel="row")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if place == 2:
            axes.set_title("the middle, enlarged")
            corner = extent[0], extent[3]
            figure.axes[0].add_patch(Rectangle(corner, width, height, fill=False, linewidth=2))
        elif (step := rows.step * cols.step) > 1:
            axes.set_title(f"all of it, one cell in {step:,}")


def add_legend(figure: Figure, entries: dict[str, Any], title: str | None = None) -> None:
    patches = [Patch(facecolor=colour, edgecolor=INK, linewidth=0.5) for colour in entries.values()]
    place: Any = "outside right center" if title else "outside lower center"
    figure.legend(
        patches, list(entries), loc=place, ncols=1 if title else 3, title=title, frameon=False
    )


def _style() -> AbstractContextManager[None]:
    warnings.filterwarnings("ignore", "Glyph .* missing from")
    return matplotlib.rc_context({"text.parse_math": False, "font.size": 12})


def figure_of(run: StoredRun) -> Figure:
    if (picture := own_module(run.manifest.pipeline, "picture")) is None:
        raise UsageError(f"a {run.manifest.pipeline} run has no picture; try `gridlake sql --grid`")
    with _style():
        figure = _Picture(dpi=150, layout="constrained")
        caption = picture.paint(figure, run)
        figure.suptitle(f"{shortened(run.manifest.input, 70)}\n{caption}", fontsize=14)
    return figure


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        """How a notebook shows it, also before pyplot has been used there."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def draw(run: StoredRun, path: Path, kind: str) -> None:
    figure = figure_of(run)
    with _style():
        figure.savefig(path, format=kind)
