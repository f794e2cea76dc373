"""Showing tables and users' text to people."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal

_WIDEST_CELL = 200


def printable(text: str, lines: bool = False) -> str:
    """Text with its control characters spelled out, so that none can steer the terminal."""
    return "".join(
        char if char.isprintable() or char in "\u200d\n"[: 1 + lines] else ascii(char)[1:-1]
        for char in text
    )


def _cell(value: object) -> str:
    text = printable("NULL" if value is None else str(value))
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def show_table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns, numbers to the right; a lone row that is too wide goes down the page."""
    body = list(rows)
    texts = [[_cell(value) for value in row] for row in (names, *body)]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    too_wide = sum(widths) + 2 * len(widths) > shutil.get_terminal_size().columns
    if len(body) == 1 and too_wide and sys.stdout.isatty():
        label = max(map(_width, texts[0]))
        for name, text in zip(*texts, strict=True):
            print(f"{name:<{label}}  {text}")
        return
    numeric = [
        any(isinstance(row[at], int | float | Decimal) for row in body) for at in range(len(names))
    ]
    for row in (texts[0], ["-" * width for width in widths], *texts[1:]):
        cells = []
        for text, width, right in zip(row, widths, numeric, strict=True):
            padding = " " * (width - _width(text))
            cells.append(padding + text if right else text + padding)
        print("  ".join(cells).rstrip())
