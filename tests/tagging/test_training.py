"""Objectives against enumeration and finite differences, and every trainer on a CRF."""

import itertools
import logging

import numpy as np
import pytest

from trfkit import CRF, MEMM, InputError, ParameterError
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.sequences import Sequences
from trfkit._tagging.inspection import named_weights
from trfkit._tagging.training.dataset import DatasetReader
from trfkit._tagging.training.layout import lay_out
from trfkit._tagging.training.likelihood import ChainLikelihood
from trfkit._tagging.training.recipe import PairChoice

EDGE_TEMPLATES = ["U:%x[0,0]", "B:%x[0,0]", "B"]


def is_bio(path):
    return not any(b == "I-X" and a == "O" for a, b in itertools.pairwise(("O", *path)))


def hide(y):
    choices = itertools.cycle([lambda x: x, lambda x: None, lambda x: x, lambda x: {x, "O"}])
    return [[next(choices)(label) for label in labels] for labels in y]


def objective(oracle, X, y, l1=0.0, l2=0.0):
    values = np.array(list(oracle.weights.values()))
    return sum(map(oracle.loss, X, y)) + l1 * np.abs(values).sum() + l2 * values @ values


@pytest.mark.parametrize(
    ("kind", "case"),
    [(CRF, case) for case in ["plain", "hidden", "graph", "edges", "hidden edges"]]
    + [(MEMM, "plain"), (MEMM, "edges")],
)
def test_gradient_equals_finite_differences_of_enumeration(width, enumerated, tiny, kind, case):
    X, y = (part[5:] for part in tiny)
    given, templates, factors = X, None, [1, 2, 0.5, 1, 3]
    if "edges" in case:
        given, templates = [[min(token) for token in s] for s in X], EDGE_TEMPLATES
        X = [[{f"U:{word}": 1, f"B:{word}": 1} for word in words] for words in given]
    y = hide(y) if "hidden" in case else y
    source, graph = Sequences(given, y), "bio" if case == "graph" else None
    features = FeatureSet.new(source, {"template": templates}, None)
    data = DatasetReader(source, features, LabelCoder(), (), factors).dataset()
    choice = PairChoice("seen", "seen", None)
    chain, data, _ = lay_out(features, data, graph, choice, None, local=kind is MEMM)
    loss = ChainLikelihood.of(chain, data, np.zeros(len(chain.labels)), 1).get(0)
    # Falling values make the named weights come out in the order of the vector.
    ranks = chain.weights.with_values(np.arange(loss.size, 0, -1))
    names = [
        w[:3] for w in named_weights(type(chain)(chain.features, ranks, chain.labels), None, None)
    ]

    def exact(values):
        oracle = enumerated(chain.labels, zip(names, values, strict=True), chain.local)
        allowed = is_bio if case == "graph" else lambda path: True
        return np.dot(factors, [oracle.loss(*pair, allowed) for pair in zip(X, y, strict=True)])

    rng, gradient = np.random.default_rng(0), np.empty(loss.size)
    point = rng.normal(size=loss.size)
    assert loss.evaluate(point, gradient) == pytest.approx(exact(point), rel=1e-5)
    for step in rng.normal(0, 1e-5, (4, loss.size)):
        slope = (exact(point + step) - exact(point - step)) / 2
        assert gradient @ step == pytest.approx(slope, abs=1e-9)


@pytest.mark.parametrize("labels", [2, 9, 17, 40])
def test_an_embedding_gives_what_its_entries_give_one_by_one(width, labels):
    """In reverse, the attributes of a row are no run, so the kernels take no matrix product."""
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(size, 21)) for size in rng.integers(1, 20, 12)]
    X[0][0] = 0
    y = [(np.arange(len(x)) + 7 * k) % labels for k, x in enumerate(X)]
    source = Sequences(X, y)
    features = FeatureSet.new(source, {"template": None}, None)
    data = DatasetReader(source, features, LabelCoder()).dataset()
    chain, data, _ = lay_out(
        features, data, None, PairChoice("all", "all", None), None, local=False
    )
    rows, point = data.first.rows, rng.normal(0, 0.3, len(chain.weights.values))
    order = np.concatenate([np.arange(a, b)[::-1] for a, b in itertools.pairwise(rows.offsets)])
    found = []
    for each in rows, rows._replace(attributes=rows.attributes[order], values=rows.values[order]):
        margins, (gradient, curvature) = np.zeros(len(chain.labels)), np.empty((2, len(point)))
        shard = data.first._replace(**each._asdict())
        loss = ChainLikelihood(shard, data.coder.candidates(), chain.weights, margins, False, 1)
        loss.curvature(point, curvature)
        found.append([loss.evaluate(point, gradient), *gradient, *curvature])
    assert found[0] != found[1]
    assert found[0] == pytest.approx(found[1], rel=1e-4, abs=1e-4)


@pytest.fixture(scope="module")
def optimum(tiny):
    return CRF(l2=0.5, tolerance=1e-9).fit(*tiny)


def test_the_objective_is_the_stated_one(enumerated, tiny, optimum):
    expected = objective(enumerated.of(optimum), *tiny, l2=0.5)
    assert optimum.objective_ == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("algorithm", ["owlqn", "cg-prp", "cg-fr", "steepest", "iis", "gis"])
def test_batch_trainers_reach_the_optimum_and_never_worsen(tiny, optimum, algorithm):
    model = CRF(algorithm=algorithm, l2=0.5, tolerance=1e-6).fit(*tiny)
    assert model.stop_reason_ == "converged"
    assert model.objective_ == pytest.approx(optimum.objective_, rel=2e-6)
    np.testing.assert_allclose(model.transitions_, optimum.transitions_, atol=0.01)
    assert np.diff([line["objective"] for line in model.history_]).max() < 1e-5


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_sgd_nears_the_optimum(tiny, kind):
    model = kind(algorithm="sgd", l2=0.5, max_iterations=300, tolerance=0).fit(*tiny)
    assert model.objective_ == pytest.approx(kind(l2=0.5).fit(*tiny).objective_, rel=2e-3)


def test_no_single_move_improves_an_l1_optimum(enumerated, tiny):
    model = CRF(l1=0.7, l2=0.1, pairs="all", tolerance=1e-9).fit(*tiny)
    best = enumerated.of(model)
    assert 0 < len(best.weights) < model._describe()["features"] / 2
    active, lowest = dict(best.weights), objective(best, *tiny, l1=0.7, l2=0.1)
    assert model.objective_ == pytest.approx(lowest, rel=1e-6)
    for key in [*active, ("?", None, "O"), ("n0", None, "I-X"), (None, "O", "O")]:
        for move in -0.02, 0.02:
            moved = enumerated(best.labels, active | {key: active.get(key, 0) + move})
            assert objective(moved, *tiny, l1=0.7, l2=0.1) > lowest


def test_max_margin_nears_the_structured_svms_optimum(enumerated, tiny):
    from scipy.optimize import LinearConstraint, minimize

    X, y = (part[:4] for part in tiny)
    model = CRF(algorithm="max-margin", l2=0.5, max_iterations=2000, tolerance=0).fit(X, y)
    learnt = dict(enumerated.of(model).weights)
    units = [enumerated(model.classes_, {name: 1}) for name in learnt]
    rows, costs = [], []  # One constraint for each rival: w·(gold - rival) + slack >= errors.
    for slack, sequence, gold in zip(np.eye(len(X)), X, map(tuple, y), strict=True):
        counts = [unit.scores(sequence) for unit in units]
        for path in counts[0]:
            rows.append([*(count[gold] - count[path] for count in counts), *slack])
            costs.append(np.not_equal(path, gold).sum())
    rows, size = np.array(rows), len(learnt)
    best = minimize(
        lambda v: 0.5 * v[:size] @ v[:size] + v[size:].sum(),
        np.r_[np.zeros(size), np.full(len(X), 5.0)],
        method="SLSQP",
        constraints=LinearConstraint(rows, costs),
    )
    w = np.array(list(learnt.values()))
    hinges = ((costs - rows[:, :size] @ w)[:, None] * rows[:, size:]).max(0)
    assert 0.5 * w @ w + hinges.sum() == pytest.approx(best.fun, rel=0.01)


@pytest.mark.parametrize("algorithm", ["sgd", "perceptron", "pa", "arow", "max-margin"])
@pytest.mark.parametrize("template", [None, EDGE_TEMPLATES])
def test_online_trainers_learn_as_well_as_lbfgs(chunks, algorithm, template):
    X, y, *test = chunks
    model = CRF(algorithm=algorithm, template=template, max_iterations=8).fit(X, y)
    assert model.score(*test) > CRF(template=template).fit(X, y).score(*test) - 0.03
    assert model.n_iter_ == len(model.history_)


@pytest.fixture(scope="module")
def large():
    """Enough for many steps in a pass, with common attributes that never meet some labels."""
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, (600, 10)) % 500
    labels = (words + (rng.random(words.shape) < 0.2) + np.roll(words, 1, 1) % 2) % 7
    return words.astype(str).tolist(), labels.tolist()


@pytest.mark.parametrize(
    ("kind", "threads", "template"),
    [
        (CRF, 1, ["U:%x[0,0]", "U1:%x[-1,0]", "B"]),
        (CRF, 3, EDGE_TEMPLATES),
        (MEMM, 2, ["U:%x[0,0]", "B"]),
    ],
)
def test_a_stochastic_start_leads_to_the_same_optimum(large, kind, threads, template, monkeypatch):
    monkeypatch.setattr("trfkit._tagging.training.likelihood.SHARED_STEPS_TOKENS", 0)
    stages = set()
    settings = {"template": template, "threads": threads, "l2": 3}
    model = kind(**settings).fit(*large, callback=lambda progress: stages.add(progress.stage))
    plain = kind(**settings, algorithm_options={"sgd_passes": 0}).fit(*large)
    assert "stochastic start" in stages
    assert model.history_[0]["objective"] < 1.01 * plain.objective_
    assert model.objective_ == pytest.approx(plain.objective_, rel=2e-4)


def test_a_stochastic_start_with_hundreds_of_labels(large):
    y = [[int(word) % 200 for word in words] for words in large[0]]
    model = CRF(template=["U:%x[0,0]", "B"], l2=3).fit(large[0], y)
    assert len(model.classes_) == 200
    assert model.history_[0]["objective"] < 1.02 * model.objective_


@pytest.mark.parametrize("algorithm", ["lbfgs", "arow"])
def test_the_same_seed_and_threads_give_the_same_file(large, tmp_path, algorithm, monkeypatch):
    monkeypatch.setattr("trfkit._tagging.training.likelihood.SHARED_STEPS_TOKENS", 0)
    for name in "ab":
        model = CRF(template=["U:%x[0,0]", "B"], algorithm=algorithm, threads=2, max_iterations=4)
        model.fit(*large).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_sequences_weight_counts_as_repeats(tiny):
    X, y = tiny
    weighted = CRF(tolerance=1e-8).fit(X, y, [3, 0] + [1] * 8)
    repeated = CRF(tolerance=1e-8).fit(X[:1] * 3 + X[2:], y[:1] * 3 + y[2:])
    assert weighted.objective_ == pytest.approx(repeated.objective_, rel=1e-6)


def test_a_class_weight_multiplies_each_rival_by_its_errors(enumerated, tiny):
    model = CRF(class_weight={"I-X": 4}).fit(*tiny)
    oracle = enumerated.of(model)
    total = sum(value**2 for value in oracle.weights.values())
    for sequence, gold in zip(*tiny, strict=True):
        chances = oracle.probabilities(sequence)
        missed = {
            path: sum(a == "I-X" != b for a, b in zip(gold, path, strict=True)) for path in chances
        }
        total += np.log(
            sum(p * 4 ** missed[path] for path, p in chances.items()) / chances[tuple(gold)]
        )
    assert model.objective_ == pytest.approx(total, rel=1e-5)


def test_hidden_labels_cost_little(chunks):
    X, y, *test = chunks
    assert CRF().fit(X, hide(y)).score(*test) > CRF().fit(X, y).score(*test) - 0.02


def test_a_warm_start_goes_on_from_the_weights(tiny, optimum, caplog):
    with caplog.at_level(logging.WARNING):
        model = CRF(l2=0.5, max_iterations=3, warm_start=True).fit(*tiny)
    assert model.stop_reason_ == "max_iterations"
    assert "max_iterations" in caplog.text
    reached = model.objective_
    model.set_params(max_iterations=None).fit(*tiny)
    assert model.history_[0]["objective"] < reached
    assert model.objective_ == pytest.approx(optimum.objective_, rel=1e-4)


@pytest.mark.parametrize("algorithm", ["lbfgs", "sgd", "perceptron", "pa", "arow", "max-margin"])
def test_partial_fit_takes_new_labels_and_keeps_the_old(algorithm):
    model = CRF(algorithm=algorithm, transitions="none")
    model.partial_fit([[["a"], ["b"]]] * 20, [["A", "B"]] * 20)
    new = [f"L{k}" for k in range(20)]  # More than one vector holds.
    for _ in range(3):
        model.partial_fit([[[label] for label in new]] * 20, [new] * 20)
    assert model.predict([[["b"], ["L17"], ["a"]]]) == [["B", "L17", "A"]]


def test_early_stopping_keeps_the_best_weights(chunks):
    X, y, X_dev, y_dev = chunks
    model = CRF(patience=2).fit(X, y, X_dev=X_dev, y_dev=y_dev)
    scores = [line["dev_f1"] for line in model.history_]
    assert model.stop_reason_ == "early_stopping"
    assert np.argmax(scores) == len(scores) - 3
    assert model.evaluate(X_dev, y_dev).f1 == max(scores)


@pytest.mark.parametrize(
    ("model", "hidden", "message"),
    [
        (CRF(algorithm="sgd", l1=1), False, "L1"),
        (CRF(algorithm="pa", l2=1), False, "no penalty"),
        (CRF(algorithm="perceptron"), True, "missing labels"),
        (CRF(algorithm="gis"), True, "missing labels"),
        (MEMM(), True, "missing labels"),
        (MEMM(algorithm="arow"), False, "MEMM"),
        (CRF(algorithm="newton"), False, "algorithm"),
        (CRF(l2=-1), False, "l2"),
        (CRF(l1="much"), False, "l1"),
        (CRF(algorithm_options={"speed": 2}), False, "memory"),
        (CRF(class_weight={"Z": 2}), False, "class_weight"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tiny, model, hidden, message):
    with pytest.raises(ParameterError, match=message):
        model.fit(tiny[0], hide(tiny[1]) if hidden else tiny[1])


def test_too_many_weights_are_refused_before_they_are_made():
    words = list(map(str, range(2000)))
    with pytest.raises(ParameterError, match="limit"):
        CRF(template=["B:%x[0,0]"], pairs="all").fit([words], [words])


def test_a_failed_fit_leaves_the_earlier_model(tiny):
    model = CRF(warm_start=True).fit(*tiny)
    before = model.strongest_weights(None)
    with pytest.raises(InputError):
        model.fit([[{"new": 1}], [{"bad": np.nan}]], [["N"], ["O"]])
    assert model.strongest_weights(None) == before


def test_small_data_gives_one_model_on_any_number_of_threads(large):
    one, two = (CRF(threads=threads, max_iterations=5).fit(*large) for threads in (1, 2))
    assert two.objective_ == pytest.approx(one.objective_, rel=1e-5)
