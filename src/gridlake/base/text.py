"""Users' text stays text: in SQL, on a terminal, and in a spreadsheet that opens our CSV."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


_WIDEST_CELL = 200
_FEW_PATHS = 8  # up to this many, a plain list is quicker to bind
_EMOJI_JOINER = "\u200d"
# A lone @, - or + is no formula, nor is a signed number; and grids are full of both.
FORMULA = r"'*[=+\-@\t\r][\s\S]+"
SIGNED_NUMBER = r"[+-][0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?"


def literal(text: object) -> str:
    """Text as a SQL string, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    """A name in double quotes, as SQL takes it."""
    return '"' + name.replace('"', '""') + '"'


def path_list(paths: list[str]) -> str:
    """A SQL list of files. Below the folder that they share, their names hold no wildcard."""
    folder = os.path.commonpath([os.path.dirname(min(paths)), os.path.dirname(max(paths))]) + "/"
    names = [path.removeprefix(folder) for path in paths]
    # DuckDB takes every path as a pattern, so p[1] would read p1. But no pattern can match a name
    # with a backslash, and DuckDB then tries the path as it stands.
    if "\\" not in folder:
        folder = glob.escape(folder)
    if len(names) <= _FEW_PATHS:
        return f"[{', '.join(literal(folder + name) for name in names)}]"
    # One string is far quicker to parse and to store than thousands. No path holds two slashes.
    return (
        f"[{literal(folder)} || name for name in string_split({literal('//'.join(names))}, '//')]"
    )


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


def table_lines(names: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Lay out columns, numbers to the right; a lone row that is too wide goes down the page."""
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
    return [line.rstrip() for line in shown.get().splitlines()]


def show_table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("\n".join(table_lines(names, rows)))


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def tell(level: str, message: object) -> None:
    """Print a note, a warning or an error. Only an error may have several lines."""
    print(
        f"{level}: {printable(str(message), lines=level == 'error')}", file=sys.stderr, flush=True
    )


def first_of(errors: Sequence[object]) -> str | None:
    """The first error's message, with a count of the others. None if there is no error."""
    more = f" (and {len(errors) - 1:,} more)" if len(errors) > 1 else ""
    return f"{errors[0]}{more}" if errors else None


def guarded(texts: "pl.Expr") -> "pl.Expr":
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    import polars as pl  # slow to import, and only CSV needs it

    risky = texts.str.contains(f"^{FORMULA}$") & ~texts.str.contains(f"^{SIGNED_NUMBER}$")
    return pl.when(risky).then("'" + texts).otherwise(texts).name.keep()


def unguarded(text: str) -> str:
    """Take off the apostrophe that `guarded` puts before a formula."""
    return text[1:] if text.startswith("'") and re.fullmatch(FORMULA, text) else text
