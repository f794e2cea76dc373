"""What DuckDB's own parser says of a query."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from gridlake.db.connection import Connection
from gridlake.db.quoting import literal
from gridlake.db.readonly_sql import runs_hidden_sql, without_semicolon
from gridlake.errors import QueryError

Node = dict[str, Any]

# The rows of any other table function, such as read_csv, may change while the SQL does not.
_PURE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}


@dataclass(frozen=True)
class Query:
    text: str  # without its semicolon
    tables: tuple[str, ...]  # in lower case, each with its schema if the query names one
    reads_files: bool
    is_ordered: bool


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


def parse(connection: Connection, text: str) -> Query:
    """Parse one SELECT. Raises QueryError for anything else, and for one that could write."""
    serialize = f"select json_serialize_sql({literal(text)}, skip_null := true, skip_empty := true)"
    [(serialized,)] = connection.execute(serialize).fetchall()
    try:
        statements = json.loads(serialized).get("statements", [])
        nodes = list(_nodes(statements, frozenset()))
    except RecursionError as error:
        raise QueryError("it is nested too deeply; split it into several") from error
    if len(statements) != 1:
        raise QueryError(_why_not_a_query(connection, text))

    tables, reads_files = [], False
    for node, ctes in nodes:
        if node["type"].endswith("_QUERY_NODE"):  # such as a COPY or DELETE inside a CTE
            kind = node["type"].removesuffix("_QUERY_NODE")
            raise QueryError(f"it may only read, so {kind} is refused")
        if node["type"] == "TABLE_FUNCTION":
            function = node["function"]["function_name"].lower()
            if runs_hidden_sql(function):
                raise QueryError(f"it may only read, so {function}() is refused")
            reads_files |= function not in _PURE_FUNCTIONS
        elif node["type"] == "BASE_TABLE":
            name, schema = node["table_name"].lower(), node.get("schema_name", "").lower()
            if not schema and "." in name and name not in ctes:  # from 'zones.csv'
                reads_files = True
            elif schema in ("", "recurring") and name in ctes:
                continue
            else:
                tables.append(f"{schema}.{name}" if schema else name)
    modifiers = statements[0]["node"].get("modifiers", [])
    is_ordered = any(modifier["type"] == "ORDER_MODIFIER" for modifier in modifiers)
    return Query(without_semicolon(text), tuple(dict.fromkeys(tables)), reads_files, is_ordered)
