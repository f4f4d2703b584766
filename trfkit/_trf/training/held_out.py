"""Held-out text, and what it decides of the reference model: its smoothing and its mixing.

Each is fitted three times: to both halves of the text, for the model, and to each half alone, to be
judged on the other. So the perplexity that training reports is not flattered by them.
"""

import logging
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._native.trf import MIXING_BINS
from trfkit._optim.batch import minimize
from trfkit._trf import settings
from trfkit._trf.field import Field, Run, Seeds, blocks
from trfkit._trf.reference import Reference, kneser_ney, ngram_shapes
from trfkit._trf.tree import GROUPS, WORDS, FeatureTree

_NODES_AT_ONCE = 1 << 18
_PARTS = 32  # Of each half, whose gradients' spread gives L-BFGS the curvature.

logger = logging.getLogger(__name__)


class TrainingTexts(NamedTuple):
    training: ShardedText
    held: Corpus | None
    whole: ShardedText | None = None  # Both together, if the model must learn that in the end.
    held_name: str = "held_out_perplexity"  # What a record calls the perplexity of `held`.
    spelling: float = 0  # What `evaluate` would add for its unknown words, in nats a token.

    def renumbered(self, numbers: np.ndarray) -> "TrainingTexts":
        training, held, whole = (text and text.renumbered(numbers) for text in self[:3])
        return TrainingTexts(training, held, whole, *self[3:])  # type: ignore[arg-type]


def for_tuning(
    text: ShardedText, valid: Corpus | None, unknown: int, threads: int
) -> TrainingTexts:
    """The default model's texts. Without a usable `valid`, some passages are held out."""
    if valid is not None:
        hashes = np.unique(valid.hashes())
        found = text.map(lambda shard, _: np.isin(hashes, shard.hashes()), threads)
        if (seen := reduce(np.logical_or, found).mean()) <= settings.MAX_SHARE_SEEN:
            return TrainingTexts(text, valid, None, "valid_perplexity")
        # Fitted to its own text, the model would trust every rare feature.
        logger.info(f"{seen:.0%} of the validation text is in training, so others are held out")
    if len(text) < 2:
        return TrainingTexts(text, None)
    spared = min(settings.SPARED_SHARE * text.tokens, settings.MAX_HELD_OUT_TOKENS)
    tokens = min(settings.MAX_HELD_OUT_SHARE * text.tokens, settings.HELD_OUT_TOKENS)
    count = math.ceil(len(text) * max(tokens, spared) / text.tokens)
    # Lone sentences would repeat their neighbours more often than new text does.
    passages = np.array_split(np.arange(count), min(count, settings.HELD_OUT_PASSAGES))
    skipped = (2 * np.arange(len(passages)) + 1) * (len(text) - count) // (2 * len(passages))
    training, held = text.split(np.concatenate(list(map(np.add, passages, skipped))))
    # A word that only these lines have stands for the unknown words of new text.
    is_known = training.word_counts(len(text.word_counts())) > 0
    held = held.renumbered(np.where(is_known, np.arange(len(is_known)), unknown))
    return TrainingTexts(training, held, text if tokens > spared else None)


def for_stopping(
    text: ShardedText, valid: Corpus | None, seeds: Seeds, is_brief: bool
) -> TrainingTexts:
    """The texts of a field from zero, which stops on a few sentences and never learns them."""
    if valid is not None:
        return TrainingTexts(text, valid, None, "valid_perplexity")
    if len(text) < settings.MIN_TO_HOLD_OUT:
        return TrainingTexts(text, None)
    if is_brief:
        passages = settings.HELD_OUT_PASSAGES
        size = math.ceil(len(text) * settings.MAX_HELD_OUT_TOKENS / (text.tokens * passages))
        firsts = (2 * np.arange(passages) + 1) * len(text) // (2 * passages)
        return TrainingTexts(*text.split((firsts[:, None] + np.arange(size)).ravel()))
    order = np.arange(len(text), dtype=np.min_scalar_type(len(text)))
    seeds.child("held out").generator().shuffle(order)
    count = min(round(settings.SPARED_SHARE * len(text)), settings.MAX_HELD_OUT)
    return TrainingTexts(*text.split(order[:count]))


def halves(held: Corpus | None) -> list[Corpus]:
    """Alternate eighths of the text, or of as much of it as is worth the time."""
    held = held or Corpus.concatenate([])
    held = held.take(np.arange(0, len(held), math.ceil(held.tokens / settings.TUNING_TOKENS) or 1))
    eighths = np.arange(len(held)) * min(len(held), 8) // max(len(held), 1)
    return [held.take(np.flatnonzero(eighths % 2 == half)) for half in range(2)]


def fit_smoothing(run: Run, halves: Sequence[Corpus]) -> tuple[np.ndarray, float]:
    """The changes for `smooth`, and how much fitting them flatters the held-out text's loss.

    One penalty for each shape cannot suit both its rare features and its common ones. So features
    are put in bins by their counts, and each bin's weights get a scale and a shift.
    """
    bands = count_bands(run.field.tree)
    first, second, both = (HeldOutLoss(run, bands, x) for x in (halves[:1], halves[1:], halves))
    effects, unused = both.minimum(), np.empty(math.prod(both.shape))
    judged = first.evaluate(second.minimum(), unused) + second.evaluate(first.minimum(), unused)
    return both.changes(effects), judged - both.evaluate(effects, unused)


class HeldOutLoss:
    """Minus the softmax's log-likelihood, which is convex. See src_c/trf/training/smoothing.h.

    There are more bins than a held-out text can fill. So a bin's change is the sum of two effects,
    one for its owner's band and one for its own.
    """

    def __init__(self, run: Run, bands: np.ndarray, texts: Sequence[Corpus]) -> None:
        self._run, self._bands = run, bands
        parts = (part for text in texts for part in blocks(text, len(text.words) // _PARTS + 1))
        self._streams = list(map(run.field.layout.stream, parts))
        tables, count = len(run.field.tree.table_numbers), len(settings.COUNT_BANDS) + 1
        self.shape = 2, tables, 2, count, 2  # Each effect, by level, on the scale and the shift.

    def minimum(self) -> np.ndarray:
        start = np.zeros(math.prod(self.shape))
        if not self._streams:
            return start
        return minimize(
            self,
            start,
            l2=settings.SMOOTHING_PRECISION / 2,
            # The gradient's variance, which near the optimum is the Hessian's diagonal.
            curvature=np.square(self._by_part(start)[1]).sum(axis=0, dtype=np.float32),
            threads=1,
            monitor=lambda iteration, _: iteration.number >= settings.SMOOTHING_ITERATIONS,
        ).weights

    def changes(self, effects: np.ndarray) -> np.ndarray:
        """[tables, levels, the owner's band, the band, scale and shift]"""
        of_owner, own = effects.reshape(self.shape)
        return (of_owner[:, :, :, None] + own[:, :, None] + [1, 0]).astype(np.float32)

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        if not self._streams:
            return 0.0
        losses, slopes = self._by_part(weights)
        gradient[:] = slopes.sum(axis=0)
        return losses.sum()

    def _by_part(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        native, changes = self._run.field.native, self.changes(effects)
        parts = parallel.stream(
            lambda stream: native.smoothed_loss(stream, self._bands, changes),
            self._streams,
            self._run.threads,
        )
        losses, slopes = (np.array(each, np.float64) for each in zip(*parts, strict=True))
        return losses, np.stack([slopes.sum(4), slopes.sum(3)], axis=1).reshape(len(losses), -1)


def count_bands(tree: FeatureTree) -> np.ndarray:
    """Each node's band. A whole row of groups changes as one, so that it stays a plain vector."""
    bands = np.ones(len(tree), np.uint8)  # A word that was never seen goes with those seen once.
    for least in settings.COUNT_BANDS[1:]:
        bands += tree.counts >= least
    sizes = np.diff(tree.group_starts)
    bands[tree.first_group : tree.first_word][np.repeat(sizes == tree.layout.classes, sizes)] = 0
    return bands


def smooth(field: Field, changes: np.ndarray) -> None:
    """Scale and shift the softmax's weights, in place."""
    tree, bands = field.tree, count_bands(field.tree)
    levels = zip((WORDS, GROUPS), tree.ownership(), strict=True)
    for level, (first_owner, first_owned, starts) in levels:
        for table in tree.table_numbers:
            owners = tree.span(table, level - 1)
            for first in range(owners.start, owners.stop, _NODES_AT_ONCE):
                last = min(first + _NODES_AT_ONCE, owners.stop)
                bounds = first_owned + starts[first - first_owner : last - first_owner + 1]
                owned = slice(bounds[0], bounds[-1])
                owner_bands = np.repeat(bands[first:last], np.diff(bounds))
                scales, shifts = changes[table, level - GROUPS, owner_bands, bands[owned]].T
                field.weights[owned] = field.weights[owned] * scales + shifts


def fit_mixing(field: Field, halves: Sequence[Corpus]) -> tuple[Reference, float]:
    """The reference model with Kneser-Ney's weights fitted, and its cross-validated loss."""
    prior = 0.5 if len(ngram_shapes(field.layout.templates)) > 1 else 0
    reference = Reference(field, kneser_ney(field.tree), np.zeros(MIXING_BINS, np.float32))
    first, second = (reference.parts(half).astype(np.float64) for half in halves)

    def terms(mixing: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = mixing[parts[:, 2].astype(np.intp)]
        return weights * parts[:, 1], (1 - weights) * parts[:, 0] + weights * parts[:, 1]

    def fit(parts: np.ndarray) -> np.ndarray:
        """Expectation-maximisation. Each bin leans on the mean of all, and that on the prior."""
        bins, tokens = parts[:, 2].astype(np.intp), settings.MIXING_PRIOR_TOKENS
        mixing, counts = np.full(MIXING_BINS, 0.5), np.bincount(bins, minlength=MIXING_BINS)
        for _ in range(settings.MIXING_ITERATIONS):
            shares = np.bincount(bins, np.divide(*terms(mixing, parts)), MIXING_BINS)
            mean = (shares.sum() + tokens * prior) / (len(bins) + tokens)
            mixing = np.clip((shares + tokens * mean) / (counts + tokens), 1e-6, 1 - 1e-6)
        return mixing

    folds = (fit(first), second), (fit(second), first)
    reference.mixing[:] = fit(np.concatenate([first, second]))
    return reference, -sum(np.log(terms(*fold)[1]).sum() for fold in folds)
