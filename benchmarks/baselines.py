"""The fastest array scripts we know for the three jobs.

    python -m benchmarks.baselines PIPELINE FILE DIR

Each writes the core of the tables that gridlake stores and prints its answers. It trusts its
input: it checks nothing and knows one file form.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def store(out: Path, table: str, **columns: object) -> None:
    import polars as pl

    pl.DataFrame(columns).write_parquet(out / f"{table}.parquet")


def load_grid(path: Path, out: Path) -> tuple[Array, Array, Array]:
    import polars as pl

    text = path.read_bytes()
    grid = np.frombuffer(text, "u1").reshape(-1, text.index(b"\n") + 1)[:, :-1].copy()
    row, col = np.indices(grid.shape, dtype="i4").reshape(2, -1)
    symbols = [chr(code) for code in range(128)]
    value = pl.Series(symbols, dtype=pl.Enum(symbols)).gather(grid.ravel())
    store(out, "cells", row=row, col=col, value=value)
    return grid, row, col


def peel(path: Path, out: Path) -> dict[str, int]:
    grid, _, _ = load_grid(path, out)
    width = grid.shape[1] + 2
    filled = np.pad(grid == ord("@"), 1).view("i1").ravel()
    steps = (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1)
    count = sum(np.roll(filled, step) for step in steps) * filled
    rounds = [np.flatnonzero(filled & (count < 4))]
    while len(rounds[-1]):
        exposed = []
        for step in steps:
            cells = rounds[-1] + step
            before = count[cells]
            count[cells] = before - 1
            exposed.append(cells[before == 4])
        rounds.append(np.sort(np.concatenate(exposed)))
    sizes = [len(cells) for cells in rounds]
    row, col = np.divmod(np.concatenate(rounds).astype("i4") - width - 1, width)
    store(
        out,
        "removals",
        row=row,
        col=col,
        round=np.arange(1, len(sizes) + 1, dtype="i4").repeat(sizes),
    )
    return {"accessible": sizes[0], "removed": sum(sizes), "rounds": len(sizes) - 1}


def regions(path: Path, out: Path) -> dict[str, int]:
    import cc3d

    grid, row, col = load_grid(path, out)
    labels = cc3d.connected_components(grid, connectivity=4, out_dtype=np.uint32).ravel()
    padded, (height, width) = np.pad(grid, 1), grid.shape

    def same(down: int, across: int) -> Any:
        return padded[1 + down : 1 + down + height, 1 + across : 1 + across + width] == grid

    fences, corners = np.zeros((2, height, width), "u1")
    for down, across in ((-1, 0), (0, 1), (1, 0), (0, -1)):
        ahead, beside = same(down, across), same(across, -down)
        fences += ~ahead
        corners += ~ahead & (~beside | same(down + across, across - down))
    area = np.bincount(labels)[1:]
    perimeter, sides = (np.bincount(labels, x.ravel())[1:].astype("i8") for x in (fences, corners))
    box = {}
    for axis, at in (("row", row), ("col", col)):
        for end, fold, start in (("min", np.minimum, 2**31 - 1), ("max", np.maximum, 0)):
            bound = np.full(len(area) + 1, start, "i4")
            fold.at(bound, labels, at)
            box[f"{end}_{axis}"] = bound[1:]
    value = np.empty(len(area) + 1, "u1")
    value[labels] = grid.ravel()
    store(out, "labels", row=row, col=col, region=labels)
    store(out, "regions", value=value[1:], area=area, perimeter=perimeter, sides=sides, **box)
    return {
        "regions": len(area),
        "perimeter_price": int(area @ perimeter),
        "sides_price": int(area @ sides),
    }


def bingo(path: Path, out: Path) -> dict[str, int]:
    first_line, body = path.read_text().split("\n", 1)
    draws = np.array(first_line.split(","), "i4")
    boards = np.fromstring(body, "i4", sep=" ").reshape(-1, 5, 5)
    board, row, col = np.indices(boards.shape, dtype="i4").reshape(3, -1)
    store(out, "cells", board=board + 1, row=row, col=col, value=boards.ravel())
    marked = np.argsort(draws).astype("i2")[boards]
    turn = np.minimum(marked.max(1).min(1), marked.max(2).min(1))
    score = (boards * (marked > turn[:, None, None])).sum((1, 2)) * draws[turn]
    order = np.argsort(turn, kind="stable")
    store(out, "wins", board=order + 1, turn=turn[order] + 1, score=score[order])
    return {"first_score": int(score[order[0]]), "last_score": int(score[order[-1]])}


if __name__ == "__main__":
    solve = {"peel": peel, "regions": regions, "bingo": bingo}[sys.argv[1]]
    print(json.dumps(solve(Path(sys.argv[2]), Path(sys.argv[3]))))
