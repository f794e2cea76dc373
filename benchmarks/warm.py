"""Tiny runs in a process that has made some already, as in a notebook or a loop in Python."""

import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import lakes
from benchmarks.measure import timed

_ROUNDS = 5
_INPUTS = {
    "peel": "@@.\n@@@\n.@@\n",
    "regions": "AAB\nABB\nCCB\n",
    "bingo": "1,2,3,4\n\n1 2\n3 4\n",
    "apply": "AAB\nABB\nCCB\n",
}
# It is text, because it runs under the release too, where this package cannot be imported.
_LOOP = """
import functools, json, os, pathlib, sys, time
import gridlake

function, content, which_lake, folder = sys.argv[1:]
os.chdir(folder)
run = getattr(gridlake, function)
if function == "apply":
    os.mkdir("count")
    pathlib.Path("count/summary.sql").write_text("select count(*) as cells from cells")
    run = functools.partial(run, "count")

def call(number):
    pathlib.Path(f"{number}.txt").write_text(content)
    run(f"{number}.txt", lake=f"lake-{number}" if which_lake == "new" else "lake")

for number in range(3):
    call(number)
wall, cpu = time.perf_counter(), time.process_time()
for number in range(3, 23):
    call(number)
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(json.dumps({"wall": wall / 20 * 1000, "cpu": cpu / 20 * 1000}))
"""


def _milliseconds(
    python: list[str], function: str, which_lake: str, scratch: Path
) -> dict[str, float]:
    """The wall time and the CPU time of one call, as the mean of twenty."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return timed(*python, "-c", _LOOP, function, _INPUTS[function], which_lake, folder).records[
            0
        ]


def warm(scratch: Path) -> Iterator[Sequence[object]]:
    """A tiny run in a warm process, beside the last release: in a new lake, and in one lake."""
    yield "call", "lake", "ms", "the release, ms", "ratio", "CPU ms", "the release, CPU ms", "ratio"
    pythons = [lakes.installed(scratch, commit) for commit in (None, lakes.LAST_RELEASE)]
    for function in _INPUTS:
        for which_lake in ("new", "one"):
            rounds = [
                [_milliseconds(python, function, which_lake, scratch) for python in pythons]
                for _ in range(_ROUNDS)
            ]
            figures = []
            for clock in ("wall", "cpu"):
                figures += [
                    statistics.median(ours[clock] for ours, _ in rounds),
                    statistics.median(theirs[clock] for _, theirs in rounds),
                    statistics.median(ours[clock] / theirs[clock] for ours, theirs in rounds),
                ]
            yield function, which_lake, *figures
