"""Programs written against a release keep working, and its files keep opening."""

import shutil

import pytest

import trfkit
from tests.released import interrupted, surface, zoo
from trfkit import _load, _store, asr
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._lm.trf.training import checkpoints

SAVED = [path for folder in zoo.FOLDERS for path in sorted(folder.glob("*.model"))]


@pytest.mark.slow
def test_the_public_surface_is_the_pinned_one():
    pytest.importorskip("sklearn")  # One adapter module needs it.
    pinned, present = set(surface.PINNED.read_text().splitlines()), set(surface.surface())
    assert not surface.lost(pinned, present), "this was released: it may only gain options"
    assert not present - pinned, "make this private, or pin it: python -m tests.released.surface"


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("f(a, b=1, e=0, *, d=3, c=2)", True),
        ("f(a, b=1, c=2)", True),
        ("f(a, e=0, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, b=1, *, c=3)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=1)", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_a_released_signature_may_only_gain_optional_arguments(new, is_kept):
    assert (not surface.lost({"f(a, b=1, *, c=2)"}, {new})) == is_kept


def test_every_kind_has_a_fixture():
    assert {_store.read(path).kind for path in zoo.PRESENT.glob("*.model")} == set(_load._KINDS)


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
    path, stages = shutil.copy(folder / "trf.checkpoint", tmp_path), set()
    model = zoo.resumable("trf", path, lambda progress: stages.add(progress.stage))
    assert model.history_ == _store.read(path).meta["parts"]["field"]["history"]
    assert not stages & {"local start", "flattening"}


def test_the_first_releases_run_keeps_its_schedule_when_it_is_saved_again(tmp_path, monkeypatch):
    name = "trf-in-local-start"
    path = shutil.copy(zoo.FOLDERS[0] / f"{name}.checkpoint", tmp_path)
    interrupted.fit(name, path)
    assert "preset" in _store.read(path).meta["parts"]
    monkeypatch.setattr("trfkit._lm.trf.settings.LARGE_TEXT", 1)
    text = ShardedText.of(Corpus.from_lengths([0, 0], [2]))
    assert checkpoints.fitted_to(checkpoints.Schedule(None, "all", None), text)[0].is_brief
    assert not checkpoints.fitted_to(checkpoints.Schedule(None, "all", path), text)[0].is_brief


@pytest.mark.parametrize("folder", zoo.FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", interrupted.RUNS)
def test_an_interrupted_trf_goes_on_from_its_stage_and_finishes(folder, name, tmp_path):
    path, seen = shutil.copy(folder / f"{name}.checkpoint", tmp_path), []
    history = _store.read(path).meta["parts"]["field"]["history"]
    stage, step = history[-1]["stage"], history[-1]["step"]
    assert stage == interrupted.RUNS[name][2]

    model = interrupted.fit(name, path, seen.append)
    assert model.history_[: len(history)] == history
    assert len(model.history_) > len(history)
    assert model.history_[-1]["stage"] == "joint SA"
    first = next(p for p in seen if p.stage in {entry["stage"] for entry in model.history_})
    assert (first.stage, first.done) == (stage, step)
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
