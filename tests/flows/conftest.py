import os
import sqlite3
from contextlib import closing
from unittest import mock

import pytest
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings
from support import PASSWORDS

from gridlake.flows.prefect import server
from gridlake.lake.store import Lake


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all the tests that need the server, because it is slow to start."""
    for item in items:
        if "test_server" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("prefect"))


@pytest.fixture(scope="session")
def lake_of_the_server(tmp_path_factory):
    return Lake.create(tmp_path_factory.mktemp("server"))


@pytest.fixture(scope="session")
def test_server(lake_of_the_server):
    """A real one, as gridlake starts it in a lake that has never had one."""
    with (
        server.running_server(lake_of_the_server, 0, serving=False) as started,
        temporary_settings(
            {PREFECT_API_URL: started.api, PREFECT_API_AUTH_STRING: started.password}
        ),
        mock.patch.dict(os.environ, PREFECT_API_AUTH_STRING=started.password),
    ):
        PASSWORDS[started.port] = started.password
        yield PREFECT_API_URL.value()


@pytest.fixture(autouse=True)
def no_reports_left_over():
    """Prefect's threads for logs and events stay with the first server that they have met.

    If a test has stopped that server, each event of a later test would be retried for 7 seconds.
    """
    yield
    for worker in (APILogWorker, EventsWorker):
        _, unfinished = worker.drain_all(timeout=60)
        assert not unfinished, f"{worker.__name__} cannot reach its server"


@pytest.fixture
def api(test_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", test_server)
    return test_server


@pytest.fixture(scope="session")
def copy_database(test_server, lake_of_the_server):
    """Gives a lake's server the tables of the test server, which spares it the migrations."""

    def database(lake):
        return closing(sqlite3.connect(server.home(lake) / "prefect.db"))

    def copy(lake):
        server.home(lake).mkdir()
        with database(lake_of_the_server) as old, database(lake) as new:
            old.backup(new)
            new.executescript("pragma foreign_keys = on; delete from flow")

    return copy
