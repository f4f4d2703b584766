"""A chain's likelihood, summed over shards of the data that stay on a cluster's workers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trfkit._cluster import Cluster, Portable
from trfkit._native.chain import Examples, Likelihood
from trfkit._tagging.data import Data


@dataclass(frozen=True)
class _Shard(Portable):
    data: Data
    bind: Callable[[Data], Examples]
    threads: int

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.bind(self.data), self.threads)

    def evaluate(self, request: tuple[np.ndarray, np.ndarray, str]) -> tuple[float, np.ndarray]:
        """The kernel works in single precision, so vectors travel in it too."""
        weights, order, statistic = request
        result = np.empty(len(weights))
        loss = self._likelihood.evaluate(weights.astype(np.float64), order, statistic, result)
        return loss, result.astype(np.float32)


class ShardedLikelihood:
    """Groups of sequences are dealt to the workers just as the kernel deals them to its threads."""

    def __init__(
        self,
        cluster: Cluster,
        data: Data,
        bind: Callable[[Data], Examples],
        order: np.ndarray,
        group: int,
    ) -> None:
        threads = list(cluster.workers().values())[: -(-len(order) // group)]
        owners = np.arange(len(order)) // group % len(threads)
        # For each sequence, its shard and its number there.
        self._owners, self._places = np.zeros((2, len(data.weights)), np.int64)
        self._owners[order] = owners
        shards = []
        for owner, count in enumerate(threads):
            own = order[owners == owner]
            self._places[own] = np.arange(len(own))
            shards.append(_Shard(data.take(own), bind, count))
        self._shards = cluster.hold(shards)

    def evaluate(
        self, weights: np.ndarray, order: np.ndarray, statistic: str, result: np.ndarray
    ) -> float:
        single, owners = weights.astype(np.float32), self._owners[order]
        requests = (
            (single, self._places[order[owners == owner]], statistic)
            for owner in range(len(self._shards.places))
        )
        total, result[:] = 0.0, 0
        for loss, part in self._shards.map(_Shard.evaluate, requests):
            total += loss
            result += part
        return total
