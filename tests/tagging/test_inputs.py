"""Python's inputs, awkward and wrong, and what every tagger promises."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import trfkit
from trfkit import CRF, HMM, MEMM, InputError, ModelFileError, NotFittedError
from trfkit._io import store

KINDS = [CRF, MEMM, HMM]


def test_every_form_of_the_same_features_gives_the_same_model():
    rng = np.random.default_rng(0)
    dense = list(rng.integers(-2, 3, (12, 4, 5)) / 2)
    y = [(rows[:, 0] + rows[:, 1] > 0).astype(int) for rows in dense]
    dicts = [[{f"x{j}": x for j, x in enumerate(row)} for row in rows] for rows in dense]
    forms = [dense, list(map(sparse.csr_array, dense)), dicts, np.array(dense)]
    results = [CRF(pairs="all", tolerance=1e-9).fit(X, y).predict_marginals(X) for X in forms]
    for other in results[1:]:
        np.testing.assert_allclose(other, results[0], atol=1e-4)


def test_a_generator_is_read_once_and_not_held():
    class Sequence(list):
        pass

    alive = weakref.WeakValueDictionary()

    def sequences():
        for number in range(50):
            assert len(alive) <= 3
            alive[number] = sequence = Sequence([{"w": "a"}, {"w": "b"}])
            yield sequence

    model = CRF().fit(sequences(), (iter("AB") for _ in range(50)))
    assert model.predict(sequences()) == [["A", "B"]] * 50


def test_repeated_attributes_add_up(tiny):
    model = CRF().fit(*tiny)
    twice, double = model.predict_marginals([[["B", "B"]], [{"B": 2}]])
    np.testing.assert_allclose(twice, double, rtol=1e-6)


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_large_and_negative_values(kind):
    X, y = [[{"x": 1e5}, {"x": -1e5}], [{"x": -1e5}, {"x": 2e5}]], [["P", "N"], ["N", "P"]]
    model = kind().fit(X, y)
    assert model.predict(X) == y
    np.testing.assert_allclose(np.sum(model.predict_marginals(X), 2), 1, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_very_long_and_empty_sequences(kind):
    model = kind().fit([["a", "b"], []], [["A", "B"], []])
    X, y = [["a", "b"] * 50_000, []], [["A", "B"] * 50_000, []]
    assert np.isfinite(model.log_probability(X, y)).all()
    assert model.predict(X) == y
    assert model.predict_marginals([[]])[0].shape == (0, 2)
    assert model.predict_nbest([[]], 2) == [[([], 1.0)]]
    assert model.predict_confidence([[]])[0].labels == []
    assert model.predict([]) == []


@pytest.mark.parametrize("kind", KINDS)
def test_one_label(kind):
    assert kind().fit([["a", "b"]], [["O", "O"]]).predict([["c"]]) == [["O"]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("named", [False, True])
def test_odd_names_survive_saving_and_pickling(kind, named, tmp_path):
    labels = [":", "中", "a b", "back\\slash", "long"]
    tokens = [*labels[:-1], "x" * 100_000]
    X = [[[token] for token in tokens] if named else tokens] * 5
    model = kind().fit(X, [labels] * 5)
    model.save(tmp_path / "model")
    for copy in trfkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert type(copy) is kind
        assert copy.predict(X[:1]) == [labels]
        assert copy.strongest_weights(None) == model.strongest_weights(None)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_may_share_a_model(kind, chunks):
    model = kind().fit(*chunks[:2])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict, [chunks[2]] * 4)) == [model.predict(chunks[2])] * 4


def test_scikit_learn_can_search(chunks):
    selection = pytest.importorskip("sklearn.model_selection")
    search = selection.GridSearchCV(CRF(), {"l2": [1e4, 0.1]}, cv=2).fit(*chunks[:2])
    assert search.best_params_ == {"l2": 0.1}


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([["a"], ["b"]], [["A"]], r"y\[1\]"),
        ([["a", "b"]], [["A"]], r"y\[0\] has 1 labels for 2"),
        (["a", "b"], ["A", "B"], r"X\[0\] must be a list"),
        ([{"w": "a"}], [["A"]], r"X\[0\]"),
        ([["a"]], ["A"], r"y\[0\] must be a list"),
        ("train.txt", None, "TaggedFile"),
        ([[{"size": np.nan}]], [["A"]], "size"),
        ([[{"size": np.inf}]], [["A"]], "size"),
        ([[{"size": None}]], [["A"]], "size"),
        ([["a", "b"]], [["A", 1.5]], r"y\[0\]\[1\]"),
        ([["a"]], None, "no labels"),
        ([], [], "no tokens"),
    ],
)
def test_bad_data_is_named(X, y, message):
    with pytest.raises(InputError, match=message):
        CRF().fit(X, y)


@pytest.mark.parametrize("kind", KINDS)
def test_predicting_before_fitting(kind):
    with pytest.raises(NotFittedError):
        kind().predict([["a"]])


@pytest.mark.parametrize("name", ["offsets", "targets", "name_offsets", "values"])
def test_a_damaged_array_is_refused_before_it_is_used(name, tmp_path):
    CRF().fit([["a", "b"]], [["A", "B"]]).save(path := tmp_path / "model")
    contents = store.read(path)
    damaged = contents.arrays[name].copy()
    damaged[1] = np.nan if name == "values" else 2**30
    store.write(
        path, store.Contents(contents.kind, contents.meta, contents.arrays | {name: damaged})
    )
    with pytest.raises(ModelFileError):
        trfkit.load(path)
