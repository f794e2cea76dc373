"""Print docs/tables.md from the SQL files. `make docs` runs this."""

from gridlake import sql

print("""# Tables

Generated from [sql/](../sql) by `make docs`; `gridlake tables [TABLE]` prints the same.

Each table of a pipeline starts with `run_id`, `job` and `input`, and holds the current run of
every job and input. Keys are in bold. A *stored* table is Parquet that every run writes; a *view*
is computed when it is queried, at [these costs](performance.md#views).""")

for name, table in sql.all_tables().items():
    print(f"\n## {name}\n\n{table.kind.capitalize()}. {table.grain}\n")
    print("| Column | Type | Meaning |\n|---|---|---|")
    for column in table.columns:
        shown = f"**{column.name}**" if column.name in table.key else column.name
        print(f"| {shown} | {column.type} | {column.about} |")
