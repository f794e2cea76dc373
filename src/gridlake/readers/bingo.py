"""Bingo files: the draws, then boards of one shape."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridlake import machine
from gridlake.errors import InputError
from gridlake.options.pipelines import SEPARATORS
from gridlake.options.settings import Limits
from gridlake.readers import boards, source, text
from gridlake.readers.boards import Rows, is_row, separator_of, trimmed
from gridlake.readers.fields import Fields, column_of, split
from gridlake.readers.layout import commonest, skipped_notes
from gridlake.readers.source import Source
from gridlake.readers.spool import Spool
from gridlake.readers.text import Line
from gridlake.threads import in_threads

_LABEL = re.compile(r'^\s*"?(draws?|drawn|calls?|called|numbers)( numbers)?"?\s*[:=,;\t]', re.I)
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
    found: list[list[Line]] = []
    for line in lines:
        if not found or line.number - found[-1][-1].number > pitch:
            found.append([])
        found[-1].append(line)
    return found


def _pitch(sample: list[Line], rows: list[Line]) -> int:
    """2 if the file is double-spaced: no two lines touch, and some stand further apart."""
    gaps = {b.number - a.number for a, b in pairwise(rows)}
    touching = any(b.number - a.number == 1 for a, b in pairwise(sample))
    return 2 if not touching and 2 in gaps and max(gaps) > 2 else 1


def _count(line: Line) -> int:
    separator = separator_of(line.text)
    return len(split(trimmed(line, separator), separator))


def _draw_lines(paragraphs: list[list[Line]]) -> list[Line]:
    """The draws are the first line, and those after it that can only be more of them."""
    (first, *rest), later = paragraphs[0], paragraphs[1:]
    if not rest:
        return [first]
    counts = [_count(line) for line in rest]
    board = [_count(line) for line in later[0]] if later else [len(rest)] * len(rest)
    if counts == board and (later or _count(first) != counts[0]):
        return [first]  # the first board follows with no blank line
    if later:
        own, boards_own = (separator_of(line.text) for line in (first, later[0][0]))
        wrapped = all(separator_of(line.text) == own or _count(line) == 1 for line in rest)
        unlike_a_board = own != boards_own or _count(first) == 1 != board[0]
        if wrapped and (
            unlike_a_board or min(_count(first), *counts[:-1], counts[0]) > 2 * board[0]
        ):
            return [first, *rest]
    raise InputError(
        "the file must start with the draws, and a blank line must follow them", rest[0].number, 1
    )


def _draws(lines: list[Line]) -> NDArray[np.int64]:
    found = []
    for line in lines:
        bare = _CALL.sub(r"\1-", _LABEL.sub(lambda label: " " * len(label[0]), line.text))
        if re.fullmatch(r'\s*"[^"]*"[\s,;]*', bare):  # all in one spreadsheet cell
            bare = bare.replace('"', " ")
        separator = separator_of(bare.rstrip(" \t,;"))
        fields = Fields.of([trimmed(Line(line.number, bare.rstrip(" \t,;")), separator)], separator)
        found.append(boards.integers(fields, {}, "a draw"))
    return np.concatenate(found)


def _refuse_gaps_as_blanks(board: list[Line]) -> None:
    """A ticket that shows its blanks by spacing alone would be read with its columns shifted."""
    spans = [[found.span() for found in re.finditer(r"\S+", line.text)] for line in board]
    for line, own in zip(board, spans, strict=True):
        for (_, end), (start, _) in pairwise(own):
            under = (s for row in spans for s in row if end < s[0] and s[1] < start)
            if start - end > 3 and next(under, None):
                cause = "this gap lines up with a number in another row; write - for a blank"
                raise InputError(cause, line.number, end + 2)


class _Shapes:
    """Checks, a chunk at a time, that all boards have the shape that most of the first have."""

    def __init__(self, pitch: int, separator: str) -> None:
        self.pitch, self.separator = pitch, separator
        self.height = self.width = 0
        self.open_board = np.empty(0, np.int64)  # the lines of the board that may go on

    def _check_heights(self, lines: NDArray[Any], starts: NDArray[Any]) -> None:
        heights = np.diff(starts)
        if len(heights) and not self.height:
            self.height = commonest(heights[:99].tolist())
        for at in np.flatnonzero(heights != self.height)[:1]:
            cause = f"misshapen board: it has {heights[at]} row(s) where others have {self.height}"
            raise InputError(cause, int(lines[starts[at]]), 1)

    def add(self, rows: Rows) -> None:
        self.width = self.width or commonest(rows.counts[:99].tolist())
        for at in np.flatnonzero(rows.counts != self.width)[:1]:
            count, line = (
                int(rows.counts[at]),
                rows.chunk.lines()[rows.numbers[at] - rows.chunk.first],
            )
            cause = f"misshapen board: this row has {count} cell(s) where others have {self.width}"
            column = column_of(line, self.separator, min(count, self.width))
            raise InputError(cause, line.number, column)
        lines = np.concatenate([self.open_board, rows.numbers])
        starts = np.flatnonzero(np.diff(lines, prepend=-self.pitch) > self.pitch)
        self._check_heights(lines, starts)
        self.open_board = lines[starts[-1] :]

    def finish(self) -> None:
        self._check_heights(self.open_board, np.array([0, len(self.open_board)]))


def _spool_boards(parsed: Iterator[Rows], shapes: _Shapes, spool: Spool) -> None:
    for rows in parsed:
        if len(rows.numbers):
            shapes.add(rows)
            spool.append(rows.values.reshape(-1, shapes.width))
    shapes.finish()


def read_game(
    given: Source, scratch: Path, input_format: str, limits: Limits
) -> tuple[Game, dict[str, Any], list[str]]:
    """The game, the form it was found in, and notes on what was left out."""
    form: dict[str, Any] = {"gzip": True} if source.is_gzip(given.path) else {}
    sample, chunks = text.peek(text.chunks(source.blocks(given.path, limits), limits, form), 1000)
    sample, fenced = text.unfenced(sample)
    lines = [line for line in sample if is_row(line)]
    titles = []
    while len(lines) > 1 and _is_title(lines[0]):
        titles.append(lines.pop(0))
    if not lines:
        raise InputError("there are no draws", sample[0].number, 1)

    pitch = _pitch(sample, lines)
    draw_lines = _draw_lines(_paragraphs(lines, pitch))
    draws = _draws(draw_lines)
    if not (rows := lines[len(draw_lines) :]):
        raise InputError("no board follows the draws", draw_lines[-1].number + 1, 1)
    guess = max(";\t, ", key=[separator_of(line.text) for line in rows[:9]].count)
    separator = SEPARATORS.get(input_format, guess)
    form["format"] = next(name for name, each in SEPARATORS.items() if each == separator)
    if separator == " ":
        _refuse_gaps_as_blanks(_paragraphs(rows, pitch)[0][:9])

    shapes, spool = _Shapes(pitch, separator), Spool(scratch / "boards", limits)
    body = text.starting_at(chunks, rows[0].number, fenced)
    parse = partial(boards.parse, separator=separator)
    _spool_boards(in_threads(parse, body, min(machine.cores(), 4)), shapes, spool)
    return Game(draws, spool, shapes.height), form, skipped_notes(titles)
