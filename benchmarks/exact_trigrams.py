"""A TRF of letter n-grams up to order 3, fitted exactly. It shares no code with trfkit."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize


class TrigramField:
    """Tensors are indexed [second last, last, next]. The final symbol marks both ends of a word."""

    def __init__(self, letters: Sequence[str]) -> None:
        self._numbers = {letter: number for number, letter in enumerate(letters)}
        self._end = len(letters)
        self._scores = np.zeros((self._end + 1,) * 3)

    def fit(self, words: Sequence[str], penalty: float) -> "TrigramField":
        """Maximise the mean of ln p(word | its length), less penalty · |λ|² / 2."""
        counts, shares = self._count(words)
        observed = self._features(counts)
        seen = observed > 0
        scales = np.where(seen, 1 / np.sqrt(observed + penalty), 0)

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            weights = scaled * scales
            self._scores = self._spread(weights)
            log_z, expected = self._expect(shares)
            slope = self._features(expected) - observed + penalty * weights
            return log_z - weights @ (observed - penalty / 2 * weights), slope * scales

        options = {"maxiter": 5000, "ftol": 1e-12, "gtol": 1e-7}
        best = optimize.minimize(
            loss, np.zeros(len(seen)), jac=True, method="L-BFGS-B", options=options
        )
        self._scores = self._spread(best.x * scales)
        return self

    def log_likelihood(self, words: Sequence[str]) -> float:
        counts, shares = self._count(words)
        return float((counts * self._scores).sum() - self._expect(shares)[0])

    def _count(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        counts, end = np.zeros_like(self._scores), self._end
        for word in words:
            symbols = [end, end, *map(self._numbers.__getitem__, word), end]
            np.add.at(counts, (symbols[:-2], symbols[1:-1], symbols[2:]), 1)
        return counts / len(words), np.bincount(list(map(len, words))) / len(words)

    def _features(self, counts: np.ndarray) -> np.ndarray:
        trigrams = counts.copy()
        trigrams[:, self._end] = 0  # A word's first letter has only one symbol behind it.
        return np.concatenate([counts.sum((0, 1)), counts.sum(0).ravel(), trigrams.ravel()])

    def _spread(self, weights: np.ndarray) -> np.ndarray:
        size = self._end + 1
        unigrams, bigrams, trigrams = np.split(weights, [size, size + size**2])
        return unigrams + bigrams.reshape(size, size) + trigrams.reshape(size, size, size)

    def _expect(self, shares: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean of ln Z_l over the lengths, and its gradient, by forward-backward."""
        inner, end = np.exp(self._scores), self._end
        closing = inner[..., end].copy()
        inner[..., end] = 0
        forwards = [np.zeros_like(closing)]
        forwards[0][end, end] = 1
        for _ in shares[1:]:
            forwards.append(np.einsum("ab,abc->bc", forwards[-1], inner))
        z = np.array([(forward * closing).sum() for forward in forwards])
        expected, backward = np.zeros_like(inner), np.zeros_like(closing)
        for forward, ending in zip(forwards[::-1], (shares / z)[::-1], strict=True):
            expected += forward[..., None] * inner * backward
            expected[..., end] += ending * forward * closing
            backward = np.einsum("abc,bc->ab", inner, backward) + ending * closing
        return float(shares @ np.log(z)), expected
