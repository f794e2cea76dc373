"""The values of the options that a pipeline's parameters.sql declares, held to that table."""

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
    """As --set would give it, so that an option has one value however it is given."""
    plain = json_values.plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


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


def values_of(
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
    with closed_connection(pipeline.name) as connection, as_model_errors(table.path):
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
