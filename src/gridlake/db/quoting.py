"""Putting text into SQL so that it stays text."""

import glob
from collections.abc import Iterable


def literal(text: object) -> str:
    """Text as a SQL string, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_list(paths: Iterable[object]) -> str:
    # DuckDB takes every path as a pattern, so p[1] would read p1.
    return "[" + ", ".join(literal(glob.escape(str(path))) for path in paths) + "]"
