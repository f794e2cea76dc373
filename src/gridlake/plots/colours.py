"""The colours of a picture: those of classes, and the scale for numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, is_color_like, to_rgb

from gridlake.base.dense import Array
from gridlake.base.errors import GridlakeError
from gridlake.base.text import quoted
from gridlake.lake.records import Manifest
from gridlake.readers.classes import Entry

INK, PAPER, NO_DATA = "#1f2430", "#ffffff", "#eceef2"


def default_colours(ranks: Array) -> Array:
    """A colour for each rank from 0. There are forty, the most distinct first, which repeat."""
    paired, more = (matplotlib.colormaps[name](np.arange(20)) for name in ("tab20", "tab20b"))
    colours = np.vstack([paired[::2], paired[1::2], *(more[at::4] for at in (0, 2, 1, 3))])
    return np.asarray(colours[ranks % len(colours), :3])


def palette_of(run: Manifest) -> dict[str, str]:
    """The colours that a run gives its classes, by `--classes` or by its raster's palette."""
    entries = [Entry(*entry) for entry in run.parameters.get("classes") or ()]
    # Only some pipelines record a palette, but every run has its options.
    listed = {entry.name: entry.colour for entry in entries[::-1] if entry.name and entry.colour}
    return listed | dict(run.form.get("palette", {}))


def class_colours(classes: Sequence[str], palette: Mapping[str, str]) -> dict[str, Any]:
    """Each class's colour in the palette, or else the default for its place among `classes`."""
    colours = dict(zip(classes, default_colours(np.arange(len(classes))), strict=True))
    for name in palette.keys() & colours.keys():
        if not is_color_like(palette[name]):
            cause = f"has the unknown colour {palette[name]!r}"
            raise GridlakeError(f"the class {quoted(name)} {cause}")
        colours[name] = to_rgb(palette[name])
    return colours


def linear_scale(least: float, most: float) -> ScalarMappable:
    """A scale between two numbers, on which NaN is no data."""
    colours = matplotlib.colormaps["viridis"].with_extremes(bad=NO_DATA)
    return ScalarMappable(Normalize(least, most), colours)


def fitting_scale(least: float, most: float) -> ScalarMappable:
    """A scale that is logarithmic for what spans orders of magnitude, as sizes of patches do."""
    scale = linear_scale(least, most)
    if 0 < 1000 * least < most:
        scale.set_norm(LogNorm(least, most))
    return scale
