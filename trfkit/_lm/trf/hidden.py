"""Finding weight that the normaliser has missed, and removing it.

A field can give huge weight to sentences, mostly loops, that particles seldom reach. Then ln Z
comes out too low and perplexity too good. Two signs betray that: ln Z moves with the number of
particles, and a direct search turns up a sentence far heavier than it should be.
"""

import itertools
import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit import _parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import flatten, normalize
from trfkit._lm.trf.field import CONTEXTS
from trfkit._lm.trf.normalize import PARTICLES, Normalizer
from trfkit._lm.trf.repeats import cancel_repeats
from trfkit._lm.trf.stages import Run, blocks
from trfkit._progress import Callback, report

LARGEST_SHIFT = 0.005  # In perplexity, between a fifth of the particles and all of them.
_LARGEST_GAP, _ERRORS_APART = 1.0, 7  # Between their ln Z: three errors of the difference, and 1.
_REPAIRS = 6
_TEMPERS = ((1.1, 1), (1.25, 1), (1.5, 1), (2, 1), (4, 1), (8, 1), (1, 2), (1, 3), (1, 4), (1, 8))
_SEARCH_PARTICLES = 256
_OPENED_LENGTH, _OPENED_GREED = 24, 2
_PHRASES, _LOOPS = 20_000, 200
# A sentence that far outweighs q's view is worth flattening if it has the first share of its
# length's weight, and fails the check if it has the second, about a thousandth.
_LARGEST_SURPLUS, _NOTABLE_LOG_SHARE, _HARMFUL_LOG_SHARE = 6.0, -15.0, -7.0
_REPAIR_VARIANCE, _LEAST_REPAIR_VARIANCE = 0.02, 1e-4

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Finding:
    normalizer: Normalizer
    shift: float  # Of perplexity, with more particles.
    gap: float  # In the ln Z that moved most, beyond its error.
    heavy: Corpus
    harmful: int  # How many of those are heavy enough to matter.

    @property
    def passed(self) -> bool:
        return abs(self.shift) <= LARGEST_SHIFT and self.gap <= _LARGEST_GAP and not self.harmful


def check_and_repair(
    run: Run, callback: Callback | None = None
) -> tuple[Normalizer, dict[str, Any]]:
    """The normaliser to store, and the outcome. Only a field with a local start can be repaired."""
    repairs, finding = 0, check(run / "check" / 0, callback)
    while not finding.passed and run.field.proposal is not None and repairs < _REPAIRS:
        repairs += 1
        report(callback, "repairing", repairs, None, heavy_sentences=finding.harmful)
        repair(run / "repair" / repairs, finding.heavy)
        finding = check(run / "check" / repairs, callback)
    if not finding.passed:
        logger.warning(
            "the model hides probability from its normaliser, so its perplexity looks better than "
            f"it is: more particles moved perplexity by {finding.shift:+.1%} and one ln Z by "
            f"{max(finding.gap, 0):.1f} past its error, and a search found {finding.harmful} heavy "
            "sentences; use the local start, or fewer long-range features"
        )
    outcome = "failed" if not finding.passed else "repaired" if repairs else "passed"
    facts = {"repairs": repairs, "heavy_sentences": finding.harmful}
    return finding.normalizer, {"outcome": outcome, **facts, "perplexity_shift": finding.shift}


def check(run: Run, callback: Callback | None = None) -> Finding:
    few = normalize.by_cheapest(run / "few", PARTICLES // 5)
    many = few if few.method == "exact" else normalize.by_smc(run / "many", PARTICLES, callback)
    # Either estimate may have met the weight, and that one's error is then too large to go by.
    errors = np.minimum(few.standard_error, many.standard_error)
    gaps = np.abs(many.log_z - few.log_z) - _ERRORS_APART * errors
    shift = normalize.perplexity_shift(run, few.log_z, many.log_z)
    return Finding(many, shift, float(gaps.max()), *heavy_sentences(run, many))


def heavy_sentences(run: Run, normalizer: Normalizer) -> tuple[Corpus, int]:
    """Those found that outweigh their whole length or q's view of them, and how many matter."""
    field = run.field
    found = Corpus.concatenate([_tempered(run), _opened(run), loops(run)]).without_empty()
    log_weights = normalize.log_weights_of(field, found)
    log_shares = log_weights - normalizer.log_z[found.lengths]
    heavy = log_shares > 0.1 + 3 * normalizer.standard_error[found.lengths]
    if field.proposal is not None:
        log_q = field.native.log_norms(field.layout.windows(found))[1]
        surplus = log_weights - np.add.reduceat(log_q, found.token_offsets[:-1], dtype=np.float64)
        heavy |= (log_shares > _NOTABLE_LOG_SHARE) & (surplus > _LARGEST_SURPLUS)
    harmful = np.count_nonzero(heavy & (log_shares > _HARMFUL_LOG_SHARE))
    return found.take(np.flatnonzero(heavy)), int(harmful)


def repair(run: Run, heavy: Corpus) -> None:
    """Flatten on the heavy sentences, and on the particles that seek out their like."""
    # Rare contexts take the blame, since the common ones serve other sentences too.
    counts = np.maximum(run.field.counts[: run.field.first_word], 1)
    variances = np.maximum(_REPAIR_VARIANCE / counts, _LEAST_REPAIR_VARIANCE).astype(np.float32)
    known = [flatten.examples(run, run.field.layout.windows(heavy))] if len(heavy) else []
    suspects = np.unique(heavy.words) if len(heavy) else None
    for step, cooling in enumerate((1, 1, 0.5, 0.25)):
        tempers = ((1, 1), (1, 1), (1, 2), *_TEMPERS[step::4])
        swarms = flatten.swarm_examples(run / step, tempers, 10, suspects)
        examples = itertools.chain(known, swarms)
        flatten.flatten(run, examples, variances, cooling)
    cancel_repeats(run.field)


def loops(run: Run) -> Corpus:
    """The words and common phrases that gain most by being repeated, repeated."""
    field, longest = run.field, run.lengths.longest
    phrases = [np.arange(field.layout.end, dtype=np.int32)[:, None]]
    for number, shape in enumerate(field.layout.templates.shapes):
        if shape.placements in (("ww",), ("www",), ("wwww",)):
            commonest = np.argsort(-field.counts[field.span(number, CONTEXTS)], kind="stable")
            contexts = field.contexts(number)[commonest[:_PHRASES]]
            phrases.append(contexts[(contexts != field.layout.end).all(axis=1)])
    # Twelve more words are a whole number of turns of any of these loops.
    settled = 12 * math.ceil(field.layout.templates.reach / 12)
    heaviest = []
    for alike in filter(len, phrases):
        shorter, longer = (_weights(run, _repeated(alike, settled + more)) for more in (0, 12))
        heaviest.append(
            _repeated(alike[np.argsort(shorter - longer, kind="stable")[:_LOOPS]], longest)
        )
    return Corpus.concatenate(heaviest)


def _tempered(run: Run) -> Corpus:
    """A sentence of each length from swarms that favour heavy sentences."""
    kernel, longest = run.field.native, run.lengths.longest

    def grow(job: tuple[flatten.Temper, int]) -> np.ndarray:
        (sharpness, greed), seed = job
        return kernel.grow(_SEARCH_PARTICLES, longest, seed, sharpness=sharpness, greed=greed)[1]

    jobs = zip(_TEMPERS, run.dice.seeds(len(_TEMPERS)), strict=True)
    picks = _parallel.stream(grow, jobs, run.threads)
    lengths = np.arange(longest + 1)
    used = np.arange(longest) < lengths[:, None]
    return Corpus.concatenate([Corpus.from_lengths(rows[used], lengths) for rows in picks])


def _opened(run: Run) -> Corpus:
    """A sentence from each of some greedy swarms, which between them open with every word."""
    kernel, length = run.field.native, min(_OPENED_LENGTH, run.lengths.longest)
    words = (run.dice / "openers").generator().permutation(run.field.layout.end).astype(np.int32)
    parts = np.array_split(words, math.ceil(len(words) / _SEARCH_PARTICLES))

    def grow(job: tuple[np.ndarray, int]) -> np.ndarray:
        openers, seed = job
        return kernel.grow(len(openers), length, seed, greed=_OPENED_GREED, openers=openers)[1][-1]

    jobs = zip(parts, (run.dice / "opened").seeds(len(parts)), strict=True)
    picks = list(_parallel.stream(grow, jobs, run.threads))
    return Corpus.from_lengths(np.concatenate(picks), [length] * len(picks))


def _repeated(phrases: np.ndarray, length: int) -> Corpus:
    words = phrases[:, np.arange(length) % phrases.shape[1]]
    return Corpus.from_lengths(words.ravel(), np.full(len(words), length))


def _weights(run: Run, corpus: Corpus) -> np.ndarray:
    weights = _parallel.stream(
        lambda block: normalize.log_weights_of(run.field, block), blocks(corpus), run.threads
    )
    return np.concatenate(list(weights))
