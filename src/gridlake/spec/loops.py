"""A table's loop: TABLE.toml has its steps, and the folder TABLE/ has their queries.

The steps fill working tables, which are temporary tables that later steps and TABLE.sql read. This
module parses and binds the steps. engine/querying.py runs them, with `fill` and `start_round`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError, unknown
from gridlake.base.text import identifier
from gridlake.spec import loader
from gridlake.spec.model import NAME, LoopStep, Model

_FORMS = '"TABLE", "TABLE = QUERY", "TABLE += QUERY" or { while = "NAME", times = 10, do = [...] }'
_KEYS_OF_A_REPEAT = ("do", "while", "times", "round")
_MOST_PASSES = 20  # in which the types of the working tables must come to rest


def read_steps(path: Path, shown: str) -> Any:
    """Return the value of `steps` in a TABLE.toml, as yet unchecked. Messages call it `shown`."""
    import tomllib  # slow to import, and a built-in's loop is read already

    try:
        declared = tomllib.loads(loader.read_source(path, shown))
    except ValueError as error:  # also for an integer of more digits than Python reads
        cause = str(error).partition("; use sys.")[0]  # without Python's advice to programmers
        raise ModelError(f"{shown}: {cause}") from error
    except RecursionError as error:
        raise ModelError(f"{shown}: its lists or tables are nested too deeply") from error
    if wrong := declared.keys() - {"steps"}:
        raise ModelError(f"{shown}: {unknown('key', min(wrong), ['steps'])}")
    return declared.get("steps")


@dataclass
class LoopParser:
    """Turns the steps of one TABLE.toml into `LoopStep`s.

    In its methods, `working` has the names of the working tables that earlier steps have filled.
    """

    shown: str  # the path of TABLE.toml, as messages show it
    files: Mapping[str, Path]  # of its queries, by name
    taken: Collection[str]  # the names of the folder's own tables
    parse_query: Callable[[Path, list[str]], Model]  # which may read some working tables too
    parse_count: Callable[[object, str], str]  # a number or an option's name, and where it stands
    queries: list[Model] = field(default_factory=list)  # all that its steps use

    def _check_name(self, table: object) -> None:
        if not isinstance(table, str) or table in self.taken or not NAME.fullmatch(table):
            raise ModelError(f"{self.shown}: a working table cannot have the name {table!r}")

    def _rows_of(self, name: str, working: list[str], prefers_the_query: bool = False) -> LoopStep:
        """Return a step whose query gives the rows of a working table, or of a query's file."""
        if name in working and not (prefers_the_query and name in self.files):
            return LoopStep(name, self.shown, f"from {identifier(name)}")
        if name not in self.files:
            raise ModelError(f"{self.shown}: {unknown('query', name, [*self.files, *working])}")
        query = self.parse_query(self.files[name], working)
        self.queries.append(query)
        return LoopStep(name, query.path, str(query.query))

    def _parse_fill(self, step: str, working: list[str]) -> LoopStep:
        """Parse `TABLE`, `TABLE = QUERY` or `TABLE += QUERY`, and add the table to `working`."""
        left, _, source = (side.strip() for side in step.partition("="))
        table = left.removesuffix("+").strip()
        adds = left.endswith("+")
        self._check_name(table)
        if adds and table not in working:
            raise ModelError(f'{self.shown}: "{step}" needs an earlier step that fills {table}')
        source = source or table
        rows = self._rows_of(source, working, prefers_the_query=source == table or not adds)
        working.append(table)
        return replace(rows, fills=table, adds=adds)

    def _parse_repeat(self, step: dict[str, Any], working: list[str]) -> LoopStep:
        """Parse a step that repeats those in its `do`, by `while` or `times`."""
        if wrong := step.keys() - set(_KEYS_OF_A_REPEAT):
            raise ModelError(f"{self.shown}: {unknown('key', min(wrong), _KEYS_OF_A_REPEAT)}")
        repeat = LoopStep("times", self.shown, None)
        if "while" in step:
            repeat = self._rows_of(str(step["while"]), working)
        if "times" in step:
            repeat = replace(repeat, times=self.parse_count(step["times"], f"{self.shown}: times"))
        # What only the body fills is not known after it, since it may never run.
        inside = list(working)
        if "round" in step:
            self._check_name(step["round"])
            if step["round"] in working:
                raise ModelError(f"{self.shown}: round: {step['round']} is a working table already")
            inside.append(step["round"])
        return replace(repeat, round=step.get("round"), body=self.steps(step["do"], inside))

    def steps(self, declared: Any, working: list[str]) -> tuple[LoopStep, ...]:
        """Parse a list of steps, and add the tables that they fill to `working`."""
        if not declared or not isinstance(declared, list):
            raise ModelError(f"{self.shown}: `steps` and each `do` must be a list of steps")
        steps = []
        for step in declared:
            if isinstance(step, str):
                steps.append(self._parse_fill(step, working))
            elif isinstance(step, dict) and "do" in step and step.keys() & {"while", "times"}:
                steps.append(self._parse_repeat(step, working))
            else:
                raise ModelError(f"{self.shown}: a step is {_FORMS}, not {step!r}")
        return tuple(steps)


def flattened(steps: Iterable[LoopStep]) -> Iterator[LoopStep]:
    """Yield each step, followed by those in its body at any depth."""
    for step in steps:
        yield step
        yield from flattened(step.body)


def _can_be_inserted(connection: Connection, step: LoopStep, rows: str, union: str) -> bool:
    """Whether the table that a `+=` step fills can take `rows` in the types that it has.

    `union` is a query for the table's rows and those. Raises ModelError if their columns differ.
    """
    assert step.fills
    before = connection.sql(f"from {identifier(step.fills)}")
    added = connection.sql(rows)
    types = dict(zip(map(str.lower, before.columns), before.types, strict=True))
    added_types = dict(zip(map(str.lower, added.columns), added.types, strict=True))
    if types.keys() != added_types.keys():
        raise ModelError(
            f"{step.path}: {step.name} has the columns {', '.join(added.columns)}, "
            f"and cannot be added to {step.fills}, which has {', '.join(before.columns)}"
        )
    return types == added_types or connection.sql(union).types == before.types


def fill(connection: Connection, step: LoopStep, with_rows: bool = True) -> None:
    """Take a step that fills a working table. Without rows, the table gets only its columns."""
    assert step.fills
    table = identifier(step.fills)
    rows = f"({step.query}\n)"
    if not with_rows:
        rows = f"(from {rows} limit 0)"
    if step.adds:
        union = f"from {table} union all by name {rows}"
        # An insert would round a value to the table's type, so one that must widen is made anew.
        if _can_be_inserted(connection, step, rows, union):
            connection.execute(f"insert into temp.{table} by name {rows}")
            return
        rows = union
    connection.execute(f"create or replace temp table {table} as {rows}")


def start_round(connection: Connection, step: LoopStep, number: int) -> None:
    """Put a round's number in the table that counts the rounds of a step, if it has one."""
    if step.round:
        table = identifier(step.round)
        connection.execute(f"create or replace temp table {table} as select {number} as {table}")


def _working_columns(connection: Connection) -> set[tuple[str, str, str]]:
    """Return the table, the name and the type of each column of the working tables."""
    columns = connection.execute(
        "select table_name, column_name, data_type from duckdb_columns() "
        "where database_name = 'temp'"
    )
    return set(columns.fetchall())


def _bind_body(connection: Connection, step: LoopStep) -> None:
    """Bind the body of a step that repeats, until that changes no column of a working table."""
    start_round(connection, step, 1)
    for _ in range(_MOST_PASSES):
        before = _working_columns(connection)
        bind(connection, step.body)
        if _working_columns(connection) == before:
            return
    raise ModelError(f"{step.path}: the loop changes a column or its type in every round")


def bind(connection: Connection, steps: Iterable[LoopStep]) -> None:
    """Make the working tables, empty, with the types that they have after any number of rounds."""
    for step in steps:
        with loader.as_model_errors(step.path):
            if step.query:
                connection.sql(step.query)
            if step.fills:
                fill(connection, step, with_rows=False)
        if not step.fills:
            _bind_body(connection, step)


def working_tables(steps: Iterable[LoopStep]) -> set[str]:
    """Return the names of the tables that some steps fill, and of those that count their rounds."""
    names = (step.fills or step.round for step in flattened(steps))
    return {name for name in names if name}


def drop_working_tables(connection: Connection, steps: Iterable[LoopStep]) -> None:
    """Drop the working tables of some steps, where they exist."""
    for name in working_tables(steps):
        connection.execute(f"drop table if exists temp.{identifier(name)}")
