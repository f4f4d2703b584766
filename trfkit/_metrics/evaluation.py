"""How predicted labels compare with the right ones: by token, by sequence and by span."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trfkit._io.text import Source
from trfkit._metrics.spans import Scheme
from trfkit._plots.confusion import plot_confusion
from trfkit._public import public


@public
class Scores(NamedTuple):
    precision: float
    recall: float
    f1: float
    support: int
    """How many there are in the right labels."""

    @classmethod
    def _of(cls, correct: int, predicted: int, support: int) -> "Scores":
        f1 = _ratio(2 * correct, predicted + support)
        return cls(_ratio(correct, predicted), _ratio(correct, support), f1, int(support))


@public
@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Rates are fractions. Precision, recall and F1 are over spans, and None if labels mark none.

    `confusion[i, j]` counts the tokens of `labels[i]` that were given `labels[j]`.
    """

    tokens: int
    accuracy: float
    sequences: int
    sequence_accuracy: float
    precision: float | None
    recall: float | None
    f1: float | None
    by_span_type: dict[str, Scores] = field(repr=False)
    by_label: dict[Any, Scores] = field(repr=False)
    labels: list[Any] = field(repr=False)
    confusion: np.ndarray = field(repr=False, compare=False)

    def plot_confusion(self, path: Source) -> None:
        """Draw the confusion matrix in a .png, .svg or .pdf file."""
        plot_confusion(self.labels, self.confusion, path)


class Tally:
    """Adds up batches in constant memory. `labels` may grow between them."""

    def __init__(self, labels: Sequence[Any], *, strict: bool = False) -> None:
        self._labels, self._strict = labels, strict
        self._confusion = np.zeros((0, 0), np.int64)
        self._sequences = self._right_sequences = 0
        # Whether ends must be marked is known only once every label is, so spans count both ways.
        self._spans: dict[bool, Counter[tuple[str, str]]] = {False: Counter(), True: Counter()}

    def add(self, gold: np.ndarray, predicted: np.ndarray, starts: np.ndarray) -> None:
        """Tokens whose gold number is negative are not scored, and are outside every span."""
        count, known = len(self._labels), gold >= 0
        self._confusion = np.pad(self._confusion, (0, count - len(self._confusion)))
        cells = np.bincount(gold[known] * count + predicted[known], minlength=count * count)
        self._confusion += cells.reshape(count, count)
        scored = np.diff(np.append(0, known.cumsum())[starts]) > 0
        errors = np.diff(np.append(0, (known & (gold != predicted)).cumsum())[starts])
        self._sequences += int(scored.sum())
        self._right_sequences += int((scored & (errors == 0)).sum())
        for marks_ends in (False, True) if self._strict else (False,):
            scheme = Scheme.of([*self._labels, *["S"] * marks_ends, "O"])
            paths = np.where(known, gold, -1), np.where(known, predicted, -1)
            self._count_spans(self._spans[marks_ends], scheme, *paths, starts)

    def result(self, span_labels: Sequence[Any]) -> Evaluation:
        """Spans are scored if `span_labels` describe them."""
        confusion, labels = self._confusion, list(self._labels)[: len(self._confusion)]
        counts = zip(confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True)
        spans = self._spans[self._strict and Scheme.of(labels).marks_ends]
        kinds = "correct", "predicted", "gold"
        types = sorted({name for (name, _), count in spans.items() if count})
        by_type = {name: [spans[name, kind] for kind in kinds] for name in types}
        total = Scores._of(*(sum(row[k] for row in by_type.values()) for k in range(3)))
        has_spans = Scheme.of(span_labels).describes_spans
        return Evaluation(
            tokens=int(confusion.sum()),
            accuracy=_ratio(confusion.trace(), confusion.sum()),
            sequences=self._sequences,
            sequence_accuracy=_ratio(self._right_sequences, self._sequences),
            precision=total.precision if has_spans else None,
            recall=total.recall if has_spans else None,
            f1=total.f1 if has_spans else None,
            by_span_type={name: Scores._of(*row) for name, row in by_type.items() if has_spans},
            by_label={label: Scores._of(*row) for label, row in zip(labels, counts, strict=True)},
            labels=labels,
            confusion=confusion,
        )

    def _count_spans(
        self,
        counter: Counter[tuple[str, str]],
        scheme: Scheme,
        gold: np.ndarray,
        predicted: np.ndarray,
        starts: np.ndarray,
    ) -> None:
        right, given = (
            scheme.spans(path, starts, strict=self._strict) for path in (gold, predicted)
        )
        _, a, b = np.intersect1d(
            right.starts, given.starts, assume_unique=True, return_indices=True
        )
        same = (right.ends[a] == given.ends[b]) & (right.types[a] == given.types[b])
        found = {"correct": right.types[a[same]], "predicted": given.types, "gold": right.types}
        for kind, types in found.items():
            for name, count in zip(scheme.type_names, np.bincount(types).tolist(), strict=False):
                counter[name, kind] += count


def _ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else 0.0
