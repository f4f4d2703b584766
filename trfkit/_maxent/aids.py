"""Three aids to L-BFGS that leave the optimum where it is: twins, a preconditioner and SVRG."""

import math
from collections.abc import Iterator
from functools import cached_property
from operator import add, methodcaller
from typing import Any, NamedTuple

import numpy as np

from trfkit._data.shards import Shards
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.features import spans
from trfkit._maxent.likelihood import MaxEntLikelihood, pairs_of, starts_of, to_scipy
from trfkit._native.maxent import Pairs, Sparse
from trfkit._optim.problem import Point

# The passes needed fall as the shrinkage rises: the share of a weight that each takes off.
# L-BFGS's iterations go as √(examples / shrinkage), and unlike the steps they use every thread. So
# the passes pay once examples · shrinkage is large beside the square of the threads.
MIN_EXAMPLES, MIN_SHRINKAGE = 50_000, 0.1
MIN_PRODUCT, PRODUCT_PER_SQUARED_THREAD = 15_000, 4_000
RARE_SHARE = 0.01  # Where most attributes are commoner than this, L-BFGS needs few iterations.
REACH = 4.0  # How far a step moves the score of an example that is quite wrong.
PATIENCE, MIN_FALL = 3, 0.9  # So many passes should bring the gradient down to this share.
MAX_POOR_PASSES, MAX_PASSES = 3, 100
_SAVED_AS = "head start"  # In checkpoints.
_NOT_KEPT: Any = None  # In place of the weights of earlier passes.


def moments(part: MaxEntLikelihood) -> np.ndarray:
    """Each attribute's count, and its sum of squares."""
    rows, targets, attributes = to_scipy(part.rows), part.targets, part.pairs.attributes
    sizes = np.diff(targets.starts)
    shares = np.repeat(np.add.reduceat(targets.counts, targets.starts[:-1]) / sizes, sizes)
    entry_shares = np.repeat(shares, np.diff(rows.indptr))
    counts = np.bincount(rows.indices, entry_shares, attributes)
    return np.stack([counts, np.bincount(rows.indices, entry_shares * rows.data**2, attributes)])


class MergedTwins(NamedTuple):
    """Attributes with the same value in every row, trained as one.

    In text most n-grams occur once, so each example brings many such twins. Under an L2 penalty, k
    twins have equal weights w. One attribute with √k times their values and the weight √k·w gives
    the same scores, the same penalty and the same gradient norm, for a k-th of the work.
    """

    kept: np.ndarray  # [merged attributes] The first of each set of twins.
    pairs: Pairs
    source: np.ndarray  # [attributes] The merged attribute that stands for each.
    scales: np.ndarray  # [merged attributes] √k

    @classmethod
    def of(cls, parts: Shards[MaxEntLikelihood], pairs: Pairs, intercept: bool) -> "MergedTwins":
        twin = parts.total(_first_twins, lambda a, b: _first_equal(a * len(a) + b))
        if intercept:
            twin[-1] = len(twin) - 1  # It has no penalty, so it is like no other.
        kept, source, counts = np.unique(twin, return_inverse=True, return_counts=True)
        return cls(kept, pairs_of(pairs, kept), source, np.sqrt(counts))

    def merged(self, part: MaxEntLikelihood) -> MaxEntLikelihood:
        rows = to_scipy(part.rows)[:, self.kept]
        values = rows.data * self.scales[rows.indices]
        matrix = Sparse(rows.indptr, rows.indices, values, len(self.kept))
        return MaxEntLikelihood(matrix, self.pairs, part.targets, part.threads)

    def expand(self, weights: np.ndarray) -> np.ndarray:
        """The original attributes' weights."""
        starts = starts_of(self.pairs)
        shared = weights / np.repeat(self.scales, np.diff(starts))
        if self.pairs.starts is None:  # This needs no index as long as the weights.
            return shared.reshape(-1, self.pairs.labels)[self.source].ravel()
        return shared[spans(starts, self.source)[1]]


def _first_twins(part: MaxEntLikelihood) -> np.ndarray:
    """Each attribute's first twin. A random projection proposes it, and the entries decide."""
    matrices, pairs, random = [to_scipy(part.rows)], part.pairs, np.random.default_rng(0)
    if pairs.starts is not None and pairs.label_of is not None:  # Twins have the same pairs too.
        matrices.append(to_scipy(Sparse(pairs.starts, pairs.label_of, None, pairs.labels)).T)
    twin = _first_equal(sum(random.random(matrix.shape[0]) @ matrix for matrix in matrices))
    later = np.flatnonzero(twin != np.arange(len(twin)))
    for matrix in matrices:
        wrong = later[(matrix[:, later] != matrix[:, twin[later]]).nonzero()[1]]
        twin[wrong] = wrong
    return twin


def _first_equal(values: Any) -> np.ndarray:
    """For each value, the place of the first that equals it."""
    _, first, group = np.unique(values, return_index=True, return_inverse=True)
    return first[group]


class SvrgWarmStart:
    """Stochastic passes with reduced variance, which on large data leave L-BFGS little to do.

    The loss grows with the data and the penalty does not, so L-BFGS needs ever more iterations. The
    number of these passes depends only on the penalty and on the size of an example. The steps are
    in src_c/maxent/steps_simd.c.

    `problem` is the sum of the parts, and `squares` is Σ count·value² over them. The last
    `unpenalized` weights are the intercept's.
    """

    def __init__(
        self,
        parts: Shards[MaxEntLikelihood],
        problem: Any,
        pairs: Pairs,
        squares: float,
        l2: float,
        unpenalized: int,
    ) -> None:
        self._parts, self._problem, self._pairs = parts, problem, pairs
        self._l2, self._penalized = l2, pairs.size - unpenalized
        self._examples = parts.total(lambda part: len(part.rows), add)
        self._gain = 1 / max(squares / self._examples / REACH + 2 * l2, 1e-30)
        self._weights, self._poor, self._undone = np.zeros(pairs.size), 0, 0
        self._history: list[Point] = []

    def points(self, checkpoint: Checkpoint) -> Iterator[Point]:
        """The start, and each pass that lowers the objective. None if the passes would not pay."""
        # A run goes on as it began, even with another number of threads.
        if checkpoint.has("walk") or not (checkpoint.has(_SAVED_AS) or self._pays()):
            return
        if saved := checkpoint.join(_SAVED_AS, self._state):
            self._weights, self._gain = saved["weights"].copy(), saved["gain"]
            self._poor, self._undone = saved["poor"], saved["undone"]
            self._history = [Point(*line[: len(Point._fields)]) for line in saved["history"]]
        point, gradient = self._judged(self._weights)
        self._history = self._history or [point._replace(weights=_NOT_KEPT)]
        yield point._replace(evaluations=len(self._history) + self._undone)
        while self._poor < MAX_POOR_PASSES and len(self._history) <= MAX_PASSES:
            point, new_gradient = self._judged(self._weights + self._moves(gradient))
            has_fallen = point.objective < self._history[-1].objective
            if not has_fallen or self._has_stalled(point):
                self._gain, self._poor = self._gain / 2, self._poor + 1
            if has_fallen:
                self._weights, gradient = point.weights, new_gradient
                self._history.append(point._replace(weights=_NOT_KEPT))
                yield point
            else:
                self._undone += 1

    def _pays(self) -> bool:
        min_product = max(MIN_PRODUCT, PRODUCT_PER_SQUARED_THREAD * self._problem.threads**2)
        return (
            self._pairs.labels > 1
            and self._examples >= MIN_EXAMPLES
            and (shrinkage := 2 * self._l2 * self._gain) >= MIN_SHRINKAGE
            and self._examples * shrinkage >= min_product
            and np.median(self._entries) <= RARE_SHARE * self._examples
        )

    @cached_property
    def _entries(self) -> np.ndarray:
        """The number of entries that each attribute has."""
        count = self._pairs.attributes
        return self._parts.total(lambda part: np.bincount(part.rows.indices, None, count), add)

    def _has_stalled(self, point: Point) -> bool:
        """Whether the gradient no longer falls at this gain, so that the steps seem too long."""
        earlier = self._history[-PATIENCE:][0]
        is_same_gain = len(self._history) > PATIENCE + 1 and earlier.step == point.step
        return is_same_gain and point.gradient_norm > MIN_FALL * earlier.gradient_norm

    def _moves(self, gradient: np.ndarray) -> np.ndarray:
        """One pass. What belongs to all the data is shared among an attribute's entries."""
        anchor = self._weights if len(self._history) > 1 else None  # Zero is too far off for one.
        gain, starts = self._gain / (1 if anchor is not None else REACH), starts_of(self._pairs)
        shares = 1 / self._entries.clip(min=1)
        decays = (2 * self._l2 * gain * shares * (starts[:-1] < self._penalized)).astype(np.float32)
        moves, drifts = np.zeros((2, self._pairs.size), np.float32)
        if anchor is not None:
            drifts[:] = gradient * np.repeat(gain * shares, np.diff(starts))
        random = np.random.default_rng([len(self._history), self._poor])
        for number in random.permutation(len(self._parts)).tolist():
            course = anchor, int(random.integers(2**63)), gain, moves, drifts, decays
            moves = self._parts.at(number, methodcaller("descend", *course))
        return moves

    def _judged(self, weights: np.ndarray) -> tuple[Point, np.ndarray]:
        """The point with these weights, and the objective's gradient there."""
        gradient, penalized = np.empty(len(weights)), weights[: self._penalized]
        loss = self._problem.evaluate(weights, gradient)
        gradient[: self._penalized] += 2 * self._l2 * penalized
        objective = loss + self._l2 * _square(penalized)
        norms = math.sqrt(_square(gradient)), math.sqrt(_square(weights))
        active, evaluations = int(np.count_nonzero(weights)), len(self._history) + self._undone + 1
        return Point(weights, objective, loss, *norms, active, self._gain, evaluations), gradient

    def _state(self) -> dict[str, Any]:
        counts = {"gain": self._gain, "poor": self._poor, "undone": self._undone}
        return {"weights": self._weights, "history": self._history, **counts}


def _square(vector: np.ndarray) -> float:
    return float(np.einsum("i,i", vector, vector))
