"""Programs written against a release keep working, and its files keep opening."""

import shutil

import pytest

import trfkit
from tests.released import interrupted, zoo
from trfkit import _load, asr
from trfkit._io import store
from trfkit._trf.training.job import begun_run

SAVED = [path for folder in zoo.FOLDERS for path in sorted(folder.glob("*.model"))]
INTERRUPTED = [path for folder in zoo.FOLDERS for path in sorted(folder.glob("trf-*.checkpoint"))]


def test_every_kind_has_a_fixture():
    assert {store.read(path).kind for path in zoo.PRESENT.glob("*.model")} == set(_load._KINDS)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model_gives_its_answers(path, width, tmp_path):
    expected = zoo.saved_answers(path)
    model = trfkit.load(path)
    assert zoo.answers(path.stem, model) == expected
    model.save(tmp_path / "again")
    assert zoo.answers(path.stem, trfkit.load(tmp_path / "again")) == expected


@pytest.mark.parametrize("folder", zoo.FOLDERS, ids=lambda folder: folder.name)
def test_info_gives_the_format_of_the_file(folder, command):
    assert f"format-{command.json('info', folder / 'crf.model')['format_version']}" == folder.name


@pytest.mark.parametrize("folder", zoo.FOLDERS, ids=lambda folder: folder.name)
def test_a_saved_trf_checkpoint_resumes(folder, width, tmp_path):
    model = zoo.resumable("trf", shutil.copy(folder / "trf.checkpoint", tmp_path))
    history = store.read(folder / "trf.checkpoint").meta["parts"]["field"]["history"]
    assert model.history_[: len(history)] == history
    assert "reference model" not in {entry["stage"] for entry in model.history_[len(history) :]}


def test_the_first_releases_run_keeps_its_schedule_when_it_is_saved_again(tmp_path):
    name = "trf-in-local-start"
    path = shutil.copy(zoo.FOLDERS[0] / f"{name}.checkpoint", tmp_path)
    interrupted.fit(name, path)
    assert "preset" in store.read(path).meta["parts"]
    release, lines = begun_run(path, "default")
    assert (release, lines[0]) == (1, "w[1:4]")


@pytest.mark.parametrize("saved", INTERRUPTED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_interrupted_trf_goes_on_from_its_stage_and_finishes(saved, tmp_path):
    name, path, seen = saved.stem, shutil.copy(saved, tmp_path), []
    history = store.read(path).meta["parts"]["field"]["history"]
    stage, step = history[-1]["stage"], history[-1]["step"]
    assert stage == interrupted.RUNS[name][2]

    model = interrupted.fit(name, path, seen.append)
    assert model.history_[: len(history)] == history
    assert len(model.history_) > len(history)
    assert model.history_[-1]["stage"] == (
        "every line" if stage == "reference model" else "joint SA"
    )
    first = next(p for p in seen if p.stage in ("reference model", "joint SA"))
    # A reference model that was finished is not fitted again, whatever stage came after it.
    is_within = stage in ("local start", "reference model") or interrupted.RUNS[name][1] == "zero"
    assert first.done == (step if is_within else first.total)
    afresh = interrupted.fit(name, None)
    perplexities = [each.evaluate(zoo.TEXT)["perplexity"] for each in (model, afresh)]
    assert perplexities[0] == pytest.approx(perplexities[1], rel=0.1)


@pytest.mark.parametrize("folder", zoo.FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", sorted(set(zoo.RESUMABLE) - {"trf"}))
def test_other_saved_checkpoints_resume(folder, name, width, tmp_path):
    path, seen = shutil.copy(folder / f"{name}.checkpoint", tmp_path), []
    model = zoo.resumable(name, path, seen.append)
    assert next(step.done for step in seen if step.stage == model.algorithm) > 1
    assert model.objective_ == pytest.approx(zoo.resumable(name, None).objective_, rel=1e-3)


@pytest.mark.parametrize("folder", zoo.FOLDERS, ids=lambda folder: folder.name)
def test_saved_weights_still_rescore(folder):
    rescorer = asr.Rescorer.load(folder / "rescorer.weights", {"kn": folder / "ngram.model"})
    assert rescorer.predict(zoo.LISTS) == zoo.REFERENCES != zoo.LISTS.first_pass()
