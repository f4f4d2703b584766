"""Running a trainer on a likelihood: as in the textbook, or with two aids to L-BFGS."""

from dataclasses import replace
from typing import Any

import numpy as np

from trfkit._maxent.features import starts_of, to_scipy
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._maxent.twins import merge
from trfkit._optim.batch import Result, minimize
from trfkit._optim.sharded import sharded


def train_plainly(likelihood: MaxEntLikelihood, algorithm: str, **options: Any) -> Result:
    return minimize(sharded(likelihood), np.zeros(likelihood.pairs.size), algorithm, **options)


def train_quickly(likelihood: MaxEntLikelihood, algorithm: str, **options: Any) -> Result:
    """Reach the same optimum sooner, by merging twins and preconditioning."""
    if algorithm not in ("lbfgs", "owlqn"):
        return train_plainly(likelihood, algorithm, **options)
    if options["l1"]:  # Merging would change Σ|w|.
        return train_plainly(likelihood, algorithm, curvature=_curvature(likelihood), **options)
    merged = merge(likelihood.rows, likelihood.pairs, intercept=options["unpenalized"] > 0)
    smaller = MaxEntLikelihood(merged.rows, merged.pairs, likelihood.targets, likelihood.threads)
    result = train_plainly(smaller, algorithm, curvature=_curvature(smaller), **options)
    return replace(result, weights=merged.expand(result.weights))


def _curvature(likelihood: MaxEntLikelihood) -> np.ndarray:
    """Each attribute's mean square, times the root of its count for one label.

    The mean square makes training indifferent to a feature's unit. The count itself would overstate
    the curvature, which fades as the model grows sure of the examples that it has seen often.
    """
    rows, pairs, targets = to_scipy(likelihood.rows), likelihood.pairs, likelihood.targets
    sizes = np.diff(targets.starts)
    shares = np.repeat(np.add.reduceat(targets.counts, targets.starts[:-1]) / sizes, sizes)
    entry_shares = np.repeat(shares, np.diff(rows.indptr))
    counts = np.bincount(rows.indices, entry_shares, pairs.attributes)
    squares = np.bincount(rows.indices, entry_shares * rows.data**2, pairs.attributes)
    curvature = squares / np.sqrt(np.where(counts > 0, counts, 1) * pairs.labels)
    return np.repeat(curvature.clip(max=1e37).astype(np.float32), np.diff(starts_of(pairs)))
