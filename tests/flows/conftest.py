import sqlite3
from contextlib import closing

import pytest
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL, PREFECT_API_URL
from prefect.testing.utilities import prefect_test_harness


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all the tests that need the server, because it is slow to start."""
    for item in items:
        if "test_server" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("prefect"))


@pytest.fixture(scope="session")
def test_server():
    with prefect_test_harness(server_startup_timeout=180):
        yield PREFECT_API_URL.value()


@pytest.fixture
def api(test_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", test_server)
    return test_server


@pytest.fixture
def copy_database(test_server):
    """Gives a lake's server the test server's database, which spares it the migrations."""

    def copy(lake):
        source = PREFECT_API_DATABASE_CONNECTION_URL.value().partition(":///")[2]
        (lake.root / ".prefect").mkdir()
        target = lake.root / ".prefect/prefect.db"
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)

    return copy
