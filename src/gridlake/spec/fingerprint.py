"""What counts as a change to a SQL file: all but comments, layout and the case of keywords.

A pipeline's fingerprint is a hash of these tokens, among other things. When it changes, every input
runs again.
"""

from itertools import pairwise

import duckdb

from gridlake.base.connection import Connection
from gridlake.base.text import literal


def _have_one_syntax_tree(connection: Connection, first: str, second: str) -> bool:
    """Whether two queries parse to the same syntax tree.

    It is False for all but queries, since DuckDB gives no tree of a `create table`.
    """
    trees = (f"json_serialize_sql({literal(text)})" for text in (first, second))
    test = (
        f"select a = b and not (a ->> 'error')::boolean from (values ({', '.join(trees)})) t(a, b)"
    )
    return connection.execute(test).fetchall() == [(True,)]


def tokens_of(connection: Connection, text: str) -> list[str]:
    """Return the tokens of some SQL, without its comments.

    A keyword may also be a name, as in `as First`, and `unpivot` makes a value of a name. So the
    keywords are put in lower case only if DuckDB then parses the text as it did before.
    """
    data = text.encode()
    lowered = bytearray(data)
    spans = []
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(text), (len(data), None)]):
        if kind == duckdb.token_type.keyword:
            lowered[start:end] = data[start:end].lower()
        if kind != duckdb.token_type.comment:
            spans.append(slice(start, end))
    if lowered != data and _have_one_syntax_tree(connection, text, lowered.decode()):
        data = bytes(lowered)
    tokens = (data[span].decode().strip() for span in spans)
    return [token for token in tokens if token != ";"]
