"""A picture's panels, legend, colour bar and title, drawn with matplotlib.

transforms/<pipeline>/picture.py paints a run on them, and result_picture.py a query's result.
"""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gridlake.base.dense import Array
from gridlake.base.errors import UsageError
from gridlake.base.text import printable
from gridlake.engine.steps import transform_module
from gridlake.engine.stored_runs import StoredRun, Window
from gridlake.geo.georeference import Extent
from gridlake.lake.result_files import replacing_output
from gridlake.plots import maps
from gridlake.plots.colours import INK, NO_DATA
from gridlake.plots.grids import drawing_command, require_grid
from gridlake.readers.builder import plain_number
from gridlake.readers.text import NUMBER

LEGEND_ENTRIES = 26
_CLOSE_UP = 80  # cells to a side


def shortened(text: str, most: int) -> str:
    """A user's text on one line. If it is too long, its middle is left out."""
    text = printable(text)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def _in_order(name: str) -> tuple[float, str]:
    """A key that sorts numbers by their size, and then names."""
    return float(plain_number(name)) if NUMBER.fullmatch(name) else math.inf, name


def is_logarithmic(scale: ScalarMappable) -> bool:
    return isinstance(scale.norm, LogNorm)


@dataclass
class Canvas:
    """Where a picture is drawn: on a figure of its own, or on the caller's axes."""

    figure: Figure
    given: Axes | None = None
    close_up: bool = False
    used: list[Axes] = field(default_factory=list)

    def panels(self, rows: int, cols: int, shape: float) -> list[Axes]:
        """Make the axes of a grid of panels, and return them row by row.

        `shape` is the height of each for a width of 1.
        """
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
        if others:
            [axes] = others
            starts = (max(0, len(side) - _CLOSE_UP) // 2 for side in cells)
            middle = Window(
                *(side[at : at + _CLOSE_UP] for side, at in zip(cells, starts, strict=True))
            )
            maps.show(axes, extent, middle, paint(middle))
            maps.frame(whole, extent, middle)
            axes.set_title("the middle, enlarged")
        return whole

    def add_legend(self, entries: Sequence[tuple[str, Any]], title: str | None = None) -> None:
        """Add labels with their colours: at the side if there is a title, and otherwise below."""
        patches = [Patch(facecolor=colour, edgecolor=INK, linewidth=0.5) for _, colour in entries]
        blanks = [""] * len(entries)
        style: Any = {"ncols": 1 if title else 3, "title": title, "frameon": False}
        if self.given:
            style |= {"loc": "center left" if title else "upper center"}
            style |= {"bbox_to_anchor": (1, 0.5) if title else (0.5, -0.12)}
            legend = self.given.legend(patches, blanks, **style)
        else:
            style |= {"loc": "outside right center" if title else "outside lower center"}
            legend = self.figure.legend(patches, blanks, **style)
        # The labels come afterwards, because matplotlib 3.9 drops one that starts with `_`.
        for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
            text.set_text(label)
        if title and not self.given:  # make room for many labels, and for long ones
            width, height = self.figure.get_size_inches()
            box = legend.get_window_extent().transformed(self.figure.dpi_scale_trans.inverted())
            self.figure.set_size_inches(
                width + max(0, box.width - 1.3), max(height, box.height + 1.2)
            )

    def add_class_legend(
        self, title: str, colours: Mapping[str, Any], count: int, has_no_data: bool
    ) -> None:
        """List the largest of `count` classes. `colours` has at least those, the largest first."""
        entries = []
        for name in sorted(list(colours)[:LEGEND_ENTRIES], key=_in_order):
            needs_quotes = not name or name != name.strip() or name == "no data"
            entries.append((shortened(f"'{name}'" if needs_quotes else name, 32), colours[name]))
        if has_no_data:
            entries.append(("no data", NO_DATA))
        title = shortened(title, 32)
        if count > LEGEND_ENTRIES:
            title += f"\n(largest {LEGEND_ENTRIES} of {count:,})"
        self.add_legend(entries, title)

    def add_colour_bar(
        self, scale: ScalarMappable, label: str, beside: Sequence[Axes] = (), **style: Any
    ) -> None:
        if is_logarithmic(scale):  # whose usual labels are TeX, which `drawing_style` turns off
            style["format"] = "{x:,.10g}"
        self.figure.colorbar(scale, ax=list(beside or self.used), label=label, shrink=0.7, **style)

    def add_title(self, caption: str, run: StoredRun | None) -> None:
        """Put a caption above the picture, and above that the name of the run's input."""
        title = caption
        if run:
            title = f"{shortened(PurePosixPath(run.manifest.input).name, 60)}\n{caption}"
        if self.given:
            self.given.set_title(title)
        else:
            self.figure.suptitle(title, fontsize=13)


@dataclass(kw_only=True)
class RunCanvas(Canvas):
    """A canvas with the run that is to be painted on it."""

    run: StoredRun
    by: str | None  # the column to colour by

    def refuse_by(self) -> None:
        if self.by is not None:
            raise UsageError(f"a {self.run.manifest.pipeline} run has no columns to colour by")


def drawing_style() -> AbstractContextManager[None]:
    """A block in which users' text is not taken for TeX."""
    warnings.filterwarnings("ignore", "Glyph .* missing from")
    return matplotlib.rc_context({"text.parse_math": False})


def figure_of(
    run: StoredRun, ax: Axes | None = None, by: str | None = None, close_up: bool = False
) -> Figure:
    if (picture := transform_module(run.pipeline, "picture")) is None:
        require_grid(run, "picture")
        raise UsageError(
            f"a {run.manifest.pipeline} run has no picture of its own. Draw one of its tables, "
            f"as in:\n{drawing_command(run, 'png')}"
        )
    with drawing_style():
        figure: Any = ax.get_figure(root=True) if ax else new_figure()
        canvas = RunCanvas(figure, ax, close_up, run=run, by=by)
        canvas.add_title(picture.paint(canvas), run)
    return canvas.figure


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        """How a notebook shows it, also before pyplot has been used there."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def new_figure() -> Figure:
    return _Picture(dpi=150, layout="constrained")


def save(figure: Figure, target: Path) -> None:
    """Write a picture in the format of its suffix, whole or not at all."""
    with replacing_output(target) as draft, drawing_style():
        # Beside a map of fixed proportions, the layout can push a label over the figure's edge.
        figure.savefig(draft, format=target.suffix.lower().lstrip("."), bbox_inches="tight")
