"""Which (attribute, label) pairs get a weight."""

from operator import add
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._data.shards import Shards, add_by_key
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
    data: Shards[tuple[Rows, Targets]],
    attributes: int,
    labels: int,
    *,
    seen: bool,
    min_count: int,
    intercept: bool,
) -> tuple[np.ndarray, Pairs]:
    """The attributes that keep a weight, and their pairs."""
    if seen:
        keys, counts = data.total(lambda shard: _seen_pairs(*shard, attributes), add_by_key)
        owners, label_of = np.divmod(keys[counts >= min_count], 1 << 32)
        kept, sizes = np.unique(owners, return_counts=True)
        if intercept:
            sizes, label_of = np.r_[sizes, labels], np.r_[label_of, :labels]
        pairs = Pairs(len(sizes), labels, np.r_[0, np.cumsum(sizes)], label_of)
    else:
        counts = data.total(lambda shard: np.bincount(shard[0].attributes, None, attributes), add)
        kept = np.flatnonzero(counts >= min_count)
        pairs = Pairs(len(kept) + intercept, labels)
    if pairs.size == 0:
        raise InputError(f"no feature occurs {min_count} times; lower min_count")
    rows = data.total(lambda shard: [len(shard[1].gold)], add)
    if max(pairs.size, max(rows) * labels) > MAX_WEIGHTS:
        raise InputError(
            f"{labels:,} labels are too many for {sum(rows):,} examples and "
            f"{pairs.size:,} weights; check that the labels are right, or raise min_count"
        )
    return kept, pairs


def _seen_pairs(rows: Rows, targets: Targets, attributes: int) -> tuple[np.ndarray, np.ndarray]:
    observed = np.where(targets.counts > 0, targets.gold, -1)
    return seen_pairs(rows._replace(values=None), attributes, observed)


def starts_of(pairs: Pairs) -> np.ndarray:
    """Where each attribute's weights begin."""
    return np.arange(pairs.attributes + 1) * pairs.labels if pairs.starts is None else pairs.starts


def pairs_of(pairs: Pairs, chosen: np.ndarray) -> Pairs:
    """The pairs of the chosen attributes, which may repeat."""
    if pairs.starts is None or pairs.label_of is None:
        return Pairs(len(chosen), pairs.labels)
    starts, places = spans(pairs.starts, chosen)
    return Pairs(len(chosen), pairs.labels, starts, pairs.label_of[places])
