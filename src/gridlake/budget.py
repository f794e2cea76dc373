"""What `--memory` leaves for data, once the program itself is in memory."""

import math

from gridlake import machine

LEAST = 300_000_000  # bytes; the interpreter and its libraries take most of that
_OVERHEAD = 450_000_000  # the same, with a reader's buffers and the allocators' slack
_LEAST_FOR_SQL = 128_000_000


def for_data(allowed: int | None) -> int:
    """With no budget, it is half of what is available."""
    allowed = allowed or machine.available_memory() // 2
    return max(allowed - _OVERHEAD, allowed // 4)


def least_for(data: int) -> int:
    """The smallest budget that leaves so much for data, in whole tens of megabytes."""
    return math.ceil(max(min(data + _OVERHEAD, 4 * data), LEAST) / 1e7) * 10**7


def too_small(least: int) -> str:
    return f"--memory cannot be met; the least that would do is {least // 10**6}MB"


def sql_limit(data: int) -> str:
    """DuckDB's `memory_limit`, which does not count all that it allocates."""
    return f"{max(data * 2 // 3, _LEAST_FOR_SQL)}B"
