"""Limits for what those of pyproject.toml leave out: a failed test's teardown, and the exit."""

import faulthandler
import sys

import pytest

LIMIT = pytest.StashKey()
EXIT_SECONDS = 60


def pytest_timeout_set_timer(item, settings):
    item.stash[LIMIT] = settings


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """pytest-timeout stops its clock when a test fails, so start it again."""
    if LIMIT in item.stash:
        item.ihook.pytest_timeout_cancel_timer(item=item)
        item.ihook.pytest_timeout_set_timer(item=item, settings=item.stash[LIMIT])


def pytest_unconfigure():
    """Python waits for its threads before it exits, and Prefect for all its unsent events."""
    faulthandler.dump_traceback_later(EXIT_SECONDS, exit=True, file=sys.__stderr__)
