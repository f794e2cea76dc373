"""Running a user's SQL so that it can read the lake, and not change it."""

from collections.abc import Iterator
from itertools import pairwise

import duckdb

from gridlake.base.connection import Connection, Relation
from gridlake.base.errors import QueryError

# These reach temporary objects only: the lake is attached read-only.
_CHANGING = {"CREATE", "DROP", "INSERT"}
_ALLOWED = {"SELECT", "EXPLAIN", "MULTI", *_CHANGING}
_EXPLAIN_OPTIONS = {
    *("analyze", "analyse", "verbose", "format"),
    *("json", "text", "html", "graphviz", "yaml", ""),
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


def results(connection: Connection, text: str) -> Iterator[Relation]:
    """Check all the statements, and then run each in turn. Gives the rows, not yet fetched."""
    statements = connection.extract_statements(text)
    for statement in statements:
        if what := _refusal(statement):
            raise QueryError(
                f"gridlake sql is for reading, so {what} is refused. "
                "To save a result, use -o FILE or --csv."
            )
    for statement in statements:
        if statement.type.name in _CHANGING and statement is not statements[-1]:
            connection.execute(statement).fetchall()  # its count of rows is no result
        elif (rows := connection.sql(without_semicolon(statement.query))) is not None:
            yield rows
