"""ln Z_l as some method found it, and what follows from it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._lm.corpus import Corpus
from trfkit._trf.lengths import Lengths
from trfkit._trf.run import Run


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
            return np.minimum(log_weights(corpus) - self.log_z[sizes], 0) + lengths.log_shares(
                sizes
            )
        pieces, firsts = lengths.pieces(corpus)
        given_length = np.minimum(log_weights(pieces) - self.log_z[pieces.lengths], 0)
        return np.add.reduceat(given_length, firsts) + lengths.log_shares(sizes)


def perplexity(run: Run, normalizer: Normalizer, text: Corpus) -> float:
    total = normalizer.log_probabilities(text, run.lengths, run.log_weights).sum()
    return math.exp(min(-total / text.tokens, 700))


def perplexity_shift(run: Run, old: np.ndarray, new: np.ndarray) -> float:
    """How far, as a fraction, perplexity rises if `new` takes the place of `old` as ln Z."""
    shares = run.lengths.shares[1:-1]
    entropy = shares @ (new - old)[1:] / (shares @ np.arange(2, len(shares) + 2))
    return math.expm1(min(entropy, 700))


def gathered(
    estimates: Iterable[object], count: int, stage: str, callback: Callback | None
) -> np.ndarray:
    found = []
    for estimate in estimates:
        found.append(estimate)
        report(callback, stage, len(found), count)
    return np.array(found)


def pooled(log_estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each column's mean, and its standard error by the jackknife.

    It is Z that is estimated without bias, so the mean is of Z, not of its logarithm.
    """
    count = len(log_estimates)
    nothing = np.full_like(log_estimates[:1], -np.inf)
    before = np.logaddexp.accumulate(np.concatenate([nothing, log_estimates]))
    after = np.logaddexp.accumulate(np.concatenate([nothing, log_estimates[::-1]]))[::-1]
    leaving_one_out = np.logaddexp(before[:-1], after[1:])
    return before[-1] - math.log(count), leaving_one_out.std(axis=0) * math.sqrt(count - 1)
