import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize, sparse, special

import trfkit
from trfkit import InputError, MaxEnt, ModelFileError, NotFittedError, ParameterError
from trfkit._io import store

SMOOTH = ["gis", "iis", "steepest", "cg-fr", "cg-prp", "lbfgs"]


def data(labels=3, size=150, columns=6):
    """Noisy labels, values that floats hold exactly, an empty column and two equal ones."""
    rng = np.random.default_rng(labels)
    X = rng.integers(1, 9, (size, columns)) * (rng.random((size, columns)) < 0.4) / 4
    y = (X @ rng.normal(size=(columns, labels)) + rng.gumbel(size=(size, labels))).argmax(1)
    y[:labels] = range(labels)
    return np.c_[X, np.zeros(size), X[:, 1]], y


def objective(model, X, y):
    log_p = special.log_softmax(X @ model.coef_.T + model.intercept_, axis=1)
    penalty = model.l1 * np.abs(model.coef_).sum() + model.l2_ * np.square(model.coef_).sum()
    return penalty - log_p[np.arange(len(y)), y].sum()


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("labels", [2, 3, 11])
def test_equals_scikit_learn(width, labels, intercept):
    linear = pytest.importorskip("sklearn.linear_model")
    X, y = data(labels)
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    model = MaxEnt(l2=0.4, intercept=intercept, tolerance=1e-13).fit(X, y, weights)
    C = 1 / 0.4 if labels == 2 else 1 / 0.8
    peer = linear.LogisticRegression(C=C, fit_intercept=intercept, tol=1e-10, max_iter=999)
    peer.fit(X, y, weights)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)
    assert model.score(X, y, weights) == pytest.approx(peer.score(X, y, weights))
    if labels > 2:
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)


@pytest.mark.parametrize("algorithm", SMOOTH)
@pytest.mark.parametrize("options", [{}, {"pairs": "seen", "min_count": 9, "intercept": True}])
def test_every_trainer_reaches_the_optimum(algorithm, options):
    X, y = data(5)
    model = MaxEnt(algorithm=algorithm, tolerance=1e-9, **options).fit(X, y)
    assert model.stop_reason_ == "converged"
    assert model.objective_ == pytest.approx(objective(model, X, y), rel=1e-12)
    gradient = (model.predict_proba(X) - np.eye(5)[y]).T @ X + 2 * model.coef_
    has_weight = np.eye(5)[y].T @ (X > 0) >= options.get("min_count", 0)
    assert np.abs(gradient[has_weight]).max() < 2e-3
    assert not model.coef_[~has_weight].any()
    assert np.diff([line["objective"] for line in model.history_]).max() < 1e-9


@pytest.mark.parametrize(("min_count", "is_mostly_full"), [(2, True), (16, False)])
def test_seen_pairs_whether_few_or_most(min_count, is_mostly_full):
    X, y = data(5)
    model = MaxEnt(pairs="seen", min_count=min_count, tolerance=1e-12).fit(X, y)
    has_weight = np.eye(5)[y].T @ (X > 0) >= min_count
    assert (has_weight[:, has_weight.any(0)].mean() > 0.5) == is_mostly_full
    gradient = (model.predict_proba(X) - np.eye(5)[y]).T @ X + 2 * model.coef_
    assert np.abs(gradient[has_weight]).max() < 1e-4
    assert not model.coef_[~has_weight].any()


@pytest.mark.parametrize("labels", [70, 300])
def test_seen_pairs_among_many_labels(width, labels):
    X, y = data(labels, size=400)
    X = np.c_[X, np.eye(400)[:, :20]]
    model = MaxEnt(pairs="seen", tolerance=1e-12).fit(X, y)
    gradient = (model.predict_proba(X) - np.eye(labels)[y]).T @ X + 2 * model.coef_
    assert np.abs(gradient[np.eye(labels)[y].T @ X > 0]).max() < 1e-3


@pytest.mark.parametrize("algorithm", SMOOTH)
def test_without_a_prior_expected_counts_equal_observed(algorithm):
    X, y = data()
    model = MaxEnt(algorithm=algorithm, l2=0, tolerance=1e-8).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X).T @ X, np.eye(3)[y].T @ X, atol=1e-5)


def test_iis_on_real_values_descends_faster_than_gis():
    X, y = data()
    X *= np.random.default_rng(0).lognormal(size=(len(X), 1))
    iis, gis = (MaxEnt(algorithm=name).fit(X, y) for name in ("iis", "gis"))
    assert np.diff([line["objective"] for line in iis.history_]).max() < 0
    assert iis.objective_ == pytest.approx(MaxEnt().fit(X, y).objective_, rel=2e-6)
    assert iis.n_iter_ < gis.n_iter_ / 2


def test_l1_meets_the_conditions_for_an_optimum():
    X, y = data()
    model = MaxEnt(algorithm="owlqn", l1=3, l2=0, tolerance=1e-8).fit(X, y)
    gradient = (model.predict_proba(X) - np.eye(3)[y]).T @ X
    active = model.coef_ != 0
    assert 0 < active.sum() < 18
    np.testing.assert_allclose(gradient[active], -3 * np.sign(model.coef_[active]), atol=1e-4)
    assert np.abs(gradient[~active]).max() <= 3 + 1e-4


@pytest.mark.parametrize("algorithm", ["gis", "iis", "lbfgs"])
def test_separable_data_without_a_prior_stays_finite(algorithm):
    model = MaxEnt(algorithm=algorithm, l2=0, max_iterations=300).fit([["a"], ["b"]], ["A", "B"])
    assert np.isfinite(model.coef_).all()
    np.testing.assert_allclose(model.predict_proba([["a"], ["b"]]), np.eye(2), atol=1e-2)


def test_every_container_gives_one_model():
    X, y = data()
    dicts = [{str(j): value for j, value in enumerate(row) if value} for row in X]
    expected = MaxEnt().fit(X, y).predict_proba(X)
    for same in (sparse.csr_matrix(X), sparse.coo_array(X), X.tolist(), dicts):
        np.testing.assert_allclose(MaxEnt().fit(same, y).predict_proba(same), expected, atol=1e-9)
    once = MaxEnt().fit(iter(dicts), iter(y))
    np.testing.assert_allclose(once.predict_proba(X), expected, atol=1e-9)


def test_weights_and_attributes_add_up_when_repeated():
    repeated = MaxEnt(tolerance=1e-12).fit([["a", "a"], ["a", "a"], ["a", "b"]], ["x", "x", "y"])
    summed = MaxEnt(tolerance=1e-12).fit([{"a": 2}, ["a", "b"]], ["x", "y"], [2, 1])
    assert summed.attributes_ == ["a", "b"]
    np.testing.assert_allclose(summed.coef_, repeated.coef_, atol=1e-5)


def test_cut_off_drops_rare_attributes():
    model = MaxEnt(min_count=2).fit([["rare", "a"], ["b", "a"], ["b"]], [0, 0, 1])
    assert model.attributes_ == ["a", "b"]
    assert model.objective_ == MaxEnt().fit([["a"], ["b", "a"], ["b"]], [0, 0, 1]).objective_


def test_large_and_negative_values():
    X, y = data()
    X[:, 0] *= -1e5
    model = MaxEnt().fit(X, y)
    assert model.stop_reason_ in ("converged", "precision")
    assert model.n_iter_ < 200
    gradient = (model.predict_proba(X) - np.eye(3)[y]).T @ X + 2 * model.coef_
    assert np.abs(gradient / X.std(0).clip(1)).max() < 0.02
    assert np.isfinite(model.predict_log_proba(X * 1e9)).all()


def test_one_label_no_features_and_no_examples():
    assert MaxEnt().fit([["a"]], ["only"]).predict([["b"], []]).tolist() == ["only", "only"]
    prior = MaxEnt(intercept=True).fit([[]] * 4, [0, 1, 1, 1])
    np.testing.assert_allclose(prior.predict_proba([[]]), [[0.25, 0.75]], atol=1e-3)
    assert prior.predict_proba([]).shape == (0, 2)
    assert prior.score([[], []], [1, 7]) == 0.5


def test_threads():
    X, y = data(20, size=3000, columns=30)
    one, three = (MaxEnt(threads=threads, tolerance=1e-10).fit(X, y) for threads in (1, 3))
    assert three.objective_ == pytest.approx(one.objective_, rel=1e-9)
    assert np.array_equal(three.coef_, MaxEnt(threads=3, tolerance=1e-10).fit(X, y).coef_)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(three.predict_proba, [X] * 3):
            np.testing.assert_allclose(found, one.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("algorithm", SMOOTH)
def test_general_form_ranks_like_enumeration(algorithm):
    rng = np.random.default_rng(0)
    X = [rng.integers(0, 3, (size, 4)) for size in rng.integers(1, 6, 40)]
    y = [rng.integers(len(outcomes)) for outcomes in X]

    def loss(w):
        return w @ w - sum(special.log_softmax(x @ w)[i] for x, i in zip(X, y, strict=True))

    best = optimize.minimize(loss, np.zeros(4))
    model = MaxEnt(form="general", algorithm=algorithm, tolerance=1e-10).fit(X, y)
    np.testing.assert_allclose(model.coef_[0], best.x, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(X)[2], special.softmax(X[2] @ best.x), atol=1e-4)
    predicted = [(x @ best.x).argmax() for x in X]
    assert model.predict(X).tolist() == predicted
    assert model.score(X, y) == pytest.approx(np.mean(np.equal(predicted, y)))


def test_unconditional_model_solves_jaynes_die():
    faces = [{"spots": spots} for spots in range(1, 7)]
    model = MaxEnt(form="general", l2=0).fit([faces], [[0, 0, 0, 1, 1, 0]])
    published = [0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749]  # For a mean of 4.5.
    np.testing.assert_allclose(model.predict_proba([faces])[0], published, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"pairs": "seen", "intercept": True}])
def test_saving_and_pickling(tmp_path, options):
    names = [":", "中", "a b", "back\\slash", "x" * 100_000]
    X = [[name] for name in names]
    model = MaxEnt(**options).fit(X, names)
    model.save(tmp_path / "model")
    for copy in (trfkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(X).tolist() == names
        assert np.array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert (copy.objective_, copy.get_params()) == (model.objective_, model.get_params())


@pytest.mark.parametrize("name", ["weights", "pair_starts", "pair_labels", "attribute_offsets"])
def test_arrays_that_do_not_fit_are_refused(tmp_path, name):
    MaxEnt(pairs="seen").fit(*data()).save(tmp_path / "model")
    kept = store.read(tmp_path / "model")
    wrong = kept.arrays[name][1:] if name == "weights" else kept.arrays[name] + 3
    store.write(tmp_path / "bad", store.Contents("maxent", kept.meta, {**kept.arrays, name: wrong}))
    with pytest.raises(ModelFileError, match="damaged"):
        trfkit.load(tmp_path / "bad")


def test_grid_search_in_a_pipeline():
    pytest.importorskip("sklearn")
    from sklearn import model_selection, pipeline, preprocessing

    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), MaxEnt())
    grid = {"maxent__l2": [1e4, 1]}
    search = model_selection.GridSearchCV(steps, grid, scoring="neg_log_loss", error_score="raise")
    assert search.fit(*data()).best_params_ == {"maxent__l2": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([["a"]], [0, 1]), "X has 1 examples but y has 2"),
        (([["a"]], None), "requires y"),
        (([], []), "no examples"),
        (([7], [0]), r"X\[0\]"),
        (([{"f": np.nan}], [0]), "feature 'f'"),
        (([["a"], ["b"]], [0, "x"]), r"y\[1\]"),
        (([["a"], ["b"]], [0, np.nan]), r"y\[1\]"),
        (([["a"], ["b"]], np.zeros((2, 2))), r"y\[0\]"),
        (([["a"], ["b"]], [0, 1], [1, -1]), r"sample_weight\[1\]"),
        (([["a"], ["b"]], [0, 1], [0, 0]), "all zeros"),
    ],
)
def test_bad_data_is_named_and_keeps_the_earlier_fit(arguments, message):
    model = MaxEnt().fit([["p"], ["q"]], ["P", "Q"])
    with pytest.raises(InputError, match=message):
        model.fit(*arguments)
    assert model.predict([["q"]]).tolist() == ["Q"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": -1}, "l2"),
        ({"l1": "big"}, "l1"),
        ({"algorithm": "newton"}, "algorithm must be one of gis"),
        ({"algorithm": "gis"}, "gis cannot train on negative"),
        ({"algorithm": "iis", "l1": 1}, "iis cannot train with an L1"),
        ({"form": "general", "intercept": True}, "cancels"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ParameterError, match=message):
        MaxEnt(**options).fit([{"a": -1}, {"a": 1}], [0, 1])


def test_other_mistakes():
    with pytest.raises(NotFittedError):
        MaxEnt().predict([["a"]])
    with pytest.raises(InputError, match="has 2 features, but MaxEnt is expecting 8"):
        MaxEnt().fit(*data()).predict(np.ones((1, 2)))
    with pytest.raises(InputError, match=r"y\[0\] is 2; expected a position from 0 to 1"):
        MaxEnt(form="general").fit([[["a"], ["b"]]], [2])
    with pytest.raises(InputError, match=r"X\[0\] has no outcomes"):
        MaxEnt(form="general").fit([[]], [0])
