"""A Markov network's variables and factors, and the checks of users' values for them.

Every network takes one form: tables whose logarithms are linear in the weights.

    ln table cell c = fixed[c] + Σ_i Φ[c, i] w[i]

Inference sees only the tables, and learning gets Φᵀ counts back, so tabular, energy and log-linear
potentials, and weights shared between factors, need no code of their own.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import join_offsets
from trfkit._native.fields import Graph

UNOBSERVED = -1
# Sums of this size stay finite, and so do the samplers' single-precision fields.
LARGEST = 1e30
_MASK_REMEDY = "to mark missing values, mask them, as with numpy.ma.masked_invalid(X)"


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
    """Raise an error that names the first item marked in `bad`, if there is one."""
    if bad.any():
        at = np.unravel_index(bad.argmax(), bad.shape)
        place = f"{name}[{', '.join(map(str, at))}]" if at else name
        raise InputError(f"{place} is {array[at]}; {problem}")


def plain_name(name: Any) -> Any:
    """The name in types that survive JSON. A list, as JSON returns a tuple, becomes a tuple."""
    if isinstance(name, str):
        return str(name)
    if isinstance(name, Integral):
        return int(name)
    if isinstance(name, tuple | list):
        return tuple(map(plain_name, name))
    raise InputError(f"a name must be a string, a whole number or a tuple of them, not {name!r}")


class Variables:
    """Translates users' names and values into variables' numbers and states, both from 0."""

    def __init__(self, states: np.ndarray, names: Sequence[Any] | None = None) -> None:
        self.states = states
        self.names: Sequence[Any] = range(len(states)) if names is None else tuple(names)
        self._numbers = None if names is None else {name: v for v, name in enumerate(names)}

    def values(self, states: np.ndarray) -> np.ndarray:
        return states

    def numbers(self, variables: Any) -> np.ndarray:
        """The numbers of one variable, or of several."""
        several = isinstance(variables, Iterable) and not isinstance(variables, str)
        if not several or (isinstance(variables, tuple) and self._find(variables) is not None):
            variables = [variables]
        return np.array([self._number(variable) for variable in variables], np.int32)

    def scope(self, variables: Any) -> np.ndarray:
        scope = self.numbers(variables)
        if not 0 < len(scope) == len(set(scope.tolist())):
            raise InputError(f"{variables!r} must name at least one variable, and none twice")
        return scope

    def split(self, flat: np.ndarray) -> dict[Any, np.ndarray]:
        """Each variable's part of an array of all their states, end to end."""
        return dict(zip(self.names, np.split(flat, self.states.cumsum()[:-1]), strict=True))

    def evidence(self, evidence: Mapping[Any, int] | None) -> np.ndarray:
        row = np.full(len(self.states), UNOBSERVED, np.int32)
        if evidence is None:
            return row
        if not isinstance(evidence, Mapping):
            raise InputError(f"evidence must map variables to values, not be {evidence!r:.40}")
        columns = np.array([self._number(variable) for variable in evidence], np.intp)
        values = real_array("the evidence's values", list(evidence.values()))
        if values.shape != columns.shape:
            raise InputError("evidence must give each variable one value")
        row[columns] = self._checked(
            values, columns, lambda at: f"the evidence for {self.names[columns[at[0]]]!r}"
        )
        return row

    def rows(self, name: str, X: Any, hidden: Any = ()) -> np.ndarray:
        """`X` as rows of states. Hidden variables, which have no column, are UNOBSERVED."""
        missing = np.ma.getmask(X)
        values = real_array(name, np.ma.filled(X, 0) if missing.any() else X, _MASK_REMEDY)
        columns = np.setdiff1d(np.arange(len(self.states)), self.numbers(hidden))
        if values.ndim != 2 or not len(values) or values.shape[1] != len(columns):
            raise InputError(
                f"{name} has the shape {values.shape}; expected (rows, {len(columns)}), with at "
                "least one row and a column for each variable that is not hidden"
            )
        values = np.where(missing, self.values(np.zeros((), np.int32)), values)
        states = self._checked(values, columns, lambda at: f"{name}[{at[0]}, {at[1]}]")
        rows = np.full((len(values), len(self.states)), UNOBSERVED, np.int32)
        rows[:, columns] = np.where(missing, UNOBSERVED, states)
        return rows

    def start(self, start: Any, evidence: np.ndarray) -> np.ndarray:
        """Each chain's first row: its evidence where there is any, and otherwise `start`."""
        values = real_array("start", start)
        if values.shape not in ((), evidence.shape[1:], evidence.shape):
            raise InputError(
                f"start has the shape {values.shape}; expected one value, one row of "
                f"{evidence.shape[1]}, or {evidence.shape}"
            )
        rows = self.rows("start", np.broadcast_to(values, evidence.shape))
        return np.where(evidence == UNOBSERVED, rows, evidence)

    def _find(self, variable: Any) -> int | None:
        if self._numbers is None:
            known = isinstance(variable, Integral) and 0 <= int(variable) < len(self.states)
            return int(variable) if known else None
        try:
            return self._numbers.get(variable)
        except TypeError:  # It cannot be hashed.
            return None

    def _number(self, variable: Any) -> int:
        if (number := self._find(variable)) is None:
            raise InputError(
                f"there is no variable {variable!r}; they run from {self.names[0]!r} to "
                f"{self.names[-1]!r}"
            )
        return number

    def _checked(
        self, values: np.ndarray, columns: np.ndarray, place: Callable[[Sequence[int]], str]
    ) -> np.ndarray:
        states = self._to_states(values)
        bad = (states < 0) | (states >= self.states[columns]) | (states != np.floor(states))
        if bad.any():
            at = tuple(np.argwhere(bad)[0])
            allowed = self._range(columns[at[-1]])
            raise InputError(f"{place(at)} is {values[at]}, out of range; {allowed}")
        return states.astype(np.int32)

    def _to_states(self, values: np.ndarray) -> np.ndarray:
        return values

    def _range(self, number: int) -> str:
        return f"the states of {self.names[number]!r} run from 0 to {self.states[number] - 1}"


class Factors:
    """All factors' scopes and tables, concatenated. Φ[cells, features] = values."""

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
    """An immutable graph: each variable's number of `states`, the factors, and `size` weights."""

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

    def expect(
        self, tables: np.ndarray, row: np.ndarray, max_table: int
    ) -> tuple[float, np.ndarray]:
        """ln Z given the evidence in `row`, and each cell's probability, by elimination."""
        counts = np.zeros(self.graph.cells)
        [log_z] = self.graph.eliminate(tables, row[None], np.ones(1), counts, max_table=max_table)
        return float(log_z), counts

    def probing(self, scopes: np.ndarray) -> "Potentials":
        """The graph with a factor of 1 on each row of `scopes`, for `expect` to give marginals."""
        cells = int(self.states[scopes].prod(axis=1, dtype=np.int64).sum())
        probes = Factors(np.arange(len(scopes) + 1) * scopes.shape[1], scopes.flat, np.zeros(cells))
        return Potentials(self.states, Factors.join([self.factors, probes]), self.size)

    def interactions(self) -> np.ndarray:
        """Which weights belong to a factor over several variables."""
        wide = np.diff(self.factors.scope_offsets) > 1
        entries = wide[self._factor_of_cell[self.factors.cells]]
        return np.bincount(self.factors.features[entries], minlength=self.size) > 0

    def keeping(self, kept: np.ndarray) -> "Potentials":
        """The graph with only the weights marked in `kept`, less the factors that become 1."""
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
