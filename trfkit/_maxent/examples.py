"""Examples as users give them, checked and turned into arrays."""

import math
import sys
from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import Rows
from trfkit._metrics.plausibility import label_doubts
from trfkit._native.maxent import Targets


class Examples(NamedTuple):
    """Example i has the rows from `starts[i]` to `starts[i + 1]`: one, or one for each outcome."""

    name: str
    rows: Rows
    starts: np.ndarray
    labels: list[str] | None = None  # A file brings its own.

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def answers(self, y: Any) -> list[Any]:
        """What was observed for each example."""
        if self.size == 0:
            raise InputError(f"{self.name} has no examples; give at least one")
        if self.labels is None and y is None:
            raise InputError(f"{self.name} requires y to be passed, but the target y is None")
        if self.labels is None:
            return self._one_each(y, "y")
        if y is not None:
            raise InputError(f"{self.name} holds its own labels; leave y out")
        return self.labels

    def weights(self, sample_weight: Any) -> np.ndarray:
        if sample_weight is None:
            return np.ones(self.size)
        return _amounts(self._one_each(sample_weight, "sample_weight"), "sample_weight")

    def _one_each(self, items: Any, name: str) -> list[Any]:
        if hasattr(items, "__array__") and not isinstance(items, Iterable):
            items = np.asarray(items)
        if isinstance(items, str | bytes | dict) or not isinstance(items, Iterable):
            raise InputError(f"{name} must have an item for each example, not be {items!r:.40}")
        listed = items.tolist() if isinstance(items, np.ndarray) else list(items)
        if len(listed) != self.size:
            raise InputError(
                f"{self.name} has {self.size} examples but {name} has {len(listed)}; "
                f"expected the shape ({self.size},)"
            )
        return listed


def plain_labels(labels: list[Any]) -> list[Any]:
    """The labels as the strings or finite numbers that a model file can hold."""
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    kind = str if isinstance(plain[0], str) else (int, float)
    for index, label in enumerate(plain):
        if not isinstance(label, kind) or (isinstance(label, float) and not math.isfinite(label)):
            raise InputError(
                f"y[{index}] is {label!r:.40}; expected one label for each example, all strings or "
                "all finite numbers"
            )
    return plain


def one_column(y: Any) -> Any:
    """The labels of a frame or an array that has one column."""
    if getattr(y, "shape", ())[1:] != (1,) or hasattr(y, "tocsr"):
        return y
    if checks := sys.modules.get("sklearn.utils"):  # Its users expect its warning.
        return checks.column_or_1d(y, warn=True)
    return np.asarray(y)[:, 0]


def label_targets(examples: Examples, y: Any, sample_weight: Any) -> tuple[Targets, list[Any]]:
    """A classifier's targets, and its labels in sorted order."""
    labels = plain_labels(examples.answers(one_column(y)))
    if any(isinstance(label, float) and label % 1 for label in labels):
        for doubt in label_doubts(Counter(labels), None):
            if doubt.kind == "many":
                raise InputError(f"y is continuous: {doubt.problem}; group them into classes")
    numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    gold = np.array([numbers[label] for label in labels], np.int32)
    targets = Targets(examples.starts, gold, examples.weights(sample_weight), len(numbers))
    return targets, list(numbers)


def outcome_targets(examples: Examples, y: Any, sample_weight: Any) -> Targets:
    """The general form's: for each example, its outcome's position or a count for each outcome."""
    sizes = np.diff(examples.starts)
    counts = np.zeros(examples.starts[-1])
    for index, answer in enumerate(examples.answers(y)):
        start, size = examples.starts[index], sizes[index]
        if isinstance(answer, Integral) and 0 <= int(answer) < size:
            counts[start + answer] = 1
        elif isinstance(answer, list | tuple | np.ndarray) and len(answer) == size:
            counts[start : start + size] = _amounts(list(answer), f"y[{index}]", may_be_zero=True)
        else:
            raise InputError(
                f"y[{index}] is {answer!r:.40}; expected a position from 0 to {size - 1}, "
                f"or {size} counts"
            )
    counts *= np.repeat(examples.weights(sample_weight), sizes)
    if not counts.any():
        raise InputError("y observes no outcome; give a count above 0")
    return Targets(examples.starts, np.zeros(len(counts), np.int32), counts, 1)


def _amounts(values: list[Any], name: str, *, may_be_zero: bool = False) -> np.ndarray:
    for index, value in enumerate(values):
        if not (isinstance(value, int | float | np.number | np.bool_) and 0 <= value < math.inf):
            raise InputError(f"{name}[{index}] is {value!r:.40}; give a finite number, at least 0")
    if not (may_be_zero or any(values)):
        raise InputError(f"{name} is all zeros; give some example a weight")
    return np.array(values, np.float64)
