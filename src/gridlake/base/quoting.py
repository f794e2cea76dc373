"""Putting text into SQL so that it stays text."""

import glob
import os


def literal(text: object) -> str:
    """Text as a SQL string, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_list(paths: list[str]) -> str:
    """A SQL list of files. Below the folder that they share, their names hold no wildcard."""
    folder = os.path.commonpath([os.path.dirname(min(paths)), os.path.dirname(max(paths))]) + "/"
    # One string is far quicker to parse and to store than thousands. No path holds two slashes.
    names = "//".join(path.removeprefix(folder) for path in paths)
    # DuckDB takes every path as a pattern, so p[1] would read p1. But no pattern can match a name
    # with a backslash, and DuckDB then tries the path as it stands.
    if "\\" not in folder:
        folder = glob.escape(folder)
    return f"[{literal(folder)} || name for name in string_split({literal(names)}, '//')]"
