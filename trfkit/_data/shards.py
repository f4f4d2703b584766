"""Training data in shards that are used one at a time, so that memory follows the model.

They are in memory, on this machine's disk, or on a cluster's workers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from trfkit._core import parallel
from trfkit._data.spool import Allowance, Spool
from trfkit._io.features import Rows, join_offsets, join_rows

if TYPE_CHECKING:
    from trfkit._data.workers import Held

Item = TypeVar("Item")
Result = TypeVar("Result")
Arrays = Sequence[Any]  # Each an array, or None.


class Shard(NamedTuple):
    """Labelled `Rows` in groups: the tokens of sequences, or the outcomes of examples."""

    offsets: np.ndarray
    attributes: np.ndarray
    values: np.ndarray | None
    starts: Any  # int64 [groups + 1], or None if each row is its own group.
    gold: np.ndarray  # int32 [rows]
    weights: Any  # For each group or row, or None.

    @classmethod
    def of(cls, rows: Rows, starts: Any, gold: np.ndarray, weights: Any) -> "Shard":
        return cls(*rows, starts, gold, weights)

    @classmethod
    def empty(cls) -> "Shard":
        start, none = np.zeros(1, np.int64), np.zeros(0, np.int32)
        return cls(start, none, None, start, none, np.zeros(0, np.float32))

    @classmethod
    def joined(cls, parts: Iterable["Shard"]) -> "Shard":
        rows, starts, gold, weights = zip(*((part.rows, *part[3:]) for part in parts), strict=True)
        return cls.of(
            join_rows(rows),
            None if starts[0] is None else join_offsets(starts),
            np.concatenate(gold),
            None if weights[0] is None else np.concatenate(weights),
        )

    @property
    def rows(self) -> Rows:
        return Rows(self.offsets, self.attributes, self.values)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self if array is not None)


class Shards(ABC, Generic[Item]):
    """At least one shard, in any form. A function given here may travel, with all it refers to."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def at(self, number: int, work: Callable[[Item], Result]) -> Result:
        """The work's result for one shard."""

    @abstractmethod
    def map(self, work: Callable[[Item, int], Result], threads: int = 1) -> Iterator[Result]:
        """`work(shard, number)` on several shards at once. Workers' results come in turn."""

    @abstractmethod
    def by_machine(self, work: Callable[["Local[Item]"], Result]) -> Iterator[Result]:
        """The work's result for each machine's shards."""

    @abstractmethod
    def derived(self, make: Callable[["Local[Item]"], "Local[Result]"]) -> "Shards[Result]":
        """New shards, which `make` makes from each machine's own."""

    def threads(self, own: int) -> int:
        """The number of threads for one shard, given that this machine offers `own`."""
        return own

    def each(self, work: Callable[[Item], Result]) -> Iterator[Result]:
        """The work's results, one shard at a time and in order."""
        return (self.at(number, work) for number in range(len(self)))

    def total(
        self, work: Callable[[Item], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        """The work's results for all shards, added in order."""
        return reduce(add, self.by_machine(lambda own: reduce(add, own.each(work))))

    def viewed(self, change: Callable[[Item], Result]) -> "Shards[Result]":
        """The shards as `change` gives them, which it does again at each use."""
        return self.derived(lambda own: own.viewed(change))

    def regrouped(
        self,
        size: Callable[[Item], int],
        limit: int,
        pack: Callable[[Iterator[Item]], Arrays],
        unpack: Callable[[Any], Result],
        whole: int = 0,
    ) -> "Shards[Result]":
        """Stored again, packed in runs of about equal `size`: as few as keep within `limit`.

        A machine that has no more than `limit` or `whole` keeps them in memory, as one.
        """

        def regroup(own: Local[Item]) -> Local[Result]:
            total = sum(own.each(size))
            count = 1 if total <= whole else np.clip(-(-total // limit), 1, len(own))
            runs = (map(own.get, run.tolist()) for run in np.array_split(range(len(own)), count))
            packed = map(pack, runs)
            return (Whole(next(packed)) if count == 1 else Local.stored(packed)).viewed(unpack)

        return self.derived(regroup)


class Local(Shards[Item]):
    """Shards on this machine."""

    def __init__(self, count: int, get: Callable[[int], Item]) -> None:
        self._count, self.get = count, get

    @staticmethod
    def stored(shards: Iterable[Arrays], allowance: Allowance | None = None) -> "Local[Arrays]":
        """Keep the shards: in memory within the allowance, and then in a mapped file."""
        spool = Spool(allowance or Allowance(0))

        def put(shard: Arrays) -> list[int | None]:
            return [None if array is None else spool.append(array) for array in shard]

        places = list(map(put, shards))  # A loop would keep one while the next is made.
        return Local(len(places), lambda k: [None if at is None else spool[at] for at in places[k]])

    def __len__(self) -> int:
        return self._count

    def at(self, number: int, work: Callable[[Item], Result]) -> Result:
        return work(self.get(number))

    def map(self, work: Callable[[Item, int], Result], threads: int = 1) -> Iterator[Result]:
        threads = min(threads, max(len(self), 1))
        return parallel.stream(lambda k: work(self.get(k), k), range(len(self)), threads)

    def by_machine(self, work: Callable[["Local[Item]"], Result]) -> Iterator[Result]:
        yield work(self)

    def derived(self, make: Callable[["Local[Item]"], "Local[Result]"]) -> "Local[Result]":
        return make(self)

    def viewed(self, change: Callable[[Item], Result]) -> "Local[Result]":
        return Local(self._count, lambda number: change(self.get(number)))


class Whole(Local[Item]):
    """Data that is small enough to stay in memory, as one shard. A view is made once."""

    def __init__(self, shard: Item) -> None:
        super().__init__(1, lambda _: shard)

    def viewed(self, change: Callable[[Item], Result]) -> "Whole[Result]":
        return Whole(change(self.get(0)))


class Remote(Shards[Item]):
    """Shards on workers. Each of the held values is one worker's `Local`."""

    def __init__(self, held: "Held", threads: int) -> None:
        self.held, self._threads = held, threads

    def __len__(self) -> int:
        return len(self._places)

    def at(self, number: int, work: Callable[[Item], Result]) -> Result:
        worker, place = self._places[number]
        [result] = self.held.each(lambda own, place: own.at(place, work), {worker: place})
        return result

    def map(self, work: Callable[[Item, int], Result], threads: int = 1) -> Iterator[Result]:
        for turn in range(1 + max(place for _, place in self._places)):
            jobs = {worker: (turn, k) for k, (worker, at) in enumerate(self._places) if at == turn}
            yield from self.held.each(lambda own, job: work(own.get(job[0]), job[1]), jobs)

    def by_machine(self, work: Callable[[Local[Item]], Result]) -> Iterator[Result]:
        return self.held.each(lambda own, _: work(own))

    def derived(self, make: Callable[[Local[Item]], Local[Result]]) -> "Remote[Result]":
        return Remote(self.held.derive(repeat(make)), self._threads)

    def threads(self, own: int) -> int:
        return self._threads

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        """Each shard's worker, and its place among that worker's."""
        counts = enumerate(self.by_machine(len))
        return [(worker, place) for worker, count in counts for place in range(count)]


def row_arrays(shards: Shards[Shard], precision: Any = np.float32) -> Iterator[np.ndarray]:
    """In pieces, the rows' arrays as if there were one shard. A checkpoint knows data by them."""
    yield from end_to_end(shards.each(lambda shard: shard.offsets))
    yield from shards.each(lambda shard: shard.attributes)
    if shards.total(lambda shard: shard.values is not None, max):
        yield from shards.each(lambda shard: np.asarray(shard.rows.explicit_values(), precision))


def label_arrays(shards: Shards[Shard]) -> Iterator[np.ndarray]:
    """Like `row_arrays`, for the groups, their labels and their weights."""
    yield from end_to_end(shards.each(lambda shard: shard.starts))
    yield from shards.each(lambda shard: shard.gold)
    yield from shards.each(lambda shard: shard.weights)


def end_to_end(offsets: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """In pieces, the offsets that the shards would have if they were one."""
    yield np.zeros(1, np.int64)
    end = 0
    for own in offsets:
        yield own[1:] + end
        end += int(own[-1])


def add_by_key(a: Arrays, b: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two sparse vectors, each given as rising keys and their values."""
    places = np.asarray(np.searchsorted(a[0], b[0]))
    is_new = np.append(a[0], -1)[places] != b[0]
    sums = a[1].astype(np.float64)
    sums[places[~is_new]] += b[1][~is_new]
    places = places[is_new]
    return np.insert(a[0], places, b[0][is_new]), np.insert(sums, places, b[1][is_new])
