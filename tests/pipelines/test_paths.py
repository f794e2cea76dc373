"""Least-cost paths, against Dijkstra's search in plain Python."""

import math
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pyproj
import pytest
import rasterio
import reference
from support import ROOT, cli, manifest_of, query, records, rows_of, write

import gridlake
from gridlake.engine import job_setup, pipelines
from gridlake.transforms.paths import costs as twin
from gridlake.transforms.paths import search

GEOD = pyproj.Geod(ellps="WGS84")
EIGHT = [step for step in product((-1, 0, 1), repeat=2) if any(step)]
FOUR = [step for step in EIGHT if not all(step)]
PLACES = {
    "no place": (None, 0, 0, 1, 1),
    "oblong": (32617, 500_000, 3_700_000, 20, -45),
    "degrees": (4326, 20, 70, 0.05, -0.02),
}


def raster(name, cells, place=PLACES["no place"]):
    crs, left, top, width, height = place
    if crs is None:
        np.save(name := f"{name}.npy", cells)
        return name
    profile = {"height": len(cells), "width": cells.shape[1], "count": 1, "dtype": cells.dtype}
    transform = rasterio.Affine(width, 0, left, 0, height, top)
    with rasterio.open(f"{name}.tif", "w", crs=crs, transform=transform, **profile) as file:
        file.write(cells, 1)
    return f"{name}.tif"


def price_on(frictions, place, charge):
    crs, left, top, width, height = place

    def price(cell, ahead):
        if charge == "enter":
            return frictions[ahead]
        x, y = (
            left + width * (np.array([cell[1], ahead[1]]) + 0.5),
            top + height * (np.array([cell[0], ahead[0]]) + 0.5),
        )
        length = GEOD.line_length(x, y) if crs == 4326 else math.dist(*zip(x, y, strict=True))
        return length * (frictions[cell] + frictions[ahead]) / 2

    return price


def cells_of(grid):
    return {cell: float(value) for cell, value in np.ndenumerate(grid) if np.isfinite(value)}


def costs_of(result):
    return {(row, col): cost for row, col, cost in rows_of(result, "costs")}


def assert_steps_lead_home(result, sources, price, barriers):
    costs = costs_of(result)
    steps = {(row, col): (down, across) for row, col, down, across in rows_of(result, "steps")}
    assert steps.keys() == costs.keys() - sources
    for start in steps:
        cell, spent, seen = start, 0, set()
        while cell not in sources:
            assert cell not in seen
            seen.add(cell)
            down, across = steps[cell]
            behind = cell[0] + down, cell[1] + across
            assert (*behind, -down, -across) not in barriers
            cell, spent = behind, spent + price(behind, cell)
        assert spent == pytest.approx(costs[start], rel=1e-6)


@pytest.mark.sweep(every=7)
@pytest.mark.parametrize("seed", range(12))
def test_both_engines_equal_dijkstra_and_the_steps_lead_to_a_source(seed):
    rng, place = np.random.default_rng(seed), list(PLACES.values())[seed % 3]
    charge, neighbours = ["mean", "mean", "enter", "mean"][seed % 4], [8, 4][seed // 6]
    grid = rng.choice([0, 0, 1, 1, 2, rng.random(), np.nan, np.inf], rng.integers(1, 14, 2))
    marks = (rng.random(grid.shape) < [0.03, 0.2, 0.05, 0.05, 0][seed % 5]).astype("uint8")
    marks[0, 0] |= seed % 5 < 4
    barriers = {
        (*map(int, rng.integers(-1, 14, 2)), *EIGHT[rng.integers(8)]) for _ in range(seed % 2 * 300)
    }
    options = {
        "sources": raster("sources", marks, place),
        "charge": charge,
        "neighbours": neighbours,
    }
    if barriers:
        columns = ["row", "col", "down", "across"]
        pl.DataFrame(list(barriers), columns, orient="row").write_csv("barriers.csv")
        options["barriers"] = "barriers.csv"

    frictions, sources = cells_of(grid), set(map(tuple, np.argwhere(marks).tolist()))
    price, steps = price_on(frictions, place, charge), EIGHT if neighbours == 8 else FOUR
    expected = reference.least_costs(frictions, sources, steps, price, barriers)
    results = [
        gridlake.apply(
            "paths", raster("map", grid, place), job=engine, engine=engine, audit=True, **options
        )
        for engine in ("polars", "sql")
    ]
    assert costs_of(results[0]) == costs_of(results[1]) == pytest.approx(expected, rel=1e-6)
    assert results[0].summary.reached == len(expected)
    assert_steps_lead_home(results[0], sources, price, barriers)
    in_the_catalog = query("select row, col, down, across from paths.steps where job = 'sql'")
    assert set(in_the_catalog) == rows_of(results[0], "steps")


def serpent(side):
    grid = np.full((side, side), np.nan)
    grid[::2] = grid[1::4, -1] = grid[3::4, 0] = 1
    return grid


RNG = np.random.default_rng(0)
LARGER = {
    "even": np.ones((90, 110)),
    "random": RNG.uniform(1, 9, (90, 110)).astype("float32"),
    "six powers of ten": 10 ** RNG.uniform(-3, 3, (90, 110)),
    "mostly free": RNG.choice([0, 0, 0, 5, np.nan], (90, 110)),
    "corridor": serpent(91),
    "corridor between steep walls": np.nan_to_num(serpent(91), nan=1e6),
}


@pytest.mark.sweep
@pytest.mark.parametrize("grid", LARGER.values(), ids=LARGER)
@pytest.mark.parametrize("every", [1000, 9])
def test_wide_and_thin_fronts_give_the_same_costs(grid, every, monkeypatch):
    monkeypatch.setattr(search, "_FEW", 60)  # so that a small grid's front has several piles
    place = PLACES["degrees" if every == 9 else "oblong"]
    marks = np.zeros(grid.shape, "uint8")
    marks[::every, ::every] = 1
    barriers = {(row, 40, 0, 1) for row in range(1, 80, 2)} | {(30, col, 1, 1) for col in range(99)}
    pl.DataFrame(list(barriers), ["row", "col", "down", "across"], orient="row").write_parquet(
        "b.parquet"
    )
    options = {"sources": raster("sources", marks, place), "barriers": "b.parquet"}
    result = gridlake.apply("paths", raster("map", grid, place), **options)
    lengths = {move[:3]: move[3] for move in rows_of(result, "moves")}
    frictions = cells_of(grid)

    def price(cell, ahead):
        length = lengths[cell[0], ahead[0] - cell[0], ahead[1] - cell[1]]
        return length / 2 * (frictions[cell] + frictions[ahead])

    sources = map(tuple, np.argwhere(marks).tolist())
    assert costs_of(result) == reference.least_costs(frictions, sources, EIGHT, price, barriers)
    is_one_corridor = every > len(grid) and np.isnan(grid[1, 1:-1]).all()
    assert manifest_of(result)["work"].keys() >= {"walked" if is_one_corridor else "rounds"}


@pytest.fixture
def even():
    marks = np.zeros((5, 6), "uint8")
    marks[0, 0] = 1
    return raster("map", np.ones((5, 6))), raster("sources", marks)


@pytest.mark.parametrize(
    ("cost", "settings", "audit"),
    [
        (99, {}, "no_step_lowers_a_cost"),
        (np.inf, {}, "no_step_lowers_a_cost"),
        (6.5, {"audit": True}, "each_cost_is_that_of_a_path"),
    ],
)
def test_an_audit_stops_a_wrong_cost(even, monkeypatch, cost, settings, audit):
    def wrongly(terrain, sources):
        work = spread(terrain, sources)
        terrain.cost.reshape(7, 8)[5, 6] = cost  # the far corner, which costs 6.66
        return work

    spread = twin.spread
    monkeypatch.setattr(twin, "spread", wrongly)
    with pytest.raises(gridlake.GridlakeError, match=f"the audit {audit} failed"):
        gridlake.apply("paths", even[0], sources=even[1], **settings)


def test_a_negative_friction_is_refused_with_its_cell():
    write("map.csv", "1,2,3\n1,-0.5,1\n"), write("sources.txt", "100\n000\n")
    refused = cli("apply", "paths", "map.csv", "--set", "sources=sources.txt", code=1)
    assert "map.csv: row 1, col 1: the value '-0.5' fails" in refused.stderr


def test_lengths_are_right_or_refused():
    grid, marks = (
        np.random.default_rng(0).uniform(1, 1, (9, 9)),
        np.eye(9, dtype="uint8") * (np.arange(9) == 0),
    )

    def greatest_cost(place, **options):
        sources = raster("sources", marks, place)
        return gridlake.apply(
            "paths", raster("map", grid, place), sources=sources, **options
        ).summary.greatest_cost

    canada = 3978, -300_000, 1_500_000, 30, -30
    to_degrees = pyproj.Transformer.from_crs(3978, 4326, always_xy=True)
    diagonal = GEOD.line_length(*to_degrees.transform([-299_985, -299_745], [1_499_985, 1_499_745]))
    assert greatest_cost(canada) == pytest.approx(diagonal, rel=1e-3)
    assert (
        greatest_cost(canada, planar=True)
        == pytest.approx(240 * 2**0.5)
        != pytest.approx(diagonal, rel=0.02)
    )

    continent = 3978, -2_000_000, 3_000_000, 450_000, -450_000
    with pytest.raises(gridlake.InputError, match=r"map.tif: the scale of .* planar = true"):
        greatest_cost(continent)
    assert greatest_cost(continent, charge="enter") == 8


@pytest.mark.slow
def test_a_grid_that_does_not_fit_is_refused_with_the_budget_that_would_do():
    marks = np.zeros((3000, 3000), "uint8")
    options = {"sources": raster("sources", marks), "memory": "500MB"}
    with pytest.raises(gridlake.InputError, match="the least that would do is 630MB"):
        gridlake.apply("paths", raster("map", marks), **options)
    job = job_setup.job_of(pipelines.find("paths"), None, [], options)
    assert list(job.plan)[:2] == ["load", "budget"]  # before any table is written
    assert gridlake.apply("paths", "map.npy", **options | {"memory": "630MB"}).summary.reached == 0


def test_a_copy_of_the_folder_gives_the_same_rows():
    shutil.copytree(ROOT / "sql/paths", "ways", ignore=shutil.ignore_patterns("__*"))
    grid = np.random.default_rng(1).choice([0, 1, 2.5, np.nan], (11, 12))
    source, place = raster("map", grid, PLACES["oblong"]), PLACES["oblong"]
    sources = raster("sources", np.eye(11, 12, dtype="uint8") * (np.arange(12) < 3), place)
    ours, copied = (gridlake.apply(name, source, sources=sources) for name in ("paths", "ways"))
    for table in ("costs", "steps", "summary"):
        assert rows_of(copied, table) == rows_of(ours, table) != set()


def test_it_is_a_job_of_a_config_and_yields_to_a_folder_of_its_name(even):
    job = f'[jobs.a]\npipeline = "paths"\ninputs = "{even[0]}"\nsettle = 0\n'
    write("gridlake.toml", f'{job}sources = "{even[1]}"\nneighbours = 4')
    assert records("run")[0]["greatest_cost"] == 9
    write("paths/summary.sql", "select 'mine' as whose")
    write("gridlake.toml", job)
    assert records("run")[0]["whose"] == "mine"
    assert query("select whose from paths.summary") == [("mine",)]


@pytest.mark.parametrize("name", ["paths", "costs"])
def test_a_model_keeps_a_name_that_paths_has_too(name):
    write(f"models/{name}.sql", "select 1 as one"), write("a.txt", "@\n")
    job = '[jobs.a]\npipeline = "peel"\ninputs = "a.txt"\nsettle = 0'
    write(
        "gridlake.toml", f'models = "models"\nexport = {{ to = "out", tables = ["{name}"] }}\n{job}'
    )
    cli("run")
    assert list(Path("out").rglob("*.parquet")) == [Path(f"out/models/{name}.parquet")]
