"""How predicted labels compare with the right ones: by token, by sequence and by span."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.public import public
from trfkit._io.text import Source
from trfkit._metrics.spans import Scheme, Spans
from trfkit._plots.confusion import plot_confusion

_log = logging.getLogger("trfkit")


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


class Misfits(NamedTuple):
    """Right spans that labels on tokens cannot mark. They count, and no prediction matches them."""

    widened: Sequence[int] = ()  # The first tokens of those that the labels mark too widely.
    omitted: Sequence[str] = ()  # The types of those that they do not mark.


class Tally:
    """Adds up batches in constant memory. `labels` may grow between them."""

    def __init__(self, labels: Sequence[Any], scheme: Scheme, *, strict: bool = False) -> None:
        self._labels, self._scheme, self._strict = labels, scheme, strict
        self._confusion = np.zeros((0, 0), np.int64)
        self._sequences = self._right_sequences = 0
        self._spans: Counter[tuple[str, str]] = Counter()
        self._dropped, self._first_dropped, self._better_scheme = 0, "", scheme.name

    def add(
        self,
        gold: np.ndarray,
        predicted: np.ndarray,
        starts: np.ndarray,
        place: Callable[[int], str] = "token {}".format,
        misfits: Misfits | None = None,
    ) -> None:
        """Tokens whose gold number is negative are not scored, and are outside every span."""
        count, known = len(self._labels), gold >= 0
        self._confusion = np.pad(self._confusion, (0, count - len(self._confusion)))
        cells = np.bincount(gold[known] * count + predicted[known], minlength=count * count)
        self._confusion += cells.reshape(count, count)
        scored = np.diff(np.append(0, known.cumsum())[starts]) > 0
        errors = np.diff(np.append(0, (known & (gold != predicted)).cumsum())[starts])
        self._sequences += int(scored.sum())
        self._right_sequences += int((scored & (errors == 0)).sum())
        if self._scheme.describes_spans:
            paths = np.where(known, gold, -1), np.where(known, predicted, -1)
            self._count_spans(
                self._scheme.over(self._labels), *paths, starts, place, misfits or Misfits()
            )

    def result(self) -> Evaluation:
        confusion, labels = self._confusion, list(self._labels)[: len(self._confusion)]
        counts = zip(confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True)
        spans, kinds = self._spans, ("correct", "predicted", "gold")
        types = sorted({name for (name, _), count in spans.items() if count})
        by_type = {name: [spans[name, kind] for kind in kinds] for name in types}
        total = Scores._of(*(sum(row[k] for row in by_type.values()) for k in range(3)))
        has_spans = self._scheme.describes_spans
        if self._dropped:
            self._name_dropped(total.support)
        return Evaluation(
            tokens=int(confusion.sum()),
            accuracy=_ratio(confusion.trace(), confusion.sum()),
            sequences=self._sequences,
            sequence_accuracy=_ratio(self._right_sequences, self._sequences),
            precision=total.precision if has_spans else None,
            recall=total.recall if has_spans else None,
            f1=total.f1 if has_spans else None,
            by_span_type={name: Scores._of(*row) for name, row in by_type.items()},
            by_label={label: Scores._of(*row) for label, row in zip(labels, counts, strict=True)},
            labels=labels,
            confusion=confusion,
        )

    def _name_dropped(self, kept: int) -> None:
        name, better = self._scheme.name, self._better_scheme
        remedy = "correct them, or give --scheme" if better == name else f"try --scheme {better}"
        _log.warning(
            f"{self._first_dropped}: this gold span is not well formed in {name.upper()}, and "
            f"strict scoring leaves out {self._dropped:,} such, of {self._dropped + kept:,}; "
            f"{remedy} (scheme= in Python)"
        )

    def _count_spans(
        self,
        scheme: Scheme,
        gold: np.ndarray,
        predicted: np.ndarray,
        starts: np.ndarray,
        place: Callable[[int], str],
        misfits: Misfits,
    ) -> None:
        right, given = scheme.spans(gold, starts), scheme.spans(predicted, starts)
        if self._strict:
            is_sound = scheme.well_formed(right, gold, starts)
            if not self._dropped and not is_sound.all():
                self._first_dropped = place(int(right.starts[is_sound.argmin()]))
                self._better_scheme = scheme.fitted(gold, starts).name
            self._dropped += int(np.count_nonzero(~is_sound))
            right = Spans(*(part[is_sound] for part in right))
            is_sound = scheme.well_formed(given, predicted, starts)
            given = Spans(*(part[is_sound] for part in given))
        _, a, b = np.intersect1d(
            right.starts, given.starts, assume_unique=True, return_indices=True
        )
        same = (right.ends[a] == given.ends[b]) & (right.types[a] == given.types[b])
        same &= ~np.isin(right.starts[a], misfits.widened)
        self._spans.update((name, "gold") for name in misfits.omitted)
        found = {"correct": right.types[a[same]], "predicted": given.types, "gold": right.types}
        for kind, types in found.items():
            for name, count in zip(scheme.type_names, np.bincount(types).tolist(), strict=False):
                self._spans[name, kind] += count


def _ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else 0.0
