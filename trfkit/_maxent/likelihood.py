"""A maximum-entropy model's loss, −Σ count · ln p(y | x), in the forms that trainers ask for.

Its products are not the tagger's (src_c/chain/linear.h). Those are in single precision and pad the
labels to whole vectors, so with one or two labels they take three to four times as long. With a
tagger's twenty labels these take three times as long as those.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._data.cluster import Portable
from trfkit._data.shards import Arrays, Shard, Shards, Whole
from trfkit._io.features import Rows, spans
from trfkit._native import maxent as native
from trfkit._native.maxent import Pairs, Sparse, Targets
from trfkit._optim.problem import Counts, Terms

# Real values give every row a total of its own. Rounding up to a few keeps IIS's bound valid.
_MAX_TOTALS = 64
# What a shard may take while it is in use. Each use costs a few passes over the weights.
SHARD_BYTES, SHARD_BYTES_PER_WEIGHT = 64 << 20, 32


class _ScalingData(NamedTuple):
    """The data as IIS needs it."""

    terms: Terms
    parts: Sparse
    pairs: Pairs
    sums: np.ndarray
    order: np.ndarray


class MaxEntLikelihood(Portable):
    precision = np.float64

    def __init__(self, rows: Sparse, pairs: Pairs, targets: Targets, threads: int) -> None:
        self.rows, self.pairs, self.targets = rows, pairs, targets
        self.threads = threads

    @classmethod
    def of(cls, shard: Shard, pairs: Pairs, threads: int) -> "MaxEntLikelihood":
        targets = Targets(shard.starts, shard.gold, shard.weights, pairs.labels)
        return cls(Sparse(*shard.rows, pairs.attributes), pairs, targets, threads)

    @property
    def shard(self) -> Shard:
        rows, own = self.rows, self.targets
        return Shard(rows.offsets, rows.indices, rows.values, own.starts, own.gold, own.counts)

    def reach(self) -> np.ndarray:
        """Marks the weights that the loss depends on."""
        is_used = np.zeros(self.pairs.attributes, bool)
        is_used[self.rows.indices] = True
        return np.repeat(is_used, np.diff(starts_of(self.pairs)))

    def split(self, threads: list[int]) -> list["MaxEntLikelihood"]:
        """Runs of examples of about equal size."""
        whole, parts = self.shard, []
        ranges = parallel.shards(whole.starts, len(threads))
        for (first, last), count in zip(ranges, threads, strict=False):
            starts = whole.starts[first : last + 1]
            rows = whole.rows.between(a := starts[0], b := starts[-1])
            own = Shard.of(rows, starts - a, whole.gold[a:b], whole.weights[a:b])
            parts.append(MaxEntLikelihood.of(own, self.pairs, count))
        return parts

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        loss = self._expect(weights, subtract=True)
        if (table := self._table) is None:
            native.collect(self._columns, self.pairs, self._cells, gradient, self.threads)
        else:
            native.collect(self._columns, table.pairs, self._cells, table.sums, self.threads)
            table.sums.take(table.places, out=gradient, mode="clip")
        return loss

    def descend(
        self,
        anchor: np.ndarray | None,
        seed: int,
        gain: float,
        moves: np.ndarray,
        *more: np.ndarray,
    ) -> np.ndarray:
        """The moves after a stochastic pass. `native.descend` takes its drifts and decays too."""
        if anchor is not None:
            self._expect(anchor, subtract=False)
        order, moves = np.random.default_rng(seed).permutation(len(self.rows)), moves.copy()
        cells = None if anchor is None else self._cells
        native.descend(self.rows, self.pairs, self.targets, cells, order, gain, moves, *more)
        return moves

    def counts(self) -> Counts:
        self._cells.fill(0)
        self._cells[np.arange(len(self.rows)), self.targets.gold] = self.targets.counts
        observed = np.empty(self.pairs.size)
        native.collect(self._columns, self.pairs, self._cells, observed, self.threads)
        smallest = 1.0 if self.rows.values is None else self.rows.values.min(initial=1)
        return Counts(observed, self._row_totals().max(initial=-np.inf), smallest)

    def terms(self) -> Terms:
        return self._scaling.terms

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        loss, data = self._expect(weights, subtract=False), self._scaling
        native.collect(data.parts, data.pairs, self._cells, data.sums, self.threads)
        data.sums.take(data.order, out=expected, mode="clip")
        return loss

    def min_loss(self) -> float:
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

    @cached_property
    def _cells(self) -> np.ndarray:
        return np.empty((len(self.rows), self.pairs.labels))

    @cached_property
    def _table(self) -> "_FullTable | None":
        """The full table, or None if under half of it would be in use."""
        pairs = self.pairs
        suits = pairs.starts is not None and pairs.attributes * pairs.labels <= 2 * pairs.size
        return _FullTable(pairs) if suits else None

    @cached_property
    def _columns(self) -> Sparse:
        return transpose(to_scipy(self.rows))

    @cached_property
    def _scaling(self) -> _ScalingData:
        """Split each attribute into parts, one for each total that its rows have.

        The gradient's own product over the parts then gives the terms, ordered by attribute, part
        and label. The trainer wants attribute, label and part, which `order` gives.
        """
        totals, row_total = _few_totals(self._row_totals())
        matrix = to_scipy(self.rows)
        codes = self.rows.indices.astype(np.int64) * len(totals)
        codes += np.repeat(row_total, np.diff(self.rows.offsets))
        parts, part_of_entry = np.unique(codes, return_inverse=True)
        owner, part_total = np.divmod(parts, len(totals))
        shape = len(self.rows), len(parts)
        columns = transpose(type(matrix)((matrix.data, part_of_entry, matrix.indptr), shape))

        part_starts, weight = spans(starts_of(self.pairs), owner)
        order = np.argsort(weight, kind="stable")
        offsets = np.r_[0, np.cumsum(np.bincount(weight, minlength=self.pairs.size))]
        terms = Terms(offsets, np.repeat(totals[part_total], np.diff(part_starts))[order])
        pairs = pairs_of(self.pairs, owner)
        return _ScalingData(terms, columns, pairs, np.empty(len(weight)), order)

    def _expect(self, weights: np.ndarray, *, subtract: bool) -> float:
        pairs = self.pairs
        if (table := self._table) is not None:
            table.weights[table.places] = weights
            pairs, weights = table.pairs, table.weights
        data = self.rows, pairs, self.targets
        return native.expect(*data, weights, self._cells, self.threads, subtract=subtract)

    def _row_totals(self) -> np.ndarray:
        """f# for each row. Where only seen pairs have weights, the largest over its labels."""
        return native.score(self.rows, self.pairs, np.ones(self.pairs.size), self.threads).max(1)


def stored(parts: Shards[MaxEntLikelihood], *, transposed: bool = True) -> Shards[MaxEntLikelihood]:
    """The same data, with the work of making and transposing each shard done once and for all."""
    if isinstance(parts, Whole):
        return parts
    pairs, threads = parts.at(0, lambda part: (part.pairs, part.threads))
    shared: list[_FullTable | None] = []  # A machine uses one shard at a time, so they share it.

    def pack(run: Iterator[MaxEntLikelihood]) -> Arrays:
        shard = Shard.joined(part.shard for part in run)
        if not transposed:
            return shard
        columns = MaxEntLikelihood.of(shard, pairs, threads)._columns
        return *shard, columns.offsets, columns.indices, columns.values

    def unpack(arrays: Arrays) -> MaxEntLikelihood:
        made = MaxEntLikelihood.of(Shard(*arrays[:6]), pairs, threads)
        if transposed:
            made._columns = Sparse(arrays[6], arrays[7], arrays[8], len(made.rows))
        shared[:] = shared or [made._table]
        made._table = shared[0]
        return made

    def size(part: MaxEntLikelihood) -> int:
        entry = 8 if part.rows.values is None else 24
        return entry * len(part.rows.indices) + (28 + 8 * pairs.labels) * len(part.rows)

    return parts.regrouped(
        size, max(SHARD_BYTES, SHARD_BYTES_PER_WEIGHT * pairs.size), pack, unpack
    )


def with_intercept(rows: Rows, attribute: int) -> Rows:
    """The rows, each of which also has this attribute."""
    offsets, attributes, values = rows
    attributes = np.insert(attributes, offsets[1:], attribute)
    values = None if values is None else np.insert(values, offsets[1:], 1)
    return Rows(offsets + np.arange(len(offsets)), attributes, values)


def to_scipy(matrix: Sparse) -> Any:
    from scipy import sparse

    values = np.ones(len(matrix.indices)) if matrix.values is None else matrix.values
    # With 64-bit offsets, SciPy would widen the indices too.
    offsets = matrix.offsets.astype(np.int32 if len(values) < 2**31 else np.int64)
    return sparse.csr_array((values, matrix.indices, offsets), (len(matrix), matrix.width))


def starts_of(pairs: Pairs) -> np.ndarray:
    """Where each attribute's weights begin."""
    return np.arange(pairs.attributes + 1) * pairs.labels if pairs.starts is None else pairs.starts


def owners_of(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Each weight's attribute and label."""
    if pairs.starts is None or pairs.label_of is None:
        return np.divmod(np.arange(pairs.size), pairs.labels)
    return np.arange(pairs.attributes).repeat(np.diff(pairs.starts)), pairs.label_of


def curvature_of(pairs: Pairs, counts: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """For L-BFGS's preconditioner: each attribute's mean square, times the root of its count.

    The mean square makes training indifferent to a feature's unit. The count itself would overstate
    the curvature, which fades as the model grows sure of the examples that it has seen often.
    """
    curvature = squares / np.sqrt(np.where(counts > 0, counts, 1) * pairs.labels)
    return np.repeat(curvature.clip(max=1e37).astype(np.float32), np.diff(starts_of(pairs)))


def pairs_of(pairs: Pairs, chosen: np.ndarray) -> Pairs:
    """The pairs of the chosen attributes, which may repeat."""
    if pairs.starts is None or pairs.label_of is None:
        return Pairs(len(chosen), pairs.labels)
    starts, places = spans(pairs.starts, chosen)
    return Pairs(len(chosen), pairs.labels, starts, pairs.label_of[places])


class _FullTable:
    """Seen pairs spread over a table of all pairs, whose loops have no branch to mispredict."""

    def __init__(self, seen: Pairs) -> None:
        self.pairs = Pairs(seen.attributes, seen.labels)
        self.places = np.ravel_multi_index(owners_of(seen), (seen.attributes, seen.labels))
        self.weights, self.sums = np.zeros((2, self.pairs.size))


def transpose(matrix: Any) -> Sparse:
    columns = matrix.tocsc()
    return Sparse(columns.indptr, columns.indices, columns.data, matrix.shape[0])


def _few_totals(row_totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the totals, and for each row the place of the first that is no less than its own."""
    totals = np.unique(row_totals)
    if len(totals) > _MAX_TOTALS:
        totals = totals[np.linspace(0, len(totals) - 1, _MAX_TOTALS).round().astype(int)]
    return totals, np.searchsorted(totals, row_totals)
