"""The examples that use calls, a halo or `lines`, each against an answer found in another way."""

import shutil

import numpy as np
import pytest
from scipy import ndimage
from skimage.graph import MCP, MCP_Geometric
from support import CASES, ROOT, game_text, manifest_of, records, rows_of, write

import gridlake

EXAMPLES = ROOT / "examples/pipelines"
NO_DATA = 0
WAYS = [{}, {"engine": "sql"}, {"band_rows": 2, "audit": True}]
in_each_way = pytest.mark.parametrize("way", WAYS, ids=["twins", "sql", "thin bands"])


def seeded_map(seed):
    return np.random.default_rng(seed).choice(4, (13, 17), p=[0.15, 0.4, 0.3, 0.15])


def applied(folder, grid, **options):
    return gridlake.apply(EXAMPLES / folder, np.ma.masked_equal(grid, NO_DATA), **options)


def sieved(grid, least_cells, connectivity):
    joins = ndimage.generate_binary_structure(2, connectivity // 4)
    patches = []
    for value in set(grid.flat) - {NO_DATA}:
        labels, count = ndimage.label(grid == value, joins)
        patches += [labels == label for label in range(1, count + 1)]
    # The largest come first, and of equal ones the first in reading order.
    patches.sort(key=lambda patch: (-patch.sum(), patch.argmax()))
    large = [patch for patch in patches if patch.sum() >= least_cells]
    result = grid.copy()
    for small in patches[len(large) :]:
        around = ndimage.binary_dilation(small)
        if neighbours := [patch for patch in large if (patch & around).any()]:
            result[small] = grid[neighbours[0]][0]
    return result


@pytest.mark.sweep
@in_each_way
@pytest.mark.parametrize(("least_cells", "connectivity"), [(4, 4), (6, 8)])
def test_sieve(way, least_cells, connectivity):
    grid = seeded_map(connectivity)
    expected = sieved(grid, least_cells, connectivity)
    result = applied("sieve", grid, least_cells=least_cells, connectivity=connectivity, **way)
    assert rows_of(result, "sieved") == {
        (row, col, str(value), value != grid[row, col])
        for (row, col), value in np.ndenumerate(expected)
        if value != NO_DATA
    }
    assert result.summary.changed == (expected != grid).sum() > 0


@pytest.mark.sweep
@in_each_way
@pytest.mark.parametrize("seed", range(2))
def test_majority(way, seed):
    grid, block = seeded_map(seed), np.ones((3, 3))
    votes = [ndimage.convolve(1 * (grid == value), block, mode="constant") for value in (1, 2, 3)]
    expected = np.where(grid == NO_DATA, NO_DATA, np.argmax(votes, axis=0) + 1)
    result = applied("majority", grid, **way)
    assert rows_of(result, "smoothed") == {
        (row, col, value) for (row, col), value in np.ndenumerate(expected) if value != NO_DATA
    }
    assert result.summary.changed == (expected != grid).sum() > 0
    assert manifest_of(result)["work"]["smoothed/bands"] == (7 if "band_rows" in way else 1)


def peeled(is_occupied, threshold):
    while True:
        neighbours = ndimage.convolve(1 * is_occupied, np.ones((3, 3)), mode="constant") - 1
        stays = is_occupied & (neighbours >= threshold)
        if (stays == is_occupied).all():
            return stays
        is_occupied = stays


def measures(region):
    """Its area, perimeter and sides. It has as many sides as corners."""
    padded = np.pad(region, 1).astype(int)
    fences = sum(np.abs(np.diff(padded, axis=axis)).sum() for axis in (0, 1))
    corners = np.abs(np.diff(np.diff(padded, axis=0), axis=1)).sum()
    return region.sum(), fences, corners


@pytest.mark.sweep
@in_each_way
def test_core(way):
    grid = np.random.default_rng(3).choice([1, 2], (14, 30), p=[0.55, 0.45])
    labels, count = ndimage.label(peeled(grid == 1, threshold=3))
    result = applied("core", grid, occupied=1, threshold=3, **way)
    assert count > 1
    assert rows_of(result, "islands") == {
        (label, *measures(labels == label)) for label in range(1, count + 1)
    }


def test_a_grid_that_peels_away_has_no_core():
    summary = gridlake.apply(EXAMPLES / "core", write("thin.txt", "@@@\n.@.\n")).summary
    assert (summary.islands, summary.area, summary.sides) == (0, 0, 0)


def seeded_game(seed):
    """Its draws repeat, and may end before some boards have won, or any."""
    random = np.random.default_rng(seed)
    boards = [random.permutation(30)[:20].reshape(4, 5) for _ in range(6)]
    return game_text(random.integers(30, size=3 + 8 * seed), boards)


def test_housie_scores_as_bingo_does():
    games = sorted(CASES.glob("bingo_*.txt"))
    games += [write(f"game_{seed}.txt", seeded_game(seed)) for seed in range(6)]
    by_folder, by_builtin = (gridlake.batch(way, games) for way in (EXAMPLES / "housie", "bingo"))
    assert len(by_folder) == len(games)
    for result, expected in zip(by_folder, by_builtin, strict=True):
        wins = expected.table("wins").select("board", "turn", "score", "win_order").drop_nulls()
        assert rows_of(result, "wins") == set(wins.collect().rows()), result.input
        for figure in ("winners", "first_score", "last_score"):
            assert result.summary[figure] == expected.summary[figure], result.input


@pytest.mark.slow
def test_each_job_of_the_config_runs():
    for name in ("pipelines", "landcover"):
        shutil.copytree(EXAMPLES.with_name(name), name, ignore=shutil.ignore_patterns("lake"))
    results = records("run", "pipelines")
    assert {result["status"] for result in results} == {"ok"}
    folders = {summary.parent.name for summary in EXAMPLES.glob("*/summary.sql")}
    assert {result["pipeline"] for result in results} == folders


def test_route():
    maze = EXAMPLES / "route/maze.txt"
    grid = np.array([list(line) for line in maze.read_text().splitlines()])
    search = MCP(np.where(grid == "#", np.inf, 1), fully_connected=False)
    search.find_costs(np.argwhere(grid == "S"))
    expected = search.traceback(np.argwhere(grid == "E")[0])
    result = gridlake.apply(EXAMPLES / "route", maze)
    assert (rows_of(result, "walked"), result.summary.steps) == (set(expected), len(expected) - 1)
    assert gridlake.apply(EXAMPLES / "route", write("shut.txt", "S#E\n")).summary.steps is None


def test_corridor():
    cover, table = ROOT / "examples/landcover/maps/2021.asc", EXAMPLES / "corridor/resistances.csv"
    grid = np.loadtxt(cover, skiprows=5)
    frictions = np.full(grid.shape, np.inf)
    for value, friction in np.loadtxt(table, delimiter=",", skiprows=1):
        frictions[grid == value] = friction
    patches, _ = ndimage.label(grid == 41)
    largest = np.argsort(-np.bincount(patches.ravel())[1:])[:2] + 1
    through = sum(
        MCP_Geometric(frictions, sampling=(30, 30)).find_costs(np.argwhere(patches == patch))[0]
        for patch in largest
    )
    result = gridlake.apply(EXAMPLES / "corridor", cover, resistances=table, habitat=41)
    expected = set(map(tuple, np.argwhere(through <= 1.05 * through.min()).tolist()))
    assert {row[:2] for row in rows_of(result, "corridor")} == expected
