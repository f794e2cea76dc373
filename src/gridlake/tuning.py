"""How memory is managed in the processes that are gridlake's own. A user's is left as it is."""

import ctypes
import gc
import sys

# The names of `man mallopt`, and the highest values that glibc ever chooses for them by itself.
_M_TRIM_THRESHOLD, _KEPT_BYTES = -1, 64 << 20
_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES = -3, 32 << 20


def tune_memory() -> None:
    gc.set_threshold(100_000)  # imports and runs make many objects and little garbage
    # One band's freed arrays are kept for the next. Fresh pages cost up to a tenth of a run.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
