"""A model's file is written over while it is open: the old answers, or an error."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import trfkit
from tests.released import zoo
from trfkit import ModelFileError, _store
from trfkit._io.mapped import watching

LANGUAGE_MODELS = ["ngram", "trf", "interpolated"]
USES = {
    "score": lambda model, _: model.score("a b"),
    "score_batch": lambda model, _: model.score_batch(["a b"]),
    "score_stream": lambda model, _: next(model.score_stream(["a b"])),
    "score_words": lambda model, _: model.score_words("a b"),
    "evaluate": lambda model, _: model.evaluate(["a b"]),
    "sample": lambda model, _: model.sample(),
    "save": lambda model, folder: model.save(folder / "saved"),
    "pickle": lambda model, _: pickle.dumps(model),
}


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A copy of a released model, which counts as too large to be read into memory."""
    monkeypatch.setattr(_store, "_MOST_BYTES_COPIED", 0)

    def copy(name):
        os.utime(path := shutil.copy(zoo.PRESENT / f"{name}.model", tmp_path / "m"), (0, 0))
        return path

    return copy


def overwrite(path):
    path.write_bytes(bytes(path.stat().st_size))


def refused():
    return pytest.raises(ModelFileError, match=r"overwritten while it was in use.*`mv`")


@pytest.mark.parametrize("name", zoo.ZOO)
def test_a_small_model_keeps_its_answers(name, tmp_path):
    model = trfkit.load(path := shutil.copy(zoo.PRESENT / f"{name}.model", tmp_path / "m"))
    overwrite(path)
    assert zoo.answers(name, model) == zoo.answers(name, trfkit.load(zoo.PRESENT / f"{name}.model"))


@pytest.mark.parametrize("name", zoo.ZOO)
def test_a_large_model_keeps_its_answers_or_refuses(name, large):
    model = trfkit.load(path := large(name))
    expected = zoo.answers(name, trfkit.load(path))
    overwrite(path)
    if model._kind in LANGUAGE_MODELS:
        with refused():
            zoo.answers(name, model)
    else:
        assert zoo.answers(name, model) == expected


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_every_use_of_a_language_model_notices(name, use, large, tmp_path):
    model = trfkit.load(path := large(name))
    path.write_bytes(b"")  # Reading the mapping would now kill the process.
    with refused():
        USES[use](model, tmp_path)


def test_a_change_during_the_work_is_noticed(large, monkeypatch):
    model = trfkit.load(path := large("ngram"))
    monkeypatch.setattr(model, "_word_scores", lambda _: overwrite(path) or np.zeros(2))
    with refused():
        model.score_batch(["a"])


def test_a_change_during_pickling_is_noticed(large):
    class Overwriting(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray):
                overwrite(path)

    model = trfkit.load(path := large("ngram"))
    with open(os.devnull, "wb") as file, refused():
        Overwriting(file).dump(model)


def test_a_mixture_notices_for_its_parts(large):
    parts = [trfkit.load(path := large("ngram"))] * 2
    mixed = trfkit.InterpolatedLanguageModel(parts, weights=[1, 1]).fit()
    overwrite(path)
    with refused():
        mixed.score("a")


def test_touching_renaming_over_and_fitting_again_are_harmless(large):
    model = trfkit.load(path := large("ngram"))
    expected, refitted = model.score("a b"), trfkit.load(path).fit(["a b"])
    path.touch()
    assert model.score("a b") == expected
    os.link(path, old := path.with_name("old"))
    refitted.save(path)
    assert model.score("a b") == pickle.loads(pickle.dumps(model)).score("a b") == expected
    overwrite(old)
    assert refitted.score("a b") == trfkit.load(path).score("a b")


@pytest.mark.parametrize("name", ["crf", "maxent"])
def test_a_command_reads_any_kind_in_place_and_saves_nothing_from_a_changed_one(name, large):
    def work():
        with watching():
            model = trfkit.load(path)
            overwrite(path)
            model.save(path.with_name("saved"))

    path = large(name)
    with refused():
        work()
    assert not path.with_name("saved").exists()


def test_a_command_that_waits_on_a_pipe_ends_with_a_message(large):
    program = "from trfkit import _cli, _store; _store._MOST_BYTES_COPIED = 0; _cli.main()"
    arguments = [sys.executable, "-c", program, "maxent", "predict", path := large("maxent")]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(arguments, bufsize=0, **pipes) as child:
        child.stdin.write(b"x a\n")
        assert child.stdout.readline()
        path.write_bytes(b"")
        results, messages = child.communicate(b"x a\n")
    assert (child.returncode, results) == (1, b"")
    assert b"was overwritten while it was in use" in messages
