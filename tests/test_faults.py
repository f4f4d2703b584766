"""Kills, full disks, Ctrl-C, damaged files, threads and forks."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import trfkit
from tests.released import zoo

SAMPLES = Path(__file__).parents[1] / "data" / "samples"
EARLIER = (zoo.PRESENT / "rbm.model").read_bytes()
TRAININGS = {
    "tagger": ["tagger", "train", SAMPLES / "chunks.train.txt", "--algorithm", "gis"],
    "joint SA": ["lm", "train", SAMPLES / "text.train.txt", "--init", "zero"],
}


@pytest.fixture
def earlier(tmp_path):
    (path := tmp_path / "model").write_bytes(EARLIER)
    yield path
    assert path.read_bytes() == EARLIER


def start(*arguments, **options):
    command = [sys.executable, "-B", "-m", "trfkit", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **options)


def wait_for(process, words):
    while words not in (line := process.stderr.readline()):
        assert line


@pytest.mark.parametrize(
    "fault", [pytest.param("ctrl-c", marks=pytest.mark.unix("Ctrl-C for one process")), "kill"]
)
@pytest.mark.parametrize(("job", "stage"), [("tagger", "gis"), ("joint SA", "joint SA")])
def test_a_signal_during_training(earlier, job, stage, fault):
    with start(*TRAININGS[job], "-o", earlier) as training:
        wait_for(training, stage)
        training.kill() if fault == "kill" else training.send_signal(signal.SIGINT)
        assert "Traceback" not in training.communicate(timeout=60)[1]
    assert training.returncode != 0
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_kill_during_saving(earlier):
    program = (
        "import os, sys, trfkit; os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "trfkit.load(sys.argv[1]).save(sys.argv[2])"
    )
    killed = subprocess.run([sys.executable, "-c", program, zoo.PRESENT / "crf.model", earlier])
    assert abs(killed.returncode) == 9


@pytest.mark.unix("limit on a file's size")
def test_no_room_to_save(earlier):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    arguments = "lm", "train", SAMPLES / "text.train.txt", "--model", "kn", "-o", earlier
    with start(*arguments, preexec_fn=limit) as training:
        message = training.communicate()[1]
    assert training.returncode == 1
    assert f"Error: {earlier}: " in message
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_killed_training_resumes_to_the_same_model(command, tmp_path):
    text = tmp_path / "text"
    text.write_text("".join((SAMPLES / "text.train.txt").open().readlines()[:200]))
    arguments = "lm", "train", text, "--max-iterations", "40", "--vocab-size", "40"
    resumable = *arguments, "-o", tmp_path / "resumed", "--checkpoint", tmp_path / "checkpoint"
    with start(*resumable) as training:
        wait_for(training, "smoothing")
        training.kill()
    assert {path.name for path in tmp_path.iterdir()} >= {"checkpoint"}
    assert "reference model 1/" not in command(*resumable).stderr
    command(*arguments, "-o", tmp_path / "whole")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    (text := tmp_path / "text").write_text("a b c\n" * 200_000)
    with start("lm", "score", zoo.PRESENT / "ngram.model", text, stdout=subprocess.PIPE) as scoring:
        scoring.stdout.readline()
        scoring.stdout.close()
        assert scoring.stderr.read() == ""


@pytest.mark.parametrize("name", zoo.ZOO)
class TestEveryKind:
    def test_a_damaged_file_is_refused(self, name, tmp_path):
        data = (zoo.PRESENT / f"{name}.model").read_bytes()
        for number, at in enumerate(np.random.default_rng(0).integers(0, len(data), 30).tolist()):
            altered = data[:at] + bytes([data[at] ^ 1 << number % 8]) + data[at + 1 :]
            (path := tmp_path / str(number)).write_bytes(altered if number % 3 else data[:at])
            with pytest.raises(trfkit.ModelFileError):
                trfkit.load(path)

    def test_threads_share_a_model_from_its_first_use(self, name):
        alone, shared = (trfkit.load(zoo.PRESENT / f"{name}.model") for _ in range(2))
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(zoo.answers, [name] * 8, [shared] * 8))
        assert results == [zoo.answers(name, alone)] * 8

    def test_a_used_model_pickles(self, name):
        expected = zoo.answers(name, model := trfkit.load(zoo.PRESENT / f"{name}.model"))
        assert zoo.answers(name, pickle.loads(pickle.dumps(model))) == expected

    @pytest.mark.unix("fork")
    def test_a_used_model_works_after_fork(self, name):
        expected = zoo.answers(name, model := trfkit.load(zoo.PRESENT / f"{name}.model"))
        assert in_a_fork(lambda: zoo.answers(name, model) == expected)


@pytest.mark.unix("fork")
def test_training_on_threads_works_after_fork():
    def objective():
        data = trfkit.TaggedFile(SAMPLES / "chunks.train.txt")
        return trfkit.CRF(template="conll2000", max_iterations=3, threads=2).fit(data).objective_

    expected = objective()
    assert in_a_fork(lambda: objective() == expected)


def in_a_fork(check):
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(120)  # A hang fails.
            status = int(not check())
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0
