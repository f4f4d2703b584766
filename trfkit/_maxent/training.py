"""Running a trainer on a likelihood: as in the textbook, or with three aids to L-BFGS."""

from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from trfkit._data.shards import Shards
from trfkit._data.sum import summed
from trfkit._maxent.features import starts_of, to_scipy
from trfkit._maxent.head_start import HeadStart
from trfkit._maxent.likelihood import MaxEntLikelihood, stored
from trfkit._maxent.twins import merge
from trfkit._native.maxent import Pairs
from trfkit._optim.batch import Result, minimize


def train_plainly(
    parts: Shards[MaxEntLikelihood], pairs: Pairs, algorithm: str, **options: Any
) -> Result:
    problem = summed(stored(parts))
    return minimize(problem, np.zeros(pairs.size), algorithm, **options)


def train_quickly(
    parts: Shards[MaxEntLikelihood], pairs: Pairs, algorithm: str, **options: Any
) -> Result:
    """Reach the same optimum sooner, by merging twins, a head start and preconditioning."""
    if algorithm not in ("lbfgs", "owlqn"):
        return train_plainly(parts, pairs, algorithm, **options)
    if options["l1"]:  # Merging would change Σ|w|.
        curvature = _curvature(pairs, *parts.total(_moments, add))
        return train_plainly(parts, pairs, algorithm, curvature=curvature, **options)
    merged = merge(parts, pairs, intercept=options["unpenalized"] > 0)
    parts = stored(
        parts.viewed(
            lambda own: MaxEntLikelihood(
                merged.rows(own.rows), merged.pairs, own.targets, own.threads
            )
        )
    )
    problem, (counts, squares) = summed(parts), parts.total(_moments, add)
    head_start = HeadStart(parts, problem, merged.pairs, float(squares.sum()), options)
    curvature = _curvature(merged.pairs, counts, squares)
    result = minimize(problem, head_start.run(), algorithm, curvature=curvature, **options)
    history = head_start.followed_by(result.history)
    return replace(result, weights=merged.expand(result.weights), history=history)


def _moments(part: MaxEntLikelihood) -> np.ndarray:
    """Each attribute's count, and its sum of squares."""
    rows, targets, attributes = to_scipy(part.rows), part.targets, part.pairs.attributes
    sizes = np.diff(targets.starts)
    shares = np.repeat(np.add.reduceat(targets.counts, targets.starts[:-1]) / sizes, sizes)
    entry_shares = np.repeat(shares, np.diff(rows.indptr))
    counts = np.bincount(rows.indices, entry_shares, attributes)
    return np.stack([counts, np.bincount(rows.indices, entry_shares * rows.data**2, attributes)])


def _curvature(pairs: Pairs, counts: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Each attribute's mean square, times the root of its count for one label.

    The mean square makes training indifferent to a feature's unit. The count itself would overstate
    the curvature, which fades as the model grows sure of the examples that it has seen often.
    """
    curvature = squares / np.sqrt(np.where(counts > 0, counts, 1) * pairs.labels)
    return np.repeat(curvature.clip(max=1e37).astype(np.float32), np.diff(starts_of(pairs)))
