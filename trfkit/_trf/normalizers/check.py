"""The check for weight that the normaliser has missed.

A field can give huge weight to sentences, mostly loops, that particles seldom reach. Then ln Z
comes out too low and perplexity too good. Two signs show that: ln Z moves with the number of
particles, and a direct search turns up a sentence far heavier than it should be.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.normalizers import methods, search, smc
from trfkit._trf.normalizers.normalizer import Normalizer, perplexity_shift
from trfkit._trf.run import Run, blocks
from trfkit._trf.sampling.guide import guided


@dataclass(frozen=True, eq=False)
class Finding:
    normalizer: Normalizer
    shift: float  # Of perplexity, with more particles.
    gap: float  # In the ln Z that moved most, beyond its error.
    heavy: Corpus
    harmful: int  # How many of those are heavy enough to matter.

    @property
    def agrees(self) -> bool:
        return abs(self.shift) <= settings.LARGEST_SHIFT and self.gap <= settings.LARGEST_GAP

    @property
    def passed(self) -> bool:
        return self.agrees and not self.harmful


def check(run: Run, text: ShardedText | None = None, callback: Callback | None = None) -> Finding:
    """Particles can miss memorised text altogether, so give the training text if it is at hand."""
    particles = settings.PARTICLES_FROM_ZERO if run.field.proposal is None else settings.PARTICLES
    sample = None
    if text is not None and run.field.proposal is None:
        sample = text.sample(settings.SAMPLE_TOKENS, run.seeds.child("sample").generator())
    few = methods.by_cheapest(run.child("few"), particles // settings.FEWER_PARTICLES, sample)
    many = few
    if few.method != "exact":
        # A guide of its own, since two estimates under one guide miss the same weight.
        run = guided(run, particles, callback, sample)
        many = smc.normalize(run.child("many"), particles, callback)
    # Either estimate may have met the weight, and that one's error is then too large to go by.
    errors = np.minimum(few.standard_error, many.standard_error)
    gaps = np.abs(many.log_z - few.log_z) - settings.ERRORS_APART * errors
    phrases, notable = search.in_text(
        run, text or ShardedText.of(Corpus.concatenate([])), many.log_z
    )
    # The sentences that open with some phrases cannot outweigh all of their length.
    for part in parallel.stream(partial(search.log_weight_after, run), phrases, run.threads):
        gaps = np.maximum(gaps, part - many.log_z - settings.ERRORS_APART * errors)
    found = Corpus.concatenate([search.candidates(run, phrases), notable])
    shift = perplexity_shift(run, few.log_z, many.log_z)
    return Finding(many, shift, float(gaps.max()), *heavy_sentences(run, many, found))


def heavy_sentences(run: Run, normalizer: Normalizer, found: Corpus) -> tuple[Corpus, int]:
    """Those found that outweigh their whole length or q's view of them, and how many matter."""
    log_shares = run.log_weights(found) - normalizer.log_z[found.lengths]
    errors = normalizer.standard_error[found.lengths]
    heavy = log_shares > settings.LARGEST_LOG_SHARE + settings.ERRORS_OVER * errors
    if run.field.proposal is not None:
        notable = np.flatnonzero(log_shares > settings.NOTABLE_LOG_SHARE)
        surpluses = parallel.stream(
            lambda some: run.field.word_terms(some) - run.field.log_q(some),
            blocks(found.take(notable)),
            run.threads,
        )
        heavy[notable] |= np.concatenate([[], *surpluses]) > settings.LARGEST_SURPLUS
    harmful = np.count_nonzero(heavy & (log_shares > settings.HARMFUL_LOG_SHARE))
    return found.take(np.flatnonzero(heavy)), int(harmful)
