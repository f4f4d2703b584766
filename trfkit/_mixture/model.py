"""Linear and log-linear interpolation of language models."""

import pkgutil
from collections.abc import Sequence
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._estimator import State
from trfkit._lm.base import LanguageModel, ThroughBatches
from trfkit._lm.corpus import Corpus
from trfkit._lm.text import Text, TextSource
from trfkit._lm.vocabulary import Vocabulary
from trfkit._mixture import mixing
from trfkit._mixture.mixing import Part
from trfkit._native.sentences import Scorer
from trfkit._ngram import reshaping
from trfkit._ngram.model import BackoffModel
from trfkit._ngram.tables import BackoffTables

METHODS = ("linear", "log-linear")
_PART_CLASSES = {
    "ngram": "trfkit._ngram.model:NgramLanguageModel",
    "trf": "trfkit._trf.model:TRFLanguageModel",
}
_MAX_PROPOSALS = 1000  # For each sentence that is sampled by rejection.
_NO_PROBABILITY = "log-linear scores are not probabilities: perplexity is an upper bound"


class InterpolatedLanguageModel(BackoffModel):
    """Several language models as one, over the union of their vocabularies.

    `linear` gives a probability. It mixes word by word if all the models are n-gram models, and
    otherwise sentence by sentence, since a TRF has no probability for a single word.

    `log-linear` gives Σ w ln p, which is **not a log probability**: summed over all sentences it
    comes to less than 1. It serves for ranking, and its perplexity is only an upper bound.

    Args:
        models: Two or more fitted TRF or n-gram models.
        method: "linear" or "log-linear".
        weights: One for each model, scaled to sum to 1. By default `fit` chooses them.
        as_is: Score words as they are written, and an unknown one as `<unk>` alone, like KenLM.
        seed: For the samples from which log-linear weights are fitted.
        threads: For scoring; all cores by default.

    Attributes:
        weights_: The weights in use.
    """

    _kind = "interpolated"

    def __init__(
        self,
        models: Sequence[LanguageModel],
        *,
        method: str = "linear",
        weights: Sequence[float] | None = None,
        as_is: bool = False,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.models = models
        self.method = method
        self.weights = weights
        self.as_is = as_is
        self.seed = seed
        self.threads = threads

    def fit(self, text: Text | None = None, **reading: Any) -> "InterpolatedLanguageModel":
        """Choose the weights that make held-out `text` likeliest, unless `weights` gives them."""
        log_linear = checks.choice("method", self.method, METHODS) == "log-linear"
        parallel.thread_count(self.threads)
        vocabulary, parts = mixing.unite(self.models)
        if (text is None) == (self.weights is None):
            raise ParameterError("give either weights or held-out text to fit them on")
        weights: Any = self.weights
        if text is not None:
            source = TextSource.of(text, **reading)
            if not len(held_out := vocabulary.encode(source, self.as_is).without_empty()):
                raise source.empty()
            used = parts if self.as_is else [part.spelling() for part in parts]
            weights = mixing.fitted_weights(used, held_out, log_linear, checks.seed(self.seed))
        self._adopt(vocabulary, parts, weights, log_linear)
        return self

    def _backoff_tables(self) -> BackoffTables:
        """Each n-gram that a part lists has the mixture's probability, and others come near."""
        if not self._by_word:
            raise ParameterError("ARPA can express only a linear mixture of n-gram models")

        def log_probabilities(ngrams: np.ndarray) -> np.ndarray:
            scores = np.array([part.ngram_scores(ngrams) for part in self._parts])
            return mixing.mix(scores, self.weights_)[0]

        parts = [part.listed() for part in self._parts]
        return reshaping.mixed(parts, log_probabilities, len(self._vocabulary))

    def _word_scorer(self, short_states: bool = False) -> Scorer:
        order = max(part.model._word_scorer().order for part in self._parts)
        return Scorer(self._vocabulary, order, _OneAtATime(self))

    def _stepper(self) -> tuple[Scorer, bool, float] | None:
        return (self._word_scorer(), False, 0.0) if self._by_word else None

    @property
    def _parts(self) -> list[Part]:
        return self._both_parts[bool(self.as_is)]

    def _adopt(
        self, vocabulary: Vocabulary, parts: list[Part], weights: Any, log_linear: bool
    ) -> None:
        self.weights_ = mixing.checked_weights(weights, len(parts))
        self._both_parts = [part.spelling() for part in parts], parts
        self._log_linear = log_linear
        self._by_word = not log_linear and mixing.all_ngram(parts)
        self._vocabulary = vocabulary

    def _word_scores(self, corpus: Corpus) -> np.ndarray:
        scores = np.array([part.word_scores(corpus) for part in self._parts])
        if self._log_linear:
            return self.weights_ @ scores
        if self._by_word:
            return mixing.mix(scores, self.weights_)[0]
        # Each model speaks for the words in proportion to its share of the sentence's probability.
        starts = corpus.token_offsets
        totals, shares = mixing.mix(np.add.reduceat(scores, starts[:-1], axis=1), self.weights_)
        mixed = (scores * shares.repeat(corpus.lengths + 1, axis=1)).sum(axis=0)
        mixed[starts[1:] - 1] += totals - np.add.reduceat(mixed, starts[:-1])
        return mixed

    def _sentence_scores(self, corpus: Corpus) -> np.ndarray:
        if self._by_word:
            return super()._sentence_scores(corpus)
        scores = mixing.sentence_scores(self._parts, corpus)
        return self.weights_ @ scores if self._log_linear else mixing.mix(scores, self.weights_)[0]

    def _sample(self, count: int, seed: int) -> Corpus:
        if self._by_word:
            order = max(len(part.model.ngram_counts_) for part in self._parts)
            return self._sample_by_word(count, seed, order)
        rng = np.random.default_rng(seed)
        if self._log_linear:
            return self._sample_by_rejection(count, rng)
        return mixing.sample_mixture(self._parts, self.weights_, count, rng)

    def _next_words(self, histories: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
        chosen = rng.choice(len(self._parts), len(histories), p=self.weights_)
        words = np.empty(len(histories), np.int32)
        for number, part in enumerate(self._parts):
            words[chosen == number] = part.next_words(histories[chosen == number], rng)
        return words

    def _sample_by_rejection(self, count: int, rng: "np.random.Generator") -> Corpus:
        """A geometric mean never exceeds the arithmetic one, so the mixture is an envelope."""
        accepted = Corpus.concatenate([])
        batch = max(count, _MAX_PROPOSALS)
        for _ in range(_MAX_PROPOSALS):
            proposed = mixing.sample_mixture(self._parts, self.weights_, batch, rng)
            scores = mixing.sentence_scores(self._parts, proposed)
            chances = np.exp(self.weights_ @ scores - mixing.mix(scores, self.weights_)[0])
            kept = proposed.take(np.flatnonzero(rng.random(batch) < chances))
            accepted = Corpus.concatenate([accepted, kept])
            if len(accepted) >= count:
                return accepted.take(np.arange(count))
            if not len(accepted):
                break
        raise InputError("the models agree on too few sentences to sample; use linear weights")

    def _evaluation_facts(self) -> dict[str, Any]:
        """Whatever qualifies a part's perplexity qualifies the mixture's too."""
        sources = [part.model._evaluation_facts() for part in self._parts]
        if self._log_linear:
            sources.append({"note": _NO_PROBABILITY})
        facts: dict[str, Any] = {"normalized": not self._log_linear}
        for key, separator in (("normalizer", ", "), ("note", "; ")):
            if said := sorted({source[key] for source in sources if key in source}):
                facts[key] = separator.join(said)
        return facts

    def _saved_params(self) -> dict[str, Any]:
        return super()._saved_params() | {"models": []}  # They are saved as state.

    def _state(self) -> State:
        described = []
        arrays: dict[str, np.ndarray] = {}
        for number, part in enumerate(self._parts):
            model = part.model
            meta, own = model._state()
            described.append({"kind": model._kind, "params": model._saved_params(), "state": meta})
            arrays |= {f"{number}.{key}": array for key, array in own.items()}
        weights = self.weights_.tolist()
        return {"models": described, "weights": weights, "log_linear": self._log_linear}, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        models = []
        for number, saved in enumerate(meta["models"]):
            prefix = f"{number}."
            own = {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}
            model_class = pkgutil.resolve_name(_PART_CLASSES[saved["kind"]])
            models.append(model_class._build(saved["params"], (saved["state"], own)))
        self.models = self.models or models
        self._adopt(*mixing.unite(models), meta["weights"], bool(meta["log_linear"]))

    def _describe(self) -> dict[str, Any]:
        return {
            "method": METHODS[self._log_linear],
            "level": "word" if self._by_word else "sentence",
            "models": [part.model._kind for part in self._parts],
            "weights": self.weights_.tolist(),
            "vocabulary": len(self._vocabulary),
            **self._evaluation_facts(),
        }


class _OneAtATime(ThroughBatches):
    def word_score(self, words: np.ndarray) -> float:
        model = self.model
        scores = np.array([[part.last_word_score(words)] for part in model._parts])
        if model._log_linear:
            return (model.weights_ @ scores)[0]
        return mixing.mix(scores, model.weights_)[0][0]
