"""Sampling from a model that predicts one word at a time."""

from collections.abc import Callable

import numpy as np

from trfkit._core.errors import InputError
from trfkit._lm.corpus import Corpus

MAX_SAMPLED_LENGTH = 100_000
_FIRST_BATCH, _LARGEST_BATCH = 16, 1 << 16

NextWords = Callable[[np.ndarray, "np.random.Generator"], np.ndarray]


def grow_sentences(next_words: NextWords, count: int, seed: int, memory: int, end: int) -> Corpus:
    """Grow many sentences in step, until each has drawn the word `end`.

    `next_words` gets a row of the last `memory` words for each, padded with the beginning, end + 1.
    """
    rng = np.random.default_rng(seed)
    parts, size = [], _FIRST_BATCH  # A model that never stops is found out on a small batch.
    while count:
        parts.append(_grow(next_words, min(size, count), rng, memory, end))
        count, size = count - len(parts[-1]), min(16 * size, _LARGEST_BATCH)
    return Corpus.concatenate(parts)


def _grow(
    next_words: NextWords, count: int, rng: "np.random.Generator", memory: int, end: int
) -> Corpus:
    growing, histories = np.arange(count), np.full((count, memory), end + 1, np.int32)
    owners: list[np.ndarray] = []
    drawn: list[np.ndarray] = []
    while len(growing):
        words = next_words(histories, rng)
        if words.min() < 0 or len(drawn) > MAX_SAMPLED_LENGTH:
            raise InputError(
                f"a sampled sentence found no end within {MAX_SAMPLED_LENGTH:,} words; "
                "sample from a model of text with one sentence a line"
            )
        going_on = words != end
        growing, words = growing[going_on], words[going_on]
        histories = np.column_stack([histories[going_on], words])[:, 1:]
        owners.append(growing)
        drawn.append(words)
    owner = np.concatenate(owners)
    in_order = np.concatenate(drawn)[np.argsort(owner, kind="stable")]
    return Corpus.from_lengths(in_order, np.bincount(owner, minlength=count))
