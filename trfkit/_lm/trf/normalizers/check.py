"""The check for weight that the normaliser has missed.

A field can give huge weight to sentences, mostly loops, that particles seldom reach. Then ln Z
comes out too low and perplexity too good. Two signs show that: ln Z moves with the number of
particles, and a direct search turns up a sentence far heavier than it should be.
"""

from dataclasses import dataclass

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import settings
from trfkit._lm.trf.normalizers import methods, search, smc
from trfkit._lm.trf.normalizers.normalizer import Normalizer, perplexity_shift
from trfkit._lm.trf.run import Run
from trfkit._progress import Callback


@dataclass(frozen=True, eq=False)
class Finding:
    normalizer: Normalizer
    shift: float  # Of perplexity, with more particles.
    gap: float  # In the ln Z that moved most, beyond its error.
    heavy: Corpus
    harmful: int  # How many of those are heavy enough to matter.

    @property
    def passed(self) -> bool:
        agree = abs(self.shift) <= settings.LARGEST_SHIFT and self.gap <= settings.LARGEST_GAP
        return agree and not self.harmful


def check(run: Run, callback: Callback | None = None) -> Finding:
    many = few = methods.by_cheapest(
        run.child("few"), settings.PARTICLES // settings.FEWER_PARTICLES
    )
    if few.method != "exact":
        many = smc.normalize(run.child("many"), settings.PARTICLES, callback)
    # Either estimate may have met the weight, and that one's error is then too large to go by.
    errors = np.minimum(few.standard_error, many.standard_error)
    gaps = np.abs(many.log_z - few.log_z) - settings.ERRORS_APART * errors
    shift = perplexity_shift(run, few.log_z, many.log_z)
    return Finding(many, shift, float(gaps.max()), *heavy_sentences(run, many))


def heavy_sentences(run: Run, normalizer: Normalizer) -> tuple[Corpus, int]:
    """Those found that outweigh their whole length or q's view of them, and how many matter."""
    found = search.candidates(run)
    log_weights = run.log_weights(found)
    log_shares = log_weights - normalizer.log_z[found.lengths]
    errors = normalizer.standard_error[found.lengths]
    heavy = log_shares > settings.LARGEST_LOG_SHARE + settings.ERRORS_OVER * errors
    if run.field.proposal is not None:
        surplus = log_weights - run.field.log_q(found)
        heavy |= (log_shares > settings.NOTABLE_LOG_SHARE) & (surplus > settings.LARGEST_SURPLUS)
    harmful = np.count_nonzero(heavy & (log_shares > settings.HARMFUL_LOG_SHARE))
    return found.take(np.flatnonzero(heavy)), int(harmful)
