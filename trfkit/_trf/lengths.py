"""The distribution of sentence lengths, π, and a normaliser for each length."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._trf import settings


@dataclass(frozen=True, eq=False)
class Lengths:
    """The training text's lengths, smoothed toward a geometric distribution with their mean.

    That gives every length some mass. Those past `longest` share a geometric tail.
    """

    counts: np.ndarray  # Of each length from 0 to `longest`, then of all the longer ones.
    mean: float

    @classmethod
    def count(cls, length_counts: np.ndarray, at_least: int = 2) -> "Lengths":
        """The distribution for a text that has so many sentences of each length."""
        totals, lengths = np.cumsum(length_counts), np.arange(len(length_counts))
        rank, part = divmod(settings.NORMALIZED_SHARE * (totals[-1] - 1), 1)
        lower, upper = np.searchsorted(totals, [rank, min(rank + 1, totals[-1] - 1)], "right")
        usual = max(settings.ALWAYS_NORMALIZED, math.ceil(lower + part * (upper - lower)))
        longest = max(at_least, min(len(lengths) - 1, usual, settings.MAX_LONGEST))
        counts = np.bincount(np.minimum(lengths, longest + 1), length_counts, longest + 2)
        return cls(counts.astype(np.int64), float(length_counts @ lengths / totals[-1]))

    @classmethod
    def restore(cls, counts: np.ndarray, mean: float) -> "Lengths":
        fits = counts.ndim == 1 and 3 <= len(counts) <= settings.MAX_LONGEST + 2
        if not (fits and 0 <= counts.min() <= counts.max() < 2**48 and 1 <= mean < 2**32):
            raise ValueError("its counts of lengths are impossible")
        return cls(counts, float(mean))

    @property
    def longest(self) -> int:
        """The last length that is normalised."""
        return len(self.counts) - 2

    @cached_property
    def shares(self) -> np.ndarray:
        """π_l for each l up to `longest`, then the tail's total."""
        geometric = self._ratio ** np.arange(len(self.counts))
        geometric[:-1] *= 1 - self._ratio
        smoothed = self.counts + math.sqrt(self.counts.sum()) * geometric
        smoothed = np.maximum(smoothed, 1e-300)
        return smoothed / smoothed.sum()

    def log_shares(self, lengths: np.ndarray) -> np.ndarray:
        """ln π_l for any lengths."""
        past = lengths - (self.longest + 1)
        tail = np.where(past < 0, 0, math.log1p(-self._ratio) + past * math.log(self._ratio))
        return np.log(self.shares[np.minimum(lengths, self.longest + 1)]) + tail

    def pieces(self, corpus: Corpus) -> tuple[Corpus, np.ndarray]:
        """Each sentence cut evenly into the fewest pieces of normalised lengths, and the number of
        its first piece.
        """
        lengths = corpus.lengths
        counts = np.maximum(-(-lengths // self.longest), 1)
        firsts, owners = np.cumsum(counts) - counts, np.repeat(np.arange(len(corpus)), counts)
        within = (np.arange(len(owners)) - firsts[owners]) * lengths[owners] // counts[owners]
        return Corpus(
            corpus.words, np.append(corpus.offsets[owners] + within, len(corpus.words))
        ), firsts

    def sampling_shares(self) -> np.ndarray:
        """π⁰, which makes chains visit every length from 1 to `longest`: see `joint`."""
        shares = self.shares[:-1].copy()
        peak = int(shares.argmax())
        shares[:peak] = shares[peak]
        shares = np.maximum(shares, 0.01 * shares[peak])
        shares[0] = 0
        return shares / shares.sum()

    @property
    def _ratio(self) -> float:
        return self.mean / (self.mean + 1)


@dataclass(frozen=True, eq=False)
class Normalizer:
    """ln Z_l and its standard error for each l from 0, with NaN where it was not asked for."""

    method: str
    particles: int | None
    log_z: np.ndarray
    standard_error: np.ndarray

    def log_probabilities(
        self, corpus: Corpus, lengths: Lengths, log_weights: Callable[[Corpus], np.ndarray]
    ) -> np.ndarray:
        """ln p(l, x). Past the longest length, p(x | l) is a product over normalised pieces.

        An estimate of Z_l may fall below one sentence's weight, which the true Z_l cannot.
        """
        sizes = corpus.lengths
        if sizes.max(initial=0) <= lengths.longest:
            given_length = np.minimum(log_weights(corpus) - self.log_z[sizes], 0)
            return given_length + lengths.log_shares(sizes)
        pieces, firsts = lengths.pieces(corpus)
        given_length = np.minimum(log_weights(pieces) - self.log_z[pieces.lengths], 0)
        return np.add.reduceat(given_length, firsts) + lengths.log_shares(sizes)
