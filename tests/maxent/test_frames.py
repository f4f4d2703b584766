"""Data frames, rows of numbers, and scikit-learn's conventions."""

import pickle
import tracemalloc

import numpy as np
import pytest

import trfkit
from trfkit import InputError, MaxEnt
from trfkit._maxent import prediction as maxent

Y = ["out", "back", "out", "back"]
FRAMES = {
    "text": {"from": ["a", "b", "a", "b"], "to": ["b", "a", "b", "a"]},
    "mixed": {"from": ["a", "b", "a", "b"], "km": [1.5, 0, 2, -1]},
    "numbers": {"km": [1.5, 0, 2, -1], "late": [False, True, False, True]},
}


class Frame:
    """What the data frames of every library have in common."""

    def __init__(self, cells):
        self.columns, self.rows = list(cells), list(zip(*cells.values(), strict=True))

    def __array__(self, dtype=None, copy=None):
        return np.array(self.rows, object)


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_is_its_rows_as_dicts(tmp_path, kind):
    frame = Frame(cells := FRAMES[kind])
    dicts = [dict(zip(cells, row, strict=True)) for row in frame.rows]
    from_dicts = MaxEnt().fit(dicts, Y)
    expected = from_dicts.predict_proba(dicts)
    MaxEnt().fit(frame, Y).save(tmp_path / "model")
    model = trfkit.load(tmp_path / "model")
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (list(cells), 2)
    assert set(model.attributes_) == set(from_dicts.attributes_)
    assert model.score(frame, Y) == 1

    reordered = Frame({"extra": [1] * 4, **dict(reversed(cells.items()))})
    for X in (frame, reordered, dicts, iter(dicts), frame.rows, np.asarray(frame)):
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)
    np.testing.assert_allclose(from_dicts.predict_proba(reordered), expected)
    with pytest.raises(InputError, match="has no column"):
        model.predict(Frame(dict([cells.copy().popitem()])))
    with pytest.raises(InputError, match=r"X\[1\]: 3 "):
        model.predict([frame.rows[0], (*frame.rows[1], 1)])


def test_a_frames_columns_are_never_taken_in_order():
    model = MaxEnt().fit(Frame({"age": [1, 0], "pay": [0, 1]}), ["old", "rich"])
    assert model.predict(Frame({"Pay": [0, 1], "Age": [1, 0]})).tolist() == ["old", "rich"]
    with pytest.raises(InputError, match="has no column 'age'"):
        model.predict(Frame({"wage": [0, 1], "years": [1, 0]}))


def test_a_model_of_lists_takes_a_frames_rows_as_lists():
    frame = Frame({"first": ["a", "b"], "second": ["c", "d"]})
    assert MaxEnt().fit(frame.rows, [0, 1]).predict(frame).tolist() == [0, 1]


def test_a_model_of_a_numeric_frame_reads_a_table_by_name(tmp_path):
    (tmp_path / "t.csv").write_text("late,km,label\n1,0,back\n0,2,out\n")
    model = MaxEnt(file_format="values", header=True).fit(Frame(FRAMES["numbers"]), Y)
    expected = model.predict_proba([[0, 1], [2, 0]])
    np.testing.assert_allclose(model.predict_proba(tmp_path / "t.csv"), expected)


def test_lists_of_numbers_are_a_matrix():
    rows = [[0, 0, 1.5], [1, 0, 0]]
    model = MaxEnt().fit(rows, [0, 1])
    np.testing.assert_allclose(model.coef_, MaxEnt().fit(np.array(rows), [0, 1]).coef_)
    with pytest.raises(InputError, match=r"X\[0\]: 2 number\(s\), where 3 are expected"):
        model.predict([[1, 0]])
    with pytest.raises(InputError, match=r"X\[2\]: 1 number"):
        MaxEnt().fit([*rows, [7]], [0, 1, 0])
    assert not hasattr(MaxEnt().fit([["a"], ["b"]], [0, 1]), "n_features_in_")


def test_a_few_fractional_labels_are_classes():
    assert MaxEnt().fit([["a"], ["b"]] * 9, [0.5, 1.5] * 9).predict([["b"]]).tolist() == [1.5]


def test_prediction_takes_flat_memory(command, tmp_path, monkeypatch):
    X, y = [[f"f{n}"] for n in range(500)], [f"y{n}" for n in range(500)]
    model = MaxEnt(pairs="seen", threads=1).fit(X, y)
    whole = model.predict_proba(X)
    model.save(tmp_path / "model")
    monkeypatch.setattr(maxent, "_SCORES_AT_ONCE", 30_000)
    np.testing.assert_array_equal(model.predict_proba(X), whole)
    lines = "".join(f"? {row[0]}\n" for row in X) * 8
    for options in ([], ["--top", 2]):
        tracemalloc.start()
        printed = command("maxent", "predict", tmp_path / "model", *options, stdin=lines).stdout
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert [line.split()[0] for line in printed.splitlines()] == y * 8
        assert peak < 4000 * 500 * 8 / 3


def test_metadata_routing():
    sklearn = pytest.importorskip("sklearn")
    from sklearn import model_selection, pipeline, preprocessing

    X, y, weights = np.c_[np.arange(8.0)], np.arange(8) // 4, [1, 9] * 4
    with sklearn.config_context(enable_metadata_routing=True):
        steps = pipeline.make_pipeline(preprocessing.StandardScaler(), MaxEnt())
        assert model_selection.cross_val_score(steps, X, y, cv=2).min() >= 0.75
        for wanted in True, False:
            model = sklearn.clone(MaxEnt().set_fit_request(sample_weight=wanted))
            scaler = preprocessing.StandardScaler(with_mean=False, with_std=False)
            steps = pipeline.make_pipeline(scaler.set_fit_request(sample_weight=True), model)
            steps.fit(X, y, sample_weight=weights)
            assert model.objective_ == MaxEnt().fit(X, y, weights if wanted else None).objective_


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks():
    checks = pytest.importorskip("sklearn.utils.estimator_checks")
    results = checks.check_estimator(MaxEnt(threads=1), on_fail=None)
    failed = [result["check_name"] for result in results if result["status"] == "failed"]
    assert len(results) > 50
    assert failed == ["check_dtype_object"]  # The manual says why.
    with pytest.raises(trfkit.NotFittedError) as caught:
        MaxEnt().predict([["a"]])
    assert type(pickle.loads(pickle.dumps(caught.value))) is trfkit.NotFittedError
