from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from trfkit import (
    InputError,
    InterpolatedLanguageModel,
    NgramLanguageModel,
    NotFittedError,
    ParameterError,
    TRFLanguageModel,
)

# Short sentences over three symbols, so that nearly all the mass can be enumerated.
FIRST = NgramLanguageModel(2).fit(["a", "a b", "a", "b", "a", "b a"] * 3 + ["a a"])
SECOND = NgramLanguageModel(2).fit(["b", "b", "b b", "a b", "b"] * 3 + ["a"])
OTHER_WORDS = NgramLanguageModel(3).fit(["c", "a c", "c", "a"] * 3)
EVERY_SENTENCE = [words for n in range(9) for words in product(["a", "b", "<unk>"], repeat=n)]


def word_probabilities(model, sentence):
    return np.exp([score for _, score in model.score_words(sentence)])


def test_ngram_models_are_mixed_word_by_word():
    mixed = InterpolatedLanguageModel([FIRST, SECOND], weights=[3, 1]).fit()
    first, second = (word_probabilities(model, "a b new") for model in (FIRST, SECOND))
    assert word_probabilities(mixed, "a b new") == pytest.approx(0.75 * first + 0.25 * second)
    assert mixed.evaluate(["a"])["normalized"]


@pytest.mark.parametrize("history", [[], ["b"], ["a", "c"]])
def test_a_mixture_over_different_vocabularies_sums_to_one(history):
    mixed = InterpolatedLanguageModel([FIRST, OTHER_WORDS], weights=[0.4, 0.6]).fit()
    assert set(mixed.vocabulary_) == {"a", "b", "c", "<unk>"}
    endings = [[], *([word] for word in mixed.vocabulary_)]
    total = sum(word_probabilities(mixed, history + ending)[len(history)] for ending in endings)
    assert total == pytest.approx(1)


def test_a_compact_trf_is_mixed_sentence_by_sentence_and_keeps_its_caveats():
    field = TRFLanguageModel(max_iterations=0, threads=1).fit(["a", "a b", "b", "b a a"] * 10)
    field.compact()
    mixed = InterpolatedLanguageModel([field, SECOND], weights=[3, 1]).fit()
    text = ["a b new", "", "b"]
    first, second = (np.exp(model.score_batch(text)) for model in (field, SECOND))
    assert np.exp(mixed.score_batch(text)) == pytest.approx(0.75 * first + 0.25 * second)
    result = mixed.evaluate(text)
    assert result["normalized"]
    assert result["normalizer"] == field.normalizer_
    assert "note" not in result
    field._fitted.record["check"]["outcome"] = "failed"
    with pytest.raises(InputError, match="unchecked"):
        mixed.fit().evaluate(text)
    assert "hidden mass" in mixed.set_params(unchecked=True).evaluate(text)["note"]


def test_linear_weights_are_recovered_from_a_sample():
    truth = InterpolatedLanguageModel([FIRST, SECOND], weights=[0.3, 0.7]).fit()
    fitted = InterpolatedLanguageModel([FIRST, SECOND]).fit(truth.sample(10_000))
    assert fitted.weights_ == pytest.approx([0.3, 0.7], abs=0.03)


def test_log_linear_says_that_it_is_no_probability():
    mixed = InterpolatedLanguageModel([FIRST, SECOND], method="log-linear", weights=[1, 1]).fit()
    assert mixed.score("a b") == pytest.approx((FIRST.score("a b") + SECOND.score("a b")) / 2)
    assert np.exp(mixed.score_batch(EVERY_SENTENCE)).sum() < 0.95
    result = mixed.evaluate(["a"])
    assert not result["normalized"]
    assert "upper bound" in result["note"]


def test_log_linear_weights_maximise_the_exactly_normalised_likelihood():
    held_out = ["a", "b", "a b", "b", "a", "b b", "a", "b"]
    observed = np.array([model.score_batch(held_out).mean() for model in (FIRST, SECOND)])
    scores = np.array([model.score_batch(EVERY_SENTENCE) for model in (FIRST, SECOND)])
    grid = np.linspace([0, 1], [1, 0], 101)
    best = grid[np.argmax(grid @ observed - logsumexp(grid @ scores, axis=1))]
    assert 0.1 < best[0] < 0.9
    fitted = InterpolatedLanguageModel([FIRST, SECOND], method="log-linear").fit(held_out)
    assert fitted.weights_ == pytest.approx(best, abs=0.03)


def test_a_weight_of_zero_and_a_refitted_part():
    part = NgramLanguageModel(2).fit(["a b", "b"])
    mixed = InterpolatedLanguageModel([part, SECOND], weights=[1, 0]).fit()
    expected = part.score("a b")
    part.fit(["x y z"])
    assert mixed.score("a b") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("models", "params", "message"),
    [
        ([FIRST], {"weights": [1]}, "two or more"),
        ([FIRST, "path"], {"weights": [1, 1]}, "model 1 is of type str"),
        ([FIRST, SECOND], {}, "either weights or held-out text"),
        ([FIRST, SECOND], {"weights": [1]}, "must be 2 numbers"),
        ([FIRST, SECOND], {"weights": [0, 0]}, "not all 0"),
        ([FIRST, SECOND], {"weights": [2, -1]}, "a weight must be"),
        ([FIRST, SECOND], {"weights": [1, 1], "method": "cubic"}, "method"),
        ([FIRST, NgramLanguageModel(characters=True).fit(["ab"])], {}, "of characters"),
    ],
)
def test_bad_parameters(models, params, message):
    with pytest.raises(ParameterError, match=message):
        InterpolatedLanguageModel(models, **params).fit()


def test_parts_must_be_fitted():
    with pytest.raises(NotFittedError):
        InterpolatedLanguageModel([FIRST, NgramLanguageModel()], weights=[1, 1]).fit()
