"""maxent.md, and the errors of reference.md."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import trfkit
from trfkit import MaxEnt

EXAMPLES = "V verb=join noun=club prep=as\nN verb=is noun=head prep=of\n" * 3
X = [{"verb": "join", "prep": "as", "distance": 0.5}, {"verb": "is", "prep": "of"}]


@pytest.fixture
def files(write):
    write("train.txt", EXAMPLES)
    write("test.txt", EXAMPLES)


def test_the_commands(files, write, run):
    run("maxent train train.txt -o attach.model")
    assert run("maxent eval attach.model test.txt --json")["accuracy"] == 1
    assert run("maxent predict attach.model test.txt") == "V\nN\n" * 3
    top = run("maxent predict attach.model --no-label --top 3", "prep=of verb=is\n").split()
    assert top[::2] == ["N", "V"]
    assert sum(map(float, top[1::2])) == pytest.approx(1, abs=1e-3)
    options = "--algorithm gis --algorithm lbfgs --max-seconds 9 --plot convergence.svg"
    assert "gis" in run(f"maxent compare train.txt test.txt {options}")
    assert Path("convergence.svg").exists()
    assert len(MaxEnt().compare("train.txt", X_test="test.txt", max_seconds=9, plot="t.svg")) >= 6

    write("examples/deep/a.txt", EXAMPLES)
    run("maxent train examples/ test.txt -o model --temp-dir . --checkpoint run --threads 1")
    both = MaxEnt().fit([Path("train.txt"), Path("test.txt")], checkpoint="other")
    assert trfkit.load("model").coef_ == pytest.approx(both.coef_, abs=1e-3)
    assert list(MaxEnt().fit("examples").predict("test.txt")) == ["V", "N"] * 3


def test_the_options(files, run):
    options = "--l1 0.1 --l2 0.5 --intercept --pairs seen --min-count 2 --algorithm owlqn"
    run(f"maxent train train.txt -o model {options} --tolerance 1e-8 --max-iterations 500")
    same = MaxEnt(l1=0.1, l2=0.5, intercept=True, pairs="seen", min_count=2, algorithm="owlqn")
    same.set_params(tolerance=1e-8, max_iterations=500).fit("train.txt")
    assert trfkit.load("model").objective_ == pytest.approx(same.objective_)


@pytest.mark.parametrize(
    ("format", "text", "attributes"),
    [
        ("text", "wet sky=grey temp:30.5\ndry sky=blue\n", {"sky=grey", "sky=blue", "temp:30.5"}),
        ("values", "wet sky=grey temp:30.5\ndry sky=blue\n", {"sky=grey", "sky=blue", "temp"}),
        ("svmlight", "+1 qid:1 3:0.5 17:-2 # comment\n-1 qid:1 3:-1\n", {"3", "17"}),
    ],
)
def test_the_formats(format, text, attributes, write, run):
    write("data", text * 2)
    run(f"maxent train data -o model --format {format}")
    assert run("maxent eval model data --json")["accuracy"] == 1
    assert set(map(str, MaxEnt(file_format=format).fit("data").attributes_)) == attributes


@pytest.mark.parametrize(
    ("text", "options", "arguments"),
    [
        ("pos,a good film\nneg,a dull film\n", "--separator comma", {"separator": "comma"}),
        ("pos\ta good film\nneg\ta dull film\n", "--separator tab", {"separator": "tab"}),
        ("a good film pos\na dull film neg\n", "--label -1", {"label": -1}),
        ("Urteil\tSatz\npos\ta good film\nneg\ta dull film\n", "--header", {"header": True}),
        ("id,text,label\n1,a good film,pos\n2,a dull film,neg\n", "", {}),
        (
            "n,x,y\n1,a good film,pos\n2,a dull film,neg\n",
            "--id n --word x --label y",
            {"id": "n", "word": "x", "label": "y"},
        ),
    ],
)
def test_tables(text, options, arguments, write, run):
    write("data", text)
    run(f"maxent train data -o model {options}")
    assert run("maxent predict model data") == "pos\nneg\n"
    assert list(MaxEnt(**arguments).fit("data").predict("data")) == ["pos", "neg"]


def test_python():
    model = MaxEnt(l2=0.5).fit(X, ["V", "N"], sample_weight=[1, 2])
    assert list(model.predict([{"prep": "of"}])) == ["N"]
    assert list(model.classes_) == ["N", "V"]
    assert model.predict_proba([{"prep": "of"}])[0, 0] > 0.5
    assert "verb:is" in model.attributes_
    assert (model.coef_.shape, model.intercept_.shape) == ((2, 5), (2,))
    assert model.n_iter_ > 0
    assert model.history_
    assert model.stop_reason_ == "converged"
    model.save("attach.model")
    assert list(trfkit.load("attach.model").predict([["verb:join"]])) == ["V"]
    for algorithm in "lbfgs", "owlqn", "cg-prp", "cg-fr", "steepest", "iis", "gis":
        other = MaxEnt(l2=0.5, algorithm=algorithm).fit(iter(X), ["V", "N"], sample_weight=[1, 2])
        assert other.objective_ == pytest.approx(model.objective_, rel=1e-5)


def test_matrices_and_frames():
    for matrix in np.eye(2), sparse.csr_matrix(np.eye(2)), [[1, 0], [0, 1]]:
        model = MaxEnt().fit(matrix, [7, 9])
        assert (list(model.predict(matrix)), model.n_features_in_) == ([7, 9], 2)
    frame = pytest.importorskip("pandas").DataFrame({"sky": ["grey", "blue"], "temp": [-1.0, 1.0]})
    model = MaxEnt().fit(frame, ["wet", "dry"])
    assert list(model.feature_names_in_) == ["sky", "temp"]
    assert list(model.predict(frame[["temp", "sky"]])) == ["wet", "dry"]


def test_the_general_form():
    parses = [
        [{"depth": 3, "right-branching": 1}, {"depth": 5}],
        [{"depth": 4}, {"depth": 2}, {"depth": 6}],
    ]
    assert list(MaxEnt(form="general").fit(parses, [0, 1]).predict(parses)) == [0, 1]
    faces = [{"spots": spots} for spots in range(1, 7)]
    die = MaxEnt(form="general", l2=0).fit([faces], [[0, 0, 0, 1, 1, 0]])
    shown = [0.054, 0.079, 0.114, 0.165, 0.240, 0.347]
    assert die.predict_proba([faces])[0] == pytest.approx(shown, abs=1e-3)


def test_the_errors(write, run):
    for name in "InputError", "ParameterError", "NotFittedError", "ClusterError":
        assert issubclass(getattr(trfkit, name), trfkit.TrfkitError)
    assert issubclass(trfkit.ModelFileError, trfkit.InputError)
    assert issubclass(trfkit.InputError, ValueError)
    with pytest.raises(trfkit.NotFittedError):
        MaxEnt().predict(X)
    with pytest.raises(trfkit.ParameterError):
        MaxEnt(l2=-1).fit(X, ["V", "N"])
    with pytest.raises(trfkit.ModelFileError):
        trfkit.load(write("model", "no model\n"))
    run("info model", status=1)
    run("maxent train --no-such-option", status=2)
    assert "--threads" in run("maxent train --help")
