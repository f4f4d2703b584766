"""What held-out data settles: the margin, the penalty, the bias against O, and calibration.

Training sees each entity's own words, so it learns to trust the rarer evidence less than new text
needs. The likeliest path then finds too few entities, and lowering the score of O gives them back.
A margin (softmax-margin: Gimpel and Smith, 2010) keeps training from resting on those words alone.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._data.shards import Shard
from trfkit._metrics.evaluation import Calibration, Tally
from trfkit._optim.batch import ALGORITHMS
from trfkit._tagging.chain.decoding import Decoder
from trfkit._tagging.chain.model import Chain, best_paths
from trfkit._tagging.chain.trellis import pad
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.batch import ColumnSpec, TokenBatch
from trfkit._tagging.training.dataset import Dataset, take, useful_sequences
from trfkit._tagging.training.experts import with_context, without_context
from trfkit._tagging.training.layout import choose_keys, in_states
from trfkit._tagging.training.recipe import OPTIONS, PairChoice, Recipe
from trfkit._tagging.training.trainers import Watcher, train

OUTSIDE_LABEL = "O"
FOLDS = 5
RUNS = 20  # Sentences are held out in so many runs, since those of one document share its names.
PILOT_SHARE = 4  # A model of one part in so many is about as overconfident as that of the whole.
PILOT_SPANS = 1000  # With fewer, that model is too much worse than the whole.
MARGIN = 5.0  # In nats. Three times as much does no better.
# An event is a span, or a token if there are none. With enough, F1 is sure to a point.
MIN_EVENTS, ENOUGH_EVENTS = 30, 3000
PENALTY_STEP, PENALTY_STEPS = 4, 4
BIASES = [step / 4 for step in range(-4, 25)]
BIAS_SMOOTHING = 0.35
MIN_GAIN = 0.001  # A setting that gains less is not worth leaving the usual one for.


class Tuned(NamedTuple):
    margin: float  # By which training wants each token's label to win.
    l2: float
    bias: float  # What is taken from the score of O.
    score: float  # Span F1, or else accuracy, on what was held out.


class Fold(NamedTuple):
    chain: Chain
    training: Dataset
    held_out: Dataset


@dataclass(frozen=True)
class Tuner:
    """Tries settings on dev data, or else by cross-validation."""

    chain: Chain  # Laid out for all of `data`, and not yet trained.
    data: Dataset
    dev: Dataset | None
    margins: np.ndarray
    recipe: Recipe
    choice: PairChoice
    callback: Callback | None

    def has_evidence(self) -> bool:
        """Whether enough would be held out for a choice to be more than chance."""
        is_divisible = self.dev is not None or self.data.census.useful >= FOLDS
        return is_divisible and self._events(self.dev or self.data) >= MIN_EVENTS

    def choose(
        self, *, may_change_l2: bool, may_add_margin: bool
    ) -> tuple[Tuned, Calibration | None]:
        """Try the margin. Then step the penalty, up or else down, while the score rises."""
        best, folds = self._tried(0.0, self.recipe.l2)

        def improves(margin: float, l2: float) -> bool:
            nonlocal best, folds
            tried, own = self._tried(margin, l2)
            if tried.score > best.score + MIN_GAIN:
                best, folds = tried, own
            return best is tried

        if may_add_margin and self.chain.span_scheme().describes_spans:
            improves(MARGIN, best.l2)
        first = best
        for factor in (PENALTY_STEP, 1 / PENALTY_STEP) if may_change_l2 else ():
            for _ in range(PENALTY_STEPS):
                if not improves(best.margin, float(f"{best.l2 * factor:.3g}")):
                    break
            if best is not first:
                break
        return best, calibration((with_bias(x.chain, best.bias), x.held_out) for x in folds)

    def pilot_calibration(self) -> Calibration | None:
        """A calibration without tuning: a quick model of part of the data judges the rest.

        That takes time, so it is only for enough spans, with no dev data.
        """
        if self.dev is not None or self.recipe.algorithm not in ALGORITHMS:
            return None
        if not self.chain.span_scheme().describes_spans or self._events(self.data) < PILOT_SPANS:
            return None
        pick = partial(_in_runs, lambda runs: runs % PILOT_SHARE > 0)
        [(chain, training, held_out)] = split(self.chain, self.data, self.choice, [pick])
        report(self.callback, "calibrating", 0, 1)
        recipe = self.recipe
        if recipe.max_iterations is None and recipe.algorithm not in ("lbfgs", "owlqn"):
            # The optimum is the same, and GIS would take thousands of silent iterations to it.
            recipe = replace(recipe, algorithm="lbfgs", options=OPTIONS["lbfgs"])
        return calibration([(_trained(chain, training, self.margins, recipe), held_out)])

    def _tried(self, margin: float, l2: float) -> tuple[Tuned, list[Fold]]:
        """The best bias for these settings, with its score, and the folds that they trained."""
        scheme, recipe, folds = self.chain.span_scheme(), replace(self.recipe, l2=l2), []
        has_bias = scheme.describes_spans and OUTSIDE_LABEL in self.chain.labels
        biases = np.array(BIASES if has_bias else [0.0])
        tallies = [Tally((self.dev or self.data).coder.labels, scheme) for _ in biases]
        for done, (chain, training, held_out) in enumerate(self._folds, 1):
            chain = _trained(chain, training, self.margins + margin, recipe)
            folds.append(Fold(replace(chain), training, held_out))  # A copy keeps no scorer.
            for gold, starts, paths in held_out.shards.each(partial(_answers, chain, biases)):
                for tally, path in zip(tallies, paths, strict=False):
                    tally.add(gold, path, starts)
            report(self.callback, f"trying margin {margin:g} and l2 {l2:g}", done, len(self._folds))
        results = [tally.result() for tally in tallies]
        scores = np.array([each.accuracy if each.f1 is None else each.f1 for each in results])
        # Between neighbouring biases the score moves by chance, as single spans come and go.
        kernel = np.exp(-0.5 * np.square((biases[:, None] - biases) / BIAS_SMOOTHING))
        smooth = kernel @ scores / kernel.sum(1)
        near_best = np.flatnonzero(smooth >= smooth.max() - MIN_GAIN)
        chosen = near_best[np.abs(biases[near_best]).argmin()]
        return Tuned(margin, l2, float(biases[chosen]), float(smooth[chosen])), folds

    @cached_property
    def _folds(self) -> list[Fold]:
        if self.dev is not None:
            return [Fold(self.chain, self.data, self.dev)]
        # Of large data, one fold says enough.
        count = min(math.ceil(FOLDS * ENOUGH_EVENTS / max(self._events(self.data), 1)), FOLDS)
        spec = self.chain.features.spec
        is_text = isinstance(spec, ColumnSpec) and spec.schema.is_text
        pick = partial(_drawn, self.recipe.seed) if is_text else _every_fifth_run
        held = (partial(pick, number) for number in range(count))
        return list(split(self.chain, self.data, self.choice, held))

    def _events(self, data: Dataset) -> int:
        """How many things are scored: spans, or else tokens."""
        scheme = self.chain.span_scheme().over(data.coder.labels)
        return data.span_count(scheme) if scheme.describes_spans else int(data.census.labels.sum())


def split(
    chain: Chain, data: Dataset, choice: PairChoice, held: Iterable[Callable[[Shard], np.ndarray]]
) -> Iterator[Fold]:
    """A fold for each of `held`, which picks the sequences of a shard that it leaves out.

    Folds share the data's rows. Their pairs are their own, or those would betray held-out labels.
    """
    whole = chain.weights
    is_edge = np.arange(whole.attributes) >= whole.first_edge
    for pick in held:
        training, held_out = data.viewed(partial(_without, pick)), data.viewed(partial(_only, pick))
        own = training.frequencies(whole.attributes)
        keys = choose_keys(in_states(chain.states, training), is_edge, own, choice, whole.members)
        offsets = np.searchsorted(keys >> 32, np.arange(whole.attributes + 2)).astype(np.int32)
        weights = replace(whole, offsets=offsets, targets=keys.astype(np.int32))
        weights = weights.with_values(np.zeros(len(keys)))
        yield Fold(replace(chain, weights=weights), training, held_out)


def calibration(trials: Iterable[tuple[Chain, Dataset]]) -> Calibration | None:
    """The calibration of the spans that each chain finds in data that it was not trained on."""
    found = [
        judged
        for chain, data in trials
        if chain.span_scheme().describes_spans
        for judged in data.shards.each(partial(_judged_spans, chain, data.coder.labels))
    ]
    return Calibration.fit(*map(np.concatenate, zip(*found, strict=True))) if found else None


def with_bias(chain: Chain, bias: float) -> Chain:
    against = np.array([-bias * (label == OUTSIDE_LABEL) for label in chain.labels], np.float32)
    return replace(chain, weights=replace(chain.weights, bias=against[chain.states.labels]))


def _trained(chain: Chain, data: Dataset, margins: np.ndarray, recipe: Recipe) -> Chain:
    """A fold's model. It gets its context as the final one does, whose confidence it stands for."""
    chain = train(chain, without_context(chain, data), margins, recipe, Watcher(chain))[0]
    return with_context(chain, data, margins, recipe)


def _drawn(seed: int, fold: int, shard: Shard) -> np.ndarray:
    numbers = np.random.default_rng(seed).permutation(useful_sequences(shard))
    return np.array_split(numbers, FOLDS)[fold]


def _every_fifth_run(fold: int, shard: Shard) -> np.ndarray:
    return _in_runs(lambda runs: runs % FOLDS == fold, shard)


def _in_runs(is_chosen: Callable[[np.ndarray], np.ndarray], shard: Shard) -> np.ndarray:
    """The sequences in the chosen ones of the shard's runs."""
    numbers = useful_sequences(shard)
    return numbers[
        is_chosen(np.arange(len(numbers)) * min(RUNS, len(numbers)) // max(len(numbers), 1))
    ]


def _without(pick: Callable[[Shard], np.ndarray], shard: Shard) -> Shard:
    weights = shard.weights.copy()
    weights[pick(shard)] = 0
    return shard._replace(weights=weights)


def _only(pick: Callable[[Shard], np.ndarray], shard: Shard) -> Shard:
    return take(shard, pick(shard))


def _judged_spans(chain: Chain, labels: list[Any], shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each span found, and whether it is right, where the labels tell."""
    scheme, gold = chain.span_scheme().over(labels), np.maximum(shard.gold, -1)
    path, chances = Decoder(chain).answers(FeatureBatch(shard.rows, TokenBatch(None, shard.starts)))
    spans, unknown = scheme.spans(path, shard.starts), np.append(0, (gold < 0).cumsum())
    is_told = unknown[np.minimum(spans.ends + 1, len(gold))] == unknown[spans.starts]
    is_right = spans.found_in(scheme.spans(gold, shard.starts))
    return np.zeros(0) if chances is None else chances[is_told], is_right[is_told]


def _answers(
    chain: Chain, biases: np.ndarray, shard: Shard
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    return shard.gold, shard.starts, list(_paths(chain, shard, biases)) if len(shard.gold) else []


def _paths(chain: Chain, shard: Shard, biases: np.ndarray) -> Iterator[np.ndarray]:
    """The best labels under each bias."""
    if chain.local or not biases.any():  # A MEMM's bias comes before its steps are normalised.
        yield from (with_bias(chain, bias).viterbi(shard.rows, shard.starts) for bias in biases)
        return
    trellises = [trellis for _, trellis in chain.trellises(shard.rows, shard.starts)]
    for bias in biases:
        against = pad(with_bias(chain, bias).weights.bias, 0, chain.weights.columns)
        path = best_paths(replace(each, scores=each.scores + against) for each in trellises)
        yield chain.states.labels[path]
