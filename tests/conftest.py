import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import gridlake.flows  # noqa: F401  (turns telemetry off, here and in every child process)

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


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
