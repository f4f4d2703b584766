"""Lets `eli5.explain_weights` take the adapter, whether or not sklearn-crfsuite is installed."""

import importlib
import sys

_EXPLAINER = "eli5.sklearn_crfsuite.explain_weights"


def introduce(estimator: type) -> None:
    """Register eli5's own explainer of CRFs for the class, if the program has imported eli5."""
    explain = getattr(sys.modules.get("eli5"), "explain_weights", None)
    if explain is None or estimator in explain.registry:
        return
    # The explainer imports the real package's class, for which the adapter stands in meanwhile.
    real = sys.modules.get("sklearn_crfsuite")
    sys.modules["sklearn_crfsuite"] = real or sys.modules[__name__.rpartition(".")[0]]
    try:
        module = importlib.import_module(_EXPLAINER)
    finally:
        if real is None:
            del sys.modules["sklearn_crfsuite"]
    explain.register(estimator)(module.explain_weights_sklearn_crfsuite)
