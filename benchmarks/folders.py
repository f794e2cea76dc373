"""A user's pipeline, beside its queries in plain DuckDB, which this module runs as a program."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.measure import GRIDLAKE, Timing, module, race, source, timed

_LIFE = Path(__file__).parent.parent / "examples/pipelines/life"


def _in_plain_duckdb(run: Path, out: Path) -> None:
    """It is given `cells` and `parameters` as Parquet, and checks nothing."""
    connection = duckdb.connect()
    connection.execute("set enable_progress_bar = false")
    for table in ("cells", "parameters"):
        rows = f"select * exclude (run_id, job, input) from '{run}/{table}/*.parquet'"
        connection.execute(f"create view {table} as {rows}")
    for table in ("lives", "summary"):
        query = (_LIFE / f"{table}.sql").read_text()
        connection.execute(f"copy ({query}) to '{out}/{table}.parquet'")
        connection.execute(f"create view {table} as from '{out}/{table}.parquet'")
    [(at_end,)] = connection.execute("select at_end from summary").fetchall()
    print(json.dumps({"at_end": at_end}))


def folders(scratch: Path) -> Iterator[Sequence[object]]:
    """The example Life on 1M cells, beside its queries in plain DuckDB, written to Parquet."""
    yield "generations", "gridlake s", "DuckDB s", "ratio", "steps, s"
    grid, generations = source(scratch, "rolls", 1000), 70
    apply = GRIDLAKE, "apply", _LIFE, grid, "--json", "--set", "alive=."
    apply_in = partial(timed, *apply, "--set", f"generations={generations}", "--lake")

    def in_a_new_lake() -> Timing:
        lake = tempfile.mkdtemp(dir=scratch)
        try:
            return apply_in(lake)
        finally:
            shutil.rmtree(lake)

    run = apply_in(scratch / "life").records[0]["path"]
    ours, theirs, ratio = race(in_a_new_lake, partial(timed, *module("folders", run, scratch)))
    steps = ", ".join(f"{name} {seconds:.2f}" for name, seconds in ours.manifest["steps"].items())
    yield generations, ours.seconds, theirs.seconds, ratio, steps


if __name__ == "__main__":
    _in_plain_duckdb(Path(sys.argv[1]), Path(sys.argv[2]))
