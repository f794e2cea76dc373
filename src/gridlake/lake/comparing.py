"""Comparing two states of a table, each of which is a Parquet file.

Rows are paired by the table's key. Rows that have no key to tell them apart are paired by all that
they hold: first with their doubles rounded, and then, since rounding can part two doubles that
agree, the rest by their other columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb

from gridlake.base.connection import Connection, Relation
from gridlake.base.text import identifier, literal, path_list

CHANGES = ("added", "removed", "changed")


def _differs(one: str, other: str, is_double: bool) -> str:
    """Doubles that agree to 12 digits are equal."""
    if not is_double:
        return f"{one} is distinct from {other}"
    half_a_digit = f"5e-12 * 10 ** floor(log10(greatest(abs({one}), abs({other}))))"
    return (
        f"case when {one} is not distinct from {other} then false "
        f"when isfinite({one}) and isfinite({other}) then abs({one} - {other}) >= {half_a_digit} "
        "else true end"
    )


def _shared_type(connection: Connection, name: str, states: Sequence[str]) -> str:
    """The type in which a column is compared: one that holds it in all the states, or else text."""
    columns = [f"select {identifier(name)} as value {rows}" for rows in states]
    kinds = [str(connection.sql(column).types[0]) for column in columns]
    if len(set(kinds)) == 1:
        return kinds[0]
    try:
        shared = str(connection.sql(" union all ".join(columns)).types[0])
    except (duckdb.BinderException, duckdb.ConversionException):
        return "VARCHAR"
    for column, kind in zip(columns, kinds, strict=True):
        is_lost = f"try_cast(try_cast(value as {shared}) as {kind}) is distinct from value"
        if connection.execute(f"from ({column}) where {is_lost} limit 1").fetchall():
            return "VARCHAR"
    return shared


@dataclass
class Comparison:
    """Its queries know the columns as c0, c1 and so on, so that no name can clash with theirs."""

    connection: Connection
    names: list[str]  # the columns of either state
    doubles: set[int]  # these, and those below, are places among the names
    key: list[int]  # empty if it has none
    new: list[int]  # the columns that only the later state has
    gone: list[int]

    @classmethod
    def of(
        cls, connection: Connection, before: Path, after: Path, key: Sequence[str]
    ) -> "Comparison":
        """Makes the temporary table `differences`. A column that one state lacks is null there."""
        states = {
            view: f"from read_parquet({path_list([str(path)])}, hive_partitioning = false)"
            for view, path in (("after", after), ("before", before))
        }
        has: dict[str, set[str]] = {}
        spelt: dict[str, str] = {}  # each column's name, by its lower case
        for view, rows in states.items():
            own = connection.sql(rows).columns
            has[view] = {name.lower() for name in own}
            spelt |= {name.lower(): name for name in own if name.lower() not in spelt}
        names = list(spelt)
        kinds = [
            _shared_type(
                connection, spelt[name], [states[view] for view in has if name in has[view]]
            )
            for name in names
        ]
        for view, rows in states.items():
            columns = (
                f"{identifier(spelt[name]) if name in has[view] else 'null'}::{kind} as c{at}"
                for at, (name, kind) in enumerate(zip(names, kinds, strict=True))
            )
            connection.execute(
                f"create or replace temp view {view} as select {', '.join(columns)} {rows}"
            )
        is_keyed = {name.lower() for name in key} <= has["before"] & has["after"]
        comparison = cls(
            connection,
            list(spelt.values()),
            doubles={at for at, kind in enumerate(kinds) if kind in ("DOUBLE", "FLOAT")},
            key=[names.index(name.lower()) for name in key] if is_keyed else [],
            new=[at for at, name in enumerate(names) if name not in has["before"]],
            gone=[at for at, name in enumerate(names) if name not in has["after"]],
        )
        comparison._find_differences()
        return comparison

    @property
    def _places(self) -> range:
        return range(len(self.names))

    def _differ_in(self, places: Sequence[int]) -> str:
        tests = (_differs(f"old.c{at}", f"new.c{at}", at in self.doubles) for at in places)
        return " or ".join(f"({test})" for test in tests) or "false"

    def _pair(self, table: str, sides: Sequence[str], on: Sequence[str], turn: str) -> None:
        """Keep the pairs that differ, and the rows that have no partner, as `old` and `new`.

        `turn` tells apart the rows of one side that are alike in what they are paired `on`.
        """
        keys = [f"{value} as k{at}" for at, value in enumerate([*on, turn])]
        old, new = (f"(select *, {', '.join(keys)} from {side})" for side in sides)
        same = " and ".join(f"old.k{at} is not distinct from new.k{at}" for at in range(len(keys)))
        last, columns = f"k{len(on)}", []
        for side in ("old", "new"):
            values = ", ".join(f"c{at}: {side}.c{at}" for at in self._places)
            columns.append(f"case when {side}.{last} is not null then {{{values}}} end as {side}")
        self.connection.execute(
            f"create or replace temp table {table} as select {', '.join(columns)} "
            f"from {old} as old full join {new} as new on {same} "
            f"where old.{last} is null or new.{last} is null or {self._differ_in(self._places)}"
        )

    def _turn(self, on: Sequence[str]) -> str:
        in_order = ", ".join(f"c{at}" for at in self._places)
        return f"row_number() over (partition by {', '.join(on) or 'null'} order by {in_order})"

    def _repeats(self, side: str, on: Sequence[str]) -> bool:
        """It may be wrong only in saying so, which costs time."""
        hashes = f"select hash({', '.join(on) or 'null'}) as h from {side}"
        repeated = f"from ({hashes}) qualify lag(h) over (order by h) = h limit 1"
        return bool(self.connection.execute(repeated).fetchall())

    def _find_differences(self) -> None:
        sides, key = ["before", "after"], [f"c{at}" for at in self.key]
        if key and not any(self._repeats(side, key) for side in sides):
            self._pair("differences", sides, key, "1")
            return
        shared = [at for at in self._places if at not in (*self.new, *self.gone)]
        exact = [f"c{at}" for at in shared if at not in self.doubles]
        doubles = [at for at in shared if at in self.doubles]
        whole = [*exact, *(f"printf('%.11e', c{at} + 0)" for at in doubles)]
        are_distinct = not any(self._repeats(side, whole) for side in sides)
        self._pair("alike", sides, whole, "1" if are_distinct else self._turn(whole))
        rest = [
            "(select old.* from alike where new is null)",
            "(select new.* from alike where old is null)",
        ]
        self._pair("others", rest, key or exact, self._turn(key or exact))
        # With no key, two rows whose doubles differ are not one row that has changed.
        are_two = (
            "false"
            if key
            else f"old is not null and new is not null and ({self._differ_in(doubles)})"
        )
        self.connection.execute(
            "create or replace temp table differences as "
            "from alike where old is not null and new is not null "
            f"union all from others where not ({are_two}) "
            f"union all select old, null from others where {are_two} "
            f"union all select null, new from others where {are_two}"
        )

    def _of(self, change: str) -> str:
        is_new, is_gone = change == "added", change == "removed"
        return f"from differences where (old is null) = {is_new} and (new is null) = {is_gone}"

    def count(self, change: str) -> int:
        [(count,)] = self.connection.execute(f"select count(*) {self._of(change)}").fetchall()
        return int(count)

    def changed_columns(self) -> dict[int, int]:
        """By the place of each column that has changed, in how many rows."""
        tests = (f"count(*) filter ({self._differ_in([at])})" for at in self._places)
        [counts] = self.connection.execute(
            f"select {', '.join(tests)} {self._of('changed')}"
        ).fetchall()
        return {at: count for at, count in enumerate(counts) if count}

    def _in_order(self, change: str, columns: Sequence[str]) -> Relation:
        side = "old" if change == "removed" else "new"
        order = ", ".join(f"{side}.c{at}" for at in self.key or self._places)
        return self.connection.sql(
            f"select {', '.join(columns)} {self._of(change)} order by {order}"
        )

    def _named(self, side: str, places: Sequence[int]) -> list[str]:
        return [f"{side}.c{at} as {identifier(self.names[at])}" for at in places]

    def records(self, change: str) -> Relation:
        """Each row as it is now, or last was. `before` has what a changed one held."""
        before = "null"
        if change == "changed" and (places := self.changed_columns()):
            pairs = (f"{literal(self.names[at])}, old.c{at}" for at in places)
            before = f"json_object({', '.join(pairs)})"
        values = self._named("old" if change == "removed" else "new", self._places)
        return self._in_order(change, [f"'{change}' as change", f"{before} as before", *values])

    def for_people(self, change: str) -> Relation:
        """Of a changed row, only what tells it from the others and what has changed."""
        if change != "changed":
            side, lacking = ("old", self.new) if change == "removed" else ("new", self.gone)
            return self._in_order(
                change, self._named(side, [at for at in self._places if at not in lacking])
            )
        changed = self.changed_columns()
        columns = self._named("new", self.key or [at for at in self._places if at not in changed])
        for at in changed:
            old, new = (f"coalesce({side}.c{at}::varchar, 'NULL')" for side in ("old", "new"))
            shown = (
                f"case when {self._differ_in([at])} then {old} || ' -> ' || {new} else {new} end"
            )
            columns.append(f"{shown} as {identifier(self.names[at])}")
        return self._in_order(change, columns)
