"""Iterative scaling: each step minimises a bound on the objective, so none can make it worse."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._native.optim import Scaler
from trfkit._optim.problem import Counts, Point, Problem, ScalingProblem, Settings


def gis(problem: Problem, start: np.ndarray, settings: Settings) -> Iterator[Point]:
    """Generalised iterative scaling (Darroch and Ratcliff).

    It pads every outcome to the largest total with a slack feature. The bound holds if that
    feature's weight stays 0, so it is never built, and the optimum under a prior is the usual one.
    """
    counts = checked_counts("gis", problem)

    def expect(weights: np.ndarray, expected: np.ndarray) -> float:
        loss = problem.evaluate(weights, expected)
        expected += counts.observed
        return loss

    totals = np.array([counts.largest_total])
    return _scale(expect, start, counts, None, totals, settings)


def iis(problem: ScalingProblem, start: np.ndarray, settings: Settings) -> Iterator[Point]:
    """Improved iterative scaling (Della Pietra, Della Pietra and Lafferty).

    Each outcome enters the bound with its own total, so steps are longer where totals vary.
    """
    counts = checked_counts("iis", problem)
    return _scale(problem.evaluate_terms, start, counts, *problem.terms(), settings)


def _scale(
    expect: Callable[[np.ndarray, np.ndarray], float],
    start: np.ndarray,
    counts: Counts,
    offsets: np.ndarray | None,
    totals: np.ndarray,
    settings: Settings,
) -> Iterator[Point]:
    weights, evaluations = start, 1
    if saved := settings.checkpoint.join("scaling", lambda: {"weights": weights, "n": evaluations}):
        weights, evaluations = saved["weights"], saved["n"]
    scaler = Scaler(
        weights,
        counts.observed,
        offsets,
        totals,
        l2=settings.l2,
        unpenalized=settings.unpenalized,
        threads=settings.threads,
    )
    while True:
        weights = scaler.weights
        loss = float(expect(weights, scaler.expected))
        penalty, gg, ww, active = scaler.step()
        norms = math.sqrt(gg), math.sqrt(ww)
        yield Point(weights, loss + penalty, loss, *norms, int(active), 1.0, evaluations)
        evaluations += 1


def checked_counts(name: str, problem: Problem) -> Counts:
    """The problem's counts, if the trainer of that name can work with them."""
    if not isinstance(problem, ScalingProblem):
        raise ParameterError(f"{name} needs feature counts, which this model lacks; use lbfgs")
    counts = problem.counts()
    if counts.smallest_value < 0:
        raise ParameterError(f"{name} cannot train on negative feature values; use lbfgs")
    return counts
