"""Stochastic passes with reduced variance, which on large data leave L-BFGS little to do.

The loss grows with the data and the penalty does not, so L-BFGS needs ever more iterations: about
as the root of the number of examples. The number of these passes depends only on the penalty and
on the size of an example. The steps are in src_c/maxent/steps_simd.c.
"""

import math
import time
from collections.abc import Mapping
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.progress import report
from trfkit._data.shards import Shards
from trfkit._maxent.features import starts_of
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._native.maxent import Pairs
from trfkit._optim.batch import Iteration

# The passes needed fall as the shrinkage rises: the share of a weight that each takes off.
# L-BFGS's iterations go as √(examples / shrinkage), and unlike the steps they use every thread. So
# the passes pay once examples · shrinkage is large beside the square of the threads.
MIN_EXAMPLES, MIN_SHRINKAGE = 50_000, 0.1
MIN_PRODUCT, PRODUCT_PER_SQUARED_THREAD = 15_000, 4_000
RARE_SHARE = 0.01  # Where most attributes are commoner than this, L-BFGS needs few iterations.
REACH = 4.0  # How far a step moves the score of an example that is quite wrong.
PATIENCE, MIN_FALL = 3, 0.9  # So many passes should bring the gradient down to this share.
MAX_POOR_PASSES, MAX_PASSES = 3, 100


class HeadStart:
    """`options` are those of `minimize`, and `squares` is Σ count·value² over all the data."""

    def __init__(
        self,
        parts: Shards[MaxEntLikelihood],
        problem: Any,
        pairs: Pairs,
        squares: float,
        options: Mapping[str, Any],
    ) -> None:
        self._parts, self._problem, self._pairs, self._options = parts, problem, pairs, options
        self._examples = parts.total(lambda part: len(part.rows), add)
        self._l2, self._history = float(options["l2"]), list[Iteration]()
        self._gain = 1 / max(squares / self._examples / REACH + 2 * self._l2, 1e-30)
        self._weights, self._poor, self._undone = np.zeros(pairs.size), 0, 0

    def run(self) -> np.ndarray:
        """The weights to go on from: zeros, where the passes would not pay."""
        checkpoint = self._options["checkpoint"]
        # A run goes on as it began, perhaps with other threads or in a release without this.
        if not checkpoint.has("head start") and (checkpoint.has("minimize") or not self._pays()):
            return self._weights
        if saved := checkpoint.join("head start", self._state):
            self._weights, self._gain = saved["weights"].copy(), saved["gain"]
            self._poor, self._undone = saved["poor"], saved["undone"]
            self._history = [Iteration(*line) for line in saved["history"]]
        self._began = time.perf_counter() - (self._history[-1].seconds if saved else 0)
        line, gradient = self._judged(self._weights)
        self._history = self._history or [line]
        while not self._is_done():
            weights = self._weights + self._moves(gradient, 1 / self._entries.clip(min=1))
            line, new_gradient = self._judged(weights)
            is_poor = self._is_poor(line)
            if line.objective < self._history[-1].objective:
                self._weights, gradient = weights, new_gradient
                self._history.append(line)
            else:
                self._undone += 1
            if is_poor:
                self._gain, self._poor = self._gain / 2, self._poor + 1
            checkpoint.offer()
            last = self._history[-1]
            figures = {"objective": last.objective, "gradient": last.gradient_norm}
            report(self._options["callback"], "stochastic start", last.number, None, **figures)
        return self._weights

    def followed_by(self, later: list[Iteration]) -> list[Iteration]:
        """The passes as the first iterations of a history that starts where they ended."""
        if not self._history:
            return later
        *earlier, last = self._history
        return earlier + [
            line._replace(
                number=last.number + line.number,
                evaluations=last.evaluations + line.evaluations,
                seconds=last.seconds + line.seconds,
            )
            for line in later
        ]

    def _pays(self) -> bool:
        least = max(MIN_PRODUCT, PRODUCT_PER_SQUARED_THREAD * self._problem.threads**2)
        return (
            self._options["max_iterations"] is None  # A limit is on the trainer that was named.
            and self._pairs.labels > 1
            and self._examples >= MIN_EXAMPLES
            and (shrinkage := 2 * self._l2 * self._gain) >= MIN_SHRINKAGE
            and self._examples * shrinkage >= least
            and np.median(self._entries) <= RARE_SHARE * self._examples
        )

    @cached_property
    def _entries(self) -> np.ndarray:
        """How many each attribute has."""
        count = self._pairs.attributes
        return self._parts.total(lambda part: np.bincount(part.rows.indices, None, count), add)

    def _is_poor(self, line: Iteration) -> bool:
        """Whether the steps seem too long: the objective rose, or the gradient no longer falls."""
        if not line.objective < self._history[-1].objective:
            return True
        earlier = self._history[-PATIENCE:]
        is_same_gain = line.number > PATIENCE + 1 and earlier[0].step == line.step
        return is_same_gain and line.gradient_norm > MIN_FALL * earlier[0].gradient_norm

    def _is_done(self) -> bool:
        last, tolerance = self._history[-1], checks.number("tolerance", self._options["tolerance"])
        gap = last.gradient_norm * last.gradient_norm / (4 * self._l2)
        is_stuck = self._poor >= MAX_POOR_PASSES or last.number >= MAX_PASSES
        return is_stuck or not gap > tolerance * max(last.objective, 1)

    def _moves(self, gradient: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """One pass. `shares` deal what belongs to all the data out among an attribute's entries."""
        anchor = self._weights if len(self._history) > 1 else None  # Zero is too far off for one.
        gain = self._gain / (1 if anchor is not None else REACH)
        decays = (2 * self._l2 * gain * shares).astype(np.float32)
        decays[len(decays) - bool(self._options["unpenalized"]) :] = 0
        moves, drifts = np.zeros((2, self._pairs.size), np.float32)
        if anchor is not None:
            drifts[:] = gradient * np.repeat(gain * shares, np.diff(starts_of(self._pairs)))
        random = np.random.default_rng([len(self._history), self._poor])
        for number in random.permutation(len(self._parts)).tolist():
            course = anchor, int(random.integers(2**63)), gain, moves, drifts, decays
            moves = self._parts.at(number, partial(_descend, *course))
        return moves

    def _judged(self, weights: np.ndarray) -> tuple[Iteration, np.ndarray]:
        """The line of the history that these weights would have, and the objective's gradient."""
        gradient, free = np.empty(len(weights)), self._options["unpenalized"]
        loss, penalized = self._problem.evaluate(weights, gradient), weights[: len(weights) - free]
        gradient[: len(penalized)] += 2 * self._l2 * penalized
        objective, number = loss + self._l2 * _square(penalized), len(self._history)
        norms = math.sqrt(_square(gradient)), math.sqrt(_square(weights))
        work = number + self._undone + 1, time.perf_counter() - self._began
        active = int(np.count_nonzero(weights))
        return Iteration(number, objective, loss, *norms, active, self._gain, *work), gradient

    def _state(self) -> dict[str, Any]:
        counts = {"gain": self._gain, "poor": self._poor, "undone": self._undone}
        return {"weights": self._weights, "history": self._history, **counts}


def _descend(anchor: Any, seed: int, gain: float, moves: np.ndarray, *more: Any) -> np.ndarray:
    drifts, decays, part = more
    part.descend(anchor, seed, gain, moves := moves.copy(), drifts, decays)
    return moves


def _square(vector: np.ndarray) -> float:
    return float(np.einsum("i,i", vector, vector))
