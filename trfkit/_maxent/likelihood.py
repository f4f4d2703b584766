"""A maximum-entropy model's loss, −Σ count · ln p(y | x), in the forms that trainers ask for."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from trfkit._maxent.features import starts_of, to_scipy
from trfkit._native import maxent as native
from trfkit._native.maxent import Pairs, Sparse, Targets
from trfkit._optim.problem import Counts, Terms

# Real values give every row a total of its own. Rounding up to a few keeps IIS's bound valid.
_MAX_TOTALS = 64


class Likelihood:
    def __init__(self, rows: Sparse, pairs: Pairs, targets: Targets, threads: int) -> None:
        self.rows, self.pairs, self.targets = rows, pairs, targets
        self._threads = threads
        self._columns = _transposed(to_scipy(rows))
        self._cells = np.empty((len(rows), pairs.labels))

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        loss = self._expect(weights, subtract=True)
        native.collect(self._columns, self.pairs, self._cells, gradient, self._threads)
        return loss

    def counts(self) -> Counts:
        self._cells.fill(0)
        self._cells[np.arange(len(self.rows)), self.targets.gold] = self.targets.counts
        observed = np.empty(self.pairs.size)
        native.collect(self._columns, self.pairs, self._cells, observed, self._threads)
        smallest = 1.0 if self.rows.values is None else self.rows.values.min()
        return Counts(observed, self._row_totals().max(), smallest)

    def terms(self) -> Terms:
        """Split each attribute into parts, one for each total that its rows have.

        The gradient's own product over the parts then gives the terms, ordered by attribute, part
        and label. The trainer wants attribute, label and part, which `_order` gives.
        """
        totals, row_total = _few_totals(self._row_totals())
        matrix = to_scipy(self.rows)
        codes = self.rows.indices.astype(np.int64) * len(totals)
        codes += np.repeat(row_total, np.diff(self.rows.offsets))
        parts, part_of_entry = np.unique(codes, return_inverse=True)
        owner, part_total = np.divmod(parts, len(totals))
        shape = len(self.rows), len(parts)
        self._parts = _transposed(type(matrix)((matrix.data, part_of_entry, matrix.indptr), shape))

        starts = starts_of(self.pairs)
        sizes = np.diff(starts)[owner]
        part_starts = np.r_[0, np.cumsum(sizes)]
        weight = np.arange(part_starts[-1]) + np.repeat(starts[owner] - part_starts[:-1], sizes)
        label_of = self.pairs.label_of
        chosen = () if label_of is None else (part_starts, label_of[weight])
        self._part_pairs = Pairs(len(parts), self.pairs.labels, *chosen)
        self._part_sums = np.empty(len(weight))
        self._order = np.argsort(weight, kind="stable")
        offsets = np.r_[0, np.cumsum(np.bincount(weight, minlength=self.pairs.size))]
        return Terms(offsets, np.repeat(totals[part_total], sizes)[self._order])

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        loss = self._expect(weights, subtract=False)
        native.collect(self._parts, self._part_pairs, self._cells, self._part_sums, self._threads)
        self._part_sums.take(self._order, out=expected, mode="clip")
        return loss

    def least_loss(self) -> float:
        """The loss of the data's own distribution, in which equal examples pool their counts."""
        matrix = to_scipy(self.rows).copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        keys = [
            matrix.indices[start:end].tobytes() + matrix.data[start:end].tobytes()
            for start, end in pairwise(matrix.indptr.tolist())
        ]
        gold, counts = self.targets.gold.tolist(), self.targets.counts.tolist()
        contexts: dict[Any, dict[Any, float]] = defaultdict(lambda: defaultdict(float))
        for start, end in pairwise(self.targets.starts.tolist()):
            outcomes = contexts[tuple(keys[start:end])]
            for row in range(start, end):
                if counts[row]:
                    outcomes[row - start, gold[row]] += counts[row]
        pooled = (np.array([*each.values()]) for each in contexts.values() if len(each) > 1)
        return -float(sum(each @ np.log(each / each.sum()) for each in pooled))

    def _expect(self, weights: np.ndarray, *, subtract: bool) -> float:
        data = self.rows, self.pairs, self.targets
        return native.expect(*data, weights, self._cells, self._threads, subtract=subtract)

    def _row_totals(self) -> np.ndarray:
        """f# for each row. Where only seen pairs have weights, the largest over its labels."""
        return native.score(self.rows, self.pairs, np.ones(self.pairs.size), self._threads).max(1)


def _transposed(matrix: Any) -> Sparse:
    columns = matrix.tocsc()
    return Sparse(columns.indptr, columns.indices, columns.data, matrix.shape[0])


def _few_totals(row_totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the totals, and for each row the place of the first that is no less than its own."""
    totals = np.unique(row_totals)
    if len(totals) > _MAX_TOTALS:
        totals = totals[np.linspace(0, len(totals) - 1, _MAX_TOTALS).round().astype(int)]
    return totals, np.searchsorted(totals, row_totals)
