import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest

from trfkit.compat import pycrfsuite
from trfkit.compat.sklearn_crfsuite.metrics import flat_accuracy_score

ALGORITHMS = ["lbfgs", "l2sgd", "ap", "pa", "arow"]


def opened(package, path):
    tagger = package.Tagger()
    tagger.open(path)
    return tagger


def accuracy(path, data):
    tagger = opened(pycrfsuite, path)
    return flat_accuracy_score(data[1], map(tagger.tag, data[0]))


@pytest.fixture(scope="module")
def path(fit, train):
    return fit(pycrfsuite, train)[1]


def test_the_same_names_are_offered(real):
    for name in "Trainer", "BaseTrainer", "Tagger", "ItemSequence":
        offered = {each for each in dir(getattr(real, name)) if not each.startswith("_")}
        assert offered <= set(dir(getattr(pycrfsuite, name)))
    assert pycrfsuite.CRFSUITE_VERSION == real.CRFSUITE_VERSION


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "Averaged-Perceptron", "passive-aggressive"])
def test_the_same_parameters_and_defaults(real, algorithm):
    theirs, ours = real.Trainer(algorithm), pycrfsuite.Trainer(algorithm)
    assert ours.params() == theirs.params()
    assert repr(ours.get_params()) == repr(theirs.get_params())
    assert all(map(ours.help, ours.params()))


@pytest.mark.parametrize(
    "item",
    [
        {"w": "a", "e": "", "b": b"x", b"k": np.str_("n")},
        {"t": True, "f": False, "i": 3, "x": 0.1, "np": np.float32(2), "neg": -1e5},
        {"l": ["a", "b"], "s": {"c"}, "d": {"a": "b", "c": 2, "e": {"f": ["g"]}}},
        ["a", "b:c"],
        ("a", b"b"),
        {"a"},
        {},
    ],
)
def test_features_flatten_alike(real, item):
    ours = pycrfsuite.ItemSequence([item])
    assert ours.items() == real.ItemSequence([item]).items()
    assert len(ours) == 1


def test_an_item_sequence_is_a_checked_copy():
    flat, nested = {"a": 1}, {"b": ["c", "c"]}
    sequence = pycrfsuite.ItemSequence(iter([flat, nested]))
    flat.clear()
    nested["b"].clear()
    assert list(sequence) == [{"a": 1}, {"b:c": 2}]
    with pytest.raises(ValueError, match="'a' has the value None"):
        pycrfsuite.ItemSequence([{"a": None}])


def test_a_string_is_its_characters_with_a_warning():
    with pytest.warns(UserWarning, match="each character"):
        assert pycrfsuite.ItemSequence(["ab"]).items() == [{"a": 1, "b": 1}]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"c1": 0.3, "c2": 0.1},
        {"c1": 1.0, "c2": 0},
        {"feature.minfreq": 3},
        {"feature.minfreq": -1000},
        {"feature.possible_states": True},
        {"feature.possible_transitions": True, "c2": "0.5", "num_memories": 3},
        {"feature.possible_states": 1, "feature.possible_transitions": 1, "feature.minfreq": 1},
    ],
)
def test_lbfgs_reaches_the_same_model(real, fit, train, params):
    tight = params | {"delta": 1e-8, "epsilon": 1e-7}
    (their_run, their_path), (own_run, own_path) = (
        fit(package, train, **tight) for package in (real, pycrfsuite)
    )
    theirs, ours = their_run.logparser, own_run.logparser
    assert ours.featgen_num_features == theirs.featgen_num_features
    assert ours.last_iteration["loss"] == pytest.approx(theirs.last_iteration["loss"], rel=1e-5)
    if params.get("c2") != 0:  # Without it, the optimum need not be one point.
        theirs, ours = opened(real, their_path).info(), opened(real, own_path).info()
        for a, b in (
            (theirs.state_features, ours.state_features),
            (theirs.transitions, ours.transitions),
        ):
            assert max(abs(a.get(key, 0) - b.get(key, 0)) for key in a | b) < 0.01


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        *((algorithm, {}) for algorithm in ALGORITHMS),
        ("l2sgd", {"c2": 0.1, "calibration.eta": 0.2}),
        ("pa", {"type": 0}),
        ("pa", {"type": 2, "c": 0.1, "error_sensitive": False}),
        ("arow", {"variance": 0.1, "gamma": 10}),
    ],
)
def test_each_trainer_is_as_good(real, fit, train, test, algorithm, params):
    (their_run, their_path), (own_run, own_path) = (
        fit(package, train, algorithm, **params) for package in (real, pycrfsuite)
    )
    assert accuracy(own_path, test) >= accuracy(their_path, test) - 0.03
    theirs, ours = their_run.logparser.last_iteration, own_run.logparser.last_iteration
    assert theirs.keys() <= ours.keys()
    if algorithm in ("lbfgs", "l2sgd"):
        assert ours["loss"] <= theirs["loss"] * (1.0001 if algorithm == "lbfgs" else 1.01)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_max_iterations_stops_quietly(fit, train, algorithm, caplog, capsys):
    trainer, _ = fit(pycrfsuite, train, algorithm, max_iterations=4)
    assert [line["num"] for line in trainer.logparser.iterations] == [1, 2, 3, 4]
    assert not caplog.records
    assert capsys.readouterr() == ("", "")


def test_epsilon_stops_on_the_gradient(fit, train):
    *earlier, last = fit(pycrfsuite, train, epsilon=0.5)[0].logparser.iterations
    assert last["error_norm"] <= 0.5 * last["feature_norm"]
    assert all(line["error_norm"] > 0.5 * line["feature_norm"] for line in earlier)


def test_the_holdout_is_scored_and_not_trained_on(real, fit, train, test):
    logs = []
    for package in real, pycrfsuite:
        trainer = package.Trainer(params={"delta": 1e-8}, verbose=False)
        for group, data in enumerate([test, train]):
            for xseq, yseq in zip(*data, strict=True):
                trainer.append(xseq, yseq, group)
        trainer.train("", holdout=0)
        logs.append(trainer.logparser.last_iteration)
    theirs, ours = logs
    assert ours.keys() == theirs.keys()
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-5)
    for key in ours:
        if key.startswith(("avg_", "item_", "instance_")):
            assert ours[key] == pytest.approx(theirs[key], abs=1e-6)
    assert ours["scores"] == {
        label: pytest.approx(score, abs=1e-4) for label, score in theirs["scores"].items()
    }


def test_hooks_come_in_the_same_order(real, train, tmp_path):
    def calls(package, verbose):
        seen = []
        hooks = {
            name: lambda self, *details, name=name: seen.append((name, len(details)))
            for name in dir(real.Trainer)
            if name.startswith("on_")
        }
        trainer = type("Hooked", (package.Trainer,), hooks)("lbfgs", {"max_iterations": 2}, verbose)
        trainer.append(train[0][0] + train[0][1], train[1][0] + train[1][1])
        trainer.train(str(tmp_path / "model"))
        return [call for call, _ in itertools.groupby(seen)]

    assert calls(pycrfsuite, True) == calls(real, True)
    assert calls(pycrfsuite, False) == []


def test_the_printed_log_suits_their_parser(real, train, test, capsys):
    trainer = pycrfsuite.Trainer(params={"max_iterations": 3})
    for group, data in enumerate([train, test]):
        for xseq, yseq in zip(*data, strict=True):
            trainer.append(xseq, yseq, group)
    trainer.train("", holdout=1)
    parser = real._logparser.TrainLogParser()
    for line in capsys.readouterr().out.splitlines(keepends=True):
        parser.feed(line)
    assert parser.featgen_num_features == trainer.logparser.featgen_num_features
    for parsed, own in zip(parser.iterations, trainer.logparser.iterations, strict=True):
        assert parsed.keys() == own.keys()
        assert parsed["loss"] == pytest.approx(own["loss"])
        assert parsed["item_accuracy"] == own["item_accuracy"]


def test_a_trainer_can_be_used_again(fit, train, tmp_path):
    X, y = train
    trainer, _ = fit(pycrfsuite, (X[:50], y[:50]))
    with pytest.raises(ValueError, match=r"xseq\[1\].*'bad'"):
        trainer.append([{"new": "a"}, {"bad": math.nan}], ["Z", "Z"])
    with pytest.raises(ValueError, match="1 labels for 2 tokens"):
        trainer.append([{"new": "a"}, {}], ["Z"])
    trainer.append([], [])
    for xseq, yseq in zip(X[50:], y[50:], strict=True):
        trainer.append(pycrfsuite.ItemSequence(xseq), (label.encode() for label in yseq))
    trainer.train(tmp_path / "again")
    whole = fit(pycrfsuite, train)[0].logparser
    assert trainer.logparser.featgen_num_features == whole.featgen_num_features
    assert trainer.logparser.last_iteration["loss"] == pytest.approx(
        whole.last_iteration["loss"], 1e-5
    )
    trainer.clear()
    with pytest.raises(ValueError, match="training data"):
        trainer.train("")


def test_a_trainers_refusals(tmp_path):
    trainer = pycrfsuite.Trainer("ap")
    with pytest.raises(ValueError, match="ap has no parameter 'c1'"):
        trainer.set("c1", 1)
    with pytest.raises(ValueError, match="algorithm must be"):
        trainer.select("adam")
    for value in -1, "much", math.nan:
        with pytest.raises(ValueError, match="c2 must be"):
            pycrfsuite.Trainer(params={"c2": value})
    with pytest.raises(TypeError, match=r"yseq\[0\] is 1"):
        trainer.append([["a"]], [1])
    with pytest.raises((OSError, ValueError), match="absent"):
        trainer.train(tmp_path / "absent" / "model")


def test_the_tagger_answers_alike(real, path, test):
    theirs, ours = opened(real, path), opened(pycrfsuite, path)
    assert ours.labels() == theirs.labels()
    for xseq, yseq in zip(*test, strict=True):
        theirs.set(xseq)
        ours.set(iter(xseq))
        assert ours.probability(yseq) == pytest.approx(theirs.probability(yseq), rel=1e-4)
        marginals = [theirs.marginal(label, t) for t, label in enumerate(yseq)]
        # Theirs come first: CRFsuite's `tag` overwrites the table that gives them.
        assert ours.tag() == theirs.tag() == ours.tag(pycrfsuite.ItemSequence(xseq))
        given = [ours.marginal(label, t) for t, label in enumerate(yseq)]
        assert given == pytest.approx(marginals, abs=5e-6)
    assert ours.tag([]) == theirs.tag([]) == []


def test_info_and_dump_are_the_same(real, fit, train, tmp_path):
    _, path = fit(real, train)
    theirs, ours = opened(real, path), opened(pycrfsuite, path)
    assert vars(ours.info()) == vars(theirs.info())
    theirs.dump(str(tmp_path / "theirs"))
    ours.dump(tmp_path / "ours")
    assert (tmp_path / "ours").read_text() == (tmp_path / "theirs").read_text()


def test_large_values_and_long_sequences_stay_finite(path):
    tagger = opened(pycrfsuite, path)
    for xseq in [{"size": 1e5}, {"size": -1e5}], [{"bias": 1}] * 100_000:
        labels = tagger.tag(xseq)
        assert 0 <= tagger.probability(labels) <= 1
        assert sum(tagger.marginal(y, 1) for y in tagger.labels()) == pytest.approx(1, abs=1e-5)


def test_threads_share_a_tagger(path, test):
    tagger = opened(pycrfsuite, path)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tagger.tag, test[0] * 5)) == list(map(tagger.tag, test[0])) * 5


def test_a_taggers_refusals(path, tmp_path):
    with pycrfsuite.Tagger().open(path) as tagger:
        tagger.set([{"bias": 1}])
        with pytest.raises(RuntimeError, match="no label 'Z'"):
            tagger.marginal("Z", 0)
        with pytest.raises(ValueError, match="pos"):
            tagger.marginal("O", 1)
        with pytest.raises(ValueError, match="2 labels for 1 tokens"):
            tagger.probability(["O", "O"])
        with pytest.raises(FileNotFoundError):
            tagger.open(tmp_path / "absent")
    with pytest.raises(RuntimeError, match="call open"):
        tagger.labels()


def test_an_item_sequence_takes_any_mapping():
    view = MappingProxyType({"word": "a", "next": MappingProxyType({"size": 2})})
    assert pycrfsuite.ItemSequence([view]).items() == [{"word:a": 1, "next:size": 2}]
