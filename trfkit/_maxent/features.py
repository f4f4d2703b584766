"""Which (attribute, label) pairs get a weight."""

from typing import Any

import numpy as np

from trfkit._errors import InputError
from trfkit._io.features import Rows, seen_pairs, spans
from trfkit._native.maxent import Pairs, Sparse, Targets

MAX_WEIGHTS = 2**31 - 1


def design(rows: Rows, attributes: int, intercept: bool) -> Sparse:
    """The rows for the kernels. The intercept is a last attribute that every row has."""
    offsets, indices, values = rows
    if intercept:
        indices = np.insert(indices, offsets[1:], attributes)
        values = None if values is None else np.insert(values, offsets[1:], 1)
        offsets = offsets + np.arange(len(offsets))
    return Sparse(offsets, indices, values, attributes + intercept)


def to_scipy(matrix: Sparse) -> Any:
    from scipy import sparse

    values = np.ones(len(matrix.indices)) if matrix.values is None else matrix.values
    return sparse.csr_array((values, matrix.indices, matrix.offsets), (len(matrix), matrix.width))


def select(
    rows: Rows, attributes: int, targets: Targets, *, seen: bool, min_count: int, intercept: bool
) -> tuple[np.ndarray, Sparse, Pairs]:
    """The attributes that keep a weight, the rows over those alone, and their pairs."""
    if seen:
        observed = np.where(targets.counts > 0, targets.gold, -1)
        keys, counts = seen_pairs(rows._replace(values=None), attributes, observed)
        owners, label_of = np.divmod(keys[counts >= min_count], 1 << 32)
        kept, sizes = np.unique(owners, return_counts=True)
        if intercept:
            sizes, label_of = np.r_[sizes, targets.labels], np.r_[label_of, : targets.labels]
        pairs = Pairs(len(sizes), targets.labels, np.r_[0, np.cumsum(sizes)], label_of)
    else:
        kept = np.flatnonzero(np.bincount(rows.attributes, minlength=attributes) >= min_count)
        pairs = Pairs(len(kept) + intercept, targets.labels)
    if pairs.size == 0:
        raise InputError(f"no feature occurs {min_count} times; lower min_count")
    if max(pairs.size, len(targets.gold) * targets.labels) > MAX_WEIGHTS:
        raise InputError(
            f"{targets.labels:,} labels are too many for {len(targets.gold):,} examples and "
            f"{pairs.size:,} weights; check that the labels are right, or raise min_count"
        )
    if len(kept) < attributes:
        rows = rows.restricted(kept, attributes)
    return kept, design(rows, len(kept), intercept), pairs


def starts_of(pairs: Pairs) -> np.ndarray:
    """Where each attribute's weights begin."""
    return np.arange(pairs.attributes + 1) * pairs.labels if pairs.starts is None else pairs.starts


def pairs_of(pairs: Pairs, chosen: np.ndarray) -> Pairs:
    """The pairs of the chosen attributes, which may repeat."""
    if pairs.starts is None or pairs.label_of is None:
        return Pairs(len(chosen), pairs.labels)
    starts, places = spans(pairs.starts, chosen)
    return Pairs(len(chosen), pairs.labels, starts, pairs.label_of[places])
