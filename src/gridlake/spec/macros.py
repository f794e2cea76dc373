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
_STARTS = [
    ["create", *middle, word]
    for middle in ([], ["or", "replace"])
    for word in ("macro", "function")
]


@dataclass(frozen=True)
class Macro:
    file: SqlFile
    statement: str  # makes it in the pipeline's schema
    query: str  # its body as a SELECT, to be parsed


def _tokens(statement: str) -> Iterator[tuple[str, int]]:
    """Each token in lower case and without quotes, with the place of its first byte."""
    data = statement.encode()
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(statement), (len(data), None)]):
        if kind != duckdb.token_type.comment:
            yield data[start:end].decode().strip().strip('"').lower(), start


def _parsed(file: SqlFile, statement: str) -> tuple[str, Macro]:
    """A macro and its name. DuckDB gives no syntax tree of one, so its head is read by tokens."""
    statement = parser.without_semicolon(statement)
    words, places = zip(*_tokens(statement), strict=True)
    start = next((len(head) for head in _STARTS if list(words[: len(head)]) == head), None)
    if start is None or "as" not in words or "(" not in words:
        raise ModelError(f"{file.path}: {_FORM}")
    opening, body = words.index("("), words.index("as") + 1
    name = "".join(words[start:opening]).removeprefix(f"{file.schema}.")
    if not name.isidentifier() or {"select", "from"}.intersection(words[opening:body]):
        raise ModelError(f"{file.path}: {_FORM}")

    def text_from(token: int) -> str:
        return statement.encode()[places[token] :].decode()

    query = text_from(body + 1) if words[body] == "table" else f"select {text_from(body)}"
    head = f"create or replace macro {identifier(file.schema)}.{identifier(name)}"
    return name, Macro(file, f"{head}{text_from(opening)}\n", query)


class Macros:
    """Those of one folder."""

    def __init__(self, connection: Connection, given: SqlFile, files: Iterable[SqlFile]) -> None:
        """`given` has those that every folder has, which yield to the folder's own."""
        self.connection, self.schema = connection, given.schema
        own: dict[str, Macro] = {}
        for name, macro in (found for file in files for found in self._in_file(file)):
            if own.setdefault(name, macro) is not macro:
                raise ModelError(f"{macro.file.path}: {own[name].file.path} has a macro {name} too")
        self.own = list(own)
        self.by_name = dict(self._in_file(given)) | own
        # As a query may spell them.
        self.spellings = {*self.by_name, *(f"{self.schema}.{name}" for name in self.by_name)}
        self._queries: dict[str, parser.Query] = {}

    def _in_file(self, file: SqlFile) -> list[tuple[str, Macro]]:
        with loader.as_model_errors(file.path):
            statements = self.connection.extract_statements(file.text)
        return [_parsed(file, statement.query) for statement in statements]

    def _query_of(self, name: str) -> parser.Query:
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
        """The macros among some functions and all that they use, each after those that it uses."""
        needed = []
        for function in sorted(self.spellings.intersection(functions)):
            name = function.removeprefix(f"{self.schema}.")
            if name in users:
                cycle = " uses ".join([*users[users.index(name) :], name])
                raise ModelError(f"{self.by_name[name].file.path}: it is in a cycle: {cycle}")
            needed += [*self.needed_by(self._query_of(name).functions, (*users, name)), name]
        return list(dict.fromkeys(needed))

    def added_to(self, model: Model, functions: Iterable[str], known: Collection[str]) -> Model:
        """A model that calls some functions, with its macros and the tables that those read."""
        names = self.needed_by(functions)
        reads = {
            loader.resolve(self.by_name[name].file, table, known)
            for name in names
            for table in self._query_of(name).tables
        }
        return replace(
            model,
            macros=tuple(names),
            reads=tuple(sorted(reads.union(model.reads))),
            is_volatile=model.is_volatile
            or any(self._query_of(name).is_volatile for name in names),
        )

    def create(self, names: Iterable[str]) -> None:
        for macro in map(self.by_name.__getitem__, names):
            with loader.as_model_errors(macro.file.path):
                self.connection.execute(macro.statement)
