import networkx as nx
import pytest
import reference
from hypothesis import example, given, settings
from hypothesis import strategies as st
from strategies import grids, spiral, twin_routes
from support import grid_text, manifest_of, random_grid, rows_of, solve


@settings(max_examples=settings.default.max_examples // 2)
@given(grids("@."), st.sampled_from([4, 4, 4, 3, 2, 5, 1, 0, 9, 300]), st.sampled_from([8, 4]))
@example(["@" * 9], 2, 4)
@example(["@"] * 9, 2, 8)
@example(["..", ".."], 4, 8)
@example(spiral(9, "@", "."), 2, 4)
@example(["@@"] * 31, 4, 8)
def test_tables_equal_the_reference_whole_and_in_bands(grid, threshold, neighbours):
    rules = {"threshold": threshold, "neighbours": neighbours}
    expected = reference.peel(grid, **rules)
    for at, route in enumerate(twin_routes(grid)):
        result = solve("peel", grid_text(grid), audit=at == 0, **rules, **route)
        for table in expected if at == 0 else ("cells", "removals", "summary"):
            assert rows_of(result, table) == expected[table], (table, route)


@pytest.mark.sweep
@pytest.mark.parametrize(("threshold", "neighbours"), [(4, 8), (3, 8), (2, 4)])
def test_survivors_are_the_k_core(threshold, neighbours):
    text = random_grid(60, 45, "@@@.")
    result = solve("peel", text, threshold=threshold, neighbours=neighbours)
    occupied = rows_of(result, "occupied")
    graph = nx.Graph(
        (cell, other)
        for cell in occupied
        for other in reference.around(cell, neighbours)
        if other in occupied
    )
    survivors = occupied - {(row, col) for row, col, _ in rows_of(result, "removals")}
    assert survivors == set(nx.k_core(graph, threshold))
    assert 0 < len(survivors) < len(occupied)


@pytest.mark.slow
def test_crowded_fronts_and_halos_agree_with_sql():
    text = random_grid(300, 300, "@@.")
    expected = rows_of(solve("peel", text, engine="sql"), "removals")
    for route in ({}, {"band_rows": 150}, {"band_rows": 20}, {"memory": "3MB"}):
        result = solve("peel", text, **route)
        assert rows_of(result, "removals") == expected
        assert (manifest_of(result)["work"]["bands"] > 1) == bool(route)


@pytest.mark.parametrize("engine", ["polars", "sql"])
def test_rounds_have_no_cap(engine):
    summary = solve("peel", grid_text(["@" * 3000] * 2), engine=engine).summary
    assert (summary.rounds, summary.remaining) == (1500, 0)


def test_the_parts_of_a_long_peel_follow_the_bands_and_not_the_rounds():
    path = grid_text(spiral(61, "@", "."))
    whole, cut = (
        solve("peel", path, neighbours=4, threshold=2, band_rows=rows) for rows in (61, 16)
    )
    assert rows_of(cut, "removals") == rows_of(whole, "removals")
    assert cut.summary.rounds > 900
    assert len(manifest_of(cut)["tables"]["removals"]) <= 3 * manifest_of(cut)["work"]["bands"]


def test_occupied_makes_all_else_empty():
    grid = ["#x#", "###", "@#."]
    result = solve("peel", grid_text(grid), occupied="#")
    assert rows_of(result, "removals") == reference.peel(grid, occupied="#")["removals"]


def test_an_occupied_value_that_no_cell_has_is_noted():
    result = solve("peel", "ab\nba\n", occupied="A")
    assert result.summary.occupied == 0
    assert result.notes == ("no cell has the occupied value 'A'",)


def test_classes_and_no_data():
    summary = solve("peel", "1,2,3\n", occupied="x", classes={1: "x", 2: "x", 3: "y"}).summary
    assert summary.occupied == 2
    assert rows_of(solve("peel", "@?\n", nodata="?"), "cells") == {(0, 0, "@"), (0, 1, None)}


@pytest.mark.parametrize("engine", ["polars", "sql"])
@pytest.mark.parametrize(("occupied", "removed"), [("01", 2), ("1", 1), ("1.0", 0)])
def test_a_class_is_named_as_it_is_spelt_even_if_it_looks_like_a_number(engine, occupied, removed):
    options = {"classes": {"5": "01", "6": "1"}, "occupied": occupied, "engine": engine}
    assert solve("peel", "5,5\n6,\n", **options).summary.removed == removed
