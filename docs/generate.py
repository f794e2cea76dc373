"""Write tables.md, which follows from the SQL files. `make generate` runs this."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from gridlake.spec import builtin, lineage
from gridlake.spec.model import Model

PAGE = Path(__file__).with_name("tables.md")
INTRODUCTION = """# Tables

Generated from [sql/](../sql) by `make generate`.

Each table of a pipeline starts with `run_id`, `job` and `input`, and holds the current run of
every job and input. Keys are in bold. A *stored* table is Parquet that every run writes. A *view*
is computed when it is queried, at [these costs](performance.md#queries), unless a run has stored it
with [`--store`](lake.md#stored-or-computed). An *optional* one is stored only by the runs whose
[options](landscape.md) call for it. `gridlake tables TABLE` names the tables that one reads, and
Outside a project, `gridlake tables --graph` draws them all."""


def _kind(table: Model) -> str:
    return "Optional view" if table.optional and table.query else table.kind.capitalize()


def _columns(table: Model) -> Iterator[str]:
    """Neighbours of one type that need no explanation share a line."""
    for (kind, about), alike in groupby(table.own_columns, lambda each: (each.type, each.about)):
        names = (f"**{each.name}**" if each.name in table.key else each.name for each in alike)
        yield f"- {', '.join(names)} (*{kind}*)" + (f": {about}" if about else "")


def tables_page() -> str:
    tables = lineage.in_listing_order(
        builtin.tables_by_full_name(builtin.pipelines().values()).values()
    )
    lines = [INTRODUCTION]
    for table in tables:
        lines += ["", f"## {table.full_name}", "", f"{_kind(table)}. {table.grain}", ""]
        lines += _columns(table)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(tables_page())
