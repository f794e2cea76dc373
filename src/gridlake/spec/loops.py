"""A table's loop: TABLE.toml has its steps, and the folder TABLE/ has their queries."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError, unknown
from gridlake.base.text import identifier
from gridlake.spec import loader
from gridlake.spec.model import NAME, Model, Move

_FORMS = '"TABLE", "TABLE = QUERY" or { while = "NAME", do = [...] }'
_MOST_PASSES = 20  # in which the types of the working tables must come to rest


def steps_in(path: Path, shown: str) -> Any:
    import tomllib  # slow to import, and a built-in's loop is read already

    try:
        declared = tomllib.loads(loader.text_of(path, shown))
    except ValueError as error:  # also for an integer of more digits than Python reads
        raise ModelError(f"{shown}: {str(error).partition('; use sys.')[0]}") from error
    except RecursionError as error:
        raise ModelError(f"{shown}: its lists or tables are nested too deeply") from error
    if wrong := declared.keys() - {"steps"}:
        raise ModelError(f"{shown}: {unknown('key', min(wrong), ['steps'])}")
    return declared.get("steps")


@dataclass
class Loop:
    """Turns steps into moves, and gathers which of the pipeline's tables they read."""

    shown: str  # its file
    queries: Mapping[str, Path]
    tables: list[str]  # the pipeline's, by their full names
    parse: Callable[[Path, list[str]], Model]  # a query that may read some tables
    reads: set[str] = field(default_factory=set)
    is_volatile: bool = False  # a step asks for the time or for chance

    def _move(self, name: str, working: list[str]) -> Move:
        if name not in self.queries:
            raise ModelError(f"{self.shown}: {unknown('query', name, list(self.queries))}")
        model = self.parse(self.queries[name], [*self.tables, *working])
        self.reads.update(set(model.reads) - set(working))
        self.is_volatile |= model.is_volatile
        return Move(name, model.path, str(model.query))

    def moves(self, steps: Any, working: list[str]) -> Iterator[Move]:
        """The tables that they fill are added to `working`."""
        if not steps or not isinstance(steps, list):
            raise ModelError(f"{self.shown}: `steps` and each `do` must be a list of steps")
        for step in steps:
            if isinstance(step, str):
                table, _, query = (word.strip() for word in step.partition("="))
                is_taken = any(name.endswith(f".{table}") for name in self.tables)
                if is_taken or not NAME.fullmatch(table):
                    raise ModelError(
                        f"{self.shown}: a working table cannot have the name {table!r}"
                    )
                yield replace(self._move(query or table, working), fills=table)
                working.append(table)
            elif isinstance(step, dict) and step.keys() == {"while", "do"}:
                if (name := str(step["while"])) in working:
                    test = Move(name, self.shown, f"from {identifier(name)}")
                else:
                    test = self._move(name, working)
                # What only the body fills is not known after it, since it may never run.
                yield replace(test, body=tuple(self.moves(step["do"], list(working))))
            else:
                raise ModelError(f"{self.shown}: a step is {_FORMS}, not {step!r}")


def flattened(moves: Iterable[Move]) -> Iterator[Move]:
    for move in moves:
        yield move
        yield from flattened(move.body)


def bind(connection: Connection, moves: Iterable[Move]) -> None:
    """Make the working tables, empty, with the types that they have after any number of rounds."""
    types = "select table_name, column_name, data_type from duckdb_columns() "
    types += "where database_name = 'temp'"
    for move in moves:
        with loader.naming(move.path):
            connection.sql(move.query)
            if move.fills:
                table = identifier(move.fills)
                rows = f"from ({move.query}\n) limit 0"
                connection.execute(f"create or replace temp table {table} as {rows}")
                continue
        for _ in range(_MOST_PASSES):
            before = set(connection.execute(types).fetchall())
            bind(connection, move.body)
            if set(connection.execute(types).fetchall()) == before:
                break
        else:
            raise ModelError(f"{move.path}: the loop changes a column or its type in every round")


def drop_working_tables(connection: Connection, moves: Iterable[Move]) -> None:
    for name in {move.fills for move in flattened(moves) if move.fills}:
        connection.execute(f"drop table if exists temp.{identifier(name)}")
