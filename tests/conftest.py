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


def pytest_configure(config):
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    os.environ["PREFECT_HOME"] = home.name


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
