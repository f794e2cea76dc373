"""A folder's macros: the statements in macros/, and which of them a query needs."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import duckdb

from gridlake.base import parser
from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError
from gridlake.base.text import identifier
from gridlake.spec import loader
from gridlake.spec.model import Model, SqlFile

_FORM = "it may hold only `create macro NAME(...) as ...`"
_HEADS = (
    ("create", "macro"),
    ("create", "function"),
    ("create", "or", "replace", "macro"),
    ("create", "or", "replace", "function"),
)


@dataclass(frozen=True)
class Macro:
    """One `create macro` statement."""

    name: str
    file: SqlFile
    statement: str  # makes it in the pipeline's schema
    query: str  # its body as a SELECT, to be parsed


def _tokens(statement: str) -> Iterator[tuple[str, int]]:
    """Yield each token in lower case and without quotes, with the offset of its first byte."""
    data = statement.encode()
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(statement), (len(data), None)]):
        if kind != duckdb.token_type.comment:
            yield data[start:end].decode().strip().strip('"').lower(), start


def _parse_macro(file: SqlFile, statement: str) -> Macro:
    """Parse a `create macro`. DuckDB gives no syntax tree of one, so it is read by its tokens."""
    statement = parser.without_semicolon(statement)
    words, offsets = zip(*_tokens(statement), strict=True)
    name_start = next((len(head) for head in _HEADS if words[: len(head)] == head), None)
    if name_start is None or "as" not in words or "(" not in words:
        raise ModelError(f"{file.path}: {_FORM}")
    bracket = words.index("(")
    body_start = words.index("as") + 1
    name = "".join(words[name_start:bracket]).removeprefix(f"{file.schema}.")
    if not name.isidentifier() or {"select", "from"}.intersection(words[bracket:body_start]):
        raise ModelError(f"{file.path}: {_FORM}")

    def text_from(index: int) -> str:
        return statement.encode()[offsets[index] :].decode()

    if words[body_start] == "table":
        query = text_from(body_start + 1)
    else:
        query = f"select {text_from(body_start)}"
    head = f"create or replace macro {identifier(file.schema)}.{identifier(name)}"
    return Macro(name, file, f"{head}{text_from(bracket)}\n", query)


class Macros:
    """The macros that the queries of one folder can use."""

    def __init__(self, connection: Connection, given: SqlFile, files: Iterable[SqlFile]) -> None:
        """Parse the folder's `files`, and `given`, which has the macros that every folder has.

        A macro of the folder's own wins over a given one of its name.
        """
        self.connection = connection
        self.schema = given.schema
        declared: dict[str, Macro] = {}
        for file in files:
            for macro in self._in_file(file):
                if macro.name in declared:
                    first = declared[macro.name].file
                    raise ModelError(f"{file.path}: {first.path} has a macro {macro.name} too")
                declared[macro.name] = macro
        self.declared = list(declared)  # the names of the folder's own
        self.by_name = {macro.name: macro for macro in self._in_file(given)} | declared
        # As a query may spell them.
        self.spellings = {*self.by_name, *(f"{self.schema}.{name}" for name in self.by_name)}
        self._queries: dict[str, parser.Query] = {}

    def _in_file(self, file: SqlFile) -> list[Macro]:
        with loader.as_model_errors(file.path):
            statements = self.connection.extract_statements(file.text)
        return [_parse_macro(file, statement.query) for statement in statements]

    def _query_of(self, name: str) -> parser.Query:
        """Return a macro's body, which is parsed on first use."""
        if name not in self._queries:
            macro = self.by_name[name]
            with loader.as_model_errors(macro.file.path):
                query = parser.parse(self.connection, macro.query, macros=self.spellings)
            if query.reads_files or query.macro_schemas:
                raise ModelError(
                    f"{macro.file.path}: a macro may read only its pipeline's tables and macros"
                )
            self._queries[name] = query
        return self._queries[name]

    def needed_by(self, functions: Iterable[str], users: tuple[str, ...] = ()) -> list[str]:
        """Return the macros among some functions, and all that those use in turn.

        Each comes after those that it uses. `users` is the chain of macros that has led here.
        """
        needed = []
        for function in sorted(self.spellings.intersection(functions)):
            name = function.removeprefix(f"{self.schema}.")
            if name in users:
                cycle = " uses ".join([*users[users.index(name) :], name])
                raise ModelError(f"{self.by_name[name].file.path}: it is in a cycle: {cycle}")
            needed += [*self.needed_by(self._query_of(name).functions, (*users, name)), name]
        return list(dict.fromkeys(needed))

    def added_to(self, model: Model, functions: Iterable[str], known: Collection[str]) -> Model:
        """Return a model that calls `functions`, with its macros and the tables that those read."""
        names = self.needed_by(functions)
        reads = {
            loader.resolve(self.by_name[name].file, table, known)
            for name in names
            for table in self._query_of(name).tables
        }
        has_a_volatile_macro = any(self._query_of(name).is_volatile for name in names)
        return replace(
            model,
            macros=tuple(names),
            reads=tuple(sorted(reads.union(model.reads))),
            is_volatile=model.is_volatile or has_a_volatile_macro,
        )

    def create(self, names: Iterable[str]) -> None:
        """Create some macros on the connection, in the order given."""
        for name in names:
            macro = self.by_name[name]
            with loader.as_model_errors(macro.file.path):
                self.connection.execute(macro.statement)
