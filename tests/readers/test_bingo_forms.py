import gzip

import numpy as np
import pytest
import reference
from support import game_text, rows_of, solve

import gridlake

DRAWS = [7, 12, 3, 40, 5, 61, 22, 18, 9, 33]
BOARDS = [[[7, 12, 3], [40, 5, 61], [1, 2, 4]], [[22, 18, 9], [33, 7, 6], [8, 10, 11]]]
CLEAN = game_text(DRAWS, BOARDS)
CALLS, CARDS = CLEAN.split("\n\n", 1)


def sheet(separator, cell="{}", pad=False):
    rows = [DRAWS, *(row for board in BOARDS for row in ([], *board))]
    cells = [[cell.format(v) for v in row] + [""] * (len(DRAWS) - len(row)) * pad for row in rows]
    return "".join(separator.join(row) + "\n" for row in cells)


def headed(heading):
    return CLEAN.replace("\n\n", f"\n\n{heading}\n")


def piped(board, between="\n"):
    return between.join(f"| {' | '.join(map(str, row))} |" for row in board)


SAME = {
    "crlf, bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "loose spacing": "\n\n" + CLEAN.replace("\n\n", " \n \n\n") + "\n\n",
    "very deep indentation": CLEAN.replace("22 18", " " * 200_000 + "22 18"),
    "double-spaced": CLEAN.replace("\n", "\n\n"),
    "fence": f"```\n{CLEAN}```\n",
    "title": f"Bingo night, 12 May\n\n# hall 2\n{CLEAN}",
    "draws with spaces": CLEAN.replace(",", " "),
    "draws with commas and spaces": CLEAN.replace(",", ", "),
    "trailing comma": f"{CALLS},\n\n{CARDS}",
    "label": f"Draws: {CLEAN}",
    "called": " ".join(f"{'BINGO'[(n - 1) // 15]}{n}" for n in DRAWS) + f"\n\n{CARDS}",
    "called with gaps": ", ".join(f"{'BINGO'[(n - 1) // 15]} {n}" for n in DRAWS) + f"\n\n{CARDS}",
    "wrapped draws": CLEAN.replace("40,", "40,\n"),
    "a draw a line": CLEAN.replace(",", "\n"),
    "no gap after the draws": f"{CALLS}\n{CARDS}",
    "heading": headed(" B  I  N  G  O"),
    "card numbers": headed("Card 1:"),
    "zero-padded": sheet(" ", "{:02}"),
    "csv": sheet(","),
    "csv from a spreadsheet": sheet(",", pad=True),
    "quoted semicolons": sheet(";", '"{}"', pad=True),
    "tabs": sheet("\t", pad=True),
    "floats": sheet(",", "{}.0"),
    "a rule under the heading": headed(" B  I  N  G  O\n--- --- ---"),
    "rules between the cards": CLEAN.replace("\n\n22", "\n\n========\n22"),
    "markdown": CALLS
    + "".join(f"\n\n| B | I | N | G | O |\n|---|---|\n{piped(b)}" for b in BOARDS),
    "boxes": CALLS + "".join(f"\n\n┌──┐\n{piped(b).replace('|', '│')}\n└──┘" for b in BOARDS),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_game(name):
    result, expected = solve("bingo", SAME[name]), reference.bingo(DRAWS, BOARDS)
    for table in ("draws", "cells"):
        assert rows_of(result, table) == expected[table]


def flat(board):
    return ",".join(str(cell) for row in board for cell in row)


@pytest.mark.parametrize(
    "cards",
    [
        "\n" + "\n".join(map(flat, BOARDS)),
        "\n".join(map(flat, BOARDS)),
        "\n" + "\n\n".join(map(flat, BOARDS)),
        "\n" + CARDS.replace("\n\n", "\n"),
        "\n" + "\n\n".join(piped(board, "\n+---+---+\n") for board in BOARDS),
    ],
)
def test_card_gives_the_shape(cards):
    result = solve("bingo", f"{CALLS}\n{cards}", card="3x3")
    assert rows_of(result, "cells") == reference.bingo(DRAWS, BOARDS)["cells"]


@pytest.mark.parametrize(
    ("cards", "options", "kinds"),
    [
        ("1 2 3\n4 FREE SPACE 6", {}, "nnnnfn"),
        ("1,2,3\n4,Free Space,6", {}, "nnnnfn"),
        ("00 2 0\n4 5 00", {"blank": 0}, "bnbnnb"),
        ("1 2 3\n4 0 X", {"free": "0", "blank": "x"}, "nnnnfb"),
        (",2,\n4,,", {"blank": ""}, "bnbnbb"),
        ("\t2\t\n4\t\t6", {"blank": ""}, "bnbnbn"),
        (",2,,,,\n4,,6,,,", {"blank": ""}, "bnbnbn"),
        (",2,,,,\n4,,,,,", {"blank": "", "card": "2x3"}, "bnbnbb"),
        ("1,,3", {"free": ""}, "nfn"),
        ("0 0 3", {"blank": "-"}, "nnn"),
        ("0 2 3\n\n1 0 3", {}, "nnnnnn"),
    ],
)
def test_what_stands_for_no_number(cards, options, kinds):
    cells = solve("bingo", f"1,2,3,4,5,6\n\n{cards}\n", **options).table("cells")
    assert "".join(kind[0] for kind in cells.collect()["kind"]) == kinds


def test_a_drawn_zero_is_a_number():
    assert solve("bingo", "0,1\n\n0 0 1\n2 0 3\n4 5 6\n").summary.first_score == 20


def test_cards_that_do_not_fit_their_shape():
    for cards, message in (("1 2\n3 4", "no row and no whole card"), ("1 2 3\n" * 4, "4 row")):
        with pytest.raises(gridlake.InputError, match=message):
            solve("bingo", f"1,2\n\n{cards}", card="3x3")


def test_free_and_blank_cells():
    result = solve("bingo", "1,2\n\nFREE f *\n- . _\n1 Free 2\n")
    kinds = result.table("cells").collect()["kind"].to_list()
    assert kinds == [*["free"] * 3, *["blank"] * 3, "number", "free", "number"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("18  9\n", "18\n"), "line 7, column 6: misshapen board: this row has 2"),
        (CLEAN.replace(" 7 12  3", " 7 12  3 4"), "line 3, column 10: misshapen"),
        (CLEAN + "\n1 2 3\n", "line 11, column 1: misshapen board: it has 1 row"),
        (CLEAN.replace("33  7", "33  x"), "line 8, column 5: 'x' is not a number"),
        (CLEAN.replace("33  7", "33 7.5"), "line 8, column 4: '7.5' is not a number"),
        (CLEAN.replace("33  7", "33 -7"), "'-7' is not a number from 0 up"),
        (CLEAN.replace("33  7", "33 " + "9" * 20), "does not fit a 64-bit integer"),
        (CLEAN.replace(",3,", ",three,"), "line 1, column 6: 'three' is not a number"),
        (CLEAN.replace(",3,", ",,"), "line 1, column 6: '' is not a number"),
        (sheet(",").replace("40,5,61\n", "40,,61\n"), "line 4, column 4: the cell is empty"),
        ("1,2,3\n\n 1     20\n   12  21\n", "write - for a blank"),
        ("1,2,3\n\n1\t\t20\n\t12\t21\n", "the cell is empty"),
        ("1,2\n\n#REF!,2\n3,4\n", "line 3, column 1: '#REF!' is not a number"),
        ("1,2,three\n\n1 2\n\n3 4\n", "line 1, column 5: 'three' is not a number"),
        (CARDS, "line 2, column 1: the file must start with the draws"),
        ("1,2\n\n1 0 0\n", "0 is never drawn, and is repeated on a card.* --blank 0"),
        ("1,2\n\n1 0 2\n\n3 0 4\n", "at every card's centre.* --free 0"),
        ("1,2\n\n" + "1 " * 27 + "\n\n" + "2 " * 27, "give --card 3x9"),
        ("1,2\n\n1 2\n---\n3 4\n", "line 4, column 1: this rule may part .* --card"),
        (CALLS, "no board follows the draws"),
        (CLEAN + "\n" + CLEAN, "line 11"),
        ("", "the file is empty"),
    ],
)
def test_refused_with_the_cause(text, message):
    with pytest.raises(gridlake.InputError, match=message):
        solve("bingo", text)


@pytest.mark.slow
def test_boards_across_chunks():
    boards = np.random.default_rng(0).integers(0, 100_000, (20_000, 4, 4))
    text = game_text([1, 2], boards)
    values = solve("bingo", text).table("cells").sort("board", "row", "col").collect()["value"]
    assert (values.to_numpy() == boards.ravel()).all()
    with pytest.raises(gridlake.InputError, match=r"line 99998, .* it has 5 row"):
        solve("bingo", text + "1 2 3 4\n")


def test_an_undrawn_zero_may_repeat_where_other_numbers_do():
    assert solve("bingo", "1,2,3\n\n0 0 7\n1 2 3\n7 7 9\n").summary.first_score == 90
