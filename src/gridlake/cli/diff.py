"""The work of `gridlake diff`: saving a table's two states, and showing how they differ."""

import sys
import tempfile
from pathlib import Path

from gridlake.base.connection import Relation, new_connection, querying
from gridlake.base.errors import QueryError, UsageError
from gridlake.base.progress import showing_progress
from gridlake.base.text import counted, literal, printable, show_table, tell
from gridlake.cli.session import Session
from gridlake.lake import result_files
from gridlake.lake.comparing import CHANGES, Comparison
from gridlake.spec import lineage
from gridlake.spec.model import LAKE_SCHEMA, Model

_FIRST_ROWS = 10
_RETYPED = "columns of another type"


def _full_name(name: str, sides: list[Session]) -> str:
    known = sides[0].snapshot.tables() | sides[1].snapshot.tables()
    for side in sides:
        for full_name, entry in side.snapshot.models.items():
            if entry.error and name in (full_name, entry.source.name):
                raise QueryError(f"{full_name} has failed in {side.lake.root}: {entry.error}")
    found = [each.full_name for each in lineage.named(known, [name])]
    if len(found) > 1:
        raise UsageError(f"{name!r} stands for several tables; choose from {', '.join(found)}")
    return found[0]


def _names_runs(table: Model) -> bool:
    """Whether its run_id stands for a job and an input. In `runs` it is the run itself."""
    return "run_id" in map(str.lower, table.names) and table.full_name != "runs"


def _key(table: Model) -> list[str]:
    key = [name.lower() for name in table.key]
    if _names_runs(table) and "run_id" in key:
        key = ["job", "input", *(name for name in key if name not in ("run_id", "job", "input"))]
    return key


def _shared_runs(table: Model, sides: list[Session]) -> set[str]:
    """A run never changes, so one that both states have need not be read."""
    before, after = (side.snapshot for side in sides)
    definitions = [each.pipelines.get(table.schema) for each in (before, after)]
    if None in definitions or len({each.fingerprint for each in definitions if each}) > 1:
        return set()
    return {run.run_id for run in before.current} & {run.run_id for run in after.current}


def _query(table: Model, side: Session, shared: set[str]) -> str:
    rows = f"from {table.sql_name} as own"
    if shared:
        runs = (run.run_id for run in side.snapshot.current if run.pipeline == table.schema)
        own = [literal(run_id) for run_id in runs if run_id not in shared]
        rows += f" where run_id in ({', '.join(own) or 'null'})"
    if not _names_runs(table):
        return rows
    lacking = [name for name in ("job", "input") if name not in map(str.lower, table.names)]
    if lacking:  # only a model can lack them
        rows += f" left join {LAKE_SCHEMA}.runs on runs.run_id = own.run_id::varchar"
    columns = [*(f"runs.{name}" for name in lacking), "own.* exclude (run_id)"]
    return f"select {', '.join(columns if len(table.names) > 1 else columns[:-1])} {rows}"


def _save(side: Session, query: str, name: str, path: Path) -> None:
    def write(rows: Relation) -> None:
        result_files.write_parquet(rows, path)

    with querying(side.connection), showing_progress(name, side.connection) as progress:
        side.router.answer(side.snapshot, query, write, progress)


def _changed_types(before: Model | None, after: Model | None) -> list[str]:
    """Each column whose type differs between a table's two states, in words."""
    if not (before and after):
        return []
    earlier = {column.name.lower(): column.type for column in before.columns}
    return [
        f"{column.name} ({earlier[column.name.lower()]} -> {column.type})"
        for column in after.columns
        if earlier.get(column.name.lower(), column.type) != column.type
    ]


def _show(comparison: Comparison, name: str, counts: dict[str, int], retyped: list[str]) -> None:
    print(printable(f"{name}: {', '.join(f'{counts[each]:,} {each}' for each in CHANGES)}"))
    names = comparison.names
    changed = comparison.changed_columns().items()
    for title, columns in {
        "new columns": [names[at] for at in comparison.new],
        "columns that have gone": [names[at] for at in comparison.gone],
        _RETYPED: retyped,
        "columns that changed": [f"{names[at]} ({counted(rows, 'row')})" for at, rows in changed],
    }.items():
        if columns:
            print(printable(f"{title}: {', '.join(columns)}"))
    for change in (each for each in CHANGES if counts[each]):
        rows = comparison.for_people(change).limit(_FIRST_ROWS)
        print(
            f"\n{change}" + (f", the first {_FIRST_ROWS}" if counts[change] > _FIRST_ROWS else "")
        )
        show_table(rows.columns, rows.fetchall())


def show_differences(name: str, before: Session, after: Session, as_json: bool) -> bool:
    """Gives whether there are any."""
    sides = [before, after]
    name = _full_name(name, sides)
    tables = [side.snapshot.tables().get(name) for side in sides]
    latest = tables[1] or tables[0]
    assert latest
    shared, retyped = _shared_runs(latest, sides), _changed_types(*tables)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{state}.parquet") for state in ("before", "after")]
        for side, other, table, path in zip(sides, sides[::-1], tables, paths, strict=True):
            if table:
                _save(side, _query(table, side, shared), name, path)
            else:  # it is new, or has gone
                _save(other, f"{_query(latest, other, set())} limit 0", name, path)
        for side in sides:
            side.connection.close()  # for the memory that it holds
        with new_connection(after.memory) as connection, querying(connection):
            connection.execute("set preserve_insertion_order = false")
            with showing_progress(name, connection):
                comparison = Comparison.of(connection, paths[0], paths[1], _key(latest))
            counts = {change: comparison.count(change) for change in CHANGES}
            if as_json:
                if retyped:
                    tell("note", f"{_RETYPED}: {', '.join(retyped)}")
                for change in CHANGES:
                    sys.stdout.writelines(result_files.json_lines(comparison.records(change)))
            else:
                _show(comparison, name, counts, retyped)
    return any(counts.values()) or bool(comparison.new or comparison.gone or retyped)
