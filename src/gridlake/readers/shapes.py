"""Checking, a chunk at a time, that all bingo boards have one shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridlake.errors import InputError
from gridlake.readers.boards import Rows
from gridlake.readers.fields import column_of
from gridlake.readers.layout import commonest

_CARDS = {16: "4x4", 24: "5x5", 25: "5x5", 27: "3x9", 36: "6x6"}  # 24 lacks its free cell


class Shapes:
    """The shape is that of `card`, or else the one that most of the first boards have."""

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
        for at in np.flatnonzero(is_misshapen)[:1]:
            cause = f"misshapen board: it has {heights[at]} row(s) where others have {self.height}"
            raise InputError(cause, int(lines[starts[at]]), 1)

    def add(self, rows: Rows) -> None:
        self.width = self.width or commonest(rows.counts[:99].tolist())
        if self.card:
            if self.width not in (self.card[1], math.prod(self.card)):
                cause = f"a line of {self.width} cells is no row and no whole card of --card"
                raise InputError(cause, int(rows.numbers[0]), 1)
            self.height = math.prod(self.card) // self.width
        for at in np.flatnonzero(rows.counts != self.width)[:1]:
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
        """Gives the boards' height."""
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
