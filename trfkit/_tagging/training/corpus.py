"""Training data that is too large to hold whole: a `Dataset` for each shard."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from trfkit._data.shards import Local, Shards, Whole, end_to_end, size_of
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.training.dataset import Census, Dataset, check_graph, joined

Result = TypeVar("Result")

# Each use of a shard costs a few passes over the weights, so shards grow with the model. At this
# size, one takes a quarter of what L-BFGS does. Two of them are better held in memory as one.
SHARD_BYTES, SHARD_BYTES_PER_WEIGHT = 24 << 20, 32


@dataclass(frozen=True)
class ShardedDataset:
    shards: Shards[Dataset]
    coder: LabelCoder
    name: str

    def total(
        self, work: Callable[[Dataset], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        return self.shards.total(work, add)

    def each(self, work: Callable[[Dataset], Result]) -> Iterator[Result]:
        return self.shards.each(work)

    def viewed(self, change: Callable[[Dataset], Dataset]) -> "ShardedDataset":
        return replace(self, shards=self.shards.viewed(change))

    @cached_property
    def census(self) -> Census:
        return self.total(lambda shard: shard.census, Census.plus)

    @property
    def is_complete(self) -> bool:
        return bool(self.census.labels.sum() == self.census.tokens)

    @property
    def is_large(self) -> bool:
        return self.census.is_large

    def arrays(self) -> Iterator[np.ndarray | None]:
        """In pieces, those of the same data as one `Dataset`."""
        yield from end_to_end(self.each(lambda shard: shard.rows.offsets))
        yield from self.each(lambda shard: shard.rows.attributes)
        if self.total(lambda shard: shard.rows.values is not None, max):
            yield from self.each(lambda shard: shard.rows.explicit_values())
        yield from end_to_end(self.each(lambda shard: shard.starts))
        yield from self.each(lambda shard: shard.gold)
        yield from self.each(lambda shard: shard.weights)
        yield self.coder.candidates()

    def frequencies(self, count: int) -> np.ndarray:
        return self.total(lambda shard: shard.frequencies(count), np.add)

    def check_graph(self, graph: np.ndarray) -> None:
        check_graph(self, graph)

    def renumbered(self, order: np.ndarray, count: int, weights: int) -> "Data":
        """As a `Dataset` does it, into shards that suit a model with so many weights."""
        limit = max(SHARD_BYTES, SHARD_BYTES_PER_WEIGHT * weights)
        build = partial(Dataset.of, coder=self.coder, name=self.name)

        def rewritten(shards: Local[Dataset]) -> Local[Dataset]:
            is_small = sum(shards.each(_size)) <= 2 * limit
            runs = list(shards.runs(_size, 2 * limit if is_small else limit))
            arrays = (joined([x.renumbered(order, count).own_arrays() for x in r]) for r in runs)
            return (Whole(next(arrays)) if len(runs) == 1 else Local.stored(arrays)).viewed(build)

        shards = self.shards.derived(rewritten)
        return shards.get(0) if isinstance(shards, Whole) else replace(self, shards=shards)


Data = Dataset | ShardedDataset


def _size(shard: Dataset) -> int:
    return size_of(shard.own_arrays())
