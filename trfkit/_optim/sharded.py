"""A likelihood that is summed over shards of its data, which stay on a cluster's workers."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from trfkit import _cluster
from trfkit._optim.problem import SplitProblem, Terms


class Divisible(SplitProblem, Protocol):
    @property
    def precision(self) -> Any:
        """The type of number that its kernel works in. Vectors travel in it too."""

    def split(self, threads: list[int]) -> Sequence[SplitProblem]:
        """Parts that add up to it: at most one for each worker, which has that many threads."""


def sharded(likelihood: Divisible) -> Any:
    """The likelihood on the cluster, if one is in use."""
    cluster = _cluster.current()
    return likelihood if cluster is None else ShardedLikelihood(cluster, likelihood)


class ShardedLikelihood:
    def __init__(self, cluster: _cluster.Cluster, whole: Divisible) -> None:
        self._shards = cluster.hold(list(whole.split(list(cluster.workers().values()))))
        self._count, self._precision = len(self._shards.places), whole.precision
        self.counts = whole.counts

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        return self._add_up("evaluate", weights, gradient)

    def curvature(self, weights: np.ndarray, result: np.ndarray) -> float:
        """For a likelihood that has this method."""
        return self._add_up("curvature", weights, result)

    def terms(self) -> Terms:
        """Every shard's terms, sorted by weight. IIS does not mind that some totals repeat."""
        parts = list(self._shards.map(lambda shard, _: shard.terms(), range(self._count)))
        sizes = [np.diff(part.offsets) for part in parts]
        weights = np.concatenate([np.repeat(np.arange(len(own)), own) for own in sizes])
        self._order = np.argsort(weights, kind="stable")
        self._term_counts = [len(part.totals) for part in parts]
        totals = np.concatenate([part.totals for part in parts])
        return Terms(np.sum([part.offsets for part in parts], axis=0), totals[self._order])

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        losses, parts = zip(*self._each("evaluate_terms", weights, self._term_counts), strict=True)
        expected[:] = np.concatenate(parts)[self._order]
        return float(sum(losses))

    def _add_up(self, method: str, weights: np.ndarray, result: np.ndarray) -> float:
        total, result[:] = 0.0, 0
        for loss, part in self._each(method, weights, [len(weights)] * self._count):
            total += loss
            result += part
        return total

    def _each(self, method: str, weights: np.ndarray, sizes: list[int]) -> Any:
        sent = weights.astype(self._precision, copy=False)
        return self._shards.map(_call, [(method, sent, size) for size in sizes])


def _call(shard: Any, request: tuple[str, np.ndarray, int]) -> tuple[float, np.ndarray]:
    method, weights, size = request
    result = np.empty(size)
    loss = getattr(shard, method)(weights.astype(np.float64, copy=False), result)
    return loss, result.astype(weights.dtype, copy=False)
