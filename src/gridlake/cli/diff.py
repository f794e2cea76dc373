"""The work of `gridlake diff`: choosing what to compare, and showing how it differs."""

import json
import shlex
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gridlake.base import machine
from gridlake.base.connection import Connection, new_connection
from gridlake.base.errors import QueryError, UsageError
from gridlake.base.text import counted, printable, show_table, tell
from gridlake.lake import result_files
from gridlake.lake.comparing import CHANGES, Comparison
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import CONFIG_NAME, Lake
from gridlake.project import config, differences, lake_states
from gridlake.project.definition import Project
from gridlake.project.differences import Difference, SavedTable, TableSaver
from gridlake.spec import lineage
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA

_FIRST_ROWS = 10
_RETYPED = "columns of another type"


@dataclass(frozen=True)
class Request:
    """The command's flags."""

    lake: str | None
    as_of: str | None
    against: str | None
    memory: int | None
    as_json: bool

    @cached_property
    def lakes(self) -> tuple[Lake, Lake]:
        """The lake of the earlier state, and the lake of the later one."""
        return Lake.open(self.lake), Lake.open(self.against or self.lake)

    @cached_property
    def config(self) -> Path:
        return Path(CONFIG_NAME).absolute()

    def project_jobs(self) -> set[str]:
        """The keys of the jobs that ./gridlake.toml has run in either lake."""
        if not self.config.is_file():
            return set()
        return {key for lake in self.lakes for key in lake_states.declared_jobs(lake, self.config)}

    def command_for(self, table: str) -> str:
        """The command that shows the rows of one table."""
        words = ["gridlake", "diff", table]
        flags = {"--as-of": self.as_of, "--against": self.against, "--lake": self.lake}
        for flag, value in flags.items():
            if value:
                words += [flag, value]
        return shlex.join(words)


@contextmanager
def _saver(
    request: Request, jobs: Collection[str], scratch: str, ignores_history: bool
) -> Iterator[TableSaver]:
    """Open both states, with only some of the project's jobs or else whole.

    They are closed before anything is compared, for the memory that they hold.
    """
    memory, path = machine.memory_for_data(request.memory), request.config if jobs else None
    with (
        lake_states.open_state(request.lakes[0], request.as_of, memory, path, jobs) as before,
        lake_states.open_state(request.lakes[1], None, memory, path, jobs) as after,
    ):
        yield TableSaver((before, after), Path(scratch), ignores_history)


def _connection_for_comparing(request: Request) -> Connection:
    return new_connection(machine.memory_for_data(request.memory), preserve_insertion_order=False)


def _counts(difference: Difference) -> str:
    return ", ".join(f"{count:,} {change}" for change, count in difference.rows.items())


def _retyped(difference: Difference) -> list[str]:
    return [f"{name} ({old} -> {new})" for name, old, new in difference.retyped_columns]


def _about_columns(difference: Difference) -> list[str]:
    titles = {
        "new columns": difference.new_columns,
        "columns that have gone": difference.gone_columns,
        _RETYPED: _retyped(difference),
    }
    return [f"{title}: {', '.join(columns)}" for title, columns in titles.items() if columns]


def _show_rows(difference: Difference, comparison: Comparison) -> None:
    lines = [f"{difference.table}: {_counts(difference)}", *_about_columns(difference)]
    changed = [
        f"{comparison.names[place]} ({counted(rows, 'row')})"
        for place, rows in comparison.changed_columns().items()
    ]
    if changed:
        lines.append(f"columns that changed: {', '.join(changed)}")
    print("\n".join(map(printable, lines)))
    for change, count in difference.rows.items():
        if count:
            rows = comparison.for_display(change).limit(_FIRST_ROWS)
            print(f"\n{change}" + (f", the first {_FIRST_ROWS}" if count > _FIRST_ROWS else ""))
            show_table(rows.columns, rows.fetchall())


def _full_name(name: str, snapshots: Sequence[Snapshot]) -> str:
    differences.require_working(name, snapshots)
    known = snapshots[0].tables() | snapshots[1].tables()
    names = [table.full_name for table in lineage.tables_named(known, [name])]
    if len(names) > 1:
        raise UsageError(f"{name!r} stands for several tables; choose from {', '.join(names)}")
    return names[0]


def _jobs_for_table(name: str, request: Request) -> set[str]:
    """The project's jobs, if a table of the project is compared between two of its lakes.

    Otherwise there are none, and all runs count, as they do in `gridlake sql`.
    """
    jobs = request.project_jobs() if request.against else set()
    if not all(lake_states.owner_of_jobs(lake, request.config, jobs) for lake in request.lakes):
        return set()
    schemas = {LAKE_SCHEMA, PROJECT_SCHEMA, *(key.partition("/")[0] for key in jobs)}
    snapshots = [Snapshot.of(lake) for lake in request.lakes]
    tables = snapshots[0].tables() | snapshots[1].tables()
    # A one-off run of an edited pipeline may hide a table that the project's definition has.
    is_hidden = not any(name in (table.full_name, table.name) for table in tables.values())
    if is_hidden or tables[_full_name(name, snapshots)].schema in schemas:
        return jobs
    return set()


def show_table_differences(name: str, request: Request) -> bool:
    """Show the rows of one table that differ. Gives whether anything does."""
    jobs = _jobs_for_table(name, request)
    with tempfile.TemporaryDirectory() as scratch:
        with _saver(request, jobs, scratch, ignores_history=bool(jobs)) as saver:
            saved = saver.save(_full_name(name, [state.snapshot for state in saver.states]))
        with (
            _connection_for_comparing(request) as connection,
            saved.compared(connection) as (difference, comparison),
        ):
            if request.as_json:
                if difference.retyped_columns:
                    tell("note", f"{_RETYPED}: {', '.join(_retyped(difference))}")
                for change in CHANGES:
                    sys.stdout.writelines(result_files.json_lines(comparison.records(change)))
            else:
                _show_rows(difference, comparison)
    return difference.has_changes


def _line(difference: Difference) -> str:
    if difference.error:
        cause = difference.error.splitlines()[0]
        return cause if cause.startswith(difference.table) else f"{difference.table}: {cause}"
    if difference.change == "changed":
        return (
            f"{difference.table}: {'; '.join([_counts(difference), *_about_columns(difference)])}"
        )
    rows = counted(sum(difference.rows.values()), "row")
    return f"{difference.table}: {difference.change}, with {rows}"


def _as_record(difference: Difference) -> dict[str, object]:
    return {
        "table": difference.table,
        "change": difference.change,
        **{change: difference.rows.get(change) for change in CHANGES},
        "new_columns": difference.new_columns,
        "gone_columns": difference.gone_columns,
        "retyped_columns": [
            {"name": name, "before": old, "after": new}
            for name, old, new in difference.retyped_columns
        ],
        "error": difference.error,
    }


def _compare_project(request: Request) -> tuple[list[Difference], list[Difference]]:
    """Compare each of the project's tables. One that cannot be read spoils no other.

    Also gives the jobs that are in trouble.
    """
    jobs = request.project_jobs()
    project = config.load(request.config, alerting=False) if jobs else Project(Path(), [])
    saved: list[SavedTable] = []
    results: dict[str, Difference] = {}
    with tempfile.TemporaryDirectory() as scratch:
        with _saver(request, jobs, scratch, ignores_history=True) as saver:
            snapshots = [state.snapshot for state in saver.states]
            names = differences.tables_of(project, snapshots)
            for name in names:
                try:
                    saved.append(saver.save(name))
                except QueryError as error:
                    results[name] = Difference(name, "failed", error=str(error))
        with _connection_for_comparing(request) as connection:
            for table in saved:
                with table.compared(connection) as (difference, _):
                    results[table.name] = difference
    return [results[name] for name in names], differences.newly_failing_jobs(*snapshots)


def show_project_differences(request: Request) -> bool:
    """Show a line for each of the project's tables that differs. Gives whether any does."""
    compared, jobs = _compare_project(request)
    differing = [table for table in compared if table.has_changes or table.change != "changed"]
    for difference in (*jobs, *differing):
        print(
            json.dumps(_as_record(difference)) if request.as_json else printable(_line(difference))
        )
    if request.as_json:
        return bool(jobs or differing)
    tables = f"{counted(len(compared), 'table')}: the models and what would be exported"
    if not differing:
        if not jobs:
            print(f"No differences in {tables}.")
        return bool(jobs)
    print(f"\nDifferences in {len(differing):,} of {tables}.")
    if readable := [difference.table for difference in differing if not difference.error]:
        print(printable(f"To see the rows of one: {request.command_for(readable[0])}"))
    return True
