"""Models brought onto one vocabulary, and the weights with which to combine them."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._lm.base import LanguageModel
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import ByWord
from trfkit._lm.text import TextSource
from trfkit._lm.vocabulary import Vocabulary
from trfkit._ngram.tables import BackoffTables

_NORMALIZER_SAMPLES = 10_000
_MAX_STEPS, _TOLERANCE = 1000, 1e-7


class Component:
    """A model as a distribution over a larger vocabulary.

    The words that it lacks share its probability for `<unk>`. Otherwise each would get all of it,
    and the model that knows least would look best. Their shares are equal, or see `spelling`.
    """

    def __init__(self, model: LanguageModel, vocabulary: Vocabulary) -> None:
        self.model: Any = copy.copy(model)  # Fitting the original again must not change this one.
        self.has_failed = getattr(model, "check_", {}).get("outcome") == "failed"
        if self.has_failed:
            self.model.unchecked = True  # The mixture's own parameter decides.
        own = model._vocabulary
        self._unknown = own.unknown
        # The sentence markers follow the words in either numbering.
        markers = np.arange(2, dtype=np.int32)
        self._inward = np.append(own.numbers(vocabulary.words), len(own) + markers)
        self._outward = np.append(vocabulary.numbers(own.words), len(vocabulary) + markers)
        self._lacking = np.flatnonzero(self._inward == own.unknown)
        self._vocabulary = vocabulary
        self._shares = np.zeros(len(self._inward))  # ln of each word's.
        self._shares[self._lacking] = -math.log(len(self._lacking))

    def spelling(self) -> "Component":
        """The same model, which gives each word that it lacks what it would alone: the probability
        of its spelling. `<unk>` keeps the rest, for the words that no model knows."""
        part, vocabulary = copy.copy(self), self._vocabulary
        words = self._lacking[self._lacking != vocabulary.unknown]
        spellings = self.model._vocabulary.spellings(vocabulary.words[w] for w in words.tolist())
        part._shares = np.zeros(len(self._inward))
        part._shares[words] = spellings
        part._shares[vocabulary.unknown] = np.log1p(-np.exp(spellings, dtype=np.float64).sum())
        return part

    def word_scores(
        self, corpus: Corpus, own: Callable[[Corpus], np.ndarray] | None = None
    ) -> np.ndarray:
        """The model's scores of each word and sentence end, or those that `own` gives."""
        shares = np.insert(self._shares[corpus.words], corpus.offsets[1:], 0)
        return (own or self.model._word_scores)(corpus.renumbered(self._inward)) + shares

    def by_word(self) -> ByWord | None:
        """The model's `_by_word`, over the larger vocabulary."""
        if (own := self.model._by_word()) is None:
            return None

        def next_words(histories: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
            return self._widen(own.next_words(self._inward[histories], rng), rng)

        tilt = own.tilt and (lambda corpus: own.tilt(corpus.renumbered(self._inward)))
        word_scores = partial(self.word_scores, own=own.word_scores)
        return ByWord(word_scores, next_words, own.memory, tilt, own.cap)

    def next_log_probabilities(self, prefixes: Corpus) -> np.ndarray:
        rows = self.model._next_log_probabilities(prefixes.renumbered(self._inward))
        return rows[:, self._inward[:-1]] + self._shares[:-1]

    def last_word_score(self, words: np.ndarray) -> float:
        """The last word's score after the others. A sentence's start is the end symbol."""
        own = self._inward[words]
        return self.model._kept_scorer.last_word_score(own) + self._shares[words[-1]]

    def sentence_scores(self, corpus: Corpus) -> np.ndarray:
        shares = np.diff(np.append(0, self._shares[corpus.words].cumsum())[corpus.offsets])
        return self.model._sentence_scores(corpus.renumbered(self._inward)) + shares

    def listed(self) -> tuple[BackoffTables, np.ndarray]:
        """An n-gram model's tables, and the larger vocabulary's number for each of its words."""
        return self.model._tables.unpacked, self._outward

    def ngram_scores(self, ngrams: np.ndarray) -> np.ndarray:
        """An n-gram model's ln p for each row's last word after its others."""
        tables = self.model._tables.unpacked
        own = self._inward[ngrams[:, -tables.order :]]
        return tables.log_probabilities(own) + self._shares[ngrams[:, -1]]

    def sample(self, count: int, rng: "np.random.Generator") -> Corpus:
        own = self.model._sample(count, int(rng.integers(2**63)))
        return Corpus(self._widen(own.words, rng), own.offsets)

    def _widen(self, own: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
        words, unknown = np.where(own < 0, own, self._outward[own]), own == self._unknown
        shares = np.exp(self._shares[self._lacking])
        words[unknown] = rng.choice(
            self._lacking, np.count_nonzero(unknown), p=shares / shares.sum()
        )
        return words


def unite(models: Sequence[LanguageModel]) -> tuple[Vocabulary, list[Component]]:
    if not isinstance(models, Sequence) or len(models) < 2:
        raise ParameterError("models must be a list of two or more language models")
    for index, model in enumerate(models):
        if not isinstance(model, LanguageModel) or model._kind == "interpolated":
            raise ParameterError(
                f"model {index} is of type {type(model).__name__}; give TRF or n-gram models, "
                "and in place of an interpolated model, those that it was made from"
            )
        model._require_fitted()
    first, *others = (model._vocabulary for model in models)
    if any(other.characters != first.characters for other in others):
        raise ParameterError("models of words and of characters cannot be mixed; use one kind")
    if any(other.segmenter != first.segmenter for other in others):
        raise ParameterError("models that cut text differently cannot be mixed; use one tokeniser")
    vocabulary = first.with_words(word for model in models for word in model.vocabulary_)
    return vocabulary, [Component(model, vocabulary) for model in models]


def by_word(parts: Sequence[Component]) -> list[ByWord]:
    """Each model's probabilities of the next word, or none if some model lacks them."""
    found = [own for part in parts if (own := part.by_word())]
    return found if len(found) == len(parts) else []


def mixed_by_word(models: Sequence[ByWord], weights: np.ndarray) -> ByWord:
    """The linear mixture of the models' q, under the mean of their tilts."""

    def word_scores(corpus: Corpus) -> np.ndarray:
        return mix(np.array([model.word_scores(corpus) for model in models]), weights)[0]

    def next_words(histories: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
        chosen = rng.choice(len(models), len(histories), p=weights)
        words = np.empty(len(histories), np.int32)
        for number, model in enumerate(models):
            words[chosen == number] = model.next_words(histories[chosen == number], rng)
        return words

    tilts = [(weight, m.tilt) for weight, m in zip(weights, models, strict=True) if m.tilt]
    tilt: Any = tilts and (lambda corpus: sum(weight * own(corpus) for weight, own in tilts))
    memory, cap = max(model.memory for model in models), weights @ [model.cap for model in models]
    return ByWord(word_scores, next_words, memory, tilt or None, cap)


def sentence_scores(parts: Sequence[Component], corpus: Corpus) -> np.ndarray:
    """[models, sentences]"""
    return np.array([part.sentence_scores(corpus) for part in parts])


def mix(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ln Σ w exp(score) down each column, and each model's share of that sum."""
    with np.errstate(divide="ignore"):
        terms = scores + np.log(weights)[:, None]
    largest = terms.max(axis=0)
    terms = np.exp(terms - largest)
    sums = terms.sum(axis=0)
    return largest + np.log(sums), terms / sums


def sample_mixture(
    parts: Sequence[Component], weights: np.ndarray, count: int, rng: "np.random.Generator"
) -> Corpus:
    shares = zip(parts, rng.multinomial(count, weights).tolist(), strict=True)
    samples = Corpus.concatenate([part.sample(share, rng) for part, share in shares if share])
    return samples.take(rng.permutation(count))


def checked_weights(weights: Any, count: int) -> np.ndarray:
    listed = weights if isinstance(weights, Sequence | np.ndarray) else ()
    values = np.array([checks.number("a weight", weight, 0, 1e9) for weight in listed])
    if len(values) != count or not values.any():
        raise ParameterError(f"weights must be {count} numbers, not all 0, but are {weights!r}")
    # Weights that were scaled before stay as they are, so a saved model scores exactly as it did.
    return (
        values if math.isclose(values.sum(), 1, abs_tol=1e-12, rel_tol=0) else values / values.sum()
    )


def fitted_weights(
    vocabulary: Vocabulary,
    parts: Sequence[Component],
    text: TextSource,
    as_is: bool,
    log_linear: bool = False,
    seed: int = 0,
) -> np.ndarray:
    """Those that make a held-out text likeliest."""
    if not len(held_out := vocabulary.encode(text, as_is).without_empty()):
        raise text.empty()
    parts = parts if as_is else [part.spelling() for part in parts]
    if log_linear:
        return _log_linear_weights(parts, held_out, np.random.default_rng(seed))
    if models := by_word(parts):
        return _linear_weights(np.array([model.word_scores(held_out) for model in models]))
    return _linear_weights(sentence_scores(parts, held_out))


def _linear_weights(scores: np.ndarray) -> np.ndarray:
    """Expectation-maximisation. The likelihood is concave, so this finds its maximum."""
    weights = np.full(len(scores), 1 / len(scores))
    for _ in range(_MAX_STEPS):
        before, weights = weights, mix(scores, weights)[1].mean(axis=1)
        if np.abs(weights - before).max() < _TOLERANCE:
            break
    return weights


def _log_linear_weights(
    parts: Sequence[Component], held_out: Corpus, rng: "np.random.Generator"
) -> np.ndarray:
    """Maximise the mean of w·ln p − ln Z(w); without Z, the best model would take all the weight.

    Z is estimated by importance sampling from the even mixture of the models. With weights that
    sum to 1, no importance weight exceeds the number of models.
    """
    from scipy import optimize, special

    even = np.full(len(parts), 1 / len(parts))
    observed = sentence_scores(parts, held_out).mean(axis=1)
    sampled = sentence_scores(parts, sample_mixture(parts, even, _NORMALIZER_SAMPLES, rng))
    ratios, observed = sampled - mix(sampled, even)[0], observed - observed.mean()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        terms = weights @ ratios
        value = special.logsumexp(terms) - weights @ observed
        return value, ratios @ special.softmax(terms) - observed

    bounds, summing_to_one = (
        optimize.Bounds(0, 1),
        optimize.LinearConstraint(even * len(even), 1, 1),
    )
    found = optimize.minimize(loss, even, jac=True, bounds=bounds, constraints=summing_to_one)
    return found.x.clip(0)
