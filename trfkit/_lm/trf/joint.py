"""Joint stochastic approximation of λ and ζ (Wang, Ou and Tan, 2015 and 2017).

Chains sample p(l, x) ∝ π⁰_l exp(λ·f(x) − ζ_l). Each iteration then moves λ toward matching the
text's mean of f, and ζ toward making the chains' lengths follow π⁰. At the fixed point λ has
maximum likelihood and ζ_l = ln Z_l − ln Z_1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import normalize
from trfkit._lm.trf.chains import Chains, Request
from trfkit._lm.trf.field import GROUPS, WORDS, Field
from trfkit._lm.trf.stages import Metrics, Run, blocks
from trfkit._lm.trf.tables import pair, run_starts
from trfkit._native import trf as native
from trfkit._optim.stochastic import Gain, approximate

_SENTENCES = 100  # K
_DAMPING = 4e-5  # μ, added to each variance.
_LARGEST_ZETA_STEP = 1.0
_PATIENCE = 3
_OFFSET_A_FEATURE = 6


@dataclass(frozen=True)
class Recipe:
    iterations: int
    validations: int
    particles: int  # For each validation.
    # How often, for each sample: the local jump, the sweep, the plain sweep and regrowth.
    moves: tuple[float, float, float, float]
    gains: tuple[Gain, Gain]  # Of λ and of ζ.
    scaled_gain: bool  # Whether λ's may rise where a sentence holds few features.
    penalty: float
    # Rarer features keep their weights, since one sample would move them too far.
    least_count: int
    least_rate: float  # A count for each sentence.
    tolerance: float  # How much worse than at its best the held-out perplexity may end.


PUBLISHED = Recipe(
    iterations=20_000,
    validations=20,
    particles=500,
    moves=(1, 1, 0, 0),
    gains=(Gain(1, 3000, 0, 2000), Gain(1, 0, 0.6, 2000)),
    scaled_gain=True,
    penalty=_DAMPING,
    least_count=0,
    least_rate=0,
    tolerance=0.01,
)
AFTER_LOCAL_START = Recipe(
    iterations=400,
    validations=4,
    particles=4000,
    moves=(0.25, 0.1, 0, 1),
    gains=(Gain(1, 10_000), Gain(1, 500, 1)),
    scaled_gain=False,
    penalty=0,
    least_count=20,
    least_rate=5e-4,
    tolerance=0,
)


def chain_count(threads: int) -> int:
    return min(max(4, threads), _SENTENCES)


class JointApproximation:
    """A stage of training, and the noisy problem that it solves."""

    name = "joint SA"

    def __init__(self, run: Run, text: Corpus, valid: Corpus | None, recipe: Recipe) -> None:
        self._run, self._valid, self._recipe = run / self.name, valid, recipe
        field, longest = run.field, run.lengths.longest
        text = text.take(np.flatnonzero(text.lengths <= longest))
        self.steps = recipe.iterations if len(text) else 0
        least = max(recipe.least_count, recipe.least_rate * len(text))
        movable = _declared(field) & (field.counts >= least)
        self._means, variances = _moments(field, text, movable)
        # A feature that the length determines would only trade places with ζ.
        movable &= (variances > 1e-5 * self._means**2) | (self._means == 0)
        self._scales = np.where(movable, 1 / (variances + _DAMPING), 0).astype(np.float32)

        self._gains = recipe.gains
        if recipe.scaled_gain:
            # The features of one sentence push together, so a stable gain is inverse to their
            # number. The published gain suits about 500, and would crawl with a few letters'.
            offset = min(_OFFSET_A_FEATURE * float(self._means.sum()), recipe.gains[0].offset)
            self._gains = replace(recipe.gains[0], offset=max(offset, 100)), recipe.gains[1]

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
        while self._iteration < self.steps and best[1] < _PATIENCE:
            last = min(self._iteration + every, self.steps)
            for iteration in approximate(self, self._gains, last, self._iteration):
                self._iteration = iteration
            yield last, self._validate() | self._acceptance()
        if best[1]:
            weights[:], state["zeta"][:] = state["best_weights"], state["best_zeta"]

    def own_log_z(self) -> np.ndarray:
        """ln Z_l as ζ has it, which errs low wherever the chains missed some weight."""
        log_z = self.state["zeta"] + normalize.exact_log_z1(self._run.field)
        log_z[0] = normalize.exact_log_z0(self._run.field)
        return log_z

    def sample(self) -> None:
        chains = self.state["chains"]
        log_prior = np.append(-np.inf, np.log(self._sampling_shares) - self.state["zeta"][1:])
        seeds = (self._run.dice / self._iteration).seeds(len(chains))
        walks = self._chains.walk(
            [
                Request(chain, log_prior, (_SENTENCES + number) // len(chains), seeds[number])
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
        zeta[1:] += np.minimum(zeta_gain * shares / self._sampling_shares, _LARGEST_ZETA_STEP)
        zeta -= zeta[1]

    def _normalizer(self) -> normalize.Normalizer:
        """Always from the same random numbers, so that validations differ only by the weights."""
        return normalize.by_cheapest(self._run, self._recipe.particles)

    def _validate(self) -> Metrics:
        if self._valid is None:
            return {}
        state, best = self.state, self.state["best"]
        own = normalize.Normalizer("zeta", None, self.own_log_z(), np.zeros(0))
        independent = self._normalizer()
        perplexity, by_zeta = (
            normalize.perplexity(self._run, normalizer, self._valid)
            for normalizer in (independent, own)
        )
        # Without a local start to guide them, a few particles can miss more than the chains do.
        unguided = self._run.field.proposal is None and independent.method != "exact"
        judged = max(perplexity, by_zeta) if unguided else perplexity
        if judged < best[0]:
            best[:] = judged, 0
            state["best_weights"][:], state["best_zeta"][:] = self._run.field.weights, state["zeta"]
        else:
            best[1] = 0 if judged <= best[0] * (1 + self._recipe.tolerance) else best[1] + 1
        return {"valid_perplexity": perplexity, "valid_perplexity_by_zeta": by_zeta}

    def _acceptance(self) -> Metrics:
        """Of each kind of move, since this was last asked."""
        (accepted, tried), self._tally = self._tally.tolist(), np.zeros((2, 4))
        rates = zip(("jumps", "classes", "words", "regrowths"), accepted, tried, strict=True)
        return {f"{name}_accepted": part / whole for name, part, whole in rates if whole}

    def _first_chains(self) -> np.ndarray:
        """Draws from the field, at lengths drawn from π⁰."""
        field, longest = self._run.field, self._run.lengths.longest
        dice, count = self._run.dice / "start", chain_count(self._run.threads)
        chains = np.full((count, longest + 2), field.layout.end, np.int32)
        lengths = 1 + dice.generator().choice(longest, count, p=self._sampling_shares)
        for chain, length, seed in zip(chains, lengths, dice.seeds(count), strict=True):
            chain[1 : length + 1] = field.native.grow(16, length, seed)[1][length]
        return chains


def _declared(field: Field) -> np.ndarray:
    """The features that the templates name, as against those that only lead to them."""
    declared = np.zeros(len(field), bool)
    for number, shape in enumerate(field.layout.templates.shapes):
        for level, cutoff in ((GROUPS, shape.class_cutoff), (WORDS, shape.word_cutoff)):
            span = field.span(number, level)
            if cutoff:
                declared[span] = field.counts[span] >= (cutoff if number else 0)
    return declared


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
    moments = np.zeros((2, len(field)), np.float32)
    moments[:, wanted] = np.stack([sums, squares]) / max(len(text), 1)
    return moments[0], moments[1]


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values.sort()
    firsts = run_starts(values)
    return values[firsts], np.diff(firsts, append=len(values)).astype(np.float64)
