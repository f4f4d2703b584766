"""What `MarkovNetwork` and `Ising` share: queries, sampling and fitting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._estimator import Estimator
from trfkit.fields import _learning, _sampling
from trfkit.fields._graph import UNOBSERVED, Potentials, Variables
from trfkit.fields._sampling import Estimate, GibbsChains, generator, impossible, nothing_found

Self = TypeVar("Self", bound="DiscreteField")
Evidence = Mapping[Any, int] | None
Sampler = Callable[[int], np.ndarray]
"""Moves its chains by a number of sweeps, and returns their states."""


class MeanField(NamedTuple):
    """The result of `mean_field`.

    Attributes:
        marginals: Each variable's approximate distribution.
        bound: The lower bound on ln Z that they give.
        history: The bound after each sweep.
    """

    marginals: dict[Any, np.ndarray]
    bound: float
    history: list[float]


class Selection(NamedTuple):
    """The result of `select_edges`.

    Attributes:
        model: The chosen model.
        l1: The strength that pruned it.
        scores: Each strength's held-out score.
    """

    model: Any
    l1: float
    scores: dict[float, float]


class DiscreteField(_learning.FitOptions, Estimator):
    """A distribution over discrete variables. A subclass supplies the factors and the weights."""

    _structural: ClassVar[tuple[str, ...]]
    """The constructor's arguments that cannot be changed afterwards."""
    _variables: Variables
    _potentials: Potentials

    @property
    def variables(self) -> Sequence[Any]:
        """The variables, in the order of the columns of samples."""
        return self._variables.names

    def set_params(self: Self, **params: Any) -> Self:
        for name in self._structural:
            if name in params and params[name] is not getattr(self, name):
                raise ParameterError(f"{name} cannot be changed; make a new {type(self).__name__}")
        return super().set_params(**params)

    def independent(self, first: Any, second: Any, *, given: Any = ()) -> bool:
        """Whether `given` separates the two in the graph. Each is a variable, or several.

        If so they are independent given it, whatever the potentials.
        """
        from scipy.sparse.csgraph import connected_components

        adjacency = self._potentials.adjacency
        free = np.setdiff1d(np.arange(adjacency.shape[0]), self._variables.numbers(given))
        numbers = self._variables.numbers
        component = np.full(adjacency.shape[0], -1)
        if len(free):
            component[free] = connected_components(adjacency[free][:, free], directed=False)[1]
        shared = np.intersect1d(component[numbers(first)], component[numbers(second)])
        return bool((shared < 0).all())

    def log_partition(self, evidence: Evidence = None) -> float:
        """ln Z, exactly, summed over the assignments that agree with the evidence."""
        row, graph = self._variables.evidence(evidence), self._potentials.graph
        [log_z] = graph.eliminate(self._tables(), row[None], max_table=self._checked().max_table)
        if log_z == -np.inf:
            raise impossible(row)
        return float(log_z)

    def marginals(self, evidence: Evidence = None) -> dict[Any, np.ndarray]:
        """Every variable's exact distribution, given the evidence."""
        each = np.arange(len(self.variables))[:, None]
        return self._variables.split(self._probe(each, evidence))

    def marginal(self, variables: Any, evidence: Evidence = None) -> np.ndarray:
        """The exact joint distribution of some variables, with an axis for each."""
        scope = self._variables.scope(variables)
        shape = self._potentials.states[scope]
        if shape.prod(dtype=np.float64) > (limit := self._checked().max_table):
            raise InputError(f"this marginal is too large: over `max_table={limit}` cells")
        return self._probe(scope[None], evidence).reshape(shape)

    def most_probable(self, evidence: Evidence = None) -> dict[Any, int]:
        """An assignment of highest probability, exactly, among those that fit the evidence."""
        [row] = self._variables.values(self._complete(self._variables.evidence(evidence), 1, None))
        return dict(zip(self.variables, row.tolist(), strict=True))

    def mean_field(self, evidence: Evidence = None, *, seed: int | None = None) -> MeanField:
        """Fit independent beliefs, until a sweep no longer moves them, or for 1,000 sweeps.

        They start near uniform, and another seed may find another local optimum.
        """
        row = self._variables.evidence(evidence)
        potentials, tables, states = self._potentials, self._tables(), self._variables.states
        chains = GibbsChains(potentials, row[None], generator(seed, self.seed), 1)
        chains.avoid_zeros(tables)
        beliefs = _learning.frequencies(chains.rows, states, ())
        if np.isfinite(tables).all():  # Otherwise spread beliefs would meet a zero, and F = −∞.
            free = (row == UNOBSERVED).repeat(states)
            beliefs = np.where(free, 0.1 * beliefs + 0.9 / states.repeat(states), beliefs)
        history = []
        for _ in range(1000):
            before = beliefs.copy()
            history.append(potentials.graph.mean_field(tables, row, beliefs))
            if abs(beliefs - before).max() <= 1e-8:
                break
        return MeanField(self._variables.split(beliefs), history[-1], history)

    def sample(
        self,
        count: int,
        evidence: Evidence = None,
        *,
        method: str = "gibbs",
        chains: int = 100,
        burn_in: int = 500,
        thin: int = 10,
        start: Any = None,
        seed: int | None = None,
    ) -> np.ndarray:
        """Draw `count` rows, with a column for each variable.

        "exact" draws are independent. With "gibbs", row i comes from chain i mod `chains`, which
        makes `burn_in` sweeps and then `thin` before each of its rows. Chains begin at random, or
        at `start`: a value, a row, or a row for each chain.

        Strong potentials make a chain slow to leave a mode, and zeros can make that impossible.
        Near an Ising model's critical β, raise `burn_in` and `thin`; above it, give `start=1`.
        """
        count = checks.integer("count", count, 1)
        row, rng = self._variables.evidence(evidence), generator(seed, self.seed)
        if checks.choice("method", method, ("gibbs", "exact")) == "exact":
            stream = int(_sampling.streams(rng, 1)[0])
            return self._variables.values(self._complete(row, count, stream))
        chains = min(count, checks.integer("chains", chains, 1))
        burn_in, thin = checks.integer("burn_in", burn_in), checks.integer("thin", thin, 1)
        rows = np.tile(row, (chains, 1))
        start = None if start is None else self._variables.start(start, rows)
        advance = self._sampler(rows, start, rng)
        advance(burn_in)
        samples = np.empty((count, len(row)), np.int32)
        for at in range(0, count, chains):
            samples[at : at + chains] = advance(thin)[: count - at]
        return self._variables.values(samples)

    def estimate_log_partition(
        self,
        evidence: Evidence = None,
        *,
        chains: int = 100,
        steps: int = 1000,
        seed: int | None = None,
    ) -> Estimate:
        """ln Z by annealed importance sampling, in `steps` sweeps from the uniform distribution."""
        row, tables = self._variables.evidence(evidence), self._tables()
        rows = np.tile(row, (checks.integer("chains", chains, 2), 1))
        particles = GibbsChains(self._potentials, rows, generator(seed, self.seed), self.threads)
        log_weights = particles.anneal(tables, checks.integer("steps", steps, 1))
        if np.isneginf(log_weights).all():
            raise nothing_found()
        return _sampling.summarise(log_weights)

    def score_samples(self, X: Any, *, log_z: float | None = None) -> np.ndarray:
        """ln p of each row's observed values. `log_z` may be an estimate, for a wide graph."""
        rows, tables, graph = self._rows(X), self._tables(), self._potentials.graph
        log_z = self.log_partition() if log_z is None else checks.number("log_z", log_z, -np.inf)
        return graph.eliminate(tables, rows, max_table=self._checked().max_table) - log_z

    def score(self, X: Any, y: None = None) -> float:
        """The exact mean log-likelihood."""
        return float(self.score_samples(X).mean())

    def pseudo_score(self, X: Any, y: None = None) -> float:
        """The mean over rows of Σ_v ln p(x_v | the rest), which needs no ln Z."""
        rows = self._complete_rows(X, "pseudo-likelihood")
        return float(self._potentials.graph.pseudo_likelihood(self._tables(), rows).mean())

    def fit(self: Self, X: Any, y: None = None, *, callback: Callback | None = None) -> Self:
        """Learn the weights from rows of values. Masked values are missing.

        `history_` gets the objective at each iteration, except by the stochastic method.

        Mask NaN with `np.ma.masked_invalid`. With missing values or hidden variables the loss is
        not convex, so compare several values of `seed` by `score`.
        """
        self._fit(_learning.UniqueRows(self._rows(X)), self.warm_start, callback)
        return self

    def select_edges(
        self,
        X: Any,
        held_out: Any,
        *,
        strengths: Iterable[float] | None = None,
        threshold: float | None = None,
        callback: Callback | None = None,
    ) -> Selection:
        """Prune a copy of this model by L1, with the strength chosen on `held_out`.

        What each strength keeps is refitted without L1, and weights that then fall below
        `threshold` go too; by default it is 4 / √rows, a few times a weight's sampling error.
        The score is the likelihood if `method` is exact, and otherwise the pseudo-likelihood. The
        sparsest model within a standard error of the best is chosen. By default, strengths fall
        until the score stops rising.
        """
        chosen = None if strengths is None else [checks.number("l1", l1) for l1 in strengths]
        if chosen == []:
            raise ParameterError("strengths is empty; give at least one, or None")
        self._require_learnable()
        data = _learning.UniqueRows(self._rows(X))
        floor = 4 / data.size**0.5 if threshold is None else checks.number("threshold", threshold)
        rows, settings = self._rows(held_out, "held_out"), self._checked()
        path = _learning.l1_path(self._potentials, data, rows, settings, chosen, floor, callback)
        best, scores = _learning.sparsest_good(path), {point.l1: point.score for point in path}
        return Selection(self._pruned(best.kept, best.weights), best.l1, scores)

    def _fit(self, data: _learning.UniqueRows, warm: bool, callback: Callback | None) -> None:
        self._require_learnable()
        potentials = self._potentials
        start = self._weights() if warm else np.zeros(potentials.size)
        weights, objectives = _learning.learn(potentials, data, start, self._checked(), callback)
        self._set_weights(weights)
        self.history_ = [{"number": n, "objective": value} for n, value in enumerate(objectives)]

    def _tables(self) -> np.ndarray:
        return self._potentials.tables(self._weights())

    def _probe(self, scopes: np.ndarray, evidence: Evidence) -> np.ndarray:
        """The marginals of each row of `scopes`, concatenated."""
        probed, row = self._potentials.probing(scopes), self._variables.evidence(evidence)
        log_z, cells = probed.expect(probed.tables(self._weights()), row, self._checked().max_table)
        if log_z == -np.inf:
            raise impossible(row)
        return cells[self._potentials.graph.cells :]

    def _complete(self, row: np.ndarray, count: int, stream: int | None) -> np.ndarray:
        graph, limit = self._potentials.graph, self._checked().max_table
        if (rows := graph.complete(self._tables(), row, count, stream, max_table=limit)) is None:
            raise impossible(row)
        return rows

    def _sampler(
        self, evidence: np.ndarray, start: np.ndarray | None, rng: np.random.Generator
    ) -> Sampler:
        potentials, tables = self._potentials, self._tables()
        chains = GibbsChains(potentials, evidence, rng, self.threads)
        if start is None:
            chains.avoid_zeros(tables)
        elif np.isneginf(potentials.graph.score(tables, start)).any():
            raise InputError("start is impossible: with the evidence, it has probability 0")
        else:
            chains.rows[:] = start

        def advance(sweeps: int) -> np.ndarray:
            chains.sweep(tables, sweeps)
            return chains.rows

        return advance

    def _rows(self, X: Any, name: str = "X") -> np.ndarray:
        return self._variables.rows(name, X)

    def _complete_rows(self, X: Any, use: str) -> np.ndarray:
        if ((rows := self._rows(X)) == UNOBSERVED).any():
            raise InputError(f"{use} needs every value, and X has missing ones")
        return rows

    def _is_fitted(self) -> bool:
        return True

    def _require_learnable(self) -> None:
        raise NotImplementedError

    def _weights(self) -> np.ndarray:
        raise NotImplementedError

    def _set_weights(self, weights: np.ndarray) -> None:
        raise NotImplementedError

    def _pruned(self: Self, kept: np.ndarray, weights: np.ndarray) -> Self:
        raise NotImplementedError
