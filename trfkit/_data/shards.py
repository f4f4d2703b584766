"""Training data in shards that are used one at a time, so that memory follows the model.

They wait on this machine's disk, or on those of a cluster's workers, which read their own files.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import chain, pairwise
from typing import Any, Generic, TypeVar

import numpy as np
import xxhash

from trfkit._core.errors import InputError
from trfkit._data.cluster import Cluster, Held, Rebuilt
from trfkit._data.spool import Allowance, Spool
from trfkit._io.text import is_stream

Shard = TypeVar("Shard")
Result = TypeVar("Result")
Arrays = Sequence[Any]  # Each an array, or None.


class Shards(ABC, Generic[Shard]):
    """At least one. A function that is given here may travel, with all that it refers to."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def at(self, number: int, work: Callable[[Shard], Result]) -> Result:
        """The work's result for one shard."""

    @abstractmethod
    def total(
        self, work: Callable[[Shard], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        """The work's results for all shards, added in order."""

    @abstractmethod
    def derived(self, make: Callable[["Local[Shard]"], "Local[Result]"]) -> "Shards[Result]":
        """What `make` makes of each machine's shards."""

    def viewed(self, change: Callable[[Shard], Result]) -> "Shards[Result]":
        """The shards as `change` gives them, which it does again at each use."""
        return self.derived(lambda own: own.viewed(change))

    def each(self, work: Callable[[Shard], Result]) -> Iterator[Result]:
        return (self.at(number, work) for number in range(len(self)))

    def threads(self, own: int) -> int:
        """How many may work on a shard, where this machine offers `own`."""
        return own


class Local(Shards[Shard]):
    def __init__(self, count: int, get: Callable[[int], Shard]) -> None:
        self._count, self.get = count, get

    @staticmethod
    def stored(shards: Iterable[Arrays]) -> "Local[Arrays]":
        """Written to a temporary file. Each is mapped for as long as it is in use."""
        spool = Spool(Allowance(0))

        def put(array: np.ndarray | None) -> int | None:
            if array is None:
                return None
            spool.append(array)
            return len(spool) - 1

        def put_all(shard: Arrays) -> list[int | None]:
            return list(map(put, shard))

        places = list(map(put_all, shards))  # A loop would keep one while the next is made.
        return Local(len(places), lambda k: [None if at is None else spool[at] for at in places[k]])

    def __len__(self) -> int:
        return self._count

    def at(self, number: int, work: Callable[[Shard], Result]) -> Result:
        return work(self.get(number))

    def total(
        self, work: Callable[[Shard], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        return reduce(add, self.each(work))

    def derived(self, make: Callable[["Local[Shard]"], "Local[Result]"]) -> "Local[Result]":
        return make(self)

    def viewed(self, change: Callable[[Shard], Result]) -> "Local[Result]":
        return Local(self._count, lambda number: change(self.get(number)))

    def runs(self, size: Callable[[Shard], int], limit: int) -> Iterator[Iterator[Shard]]:
        """The shards in runs of about equal size: as few as keep that size within the limit."""
        count = np.clip(-(-sum(self.each(size)) // limit), 1, len(self))
        return (map(self.get, run.tolist()) for run in np.array_split(range(len(self)), count))


class Whole(Local[Shard]):
    """Data that is small enough to stay in memory, as one shard. A view is made once."""

    def __init__(self, shard: Shard) -> None:
        super().__init__(1, lambda _: shard)

    def viewed(self, change: Callable[[Shard], Result]) -> "Whole[Result]":
        return Whole(change(self.get(0)))


class Remote(Shards[Shard]):
    """Each of the held values is a `Rebuilt` of one worker's shards."""

    def __init__(self, held: Held, threads: int) -> None:
        self.held, self._threads = held, threads

    def __len__(self) -> int:
        return len(self._places)

    def at(self, number: int, work: Callable[[Shard], Result]) -> Result:
        share, own = self._places[number]
        [result] = self.held.each(lambda shards, _: shards.value.at(own, work), {share: None})
        return result

    def total(
        self, work: Callable[[Shard], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        return reduce(add, self.by_worker(lambda shards: shards.total(work, add)))

    def derived(self, make: Callable[[Local[Shard]], Local[Result]]) -> "Remote[Result]":
        return Remote(self.held.derive([make] * len(self.held.places)), self._threads)

    def threads(self, own: int) -> int:
        return self._threads

    def by_worker(self, work: Callable[[Local[Shard]], Result]) -> Iterator[Result]:
        return _ask(self.held, work)

    def in_turn(self, work: Callable[[Shard], Result]) -> Iterator[Result]:
        """The work's results for every worker's first shard, then for their second, and so on."""
        for turn in range(1 + max(own for _, own in self._places)):
            jobs = {share: own for share, own in self._places if own == turn}
            yield from self.held.each(lambda shards, own: shards.value.at(own, work), jobs)

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        counts = enumerate(self.by_worker(len))
        return [(share, own) for share, count in counts for own in range(count)]


def gathered(
    parts: Iterable[Arrays],
    join: Callable[[list[Any]], Arrays],
    whole: float,
    limit: Callable[[], int],
) -> Local[Arrays]:
    """The parts, of which there is at least one, as shards.

    Up to `whole` bytes are one shard in memory. More are stored in shards of `limit()` bytes.
    """
    parts, head, size = iter(parts), [], 0
    for part in parts:
        head.append(part)
        if (size := size + size_of(part)) > whole and len(head) > 1:
            break
    else:
        return Whole(join(head))

    def runs() -> Iterator[list[Arrays]]:
        run, left = [], limit()
        for part in chain((head.pop(0) for _ in range(len(head))), parts):
            run.append(part)
            if (left := left - size_of(part)) <= 0:
                yield run
                run, left = [], limit()
        if run:
            yield run

    return Local.stored(map(join, runs()))


def size_of(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays if array is not None)


def add_by_key(a: Arrays, b: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Each is rising keys and their sums."""
    places = np.asarray(np.searchsorted(a[0], b[0]))
    is_new = np.append(a[0], -1)[places] != b[0]
    sums = a[1].astype(np.float64)
    sums[places[~is_new]] += b[1][~is_new]
    places = places[is_new]
    return np.insert(a[0], places, b[0][is_new]), np.insert(sums, places, b[1][is_new])


def end_to_end(offsets: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """In pieces, the offsets that the shards would have if they were one."""
    yield np.zeros(1, np.int64)
    end = 0
    for own in offsets:
        yield own[1:] + end
        end += int(own[-1])


def can_deal(paths: Sequence[str]) -> bool:
    """Whether workers could read these, and read them again."""
    return not any(map(is_stream, paths))


def read_on_workers(
    cluster: Cluster,
    paths: Sequence[str],
    read: Callable[[int, list[str]], tuple[Result, Local[Any]]],
    unify: Callable[[Result], Callable[[Any], Shard]],
) -> Remote[Shard]:
    """Give each worker a run of the files.

    There, `read` takes the first one's number and their whole paths. It gives shards, and what it
    found and numbered in them. Here, `unify` takes each run's findings in turn, and gives the
    change that puts a shard of that run into the numbering of them all.
    """
    workers, sizes = cluster.workers(), list(map(os.path.getsize, paths))
    files = list(zip(map(os.path.abspath, paths), sizes, strict=True))
    ends = np.cumsum([0, *sizes])
    cuts = {int(np.abs(ends - end).argmin()) for end in np.linspace(0, ends[-1], len(workers) + 1)}
    bounds = pairwise(sorted(cuts - {int(ends.argmax())} | {0, len(files)}))
    held = cluster.hold([Rebuilt(partial(_read, read, a, files[a:b])) for a, b in bounds])
    found = _ask(held, lambda reading: reading[:2])
    changes = [partial(_unified, digests, unify(findings)) for digests, findings in found]
    # The runs are about equal, so the worker with the fewest threads sets the pace.
    return Remote(held.derive(changes), min(workers.values()))


def check_on_worker(path: str, size: int) -> None:
    """Refuse a file that this worker does not see as the client does."""
    if not os.path.isfile(path) or os.path.getsize(path) != size:
        problem = "another file than this machine" if os.path.isfile(path) else "no file"
        raise InputError(
            f"a worker has {problem} at {path}; workers read several files or a folder "
            "themselves, so give each of them the same files at the same paths"
        )


def _ask(held: Held, work: Callable[[Any], Result]) -> Iterator[Result]:
    return held.each(lambda rebuilt, _: work(rebuilt.value), dict.fromkeys(range(len(held.places))))


def _read(read: Callable[..., Any], first: int, files: list[tuple[str, int]]) -> tuple[Any, ...]:
    for file in files:
        check_on_worker(*file)
    found = read(first, paths := [path for path, _ in files])
    return {path: _digest(path) for path in paths}, *found


def _unified(digests: dict[str, int], change: Callable[[Any], Any], reading: Any) -> Local[Any]:
    """A worker that takes over must have read the very same, or the numbers would be wrong."""
    again, _, shards = reading
    for path in digests:
        if again[path] != digests[path]:
            raise InputError(f"{path} changed during training, or differs between the workers")
    return shards.viewed(change)


def _digest(path: str) -> int:
    digest = xxhash.xxh3_64()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.intdigest()
