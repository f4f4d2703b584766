"""Joint stochastic approximation (SA) of the tilt, t(x) = min(λ·f(x) − ζ_l, cap).

It climbs the mean of t over the held-out text, less the mean of exp t over draws from q. At the
top, each feature is as common in the model's sentences as in the text's, so is each length, and Z
is near 1. The text is held out because q has learnt its training text by heart.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import EndlessSentenceError
from trfkit._lm.shards import ShardedText
from trfkit._native.trf import trim_heap
from trfkit._trf import settings
from trfkit._trf.field import Field, Run, sentence_sums
from trfkit._trf.potentials import Tilt
from trfkit._trf.reference import Reference
from trfkit._trf.sentence_potentials import CommonLines, LearntFeatures
from trfkit._trf.tilted import cap_for, draw_count, map_draws

# ζ is a broken line through these lengths, and level after the last. Each short length also has a
# weight of its own, since commands and logs favour a few exact lengths.
_KNOTS, _SHORT = (0, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256), 24
_LENGTHS = np.arange(_KNOTS[-1] + 1)
_BASIS = np.column_stack(
    [np.interp(_LENGTHS, _KNOTS, row) for row in np.eye(len(_KNOTS))]
    + [length == _LENGTHS for length in range(1, _SHORT + 1)]
)


def fit_tilt(
    run: Run, reference: Reference, text: ShardedText, halves: Sequence[Corpus], iterations: int
) -> tuple[Tilt, float]:
    """Set the sentence potentials' weights. Returns ζ and the cap, and the gain in ln p.

    Each half of the held-out text judges what was fitted to the other. That gives the gain, and
    says how far the weights may move: not at all, where the potentials do not help.
    """
    field, draws = run.field, draw_count(run)
    potentials = field.sentence_potentials
    cap = cap_for(draws)
    zeta = np.linalg.lstsq(_BASIS, field.tilt.zeta.take(_LENGTHS, mode="clip"), rcond=None)[0]
    start = np.concatenate([*(each.weights for each in potentials), zeta])
    if not cap:  # Lines so long that too few can be drawn, and a tilt is little for each word.
        return field.untilted().tilt, 0.0
    if not (iterations and any(halves)):
        return _adopt(field, start, cap), 0.0
    count = min(draws, settings.POOL_CELLS // len(start))
    try:
        batches = list(map_draws(run.child("pool"), reference, count, lambda drawn: drawn))
    except EndlessSentenceError:
        return field.untilted().tilt, 0.0
    if any(each.learnt for each in potentials):
        _learn_features(run, text, Corpus.concatenate(batches), iterations, cap)
    pool = np.concatenate([_features(field, batch) for batch in batches])
    first, second = (_features(field, half) for half in halves)
    longest = max(text.longest, *(half.lengths.max(initial=0) for half in halves))
    is_longer = np.concatenate([batch.lengths for batch in batches]) > longest
    is_longer &= longest < _KNOTS[-1] and not is_longer.all()
    pool, longer = pool[~is_longer], pool[is_longer]  # The text says nothing of longer lines.
    trim_heap()  # The threads below cannot use what the pool's copies left.
    solve = partial(_joint_sa, pool, start, cap, iterations)

    def gain(weights: np.ndarray, held: np.ndarray) -> float:
        tilts, drawn = (np.minimum(x @ weights.astype(np.float32), cap) for x in (held, pool))
        return tilts.sum() - len(held) * np.log(np.exp(drawn, dtype=np.float64).mean())

    texts = first, second, np.concatenate([first, second])
    *moves, move = parallel.stream(solve, texts, run.threads)
    folds, shares = list(zip(moves, (second, first), strict=True)), np.linspace(0, 1, 11)
    gains = [sum(gain(start + share * each, held) for each, held in folds) for share in shares]
    move *= shares[np.argmax(gains)]
    tilt = _adopt(field, start + move, cap)
    # Longer lines keep about q's share, so that scores take no step at the longest length.
    weights, prior = np.exp(np.minimum(longer @ (start + move), cap)), 0.01 * count
    tilt.zeta[longest + 1 :] += math.log((weights.sum() + prior) / (len(longer) + prior))
    return tilt, float(max(gains))


def match_common_lines(reference: Reference, text: ShardedText) -> None:
    """Raise each common line to its share of the whole text, which held-out lines only hint at.

    None is lowered: a line with an unknown word is commoner in new text than in this one.
    """
    field = reference.field
    for potential in field.sentence_potentials:
        if isinstance(potential, CommonLines) and potential.weights.any():
            lines, shares = potential.found_in(text)
            tilts = replace(field.tilt, cap=math.inf).scores(field.potentials, lines)
            lacking = np.log(shares) - sentence_sums(reference.word_scores(lines), lines) - tilts
            steps = np.linalg.lstsq(potential.features(lines), lacking, rcond=None)[0]
            potential.weights[:] += np.maximum(steps, 0)


def _features(field: Field, corpus: Corpus) -> np.ndarray:
    """[sentences, weights], such that the tilt before its cap is this times λ and ζ's weights."""
    columns = [each.features(corpus) for each in field.sentence_potentials]
    lengths = -_BASIS[np.minimum(corpus.lengths, _KNOTS[-1])]
    return np.concatenate([*columns, lengths], axis=1, dtype=np.float32)


def _joint_sa(
    pool: np.ndarray, start: np.ndarray, cap: float, iterations: int, held: np.ndarray
) -> np.ndarray:
    """How far λ and ζ move from `start`, given the features of draws and of held-out sentences.

    Each iteration takes the next batch of draws. The features are few and go together, so the step
    is Newton's, under one curvature for all iterations. The later half of the steps is averaged.
    """
    move, average, size = np.zeros_like(start), np.zeros_like(start), settings.SA_BATCH
    if not len(held):
        return move
    samples = (each.astype(np.float64) for each in (held, pool[: 8 * size]))
    curvature = sum(each.T @ each / len(each) for each in samples) / 2
    # The prior follows a feature's size, so that a user's units do not matter.
    units = np.maximum(np.abs(held).max(axis=0), np.abs(pool[: 8 * size]).max(axis=0))
    penalties = settings.TILT_PRECISION * np.where(units > 1e-9, np.minimum(units, 1), 1) ** 2
    penalties = penalties / len(held) + 1e-6 * np.diag(curvature)
    inverse = np.linalg.inv(curvature + np.diag(penalties))
    batches = np.array_split(pool, math.ceil(len(pool) / size))
    for step in range(1, iterations + 1):
        weights, drawn = (start + move).astype(np.float32), batches[step % len(batches)]
        tilts = drawn @ weights
        importances = np.exp(np.minimum(tilts, cap)) * (tilts < cap)  # The cap has no slope.
        slope = (held @ weights < cap).astype(np.float32) @ held / len(held)
        slope = slope - importances @ drawn / len(drawn) - penalties * move
        newton = inverse @ slope
        move += settings.TILT_GAIN(step) * newton / max(1, math.sqrt(abs(newton @ slope)))
        average += (move - average) / max(step - iterations // 2, 1)
    return average


def _learn_features(run: Run, text: ShardedText, pool: Corpus, steps: int, cap: float) -> None:
    """Fit the arrays inside potentials such as `network`, which need the whole training text."""
    rng = run.seeds.child("minibatches").generator()
    learner = LearntFeatures(run, text.sample(settings.SAMPLE_TOKENS, rng), steps)
    field = replace(run.field, tilt=Tilt(run.field.tilt.zeta))
    for step in range(1, steps + 1):
        drawn = pool.take(rng.integers(len(pool), size=settings.ADAM_BATCH))
        tilts = field.sentence_terms(drawn)
        importances = np.exp(np.minimum(tilts - np.median(tilts), cap))
        learner.ascend(drawn, importances / importances.sum(), 0, step, 0)


def _adopt(field: Field, weights: np.ndarray, cap: float) -> Tilt:
    for each in field.sentence_potentials:
        each.weights[:], weights = np.split(weights, [len(each.weights)])
    return Tilt(_BASIS @ weights, cap)
