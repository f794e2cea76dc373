"""Write tables.md, which follows from the SQL files. `make generate` runs this."""

from pathlib import Path

from gridlake.spec import builtin, lineage
from gridlake.spec.model import Model

PAGE = Path(__file__).with_name("tables.md")
INTRODUCTION = """# Tables

Generated from [sql/](../sql) by `make generate`; `gridlake tables [TABLE]` prints the same.

Each table of a pipeline starts with `run_id`, `job` and `input`, and holds the current run of
every job and input. Keys are in bold. A *stored* table is Parquet that every run writes. A *view*
is computed when it is queried, at [these costs](performance.md#views), unless a run has stored it
with [`--store`](lake.md#stored-or-computed). An *optional* one is stored only by the runs whose
[options](landscape.md) call for it.

The chart is `gridlake tables --graph`. Cylinders are stored."""


def _kind(table: Model) -> str:
    return "Optional view" if table.optional and table.query else table.kind.capitalize()


def tables_page() -> str:
    tables = lineage.in_listing_order(builtin.with_tables_of(builtin.pipelines().values()).values())
    lines = [INTRODUCTION, "", "```mermaid", lineage.mermaid(tables), "```"]
    for table in tables:
        reads = f" Reads {', '.join(table.reads)}." if table.reads else ""
        lines += [
            "",
            f"## {table.full_name}",
            "",
            f"{_kind(table)}. {table.grain}{reads}",
        ]
        lines += ["", "| Column | Type | Meaning |", "|---|---|---|"]
        for column in table.own_columns:
            name = f"**{column.name}**" if column.name in table.key else column.name
            lines.append(f"| {name} | {column.type} | {column.about} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(tables_page())
