"""DuckDB's syntax tree of a query: reading it, walking it, and writing it as SQL again."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from gridlake.base.connection import Connection
from gridlake.base.text import literal

Node = dict[str, Any]

_CANNOT_WRITE = "gridlake must point this query at its tables, but DuckDB cannot write it out again"
_SPELLING = ("query_location", "query_location_length", "is_operator")
_UNORDERED = ("exclude_list", "qualified_exclude_list", "replace_list", "rename_list")


def statements(connection: Connection, text: str) -> list[Node]:
    """The tree of each statement, or none at all unless they are all SELECTs."""
    [(serialized,)] = connection.execute(f"select json_serialize_sql({literal(text)})").fetchall()
    trees: list[Node] = json.loads(serialized).get("statements", [])
    return trees


def nodes(tree: Any, ctes: frozenset[str] = frozenset()) -> Iterator[tuple[Node, frozenset[str]]]:
    """Every typed node of a tree, with the names of the CTEs that it can see."""
    if isinstance(tree, list):
        for item in tree:
            yield from nodes(item, ctes)
    elif isinstance(tree, dict):
        # A CTE sees those before it, and itself only in the second half of a recursive union.
        for cte in tree.get("cte_map", {}).get("map", []):
            yield from nodes(cte["value"], ctes)
            ctes |= {cte["key"].lower()}
        if isinstance(tree.get("type"), str):
            yield tree, ctes
        for key, child in tree.items():
            if key == "right" and "cte_name" in tree:
                yield from nodes(child, ctes | {tree["cte_name"].lower()})
            elif key != "cte_map" and child and isinstance(child, dict | list):
                yield from nodes(child, ctes)


def table_name(node: Node, ctes: frozenset[str]) -> str | None:
    """What a BASE_TABLE names, in lower case and with any schema. None if that is a CTE."""
    schema, name = node["schema_name"].lower(), node["table_name"].lower()
    if schema in ("", "recurring") and name in ctes:
        return None
    return f"{schema}.{name}" if schema else name


def function_name(node: Node) -> str:
    """What a FUNCTION names, in lower case and with any schema."""
    schema, name = node["schema"].lower(), node["function_name"].lower()
    return f"{schema}.{name}" if schema else str(name)


def rename_table(node: Node, schema: str, name: str) -> None:
    """Make a BASE_TABLE name another table. The schema may be empty."""
    node.update(catalog_name="", schema_name=schema, table_name=name)
    node["qualified_name"] = {"path": [schema, name] if schema else [name]}


def _without_spelling(part: Node) -> Node:
    """A part of a tree without the differences that writing it makes, which change no meaning."""
    node = {key: child for key, child in part.items() if key not in _SPELLING}
    for key in node.keys() & _UNORDERED:
        node[key].sort(key=repr)
    if node.get("name") and "expression" in node:  # a named argument may have its name twice
        node["expression"]["alias"] = ""
    if "group_sets" in node:  # they hold places in a list whose order may change
        grouped = node.pop("group_expressions")
        sets = (sorted(repr(grouped[place]) for place in places) for places in node["group_sets"])
        node["group_sets"] = list(sets)
    if node.get("star_expr") and node["star_expr"].get("literal", {}).get("kind") == "STRING":
        # A PIVOT's `IN (north)` is written as `IN ('north')`.
        value = {"type": {"id": "VARCHAR", "type_info": None}, "is_null": False}
        node.update(
            star_expr=None, values=[{**value, "value": node["star_expr"]["literal"]["text"]}]
        )
    if node.get("type") == "SUBQUERY" and node["alias"] == "valueslist":
        # VALUES gains a `select * from` each time that it is written.
        rows: Node = node["subquery"]["node"].get("from_table", {})
        if rows.get("type") == "EXPRESSION_LIST":
            return rows
    return node


def _meaning(trees: list[Node]) -> object:
    return json.loads(json.dumps(trees), object_hook=_without_spelling)


def _written(connection: Connection, statement: Node) -> str:
    serialized = literal(json.dumps({"error": False, "statements": [statement]}))
    try:
        [(text,)] = connection.execute(f"select json_deserialize_sql({serialized})").fetchall()
    except duckdb.SerializationException as error:  # as for a chain of some sixty operators
        raise duckdb.NotImplementedException(
            f"{_CANNOT_WRITE}. If an expression is very long, split it.\n{error}"
        ) from error
    return str(text)


def _selecting(connection: Connection, expressions: list[Node]) -> Node:
    [statement] = statements(connection, "select 1")
    statement["node"]["select_list"] = expressions
    return statement


def as_sql(connection: Connection, statement: Node) -> str:
    """The SQL of a statement's tree. Raises a DuckDB error unless it parses to that tree again."""
    text = _written(connection, statement)
    if _meaning(statements(connection, text)) != _meaning([statement]):
        raise duckdb.NotImplementedException(
            f"{_CANNOT_WRITE} with the same meaning. "
            f"Say in another way the part that differs here:\n{text}"
        )
    return text


def expression_as_sql(connection: Connection, expression: Node) -> str:
    """The SQL of an expression's tree, held to the same test as in `as_sql`."""
    return as_sql(connection, _selecting(connection, [expression])).removeprefix("SELECT ")


def _is_named_after_tables(expression: Node) -> bool:
    """Whether an expression's column is named by its text, and that text may name a table."""
    if expression["alias"] or expression["type"] == "COLUMN_REF":
        return False
    parts = [node for node, _ in nodes(expression)]
    subqueries = [node["subquery"] for node in parts if node["type"] == "SUBQUERY"]
    inner = {id(node) for node, _ in nodes(subqueries)}
    if any(node["type"] == "STAR" and id(node) not in inner for node in parts):
        return False  # `columns(...)` hands on the names of its columns
    return bool(subqueries) or any(len(node.get("column_names", ())) > 2 for node in parts)


def keep_column_names(connection: Connection, statement: Node) -> None:
    """Give an alias to each column whose name would change with the name of a table."""
    selected = [item for node, _ in nodes(statement) for item in node.get("select_list", ())]
    for expression in filter(_is_named_after_tables, selected):  # outer ones come first
        text = _written(connection, _selecting(connection, [expression]))
        expression["alias"] = text.removeprefix("SELECT ")
