"""How a compact model scores a line past the longest length that its check covered, L.

Every word has its whole history, and the sentence potentials read the first L words. So each
further word multiplies Z_l by about the same factor, as in any field of bounded reach. Particles
estimate Z_l for some more lengths, and a straight line through ln Z_l serves the rest.
"""

import numpy as np

from trfkit._lm.corpus import Corpus

# A model file depends on these. The second half of the lengths gives the slope to about 0.002.
MORE_LENGTHS, _STRETCH = 128, 64


class LongLines:
    """ln Z_l for every length, from the estimates up to L and the `MORE_LENGTHS` after it."""

    def __init__(self, log_z: np.ndarray, more_log_z: np.ndarray) -> None:
        if more_log_z.shape != (MORE_LENGTHS,) or not np.isfinite(more_log_z).all():
            raise ValueError("its normalisers for long lines are impossible")
        self._longest, self._log_z = len(log_z) - 1, np.append(log_z, more_log_z)
        settled = self._log_z[-MORE_LENGTHS // 2 :]
        steps = np.arange(len(settled)) - (len(settled) - 1) / 2
        self._slope = steps @ settled / (steps @ steps)
        self._log_z[-1] = settled.mean() + self._slope * steps[-1]

    def log_z(self, lengths: np.ndarray) -> np.ndarray:
        listed = np.minimum(lengths, len(self._log_z) - 1)
        return self._log_z[listed] + self._slope * (lengths - listed)

    def excesses(self, corpus: Corpus, word_scores: np.ndarray) -> np.ndarray:
        """For each sentence, how far its stretches past L outweigh all words of their length.

        No stretch truly can. One that seems to is a loop that the particles missed, and without
        this deduction it would pay for the rest of its line.
        """
        excesses, starts = np.zeros(len(corpus)), corpus.token_offsets + self._longest
        counts = (corpus.lengths - self._longest) // _STRETCH
        for line in np.flatnonzero(counts > 0):
            stretches = word_scores[starts[line] :][: counts[line] * _STRETCH].reshape(-1, _STRETCH)
            weights = stretches.sum(axis=1, dtype=np.float64)
            excesses[line] = np.maximum(weights - self._slope * _STRETCH, 0).sum()
        return excesses
