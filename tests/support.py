"""What many tests need. Each test runs in a folder of its own, so the lake is ./lake."""

import glob
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import psutil

import gridlake
import gridlake.cli
from gridlake.base.connection import borrowed
from gridlake.lake import catalog, health
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
WORKED_EXAMPLE = (CASES / "peel_worked_example.txt").read_text()
GRIDLAKE = str(Path(sys.executable).with_name("gridlake"))
_HTTP = httpx.Client(timeout=60, trust_env=False, headers={"Connection": "close"})
PASSWORDS = {}  # of the Prefect servers that the tests have started, by port
RELEASED = sorted((ROOT / "tests/lake/released").glob("format-*"))


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def grid_text(grid):
    return "".join("".join(row) + "\n" for row in grid)


def game_text(draws, boards):
    cards = ["\n".join(" ".join(f"{cell:>2}" for cell in row) for row in each) for each in boards]
    return "\n\n".join([",".join(map(str, draws)), *cards]) + "\n"


def random_grid(height, width, symbols, seed=0):
    return grid_text(np.random.default_rng(seed).choice(list(symbols), (height, width)))


def rows_of(result, table):
    """A run's table as a set of rows, once it is known to have no row twice."""
    rows = result.table(table).drop("run_id", "job", "input").collect().rows()
    assert len(rows) == len(set(rows)), table
    return set(rows)


def solve(pipeline, content, **options):
    """Run on some content, in a lake of its own."""
    folder = Path(tempfile.mkdtemp(dir="."))
    source = write(folder / "input", content)
    return getattr(gridlake, pipeline)(source, lake=folder / "lake", **options)


def manifest_of(result):
    return json.loads((result.path / "manifest.json").read_text())


def query(text, lake="lake"):
    """What `gridlake.connect` gives, without starting another DuckDB each time."""
    with borrowed() as connection:
        catalog.attach(connection, Snapshot.of(Lake.open(lake)))
        rows = connection.execute(text).fetchall()
        connection.execute("use memory; detach lake")
    return rows


def _in_this_process(arguments, input=""):
    out, error = io.StringIO(), io.StringIO()
    stdin = io.TextIOWrapper(io.BytesIO(input.encode()))
    with redirect_stdout(out), redirect_stderr(error), mock.patch("sys.stdin", stdin):
        code = gridlake.cli.run(arguments)
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), error.getvalue())


def cli(*arguments, code=0, own_process=False, **how):
    """Run a command. Starting a process takes most of a test's time, so few commands get one."""
    arguments = list(map(str, arguments))
    if own_process or "env" in how:
        command = [GRIDLAKE, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240, **how)
    else:
        done = _in_this_process(arguments, **how)
    assert code in (None, done.returncode), done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def records(*arguments, **how):
    return [json.loads(line) for line in cli(*arguments, "--json", **how).stdout.splitlines()]


def eventually(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


def wait_for_file(pattern):
    """Folders come and go while a command works, and `Path.glob` fails if one goes under it."""
    eventually(lambda: glob.glob(pattern), pause=0.01)


@contextmanager
def running(*command, **how):
    """A process that is gone when the block ends, with all that it started."""
    with subprocess.Popen(list(map(str, command)), text=True, **how) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def alive(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, processes))


def post(url, body):
    """Ask again, as Prefect's own client does, while the server says that its database is busy."""

    def answered():
        response = _HTTP.post(url, json=body, auth=tuple(PASSWORDS[httpx.URL(url).port].split(":")))
        return response.status_code != 503 and [response]

    [response] = eventually(answered, pause=0.3)
    assert response.is_success, response.text
    return response.json()


def ask(api, what, **filters):
    """Read objects, such as flow_runs, from a Prefect server."""
    return post(f"{api}/{what}/filter", filters)


def tasks_of(api, flow_run_id):
    return ask(
        api,
        "task_runs",
        flow_runs={"id": {"any_": [str(flow_run_id)]}},
        sort="EXPECTED_START_TIME_ASC",
    )


@contextmanager
def webhook(port=0):
    """A server on loopback. Gives its port, and a list of each body posted and path asked for."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def do_GET(self):
            received.append(self.path)
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port, received
        finally:
            server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def project(models=None, checks=None, grids=None, more="", job="peel"):
    """Write a project with one peel job, in the working folder. `more` stands above the job."""
    Path("models").mkdir(exist_ok=True)
    for folder, texts in (("models", models), ("checks", checks)):
        for name, text in (texts or {}).items():
            write(f"{folder}/{name}.sql", text)
    for name, text in (grids or {"a": WORKED_EXAMPLE}).items():
        write(f"inbox/{name}.txt", text)
    keys = 'pipeline = "peel"\ninputs = ["inbox"]\nsettle = 0\n'
    keys += 'checks = ["checks/*.sql"]\n' if checks else ""
    write("gridlake.toml", f'lake = "lake"\nmodels = "models"\n{more}\n[jobs.{job}]\n{keys}')


def example_project():
    """A copy of the example project, without what running it may have left. Gives its config."""
    leftovers = shutil.ignore_patterns("lake", "out", "landcover")
    return Path(shutil.copytree(ROOT / "examples", "examples", ignore=leftovers), "gridlake.toml")


def contents(folder):
    """Each file's bytes below a folder, and None for each folder."""
    return {path: path.read_bytes() if path.is_file() else None for path in Path(folder).rglob("*")}


def decay(path, content):
    """Change a file as a failing disk does, which leaves its time as it was."""
    status = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def decay_a_bit(path):
    decay(path, flipped(path.read_bytes(), 800))


def last_attempt_at(job, hours_ago, lake="lake"):
    """Put back the time at which the lake says that a job was last attempted."""
    with health.editing_records(Lake.open(lake)) as attempts:
        then = datetime.now(UTC) - timedelta(hours=hours_ago)
        attempts[health.key_of("job", job)].checked_at = then.isoformat()


def with_added_files(files):
    """The environment of a copy of gridlake that has more files, by their paths in the package."""
    copy = Path("site", "gridlake").absolute()
    shutil.copytree(Path(gridlake.__file__).parent, copy, dirs_exist_ok=True)
    for name, text in files.items():
        write(copy / name, text)
    return {**os.environ, "PYTHONPATH": str(copy.parent)}
