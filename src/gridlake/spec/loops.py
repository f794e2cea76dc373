"""A table's loop: TABLE.toml has its steps, and the folder TABLE/ has their queries."""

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
    """Reads the steps of one TABLE.toml."""

    shown: str  # its file
    files: Mapping[str, Path]  # of its queries
    taken: Collection[str]  # the names of the folder's own tables
    parse: Callable[[Path, list[str]], Model]  # a query that may read some working tables too
    count: Callable[[object, str], str]  # checks a number or an option's name, in some file
    queries: list[Model] = field(default_factory=list)  # all that its steps use

    def _check_name(self, table: object) -> None:
        if not isinstance(table, str) or table in self.taken or not NAME.fullmatch(table):
            raise ModelError(f"{self.shown}: a working table cannot have the name {table!r}")

    def _rows_of(self, name: str, working: list[str], prefers_the_query: bool = False) -> LoopStep:
        """A step with the rows of a working table or of a query."""
        if name in working and not (prefers_the_query and name in self.files):
            return LoopStep(name, self.shown, f"from {identifier(name)}")
        if name not in self.files:
            raise ModelError(f"{self.shown}: {unknown('query', name, [*self.files, *working])}")
        self.queries.append(query := self.parse(self.files[name], working))
        return LoopStep(name, query.path, str(query.query))

    def _fill(self, step: str, working: list[str]) -> LoopStep:
        left, _, source = (side.strip() for side in step.partition("="))
        table, adds = left.removesuffix("+").strip(), left.endswith("+")
        self._check_name(table)
        if adds and table not in working:
            raise ModelError(f'{self.shown}: "{step}" needs an earlier step that fills {table}')
        source = source or table
        rows = self._rows_of(source, working, prefers_the_query=source == table or not adds)
        working.append(table)
        return replace(rows, fills=table, adds=adds)

    def _repeat(self, step: dict[str, Any], working: list[str]) -> LoopStep:
        if wrong := step.keys() - set(_KEYS_OF_A_REPEAT):
            raise ModelError(f"{self.shown}: {unknown('key', min(wrong), _KEYS_OF_A_REPEAT)}")
        repeat = LoopStep("times", self.shown, None)
        if "while" in step:
            repeat = self._rows_of(str(step["while"]), working)
        if "times" in step:
            repeat = replace(repeat, times=self.count(step["times"], f"{self.shown}: times"))
        # What only the body fills is not known after it, since it may never run.
        inside = list(working)
        if "round" in step:
            self._check_name(step["round"])
            if step["round"] in working:
                raise ModelError(f"{self.shown}: round: {step['round']} is a working table already")
            inside.append(step["round"])
        return replace(repeat, round=step.get("round"), body=self.steps(step["do"], inside))

    def steps(self, declared: Any, working: list[str]) -> tuple[LoopStep, ...]:
        """The tables that they fill are added to `working`."""
        if not declared or not isinstance(declared, list):
            raise ModelError(f"{self.shown}: `steps` and each `do` must be a list of steps")
        steps = []
        for step in declared:
            if isinstance(step, str):
                steps.append(self._fill(step, working))
            elif isinstance(step, dict) and "do" in step and step.keys() & {"while", "times"}:
                steps.append(self._repeat(step, working))
            else:
                raise ModelError(f"{self.shown}: a step is {_FORMS}, not {step!r}")
        return tuple(steps)


def flattened(steps: Iterable[LoopStep]) -> Iterator[LoopStep]:
    for step in steps:
        yield step
        yield from flattened(step.body)


def fill(connection: Connection, step: LoopStep, with_rows: bool = True) -> None:
    """Take a step that fills a working table, or else give that only its columns."""
    assert step.fills
    table, rows = identifier(step.fills), f"({step.query}\n)"
    if not with_rows:
        rows = f"(from {rows} limit 0)"
    if step.adds:
        before, added = connection.sql(f"from {table}"), connection.sql(rows)
        types = dict(zip(map(str.lower, before.columns), before.types, strict=True))
        added_types = dict(zip(map(str.lower, added.columns), added.types, strict=True))
        if types.keys() != added_types.keys():
            raise ModelError(
                f"{step.path}: {step.name} has the columns {', '.join(added.columns)}, "
                f"and cannot be added to {step.fills}, which has {', '.join(before.columns)}"
            )
        both = f"from {table} union all by name {rows}"
        # An insert would round a value to the table's type, so one that must widen is made anew.
        if types == added_types or connection.sql(both).types == before.types:
            connection.execute(f"insert into temp.{table} by name {rows}")
            return
        rows = both
    connection.execute(f"create or replace temp table {table} as {rows}")


def start_round(connection: Connection, step: LoopStep, number: int) -> None:
    if step.round:
        table = identifier(step.round)
        connection.execute(f"create or replace temp table {table} as select {number} as {table}")


def bind(connection: Connection, steps: Iterable[LoopStep]) -> None:
    """Make the working tables, empty, with the types that they have after any number of rounds."""
    types = "select table_name, column_name, data_type from duckdb_columns() "
    types += "where database_name = 'temp'"
    for step in steps:
        with loader.as_model_errors(step.path):
            if step.query:
                connection.sql(step.query)
            if step.fills:
                fill(connection, step, with_rows=False)
                continue
        start_round(connection, step, 1)
        for _ in range(_MOST_PASSES):
            before = set(connection.execute(types).fetchall())
            bind(connection, step.body)
            if set(connection.execute(types).fetchall()) == before:
                break
        else:
            raise ModelError(f"{step.path}: the loop changes a column or its type in every round")


def working_tables(steps: Iterable[LoopStep]) -> set[str]:
    """The names of the tables that some steps fill, and of those that count their rounds."""
    return {name for step in flattened(steps) if (name := step.fills or step.round)}


def drop_working_tables(connection: Connection, steps: Iterable[LoopStep]) -> None:
    for name in working_tables(steps):
        connection.execute(f"drop table if exists temp.{identifier(name)}")
