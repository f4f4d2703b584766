"""Running trainers on the likelihood: as in the textbook, or with three aids to L-BFGS."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._core.progress import report
from trfkit._data.shards import Shards
from trfkit._data.sum import summed
from trfkit._io.features import spans
from trfkit._io.text import Source
from trfkit._maxent.likelihood import MaxEntLikelihood, pairs_of, starts_of, stored, to_scipy
from trfkit._native.maxent import Pairs, Sparse
from trfkit._optim.batch import ALGORITHMS, Iteration, Result, check_algorithm, minimize
from trfkit._plots import plot_convergence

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


def train_plainly(
    parts: Shards[MaxEntLikelihood], pairs: Pairs, algorithm: str, **options: Any
) -> Result:
    """Train from zero, as in the textbook."""
    return minimize(summed(stored(parts)), np.zeros(pairs.size), algorithm, **options)


def train_quickly(
    parts: Shards[MaxEntLikelihood], pairs: Pairs, algorithm: str, **options: Any
) -> Result:
    """Reach the same optimum sooner, by merging twins, a warm start and preconditioning."""
    if algorithm not in ("lbfgs", "owlqn"):
        return train_plainly(parts, pairs, algorithm, **options)
    if options["l1"]:  # Merging would change Σ|w|.
        curvature = _curvature(pairs, *parts.total(_moments, add))
        return train_plainly(parts, pairs, algorithm, curvature=curvature, **options)
    merged = MergedTwins.of(parts, pairs, intercept=options["unpenalized"] > 0)
    parts = stored(
        parts.viewed(
            lambda own: MaxEntLikelihood(
                merged.rows(own.rows), merged.pairs, own.targets, own.threads
            )
        )
    )
    problem, (counts, squares) = summed(parts), parts.total(_moments, add)
    warm_start = SvrgWarmStart(parts, problem, merged.pairs, float(squares.sum()), options)
    curvature = _curvature(merged.pairs, counts, squares)
    result = minimize(problem, warm_start.run(), algorithm, curvature=curvature, **options)
    history = warm_start.followed_by(result.history)
    return replace(result, weights=merged.expand(result.weights), history=history)


def compare_trainers(
    likelihood: MaxEntLikelihood,
    names: list[str],
    train: Callable[[str], Result],
    accuracy: Callable[[], float | None],
    plot: Source | None,
) -> list[dict[str, Any]]:
    """Each trainer's figures. The divergence is KL(data ‖ model), in nats for each example."""
    min_loss, count = likelihood.min_loss(), float(likelihood.targets.counts.sum())
    figures, curves = [], {}
    for name in names:
        last = (result := train(name)).history[-1]
        curves[name] = [(line.seconds, line.objective) for line in result.history]
        figures.append(
            {
                "algorithm": name,
                "divergence": (last.loss - min_loss) / count,
                "objective": last.objective,
                "iterations": last.number,
                "evaluations": last.evaluations,
                "seconds": last.seconds,
                "accuracy": accuracy(),
                "stop_reason": "max_seconds" if result.reason == "stopped" else result.reason,
            }
        )
    if plot is not None:
        plot_convergence(curves, plot)
    return figures


def suitable_trainers(likelihood: MaxEntLikelihood, l1: float, l2: float) -> Iterator[str]:
    # L-BFGS and OWL-QN are one trainer, named by whether there is an L1 penalty.
    for name in (name for name in ALGORITHMS if name != ("lbfgs" if l1 else "owlqn")):
        try:
            check_algorithm(name, l1, l2, likelihood)
            yield name
        except ParameterError as error:
            logging.getLogger(__name__).warning("left out of the comparison: %s", error)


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
        twin = parts.total(_first_twins, _twins_in_both)
        if intercept:
            twin[-1] = len(twin) - 1  # It has no penalty, so it is like no other.
        kept, source, counts = np.unique(twin, return_inverse=True, return_counts=True)
        return cls(kept, pairs_of(pairs, kept), source, np.sqrt(counts))

    def rows(self, original: Sparse) -> Sparse:
        merged = to_scipy(original).tocsc()[:, self.kept].tocsr()
        values = merged.data * self.scales[merged.indices]
        return Sparse(merged.indptr, merged.indices, values, len(self.kept))

    def expand(self, weights: np.ndarray) -> np.ndarray:
        """The original attributes' weights."""
        starts = starts_of(self.pairs)
        shared = weights / np.repeat(self.scales, np.diff(starts))
        if self.pairs.starts is None:
            return shared.reshape(-1, self.pairs.labels)[self.source].ravel()
        return shared[spans(starts, self.source)[1]]


def _first_twins(part: MaxEntLikelihood) -> np.ndarray:
    """Each attribute's first twin. A random projection proposes it, and the entries decide."""
    from scipy import sparse

    columns, pairs = to_scipy(part.rows).tocsc(), part.pairs
    if pairs.starts is not None and pairs.label_of is not None:  # Twins have the same pairs too.
        labels = to_scipy(Sparse(pairs.starts, pairs.label_of, None, pairs.labels))
        columns = sparse.hstack([columns.T, labels], format="csr").T
    projected = np.random.default_rng(0).random(columns.shape[0]) @ columns
    _, first, group = np.unique(projected, return_index=True, return_inverse=True)
    twin = first[group]
    later = np.flatnonzero(twin != np.arange(len(twin)))
    differences = (columns[:, later] != columns[:, twin[later]]).tocsc()
    wrong = later[np.diff(differences.indptr) > 0]
    twin[wrong] = wrong
    return twin


def _twins_in_both(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _, first, group = np.unique(a * len(a) + b, return_index=True, return_inverse=True)
    return first[group]


class SvrgWarmStart:
    """Stochastic passes with reduced variance, which on large data leave L-BFGS little to do.

    The loss grows with the data and the penalty does not, so L-BFGS needs ever more iterations. The
    number of these passes depends only on the penalty and on the size of an example. The steps are
    in src_c/maxent/steps_simd.c.

    `options` are those of `minimize`, and `squares` is Σ count·value² over all the data.
    """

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
        # A run goes on as it began, even with another number of threads.
        if not checkpoint.has(_SAVED_AS) and (checkpoint.has("minimize") or not self._pays()):
            return self._weights
        if saved := checkpoint.join(_SAVED_AS, self._state):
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
        min_product = max(MIN_PRODUCT, PRODUCT_PER_SQUARED_THREAD * self._problem.threads**2)
        return (
            self._options["max_iterations"] is None  # A limit is on the trainer that was named.
            and self._pairs.labels > 1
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
