"""Filling the tables of inputs/: from the files that a job names, or from a caller's tables."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

from gridlake.base.connection import Connection, closed_connection
from gridlake.base.errors import InputBusyError, InputError, UsageError
from gridlake.base.text import identifier
from gridlake.engine import cells, grids
from gridlake.engine.call_inputs import CalledSource
from gridlake.engine.job import GivenFile, Job
from gridlake.engine.querying import in_parts
from gridlake.engine.run import ManifestUpdate, Run
from gridlake.engine.source import Source
from gridlake.lake.records import Stamp
from gridlake.readers import named_columns
from gridlake.readers.builder import Grid
from gridlake.readers.classes import Classes
from gridlake.readers.grid import read_grid
from gridlake.readers.named_columns import PLACE, Records
from gridlake.readers.reading import Reading, faults_in
from gridlake.spec.model import Model, Pipeline
from gridlake.spec.options import FILE, GridOptions
from gridlake.zones import layers
from gridlake.zones.lining_up import lined_up


def given_files(pipeline: Pipeline, keys: Mapping[str, Any]) -> dict[str, GivenFile]:
    """The files that a job's keys name. Raises UsageError if one is lacking or cannot be read."""
    files = {}
    for name, is_needed in pipeline.inputs.items():
        table = pipeline.tables[name]
        if name not in keys:
            if is_needed:
                raise UsageError(f"{table.path}: the option {name} needs the path of its file")
            continue
        try:
            path = Path(FILE.checked(name, keys[name])).expanduser()
            band, nodata = keys.get(f"{name}_band"), keys.get(f"{name}_nodata")
            options = GridOptions(encoding=keys.get("encoding"), band=band, nodata=nodata)
            if path.is_dir():
                raise InputError("it is a folder, and no file", file=str(path))
            files[name] = GivenFile(path, options, layers.fingerprint(path))
        except (InputError, UsageError) as error:
            raise UsageError(f"the input {name}: {error}") from error
    return files


def parameters_of(files: Mapping[str, GivenFile]) -> dict[str, Any]:
    """As a manifest keeps them: with each file's content in place of its name."""
    return {
        key: value
        for name, file in files.items()
        for key, value in (
            (name, file.fingerprint),
            (f"{name}_band", file.options.band),
            (f"{name}_nodata", file.options.nodata),
        )
    }


def _read_grid(run: Run, job: Job, table: Model, reading: Reading) -> Grid:
    """The file of a grid or a mask, on the run's grid."""
    (scratch := run.folder / f"input-{table.name}").mkdir(exist_ok=True)
    options, extent = job.inputs[table.name].options, run.tables.extent
    grid = read_grid(reading, scratch, options, value_type=cells.value_type(table))
    assert isinstance(job.options, GridOptions)
    grids.refuse_fill(Classes(grid, []), job.options)
    reading.notes += grids.unused_nodata(grid)
    raster = lined_up(grid, extent, "resample it to the grid of the main input")
    if not raster.overlaps:
        raise InputError("it does not overlap the main input")
    if bool(grid.georeference.transform) != bool(extent.georeference.transform):
        reading.notes.append(
            "only one of the two grids has a georeference, so they are matched by cell"
        )
    return raster.on_the_map()


def _broken_constraint(connection: Connection, table: Model, records: Records) -> InputError | None:
    """DuckDB says that some row has failed a check, and not which."""
    given = [column for column in table.own_columns if column.name.lower() in records.frame.columns]
    types = {identifier(column.name): column.type for column in given}
    typed = ", ".join(f"{name}::{kind} as {name}" for name, kind in types.items())
    rows = connection.sql(f'select "{PLACE}", {typed} from "given rows"')
    for condition in table.constraints:
        with suppress(duckdb.BinderException):  # it is about a column that has taken its default
            [(place,)] = rows.filter(f"not {condition}").min(f'"{PLACE}"').fetchall()
            if place is not None:
                return records.error(f"this row fails {condition} in {table.path}", place)
    keys = "select constraint_column_names from duckdb_constraints() "
    keys += "where table_name = ? and constraint_type in ('PRIMARY KEY', 'UNIQUE')"
    for (names,) in connection.execute(keys, [table.name]).fetchall():
        key = ", ".join(map(identifier, names))
        second = f'min("{PLACE}", 2)[2] as place'
        with suppress(duckdb.BinderException):
            whole = rows.filter(" and ".join(f"{identifier(name)} is not null" for name in names))
            [(place,)] = whole.aggregate(second, key).min("place").fetchall()
            if place is not None:
                cause = f"an earlier row has the same {' and '.join(names)}"
                return records.error(f"{cause}, which {table.path} forbids", place)
    return None


def _write_records(run: Run, table: Model, records: Records) -> None:
    """Hold some records to a table's columns, types and constraints, and write them."""
    with closed_connection(table.schema) as connection:
        connection.execute(table.text)
        needed = "select column_name from duckdb_columns() "
        needed += "where table_name = ? and column_default is null"
        for (name,) in connection.execute(needed, [table.name]).fetchall():
            if name.lower() not in records.frame.columns:
                raise records.error(f"it has no column {name}, which {table.path} declares", None)
        given = records.in_duckdb(connection)
        given.create_view("given rows")
        try:
            records.refuse_misfits(connection, given, table.own_columns, table.path)
            rows = f'select * exclude ("{PLACE}") from "given rows"'
            connection.execute(f"insert into {table.sql_name} by name {rows}")
        except duckdb.ConstraintException as error:
            cause = f"{str(error).removeprefix('Constraint Error: ').rstrip('.')} in {table.path}"
            raise _broken_constraint(connection, table, records) or InputError(cause) from error
        except (duckdb.DataError, duckdb.ProgrammingError) as error:
            raise InputError(f"it does not fit {table.path}: {error}".splitlines()[0]) from error
        run.write_parts(table.name, in_parts(run, table, connection, table.sql_name))


def _fill_from_a_file(run: Run, job: Job, table: Model) -> list[str]:
    """Gives the notes on reading it."""
    file = job.inputs[table.name]
    try:
        with faults_in(file.path):
            reading = Reading(file.path, run.settings, layers.beside(file.path))
            if table.is_a_grid_or_mask:
                cells.write_grid(run, table, _read_grid(run, job, table, reading))
            else:
                _write_records(
                    run, table, named_columns.read(reading, table, file.options.encoding)
                )
    except InputError as error:
        cause = f"the input {table.name}: {error}"
        for flag in ("band", "nodata"):
            cause = cause.replace(f" --{flag} ", f" --set {table.name}_{flag}=")
            cause = cause.replace(f" --{flag}", f" the option {table.name}_{flag}")
        raise InputError(cause) from error
    if layers.fingerprint(file.path) != file.fingerprint:
        raise InputBusyError(f"the file of the input {table.name} changed while it was being read")
    return [f"{table.name}: {note}" for note in reading.notes]


def _fill_from_the_caller(run: Run, source: CalledSource, table: Model) -> None:
    given = source.caller.pipeline.tables[source.call.inputs[table.name]]
    rows = source.caller.tables.scan(given.name).drop(Stamp._fields)
    if not table.is_a_grid_or_mask:
        with faults_in(given.path):
            _write_records(run, table, named_columns.of_frame(rows, table))
    elif run.pipeline.inputs[table.name] or not rows.head(1).collect().is_empty():
        grid = source.grid_of(given, run.folder / f"input-{table.name}", cells.value_type(table))
        with faults_in(given.path):
            cells.write_grid(run, table, grid)
    else:
        run.write_no_rows(table.name)


def fill(run: Run, job: Job, source: Source, table: Model) -> ManifestUpdate:
    if table.name in job.inputs:
        return ManifestUpdate(notes=_fill_from_a_file(run, job, table))
    if isinstance(source, CalledSource) and table.name in source.call.inputs:
        _fill_from_the_caller(run, source, table)
    else:
        run.write_no_rows(table.name)
    return ManifestUpdate()
