"""Turning numbers and words into the features that the CRF weighs."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from trfkit._core.errors import ModelFileError
from trfkit._native.core import Lexicon

_QUANTILES = (0.02, 0.2, 0.5, 0.8, 0.98)
_MIN_COUNT = 2
_WORD_VALUE = 0.4  # Below 1, so that the one penalty bears harder on words than on numbers.


@dataclass(frozen=True)
class Features:
    """Most are dense, and BLAS multiplies those six times as fast as the tagger's sparse rows."""

    dense: np.ndarray  # float32 [rows, any]
    sparse: Any  # float32 CSR [rows, words]

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The matrix product with [width, any] weights."""
        dense, sparse = np.split(weights.astype(np.float32), [self.dense.shape[1]])
        return self.dense @ dense + self.sparse @ sparse

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.dense.T @ values, self.sparse.T @ values])


@dataclass(frozen=True)
class Encoder:
    """A number becomes ramps between its quantiles, so that its effect may be any broken line.

    Past the training data's range the line is flat: a score never seen cannot run away. NaN
    marks a row that the number does not apply to.
    """

    knots: np.ndarray  # [numbers, ramps + 1], rising along each row
    means: np.ndarray  # [numbers · ramps]
    words: Lexicon

    @classmethod
    def fit(cls, numbers: np.ndarray, words: list[list[str]]) -> "Encoder":
        knots = np.array([_knots(column) for column in numbers.T], np.float32)
        counts = Counter(chain.from_iterable(words))
        lexicon = Lexicon(word for word, count in counts.items() if count >= _MIN_COUNT)
        return cls(knots, _ramps(numbers, knots).sum(0) / max(len(numbers), 1), lexicon)

    @property
    def width(self) -> int:
        return len(self.means) + 1 + len(self.words)

    def encode(self, numbers: np.ndarray, words: list[list[str]]) -> Features:
        from scipy.sparse import csr_array

        if numbers.shape[1] != len(self.knots):
            raise ModelFileError("the model's features are damaged; copy or train it again")
        dense = np.ones((len(numbers), len(self.means) + 1), np.float32)  # The last is a bias.
        np.subtract(_ramps(numbers, self.knots), self.means, out=dense[:, :-1])
        found = np.array([list(map(self.words.find, column)) for column in words], np.int32).T
        known = found >= 0
        offsets = np.concatenate([[0], np.cumsum(known.sum(1))])
        values = np.full(offsets[-1], _WORD_VALUE, np.float32)
        shape = len(numbers), len(self.words)
        return Features(dense, csr_array((values, found[known], offsets), shape))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        parts = (self.knots, self.means, *self.words.to_arrays())
        return {f"{prefix}_{name}": part for name, part in zip(_ARRAYS, parts, strict=True)}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], prefix: str) -> "Encoder":
        knots, means, text, offsets = (arrays[f"{prefix}_{name}"] for name in _ARRAYS)
        if knots.dtype.kind != "f" or knots.ndim != 2 or means.shape != (knots[:, 1:].size,):
            raise ValueError("the knots and their means do not fit together")
        return cls(knots, means, Lexicon.from_arrays(text, offsets))


_ARRAYS = ("knots", "means", "text", "offsets")


def _knots(column: np.ndarray) -> np.ndarray:
    """Quantiles, with the commonest value counted once: most slices have a posterior of just 1."""
    if not len(column := column[~np.isnan(column)]):
        return np.zeros(len(_QUANTILES))
    values, counts = np.unique(column.round(4), return_counts=True)
    counts[counts.argmax()] = 1
    knots = np.quantile(np.repeat(values, counts), _QUANTILES)
    knots[0], knots[-1] = min(knots[0], np.median(column)), max(knots[-1], np.median(column))
    return knots


def _ramps(numbers: np.ndarray, knots: np.ndarray) -> np.ndarray:
    widths = np.diff(knots)
    ramps = numbers[:, :, None] - knots[:, :-1]
    ramps *= np.divide(1, widths, out=np.zeros_like(widths), where=widths > 1e-6)
    np.fmax(ramps, 0, out=ramps)  # NaN becomes 0.
    return np.minimum(ramps, 1, out=ramps).reshape(len(numbers), widths.size)
