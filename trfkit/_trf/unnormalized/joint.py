"""Joint stochastic approximation of all of λ, and of ζ (Wang, Ou and Tan, 2015 and 2017).

Chains sample p(l, x) ∝ π⁰_l exp(λ·f(x) − ζ_l). Each iteration then moves λ toward matching the
text's mean of f, and ζ toward making the chains' lengths follow π⁰. At the fixed point λ has
maximum likelihood and ζ_l = ln Z_l − ln Z_1.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._optim.stochastic import approximate
from trfkit._trf import settings
from trfkit._trf.field import Field, Metrics, Run, blocks
from trfkit._trf.lengths import Normalizer
from trfkit._trf.sentence_potentials import LearntFeatures
from trfkit._trf.settings import JointRecipe
from trfkit._trf.tree import GROUPS, WORDS, FeatureTree, pair, run_starts
from trfkit._trf.unnormalized.normalizers import by_cheapest, perplexity, shortest_log_z
from trfkit._trf.unnormalized.sampling import SentenceChains, grow

_ACCEPTED = "jumps", "classes", "words", "splices", "repeats"  # For each of `settings.Moves`.
_FIRST_SETS, _FIRST_PARTICLES = 4, 16


class JointApproximation:
    """A stage of training, and the noisy problem that it solves.

    A recipe that averages has three phases: λ moves, then it moves and is averaged, and then it
    stays at its average while ζ settles there.
    """

    name = "joint SA"

    def __init__(
        self, run: Run, text: ShardedText, valid: Corpus | None, recipe: JointRecipe
    ) -> None:
        self._run, self._valid, self._recipe = run.child(self.name), valid, recipe
        field, longest = run.field, run.lengths.longest
        counts = np.pad(text.length_counts, (0, longest))[: longest + 1]
        sample = text.sample(settings.SAMPLE_TOKENS, self._run.seeds.child("sample").generator())
        self.steps = recipe.iterations if counts.any() else 0
        self._last_moving = self.steps - int(recipe.settling * self.steps)
        self._first_averaged = self._last_moving - int(recipe.averaged * self.steps) + 1

        self._sampling_shares = run.lengths.sampling_shares()[1:]
        shares = counts / max(counts.sum(), 1)
        self._importances = shares[1:] / self._sampling_shares
        self._sparse = sparse = SparseLearner(run, text, recipe)
        self._gains, self._learners = recipe.gains, list[LearntFeatures | SentenceLearner]()
        if offset := recipe.offset_per_feature * sparse.features_per_sentence:
            offset = max(min(offset, recipe.gains[0].offset), settings.MIN_OFFSET)
            self._gains = replace(recipe.gains[0], offset=offset), recipe.gains[1]
        if field.sentence_potentials and counts.any():
            learning = 0
            if any(each.learnt for each in field.sentence_potentials):
                learning = int(settings.LEARNING_SHARE * (self._first_averaged - 1))
                self._learners.append(LearntFeatures(run, sample, learning))
            self._learners.append(SentenceLearner(run, text, learning + 1))
        self._weights, self._averages = dict(sparse.weights), dict(sparse.averages)
        for learner in self._learners:
            self._weights |= learner.weights
            self._averages |= learner.averages

        self._chains = SentenceChains(field, sparse.movable, recipe.moves, sample, run.threads)
        zeta = np.arange(-1, longest) * math.log(field.layout.end)
        if field.weights.any():
            zeta = self._normalizer().log_z
        count = max(recipe.chains, int(recipe.chains_per_sentence * len(text)))
        self.state = {
            "zeta": zeta - zeta[1],
            "chains": self._first_chains(count),
            "best_zeta": zeta - zeta[1],
            "best": np.array([np.inf, 0]),  # A perplexity, and the validations failed since.
            **{f"best_{name}": weights.copy() for name, weights in self._weights.items()},
            **{f"average_{name}": average for name, average in self._averages.items()},
            **{name: array for each in self._learners for name, array in each.state.items()},
        }
        self._iteration, self._tally = 0, np.zeros((2, len(_ACCEPTED)))

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        state, best = self.state, self.state["best"]
        self._iteration = done
        if done == 0 and self._valid is not None and self._run.field.weights.any():
            yield 0, self._validate()
        every = math.ceil(self._recipe.iterations / self._recipe.validations)
        while self._iteration < self.steps and best[1] < settings.PATIENCE:
            last = min(self._iteration + every, self.steps)
            for iteration in approximate(self, self._gains, last, self._iteration):
                self._iteration = iteration
            yield last, self._validate() | self._acceptance()
        if best[1]:
            for name, array in (self._weights | {"zeta": state["zeta"]}).items():
                array[:] = state[f"best_{name}"]

    def own_log_z(self) -> np.ndarray:
        """ln Z_l as ζ has it, which errs low wherever the chains missed some weight."""
        log_z0, log_z1 = shortest_log_z(self._run)
        return np.append(log_z0, self.state["zeta"][1:] + log_z1)

    def sample(self) -> None:
        chains, seeds = self.state["chains"], self._run.seeds.child(self._iteration)
        log_prior = np.append(-np.inf, np.log(self._sampling_shares) - self.state["zeta"][1:])
        walk = self._chains.walk(chains, log_prior, self._recipe.rounds, seeds)
        chains[:], self._samples = walk.samples[-1], np.concatenate(walk.samples)
        self._tally += walk.tally

    def ascend(self, *gains: float) -> None:
        (gain, zeta_gain), step, zeta = gains, self._iteration + 1, self.state["zeta"]
        lengths = np.count_nonzero(self._samples != self._run.field.layout.end, axis=1)
        if step <= self._last_moving:
            importances = self._importances[lengths - 1] / len(lengths)
            averaged = max(step - self._first_averaged + 1, 0)
            self._sparse.ascend(self._samples, importances, gain, step, averaged)
            for learner in self._learners:
                drawn = self._run.field.layout.sentences(self._samples)
                learner.ascend(drawn, importances, gain, step, averaged)
            if step == self._last_moving and averaged >= settings.MIN_AVERAGED:
                for name, average in self._averages.items():
                    self._weights[name][:] = average
        else:
            zeta_gain = settings.SETTLING_GAIN(step - self._last_moving)
        shares = np.bincount(lengths, minlength=len(zeta))[1:] / len(lengths)
        moves = zeta_gain * shares / self._sampling_shares
        zeta[1:] += np.minimum(moves, settings.MAX_ZETA_STEP)
        zeta -= zeta[1]

    def _normalizer(self) -> Normalizer:
        """An estimate from fixed random numbers, so that validations differ only by the weights."""
        return by_cheapest(self._run, self._recipe.particles)

    def _validate(self) -> Metrics:
        if self._valid is None:
            return {}
        state, best = self.state, self.state["best"]
        independent = self._normalizer()
        own = Normalizer("zeta", None, self.own_log_z(), np.zeros(0))
        by_zeta, judged = (perplexity(self._run, each, self._valid) for each in (own, independent))
        metrics = {"valid_perplexity": judged, "valid_perplexity_by_zeta": by_zeta}
        if independent.method != "exact":  # A few particles can miss more than the chains do.
            judged = max(judged, by_zeta)
        if judged < best[0]:
            best[:] = judged, 0
            for name, array in (self._weights | {"zeta": state["zeta"]}).items():
                state[f"best_{name}"][:] = array
        else:
            best[1] = 0 if judged <= best[0] * (1 + self._recipe.tolerance) else best[1] + 1
        return metrics

    def _acceptance(self) -> Metrics:
        """The share of each kind of move that was accepted, since this was last asked."""
        (accepted, tried), self._tally = self._tally.tolist(), np.zeros_like(self._tally)
        rates = zip(_ACCEPTED, accepted, tried, strict=True)
        return {f"{name}_accepted": part / whole for name, part, whole in rates if whole}

    def _first_chains(self, count: int) -> np.ndarray:
        """Draws from the field, at lengths drawn from π⁰."""
        field, longest = self._run.field, self._run.lengths.longest
        seeds = self._run.seeds.child("start")
        picks = [
            grow(field, _FIRST_PARTICLES, longest, seed).picks for seed in seeds.take(_FIRST_SETS)
        ]
        chains = np.full((count, longest + 2), field.layout.end, np.int32)
        lengths = 1 + seeds.generator().choice(longest, count, p=self._sampling_shares)
        for number, length in enumerate(lengths):
            chains[number, 1 : length + 1] = picks[number % len(picks)][length, :length]
        return chains


class SparseLearner:
    """The step for the sparse features' weights. See src_c/trf/training/joint.h."""

    def __init__(self, run: Run, text: ShardedText, recipe: JointRecipe) -> None:
        self._run, field, tree = run, run.field, run.field.tree
        length_counts = text.length_counts[: run.lengths.longest + 1]
        sentences = max(int(length_counts.sum()), 1)
        self.movable = tree.declared()
        means, variances = _moments(field, text, length_counts, self.movable)
        # A feature that the length determines would only trade places with ζ.
        self.movable &= (variances > 1e-5 * means**2) | (means == 0)
        self.features_per_sentence = float(means.sum())
        penalties = np.float32(recipe.penalty) + _precisions(tree, recipe) / sentences
        damping = penalties if recipe.precision else settings.DAMPING
        self._scales = np.divide(
            1, variances + damping, out=np.zeros_like(means), where=self.movable
        )
        self._pulls, self._decays = self._scales * means, self._scales * penalties
        self._slices = math.ceil(len(tree) / settings.SLICE_FEATURES)
        self.weights = {"weights": field.weights}
        self.averages = {"weights": field.weights.copy()} if recipe.averaged else {}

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
        self, corpus: Corpus, importances: np.ndarray, gain: float, step: int, averaged: int
    ) -> None:
        if step < self._first:
            return
        means, penalties, scales = self._moments
        # Measured from the text's mean at its own length, a sample does not pass on ζ's errors.
        slope = importances @ (means[corpus.lengths] - self._features(corpus))
        slope -= penalties * np.concatenate(list(self.weights.values()))
        move = scales @ slope
        # Far from the text, the samples may vary much more than it does.
        move /= max(1, math.sqrt(max(move @ slope, 0)) / settings.MAX_SENTENCE_STEP)
        bounds = np.cumsum([len(weights) for weights in self.weights.values()])
        moves = np.split(settings.SENTENCE_GAIN(step - self._first) * move, bounds[:-1])
        for (name, weights), part in zip(self.weights.items(), moves, strict=True):
            weights += part
            if averaged:
                self.averages[name] += (weights - self.averages[name]) / averaged


def _precisions(tree: FeatureTree, recipe: JointRecipe) -> np.ndarray:
    """The precision of each weight's Gaussian prior."""
    precisions = np.zeros(len(tree), np.float32)
    for number, shape in enumerate(tree.layout.templates.shapes):
        for level in (GROUPS, WORDS):
            precisions[tree.span(number, level)] = recipe.precision * shape.penalty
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
