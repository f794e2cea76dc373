"""Comparing a table with the rows that a case expects, as `gridlake diff` compares two states."""

from dataclasses import dataclass, field
from pathlib import Path

from gridlake.base.connection import Connection, Relation
from gridlake.base.errors import UsageError
from gridlake.base.text import counted, identifier, table_lines
from gridlake.cases import tables
from gridlake.lake import result_files
from gridlake.lake.comparing import Comparison
from gridlake.spec.model import Column, Model

_FIRST_ROWS = 20
# The expected rows are the earlier state of a comparison, and the table's own are the later.
_HEADINGS = {
    "changed": "with other values, as expected -> found",
    "removed": "expected, and not found",
    "added": "found, and not expected",
}


@dataclass
class Verdict:
    """What became of one case."""

    faults: list[str] = field(default_factory=list)  # the lines that say why it has failed
    updated: list[Path] = field(default_factory=list)
    debug_lines: list[str] = field(default_factory=list)


@dataclass
class Expectation:
    """One file of a case's folder expected/."""

    table: Model
    path: Path
    columns: list[Column]  # those that are compared
    is_to_update: bool

    @classmethod
    def of(cls, table: Model, path: Path, columns: list[Column], update: bool) -> "Expectation":
        """`columns` are all that the file may name."""
        if not tables.is_blank(path):
            return cls(table, path, tables.columns_in(path, columns), update)
        if not update:
            raise UsageError(f"{path}: it names no column to compare; --update fills it")
        return cls(table, path, [column for column in columns if column.name != "run_id"], update)

    def _differences(self, connection: Connection, rows: Relation, scratch: Path) -> list[str]:
        expected, found = scratch / "expected.parquet", scratch / "found.parquet"
        result_files.write_parquet(rows, found)
        with connection.cursor() as cursor:  # whose temporary tables go with it
            wanted = tables.read(cursor, self.path, self.columns, self.table.path)
            result_files.write_parquet(wanted, expected)
            key = [name for name in self.table.key if name != "run_id"]
            comparison = Comparison.of(cursor, expected, found, key)
            lines = []
            for change, heading in _HEADINGS.items():
                if count := comparison.count(change):
                    first = comparison.for_display(change).limit(_FIRST_ROWS)
                    some = f" (the first {_FIRST_ROWS})" if count > _FIRST_ROWS else ""
                    lines.append(f"{self.path.stem}: {counted(count, 'row')} {heading}{some}")
                    lines += [*table_lines(first.columns, first.fetchall()), ""]
            return lines

    def _holds(self, connection: Connection, rows: Relation, scratch: Path) -> bool:
        try:
            return not self._differences(connection, rows, scratch)
        except UsageError:  # the file is blank, or has a value that its column can no longer hold
            return False

    def check(self, connection: Connection, query: str, scratch: Path, verdict: Verdict) -> None:
        """Compare the file with a query's rows, and add what differs to the verdict.

        A file is updated only once, so that a second engine is compared with the first.
        """
        names = ", ".join(identifier(column.name) for column in self.columns)
        rows = connection.sql(f"select {names} from ({query}\n)")
        if self.is_to_update:
            self.is_to_update = False
            if self._holds(connection, rows, scratch):
                return
            tables.write(rows, self.path)
            verdict.updated.append(self.path)
        verdict.faults += self._differences(connection, rows, scratch)
