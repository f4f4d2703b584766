"""The one form that every Markov network takes: tables whose logarithms are linear in weights.

    ln table cell c = fixed[c] + Σ_i Φ[c, i] w[i]

Inference sees only the tables, and learning gets Φᵀ counts back, so tabular, energy and log-linear
potentials, and weights shared between factors, need no code of their own.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import join_offsets
from trfkit._native.fields import Graph

UNOBSERVED = -1
# Sums of this size stay finite, and so do the samplers' single-precision fields.
LARGEST = 1e30


def real_array(name: str, values: Any, nan_remedy: str = "give a number") -> np.ndarray:
    """`values` as an array of real numbers, none of them NaN."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            array = np.asarray(array.tolist(), np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, in rows of equal length") from None
    if array.dtype.kind == "f":
        refuse(name, array, np.isnan(array), f"NaN is not allowed: {nan_remedy}")
    return array


def finite_array(name: str, values: Any) -> np.ndarray:
    array = real_array(name, values).astype(np.float64)
    refuse(name, array, abs(array) > LARGEST, f"it must lie within ±{LARGEST:g}")
    return array


def refuse(name: str, array: np.ndarray, bad: np.ndarray, problem: str) -> None:
    """Name the first bad item, if there is one."""
    if bad.any():
        at = np.unravel_index(bad.argmax(), bad.shape)
        place = f"{name}[{', '.join(map(str, at))}]" if at else name
        raise InputError(f"{place} is {array[at]}; {problem}")


class Factors:
    """Scopes and tables, end to end. Φ is the sparse matrix of `cells`, `features` and `values`."""

    def __init__(
        self,
        scope_offsets: Any = (0,),
        scopes: Any = (),
        fixed: Any = (),
        cells: Any = (),
        features: Any = (),
        values: Any = (),
    ) -> None:
        self.scope_offsets = np.asarray(scope_offsets, np.int64)
        self.scopes = np.asarray(scopes, np.int32)
        self.fixed = np.asarray(fixed, np.float64)
        self.cells = np.asarray(cells, np.int64)
        self.features = np.asarray(features, np.int64)
        self.values = np.asarray(values, np.float64)

    @classmethod
    def join(cls, parts: Sequence["Factors"]) -> "Factors":
        starts = np.cumsum([0, *(len(part.fixed) for part in parts)])
        return cls(
            join_offsets([part.scope_offsets for part in parts]),
            np.concatenate([part.scopes for part in parts]),
            np.concatenate([part.fixed for part in parts]),
            np.concatenate([part.cells + at for part, at in zip(parts, starts, strict=False)]),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.values for part in parts]),
        )


class Potentials:
    """Factors over variables with `states`, and `size` weights. It never changes."""

    def __init__(self, states: np.ndarray, factors: Factors, size: int) -> None:
        self.states, self.factors, self.size = states, factors, size
        self.graph = Graph(states, factors.scope_offsets, factors.scopes)

    def check(self) -> None:
        """Refuse arrays from a file that do not fit together."""
        f = self.factors
        if not (
            f.fixed.shape == (self.graph.cells,)
            and f.cells.shape == f.features.shape == f.values.shape == (f.values.size,)
            and ((f.cells >= 0) & (f.cells < self.graph.cells)).all()
            and ((f.features >= 0) & (f.features < self.size)).all()
            and (f.fixed < np.inf).all()
            and np.isfinite(f.values).all()
        ):
            raise InputError("the factors do not fit their tables")

    def tables(self, weights: np.ndarray) -> np.ndarray:
        f = self.factors
        return f.fixed + np.bincount(f.cells, f.values * weights[f.features], len(f.fixed))

    def totals(self, counts: np.ndarray) -> np.ndarray:
        """Each feature's sum over cells that occur `counts` times."""
        f = self.factors
        return np.bincount(f.features, f.values * counts[f.cells], self.size).astype(np.float64)

    def scales(self) -> np.ndarray:
        """Each feature's largest magnitude, or 1 for one that is always 0."""
        largest = np.zeros(self.size)
        np.maximum.at(largest, self.factors.features, abs(self.factors.values))
        return np.where(largest > 0, largest, 1.0)

    def unobserved(self) -> np.ndarray:
        return np.full(len(self.states), UNOBSERVED, np.int32)

    def probing(self, *scopes: np.ndarray) -> "Potentials":
        """With more factors that change nothing, so that their cells' counts are marginals.

        Each of `scopes` is a matrix with a row for each new factor.
        """
        parts = [self.factors]
        for matrix in scopes:
            cells = int(self.states[matrix].prod(axis=1, dtype=np.int64).sum())
            offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
            parts.append(Factors(offsets, matrix.ravel(), np.zeros(cells)))
        return Potentials(self.states, Factors.join(parts), self.size)

    def interactions(self) -> np.ndarray:
        """Which weights belong to a factor over several variables."""
        wide = np.diff(self.factors.scope_offsets) > 1
        entries = wide[self._factor_of_cell[self.factors.cells]]
        return np.bincount(self.factors.features[entries], minlength=self.size) > 0

    def keeping(self, kept: np.ndarray) -> "Potentials":
        """Only the weights marked in `kept`, and the factors that then still do something."""
        f = self.factors
        entries, sizes = kept[f.features], np.diff(f.scope_offsets)
        used = np.zeros(len(sizes), bool)
        used[self._factor_of_cell[f.cells[entries]]] = True
        used[self._factor_of_cell[f.fixed != 0]] = True
        cells = used[self._factor_of_cell]
        factors = Factors(
            np.r_[0, sizes[used].cumsum()],
            f.scopes[used.repeat(sizes)],
            f.fixed[cells],
            (cells.cumsum() - 1)[f.cells[entries]],
            (kept.cumsum() - 1)[f.features[entries]],
            f.values[entries],
        )
        return Potentials(self.states, factors, int(kept.sum()))

    @cached_property
    def adjacency(self) -> Any:
        """A sparse matrix that is not 0 where two variables share a factor."""
        from scipy.sparse import csr_matrix

        f = self.factors
        shape = len(f.scope_offsets) - 1, len(self.states)
        members = csr_matrix((np.ones(len(f.scopes)), f.scopes, f.scope_offsets), shape, copy=True)
        return (members.T @ members).tocsr()

    @cached_property
    def _factor_of_cell(self) -> np.ndarray:
        sizes = np.diff(self.graph.table_offsets())
        return np.arange(len(sizes)).repeat(sizes)
