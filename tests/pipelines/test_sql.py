"""The built-in queries on small tables in one connection, with hundreds of seeded inputs.

They keep runs apart, so each input is a run, and one query answers for all.
"""

from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import reference
import reference_metrics
from maps import LEVELS, about, metric_rows
from strategies import spiral

from gridlake.base.connection import new_connection
from gridlake.engine import querying
from gridlake.spec import builtin


class Tables:
    """A pipeline's tables: those that are given, by run, and the others by their queries."""

    def __init__(self, name, **given):
        self.pipeline, self.connection = builtin.pipelines()[name], new_connection(threads=1)
        self.connection.execute(f"create schema {name}; use {name}")
        for statements in self.pipeline.macros.values():
            self.connection.execute(statements)
        self.made = set()
        for table, runs in given.items():
            self.give(table, runs)

    def give(self, name, runs):
        """Each run's rows are dicts, or tuples of the table's own columns."""
        table = self.pipeline.tables[name]
        own = [column.name for column in table.own_columns]
        rows = [
            {"run_id": str(run), **(row if type(row) is dict else dict(zip(own, row, strict=True)))}
            for run, some in enumerate(runs)
            for row in some
        ]
        self.connection.execute(f"create or replace table {table.sql_name} as {table.no_rows()}")
        if rows:
            self.connection.register("given", pl.DataFrame(rows, infer_schema_length=None))
            self.connection.execute(f"insert into {table.sql_name} by name from given")
        self.made.add(name)

    def frame(self, name):
        table = self.pipeline.table(name)
        if table.name not in self.made:
            self.give(table.name, [])
            for each in table.reads:
                self.frame(each)
            if table.query:
                self.connection.execute(f"insert into {table.sql_name} by name ({table.query}\n)")
        return self.connection.sql(f"select * exclude (job, input) from {table.sql_name}").pl()

    def assert_equal(self, name, expected):
        found = defaultdict(Counter)
        for run, *row in self.frame(name).rows():
            found[int(run)][tuple(row)] += 1
        for run, tables in enumerate(expected):
            assert found[run] == Counter(tables[name]), (name, run)


def grids(count, symbols, most=9):
    rng = np.random.default_rng(0)
    for _ in range(count):
        weights = rng.dirichlet([3] + [1.5] * (len(symbols) - 1))
        cells = rng.choice(list(symbols), rng.integers(1, most + 1, 2), p=weights)
        yield ["".join(row) for row in cells]


def shape(grid):
    return {"height": len(grid), "width": len(grid[0])}


def test_peel():
    cases = [
        (grid, {"threshold": at % 7, "neighbours": (8, 8, 4)[at % 3]})
        for at, grid in enumerate(grids(400, "@."))
    ]
    expected = [reference.peel(grid, **rules) for grid, rules in cases]
    tables = Tables(
        "peel",
        cells=[each["cells"] for each in expected],
        parameters=[[{"occupied": "@", **rules, **shape(grid)}] for grid, rules in cases],
    )
    for name in expected[0]:
        tables.assert_equal(name, expected)


def regions_cases(count):
    return [
        (grid, (4, 8)[at % 2], (None, None, "B")[at % 3])
        for at, grid in enumerate([spiral(11), *grids(count, "AB"), *grids(count, "AB0")])
    ]


def test_the_loop_of_labels():
    tables = Tables("regions", zone_cells=[])
    labels = tables.pipeline.tables["labels"]
    run = SimpleNamespace(pipeline=tables.pipeline, tell=lambda work, place: None, debug=False)
    loop = querying.TableQuery(run, labels, SimpleNamespace(connection=tables.connection))
    for grid, connectivity, nodata in regions_cases(12):
        expected = reference.regions(grid, connectivity, nodata)
        tables.give("cells", [expected["cells"]])
        tables.give("parameters", [[{"connectivity": connectivity, **shape(grid)}]])
        loop.follow(labels.loop)
        rows = tables.connection.execute(labels.query).fetchall()
        assert sorted(row[1:] for row in rows) == sorted(expected["labels"]), grid
    assert {"labels/hook", "labels/jump"} <= loop.taken.keys()


def test_regions():
    cases = regions_cases(200)
    expected = [reference.regions(*case) for case in cases]
    tables = Tables(
        "regions",
        cells=[each["cells"] for each in expected],
        labels=[each["labels"] for each in expected],
        parameters=[[{"connectivity": joined, **shape(grid)}] for grid, joined, _ in cases],
    )
    for name in expected[0]:
        tables.assert_equal(name, expected)


def test_metrics():
    """From one class to five, so on both sides of the three that `iji` needs."""
    maps = [grid for symbols in ("1.", "12", "123.", "12345") for grid in grids(40, symbols, 8)]
    cases = [
        (
            grid,
            (8, 4)[at % 2],
            ((30, 30), (10, 25), (12, 0.5))[at % 3],
            (1, 2, 3, 30.0, 45.0)[at % 5],
        )
        for at, grid in enumerate(maps)
    ]
    labelled = [reference.regions(grid, joined, ".") for grid, joined, _, _ in cases]
    place = {"origin_x": 0, "origin_y": 0, "x_per_row": 0, "y_per_col": 0, "metres_per_unit": 1}
    place |= {"measured_on": "plane", "is_cut_out": False, "is_planar": False}
    tables = Tables(
        "regions",
        cells=[each["cells"] for each in labelled],
        labels=[each["labels"] for each in labelled],
        parameters=[
            [
                place
                | shape(grid)
                | {
                    "connectivity": joined,
                    "edge_depth" if type(depth) is int else "edge_metres": depth,
                }
                | {"x_per_col": float(width), "y_per_row": -float(height)}
            ]
            for grid, joined, (width, height), depth in cases
        ],
    )
    found = {level: tables.frame(level) for level in LEVELS}
    for run, (grid, joined, cell, depth) in enumerate(cases):
        values = [[None if value == "." else value for value in row] for row in grid]
        edge = depth if type(depth) is int else f"{depth}m"
        expected = reference_metrics.metrics(values, joined, *cell, edge)
        for level, frame in found.items():
            rows = about([{**row, "zone": None} for row in expected[level]])
            assert metric_rows(frame.filter(run_id=str(run)), level) == rows, (level, grid)
    classes = found["landscape_metrics"].filter(pl.col("iji").is_not_null())["pr"]
    assert classes.min() == 3


@pytest.mark.parametrize("need", [1, 2])
def test_bingo(need):
    rng, games = np.random.default_rng(need), []
    for _ in range(150):
        height, width = rng.integers(1, 5, 2)
        pool = [*range(rng.integers(2, 14))] * 2 + ["FREE", "-"] * rng.integers(2)
        picks = rng.integers(len(pool), size=(rng.integers(1, 7), height, width))
        boards = [[[pool[at] for at in row] for row in board] for board in picks]
        kinds = ["rows", "columns", "corners", "full", *["diagonals"] * int(height == width)]
        win = [kind for kind in kinds if rng.random() < 0.5] or ["rows"]
        games.append((rng.integers(14, size=rng.integers(1, 25)).tolist(), boards, win))
    expected = [reference.bingo(*game, need=need) for game in games]
    lines = [reference.lines_of(*shape(boards[0]).values(), win, ()) for _, boards, win in games]
    tables = Tables(
        "bingo",
        cells=[each["cells"] for each in expected],
        draws=[each["draws"] for each in expected],
        patterns=[
            [(name, at, *cell) for at, name in enumerate(own, 1) for cell in own[name]]
            for own in lines
        ],
        parameters=[
            [{"need": need, "boards": len(each), **shape(each[0])}] for _, each, _ in games
        ],
    )
    for name in expected[0]:
        tables.assert_equal(name, expected)
