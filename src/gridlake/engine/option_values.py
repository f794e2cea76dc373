"""The values of the options that a pipeline's parameters.sql declares, checked by that table."""

import json
import re
from collections.abc import Mapping
from typing import Any

import duckdb
import polars as pl

from gridlake.base.connection import Connection, closed_connection
from gridlake.base.errors import ModelError
from gridlake.base.text import identifier
from gridlake.lake import json_values, result_files
from gridlake.spec import column_types
from gridlake.spec.loader import as_model_errors
from gridlake.spec.model import Column, Pipeline
from gridlake.spec.options import Options


def _as_text(value: object) -> str:
    """Spell a value as --set would, so that an option has one value however it is given."""
    plain = json_values.plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _placeholder(connection: Connection, option: Column, value: object) -> str:
    """Return the SQL parameter for a value. A list or a dict is JSON, which also makes a map."""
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


def _insert_row(connection: Connection, pipeline: Pipeline, given: Mapping[str, Any]) -> None:
    """Insert the options that are given into the table `parameters`, which checks them."""
    path = pipeline.tables["parameters"].path
    texts, placeholders = {}, []
    for option in pipeline.options:
        if option.name not in given:
            continue
        value = given[option.name]
        text, placeholder = _as_text(value), _placeholder(connection, option, value)
        if not _fits(connection, option, placeholder, text):
            raise ModelError(f"{path}: {option.name} must be {option.type}, not {value!r}")
        texts[option.name] = text
        placeholders.append(placeholder)
    row = "default values"
    if texts:
        row = f"({', '.join(map(identifier, texts))}) values ({', '.join(placeholders)})"
    try:
        connection.execute(f"insert into parameters {row}", list(texts.values()))
    except duckdb.ConstraintException as error:
        cause = str(error).removeprefix("Constraint Error: ")
        if lacking := re.fullmatch(r"NOT NULL constraint failed: parameters\.(.*)", cause):
            raise ModelError(f"{path}: the option {lacking[1]} needs a value") from error
        shown = ", ".join(f"{name}={text}" for name, text in texts.items()) or "its defaults"
        raise ModelError(f"{path}: {shown}: {cause}") from error


def values_of(
    pipeline: Pipeline, options: Options, given: Mapping[str, Any]
) -> tuple[dict[str, pl.Series], dict[str, Any]]:
    """Return the value of each option in parameters.sql: for the run's table, and for its manifest.

    There are none if they are all among the `options` of a built-in's loader.
    """
    if all(option.name in vars(options) for option in pipeline.options):
        return {}, {}
    table = pipeline.tables["parameters"]
    with closed_connection(pipeline.name) as connection, as_model_errors(table.path):
        connection.execute(table.text)
        _insert_row(connection, pipeline, given)
        rows = result_files.with_stand_ins(connection.table("parameters"))
        for_manifest = json_values.only_row(connection, "parameters", pipeline.options)
        return pl.DataFrame(rows).to_dict(), for_manifest
