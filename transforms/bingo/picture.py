"""The first board to win, as it stood then."""

import polars as pl
from matplotlib.patches import Circle, Rectangle

from gridlake.plots.colours import INK, PAPER
from gridlake.plots.pictures import RunCanvas

_MARKED, _LINE = "#8fc1e8", "#ffd966"


def paint(canvas: RunCanvas) -> str:
    canvas.refuse_by()
    run, (height, width) = canvas.run, canvas.run.tables.shape
    [axes] = canvas.panels(1, 1, height / width)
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
    if win:
        for line in run.tables.scan("patterns").collect().partition_by("line"):
            places = set(line.select("row", "col").rows()) - blank
            if places <= marked and places & drawn:
                complete |= places

    digits = max(4, *(len(str(value)) for _, _, value, _ in rows))
    pixels = min(axes.bbox.width / width, axes.bbox.height / height)  # of a cell
    size = 72 * pixels / canvas.figure.dpi / digits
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
    canvas.add_legend([("marked", _MARKED), ("complete line", _LINE)])
    if not win:
        return "no board wins; board 1 after the last draw"
    tie = f", tied with {tied.height - 1:,} more" if tied.height > 1 else ""
    return (
        f"board {board} wins with {win['line']} on turn {win['turn']} "
        f"(number {win['number']}), score {win['score']:,}{tie}"
    )
