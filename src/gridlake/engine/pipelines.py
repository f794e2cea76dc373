"""Finding a pipeline and the Python that loads its input, and making a job of them.

A built-in has transforms/<pipeline>/loader.py. A user's pipeline is loaded by grids.py.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import polars as pl
from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Connection, borrowed, closed_connection
from gridlake.base.errors import InputError, ModelError, UsageError, refuse_url, unknown
from gridlake.base.text import identifier
from gridlake.engine import checking, grids, querying
from gridlake.engine.job import LOAD, Job, Loader, as_json
from gridlake.engine.plan import Plan, Planner
from gridlake.engine.results import Figures
from gridlake.engine.run import own_module, twin_of
from gridlake.lake import json_values, result_files
from gridlake.lake.store import path_or_url
from gridlake.spec import builtin, column_types
from gridlake.spec.loader import naming
from gridlake.spec.model import NAME, NAME_RULE, Column, Model, Pipeline
from gridlake.spec.options import GridOptions, Options, Settings

OptionsT = TypeVar("OptionsT", bound=Options)

# The schemas and databases that DuckDB and the lake have.
_TAKEN_NAMES = (
    *("main", "models", "memory", "temp", "system", "lake", "earlier", "recurring"),
    *("information_schema", "pg_catalog", "catalog"),
)
# The other keys of a job, and the other arguments of `gridlake.apply`.
_TAKEN_OPTIONS = (
    *("pipeline", "inputs", "after", "model", "cron", "every", "timezone", "matrix"),
    *("lake", "name", "transform", "models", "export", "paths"),
)


def _as_text(value: object) -> str:
    """As --set would give it, so that an option has one value however it is given."""
    plain = json_values.plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _with_floats(value: Any) -> Any:
    """A config keeps all the digits of a long number, and gridlake's own options take floats."""
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value


def _placeholder(connection: Connection, option: Column, value: object) -> str:
    """SQL for the text of a value. A list or a dict is read as JSON, which also makes a map."""
    is_nested = column_types.members(connection.sqltype(option.type))
    return "?::json" if is_nested and isinstance(value, list | tuple | dict) else "?"


def _fits(connection: Connection, option: Column, placeholder: str, text: str) -> bool:
    is_rounded = column_types.is_rounded("given", connection.sqltype(option.type))
    test = f"select given::{option.type} is not null and not {is_rounded}"
    test += f" from (select {placeholder} as given)"
    try:
        return connection.execute(test, [text]).fetchall() == [(True,)]
    except (duckdb.DataError, duckdb.InvalidInputException):
        return False


def _own_values(
    pipeline: Pipeline, options: Options, given: Mapping[str, Any]
) -> tuple[dict[str, pl.Series], dict[str, Any]]:
    """The value of each option in parameters.sql: for the run's table, and for its manifest.

    There are none if they are among the `options` of a built-in's loader.
    """
    if {each.name for each in pipeline.options} <= vars(options).keys():
        return {}, {}
    table = pipeline.tables["parameters"]
    texts = {
        each.name: _as_text(given[each.name]) for each in pipeline.options if each.name in given
    }
    with closed_connection(pipeline.name) as connection, naming(table.path):
        connection.execute(table.text)
        placeholders = []
        for option in (option for option in pipeline.options if option.name in texts):
            placeholders.append(_placeholder(connection, option, given[option.name]))
            if not _fits(connection, option, placeholders[-1], texts[option.name]):
                wanted = f"{option.name} must be {option.type}"
                raise ModelError(f"{table.path}: {wanted}, not {given[option.name]!r}")
        names, marks = ", ".join(map(identifier, texts)), ", ".join(placeholders)
        row = f"({names}) values ({marks})" if texts else "default values"
        try:
            connection.execute(f"insert into parameters {row}", list(texts.values()))
        except duckdb.ConstraintException as error:
            cause = str(error).removeprefix("Constraint Error: ")
            if lacking := re.fullmatch(r"NOT NULL constraint failed: parameters\.(.*)", cause):
                raise ModelError(f"{table.path}: the option {lacking[1]} needs a value") from error
            shown = ", ".join(f"{name}={text}" for name, text in texts.items()) or "its defaults"
            raise ModelError(f"{table.path}: {shown}: {cause}") from error
        rows = result_files.with_stand_ins(connection.table("parameters"))
        as_kept = json_values.only_row(connection, "parameters", pipeline.options)
        return pl.DataFrame(rows).to_dict(), as_kept


def _figures(summary: Model, /, **figures: Any) -> Figures:
    """A user's summary from a manifest, which has text for a decimal, NaN and an infinity."""
    for column in summary.own_columns:
        if column.type not in ("varchar", "integer", "bigint", "boolean"):
            figures[column.name] = json_values.typed(figures[column.name], _parsed(column.type))
    return Figures(**figures)


@cache
def _parsed(kind: str) -> DuckDBPyType:
    with borrowed() as connection:
        return connection.sqltype(kind)


def check_name(name: str, path: Path) -> None:
    if not NAME.fullmatch(name):
        raise UsageError(f"{path}: a pipeline's name must be of {NAME_RULE}")
    taken = (*_TAKEN_NAMES, *builtin.names(), *builtin.lake_tables())
    if name in taken or name.startswith("internal"):
        raise UsageError(f"{path}: gridlake uses the name {name}; rename the folder")


def in_folder(path: Path) -> Pipeline:
    """A user's pipeline. Raises UsageError, with the file and the cause, for any mistake in it."""
    from gridlake.spec import folder  # a built-in starts sooner without it

    path = Path(os.path.abspath(path))
    check_name(path.name, path)
    try:
        pipeline = folder.load(path)
        for table, function in pipeline.functions.items():
            querying.load_function(table, function)
    except ModelError as error:
        raise UsageError(str(error)) from error
    ours = (each.name for each in (*GridOptions.declared(), *Settings.declared()))
    if clashes := {each.name for each in pipeline.options} & {*_TAKEN_OPTIONS, *ours}:
        file = pipeline.tables["parameters"].path
        raise UsageError(f"{file}: gridlake has an option named {min(clashes)}; rename this one")
    return pipeline


def find(given: str | os.PathLike[str], start: Path = Path()) -> Pipeline:
    """By a built-in's name, or by a folder's path from `start`."""
    if given in builtin.names():
        return builtin.pipelines()[str(given)]
    refuse_url("the pipeline", given)
    if not (path := start / os.path.expanduser(given)).is_dir():
        known = unknown("pipeline", os.fspath(given), builtin.names())
        raise UsageError(f"{known} (there is no folder {path})")
    return in_folder(path)


def loader_of(pipeline: Pipeline) -> Loader:
    """A built-in's own loader, or else that of any grid."""
    if module := own_module(pipeline.name, "loader"):
        own: Loader = module.LOADER
        return own
    loader = replace(grids.LOADER, summary=partial(_figures, pipeline.tables["summary"]))
    if any(option.name == "all_classes" for option in pipeline.options):
        return replace(loader, options=GridOptions)  # the folder's own option keeps the name
    return loader


def _check_name(job: object) -> None:
    if not isinstance(job, str) or not job.strip(". ") or not job.isprintable():
        raise UsageError(f"job must be a name, not {job!r}")
    # Prefect refuses these characters in a deployment's name.
    if len(job) > 200 or set(job) & set("/\\%&<>"):
        raise UsageError(f"job must be a name of up to 200 characters, without /\\%&<>: {job!r}")


def _picked(kind: type[OptionsT], given: Mapping[str, Any]) -> OptionsT:
    return kind(**{each.name: given[each.name] for each in kind.declared() if each.name in given})


def _requested_tables(pipeline: Pipeline, settings: Settings) -> frozenset[str]:
    names = {name.removeprefix(f"{pipeline.name}.") for name in settings.store}
    if wrong := names - pipeline.tables.keys():
        raise UsageError(f"store: {unknown('table', min(wrong), sorted(pipeline.tables))}")
    return frozenset(names)


def _plan(pipeline: Pipeline, loader: Loader, requested: frozenset[str], engine: str) -> Plan:
    stored = requested | {name for name, table in pipeline.tables.items() if table.stored}
    steps = list(loader.steps)
    if engine != "sql":
        steps += [step for table in sorted(stored) for step in twin_of(pipeline.name, table)]
    plan = Planner(pipeline, steps, stored).plan(stored)
    return {LOAD: plan[LOAD], **plan}


def job_of(
    pipeline: Pipeline,
    name: str | None,
    paths: Sequence[str],
    keys: Mapping[str, Any],
    others: Sequence[str] = (),
    project: Path | None = None,
) -> Job:
    """A key that is None is unset. `others` are further keys to suggest for a misspelling.

    `project` is the folder of its config, if it has one.
    """
    name, loader = pipeline.name if name is None else name, loader_of(pipeline)
    _check_name(name)
    known = [each.name for each in pipeline.options]
    known += [each.name for each in (*loader.options.declared(), *Settings.declared())]
    if wrong := keys.keys() - set(known):
        raise UsageError(unknown("key", min(wrong), list(dict.fromkeys([*others, *known]))))
    for path in paths:
        path_or_url("an input", path)
    ours = {option.name for option in (*loader.options.declared(), *Settings.declared())}
    given = {
        key: _with_floats(value) if key in ours else value
        for key, value in keys.items()
        if value is not None
    }
    if lacking := [key for key in loader.needs if key not in given]:
        raise UsageError(f"{pipeline.name} needs the option {lacking[0]}")
    options, settings = _picked(loader.options, given), _picked(Settings, given)
    try:
        parameters = loader.parameters(options)
        own_values, own_parameters = _own_values(pipeline, options, given)
        checks = checking.load(pipeline, settings.checks, project)
    except (InputError, ModelError) as error:  # in a file that an option names
        raise UsageError(str(error)) from error
    requested = _requested_tables(pipeline, settings).union(loader.stores(options))
    return Job(
        name=name,
        pipeline=pipeline,
        loader=loader,
        paths=paths,
        options=options,
        own_values=own_values,
        settings=settings,
        requested_tables=requested,
        plan=_plan(pipeline, loader, requested, settings.engine),
        checks=checks,
        parameters=as_json(parameters | own_parameters),
        default_parameters=as_json(loader.parameters(loader.options())),
        keys=as_json(given),
        folder=project,
    )
