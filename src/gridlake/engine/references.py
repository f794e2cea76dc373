"""Finding where a query names a table, and which conditions on the run its rows must meet.

A *reference* is one place where a query names a table, and a run's *stamp* is its columns `run_id`,
`job` and `input`. A condition counts only if dropping the runs that fail it cannot change the
answer:

- It is one of the terms joined by `and` in the WHERE of the SELECT that names the table.
- It holds only that table's `run_id`, `job` and `input`, constants, comparisons and text functions.
- Between the table and the WHERE there is no sample, and no join that could pad or re-pair rows.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from gridlake.base import syntax
from gridlake.base.parser import PURE_FUNCTIONS
from gridlake.base.syntax import Node
from gridlake.lake.records import Stamp

_PLAIN_CLASSES = {"CONSTANT", "COMPARISON", "BETWEEN", "CONJUNCTION"}
_PLAIN_OPERATORS = {
    *("COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"),
    "ORDER_MODIFIER",  # which every function has, though it is empty
}
_PLAIN_FUNCTIONS = {
    *("~~", "!~~", "~~*", "!~~*", "~~~", "like_escape"),  # `like`, `ilike` and `glob`
    *("^@", "starts_with", "ends_with", "prefix", "suffix", "contains", "list_contains"),
    *("regexp_matches", "regexp_full_match", "regexp_extract", "split_part", "parse_filename"),
    *("||", "concat", "lower", "upper", "left", "right", "substr", "substring", "replace"),
    *("length", "list_value"),
}
# These tell which database a query runs in.
_ABOUT_THE_DATABASE = {
    *("current_catalog", "current_database", "current_schema", "current_schemas"),
    *("current_setting", "in_search_path"),
}


@dataclass(frozen=True)
class Reference:
    """One place where a query names a table, with the conditions on the runs that it needs."""

    table: str  # in lower case, with its schema if the query names one
    conditions: list[Node]  # on the bare columns run_id, job and input
    needs_rows: bool  # else only its columns matter, as under `describe` or `limit 0`


def _needs_the_catalog(node: Node) -> bool:
    """Whether a node could tell the catalog from other views that have the rows it needs."""
    sample = node.get("sample") or {}
    has_seeded_sample = sample.get("seed", -1) != -1
    if node.get("ref_type") == "POSITIONAL" or has_seeded_sample:
        return True  # its answer follows the order of the rows
    match node["type"]:
        case "BASE_TABLE":
            return bool(node["catalog_name"])
        case "TABLE_FUNCTION":  # such as a macro or query_table, which read tables unseen
            name = node["function"]["function_name"].lower()
            return not (name in PURE_FUNCTIONS or name.startswith("read_"))
        case "SHOW_REF":
            return not node["query"]
        case "FUNCTION":
            path = [name.lower() for name in node["qualified_name"]["path"]]
            return path[0] == "lake" or path[-1] in _ABOUT_THE_DATABASE
        case "COLUMN_REF":
            return node["column_names"][-1].lower() in _ABOUT_THE_DATABASE
    return False


def _reads_no_rows(node: Node) -> bool:
    limits = [item["limit"] for item in node.get("modifiers", ()) if item.get("limit")]
    is_limited_to_0 = {"kind": "INTEGER", "text": "0"} in [limit.get("literal") for limit in limits]
    return is_limited_to_0 or node.get("show_type") == "DESCRIBE"


def _filtered_tables(source: Node, owns_bare_names: bool = True) -> Iterator[tuple[Node, bool]]:
    """Yield the tables in a FROM whose rows reach its WHERE as they are, or not at all.

    With each comes whether a bare `input` there is surely its own. After `using (input)` that is
    the first table's, unless the `using` stands in a join to the right.
    """
    if source["sample"]:
        return
    if source["type"] == "BASE_TABLE" and not source["column_name_alias"]:
        yield source, owns_bare_names
    elif source["type"] == "JOIN" and source["ref_type"] in ("REGULAR", "NATURAL", "CROSS"):
        left, right = source["left"], source["right"]
        if source["join_type"] in ("INNER", "LEFT", "SEMI", "ANTI"):
            yield from _filtered_tables(left, owns_bare_names and right["type"] != "JOIN")
        if source["join_type"] == "INNER":
            yield from _filtered_tables(right, owns_bare_names=False)


def _terms(condition: Node) -> Iterator[Node]:
    """Yield the terms that `and` joins in a condition."""
    if condition["type"] == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from _terms(child)
    else:
        yield condition


def _is_on_the_stamp(term: Node, qualifiers: list[list[str]]) -> bool:
    """Whether a term depends only on stamp columns that have one of `qualifiers` before them."""
    for node, _ in syntax.nodes(term):
        if node["type"] == "COLUMN_REF":
            *qualifier, column = (name.lower() for name in node["column_names"])
            is_plain = column in Stamp._fields and qualifier in qualifiers
        elif node["type"] == "FUNCTION":
            is_plain = not node["schema"] and node["function_name"].lower() in _PLAIN_FUNCTIONS
        else:
            is_plain = node.get("class") in _PLAIN_CLASSES or node["type"] in _PLAIN_OPERATORS
        if not is_plain:
            return False
    return True


def _with_bare_columns(term: Node) -> Node:
    """Return a copy of a term in which no column has a table's name before it."""
    copy: Node = json.loads(json.dumps(term))  # deepcopy would run out of stack in a long term
    for node, _ in syntax.nodes(copy):
        if node["type"] == "COLUMN_REF":
            del node["column_names"][:-1]
    return copy


def _conditions(select: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Yield each table that a SELECT's WHERE may narrow, with the terms that do."""
    if not select["where_clause"] or select["sample"]:  # a sample is drawn before the WHERE
        return
    terms = list(_terms(select["where_clause"]))
    for table, owns_bare_names in _filtered_tables(select["from_table"]):
        qualifiers = [[(table["alias"] or table["table_name"]).lower()]]
        if owns_bare_names:
            qualifiers.append([])
        stamp_terms = [term for term in terms if _is_on_the_stamp(term, qualifiers)]
        yield table, [_with_bare_columns(term) for term in stamp_terms]


def references_in(statement: Node) -> list[Reference] | None:
    """Return all of a query's references to tables, or None if only the catalog may answer it."""
    references = []
    conditions: dict[int, list[Node]] = {}  # by the id of a table's node
    unread: set[int] = set()  # the ids of the nodes whose rows are never read
    for node, ctes in syntax.nodes(statement):  # a SELECT comes before its tables
        if _needs_the_catalog(node):
            return None
        if _reads_no_rows(node):
            unread.update(id(inner) for inner, _ in syntax.nodes(node))
        if node["type"] == "SELECT_NODE":
            conditions.update((id(table), terms) for table, terms in _conditions(node))
        elif node["type"] == "BASE_TABLE" and (name := syntax.table_name(node, ctes)):
            is_a_file = "." in node["table_name"]
            if not is_a_file:
                terms = conditions.get(id(node), [])
                references.append(Reference(name, terms, needs_rows=id(node) not in unread))
    return references
