"""A model's file is replaced while it is open."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

import trfkit
from tests.released import zoo
from trfkit._io import store


@pytest.mark.parametrize("name", zoo.ZOO)
def test_a_model_that_was_copied_keeps_its_answers_when_its_file_is_written_over(name, tmp_path):
    model = trfkit.load(path := shutil.copy(zoo.PRESENT / f"{name}.model", tmp_path / "m"))
    path.write_bytes(bytes(path.stat().st_size))
    assert zoo.answers(name, model) == zoo.answers(name, trfkit.load(zoo.PRESENT / f"{name}.model"))


@pytest.mark.parametrize("name", ["ngram", "trf", "interpolated"])
def test_a_mapped_model_keeps_its_answers_when_another_is_saved_there(name, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MAX_BYTES_COPIED", 0)
    model = trfkit.load(path := shutil.copy(zoo.PRESENT / f"{name}.model", tmp_path / "m"))
    expected = zoo.answers(name, trfkit.load(path))
    trfkit.load(zoo.PRESENT / "rbm.model").save(path)
    assert zoo.answers(name, model) == expected
    assert zoo.answers(name, pickle.loads(pickle.dumps(model))) == expected


def test_a_model_that_cannot_take_its_place_is_kept_beside_it(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    path = shutil.copy(zoo.PRESENT / "ngram.model", tmp_path / "m")
    if os.name == "posix":  # Only Windows refuses of itself.
        monkeypatch.setattr(Path, "replace", refuse)
    with path.open("rb"), pytest.raises(PermissionError, match="open in some program") as caught:
        trfkit.load(zoo.PRESENT / "rbm.model").save(path)
    (kept,) = set(tmp_path.iterdir()) - {path}
    assert kept.name in caught.value.strerror
    assert (store.read(path).kind, store.read(kept).kind) == ("ngram", "rbm")
