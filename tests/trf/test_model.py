"""TRFLanguageModel as users meet it."""

import itertools
import logging
import signal
import threading

import numpy as np
import pytest

import trfkit
from trfkit import InputError, ModelFileError, ParameterError, TRFLanguageModel
from trfkit._core import parallel
from trfkit._io import store

TINY = ["a b c", "b a", "c c a b", "a", "b c a", "a b"] * 3


def features(folder, *lines):
    path = folder / "features"
    path.write_text("\n".join(lines))
    return path


def quick(*arguments, **params):
    return TRFLanguageModel(
        *arguments, **{"max_iterations": 8, "threads": 2, "unchecked": True, **params}
    )


@pytest.fixture(scope="module")
def saved(stories, tmp_path_factory):
    path = tmp_path_factory.mktemp("trf") / "model"
    quick().fit(stories["train"], stories["valid"]).save(path)
    return path


def test_probabilities_from_zero_sum_to_one():
    model = quick(classes=2, init="zero").fit(TINY)
    words, longest = model.vocabulary_, len(model.log_z_) - 1
    listed = [s for size in range(longest + 1) for s in itertools.product(words, repeat=size)]
    totals = np.bincount(list(map(len, listed)), np.exp(model.score_batch(listed)))
    shares = model._fitted.lengths.shares
    assert model.normalizer_ == "exact"
    assert totals == pytest.approx(shares[:-1], rel=1e-4)
    longer = np.exp(model._fitted.lengths.log_shares(np.arange(longest + 1, 1000)))
    assert totals.sum() + longer.sum() == pytest.approx(1, abs=1e-4)


def test_it_beats_kneser_ney_and_names_its_normaliser(saved, stories):
    result = trfkit.load(saved).evaluate(stories["test"])
    peer = trfkit.NgramLanguageModel().fit(stories["train"])
    assert result["perplexity"] < peer.perplexity(stories["test"])
    assert result["normalizer"] in ("exact", "smc")


@pytest.fixture(scope="module")
def from_zero(stories):
    return quick(init="zero", max_iterations=50).fit(stories["valid"])


def test_ais_and_smc_agree(from_zero):
    model = from_zero
    log_z, errors = model.estimate_log_z("ais", lengths=[3, 8], particles=40, steps=300)
    for length in (3, 8):
        error = np.hypot(errors[length], model.standard_error_[length])
        assert error < 0.3
        assert log_z[length] == pytest.approx(model.log_z_[length], abs=4 * error)


@pytest.mark.parametrize(
    "params", [{}, {"init": "zero"}, {"features": "large"}, {"features": "paper"}], ids=str
)
@pytest.mark.slow
@pytest.mark.usefixtures("rough_normalisers")
def test_the_seed_decides_the_model(stories, params):
    text = [" ".join(line.split()[:5]) for line in stories["valid"][:60]]
    first, again, other = (
        quick(seed=seed, **params).fit(text).score_batch(text).tolist() for seed in (1, 1, 2)
    )
    assert first == again != other


class StopError(Exception):
    pass


@pytest.mark.parametrize(
    ("params", "stage"),
    [
        ({"features": "large"}, "reference model"),
        ({}, "joint SA"),
        ({"init": "zero"}, "joint SA"),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("rough_normalisers")
def test_resuming_gives_the_same_model(stories, tmp_path, monkeypatch, params, stage):
    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    text, path = [" ".join(line.split()[:4]) for line in stories["valid"]], tmp_path / "state"
    texts, seen = (text[:150], text[150:]), []

    def stop(progress):
        if progress.stage == stage and progress.done:
            raise StopError

    with pytest.raises(StopError):
        quick(**params).fit(*texts, checkpoint=path, callback=stop)
    resumed = quick(**params).fit(*texts, checkpoint=path, callback=seen.append)
    whole = quick(**params).fit(*texts)
    assert min(progress.done for progress in seen if progress.stage == stage) > 0
    assert next(p.done for p in seen if p.stage in ("reference model", "joint SA")) > 0
    assert resumed.history_ == whole.history_
    assert resumed.score_batch(text).tolist() == whole.score_batch(text).tolist()


@pytest.mark.usefixtures("rough_normalisers")
def test_another_runs_checkpoint_is_left_alone(tmp_path):
    path = tmp_path / "state"
    quick().fit(TINY, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ModelFileError, match="not a checkpoint of this data"):
        quick().fit(TINY[1:], checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_training_stops_on_the_validation_set(tmp_path):
    model = quick(features(tmp_path, "w[1:3]"), init="zero", max_iterations=2000)
    model.fit(["a b c", "b c a", "a b"] * 5, ["c b a", "a c b"])
    perplexities = [entry["valid_perplexity"] for entry in model.history_]
    assert model.history_[-1]["step"] < 2000
    assert model.perplexity(["c b a", "a c b"]) == pytest.approx(min(perplexities), rel=1e-4)


def test_a_zeta_that_disagrees_is_reported(caplog):
    text = TINY
    with caplog.at_level(logging.WARNING):
        quick(init="zero", max_iterations=3).fit(text)
    assert "ζ disagrees" in caplog.text


@pytest.mark.parametrize("text", [["a"], ["one line", "and another", "a third"], ["a a a a"] * 9])
@pytest.mark.parametrize("params", [{}, {"init": "zero"}, {"features": "large"}], ids=str)
@pytest.mark.slow
@pytest.mark.usefixtures("rough_normalisers")
def test_tiny_texts_train(text, params):
    scores = quick(**params).fit(text).score_batch([*text, "", "new words", "a " * 500])
    assert np.isfinite(scores).all()
    assert (scores[: len(text) + 2] < 0).all()


def test_characters(stories, tmp_path):
    words = sorted({word for line in stories["train"] for word in line.split()})
    model = quick(features(tmp_path, "w[1:3]"), characters=True).fit(words)
    assert (model.normalizer_, model.check_["bound"]) == ("exact", 0)
    sampled, errors = model.estimate_log_z("smc", lengths=[1])
    assert sampled[1] == pytest.approx(model.log_z_[1], abs=5 * errors[1] + 1e-9)
    assert model.score(words[-1]) > model.score(words[-1][::-1])


def test_classes_from_a_file(tmp_path):
    (tmp_path / "classes").write_text("a\t0\nb\t1\nc\t1\n")
    model = quick(features(tmp_path, "c[1:2]"), classes=tmp_path / "classes").fit(TINY)
    assert model.score("a b") == model.score("a c") != model.score("b a")


def test_pruning(saved, stories, tmp_path):
    whole = trfkit.load(saved)
    for size, most in ((0.25, saved.stat().st_size / 4), (300_000, 300_000)):
        smaller = trfkit.load(saved).prune(size)
        smaller.save(tmp_path / "smaller")
        assert 0.7 * most < (tmp_path / "smaller").stat().st_size <= most
        assert smaller.perplexity(stories["test"]) < 1.3 * whole.perplexity(stories["test"])
    with pytest.raises(ParameterError, match="cannot be that small"):
        whole.prune(100)


def test_adapting_learns_the_new_text_and_keeps_the_old(saved, stories):
    new = [" ".join(line.split()[::-1]) for line in stories["train"][:400]]
    old, adapted = trfkit.load(saved), trfkit.load(saved).adapt(new[:300])
    assert adapted.perplexity(new[300:]) < 0.5 * old.perplexity(new[300:])
    afresh = quick().fit(new[:300])
    assert adapted.perplexity(stories["test"]) < 0.5 * afresh.perplexity(stories["test"])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"features": "huge"}, "default, large, paper"),
        ({"init": "random"}, "init"),
        ({"init": "zero", "features": "large"}, "vectors"),
        ({"classes": 0}, "classes"),
        ({"max_iterations": -1}, "max_iterations"),
        ({"memory_limit": "lots"}, "memory_limit"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(ParameterError, match=message):
        quick(**params).fit(TINY)


@pytest.mark.slow
@pytest.mark.usefixtures("rough_normalisers")
def test_a_memory_limit_raises_the_cutoffs_or_refuses(saved, stories, caplog, monkeypatch):
    monkeypatch.setattr("trfkit._trf.settings.BASE_BYTES", 0)
    monkeypatch.setattr("trfkit._lm.shards._BASE_BYTES", 0)
    limited = quick(memory_limit=0.003).fit(stories["train"], stories["valid"])
    assert len(limited._fitted.field.tree) < 0.5 * len(trfkit.load(saved)._fitted.field.tree)
    assert "to fit in memory" in caplog.text
    seen = []
    with pytest.raises(InputError, match="needs at least"):
        quick(memory_limit=0.0001).fit(stories["train"], callback=seen.append)
    assert not seen


def test_exact_refuses_what_it_cannot_list(from_zero):
    with pytest.raises(ParameterError, match="method='smc'"):
        from_zero.normalize("exact")


@pytest.mark.parametrize("name", ["words", "group_starts", "group_classes", "class_starts"])
def test_arrays_that_would_mislead_the_kernels_are_refused(saved, tmp_path, name):
    contents = store.read(saved)
    damaged = contents.arrays[name].copy()
    damaged[len(damaged) // 2] = 60_000
    arrays = {**contents.arrays, name: damaged}
    store.write(tmp_path / "bad", store.Contents(contents.kind, contents.meta, arrays))
    with pytest.raises(ModelFileError, match="damaged"):
        trfkit.load(tmp_path / "bad").sample()


@pytest.mark.slow
@pytest.mark.usefixtures("rough_normalisers")
def test_words_seen_once_teach_where_an_unknown_word_is_due(stories):
    named = [f"ask for name{number} now" for number in range(1100)]
    model = TRFLanguageModel(max_iterations=0).fit([*stories["train"][:300], *named])
    classes = model._fitted.layout.class_of[model._encode("name1 name2 stranger now").words]
    assert classes[0] == classes[1] != classes[3]
    assert model.score("ask for stranger now") > model.score("ask stranger for now") + 5


@pytest.mark.usefixtures("rough_normalisers")
def test_a_few_threads_train_to_the_same_model_twice(stories):
    """Small, so that every threaded stage runs under the thread sanitizer."""
    model, text = TRFLanguageModel(max_iterations=4, threads=3), stories["train"][:40]
    assert model.fit(text).score_batch(text).tolist() == model.fit(text).score_batch(text).tolist()


@pytest.mark.usefixtures("rough_normalisers")
def test_scores_stay_the_same_when_the_table_leaves_its_file(stories, tmp_path, monkeypatch):
    monkeypatch.setattr("trfkit._io.store._MAX_BYTES_COPIED", 0)
    model, text = quick(init="zero").fit(stories["train"][:40]), stories["train"]
    model.save(tmp_path / "model")
    loaded = trfkit.load(tmp_path / "model").set_params(unchecked=True)
    first, expected = loaded.score(text[0]), model.score_batch(text).tolist()
    in_place = loaded._fitted._table.after(0)
    assert loaded.score_batch(text * 3).tolist() == expected * 3
    assert loaded._fitted._table.after(0) is not in_place
    assert first == loaded.score(text[0]) == expected[0]


def test_the_budget_is_the_least_of_the_limits(stories, monkeypatch):
    monkeypatch.setattr("trfkit._core.memory.available_bytes", lambda: 10**8)
    with pytest.raises(InputError, match=r"may use 0\.10"):
        quick(memory_limit=50).fit(stories["train"])


@pytest.mark.parametrize("method", ["smc", "ais"])
@pytest.mark.unix("signals for one thread")
def test_ctrl_c_does_not_wait_for_the_normalisers_threads(from_zero, method, monkeypatch):
    """Each thread asks at every step whether to stop."""
    asked, ask, after = itertools.count(), parallel.stop_if_abandoned, []

    def interrupting():
        if next(asked) == 40:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert parallel._worker.abandoned.wait(60)
        if parallel._worker.abandoned.is_set():
            after.append(1)
        ask()

    monkeypatch.setattr(parallel, "stop_if_abandoned", interrupting)
    monkeypatch.setattr("trfkit._trf.settings.MAX_SET_SIZE", 500)
    effort = {"steps": 10**6} if method == "ais" else {"particles": 10**6}
    with pytest.raises(KeyboardInterrupt):
        from_zero.estimate_log_z(method, lengths=[9], **effort)
    assert len(after) <= 3  # One for each job that had been handed out.


@pytest.mark.usefixtures("rough_normalisers")
def test_a_checkpoint_keeps_its_features_and_weights_when_presets_change(tmp_path, monkeypatch):
    def stop(progress):
        if progress.stage == "joint SA" and progress.done:
            raise StopError

    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(StopError):
        quick().fit(TINY, checkpoint=tmp_path / "state", callback=stop)
    monkeypatch.setattr(
        "trfkit._io.folders.presets", lambda _: {"default": features(tmp_path, "w[1]")}
    )
    seen = []
    model = quick().fit(TINY, checkpoint=tmp_path / "state", callback=seen.append)
    assert "w[1:5]" in model._describe()["templates"]
    assert [progress.done for progress in seen if progress.stage == "reference model"] == [5]
