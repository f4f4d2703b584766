"""The conditional likelihood of a chain, in the form that the batch trainers ask for."""

from functools import cached_property, partial

import numpy as np

from trfkit import _cluster
from trfkit._errors import ParameterError
from trfkit._native.chain import GROUP, Examples, Likelihood
from trfkit._optim.problem import Counts, Terms
from trfkit._tagging.data import Data
from trfkit._tagging.lattice import pad
from trfkit._tagging.shards import ShardedLikelihood
from trfkit._tagging.weights import Weights

_BOUND_RATIO = 1.5  # IIS rounds each sequence's total up by at most this, so that terms are few.


def examples(
    data: Data, weights: Weights, margins: np.ndarray, *, local: bool, dense_rows: bool = True
) -> Examples:
    candidates = pad(np.where(data.coder.candidates(), 0, -np.inf))
    return Examples(
        weights.layout(dense_rows=dense_rows),
        data.rows,
        data.starts,
        data.weights,
        data.gold,
        candidates,
        margins.astype(np.float32),
        pad(weights.graph),
        local,
    )


class ChainLoss:
    """Σ -ln p(y|x), as a function of the weights less `origin`."""

    def __init__(
        self,
        data: Data,
        weights: Weights,
        margins: np.ndarray,
        *,
        local: bool,
        threads: int,
        origin: np.ndarray | None = None,
    ) -> None:
        self._data, self.size, self._origin = data, len(weights.values), origin
        self.group = 1 if weights.has_edges else GROUP  # The most sequences in a step.
        numbers = data.sequence_numbers()
        self.order = numbers[np.argsort(-np.diff(data.starts)[numbers], kind="stable")]
        threads = min(threads, 1 + len(data.gold) // 2000)  # A thread must be worth starting.
        bind = partial(examples, weights=weights, margins=margins, local=local)
        self._here = Likelihood(bind(data), threads)
        self._summed: Likelihood | ShardedLikelihood = self._here
        if (cluster := _cluster.current()) is not None:
            self._summed = ShardedLikelihood(cluster, data, bind, self.order, self.group)

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        return self._run(weights, self.order, "gradient", gradient)

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """Σ value²·p(1 - p) for each weight: the Hessian's diagonal, were tokens independent."""
        result = np.empty(self.size)
        self._run(weights, self.order, "curvature", result)
        return np.abs(result, out=result)

    def descend(self, weights: np.ndarray, bounds: np.ndarray, gain: float, decay: float) -> None:
        """Stochastic steps, in place: one for each (first, end) part of `order`."""
        self._here.descend(weights, self.order, bounds, gain, decay)

    def counts(self) -> Counts:
        if not self._data.is_complete:
            raise ParameterError("gis and iis cannot train with missing labels; use lbfgs")
        values = self._data.rows.values
        smallest = 1.0 if values is None else float(values.min(initial=1))
        return Counts(self._observed(self.order), float(self._totals.max()), smallest)

    def terms(self) -> Terms:
        return Terms.dense(self.size, np.array([total for total, _, _ in self._classes]))

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        loss, gradient = 0.0, np.empty(self.size)
        columns = expected.reshape(self.size, len(self._classes)).T
        for column, (_, order, observed) in zip(columns, self._classes, strict=True):
            loss += self._run(weights, order, "gradient", gradient)
            np.maximum(gradient + observed, 0, out=column)
        return loss

    def _run(
        self, weights: np.ndarray, order: np.ndarray, statistic: str, out: np.ndarray
    ) -> float:
        point = weights if self._origin is None else weights + self._origin
        return self._summed.evaluate(point, order, statistic, out)

    def _observed(self, order: np.ndarray) -> np.ndarray:
        result = np.empty(self.size)
        self._run(np.zeros(self.size), order, "observed", result)
        return -result

    @cached_property
    def _totals(self) -> np.ndarray:
        """For each sequence in order, a bound on the sum of any labelling's feature values."""
        rows, starts = self._data.rows, self._data.starts
        running = np.append(0, np.abs(rows.explicit_values()).cumsum(dtype=np.float64))
        totals = np.diff(running[rows.offsets[starts]]) + np.diff(starts) - 1
        return np.maximum(totals[self.order], 1e-30)

    @cached_property
    def _classes(self) -> list[tuple[float, np.ndarray, np.ndarray]]:
        """Sequences of like totals: the largest total, their numbers and their observed counts."""
        ranks = np.floor(np.log(self._totals) / np.log(_BOUND_RATIO))
        members = [ranks == rank for rank in np.unique(ranks)]
        return [
            (self._totals[own].max(), self.order[own], self._observed(self.order[own]))
            for own in members
        ]
