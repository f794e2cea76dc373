"""What an export by input costs, and inputs in a bucket."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from obstore.store import S3Store

from benchmarks.idle import CONFIG, project
from benchmarks.measure import GRIDLAKE, Timing, race, timed

_EXPORT = 'export = { to = "out" }'


@contextmanager
def _bucket() -> Iterator[S3Store]:
    """On moto's server, which shares the machine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"
    for name in [each for each in os.environ if each.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_ALLOW_HTTP="true")
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy")
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _is_up(port):
                time.sleep(0.2)
            build_opener(ProxyHandler({})).open(Request(f"{endpoint}/maps", method="PUT")).close()
            yield S3Store("maps")
        finally:
            server.kill()


def _is_up(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _with_one_change(folder: Path) -> Timing:
    with (folder / "inbox" / "0.txt").open("a") as file:
        file.write("@" * 140 + "\n")
    return timed(GRIDLAKE, "run", folder, "--json")


def delivery(scratch: Path) -> Iterator[Sequence[object]]:
    """1,000 puzzle-size inputs: one changed with an export by input, and all from a bucket."""
    yield "what", "s", "beside", "s", "ratio"
    plain, by_input = (project(scratch / name, 1000) for name in ("no-export", "by-input"))
    (plain / "gridlake.toml").write_text(CONFIG.replace(_EXPORT, ""))
    (by_input / "gridlake.toml").write_text(CONFIG.replace('"out"', '"out", layout = "by_input"'))
    changes = (partial(_with_one_change, folder) for folder in (by_input, plain))
    ours, theirs, ratio = race(next(changes), next(changes), same_answers=False)
    yield "one changed input, `by_input`", ours.seconds, "no export", theirs.seconds, ratio
    with _bucket() as store:
        for path in (plain / "inbox").iterdir():
            store.put(f"in/{path.name}", path)
        ours, theirs = (
            timed(GRIDLAKE, "peel", inputs, "--json", "--lake", scratch / f"lake-delivery-{at}")
            for at, inputs in enumerate(("s3://maps/in", plain / "inbox"))
        )
    yield (
        "all from a bucket",
        ours.seconds,
        "a folder",
        theirs.seconds,
        ours.seconds / theirs.seconds,
    )
