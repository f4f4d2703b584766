import copy
import gc
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trfkit
from benchmarks import adapters
from trfkit.compat import pycrfsuite
from trfkit.compat.sklearn_crfsuite import CRF, metrics

FITTED = "classes_ tagger_ size_ num_attributes_ attributes_ state_features_ transition_features_"


@pytest.fixture(scope="module")
def model(train):
    return CRF(c1=0.1, c2=0.1, all_possible_transitions=True).fit(*train)


def test_the_same_arguments_in_the_same_order(real_sklearn):
    arguments = [object() for _ in CRF().get_params()]
    assert CRF(*arguments).get_params() == real_sklearn.CRF(*arguments).get_params()
    assert CRF().get_params() == real_sklearn.CRF().get_params()


def test_their_model_gives_the_same_answers(real_sklearn, train, test):
    theirs = real_sklearn.CRF(c1=0.1).fit(*train)
    ours = CRF(model_filename=theirs.modelfile.name)
    for name in set(FITTED.split()) - {"tagger_"}:
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.score(*test) == theirs.score(*test)
    equally_long = [xseq[:2] for xseq in test[0] if len(xseq) > 1]
    for X in test[0], equally_long, [], [[]], [[], test[0][0]]:
        expected, given = theirs.predict(X), ours.predict(X)
        assert (given.dtype, given.shape) == (expected.dtype, expected.shape)
        assert given.tolist() == expected.tolist() == list(map(ours.predict_single, X))
        expected, given = theirs.predict_marginals(X), ours.predict_marginals(X)
        assert given.shape == expected.shape
        for xseq, a, b in zip(X, expected, given, strict=True):
            close = [pytest.approx(token, abs=5e-6) for token in a]
            assert list(b) == close
            assert ours.predict_marginals_single(xseq) == close


def test_training_gives_the_same_model(real_sklearn, train, test):
    options = {"c1": 0.1, "c2": 0.1, "min_freq": 1, "all_possible_states": True, "delta": 1e-8}
    theirs, ours = (each(**options).fit(*train, *test) for each in (real_sklearn.CRF, CRF))
    assert ours.classes_ == theirs.classes_
    assert ours.predict(test[0]).tolist() == theirs.predict(test[0]).tolist()
    assert ours.transition_features_ == pytest.approx(theirs.transition_features_, abs=0.01)
    assert ours.training_log_.last_iteration["item_accuracy_float"] == theirs.score(*test)


@pytest.mark.parametrize("settings", adapters.SETTINGS)
def test_entities_are_learnt_as_well(real_sklearn, corpora, settings, monkeypatch):
    # Cut short, both are still 1% above the optimum, at a point that rounding decides. The order
    # of summing on 2 to 8 threads moves our loss by up to 2.1e-3, so one thread is used.
    monkeypatch.setattr("trfkit._tagging.training.recipe.thread_count", lambda _: 1)
    X, y = (part[:400] for part in adapters.read("dev"))
    theirs, ours = (
        each(**adapters.SETTINGS[settings]).fit(X[:300], y[:300])
        for each in (real_sklearn.CRF, CRF)
    )
    their_loss, own_loss = (each.training_log_.last_iteration["loss"] for each in (theirs, ours))
    is_cut_short = "max_iterations" in adapters.SETTINGS[settings]
    assert own_loss == pytest.approx(their_loss, rel=2e-3 if is_cut_short else 1e-4)
    assert metrics.flat_accuracy_score(theirs.predict(X[300:]), ours.predict(X[300:])) > 0.995


@pytest.mark.parametrize("algorithm", ["lbfgs", "l2sgd", "ap", "pa", "arow"])
def test_an_argument_is_refused_where_they_refuse_it(real_sklearn, algorithm):
    def is_refused(estimator, name):
        options = {"algorithm": algorithm, name: "Backtracking" if name == "linesearch" else 1}
        try:
            estimator(**options)._get_trainer()
        except ValueError:
            return True
        return False

    for name in list(CRF().get_params())[1:-4]:
        assert is_refused(CRF, name) == is_refused(real_sklearn.CRF, name), name


@pytest.mark.parametrize("jobs", [1, 2])
def test_grid_search_picks_the_same_penalty(real_sklearn, train, jobs):
    from sklearn.metrics import make_scorer
    from sklearn.model_selection import GridSearchCV

    from trfkit.compat.sklearn_crfsuite import scorers

    f1 = make_scorer(metrics.flat_f1_score, average="weighted", labels=["B-X", "I-X"])
    scoring = {"f1": f1, "tokens": scorers.flat_accuracy, "sequences": scorers.sequence_accuracy}
    options = {"cv": 2, "scoring": scoring, "refit": "f1", "error_score": "raise"}
    theirs = GridSearchCV(real_sklearn.CRF(), {"c2": [1000, 0.5]}, **options).fit(*train)
    ours = GridSearchCV(CRF(), {"c2": [1000, 0.5]}, n_jobs=jobs, **options).fit(*train)
    assert ours.best_params_ == theirs.best_params_ == {"c2": 0.5}
    for key in map("mean_test_{}".format, scoring):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=0.01)
    assert pickle.loads(pickle.dumps(ours)).score(*train) == ours.score(*train)


def test_in_a_pipeline(real_sklearn, model, train, test):
    from sklearn.base import clone
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    pipeline = make_pipeline(FunctionTransformer(list), clone(model)).fit(*train)
    assert pipeline.score(*test) == model.score(*test)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("flat_accuracy_score", {}),
        ("sequence_accuracy_score", {}),
        ("flat_precision_score", {"average": "macro"}),
        ("flat_recall_score", {"average": "micro", "labels": ["B-X"]}),
        ("flat_f1_score", {"average": "weighted"}),
        ("flat_fbeta_score", {"beta": 2, "average": "macro"}),
        ("flat_classification_report", {"labels": ["I-X", "O"], "digits": 3}),
    ],
)
def test_metrics(real_sklearn, model, test, name, options):
    from sklearn_crfsuite import metrics as their_metrics

    answers = test[1], model.predict(test[0])
    assert getattr(metrics, name)(*answers, **options) == getattr(their_metrics, name)(
        *answers, **options
    )


def test_metrics_refuse_misaligned_labels():
    with pytest.raises(ValueError, match="sequence 0"):
        metrics.flat_accuracy_score([["a", "b"], ["c"]], [["a"], ["b", "c"]])


def test_pickling_copying_and_saving(model, test, tmp_path):
    expected = model.predict(test[0]).tolist()
    for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert twin.predict(test[0]).tolist() == expected
        assert twin.training_log_.iterations == model.training_log_.iterations
    assert pickle.loads(pickle.dumps(CRF(c1=2))).get_params() == CRF(c1=2).get_params()
    model.save(tmp_path / "model")
    assert trfkit.load(tmp_path / "model").predict(test[0]) == expected


def test_generators_and_arrays_train_the_same_model(model, train):
    X, y = train
    lazy = CRF(**model.get_params()).fit((iter(xseq) for xseq in X), map(tuple, y))
    arrays = CRF(**model.get_params()).fit(np.array(X, object), [np.array(each) for each in y])
    assert lazy.state_features_ == arrays.state_features_ == model.state_features_


def test_model_files(train, tmp_path):
    named = CRF(model_filename=tmp_path / "model").fit(*train)
    assert named.modelfile.name == tmp_path / "model"
    assert CRF(model_filename=tmp_path / "model").state_features_ == named.state_features_
    unnamed = CRF().fit(*train)
    temporary = Path(unnamed.modelfile.name)
    assert temporary.read_bytes() == (tmp_path / "model").read_bytes()
    del unnamed
    gc.collect()
    assert not temporary.exists()


def test_verbose_and_a_trainer_class(train, test, capsys):
    CRF(verbose=True, max_iterations=2).fit(*train, *test)
    printed = capsys.readouterr().out
    assert "Iter 2 " in printed
    assert "Precision" in printed
    seen = []

    class Counting(pycrfsuite.Trainer):
        def on_iteration(self, log, info):
            seen.append(info["num"])

    CRF(verbose=True, max_iterations=2, trainer_cls=Counting).fit(*train)
    assert seen == [1, 2]


def test_before_fitting(test):
    assert [getattr(CRF(), name) for name in FITTED.split()] == [None] * 7
    assert CRF().training_log_ is CRF().modelfile.name is None
    with pytest.raises(ValueError, match="not fitted"):
        CRF().predict(test[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[["a"]], [["b"]]], [["A"]]), r"no y\[1\]"),
        (([{"w": "a"}], [["A"]]), r"X\[0\] must be a list"),
        ((["word"], [list("AAAA")]), r"X\[0\] must be a list"),
        (([[{"w": None}]], [["A"]]), "'w' has the value None"),
        (([[["a"]]], [["A"]], [[["a"]]]), "both X_dev and y_dev"),
        (([[["a"]]], [["A"]], [[["a"]]], [["A", "B"]]), r"y_dev\[0\] has 2 labels"),
        (([], []), "training data"),
    ],
)
def test_bad_data_is_named_and_keeps_the_earlier_fit(model, arguments, message):
    twin = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        twin.fit(*arguments)
    assert twin.state_features_ == model.state_features_


def test_neither_peer_nor_scikit_learn_is_needed():
    program = """
import sys
sys.modules.update(sklearn=None, pycrfsuite=None, sklearn_crfsuite=None)
from trfkit.compat import sklearn_crfsuite
data = [[["a"], ["b"]]], [["A", "B"]]
print(sklearn_crfsuite.CRF().fit(*data).score(*data))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1.0\n"
