"""Span and label scores, against worked cases, seqeval and scikit-learn."""

import numpy as np
import pytest

from trfkit._metrics.evaluation import Tally


def evaluate(gold, predicted, strict=False):
    labels = sorted({label for sequence in gold + predicted for label in sequence})
    tally = Tally(labels, strict=strict)
    for pair in zip(gold, predicted, strict=True):
        codes = (np.array(list(map(labels.index, sequence))) for sequence in pair)
        tally.add(*codes, np.array([0, len(pair[0])]))
    return tally.result(labels)


@pytest.mark.parametrize(
    ("gold", "predicted", "strict", "f1"),
    [
        ("B-X I-X", "I-X I-X", False, 1),
        ("B-X I-X", "I-X I-X", True, 0),
        ("B E B E", "B I I E", False, 0),
        ("B I O B", "B I O O", False, 2 / 3),
        ("NOUN VERB", "NOUN NOUN", False, None),
    ],
)
def test_worked_cases(gold, predicted, strict, f1):
    assert evaluate([gold.split()], [predicted.split()], strict).f1 == f1


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("roles", "scheme"), [("BI", "IOB2"), ("BIES", "IOBES")])
def test_scores_equal_the_peers(roles, scheme, strict):
    seqeval = pytest.importorskip("seqeval.metrics")
    sklearn = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(0)
    labels = ["O", *(f"{role}-{kind}" for role in roles for kind in ("PER", "LOC"))]
    gold = rng.choice(labels, (150, 6))
    predicted = np.where(rng.random(gold.shape) < 0.3, rng.choice(labels, gold.shape), gold)
    ours = evaluate(gold.tolist(), predicted.tolist(), strict)
    mode = {"mode": "strict", "scheme": getattr(pytest.importorskip("seqeval.scheme"), scheme)}
    theirs = seqeval.classification_report(
        gold.tolist(), predicted.tolist(), output_dict=True, **(mode if strict else {})
    )
    assert (ours.precision, ours.recall, ours.f1) == pytest.approx(
        [*theirs["micro avg"].values()][:3]
    )
    for kind in "PER", "LOC":
        assert ours.by_span_type[kind] == pytest.approx(tuple(theirs[kind].values()))
    flat = gold.ravel(), predicted.ravel()
    assert (ours.confusion == sklearn.confusion_matrix(*flat)).all()
    by_label = np.transpose(sklearn.precision_recall_fscore_support(*flat))
    np.testing.assert_allclose(list(ours.by_label.values()), by_label)
