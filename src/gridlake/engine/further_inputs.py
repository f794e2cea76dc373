"""Filling the tables of inputs/: from the files that a job names, or from a caller's tables.

A *further input* is a table that a pipeline declares in inputs/, and reads beside its main input.
It is a grid or a mask, which is lined up with the main grid, or else a table of *records*.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

from gridlake.base.connection import Connection, Relation, closed_connection
from gridlake.base.errors import InputBusyError, InputError, UsageError
from gridlake.base.text import identifier
from gridlake.engine import cells, grids
from gridlake.engine.call_inputs import CalledSource
from gridlake.engine.job import FurtherInputFile, Job
from gridlake.engine.querying import casts_to_declared_types, read_in_parts
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.engine.steps import ManifestUpdate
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


def given_files(pipeline: Pipeline, keys: Mapping[str, Any]) -> dict[str, FurtherInputFile]:
    """Return the files that a job's keys name, by input.

    Raises UsageError if one is lacking or cannot be read.
    """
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
            files[name] = FurtherInputFile(path, options, layers.fingerprint(path))
        except (InputError, UsageError) as error:
            raise UsageError(f"the input {name}: {error}") from error
    return files


def parameters_of(files: Mapping[str, FurtherInputFile]) -> dict[str, Any]:
    """Return the inputs' options as a manifest keeps them, with a fingerprint for each file."""
    parameters: dict[str, Any] = {}
    for name, file in files.items():
        parameters[name] = file.fingerprint
        parameters[f"{name}_band"] = file.options.band
        parameters[f"{name}_nodata"] = file.options.nodata
    return parameters


def _scratch_folder(run: Run, table: Model) -> Path:
    return run.folder / f"input-{table.name}"


def _read_grid(run: Run, job: Job, table: Model, reading: Reading) -> Grid:
    """Read the file of a grid or a mask, and line it up with the run's grid."""
    scratch = _scratch_folder(run, table)
    scratch.mkdir(exist_ok=True)
    options = job.inputs[table.name].options
    extent = run.tables.extent
    grid = read_grid(reading, scratch, options, value_type=cells.value_type(table))
    assert isinstance(job.options, GridOptions)
    grids.refuse_fill(Classes(grid, []), job.options)
    reading.notes += grids.unused_nodata_notes(grid)
    raster = lined_up(grid, extent, "resample it to the grid of the main input")
    if not raster.overlaps:
        raise InputError("it does not overlap the main input")
    if bool(grid.georeference.transform) != bool(extent.georeference.transform):
        reading.notes.append(
            "only one of the two grids has a georeference, so they are matched by cell"
        )
    return raster.on_the_map()


def _failed_check(rows: Relation, table: Model, records: Records) -> InputError | None:
    """Return an error for the first row that fails one of a table's conditions, if any does."""
    for condition in table.constraints:
        with suppress(duckdb.BinderException):  # it is about a column that has taken its default
            [(place,)] = rows.filter(f"not {condition}").min(f'"{PLACE}"').fetchall()
            if place is not None:
                return records.error(f"this row fails {condition} in {table.path}", place)
    return None


def _repeated_key(
    connection: Connection, rows: Relation, table: Model, records: Records
) -> InputError | None:
    """Return an error for the first row that repeats a primary or unique key, if any does."""
    keys = "select constraint_column_names from duckdb_constraints() "
    keys += "where table_name = ? and constraint_type in ('PRIMARY KEY', 'UNIQUE')"
    for (names,) in connection.execute(keys, [table.name]).fetchall():
        key = ", ".join(map(identifier, names))
        has_whole_key = " and ".join(f"{identifier(name)} is not null" for name in names)
        second_place = f'min("{PLACE}", 2)[2] as place'
        with suppress(duckdb.BinderException):
            repeats = rows.filter(has_whole_key).aggregate(second_place, key)
            [(place,)] = repeats.min("place").fetchall()
            if place is not None:
                cause = f"an earlier row has the same {' and '.join(names)}"
                return records.error(f"{cause}, which {table.path} forbids", place)
    return None


def _broken_constraint(connection: Connection, table: Model, records: Records) -> InputError | None:
    """Return an error that names the row that breaks a constraint, since DuckDB's own does not."""
    given = [column for column in table.own_columns if column.name.lower() in records.frame.columns]
    rows = connection.sql(f'select "{PLACE}", {casts_to_declared_types(given)} from "given rows"')
    if error := _failed_check(rows, table, records):
        return error
    return _repeated_key(connection, rows, table, records)


def _write_records(run: Run, table: Model, records: Records) -> None:
    """Check some records against a table's columns, types and constraints, and write them."""
    with closed_connection(table.schema) as connection:
        connection.execute(table.text)
        required_columns = "select column_name from duckdb_columns() "
        required_columns += "where table_name = ? and column_default is null"
        for (name,) in connection.execute(required_columns, [table.name]).fetchall():
            if name.lower() not in records.frame.columns:
                raise records.error(f"it has no column {name}, which {table.path} declares", None)
        given = records.in_duckdb(connection)
        given.create_view("given rows")
        try:
            records.refuse_misfits(connection, given, table.own_columns, table.path)
            rows = f'select * exclude ("{PLACE}") from "given rows"'
            connection.execute(f"insert into {table.sql_name} by name {rows}")
        except duckdb.ConstraintException as error:
            if error_with_row := _broken_constraint(connection, table, records):
                raise error_with_row from error
            cause = str(error).removeprefix("Constraint Error: ").rstrip(".")
            raise InputError(f"{cause} in {table.path}") from error
        except (duckdb.DataError, duckdb.ProgrammingError) as error:
            raise InputError(f"it does not fit {table.path}: {error}".splitlines()[0]) from error
        run.write_parts(table.name, read_in_parts(run, table, connection, table.sql_name))


def _fill_from_a_file(run: Run, job: Job, table: Model) -> list[str]:
    """Write an input's table from the file that the job names. Return the notes on reading it."""
    file = job.inputs[table.name]
    try:
        with faults_in(file.path):
            reading = Reading(file.path, run.settings, layers.beside(file.path))
            if table.is_a_grid_or_mask:
                cells.write_grid(run, table, _read_grid(run, job, table, reading))
            else:
                records = named_columns.read(reading, table, file.options.encoding)
                _write_records(run, table, records)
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
    """Write an input's table from the table that a call passes for it."""
    given = source.caller.pipeline.tables[source.call.inputs[table.name]]
    rows = source.caller.tables.scan(given.name).drop(Stamp._fields)
    is_required = run.pipeline.inputs[table.name]
    if not table.is_a_grid_or_mask:
        with faults_in(given.path):
            _write_records(run, table, named_columns.of_frame(rows, table))
    elif is_required or not rows.head(1).collect().is_empty():
        grid = source.grid_of(given, _scratch_folder(run, table), cells.value_type(table))
        with faults_in(given.path):
            cells.write_grid(run, table, grid)
    else:
        run.write_no_rows(table.name)


def fill(run: Run, job: Job, source: Source, table: Model) -> ManifestUpdate:
    """Write a further input's table from its file or from the caller, or else with no rows."""
    if table.name in job.inputs:
        return ManifestUpdate(notes=_fill_from_a_file(run, job, table))
    if isinstance(source, CalledSource) and table.name in source.call.inputs:
        _fill_from_the_caller(run, source, table)
    else:
        run.write_no_rows(table.name)
    return ManifestUpdate()
