"""What every model here promises: saving, pickling, threads, scikit-learn and pictures."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trfkit
from trfkit import ModelFileError, TrfkitError
from trfkit._io import store
from trfkit.fields import DBN, RBM, Ising, MarkovNetwork, Tree, TreeCRF

ODD = ["$a^", "中", ("x", 1), "a\\ b\n"]
TREE = Tree([{"a": 1.5}, {"中": "x"}, ["a"]], [-1, 0, 0], [[], ["e"], {"e": -2}], ODD[:1] * 3)


def network():
    model = MarkovNetwork(dict.fromkeys(ODD, 2), hidden=[("x", 1)], l2=0.5)
    model.add_table(ODD[:2], [[1, 0], [2, 3]]).add_features(ODD[1:3], {("w", 0): np.eye(2)})
    return model.add_features(ODD[2:], {7: np.eye(2)}).fit([[0, 0, 1], [1, 1, 1], [1, 1, 0]])


def ising():
    return Ising.lattice(2, 3, beta=0.5, fields=np.ones((2, 3)), l2=1).fit([[1] * 6, [1, -1] * 3])


def field_answers(model):
    return model.log_partition(), model.sample(300).tolist(), model.most_probable()


def layer_answers(model):
    return model.transform(np.eye(4)).tolist(), model.sample(20, sweeps=9).tolist()


def tree_answers(model):
    return model.predict([TREE]), model.predict_proba([TREE])[0].tolist(), model.edge_weights_


MODELS = {
    "markov-network": (network, field_answers),
    "ising": (ising, field_answers),
    "rbm": (lambda: RBM(3, epochs=2).fit(np.eye(4)), layer_answers),
    "dbn": (lambda: DBN([3, 2], epochs=2).fit(np.eye(4)), layer_answers),
    "tree-crf": (lambda: TreeCRF().fit([TREE], [[":", "a b", "中"]]), tree_answers),
}


@pytest.fixture(params=MODELS)
def case(request):
    make, answers = MODELS[request.param]
    return request.param, make(), answers


def test_saving_and_pickling_keep_every_answer(case, tmp_path, command):
    kind, model, answers = case
    model.save(tmp_path / "model")
    assert answers(trfkit.load(tmp_path / "model")) == answers(model)
    assert answers(pickle.loads(pickle.dumps(model))) == answers(model)
    assert command.json("info", tmp_path / "model")["kind"] == kind


def test_arrays_that_do_not_fit_are_refused(case, tmp_path):
    kind, model, _ = case
    model.save(tmp_path / "model")
    saved = store.read(tmp_path / "model")
    for name, array in saved.arrays.items():
        changes = [np.full_like(array, np.nan)] if array.dtype.kind == "f" else []
        if array.dtype.kind == "i":
            changes += [array + 1000, array - 1000]
        for changed in [*changes, array.ravel()[:-1]]:
            store.write(
                tmp_path / "bad", store.Contents(kind, saved.meta, saved.arrays | {name: changed})
            )
            with pytest.raises(ModelFileError, match="damaged"):
                trfkit.load(tmp_path / "bad")


def test_threads_share_a_model(case):
    _, model, answers = case
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(answers, [model] * 6))
    assert results == [answers(model)] * 6


def test_samples_do_not_depend_on_the_number_of_threads(bars):
    for model in Ising.lattice(6, 6, beta=0.3), network(), RBM(9, epochs=1).fit(bars):
        one, two = (model.set_params(threads=n).sample(100, seed=3) for n in (1, 2))
        assert (one == two).all()
        assert (one != model.sample(100, seed=4)).any()


@pytest.mark.slow
def test_scikit_learn_searches_and_pipelines(bars):
    pytest.importorskip("sklearn")
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    for model, X, y in [
        (Ising.lattice(2, 2), [[1] * 4, [-1] * 4] * 5, None),
        (MarkovNetwork.fully_connected([2, 2]), [[0, 1]] * 10, None),
        (TreeCRF(l1=0.1), [TREE] * 4, [["x", "y", "z"]] * 4),
    ]:
        search = GridSearchCV(model, {"l2": [1e9, 0.1], "l1": [1e9, 0]}, cv=2, error_score="raise")
        assert search.fit(X, y).best_params_["l1"] == 0
    for layers in RBM(20, learning_rate=0.3), DBN([20, 20], learning_rate=0.3):
        pipeline = make_pipeline(layers, trfkit.MaxEnt(l2=0.01))
        assert pipeline.fit(bars, bars[:, 0]).score(bars, bars[:, 0]) > 0.9


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_in_pictures(tmp_path):
    pytest.importorskip("matplotlib")
    network().plot(tmp_path / "graph.svg")
    MODELS["tree-crf"][0]().plot(tmp_path / "tree.svg", TREE._replace(names=["$a^$"] * 3))
    Ising(3, [(0, 1)]).plot_samples(tmp_path / "ring.svg", [0.25])
    for name, text in [("graph", "$a^"), ("tree", "$a^$"), ("ring", "β = 0.25")]:
        assert text in (tmp_path / f"{name}.svg").read_text("utf-8")
    with pytest.raises(TrfkitError, match="images of 3 units"):
        RBM(2, epochs=0).fit(np.eye(3)).plot_filters(tmp_path / "filters.png")
