"""Scores of lists of label sequences. All but the two accuracies need scikit-learn."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from trfkit._core.errors import InputError
from trfkit.compat.sklearn_crfsuite.utils import flatten

__all__ = [
    "flat_accuracy_score",
    "flat_classification_report",
    "flat_f1_score",
    "flat_fbeta_score",
    "flat_precision_score",
    "flat_recall_score",
    "sequence_accuracy_score",
]

_Labels = Iterable[Iterable[Any]]


def flat_accuracy_score(y_true: _Labels, y_pred: _Labels) -> float:
    """The fraction of tokens that have the right label."""
    return _agreement(*map(flatten, _aligned(y_true, y_pred)))


def sequence_accuracy_score(y_true: _Labels, y_pred: _Labels) -> float:
    """The fraction of sequences in which every label is right."""
    return _agreement(*_aligned(y_true, y_pred))


def flat_precision_score(y_true: _Labels, y_pred: _Labels, **options: Any) -> Any:
    """scikit-learn's `precision_score` over tokens."""
    return _over_tokens("precision_score", y_true, y_pred, **options)


def flat_recall_score(y_true: _Labels, y_pred: _Labels, **options: Any) -> Any:
    """scikit-learn's `recall_score` over tokens."""
    return _over_tokens("recall_score", y_true, y_pred, **options)


def flat_f1_score(y_true: _Labels, y_pred: _Labels, **options: Any) -> Any:
    """scikit-learn's `f1_score` over tokens."""
    return _over_tokens("f1_score", y_true, y_pred, **options)


def flat_fbeta_score(y_true: _Labels, y_pred: _Labels, beta: float, **options: Any) -> Any:
    """scikit-learn's `fbeta_score` over tokens."""
    return _over_tokens("fbeta_score", y_true, y_pred, beta=beta, **options)


def flat_classification_report(
    y_true: _Labels, y_pred: _Labels, labels: Sequence[Any] | None = None, **options: Any
) -> Any:
    """scikit-learn's `classification_report` over tokens."""
    return _over_tokens("classification_report", y_true, y_pred, labels=labels, **options)


def _over_tokens(metric: str, y_true: _Labels, y_pred: _Labels, **options: Any) -> Any:
    from sklearn import metrics

    return getattr(metrics, metric)(*map(flatten, _aligned(y_true, y_pred)), **options)


def _aligned(y_true: _Labels, y_pred: _Labels) -> tuple[list[list[Any]], list[list[Any]]]:
    true, predicted = list(map(list, y_true)), list(map(list, y_pred))
    for index, (right, given) in enumerate(zip_longest(true, predicted)):
        if right is None or given is None or len(right) != len(given):
            raise InputError(
                f"y_true and y_pred differ in length at sequence {index}; "
                "give each a list of labels for every sequence"
            )
    return true, predicted


def _agreement(true: list[Any], predicted: list[Any]) -> float:
    return sum(a == b for a, b in zip(true, predicted, strict=True)) / max(len(true), 1)
