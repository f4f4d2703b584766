"""Sentences as word numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from trfkit._io.features import spans


@dataclass(frozen=True, eq=False)
class Corpus:
    """Sentence i is `words[offsets[i]:offsets[i + 1]]`. There are no sentence markers."""

    words: np.ndarray  # int32
    offsets: np.ndarray  # int64, from 0 to len(words)

    @classmethod
    def from_lengths(cls, words: ArrayLike, lengths: ArrayLike) -> "Corpus":
        offsets = np.insert(np.cumsum(np.asarray(lengths, np.int64)), 0, 0)
        return cls(np.ascontiguousarray(words, np.int32), offsets)

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Corpus":
        return cls.from_lengths(rows.ravel(), np.full(len(rows), rows.shape[1]))

    @classmethod
    def concatenate(cls, parts: Sequence["Corpus"]) -> "Corpus":
        if not parts:
            return cls.from_lengths([], [])
        words = np.concatenate([part.words for part in parts])
        return cls.from_lengths(words, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def tokens(self) -> int:
        """The words, plus one end for each sentence: what perplexity is averaged over."""
        return len(self.words) + len(self)

    @property
    def token_offsets(self) -> np.ndarray:
        """Like `offsets`, for an array that has a place for each sentence's end too."""
        return self.offsets + np.arange(len(self.offsets))

    def take(self, indices: ArrayLike) -> "Corpus":
        """The sentences with these numbers, in that order."""
        offsets, places = spans(self.offsets, np.asarray(indices, np.int64))
        return Corpus(self.words[places], offsets)

    def between(self, first: int, end: int) -> "Corpus":
        offsets = self.offsets[first : end + 1]
        return Corpus(self.words[offsets[0] : offsets[-1]], offsets - offsets[0])

    def first_words(self, count: int) -> "Corpus":
        """The sentences, each cut off after so many words."""
        lengths = self.lengths
        if lengths.max(initial=0) <= count:
            return self
        places = np.arange(len(self.words)) - np.repeat(self.offsets[:-1], lengths)
        return Corpus.from_lengths(self.words[places < count], np.minimum(lengths, count))

    def last_words(self, count: int, padding: int) -> np.ndarray:
        """[sentences, count], with `padding` in front of a sentence that has fewer."""
        places = self.offsets[1:, None] + np.arange(-count, 0)
        places[places < self.offsets[:-1, None]] = -1
        return np.append(self.words, np.int32(padding))[places]

    def hashes(self) -> np.ndarray:
        """64 bits for each sentence."""
        places = np.arange(len(self.words)) - np.repeat(self.offsets[:-1], self.lengths)
        terms = ((places + 1) << 32 | self.words).view(np.uint64)
        for _ in range(2):
            terms *= np.uint64(0x9E3779B97F4A7C15)
            terms ^= terms >> np.uint64(32)
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        return np.diff(sums[self.offsets])

    def first_occurrences(self) -> np.ndarray:
        """The numbers of the sentences that repeat no earlier one, going by their hashes."""
        return np.sort(np.unique(self.hashes(), return_index=True)[1])

    def distinct(self) -> "Corpus":
        return self.take(self.first_occurrences())

    def without_empty(self) -> "Corpus":
        lengths = self.lengths
        return Corpus.from_lengths(self.words, lengths[lengths > 0])

    def renumbered(self, numbers: np.ndarray) -> "Corpus":
        """The same sentences, with word w replaced by `numbers[w]`."""
        return Corpus(np.asarray(numbers, np.int32)[self.words], self.offsets)

    def count(self, word: int) -> np.ndarray:
        """How often each sentence holds `word`."""
        return np.diff(np.searchsorted(np.flatnonzero(self.words == word), self.offsets))
