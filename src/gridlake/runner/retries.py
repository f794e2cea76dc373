"""Trying again after a fault in reading or writing, which may pass."""

from collections.abc import Callable
from typing import TypeVar

import duckdb
import polars as pl

from gridlake.threads import checkpoint

Value = TypeVar("Value")

RETRY_DELAYS = (0.5, 2.0)


def is_io_fault(error: BaseException) -> bool:
    if isinstance(error, pl.exceptions.ComputeError):  # how polars reports a failed write
        return "os error" in str(error)
    return isinstance(error, OSError | duckdb.IOException)


def with_retries(work: Callable[[], Value]) -> Value:
    for delay in RETRY_DELAYS:
        try:
            return work()
        except Exception as error:
            if not is_io_fault(error):
                raise
        checkpoint(pause=delay)
    return work()
