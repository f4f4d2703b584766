import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

from trfkit import InputError, TrfkitError
from trfkit.fields import Ising, MarkovNetwork

TRUTH = {"agree": 0.8, "first": -0.5, "all": 1.0, "last": 0.6}
STATES = [2, 3, 3, 2]
ROWS = np.array(list(itertools.product(*map(range, STATES))))
FEATURES = np.column_stack(
    [
        (np.roll(ROWS, -1, axis=1) == ROWS).sum(axis=1),
        ROWS[:, 0],
        (ROWS[:, :3] == 1).all(axis=1),
        ROWS[:, 3] == 0,
    ]
)


def ring(**options):
    """Four variables whose edges share a weight. FEATURES says the same by enumeration."""
    network = MarkovNetwork(STATES, **options)
    for a, b in [(0, 1), (1, 2), (2, 3), (3, 0)]:
        network.add_features([a, b], {"agree": np.eye(STATES[a], STATES[b])})
    corner = np.zeros((2, 3, 3))
    corner[1, 1, 1] = 1
    network.add_features(0, {"first": [0, 1]}).add_features([0, 1, 2], {"all": corner})
    return network.add_features(3, {"last": [1, 0]})


def samples(count, missing=0.0, seed=0):
    rows = ring().set_weights(TRUTH).sample(count, method="exact", seed=seed)
    return np.ma.masked_array(rows, np.random.default_rng(seed).random(rows.shape) < missing)


def weights(network):
    return np.array(list(network.weights_.values()))


def enumerated_optimum(X, l1, l2, pseudo=False):
    """SciPy's optimum of the enumerated loss, with w split into two parts of at least 0."""
    same = (X[:, None] == ROWS).filled(True)
    matches = same.all(axis=2)
    rivals = [np.delete(same, v, axis=2).all(axis=2) for v in range(4)] if pseudo else [True]

    def objective(parts):
        w = parts[:4] - parts[4:]
        scores = np.broadcast_to(FEATURES @ w, matches.shape)
        shown = logsumexp(scores, 1, matches)
        loss = sum((logsumexp(scores, 1, among) - shown).sum() for among in rivals)
        return loss + l1 * parts.sum() + l2 * w @ w

    result = minimize(objective, np.zeros(8), bounds=[(0, None)] * 8, tol=1e-12)
    return result.x[:4] - result.x[4:], result.fun


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 5), (8, 0)])
@pytest.mark.parametrize(
    ("method", "missing"),
    [
        ("likelihood", 0),
        ("likelihood", 0.3),
        ("em", 0.3),
        ("pseudo-likelihood", 0),
        ("stochastic", 0),
        ("stochastic", 0.3),
    ],
)
def test_each_method_reaches_the_enumerated_optimum(method, missing, l1, l2):
    X = samples(100, missing)
    expected, objective = enumerated_optimum(X, l1, l2, method == "pseudo-likelihood")
    network = ring(method=method, l1=l1, l2=l2, tolerance=1e-10 if l2 else 1e-7).fit(X)
    assert weights(network) == pytest.approx(expected, abs=0.04 if method == "stochastic" else 1e-3)
    assert ((weights(network) == 0) == (abs(expected) < 1e-6)).all()
    assert (weights(network) == 0).any() == (l1 > 0)
    if method != "stochastic":
        assert network.history_[-1]["objective"] == pytest.approx(objective)


@pytest.mark.parametrize("method", ["likelihood", "pseudo-likelihood", "stochastic"])
def test_weights_are_recovered_better_with_more_data(method):
    few, many = (
        np.linalg.norm(weights(ring(method=method).fit(samples(count))) - list(TRUTH.values()))
        for count in (200, 50_000)
    )
    assert many < min(0.06, few / 3)


def mixture(**options):
    network = MarkovNetwork(dict.fromkeys("habcd", 2), **options)
    network.add_features("h", {"h": [-1, 1]})
    for name in "abcd":
        network.add_features(["h", name], {name: [[1, -1], [-1, 1]]})
    return network


@pytest.mark.parametrize("method", ["likelihood", "em", "stochastic"])
def test_a_hidden_variable_is_found(method):
    truth = mixture().set_weights({"h": 0.3, "a": 1.0, "b": 0.8, "c": -0.6, "d": 0.7})
    X = truth.sample(1000, method="exact")[:, 1:]
    network = mixture(hidden="h", method=method, max_iterations=500).fit(X)
    found = weights(network) * np.sign(network.weights_["a"])  # Its states may be swapped.
    assert found == pytest.approx(weights(truth), abs=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_em_never_lowers_the_likelihood(seed):
    X, network = samples(60, 0.5, seed), ring(method="em", max_iterations=1, warm_start=True)
    network.set_weights(dict.fromkeys(TRUTH, -2.0))
    scores = [network.score(X)] + [network.fit(X).score(X) for _ in range(12)]
    assert (np.diff(scores) >= -1e-12).all()
    assert scores[-1] > scores[1]
    objectives = [line["objective"] for line in ring(method="em", l1=1, l2=1).fit(X).history_]
    assert (np.diff(objectives) <= 1e-9).all()


@pytest.mark.parametrize("method", ["likelihood", "em", "pseudo-likelihood", "stochastic"])
def test_zeros_are_respected_and_impossible_rows_named(method):
    network = MarkovNetwork([2, 2], method=method, max_iterations=400)
    network.add_table([0, 1], [[1, 1], [1, 0]]).add_features(0, {"w": [0, 1]})
    network.fit([[0, 0], [0, 1], [1, 0], [1, 0], [1, 0]])
    assert network.weights_["w"] == pytest.approx(np.log(3), abs=0.05)
    with pytest.raises(InputError, match=r"X\[1\] is impossible"):
        network.fit([[0, 0], [1, 1]])


def test_ising_learns_couplings_apart_from_beta():
    truth = Ising.lattice(2, 3, beta=0.5, couplings=np.linspace(-1, 1, 7), fields=0.4)
    model = Ising.lattice(2, 3, beta=0.5).fit(truth.sample(20_000, method="exact"))
    assert model.couplings_ == pytest.approx(truth.couplings_, abs=0.07)
    assert model.fields_ == pytest.approx(truth.fields_, abs=0.07)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [0, 1, 2, 0], r"shape \(4,\); expected \(rows, 4\)"),
        ({}, np.zeros((0, 4)), "at least one row"),
        ({}, [[0, 0, 3, 0]], r"X\[0, 2\] is 3, out of range.*0 to 2"),
        ({}, [[0, 0, -1, 0]], "out of range"),
        ({}, [[0, np.nan, 0, 0]], r"X\[0, 1\].*NaN.*masked_invalid"),
        ({"method": "pseudo-likelihood", "hidden": [0]}, [[0, 0, 0]], "needs every value"),
        ({"method": "guess"}, [[0] * 4], "method must be one of"),
        ({"l2": -1}, [[0] * 4], "l2"),
        ({"max_table": 4}, [[0] * 4], "too large for exact inference"),
    ],
)
def test_bad_training_input_is_named(options, X, message):
    with pytest.raises(TrfkitError, match=message):
        ring(**options).fit(X)


def test_masked_nan_is_missing():
    X = samples(50, 0.2)
    with_nan = np.ma.masked_invalid(X.astype(float).filled(np.nan))
    assert ring().fit(with_nan).weights_ == ring().fit(X).weights_
