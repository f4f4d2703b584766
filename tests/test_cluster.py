"""A real scheduler and worker processes, all on 127.0.0.1."""

import contextlib
import io
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import trfkit
from benchmarks.loopback import Loopback
from tests.maxent.test_texts import noisy, write_lines
from tests.test_shards import (
    DOCUMENTS,
    EXACT,
    assert_alike,
    assert_suited_alike,
    cut,
    examples,
    suited,
)
from trfkit._data.cluster import current_cluster
from trfkit._data.workers import Cluster, installed_code

SAMPLES = Path(__file__).parents[1] / "data" / "samples"
CHUNKS, TEXT = SAMPLES / "chunks.train.txt", SAMPLES / "text.train.txt"


@pytest.fixture(scope="module")
def running():
    with Loopback() as loopback:
        yield loopback


@pytest.fixture
def cluster(running):
    running.scale(2)
    return running


def killer(cluster, stage, step):
    """A callback that kills a worker while it is in the middle of later work."""

    def callback(progress):
        if (progress.stage, progress.done) == (stage, step):
            cluster.kill_worker()

    return callback


def trf(**more):
    return trfkit.TRFLanguageModel(classes=6, vocab_size=60, threads=2, **more)


def lines(count=300):
    return TEXT.read_text().splitlines()[:count]


@pytest.fixture(scope="module")
def local_trf():
    return trf(max_iterations=8).fit(lines())


@pytest.mark.parametrize("kill", [False, True])
def test_crf_training_equals_local_training_on_as_many_threads(cluster, kill):
    data = trfkit.TaggedFile(CHUNKS)
    settings = {"template": "conll2000", "max_iterations": 12, "threads": 2}
    local = trfkit.CRF(**settings).fit(data)
    with trfkit.use_cluster(cluster.address):
        callback = killer(cluster, "lbfgs", 5) if kill else None
        remote = trfkit.CRF(**settings).fit(data, callback=callback)
    assert len(cluster.workers) == 2 - kill
    assert remote.objective_ == local.objective_
    assert remote.strongest_weights(None) == local.strongest_weights(None)


@pytest.mark.parametrize(
    ("model", "algorithm"), [(trfkit.MEMM, "lbfgs"), (trfkit.CRF, "iis"), (trfkit.CRF, "gis")]
)
def test_other_chain_trainers_agree(cluster, model, algorithm):
    X, y = (part[:60] for part in trfkit.TaggedFile(CHUNKS).read())
    weights = np.arange(60) % 3
    settings = {"template": ["U:%x[0,1]", "B"], "algorithm": algorithm, "max_iterations": 2}
    local = model(**settings).fit(X, y, weights)
    with trfkit.use_cluster(cluster.address):
        remote = model(**settings).fit(X, y, weights)
    assert remote.objective_ == pytest.approx(local.objective_, rel=1e-5)


@pytest.mark.parametrize(("algorithm", "kill"), [("lbfgs", 1), ("iis", 1), ("gis", 0)])
def test_maxent_training_agrees(cluster, algorithm, kill):
    random = np.random.default_rng(0)
    X, y = random.integers(0, 3, (200, 12)).astype(float), random.integers(0, 3, 200)
    settings = {"algorithm": algorithm, "max_iterations": 8, "intercept": True, "tolerance": 0}
    local = trfkit.MaxEnt(**settings).fit(X, y)
    with trfkit.use_cluster(cluster.address):
        callback = killer(cluster, algorithm, 3) if kill else None
        remote = trfkit.MaxEnt(**settings).fit(X, y, callback=callback)
    assert len(cluster.workers) == 2 - kill
    np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-9)


@pytest.fixture
def parts(tmp_path):
    return cut(CHUNKS, tmp_path / "parts", 5)


def test_workers_read_their_own_files_though_one_dies(cluster, parts):
    local = trfkit.CRF(**EXACT).fit(CHUNKS)
    with trfkit.use_cluster(cluster.address):
        steps = []
        remote = trfkit.CRF(**EXACT).fit(parts, callback=steps.append)
        survivor = trfkit.CRF(**EXACT).fit(parts, callback=killer(cluster, "lbfgs", 5))
    assert [step.stage for step in steps].count("reading tokens") == 1  # And not for each file.
    assert len(cluster.workers) == 1
    assert_alike(remote, local)
    assert survivor.strongest_weights(None) == remote.strongest_weights(None)


@pytest.mark.parametrize("kind", ["knowledge", "named", "documents"])
def test_workers_number_things_as_one_reader_does(cluster, tmp_path, monkeypatch, kind):
    """A checkpoint is refused unless every array is the same."""
    settings, data = {"max_iterations": 2}, trfkit.TaggedFile(tmp_path / "parts")
    if kind == "named":
        data = trfkit.TaggedFile(data.path, format="crfsuite", missing="?")
        data.path.mkdir()
        (data.path / "a").write_text("X\ta\tb:2\nX|Y\tb\n\nY\tc\n")
        (data.path / "b").write_text("Z\td\tb\nZ|X\te\n?\ta\nY|X\tc\n")
    elif kind == "documents":
        cut(DOCUMENTS, data.path, 2, "\n")
        settings |= {"l2": 1, "tune": False}
    else:
        cut(CHUNKS, data.path, 2)
        words = sorted(set(CHUNKS.read_text().split()))
        settings |= {"classes": {word: k % 90 for k, word in enumerate(words)}, "tune": False}
    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    local = trfkit.CRF(**settings).fit(data, checkpoint=tmp_path / "state")
    with trfkit.use_cluster(cluster.address):
        assert_alike(trfkit.CRF(**settings).fit(data, checkpoint=tmp_path / "state"), local)


@pytest.mark.parametrize("kind", ["parts", "spans"])
def test_workers_train_a_tagger_that_suits_itself(cluster, tmp_path, monkeypatch, kind):
    data, model = suited(kind, tmp_path / "data", monkeypatch), {"l2": 3, "max_iterations": 3}
    model["algorithm_options"] = {"sgd_passes": 0}  # Their order follows the shards.
    local = trfkit.CRF(**model).fit(data)
    with trfkit.use_cluster(cluster.address):
        assert_suited_alike(kind, trfkit.CRF(**model).fit(data), local)


def test_workers_tune_and_start_stochastically(cluster, parts, monkeypatch):
    monkeypatch.setattr("trfkit._tagging.training.tuning.ENOUGH_EVENTS", 1)
    model = trfkit.CRF(template=EXACT["template"], l2=1, max_iterations=3)

    def figures():  # Margins can tie, and each has another objective.
        score = model.set_params(tune=True).fit(parts).tuned_["score"]
        return score, model.set_params(tune=False).fit(parts).objective_

    local = figures()
    with trfkit.use_cluster(cluster.address):
        assert figures() == pytest.approx(local, rel=0.1)


def test_maxents_workers_read_their_own_files_though_one_dies(cluster, tmp_path, monkeypatch):
    folder = cut(examples(tmp_path), tmp_path / "parts", 4, "\n")
    model = trfkit.MaxEnt(file_format="values", pairs="seen", intercept=True, max_iterations=6)
    local = model.fit(folder).attributes_, model.coef_
    monkeypatch.setattr("trfkit._data.reading.Shard.joined", None)  # For this process alone.
    with trfkit.use_cluster(cluster.address):
        model.fit(folder, callback=killer(cluster, "lbfgs", 3))
    assert len(cluster.workers) == 1
    assert model.attributes_ == local[0]
    np.testing.assert_allclose(model.coef_, local[1], atol=1e-9)


def test_a_text_classifier_trains_and_answers_on_workers(cluster, command, tmp_path):
    for number, (text, label) in enumerate(zip(*noisy(240), strict=True)):
        (folder := tmp_path / "classes" / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_text(text)
    for name in "ab":
        write_lines(
            tmp_path / "in" / name, [{"text": "k1", "label": 1}, {"text": "k2", "label": 0}]
        )
    model, path = trfkit.MaxEnt(l2=1, tolerance=1e-4), tmp_path / "model"
    local = model.fit(tmp_path / "classes").objective_
    with trfkit.use_cluster(cluster.address):
        assert model.fit(tmp_path / "classes").objective_ == pytest.approx(local, rel=1e-4)
        assert model.score(tmp_path / "in") == 0.5
    model.save(path)
    options = "-o", tmp_path / "out", "--keep", "2:0.5", "--scheduler", cluster.address
    command("maxent", "predict", path, tmp_path / "in", *options)
    [kept] = (tmp_path / "out" / "b").read_text().splitlines()
    assert kept.startswith('{"text": "k2", "label": 0, "predicted": "2"')


def test_a_file_that_changes_under_the_workers_is_refused(cluster, parts):
    def change(progress):
        if (progress.stage, progress.done) == ("lbfgs", 2):
            for file in parts.iterdir():
                file.write_text(file.read_text().replace("the ", "one "))
            cluster.kill_worker()

    with trfkit.use_cluster(cluster.address), pytest.raises(trfkit.InputError, match="changed"):
        trfkit.CRF(**EXACT).fit(parts, callback=change)


@pytest.mark.parametrize(("init", "stage"), [("local", "smoothing"), ("zero", "joint SA")])
def test_trf_training_equals_local_training_though_a_worker_dies(cluster, init, stage):
    model, text = trf(max_iterations=8, init=init, unchecked=True), lines()[:40]
    history, scores = model.fit(text).history_, model.score_batch(text)
    with trfkit.use_cluster(cluster.address):
        model.fit(text, callback=killer(cluster, stage, 1))
    assert len(cluster.workers) == 1
    assert model.history_ == history
    np.testing.assert_array_equal(model.score_batch(text), scores)


@pytest.mark.parametrize(
    "settings",
    [{"method": "smc", "particles": 200}, {"method": "ais", "particles": 3, "steps": 20}],
)
def test_normalisers_equal_local_ones(cluster, local_trf, settings):
    local = local_trf.estimate_log_z(lengths=[3, 5], **settings)
    with trfkit.use_cluster(cluster.address):
        assert local_trf.estimate_log_z(lengths=[3, 5], **settings) == local


def test_scores_equal_local_ones_though_a_worker_dies(cluster, local_trf):
    text = [*lines(2000) * 30, "the " * 200]
    with trfkit.use_cluster(cluster.address):
        stream = local_trf.score_stream(text)
        first = next(stream)
        cluster.kill_worker()
        remote = [first, *stream]
    assert remote == local_trf.score_batch(text).tolist()


def test_predictions_from_python_equal_local_ones(cluster):
    X, y = trfkit.TaggedFile(CHUNKS).read()
    model = trfkit.CRF(template="conll2000", max_iterations=5).fit(X, y)
    local = model.predict(X), model.score(X, y)
    with trfkit.use_cluster(cluster.address):
        assert (model.predict(X), model.score(X, y)) == local


def test_commands_print_the_same(cluster, command, tmp_path):
    tagger, lm, bad = tmp_path / "tagger", tmp_path / "lm", tmp_path / "bad.txt"
    remotely = "--scheduler", cluster.address
    command("tagger", "train", CHUNKS, "-o", tagger, "--max-iterations", 3, *remotely)
    command("lm", "train", TEXT, "-o", lm, "--model", "kn")
    for arguments in (
        ("tagger", "tag", tagger, CHUNKS, "--confidence"),
        ("tagger", "eval", tagger, CHUNKS),
        ("lm", "score", lm, TEXT, "--per-word"),
        ("lm", "eval", lm, TEXT),
    ):
        assert command(*arguments, *remotely).stdout == command(*arguments).stdout != ""
    bad.write_text("a DT\nb NN\nc\n")
    assert "bad.txt, line 3" in command("tagger", "tag", tagger, bad, *remotely, status=1).stderr


def test_workers_answer_a_folder(cluster, command, tmp_path, parts, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere.
    command("tagger", "train", CHUNKS, "-o", "tagger", "--max-iterations", 1)
    command("lm", "train", TEXT, "-o", "lm", "--model", "kn")
    cut(TEXT, tmp_path / "texts", 3, "\n")
    for *use, folder in ("tagger", "tag", "tagger", "parts"), ("lm", "score", "lm", "texts"):
        with monkeypatch.context() as here:
            here.setattr("trfkit._io.text._read_chunks", None)
            command(*use, folder, "-o", f"{folder}.out", "--scheduler", cluster.address)
        for file in Path(folder).iterdir():
            assert Path(f"{folder}.out", file.name).read_text() == command(*use, file).stdout != ""


def test_copies_of_a_text_share_their_spans_across_files(cluster, tmp_path):
    for name, spans in ("a", '[[0, 4, "PER"]]'), ("b", "[]"), ("c", "[]"):
        (tmp_path / f"{name}.jsonl").write_text(f'{{"text": "Mira left", "label": {spans}}}\n')
    with trfkit.use_cluster(cluster.address):
        model = trfkit.CRF().fit(trfkit.TaggedFile(tmp_path))
    assert model.annotate(["Mira left"])[0]["spans"][0]["confidence"] > 0.9


def test_workers_filter_documents(cluster, tmp_path, caplog):
    (folder := tmp_path / "in").mkdir()
    pq.write_table(pa.table({"text": [*lines(40), None]}), folder / "a")
    (folder / "b").write_text("".join(json.dumps({"text": text}) + "\n" for text in lines(60)))
    found = []
    for where in contextlib.nullcontext(), trfkit.use_cluster(cluster.address):
        with where:
            model = trfkit.NgramLanguageModel(2).fit(folder, skip_bad=True)
            caplog.clear()
            counts = model.score_files(folder, out := tmp_path / "out", keep=0.25, skip_bad=True)
            assert "skipped 1 bad document" in caplog.text  # A worker's warning reaches the user.
            model.score_files(folder / "a", one := io.BytesIO(), skip_bad=True)
        assert counts == {"documents": 100, "kept": 25, "skipped": 1}
        found.append([one.getvalue(), (out / "a").read_bytes(), (out / "b").read_bytes()])
    assert found[0] == found[1]


def test_a_file_that_a_worker_lacks_is_named(cluster, parts, monkeypatch):
    def hold_and_remove(self, shards, hold=Cluster.hold):
        (parts / "4.txt").unlink()
        return hold(self, shards)

    monkeypatch.setattr(Cluster, "hold", hold_and_remove)
    lacks = pytest.raises(trfkit.InputError, match=r"a worker has no file at \S+4.txt")
    with trfkit.use_cluster(cluster.address), lacks:
        trfkit.CRF().fit(parts)


def test_a_task_may_outlast_many_polls(cluster, monkeypatch):
    monkeypatch.setattr(trfkit._data.workers, "_POLL_SECONDS", 0.005)
    with trfkit.use_cluster(cluster.address):
        held = current_cluster().share("done")
        assert list(held.map(lambda value, wait: time.sleep(wait) or value, [0.5])) == ["done"]


def test_a_timeout_in_the_work_is_not_waited_out(cluster):
    def work(value, item):
        raise TimeoutError("the disk")

    with trfkit.use_cluster(cluster.address), pytest.raises(TimeoutError, match="the disk"):
        list(current_cluster().share(None).map(work, [0]))


@pytest.mark.parametrize("accepts", [False, True])
def test_a_scheduler_that_never_answers_is_named(monkeypatch, accepts):
    monkeypatch.setattr(trfkit._data.workers, "CONNECT_SECONDS", 0.3)
    loops = {thread for thread in threading.enumerate() if thread.name == "IO loop"}
    with socket.socket() as ours:  # Bound, so that the port is nobody else's.
        ours.bind(("127.0.0.1", 0))
        if accepts:
            ours.listen()
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(trfkit.ClusterError, match=address), trfkit.use_cluster(address):
            pass
    assert {thread for thread in threading.enumerate() if thread.name == "IO loop"} <= loops


def test_a_worker_on_another_python_is_sent_no_code(cluster, monkeypatch):
    def versions(client, real=distributed.Client.get_versions):
        found = real(client)
        next(iter(found["workers"].values()))["host"]["python"] = "3.9.1.final.0"
        return found

    monkeypatch.setattr(distributed.Client, "get_versions", versions)
    monkeypatch.setattr(distributed.Client, "run", None)
    refusal = pytest.raises(trfkit.ClusterError, match=r"tcp://\S+ has Python 3\.9; install")
    with refusal, trfkit.use_cluster(cluster.address):
        pass


def test_a_worker_with_another_commit_of_this_version_is_refused(cluster, monkeypatch, tmp_path):
    built = shutil.ignore_patterns("*.so", "*.c", "__pycache__")
    package = shutil.copytree(trfkit.__path__[0], tmp_path / "copy", ignore=built)
    monkeypatch.setattr(trfkit, "__path__", [str(package)])
    monkeypatch.setattr(trfkit._data.workers, "installed_code", installed_code.__wrapped__)
    with trfkit.use_cluster(cluster.address):  # The same source in another place is no other.
        (package / "_estimator.py").write_text("")
    refusal = pytest.raises(trfkit.ClusterError, match=f"has trfkit {trfkit.__version__} with")
    with refusal, trfkit.use_cluster(cluster.address):
        pass


def test_a_scheduler_without_workers_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(trfkit._data.workers, "WORKERLESS_SECONDS", 0.2)
    cluster.scale(0)
    with pytest.raises(trfkit.ClusterError, match="no worker"), trfkit.use_cluster(cluster.address):
        pass


@pytest.mark.unix("SIGSTOP")
def test_a_scheduler_that_hangs_is_an_error(monkeypatch):
    with Loopback() as doomed:
        doomed.scale(1)
        with trfkit.use_cluster(doomed.address):
            for name in "SILENT_SECONDS", "CONNECT_SECONDS":
                monkeypatch.setattr(trfkit._data.workers, name, 0.3)
            doomed.scheduler.send_signal(signal.SIGSTOP)
            with pytest.raises(trfkit.ClusterError, match="lost"):
                trfkit.MaxEnt().fit([["a"], ["b"]], [0, 1])


def test_losing_the_scheduler_is_an_error_that_leaves_no_model(tmp_path):
    with Loopback() as doomed:
        doomed.scale(1)
        arguments = "tagger", "train", CHUNKS, "-o", tmp_path / "m", "--algorithm", "gis"
        with subprocess.Popen(
            [sys.executable, "-m", "trfkit", *arguments, "--scheduler", doomed.address],
            stderr=subprocess.PIPE,
            text=True,
        ) as training:
            while "gis" not in (line := training.stderr.readline()):
                assert line
            doomed.scheduler.kill()
            message = training.communicate(timeout=120)[1]
    assert training.returncode == 1
    assert "scheduler was lost" in message
    assert "Traceback" not in message
    assert not (tmp_path / "m").exists()
