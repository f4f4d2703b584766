"""What a model does with no options: its preset, split spans, context, and help with annotation."""

import itertools
import json
import pickle

import numpy as np
import pytest

from trfkit import CRF, TaggedFile
from trfkit._io.columns import TokenTable
from trfkit._tagging.features.context import with_context


def entities(count, seed=0):
    """Names of one or two words among other words, some of which are names at times."""
    random, X, y = np.random.default_rng(seed), [], []
    for _ in range(count):
        name = [f"n{k}" for k in random.integers(0, 9, random.integers(1, 3))]
        X.append([f"w{random.integers(9)}", *name, f"w{random.integers(9)}"])
        y.append([*("O", "B-X", "I-X")[: 1 + len(name)], "B-X" if X[-1][-1] == "w0" else "O"])
    return X, y


@pytest.fixture(scope="module")
def split():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trfkit._tagging.training.layout.SPANS_TO_SPLIT", 10)
        return pickle.loads(pickle.dumps(CRF(l2=3).fit(*entities(30))))


def test_split_spans_give_one_distribution_over_the_users_labels(split):
    assert any(
        str(w.attribute).endswith("goes on)") for w in split.strongest_weights(None, label="B-X")
    )
    assert (split.classes_, split.transitions_.shape) == (["O", "B-X", "I-X"], (3, 3))
    X, paths = [["w1", "n2", "n3", "w0"]], list(itertools.product(split.classes_, repeat=4))
    exact = dict(zip(paths, np.exp(split.log_probability(X * len(paths), paths)), strict=True))
    assert sum(exact.values()) == pytest.approx(1, abs=1e-5)
    assert min(exact.values()) > 0
    ranked = split.predict_nbest(X, 500)[0]
    assert len(ranked) == len(paths)
    assert {tuple(labels): p for labels, p in ranked} == pytest.approx(exact, rel=1e-3)

    [found], best = split.predict_confidence(X), max(exact, key=exact.get)
    assert split.predict(X) == [found.labels] == [list(best)]
    assert found.probability == pytest.approx(exact[best], rel=1e-4)
    second = [sum(p for path, p in exact.items() if path[1] == x) for x in split.classes_]
    assert split.predict_marginals(X)[0][1] == pytest.approx(second, abs=1e-5)
    whole = sum(p for (a, *rest), p in exact.items() if _is_span(a, *rest))
    assert found.spans[0] == (1, 3, "X", pytest.approx(whole, rel=1e-4))

    why = split.explain(X[0], 2, rival="O")
    assert why.margin == pytest.approx(np.log(exact[best] / exact[(*best[:2], "O", best[3])]), 1e-3)
    assert sum(amount for _, amount in why.reasons) == pytest.approx(why.margin, rel=1e-3)
    assert (
        split.predict(X, pinned=[[None, "O", None, None]], allowed_transitions="bio")[0][2] != "I-X"
    )


def _is_span(before, first, last, after):
    return (first == "B-X" or (first == "I-X" and before == "O")) and last == "I-X" != after


def test_a_split_model_trains_on_with_new_and_missing_labels(split):
    model, (X, y) = pickle.loads(pickle.dumps(split)).set_params(l2=0.1), entities(30, 1)
    y = [[None, *labels[1:-1], {"O", "B-X"}] for labels in y]
    model.partial_fit(X + [["in", "New", "York"]] * 9, y + [["O", "B-LOC", "I-LOC"]] * 9)
    found = model.predict([["in", "New", "York"], ["w1", "n1", "n2", "w2"]])
    assert found == [["O", "B-LOC", "I-LOC"], ["O", "B-X", "I-X", "O"]]


@pytest.mark.parametrize(
    ("labels", "preset"),
    [
        ("B-X O O", "default"),
        ("O B-X I-X", "fields"),
        ("N V A", "pos"),
        ("a a b", "fields"),
        ("N|Sg V|Sg N|Pl", "morphology"),
    ],
)
def test_the_labels_pick_the_preset(labels, preset):
    X, y = [["A", "b", "c"]] * 2, [labels.split()] * 2
    assert CRF().fit(X, y).objective_ == CRF(template=preset).fit(X, y).objective_


def test_a_word_sees_its_longest_run_in_its_own_document(monkeypatch):
    monkeypatch.setattr("trfkit._tagging.features.context.MIN_TOKENS", 2)
    sentences = ["Lund won", "The coach Ida Lund saw the cup", "in Lund"]
    words, starts = " ".join(sentences).split(), [0, 2, 9, 11]
    table = with_context(TokenTable.of(words, 1, starts), np.array([0, 2]))
    rows = list(zip(*map(table.column, range(7)), strict=True))
    assert rows[0] == ("Lund", "c", "e", "Ida", "Lund", "coach", "saw")
    assert rows[1] == ("won", *[""] * 6)
    assert rows[2] == ("The", "l", *[""] * 5)
    assert rows[10] == ("Lund", "n", "s", "Lund", "Lund", "in", "")


def test_marked_documents_are_context_by_default(tmp_path):
    def document(k, before, label):
        filler, name = (
            "so O\n" * (100 + k),
            "".join(np.random.default_rng(k).choice([*"abcdefgh"], 6)).title(),
        )
        mentions = f"{before} O\n{name} B-{label}\n\nthen O\n{name} B-{label}\nwon O\n\n"
        return f"-DOCSTART- O\n\n{mentions}{filler}\n"

    for name, numbers in ("train", range(30)), ("test", range(30, 50)):
        kinds = itertools.cycle([("mr", "PER"), ("in", "LOC")])
        (tmp_path / name).write_text("".join(document(k, *next(kinds)) for k in numbers))
    train, test = (TaggedFile(tmp_path / name) for name in ("train", "test"))
    model, plain = (CRF(template=x, tolerance=1e-4).fit(train) for x in (None, "default"))
    model = pickle.loads(pickle.dumps(model))
    assert plain.evaluate(test).f1 < 0.9 < model.evaluate(test).f1 == 1
    unmarked = [["then", "Abc", "won"]]
    expected = plain.predict_marginals(unmarked)[0]
    assert model.predict_marginals(unmarked)[0] == pytest.approx(expected, abs=1e-3)


def test_only_spans_without_capitals_are_split(monkeypatch):
    monkeypatch.setattr("trfkit._tagging.training.layout.SPANS_TO_SPLIT", 10)
    X, y = entities(30)
    assert CRF().fit(X, y).objective_ != CRF(template="fields").fit(X, y).objective_
    X = [[word.replace("n", "N") for word in words] for words in X]
    assert CRF().fit(X, y).objective_ == CRF(template="default").fit(X, y).objective_


def test_a_classifier_of_first_parts_is_added_to_the_chain():
    X, y = [["a"], ["b"], ["c"], ["d"], ["ab"]], [["N|Sg"], ["V|Sg"], ["N|Pl"], ["X"], ["V|Pl"]]
    classes = CRF(template="morphology", pairs="all").fit(X, [[labels[0][0]] for labels in y])
    own, chain, expert = (
        np.log(model.predict_marginals([["a"]])[0][0])
        for model in (CRF().fit(X, y), CRF(template="morphology").fit(X, y), classes)
    )
    added = own - chain
    assert added[0] == pytest.approx(added[2], abs=1e-3)  # It says nothing of the other parts.
    assert added[0] - added[1] == pytest.approx(2 * (expert[0] - expert[1]), rel=0.1)


def written(X, y):
    return "".join("".join(map("{} {}\n".format, *pair)) + "\n" for pair in zip(X, y, strict=True))


def test_check_finds_planted_errors(command, tmp_path):
    X, y = entities(200)
    for number in (planted := [7, 90, 150]):
        y[number][0] = "B-X"
    (data := tmp_path / "data").write_text(written(X, y))
    found = command.json("tagger", "check", data, "-n", 3)["suspects"]
    lines = [1 + sum(len(words) + 1 for words in X[:number]) for number in planted]
    assert sorted(suspect["line"] for suspect in found) == lines
    assert {(x["token"], x["label"], x["suggestion"]) for x in found} == {(0, "B-X", "O")}
    assert "pipe" in command("tagger", "check", "-", stdin=written(X, y), status=1).stderr


def test_check_names_a_documents_line(command, tmp_path):
    spans = [[[0, 3, "PER"]] * (k != 5) for k in range(20)]
    lines = (json.dumps({"text": f"Ida saw {k}", "label": own}) for k, own in enumerate(spans))
    (data := tmp_path / "data.jsonl").write_text("\n".join(lines))
    [worst] = command.json("tagger", "check", data, "-n", 1)["suspects"]
    assert (worst["line"], worst["word"], worst["suggestion"]) == (6, "Ida", "B-PER")


def test_folds_equal_models_of_the_rest(command, tmp_path):
    X, y = entities(30)
    y = [labels if k % 4 else ["O"] * len(labels) for k, labels in enumerate(y)]
    predicted = []
    for first in 0, 10, 20:
        model = CRF().fit(X[:first] + X[first + 10 :], y[:first] + y[first + 10 :])
        predicted += model.predict(X[first : first + 10])
    (data := tmp_path / "data").write_text(written(X, y))
    found = command.json("tagger", "eval", data, "--folds", 3)
    expected = command.json(
        "tagger", "eval", data, "--predictions", "-", stdin=written(X, predicted)
    )
    assert found["f1"] == expected["f1"] < 0.9
    assert (found["tokens"], found["sequences"]) == (sum(map(len, X)), 30)


def test_enough_spans_are_calibrated_with_no_option():
    random = np.random.default_rng(0)
    X = random.integers(0, 3000, (1600, 4)).astype(str).tolist()
    y = np.where(random.random((1600, 4)) < 0.5, "B-X", "O").tolist()  # Nothing can be learnt.
    own, plain = (
        CRF(template=template).fit(X[:800], y[:800]).evaluate(X[800:], y[800:])
        for template in (None, "default")
    )
    assert own.calibration_error < 0.06 < 0.15 < plain.calibration_error


@pytest.mark.parametrize("first", [None, "default"])
def test_a_checkpoint_resumes_with_the_preset_that_it_began_with(monkeypatch, tmp_path, first):
    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    data, path = ([["a", "b", "c"]] * 2, [["N", "V", "A"]] * 2), tmp_path / "checkpoint"
    expected = CRF(template=first).fit(*data, checkpoint=path).objective_
    assert CRF().fit(*data, checkpoint=path).objective_ == expected
