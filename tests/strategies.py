"""Random grids and games for Hypothesis."""

import zlib

import numpy as np
from hypothesis import strategies as st


def routes(case):
    """How a result is reached must never show in it. The bands vary from case to case."""
    rows = (1, 2, 7)[zlib.crc32(repr(case).encode()) % 3]
    return [{}, {"engine": "sql", "band_rows": 3 * rows}, {"band_rows": rows}]


def twin_routes(case):
    """For what test_sql.py holds the SQL to already: the twins, whole and in bands."""
    whole, _, banded = routes(case)
    return [whole, banded]


def both_engines(case):
    """For the metrics, whose runs are slow: SQL, and the twins in bands or, at times, whole."""
    whole, sql, banded = routes(case)
    return [sql, banded if zlib.adler32(repr(case).encode()) % 4 else whole]


@st.composite
def grids(draw, symbols):
    height, width = draw(st.integers(1, 16)), draw(st.integers(1, 12))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    weights = rng.dirichlet([3] + [1.5] * (len(symbols) - 1))
    return ["".join(row) for row in rng.choice(list(symbols), (height, width), p=weights)]


def spiral(size, wall="A", path="B"):
    grid = [[path] * size for _ in range(size)]
    row, col, down, across = 0, 0, 0, 1
    grid[0][0] = wall
    for length in [size - 1, *(n for n in range(size - 1, 0, -2) for _ in range(2))]:
        for _ in range(length):
            row, col = row + down, col + across
            grid[row][col] = wall
        down, across = across, -down
    return ["".join(row) for row in grid]


@st.composite
def games(draw):
    """Draws, boards and options, with repeats, ties, free cells, blanks and losers."""
    height = draw(st.integers(1, 4))
    width = draw(st.one_of(st.just(height), st.integers(1, 5)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    scale = draw(st.sampled_from([1, 1, 37, 10**7]))
    numbers = [number * scale for number in range(draw(st.integers(2, 14)))]
    pool = numbers * 2 + draw(st.sampled_from([[], ["FREE"], ["FREE", "-", "-"] * 2]))
    boards = [
        [[pool[at] for at in row] for row in rng.integers(len(pool), size=(height, width))]
        for _ in range(draw(st.integers(1, 9)))
    ]
    draws = [numbers[at] for at in rng.integers(len(numbers), size=draw(st.integers(1, 25)))]
    kinds = ["rows", "columns", "corners", "full", *["diagonals"] * (height == width)]
    masks = [
        ["".join(row) for row in rng.choice(list("X."), (height, width))]
        for _ in range(draw(st.integers(0, 2)))
    ]
    options = {
        "win": draw(st.lists(st.sampled_from(kinds), min_size=1, unique=True)),
        "masks": [mask for mask in masks if "X" in "".join(mask)],
        "need": draw(st.sampled_from([1, 1, 2, 3])),
    }
    return draws, boards, options
