"""Joint stochastic approximation of λ and ζ (Wang, Ou and Tan, 2015 and 2017).

Chains sample p(l, x) ∝ π⁰_l exp(λ·f(x) − ζ_l). Each iteration then moves λ toward matching the
text's mean of f, and ζ toward making the chains' lengths follow π⁰. At the fixed point λ has
maximum likelihood and ζ_l = ln Z_l − ln Z_1.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import settings
from trfkit._lm.trf.features.tables import pair, run_starts
from trfkit._lm.trf.field import Field
from trfkit._lm.trf.normalizers import exact, methods
from trfkit._lm.trf.normalizers.normalizer import Normalizer, perplexity
from trfkit._lm.trf.run import Run, blocks
from trfkit._lm.trf.sampling.chains import Chains, Request
from trfkit._lm.trf.settings import Recipe
from trfkit._lm.trf.training.journal import Metrics
from trfkit._native import trf as native
from trfkit._optim.stochastic import approximate


def chain_count(threads: int) -> int:
    return min(max(4, threads), settings.SA_SENTENCES)


class JointApproximation:
    """A stage of training, and the noisy problem that it solves."""

    name = "joint SA"

    def __init__(self, run: Run, text: Corpus, valid: Corpus | None, recipe: Recipe) -> None:
        self._run, self._valid, self._recipe = run.child(self.name), valid, recipe
        field, longest = run.field, run.lengths.longest
        text = text.take(np.flatnonzero(text.lengths <= longest))
        self.steps = recipe.iterations if len(text) else 0
        least = max(recipe.least_count, recipe.least_rate * len(text))
        movable = field.tree.declared() & (field.tree.counts >= least)
        self._means, variances = _moments(field, text, movable)
        # A feature that the length determines would only trade places with ζ.
        movable &= (variances > 1e-5 * self._means**2) | (self._means == 0)
        self._scales = np.where(movable, 1 / (variances + settings.DAMPING), 0).astype(np.float32)

        self._gains = recipe.gains
        if recipe.scaled_gain:
            offset = min(
                settings.OFFSET_A_FEATURE * float(self._means.sum()), recipe.gains[0].offset
            )
            self._gains = (
                replace(recipe.gains[0], offset=max(offset, settings.LEAST_OFFSET)),
                recipe.gains[1],
            )

        self._chains = Chains(field, movable, recipe.moves, run.threads)
        self._sampling_shares = run.lengths.sampling_shares()[1:]
        shares = np.bincount(text.lengths, minlength=longest + 1)[1:] / max(len(text), 1)
        self._importance = shares / self._sampling_shares
        zeta = np.arange(-1, longest) * math.log(field.layout.end)
        if field.weights.any():
            zeta = self._normalizer().log_z
        self.state = {
            "zeta": zeta - zeta[1],
            "chains": self._first_chains(),
            "best_weights": field.weights.copy(),
            "best_zeta": zeta - zeta[1],
            "best": np.array([np.inf, 0]),  # A perplexity, and the validations failed since.
        }
        self._iteration, self._tally = 0, np.zeros((2, 4))

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        state, weights, best = self.state, self._run.field.weights, self.state["best"]
        self._iteration = done
        if done == 0 and self._valid is not None and weights.any():
            yield 0, self._validate()
        every = math.ceil(self._recipe.iterations / self._recipe.validations)
        while self._iteration < self.steps and best[1] < settings.PATIENCE:
            last = min(self._iteration + every, self.steps)
            for iteration in approximate(self, self._gains, last, self._iteration):
                self._iteration = iteration
            yield last, self._validate() | self._acceptance()
        if best[1]:
            weights[:], state["zeta"][:] = state["best_weights"], state["best_zeta"]

    def own_log_z(self) -> np.ndarray:
        """ln Z_l as ζ has it, which errs low wherever the chains missed some weight."""
        log_z0, log_z1 = exact.shortest_log_z(self._run)
        return np.append(log_z0, self.state["zeta"][1:] + log_z1)

    def sample(self) -> None:
        chains = self.state["chains"]
        log_prior = np.append(-np.inf, np.log(self._sampling_shares) - self.state["zeta"][1:])
        seeds = self._run.seeds.child(self._iteration).take(len(chains))
        walks = self._chains.walk(
            [
                Request(
                    chain, log_prior, (settings.SA_SENTENCES + number) // len(chains), seeds[number]
                )
                for number, chain in enumerate(chains)
            ]
        )
        chains[:] = [walk.chain for walk in walks]
        self._sampled = (
            np.concatenate([walk.lengths for walk in walks]),
            np.concatenate([walk.features for walk in walks]),
            np.concatenate([self._importance[walk.lengths - 1][walk.owners] for walk in walks]),
        )
        self._tally += np.sum([walk.tally.reshape(2, 4) for walk in walks], axis=0)

    def ascend(self, *gains: float) -> None:
        (gain, zeta_gain), (lengths, features, importance) = gains, self._sampled
        weights, zeta = self._run.field.weights, self.state["zeta"]
        native.pull(weights, self._scales, self._means, gain, self._recipe.penalty)
        steps = self._scales[features] * importance * (gain / len(lengths))
        np.subtract.at(weights, features, steps.astype(np.float32))
        shares = np.bincount(lengths, minlength=len(zeta))[1:] / len(lengths)
        zeta[1:] += np.minimum(
            zeta_gain * shares / self._sampling_shares, settings.LARGEST_ZETA_STEP
        )
        zeta -= zeta[1]

    def _normalizer(self) -> Normalizer:
        """Always from the same random numbers, so that validations differ only by the weights."""
        return methods.by_cheapest(self._run, self._recipe.particles)

    def _validate(self) -> Metrics:
        if self._valid is None:
            return {}
        state, best = self.state, self.state["best"]
        own = Normalizer("zeta", None, self.own_log_z(), np.zeros(0))
        independent = self._normalizer()
        measured, by_zeta = (
            perplexity(self._run, normalizer, self._valid) for normalizer in (independent, own)
        )
        # Without a local start to guide them, a few particles can miss more than the chains do.
        unguided = self._run.field.proposal is None and independent.method != "exact"
        judged = max(measured, by_zeta) if unguided else measured
        if judged < best[0]:
            best[:] = judged, 0
            state["best_weights"][:], state["best_zeta"][:] = self._run.field.weights, state["zeta"]
        else:
            best[1] = 0 if judged <= best[0] * (1 + self._recipe.tolerance) else best[1] + 1
        return {"valid_perplexity": measured, "valid_perplexity_by_zeta": by_zeta}

    def _acceptance(self) -> Metrics:
        """Of each kind of move, since this was last asked."""
        (accepted, tried), self._tally = self._tally.tolist(), np.zeros((2, 4))
        rates = zip(("jumps", "classes", "words", "regrowths"), accepted, tried, strict=True)
        return {f"{name}_accepted": part / whole for name, part, whole in rates if whole}

    def _first_chains(self) -> np.ndarray:
        """Draws from the field, at lengths drawn from π⁰."""
        field, longest = self._run.field, self._run.lengths.longest
        seeds, count = self._run.seeds.child("start"), chain_count(self._run.threads)
        chains = np.full((count, longest + 2), field.layout.end, np.int32)
        lengths = 1 + seeds.generator().choice(longest, count, p=self._sampling_shares)
        for chain, length, seed in zip(chains, lengths, seeds.take(count), strict=True):
            chain[1 : length + 1] = field.native.grow(16, length, seed)[1][length]
        return chains


def _moments(field: Field, text: Corpus, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each wanted feature's mean over the sentences, and σ, its variance within lengths."""
    places = np.cumsum(wanted, dtype=np.int32) - 1
    sums, squares = np.zeros((2, np.count_nonzero(wanted)))
    lengths = text.lengths
    for length in np.unique(lengths):
        alike, seen = text.take(np.flatnonzero(lengths == length)), []
        for block in blocks(alike):
            features, sentences = field.features(block)
            chosen = wanted[features]
            pairs, counts = _runs(pair(places[features[chosen]], sentences[chosen]))
            np.add.at(squares, pairs >> 32, counts**2)
            seen.append(places[features[chosen]])
        features, counts = _runs(np.concatenate(seen))
        sums[features] += counts
        squares[features] -= counts**2 / len(alike)
    moments = np.zeros((2, len(field.tree)), np.float32)
    moments[:, wanted] = np.stack([sums, squares]) / max(len(text), 1)
    return moments[0], moments[1]


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values.sort()
    firsts = run_starts(values)
    return values[firsts], np.diff(firsts, append=len(values)).astype(np.float64)
