"""From users' names and values to the kernels' numbers and states, with every check on the way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit.fields._potentials import UNOBSERVED, real_array

_MASK_REMEDY = "to mark missing values, mask them, as with numpy.ma.masked_invalid(X)"


def plain_name(name: Any) -> Any:
    """A name as JSON can hold it and give it back. JSON's lists were tuples."""
    if isinstance(name, str):
        return str(name)
    if isinstance(name, Integral):
        return int(name)
    if isinstance(name, tuple | list):
        return tuple(map(plain_name, name))
    raise InputError(f"a name must be a string, a whole number or a tuple of them, not {name!r}")


class Variables:
    """Variables whose values are their states, from 0. Without names they are numbered."""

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
        """States for every variable, from columns for those that are not hidden."""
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
        """Where chains begin, overruled by their rows of evidence."""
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


class SpinVariables(Variables):
    """States 0 and 1 are the values −1 and +1."""

    def __init__(self, count: int) -> None:
        super().__init__(np.full(count, 2, np.int32))

    def values(self, states: np.ndarray) -> np.ndarray:
        return 2 * states - 1

    def _to_states(self, values: np.ndarray) -> np.ndarray:
        return (values + 1.0) / 2

    def _range(self, number: int) -> str:
        return "a spin is -1 or 1"
