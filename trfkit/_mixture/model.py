"""Linear and log-linear interpolation of language models."""

import math
import pkgutil
import tempfile
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import IO, Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._estimator import State
from trfkit._io.text import Source
from trfkit._lm.base import LanguageModel, ThroughBatches
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import ByWord, SampledZ, sample_by_rejection, sample_by_word, sampled_z
from trfkit._lm.text import Text, TextSource
from trfkit._lm.vocabulary import Vocabulary
from trfkit._mixture import mixing
from trfkit._mixture.mixing import Component
from trfkit._native.sentences import WordScorer
from trfkit._ngram import reshaping
from trfkit._ngram.model import BackoffModel, NgramLanguageModel
from trfkit._ngram.tables import BackoffTables

METHODS = ("linear", "log-linear")
_PART_CLASSES = {
    "ngram": "trfkit._ngram.model:NgramLanguageModel",
    "trf": "trfkit._trf.model:TRFLanguageModel",
}
_MAX_PROPOSALS = 1000  # For each sentence that is sampled by rejection.
_DRAWS_PER_WEIGHT = 2000  # To normalise a tilt, for each unit of a draw's largest weight.
_NO_PROBABILITY = "log-linear scores are not probabilities: perplexity is an upper bound"
_HELD_OUT_SHARE, _MAX_HELD_OUT_LINES = 0.1, 2000
_ORDER = 5  # Of the n-gram model that stands in for a TRF.
_PASSAGES = 20  # Single lines would share their topics with the lines around them.
_MIN_WEIGHT = 0.02  # So that a few held-out lines cannot silence a model, and its words with it.


class InterpolatedLanguageModel(BackoffModel):
    """Several language models as one, over the union of their vocabularies.

    `linear` gives a probability. It mixes n-gram models and TRFs' reference models word by word,
    and keeps each TRF's tilt at that TRF's weight. With a TRF that has no reference model, as a
    compact one has not, it mixes sentence by sentence.

    `log-linear` gives Σ w ln p, which is **not a log probability**: summed over all sentences it
    comes to less than 1. It serves for ranking, and its perplexity is only an upper bound.

    Args:
        models: Two or more fitted TRF or n-gram models.
        method: "linear" or "log-linear".
        weights: One for each model, scaled to sum to 1. By default `fit` chooses them.
        as_is: Score words as they are written, and an unknown one as `<unk>` alone, like KenLM.
        unchecked: Score even with a TRF that failed its check for hidden mass.
        seed: For the samples that fit log-linear weights, and that normalise a tilt.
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
        unchecked: bool = False,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.models = models
        self.method = method
        self.weights = weights
        self.as_is = as_is
        self.unchecked = unchecked
        self.seed = seed
        self.threads = threads

    def fit(self, text: Text | None = None, **reading: Any) -> "InterpolatedLanguageModel":
        """Choose the weights that make held-out `text` likeliest, unless `weights` gives them.

        Linear weights are fitted by EM, and log-linear ones by maximum likelihood with a sampled
        normaliser. The parts must cut text alike. A part shares its probability for `<unk>` among
        the words that it lacks, by their spelling, so it still sums to 1.
        """
        log_linear = checks.choice("method", self.method, METHODS) == "log-linear"
        parallel.thread_count(self.threads)
        vocabulary, parts = mixing.unite(self.models)
        if (text is None) == (self.weights is None):
            raise ParameterError("give either weights or held-out text to fit them on")
        weights: Any = self.weights
        if text is not None:
            source, seed = TextSource.of(text, **reading), checks.seed(self.seed)
            weights = mixing.fitted_weights(vocabulary, parts, source, self.as_is, log_linear, seed)
        self._adopt(vocabulary, parts, weights, log_linear)
        if self._is_by_word and self._mixed(self._parts).tilt:
            spelt = self._normalized(self._both_parts[0])
            is_shared = all(len(part.model._vocabulary) == len(vocabulary) for part in parts)
            self._both_z = [spelt, spelt if is_shared else self._normalized(parts)]
        return self

    def _mixed(self, parts: list[Component]) -> ByWord:
        return mixing.mixed_by_word(mixing.by_word(parts), self.weights_)

    def _normalized(self, parts: list[Component]) -> SampledZ:
        q, rng = self._mixed(parts), np.random.default_rng(checks.seed(self.seed))
        assert q.tilt
        count = math.ceil(_DRAWS_PER_WEIGHT * (1 + math.exp(q.cap)))
        return sampled_z(q.tilt(sample_by_word(q, count, rng, len(self._vocabulary))), q.cap)

    @property
    def _z(self) -> SampledZ:
        return self._both_z[bool(self.as_is)]

    def _backoff_tables(self) -> BackoffTables:
        """Each n-gram that a part lists has the mixture's probability, and others come near."""
        if self._log_linear or any(part.model._kind != "ngram" for part in self._parts):
            raise ParameterError("ARPA can express only a linear mixture of n-gram models")

        def log_probabilities(ngrams: np.ndarray) -> np.ndarray:
            scores = np.array([part.ngram_scores(ngrams) for part in self._parts])
            return mixing.mix(scores, self.weights_)[0]

        parts = [part.listed() for part in self._parts]
        return reshaping.mixed(parts, log_probabilities, len(self._vocabulary))

    def _word_scorer(self, short_states: bool = False) -> WordScorer:
        order = max(part.model._word_scorer().order for part in self._parts)
        return WordScorer(self._vocabulary, order, _OneAtATime(self))

    def _stepper(self) -> tuple[WordScorer, bool, float] | None:
        return (self._word_scorer(), False, 0.0) if self._is_by_word else None

    @property
    def _parts(self) -> list[Component]:
        if self._has_failed and not self.unchecked:
            raise InputError(
                "a TRF of this mixture failed its check for hidden mass, so its scores are no "
                "probabilities; score with it all the same by `unchecked=True`"
            )
        return self._both_parts[bool(self.as_is)]

    def _adopt(
        self, vocabulary: Vocabulary, parts: list[Component], weights: Any, log_linear: bool
    ) -> None:
        self.weights_ = mixing.checked_weights(weights, len(parts))
        self._both_parts = [part.spelling() for part in parts], parts
        self._log_linear, self._has_failed = log_linear, any(part.has_failed for part in parts)
        self._is_by_word = not log_linear and bool(mixing.by_word(parts))
        self._both_z = [SampledZ(0.0, 0.0, 0.0)] * 2
        self._vocabulary = vocabulary

    def _word_scores(self, corpus: Corpus) -> np.ndarray:
        if self._is_by_word:
            mixed = (q := self._mixed(self._parts)).word_scores(corpus)
            if q.tilt:
                mixed[corpus.token_offsets[1:] - 1] += q.tilt(corpus) - self._z.log_z
            return mixed
        scores = np.array([part.word_scores(corpus) for part in self._parts])
        if self._log_linear:
            return self.weights_ @ scores
        # Each model speaks for the words in proportion to its share of the sentence's probability.
        starts = corpus.token_offsets
        totals, shares = mixing.mix(np.add.reduceat(scores, starts[:-1], axis=1), self.weights_)
        mixed = (scores * shares.repeat(corpus.lengths + 1, axis=1)).sum(axis=0)
        mixed[starts[1:] - 1] += totals - np.add.reduceat(mixed, starts[:-1])
        return mixed

    def _sentence_scores(self, corpus: Corpus) -> np.ndarray:
        if self._is_by_word:
            return super()._sentence_scores(corpus)
        scores = mixing.sentence_scores(self._parts, corpus)
        return self.weights_ @ scores if self._log_linear else mixing.mix(scores, self.weights_)[0]

    def _next_log_probabilities(self, prefixes: Corpus) -> np.ndarray:
        """A log-linear mixture, which has no probabilities, is normalised row by row."""
        rows = np.array([part.next_log_probabilities(prefixes) for part in self._parts])
        if self._log_linear:
            mixed = np.tensordot(self.weights_, rows, 1)
            return (mixed - np.logaddexp.reduce(mixed, axis=1, keepdims=True)).astype(np.float32)
        mixed = mixing.mix(rows.reshape(len(rows), -1), self.weights_)[0]
        return mixed.reshape(rows.shape[1:]).astype(np.float32)

    def _sample(self, count: int, seed: int) -> Corpus:
        rng, end = np.random.default_rng(seed), len(self._vocabulary)
        if self._is_by_word:
            if not (tilt := (q := self._mixed(self._parts)).tilt):
                return sample_by_word(q, count, rng, end)
            size = min(math.ceil(count * math.exp(q.cap)), 10 * _MAX_PROPOSALS)

            def propose(own: "np.random.Generator") -> tuple[Corpus, np.ndarray]:
                return (drawn := sample_by_word(q, size, own, end)), tilt(drawn) - q.cap

            return sample_by_rejection(propose, count, rng, parallel.thread_count(self.threads))
        if self._log_linear:
            return self._sample_by_rejection(count, rng)
        return mixing.sample_mixture(self._parts, self.weights_, count, rng)

    def _sample_by_rejection(self, count: int, rng: "np.random.Generator") -> Corpus:
        """Sample the log-linear mixture from the linear one, which is never below it."""
        batch = max(count, _MAX_PROPOSALS)

        def propose(own: "np.random.Generator") -> tuple[Corpus, np.ndarray]:
            proposed = mixing.sample_mixture(self._parts, self.weights_, batch, own)
            scores = mixing.sentence_scores(self._parts, proposed)
            log_chances = self.weights_ @ scores - mixing.mix(scores, self.weights_)[0]
            if np.exp(log_chances).mean() < 1 / _MAX_PROPOSALS:
                raise InputError("the models agree on too few sentences; use linear weights")
            return proposed, log_chances

        return sample_by_rejection(propose, count, rng, 1)

    def _evaluation_facts(self) -> dict[str, Any]:
        """Whatever qualifies a part's perplexity qualifies the mixture's too."""
        sources = [part.model._evaluation_facts() for part in self._both_parts[0]]
        if self._log_linear:
            sources.append({"note": _NO_PROBABILITY})
        facts: dict[str, Any] = {"normalized": not self._log_linear}
        for key, separator in (("normalizer", ", "), ("note", "; ")):
            if said := sorted({source[key] for source in sources if key in source}):
                facts[key] = separator.join(said)
        return facts

    def _saved_params(self) -> dict[str, Any]:
        return super()._saved_params() | {"models": [], "unchecked": False}  # Those are state.

    def _state(self) -> State:
        described = []
        arrays: dict[str, np.ndarray] = {}
        for number, part in enumerate(self._both_parts[0]):
            model = part.model
            meta, own = model._state()
            described.append({"kind": model._kind, "params": model._saved_params(), "state": meta})
            arrays |= {f"{number}.{key}": array for key, array in own.items()}
        weights = self.weights_.tolist()
        meta = {"models": described, "weights": weights, "log_linear": self._log_linear}
        return meta | ({"z": list(map(list, self._both_z))} if self._z.bound else {}), arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        models = []
        for number, saved in enumerate(meta["models"]):
            prefix = f"{number}."
            own = {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}
            model_class = pkgutil.resolve_name(_PART_CLASSES[saved["kind"]])
            models.append(model_class._build(saved["params"], (saved["state"], own)))
        self.models = self.models or models
        self._adopt(*mixing.unite(models), meta["weights"], bool(meta["log_linear"]))
        if "z" in meta:
            spelt, as_is = (SampledZ(*map(float, each)) for each in meta["z"])
            self._both_z = [spelt, as_is]

    def _describe(self) -> dict[str, Any]:
        return {
            "method": METHODS[self._log_linear],
            "level": "word" if self._is_by_word else "sentence",
            "models": [part.model._kind for part in self._both_parts[0]],
            "weights": self.weights_.tolist(),
            **({"bound": self._z.bound} if self._z.bound else {}),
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


def adapt(
    model: LanguageModel,
    text: Text,
    valid: Text | None = None,
    *,
    max_iterations: int | None = None,
    memory_limit: float | None = None,
    seed: int = 0,
    checkpoint: Source | None = None,
    callback: Callback | None = None,
    **reading: Any,
) -> InterpolatedLanguageModel:
    """A new model that also knows the words and phrases of `text`. The given one is not changed.

    It is a linear mixture of `model` with one of the same kind, trained on the text in the form and
    tokens of `model`. The weights are fitted to `valid`, or else to some passages of the text.

    A mixture gains one more part. A compact TRF mixes only by sentence, which gains far less, so
    adapt the full one.
    """
    if not isinstance(model, LanguageModel) or not model.vocabulary_:
        raise ParameterError(f"only a language model can be adapted, not a {type(model).__name__}")
    old: list[Any] = [model]
    if isinstance(model, InterpolatedLanguageModel):
        old = [part.model for part in model._parts]
    source, vocabulary = TextSource.of(text, **reading), model._vocabulary
    settings: dict[str, Any] = {
        "characters": vocabulary.characters,
        "tokenizer": vocabulary.segmenter,
        "memory_limit": memory_limit,
        "threads": model.threads,
    }

    order = max(len(each.ngram_counts_) if each._kind == "ngram" else _ORDER for each in old)
    new: Any = NgramLanguageModel(order, **settings)
    more: dict[str, Any] = {}
    if any(each._kind == "trf" for each in old):
        from trfkit._trf.model import TRFLanguageModel

        old = [each._with_reference() if each._kind == "trf" else each for each in old]
        new = TRFLanguageModel(max_iterations=max_iterations, seed=seed, **settings)
        more = {"checkpoint": checkpoint}

    def weights_on(text: Text, new: LanguageModel) -> np.ndarray:
        source = TextSource.of(text, **reading)
        return mixing.fitted_weights(*mixing.unite([*old, new]), source, model.as_is)

    with tempfile.TemporaryFile() as file:
        if not (count := _write_in_form(model, source, file)):
            raise source.empty()
        new.fit(_lines(file), callback=callback, **more)
        new.set_params(tokenizer=old[0].tokenizer)  # A file holds its name.
        weights, is_held = np.ones(len(old) + 1), _passages(count)
        if valid is not None:
            weights = weights_on(valid, new)
        elif is_held.any():
            # An n-gram model of the other lines stands in for the new one, which has seen these.
            trial = NgramLanguageModel(order, **settings).fit(compress(_lines(file), ~is_held))
            weights = weights_on(compress(_lines(file), is_held), trial)
    return InterpolatedLanguageModel(
        [*old, new],
        weights=weights.clip(_MIN_WEIGHT).tolist(),
        as_is=model.as_is,
        seed=seed,
        threads=model.threads,
    ).fit()


def _write_in_form(model: LanguageModel, source: TextSource, file: IO[bytes]) -> int:
    """Write the lines that have words, as the model would read them, and count them."""
    encoder, count = model._vocabulary.encoder(model.as_is), 0
    for block in source.blocks(model._vocabulary.characters):
        lines = list(filter(bytes.strip, encoder.reform(block).split(b"\n")))
        file.write(b"\n".join([*lines, b""]))
        count += len(lines)
    return count


def _lines(file: IO[bytes]) -> Iterator[str]:
    file.seek(0)
    return map(bytes.decode, file)


def _passages(count: int) -> np.ndarray:
    """For each of so many lines, whether it is in one of some evenly spaced passages."""
    wanted, is_held = min(int(_HELD_OUT_SHARE * count), _MAX_HELD_OUT_LINES), np.zeros(count, bool)
    for number, passage in enumerate(np.array_split(np.arange(wanted), _PASSAGES)):
        is_held[number * count // _PASSAGES :][: len(passage)] = True
    return is_held
