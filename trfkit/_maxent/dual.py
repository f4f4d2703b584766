"""The trainer for texts, stochastic dual coordinate ascent, and its choice of the penalty.

Texts want so small a penalty that L-BFGS takes hundreds of iterations. These passes number about
ten, and one penalty's result is a good start for the next. The steps are in
src_c/maxent/dual_simd.c.
"""

import logging
import math
import time
from functools import partial
from operator import add
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.progress import Callback, report
from trfkit._data.shards import Shards
from trfkit._io.checkpoint import Checkpoint
from trfkit._maxent.likelihood import MaxEntLikelihood, stored
from trfkit._native import maxent as native
from trfkit._optim.batch import Iteration, Result, iteration_limit

PENALTIES = tuple(1 / 4**k for k in range(5))  # Tried in turn, while the held-out loss falls.
SMALL_DATA_PENALTY, MIN_HELD_OUT = PENALTIES[3], 20
PASSES_PER_PENALTY, MIN_GAIN = 3, 0.01
HELD_OUT_ONE_IN = 5
# Data on disk may be sorted by label, so a pass goes round the shards so many times.
ROUNDS = 8

logger = logging.getLogger(__name__)


class DualAscent:
    """Trains by dual coordinate ascent, with a float for each example and label."""

    def __init__(self, parts: Shards[MaxEntLikelihood], callback: Callback | None) -> None:
        self._parts, self._callback = stored(parts, transposed=False), callback
        self._pairs = parts.at(0, lambda part: native.Pairs(part.rows.width, part.pairs.labels))
        width = -(-self._pairs.labels // native.DUAL_BLOCK) * native.DUAL_BLOCK
        self._weights = np.zeros((self._pairs.attributes, width), np.float32)
        golds = list(self._parts.each(lambda part: part.targets.gold.copy()))
        self._gold, self._starts = np.concatenate(golds), np.cumsum([0, *map(len, golds)])
        self._distributions = np.zeros((len(self._gold), self._pairs.labels), np.float32)
        self._distributions[np.arange(len(self._gold)), self._gold] = 1
        self._passes, self.l2 = 0, PENALTIES[0]

    def choose_penalty(self) -> float:
        """The l2 that best predicts a fifth of the examples from the others."""
        is_held_out = np.concatenate(list(self._parts.each(_is_held_out)))
        if min(is_held_out.sum(), (~is_held_out).sum()) < MIN_HELD_OUT:
            return SMALL_DATA_PENALTY
        best, min_loss = PENALTIES[0], math.inf
        for step, l2 in enumerate(PENALTIES, 1):
            self._set_penalty(l2)
            for _ in range(PASSES_PER_PENALTY):
                self._pass(~is_held_out)
            loss = self._parts.total(partial(_loss, self._pairs, self._flat(), True), add)
            report(self._callback, "choosing l2", step, None, l2=l2, held_out_loss=loss)
            if not loss < (1 - MIN_GAIN) * min_loss:
                break
            best, min_loss = l2, loss
        return best

    def minimize(
        self, l2: float | None, tolerance: float, max_iterations: int | None, checkpoint: Checkpoint
    ) -> Result:
        """Stop once the duality gap that a pass met is this fraction of the objective."""
        tolerance, limit = checks.number("tolerance", tolerance), iteration_limit(max_iterations)
        history: list[Iteration] = []
        if saved := checkpoint.join("dual", lambda: self._state() | {"history": history}):
            self._weights, self._distributions = saved["weights"].copy(), saved["q"].copy()
            self._passes, self.l2 = saved["passes"], saved["l2"]
            history += [Iteration(*line) for line in saved["history"]]
        else:
            self._set_penalty(self.choose_penalty() if l2 is None else l2)
        began, is_done = time.perf_counter() - (history[-1].seconds if saved else 0), False
        while not is_done and len(history) < limit:
            loss, gap = self._pass(np.ones(len(self._gold), bool)).tolist()
            history.append(line := self._line(len(history) + 1, loss, began))
            report(self._callback, "sdca", line.number, None, objective=line.objective, gap=gap)
            if not (is_done := gap <= tolerance * max(line.objective, 1)):
                checkpoint.offer()
        weights = self._flat()
        loss = self._parts.total(partial(_loss, self._pairs, weights, False), add)
        history[-1:] = [self._line(len(history), loss, began)]  # The others are as their pass saw.
        if not is_done:
            logger.warning(f"sdca has not converged in {limit} passes; raise `max_iterations=`")
        return Result(weights, history, "converged" if is_done else "max_iterations")

    def _set_penalty(self, l2: float) -> None:
        """Keep w = Σ x·(observed − q) / (2·l2). A lower penalty moves q, and a higher one w."""
        if (ratio := l2 / self.l2) < 1:
            self._distributions *= ratio
            self._distributions[np.arange(len(self._gold)), self._gold] += 1 - ratio
        else:
            self._weights /= ratio
        self.l2 = l2

    def _pass(self, is_used: np.ndarray) -> np.ndarray:
        """A step for each of these examples. Gives the loss and the gap that they met."""
        random, totals = np.random.default_rng(self._passes), np.zeros(2)
        spans = list(map(slice, self._starts, self._starts[1:]))
        rounds = 1 if len(spans) == 1 else ROUNDS
        orders = [random.permutation(np.flatnonzero(is_used[span])) for span in spans]
        for turn in range(rounds):
            for k in random.permutation(len(spans)).tolist():
                rows = orders[k][turn::rounds] + self._starts[k]
                state = self._weights, self._distributions[rows]
                work = partial(_ascend, rows - self._starts[k], self.l2, *state)
                self._weights, self._distributions[rows], met = self._parts.at(k, work)
                totals += met
        self._passes += 1
        return totals

    def _line(self, number: int, loss: float, began: float) -> Iteration:
        square = float(np.einsum("ij,ij->i", self._weights, self._weights).sum(dtype=np.float64))
        norms, work = (math.nan, math.sqrt(square)), (self._passes, time.perf_counter() - began)
        return Iteration(number, float(loss + self.l2 * square), float(loss), *norms, 0, 1.0, *work)

    def _flat(self) -> np.ndarray:
        return self._weights[:, : self._pairs.labels].astype(np.float64).ravel()

    def _state(self) -> dict[str, Any]:
        arrays = {"weights": self._weights, "q": self._distributions}
        return arrays | {"passes": self._passes, "l2": self.l2}


def _ascend(
    order: np.ndarray, l2: float, weights: np.ndarray, q: np.ndarray, part: MaxEntLikelihood
) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
    # What a worker receives may be read-only.
    weights, q = np.require(weights, None, "W"), np.require(q, None, "W")
    return weights, q, native.ascend(part.rows, part.targets, order, l2, weights, q)


def _is_held_out(part: MaxEntLikelihood) -> np.ndarray:
    """Which examples are held out. It goes by attributes, so that copies stay together."""
    sums = np.add.reduceat(part.rows.indices, part.rows.offsets[:-1], dtype=np.int64)
    return sums % HELD_OUT_ONE_IN == 0


def _loss(
    pairs: native.Pairs, weights: np.ndarray, held_out: bool, part: MaxEntLikelihood
) -> float:
    own, cells = part.targets, np.empty((len(part.rows), pairs.labels))
    counts = own.counts * _is_held_out(part) if held_out else own.counts
    targets = native.Targets(own.starts, own.gold, counts, pairs.labels)
    return native.expect(part.rows, pairs, targets, weights, cells, part.threads, subtract=False)
