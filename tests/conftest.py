import gc
import json
import os
import socket
import tempfile
from collections import defaultdict
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

import gridlake.flows  # noqa: F401  (turns telemetry off, here and in every child process)

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does

pytest_plugins = ["stores", "time_limits"]

SERVERS = {"test_server", "s3_port"}  # the fixtures that start Prefect and S3
# So that `make test` still runs one real flow.
QUICK_FLOW_TEST = "test_a_caller_can_have_the_good_results_beside_the_failures"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=200)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

for name in (
    "PREFECT_API_URL",
    "PREFECT_API_KEY",
    "PREFECT_PROFILE",
    "GRIDLAKE_LAKE",
    "GRIDLAKE_NOTIFY",
):
    os.environ.pop(name, None)


def is_roomy(folder):
    status = os.statvfs(folder)
    return status.f_bavail * status.f_frsize > 4e9 and not status.f_flag & os.ST_NOEXEC


def pytest_configure(config):
    if os.path.isdir("/dev/shm") and is_roomy("/dev/shm"):  # flushing takes a sixth of the time
        tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")
    gc.set_threshold(100_000)  # as the command does
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    os.environ["PREFECT_HOME"] = home.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow the tests that need a server, and most cases of each sweep."""
    cases = defaultdict(count)
    for item in items:
        is_slow = SERVERS.intersection(item.fixturenames) and item.name != QUICK_FLOW_TEST
        if sweep := item.get_closest_marker("sweep"):
            place, every = next(cases[item.function]), sweep.kwargs.get("every")
            is_slow = is_slow or (place % every if every else place) > 0
        if is_slow:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # the libraries' millions of objects need never be walked again


@pytest.fixture(autouse=True, scope="session")
def no_real_cloud():
    """Without an endpoint and credentials, a bucket's client would look for real ones."""
    with socket.socket() as refusing, pytest.MonkeyPatch.context() as patch:
        refusing.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        for name in [each for each in os.environ if each.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
            patch.delenv(name)
        google = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        google |= {"gcs_base_url": endpoint, "disable_oauth": True}
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(google),
            "GOOGLE_ALLOW_HTTP": "true",
            "AZURE_STORAGE_ENDPOINT": endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
            "AZURE_STORAGE_ACCOUNT_KEY": "ZHVtbXkta2V5",
            "AZURE_ALLOW_HTTP": "true",
            "NO_PROXY": f"127.0.0.1,{os.environ.get('NO_PROXY', '')}",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def prompt_retries(monkeypatch):
    monkeypatch.setattr("gridlake.engine.attempts.RETRY_DELAYS", (0, 0))
