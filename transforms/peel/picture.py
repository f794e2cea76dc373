"""Cells by the round that removes them."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm, to_rgb
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from gridlake.engine.stored_runs import Window
from gridlake.plots.colours import PAPER
from gridlake.plots.pictures import RunCanvas
from gridlake.transforms.peel.loader import EMPTY, SURVIVOR, rounds_in

_SURVIVED = "#1b3a5c"


def paint(canvas: RunCanvas) -> str:
    canvas.refuse_by()
    run, summary = canvas.run, canvas.run.manifest.summary
    last = summary["rounds"] or 0
    # Most cells go early, so the early rounds get more of the scale.
    norm = PowerNorm(0.5, 1, last) if last > 20 else Normalize(0.5, max(last, 1) + 0.5)
    shades = matplotlib.colormaps["YlOrRd"](np.linspace(0.15, 0.95, max(1, min(last, 256))))
    scale = ScalarMappable(norm, matplotlib.colors.ListedColormap(shades))

    def image_of(window: Window) -> NDArray[Any]:
        rounds = rounds_in(run, window)
        image = np.asarray(scale.to_rgba(np.maximum(rounds, 1)))[..., :3]
        image[rounds == SURVIVOR], image[rounds == EMPTY] = to_rgb(_SURVIVED), to_rgb(PAPER)
        return image

    canvas.show_map(run.extent, run.window, image_of)
    if last:
        ticks = MaxNLocator(integer=True, min_n_ticks=1)
        canvas.add_colour_bar(scale, "removed in round", ticks=ticks)
    canvas.add_legend([("survives", _SURVIVED), ("empty", PAPER)])
    return f"{summary['removed']:,} of {summary['occupied']:,} cells removed in {last:,} rounds"
