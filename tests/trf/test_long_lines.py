"""Lines past the longest length of the training text."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import trfkit
from tests.released import zoo
from trfkit import TRFLanguageModel

TEXTS = {
    "prose": ["a b a", "b a", "a a b", "b", "a b"] * 4,
    "logs": ["0 0 0"] * 30 + ["ok 0", "0 ok 0", "ok"] * 3,
    "separators": ["- - -"] * 20 + ["a", "a - a", "a a"] * 3,
}


@pytest.mark.parametrize("kind", TEXTS)
def test_each_length_has_its_share_and_no_more(kind):
    model = TRFLanguageModel(init="zero", classes=2, max_iterations=60).fit(TEXTS[kind])
    sizes = np.arange(9)
    listed = [s for size in sizes for s in itertools.product(model.vocabulary_, repeat=size)]
    totals = np.bincount(list(map(len, listed)), np.exp(model.score_batch(listed)))
    assert len(model.log_z_) == 4
    assert totals == pytest.approx(np.exp(model._fitted.lengths.log_shares(sizes)), rel=1e-4)
    assert np.exp(model._fitted.lengths.log_shares(np.arange(2000))).sum() == pytest.approx(1)


def log_lines(seed):
    rng = np.random.default_rng(seed)
    words = ["get", "put", "ok", "7", "0"]
    return [" ".join(rng.choice(words, 6)) + f" id{n % 40}" for n in range(300)] + ["0 " * 10] * 100


def test_a_common_line_that_no_ngram_can_count_out_gets_its_share(tmp_path):
    line, text = "0 " * 10, log_lines(0)
    assert trfkit.NgramLanguageModel().fit(text).score(line) < -4
    TRFLanguageModel().fit(text).save(tmp_path / "model")
    model = trfkit.load(tmp_path / "model")
    assert model.score(line) == pytest.approx(np.log(1 / 4), abs=0.2)
    assert model.score(line) == pytest.approx(model.score_batch([line])[0])
    assert model.adapt(text[:300]).score(line) < np.log(1 / 4)  # Here no line is common.


def test_no_step_past_the_longest_training_line(stories):
    text = [" ".join(line.split()[:10]) + f" n{n % 300}" for n, line in enumerate(stories["train"])]
    model = TRFLanguageModel().fit(text[:1000])
    assert model._fitted.field.has_sentence_terms
    words = " ".join(stories["test"]).split()[:600]
    lines = [words[:size] for size in range(len(words))]
    tilts = model._fitted.field.sentence_terms(model._vocabulary.encode(lines))
    assert np.abs(np.diff(tilts))[11:].max() < 2
    assert [model.score(line) for line in lines[510:516]] == pytest.approx(
        model.score_batch(lines[510:516])
    )


@pytest.fixture(scope="module")
def logs():
    return TRFLanguageModel(init="zero", max_iterations=8, unchecked=True).fit(log_lines(0))


def test_an_error_in_ln_z_cannot_lift_a_line_above_its_length(logs):
    fitted, sizes = logs._fitted, np.array([10, 11, 20, 200, 100_000])
    normalizer = replace(fitted.normalizer, log_z=fitted.normalizer.log_z - 100)
    lines = logs._vocabulary.encode(["0 " * size for size in sizes])
    scores = replace(fitted, normalizer=normalizer).log_probabilities(lines)
    assert scores == pytest.approx(fitted.lengths.log_shares(sizes))


def test_from_zero_a_long_line_is_the_product_of_its_pieces(logs):
    pieces = ["get 0 ok 7 put 0 id3", "0 0 0 0 0 0 0 0", "put ok ok 7 0 get id1 0"]
    line, shares = " ".join(pieces), logs._fitted.lengths.log_shares
    expected = (logs.score_batch(pieces) - shares(np.array([7, 8, 8]))).sum() + shares(np.array(23))
    assert logs.score_batch(["ok", line, "", line])[[1, 3]] == pytest.approx(expected, abs=1e-4)
    assert sum(score for _, score in logs.score_words(line)) == pytest.approx(expected, abs=1e-4)


def test_released_models_score_in_pieces():
    model = trfkit.load(zoo.FOLDERS[0] / "trf.model")
    listed = list(itertools.product(model.vocabulary_, repeat=6))
    share = np.exp(model._fitted.lengths.log_shares(np.array(6)))
    assert np.exp(model.score_batch(listed)).sum() == pytest.approx(share, rel=1e-3)
