"""A likelihood that is summed over shards of its data, on disk or on a cluster's workers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from trfkit._data.cluster import Cluster, current_cluster
from trfkit._data.shards import Local, Remote, Shards
from trfkit._optim.problem import Counts, SplitProblem, Terms


class Divisible(SplitProblem, Protocol):
    @property
    def precision(self) -> Any:
        """The type of number that its kernel works in. Vectors travel in it too."""

    def split(self, threads: list[int]) -> Sequence[SplitProblem]:
        """Parts that add up to it: at most one for each worker, which has that many threads."""


def sharded(likelihood: Divisible) -> Any:
    """The likelihood on the cluster, if one is in use."""
    cluster = current_cluster()
    return likelihood if cluster is None else ShardedLikelihood(cluster, likelihood)


class ShardedLikelihood:
    def __init__(self, cluster: Cluster, whole: Divisible) -> None:
        self._shards = cluster.hold(
            [lambda x=x: x for x in whole.split(list(cluster.workers().values()))]
        )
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


class SummedLikelihood:
    """The sum of likelihoods, of which a machine has one in memory at a time.

    `reach` marks the weights that a likelihood depends on. A worker exchanges only its own.
    """

    def __init__(
        self, parts: Shards[Any], precision: Any, reach: Callable[[Any], np.ndarray]
    ) -> None:
        self._parts, self._precision = parts, precision
        if isinstance(parts, Remote):
            marks = parts.by_machine(lambda own: own.total(reach, operator.or_))
            self._places = [np.flatnonzero(own).astype(np.int32) for own in marks]
            self._shares = parts.held.derive([lambda own: _Share(own, reach)] * len(self._places))

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        return self._add_up("evaluate", weights, gradient)

    def curvature(self, weights: np.ndarray, result: np.ndarray) -> float:
        """For likelihoods that have this method."""
        return self._add_up("curvature", weights, result)

    def counts(self) -> Counts:
        return self._parts.total(lambda part: part.counts(), _both_counts)

    def _add_up(self, method: str, weights: np.ndarray, result: np.ndarray) -> float:
        if isinstance(self._parts, Local):
            return _add_up(self._parts, method, weights, result)
        total, result[:], sent = 0.0, 0, weights.astype(self._precision, copy=False)
        requests = dict(enumerate(map(sent.take, self._places)))
        answers = self._shares.each(lambda share, own: share.add_up(method, own), requests)
        for places, (loss, part) in zip(self._places, answers, strict=True):
            total += loss
            result[places] += part
        return total


class _Share:
    """One worker's likelihoods, as a function of the weights that they reach."""

    def __init__(self, parts: Local[Any], reach: Callable[[Any], np.ndarray]) -> None:
        self._parts, marks = parts, parts.total(reach, operator.or_)
        self._places, self._size = np.flatnonzero(marks), len(marks)

    def add_up(self, method: str, own: np.ndarray) -> tuple[float, np.ndarray]:
        weights, result = np.zeros(self._size), np.empty(self._size)
        weights[self._places] = own
        loss = _add_up(self._parts, method, weights, result)
        return loss, result.take(self._places).astype(own.dtype, copy=False)


def _add_up(parts: Local[Any], method: str, weights: np.ndarray, result: np.ndarray) -> float:
    total, own = getattr(parts.get(0), method)(weights, result), np.empty(len(result))
    for number in range(1, len(parts)):
        total += getattr(parts.get(number), method)(weights, own)
        result += own
    return total


def _both_counts(a: Counts, b: Counts) -> Counts:
    return Counts(
        a.observed + b.observed,
        max(a.largest_total, b.largest_total),
        min(a.smallest_value, b.smallest_value),
    )
