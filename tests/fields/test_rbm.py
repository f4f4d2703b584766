import itertools

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.special import expit, logsumexp

from benchmarks import fields_data
from trfkit import MaxEnt, NotFittedError, TrfkitError
from trfkit._native.fields import update_weights
from trfkit.fields import DBN, RBM


def bits(count):
    return np.array(list(itertools.product([0, 1], repeat=count)))


def randomise(model, seed=0):
    rng = np.random.default_rng(seed)
    for array in (model.weights_, model.visible_bias_, model.hidden_bias_):
        array[:] = rng.normal(size=array.shape)
    return model


def random_rbm(visible, hidden):
    return randomise(RBM(hidden, epochs=0).fit(np.eye(visible)))


def joint_scores(model):
    v, h = map(bits, model.weights_.shape)
    return (v @ model.visible_bias_)[:, None] + h @ model.hidden_bias_ + v @ model.weights_ @ h.T


def frequencies(rows):
    width = rows.shape[1]
    return np.bincount(rows @ 2 ** np.arange(width)[::-1], minlength=2**width) / len(rows)


@pytest.mark.parametrize("shape", [(9, 5), (4, 13), (1, 1)])
def test_likelihood_equals_enumeration(width, shape):
    model = random_rbm(*shape)
    scores = joint_scores(model)
    expected = logsumexp(scores, axis=1) - logsumexp(scores)
    assert model.score_samples(bits(shape[0])) == pytest.approx(expected, abs=1e-4)


def test_wide_layers_equal_plain_arithmetic(width):
    model, rng = random_rbm(37, 221), np.random.default_rng(1)
    model.weights_[0] *= 1000
    rows = rng.integers(0, 2, (19, 37))
    inputs = rows @ model.weights_ + model.hidden_bias_
    assert model.transform(rows) == pytest.approx(expit(inputs), abs=1e-4)
    expected = -rows @ model.visible_bias_ - np.logaddexp(0, inputs).sum(axis=1)
    assert model.free_energy(rows) == pytest.approx(expected, rel=1e-5)

    visible, hidden = (rows * rng.random(37)).astype("f"), rng.normal(size=(19, 221)).astype("f")
    expected = 0.5 * model.weights_ + visible.T @ hidden
    update_weights(model.weights_, 0.5, visible, hidden)
    assert model.weights_ == pytest.approx(expected, abs=1e-3)


def test_samples_and_ais_agree_with_enumeration(width):
    model = random_rbm(5, 6)
    scores = joint_scores(model)
    expected = np.exp(logsumexp(scores, axis=1) - logsumexp(scores))
    assert frequencies(model.sample(10_000, sweeps=20)) == pytest.approx(expected, abs=0.015)
    for steps in (3, 300):  # It is unbiased however short the path.
        estimate = model.estimate_log_partition(chains=30_000 // steps * 4, steps=steps)
        assert estimate.standard_error < 0.05
        assert estimate.value == pytest.approx(logsumexp(scores), abs=4 * estimate.standard_error)


@pytest.mark.parametrize(("method", "k"), [("pcd", 1), ("cd", 1), ("cd", 5)])
def test_training_beats_independent_pixels(bars, method, k):
    model = RBM(12, method=method, k=k, epochs=60, learning_rate=0.3).fit(bars)
    assert model.score(bars) > -16 * np.log(2) + 4


def test_a_prior_shrinks_the_weights(bars):
    free, held = (RBM(8, l2=l2, epochs=20, learning_rate=0.3).fit(bars) for l2 in (0, 20))
    assert abs(held.weights_).mean() < abs(free.weights_).mean() / 2


def test_a_large_machine_is_scored_by_ais():
    model = random_rbm(25, 25)
    model.weights_[:] = 0
    with pytest.raises(TrfkitError, match="too large for an exact ln Z"):
        model.log_partition()
    expected = -np.logaddexp(0, model.visible_bias_).sum()
    assert model.score(np.zeros((1, 25))) == pytest.approx(expected, abs=0.05)


def test_ais_adds_chains_until_enough_are_effective():
    model = random_rbm(9, 9)
    assert model.estimate_log_partition(chains=128, steps=25).effective_chains < 64
    assert 64 <= model.estimate_log_partition(steps=25).effective_chains < 128
    assert model.estimate_log_partition() == model.estimate_log_partition(chains=128)


@pytest.mark.slow
def test_scores_from_a_doubtful_estimate_are_refused():
    model = random_rbm(25, 25)
    model.weights_ *= 1e4
    with pytest.raises(TrfkitError, match="effective chains"):
        model.score(np.eye(25))
    assert model.score_samples(np.eye(25), log_z=0) == pytest.approx(-model.free_energy(np.eye(25)))


def test_inputs_of_any_form_give_one_model(bars):
    forms = bars, bars.astype(bool), bars.tolist(), csr_matrix(bars), np.asfortranarray(bars)
    first, *others = (RBM(3, epochs=1).fit(X).weights_ for X in forms)
    assert all((first == other).all() for other in others)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBM().fit([[0, 255]]), r"X\[0, 1\] is 255; out of range"),
        (lambda: RBM().fit([[0, np.nan]]), "NaN"),
        (lambda: RBM().fit([0, 1]), "shape"),
        (lambda: RBM().fit(np.ma.masked_equal([[0, 1]], 1)), "masked"),
        (lambda: RBM(0).fit([[0]]), "hidden"),
        (lambda: RBM(method="sgd").fit([[0]]), "method"),
        (lambda: random_rbm(3, 2).transform([[0, 1]]), r"expected \(rows, 3\)"),
        (lambda: random_rbm(2, 2).score([[0, 0.5]]), "needs 0 or 1"),
        (lambda: DBN(5).fit([[0]]), "list the layers' sizes"),
        (lambda: DBN([5, 0]).fit([[0]]), "hidden"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(TrfkitError, match=message):
        call()


@pytest.mark.parametrize("model", [RBM(), DBN()])
def test_use_before_fitting_is_named(model):
    with pytest.raises(NotFittedError):
        model.transform([[0]])
    with pytest.raises(NotFittedError):
        model.sample(1)


def test_a_dbn_is_trained_greedily(bars):
    stages = []
    model = DBN([6, 4], epochs=2).fit(bars, callback=lambda step: stages.append(step.stage))
    below = RBM(6, epochs=2).fit_transform(bars)
    assert (model.transform(bars) == RBM(4, epochs=2, seed=1).fit_transform(below)).all()
    assert stages == ["layer 1", "layer 1", "layer 2", "layer 2"]


def test_a_dbn_samples_from_an_undirected_top_and_a_directed_layer():
    model = DBN([3, 4], epochs=0).fit(np.eye(4))
    bottom, top = (randomise(layer, seed) for seed, layer in enumerate(model.layers_))
    middle = np.exp(logsumexp(joint_scores(top), axis=1) - top.log_partition())
    below = np.exp(joint_scores(bottom) - logsumexp(joint_scores(bottom), axis=0))
    assert frequencies(model.sample(20_000, sweeps=20)) == pytest.approx(below @ middle, abs=0.012)


@pytest.fixture(scope="module")
def digits(corpora):
    return fields_data.digits(0, corpora / "mnist5k_binary")


def test_persistent_chains_beat_cd_on_digits(digits):
    train, _, test, _ = digits
    persistent, restarted = (RBM(20, method=method).fit(train) for method in ("pcd", "cd"))
    log_z = persistent.log_partition()
    assert persistent.score_samples(test, log_z=log_z).mean() > max(-145, restarted.score(test))
    assert persistent.estimate_log_partition(steps=2000).value == pytest.approx(log_z, abs=0.5)


def test_a_dbns_features_beat_pixels(digits):
    train, labels, test, answers = digits
    model = DBN([128, 128], epochs=8).fit(train)
    learnt = MaxEnt(tolerance=1e-2).fit(model.transform(train), labels)
    raw = MaxEnt(tolerance=1e-2).fit(train, labels)
    assert learnt.score(model.transform(test), answers) > raw.score(test, answers)


@pytest.mark.parametrize(("rows", "hidden"), [(1, 3), (300, 150)])
def test_sparse_products_equal_dense_ones(width, rows, hidden):
    rng, model = np.random.default_rng(0), random_rbm(7, hidden)
    visible = (rng.random((rows, 7)) * (rng.random((rows, 7)) < 0.4)).astype(np.float32)
    means = model.transform(visible)
    assert means == pytest.approx(expit(visible @ model.weights_ + model.hidden_bias_), abs=1e-5)
    weights = model.weights_.astype(np.float32)
    update_weights(weights, 0.5, visible, means)
    assert weights == pytest.approx(model.weights_ / 2 + visible.T @ means, abs=1e-3)
