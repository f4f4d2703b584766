from collections import Counter

import pytest

from trfkit._metrics.plausibility import label_doubts


@pytest.mark.parametrize(
    ("labels", "kinds"),
    [
        ("a b a b a b a b a b", []),
        ("a b c", []),
        ("a b c d e f g h i a", ["many"]),
        ("a a a", ["one"]),
        ("Label a b a", ["header"]),
        ("pos neg pos neg", []),
        ("a label b a", []),
    ],
)
def test_doubts_about_labels(labels, kinds):
    labels = labels.split()
    assert [doubt.kind for doubt in label_doubts(Counter(labels), labels[0])] == kinds
