"""A likelihood that is summed over shards of the examples, which stay on a cluster's workers."""

import numpy as np

from trfkit import _cluster, _parallel
from trfkit._io.features import Rows
from trfkit._maxent.likelihood import Likelihood
from trfkit._native.maxent import Sparse, Targets
from trfkit._optim.problem import Terms


def sharded(likelihood: Likelihood) -> "Likelihood | ShardedLikelihood":
    """The likelihood on the cluster, if one is in use."""
    cluster = _cluster.current()
    return likelihood if cluster is None else ShardedLikelihood(cluster, likelihood)


class ShardedLikelihood:
    def __init__(self, cluster: _cluster.Cluster, whole: Likelihood) -> None:
        threads = list(cluster.workers().values())
        ranges = _parallel.shards(whole.targets.starts, len(threads))
        shards = [
            _part(whole, *bounds, count) for bounds, count in zip(ranges, threads, strict=False)
        ]
        self._shards, self._count = cluster.hold(shards), len(shards)
        self._size, self.counts = whole.pairs.size, whole.counts

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        total, gradient[:] = 0.0, 0
        for loss, part in self._shards.map(_gradient, [weights] * self._count):
            total += loss
            gradient += part
        return total

    def terms(self) -> Terms:
        """Every shard's terms, sorted by weight. IIS does not mind that some totals repeat."""
        parts = list(self._shards.map(lambda shard, _: shard.terms(), range(self._count)))
        weights = [np.repeat(np.arange(self._size), np.diff(part.offsets)) for part in parts]
        self._order = np.argsort(np.concatenate(weights), kind="stable")
        totals = np.concatenate([part.totals for part in parts])
        return Terms(np.sum([part.offsets for part in parts], axis=0), totals[self._order])

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        losses, parts = zip(*self._shards.map(_terms, [weights] * self._count), strict=True)
        np.concatenate(parts).take(self._order, out=expected)
        return float(sum(losses))


def _part(whole: Likelihood, first: int, last: int, threads: int) -> Likelihood:
    """The examples from `first` up to `last`."""
    rows, targets = whole.rows, whole.targets
    starts = targets.starts[first : last + 1]
    own = slice(starts[0], starts[-1])
    matrix = Rows(rows.offsets, rows.indices, rows.values).between(own.start, own.stop)
    observed = Targets(starts - own.start, targets.gold[own], targets.counts[own], targets.labels)
    return Likelihood(Sparse(*matrix, rows.width), whole.pairs, observed, threads)


def _gradient(shard: Likelihood, weights: np.ndarray) -> tuple[float, np.ndarray]:
    gradient = np.empty(len(weights))
    return shard.evaluate(weights, gradient), gradient


def _terms(shard: Likelihood, weights: np.ndarray) -> tuple[float, np.ndarray]:
    expected = np.empty(len(shard.terms().totals))
    return shard.evaluate_terms(weights, expected), expected
