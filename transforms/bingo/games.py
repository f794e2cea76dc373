"""Bingo files: the draws, then boards of one shape."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base import machine
from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.base.threads import in_threads
from gridlake.readers.builder import plain_number
from gridlake.readers.layout import commonest
from gridlake.readers.reading import Reading, Spool
from gridlake.readers.text import COMMENT, Chunk, Fields, Line, Text, column_of, split
from gridlake.spec.options import SEPARATORS, BingoOptions

# A board's cells are integers, among which these stand for the cells with no number.
FREE = -1
BLANK = -2

_SPECIAL = {
    **dict.fromkeys(("free", "free_space", "f", "*"), FREE),
    **dict.fromkeys(("-", ".", "_"), BLANK),
}
RULE = re.compile(r"(?=.*([-=]{3}|-\+|[─━═]))[-=+|:\s\u2500-\u257f]*")
_NOT_A_ROW = re.compile(
    rf'[\s,;"|]*+({COMMENT}.*|b\W*i\W*n\W*g\W*o|(board|card|ticket)\W*(no\.? *)?\d*:?)?[\s,;"|]*',
    re.I,
)
_ONLY_NUMBERS = re.compile(r" *\d[\d ]*")
_FREE_SPACE = re.compile(r"free[ -]?space", re.I)
_PIPES = re.compile("[│┃║]")
_FAST_DIGITS = 9
_CARDS = {16: "4x4", 24: "5x5", 25: "5x5", 27: "3x9", 36: "6x6"}  # 24 lacks its free cell


class Rows(NamedTuple):
    numbers: NDArray[Any]  # of each line that holds cells
    counts: NDArray[Any]  # the cells on each
    values: NDArray[Any]
    chunk: Chunk


def is_row(line: Line) -> bool:
    """False for blank lines, comments, rules, B I N G O headings and labels such as `Card 7`."""
    if _ONLY_NUMBERS.fullmatch(line.text):
        return True
    return not _NOT_A_ROW.fullmatch(_PIPES.sub("|", line.text)) and not RULE.fullmatch(line.text)


def separator_of(text: str) -> str:
    inner = _PIPES.sub("|", text.strip())
    return next((mark for mark in ";\t,|" if mark in inner), " ")


def trimmed(line: Line, separator: str, width: int | None = None) -> Line:
    """A line without its frame, and without the empty cells past `width` that pad it.

    A spreadsheet pads each line to the width of the widest.
    """
    text = _FREE_SPACE.sub("FREE_SPACE", line.text)
    if separator == "|":
        return Line(line.number, re.sub(r"^(\s*)\||\|\s*$", r"\1 ", _PIPES.sub("|", text)))
    bare = text.rstrip(f" \t{separator}")
    while bare.endswith(f'{separator}""'):
        bare = bare[:-2].rstrip(f" \t{separator}")
    if width is not None:
        bare += separator * (min(width - 1, text.count(separator)) - bare.count(separator))
    return Line(line.number, bare)


def integers(fields: Fields, special: dict[str, int], what: str) -> NDArray[np.int64]:
    """The fields as integers. Raises InputError for one that is none.

    `special` gives the meaning of words and numbers that stand for a free or blank cell.
    """
    distinct = fields.values.unique(maintain_order=True)
    text = distinct.str.strip_chars().str.to_lowercase()
    digits = text.str.extract(r"^(?:[bingo]-?|\+)?([0-9]+)(?:\.0*)?$")
    numbers = digits.cast(pl.Int64, strict=False)
    if special:
        spellings = numbers.cast(pl.String).fill_null(text)
        meanings = spellings.replace_strict(special, default=None, return_dtype=pl.Int64)
        numbers = meanings.fill_null(numbers)
    if numbers.has_nulls():
        at = numbers.is_null().arg_true()[0]
        if digits[at] is not None:
            cause = f"{quoted(distinct[at])} does not fit a 64-bit integer"
        elif text[at] or not special:
            cause = f"{quoted(distinct[at].strip())} is not a number from 0 up, as {what} must be"
        else:
            cause = 'the cell is empty; give --blank "" for a blank, or --free "" for a free cell'
        raise fields.error(cause, fields.values.index_of(distinct[at]) or 0)
    return fields.values.replace_strict(distinct, numbers, return_dtype=pl.Int64).to_numpy()


def _plain(chunk: Chunk) -> Rows | None:
    """Parse a chunk of nothing but digits, spaces and newlines."""
    codes = np.frombuffer(b" " * _FAST_DIGITS + chunk.data, np.uint8)
    digits = codes - np.uint8(48)
    is_digit, is_newline = digits < 10, codes == 10
    if not (is_digit | is_newline | (codes == 32)).all():
        return None
    # The value of the digits that end at each byte, one decimal place a pass.
    digits *= is_digit
    values, run = digits.copy(), is_digit.copy()
    for place in range(1, _FAST_DIGITS + 1):
        run[place:] &= is_digit[:-place]
        if not run.any():
            break
        if place == _FAST_DIGITS:
            return None
        values = values.astype(np.min_scalar_type(10 ** (place + 1) - 1), copy=False)
        values[place:] += (digits[:-place] * run[place:]).astype(values.dtype) * 10**place
    events = is_newline.copy()
    events[:-1] |= is_digit[:-1] > is_digit[1:]
    at = np.flatnonzero(events)
    ends_line = is_newline.take(at)
    counts = np.diff(np.flatnonzero(ends_line), prepend=-1) - 1
    filled = np.flatnonzero(counts)
    return Rows(filled + chunk.first, counts[filled], values.take(at)[~ends_line], chunk)


def _parse_rows(chunk: Chunk, separator: str, markers: dict[str, int], width: int | None) -> Rows:
    """`markers` are the user's own blank and free cells. With `width`, a row may end empty."""
    rows = _plain(chunk) if separator == " " and not any(map(str.isdigit, markers)) else None
    if rows is None:
        lines = [trimmed(line, separator, width) for line in chunk.lines() if is_row(line)]
        numbers = np.array([line.number for line in lines], np.int64)
        if not lines:
            return Rows(numbers, numbers, numbers, chunk)
        fields = Fields.of(lines, separator)
        rows = Rows(numbers, fields.counts, integers(fields, _SPECIAL | markers, "a cell"), chunk)
    narrow = np.min_scalar_type(-1 - int(rows.values.max(initial=0)))
    return rows._replace(values=rows.values.astype(narrow))


class Shapes:
    """Checks that all boards have one shape.

    The shape is that of `card`, or else the one that most of the first boards have.
    """

    def __init__(self, pitch: int, separator: str, card: Sequence[int] | None) -> None:
        self.pitch, self.separator, self.card = pitch, separator, card
        self.height = self.width = self.rows = 0  # of the lines, which may be whole cards
        self.open_board = np.empty(0, np.int64)  # the lines of the board that may go on

    def _check_heights(self, lines: NDArray[Any], starts: NDArray[Any]) -> None:
        heights = np.diff(starts)
        if len(heights) and not self.height:
            self.height = commonest(heights[:99].tolist())
        if self.card:  # whose rows may all be ruled off, and which need no line between them
            is_misshapen = (heights % self.height != 0) & (heights != 1)
        else:
            is_misshapen = heights != self.height
        if is_misshapen.any():
            at = is_misshapen.argmax()
            cause = f"misshapen board: it has {heights[at]} row(s) where others have {self.height}"
            raise InputError(cause, int(lines[starts[at]]), 1)

    def add(self, rows: Rows) -> None:
        self.width = self.width or commonest(rows.counts[:99].tolist())
        if self.card:
            if self.width not in (self.card[1], math.prod(self.card)):
                cause = f"a line of {self.width} cells is no row and no whole card of --card"
                raise InputError(cause, int(rows.numbers[0]), 1)
            self.height = math.prod(self.card) // self.width
        is_ragged = rows.counts != self.width
        if is_ragged.any():
            at = is_ragged.argmax()
            count = int(rows.counts[at])
            line = rows.chunk.lines()[rows.numbers[at] - rows.chunk.first]
            cause = f"misshapen board: this row has {count} cell(s) where others have {self.width}"
            column = column_of(line, self.separator, min(count, self.width))
            raise InputError(cause, line.number, column)
        lines = np.concatenate([self.open_board, rows.numbers])
        starts = np.flatnonzero(np.diff(lines, prepend=-self.pitch) > self.pitch)
        self._check_heights(lines, starts)
        self.open_board, self.rows = lines[starts[-1] :], self.rows + len(rows.numbers)

    def finish(self, first_line: int) -> int:
        """Check the last board, and return the boards' height."""
        self._check_heights(self.open_board, np.array([0, len(self.open_board)]))
        if self.rows % self.height:
            raise InputError("the last board lacks some rows", int(self.open_board[-1]), 1)
        if self.card:
            return self.card[0]
        shape = _CARDS.get(self.width)
        if shape and self.height in (1, self.rows) and self.height != self.width:
            cause = f"each line may be a whole card; if so, give --card {shape}. If not, give"
            raise InputError(f"{cause} --card {self.height}x{self.width}", first_line, 1)
        return self.height


_LABEL = re.compile(r'^\s*"?(draws?|drawn|calls?|called|numbers)( numbers)?"?\s*[:=,;\t]', re.I)
_CHECKED_CELLS = 1 << 22
_CALL = re.compile(r"\b([BINGO]) (?=\d)", re.I)


@dataclass(frozen=True)
class Game:
    draws: NDArray[np.int64]
    spool: Spool
    height: int

    @property
    def width(self) -> int:
        return self.spool.width

    @property
    def boards(self) -> int:
        return self.spool.height // self.height

    def values(self, start: int, stop: int) -> NDArray[Any]:
        """The cells of boards `start` to `stop`, counted from 0, in reading order."""
        return self.spool.rows(start * self.height, stop * self.height).ravel()


def _is_title(line: Line) -> bool:
    words = re.findall(r"[^\s,;\"]+", _LABEL.sub("", line.text))
    prose = sum(bool(re.search(r"[^\W\d_]{3}", word)) for word in words)
    numbers = sum(bool(re.fullmatch(r"[A-Za-z]?-?\d+", word)) for word in words)
    if (
        not words
        or line.text.strip().startswith("sep=")
        or set(line.text.strip()) in ({"="}, {"-"})
    ):
        return True
    listed = re.match(r"\s*\d+\s*[,;]|(.*?[,;]\s*\d){2}", line.text[:200])
    return prose > 0 and numbers <= prose + 1 and not listed


def _paragraphs(lines: list[Line], pitch: int = 1) -> list[list[Line]]:
    paragraphs: list[list[Line]] = []
    for line in lines:
        if not paragraphs or line.number - paragraphs[-1][-1].number > pitch:
            paragraphs.append([])
        paragraphs[-1].append(line)
    return paragraphs


def _pitch(sample: list[Line], rows: list[Line]) -> int:
    """2 if the file is double-spaced: no two lines touch, and some stand further apart."""
    gaps = {b.number - a.number for a, b in pairwise(rows)}
    touching = any(b.number - a.number == 1 for a, b in pairwise(sample))
    return 2 if not touching and 2 in gaps and max(gaps) > 2 else 1


def _count(line: Line) -> int:
    separator = separator_of(line.text)
    return len(split(trimmed(line, separator), separator))


def _draw_lines(paragraphs: list[list[Line]], card_cells: int | None) -> list[Line]:
    """The draws are the first line, and those after it that can only be more of them."""
    (first, *rest), later = paragraphs[0], paragraphs[1:]
    if not rest:
        return [first]
    counts = [_count(line) for line in rest]
    board = [_count(line) for line in later[0]] if later else [len(rest)] * len(rest)
    is_card_a_line = not later and set(counts) == {card_cells}
    if is_card_a_line or (counts == board and (later or _count(first) != counts[0])):
        return [first]  # the first board follows with no blank line
    if later:
        separator, board_separator = (separator_of(line.text) for line in (first, later[0][0]))
        wrapped = all(separator_of(line.text) == separator or _count(line) == 1 for line in rest)
        unlike_a_board = separator != board_separator or _count(first) == 1 != board[0]
        if wrapped and (
            unlike_a_board or min(_count(first), *counts[:-1], counts[0]) > 2 * board[0]
        ):
            return [first, *rest]
    raise InputError(
        "the file must start with the draws, and a blank line must follow them", rest[0].number, 1
    )


def _draws(lines: list[Line]) -> NDArray[np.int64]:
    if len(lines) == 1 and re.fullmatch(r"[0-9]{1,18}(,[0-9]{1,18})*", lines[0].text):
        return np.array(lines[0].text.split(","), np.int64)
    draws = []
    for line in lines:
        bare = _CALL.sub(r"\1-", _LABEL.sub(lambda label: " " * len(label[0]), line.text))
        if re.fullmatch(r'\s*"[^"]*"[\s,;]*', bare):  # all in one spreadsheet cell
            bare = bare.replace('"', " ")
        separator = separator_of(bare.rstrip(" \t,;"))
        fields = Fields.of([trimmed(Line(line.number, bare.rstrip(" \t,;")), separator)], separator)
        draws.append(integers(fields, {}, "a draw"))
    return np.concatenate(draws)


def _refuse_gaps_as_blanks(board: list[Line]) -> None:
    """A ticket that shows its blanks by spacing alone would be read with its columns shifted."""
    texts = [trimmed(line, " ").text for line in board]
    spans = [[match.span() for match in re.finditer(r"\S+", text)] for text in texts]
    for line, line_spans in zip(board, spans, strict=True):
        for (_, end), (start, _) in pairwise(line_spans):
            under = (s for row in spans for s in row if end < s[0] and s[1] < start)
            if start - end > 3 and next(under, None):
                cause = "this gap lines up with a number in another row; write - for a blank"
                raise InputError(cause, line.number, end + 2)


def _refuse_rules_between_rows(sample: list[Line]) -> None:
    for above, rule, below in zip(sample, sample[1:], sample[2:], strict=False):
        is_rule = not is_row(rule) and RULE.fullmatch(rule.text)
        if is_rule and below.number - above.number == 2 and is_row(above) and is_row(below):
            cause = "this rule may part two rows or two cards; give their shape, as in --card 5x5"
            raise InputError(cause, rule.number, 1)


def _refuse_zero_for_no_number(game: Game, line: int) -> None:
    """An undrawn 0 gives itself away if it alone is repeated on cards, or is at every centre."""
    size, step = game.height * game.width, max(1, _CHECKED_CELLS // (game.height * game.width))
    at_every_centre = size > 1 and size % 2 == 1
    zero_repeats = others_repeat = False
    for start in range(0, game.boards, step):
        cards = game.values(start, min(start + step, game.boards)).reshape(-1, size)
        at_every_centre &= not cards[:, size // 2].any()
        in_order = np.sort(cards, axis=1)
        repeated = in_order[:, 1:][in_order[:, 1:] == in_order[:, :-1]]
        zero_repeats |= bool((repeated == 0).any())
        others_repeat |= bool((repeated > 0).any())
    if zero_repeats and not others_repeat:
        cause = "0 is never drawn, and is repeated on a card; for a blank, give --blank 0"
        raise InputError(f"{cause}. If 0 is a number, give --blank -", line)
    if at_every_centre:
        cause = "0 is never drawn, and is at every card's centre; for a free cell, give --free 0"
        raise InputError(f"{cause}. If 0 is a number, give --free FREE", line)


def _filled_width(draws: Line | None, rows: list[Line], separator: str) -> int:
    """The cells of a row whose last ones may be empty, unless a spreadsheet has padded it."""
    saved = commonest(line.text.count(separator) + 1 for line in rows)
    is_padded = draws is not None and saved == draws.text.count(separator) + 1
    return max(map(_count, rows)) if is_padded else saved


def _lines(text: Text) -> list[Line]:
    """Those of the sample that hold numbers, without any title above them."""
    lines = [line for line in text.sample if is_row(line)]
    while len(lines) > 1 and _is_title(lines[0]):
        text.note_skipped([lines.pop(0)])
    return lines


def read_game(reading: Reading, scratch: Path, options: BingoOptions) -> Game:
    text = Text(reading, options.encoding, sample_lines=1000)
    if not (lines := _lines(text)):
        raise InputError("there are no draws", text.sample[0].number, 1)
    pitch, card = _pitch(text.sample, lines), options.card
    draw_lines = _draw_lines(_paragraphs(lines, pitch), card[0] * card[1] if card else None)
    draws = _draws(draw_lines)
    if not (rows := lines[len(draw_lines) :]):
        cause = "no board follows the draws; if the cards are in another file, give --cards"
        raise InputError(cause, draw_lines[-1].number + 1, 1)
    return _read_boards(text, rows, pitch, draws, draw_lines[0], scratch, options)


def read_draws(reading: Reading, options: BingoOptions) -> NDArray[np.int64]:
    """Read a file of nothing but draws: on one line, on several, or one to a line."""
    text = Text(reading, options.encoding)
    if not (start := _lines(text)):
        raise InputError("there are no draws", text.sample[0].number, 1)
    chunks = text.chunks_from(start[0].number)
    lines = [line for chunk in chunks for line in chunk.lines() if is_row(line)]
    separator = separator_of(lines[0].text)
    for above, line in pairwise(lines):
        is_apart = line.number - above.number > 1
        if _count(line) > 1 and (is_apart or separator_of(line.text) != separator):
            raise InputError("with --cards, an input holds only the draws", line.number, 1)
    return _draws(lines)


def read_cards(
    reading: Reading, draws: NDArray[np.int64], scratch: Path, options: BingoOptions
) -> Game:
    """Read a file of nothing but boards."""
    text = Text(reading, options.encoding, sample_lines=1000)
    if not (rows := _lines(text)):
        raise InputError("there are no cards", text.sample[0].number, 1)
    return _read_boards(text, rows, _pitch(text.sample, rows), draws, None, scratch, options)


def _read_boards(
    text: Text,
    rows: list[Line],
    pitch: int,
    draws: NDArray[np.int64],
    draw_line: Line | None,
    scratch: Path,
    options: BingoOptions,
) -> Game:
    """`rows` are the boards' lines in the sample, and `draw_line` is the first of the draws."""
    reading, card = text.reading, options.card
    guess = max(";\t,| ", key=[separator_of(line.text) for line in rows[:9]].count)
    separator = SEPARATORS.get(options.input_format, guess)
    reading.form["format"] = next(name for name, mark in SEPARATORS.items() if mark == separator)
    if separator == " ":
        _refuse_gaps_as_blanks(_paragraphs(rows, pitch)[0][:9])
    if not card:
        _refuse_rules_between_rows(text.sample[text.sample.index(rows[0]) :])
    given = ((options.blank, BLANK), (options.free, FREE))
    markers = {plain_number(value.lower()): kind for value, kind in given if value is not None}
    width = None
    if "" in markers and separator != " ":
        width = _filled_width(draw_line, rows, separator)
        if card and width < card[0] * card[1]:
            width = card[1] if width <= card[1] else card[0] * card[1]

    shapes, spool = Shapes(pitch, separator, card), Spool(scratch / "boards", reading.limits)
    parse = partial(_parse_rows, separator=separator, markers=markers, width=width)
    has_zero = False
    for parsed in in_threads(parse, text.chunks_from(rows[0].number), min(machine.cores(), 4)):
        if len(parsed.numbers):
            shapes.add(parsed)
            has_zero = has_zero or (not markers and 0 not in draws and not parsed.values.all())
            spool.append(parsed.values.reshape(-1, card[1] if card else shapes.width))
    game = Game(draws, spool, shapes.finish(rows[0].number))
    if has_zero:
        _refuse_zero_for_no_number(game, rows[0].number)
    return game
