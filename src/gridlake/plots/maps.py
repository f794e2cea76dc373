"""Cells on some axes as a map: in its coordinates, in true proportions, with a scale bar."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from gridlake.base.dense import Array
from gridlake.engine.stored_runs import Window
from gridlake.geo.georeference import Extent

PIXELS = 1100  # about the longer side of a map
_LONGEST_SHAPE = 8  # a grid with no georeference that is longer still is stretched


def thinned(cells: Window) -> Window:
    """Every so many of the rows and cols, so that neither side has more than PIXELS."""
    step = math.ceil(max(map(len, cells)) / PIXELS)

    def thin(side: range) -> range:
        if len(side) > step * _LONGEST_SHAPE:
            return side[::step]
        return side[:: math.ceil(len(side) / PIXELS)]  # the short side of a strip keeps more

    return Window(*map(thin, cells))


def placing(extent: Extent) -> Affine2D:
    """The transform from col and row to the axes.

    With no georeference, a cell's centre is at its numbers.
    """
    if extent.georeference.transform is None:
        return Affine2D().translate(-0.5, -0.5)
    x, y, x_per_col, y_per_col, x_per_row, y_per_row = extent.georeference.transform
    return Affine2D.from_values(x_per_col, y_per_col, x_per_row, y_per_row, x, y)


def _corners(extent: Extent, cells: Window) -> Array:
    (top, bottom), (left, right) = ((side.start, side.stop) for side in cells)
    return placing(extent).transform([(left, top), (right, top), (right, bottom), (left, bottom)])


def _metres_per_unit(extent: Extent, cells: Window) -> tuple[float, float]:
    """Along x and along y. On the ellipsoid they are those of the middle row."""
    if not extent.graticule:
        return (extent.georeference.metres_per_unit or 1,) * 2
    middle = min(cells.rows[len(cells.rows) // 2], extent.height - 1)
    width, height = (sides[middle] for sides in extent.cell_sides)
    x_per_col, y_per_row = abs(extent.georeference.steps.diagonal())
    return width / x_per_col, height / y_per_row


def shape_of(extent: Extent, cells: Window) -> float:
    """The height of some cells on the ground, for a width of 1."""
    width, height = np.ptp(_corners(extent, cells), axis=0) * _metres_per_unit(extent, cells)
    return float(height / width)


def _add_scale_bar(axes: Axes, metres_per_x: float, remark: str) -> None:
    quarter = abs(np.diff(axes.get_xlim())[0]) * metres_per_x / 4
    power = 10 ** math.floor(math.log10(quarter))
    metres = max(digit * power for digit in (1, 2, 5) if digit * power <= quarter * 1.001)
    label = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    thickness = metres / metres_per_x / 40 / float(axes.get_aspect())
    bar = AnchoredSizeBar(
        axes.transData, metres / metres_per_x, label + remark, "lower left",
        pad=0.4, borderpad=0.5, sep=3, size_vertical=thickness,
    )  # fmt: skip
    bar.patch.set(alpha=0.85, linewidth=0)
    axes.add_artist(bar)


def show(axes: Axes, extent: Extent, cells: Window, image: Array, **style: Any) -> None:
    """Draw an image as a map of some cells. It has one or more pixels for each of them."""
    (top, bottom), (left, right) = (
        (side[0] + (1 - side.step) / 2, side[-1] + (1 + side.step) / 2) for side in cells
    )
    to_the_axes = placing(extent) + axes.transData
    axes.imshow(
        image,
        extent=(left, right, bottom, top),
        transform=to_the_axes,
        interpolation="nearest",
        **style,
    )
    (xs, ys), place = _corners(extent, cells).T, extent.georeference
    for axis in (axes.xaxis, axes.yaxis):
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=not place.transform, min_n_ticks=1)
        axis.set_major_locator(ticks)
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.set_xlim(xs.min(), xs.max())
    if place.transform is None:
        is_a_strip = not 1 / _LONGEST_SHAPE <= shape_of(extent, cells) <= _LONGEST_SHAPE
        axes.set(xlabel="col", ylabel="row", ylim=(ys.max(), ys.min()))
        axes.set_aspect("auto" if is_a_strip else "equal")
        return
    along_x, along_y = _metres_per_unit(extent, cells)
    names = ("x", "y") if place.metres_per_unit else ("longitude", "latitude")
    xlabel, ylabel = (f"{name} ({place.unit})" if place.unit else name for name in names)
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(ys.min(), ys.max()), aspect=along_y / along_x)
    if extent.graticule:
        is_tall = np.ptp(extent.cell_sides[0]) > 0.05 * extent.cell_sides[0].max()
        _add_scale_bar(axes, along_x, " at the middle latitude" if is_tall else "")
    elif place.unit and place.metres_per_unit:
        _add_scale_bar(axes, along_x, "")


def frame(axes: Axes, extent: Extent, cells: Window) -> None:
    """Draw a frame around some cells."""
    axes.add_patch(Polygon(_corners(extent, cells), fill=False, linewidth=2))
