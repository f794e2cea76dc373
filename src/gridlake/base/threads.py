"""Threads that share the caller's context, and stop when the caller is interrupted."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass
class _Stop:
    asked: threading.Event = field(default_factory=threading.Event)
    hooks: list[Callable[[], None]] = field(default_factory=list)


_stop: ContextVar[_Stop | None] = ContextVar("stop", default=None)
_NEVER = threading.Event()


def checkpoint(pause: float = 0) -> None:
    """Give up here if the caller was interrupted, or is within `pause` seconds."""
    stop = _stop.get()
    asked = stop.asked if stop else _NEVER
    if asked.wait(pause) if pause else asked.is_set():
        raise KeyboardInterrupt


@contextmanager
def on_interrupt(hook: Callable[[], None]) -> Iterator[None]:
    """Have `hook` called from the main thread, to break into work that has no checkpoints."""
    hooks = (_stop.get() or _Stop()).hooks
    hooks.append(hook)
    try:
        yield
    finally:
        hooks.remove(hook)
        checkpoint()


class OutOfTimeError(Exception):
    pass


def interruptible(work: Callable[[], Value], seconds: float = math.inf) -> Value:
    """Run `work` in a thread, so that Ctrl-C can end it, and return its result.

    DuckDB and polars do not answer Ctrl-C in the thread that they run in. If the work takes over
    `seconds`, it is interrupted in the same way, and OutOfTimeError is raised.
    """
    if _stop.get() is not None and seconds == math.inf:
        return work()
    deadline = time.monotonic() + seconds
    stop = _Stop()
    outcome: Future[Value] = Future()

    def run() -> None:
        _stop.set(stop)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(run,), daemon=True)
    try:
        thread.start()
        # The signal may land on another thread, and is then only seen between waits.
        while not wait([outcome], min(0.1, max(deadline - time.monotonic(), 0))).done:
            checkpoint()
            if time.monotonic() >= deadline:
                raise OutOfTimeError
    except BaseException as error:
        stop.asked.set()
        # Again and again, since a query may begin just after a hook has tried to end it.
        for _ in range(50 if isinstance(error, OutOfTimeError) else 7):
            for hook in list(stop.hooks):
                hook()
            if wait([outcome], 0.1).done:
                break
        raise
    thread.join()  # Python aborts if it exits while the thread is closing a DuckDB
    return outcome.result()


def in_threads(
    work: Callable[[Item], Value], items: Iterable[Item], threads: int
) -> Iterator[Value]:
    """Map in order, taking items only a little ahead of the results."""

    def checked(item: Item) -> Value:
        checkpoint()
        return work(item)

    rest = iter(items)
    first = list(islice(rest, 2))
    if threads == 1 or len(first) < 2:
        yield from map(checked, chain(first, rest))
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Value]] = deque()
    try:
        for item in chain(first, rest):
            pending.append(pool.submit(copy_context().run, checked, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
