"""Tuning the C library's memory allocator, in the processes that are gridlake's own."""

import ctypes
import sys

# The names of `man mallopt`, and the highest values that glibc ever chooses for them by itself.
_M_TRIM_THRESHOLD, _KEPT_BYTES = -1, 64 << 20
_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES = -3, 32 << 20


def reuse_freed_memory() -> None:
    """Keep one band's freed arrays for the next band. Fresh pages cost up to a tenth of a run."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
