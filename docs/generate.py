"""Write the parts of the manual that follow from the SQL files. `make generate` runs this."""

from pathlib import Path

from gridlake.graph import builtin, lineage
from gridlake.graph.model import Model

DOCS = Path(__file__).parent
INTRODUCTION = """# Tables

Generated from [sql/](../sql) by `make generate`; `gridlake tables [TABLE]` prints the same.

Each table of a pipeline starts with `run_id`, `job` and `input`, and holds the current run of
every job and input. Keys are in bold. A *stored* table is Parquet that every run writes. A *view*
is computed when it is queried, at [these costs](performance.md#views), unless a run has stored it
with [`--store`](lake.md#stored-or-computed). An *optional* one is stored only by the runs whose
[options](landscape.md) call for it."""


def _kind(table: Model) -> str:
    return "Optional view" if table.optional and table.query else table.kind.capitalize()


def tables_page() -> str:
    lines = [INTRODUCTION]
    for table in lineage.in_listing_order(builtin.all_tables().values()):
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


def architecture_page() -> str:
    """The page as it is, with today's lineage in its Mermaid block."""
    before, start, rest = (DOCS / "architecture.md").read_text().partition("```mermaid\n")
    chart = lineage.mermaid(lineage.in_listing_order(builtin.all_tables().values()))
    return f"{before}{start}{chart}\n{rest[rest.index('```') :]}"


PAGES = {"tables.md": tables_page, "architecture.md": architecture_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page())
