"""Windows as maps: a column for each radius, and a row for each figure."""

import numpy as np
import polars as pl

from gridlake.base.errors import UsageError, unknown
from gridlake.plots import maps
from gridlake.plots.colours import linear_scale
from gridlake.plots.pictures import RunCanvas, shortened
from gridlake.transforms.windows.figures import OF_A_CLASS, OF_A_LANDSCAPE, cells_of, distinct

_MOST_CLASSES = 3
Figure = tuple[str, str | None]  # a column, and its class if it is of one


def _chosen(canvas: RunCanvas) -> tuple[list[Figure], list[float]]:
    """The figures and radii. `by` names a figure as a band does, with or without its radius."""
    radii = distinct(canvas.run, "spans", "radius").to_list()
    values = distinct(canvas.run, "classes", "value").to_list()
    if canvas.by is None:
        is_asked_for = canvas.run.manifest.parameters["value"] is not None
        shares: list[Figure] = [("pland", value) for value in values[:_MOST_CLASSES]]
        figures: list[Figure] = shares if is_asked_for else [("shdi", None)]
        return (figures[:1], radii[:1]) if canvas.given else (figures, radii)
    by_name: dict[str, Figure] = {name: (name, None) for name in OF_A_LANDSCAPE}
    by_name |= {f"{name}_{value}": (name, value) for value in values for name in OF_A_CLASS}
    if canvas.by in by_name:
        return [by_name[canvas.by]], radii[:1] if canvas.given else radii
    for radius in radii:
        if figure := by_name.get(canvas.by.removesuffix(f"_{radius:.12g}")):
            return [figure], [radius]
    raise UsageError(unknown("figure", canvas.by, list(by_name)))


def paint(canvas: RunCanvas) -> str:
    if canvas.close_up:
        raise UsageError("a windows run has no close-up")
    run, (figures, radii) = canvas.run, _chosen(canvas)
    extent, cells = run.extent, maps.thinned(run.window)
    panels = iter(canvas.panels(len(figures), len(radii), maps.shape_of(extent, cells)))
    for name, value in figures:
        images = [cells_of(run, radius, pl.col(name), value, cells) for radius in radii]
        most = np.nan_to_num(images).max() or 1
        scale, row = linear_scale(0, most), [next(panels) for _ in radii]
        for axes, radius, image in zip(row, radii, images, strict=True):
            maps.show(axes, extent, cells, image, cmap=scale.cmap, norm=scale.norm)
            axes.set_title(f"within {radius:,.12g} m")
            if not canvas.given:
                axes.label_outer()
        canvas.add_colour_bar(
            scale, name if value is None else f"{name} of {shortened(value, 32)}", row
        )
    shape = "square" if run.tables.parameters["square"] else "circular"
    lengths = " and ".join(f"{radius:,.12g}" for radius in radii)
    return f"{shape} windows with a radius of {lengths} m"
