"""A project's own checks, over any tables and models. One that fails holds the export back.

A *check* is a SQL file that selects offending rows. It fails if there are any, unless it is set
only to warn.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gridlake.base import machine
from gridlake.base.connection import lock_settings, querying
from gridlake.base.errors import CheckError, GridlakeError
from gridlake.base.progress import showing_progress
from gridlake.engine.checking import failing_rows
from gridlake.lake import catalog, verify
from gridlake.lake.store import Lake
from gridlake.project.definition import Project, StageResult
from gridlake.spec import lineage, loader
from gridlake.spec.model import LAKE_SCHEMA


@dataclass
class CheckReport(StageResult):
    """How the project's checks went, and what they read."""

    results: str  # the `Snapshot.results` that were checked
    reads: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each check's tables


def paths_by_name(project: Project, lake: Lake) -> dict[str, Path]:
    """Return each check's file by its name, which is its stem, or its path if two share a stem."""
    stems = Counter(path.stem for path in project.checks)
    return {
        path.stem if stems[path.stem] == 1 else lake.input_name(path): path
        for path in project.checks
    }


def run_checks(project: Project, lake: Lake) -> CheckReport:
    """Run every check over the project's view of the lake. One that fails stops no other."""
    assert project.config
    folder = project.config.parent
    memory = machine.memory_for_data(project.memory)
    connection, snapshot = catalog.connect_as_owner(
        lake, project.owner, memory, file_search_path=str(folder)
    )
    lock_settings(connection)
    tables = snapshot.tables()
    report = CheckReport(snapshot.results)
    with connection:
        for name, path in paths_by_name(project, lake).items():
            report.reads[name] = ()
            try:
                file = loader.read(LAKE_SCHEMA, path, lake.input_name(path))
                check = loader.parse_check(connection, file, [*tables, *snapshot.models], folder)
                report.reads[name] = check.reads
                read = [tables[table] for table in check.reads if table in tables]
                upstream = lineage.upstream(tables, read)
                verify.require_undamaged(lake, snapshot.current, snapshot.models, upstream)
                with querying(connection), showing_progress(f"the check {name}", connection):
                    rows = failing_rows(connection, check, hidden=["run_id"])
            except GridlakeError as error:
                report.errors[name] = CheckError(f"the check {name} could not be run: {error}")
                continue
            if rows and check.only_warns:
                report.notes.append(f"the check {name} warns ({rows})")
            elif rows:
                report.errors[name] = CheckError(f"the check {name} failed ({rows})")
    return report
