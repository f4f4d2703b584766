"""The pages of docs/fields."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import trfkit
from trfkit.fields import DBN, RBM, Ising, MarkovNetwork, Tree, TreeCRF, read_conllu

STRIPES = np.random.default_rng(0).integers(0, 2, (500, 4)).repeat(4, axis=1)


def reopened(model):
    model.save("model")
    return pickle.loads(pickle.dumps(trfkit.load("model")))


def ring(**options):
    network = MarkovNetwork([3, 3, 3, 3], **options)
    for v in range(4):
        network.add_features([v, (v + 1) % 4], {"agree": np.eye(3)})
    return network


def test_inference():
    network = MarkovNetwork({"a": 2, "b": 2, "c": 2, "d": 2, "e": 3}, max_table=99, threads=1)
    for pair in ("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"):
        network = network.add_features(pair, {"agree": [[1, 0], [0, 1]]})
    network = network.set_weights({"agree": 1.0}).add_table(["a", "e"], [[4, 1, 0], [1, 1, 2]])
    network = reopened(network.add_energy(["b"], [0, 0]))
    assert list(network.variables) == list("abcde")
    assert network.marginal("c", {"e": 2}).round(3).tolist() == [0.296, 0.704]
    assert network.marginals(evidence={"e": 2})["c"].round(3).tolist() == [0.296, 0.704]
    assert network.marginal(["a", "e"]).shape == (2, 3)
    assert network.most_probable({"e": 2}) == {"a": 1, "b": 1, "c": 1, "d": 1, "e": 2}
    assert network.independent("a", "c", given=["b", "d"])
    assert round(network.log_partition(), 2) == 6.8
    beliefs = network.mean_field(seed=0)
    assert round(beliefs.bound, 2) == round(beliefs.history[-1], 2) == 6.17
    assert set(beliefs.marginals) == set("abcde")
    estimate = network.estimate_log_partition(steps=200, chains=64)
    assert abs(estimate.value - network.log_partition()) < 4 * estimate.standard_error
    assert estimate.effective_chains > 16
    rows = network.sample(10_000, {"e": 2}, chains=8, burn_in=50, thin=2)
    assert round(rows[:, 2].mean(), 1) == 0.7
    network.plot("network.svg")
    assert Path("network.svg").exists()


def test_learning():
    X = ring().set_weights({"agree": 0.8}).sample(5000, method="exact")
    gaps = np.ma.masked_array(X, np.random.default_rng(0).random(X.shape) < 0.3)
    for network, rows in (
        (ring(method="likelihood", l1=0.1, l2=0.1, tolerance=1e-6, warm_start=True), X),
        (ring(method="pseudo-likelihood"), X),
        (ring(method="stochastic", chains=100, learning_rate=0.02, max_iterations=500), X),
        (ring(method="em", seed=1), gaps),
        (ring(hidden=[0]), X[:, 1:]),
    ):
        assert round(network.fit(rows).weights_["agree"], 1) == 0.8
    seen = []
    network = ring().fit(X, callback=seen.append)
    assert seen
    assert network.history_
    each = network.score_samples(X, log_z=network.log_partition())
    assert network.score(X) == pytest.approx(each.mean())
    assert network.score(X) < network.pseudo_score(X) < 0


def test_ising():
    assert round(Ising.lattice(4, 4, beta=0.4).log_partition(), 3) == 13.187
    lattice = Ising.lattice(64, 64, beta=0.6, periodic=True)
    spins = lattice.sample(100, chains=1, start=1)
    assert round(lattice.energy(spins).mean() / 64**2, 1) == -1.9
    Ising.lattice(4, 4).plot_samples("ising.png", betas=[0.2, 0.6])
    pair = reopened(Ising(2, [(0, 1)], couplings=0.5, fields=[1, 0]))
    assert pair.most_probable({0: -1}) == {0: -1, 1: -1}
    learnt = Ising(2, [(0, 1)]).fit(pair.sample(5000, method="exact"))
    assert [*learnt.couplings_, *learnt.fields_] == pytest.approx([0.5, 1, 0], abs=0.1)


def test_structure():
    grid = Ising.lattice(3, 3, beta=0.5)
    X = grid.sample(5000, method="exact")
    full = Ising.fully_connected(9, method="pseudo-likelihood")
    found = full.select_edges(X[:4000], held_out=X[4000:])
    assert sorted(found.model.edges.tolist()) == sorted(grid.edges.tolist())
    assert found.l1 in found.scores

    truth = MarkovNetwork({"a": 2, "b": 2, "c": 2}).add_table(["a", "c"], [[1, 6], [1, 1]])
    X, network = truth.sample(20_000, method="exact"), MarkovNetwork({"a": 2, "b": 2, "c": 2})
    assert list(network.induce_features(X, 10, max_order=3, min_gain=0.001)) == ["a=0 & c=1"]
    assert network.edges == [("a", "c")]
    full = MarkovNetwork.fully_connected({"a": 2, "b": 2, "c": 2})
    found = full.select_edges(X[:9000], held_out=X[9000:], strengths=[30], threshold=0.1)
    assert found.model.edges == [("a", "c")]


def test_the_rbm():
    stripes = STRIPES ^ (np.random.default_rng(1).random(STRIPES.shape) < 0.05)
    model = reopened(RBM(8, learning_rate=0.3).fit(stripes[:400]))
    assert model.score(stripes[400:]) > -7.5
    estimate = model.estimate_log_partition(steps=500, chains=128)
    assert abs(estimate.value - model.log_partition()) < 0.1
    assert model.score_samples(stripes, log_z=0) == pytest.approx(-model.free_energy(stripes))
    shapes = [model.weights_.shape, model.visible_bias_.shape, model.hidden_bias_.shape]
    assert shapes == [(16, 8), (16,), (8,)]
    assert model.sample(3).shape == (3, 16)
    model.plot_filters("filters.png", shape=(2, 8))
    model.plot_samples("samples.png")
    other = RBM(hidden=4, method="cd", k=2, epochs=2, batch_size=8, l2=0.1, seed=1).fit(stripes)
    assert other.transform(stripes).shape == (500, 4)


def test_the_dbn():
    model = reopened(DBN([16, 8], learning_rate=0.3).fit(STRIPES))
    features, labels = model.transform(STRIPES), STRIPES[:, 0]
    assert (
        trfkit.MaxEnt().fit(features[:400], labels[:400]).score(features[400:], labels[400:]) == 1
    )
    assert model.sample(3).shape == (3, 16)
    assert [type(layer) for layer in model.layers_] == [RBM, RBM]
    model.plot_samples("samples.png")


def test_the_tree_crf(write):
    X = [
        Tree([["dogs"], ["bark"]], parents=[1, -1], edges=[["left"], []]),
        Tree([["the"], ["bark"], ["peels"]], parents=[1, 2, -1]),
    ]
    y = [["NOUN", "VERB"], ["DET", "NOUN", "VERB"]]
    model = reopened(TreeCRF(l1=0, l2=0.1, tolerance=1e-4, max_iterations=99).fit(X, y))
    new = Tree([["the"], ["dogs"], ["bark"]], parents=[1, 2, -1], names=["the", "dogs", "bark"])
    assert model.predict([new]) == [["DET", "NOUN", "VERB"]]
    assert model.predict_proba([new])[0].shape == (3, len(model.classes_))
    assert all(-2 < value < 0 for value in model.log_probability(X, y))
    assert model.score(X, y) == 1
    assert model.vertex_weights_
    assert model.edge_weights_
    model.plot("tree.svg", new)

    rows = "1 Cafés _ NOUN NNS _ 2 nsubj _ _\n2 open _ VERB VBP _ 0 root _ _\n".replace(" ", "\t")
    write("train.conllu", rows)
    assert TreeCRF().fit("train.conllu").score("train.conllu") == 1
    write("latin.conllu", rows, "latin-1")
    model = TreeCRF(label="XPOS", relations=True, pairs="all")
    assert model.fit("latin.conllu", encoding="latin-1").predict("train.conllu") == [["NNS", "VBP"]]
    [tree], labels = read_conllu("latin.conllu", encoding="latin-1")
    assert (list(tree.parents), labels) == ([1, -1], [["NOUN", "VERB"]])
