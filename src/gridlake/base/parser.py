"""What DuckDB's own parser says of some SQL: whether it only reads, and which tables."""

import glob
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb

from gridlake.base.connection import Connection
from gridlake.base.errors import QueryError
from gridlake.base.text import literal

# These reach temporary objects only: the lake is attached read-only.
_CHANGING = {"CREATE", "DROP", "INSERT"}
_ALLOWED = {"SELECT", "EXPLAIN", "MULTI", *_CHANGING}
_EXPLAIN_OPTIONS = {
    *("analyze", "analyse", "verbose", "format"),
    *("json", "text", "html", "graphviz", "yaml", ""),
}
Node = dict[str, Any]

# The rows of any other table function, such as read_csv, may change while the SQL does not.
_PURE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
_QUALIFIER = rb'(?:"[^"]*"|\w+)(?:\s|/\*.*?\*/|--.*)*\.'  # a schema's name, up to its dot
# Whether each comparison gives its column a least value, and a greatest.
_BOUNDING = {
    **dict.fromkeys(("COMPARE_EQUAL", "COMPARE_IN", "COMPARE_BETWEEN"), (True, True)),
    **dict.fromkeys(("COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO"), (True, False)),
    **dict.fromkeys(("COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO"), (False, True)),
}
# These ask for the time or for chance. Some are keywords, which the parser takes for columns.
VOLATILE = {
    *("now", "today", "ago", "get_current_time", "get_current_timestamp", "transaction_timestamp"),
    *("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("current_localtime", "current_localtimestamp"),
    *("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"),
}


def runs_hidden_sql(function: str) -> bool:
    """Whether a table function runs SQL that cannot be inspected beforehand."""
    return (
        function in ("query", "json_execute_serialized_sql")
        or "_external_resource" in function
        or "_grammar_ext" in function
    )


def without_semicolon(text: str) -> str:
    """A statement up to its semicolon, so that it can stand inside another."""
    if ";" not in text:
        return text
    data = text.encode()
    ends = (at for at, _ in duckdb.tokenize(text) if data[at : at + 1] == b";")
    return data[: next(ends, None)].decode()


def without_comments(text: str) -> list[str]:
    """The tokens of some SQL, whatever its layout. Keywords are in lower case."""
    data, found = text.encode(), []
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(text), (len(data), None)]):
        token = data[start:end].decode().strip()
        if kind != duckdb.token_type.comment and token != ";":
            found.append(token.lower() if kind == duckdb.token_type.keyword else token)
    return found


def is_complete(text: str) -> bool:
    """Whether the text ends with a semicolon that is in no string, name or comment."""
    starts = [at for at, kind in duckdb.tokenize(text) if kind != duckdb.token_type.comment]
    return bool(starts) and text.encode()[starts[-1] :].startswith(b";")


def _refusal(statement: duckdb.Statement) -> str | None:
    kind = statement.type.name
    tokens = [token.lower() for token in without_comments(statement.query)]
    if kind == "EXPLAIN":
        inner = next((word for word in tokens[1:] if word.strip("(),") not in _EXPLAIN_OPTIONS), "")
        kind = "SELECT" if inner in ("select", "from", "with", "values") else inner.upper()
    if kind not in _ALLOWED:
        return kind
    for word, after in pairwise([*tokens, ""]):
        # DuckDB lets COPY stand inside a SELECT, and U&"..." can spell any name.
        if word in ("copy", "secret") or word.startswith("u&"):
            return word.upper()
        if after.startswith("(") and runs_hidden_sql(word.strip('"')):
            return word.upper()
    return None


def read_only_statements(connection: Connection, text: str) -> list[tuple[str, bool]]:
    """Each statement, once all are checked, and whether it changes a temporary object."""
    statements = connection.extract_statements(text)
    for statement in statements:
        if what := _refusal(statement):
            raise QueryError(
                f"gridlake sql is for reading, so {what} is refused. "
                "To save a result, use -o FILE or --csv."
            )
    return [(without_semicolon(each.query), each.type.name in _CHANGING) for each in statements]


@dataclass(frozen=True)
class Query:
    text: str  # without its semicolon
    tables: tuple[str, ...]  # in lower case, each with its schema if the query names one
    macro_schemas: tuple[str, ...]  # the pipelines whose table macros it calls
    reads_files: bool
    is_ordered: bool
    is_volatile: bool  # its rows may change while its tables do not
    bounds: Mapping[str, tuple[float, float]]  # by column; a guess at the values that it keeps


def _nodes(tree: Any, ctes: frozenset[str]) -> Iterator[tuple[Node, frozenset[str]]]:
    """Every typed node of a syntax tree, with the names of the CTEs that it can see."""
    if isinstance(tree, list):
        for item in tree:
            yield from _nodes(item, ctes)
    elif isinstance(tree, dict):
        # A CTE sees those before it, and itself only in the second half of a recursive union.
        for cte in tree.get("cte_map", {}).get("map", []):
            yield from _nodes(cte["value"], ctes)
            ctes |= {cte["key"].lower()}
        if isinstance(tree.get("type"), str):
            yield tree, ctes
        for key, child in tree.items():
            if key == "right" and "cte_name" in tree:
                yield from _nodes(child, ctes | {tree["cte_name"].lower()})
            elif key != "cte_map" and isinstance(child, dict | list):
                yield from _nodes(child, ctes)


def _why_not_a_query(connection: Connection, text: str) -> str:
    try:
        kinds = [statement.type.name for statement in connection.extract_statements(text)]
    except duckdb.Error as error:
        return str(error)
    if kinds == ["MULTI"]:
        return "a table needs fixed columns, so list the values of a PIVOT: ON column IN (...)"
    others = [kind for kind in kinds if kind != "SELECT"]
    if others:
        return f"it may only read, so {others[0]} is refused"
    return f"it must hold one SELECT, and holds {len(kinds)}"


def _is_volatile(node: Node) -> bool:
    if node["type"] == "COLUMN_REF":
        name = ".".join(node["column_names"]).lower()
        return name in VOLATILE and name.startswith(("current_", "local"))
    name = node.get("function_name", "").lower()
    is_age_until_now = name == "age" and len(_arguments(node)) == 1
    is_sampled = node.get("sample", {}).get("seed", -1) == -1 and "sample" in node
    return name in VOLATILE or is_age_until_now or is_sampled


def _arguments(function: Node) -> list[Node]:
    return [each.get("expression", each) for each in function.get("arguments", [])]


def _bounds(nodes: Iterable[Node]) -> dict[str, tuple[float, float]]:
    """From comparisons of a column with whole numbers, wherever they stand."""
    bounds: dict[str, tuple[float, float]] = {}
    for node in (each for each in nodes if each["type"] in _BOUNDING):
        sides = [node[key] for key in ("left", "right", "input", "lower", "upper") if key in node]
        column, *others = sides or node["children"]
        texts = [str(each.get("literal", {}).get("text")) for each in others]
        if column["type"] == "COLUMN_REF" and texts and all(map(str.isdecimal, texts)):
            name, numbers = column["column_names"][-1].lower(), list(map(float, texts))
            least, most = bounds.get(name, (0, math.inf))
            has_least, has_most = _BOUNDING[node["type"]]
            bounds[name] = min(numbers) if has_least else least, max(numbers) if has_most else most
    return bounds


def _paths(argument: Node) -> Iterator[tuple[int, str]]:
    """Where each path in a table function's argument stands, and a pattern for its files."""
    name, inner = argument.get("function_name"), _arguments(argument)
    if argument["type"] == "VALUE_CONSTANT":
        yield argument["query_location"], str(argument.get("literal", {}).get("text", ""))
    elif name == "list_value":
        for each in inner:
            yield from _paths(each)
    elif name in ("||", "concat") and inner:  # only its start is known
        yield from ((at, f"{start}*") for at, start in _paths(inner[0]))


def _anchored(text: str, paths: list[tuple[int, str]], folder: Path) -> str:
    """The query with `folder` before each relative path that has files there.

    DuckDB's own search path would be tried only after the working folder.
    """
    data = text.encode()
    for at, path in sorted(paths, reverse=True):
        quote = data[at : at + 1]
        is_relative = bool(path) and not os.path.isabs(path) and not path.startswith("~")
        if (
            quote in (b"'", b'"')
            and is_relative
            and glob.glob(path, root_dir=folder, recursive=True)
        ):
            start = os.fsencode(glob.escape(f"{folder}/")).replace(quote, 2 * quote)
            data = data[: at + 1] + start + data[at + 1 :]
    return data.decode(errors="replace")


def _statements(connection: Connection, text: str) -> list[Node]:
    serialize = f"select json_serialize_sql({literal(text)}, skip_null := true, skip_empty := true)"
    [(serialized,)] = connection.execute(serialize).fetchall()
    statements: list[Node] = json.loads(serialized).get("statements", [])
    return statements


def with_schemas(connection: Connection, text: str, schemas: Mapping[str, str]) -> str:
    """A query that takes some tables from other schemas. They are named as in `Query.tables`."""
    changes = set()
    for node, ctes in _nodes(_statements(connection, text), frozenset()):
        if node["type"] == "BASE_TABLE":
            names = [
                node[key] for key in ("catalog_name", "schema_name", "table_name") if key in node
            ]
        elif node["type"] == "COLUMN_REF" and len(node["column_names"]) > 2:
            names = node["column_names"][:2]  # as in peel.summary.removed
        else:
            continue
        table = ".".join(names[-2:]).lower()
        if table in schemas and table not in ctes:
            changes.add((node["query_location"], len(names) - 1, schemas[table]))
    data = text.encode()
    for at, qualifiers, schema in sorted(changes, reverse=True):
        rest = re.sub(rb"\A(?:%b){%d}" % (_QUALIFIER, qualifiers), b"", data[at:])
        data = data[:at] + f" {schema}.".encode() + rest
    return data.decode()


def parse(connection: Connection, text: str, folder: Path | None = None) -> Query:
    """Parse one SELECT. Raises QueryError for anything else, and for one that could write.

    The relative paths in it start at `folder`.
    """
    try:
        statements = _statements(connection, text)
        nodes = list(_nodes(statements, frozenset()))
    except RecursionError as error:
        raise QueryError("it is nested too deeply; split it into several") from error
    if len(statements) != 1:
        raise QueryError(_why_not_a_query(connection, text))

    tables, macro_schemas, reads_files = [], [], False
    paths: list[tuple[int, str]] = []
    for node, ctes in nodes:
        if node["type"].endswith("_QUERY_NODE"):  # such as a COPY or DELETE inside a CTE
            kind = node["type"].removesuffix("_QUERY_NODE")
            raise QueryError(f"it may only read, so {kind} is refused")
        if node["type"] == "TABLE_FUNCTION":
            function = node["function"]["function_name"].lower()
            if runs_hidden_sql(function):
                raise QueryError(f"it may only read, so {function}() is refused")
            if (schema := node["function"].get("schema", "main").lower()) not in ("main", "system"):
                macro_schemas.append(schema)
            elif function not in _PURE_FUNCTIONS:
                reads_files = True
                paths += [
                    path for first in _arguments(node["function"])[:1] for path in _paths(first)
                ]
        elif node["type"] == "BASE_TABLE":
            name, schema = node["table_name"].lower(), node.get("schema_name", "").lower()
            if not schema and "." in name and name not in ctes:  # from 'zones.csv'
                reads_files = True
                paths.append((node["query_location"], node["table_name"]))
            elif schema in ("", "recurring") and name in ctes:
                continue
            else:
                tables.append(f"{schema}.{name}" if schema else name)
    modifiers = statements[0]["node"].get("modifiers", [])
    is_ordered = any(modifier["type"] == "ORDER_MODIFIER" for modifier in modifiers)
    return Query(
        text=without_semicolon(_anchored(text, paths, folder) if folder else text),
        tables=tuple(dict.fromkeys(tables)),
        macro_schemas=tuple(macro_schemas),
        reads_files=reads_files,
        is_ordered=is_ordered,
        is_volatile=any(_is_volatile(node) for node, _ in nodes),
        bounds=_bounds(node for node, _ in nodes),
    )
