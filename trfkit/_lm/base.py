"""What every language model offers: scores, perplexity and samples."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._data.answering import SMALL_BLOCK_BYTES
from trfkit._data.cluster import spread
from trfkit._estimator import Estimator
from trfkit._io.folders import name_alone
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import ByWord
from trfkit._lm.score_files import FileScorer
from trfkit._lm.text import Sentence, Text, TextSource, sentence_blocks
from trfkit._lm.vocabulary import END, Encoded, Vocabulary
from trfkit._native.sentences import WordScorer

Result = TypeVar("Result")

KINDS = ("trf", "ngram", "interpolated")
MAX_SAMPLES = 1_000_000
_FILE_PARAMS = ("vocab", "features", "classes", "tokenizer")


class LineScores(NamedTuple):
    """For each line of a block. A blank line has the score of the empty sentence."""

    log_probabilities: np.ndarray
    lengths: np.ndarray  # In the model's own words.
    unknown: np.ndarray


class LanguageModel(Estimator):
    """A distribution over sentences. Every score is a natural logarithm.

    A sentence is a string or a list of words. A text is any iterable of sentences, or the
    `pathlib.Path`s of files or folders, with one sentence a line or with documents. Methods
    that take a text take `encoding`, `format`, `field` and `skip_bad` for its files.

    Unless `as_is` is set, text is brought to the model's own case and punctuation for scoring, and
    an unknown word has the probability of `<unk>` times that of its spelling.

    A subclass has the parameters `as_is` and `threads`, sets `_vocabulary` when it is fitted or
    restored, and gives `_word_scores` and `_sample`, which know only word numbers. The scoring
    hooks are called from several threads at once.
    """

    as_is: bool
    threads: int | None
    _vocabulary: Vocabulary

    @property
    def vocabulary_(self) -> tuple[str, ...]:
        """The words that the model knows, `<unk>` included."""
        self._require_fitted()
        return self._vocabulary.words

    def __contains__(self, word: str) -> bool:
        self._require_fitted()
        vocabulary = self._vocabulary
        if (number := vocabulary.lexicon.find(word)) >= 0 or not vocabulary.segmenter:
            return number not in (-1, vocabulary.unknown)
        return vocabulary.unknown not in vocabulary.encoder(True).tokens(word, False)[0]

    def __setattr__(self, name: str, value: object) -> None:
        """Any change may outdate the scorer that `score` keeps."""
        super().__setattr__(name, value)
        vars(self).pop("_kept_scorer", None)
        vars(self).pop("_score_short", None)

    def score(self, sentence: Sentence, *, unnormalized: bool = False) -> float:
        """The log probability of one sentence, its end included.

        With `unnormalized`, a random field gives its weight λ·f(x) instead.

        A sentence is a string or a list of words. Only ASCII white space separates words, unless
        the model has a tokeniser. `<s>` and `</s>` at its ends are dropped.

        An unknown word gets the probability of `<unk>` times that of its spelling, under a 4-gram
        model of the bytes of the vocabulary. A literal `<unk>` pays nothing for spelling. Before
        that, a word that the model does not know is brought to the form of the vocabulary:

        - to its case, if over 95% of its words have one case;
        - without punctuation, if it has almost none, so that `Well-known,` is `well known`;
        - split at no-break, thin and wide spaces, if none of its words has one; and
        - to Unicode's NFC, unless its accents stand apart from their letters.

        Symbols such as `#` and `/` stay, as do runs of more than five marks. `as_is=True` turns off
        both the spelling and these changes.
        """
        if not unnormalized and (score := self._score_short(sentence)) is not None:
            return score
        return float(self.score_batch([sentence], unnormalized=unnormalized)[0])

    def score_batch(self, text: Text, *, unnormalized: bool = False, **reading: Any) -> np.ndarray:
        """Return an array with the `score` of every sentence, computed on threads."""
        return np.concatenate([[], *self._score_blocks(text, unnormalized, reading)])

    def score_stream(
        self, text: Text, *, unnormalized: bool = False, **reading: Any
    ) -> Iterator[float]:
        """Like `score_batch`, in constant memory: the text is read a little ahead of the scores."""
        blocks = self._score_blocks(text, unnormalized, reading)
        return (score for block in blocks for score in block.tolist())

    def score_files(
        self,
        path: Source,
        output: Source | BinaryIO,
        *,
        min_perplexity: float | None = None,
        max_perplexity: float | None = None,
        keep: float | None = None,
        prefix: str = "",
        unnormalized: bool = False,
        per_word: bool = False,
        as_json: bool = False,
        callback: Callback | None = None,
        **reading: Any,
    ) -> Counter[str]:
        """Write what `lm score` does: for a file to a binary stream, or for a folder to another.

        Documents get their figures, and may be filtered by bounds or to the best fraction, `keep`.
        This gives the counts `documents`, `kept` and `skipped`.

        JSON lines come back byte for byte, with the new keys at the end. Parquet keeps its columns
        and types. A document that already has one of the keys is refused, unless `prefix` sets them
        apart. One with no words has the perplexity null, and any filter drops it. `keep` scores the
        input twice, applies within the bounds, and keeps the first of equals.
        """
        self._require_fitted()
        filters = min_perplexity, max_perplexity, keep, prefix
        scorer = FileScorer(TextSource([], **reading), *filters, unnormalized, per_word, as_json)
        return scorer.run(self, path, output, callback)

    def score_words(self, sentence: Sentence) -> list[tuple[str, float]]:
        """Each word as the model sees it, then `</s>`, with contributions that sum to `score`.

        A contribution is ln p(word | history), with the spelling of an unknown word. For a TRF that
        comes from the reference model, and `</s>` also carries the tilt and Z. A compact TRF's
        contributions are not probabilities.
        """
        return self._contributions(self._encode_text([sentence]))[0]

    def next_log_probabilities(self, prefixes: Iterable[Sentence]) -> np.ndarray:
        """Return the log probability of every possible next word, after each beginning of a
        sentence.

        There is a row for each prefix. The columns are the words of `vocabulary_` and then the
        sentence's end, and each row's probabilities sum to 1. A TRF uses its reference model.
        """
        if isinstance(prefixes, str):
            raise InputError("expected a list of prefixes; wrap a single one in a list")
        return self._next_log_probabilities(self._encode_text(prefixes).corpus)

    def count_unknown(self, text: Text, **reading: Any) -> np.ndarray:
        """The number of words in each sentence that are scored as `<unk>`."""
        counts = self._map(self._count_unknown, TextSource.of(text, **reading))
        return np.concatenate([np.zeros(0, np.int64), *counts])

    def evaluate(self, text: Text, **reading: Any) -> dict[str, Any]:
        """Return the `perplexity`, `log_probability`, `sentences`, `tokens`, `oov` and `oov_rate`.

        Perplexity averages over `tokens`: the words, unknown ones included, and one end for each
        sentence. `oov` counts a literal `<unk>` too. As in training, blank lines are passed over.

        Args:
            text: An iterable of sentences, or one or a list of `pathlib.Path`s of files or folders.
                A bare string is refused, since it could be a sentence or a file's name.
            **reading: How files are read, here and in every other method: `encoding`; `format`
                ("text", "jsonl" or "parquet"); `field`, the key of a document's text, such as
                "meta.body"; and `skip_bad`, which leaves out bad documents.
        """
        source = TextSource.of(text, **reading)
        totals = sum(self._map(self._totals, source), np.zeros(4))
        log_probability = float(totals[0])
        sentences, words, unknown = map(int, totals[1:])
        if not sentences:
            raise source.empty()
        entropy = -log_probability / (words + sentences)
        return {
            "perplexity": math.exp(entropy) if entropy < 700 else math.inf,
            "log_probability": log_probability,
            "sentences": sentences,
            "tokens": words + sentences,
            "oov": unknown,
            "oov_rate": unknown / words,
            **self._evaluation_facts(),
        }

    def perplexity(self, text: Text, **reading: Any) -> float:
        """The perplexity that `evaluate` reports."""
        return self.evaluate(text, **reading)["perplexity"]

    def sample(self, count: int = 1, *, seed: int = 0) -> list[str]:
        """Sentences drawn from the model."""
        self._require_fitted()
        count, seed = checks.integer("count", count, 0, MAX_SAMPLES), checks.seed(seed)
        return self._vocabulary.decode(self._sample(count, seed)) if count else []

    def __reduce__(self) -> tuple[Any, ...]:
        build, (kind, params, state) = super().__reduce__()
        return build, (kind, params if state is None else _without_folders(params), state)

    def _saved_params(self) -> dict[str, Any]:
        """The arguments, less a list of words, since the vocabulary itself is saved."""
        params = super()._saved_params()
        if not isinstance(params.get("vocab"), str | os.PathLike):
            params.pop("vocab", None)
        return _without_folders(params)

    @cached_property
    def _kept_scorer(self) -> WordScorer:
        self._require_fitted()
        return self._word_scorer()

    @cached_property
    def _score_short(self) -> Callable[[Sentence], float | None]:
        scorer = self._kept_scorer
        return partial(self._vocabulary.encoder(self.as_is).score, scorer)

    def _word_scorer(self, short_states: bool = False) -> WordScorer:
        """A scorer of single sentences or words. `short_states` may cost a pass over tables."""
        raise NotImplementedError

    def _stepper(self) -> tuple[WordScorer, bool, float] | None:
        """What a lattice search needs, or None if a word's score reads too far back.

        That is the scorer, whether its own states are short, and a further score for each word.
        """
        return None

    def _score_blocks(
        self, text: Text, unnormalized: bool, reading: dict[str, Any]
    ) -> Iterator[np.ndarray]:
        source = TextSource.of(text, **reading)
        return self._map(lambda lines: self._score_lines(lines, unnormalized)[0], source)

    def _map(self, work: Callable[[bytes], Result], text: TextSource) -> Iterator[Result]:
        """`work` on the text, a block of lines at a time, on threads and in order."""
        self._require_fitted()
        return self._map_blocks(work, text.blocks(self._vocabulary.characters, self._block_bytes()))

    def _block_bytes(self) -> int | None:
        """How much text to score at once, if the usual block is not the best."""
        return None

    def _map_blocks(
        self, work: Callable[[bytes], Result], blocks: Iterator[bytes]
    ) -> Iterator[Result]:
        threads = parallel.thread_count(self.threads)
        return spread(work, blocks, threads, lambda block: len(block) < SMALL_BLOCK_BYTES)

    def _encode_text(self, sentences: Iterable[Sentence]) -> Encoded:
        self._require_fitted()
        return self._read(b"".join(sentence_blocks(sentences, self._vocabulary.characters)))

    def _encode(self, sentence: Sentence) -> Corpus:
        return self._encode_text([sentence]).corpus

    def _read(self, lines: bytes) -> Encoded:
        return self._vocabulary.read(lines, self.as_is)

    def _score_lines(self, lines: bytes, unnormalized: bool = False) -> LineScores:
        """Score a block of lines. Every method for batches of text calls this."""
        corpus = (read := self._read(lines)).corpus
        if unnormalized:
            scores = self._unnormalized_scores(corpus)
        else:
            scores = self._sentence_scores(corpus) + read.spelling if len(corpus) else np.zeros(0)
        return LineScores(scores, corpus.lengths, corpus.count(self._vocabulary.unknown))

    def _count_unknown(self, lines: bytes) -> np.ndarray:
        return self._read(lines).corpus.count(self._vocabulary.unknown)

    def _contributions(self, read: Encoded) -> list[list[tuple[str, float]]]:
        scores = iter(read.with_spellings(self._word_scores(read.corpus)).tolist())
        sentences = self._vocabulary.spell(read.corpus)
        return [[(word, next(scores)) for word in (*words, END)] for words in sentences]

    def _totals(self, lines: bytes) -> np.ndarray:
        """The log probability, and the numbers of sentences, words and unknown words."""
        scores, lengths, unknown = self._score_lines(lines)
        filled = lengths > 0
        return np.array([scores[filled].sum(), filled.sum(), lengths.sum(), unknown.sum()], float)

    def _is_fitted(self) -> bool:
        return hasattr(self, "_vocabulary")

    def _word_scores(self, corpus: Corpus) -> np.ndarray:
        """[corpus.tokens]: for each sentence, its words' contributions and then its end's."""
        raise NotImplementedError

    def _sentence_scores(self, corpus: Corpus) -> np.ndarray:
        """[len(corpus)] log probabilities, as float64."""
        scores = self._word_scores(corpus)
        return np.add.reduceat(scores, corpus.token_offsets[:-1], dtype=np.float64)

    def _unnormalized_scores(self, corpus: Corpus) -> np.ndarray:
        raise ParameterError(
            f"only a TRF has unnormalized scores, and this is an {self._kind} model; "
            "leave the option out"
        )

    def _next_log_probabilities(self, prefixes: Corpus) -> np.ndarray:
        raise NotImplementedError

    def _by_word(self) -> ByWord | None:
        """The model as one of the next word and a tilt, if it can be mixed word by word."""
        return None

    def _sample(self, count: int, seed: int) -> Corpus:
        raise NotImplementedError

    def _evaluation_facts(self) -> dict[str, Any]:
        """What must be said beside a perplexity, such as how the model was normalised."""
        return {}


def _without_folders(params: dict[str, Any]) -> dict[str, Any]:
    """The arguments with each file's name alone, as a fitted model keeps them."""
    files = (key for key in _FILE_PARAMS if isinstance(params.get(key), str | os.PathLike))
    return params | {key: name_alone(params[key]) for key in files}


class ThroughBatches:
    """Scores single sentences for the C scorer, by any model's methods for batches."""

    def __init__(self, model: LanguageModel) -> None:
        self.model: Any = object.__new__(type(model))  # A twin, so that the two make no cycle.
        vars(self.model).update(vars(model))

    def sentence_score(self, words: np.ndarray) -> float:
        return self.model._sentence_scores(Corpus(words, np.array([0, len(words)])))[0]
