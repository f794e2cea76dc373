"""Showing tables and users' text to people."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal

_WIDEST_CELL = 200
_EMOJI_JOINER = "\u200d"


def printable(text: str, lines: bool = False) -> str:
    """Text with its control characters spelled out, so that none can steer the terminal."""
    allowed = {_EMOJI_JOINER, "\n"} if lines else {_EMOJI_JOINER}
    return "".join(
        char if char.isprintable() or char in allowed else ascii(char)[1:-1] for char in text
    )


def quoted(text: str) -> str:
    """A user's text, safe and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _cell(value: object) -> str:
    text = printable("NULL" if value is None else str(value))
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def show_table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns, numbers to the right; a lone row that is too wide goes down the page."""
    from rich import box  # slow to import, and `--json` needs none of it
    from rich.console import Console
    from rich.table import Table

    # No cell is wrapped or cut to fit the terminal, and none is taken for markup.
    console = Console(width=sys.maxsize, markup=False, emoji=False, highlight=False)
    body = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, name in enumerate(names):
        is_numeric = any(isinstance(row[at], int | float | Decimal) for row in body)
        table.add_column(_cell(name), justify="right" if is_numeric else "left", no_wrap=True)
    if body:  # as one row of tall cells, which Rich lays out several times faster than many rows
        table.add_row(*("\n".join(map(_cell, column)) for column in zip(*body, strict=True)))
    is_lone_row = len(body) == 1 and sys.stdout.isatty()
    if is_lone_row and console.measure(table).maximum > shutil.get_terminal_size().columns:
        table = Table.grid(padding=(0, 2))
        for name, value in zip(names, body[0], strict=True):
            table.add_row(_cell(name), _cell(value))
    with console.capture() as shown:
        console.print(table)
    print("\n".join(line.rstrip() for line in shown.get().splitlines()))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
