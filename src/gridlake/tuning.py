"""Tuning memory and imports, in gridlake's own processes and never in a user's."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The names of `man mallopt`, and the highest values that glibc ever chooses for them by itself.
_M_TRIM_THRESHOLD, _KEPT_BYTES = -1, 64 << 20
_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES = -3, 32 << 20
_SMALL_BUDGET = 10**9  # bytes

_is_our_own = False


def _glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux" and (found := getattr(ctypes.CDLL(None), function, None)):
        found(*arguments)


def tune_memory() -> None:
    global _is_our_own
    _is_our_own = True
    gc.set_threshold(100_000)  # imports and runs make many objects and little garbage
    # One band's freed arrays are kept for the next. Fresh pages cost up to a tenth of a run.
    _glibc("mallopt", _M_TRIM_THRESHOLD, _KEPT_BYTES)
    _glibc("mallopt", _M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)


def release_memory(budget: int) -> None:
    """Give the system the pages that have been freed. Under a small budget, keep no more."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    _glibc("malloc_trim", 0)
    if _is_our_own and budget < _SMALL_BUDGET:
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())
        _glibc("mallopt", _M_TRIM_THRESHOLD, 1 << 20)
        _glibc("mallopt", _M_MMAP_THRESHOLD, 1 << 17)


@contextmanager
def hiding(module: str) -> Iterator[None]:
    """A library that is imported in the block finds that this module is not installed."""
    if not _is_our_own or module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        sys.modules.pop(module, None)
