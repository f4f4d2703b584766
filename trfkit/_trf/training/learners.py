"""The steps of joint SA for λ: for the sparse features, and for sentence potentials.

Each follows the gradient of the likelihood: the text's mean of some features less the samples'.
"""

import math
from functools import cached_property
from typing import Protocol

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.features.tables import GROUPS, WORDS, pair, run_starts
from trfkit._trf.features.tree import Tree
from trfkit._trf.field import Field
from trfkit._trf.run import Run, blocks
from trfkit._trf.settings import Recipe
from trfkit._trf.training.local import penalty


class Learner(Protocol):
    weights: dict[str, np.ndarray]  # What it moves, by their names in a file.
    averages: dict[str, np.ndarray]
    state: dict[str, np.ndarray]  # Whatever else a checkpoint must keep.

    def ascend(
        self, samples: np.ndarray, importances: np.ndarray, gain: float, step: int, averaged: int
    ) -> None:
        """Take step number `step`. The averages are over the last `averaged` steps, if any."""


class SparseLearner:
    """See src_c/trf/training/joint.h."""

    def __init__(self, run: Run, text: ShardedText, recipe: Recipe) -> None:
        self._run, field, tree = run, run.field, run.field.tree
        length_counts = text.length_counts[: run.lengths.longest + 1]
        sentences = max(int(length_counts.sum()), 1)
        least = max(recipe.least_count, recipe.least_rate * sentences)
        self.movable = tree.declared() & (tree.counts >= least)
        means, variances = _moments(field, text, length_counts, self.movable)
        # A feature that the length determines would only trade places with ζ.
        self.movable &= (variances > 1e-5 * means**2) | (means == 0)
        self.features_a_sentence = float(means.sum())
        penalties = np.float32(recipe.penalty) + _precisions(tree, recipe) / sentences
        damping = penalties if recipe.precision else settings.DAMPING
        self._scales = np.divide(
            1, variances + damping, out=np.zeros_like(means), where=self.movable
        )
        self._pulls, self._decays = self._scales * means, self._scales * penalties
        self._slices = math.ceil(len(tree) / settings.SLICE_FEATURES)
        self.weights = {"weights": field.weights}
        self.averages = {"weights": field.weights.copy()} if recipe.averaged else {}
        self.state: dict[str, np.ndarray] = {}

    def ascend(
        self, samples: np.ndarray, importances: np.ndarray, gain: float, step: int, averaged: int
    ) -> None:
        self._run.field.native.ascend(
            samples,
            importances,
            gain=gain,
            scales=self._scales,
            pulls=self._pulls,
            decays=self._decays,
            slice=step % self._slices,
            slices=self._slices,
            averages=self.averages["weights"] if averaged else None,
            share=1 / max(math.ceil(averaged / self._slices), 1),
            threads=self._run.threads,
        )


class LearntFeatures:
    """Adam on the arrays inside sentence potentials, against the training text."""

    def __init__(self, run: Run, text: Corpus, steps: int) -> None:
        self._run, self._steps = run.child("learnt features"), steps
        self._text = text.take(np.flatnonzero(text.lengths <= run.lengths.longest))
        self._text = self._text.take(np.argsort(self._text.lengths, kind="stable"))
        self._starts = np.searchsorted(self._text.lengths, np.arange(run.lengths.longest + 2))
        self._potentials = [each for each in run.field.sentence_potentials if each.learnt]
        self.weights = {p.prefix + n: p.arrays[n] for p in self._potentials for n in p.learnt}
        self.averages: dict[str, np.ndarray] = {}
        self.state = {
            f"moments_{name}": np.zeros((2, *array.shape), np.float32)
            for name, array in self.weights.items()
        }

    def ascend(
        self, samples: np.ndarray, importances: np.ndarray, gain: float, step: int, averaged: int
    ) -> None:
        if step > self._steps:
            return
        drawn = self._run.field.layout.sentences(samples)
        # Each sample meets a sentence of its own length, so that ζ's errors cancel.
        firsts, counts = self._starts[drawn.lengths], np.diff(self._starts)[drawn.lengths]
        places = self._run.seeds.child(step).generator().random(len(drawn)) * counts
        real = self._text.take(np.minimum(firsts + places.astype(int), len(self._text) - 1))
        importances = importances * (counts > 0)
        both, signed = Corpus.concatenate([real, drawn]), np.append(importances, -importances)
        rate = settings.ADAM_RATE * (1 - (step - 1) / self._steps)
        memories = np.array(settings.ADAM_MEMORIES)
        for potential in self._potentials:
            potential.weights[:] = 1
            for name, slope in potential.gradient(both, signed).items():
                array, moments = (
                    potential.arrays[name],
                    self.state[f"moments_{potential.prefix}{name}"],
                )
                for moment, value, memory in zip(moments, (slope, slope**2), memories, strict=True):
                    moment += (1 - memory) * (value - moment)
                mean, square = (moments.T / (1 - memories**step)).T
                array += rate * (mean / (np.sqrt(square) + 1e-8) - settings.WEIGHT_DECAY * array)


class SentenceLearner:
    """The weights of sentence potentials, from step `first` on.

    Their features are few and go together, so the step is Newton's, by the text's covariance.
    """

    def __init__(self, run: Run, text: ShardedText, first: int) -> None:
        self._run, self._field, self._text, self._first = run, run.field, text, first
        self.weights = {
            each.prefix + "weights": each.weights for each in run.field.sentence_potentials
        }
        self.averages = {name: weights.copy() for name, weights in self.weights.items()}
        self.state: dict[str, np.ndarray] = {}

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The text's means at each length, the penalties, and the inverse of the curvature."""
        rng, sizes = self._run.seeds.child("moments").generator(), self._run.lengths.longest + 1
        text = self._text.sample(settings.SAMPLE_TOKENS, rng)
        text = text.take(np.flatnonzero(text.lengths < sizes))
        features = np.concatenate([self._features(block) for block in blocks(text)])
        means = np.zeros((sizes, features.shape[1]))
        np.add.at(means, text.lengths, features)
        means /= np.maximum(np.bincount(text.lengths, minlength=sizes), 1)[:, None]
        features -= means[text.lengths]
        covariance = features.T @ features / len(text)
        # The prior follows a feature's size, so that a user's units do not matter.
        units = np.abs(features).max(axis=0)
        squares = np.where(units > 1e-9, np.minimum(units, 1), 1) ** 2 + np.diag(covariance)
        penalties = settings.SENTENCE_PRECISION * squares / len(text)
        return means, penalties, np.linalg.inv(covariance + np.diag(penalties))

    def _features(self, corpus: Corpus) -> np.ndarray:
        columns = [each.features(corpus) for each in self._field.sentence_potentials]
        return np.concatenate(columns, axis=1, dtype=np.float64)

    def ascend(
        self, samples: np.ndarray, importances: np.ndarray, gain: float, step: int, averaged: int
    ) -> None:
        if step < self._first:
            return
        corpus, (means, penalties, scales) = self._field.layout.sentences(samples), self._moments
        # Measured from the text's mean at its own length, a sample does not pass on ζ's errors.
        slope = importances @ (means[corpus.lengths] - self._features(corpus))
        slope -= penalties * np.concatenate(list(self.weights.values()))
        move = scales @ slope
        # Far from the text, the samples may vary much more than it does.
        move /= max(1, math.sqrt(max(move @ slope, 0)) / settings.LARGEST_SENTENCE_STEP)
        bounds = np.cumsum([len(weights) for weights in self.weights.values()])
        moves = np.split(settings.SENTENCE_GAIN(step - self._first) * move, bounds[:-1])
        for (name, weights), part in zip(self.weights.items(), moves, strict=True):
            weights += part
            if averaged:
                self.averages[name] += (weights - self.averages[name]) / averaged


def _precisions(tree: Tree, recipe: Recipe) -> np.ndarray:
    """Of each weight's Gaussian prior."""
    precisions = np.zeros(len(tree), np.float32)
    for number, shape in enumerate(tree.layout.templates.shapes):
        for level in (GROUPS, WORDS):
            precisions[tree.span(number, level)] = recipe.precision * penalty(shape)
    return precisions


def _moments(
    field: Field, text: ShardedText, length_counts: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each wanted feature's mean at these lengths, and σ, its variance within lengths."""
    places = np.cumsum(wanted, dtype=np.int32) - 1
    sums, squares, totals = np.zeros((3, np.count_nonzero(wanted)))
    for length in np.flatnonzero(length_counts):
        seen = [np.zeros(0, np.int64)]
        for shard in text:
            for block in blocks(shard.take(np.flatnonzero(shard.lengths == length))):
                features, sentences = field.features(block)
                chosen = wanted[features]
                pairs, counts = _runs(pair(places[features[chosen]], sentences[chosen]))
                features = (pairs >> 32)[run_starts(pairs >> 32)]
                seen.append(features[totals[features] == 0])
                np.add.at(squares, pairs >> 32, counts**2)
                np.add.at(totals, pairs >> 32, counts)
        features = np.concatenate(seen)
        sums[features] += totals[features]
        squares[features] -= totals[features] ** 2 / length_counts[length]
        totals[features] = 0
    moments = np.zeros((2, len(field.tree)), np.float32)
    moments[:, wanted] = np.stack([sums, squares]) / max(length_counts.sum(), 1)
    return moments[0], moments[1]


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values.sort()
    firsts = run_starts(values)
    return values[firsts], np.diff(firsts, append=len(values)).astype(np.float64)
