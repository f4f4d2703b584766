"""Taggers and maxent models resume to the very same model. The TRF's are in lm/trf."""

import itertools

import numpy as np
import pytest

import trfkit
from trfkit import ModelFileError
from trfkit._optim.batch import ALGORITHMS
from trfkit._tagging.training.recipe import OPTIONS


@pytest.fixture(autouse=True)
def save_at_every_chance(monkeypatch):
    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)


def sequences(count, seed=0):
    random = np.random.default_rng(seed)
    words = random.integers(0, 30, (count, 40))
    labels = (words + np.roll(words, 1, 1) // 10 + (random.random(words.shape) < 0.2)) % 3
    return [[[f"w{w}", f"m{w % 4}"] for w in row] for row in words], labels.astype(str).tolist()


def interrupted(model, data, path, stage, done, **more):
    def stop(progress):
        if (progress.stage, progress.done) == (stage, done):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, checkpoint=path, callback=stop, **more)


def check_resuming(model, data, folder, stops, **more):
    model.fit(*data, **more).save(folder / "whole")
    for stage, done in stops:
        interrupted(model, data, folder / "state", stage, done, **more)
    seen = []
    model.fit(*data, checkpoint=folder / "state", callback=seen.append, **more)
    model.save(folder / "resumed")
    assert min(step.done for step in seen if step.stage == stage) >= done - 1
    assert (folder / "resumed").read_bytes() == (folder / "whole").read_bytes()


@pytest.mark.parametrize("algorithm", OPTIONS)
def test_a_crf(algorithm, tmp_path):
    model = trfkit.CRF(algorithm=algorithm, l1=0.1 * (algorithm == "owlqn"), max_iterations=18)
    model.set_params(tolerance=1e-8 if algorithm == "lbfgs" else None)  # It starts near the end.
    check_resuming(model, sequences(20), tmp_path, [(algorithm, 1), (algorithm, 4), (algorithm, 9)])


def test_a_full_memory_and_a_memm(tmp_path):
    model = trfkit.MEMM(algorithm_options={"memory": 2}, tolerance=1e-7)
    check_resuming(model, sequences(20), tmp_path, [("lbfgs", 7)])


@pytest.mark.parametrize("stop", [("stochastic start", 3), ("stochastic start", 18), ("lbfgs", 3)])
def test_a_head_start(stop, tmp_path):
    check_resuming(trfkit.CRF(tolerance=1e-8, threads=2), sequences(200), tmp_path, [stop])


def test_the_best_weights_on_dev_are_remembered(tmp_path):
    model, dev = trfkit.CRF(algorithm="perceptron", patience=4), sequences(5, seed=1)
    held_out = {"X_dev": dev[0], "y_dev": dev[1]}
    last = model.fit(*sequences(20), **held_out).n_iter_
    assert model.stop_reason_ == "early_stopping"
    check_resuming(model, sequences(20), tmp_path, [("perceptron", last - 1)], **held_out)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_maxent(algorithm, tmp_path):
    model = trfkit.MaxEnt(algorithm=algorithm, tolerance=1e-10, max_iterations=30)
    examples = [list(itertools.chain(*part)) for part in sequences(20)]
    check_resuming(model, examples, tmp_path, [(algorithm, 1), (algorithm, 3), (algorithm, 7)])


@pytest.mark.parametrize(
    ("model", "data", "more"),
    [
        (trfkit.CRF(l2=2), sequences(20), {}),
        (trfkit.MEMM(), sequences(20), {}),
        (trfkit.CRF(), sequences(20, seed=1), {}),
        (trfkit.CRF(), sequences(20), {"sample_weight": [2] * 20}),
        (trfkit.CRF(), sequences(20), dict(zip(("X_dev", "y_dev"), sequences(2), strict=True))),
        (trfkit.MaxEnt(), ([["a"], ["b"]], ["x", "y"]), {}),
    ],
)
def test_another_run_leaves_the_checkpoint_alone(model, data, more, tmp_path):
    interrupted(trfkit.CRF(), sequences(20), path := tmp_path / "state", "lbfgs", 3)
    before = path.read_bytes()
    with pytest.raises(ModelFileError, match="not a checkpoint of this data and these settings"):
        model.fit(*data, checkpoint=path, **more)
    assert path.read_bytes() == before


@pytest.mark.parametrize("group", ["tagger", "maxent"])
def test_the_commands(group, command, tmp_path, monkeypatch):
    (tmp_path / "data").write_text("a x\nb y\n\nb y\nc x\na y\n")
    monkeypatch.chdir(tmp_path)
    for name in "first", "second":
        command(group, "train", "data", "-o", name, "--checkpoint", "state")
        assert (tmp_path / "state").exists()
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    arguments = group, "train", "data", "-o", "third", "--checkpoint"
    assert "same file" in command(*arguments, "third", status=2).stderr
    assert "not a checkpoint" in command(*arguments, "first", status=1).stderr
    assert "give a finished model" in command("info", "state", status=1).stderr
