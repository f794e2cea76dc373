"""How memory is managed. Only gridlake's own processes are tuned, and never a user's."""

import ctypes
import gc
import os
import sys

# The names of `man mallopt`, and the highest values that glibc ever chooses for them by itself.
_M_TRIM_THRESHOLD, _KEPT_BYTES = -1, 64 << 20
_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES = -3, 32 << 20
_SMALL_BUDGET = 10**9  # bytes


def tune_memory() -> None:
    gc.set_threshold(100_000)  # imports and runs make many objects and little garbage
    # One band's freed arrays are kept for the next. Fresh pages cost up to a tenth of a run.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)


def release_memory() -> None:
    """Give the system the pages that have been freed, which each allocator would keep."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def keep_within(budget: int | None) -> None:
    """Under a small budget polars keeps no freed pages, if it has yet to be loaded."""
    if budget and budget < _SMALL_BUDGET and "polars" not in sys.modules:
        os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")
