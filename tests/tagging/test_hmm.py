"""The HMM against hand counts, enumeration and hmmlearn; and label bias."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

from trfkit import CRF, HMM, MEMM, InputError, ParameterError


def test_counting_gives_relative_frequencies():
    X, y = [list("ab"), list("aa"), list("b")], [list("PQ"), list("PP"), list("P")]
    model = HMM(smoothing=1e-9).fit([*X, list("bb")], [*y, list("QQ")])
    # p(P first) = 3/4, p(a | P) = 3/4, p(P | P) = p(Q | P) = 1/2, p(b | Q) = 1
    by_pq, by_pp = 3 / 4 * 3 / 4 * 1 / 2, 3 / 4 * 3 / 4 * 1 / 2 * 1 / 4
    assert np.exp(model.log_likelihood([list("ab")])) == pytest.approx([by_pq + by_pp], rel=1e-5)
    [[first, second]] = model.predict_nbest([list("ab")], 2)
    assert (first[0], second[0]) == (list("PQ"), list("PP"))
    assert first[1] == pytest.approx(by_pq / (by_pq + by_pp), rel=1e-5)
    assert model.stop_reason_ == "counted"


@pytest.mark.parametrize("labelled", [True, False])
def test_probabilities_of_all_inputs_sum_to_one(labelled):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, (20, 3)) if labelled else None
    words = HMM(states=2, smoothing=0.5).fit(rng.choice(list("abc"), (20, 3)).tolist(), y)
    texts = list(itertools.product(["a", "b", "c", "unknown"], repeat=3))
    assert np.exp(words.log_likelihood(texts)).sum() == pytest.approx(1, rel=1e-5)
    pixels = HMM(states=2).fit(list(rng.integers(0, 2, (20, 3, 2))), y)
    images = np.array(list(itertools.product([0, 1], repeat=6))).reshape(-1, 3, 2)
    assert np.exp(pixels.log_likelihood(list(images))).sum() == pytest.approx(1, rel=1e-5)


@pytest.mark.slow
def test_em_never_worsens_and_matches_hmmlearn():
    hmm = pytest.importorskip("hmmlearn.hmm")
    peer = hmm.CategoricalHMM(2, n_iter=300, tol=1e-4, init_params="", random_state=0)
    peer.startprob_, peer.transmat_ = np.array([0.7, 0.3]), np.array([[0.9, 0.1], [0.2, 0.8]])
    peer.emissionprob_ = np.array([[0.7, 0.25, 0.05], [0.05, 0.15, 0.8]])
    symbols = peer.sample(2000)[0]
    peer.fit(symbols, [40] * 50)
    X = symbols.reshape(50, 40).astype(str).tolist()
    model = HMM(states=2, smoothing=1e-6, tolerance=1e-7, max_iterations=2000).fit(X)
    assert np.diff([line["objective"] for line in model.history_]).max() < 1e-3
    assert model.log_likelihood(X).sum() == pytest.approx(peer.score(symbols, [40] * 50), abs=0.05)


def test_em_uses_the_labels_that_there_are(chunks):
    X, y, *test = chunks
    some = [labels if number % 3 == 0 else None for number, labels in enumerate(y)]
    assert HMM().fit(X, some).score(*test) > HMM().fit(X, y).score(*test) - 0.1


def test_refusals():
    with pytest.raises(ParameterError, match="states"):
        HMM().fit([["a"]])
    with pytest.raises(InputError, match="0 or 1"):
        HMM().fit([[{"a": 0.5}]], [["A"]])
    with pytest.raises(ParameterError, match="cannot see the input"):
        HMM(template=["B:%x[0,0]"]).fit([["a", "b"]], [["A", "B"]])


def test_only_the_memm_suffers_from_label_bias():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "label_bias.py")
    chance = example["chance_of_the_right_path"]
    assert chance(MEMM, "rob") == pytest.approx(1 - chance(MEMM, "rib"), abs=1e-5)
    assert chance(MEMM, "rob") < 0.3
    for kind, word in itertools.product([CRF, HMM], ["rib", "rob"]):
        assert chance(kind, word) > 0.8
