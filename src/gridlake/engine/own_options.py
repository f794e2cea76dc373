"""The options that a pipeline declares in parameters.sql, which checks them by taking a row."""

import json
import re
from collections.abc import Mapping
from typing import Any

import duckdb
import polars as pl

from gridlake.base import storing
from gridlake.base.connection import Connection, closed_connection
from gridlake.base.errors import ModelError
from gridlake.base.quoting import identifier
from gridlake.options.declaring import Options
from gridlake.spec.loader import naming
from gridlake.spec.model import Column, Pipeline

_ROUNDING = re.compile(r"(\w*int|u?integer|decimal\(.*\))(\[\d*\])?")


def _as_text(value: object) -> str:
    """As --set would give it, so that an option has one value however it is given."""
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)


def _fits(connection: Connection, option: Column, text: str) -> bool:
    test = f"try_cast($1 as {option.type}) is not null"
    if rounding := _ROUNDING.fullmatch(option.type):  # a cast would take 1.5 for 2
        exact = f"double{rounding[2] or ''}"
        test = f"try_cast($1 as {option.type})::{exact} = try_cast($1 as {exact})"
    return connection.execute(f"select {test}", [text]).fetchall() == [(True,)]


def checked(pipeline: Pipeline, options: Options, given: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each. There are none if they are among the `options` of a built-in's loader."""
    if {each.name for each in pipeline.options} <= vars(options).keys():
        return {}
    table = pipeline.tables["parameters"]
    texts = {
        each.name: _as_text(given[each.name]) for each in pipeline.options if each.name in given
    }
    with closed_connection(pipeline.name) as connection, naming(table.path):
        connection.execute(table.text)
        for option in pipeline.options:
            if option.name in texts and not _fits(connection, option, texts[option.name]):
                wanted = f"{option.name} must be {option.type}"
                raise ModelError(f"{table.path}: {wanted}, not {given[option.name]!r}")
        names, marks = ", ".join(map(identifier, texts)), ", ".join("?" * len(texts))
        row = f"({names}) values ({marks})" if texts else "default values"
        try:
            connection.execute(f"insert into parameters {row}", list(texts.values()))
        except duckdb.ConstraintException as error:
            cause = str(error).removeprefix("Constraint Error: ")
            if lacking := re.fullmatch(r"NOT NULL constraint failed: parameters\.(.*)", cause):
                raise ModelError(f"{table.path}: the option {lacking[1]} needs a value") from error
            shown = ", ".join(f"{name}={text}" for name, text in texts.items()) or "its defaults"
            raise ModelError(f"{table.path}: {shown}: {cause}") from error
        rows = storing.with_stand_ins(connection.table("parameters"), storing.FOR_POLARS)
        return pl.DataFrame(rows).row(0, named=True)
