"""Current results as a Parquet file for each table, for readers that know nothing of the lake.

The lake records each file's checksum, and the version of the table that it holds. So one that is
missing, damaged or behind is simply written again.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa

from gridlake import machine
from gridlake.db.connection import lock_settings, querying
from gridlake.db.quoting import literal
from gridlake.errors import GridlakeError, LakeError, ModelError, UsageError
from gridlake.graph import builtin, files, lineage
from gridlake.graph.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model
from gridlake.lake import catalog, model_index, parquet, result_files, verify
from gridlake.lake.disk import DRAFTS, checksum, replacing
from gridlake.lake.history import History
from gridlake.lake.manifest import Stamp, digest
from gridlake.lake.parquet import Columns
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.lake.views import RunFiles
from gridlake.project.definition import Export, StageResult
from gridlake.steps import published
from gridlake.terminal import counted
from gridlake.threads import checkpoint, in_threads, interruptible

_STATE = "gridlake_state"
_ROWS_AT_ONCE = 1 << 20
_MOST_AT_ONCE = 4  # files


@dataclass
class Exported(StageResult):
    folder: Path
    written: list[Path] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # of the tables that it now holds
    is_overtaken: bool = False  # the lake has changed since it was checked, so nothing was written

    def changes(self) -> list[str]:
        if not self.written:
            return []
        return [f"exported {counted(len(self.written), 'file')} to {self.folder}"]


def path_of(folder: Path, table: Model) -> Path:
    parent = folder if table.schema == LAKE_SCHEMA else folder / table.schema
    return parent / f"{table.name}.parquet"


def named(lake: Lake, names: Sequence[str]) -> list[Model]:
    """A pipeline's name stands for an optional table only once a run in the lake has stored it."""
    tables = lineage.named(model_index.with_builtin(lake), names)

    def is_meant(table: Model) -> bool:
        if not table.optional or table.schema == PROJECT_SCHEMA:
            return True
        if table.name in names or table.full_name in names:
            return True
        runs = lake.run_ids(table.schema)
        return any(os.path.exists(f"{lake.root}/{table.schema}/{run}/{table.name}") for run in runs)

    return list(filter(is_meant, tables))


def _pipelines_that_ran(lake: Lake) -> list[str]:
    # By its folder, which outlives its runs, so that its last rows leave the export too.
    return [name for name in files.pipelines() if (lake.root / name).is_dir()]


def everything(lake: Lake, jobs: Sequence[str]) -> list[Model]:
    """All tables of each pipeline that has run, under any job or some, and the project's models."""
    tables = named(lake, _pipelines_that_ran(lake))
    if jobs:
        used = {each.pipeline for each in History(lake).states() if each.job in jobs}
        tables = [table for table in tables if table.schema in used]
    own = (
        each for each in model_index.with_builtin(lake).values() if each.schema == PROJECT_SCHEMA
    )
    return [*tables, *lineage.in_listing_order(own)]


def _record_path(lake: Lake, folder: Path) -> Path:
    return lake.root / ".exports" / f"{digest(lake.input_name(folder))}.json"


def _read_record(lake: Lake, folder: Path) -> dict[str, list[str]]:
    """Each file's version and checksum, by its path below the folder."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_record_path(lake, folder).read_bytes()))
    return {}


def _write_record(lake: Lake, folder: Path, record: dict[str, list[str]]) -> None:
    path = _record_path(lake, folder)
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(json.dumps(record))


def _clear_drafts(folder: Path) -> None:
    """Those of an export that was killed."""
    for schema in ("", *files.pipelines(), PROJECT_SCHEMA):
        for draft in (folder / schema).glob(DRAFTS):
            draft.unlink(missing_ok=True)


def _goes_run_by_run(table: Model, runs: list[RunFiles]) -> bool:
    """Whether every run holds the table, or has a twin's help with it. DuckDB is slower then."""
    if table.schema not in files.pipelines() or len(table.key) < 2:
        return False
    return all(
        run.holds(table) or any(node.step for node in published.plan_for(run, table).values())
        for run in runs
    )


def _frames(table: Model, runs: list[RunFiles], memory: int) -> Iterator[tuple[Stamp, Columns]]:
    columns = [each.name for each in table.own_columns]
    for run in runs:
        with published.parts_of(run, table, memory, machine.cores()) as parts:
            for frame in parquet.frames(parts, columns, _ROWS_AT_ONCE):
                checkpoint()
                yield run.stamp, frame


def _write(
    lake: Lake,
    tables: list[Model],
    jobs: Sequence[str],
    allowed: int | None,
    done: Exported,
    only: str | None = None,
) -> Snapshot:
    """Write some tables of the present, unless its `Snapshot.results` are other than `only`."""
    at_once = min(machine.cores(), _MOST_AT_ONCE)
    memory = machine.memory_for_data(allowed)
    limit = machine.sql_memory_limit(memory)
    connection, snapshot = catalog.connect(lake, jobs=jobs, memory_limit=limit)
    lock_settings(connection)
    if only not in (None, snapshot.results):
        done.is_overtaken = True
        return snapshot
    read = lineage.upstream(model_index.all_tables(snapshot.models), tables)
    verify.require_sound(lake, snapshot.current, snapshot.models, read)
    folder, versions = done.folder, snapshot.versions(snapshot.models)
    runs: dict[str, list[RunFiles]] = defaultdict(list)
    for run in snapshot.current:
        runs[run.pipeline].append(lake.files(run))

    def write_table(table: Model) -> None:
        target = result_files.check_target(lake, path_of(folder, table))
        metadata = {_STATE: digest(versions.of_table(table.full_name), *jobs)}
        query = f"from {table.sql_name}"
        if jobs and table.schema == LAKE_SCHEMA and table.name != "health":
            query += f" where job in ({', '.join(map(literal, jobs))})"
        try:
            if table in run_by_run:
                frames = _frames(table, runs[table.schema], memory // at_once)
                with result_files.replacing_output(target) as draft:
                    parquet.write(table, frames, draft, metadata)
            else:
                with querying(connection):
                    result_files.save_parquet(connection.sql(query), target, metadata)
        except (GridlakeError, pl.exceptions.PolarsError, pa.ArrowException, duckdb.Error) as error:
            kind = type(error) if isinstance(error, GridlakeError) else LakeError
            done.errors[table.full_name] = kind(f"cannot export {table.full_name}: {error}")

    # One file is one thread's work, so several are written at once. DuckDB has its own threads.
    run_by_run = [table for table in tables if _goes_run_by_run(table, runs[table.schema])]
    list(in_threads(write_table, run_by_run, at_once))
    for table in tables:
        if table not in run_by_run:
            write_table(table)
    done.written = [path_of(folder, each) for each in tables if each.full_name not in done.errors]
    return snapshot


def write(
    lake: Lake, folder: Path, tables: list[Model], jobs: Sequence[str], memory: int | None
) -> Exported:
    """Write each of some tables, with the results of all jobs or of some."""

    def work() -> Exported:
        with ExitStack() as stack:
            with suppress(LakeError, OSError):  # a read-only lake can be exported too
                stack.enter_context(lake.lock("export"))
                _clear_drafts(folder)
            done = Exported(folder)
            snapshot = _write(lake, tables, jobs, memory, done)
        read = lineage.upstream(model_index.all_tables(snapshot.models), tables)
        for name, why in snapshot.outdated_models().items():
            if name in (each.full_name for each in read):
                done.errors.setdefault(name, ModelError(f"{name} was exported out of date: {why}"))
        return done

    return interruptible(work)


def _chosen(snapshot: Snapshot, wanted: Export, done: Exported) -> Iterator[Model]:
    lake = snapshot.lake
    if not wanted.tables:
        stored = {(run.pipeline, table) for run in snapshot.current for table in run.tables}
        for table in lineage.named(builtin.all_tables(), _pipelines_that_ran(lake)):
            is_stored = table.stored or (table.schema, table.name) in stored
            if is_stored or path_of(Path(wanted.to), table).exists():
                yield table
    for name in wanted.tables:
        try:
            yield from named(lake, [name])
        except UsageError:
            done.errors[name] = LakeError(f"cannot export {name}: the lake has no such table")


def _keep_current(
    lake: Lake, wanted: Export, memory: int | None, only: str | None, done: Exported
) -> None:
    folder, snapshot = done.folder, Snapshot.of(lake)
    record, versions = _read_record(lake, folder), snapshot.versions(snapshot.models)
    tables = {str(path_of(Path(), each)): each for each in _chosen(snapshot, wanted, done)}

    def is_current(file: str) -> bool:
        name = tables[file].full_name
        version, known_checksum = record.get(file, (None, None))
        if version != versions.of_table(name) or versions.is_volatile(name):
            return False
        return (folder / file).is_file() and checksum(folder / file) == known_checksum

    if behind := [file for file in tables if not is_current(file)]:
        snapshot = _write(lake, [tables[file] for file in behind], (), memory, done, only)
        versions = snapshot.versions(snapshot.models)
        for file in behind:
            if folder / file in done.written:
                record[file] = [versions.of_table(tables[file].full_name), checksum(folder / file)]
        _write_record(lake, folder, record)
    done.versions = {each.full_name: record.get(file, [""])[0] for file, each in tables.items()}
    done.notes += [
        f"{folder / file} is no longer updated, because its table is gone or not chosen; delete it"
        for file in record
        if file not in tables and (folder / file).exists()
    ]


def keep_current(
    lake: Lake, wanted: Export, memory: int | None = None, only: str | None = None
) -> Exported:
    """Write the files whose rows may have changed. A table that fails spoils no other.

    `only` is the `Snapshot.results` that the project's checks have passed, if it has checks.
    """
    done = Exported(result_files.check_target(lake, Path(wanted.to)))
    try:
        with lake.lock("export"):  # or an older state could be written over a newer one
            _clear_drafts(done.folder)
            _keep_current(lake, wanted, memory, only, done)
    except (GridlakeError, OSError) as error:
        done.errors[wanted.to] = LakeError(f"cannot export to {wanted.to}: {error}")
    return done
