"""Span and label scores, against worked cases, seqeval and scikit-learn."""

import numpy as np
import pytest

from trfkit._metrics.evaluation import Tally
from trfkit._metrics.spans import Scheme


def evaluate(gold, predicted, strict=False, scheme=None):
    labels = sorted({label for sequence in gold + predicted for label in sequence})
    tally = Tally(labels, Scheme.of(labels, scheme), strict=strict)
    for pair in zip(gold, predicted, strict=True):
        codes = (np.array(list(map(labels.index, sequence))) for sequence in pair)
        tally.add(*codes, np.array([0, len(pair[0])]))
    return tally.result()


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


@pytest.mark.parametrize(
    ("gold", "scheme", "spans"),
    [
        ("I-PER I-PER O I-LOC B-LOC", "iob1", 3),
        ("I-PER B-LOC O B-LOC", "iob1", 1),
        ("I-PER E-PER O E-LOC E-LOC", None, 3),
        ("I-PER I-PER O E-LOC", "ioe2", 1),
        ("I-PER I-PER O E-LOC I-LOC O E-LOC", "ioe1", 3),
        ("I-PER I-PER O I-LOC", None, 2),
        ("PER PER O LOC", "io", 2),
        ("PER-B PER-I O LOC-B", None, 2),
        ("PER-I PER-E LOC-S", "ioe2", 1),
        ("PER-B LOC-S", "suffix", 1),
        ("b-per i-per o b-loc", None, 2),
        ("B I o O B", None, 2),
        ("S M L XL", None, 0),
        ("A B", None, 0),
        ("L-arm R-arm O", None, 0),
        ("N-S V-M ADJ", None, 0),
    ],
)
def test_schemes(gold, scheme, spans):
    result = evaluate([gold.split()], [gold.split()], True, scheme)
    assert sum(scores.support for scores in result.by_span_type.values()) == spans
    assert result.f1 == (1 if spans else None)


@pytest.mark.parametrize(("roles", "scheme"), [("IE", "IOE2"), ("BI", "IOB2"), ("BIES", "IOBES")])
def test_strict_suffixes_equal_seqeval(roles, scheme):
    schemes, metrics = (pytest.importorskip(f"seqeval.{name}") for name in ("scheme", "metrics"))
    labels = ["O", *(f"{kind}-{role}" for role in roles for kind in ("PER", "LOC"))]
    gold, predicted = np.random.default_rng(0).choice(labels, (2, 300, 5)).tolist()
    options = {"mode": "strict", "scheme": getattr(schemes, scheme), "suffix": True}
    expected = metrics.f1_score(gold, predicted, **options)
    assert evaluate(gold, predicted, True, scheme).f1 == pytest.approx(expected)
