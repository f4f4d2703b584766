import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from benchmarks.fields_data import grid_samples
from trfkit.fields import Ising, MarkovNetwork


@pytest.mark.parametrize(
    ("method", "shape"), [("pseudo-likelihood", (4, 4)), ("likelihood", (3, 3))]
)
def test_l1_recovers_a_grid(method, shape):
    edges, X = grid_samples(0, shape)
    selection = Ising.fully_connected(shape, method=method).select_edges(X[:4000], X[4000:])
    found = set(map(tuple, selection.model.edges.tolist()))
    assert 2 * len(found & edges) / (len(found) + len(edges)) >= 0.95
    assert selection.scores[selection.l1] == pytest.approx(max(selection.scores.values()), abs=0.01)
    score = selection.model.score if method == "likelihood" else selection.model.pseudo_score
    assert score(X[4000:]) == pytest.approx(selection.scores[selection.l1])


def test_a_threshold_drops_what_a_weak_penalty_keeps():
    edges, X = grid_samples(0, (2, 3), 3000)
    full = Ising.fully_connected(6)
    assert len(full.select_edges(X, X, strengths=[1], threshold=0).model.edges) > len(edges)
    model = full.select_edges(X, X, strengths=[1], threshold=0.2).model
    assert set(map(tuple, model.edges.tolist())) == edges


def test_l1_recovers_a_chain_of_three_states():
    states = dict.fromkeys("abcd", 3)
    truth = MarkovNetwork(states)
    for edge in ("ab", "bc", "cd"):
        truth.add_energy(list(edge), -1.2 * np.eye(3))
    X = truth.sample(6000, method="exact")
    model = (
        MarkovNetwork.fully_connected(states).select_edges(X[:4000], X[4000:], threshold=0.3).model
    )
    assert model.edges == truth.edges
    assert model.weights_["a=1 & b=1"] == pytest.approx(1.2, abs=0.2)


def conjunctions():
    triple = np.zeros((2, 2, 2))
    triple[1, 1, 0] = -2.0
    truth = MarkovNetwork(dict.fromkeys("abcde", 2)).add_energy(["a", "b", "c"], triple)
    return truth.add_energy(["d", "e"], [[0, -1.5], [0, 0]]).sample(4000, method="exact")


@pytest.mark.parametrize("method", ["likelihood", "pseudo-likelihood"])
def test_greedy_conjunction_finds_the_true_features(method):
    network = MarkovNetwork(dict.fromkeys("abcde", 2), method=method)
    gains = network.induce_features(conjunctions(), 10, min_gain=0.003)
    assert len(gains) < 5
    expected = np.array([1, 1, 1, 1, 1, 1, np.exp(2), 1]) / (7 + np.exp(2))
    assert network.marginal(["a", "b", "c"]).ravel() == pytest.approx(expected, abs=0.015)
    assert network.weights_["d=0 & e=1"] == pytest.approx(1.5, abs=0.15)
    assert network.independent(["a", "b", "c"], ["d", "e"])


def test_a_gain_is_the_best_that_one_new_weight_can_do():
    X, network = conjunctions(), MarkovNetwork(dict.fromkeys("abcde", 2))
    network.induce_features(X, 2)
    held, before = network.weights_, network.score(X)
    [(name, gain)] = network.induce_features(X, 1).items()
    assert name.count("&") == 2  # It extends a feature of the earlier call.
    best = minimize_scalar(lambda w: -network.set_weights(held | {name: w}).score(X))
    assert gain == pytest.approx(-best.fun - before)
