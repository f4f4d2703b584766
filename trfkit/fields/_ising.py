"""The Ising model: a pairwise network of spins, with a sampler of its own."""

import math
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._estimator import State
from trfkit._io.text import Source
from trfkit._native.fields import Spins
from trfkit._plots import check_picture, plot_spins
from trfkit.fields import _sampling
from trfkit.fields._field import DiscreteField, Sampler
from trfkit.fields._graph import (
    UNOBSERVED,
    Factors,
    Potentials,
    Variables,
    finite_array,
    real_array,
    refuse,
)

MAX_SPINS = MAX_EDGES = 1 << 25
_MAX_BETA = 10**6


class SpinVariables(Variables):
    """Binary variables whose states 0 and 1 are shown to users as −1 and +1."""

    def __init__(self, count: int) -> None:
        super().__init__(np.full(count, 2, np.int32))

    def values(self, states: np.ndarray) -> np.ndarray:
        return 2 * states - 1

    def _to_states(self, values: np.ndarray) -> np.ndarray:
        return (values + 1.0) / 2

    def _range(self, number: int) -> str:
        return "a spin is -1 or 1"


@dataclass(eq=False, repr=False)
class Ising(DiscreteField):
    """Spins of ±1, with p(s) ∝ exp(−β·E(s)), where E(s) = −Σ J·s·s′ over edges − Σ h·s over spins.

    It has the queries and other arguments of `MarkovNetwork`, and up to 2²⁵ spins. Samples and
    evidence hold −1 and +1, and a marginal lists −1 first. Sampling sums in single precision, so a
    flip less likely than 6e-8 never happens.

    Args:
        shape: The number of spins, or (rows, columns), numbered row by row and drawn as a grid.
        edges: Pairs of spins' numbers. A repeated edge adds up.
        couplings: J, one for all edges or one for each. `fit` learns one each, with priors on βJ.
        fields: h, likewise for the spins.
        beta: The inverse temperature. A square lattice with J = 1 orders at about 0.4407.
    """

    _kind = "ising"
    _structural = ("shape", "edges")

    shape: int | tuple[int, int]
    edges: Any = ()
    _: KW_ONLY
    couplings: Any = 1.0
    fields: Any = 0.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        self._sides = _sides(self.shape)
        self._variables = SpinVariables(math.prod(self._sides))
        self._pairs = _pairs(self.edges, len(self.variables))
        self._learnt: np.ndarray | None = None  # J, then h.
        self._weights()  # A model is used without `fit`, so it is checked now.

    @classmethod
    def lattice(
        cls, rows: int, columns: int, *, beta: float = 1.0, periodic: bool = False, **options: Any
    ) -> "Ising":
        """A square lattice. If `periodic`, each side of three spins or more wraps around.

        Edges along the rows come first, then those down the columns.
        """
        shape = checks.integer("rows", rows, 1), checks.integer("columns", columns, 1)
        grid, edges = np.arange(math.prod(_sides(shape)), dtype=np.int32).reshape(shape), []
        for axis in (1, 0):
            pairs = np.stack([grid, np.roll(grid, -1, axis)], axis=-1)
            wraps = periodic and shape[axis] > 2
            edges.append((pairs if wraps else np.delete(pairs, -1, axis)).reshape(-1, 2))
        return cls(shape, np.vstack(edges), beta=beta, **options)

    @classmethod
    def fully_connected(cls, shape: int | tuple[int, int], **options: Any) -> "Ising":
        """An edge between every two spins, for `select_edges` to prune."""
        spins = math.prod(_sides(shape))
        checks.integer("the number of edges", math.comb(spins, 2), 0, MAX_EDGES)
        return cls(shape, np.column_stack(np.triu_indices(spins, 1)), **options)

    @property
    def couplings_(self) -> np.ndarray:
        """A copy of each edge's present J: as learnt, or else as given."""
        return self._present()[: len(self._pairs)]

    @property
    def fields_(self) -> np.ndarray:
        """A copy of each spin's present h: as learnt, or else as given."""
        return self._present()[len(self._pairs) :]

    def energy(self, X: Any) -> np.ndarray:
        """E(s) of each row. It does not depend on β."""
        rows, potentials = self._complete_rows(X, "the energy"), self._potentials
        return -potentials.graph.score(potentials.tables(self._present()), rows)

    def plot_samples(self, path: Source, betas: Sequence[float] | None = None) -> None:
        """Draw a sample at each of `betas`, or at the model's own, after 1,000 sweeps."""
        check_picture(path)
        values = real_array("betas", [self.beta] if betas is None else betas).ravel().tolist()
        checks.integer("the number of betas", len(values), 1, 64)
        models = (self._build(self.get_params() | {"beta": b}, self._state()) for b in values)
        samples = [model.sample(1, burn_in=1000).reshape(self._sides) for model in models]
        plot_spins(path, samples, [f"β = {beta:g}" for beta in values], self._pairs)

    def _present(self) -> np.ndarray:
        if self._learnt is not None:
            return self._learnt.copy()
        couplings = _one_each("couplings", self.couplings, (len(self._pairs),))
        return np.r_[couplings, _one_each("fields", self.fields, self._sides)]

    def _sampler(
        self, evidence: np.ndarray, start: np.ndarray | None, rng: np.random.Generator
    ) -> Sampler:
        from scipy.sparse import coo_matrix

        couplings, fields = np.split(self._weights(), [len(self._pairs)])
        half = coo_matrix((couplings, tuple(self._pairs.T)), (len(fields), len(fields)))
        model = Spins((half + half.T).tocsr(), fields, evidence[0] == UNOBSERVED)
        if start is None:
            start = np.where(evidence == UNOBSERVED, rng.integers(0, 2, evidence.shape), evidence)
        chains = np.ascontiguousarray(2 * start - 1, np.float32)
        streams, threads = _sampling.streams(rng, len(chains)), self.threads

        def work(part: slice, first: int, last: int) -> None:
            model.sweep(chains[part], streams[part], last - first)

        def advance(sweeps: int) -> np.ndarray:
            _sampling.advance(work, len(chains), sweeps, len(fields) + 2 * len(couplings), threads)
            return chains > 0

        return advance

    @cached_property
    def _potentials(self) -> Potentials:  # type: ignore[override]
        edges, spins = len(self._pairs), len(self.variables)
        cells = np.arange(4 * edges + 2 * spins)
        sizes = np.repeat([2, 1], [edges, spins])
        factors = Factors(
            np.r_[0, sizes.cumsum()],
            np.r_[self._pairs.ravel(), np.arange(spins)],
            np.zeros(len(cells)),
            cells,
            np.arange(edges + spins).repeat(2**sizes),
            np.r_[np.tile([1, -1, -1, 1], edges), np.tile([-1, 1], spins)],
        )
        return Potentials(self._variables.states, factors, edges + spins)

    def _require_learnable(self) -> None:
        if not self._beta():
            raise ParameterError("at `beta=0` the couplings have no effect, and cannot be learnt")

    def _beta(self) -> float:
        return checks.number("beta", self.beta, 0, _MAX_BETA)

    def _weights(self) -> np.ndarray:
        return self._beta() * self._present()

    def _set_weights(self, weights: np.ndarray) -> None:
        self._learnt = weights / self.beta

    def _pruned(self, kept: np.ndarray, weights: np.ndarray) -> "Ising":
        edges = self._pairs[kept[: len(self._pairs)]]
        couplings, fields = np.split(weights / self.beta, [len(edges)])
        changed = {"edges": edges, "couplings": couplings, "fields": fields}
        return type(self)(**self.get_params() | changed)

    def _saved_params(self) -> dict[str, Any]:
        arrays = ("edges", "couplings", "fields")
        return {name: x for name, x in super()._saved_params().items() if name not in arrays}

    def _state(self) -> State:
        arrays = {
            "edges": self._pairs,
            "couplings": finite_array("couplings", self.couplings),
            "fields": finite_array("fields", self.fields),
        }
        return {}, arrays | ({} if self._learnt is None else {"learnt": self._learnt})

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.shape = self._sides if len(self._sides) == 2 else self._sides[0]
        self.edges = self._pairs = _pairs(arrays["edges"], len(self.variables))
        self.couplings, self.fields = (
            array if array.ndim else float(array)
            for array in (arrays["couplings"], arrays["fields"])
        )
        size = len(self._present())
        if "learnt" in arrays:
            self._learnt = _one_each("learnt", arrays["learnt"], (size,))

    def _describe(self) -> dict[str, Any]:
        return {"spins": len(self.variables), "edges": len(self._pairs), "beta": float(self.beta)}


def _sides(shape: Any) -> tuple[int, ...]:
    sides = shape if isinstance(shape, tuple | list) and len(shape) == 2 else [shape]
    checked = tuple(checks.integer("shape", side, 1) for side in sides)
    checks.integer("the number of spins", math.prod(checked), 1, MAX_SPINS)
    return checked


def _pairs(edges: Any, spins: int) -> np.ndarray:
    is_listed = isinstance(edges, Collection) and not isinstance(edges, np.ndarray)
    pairs = real_array("edges", list(edges) if is_listed else edges)  # NumPy does not unpack sets.
    if pairs.shape != (0,) and pairs.shape[1:] != (2,):
        raise InputError(f"edges has the shape {pairs.shape}; expected (edges, 2)")
    pairs = pairs.reshape(-1, 2)
    bad = (pairs < 0) | (pairs >= spins) | (pairs != np.floor(pairs))
    refuse("edges", pairs, bad, f"out of range: the spins are numbered from 0 to {spins - 1}")
    refuse("edges", pairs, pairs[:, 0] == pairs[:, 1], "an edge must join two different spins")
    return pairs.astype(np.int32)


def _one_each(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array, count = finite_array(name, values), math.prod(shape)
    if array.shape not in ((), shape, (count,)):
        raise InputError(f"{name} has the shape {array.shape}; expected one number, or {shape}")
    return np.broadcast_to(array.ravel(), count).copy()
