"""The cores and memory that this process may use, and what `--memory` leaves of that for data.

A container's limits count too. The allocator is tuned only in gridlake's own processes.
"""

import ctypes
import gc
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

# The names of `man mallopt`, and the highest values that glibc ever chooses for them by itself.
_M_TRIM_THRESHOLD, _KEPT_BYTES = -1, 64 << 20
_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES = -3, 32 << 20
_SMALL_BUDGET = 10**9  # bytes

_is_our_own = False


def _glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux" and (call := getattr(ctypes.CDLL(None), function, None)):
        call(*arguments)


def tune_memory() -> None:
    """Tune the garbage collector and the allocator. Only gridlake's own processes may call it."""
    global _is_our_own
    _is_our_own = True
    gc.set_threshold(300_000)  # imports and runs make many objects and little garbage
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
    """Make a module seem not to be installed during the block, in gridlake's own processes.

    A module that is imported already stays.
    """
    if not _is_our_own or module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        sys.modules.pop(module, None)


CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

LEAST_MEMORY = 300_000_000  # bytes; the interpreter and its libraries take most of that
_OVERHEAD = 450_000_000  # the same, with a reader's buffers and the allocators' slack
_LEAST_FOR_SQL = 128_000_000


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroup_values(controller: str, name: str) -> Iterator[list[str]]:
    """A cgroup file's words, in each group from ours up: any of them can set the limit."""
    for entry in _words(MEMBERSHIP) or ["0::/"]:
        _, _, after_the_id = entry.partition(":")
        controllers, _, group = after_the_id.partition(":")
        if controller in controllers.split(","):
            our_group = Path(group.lstrip("/"))
            for folder in (our_group, *our_group.parents):
                if words := _words(CGROUPS / controller / folder / name):
                    yield words


@cache
def cores() -> int:
    """The number of cores that this process may use, within any container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    version_1 = zip(
        _cgroup_values("cpu", "cpu.cfs_quota_us"),
        _cgroup_values("cpu", "cpu.cfs_period_us"),
        strict=False,
    )
    limits = [*_cgroup_values("", "cpu.max"), *(quota + period for quota, period in version_1)]
    # No limit is `max`, or -1 in version 1.
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit()]
    return min([count or 1, *quotas])


def available_memory() -> int:
    """The bytes of memory that are available, or a container's limit if that is less."""
    words = _words(Path("/proc/meminfo"))
    if "MemAvailable:" in words:
        free = int(words[words.index("MemAvailable:") + 1]) * 1024
    else:
        import psutil  # slow to import, so only where there is no /proc

        free = psutil.virtual_memory().available
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([free, *(int(limit[0]) for limit in limits if limit[0].isdigit())])


def memory_for_data(allowed: int | None) -> int:
    """The bytes that a budget leaves for data.

    With no budget, half of the available memory is allowed, rounded so that it seldom changes.
    """
    allowed = allowed or int(float(f"{available_memory() / 2:.2g}"))
    return max(allowed - _OVERHEAD, allowed // 4)


def least_budget(data: int) -> int:
    """The smallest budget that leaves so much for data, in whole tens of megabytes."""
    return math.ceil(max(min(data + _OVERHEAD, 4 * data), LEAST_MEMORY) / 1e7) * 10**7


def budget_too_small(least: int) -> str:
    """The message that `--memory` must be at least `least` bytes."""
    return f"--memory cannot be met; the least that would do is {least // 10**6}MB"


def sql_memory_limit(data: int) -> str:
    """DuckDB's `memory_limit`, which does not count all that it allocates."""
    share = min(data * 2 // 3, (data + _LEAST_FOR_SQL) // 2)
    return f"{max(share, _LEAST_FOR_SQL)}B"
