"""Mazes and levels: read as they stand under `--input-format chars`, and never misread without."""

import random

import pytest
from reading import read
from support import write

from gridlake import InputError

DRAWINGS = [
    "#######\n#S#   #\n# ### #\n#    E#\n#######\n",
    "#S  #####\n### #   #\n#   # # #\n#     #E#\n#########\n",
    "#S  #\n#...#\n#.#.#\n#####\n",
    "#####\n#.#.#\n#...#\n#...#\n#...#\n#E  #\n",
    "1111 1111\n1       1\n111111 11\n1       1\n11 111111\n",
    "1   1\n1 1  \n",
    "XXXXX\nX   X\nX   X\n",
    "X XXXX\nXX XXX\nXSXXXX\nXXXE X\n",
    "XX XX\nXX EX\nXSX X\n",
    "#S  #\n#  E#\n",
    "  #####\n###   #\n#. $ @###\n#   #   #\n#########\n",
    "+--+--+\n|     |\n+  +  +\n|  |  |\n+--+--+\n",
    "██ ██\n█   █\n██ ██\n",
    "..|..\n.-|-.\n..|..\n",
    "// /\n/  /\n/ //\n",
    "#########\n#.......#\n###B#C###\n  #A#D#\n  #####\n",
]


def cells_of(content):
    lines = content.splitlines()
    return [list(line.ljust(max(map(len, lines)))) for line in lines]


@pytest.mark.parametrize(
    "content",
    [
        *DRAWINGS,
        "  #.#.\n  .##.\n  #..S\n",
        "\n   \n a \n\nb\n   \n",
        "# a comment\nTitle\n#.#\n",
        "ab \nab\n",
        "```\nabc\nab \n```\n",
    ],
)
def test_under_the_flag_each_character_is_a_cell_where_it_stands(content):
    assert read(content, input_format="chars")[0] == cells_of(content)
    assert read(content.replace("\n", "\r\n") + "\n", input_format="chars")[0] == cells_of(content)


def test_a_line_end_with_two_carriage_returns_adds_no_row():
    assert read("# #\r\r\n#  \r\r\n", input_format="chars")[0] == cells_of("# #\n#  \n")


def test_the_widest_row_and_the_only_space_may_come_late():
    content = ("#" * 600 + "\n") * 2000 + "#" * 600 + " é\n"
    rows, _, notes = read(content, input_format="chars")
    assert (rows, notes) == (cells_of(content), ["filled 2,000 short rows with spaces"])


def test_a_last_column_of_spaces_is_kept_with_a_note():
    rows, _, [note] = read("ab \nba \n", input_format="chars")
    assert rows == [list("ab "), list("ba ")]
    assert "every row ends with a space" in note
    assert read("ab \nb a\n", input_format="chars")[2] == []


def test_without_spaces_no_row_is_filled():
    assert read("\n\nab\nab\n\n", input_format="chars")[0] == [list("ab")] * 2
    with pytest.raises(InputError, match="line 2, column 3: ragged"):
        read("abc\nab\nabc\n", input_format="chars")
    with pytest.raises(InputError, match="line 2, column 1: ragged"):
        read("abc\n\nabc\n", input_format="chars")


@pytest.mark.parametrize("content", DRAWINGS)
def test_without_the_flag_a_drawing_is_refused_and_the_flag_is_named(content):
    with pytest.raises(InputError, match="--input-format chars"):
        read(content)


def maze(seed):
    """A small maze with a rim, two doors, and perhaps a start and an end."""
    chance = random.Random(seed)
    height, width, wall = chance.randint(4, 9), chance.randint(5, 11), chance.choice("#1X█*@0")
    floor = chance.choice([" ", " ", ". "])
    rows = [[wall] * width for _ in range(height)]
    for row in rows[1:-1]:
        row[1:-1] = chance.choices(wall + floor, k=width - 2)
    for row in (rows[0], rows[-1]):
        row[chance.randint(1, width - 2)] = " "
    for mark in chance.choice(["", "SE"]):
        chance.choice(rows)[chance.randint(1, width - 2)] = mark
    return "".join("".join(row) + "\n" for row in rows)


def test_no_seeded_maze_is_misread():
    for content in map(maze, range(500)):
        assert read(content, input_format="chars")[0] == cells_of(content)
        try:
            assert read(content)[0] == cells_of(content), content
        except InputError as error:
            assert "--input-format chars" in error.cause, content


@pytest.mark.parametrize(
    "content",
    [
        "#####\n#S..#\n#.#E#\n#####\n",
        "#S#..\n#....\n#.#.#\n",
        "//.\\\n.|-.\n//..\n",
        "7-F7-\n.FJ|7\nSJLL7\n|F--J\nLJ.LJ\n",
        "467..114..\n...*......\n..35..633.\n......#...\n",
        "#.######\n#>>.<^<#\n#.<..<<#\n######.#\n",
    ],
)
def test_a_puzzle_grid_needs_no_flag(content):
    rows, _, notes = read(content)
    assert (rows, notes) == (cells_of(content), [])


@pytest.mark.parametrize(
    "content",
    [
        "# . #\n. . #\n",
        "1 11 1\n11 1 1\n",
        "111 111 112\n111 211 111\n",
        "0 0 1000\n0 0 0\n",
        "9999 9999 9\n9999 12 34\n",
        ". . 12\n. 7 .\n",
        "5  3 4\n6 7  2\n",
    ],
)
def test_separated_cells_need_no_flag(content):
    assert read(content)[0] == [line.split() for line in content.splitlines()]


@pytest.mark.parametrize("body", ["forest,lake\nlake,lake\n", "A,B\nB,B\n"])
def test_words_that_recur_nowhere_need_a_flag(body):
    content, rows = f"west,east\n{body}", [line.split(",") for line in body.split()]
    with pytest.raises(InputError, match=r"line 1, .* give --header\. .* give --no-header"):
        read(content)
    assert read(content, header=True)[0] == rows
    assert read(content, header=False)[0] == [["west", "east"], *rows]


@pytest.mark.parametrize("content", ["town,lake\nlake,lake\n", "oak,elm\nash,fir\n", "A,B\nC,C\n"])
def test_other_first_rows_of_words_are_cells(content):
    assert read(content)[0] == [line.split(",") for line in content.split()]


def test_a_csv_file_is_not_read_as_characters():
    assert read(write("column.csv", "11\n2\n300\n"))[0] == [["11"], ["2"], ["300"]]
    either = write("either.CSV", "11\n21\n41\n")
    with pytest.raises(InputError, match="--input-format csv or --input-format chars"):
        read(either)
    assert read(either, input_format="chars")[0] == cells_of("11\n21\n41\n")
