"""Values for the `scoring` argument of scikit-learn's searches. This module needs scikit-learn."""

from sklearn.metrics import make_scorer as _make_scorer

from trfkit.compat.sklearn_crfsuite import metrics as _metrics

__all__ = ["flat_accuracy", "sequence_accuracy"]

flat_accuracy = _make_scorer(_metrics.flat_accuracy_score)
sequence_accuracy = _make_scorer(_metrics.sequence_accuracy_score)
