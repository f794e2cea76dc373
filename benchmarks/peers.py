"""The ways that people usually solve the puzzles. They print answers and store no table.

python -m benchmarks.peers python|scipy PIPELINE FILE
"""

import importlib
import json
import sys
from pathlib import Path


def plain_python(pipeline: str, text: str) -> dict[str, int]:
    reference = importlib.import_module("tests.reference")
    if pipeline == "bingo":
        draws, *boards = text.strip().split("\n\n")
        cards = [[list(map(int, row.split())) for row in each.splitlines()] for each in boards]
        [row] = reference.bingo(list(map(int, draws.split(","))), cards)["summary"]
        return {"first_score": row[3], "last_score": row[5]}
    [row] = getattr(reference, pipeline)(text.split())["summary"]
    if pipeline == "peel":
        return {"accessible": row[1], "removed": row[2]}
    return {"perimeter_price": row[4], "sides_price": row[5]}


def scipy_convolution(pipeline: str, text: str) -> dict[str, int]:
    import numpy as np
    from scipy.ndimage import convolve

    rows = text.split()
    standing = np.frombuffer("".join(rows).encode(), "u1").reshape(len(rows), -1) == ord("@")
    kernel = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], "u1")
    sizes = []
    while (going := standing & (convolve(standing.view("u1"), kernel, mode="constant") < 4)).any():
        sizes.append(int(going.sum()))
        standing &= ~going
    return {"accessible": sum(sizes[:1]), "removed": sum(sizes)}


if __name__ == "__main__":
    solve = {"python": plain_python, "scipy": scipy_convolution}[sys.argv[1]]
    print(json.dumps(solve(sys.argv[2], Path(sys.argv[3]).read_text())))
