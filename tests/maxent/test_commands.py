import gzip

import numpy as np
import pytest

import trfkit
from benchmarks.maxent_data import write_task
from trfkit import MaxEnt, ParameterError
from trfkit._optim.batch import ALGORITHMS

TEXT = "wet rain cold\nwet rain\ndry sun #hot\ndry sun cold\n#odd café a\u00a0b\nwet sun cold\n"


@pytest.fixture
def train(command, tmp_path):
    def run(data, *options, name="train.txt", status=0):
        (tmp_path / name).write_bytes(data)
        arguments = "maxent", "train", tmp_path / name, "-o", tmp_path / "model", *options
        return command(*arguments, status=status) if status else command.json(*arguments)

    return run


def test_train_predict_eval_and_info(command, train, tmp_path):
    assert train(TEXT.encode())["features"] == 6 * 3
    model = tmp_path / "model"
    assert command("maxent", "predict", model, stdin="? rain\n? café\n").stdout == "wet\n#odd\n"
    top = command("maxent", "predict", model, "--no-label", "--top", 2, stdin="rain").stdout.split()
    assert top[0] == "wet"
    assert float(top[1]) == pytest.approx(trfkit.load(model).predict_proba([["rain"]]).max(), 1e-5)
    found = command.json("maxent", "eval", model, stdin="wet rain\nnew rain\n")
    assert found == {"accuracy": 0.5, "examples": 2, "unseen_labels": 1}
    assert command.json("info", model)["kind"] == "maxent"


def test_files_as_people_save_them(train):
    clean = train(TEXT.encode())
    untidy = "\ufeff" + TEXT.replace(" ", " \t").replace("\n", " \r\n\r\n").rstrip()
    assert train(untidy.encode()) == clean
    assert train(gzip.compress(TEXT.encode()), name="train.gz") == clean
    assert train(TEXT.encode("latin-1"), "--encoding", "latin-1") == clean
    assert "line 5" in train(TEXT.encode("latin-1"), status=1).stderr
    assert "white space" in train(TEXT.replace(" ", ",").encode(), status=1).stderr
    assert "no examples" in train(b"\n", status=1).stderr


def test_svmlight(command, train, tmp_path):
    data = b"# made by hand\n+1 qid:3 1:0.5 2:-1 # note\n-1 02:2e0\n1.0 1:1\n"
    from_matrix = MaxEnt().fit(np.array([[0.5, -1], [0, 2], [1, 0]]), [1, -1, 1])
    assert train(data, "--format", "svmlight")["objective"] == pytest.approx(from_matrix.objective_)
    assert command("maxent", "predict", tmp_path / "model", stdin=data).stdout == "1\n-1\n1\n"
    for bad in (b"1 a:1", b"1 1:nan", b"1 1:1e99", b"1:1 2:1", b"1,2 1:1"):
        assert "line 2" in train(b"1 1:1\n" + bad, "--format", "svmlight", status=1).stderr
    assert train(data)["objective"] == pytest.approx(from_matrix.objective_)


def test_numeric_labels_match_a_files(tmp_path):
    (tmp_path / "test").write_text("1 a\n2 b\n")
    assert MaxEnt().fit([["a"], ["b"]], [1.0, 2.0]).score(tmp_path / "test") == 1


def test_refusals_come_before_training(command, train, tmp_path):
    assert "gis cannot" in train(b"", "--algorithm", "gis", "--l1", 1, status=2).stderr
    missing = command("maxent", "train", "-o", tmp_path / "no" / "model", stdin=TEXT, status=1)
    assert "no folder" in missing.stderr


def test_the_iteration_limit_warns(command, tmp_path):
    options = "--algorithm", "gis", "--max-iterations", 2, "--quiet"
    result = command("maxent", "train", "-o", tmp_path / "model", *options, stdin=TEXT)
    assert "Warning: gis reached its limit of 2" in result.stderr


def test_the_command_offers_every_trainer(command):
    assert all(name in command("maxent", "train", "--help").stdout for name in ALGORITHMS)


def test_compare(command, tmp_path):
    data, picture = tmp_path / "data", tmp_path / "picture.svg"
    data.write_text(TEXT, "utf-8")
    trainers = command.json("maxent", "compare", data, data, "--plot", picture)["trainers"]
    assert [each["algorithm"] for each in trainers] == list(ALGORITHMS[:6])
    model = MaxEnt().fit(data)
    # Two examples are equal but for their labels, so even the data's own loss is 2 ln 2.
    loss = model.objective_ - np.square(model.coef_).sum()
    for each in trainers:
        assert each["objective"] == pytest.approx(model.objective_, rel=2e-6)
        assert each["divergence"] == pytest.approx((loss - 2 * np.log(2)) / 6, abs=2e-3)
        assert each["accuracy"] == model.score(data)
        assert each["evaluations"] > each["iterations"]
    assert "cg-prp" in picture.read_text()
    assert "max_seconds" in command("maxent", "compare", data, "--max-seconds", 0).stdout


def test_compare_leaves_out_what_cannot_work(caplog):
    X, y = [{"a": -1}, {"a": 1}], [0, 1]
    assert MaxEnt().compare(X, y)[0]["algorithm"] == "steepest"
    assert "iis cannot train on negative" in caplog.text
    assert [each["algorithm"] for each in MaxEnt(l1=0.1).compare(X, y)] == ["owlqn"]
    reports = []
    with pytest.raises(ParameterError, match="gis cannot"):
        MaxEnt().compare(X, y, algorithms=["lbfgs", "gis"], callback=reports.append)
    assert not reports


def test_ppattach(corpora, tmp_path):
    train, dev = (write_task(corpora / "ppattach", split, tmp_path) for split in ("train", "dev"))
    # Every example has four features, so IIS would repeat GIS. A looser stop keeps the test short.
    for algorithm in ["steepest", "cg-fr", "cg-prp", "lbfgs"]:
        model = MaxEnt(algorithm=algorithm, tolerance=1e-4).fit(train)
        assert model.objective_ == pytest.approx(6398.86, rel=1e-4)
        assert model.score(dev) == pytest.approx(0.8205, abs=1e-3)
    # At the default penalty, GIS takes many seconds.
    gis, lbfgs = (MaxEnt(algorithm=x, l2=30, tolerance=1e-4).fit(train) for x in ("gis", "lbfgs"))
    assert gis.objective_ == pytest.approx(lbfgs.objective_, rel=1e-4)
