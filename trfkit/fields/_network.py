"""The general Markov network."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._estimator import State
from trfkit._io.text import Source
from trfkit._plots import plot_graph
from trfkit.fields import _learning
from trfkit.fields._field import DiscreteField
from trfkit.fields._graph import (
    LARGEST,
    Factors,
    Potentials,
    Variables,
    finite_array,
    plain_name,
    real_array,
    refuse,
)
from trfkit.fields._learning import EXACT_METHODS, MAX_TABLE, Conjunction, UniqueRows

_CANDIDATE_SAMPLES = 20_000


@dataclass(eq=False, repr=False)
class MarkovNetwork(DiscreteField):
    """Discrete variables whose joint probability is a product of potentials, divided by its sum Z.

    States count from 0. Every query takes `evidence`, a dict from variables to states, so ln
    p(evidence) is `log_partition(evidence) - log_partition()`.

    Args:
        states: Each variable's number of states, by name; or a list, whose variables are numbered.
        hidden: The variables that have no column in data.
        method: How `fit` learns. "likelihood" and "em" are exact. "pseudo-likelihood" and
            "stochastic" (maximum likelihood with persistent chains) work on a graph of any width.
            All but "pseudo-likelihood" take missing values.
        l1: A Laplacian prior. The objective is Σ −ln p + l1·Σ|w| + l2·Σw².
        l2: A Gaussian prior. Without one, the weight of a feature that never occurs keeps falling.
        tolerance: As for `MaxEnt`.
        max_iterations: By default 2,000 for "em" and "stochastic", and no practical limit
            otherwise.
        chains: The number of chains for "stochastic".
        learning_rate: Its rate, which holds for a quarter of the run and then falls. The second
            half of the run is averaged.
        warm_start: Let `fit` begin at the present weights, not at 0.
        max_table: The most cells, of 8 bytes, that a table of exact inference may have. Messages
            may take 2²⁷ cells in all, or eight times this. A larger query is refused before any
            work.
    """

    _kind = "markov-network"
    _structural = ("states",)

    states: Mapping[Any, int] | Sequence[int]
    _: KW_ONLY
    hidden: Any = ()

    def __post_init__(self) -> None:
        self._variables = _declare(self.states)
        self._numbers: dict[Any, int] = {}  # Of the weights.
        self._values: list[float] = []
        # Factors are joined when first used, so that adding n of them takes time linear in n.
        self._parts = [Factors()]

    @classmethod
    def fully_connected(
        cls, states: Mapping[Any, int] | Sequence[int], **options: Any
    ) -> "MarkovNetwork":
        """A weight, such as "a=0 & b=1", for each state of each variable and each pair of them."""
        network = cls(states, **options)
        counts = network._variables.states
        for order in (1, 2):
            for scope in combinations(range(len(counts)), order):
                cells = np.ndindex(*counts[list(scope)])
                network._add_conjunctions([tuple(zip(scope, c, strict=True)) for c in cells])
        return network

    def add_table(self, scope: Any, table: Any) -> "MarkovNetwork":
        """Multiply by a fixed table, with an axis for each variable of `scope`. Zeros may occur."""
        numbers = self._variables.scope(scope)
        values = self._table("table", numbers, real_array("table", table))
        refuse("table", values, (values < 0) | np.isinf(values), "it must be finite and at least 0")
        with np.errstate(divide="ignore"):
            return self._add(numbers, np.log(values))

    def add_energy(self, scope: Any, energy: Any) -> "MarkovNetwork":
        """Multiply by exp(−energy), a fixed table. An infinite energy is impossible."""
        numbers = self._variables.scope(scope)
        values = self._table("energy", numbers, real_array("energy", energy))
        bad = (abs(values) > LARGEST) & (values != np.inf)
        refuse("energy", values, bad, f"it must lie within ±{LARGEST:g}, or be +inf")
        return self._add(numbers, -values)

    def add_features(self, scope: Any, features: Mapping[Any, Any]) -> "MarkovNetwork":
        """Multiply by exp Σ weight × feature, where `features` maps a weight's name to a table.

        Factors that use one name share its weight. A new weight is 0.
        """
        numbers = self._variables.scope(scope)
        if not isinstance(features, Mapping) or not features:
            raise InputError("features must map at least one weight's name to a table")
        names = [plain_name(name) for name in features]
        places = {f"features[{name!r}]": table for name, table in features.items()}
        given = [self._table(at, numbers, finite_array(at, table)) for at, table in places.items()]
        tables = np.stack(given).reshape(len(names), -1)
        rows, cells = tables.nonzero()
        weights = self._weight_numbers(names)[rows]
        return self._add(numbers, np.zeros(tables.shape[1]), cells, weights, tables[rows, cells])

    def set_weights(self, weights: Mapping[Any, float]) -> "MarkovNetwork":
        """Change some weights, by name."""
        if not isinstance(weights, Mapping):
            raise InputError("weights must map names to numbers")
        values = list(self._values)
        for name, value in weights.items():
            if name not in self._numbers:
                raise InputError(f"there is no weight {name!r}; add_features makes weights")
            values[self._numbers[name]] = checks.number(f"{name!r}", value, -LARGEST, LARGEST)
        self._values = values
        return self

    @property
    def weights_(self) -> dict[Any, float]:
        """A copy of the present weights, by name."""
        return dict(zip(self._numbers, self._values, strict=True))

    @property
    def edges(self) -> list[tuple[Any, Any]]:
        """The pairs of variables that share a factor."""
        return [(self.variables[a], self.variables[b]) for a, b in self._pairs()]

    def induce_features(
        self,
        X: Any,
        count: int,
        *,
        max_order: int = 3,
        min_gain: float = 1e-3,
        callback: Callback | None = None,
    ) -> dict[str, float]:
        """Add up to `count` conjunctions, such as "a=0 & b=1", greedily, and give their gains.

        Candidates, of up to `max_order` variables, are scored by what they would add to the mean
        log-likelihood while the earlier weights are held. Then all weights are refitted. It stops
        when no gain reaches `min_gain`.

        A candidate with the frequency p in the data and q in the model adds p·ln(p / q) + (1 −
        p)·ln((1 − p) / (1 − q)). `X` must have no missing values.
        """
        count, min_gain = checks.integer("count", count), checks.number("min_gain", min_gain)
        max_order = checks.integer("max_order", max_order, 1)
        rows = self._complete_rows(X, "induce_features")
        data, states, added = UniqueRows(rows), self._variables.states, dict[str, float]()
        learner = copy.copy(self)  # So that an error or Ctrl-C leaves this network whole.
        if learner._values:
            learner._fit(data, True, None)
        active = learner._conjunctions()
        while len(added) < count:
            expected = learner._frequencies()
            gain, best = _learning.best_conjunction(rows, states, active, max_order, expected)
            if not best or gain < min_gain:
                break
            active.append(best)
            learner._add_conjunctions([best])
            learner._fit(data, True, None)
            added[self._spell(best)] = gain
            report(callback, "induce", len(added), count, gain=gain)
        vars(self).update(vars(learner))
        return added

    def plot(self, path: Source) -> None:
        """Draw the graph, with the variables on a circle."""
        plot_graph(path, [str(name) for name in self.variables], self._pairs())

    def __sklearn_clone__(self) -> "MarkovNetwork":
        """A copy with the factors, which the constructor's arguments alone would lose."""
        return copy.copy(self)

    def _pairs(self) -> np.ndarray:
        pairs = np.column_stack(self._potentials.adjacency.sorted_indices().nonzero())
        return pairs[pairs[:, 0] < pairs[:, 1]]

    def _table(self, name: str, scope: np.ndarray, values: np.ndarray) -> np.ndarray:
        if values.shape != (shape := tuple(self._variables.states[scope].tolist())):
            raise InputError(
                f"{name} has the shape {values.shape}; expected {shape}, an axis for each of "
                f"{[self.variables[v] for v in scope]}"
            )
        return values.astype(np.float64)

    def _weight_numbers(self, names: Sequence[Any]) -> np.ndarray:
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in names]
        self._values += [0.0] * (len(self._numbers) - len(self._values))
        return np.array(numbers)

    def _add(self, scope: np.ndarray, fixed: np.ndarray, *entries: np.ndarray) -> "MarkovNetwork":
        self._parts.append(Factors([0, len(scope)], scope, fixed.ravel(), *entries))
        vars(self).pop("_potentials", None)
        return self

    def _spell(self, conjunction: Conjunction) -> str:
        return " & ".join(f"{self.variables[v]}={state}" for v, state in conjunction)

    def _add_conjunctions(self, conjunctions: Sequence[Conjunction]) -> None:
        """Add one factor, with a weight for each conjunction. All have the same variables."""
        scopes, states = np.array(conjunctions).transpose(2, 1, 0)
        shape = self._variables.states[scopes[:, 0]]
        cells = np.ravel_multi_index(tuple(states), tuple(shape))
        weights = self._weight_numbers([self._spell(c) for c in conjunctions])
        self._add(scopes[:, 0], np.zeros(shape.prod()), cells, weights, np.ones(len(cells)))

    def _conjunctions(self) -> list[Conjunction]:
        """The conjunctions that have weights. Such a weight marks one cell, and is named for it."""
        potentials = self._potentials
        f, starts, names = potentials.factors, potentials.graph.table_offsets(), list(self._numbers)
        found = []
        for cell, weight in zip(f.cells, f.features, strict=True):
            factor = starts.searchsorted(cell, "right") - 1
            scope = f.scopes[f.scope_offsets[factor] : f.scope_offsets[factor + 1]]
            states = np.unravel_index(cell - starts[factor], potentials.states[scope])
            conjunction = tuple(zip(scope.tolist(), map(int, states), strict=True))
            if names[weight] == self._spell(conjunction):
                found.append(conjunction)
        return found

    def _frequencies(self) -> Callable[[Conjunction], np.ndarray]:
        """`_learning.frequencies` under the model: exact if `method` is, or else from samples."""
        states, settings = self._variables.states, self._checked()
        if settings.method not in EXACT_METHODS:
            samples = self.sample(_CANDIDATE_SAMPLES, thin=2)
            floor = 0.5 / len(samples)  # What no sample shows is rare, not impossible.
            return lambda parent: _learning.frequencies(samples, states, parent).clip(floor)
        probed = self._potentials.probing(np.arange(len(states))[:, None])
        tables, log_z = probed.tables(self._weights()), self.log_partition()

        def exactly(parent: Conjunction) -> np.ndarray:
            row = probed.unobserved()
            for v, state in parent:
                row[v] = state
            given, counts = probed.expect(tables, row, settings.max_table)
            return (np.exp(given - log_z) * counts[-states.sum() :]).clip(0, 1)

        return exactly

    def _rows(self, X: Any, name: str = "X") -> np.ndarray:
        return self._variables.rows(name, X, self.hidden)

    def _require_learnable(self) -> None:
        if not self._values:
            raise InputError("this network has no weights to learn; add_features makes them")

    @cached_property
    def _potentials(self) -> Potentials:  # type: ignore[override]
        self._parts = [factors := Factors.join(self._parts)]
        return Potentials(self._variables.states, factors, len(self._values))

    def _weights(self) -> np.ndarray:
        return np.array(self._values, np.float64)

    def _set_weights(self, weights: np.ndarray) -> None:
        self._values = weights.tolist()

    def _pruned(self, kept: np.ndarray, weights: np.ndarray) -> "MarkovNetwork":
        network = type(self)(**self.get_params())
        names = [name for name, keep in zip(self._numbers, kept, strict=True) if keep]
        network._take(self._potentials.keeping(kept).factors, names, weights)
        return network

    def _take(self, factors: Factors, names: Sequence[Any], weights: np.ndarray) -> None:
        self._potentials = Potentials(self._variables.states, factors, len(names))
        self._potentials.check()
        self._parts = [factors]
        self._numbers = {plain_name(name): number for number, name in enumerate(names)}
        if not weights.shape == (len(names),) == (len(self._numbers),):
            raise InputError("its weights do not fit their names")
        self._set_weights(finite_array("weights", weights))

    def _saved_params(self) -> dict[str, Any]:
        # JSON's keys are strings, so the names are kept in the state.
        hidden = [self.variables[v] for v in self._variables.numbers(self.hidden)]
        return super()._saved_params() | {"states": self._variables.states, "hidden": hidden}

    def _state(self) -> State:
        names = list(self.variables) if isinstance(self.states, Mapping) else None
        arrays = vars(self._potentials.factors) | {"weights": self._weights()}
        return {"variables": names, "weights": list(self._numbers)}, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        if meta["variables"] is not None and not isinstance(self.states, Mapping):
            self.states = dict(zip(map(plain_name, meta["variables"]), self.states, strict=True))
            self.hidden = list(map(plain_name, self.hidden))
            self._variables = _declare(self.states)
        factors = Factors(*(arrays[name] for name in vars(Factors())))
        self._take(factors, meta["weights"], arrays["weights"])

    def _describe(self) -> dict[str, Any]:
        factors = len(self._potentials.factors.scope_offsets) - 1
        return {"variables": len(self.variables), "factors": factors, "weights": len(self._values)}


def _declare(states: Any) -> Variables:
    if not isinstance(states, Mapping | Sequence | np.ndarray) or not len(states):
        raise ParameterError(
            f"states must give each variable's number of states, such as {{'a': 2, 'b': 3}} or "
            f"[2, 3], not {states!r:.40}"
        )
    named = isinstance(states, Mapping)
    items = states.items() if isinstance(states, Mapping) else enumerate(states)
    counts = [checks.integer(f"states[{name!r}]", count, 1, MAX_TABLE) for name, count in items]
    return Variables(np.array(counts, np.int32), list(map(plain_name, states)) if named else None)
