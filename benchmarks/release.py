"""Whether this checkout has become slower than the last release."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import lakes
from benchmarks.idle import project
from benchmarks.measure import Timing, race, source, timed
from benchmarks.workloads import PIPELINE


def _in_a_new_lake(python: list[str], pipeline: str, path: Path) -> Timing:
    lake = tempfile.mkdtemp(dir=path.parent)
    try:
        return timed(*python, "-m", "gridlake", pipeline, path, "--json", "--lake", lake)
    finally:
        shutil.rmtree(lake)


def release(scratch: Path) -> Iterator[Sequence[object]]:
    """This checkout beside the last release. The manual does not hold this table."""
    yield "workload", "s", "the release, s", "ratio", "MB", "the release, MB"
    pythons = [lakes.installed(scratch, commit) for commit in (None, lakes.LAST_RELEASE)]
    folders = [project(scratch / name, 1000) for name in ("checkout", "release")]
    cases = {
        f"{workload} {size}": [
            partial(_in_a_new_lake, python, PIPELINE[workload], source(scratch, workload, size))
            for python in pythons
        ]
        for workload, size in (
            *((name, 4000) for name in ("rolls", "patches", "noise", "snake")),
            *(("boards", 1_000_000), ("rolls", 140), ("patches", 140), ("boards", 100)),
        )
    }
    inbox = folders[0] / "inbox"
    cases["1,000 files"] = [partial(_in_a_new_lake, python, "peel", inbox) for python in pythons]
    cases["1,000 unchanged files"] = [
        partial(timed, *python, "-m", "gridlake", "run", folder, "--json")
        for python, folder in zip(pythons, folders, strict=True)
    ]
    for name, (new, old) in cases.items():
        pairs = 3 if name == "1,000 files" else 5
        ours, theirs, ratio = race(new, old, pairs, same_answers=False)
        peaks = round(ours.megabytes), round(theirs.megabytes)
        yield name, ours.seconds, theirs.seconds, ratio, *peaks
