"""Choosing the margin, the penalty and the bias against O, on dev data or by cross-validation.

Training sees each entity's own words, so it learns to trust the rarer evidence less than new text
needs. The likeliest path then finds too few entities, and lowering the score of O gives them back.
A margin (softmax-margin: Gimpel and Smith, 2010) keeps training from resting on those words alone.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._metrics.evaluation import Tally
from trfkit._metrics.spans import Scheme
from trfkit._tagging import settings
from trfkit._tagging.chain.model import Chain, ChainWeights, best_paths
from trfkit._tagging.training.corpus import Data
from trfkit._tagging.training.dataset import Dataset
from trfkit._tagging.training.pairs import PairChoice, choose_keys

OUTSIDE_LABEL = "O"


class Tuned(NamedTuple):
    margin: float  # By which training wants each token's label to win.
    l2: float
    bias: float  # What is taken from the score of O.
    score: float  # Span F1, or else accuracy, on what was held out.


class Split(NamedTuple):
    weights: ChainWeights
    training: Data
    held_out: Data


@dataclass(frozen=True)
class Tuner:
    chain: Chain  # Laid out for all of `data`, and not yet trained.
    data: Data
    dev: Dataset | None
    choice: PairChoice
    seed: int
    # Gives the values, for a margin and a penalty.
    train: Callable[[ChainWeights, Data, float, float], np.ndarray]
    callback: Callback | None

    def has_evidence(self) -> bool:
        """Whether enough would be held out for a choice to be more than chance."""
        is_divisible = self.dev is not None or self.data.census.useful >= settings.FOLDS
        return is_divisible and self._events(self.dev or self.data) >= settings.MIN_EVENTS

    def choose(self, l2: float, *, is_fixed: bool, may_add_margin: bool) -> Tuned:
        """Try the margin. Then step from this penalty, up or else down, while the score rises."""
        best = self._scored(0.0, l2)
        if may_add_margin and Scheme.of(self.chain.labels).describes_spans:
            tried = self._scored(settings.MARGIN, l2)
            best = tried if tried.score > best.score + settings.MIN_GAIN else best
        first = best
        for factor in () if is_fixed else (settings.PENALTY_STEP, 1 / settings.PENALTY_STEP):
            for _ in range(settings.PENALTY_STEPS):
                tried = self._scored(best.margin, float(f"{best.l2 * factor:.3g}"))
                if tried.score <= best.score + settings.MIN_GAIN:
                    break
                best = tried
            if best is not first:
                break
        return best

    def _scored(self, margin: float, l2: float) -> Tuned:
        scheme = Scheme.of(self.chain.labels)
        has_bias = scheme.describes_spans and OUTSIDE_LABEL in self.chain.labels
        biases = np.array(settings.BIASES if has_bias else [0.0])
        tallies = [Tally((self.dev or self.data).coder.labels, scheme) for _ in biases]
        for done, (weights, training, held_out) in enumerate(self._splits, 1):
            values = self.train(weights, training, margin, l2)
            chain = replace(self.chain, weights=weights.with_values(values))
            for gold, starts, paths in held_out.each(partial(_answers, chain, biases)):
                for tally, path in zip(tallies, paths, strict=False):
                    tally.add(gold, path, starts)
            stage = f"trying margin {margin:g} and l2 {l2:g}"
            report(self.callback, stage, done, len(self._splits))
        results = [tally.result() for tally in tallies]
        scores = np.array([each.accuracy if each.f1 is None else each.f1 for each in results])
        # Between neighbouring biases the score moves by chance, as single spans come and go.
        kernel = np.exp(-0.5 * np.square((biases[:, None] - biases) / settings.BIAS_SMOOTHING))
        smooth = kernel @ scores / kernel.sum(1)
        near_best = np.flatnonzero(smooth >= smooth.max() - settings.MIN_GAIN)
        chosen = near_best[np.abs(biases[near_best]).argmin()]
        return Tuned(margin, l2, float(biases[chosen]), float(smooth[chosen]))

    @cached_property
    def _splits(self) -> list[Split]:
        data = self.data
        if self.dev is not None:
            return [Split(self.chain.weights, data, self.dev)]
        return list(map(self._fold, range(self._folds())))

    def _fold(self, number: int) -> Split:
        """It shares the data's rows. Its pairs are its own, or they would betray labels."""
        data, whole = self.data, self.chain.weights
        held = partial(_held, self.seed, number)
        training = data.viewed(lambda shard: _without(shard, held(shard)))
        held_out = data.viewed(lambda shard: shard.take(held(shard)))
        frequencies = self._frequencies - held_out.frequencies(whole.attributes)
        is_edge = np.arange(whole.attributes) >= whole.first_edge
        keys = choose_keys(training, is_edge, frequencies, self.choice)
        offsets = np.searchsorted(keys >> 32, np.arange(whole.attributes + 2)).astype(np.int32)
        weights = replace(whole, offsets=offsets, targets=keys.astype(np.int32))
        return Split(weights.with_values(np.zeros(len(keys))), training, held_out)

    @cached_property
    def _frequencies(self) -> np.ndarray:
        return self.data.frequencies(self.chain.weights.attributes)

    def _folds(self) -> int:
        """How many are held out in turn. Of large data, one says enough."""
        share = settings.ENOUGH_EVENTS / max(self._events(self.data), 1)
        return min(math.ceil(settings.FOLDS * share), settings.FOLDS)

    def _events(self, data: Data) -> int:
        """How many things are scored: spans, or else tokens."""
        scheme = Scheme.of(self.chain.labels).over(data.coder.labels)
        if not scheme.describes_spans:
            return int(data.census.labels.sum())
        return data.total(lambda d: len(scheme.spans(np.maximum(d.gold, -1), d.starts).starts), add)


def with_bias(chain: Chain, bias: float) -> Chain:
    against = np.array([-bias * (label == OUTSIDE_LABEL) for label in chain.labels], np.float32)
    return replace(chain, weights=replace(chain.weights, bias=against))


def _held(seed: int, fold: int, data: Dataset) -> np.ndarray:
    numbers = np.random.default_rng(seed).permutation(data.sequence_numbers())
    return np.array_split(numbers, settings.FOLDS)[fold]


def _without(data: Dataset, numbers: np.ndarray) -> Dataset:
    weights = data.weights.copy()
    weights[numbers] = 0
    return replace(data, weights=weights)


def _answers(
    chain: Chain, biases: np.ndarray, data: Dataset
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    return data.gold, data.starts, list(_paths(chain, data, biases)) if len(data.gold) else []


def _paths(chain: Chain, data: Dataset, biases: np.ndarray) -> Iterator[np.ndarray]:
    """The best labels under each bias."""
    if chain.local or not biases.any():  # A MEMM's bias comes before its steps are normalised.
        yield from (with_bias(chain, bias).viterbi(data.rows, data.starts) for bias in biases)
        return
    trellises = [trellis for _, trellis in chain.trellises(data.rows, data.starts)]
    is_outside = np.arange(trellises[0].scores.shape[1]) == chain.labels.index(OUTSIDE_LABEL)
    for bias in biases:
        against = (bias * is_outside).astype(np.float32)
        yield best_paths(replace(each, scores=each.scores - against) for each in trellises)
