"""Running a user's SQL so that it can read the lake, and not change it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import duckdb

from gridlake.errors import QueryError
from gridlake.lake import catalog
from gridlake.lake.catalog import Connection
from gridlake.lake.store import Lake
from gridlake.threads import on_interrupt

# CREATE, DROP and INSERT reach temporary objects only: the lake is attached read-only.
_ALLOWED = {"SELECT", "EXPLAIN", "MULTI", "CREATE", "DROP", "INSERT"}
# DuckDB lets COPY stand inside a SELECT, and these functions run SQL that cannot be seen here.
_WRITES = re.compile(r"copy|secret|u&.*")
_RUNS_SQL = re.compile(r"query|json_execute_serialized_sql|\w+_(external_resource|grammar_ext)\w*")
_EXPLAINED = re.compile(r"(analy[sz]e|verbose|format|json|text|html|graphviz|yaml|[(),])+")


def _tokens(text: str) -> list[str]:
    """Keywords, names and operators in lower case. Strings and comments are left out."""
    data = text.encode()
    tokens = [*duckdb.tokenize(text), (len(data), duckdb.token_type.comment)]
    return [
        data[start:end].decode(errors="replace").strip().lower()
        for (start, kind), (end, _) in pairwise(tokens)
        if kind not in (duckdb.token_type.comment, duckdb.token_type.string_const)
    ]


def _unterminated(text: str) -> str:
    """A statement up to its semicolon, so that it can stand inside another."""
    data = text.encode()
    ends = (at for at, _ in duckdb.tokenize(text) if data[at : at + 1] == b";")
    return data[: next(ends, None)].decode()


def _refusal(statement: duckdb.Statement) -> str | None:
    kind, tokens = statement.type.name, _tokens(statement.query)
    if kind == "EXPLAIN":
        inner = next((word for word in tokens[1:] if not _EXPLAINED.fullmatch(word)), "")
        kind = "SELECT" if inner in ("select", "from", "with", "values") else inner.upper()
    if kind not in _ALLOWED:
        return kind
    for word, after in pairwise([*tokens, ""]):
        if _WRITES.fullmatch(word) or (_RUNS_SQL.fullmatch(word.strip('"')) and after[:1] == "("):
            return word.upper()
    return None


@contextmanager
def querying(connection: Connection) -> Iterator[None]:
    try:
        with on_interrupt(connection.interrupt):
            yield
    except duckdb.Error as error:
        raise QueryError(str(error)) from error


def connect(lake: Lake) -> Connection:
    connection = catalog.connect(lake)
    # Settings could send logs, profiles or spilled rows to any path.
    connection.execute("set lock_configuration = true")
    return connection


def run(connection: Connection, text: str) -> duckdb.DuckDBPyRelation | None:
    """Check all the statements, run them, and give the last one's rows, not yet fetched."""
    statements = connection.extract_statements(text)
    for statement in statements:
        if what := _refusal(statement):
            raise QueryError(
                f"gridlake sql is for reading, so {what} is refused. "
                "To save a result, use -o FILE or --csv."
            )
    for statement in statements[:-1]:
        connection.execute(statement)
    return connection.sql(_unterminated(statements[-1].query)) if statements else None
