"""Lines past the longest length that was normalised."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import trfkit
from tests.released import zoo
from trfkit import TRFLanguageModel

RNG = np.random.default_rng(0)
TEXTS = {
    "prose": ["a b a", "b a", "a a b", "b", "a b"] * 4,
    "logs": ["0 0 0"] * 30 + ["ok 0", "0 ok 0", "ok"] * 3,
    "separators": ["- - -"] * 20 + ["a", "a - a", "a a"] * 3,
}


@pytest.mark.parametrize("init", ["local", "zero"])
@pytest.mark.parametrize("kind", TEXTS)
def test_each_length_has_its_share_and_no_more(kind, init):
    model = TRFLanguageModel(init=init, classes=2, max_iterations=60).fit(TEXTS[kind])
    sizes = np.arange(9)
    listed = [s for size in sizes for s in itertools.product(model.vocabulary_, repeat=size)]
    totals = np.bincount(list(map(len, listed)), np.exp(model.score_batch(listed)))
    assert len(model.log_z_) == 4
    assert totals == pytest.approx(np.exp(model._fitted.lengths.log_shares(sizes)), rel=1e-4)
    assert np.exp(model._fitted.lengths.log_shares(np.arange(2000))).sum() == pytest.approx(1)


@pytest.fixture(scope="module")
def logs():
    lines = [
        " ".join(RNG.choice(["get", "put", "ok", "7", "0"], 6)) + f" id{n % 40}" for n in range(300)
    ]
    return TRFLanguageModel(max_iterations=8, seed=1).fit(lines + ["0 " * 10] * 100)


@pytest.mark.parametrize("error", [0, -0.5])
def test_a_line_of_zeros_stays_within_the_tail(logs, error):
    """Ten zeros have nearly all the weight of their length, so any error in ln Z would pile up."""
    fitted, sizes = logs._fitted, np.array([10, 11, 20, 200, 100_000])
    fitted = fitted.normalized(replace(fitted.normalizer, log_z=fitted.normalizer.log_z + error))
    scores = fitted.log_probabilities(logs._vocabulary.encode(["0 " * size for size in sizes]))
    assert (scores <= fitted.lengths.log_shares(sizes)).all()
    assert scores[0] > fitted.lengths.log_shares(sizes)[0] - 1


def test_a_long_line_is_the_product_of_its_pieces(logs, caplog):
    pieces = ["get 0 ok 7 put 0 id3", "0 0 0 0 0 0 0 0", "put ok ok 7 0 get id1 0"]
    line, shares = " ".join(pieces), logs._fitted.lengths.log_shares
    expected = (logs.score_batch(pieces) - shares(np.array([7, 8, 8]))).sum() + shares(np.array(23))
    assert logs.score_batch(["ok", line, "", line])[[1, 3]] == pytest.approx(expected, abs=1e-4)
    assert sum(score for _, score in logs.score_words(line)) == pytest.approx(expected, abs=1e-4)


def test_released_models_score_in_pieces_and_say_so(caplog):
    model = trfkit.load(zoo.FOLDERS[0] / "trf.model")
    listed = list(itertools.product(model.vocabulary_, repeat=6))
    share = np.exp(model._fitted.lengths.log_shares(np.array(6)))
    assert np.exp(model.score_batch(listed)).sum() == pytest.approx(share, rel=1e-3)
    assert "in pieces" in caplog.text
