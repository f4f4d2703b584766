"""Labels that cannot be meant are refused, and spans keep their scheme and a true confidence."""

import numpy as np
import pytest

import trfkit
from trfkit import CRF, InputError, TaggedFile
from trfkit._metrics.evaluation import Calibration

CLEAN = "Ida\tB-PER\nLund\tI-PER\nsang\tO\n\nin\tO\nOslo\tB-LOC\n\n"
PLAIN = "Ida N\nsang V\n\n"


@pytest.fixture
def file(tmp_path):
    def write(text, **options):
        (path := tmp_path / f"{len([*tmp_path.iterdir()])}.txt").write_text(text)
        return TaggedFile(path, **options)

    return write


@pytest.mark.parametrize(
    ("text", "cause", "remedy", "labels"),
    [
        ("Ida O\nsang O\n", "the one label 'O'.*label=", {"label": 1}, 1),
        ("".join(f"w{k} N{k}\n" for k in range(40)), "40 different.*label=", {"label": 1}, 40),
        ("Wort Tag\n" + PLAIN * 2, "line 1.*header=", {"header": True}, 2),
        ("Wort\tEtikett\n" + CLEAN, "line 1.*'Etikett'.*header=", {"header": True}, 4),
        (CLEAN * 2 + "Bo\tb-per\n", "line 15.*'b-per' differs.*label=", {"label": 1}, 5),
        (CLEAN + "too\t0\n", "line 8.*'0' is outside.*label=", {"label": 1}, 5),
        ("Mein Korpus\n" + PLAIN * 30, "line 1.*'Korpus'.*header=", {"header": True}, 2),
        ("Oh X\n" + PLAIN * 30, "line 1.*'X'.*header=", {"header": False}, 3),
    ],
)
def test_a_refusal_of_labels_has_a_way_through(file, text, cause, remedy, labels):
    with pytest.raises(InputError, match=cause):
        CRF().fit(file(text))
    assert len(CRF().fit(file(text, **remedy)).classes_) == labels


def test_one_label_in_python_and_several_rare_ones_in_a_file_are_meant(file):
    assert CRF().fit([["a", "b"]], [["O", "O"]]).classes_ == ["O"]
    assert len(CRF().fit(file("Oh X\nno Y\n" + PLAIN * 50)).classes_) == 4


@pytest.mark.parametrize("slip", ["Città ", "città", "Città.", "Citta\u0300"])
def test_a_misspelt_type_of_span_is_refused(slip):
    labels = enumerate(["Città", "Città", slip])
    with pytest.raises(InputError, match=r"X\[2\].*spelling"):
        CRF().fit([{"text": f"Oslo {k}", "label": [[0, 4, label]]} for k, label in labels])


def test_what_teaches_nothing_is_refused(file):
    with pytest.raises(InputError, match=r"line 1.*never stands alone"):
        CRF().fit(file("a Nom|Pl\nb Verb\n", missing="?"))
    assert CRF().fit(file("a Nom\\|Pl\nb Verb\n", missing="?")).classes_ == ["Nom|Pl", "Verb"]
    with pytest.raises(InputError, match="every line is one word"):
        CRF(template="segment").fit(file("他们在上海\n我们爱北京\n"))


@pytest.mark.parametrize("text", ["Ida\tNNP\nsang\tVBD\n", CLEAN.replace("-", "_")])
def test_labels_that_are_not_the_models_are_not_scored(file, text):
    model = CRF().fit(file(CLEAN))
    with pytest.raises(InputError, match=r"line 1: .* never saw.*label="):
        model.evaluate(file(text))
    with pytest.raises(InputError, match="never saw"):
        CRF().fit(file(CLEAN), X_dev=file(text))
    assert model.score(file(text, label=1)) < 0.5


def test_a_new_label_is_an_error_like_any_other(file):
    assert CRF().fit(file(CLEAN)).score(file(CLEAN.replace("B-LOC", "B-GPE"))) == 0.8


def test_a_cut_off_keeps_frequent_negative_features():
    model = CRF(min_count=2).fit([[{"f": -1}, {"g": 1}]] * 3, [["A", "B"]] * 3)
    assert {weight.attribute for weight in model.strongest_weights(None)} == {"f", "g", None}


@pytest.mark.parametrize("kind", [CRF, trfkit.HMM])
def test_strict_scoring_follows_the_training_datas_scheme(tmp_path, kind):
    X, y = [["Ida", "Bo", "left", "Oslo"]] * 3, [["I-PER", "B-PER", "O", "I-LOC"]] * 3
    kind().fit(X, y).save(tmp_path / "model")
    model = trfkit.load(tmp_path / "model")
    assert model.evaluate(X, y, strict=True).by_span_type["PER"] == (1, 1, 1, 6)
    other = [["B-PER", "B-PER", "O", "B-LOC"]] * 3
    with pytest.raises(InputError, match="scheme='iob2'"):
        model.evaluate(X, other, strict=True)
    assert model.evaluate(X, other, strict=True, scheme="iob2").recall == pytest.approx(1 / 3)


def test_plain_labels_in_runs_are_fields_and_parts_of_speech_are_not():
    X = [["Ann", "Lee", "On", "Cats"]] * 5
    fields = CRF().fit(X, y := [["author", "author", "title", "title"]] * 5)
    [document] = fields.annotate(["Ann Lee On Cats"])
    found = [(span["text"], span["label"]) for span in document["spans"]]
    assert found == [("Ann Lee", "author"), ("On Cats", "title")]
    assert fields.evaluate(X, y).f1 == 1
    tags = CRF().fit(X, [["N", "N", "P", "N"]] * 5)
    assert len(tags.annotate(["Ann Lee On Cats"])[0]["spans"]) == 4


def test_calibration_is_a_logistic_regression_on_the_logit():
    random = np.random.default_rng(0)
    logits = random.normal(2, 3, 20_000)
    is_right = random.logistic(size=len(logits)) < 0.5 * logits - 1
    linear = pytest.importorskip("sklearn.linear_model")
    peer = linear.LogisticRegression(C=1e9).fit(logits[:, None], is_right)
    found = Calibration.fit(1 / (1 + np.exp(-logits)), is_right)
    assert found == pytest.approx((peer.coef_[0, 0], peer.intercept_[0]), abs=0.005)


def names(seed, count):
    """Words that are names half of the time, with nothing to tell when."""
    random = np.random.default_rng(seed)
    words = random.integers(0, 400, (count, 4))
    labels = np.where((words < 150) & (random.random(words.shape) < 0.5), "B-X", "O")
    return words.astype(str).tolist(), labels.tolist()


@pytest.mark.parametrize("held_out", ["folds", "dev"])
def test_held_out_spans_make_confidence_a_probability(tmp_path, held_out):
    training, test = names(0, 500), names(1, 1000)
    options = {"template": ["U:%x[0,0]", "U1:%x[-1,0]/%x[0,0]"], "l2": 0.01, "patience": None}
    dev = dict(zip(("X_dev", "y_dev"), names(2, 1000), strict=True)) if held_out == "dev" else {}
    CRF(**options, tune=not dev).fit(*training, **dev).save(tmp_path / "model")
    result = (model := trfkit.load(tmp_path / "model")).evaluate(*test)
    assert result.mean_confidence == pytest.approx(result.precision, abs=0.08)
    raw = CRF(**options).fit(*training).evaluate(*test)
    assert raw.calibration_error > 0.2 > 0.1 > result.calibration_error

    spans = [
        (span.probability, labels[span.start] == "B-X")
        for found, labels in zip(model.predict_confidence(test[0]), test[1], strict=True)
        for span in found.spans
    ]
    gaps = [sum(p - right for p, right in spans if int(10 * p) == k) for k in range(10)]
    assert result.calibration_error == pytest.approx(np.abs(gaps).sum() / len(spans))


def test_a_sparse_model_is_calibrated_on_dev_too():
    X_dev, y_dev = names(2, 300)
    model = CRF(l1=0.5, patience=None).fit(*names(0, 300), X_dev=X_dev, y_dev=y_dev)
    result = model.evaluate(X_dev, y_dev)
    assert result.mean_confidence == pytest.approx(result.precision, abs=0.02)
