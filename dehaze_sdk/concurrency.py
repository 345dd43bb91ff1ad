"""Overlapping stages of work while keeping their order, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import psutil

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    process = psutil.Process()
    return (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    )


def photo_workers() -> int:
    """One thread has the engine while the others decode and encode. Each holds a photo."""
    return min(cores() + 1, 8)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int, ahead: int = 0
) -> Generator[R, None, None]:
    """Like `map`, on threads, with at most `workers + ahead` items taken but not yet yielded."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= workers + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
