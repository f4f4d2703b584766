"""Fitting a Markov network's weights. Every method minimises loss + l1·Σ|w| + l2·Σw².

With f the features, the likelihood's gradient is Σ_rows E[f | what the row shows] − N E[f]. The
methods differ in how they get the two expectations, or avoid the second.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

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
