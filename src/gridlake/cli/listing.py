"""Showing people which tables there are."""

from collections.abc import Iterable

from gridlake.base.terminal import printable, show_table
from gridlake.spec.model import Model


def overview(tables: Iterable[Model]) -> None:
    rows = [(each.full_name, each.kind, each.grain) for each in tables]
    show_table(["table", "kind", "grain"], rows)


def describe(table: Model) -> None:
    print(printable(f"{table.full_name} ({table.kind}): {table.grain}"))
    if table.reads:
        print(printable(f"Reads {', '.join(table.reads)}."))
    rows = [
        (column.name, column.type, "key" if column.name in table.key else "", column.about)
        for column in table.columns
    ]
    show_table(["column", "type", "key", "meaning"], rows)
    print()
