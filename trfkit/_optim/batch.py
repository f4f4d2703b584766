"""The one entry to the batch trainers: it picks one by name, runs it, and decides when to stop."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.parallel import thread_count
from trfkit._core.progress import Callback, report
from trfkit._io.checkpoint import Checkpoint
from trfkit._native.optim import MAX_PAIRS
from trfkit._optim import gradient, scaling
from trfkit._optim.problem import Point, Problem, Settings

_TRAINERS: dict[str, Callable[[Any, np.ndarray, Settings], Iterator[Point]]] = {
    "gis": scaling.gis,
    "iis": scaling.iis,
    "steepest": gradient.steepest,
    "cg-fr": gradient.fletcher_reeves,
    "cg-prp": gradient.polak_ribiere,
    "lbfgs": gradient.lbfgs,
    "owlqn": gradient.lbfgs,
}
ALGORITHMS = tuple(_TRAINERS)
MAX_ITERATIONS = 100_000

_log = logging.getLogger("trfkit")


class Iteration(NamedTuple):
    """One line of the history. Number 0 is the start; evaluations and seconds add up from it."""

    number: int
    objective: float
    loss: float
    gradient_norm: float
    weight_norm: float
    active: int
    step: float
    evaluations: int
    seconds: float


Monitor = Callable[[Iteration, np.ndarray], object]


@dataclass(frozen=True)
class Result:
    """The last weights, how they were reached, and why training stopped.

    The reason is "converged", "plateau", "max_iterations", "stopped" (by the monitor) or
    "precision" (rounding hides any further descent).
    """

    weights: np.ndarray
    history: list[Iteration]
    reason: str

    @property
    def objective(self) -> float:
        return self.history[-1].objective

    @property
    def iterations(self) -> int:
        return self.history[-1].number


def check_algorithm(
    algorithm: object, l1: object, l2: object, problem: Problem | None = None
) -> None:
    """Refuse a trainer that cannot work with the penalties or, if it is given, the problem."""
    checks.choice("algorithm", algorithm, ALGORITHMS)
    checks.number("l2", l2)
    if checks.number("l1", l1) > 0 and algorithm not in ("lbfgs", "owlqn"):
        raise ParameterError(f"{algorithm} cannot train with an L1 penalty; use owlqn, or l1=0")
    if problem is not None and algorithm in ("gis", "iis"):
        scaling.checked_counts(str(algorithm), problem)


def minimize(
    problem: Problem,
    start: np.ndarray,
    algorithm: str = "lbfgs",
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    unpenalized: int = 0,
    tolerance: float = 1e-6,
    plateau: float = 0.0,
    period: int = 10,
    max_iterations: int | None = None,
    memory: int = 6,
    curvature: np.ndarray | None = None,
    warm_start: Iterable[Point] = (),
    threads: int | None = None,
    callback: Callback | None = None,
    monitor: Monitor | None = None,
    checkpoint: Checkpoint | None = None,
) -> Result:
    """Minimise loss + l1·Σ|w| + l2·Σw² from `start`. With l1 > 0, "lbfgs" is OWL-QN.

    unpenalized: how many weights, at the end of the vector, the penalties leave out.
    tolerance: stop once |g|²/(4·l2), which bounds the distance to the optimum, is this fraction of
        the objective. Without l2 there is no bound, and |g| stands in for it.
    plateau: also stop once `period` iterations lower the objective by less than this fraction.
    memory: the number of moves that L-BFGS remembers.
    curvature: a float32 estimate of the diagonal of the loss's Hessian, to precondition L-BFGS.
        It is read at every iteration, so the problem or the monitor may refresh it in place.
    warm_start: stochastic passes from `start`. They count as iterations, under the same rule for
        stopping, and a gradient method goes on from the last.
    monitor: sees each iteration and its weights, which it must copy to keep. A true result stops.
    """
    check_algorithm(algorithm, l1, l2)
    tolerance, plateau = checks.number("tolerance", tolerance), checks.number("plateau", plateau)
    period, limit = checks.integer("period", period, 1), iteration_limit(max_iterations)
    memory = checks.integer("memory", memory, 1, MAX_PAIRS)
    checkpoint, threads = checkpoint or Checkpoint(), thread_count(threads)
    settings = Settings(float(l1), float(l2), unpenalized, memory, curvature, threads, checkpoint)
    # A resumed trainer yields the last of these again.
    saved = checkpoint.join("minimize", lambda: {"history": history}).get("history", [])
    history: list[Iteration] = [Iteration(*line) for line in saved[:-1]]
    began = time.perf_counter() - (Iteration(*saved[-1]).seconds if saved else 0)
    for stage, point in _points(problem, start, algorithm, warm_start, settings):
        if not math.isfinite(point.objective + point.gradient_norm):
            raise InputError("the objective overflows; scale the feature values down")
        latest = Iteration(len(history), *point[1:], time.perf_counter() - began)
        history.append(latest)
        figures = {"objective": latest.objective, "gradient": latest.gradient_norm}
        report(callback, stage, latest.number, max_iterations, **figures)
        is_new = len(history) > max(len(saved), 1)
        size, norm = max(abs(latest.objective), 1.0), latest.gradient_norm
        earlier = history[-1 - period].objective if latest.number >= period else math.inf
        if monitor is not None and is_new and monitor(latest, point.weights):
            return Result(point.weights, history, "stopped")
        if (norm * norm / (4 * l2) if l2 else norm) <= tolerance * size:
            return Result(point.weights, history, "converged")
        if plateau and earlier - latest.objective < plateau * size:
            return Result(point.weights, history, "plateau")
        if latest.number >= limit:
            _log.warning(
                f"{algorithm} reached its limit of {limit} iterations before converging (gradient "
                f"norm {norm:.3g}); raise `max_iterations=` to go on"
            )
            return Result(point.weights, history, "max_iterations")
        checkpoint.offer()
    return Result(point.weights, history, "precision")


def iteration_limit(given: int | None) -> int:
    return checks.integer("max_iterations", MAX_ITERATIONS if given is None else given)


def _points(
    problem: Problem, start: np.ndarray, name: str, warm_start: Iterable[Point], settings: Settings
) -> Iterator[tuple[str, Point]]:
    """The warm start's points and then the trainer's, each with the name of its stage."""
    for point in warm_start:
        yield "stochastic start", point
        start, settings = point.weights, replace(settings, evaluations=point.evaluations)
    points = _TRAINERS[name](problem, np.ascontiguousarray(start, np.float64), settings)
    if settings.evaluations:
        next(points)  # Its start is the last pass's point.
    yield from ((name, point) for point in points)
