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


def cases(scratch: Path) -> Iterator[Sequence[object]]:
    """`gridlake test`: what one more case of puzzle size, 140 x 140, adds to the command."""
    yield "pipeline", "1 case, s", "11 cases, s", "each further case, s"
    grid = source(scratch, "rolls", 140)
    for name, options, table in (
        ("life", 'alive = "@"', "summary"),
        ("majority", "", "smoothed"),
        ("core", "", "islands"),
    ):
        folder = shutil.copytree(_LIFE.with_name(name), scratch / "cases" / name)
        shutil.rmtree(folder / "tests")
        (folder / "tests/0/expected").mkdir(parents=True)
        digits = grid.read_text().replace("@", "1").replace(".", "2")
        (folder / "tests/0/input.txt").write_text(
            digits if name == "majority" else grid.read_text()
        )
        (folder / "tests/0/options.toml").write_text(options)
        (folder / f"tests/0/expected/{table}.csv").touch()
        timed(GRIDLAKE, "test", folder, "--update")
        for number in range(1, 11):
            shutil.copytree(folder / "tests/0", folder / f"tests/{number}")
        test_in = partial(timed, GRIDLAKE, "test")
        many, one, _ = race(
            partial(test_in, folder), partial(test_in, folder / "tests/0"), 3, False
        )
        yield name, one.seconds, many.seconds, (many.seconds - one.seconds) / 10


if __name__ == "__main__":
    _in_plain_duckdb(Path(sys.argv[1]), Path(sys.argv[2]))
