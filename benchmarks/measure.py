"""Timing one process, and racing two."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workloads import PIPELINE

GRIDLAKE = str(Path(sys.executable).with_name("gridlake"))


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    records: list[dict[str, Any]]
    manifest: dict[str, Any]
    first_line: str = ""


def module(name: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", f"benchmarks.{name}", *arguments]


def timed(*command: object, code: int = 0) -> Timing:
    """Wall time and peak resident memory. The memory is that of its largest process."""
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - started
    if process.returncode != code:
        raise SystemExit(f"failed: {command}")
    records = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
    manifest = {}
    if records and "path" in records[0]:
        manifest = json.loads(Path(records[0]["path"], "manifest.json").read_bytes())
    unit = 1 if sys.platform == "darwin" else 1024
    first_line = output.partition(b"\n")[0].decode()
    return Timing(seconds, usage.ru_maxrss * unit / 1e6, records, manifest, first_line)


def median(timings: Sequence[Timing]) -> Timing:
    """The run of median time, with the highest peak of them all."""
    middle = sorted(timings, key=lambda each: each.seconds)[len(timings) // 2]
    peak = max(each.megabytes for each in timings)
    return Timing(middle.seconds, peak, middle.records, middle.manifest)


def make(workload: str, size: int, *files: Path) -> None:
    # In another process, since a child's peak memory starts from its parent's.
    timed(*module("workloads", workload, size, *files))


def source(scratch: Path, workload: str, size: int, ending: str = ".txt") -> Path:
    path = scratch / f"{workload}-{size}{ending}"
    if not path.exists():
        make(workload, size, path)
    return path


def gridlake(workload: str, file: Path, *flags: object) -> Timing:
    """A run into a new lake."""
    lake = Path(tempfile.mkdtemp(dir=file.parent))
    try:
        return timed(GRIDLAKE, PIPELINE[workload], file, "--json", "--lake", lake, *flags)
    finally:
        shutil.rmtree(lake)


def race(
    ours: Callable[[], Timing],
    theirs: Callable[[], Timing],
    pairs: int = 3,
    same_answers: bool = True,
) -> tuple[Timing, Timing, float]:
    """Both sides' medians and the median ratio, taking turns after one pair to warm up."""
    results = [(theirs(), ours()) for _ in range(pairs + 1)][1:]
    for expected, got in results:
        if same_answers and not expected.records[0].items() <= got.records[0].items():
            raise SystemExit(f"answers differ: {got.records} against {expected.records}")
    ratio = statistics.median(got.seconds / expected.seconds for expected, got in results)
    return median([got for _, got in results]), median([each for each, _ in results]), ratio
