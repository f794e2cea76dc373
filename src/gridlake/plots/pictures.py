"""One picture for each pipeline, drawn with matplotlib."""

import io
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm, is_color_like, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from gridlake.errors import GridlakeError, UsageError
from gridlake.plots.stored import EMPTY, SURVIVOR, StoredRun, Window
from gridlake.readers.fields import NUMBER
from gridlake.readers.symbols import plain_number
from gridlake.terminal import printable, quoted

_PIXELS = 1100  # about the longer side of a map
_LEGEND_ENTRIES = 26
_LEGIBLE, _DETAIL = 400, 80  # a map with a side over the first gets a close-up of the second
_NO_DATA = "#eceef2"
_INK, _PAPER, _SURVIVED, _MARKED, _LINE = "#1f2430", "#ffffff", "#1b3a5c", "#8fc1e8", "#ffd966"


def _short(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else "…" + text[-most + 1 :]


def _windows(run: StoredRun) -> list[Window]:
    """The whole grid, thinned out if need be; and its middle, if the cells would be specks."""
    sides = run.tables.parameters["height"], run.tables.parameters["width"]
    whole = Window(*(range(0, side, -(-side // _PIXELS)) for side in sides))
    middle = (
        range(max(0, side - _DETAIL) // 2, min(side, (side + _DETAIL) // 2)) for side in sides
    )
    return [whole, Window(*middle)] if max(sides) > _LEGIBLE else [whole]


def _show_maps(figure: Figure, run: StoredRun, paint: Callable[[Window], NDArray[Any]]) -> None:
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


def _legend(figure: Figure, entries: dict[str, Any], title: str | None = None) -> None:
    patches = [
        Patch(facecolor=colour, edgecolor=_INK, linewidth=0.5) for colour in entries.values()
    ]
    place: Any = "outside right center" if title else "outside lower center"
    figure.legend(
        patches, list(entries), loc=place, ncols=1 if title else 3, title=title, frameon=False
    )


def _palette(count: int) -> NDArray[Any]:
    """Forty colours, the most distinct first, and then the same again."""
    paired, more = (matplotlib.colormaps[name](np.arange(20)) for name in ("tab20", "tab20b"))
    colours = np.vstack([paired[::2], paired[1::2], *(more[at::4] for at in (0, 2, 1, 3))])
    return colours[np.arange(count) % len(colours), :3]


def _outlined(image: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """Enlarge an image, and darken it where two labels meet: the more, the larger its cells."""
    scale = max(1, _PIXELS // max(labels.shape))
    image, labels = (each.repeat(scale, 0).repeat(scale, 1) for each in (image, labels))
    edge = np.zeros(labels.shape, bool)
    for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        differ = labels[one] != labels[other]
        edge[one] |= differ
        edge[other] |= differ & (scale >= 12)
    # Where most pixels are on an edge, full ink would hide the colours.
    image[edge] *= 0.15 if scale >= 4 else 0.55 + 0.45 * edge.mean()
    return image


def _in_order(value: str) -> tuple[float, str]:
    """Numbers by their size, and then names."""
    return float(plain_number(value)) if NUMBER.fullmatch(value) else np.inf, value


def _regions(figure: Figure, run: StoredRun) -> str:
    regions, summary = run.tables.scan("regions"), run.manifest.summary
    classes = regions.group_by("value").agg(pl.col("area").sum())
    values = classes.sort("area", "value", descending=[True, False]).collect()["value"]
    palette, own_colours = _palette(len(values)), run.manifest.form.get("palette", {})
    for at, value in enumerate(values if own_colours else ()):
        if not is_color_like(colour := own_colours.get(value, palette[at])):
            raise GridlakeError(f"the class {quoted(value)} has the unknown colour {colour!r}")
        palette[at] = to_rgb(colour)

    def paint(window: Window) -> NDArray[Any]:
        labels = run.labels(window)
        seen = np.unique(labels[labels > 0])
        shown = regions.filter(pl.col("region").is_in(pl.Series(seen).implode())).sort("region")
        order = shown.select("value").collect()["value"].cast(pl.Enum(values)).to_physical()
        colours = np.vstack([to_rgb(_NO_DATA), palette[order.to_numpy()]])
        image = colours[np.searchsorted(seen, labels, side="right")]
        # Around specks, outlines would darken the colours that the reader knows.
        return (
            image if own_colours and max(labels.shape) > _LEGIBLE // 2 else _outlined(image, labels)
        )

    _show_maps(figure, run, paint)
    listed = sorted(enumerate(values[:_LEGEND_ENTRIES]), key=lambda pair: _in_order(pair[1]))
    entries: dict[str, Any] = {_short(value, 32): palette[at] for at, value in listed}
    if summary["area"] != run.tables.parameters["height"] * run.tables.parameters["width"]:
        entries["no data"] = _NO_DATA
    more = len(values) > _LEGEND_ENTRIES
    _legend(
        figure,
        entries,
        f"value\n(largest {_LEGEND_ENTRIES} of {len(values):,})" if more else "value",
    )
    return f"{summary['regions']:,} regions, {run.tables.parameters['connectivity']}-connected"


def _peel(figure: Figure, run: StoredRun) -> str:
    summary = run.manifest.summary
    last = summary["rounds"] or 0
    # Most cells go early, so the early rounds get more of the scale.
    norm = PowerNorm(0.5, 1, last) if last > 20 else Normalize(0.5, max(last, 1) + 0.5)
    shades = matplotlib.colormaps["YlOrRd"](np.linspace(0.15, 0.95, max(1, min(last, 256))))
    scale = ScalarMappable(norm, matplotlib.colors.ListedColormap(shades))

    def paint(window: Window) -> NDArray[Any]:
        rounds = run.rounds(window)
        image = np.asarray(scale.to_rgba(np.maximum(rounds, 1)))[..., :3]
        image[rounds == SURVIVOR], image[rounds == EMPTY] = to_rgb(_SURVIVED), to_rgb(_PAPER)
        return image

    _show_maps(figure, run, paint)
    if last:
        ticks = MaxNLocator(integer=True, min_n_ticks=1)
        figure.colorbar(scale, ax=figure.axes, label="removed in round", ticks=ticks, shrink=0.8)
    _legend(figure, {"survives": _SURVIVED, "empty": _PAPER})
    return f"{summary['removed']:,} of {summary['occupied']:,} cells removed in {last:,} rounds"


def _bingo(figure: Figure, run: StoredRun) -> str:
    axes = figure.add_subplot()
    board = run.manifest.summary["first_board"] or 1
    tied = run.tables.scan("wins").filter(pl.col("place") == 1).sort("board").collect()
    win = tied.row(0, named=True) if tied.height else {}
    draws = run.tables.scan("draws").filter(pl.col("turn") <= win.get("turn", 2**31 - 1))
    called = set(draws.collect()["value"])
    cells = (
        run.tables.scan("cells")
        .filter(pl.col("board") == board)
        .select("row", "col", "value", "kind")
    )
    rows = cells.collect().rows()
    blank = {(row, col) for row, col, _, kind in rows if kind == "blank"}
    marked = {(row, col) for row, col, value, kind in rows if kind == "free" or value in called}
    drawn = {(row, col) for row, col, value, _ in rows if value in called}
    complete: set[tuple[int, int]] = set()
    for line in run.tables.scan("patterns").collect().partition_by("line") if win else ():
        places = set(line.select("row", "col").rows()) - blank
        complete |= places if places <= marked and places & drawn else set()

    height, width = run.tables.parameters["height"], run.tables.parameters["width"]
    digits = max(4, *(len(str(value)) for _, _, value, _ in rows))
    size = 560 / max(height, width) / digits
    for row, col, value, kind in rows:
        fill = _LINE if (row, col) in complete else "#e4e6ea" if kind == "blank" else _PAPER
        axes.add_patch(Rectangle((col - 0.5, row - 0.5), 1, 1, facecolor=fill, edgecolor=_INK))
        if (row, col) in marked:
            axes.add_patch(Circle((col, row), 0.4, facecolor=_MARKED))
        if kind != "blank":
            text = "FREE" if kind == "free" else str(value)
            axes.text(col, row, text, ha="center", va="center", fontsize=size, color=_INK)
    axes.set(xlim=(-0.52, width - 0.48), ylim=(height - 0.48, -0.52), aspect="equal")
    axes.set_axis_off()
    _legend(figure, {"marked": _MARKED, "complete line": _LINE})
    if not win:
        return "no board wins; board 1 after the last draw"
    tie = f", tied with {tied.height - 1:,} more" if tied.height > 1 else ""
    return (
        f"board {board} wins with {win['line']} on turn {win['turn']} "
        f"(number {win['number']}), score {win['score']:,}{tie}"
    )


def _style() -> AbstractContextManager[None]:
    warnings.filterwarnings("ignore", "Glyph .* missing from")
    return matplotlib.rc_context({"text.parse_math": False, "font.size": 12})


def figure_of(run: StoredRun) -> Figure:
    painter = {"peel": _peel, "regions": _regions, "bingo": _bingo}.get(run.manifest.pipeline)
    if painter is None:
        raise UsageError(f"a {run.manifest.pipeline} run has no picture; try `gridlake sql --grid`")
    shape = run.tables.parameters["height"] / run.tables.parameters["width"]
    with _style():
        width = 10 if painter is _bingo else 2 + 8 * len(_windows(run))
        size = (width, min(9.5, max(7.5 if painter is _regions else 4.5, 8 * shape + 1.5)))
        figure = _Picture(figsize=size, dpi=150, layout="constrained")
        caption = painter(figure, run)
        figure.suptitle(f"{_short(run.manifest.input, 70)}\n{caption}", fontsize=14)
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
