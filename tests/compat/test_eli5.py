"""In a process of its own, since the order of imports is the point."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
from trfkit.compat.sklearn_crfsuite import CRF

crf = CRF().fit([[{"a": 1}, {"b": 1}]], [["X", "Y"]])
sys.modules["sklearn_crfsuite"] = None  # As if it were not installed.
import eli5

[best] = eli5.explain_weights(crf).targets[0].feature_weights.pos
assert (best.feature, best.weight) == ("a", crf.state_features_["a", "X"])
"""


def test_eli5_explains_the_adapter():
    pytest.importorskip("eli5")
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
