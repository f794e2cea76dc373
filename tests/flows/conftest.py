import pytest
from prefect.settings import PREFECT_API_URL
from prefect.testing.utilities import prefect_test_harness


@pytest.fixture(scope="session")
def test_server():
    with prefect_test_harness(server_startup_timeout=180):
        yield PREFECT_API_URL.value()


@pytest.fixture
def api(test_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", test_server)
    return test_server
