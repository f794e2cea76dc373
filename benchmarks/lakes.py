"""Lakes of many runs, and installs of a release to race against."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.measure import GRIDLAKE, timed
from gridlake.base.disk import checksum
from gridlake.lake.history import input_key
from gridlake.lake.records import InputRecord, as_checked_json, digest
from gridlake.lake.store import Lake

LAST_RELEASE = "40b6375"
_SUMMARY = "summary/part-00000.parquet"
_ROOT = Path(__file__).parent.parent


def installed(scratch: Path, commit: str | None) -> list[str]:
    """A Python with the gridlake of a commit, or of the checkout. Both are installed alike."""
    site = tempfile.mkdtemp(dir=scratch)
    if commit:
        package = f"git+{_ROOT.as_uri()}@{commit}"
    else:  # a copy, because building leaves files in the folder that it builds
        package = os.path.join(tempfile.mkdtemp(dir=scratch), "checkout")
        shutil.copytree(_ROOT, package, ignore=shutil.ignore_patterns(".*", "build", "tests"))
    uv = str(Path(sys.executable).with_name("uv"))
    flags = ["--quiet", "--no-deps", "--no-cache", "--compile-bytecode", "--target", site]
    subprocess.run([uv, "pip", "install", "--python", sys.executable, *flags, package], check=True)
    return ["env", f"PYTHONPATH={site}", sys.executable, "-P"]


def filled(source: Path, inputs: int, runs_each: int) -> Path:
    """A lake whose runs are copies of one real run, each with a summary of its own."""
    import polars as pl  # not before it is needed, since a child's peak memory starts from ours

    lake = Path(tempfile.mkdtemp(dir=source.parent))
    first = Path(timed(GRIDLAKE, "peel", source, "--json", "--lake", lake).records[0]["path"])
    body = json.loads((first / "manifest.json").read_bytes())
    del body["checksum"]
    summary = pl.read_parquet(first / _SUMMARY)
    latest = {}
    for number in range(inputs * runs_each):
        input = f"inbox/{number % inputs}.txt"
        started = datetime(2026, 1, 1) + timedelta(minutes=number)
        run_id = latest[input] = f"{started:%Y%m%dT%H%M%S%f}-{digest('peel', input)}"
        folder = first.with_name(run_id)
        shutil.copytree(first, folder, ignore=shutil.ignore_patterns("manifest.json"))
        own = {**body, "run_id": run_id, "input": input}
        own_summary = summary.with_columns(run_id=pl.lit(run_id), input=pl.lit(input))
        own_summary.write_parquet(part := folder / _SUMMARY)
        own["tables"] = body["tables"] | {"summary": {part.name: part.stat().st_size}}
        own["checksums"] = body["checksums"] | {_SUMMARY: checksum(part)}
        (folder / "manifest.json").write_bytes(as_checked_json(own))
    if runs_each > 1:  # as real runs would have left it
        with Lake(lake).editing_ledger() as ledger:
            for input, run_id in latest.items():
                ledger.inputs[input_key("peel", "peel", input)] = InputRecord(
                    "peel", input, latest_run=run_id
                )
    return lake
