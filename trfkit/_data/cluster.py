"""Where work runs: on this machine's threads, or on a cluster while one is in use."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.parallel import stream

if TYPE_CHECKING:
    from trfkit._data.workers import Cluster

_TASKS_PER_STEP = 4  # Each task of a `Replicated` costs a round trip, so more would gain little.

Item = TypeVar("Item")
Result = TypeVar("Result")

_current: "ContextVar[Cluster | None]" = ContextVar("cluster", default=None)
current_cluster = _current.get


@contextlib.contextmanager
def use_cluster(address: str) -> Iterator[None]:
    """Inside this `with` block, long work runs on the workers of the Dask scheduler at `address`.

    The workers compute the gradients of CRFs, MEMMs and maxent models, draw a TRF's samples, count
    Kneser-Ney's n-grams from several files, and tag and score. Online trainers, HMMs and pinned
    labels stay on this machine. So does the reading of data for "iis", of data with
    `sample_weight`, and of a tagger's annotated documents.

    Tagging, scoring and language models give the local result bit for bit. Gradients are equal to
    rounding. Keep Dask's own memory limit well above what a worker needs for its weights and one
    shard, since whatever Dask spills has to be read again.

    Raises:
        ClusterError: If the scheduler does not answer in 10 seconds at first or 60 later, if there
            is no worker for 60 seconds, or if a machine has another Python or another trfkit.
            Python source is compared, and compiled code is not.
    """
    if not isinstance(address, str) or not address.strip():
        raise ParameterError(f"give a scheduler's address, such as tcp://host:8786: {address!r}")
    from trfkit._data.workers import connected

    with connected(address) as cluster, _using(cluster):
        yield


def one_machine() -> contextlib.AbstractContextManager[None]:
    """Inside this `with` block all work stays here, for a method that cannot be divided."""
    return _using(None)


def spread(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    is_small: Callable[[Item], bool] = lambda _: False,
) -> Iterator[Result]:
    """`map` on threads, or on the cluster if one is in use. Each worker gets `work` once.

    Threads answer a small item at once, since a pipe's writer may be waiting for that.
    """
    if (cluster := current_cluster()) is not None:
        return cluster.share(work).map(lambda copy, item: copy(item), items)
    runs = itertools.groupby(items, is_small)
    return (result for small, run in runs for result in stream(work, run, 1 if small else threads))


class Replicated(Generic[Item]):
    """A value that serves many steps of work: itself, or else a copy of it on each worker.

    `changing` gives the arrays of it that change between steps, each with an index into it.
    """

    def __init__(
        self, value: Item, changing: Callable[[Item], Iterable[tuple[Any, Any]]], threads: int
    ) -> None:
        self._value, self._changing, self._threads = value, changing, threads
        self._copies = cluster.share(value) if (cluster := current_cluster()) else None

    def divide(self, work: Callable[[Item, slice, int], Result], count: int) -> list[Result]:
        """`work(value, part, threads)` for consecutive parts of `range(count)`."""
        if self._copies is None:
            return [work(self._value, slice(0, count), self._threads)]
        changing, size = self._changing, -(-count // _TASKS_PER_STEP)
        latest = [array[index] for array, index in changing(self._value)]

        def updated(copy: Item, first: int) -> Result:
            for (array, index), values in zip(changing(copy), latest, strict=True):
                array[index] = values
            return work(copy, slice(first, first + size), 1)

        return list(self._copies.map(updated, range(0, count, size)))


class Portable:
    """A mixin that pickles without cached properties, which may hold C's memory."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


def check_on_worker(path: str, size: int) -> None:
    """Refuse a file that this worker does not see as the client does."""
    if not os.path.isfile(path) or os.path.getsize(path) != size:
        problem = "another file than this machine" if os.path.isfile(path) else "no file"
        raise InputError(
            f"a worker has {problem} at {path}; workers read several files or a folder "
            "themselves, so give each of them the same files at the same paths"
        )


@contextlib.contextmanager
def _using(cluster: "Cluster | None") -> Iterator[None]:
    token = _current.set(cluster)
    try:
        yield
    finally:
        _current.reset(token)
