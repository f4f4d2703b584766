"""Fitting a Markov network's weights. Every method minimises loss + l1·Σ|w| + l2·Σw².

With f the features, the likelihood's gradient is Σ_rows E[f | what the row shows] − N E[f]. The
methods differ in how they get the two expectations, or avoid the second.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._core import parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._optim.batch import Result, minimize
from trfkit._optim.problem import Problem
from trfkit._optim.stochastic import Gain, approximate
from trfkit.fields._chains import shares
from trfkit.fields._gibbs import Chains
from trfkit.fields._potentials import UNOBSERVED, Potentials

METHODS = ("likelihood", "em", "pseudo-likelihood", "stochastic")
_DEFAULT_ITERATIONS = 2000
_M_STEP_ITERATIONS = 10

_log = logging.getLogger("trfkit")


@dataclass(frozen=True)
class Settings:
    """A model's checked options; `MarkovNetwork` describes them."""

    method: str
    l1: float
    l2: float
    tolerance: float
    max_iterations: int | None
    chains: int
    learning_rate: float
    max_table: int
    seed: int
    threads: int

    @property
    def exact(self) -> bool:
        return self.method in ("likelihood", "em")


class Data:
    """The distinct rows and their numbers. Rows that observe the same variables stand together."""

    def __init__(self, rows: np.ndarray, name: str = "X") -> None:
        self.name = name
        rows, first, repeats = np.unique(rows, axis=0, return_index=True, return_counts=True)
        order = np.lexsort((rows == UNOBSERVED).T)
        self.rows, self.first = np.ascontiguousarray(rows[order]), first[order]
        self.repeats = repeats[order].astype(np.float64)
        self.size = int(repeats.sum())
        self.complete = int((rows != UNOBSERVED).all(axis=1).sum())  # These come first.

    def refuse_impossible(self, scores: np.ndarray) -> None:
        """`scores` are those of the leading rows."""
        if len(bad := np.flatnonzero(np.isneginf(scores))):
            raise InputError(
                f"{self.name}[{self.first[bad].min()}] is impossible: a table's zero gives it "
                "probability 0"
            )

    def complete_counts(self, potentials: Potentials) -> np.ndarray:
        rows = self.rows[: self.complete]
        self.refuse_impossible(potentials.graph.score(potentials.factors.fixed, rows))
        return potentials.graph.count(rows, self.repeats[: self.complete])


def _sum_over_rows(
    potentials: Potentials,
    rows: np.ndarray,
    repeats: np.ndarray,
    threads: int,
    kernel: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's score and the cells' sums, from `kernel(rows, repeats, sums)` on threads."""

    def work(part: slice) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros(potentials.graph.cells)
        return kernel(rows[part], repeats[part], sums), sums

    results = parallel.run(work, shares(len(rows), potentials.graph.cells, threads))
    scores, sums = zip(*results, strict=True)
    return np.concatenate(scores), np.sum(sums, axis=0)


class Likelihood:
    """−ln p of what the rows show, by elimination."""

    def __init__(self, potentials: Potentials, data: Data, settings: Settings) -> None:
        self._potentials, self._data, self._settings = potentials, data, settings
        self._counts = data.complete_counts(potentials)
        self._seen = self._counts > 0  # The others may be −∞.

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        log_z, model = self.model_term(weights)
        shown, data = self.data_term(weights)
        gradient[:] = model - data
        return log_z - shown

    def model_term(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """N ln Z and its gradient, N E[f]."""
        potentials, size = self._potentials, self._data.size
        counts = np.zeros(potentials.graph.cells)
        [log_z] = potentials.graph.eliminate(
            potentials.tables(weights),
            potentials.unobserved()[None],
            np.array([size], np.float64),
            counts,
            max_table=self._settings.max_table,
        )
        return size * log_z, potentials.totals(counts)

    def data_term(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Σ ln Z(row) and its gradient, Σ E[f | row]."""
        potentials, data, settings = self._potentials, self._data, self._settings
        tables = potentials.tables(weights)
        partial = slice(data.complete, None)
        log_z, counts = _sum_over_rows(
            potentials,
            data.rows[partial],
            data.repeats[partial],
            settings.threads,
            lambda *shard: potentials.graph.eliminate(tables, *shard, max_table=settings.max_table),
        )
        data.refuse_impossible(np.r_[np.zeros(data.complete), log_z])
        total = tables[self._seen] @ self._counts[self._seen] + log_z @ data.repeats[partial]
        return float(total), potentials.totals(self._counts + counts)


class PseudoLikelihood:
    """−Σ_v ln p(x_v | the rest), in which Z cancels."""

    def __init__(self, potentials: Potentials, data: Data, settings: Settings) -> None:
        if data.complete < len(data.rows):
            raise ParameterError(
                f"pseudo-likelihood needs every value, and {data.name} has missing or hidden ones; "
                "use the method likelihood, em or stochastic"
            )
        data.complete_counts(potentials)
        self._potentials, self._data, self._threads = potentials, data, settings.threads

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        potentials, data = self._potentials, self._data
        tables = potentials.tables(weights)
        scores, slopes = _sum_over_rows(
            potentials,
            data.rows,
            data.repeats,
            self._threads,
            lambda *shard: potentials.graph.pseudo_likelihood(tables, *shard),
        )
        gradient[:] = -potentials.totals(slopes)
        return -float(scores @ data.repeats)


@dataclass(frozen=True)
class _Completed:
    """EM's surrogate: the loss if the features' totals were known. Up to a constant, it lies above
    the true loss and touches it at the E step's weights, so lowering it lowers the loss."""

    likelihood: Likelihood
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
        self, potentials: Potentials, data: Data, settings: Settings, start: np.ndarray
    ) -> None:
        self.weights = start.copy()
        self._potentials, self._settings = potentials, settings
        self._l1, self._l2 = settings.l1 / data.size, settings.l2 / data.size
        self._observed = potentials.totals(data.complete_counts(potentials)) / data.size
        partial = slice(data.complete, None)
        clamped = data.rows[partial].repeat(data.repeats[partial].astype(int), axis=0)
        free = np.tile(potentials.unobserved(), (settings.chains, 1))
        self._signs = np.r_[
            np.full(len(free), -1 / len(free)), np.full(len(clamped), 1 / data.size)
        ]
        rng = np.random.default_rng(settings.seed)
        self._chains = Chains(potentials, np.vstack([free, clamped]), rng, settings.threads)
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
        """Averaging blurs L1's zeros. Restore those where the slope at 0 is within the penalty,
        taking the curvature from the chains' variance."""
        slope_at_zero = gradient + self._squares * self._settings.chains * weights
        return np.where(abs(slope_at_zero) < self._l1, 0.0, weights)


def learn(
    potentials: Potentials,
    data: Data,
    start: np.ndarray,
    settings: Settings,
    callback: Callback | None = None,
) -> tuple[np.ndarray, list[float]]:
    """The weights, and the objective at each iteration where the method knows it."""
    if data.complete < len(data.rows) and not start.any():
        # With all weights 0 a hidden variable's states are alike, and the gradient keeps them so.
        noise = np.random.default_rng(settings.seed).normal(0, 0.3, len(start))
        start = noise / potentials.scales()
    if settings.method == "stochastic":
        return _stochastic(_PersistentChains(potentials, data, settings, start), settings, callback)
    if settings.method == "em":
        return _em(Likelihood(potentials, data, settings), start, settings, callback)
    loss = Likelihood if settings.method == "likelihood" else PseudoLikelihood
    result = _minimize(
        loss(potentials, data, settings),
        start,
        settings,
        max_iterations=settings.max_iterations,
        callback=callback,
    )
    return result.weights, [iteration.objective for iteration in result.history]


def _minimize(problem: Problem, start: np.ndarray, settings: Settings, **options: Any) -> Result:
    penalties: dict[str, Any] = {"l1": settings.l1, "l2": settings.l2}
    return minimize(problem, start, **penalties, tolerance=settings.tolerance, threads=1, **options)


def _em(
    likelihood: Likelihood, weights: np.ndarray, settings: Settings, callback: Callback | None
) -> tuple[np.ndarray, list[float]]:
    history: list[float] = []
    limit = settings.max_iterations or _DEFAULT_ITERATIONS
    for iteration in range(limit + 1):
        shown, totals = likelihood.data_term(weights)
        m_step = _minimize(
            _Completed(likelihood, totals),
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
            _log.warning("EM reached its limit of %d iterations; raise max_iterations", limit)
        else:
            weights = m_step.weights
    return weights, history


def _stochastic(
    problem: _PersistentChains, settings: Settings, callback: Callback | None
) -> tuple[np.ndarray, list[float]]:
    """The gain is held for a quarter of the run, then falls; the second half is averaged."""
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
