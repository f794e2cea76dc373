"""Current results as a Parquet file for each table, for readers that know nothing of the lake.

Each file's metadata names the state of the table that it holds. So a file is its own record of
being current, and one that is missing, damaged or behind is simply written again.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa

from gridlake import budget
from gridlake.db.connection import lock_settings, querying
from gridlake.db.quoting import literal
from gridlake.errors import GridlakeError, LakeError, UsageError
from gridlake.graph import builtin, files, lineage
from gridlake.graph.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model
from gridlake.lake import catalog, export, models, parquet, verify
from gridlake.lake.disk import DRAFTS
from gridlake.lake.history import History
from gridlake.lake.manifest import Manifest, digest
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.lake.views import columns_to_cast
from gridlake.threads import interruptible
from gridlake.twins import twin_of
from gridlake.twins.reading import RunReader, twinned_inputs


@dataclass(frozen=True)
class Export:
    """The section [export] of a config."""

    to: str
    tables: Sequence[str] = ()


@dataclass
class Exported:
    written: list[Path] = field(default_factory=list)
    errors: dict[str, GridlakeError] = field(default_factory=dict)  # by table


def path_of(folder: Path, table: Model) -> Path:
    parent = folder if table.schema == LAKE_SCHEMA else folder / table.schema
    return parent / f"{table.name}.parquet"


def named(lake: Lake, names: Sequence[str]) -> list[Model]:
    """A pipeline's name stands for an optional table only once a run in the lake has stored it."""
    tables = lineage.named(models.with_builtin(lake), names)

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
    own = (each for each in models.with_builtin(lake).values() if each.schema == PROJECT_SCHEMA)
    return [*tables, *lineage.in_listing_order(own)]


def _state(snapshot: Snapshot, table: Model, jobs: Sequence[str]) -> str:
    return digest(snapshot.versions(snapshot.models).of_table(table.full_name), *jobs)


def _is_current(snapshot: Snapshot, table: Model, folder: Path) -> bool:
    with suppress(OSError, pl.exceptions.PolarsError), path_of(folder, table).open("rb") as file:
        return pl.read_parquet_metadata(file).get(export.STATE) == _state(snapshot, table, ())
    return False


def _clear_drafts(folder: Path) -> None:
    """Those of an export that was killed."""
    for schema in ("", *files.pipelines(), PROJECT_SCHEMA):
        for draft in (folder / schema).glob(DRAFTS):
            draft.unlink(missing_ok=True)


def _goes_run_by_run(table: Model, runs: list[Manifest]) -> bool:
    """Whether its rows are at hand without DuckDB, which takes several times as long to write."""
    if table.schema not in files.pipelines() or len(table.key) < 2 or columns_to_cast(table):
        return False
    return bool(twin_of(table)) or all(
        table.name in run.tables or twinned_inputs(table, run) for run in runs
    )


def _save_run_by_run(
    lake: Lake, runs: list[Manifest], table: Model, target: Path, state: str, memory: int
) -> None:
    pieces = (
        (run.stamp, piece) for run in runs for piece in RunReader(lake, run, memory).pieces(table)
    )
    try:
        with export.replacing_output(target) as draft:
            parquet.write_pieces(table, pieces, draft, {export.STATE: state})
    except (pl.exceptions.PolarsError, pa.ArrowException, duckdb.Error) as error:
        raise LakeError(str(error)) from error  # a run may have been pruned meanwhile


def _write(
    lake: Lake, folder: Path, tables: list[Model], jobs: Sequence[str], allowed: int | None
) -> Exported:
    verify.require_sound(lake, lineage.upstream(models.with_builtin(lake), tables))
    memory = budget.for_data(allowed)
    connection, snapshot = catalog.connect(lake, jobs=jobs, memory_limit=budget.sql_limit(memory))
    lock_settings(connection)
    done = Exported()
    for table in tables:
        target, state = path_of(folder, table), _state(snapshot, table, jobs)
        resolved = export.check_target(lake, target)
        runs = [run for run in snapshot.current if run.pipeline == table.schema]
        query = f"from {table.sql_name}"
        if jobs and table.schema == LAKE_SCHEMA:
            query += f" where job in ({', '.join(map(literal, jobs))})"
        try:
            if _goes_run_by_run(table, runs):
                _save_run_by_run(lake, runs, table, resolved, state, memory)
            else:
                with querying(connection):
                    export.save_parquet(connection.sql(query), resolved, state)
            done.written.append(target)
        except GridlakeError as error:
            done.errors[table.full_name] = type(error)(f"cannot export {table.full_name}: {error}")
    return done


def write(
    lake: Lake, folder: Path, tables: list[Model], jobs: Sequence[str], memory: int | None
) -> Exported:
    """Write each of some tables, with the results of all jobs or of some."""

    def work() -> Exported:
        with ExitStack() as stack:
            with suppress(LakeError, OSError):  # a read-only lake can be exported too
                stack.enter_context(lake.lock("export"))
                _clear_drafts(folder)
            return _write(lake, folder, tables, jobs, memory)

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


def keep_current(lake: Lake, wanted: Export, memory: int | None = None) -> Exported:
    """Write the files whose rows may have changed. A table that fails spoils no other."""
    folder, done = export.check_target(lake, Path(wanted.to)), Exported()

    def work() -> None:
        with lake.lock("export"):  # or an older state could be written over a newer one
            _clear_drafts(folder)
            snapshot = Snapshot.of(lake)
            tables = dict.fromkeys(_chosen(snapshot, wanted, done))
            if behind := [each for each in tables if not _is_current(snapshot, each, folder)]:
                written = _write(lake, folder, behind, (), memory)
                done.written, done.errors = written.written, done.errors | written.errors

    try:
        interruptible(work)
    except (GridlakeError, OSError) as error:
        done.errors[wanted.to] = LakeError(f"cannot export to {wanted.to}: {error}")
    return done
