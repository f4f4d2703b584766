"""Threads for kernels that release the GIL.

A pool lives for one call, because an inherited one hangs after `fork`. Results come in the order
of the work, so that sums over shards do not depend on timing.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from trfkit._core import checks

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024

_worker = threading.local()


def thread_count(threads: int | None) -> int:
    """The number of threads to use: all the cores that this process may run on, by default."""
    if threads is not None:
        return checks.integer("threads", threads, 1, MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stream(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` on threads, reading only a little ahead so that memory stays flat."""
    if threads == 1:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    abandoned = threading.Event()
    with ThreadPoolExecutor(threads, "", setattr, (_worker, "abandoned", abandoned)) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            abandoned.set()


def stop_if_abandoned() -> None:
    """Long work in a `stream` calls this often, so that Ctrl-C need not wait for its end."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        from concurrent.futures import CancelledError

        raise CancelledError


def run(work: Callable[[Item], Result], shards: Iterable[Item]) -> list[Result]:
    """Do every shard at once, one thread each."""
    items = list(shards)
    if len(items) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(items) - 1) as pool:
        others = [pool.submit(work, item) for item in items[1:]]
        return [work(items[0]), *(future.result() for future in others)]


def shards(offsets: np.ndarray, count: int) -> list[tuple[int, int]]:
    """At most `count` ranges of the rows that `offsets` bounds, of about equal total size."""
    cuts = np.searchsorted(offsets, np.linspace(offsets[0], offsets[-1], count + 1)[1:-1])
    return list(pairwise(sorted({0, *cuts.tolist(), len(offsets) - 1})))
