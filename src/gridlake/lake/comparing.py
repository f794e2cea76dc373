"""Comparing two states of a table, `before` and `after`, each of which is a Parquet file.

Rows are paired by the table's key. A row with no partner is *added* or *removed*, and a pair that
differs is *changed*.

If there is no key, or it repeats, rows are paired in two passes. The first pairs them by all that
they hold, with their doubles rounded. Rounding can part two doubles that agree, so the second pairs
the rest by the key, or else by the columns that are no doubles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb

from gridlake.base.connection import Connection, Relation
from gridlake.base.text import identifier, literal
from gridlake.lake.views import read_parquet

CHANGES = ("added", "removed", "changed")
_STATES = ("before", "after")  # the names of their temporary views


def _differs(old: str, new: str, is_double: bool) -> str:
    """Return the SQL condition that two values differ. Doubles that agree to 12 digits do not."""
    if not is_double:
        return f"{old} is distinct from {new}"
    half_a_digit = f"5e-12 * 10 ** floor(log10(greatest(abs({old}), abs({new}))))"
    return (
        f"case when {old} is not distinct from {new} then false "
        f"when isfinite({old}) and isfinite({new}) then abs({old} - {new}) >= {half_a_digit} "
        "else true end"
    )


def _shared_type(connection: Connection, name: str, states: Sequence[str]) -> str:
    """Return the type in which to compare a column: one that holds all its values, or else text.

    `states` are the `from` clauses of the states that have the column.
    """
    columns = [f"select {identifier(name)} as value {rows}" for rows in states]
    types = [str(connection.sql(column).types[0]) for column in columns]
    if len(set(types)) == 1:
        return types[0]
    try:
        shared = str(connection.sql(" union all ".join(columns)).types[0])
    except (duckdb.BinderException, duckdb.ConversionException):
        return "VARCHAR"
    for column, column_type in zip(columns, types, strict=True):
        is_lost = f"try_cast(try_cast(value as {shared}) as {column_type}) is distinct from value"
        if connection.execute(f"from ({column}) where {is_lost} limit 1").fetchall():
            return "VARCHAR"
    return shared


def _side_to_show(change: str) -> str:
    return "old" if change == "removed" else "new"


@dataclass
class Comparison:
    """The rows that differ between two states of a table.

    They are in the temporary table `differences`, as two structs: `old` is null for an added row,
    and `new` for a removed one. The queries call the columns c0, c1 and so on, by their indexes in
    `names`, so that no name of the table's can clash with one of theirs.
    """

    connection: Connection
    names: list[str]  # the columns of either state
    doubles: set[int]  # these, and those below, are indexes in `names`
    key: list[int]  # empty if it has none
    new: list[int]  # the columns that only the later state has
    gone: list[int]  # those that only the earlier state has

    @classmethod
    def of(
        cls, connection: Connection, before: Path, after: Path, key: Sequence[str]
    ) -> "Comparison":
        """Compare two Parquet files. A column that one of them lacks counts as null there."""
        sources = {
            "after": f"from {read_parquet([str(after)])}",
            "before": f"from {read_parquet([str(before)])}",
        }
        # Columns are matched by their names in lower case.
        names_in: dict[str, set[str]] = {}  # by state
        spellings: dict[str, str] = {}
        for state, source in sources.items():
            columns = connection.sql(source).columns
            names_in[state] = {name.lower() for name in columns}
            spellings |= {name.lower(): name for name in columns if name.lower() not in spellings}
        names = list(spellings)

        types = []
        for name in names:
            with_column = [source for state, source in sources.items() if name in names_in[state]]
            types.append(_shared_type(connection, spellings[name], with_column))
        for state, source in sources.items():
            selected = []
            for index, name in enumerate(names):
                value = identifier(spellings[name]) if name in names_in[state] else "null"
                selected.append(f"{value}::{types[index]} as c{index}")
            connection.execute(
                f"create or replace temp view {state} as select {', '.join(selected)} {source}"
            )

        is_keyed = {name.lower() for name in key} <= names_in["before"] & names_in["after"]
        comparison = cls(
            connection,
            list(spellings.values()),
            doubles={index for index, name in enumerate(types) if name in ("DOUBLE", "FLOAT")},
            key=[names.index(name.lower()) for name in key] if is_keyed else [],
            new=[index for index, name in enumerate(names) if name not in names_in["before"]],
            gone=[index for index, name in enumerate(names) if name not in names_in["after"]],
        )
        comparison._find_differences()
        return comparison

    @property
    def _indexes(self) -> range:
        return range(len(self.names))

    def _differ_in(self, indexes: Sequence[int]) -> str:
        """Return the SQL condition that `old` and `new` differ in any of some columns."""
        tests = (
            _differs(f"old.c{index}", f"new.c{index}", index in self.doubles) for index in indexes
        )
        return " or ".join(f"({test})" for test in tests) or "false"

    def _pair(self, table: str, sides: Sequence[str], on: Sequence[str], tie_breaker: str) -> None:
        """Join two sides into a table of the pairs that differ and the rows that have no partner.

        `tie_breaker` tells apart the rows of one side that are alike in what they are paired `on`.
        """
        keys = [f"{value} as k{index}" for index, value in enumerate([*on, tie_breaker])]
        old, new = (f"(select *, {', '.join(keys)} from {side})" for side in sides)
        same = " and ".join(
            f"old.k{index} is not distinct from new.k{index}" for index in range(len(keys))
        )
        marker = f"k{len(on)}"  # the tie breaker, which is null only where a side has no row
        structs = []
        for side in ("old", "new"):
            values = ", ".join(f"c{index}: {side}.c{index}" for index in self._indexes)
            structs.append(f"case when {side}.{marker} is not null then {{{values}}} end as {side}")
        differ = self._differ_in(self._indexes)
        self.connection.execute(
            f"create or replace temp table {table} as select {', '.join(structs)} "
            f"from {old} as old full join {new} as new on {same} "
            f"where old.{marker} is null or new.{marker} is null or {differ}"
        )

    def _row_number(self, on: Sequence[str]) -> str:
        """Return SQL that numbers the rows that are alike in `on`, in the order of their values."""
        in_order = ", ".join(f"c{index}" for index in self._indexes)
        return f"row_number() over (partition by {', '.join(on) or 'null'} order by {in_order})"

    def _may_repeat(self, side: str, on: Sequence[str]) -> bool:
        """Whether two rows of one side may be alike in `on`.

        Only hashes are compared. A collision gives a wrong True, which costs nothing but time.
        """
        hashes = f"select hash({', '.join(on) or 'null'}) as h from {side}"
        repeated = f"from ({hashes}) qualify lag(h) over (order by h) = h limit 1"
        return bool(self.connection.execute(repeated).fetchall())

    def _find_differences(self) -> None:
        """Make the table `differences`."""
        key = [f"c{index}" for index in self.key]
        if key and not any(self._may_repeat(state, key) for state in _STATES):
            self._pair("differences", _STATES, key, "1")
        else:
            self._pair_in_two_passes(key)

    def _pair_in_two_passes(self, key: list[str]) -> None:
        """Make the table `differences` for rows that have no key, or one that repeats."""
        shared = [index for index in self._indexes if index not in (*self.new, *self.gone)]
        exact = [f"c{index}" for index in shared if index not in self.doubles]
        doubles = [index for index in shared if index in self.doubles]

        whole_row = [*exact, *(f"printf('%.11e', c{index} + 0)" for index in doubles)]
        may_repeat = any(self._may_repeat(state, whole_row) for state in _STATES)
        self._pair("alike", _STATES, whole_row, self._row_number(whole_row) if may_repeat else "1")

        unpaired = [
            "(select old.* from alike where new is null)",
            "(select new.* from alike where old is null)",
        ]
        on = key or exact
        self._pair("others", unpaired, on, self._row_number(on))

        # With no key, two rows whose doubles differ are not one row that has changed.
        if key:
            are_two = "false"
        else:
            are_two = f"old is not null and new is not null and ({self._differ_in(doubles)})"
        self.connection.execute(
            "create or replace temp table differences as "
            "from alike where old is not null and new is not null "
            f"union all from others where not ({are_two}) "
            f"union all select old, null from others where {are_two} "
            f"union all select null, new from others where {are_two}"
        )

    def _rows_of(self, change: str) -> str:
        """Return the `from` and `where` clauses for the rows of one kind of change."""
        is_added = change == "added"
        is_removed = change == "removed"
        return f"from differences where (old is null) = {is_added} and (new is null) = {is_removed}"

    def count(self, change: str) -> int:
        """Count the rows of one kind of change: "added", "removed" or "changed"."""
        [(count,)] = self.connection.execute(f"select count(*) {self._rows_of(change)}").fetchall()
        return int(count)

    def changed_columns(self) -> dict[int, int]:
        """Count the changed rows for each column that has any, by its index in `names`."""
        tests = (f"count(*) filter ({self._differ_in([index])})" for index in self._indexes)
        [counts] = self.connection.execute(
            f"select {', '.join(tests)} {self._rows_of('changed')}"
        ).fetchall()
        return {index: count for index, count in enumerate(counts) if count}

    def _select_sorted(self, change: str, columns: Sequence[str]) -> Relation:
        """Select from the rows of one kind of change, sorted by the key or else by all columns."""
        side = _side_to_show(change)
        order = ", ".join(f"{side}.c{index}" for index in self.key or self._indexes)
        return self.connection.sql(
            f"select {', '.join(columns)} {self._rows_of(change)} order by {order}"
        )

    def _with_names(self, side: str, indexes: Sequence[int]) -> list[str]:
        """Return a select list of some columns of `old` or `new`, under their real names."""
        return [f"{side}.c{index} as {identifier(self.names[index])}" for index in indexes]

    def records(self, change: str) -> Relation:
        """Return the rows of one kind of change in full, each as it is now or last was.

        Two columns come first: `change`, and for a changed row `before`, with its old values of
        the changed columns as JSON.
        """
        before = "null"
        changed = self.changed_columns() if change == "changed" else {}
        if changed:
            pairs = (f"{literal(self.names[index])}, old.c{index}" for index in changed)
            before = f"json_object({', '.join(pairs)})"
        values = self._with_names(_side_to_show(change), self._indexes)
        return self._select_sorted(
            change, [f"'{change}' as change", f"{before} as before", *values]
        )

    def for_display(self, change: str) -> Relation:
        """Return the rows of one kind of change, to be shown to a reader.

        A changed row has only what identifies it, and then the changed columns as `old -> new`.
        """
        if change != "changed":
            lacking = self.new if change == "removed" else self.gone
            shown = [index for index in self._indexes if index not in lacking]
            return self._select_sorted(change, self._with_names(_side_to_show(change), shown))
        changed = self.changed_columns()
        identifying = self.key or [index for index in self._indexes if index not in changed]
        columns = self._with_names("new", identifying)
        for index in changed:
            old, new = (f"coalesce({side}.c{index}::varchar, 'NULL')" for side in ("old", "new"))
            differs = self._differ_in([index])
            text = f"case when {differs} then {old} || ' -> ' || {new} else {new} end"
            columns.append(f"{text} as {identifier(self.names[index])}")
        return self._select_sorted(change, columns)
