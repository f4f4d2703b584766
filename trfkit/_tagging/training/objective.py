"""The conditional likelihood of a chain, in the form that the batch trainers ask for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._data.cluster import Portable
from trfkit._native import chain as native
from trfkit._optim.problem import Counts, Terms
from trfkit._tagging import settings
from trfkit._tagging.chain.model import ChainWeights
from trfkit._tagging.chain.trellis import pad
from trfkit._tagging.training.dataset import Dataset


@dataclass(frozen=True)
class ChainLikelihood(Portable):
    """Σ -ln p(y|x), as a function of the values of `weights`."""

    data: Dataset
    weights: ChainWeights
    margins: np.ndarray
    local: bool
    threads: int
    given_bounds: np.ndarray | None = None  # A shard keeps the `_bounds` of the whole.

    precision = np.float32

    @property
    def size(self) -> int:
        return len(self.weights.values)

    @property
    def group(self) -> int:
        """The most sequences that the kernel takes at once."""
        return 1 if self.weights.has_edges else native.GROUP

    @cached_property
    def order(self) -> np.ndarray:
        """The sequences' numbers, the longest first."""
        numbers = self.data.sequence_numbers()
        return numbers[np.argsort(-np.diff(self.data.starts)[numbers], kind="stable")]

    def examples(self, *, dense_rows: bool = True) -> native.Examples:
        data = self.data
        return native.Examples(
            self.weights.layout(dense_rows=dense_rows),
            data.rows,
            data.starts,
            data.weights,
            data.gold,
            pad(np.where(data.coder.candidates(), 0, -np.inf)),
            self.margins.astype(np.float32),
            pad(self.weights.graph),
            self.local,
        )

    def split(self, threads: list[int]) -> list["ChainLikelihood"]:
        """Groups of sequences are dealt to shards just as the kernel deals them to its threads."""
        threads = threads[: -(-len(self.order) // self.group)]
        owners = np.arange(len(self.order)) // self.group % len(threads)
        return [
            replace(
                self,
                data=self.data.take(self.order[owners == owner]),
                threads=count,
                given_bounds=self._bounds[owners == owner],
            )
            for owner, count in enumerate(threads)
        ]

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        return self._kernel.evaluate(weights, self.order, "gradient", gradient)

    def loss_at_zero(self) -> float:
        """Unless something sets them apart, all labellings are then equally likely."""
        if not self.data.is_complete or self.margins.any() or self.weights.graph.any():
            return self.evaluate(np.zeros(self.size), np.empty(self.size))
        tokens = np.diff(self.data.starts) * self.data.weights.astype(np.float64)
        return float(tokens.sum() * np.log(self.weights.labels))

    def curvature(self, weights: np.ndarray, result: np.ndarray) -> float:
        """Σ value²·p(1 - p) for each weight: the Hessian's diagonal, were tokens independent."""
        return self._kernel.evaluate(weights, self.order, "curvature", result)

    def descend(self, weights: np.ndarray, bounds: np.ndarray, gain: float, decay: float) -> float:
        """The loss of stochastic steps, taken in place: one for each (first, end) of `order`."""
        is_plain = self.data.is_complete and not self.local and not self.weights.has_edges
        is_rough = is_plain and self.weights.labels >= settings.BEAM_LABELS
        return self._kernel.descend(weights, self.order, bounds, gain, decay, is_rough)

    def counts(self) -> Counts:
        if not self.data.is_complete:
            raise ParameterError("gis and iis cannot train with missing labels; use lbfgs")
        values = self.data.rows.values
        smallest = 1.0 if values is None else float(values.min(initial=1))
        return Counts(self._observed(self.order), float(self._bounds.max()), smallest)

    def terms(self) -> Terms:
        return Terms.dense(self.size, np.unique(self._bounds))

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        loss, gradient = 0.0, np.empty(self.size)
        columns = expected.reshape(self.size, len(self._classes)).T
        for column, (order, observed) in zip(columns, self._classes, strict=True):
            loss += self._kernel.evaluate(weights, order, "gradient", gradient)
            np.maximum(gradient + observed, 0, out=column)
        return loss

    @cached_property
    def _kernel(self) -> native.LikelihoodKernel:
        useful = 1 + len(self.data.gold) // settings.THREAD_TOKENS
        return native.LikelihoodKernel(
            self.examples(), min(self.threads, useful), settings.MEMO_BYTES
        )

    def _observed(self, order: np.ndarray) -> np.ndarray:
        result = np.empty(self.size)
        self._kernel.evaluate(np.zeros(self.size), order, "observed", result)
        return -result

    @cached_property
    def _bounds(self) -> np.ndarray:
        """For each sequence in order, a bound on the sum of any labelling's feature values.

        Sequences of like sums share the largest.
        """
        if self.given_bounds is not None:
            return self.given_bounds
        rows, starts = self.data.rows, self.data.starts
        running = rows.offsets[starts]
        if rows.values is not None:
            running = np.append(0, np.abs(rows.values).cumsum(dtype=np.float64))[running]
        totals = np.maximum((np.diff(running) + np.diff(starts) - 1)[self.order], 1e-30)
        ranks = np.floor(np.log(totals) / np.log(settings.IIS_BOUND_RATIO))
        for rank in np.unique(ranks):
            totals[ranks == rank] = totals[ranks == rank].max()
        return totals

    @cached_property
    def _classes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The sequences that have each bound, and their observed counts."""
        members = (self.order[self._bounds == bound] for bound in np.unique(self._bounds))
        return [(own, self._observed(own)) for own in members]
