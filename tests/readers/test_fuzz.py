"""Any bytes give a result or an InputError."""

from pathlib import Path

import test_bingo_forms
import test_grid_forms
import test_rasters
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write

from gridlake import InputError
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading
from gridlake.spec.options import BINGO_FORMATS, GRID_FORMATS, BingoOptions, GridOptions, Limits
from gridlake.transforms.bingo.games import read_game
from gridlake.transforms.bingo.loader import read_masks

MANY = settings(max_examples=settings.default.max_examples * 50)
LIMITS = Limits(max_cells=100_000)
PIECES = [
    *'\n\n\r\t ,;|"#@.-AX019é\xa0\u0301\u2028',
    "```\n",
    "row,col,value",
    "nan",
    "1e999",
    "B I N G O",
]
SCRAPS = st.binary(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=30).map(
    lambda pieces: "".join(pieces).encode()
)


@st.composite
def spoilt(draw, samples):
    sample = draw(st.sampled_from(samples))
    data = sample.encode() if isinstance(sample, str) else sample
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        scrap = draw(SCRAPS)[: draw(st.sampled_from([1, 2, 30]))]
        data = data[:at] + scrap + data[at + draw(st.sampled_from([0, len(scrap), 5, 999])) :]
    return data


def reading(data):
    return Reading(write("input", data).absolute(), LIMITS)


def check_grid(data, **options):
    try:
        grid = read_grid(reading(data), Path(), GridOptions(**options))
    except InputError as error:
        assert error.cause
    else:
        codes = grid.codes(0, grid.height)
        assert codes.shape == (grid.height, grid.width)
        assert codes.max() < len(grid.values)


GRIDS = [content for _, content in test_grid_forms.SAME.values()]


@MANY
@given(
    SCRAPS | spoilt(GRIDS) | spoilt([test_rasters.HEADER + test_rasters.BODY]),
    st.fixed_dictionaries(
        {},
        optional={
            "input_format": st.sampled_from(GRID_FORMATS),
            "header": st.booleans(),
            "row_labels": st.booleans(),
        },
    )
    | st.sampled_from([{}, {"columns": "1,2,3"}, {"encoding": "utf-16"}]),
)
def test_grids(data, options):
    check_grid(data, **options)


def test_geotiffs():
    sample = Path(test_rasters.geotiff("map.tif", test_rasters.ARRAY, nodata=-9999)).read_bytes()
    settings(max_examples=settings.default.max_examples * 5)(
        given(spoilt([sample]))(lambda data: check_grid(data))
    )()


@MANY
@given(
    SCRAPS | spoilt(list(test_bingo_forms.SAME.values())),
    st.sampled_from(BINGO_FORMATS),
    st.sampled_from([{}, {}, {"blank": ""}, {"free": 0}, {"card": "3x3"}]),
)
def test_games(data, input_format, options):
    try:
        game = read_game(reading(data), Path(), BingoOptions(input_format=input_format, **options))
    except InputError as error:
        assert error.cause
    else:
        assert len(game.draws)
        assert len(game.values(0, game.boards)) == game.boards * game.height * game.width > 0


@given(SCRAPS | spoilt(["X.X\n.X.\n\nXXX\n...\n"]))
def test_masks(data):
    try:
        shapes = read_masks(write("masks", data), LIMITS)
    except InputError as error:
        assert error.file == "masks"
    else:
        assert all(set("".join(shape)) <= set("X.") for shape in shapes)
