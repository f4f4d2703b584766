"""Labels with parts share weights."""

import itertools
import pickle

import numpy as np
import pytest

from trfkit import CRF, MEMM, ParameterError


def inflected(count, cases=3, seed=0):
    """Each token hints at its word class and its case."""
    random = np.random.default_rng(seed)
    drawn = random.integers(0, [2, cases], (count, 3, 2)).tolist()
    X = [[{f"k{k}": 1, f"c{c}": 0.5, f"n{random.integers(4)}": 1} for k, c in s] for s in drawn]
    return X, [[f"{'NA'[k]} Case={c}" for k, c in s] for s in drawn]


def oracle_of(enumerated, model, weights):
    """With each part's weight added to those of its labels."""
    whole = {}
    for attribute, previous, name, value in weights:
        for label in model.classes_:
            if name in (label, *label.split()):
                whole[attribute, previous, label] = (
                    whole.get((attribute, previous, label), 0) + value
                )
    return enumerated(model.classes_, whole, isinstance(model, MEMM))


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_training_finds_the_optimum_of_the_enumerated_objective(width, enumerated, kind):
    X, y = inflected(7)
    model = kind(pairs="parts", l2=0.5, tolerance=1e-10).fit(X, y)
    weights = model.strongest_weights(None)
    assert {"N", "Case=2"} < {weight.label for weight in weights}

    def objective(moves):
        moved = [(*w[:3], w.weight + move) for w, move in zip(weights, moves, strict=True)]
        loss = sum(map(oracle_of(enumerated, model, moved).loss, X, y))
        return loss + 0.5 * sum(w[3] ** 2 for w in moved)

    step = np.random.default_rng(0).normal(0, 1e-3, len(weights))
    assert model.objective_ == pytest.approx(objective(0 * step), rel=1e-5)
    assert objective(step) - objective(-step) == pytest.approx(0, abs=2e-5)


def test_every_decoder_agrees_with_enumeration(width, enumerated):
    X, y = inflected(60, cases=8)  # The labels fill a vector, and their parts need another.
    model = pickle.loads(pickle.dumps(CRF(pairs="parts").fit(X, y)))
    exact = oracle_of(enumerated, model, model.strongest_weights(None)).probabilities(X[0][:2])
    ranked, given = sorted(exact, key=exact.get, reverse=True), [X[0][:2]]
    assert model.predict(given) == [list(ranked[0])]
    assert [p for _, p in model.predict_nbest(given, 3)[0]] == pytest.approx(
        [exact[path] for path in ranked[:3]], rel=1e-4
    )
    first = [sum(p for path, p in exact.items() if path[0] == x) for x in model.classes_]
    assert model.predict_marginals(given)[0][0] == pytest.approx(first, abs=1e-5)
    assert np.exp(model.log_probability(given, [ranked[1]])) == pytest.approx(
        exact[ranked[1]], 1e-4
    )
    pairs = list(itertools.product(model.classes_, repeat=2))
    assert model.predict(given, allowed_transitions=pairs) == [list(ranked[0])]
    why = model.explain(given[0], 0)
    assert sum(amount for _, amount in why.reasons) == pytest.approx(why.margin, rel=1e-4)
    assert {w.label for w in model.strongest_weights(None, label="N Case=1")} == {
        *("N Case=1", "N", "Case=1")
    }


def test_a_word_takes_a_label_that_it_was_never_seen_with():
    X = [[[stem, ending]] for stem in ("dog", "cat", "red", "old") for ending in ("-s", "-")]
    y = [[f"{kind}|{number}"] for kind in "NNAA" for number in ("Plur", "Sing")]
    X, y = (
        X * 2 + [[["fox", "-"]]] * 2 + [[["big", "-s"]]] * 2,
        y * 2 + [["N|Sing"]] * 2 + [["A|Plur"]] * 2,
    )
    shared, plain = (CRF(pairs=x, l2=0.1).fit(X, y) for x in ("parts", "seen"))
    new, right = [[["fox", "-s"]], [["big", "-"]]], [["N|Plur"], ["A|Sing"]]
    assert shared.predict(new) == right
    assert (shared.log_probability(new, right) > plain.log_probability(new, right) + 0.3).all()


def test_training_on_keeps_the_parts_when_labels_are_added():
    model = CRF(pairs="parts").fit(*(old := inflected(40)))
    before = model.predict(old[0])
    model.partial_fit([[{f"v{c}": 1}] for c in range(20)], [[f"V Case={c}"] for c in range(20)])
    assert model.predict(old[0]) == before
    with pytest.raises(ParameterError, match="parts"):
        model.set_params(algorithm="perceptron").partial_fit(*old)


def test_each_feature_is_scored():
    X, y = [["a", "b", "c"]], [["Case=Nom|Number=Sing", "Case=Acc", "_"]]
    found = CRF().fit(X * 3, y * 3).evaluate(X, [["Case=Nom", "Case=Nom|Number=Sing", "_"]])
    assert found.by_feature == {"Case": (0.5, 0.5, 0.5, 2), "Number": (0, 0, 0, 1)}
