"""A project's own checks, over any tables and models. One that fails holds the export back."""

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
    results: str  # the `Snapshot.results` that were checked
    reads: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by every check's name


def by_name(project: Project, lake: Lake) -> dict[str, Path]:
    stems = Counter(path.stem for path in project.checks)
    return {
        path.stem if stems[path.stem] == 1 else lake.input_name(path): path
        for path in project.checks
    }


def run_checks(project: Project, lake: Lake) -> CheckReport:
    assert project.config
    folder = project.config.parent
    memory = machine.memory_for_data(project.memory)
    connection, snapshot = catalog.connect_the_project(
        lake, project.owner, memory, file_search_path=str(folder)
    )
    lock_settings(connection)
    tables, checked = snapshot.tables(), CheckReport(snapshot.results)
    with connection:
        for name, path in by_name(project, lake).items():
            checked.reads[name] = ()
            try:
                file = loader.read(LAKE_SCHEMA, path, lake.input_name(path))
                check = loader.parse_check(connection, file, [*tables, *snapshot.models], folder)
                checked.reads[name] = check.reads
                read = lineage.upstream(
                    tables, [tables[each] for each in check.reads if each in tables]
                )
                verify.require_undamaged(lake, snapshot.current, snapshot.models, read)
                with querying(connection), showing_progress(f"the check {name}", connection):
                    rows = failing_rows(connection, check, hidden=["run_id"])
            except GridlakeError as error:
                checked.errors[name] = CheckError(f"the check {name} could not be run: {error}")
                continue
            if rows and check.only_warns:
                checked.notes.append(f"the check {name} warns ({rows})")
            elif rows:
                checked.errors[name] = CheckError(f"the check {name} failed ({rows})")
    return checked
