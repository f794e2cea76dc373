"""Showing tables and their columns, for `gridlake tables` and the prompt."""

from collections.abc import Iterable

from gridlake.base.text import printable, show_table
from gridlake.spec.model import Model


def overview(tables: Iterable[Model]) -> None:
    """Print a line for each table, with its kind and grain."""
    rows = [(table.full_name, table.kind, table.grain) for table in tables]
    show_table(["table", "kind", "grain"], rows)


def describe(table: Model) -> None:
    """Print a table's grain, what it reads, and its columns."""
    print(printable(f"{table.full_name} ({table.kind}): {table.grain}"))
    if table.reads:
        print(printable(f"Reads {', '.join(table.reads)}."))
    rows = [
        (column.name, column.type, "key" if column.name in table.key else "", column.about)
        for column in table.columns
    ]
    show_table(["column", "type", "key", "meaning"], rows)
    print()
