"""Drawing sentences from a model q of the next word, and from q tilted by a capped potential.

A tilted model is p(x) = q(x) · exp(t(x)) / Z, with t(x) ≤ cap. No sentence then has over
e^cap / Z times its probability under q, so independent draws from q can both normalise and sample
it, and nothing can hide from them.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._core.errors import InputError
from trfkit._lm.corpus import Corpus

MAX_SAMPLED_LENGTH = 100_000
RISK = 1e-3  # The chance that an estimate of Z misses by more than its bound.
_FIRST_BATCH, _MAX_BATCH = 16, 1 << 16
_MAX_EMPTY_BATCHES = 200  # A sound model keeps about one draw or more of each.

NextWords = Callable[[np.ndarray, "np.random.Generator"], np.ndarray]


class EndlessSentenceError(InputError):
    """A sampled sentence reached `MAX_SAMPLED_LENGTH`."""


class ByWord(NamedTuple):
    """A model as q and its tilt. An n-gram model has no tilt."""

    word_scores: Callable[[Corpus], np.ndarray]  # ln q of each word and sentence end.
    next_words: NextWords
    memory: int  # How many words q looks back.
    tilt: Callable[[Corpus], np.ndarray] | None = None
    cap: float = 0.0


class SampledZ(NamedTuple):
    log_z: float
    standard_error: float
    bound: float  # But for `RISK`, probabilities sum to within so much of 1.


def grow_sentences(
    next_words: NextWords, count: int, rng: "np.random.Generator", memory: int, end: int
) -> Corpus:
    """Grow many sentences in step, until each has drawn the word `end`.

    `next_words` gets a row of the last `memory` words for each, padded with the beginning, end + 1.
    """
    growing, histories = np.arange(count), np.full((count, memory), end + 1, np.int32)
    steps: list[tuple[np.ndarray, np.ndarray]] = []
    lengths = np.zeros(count, np.int64)
    while len(growing):
        words = next_words(histories, rng)
        if words.min() < 0 or len(steps) > MAX_SAMPLED_LENGTH:
            raise EndlessSentenceError(
                f"a sampled sentence found no end within {MAX_SAMPLED_LENGTH:,} words; "
                "sample from a model of text with one sentence a line"
            )
        going_on = np.flatnonzero(words != end)
        histories = np.column_stack([histories, words]).take(going_on, axis=0)[:, 1:]
        steps.append((growing := growing[going_on], words[going_on]))
        lengths[growing] = len(steps)
    corpus = Corpus.from_lengths(np.empty(lengths.sum(), np.int32), lengths)
    for place, (owners, words) in enumerate(steps):
        corpus.words[corpus.offsets[owners] + place] = words
    return corpus


def sample_by_word(q: ByWord, count: int, rng: "np.random.Generator", end: int) -> Corpus:
    """Sentences from q, in batches that start small, in case it never ends one."""
    parts, size = [], _FIRST_BATCH
    while count:
        parts.append(grow_sentences(q.next_words, min(size, count), rng, q.memory, end))
        count, size = count - len(parts[-1]), min(16 * size, _MAX_BATCH)
    return Corpus.concatenate(parts)


def sampled_z(tilts: np.ndarray, cap: float) -> SampledZ:
    """Estimate Z from t(x) of independent draws from q.

    The bound is the empirical Bernstein one (Maurer and Pontil, 2009), which asks only that the
    weights lie between 0 and e^cap.
    """
    weights, count, logarithm = np.exp(tilts), len(tilts), math.log(4 / RISK)
    mean, error = max(weights.mean(), 1e-300), weights.std(ddof=1) / math.sqrt(count)
    largest = math.exp(min(cap, 700))
    miss = error * math.sqrt(2 * logarithm) + 7 * largest * logarithm / (3 * (count - 1))
    return SampledZ(math.log(mean), float(error / mean), float(miss / mean))


def sample_by_rejection(
    propose: Callable[["np.random.Generator"], tuple[Corpus, np.ndarray]],
    count: int,
    rng: "np.random.Generator",
    threads: int,
) -> Corpus:
    """So many sentences. `propose` gives a batch of them, and the log of each one's chance."""

    def accepted(own: "np.random.Generator") -> Corpus:
        drawn, log_chances = propose(own)
        return drawn.take(np.flatnonzero(-own.exponential(size=len(drawn)) <= log_chances))

    seed, parts, found = int(rng.integers(2**63)), [], 0
    streams = (np.random.default_rng([seed, number]) for number in itertools.count())
    for part in parallel.stream(accepted, streams, threads):
        parts.append(part)
        if (found := found + len(part)) >= count:
            break
        if not found and len(parts) == _MAX_EMPTY_BATCHES:
            raise InputError("the model keeps none of its draws; normalise or train it again")
    return Corpus.concatenate(parts).between(0, count)
