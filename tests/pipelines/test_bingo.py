import numpy as np
import polars as pl
import pytest
import reference
from hypothesis import example, given, settings
from strategies import games, twin_routes
from support import game_text, grid_text, rows_of, solve, write

import gridlake

PLAIN = {"win": ["rows", "columns"], "masks": [], "need": 1}


@settings(max_examples=settings.default.max_examples // 2)
@given(games())
@example(([1, 2, 9], [[[1, 9], [3, 4]], [[5, 6], [7, 8]], [[2, 3], [9, 4]], [[1, 2]] * 2], PLAIN))
@example(([7], [[[1, 2], [3, 4]]], PLAIN))
@example(([1, 2], [[["FREE", "-"], [1, 2]]], PLAIN))
def test_tables_equal_the_reference_whole_and_in_bands(game):
    draws, boards, rules = game
    expected = reference.bingo(draws, boards, **rules)
    drawn = "\n".join(map(grid_text, rules["masks"]))
    options = {**rules, "masks": write("masks.txt", drawn) if drawn else None}
    options["blank"] = "-"  # which says that 0 is a number, even where it is never drawn
    for at, route in enumerate(twin_routes(game)):
        result = solve("bingo", game_text(draws, boards), audit=at == 0, **options, **route)
        for table in expected if at == 0 else ("cells", "wins", "summary"):
            assert rows_of(result, table) == expected[table], (table, route)


def test_a_huge_board():
    board = np.arange(40 * 40).reshape(40, 40).tolist()
    draws = np.random.default_rng(0).permutation(1600).tolist()
    result = solve("bingo", game_text(draws, [board]))
    assert rows_of(result, "wins") == reference.bingo(draws, [board])["wins"]


@pytest.mark.parametrize("engine", ["polars", "sql"])
def test_scores_are_exact_or_an_error(engine):
    big = 3_037_000_499  # its square is the last below 2**63
    assert solve("bingo", f"{big}\n\n{big} {big - 2}\n", engine=engine).summary.first_score == (
        big * (big - 2)
    )
    for game in (f"{big + 1}\n\n{big + 1} {big + 2}\n", f"0\n\n0 {2**62} {2**62}\n"):
        with pytest.raises(gridlake.InputError, match="overflow"):
            solve("bingo", game, engine=engine)


@pytest.mark.slow
def test_75_ball_odds():
    """The known chances that one card has a line by call 20 and by call 25."""
    rng, orders, cards = np.random.default_rng(75), 150, 400
    for order in range(orders):
        columns = rng.permuted(np.tile(np.arange(1, 16), (cards, 5, 1)), axis=2)[:, :, :5]
        boards = (columns + 15 * np.arange(5)[:, None]).transpose(0, 2, 1).astype(object)
        boards[:, 2, 2] = "FREE"
        write(f"games/{order}.txt", game_text(rng.permutation(75) + 1, boards))
    gridlake.batch("bingo", "games", win="rows,columns,diagonals")
    wins = pl.read_parquet("lake/bingo/*/wins/*.parquet")
    assert wins.height == orders * cards
    for call, known in ((20, 0.022874), (25, 0.063961)):
        # Cards that share a draw order are correlated, so the error comes from between orders.
        shares = wins.group_by("run_id").agg((pl.col("turn") <= call).mean())["turn"]
        error = shares.std() / orders**0.5
        assert abs(shares.mean() - known) < 3 * error < known / 7


def test_editing_the_masks_file_changes_the_result():
    game = write("game.txt", "1,2,3,4\n\n1 2\n3 4\n")
    for mask, turn in (("X.\n..\n", 1), ("..\nX.\n", 3)):
        result = gridlake.bingo(game, win="none", masks=write("masks.txt", mask))
        assert result.table("wins").select("turn", "line").collect().row(0) == (turn, "mask 1")


@pytest.mark.parametrize(
    ("options", "mask", "message"),
    [
        ({"win": "diagonals"}, None, "boards of 1 x 2 have no diagonals"),
        ({}, "XX\nXX\n", "mask 1 is 2 x 2, but the boards are 1 x 2"),
        ({}, "X.\n\nXO\n", "masks.txt: line 3, column 2: 'O' is not X or ."),
        ({}, "..\n", "the shape has no X"),
    ],
)
def test_shapes_that_do_not_fit(options, mask, message):
    with pytest.raises(gridlake.GridlakeError, match=message):
        solve("bingo", "1,2,3\n\n1 2\n", masks=mask and write("masks.txt", mask), **options)


CARDS = "1 2\n3 4\n\n5 6\n1 8\n"


@pytest.mark.parametrize(
    "draws", ["5,1,2\n", "5\n1\n2\n", "Draws: 5, 1,\n2", "Friday night\n5 1 2"]
)
def test_cards_from_their_own_file(draws):
    apart = solve("bingo", draws, cards=write("cards.txt", CARDS))
    together = solve("bingo", f"5,1,2\n\n{CARDS}")
    for table in ("cells", "draws", "wins"):
        assert rows_of(apart, table) == rows_of(together, table)


def test_the_cards_content_is_an_option_and_their_faults_name_them():
    def run(cards, draws="1,2\n"):
        return gridlake.bingo(write("night.txt", draws), cards=write("cards.txt", cards))

    assert [run(CARDS).status, run(CARDS).status] == ["ok", "unchanged"]
    assert run("1 2\n3 9\n").summary.first_score == 24
    with pytest.raises(gridlake.InputError, match=r"--cards cards\.txt: line 2, column 3"):
        run("1 2\n3 x\n")
    with pytest.raises(gridlake.InputError, match=r"line 3.* an input holds only the draws"):
        run(CARDS, f"1,2\n\n{CARDS}")
    with pytest.raises(gridlake.UsageError, match=r"none\.txt: no such file"):
        gridlake.bingo("night.txt", cards="none.txt")
