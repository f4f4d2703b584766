"""Fitting a Markov network's weights. Every method minimises loss + l1·Σ|w| + l2·Σw².

With f the features, the likelihood's gradient is Σ_rows E[f | what the row shows] − N E[f]. The
methods differ in how they get the two expectations, or avoid the second.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._optim.batch import Result, minimize
from trfkit._optim.problem import Problem
from trfkit._optim.stochastic import Gain, approximate
from trfkit.fields._graph import UNOBSERVED, Potentials
from trfkit.fields._sampling import GibbsChains, shares

METHODS = ("likelihood", "em", "pseudo-likelihood", "stochastic")
EXACT_METHODS = METHODS[:2]
MAX_TABLE = 1 << 24
_DEFAULT_ITERATIONS = 2000
_M_STEP_ITERATIONS = 10

_log = logging.getLogger("trfkit")
# Without a prior, a refitted weight whose feature the data lack would go to −∞.
_REFIT_L2 = 0.01
_PATIENCE = 3

Conjunction = tuple[tuple[int, int], ...]
"""Pairs of a variable and its state, in the variables' order."""


@dataclass(eq=False, repr=False, kw_only=True)
class FitOptions:
    """The arguments that `Ising` shares with `MarkovNetwork`, which describes them."""

    method: str = "likelihood"
    l1: float = 0.0
    l2: float = 0.0
    tolerance: float = 1e-6
    max_iterations: int | None = None
    chains: int = 100
    learning_rate: float = 0.02
    warm_start: bool = False
    max_table: int = MAX_TABLE
    seed: int = 0
    threads: int | None = None

    def _checked(self) -> "FitOptions":
        """A copy of these arguments, once they are known to be valid."""
        limit = self.max_iterations
        return FitOptions(
            method=checks.choice("method", self.method, METHODS),
            l1=checks.number("l1", self.l1),
            l2=checks.number("l2", self.l2),
            tolerance=checks.number("tolerance", self.tolerance),
            max_iterations=None if limit is None else checks.integer("max_iterations", limit, 1),
            chains=checks.integer("chains", self.chains, 1),
            learning_rate=checks.number("learning_rate", self.learning_rate, 0, 100),
            max_table=checks.integer("max_table", self.max_table, 1, 1 << 30),
            seed=checks.seed(self.seed),
            threads=self.threads,
        )


class UniqueRows:
    """The distinct rows of the data, with their `repeats`, grouped by what they observe."""

    def __init__(self, rows: np.ndarray, name: str = "X") -> None:
        self.name = name
        rows, first, repeats = np.unique(rows, axis=0, return_index=True, return_counts=True)
        order = np.lexsort((rows == UNOBSERVED).T)
        self.rows, self.first = np.ascontiguousarray(rows[order]), first[order]
        self.repeats = repeats[order].astype(np.float64)
        self.size = int(repeats.sum())
        self.complete = int((rows != UNOBSERVED).all(axis=1).sum())  # These come first.

    def refuse_impossible(self, scores: np.ndarray) -> None:
        """Refuse the first row of the data whose score is −∞. `scores` may cover only some."""
        if len(bad := np.flatnonzero(np.isneginf(scores))):
            raise InputError(
                f"{self.name}[{self.first[bad].min()}] is impossible: a table's zero gives it "
                "probability 0"
            )

    def complete_counts(self, potentials: Potentials) -> np.ndarray:
        rows = self.rows[: self.complete]
        self.refuse_impossible(potentials.graph.score(potentials.factors.fixed, rows))
        return potentials.graph.count(rows, self.repeats[: self.complete])


class _Loss:
    """A loss over rows of data. `evaluate` returns it, and fills in its gradient."""

    def __init__(self, potentials: Potentials, data: UniqueRows, settings: FitOptions) -> None:
        self._potentials, self._data, self._settings = potentials, data, settings
        self._counts = data.complete_counts(potentials)

    def _sum_over_rows(self, first: int, kernel: Callable[..., Any]) -> tuple[np.ndarray, ...]:
        """From row `first` on, the scores and cells' sums of `kernel(rows, repeats, sums)`."""
        rows, repeats = self._data.rows[first:], self._data.repeats[first:]
        cells = self._potentials.graph.cells

        def work(part: slice) -> tuple[np.ndarray, np.ndarray]:
            sums = np.zeros(cells)
            return kernel(rows[part], repeats[part], sums), sums

        results = parallel.run(work, shares(len(rows), cells, self._settings.threads))
        scores, sums = zip(*results, strict=True)
        return np.concatenate(scores), np.sum(sums, axis=0)


class ExactLikelihood(_Loss):
    """The negative log-likelihood of the observed values, computed by elimination."""

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        log_z, model = self.model_term(weights)
        shown, data = self.data_term(weights)
        gradient[:] = model - data
        return log_z - shown

    def model_term(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """N ln Z and its gradient, N E[f]."""
        potentials, size = self._potentials, self._data.size
        tables, limit = potentials.tables(weights), self._settings.max_table
        log_z, probabilities = potentials.expect(tables, potentials.unobserved(), limit)
        return size * log_z, size * potentials.totals(probabilities)

    def data_term(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Σ ln Z(row) and its gradient, Σ E[f | row]."""
        potentials, data = self._potentials, self._data
        tables, seen = potentials.tables(weights), self._counts > 0  # Other cells may be −∞.
        kernel = partial(potentials.graph.eliminate, tables, max_table=self._settings.max_table)
        log_z, counts = self._sum_over_rows(data.complete, kernel)
        data.refuse_impossible(np.r_[np.zeros(data.complete), log_z])
        total = tables[seen] @ self._counts[seen] + log_z @ data.repeats[data.complete :]
        return float(total), potentials.totals(self._counts + counts)


class PseudoLikelihood(_Loss):
    """The negative log pseudo-likelihood, −Σ_v ln p(x_v | the rest), in which Z cancels."""

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        potentials, data = self._potentials, self._data
        if data.complete < len(data.rows):
            raise ParameterError(
                f"pseudo-likelihood needs every value, and {data.name} has missing or hidden ones; "
                "give `method='likelihood'`, 'em' or 'stochastic'"
            )
        kernel = partial(potentials.graph.pseudo_likelihood, potentials.tables(weights))
        scores, slopes = self._sum_over_rows(0, kernel)
        gradient[:] = -potentials.totals(slopes)
        return -float(scores @ data.repeats)


@dataclass(frozen=True)
class _CompletedLikelihood:
    """EM's surrogate: the loss if the features' totals were known. Up to a constant, it lies above
    the true loss and touches it at the E step's weights, so lowering it lowers the loss."""

    likelihood: ExactLikelihood
    totals: np.ndarray

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        log_z, model = self.likelihood.model_term(weights)
        gradient[:] = model - self.totals
        return log_z - float(weights @ self.totals)


class _PersistentChains:
    """Stochastic maximum likelihood. Free chains stand in for E[f], and a clamped chain for each
    incomplete row stands in for E[f | row].

    Each weight's step is divided by its gradient's recent size and its feature's, so that one
    learning rate suits rare features and weights shared by thousands of factors alike.
    """

    def __init__(
        self,
        potentials: Potentials,
        data: UniqueRows,
        settings: FitOptions,
        start: np.ndarray,
    ) -> None:
        self.weights = start.copy()
        self._potentials, self._settings = potentials, settings
        self._l1, self._l2 = settings.l1 / data.size, settings.l2 / data.size
        self._observed = potentials.totals(data.complete_counts(potentials)) / data.size
        clamped = data.rows[data.complete :].repeat(data.repeats[data.complete :].astype(int), 0)
        free = np.tile(potentials.unobserved(), (settings.chains, 1))
        self._signs = np.r_[
            np.full(len(free), -1 / len(free)), np.full(len(clamped), 1 / data.size)
        ]
        rng = np.random.default_rng(settings.seed)
        self._chains = GibbsChains(potentials, np.vstack([free, clamped]), rng, settings.threads)
        self._chains.avoid_zeros(potentials.tables(start))
        self._scales = potentials.scales()
        self.gradient, self._squares = np.zeros(len(start)), np.zeros(len(start))
        self._steps = 0

    def sample(self) -> None:
        potentials = self._potentials
        self._chains.sweep(potentials.tables(self.weights))
        counts = potentials.graph.count(self._chains.rows, self._signs)
        self.gradient = self._observed + potentials.totals(counts) - 2 * self._l2 * self.weights

    def ascend(self, *gains: float) -> None:
        self._steps += 1
        self._squares += (self.gradient**2 - self._squares) / min(self._steps, 100)
        # The floor is about the noise of a feature that one chain in all has.
        size = np.sqrt(self._squares) + self._scales / self._settings.chains
        step = gains[0] / (self._scales * size)
        moved = self.weights + step * self.gradient
        self.weights = np.sign(moved) * np.maximum(abs(moved) - step * self._l1, 0)

    def sparsified(self, weights: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The averaged weights, with L1's zeros restored where the slope at 0 is within the
        penalty. The curvature is taken from the chains' variance."""
        slope_at_zero = gradient + self._squares * self._settings.chains * weights
        return np.where(abs(slope_at_zero) < self._l1, 0.0, weights)


def learn(
    potentials: Potentials,
    data: UniqueRows,
    start: np.ndarray,
    settings: FitOptions,
    callback: Callback | None = None,
) -> tuple[np.ndarray, list[float]]:
    """Fit the weights. Returns them, and each iteration's objective if the method knows it."""
    if data.complete < len(data.rows) and not start.any():
        # With all weights 0 a hidden variable's states are alike, and the gradient keeps them so.
        noise = np.random.default_rng(settings.seed).normal(0, 0.3, len(start))
        start = noise / potentials.scales()
    if settings.method == "stochastic":
        return _stochastic(_PersistentChains(potentials, data, settings, start), settings, callback)
    if settings.method == "em":
        return _em(ExactLikelihood(potentials, data, settings), start, settings, callback)
    loss = ExactLikelihood if settings.method == "likelihood" else PseudoLikelihood
    problem, limit = loss(potentials, data, settings), settings.max_iterations
    result = _minimize(problem, start, settings, max_iterations=limit, callback=callback)
    return result.weights, [iteration.objective for iteration in result.history]


def _minimize(problem: Problem, start: np.ndarray, settings: FitOptions, **options: Any) -> Result:
    options |= {"l1": settings.l1, "l2": settings.l2, "tolerance": settings.tolerance}
    return minimize(problem, start, threads=1, **options)


def _em(
    likelihood: ExactLikelihood,
    weights: np.ndarray,
    settings: FitOptions,
    callback: Callback | None,
) -> tuple[np.ndarray, list[float]]:
    history: list[float] = []
    limit = settings.max_iterations or _DEFAULT_ITERATIONS
    for iteration in range(limit + 1):
        shown, totals = likelihood.data_term(weights)
        m_step = _minimize(
            _CompletedLikelihood(likelihood, totals),
            weights,
            settings,
            monitor=lambda latest, _: latest.number >= _M_STEP_ITERATIONS,
        )
        history.append(m_step.history[0].objective + float(weights @ totals) - shown)
        report(callback, "em", iteration, limit, objective=history[-1])
        # The surrogate starts with the true gradient, so an M step that stays put is convergence.
        if m_step.iterations == 0:
            break
        if iteration == limit:
            _log.warning("EM reached its limit of %d iterations; raise `max_iterations=`", limit)
        else:
            weights = m_step.weights
    return weights, history


def _stochastic(
    problem: _PersistentChains, settings: FitOptions, callback: Callback | None
) -> tuple[np.ndarray, list[float]]:
    """Run stochastic approximation, and average the weights over its second half."""
    total = settings.max_iterations or _DEFAULT_ITERATIONS
    delay = max(total / 20, 1)
    gain = Gain(settings.learning_rate * delay, delay - 1, switch=total // 4)
    weights, gradient = np.zeros((2, len(problem.weights)))
    for t in approximate(problem, [gain], total):
        if (averaged := t - total // 2) > 0:
            weights += (problem.weights - weights) / averaged
            gradient += (problem.gradient - gradient) / averaged
        report(callback, "stochastic", t, total, gradient=float(np.linalg.norm(problem.gradient)))
    return problem.sparsified(weights, gradient), []


class PathPoint(NamedTuple):
    """The weights that one L1 strength keeps, refitted, and their held-out scores."""

    l1: float
    kept: np.ndarray
    weights: np.ndarray
    score: float
    row_scores: np.ndarray


def l1_path(
    potentials: Potentials,
    data: UniqueRows,
    held_out: np.ndarray,
    settings: FitOptions,
    strengths: Sequence[float] | None,
    threshold: float,
    callback: Callback | None,
) -> list[PathPoint]:
    """For each strength, falling: choose weights by L1, refit them without it, and score that.

    Scoring the shrunken weights themselves would favour a weak penalty and many false edges.
    """
    loss = ExactLikelihood if settings.method in EXACT_METHODS else PseudoLikelihood
    optional = potentials.interactions()
    weights = np.zeros(potentials.size)
    # Bad held-out rows are refused here, before the long work.
    loss(potentials, UniqueRows(held_out, "held_out"), settings).evaluate(weights, weights.copy())
    patience = _PATIENCE if strengths is None else len(strengths)
    if strengths is None:
        slopes = np.zeros(potentials.size)
        loss(potentials, data, settings).evaluate(weights, slopes)
        # At the steepest slope, no edge leaves 0.
        steepest = float(abs(slopes[optional]).max(initial=1))
        strengths = [steepest * 0.7**k for k in range(20)]
    refitting = replace(settings, l1=0.0, l2=max(settings.l2, _REFIT_L2))

    def refit(l1: float, kept: np.ndarray, start: np.ndarray) -> PathPoint:
        smaller, fitted = potentials.keeping(kept), np.zeros(potentials.size)
        fitted[kept], _ = learn(smaller, data, start[kept], refitting)
        if (weak := kept & optional & (abs(fitted) < threshold)).any():
            return refit(l1, kept & ~weak, fitted)
        scores = _row_scores(smaller, fitted[kept], held_out, settings)
        return PathPoint(l1, kept, fitted[kept], float(scores.mean()), scores)

    path: list[PathPoint] = []
    worse = 0
    for l1 in sorted(strengths, reverse=True):
        weights, _ = learn(potentials, data, weights, replace(settings, l1=l1))
        kept = (weights != 0) | ~optional
        same = path and np.array_equal(kept, path[-1].kept)
        path.append(path[-1]._replace(l1=l1) if same else refit(l1, kept, weights))
        report(callback, "l1 path", len(path), len(strengths), l1=l1, score=path[-1].score)
        worse = worse + 1 if path[-1].score < max(point.score for point in path) else 0
        if worse >= patience:
            break
    return path


def sparsest_good(path: Sequence[PathPoint]) -> PathPoint:
    """The fewest weights that the held-out rows cannot tell from the best: the gap between the two
    scores is within its standard error. The best itself often has a few edges by luck."""
    best = max(path, key=lambda point: point.score).row_scores

    def is_good(point: PathPoint) -> bool:
        gaps = best - point.row_scores
        return bool(gaps.mean() <= gaps.std() / np.sqrt(len(gaps)))

    return min(filter(is_good, path), key=lambda point: len(point.weights))


def _row_scores(
    potentials: Potentials, weights: np.ndarray, rows: np.ndarray, settings: FitOptions
) -> np.ndarray:
    graph, tables = potentials.graph, potentials.tables(weights)
    if settings.method not in EXACT_METHODS:
        return graph.pseudo_likelihood(tables, rows)
    with_nothing = np.vstack([potentials.unobserved(), rows])
    log_z = graph.eliminate(tables, with_nothing, max_table=settings.max_table)
    return log_z[1:] - log_z[0]


def frequencies(rows: np.ndarray, states: np.ndarray, parent: Conjunction) -> np.ndarray:
    """For each state of each variable, the share of the rows that have it and `parent` too."""
    matching = rows[(rows[:, [v for v, _ in parent]] == [s for _, s in parent]).all(axis=1)]
    columns = matching + (states.cumsum() - states)
    return np.bincount(columns.ravel(), minlength=states.sum()) / len(rows)


def gains(data: np.ndarray, model: np.ndarray) -> np.ndarray:
    """What a new binary feature can add to the mean log-likelihood while other weights are held.

    With frequencies p in the data and q in the model, weight α gains αp − ln(1 − q + q e^α). Its
    maximum is the divergence between the two coins.
    """
    from scipy.special import rel_entr

    model = np.clip(model, 1e-12, 1 - 1e-12)
    return rel_entr(data, model) + rel_entr(1 - data, 1 - model)


def best_conjunction(
    rows: np.ndarray,
    states: np.ndarray,
    active: Collection[Conjunction],
    max_order: int,
    expected: Callable[[Conjunction], np.ndarray],
) -> tuple[float, Conjunction]:
    """The highest gain of any new feature, and that feature.

    An atom says that one variable has one state. A candidate is an atom, two atoms, or an active
    feature with one more. `expected` is the model's counterpart of `frequencies`.
    """
    atoms = [(v, state) for v, count in enumerate(states) for state in range(count)]
    parents: list[Conjunction] = [(), *((atom,) for atom in atoms), *active]
    best: tuple[float, Conjunction] = 0.0, ()
    for parent in dict.fromkeys(parent for parent in parents if len(parent) < max_order):
        scores = gains(frequencies(rows, states, parent), expected(parent))
        for column in np.argsort(-scores, kind="stable"):
            if scores[column] <= best[0]:
                break
            child = tuple(sorted([*parent, atoms[column]]))
            if atoms[column][0] not in dict(parent) and child not in active:
                best = float(scores[column]), child
    return best
