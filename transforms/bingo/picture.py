"""The first board to win, as it stood then."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from gridlake.engine.published import StoredRun
from gridlake.plots.pictures import INK, PAPER, add_legend, size_for_maps

_MARKED, _LINE = "#8fc1e8", "#ffd966"


def paint(figure: Figure, run: StoredRun) -> str:
    size_for_maps(figure, run)
    figure.set_figwidth(10)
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
        fill = _LINE if (row, col) in complete else "#e4e6ea" if kind == "blank" else PAPER
        axes.add_patch(Rectangle((col - 0.5, row - 0.5), 1, 1, facecolor=fill, edgecolor=INK))
        if (row, col) in marked:
            axes.add_patch(Circle((col, row), 0.4, facecolor=_MARKED))
        if kind != "blank":
            text = "FREE" if kind == "free" else str(value)
            axes.text(col, row, text, ha="center", va="center", fontsize=size, color=INK)
    axes.set(xlim=(-0.52, width - 0.48), ylim=(height - 0.48, -0.52), aspect="equal")
    axes.set_axis_off()
    add_legend(figure, {"marked": _MARKED, "complete line": _LINE})
    if not win:
        return "no board wins; board 1 after the last draw"
    tie = f", tied with {tied.height - 1:,} more" if tied.height > 1 else ""
    return (
        f"board {board} wins with {win['line']} on turn {win['turn']} "
        f"(number {win['number']}), score {win['score']:,}{tie}"
    )
