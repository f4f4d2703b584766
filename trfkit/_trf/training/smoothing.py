"""Held-out smoothing: how far to trust each kind of feature. See src_c/trf/training/smoothing.h.

One penalty for each shape cannot suit both its rare features and its common ones. So, as in Jelinek
and Mercer's interpolation, features are put in bins by their counts, and held-out text decides how
the weights of each bin should change.
"""

import logging
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._optim.batch import minimize
from trfkit._trf import settings
from trfkit._trf.features.tables import GROUPS, WORDS
from trfkit._trf.features.tree import Tree
from trfkit._trf.field import Field
from trfkit._trf.run import Run, blocks
from trfkit._trf.training.journal import Metrics

_NODES_AT_ONCE = 1 << 18
_BLOCK_WORDS = 1 << 12

logger = logging.getLogger(__name__)


class Smoothing:
    name, steps = "smoothing", 1

    def __init__(self, run: Run, text: ShardedText, valid: Corpus) -> None:
        self._run, self._text, self._valid = run, text, valid
        self.state: dict[str, np.ndarray] = {}

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        if done:
            return
        if (seen := self._share_seen()) > settings.LARGEST_SHARE_SEEN:
            logger.warning(
                f"{seen:.0%} of the held-out sentences are in the training text, so the model was "
                "not smoothed on them; give other documents as the validation text"
            )
            yield 1, {}
            return
        loss = HeldOutLoss(self._run, self._valid)
        start = np.zeros(math.prod(loss.shape))
        result = minimize(
            loss,
            start,
            l2=settings.SMOOTHING_PRECISION / 2,
            curvature=loss.curvature(start),
            threads=1,
            monitor=lambda iteration, _: iteration.number >= settings.SMOOTHING_ITERATIONS,
        )
        change_weights(self._run.field, loss.bands, loss.changes(result.weights))
        yield 1, {"valid_perplexity": math.exp(result.history[-1].loss / loss.tokens)}

    def _share_seen(self) -> float:
        """Of the distinct sentences. Fitted to its own text, q would trust every rare feature."""
        hashes = np.unique(self._valid.hashes())
        found = self._text.map(lambda shard, _: np.isin(hashes, shard.hashes()), self._run.threads)
        return float(reduce(np.logical_or, found).mean())


class HeldOutLoss:
    """Minus the log-likelihood of q, which is convex in the changes.

    There are more bins than a held-out text can fill. So a bin's change is the sum of two effects,
    one for its owner's band and one for its own.
    """

    def __init__(self, run: Run, valid: Corpus) -> None:
        self._run, self.bands = run, count_bands(run.field.tree)
        every = math.ceil(valid.tokens / settings.SMOOTHING_TOKENS)
        self._streams = list(map(run.field.layout.stream, blocks(valid, _BLOCK_WORDS)))[::every]
        self.tokens = sum(len(stream) - 1 for stream in self._streams)
        tables, bands = len(run.field.tree.table_numbers), len(settings.COUNT_BANDS) + 1
        self.shape = 2, tables, 2, bands, 2  # Each effect, by level, on the scale and the shift.

    def changes(self, effects: np.ndarray) -> np.ndarray:
        """[tables, levels, the owner's band, the band, scale and shift]"""
        of_owner, own = effects.reshape(self.shape)
        return (of_owner[:, :, :, None] + own[:, :, None] + [1, 0]).astype(np.float32)

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        losses, slopes = self._by_block(weights)
        gradient[:] = slopes.sum(axis=0)
        return losses.sum()

    def curvature(self, effects: np.ndarray) -> np.ndarray:
        """The gradient's variance, which near the optimum is the Hessian's diagonal."""
        return np.square(self._by_block(effects)[1]).sum(axis=0, dtype=np.float32)

    def _by_block(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        native, changes = self._run.field.native, self.changes(effects)
        parts = parallel.stream(
            lambda stream: native.smoothed_loss(stream, self.bands, changes),
            self._streams,
            self._run.threads,
        )
        losses, slopes = (np.array(each, np.float64) for each in zip(*parts, strict=True))
        return losses, np.stack([slopes.sum(4), slopes.sum(3)], axis=1).reshape(len(losses), -1)


def count_bands(tree: Tree) -> np.ndarray:
    """Each node's. A whole row of groups changes as one, so that it stays a plain vector."""
    bands = np.zeros(len(tree), np.uint8)
    for least in settings.COUNT_BANDS:
        bands += tree.counts >= least
    sizes = np.diff(tree.group_starts)
    bands[tree.first_group : tree.first_word][np.repeat(sizes == tree.layout.classes, sizes)] = 0
    return bands


def change_weights(field: Field, bands: np.ndarray, changes: np.ndarray) -> None:
    """Before flattening, while a group's weight is its proposal."""
    tree = field.tree
    assert field.proposal is not None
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
    field.proposal[:] = field.weights[tree.first_group : tree.first_word]
