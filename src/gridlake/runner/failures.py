"""Turning whatever went wrong with an input into an error that names it."""

import logging

import duckdb

from gridlake.errors import GridlakeError, InputError, LakeError
from gridlake.runner.retries import is_io_fault

log = logging.getLogger("gridlake")

_MEMORY_HINT = "raise --memory, or leave out --engine sql and --audit, which work on whole tables"


def explained(error: Exception, name: str) -> GridlakeError:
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
        return GridlakeError(f"{name}: out of memory ({detail}); {_MEMORY_HINT}")
    log.error("%s failed in an unforeseen way", name, exc_info=error)
    return GridlakeError(f"{name}: a fault in gridlake: {type(error).__name__}: {detail}")
