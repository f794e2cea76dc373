"""The statements that define tables as views, for the catalog and for a single run."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator

from gridlake import sql

_ORDER = re.compile(r"^order by .*\n", re.MULTILINE)


def path_list(paths: Iterable[object]) -> str:
    # DuckDB takes every path as a pattern, so p[1] would read p1.
    return "[" + ", ".join(sql.literal(glob.escape(str(path))) for path in paths) + "]"


def over_parts(table: sql.Table, parts: list[str]) -> str:
    """A query for the rows of some Parquet files, typed even if there are none."""
    if parts:
        return f"select * from read_parquet({path_list(parts)}, hive_partitioning = false)"
    nulls = ", ".join(f"null::{each.type} as {each.name}" for each in (*sql.STAMP, *table.columns))
    return f"select {nulls} where false"


def with_job_and_input(table: sql.Table) -> str:
    """A table's query, with the columns that the SQL files leave out to stay readable."""
    names = ", ".join(f"defined.{column.name}" for column in table.columns)
    return (
        f"select run_id, job, input, {names}\nfrom (\n{_ORDER.sub('', table.text)}) as defined\n"
        f"inner join main.current_runs using (run_id)\n{''.join(_ORDER.findall(table.text))}"
    )


def statements(
    tables: Iterable[sql.Table], query_for: Callable[[sql.Table], str], done: set[str]
) -> Iterator[str]:
    """Create the views of `tables`, each after those it reads. Skips and extends `done`."""
    for table in tables:
        if table.name not in done:
            done.add(table.name)
            if not table.stored:
                yield from statements(sql.mentioned(table.pipeline, table.text), query_for, done)
            yield f"create or replace view {table.full_name} as\n{query_for(table)}"
