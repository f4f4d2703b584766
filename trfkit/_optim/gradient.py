"""Gradient methods. They differ only in the direction that they search along.

Each yields its start and then every iterate, and ends when rounding hides any further descent.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trfkit._io.checkpoint import Checkpoint
from trfkit._native.optim import Vectors
from trfkit._optim.line_search import Products, Walk
from trfkit._optim.problem import Point, Problem, Settings


def lbfgs(problem: Problem, start: np.ndarray, settings: Settings) -> Iterator[Point]:
    """Limited-memory BFGS; with an L1 penalty, its orthant-wise form, OWL-QN."""
    walk = Walk(problem, start, settings, settings.memory)
    memory = _Memory(settings.memory, settings.checkpoint)
    yield walk.point
    while True:
        slope = memory.aim(walk.vectors, walk.products)
        if walk.search(slope, 1.0, flatness=0.9):
            walk.accept(memory.make_room())
            memory.learn(walk.products)
            yield walk.point
        elif memory.slots:
            memory.slots.clear()  # Stale curvature may be to blame: try straight downhill.
        else:
            return


class _Memory:
    """The latest moves s and gradient changes y, which stand in for the inverse Hessian."""

    def __init__(self, size: int, checkpoint: Checkpoint) -> None:
        self.slots: list[int] = []  # Oldest first.
        self._sy = np.zeros((size, size))  # [i, j] is s_i·y_j, where slot i is no newer than j.
        self._scale = 1.0
        if saved := checkpoint.join("memory", self._state):
            self.slots, self._sy[:], self._scale = saved["slots"], saved["sy"], saved["scale"]

    def _state(self) -> dict[str, Any]:
        return {"slots": self.slots, "sy": self._sy, "scale": self._scale}

    def make_room(self) -> list[int]:
        """The slots, the last of which is free for the next move."""
        unused = set(range(len(self._sy))).difference(self.slots)
        self.slots.append(min(unused) if unused else self.slots.pop(0))
        return self.slots

    def learn(self, products: Products) -> None:
        if products.sy[-1] > 0 and products.yDy > 0:
            self._sy[self.slots, self.slots[-1]] = products.sy
            self._scale = products.sy[-1] / products.yDy
        else:
            self.slots.pop()  # The loss is not convex here, and the pair would point uphill.

    def aim(self, vectors: Vectors, products: Products) -> float:
        """Set the direction by the two-loop recursion, and give the slope along it."""
        count = len(self.slots)
        sy = self._sy[np.ix_(self.slots, self.slots)]
        first, second = np.zeros((2, count))
        for i in reversed(range(count)):
            first[i] = (products.sg[i] - sy[i, i + 1 :] @ first[i + 1 :]) / sy[i, i]
        scale = self._scale if count else 1 / math.sqrt(products.gDg)
        yd = vectors.first_loop(self.slots, first, scale)
        for i in range(count):
            second[i] = -first[i] - (yd[i] + sy[:i, i] @ second[:i]) / sy[i, i]
        return vectors.second_loop(self.slots, second)


def steepest(problem: Problem, start: np.ndarray, settings: Settings) -> Iterator[Point]:
    """Steepest ascent of the likelihood."""
    return _conjugate(problem, start, settings, lambda old, new: 0.0)


def fletcher_reeves(problem: Problem, start: np.ndarray, settings: Settings) -> Iterator[Point]:
    """Conjugate gradient with β = g·g / g'·g', where g' is the previous gradient."""

    def beta(old: Products, new: Products) -> float:
        # Powell's restart. Once g·g' is far from zero, this method crawls and never recovers.
        return new.gg / old.gg if abs(new.gg - new.gy) < 0.2 * new.gg else 0.0

    return _conjugate(problem, start, settings, beta)


def polak_ribiere(problem: Problem, start: np.ndarray, settings: Settings) -> Iterator[Point]:
    """Conjugate gradient with β = max(0, g·(g − g') / g'·g')."""
    return _conjugate(problem, start, settings, lambda old, new: max(0.0, new.gy / old.gg))


def _conjugate(
    problem: Problem,
    start: np.ndarray,
    settings: Settings,
    rule: Callable[[Products, Products], float],
) -> Iterator[Point]:
    """Search along d = β·d − g, with β from `rule`."""
    walk = Walk(problem, start, settings, slots=1)
    direction = walk.vectors.direction
    beta, fall = 0.0, -walk.point.gradient_norm
    if saved := settings.checkpoint.join("conjugate", lambda: {"beta": beta, "fall": fall}):
        beta, fall = saved["beta"], saved["fall"]
    yield walk.point
    while True:
        direction *= beta
        direction -= walk.vectors.ascent
        slope = walk.vectors.second_loop((), ())
        # The first trial expects the objective to fall as it did along the last direction.
        if slope < 0 and walk.search(slope, fall / slope, flatness=0.1):
            old = walk.products
            walk.accept([0])
            beta, fall = rule(old, walk.products), walk.point.step * slope
            yield walk.point
        elif beta:
            beta = 0.0
        else:
            return
