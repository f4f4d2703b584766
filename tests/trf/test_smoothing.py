import dataclasses

import numpy as np
import pytest

from trfkit import TRFLanguageModel
from trfkit._trf import settings
from trfkit._trf.training import smoothing


@pytest.fixture(params=[[], ["vectors rank=16 reach=2"]], ids=["sparse", "vectors"])
def unflattened(request, blank_toy, monkeypatch):
    monkeypatch.setattr(smoothing, "_BLOCK_WORDS", 50)
    monkeypatch.setattr(smoothing, "_NODES_AT_ONCE", 3)
    toy = blank_toy(["w[1:3]", "c[1:3]", "c[1]-[1:2]c[1]", "c[2]w[1]", *request.param], True)
    field, rng = toy.run.field, np.random.default_rng(0)
    for array in field.parameters().values():
        array[:] = rng.normal(0, 0.3, array.shape)
    field.weights[field.tree.first_group : field.tree.first_word] = field.proposal
    return toy


def test_the_loss_is_that_of_the_changed_weights(unflattened, width):
    field, text = unflattened.run.field, unflattened.text
    loss = smoothing.HeldOutLoss(unflattened.run, text)
    effects = np.random.default_rng(1).normal(0, 1, loss.shape).ravel()
    before = loss.evaluate(np.zeros_like(effects), np.empty_like(effects))
    after = loss.evaluate(effects, np.empty_like(effects))
    assert before == pytest.approx(-field.log_q(text).sum(), rel=1e-5)
    assert after != pytest.approx(before, rel=1e-2)
    smoothing.change_weights(field, loss.bands, loss.changes(effects))
    assert after == pytest.approx(-field.log_q(text).sum(), rel=1e-5)


def test_the_gradient_matches_finite_differences(unflattened, width):
    loss, rng = smoothing.HeldOutLoss(unflattened.run, unflattened.text), np.random.default_rng(1)
    effects = rng.normal(0, 0.2, loss.shape).ravel()
    gradient, unused = np.empty((2, len(effects)))
    loss.evaluate(effects, gradient)
    assert np.count_nonzero(np.abs(gradient) > 0.1) > 30
    for step, slope in zip(0.01 * np.eye(len(effects)), gradient, strict=True):
        rise = loss.evaluate(effects + step, unused) - loss.evaluate(effects - step, unused)
        assert rise / 0.02 == pytest.approx(slope, abs=0.02)


def test_threads_change_no_weight(unflattened):
    field, results = unflattened.run.field, []
    before = field.weights.copy(), field.proposal.copy()
    for threads in (1, 3):
        field.weights[:], field.proposal[:] = before
        run = dataclasses.replace(unflattened.run, threads=threads)
        list(smoothing.Smoothing(run, unflattened.shards, unflattened.all.without_empty()).run(0))
        results.append(field.weights.copy())
    np.testing.assert_array_equal(*results)
    assert not np.allclose(results[0], before[0])


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(settings, "LARGE_TEXT", 1000)
    return TRFLanguageModel(classes=8, max_iterations=0)


@pytest.mark.slow
def test_it_lowers_the_perplexity_of_a_third_text(as_if_large, stories, monkeypatch):
    texts = stories["train"][:500], stories["valid"]
    smoothed = as_if_large.fit(*texts).perplexity(stories["test"])
    monkeypatch.setattr(smoothing, "change_weights", lambda *_: None)
    assert smoothed < 0.99 * as_if_large.fit(*texts).perplexity(stories["test"])


@pytest.mark.slow
def test_training_text_is_not_taken_for_held_out(as_if_large, stories, monkeypatch, caplog):
    monkeypatch.setattr(smoothing, "change_weights", None)
    as_if_large.fit(stories["train"][:300], stories["train"][100:200])
    assert "100% of the held-out sentences are in the training text" in caplog.text


@pytest.mark.slow
def test_a_resumed_run_is_smoothed_once(as_if_large, stories, tmp_path):
    def stop(progress):
        if progress.stage == "smoothing" and progress.done:
            raise KeyboardInterrupt

    texts, path = (stories["train"][:300], stories["valid"]), tmp_path / "state"
    whole = as_if_large.fit(*texts).score_batch(stories["test"])
    with pytest.raises(KeyboardInterrupt):
        as_if_large.fit(*texts, checkpoint=path, callback=stop)
    resumed = as_if_large.fit(*texts, checkpoint=path).score_batch(stories["test"])
    np.testing.assert_array_equal(resumed, whole)
