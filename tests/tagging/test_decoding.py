"""Every kind of prediction against enumeration."""

import itertools

import numpy as np
import pytest

from trfkit import CRF, MEMM, InputError, ParameterError

GRAPH = [(None, "O"), (None, "I-X"), ("O", "B-X"), ("B-X", "I-X"), ("I-X", "O"), ("I-X", "I-X")]
RULES = {
    "free": (None, lambda path: True),
    "bio": ("bio", lambda path: ("O", "I-X") not in itertools.pairwise(("O", *path))),
    "graph": (GRAPH, lambda path: set(itertools.pairwise((None, *path))) <= set(GRAPH)),
}


@pytest.fixture(scope="module", params=[CRF, MEMM])
def model(request, tiny):
    return request.param(pairs="all").fit(*tiny)


def spans_of(path):
    """As conlleval reads them."""
    opens = [t for t, x in enumerate(path) if x == "B-X" or (x == "I-X" and ("O", *path)[t] == "O")]
    return [(t, next(u for u in itertools.count(t + 1) if (*path, "O")[u] != "I-X")) for t in opens]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("pins", [False, True])
def test_predictions_equal_enumeration(enumerated, tiny, model, rule, pins):
    X, (allowed, is_legal) = tiny[0], RULES[rule]
    pinned = [[None, {"I-X", "O"}, None, "O"][: len(s)] if pins else [None] * len(s) for s in X]
    given = {"allowed_transitions": allowed, "pinned": pinned if pins else None}
    results = zip(
        X,
        pinned,
        model.predict(X, **given),
        model.predict_marginals(X, **given),
        model.predict_nbest(X, 5, **given),
        model.predict_confidence(X, **given),
        strict=True,
    )
    oracle = enumerated.of(model)
    for sequence, known, best, marginals, nbest, sure in results:
        chances = oracle.probabilities(
            sequence, lambda p, k=known: is_legal(p) and oracle.fits(p, k)
        )
        ranked = sorted(chances.values(), reverse=True)
        expected = np.zeros_like(marginals)
        for path, p in chances.items():
            expected[range(len(path)), list(map(model.classes_.index, path))] += p

        assert chances[tuple(best)] == pytest.approx(ranked[0], rel=1e-5)
        np.testing.assert_allclose(marginals, expected, atol=1e-5)
        assert [p for _, p in nbest] == pytest.approx(ranked[:5], rel=1e-4)
        assert [chances[tuple(path)] for path, _ in nbest] == pytest.approx(ranked[:5], rel=1e-4)
        assert sure.labels == best
        assert sure.probability == pytest.approx(ranked[0], rel=1e-4)
        own = expected[range(len(best)), list(map(model.classes_.index, best))]
        assert sure.token_probabilities == pytest.approx(own, rel=1e-4)
        assert [span[:2] for span in sure.spans] == spans_of(best)
        for span in sure.spans:
            mass = sum(p for path, p in chances.items() if span[:2] in spans_of(path))
            assert span.probability == pytest.approx(mass, rel=1e-4)


def test_log_probability_sums_over_missing_labels(enumerated, tiny, model):
    X, y = tiny[0], [[None, *labels[1:]] for labels in tiny[1]]
    expected = list(map(enumerated.of(model).loss, X, y))
    np.testing.assert_allclose(-model.log_probability(X, y), expected, atol=1e-5)


def test_an_explanation_adds_up_to_the_odds(enumerated, tiny, model):
    sequence = tiny[0][3]
    chances, [best] = enumerated.of(model).probabilities(sequence), model.predict([sequence])
    for t in range(len(sequence)):
        why = model.explain(sequence, t)
        odds = chances[tuple(best)] / chances[(*best[:t], why.rival, *best[t + 1 :])]
        assert why.label == best[t] != why.rival
        assert why.margin == pytest.approx(np.log(odds), abs=1e-5)
        assert sum(amount for _, amount in why.reasons) == pytest.approx(why.margin, abs=1e-5)
        assert sequence[t].keys() <= dict(why.reasons).keys()


def test_bioes_paths_are_exactly_the_well_formed_ones():
    model = CRF().fit([[["a"]] * 5], [["B-X", "I-X", "E-X", "O", "S-Y"]])
    [paths] = model.predict_nbest([[["a"]] * 3], 200, allowed_transitions="bioes")
    found = {"".join(label[0] for label in path) for path, _ in paths}
    singles = {"".join(letters) for letters in itertools.product("OS", repeat=3)}
    assert found == singles | {"BIE", "BEO", "BES", "OBE", "SBE"}


def test_impossible_constraints_are_errors(tiny, model):
    X = [tiny[0][1]]
    with pytest.raises(InputError, match="no labelling"):
        model.predict(X, pinned=[["O", "I-X"]], allowed_transitions="bio")
    with pytest.raises(InputError, match=r"pinned\[0\]\[1\]"):
        model.predict(X, pinned=[[None, "B-Z"]])
    with pytest.raises(ParameterError, match="BIOES"):
        model.predict(X, allowed_transitions="bioes")
    with pytest.raises(InputError, match="sequence 0"):
        CRF(allowed_transitions="bio").fit(X, [["O", "I-X"]])


@pytest.mark.parametrize("template", [["U:%x[0,0]", "B"], ["U:%x[0,0]", "B:%x[0,0]"]])
def test_span_probabilities_among_types_with_unlike_labels(width, template):
    labels = ["O", "B-X", "I-X", "E-X", "S-Y"]
    rng = np.random.default_rng(0)
    y = rng.choice(labels, (40, 4))
    model = CRF(template=template).fit(np.char.lower(y), y)
    X = [["b-x", "i-x", "e-x", "s-y"], ["s-y", "b-x", "o"], ["e-x"], ["o"]]

    def joins(a, b):
        return a in ("B-X", "I-X") and b in ("I-X", "E-X")

    for sure, ranked in zip(model.predict_confidence(X), model.predict_nbest(X, 625), strict=True):
        assert sure.spans or sure.labels == ["O"]
        for start, end, kind, probability in sure.spans:
            inside = [False, *[True] * (end - start - 1), False]
            mass = sum(
                p
                for path, p in ranked
                if path[start].endswith(kind)
                and list(map(joins, ["O", *path], [*path, "O"]))[start : end + 1] == inside
            )
            assert probability == pytest.approx(mass, rel=1e-4)
