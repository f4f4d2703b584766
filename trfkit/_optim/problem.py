"""What a batch trainer asks of a model, and what it is told to do.

The objective is loss(w) + l1·Σ|w| + l2·Σw². A problem knows only its loss; trainers add the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from trfkit._io.checkpoint import Checkpoint


class Problem(Protocol):
    """All that gradient methods need."""

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        """The loss at `weights`. Overwrites `gradient` with its gradient. Both are float64."""


class Counts(NamedTuple):
    """What iterative scaling must know of a log-linear model's features."""

    observed: np.ndarray
    """Each feature's sum over the data, float64. Its expectation is this plus the gradient."""
    largest_total: float
    """No outcome's feature values add up to more."""
    smallest_value: float
    """Only its sign matters: scaling is refused if any feature value is negative."""


class Terms(NamedTuple):
    """Expected counts split by f#, the outcome's total feature count or a bound on it.

    Feature i has the terms from `offsets[i]` to `offsets[i + 1]`, one for each f# it occurs with.
    """

    offsets: np.ndarray
    """int64 [features + 1]"""
    totals: np.ndarray
    """float64 [terms]"""

    @classmethod
    def dense(cls, features: int, totals: np.ndarray) -> "Terms":
        """A term for every feature and total, so that expectations are [features, totals]."""
        offsets = np.arange(features + 1, dtype=np.int64) * len(totals)
        return cls(offsets, np.tile(np.asarray(totals, np.float64), features))


@runtime_checkable
class ScalingProblem(Problem, Protocol):
    """What iterative scaling needs. GIS uses only the counts."""

    def counts(self) -> Counts: ...

    def terms(self) -> Terms: ...

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        """The loss at `weights`. Overwrites `expected` with each term's expected count."""


@dataclass(frozen=True)
class Settings:
    """The checked options that a trainer reads; `minimize` describes them."""

    l1: float
    l2: float
    unpenalized: int
    memory: int
    curvature: np.ndarray | None
    threads: int
    checkpoint: Checkpoint
    evaluations: int = 0  # Those of a warm start.


class Point(NamedTuple):
    """Where a trainer stands. It yields its start, then one for each iteration.

    Resumed from a checkpoint, it starts by yielding the saved point again.
    """

    weights: np.ndarray
    objective: float
    loss: float
    gradient_norm: float
    weight_norm: float
    active: int
    step: float
    evaluations: int
