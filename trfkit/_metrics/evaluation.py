"""How predicted labels compare with the right ones, and the calibration of their confidence."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._core.public import public
from trfkit._io.text import Source
from trfkit._metrics.spans import Scheme, Spans, features_of

CONFIDENCE_BINS = 10

_log = logging.getLogger("trfkit")
MIN_PREDICTIONS = 30  # Fewer say too little to correct a model by.
_CERTAIN = 1 - 1e-6  # Single precision tells no higher probability from 1.
_PRIOR = 1.0  # The precision of a Gaussian prior round the slope 1 and the offset 0.


@public
class Scores(NamedTuple):
    """The `precision`, `recall` and `f1` of one label or type of span, and its `support`."""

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
    """The result of a tagger's `evaluate`. Rates are fractions.

    Attributes:
        accuracy: The share of the `tokens` that have the right label.
        sequence_accuracy: The share of the `sequences` that are wholly right.
        f1: With `precision` and `recall`, the score over spans; None if the labels mark none.
        mean_confidence: The mean confidence of the spans that the model found.
        calibration_error: The mean gap between their confidence and their precision, over ten equal
            bins of confidence weighed by size.
        by_label: The `Scores` of each label, as `by_span_type` has those of each type of span.
        by_feature: The `Scores` of each feature in labels such as "Case=Nom|Number=Plur", and of
            each field of a treebank whose labels join several.
        treebank: The F1 scores of the CoNLL 2018 shared task, for a model that gives lemmas or for
            two files of CoNLL-U: tokens, sentences, words, upos, xpos, ufeats, alltags and lemmas.
        confusion: `confusion[i, j]` counts the tokens of `labels[i]` that were given `labels[j]`.
    """

    tokens: int
    accuracy: float
    sequences: int
    sequence_accuracy: float
    precision: float | None
    recall: float | None
    f1: float | None
    mean_confidence: float | None = None
    calibration_error: float | None = None
    treebank: dict[str, float] | None = None
    by_span_type: dict[str, Scores] = field(repr=False)
    by_label: dict[Any, Scores] = field(repr=False)
    by_feature: dict[str, Scores] = field(repr=False, default_factory=dict)
    labels: list[Any] = field(repr=False)
    confusion: np.ndarray = field(repr=False, compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"by_feature": {}} | state)

    def plot_confusion(self, path: Source) -> None:
        """Draw the confusion matrix in a .png, .svg or .pdf file."""
        from trfkit._plots import plot_confusion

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
        self._dropped, self._first_dropped = 0, ""
        self._bins = np.zeros((3, CONFIDENCE_BINS))  # Spans, their confidence, and the right ones.

    def add(
        self,
        gold: np.ndarray,
        predicted: np.ndarray,
        starts: np.ndarray,
        place: Callable[[int], str] = "token {}".format,
        misfits: Misfits | None = None,
        confidences: np.ndarray | None = None,
    ) -> None:
        """Score a batch. Tokens with a negative gold number are skipped, and in no span.

        `confidences` has a number for each span of `predicted`.
        """
        count, known = len(self._labels), gold >= 0
        self._confusion = np.pad(self._confusion, (0, count - len(self._confusion)))
        cells = np.bincount(gold[known] * count + predicted[known], minlength=count * count)
        self._confusion += cells.reshape(count, count)
        scored = np.diff(np.append(0, known.cumsum())[starts]) > 0
        errors = np.diff(np.append(0, (known & (gold != predicted)).cumsum())[starts])
        self._sequences += int(scored.sum())
        self._right_sequences += int((scored & (errors == 0)).sum())
        if not self._scheme.describes_spans:
            return
        scheme, misfits = self._scheme.over(self._labels), misfits or Misfits()
        gold, masked = np.where(known, gold, -1), np.where(known, predicted, -1)
        right, given = scheme.spans(gold, starts), scheme.spans(masked, starts)
        if self._strict:
            right = self._well_formed(scheme, right, gold, starts, place)
            given = given.chosen(scheme.well_formed(given, masked, starts))
        reachable = right.chosen(~np.isin(right.starts, misfits.widened))
        self._spans.update((name, "gold") for name in misfits.omitted)
        correct = given.types[is_right := given.found_in(reachable)]
        for kind, types in ("correct", correct), ("predicted", given.types), ("gold", right.types):
            for name, number in zip(scheme.type_names, np.bincount(types).tolist(), strict=False):
                self._spans[name, kind] += number
        if confidences is not None:
            whole = scheme.spans(predicted, starts)
            chances = confidences[whole.found_in(given)]
            bins = np.minimum(chances * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
            sums = None, chances, is_right[given.found_in(whole)]
            self._bins += [np.bincount(bins, each, CONFIDENCE_BINS) for each in sums]

    def result(self, fields: Sequence[str] = ()) -> Evaluation:
        """The scores so far. `fields` names the treebank's fields that each label joins."""
        confusion, labels = self._confusion, list(self._labels)[: len(self._confusion)]
        counts = zip(confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True)
        spans, kinds = self._spans, ("correct", "predicted", "gold")
        types = sorted({name for (name, _), count in spans.items() if count})
        by_type = {name: [spans[name, kind] for kind in kinds] for name in types}
        total = Scores._of(*(sum(row[k] for row in by_type.values()) for k in range(3)))
        has_spans = self._scheme.describes_spans
        if self._dropped:
            _log.warning(
                f"{self._first_dropped}: this gold span is not well formed in "
                f"{self._scheme.name.upper()}, and strict scoring leaves out "
                f"{self._dropped:,} such, of {self._dropped + total.support:,}"
            )
        found, (confidence, right) = int(self._bins[0].sum()), self._bins[1:]
        return Evaluation(
            tokens=int(confusion.sum()),
            accuracy=_ratio(confusion.trace(), confusion.sum()),
            sequences=self._sequences,
            sequence_accuracy=_ratio(self._right_sequences, self._sequences),
            precision=total.precision if has_spans else None,
            recall=total.recall if has_spans else None,
            f1=total.f1 if has_spans else None,
            mean_confidence=confidence.sum().item() / found if found else None,
            calibration_error=np.abs(confidence - right).sum().item() / found if found else None,
            by_span_type={name: Scores._of(*row) for name, row in by_type.items()},
            by_label={label: Scores._of(*row) for label, row in zip(labels, counts, strict=True)},
            by_feature=_by_feature([features_of(label, fields) for label in labels], confusion),
            labels=labels,
            confusion=confusion,
        )

    def _well_formed(
        self,
        scheme: Scheme,
        spans: Spans,
        gold: np.ndarray,
        starts: np.ndarray,
        place: Callable[[int], str],
    ) -> Spans:
        """The gold spans that strict scoring keeps. Gold in another scheme is refused."""
        is_sound = scheme.well_formed(spans, gold, starts)
        if not self._dropped and not is_sound.all():
            self._first_dropped = place(int(spans.starts[is_sound.argmin()]))
            better = scheme.fitted(gold, starts)
            is_other = is_sound.mean() < 0.5 and better.well_formed(spans, gold, starts).all()
            if is_other and not scheme.is_given:
                raise InputError(
                    f"{self._first_dropped}: the right labels are in {better.name.upper()}, and "
                    f"strict scoring expects {scheme.name.upper()}; choose, as with "
                    f"`scheme='{better.name}'`"
                )
        self._dropped += int(np.count_nonzero(~is_sound))
        return spans.chosen(is_sound)


def _by_feature(features: list[dict[str, str]], confusion: np.ndarray) -> dict[str, Scores]:
    """Scores for each morphological feature, over the tokens whose labels have it."""
    counts: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for i, j in np.argwhere(confusion).tolist() if any(features) else ():
        for name in features[i] | features[j]:
            right, given = features[i].get(name), features[j].get(name)
            for k, is_counted in enumerate([right == given, given is not None, right is not None]):
                counts[name][k] += is_counted * int(confusion[i, j])
    return {name: Scores._of(*counts[name]) for name in sorted(counts)}


def _ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else 0.0


class Calibration(NamedTuple):
    """A confidence c becomes sigmoid(slope·logit(c) + offset)."""

    slope: float
    offset: float

    @classmethod
    def fit(cls, confidences: np.ndarray, is_right: np.ndarray) -> "Calibration | None":
        """The likeliest line for predictions on held-out data, or None if they are too few."""
        if len(confidences) < MIN_PREDICTIONS:
            return None
        inputs = np.stack([_logit(confidences), np.ones(len(confidences))], 1)
        # Steps by a bound on the Hessian cannot overshoot, as Newton's own may.
        bound, line = inputs.T @ inputs / 4 + _PRIOR * np.eye(2), np.array([1.0, 0.0])
        for _ in range(1000):
            gradient = (_sigmoid(inputs @ line) - is_right) @ inputs + _PRIOR * (line - [1, 0])
            line -= (step := np.linalg.solve(bound, gradient))
            if np.abs(step).max() < 1e-6:
                break
        return cls(*line.round(4).tolist())

    def apply(self, confidences: np.ndarray) -> np.ndarray:
        return _sigmoid(self.slope * _logit(confidences) + self.offset)


def _logit(probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(1 - _CERTAIN, _CERTAIN)
    return np.log(clipped / (1 - clipped))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
