"""What to do when work on an input fails: try again if that may help, and then name the cause."""

import logging
from collections.abc import Callable
from typing import TypeVar

import duckdb
import polars as pl

from gridlake.errors import GridlakeError, InputError, LakeError
from gridlake.options.settings import Settings
from gridlake.threads import checkpoint

log = logging.getLogger("gridlake")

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


def explained(error: Exception, name: str, settings: Settings | None = None) -> GridlakeError:
    if isinstance(error, InputError):
        error.file = error.file or name
        return error
    if isinstance(error, GridlakeError):
        return type(error)(f"{name}: {error}")
    detail = str(error).partition("\n")[0]
    if is_io_fault(error):
        return LakeError(f"{name}: reading or writing failed: {detail}")
    if isinstance(error, OverflowError | duckdb.OutOfRangeException | duckdb.ConversionException):
        return InputError(f"overflow: a result does not fit a 64-bit integer ({detail})", file=name)
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        hint = "raise --memory"
        if settings and (settings.engine == "sql" or settings.audit):
            hint += ", or leave out --engine sql and --audit, which work on whole tables"
        return GridlakeError(f"{name}: out of memory ({detail}); {hint}")
    log.error("%s failed in an unforeseen way", name, exc_info=error)
    return GridlakeError(f"{name}: a fault in gridlake: {type(error).__name__}: {detail}")
