"""What DuckDB's own parser says of some SQL: whether it only reads, and which tables."""

import glob
import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import duckdb

from gridlake.base import syntax
from gridlake.base.connection import Connection
from gridlake.base.errors import QueryError
from gridlake.base.syntax import Node

# These reach temporary objects only: the lake is attached read-only.
_CHANGING = {"CREATE", "DROP", "INSERT"}
_ALLOWED = {"SELECT", "EXPLAIN", "MULTI", *_CHANGING}
_EXPLAIN_OPTIONS = {
    *("analyze", "analyse", "verbose", "format"),
    *("json", "text", "html", "graphviz", "yaml", ""),
}

# The rows of any other table function, such as read_csv, may change while the SQL does not.
PURE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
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
    data, tokens = text.encode(), []
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(text), (len(data), None)]):
        token = data[start:end].decode().strip()
        if kind != duckdb.token_type.comment and token != ";":
            tokens.append(token.lower() if kind == duckdb.token_type.keyword else token)
    return tokens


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
    """Split SQL into statements, each with whether it changes a temporary object.

    Raises QueryError if any of them could change something else.
    """
    statements = connection.extract_statements(text)
    for statement in statements:
        if what := _refusal(statement):
            raise QueryError(
                f"gridlake sql is for reading, so {what} is refused. "
                "To save a result, use -o FILE or --csv."
            )
    return [
        (without_semicolon(statement.query), statement.type.name in _CHANGING)
        for statement in statements
    ]


@dataclass(frozen=True)
class Query:
    """What `parse` finds out about one SELECT."""

    text: str  # without its semicolon
    tables: tuple[str, ...]  # in lower case, each with its schema if the query names one
    macro_schemas: tuple[str, ...]  # the pipelines whose table macros it calls
    functions: frozenset[str]  # all that it calls, in lower case, each with any schema
    reads_files: bool
    is_ordered: bool
    is_volatile: bool  # its rows may change while its tables do not
    bounds: Mapping[str, tuple[float, float]]  # by column; a guess at the values that it keeps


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
    is_age_until_now = name == "age" and len(arguments_of(node)) == 1
    is_sampled = bool(node.get("sample")) and node["sample"]["seed"] == -1
    return name in VOLATILE or is_age_until_now or is_sampled


def arguments_of(function: Node) -> list[Node]:
    return [argument.get("expression", argument) for argument in function.get("arguments", [])]


def _bounds(nodes: Iterable[Node]) -> dict[str, tuple[float, float]]:
    """From comparisons of a column with whole numbers, wherever they stand."""
    bounds: dict[str, tuple[float, float]] = {}
    for node in (node for node in nodes if node["type"] in _BOUNDING):
        sides = [node[key] for key in ("left", "right", "input", "lower", "upper") if key in node]
        column, *others = sides or node["children"]
        texts = [str(other.get("literal", {}).get("text")) for other in others]
        if column["type"] == "COLUMN_REF" and texts and all(map(str.isdecimal, texts)):
            name, numbers = column["column_names"][-1].lower(), list(map(float, texts))
            least, most = bounds.get(name, (0, math.inf))
            has_least, has_most = _BOUNDING[node["type"]]
            bounds[name] = min(numbers) if has_least else least, max(numbers) if has_most else most
    return bounds


def _paths(argument: Node) -> Iterator[tuple[Node, str]]:
    """Each constant that starts a path in a function's argument, and a pattern for its files."""
    name, inner = argument.get("function_name"), arguments_of(argument)
    if argument["type"] == "VALUE_CONSTANT":
        yield argument, argument["literal"]["text"]
    elif name == "list_value":
        for item in inner:
            yield from _paths(item)
    elif name in ("||", "concat") and inner:  # only its start is known
        yield from ((constant, f"{start}*") for constant, start in _paths(inner[0]))


def _has_files_in(folder: Path, path: str) -> bool:
    is_relative = bool(path) and not os.path.isabs(path) and not path.startswith("~")
    return is_relative and bool(glob.glob(path, root_dir=folder, recursive=True))


def _anchored(connection: Connection, statement: Node, paths: list[Node], folder: Path) -> str:
    """The statement's SQL with `folder` before some paths, which are tables or constants in it.

    DuckDB's own search path would be tried only after the working folder.
    """
    syntax.keep_column_names(connection, statement)
    start = os.fsencode(glob.escape(f"{folder}/")).decode(errors="replace")
    for path in paths:
        if path["type"] == "BASE_TABLE":
            syntax.rename_table(path, "", start + path["table_name"])
        else:
            path["literal"]["text"] = start + path["literal"]["text"]
    return syntax.as_sql(connection, statement)


def with_schemas(connection: Connection, text: str, schemas: Mapping[str, str]) -> str:
    """A query that takes some tables from other schemas. They are named as in `Query.tables`.

    Its columns keep their names. If it names none of those tables, its text is given as it is.
    """
    [statement] = syntax.statements(connection, text)
    moved = []
    for node, ctes in syntax.nodes(statement):
        table = None
        if node["type"] == "BASE_TABLE":
            table = syntax.table_name(node, ctes)
        elif node["type"] == "COLUMN_REF" and len(node["column_names"]) > 2:
            table = ".".join(node["column_names"][:2]).lower()  # as in peel.summary.removed
        if table is not None and table in schemas:
            moved.append((node, schemas[table].strip('"')))
    if not moved:
        return text
    syntax.keep_column_names(connection, statement)
    for node, schema in moved:
        if node["type"] == "BASE_TABLE":
            syntax.rename_table(node, schema, node["table_name"])
        else:
            node["column_names"][0] = schema
    return syntax.as_sql(connection, statement)


def parse(
    connection: Connection, text: str, folder: Path | None = None, macros: Collection[str] = ()
) -> Query:
    """Parse one SELECT. Raises QueryError for anything else, and for one that could write.

    The relative paths in it start at `folder`. The caller answers for what the `macros` read.
    """
    try:
        statements = syntax.statements(connection, text)
        nodes = list(syntax.nodes(statements))
    except RecursionError as error:
        raise QueryError("it is nested too deeply; split it into several") from error
    if len(statements) != 1:
        raise QueryError(_why_not_a_query(connection, text))

    tables, macro_schemas, reads_files = [], [], False
    paths: list[tuple[Node, str]] = []
    for node, ctes in nodes:
        if node["type"].endswith("_QUERY_NODE"):  # such as a COPY or DELETE inside a CTE
            kind = node["type"].removesuffix("_QUERY_NODE")
            raise QueryError(f"it may only read, so {kind} is refused")
        if node["type"] == "TABLE_FUNCTION":
            function = node["function"]["function_name"].lower()
            if runs_hidden_sql(function):
                raise QueryError(f"it may only read, so {function}() is refused")
            if syntax.function_name(node["function"]) in macros:
                continue
            if (schema := node["function"]["schema"].lower()) not in ("", "main", "system"):
                macro_schemas.append(schema)
            elif function not in PURE_FUNCTIONS:
                reads_files = True
                if arguments := arguments_of(node["function"]):
                    paths += _paths(arguments[0])
        elif node["type"] == "BASE_TABLE" and (name := syntax.table_name(node, ctes)):
            if not node["schema_name"] and "." in name:  # from 'zones.csv'
                reads_files = True
                paths.append((node, node["table_name"]))
            else:
                tables.append(name)
    if folder and (relative := [node for node, path in paths if _has_files_in(folder, path)]):
        text = _anchored(connection, statements[0], relative, folder)
    modifiers = statements[0]["node"].get("modifiers", [])
    is_ordered = any(modifier["type"] == "ORDER_MODIFIER" for modifier in modifiers)
    return Query(
        text=without_semicolon(text),
        tables=tuple(dict.fromkeys(tables)),
        macro_schemas=tuple(macro_schemas),
        functions=frozenset(
            syntax.function_name(node) for node, _ in nodes if node["type"] == "FUNCTION"
        ),
        reads_files=reads_files,
        is_ordered=is_ordered,
        is_volatile=any(_is_volatile(node) for node, _ in nodes),
        bounds=_bounds(node for node, _ in nodes),
    )
