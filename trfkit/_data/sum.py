"""An objective that is the sum of its shards' objectives, wherever those are."""

import operator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from trfkit._data.cluster import current_cluster
from trfkit._data.shards import Local, Remote, Shards, Whole
from trfkit._optim.problem import Counts, Terms


def summed(parts: Shards[Any]) -> Any:
    """The `Sum` of some problems. Data that is held whole is divided among any workers.

    Beside what a trainer asks of it, a part has `threads`, and for a cluster:
        precision: the type of number that its kernel works in. Vectors travel in it too.
        reach(): marks the weights that it depends on. A worker exchanges only those.
        split(threads): parts that add up to it, for workers that have so many threads.
    """
    if not isinstance(parts, Whole):
        return Sum(parts)
    if (cluster := current_cluster()) is None:
        return parts.get(0)
    threads = list(cluster.workers().values())
    makers = [partial(Whole, part) for part in parts.get(0).split(threads)]
    return Sum(Remote(cluster.hold(makers), min(threads)), by_reach=False)


class Sum:
    """A problem for `_optim`. Each machine has one of its parts in memory at a time."""

    def __init__(self, parts: Shards[Any], by_reach: bool = True) -> None:
        """Parts of data that fits in memory reach most weights, so picking those would not pay."""
        self._parts, self._precision = parts, parts.at(0, lambda part: part.precision)
        self.threads = sum(parts.by_machine(lambda own: own.get(0).threads))
        if isinstance(parts, Remote):
            self._shares = parts.held.derive(repeat(partial(_Share, by_reach)))
            self._places = list(self._shares.each(lambda share, _: share.places))

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        return self._add_up("evaluate", weights, gradient)

    def curvature(self, weights: np.ndarray, result: np.ndarray) -> float:
        """Add up the parts' own `curvature`, which not every kind of problem has."""
        return self._add_up("curvature", weights, result)

    def counts(self) -> Counts:
        return self._parts.total(lambda part: part.counts(), _both_counts)

    def terms(self) -> Terms:
        """Every part's terms, sorted by weight. IIS does not mind that some totals repeat."""
        found, terms = zip(*self._parts.map(lambda part, k: (k, part.terms())), strict=True)
        sizes = [np.diff(own.offsets) for own in terms]
        weights = np.concatenate([np.repeat(np.arange(len(own)), own) for own in sizes])
        self._order = np.argsort(weights, kind="stable")
        self._term_counts = {k: len(own.totals) for k, own in zip(found, terms, strict=True)}
        totals = np.concatenate([own.totals for own in terms])
        return Terms(np.sum([own.offsets for own in terms], axis=0), totals[self._order])

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        sent, sizes = weights.astype(self._precision, copy=False), self._term_counts

        def evaluate(part: Any, number: int) -> tuple[float, np.ndarray]:
            loss = part.evaluate_terms(np.asarray(sent, np.float64), own := np.empty(sizes[number]))
            return loss, own.astype(sent.dtype, copy=False)

        losses, results = zip(*self._parts.map(evaluate), strict=True)
        expected[:] = np.concatenate(results)[self._order]
        return float(sum(losses))

    def _add_up(self, method: str, weights: np.ndarray, result: np.ndarray) -> float:
        if isinstance(self._parts, Local):
            return _add_up(self._parts, method, weights, result)
        total, result[:], sent = 0.0, 0, weights.astype(self._precision, copy=False)
        requests = {worker: sent[places] for worker, places in enumerate(self._places)}
        answers = self._shares.each(lambda share, own: share.add_up(method, own), requests)
        for places, (loss, part) in zip(self._places, answers, strict=True):
            total += loss
            result[places] += part
        return total


class _Share:
    """One worker's parts, as a function of the weights that they reach."""

    def __init__(self, by_reach: bool, parts: Local[Any]) -> None:
        self._parts, marks = parts, parts.total(lambda part: part.reach(), operator.or_)
        self._size = len(marks)
        self.places = np.flatnonzero(marks).astype(np.int32) if by_reach else slice(None)

    def add_up(self, method: str, own: np.ndarray) -> tuple[float, np.ndarray]:
        weights, result = np.zeros(self._size), np.empty(self._size)
        weights[self.places] = own
        loss = _add_up(self._parts, method, weights, result)
        return loss, result[self.places].astype(own.dtype, copy=False)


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
