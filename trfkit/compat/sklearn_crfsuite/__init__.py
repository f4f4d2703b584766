"""The interface of sklearn-crfsuite 0.5, over `trfkit.CRF`."""

from trfkit.compat.sklearn_crfsuite import metrics, utils
from trfkit.compat.sklearn_crfsuite.estimator import CRF

__all__ = ["CRF", "metrics", "utils"]
