"""Regions, coloured by value and outlined."""

from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.colors import is_color_like, to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gridlake.base.errors import GridlakeError
from gridlake.base.text import quoted
from gridlake.engine.published import StoredRun, Window
from gridlake.plots.pictures import LEGIBLE, PIXELS, add_legend, shortened, show_maps, size_for_maps
from gridlake.readers.builder import plain_number
from gridlake.readers.text import NUMBER
from gridlake.transforms.regions.report import labels_in

_LEGEND_ENTRIES = 26
_NO_DATA = "#eceef2"


def _palette(count: int) -> NDArray[Any]:
    """Forty colours, the most distinct first, and then the same again."""
    paired, more = (matplotlib.colormaps[name](np.arange(20)) for name in ("tab20", "tab20b"))
    colours = np.vstack([paired[::2], paired[1::2], *(more[at::4] for at in (0, 2, 1, 3))])
    return colours[np.arange(count) % len(colours), :3]


def _outlined(image: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """Enlarge an image, and darken it where two labels meet: the more, the larger its cells."""
    scale = max(1, PIXELS // max(labels.shape))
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


def paint(figure: Figure, run: StoredRun) -> str:
    size_for_maps(figure, run, least_height=7.5)
    regions, summary = run.tables.scan("regions"), run.manifest.summary
    classes = regions.group_by("value").agg(pl.col("area").sum())
    values = classes.sort("area", "value", descending=[True, False]).collect()["value"]
    palette, own_colours = _palette(len(values)), run.manifest.form.get("palette", {})
    for at, value in enumerate(values if own_colours else ()):
        if not is_color_like(colour := own_colours.get(value, palette[at])):
            raise GridlakeError(f"the class {quoted(value)} has the unknown colour {colour!r}")
        palette[at] = to_rgb(colour)

    def image_of(window: Window) -> NDArray[Any]:
        labels = labels_in(run, window)
        seen = np.unique(labels[labels > 0])
        shown = regions.filter(pl.col("region").is_in(pl.Series(seen).implode())).sort("region")
        order = shown.select("value").collect()["value"].cast(pl.Enum(values)).to_physical()
        colours = np.vstack([to_rgb(_NO_DATA), palette[order.to_numpy()]])
        image = colours[np.searchsorted(seen, labels, side="right")]
        # Around specks, outlines would darken the colours that the reader knows.
        return (
            image if own_colours and max(labels.shape) > LEGIBLE // 2 else _outlined(image, labels)
        )

    show_maps(figure, run, image_of)
    listed = sorted(enumerate(values[:_LEGEND_ENTRIES]), key=lambda pair: _in_order(pair[1]))
    entries: dict[str, Any] = {shortened(value, 32): palette[at] for at, value in listed}
    if summary["area"] != run.tables.parameters["height"] * run.tables.parameters["width"]:
        entries["no data"] = _NO_DATA
    more = len(values) > _LEGEND_ENTRIES
    add_legend(
        figure,
        entries,
        f"value\n(largest {_LEGEND_ENTRIES} of {len(values):,})" if more else "value",
    )
    return f"{summary['regions']:,} regions, {run.tables.parameters['connectivity']}-connected"
