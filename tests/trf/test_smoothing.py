import dataclasses

import numpy as np
import pytest

from trfkit import TRFLanguageModel, describe
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.training import held_out


@pytest.fixture(params=[[], ["vectors rank=16 reach=2"]], ids=["sparse", "vectors"])
def softmax(request, blank_toy, monkeypatch):
    monkeypatch.setattr(held_out, "_NODES_AT_ONCE", 3)
    toy = blank_toy(["w[1:3]", "c[1:3]", "c[1]-[1:2]c[1]", "c[2]w[1]", *request.param], True)
    field, rng = toy.run.field, np.random.default_rng(0)
    for array in field.parameters().values():
        array[:] = rng.normal(0, 0.3, array.shape)
    toy.run = dataclasses.replace(toy.run, field=field.as_softmax())
    return toy


def loss_of(toy):
    return held_out.HeldOutLoss(toy.run, held_out.count_bands(toy.run.field.tree), [toy.text])


def test_the_loss_is_that_of_the_changed_weights(softmax, width):
    field, text = softmax.run.field, softmax.text
    loss = loss_of(softmax)
    effects = np.random.default_rng(1).normal(0, 1, loss.shape).ravel()
    before = loss.evaluate(np.zeros_like(effects), np.empty_like(effects))
    after = loss.evaluate(effects, np.empty_like(effects))
    assert before == pytest.approx(-field.log_q(text).sum(), rel=1e-5)
    assert after != pytest.approx(before, rel=1e-2)
    held_out.smooth(field, loss.changes(effects))
    assert after == pytest.approx(-field.log_q(text).sum(), rel=1e-5)


def test_the_gradient_matches_finite_differences(softmax, width):
    loss, rng = loss_of(softmax), np.random.default_rng(1)
    effects = rng.normal(0, 0.2, loss.shape).ravel()
    gradient, unused = np.empty((2, len(effects)))
    loss.evaluate(effects, gradient)
    assert np.count_nonzero(np.abs(gradient) > 0.1) > 30
    for step, slope in zip(0.01 * np.eye(len(effects)), gradient, strict=True):
        rise = loss.evaluate(effects + step, unused) - loss.evaluate(effects - step, unused)
        assert rise / 0.02 == pytest.approx(slope, abs=0.02)


def test_threads_change_no_weight(softmax):
    halves = held_out.halves(softmax.all.without_empty())
    one, three = (
        held_out.fit_smoothing(dataclasses.replace(softmax.run, threads=threads), halves)[0]
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(one, three)
    assert one[..., 1].any()


def test_it_lowers_the_perplexity_of_a_third_text(stories, monkeypatch):
    model, texts = (
        TRFLanguageModel(classes=8, max_iterations=0),
        (stories["train"][:500], stories["valid"]),
    )
    smoothed = model.fit(*texts).perplexity(stories["test"])
    monkeypatch.setattr(held_out, "smooth", lambda *_: None)
    assert smoothed < 0.99 * model.fit(*texts).perplexity(stories["test"])


def test_the_figure_that_training_gives_is_not_flattered_by_what_it_fits(stories, monkeypatch):
    monkeypatch.setattr(settings, "SMOOTHING_PRECISION", 0.1)  # So that it fits far too much.
    valid = stories["valid"][:8]
    model = TRFLanguageModel(classes=8).fit(stories["train"][:300], valid)
    assert describe(model)["valid_perplexity"] > 1.2 * model.perplexity(valid)


@pytest.mark.usefixtures("rough_normalisers")
def test_training_text_is_not_taken_for_held_out(stories):
    text, model = stories["train"][:300], TRFLanguageModel(classes=8, max_iterations=20)
    without = model.fit(text).score_batch(text).tolist()
    assert model.fit(text, text[100:200]).score_batch(text).tolist() == without


@pytest.mark.usefixtures("rough_normalisers")
def test_held_out_lines_are_learnt_in_the_end():
    text = [f"w{n} x{n} y{n}" for n in range(50)]
    assert np.ptp(TRFLanguageModel(classes=1).fit(text).score_batch(text)) < 1.5


@pytest.mark.parametrize("size", [2, 9, 50, 1999, 2000])
def test_a_tenth_is_held_out_at_every_small_size(size):
    text = ShardedText.of(Corpus.from_rows(np.arange(size)[:, None] % 2))
    training, held, whole, *_ = held_out.for_tuning(text, None, 0, 1)
    assert (len(held), len(training) + len(held), whole) == (-(-size // 10), size, text)
