"""Attributes with the same value in every row, trained as one.

In text most n-grams occur once, so each example brings many such twins. Under an L2 penalty, k
twins have equal weights w. One attribute with √k times their values and the weight √k·w gives the
same scores, the same penalty and the same gradient norm, for a k-th of the work.
"""

from typing import Any, NamedTuple

import numpy as np

from trfkit._data.shards import Shards
from trfkit._io.features import spans
from trfkit._maxent.features import pairs_of, starts_of, to_scipy
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._native.maxent import Pairs, Sparse


class Merged(NamedTuple):
    kept: np.ndarray  # [merged attributes] The first of each set of twins.
    pairs: Pairs
    source: np.ndarray  # [attributes] The merged attribute that stands for each.
    scales: np.ndarray  # [merged attributes] √k

    def rows(self, original: Sparse) -> Sparse:
        merged = to_scipy(original).tocsc()[:, self.kept].tocsr()
        values = merged.data * self.scales[merged.indices]
        return Sparse(merged.indptr, merged.indices, values, len(self.kept))

    def expand(self, weights: np.ndarray) -> np.ndarray:
        """The original attributes' weights."""
        starts = starts_of(self.pairs)
        shared = weights / np.repeat(self.scales, np.diff(starts))
        if self.pairs.starts is None:
            return shared.reshape(-1, self.pairs.labels)[self.source].ravel()
        return shared[spans(starts, self.source)[1]]


def merge(parts: Shards[MaxEntLikelihood], pairs: Pairs, intercept: bool) -> Merged:
    twin = parts.total(_twins_in, _twins_in_both)
    if intercept:
        twin[-1] = len(twin) - 1  # It has no penalty, so it is like no other.
    kept, source, counts = np.unique(twin, return_inverse=True, return_counts=True)
    return Merged(kept, pairs_of(pairs, kept), source, np.sqrt(counts))


def _twins_in(part: MaxEntLikelihood) -> np.ndarray:
    return _first_twins(_with_labels(to_scipy(part.rows).tocsc(), part.pairs))


def _twins_in_both(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _, first, group = np.unique(a * len(a) + b, return_index=True, return_inverse=True)
    return first[group]


def _with_labels(columns: Any, pairs: Pairs) -> Any:
    """The columns over a row for each label, since twins must also have the same pairs."""
    from scipy import sparse

    if pairs.starts is None or pairs.label_of is None:
        return columns
    labels = to_scipy(Sparse(pairs.starts, pairs.label_of, None, pairs.labels))
    return sparse.hstack([columns.T, labels], format="csr").T


def _first_twins(columns: Any) -> np.ndarray:
    """For each column, the first that equals it. A random projection proposes; entries decide."""
    projected = np.random.default_rng(0).random(columns.shape[0]) @ columns
    _, first, group = np.unique(projected, return_index=True, return_inverse=True)
    twin = first[group]
    later = np.flatnonzero(twin != np.arange(len(twin)))
    differences = (columns[:, later] != columns[:, twin[later]]).tocsc()
    wrong = later[np.diff(differences.indptr) > 0]
    twin[wrong] = wrong
    return twin
