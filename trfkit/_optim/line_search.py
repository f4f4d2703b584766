"""The walk that every gradient method shares: try points along a direction, and accept one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trfkit._io.checkpoint import fill
from trfkit._native.optim import Vectors
from trfkit._optim.problem import Point, Problem, Settings

_SUFFICIENT_DECREASE = 1e-4
_MAX_TRIALS = 30
# Objectives this close, relatively, may differ by rounding alone in a single-precision model.
_NOISE = 3e-6
_MAX_STALLS = 20


class Products(NamedTuple):
    """Inner products at an accepted point.

    g is the gradient, y its latest change, D the preconditioner, and s each remembered move.
    """

    gg: float
    gDg: float
    yDy: float
    gy: float
    ww: float
    active: float
    sg: np.ndarray
    sy: np.ndarray


class _Trial(NamedTuple):
    step: float
    objective: float
    slope: float


class Walk:
    """A line search. A method sets `vectors.direction`, then calls `search` and `accept`."""

    def __init__(self, problem: Problem, start: np.ndarray, settings: Settings, slots: int) -> None:
        self.vectors = Vectors(
            start,
            l1=settings.l1,
            l2=settings.l2,
            unpenalized=settings.unpenalized,
            slots=slots,
            curvature=settings.curvature,
            threads=settings.threads,
        )
        self._problem = problem
        self._kinked = settings.l1 > 0
        self._evaluations, self._stalls = settings.evaluations, 0
        self._lowest = math.inf
        if saved := settings.checkpoint.join("walk", self._state):
            self._resume(saved)
        else:
            self._try(0.0)
            self.accept([0])

    def search(self, slope: float, step: float, flatness: float) -> bool:
        """Find a step that meets the strong Wolfe conditions, starting from `step`.

        The objective must fall, and its slope must shrink to `flatness` times the first. Under an
        L1 penalty the path has kinks, so the fall is enough. False if there is no such step.
        """
        if not slope < 0 or self._stalls >= _MAX_STALLS:
            return False
        origin = self.point.objective
        low, high = _Trial(0.0, origin, slope), None
        for _ in range(_MAX_TRIALS):
            trial, promised = self._try(step)
            change = trial.objective - origin
            if abs(change) <= _NOISE * abs(origin):
                # Slopes stay accurate where the difference of two objectives is lost.
                change = step * (slope + trial.slope) / 2
                trial = trial._replace(objective=origin + change)
            fell = promised < 0 and change <= _SUFFICIENT_DECREASE * promised
            if fell and (self._kinked or abs(trial.slope) <= -flatness * slope):
                return True
            if fell and trial.slope < 0:
                previous, low = low, trial
            else:
                high = trial
            step = _interpolate(low, high) if high else _extrapolate(previous, low)
        return False

    def accept(self, slots: Sequence[int]) -> None:
        """Move to the latest trial, remembering the move in the last of `slots`."""
        self.products = products = Products(*self.vectors.accept(slots))
        step, objective, _ = self._trial
        self._stalls = 0 if objective < self._lowest else self._stalls + 1
        self._lowest = min(self._lowest, objective)
        self.point = Point(
            self.vectors.weights,
            objective,
            self._loss,
            math.sqrt(products.gg),
            math.sqrt(products.ww),
            int(products.active),
            step,
            self._evaluations,
        )

    def _try(self, step: float) -> tuple[_Trial, float]:
        """The trial, and the change in the objective that the gradient promised."""
        vectors = self.vectors
        penalty, promised = vectors.move(step)
        self._loss = float(self._problem.evaluate(vectors.trial, vectors.trial_gradient))
        self._evaluations += 1
        self._trial = _Trial(step, self._loss + penalty, vectors.slope())
        return self._trial, promised

    def _arrays(self) -> dict[str, np.ndarray]:
        names = "weights", "gradient", "ascent", "direction", "steps", "changes"
        return {name: getattr(self.vectors, name) for name in names}

    def _state(self) -> dict[str, Any]:
        figures = {"point": self.point[1:], "products": self.products}
        return self._arrays() | figures | {"stalls": self._stalls, "lowest": self._lowest}

    def _resume(self, saved: dict[str, Any]) -> None:
        fill(self._arrays(), saved)
        *sums, sg, sy = saved["products"]
        self.products = Products._make([*sums, np.array(sg), np.array(sy)])
        self.point = Point(self.vectors.weights, *saved["point"])
        self._evaluations = self.point.evaluations
        self._stalls, self._lowest = saved["stalls"], saved["lowest"]


def _interpolate(low: _Trial, high: _Trial) -> float:
    """The minimum of the cubic through both ends, kept away from them."""
    width = high.step - low.step
    first, last = low.slope * width, high.slope * width
    bend = first + last - 3 * (high.objective - low.objective)
    square = bend * bend - first * last
    fraction = 0.1  # Where the far end overflowed.
    if 0 <= square < math.inf and (divisor := last - first + 2 * math.sqrt(square)) > 0:
        fraction = 1 - (last + math.sqrt(square) - bend) / divisor
    return low.step + width * min(max(fraction, 0.02), 0.9)


def _extrapolate(previous: _Trial, low: _Trial) -> float:
    """Where the slope would reach zero if it went on rising as it has, within limits."""
    rise = low.slope - previous.slope
    reach = -low.slope / rise if rise > 0 else math.inf
    return low.step + (low.step - previous.step) * min(max(reach, 0.1), 10.0)
