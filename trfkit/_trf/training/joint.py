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
from trfkit._lm.shards import ShardedText
from trfkit._optim.stochastic import approximate
from trfkit._trf import settings
from trfkit._trf.normalizers import exact, methods
from trfkit._trf.normalizers.normalizer import Normalizer, perplexity
from trfkit._trf.run import Run
from trfkit._trf.sampling import particles
from trfkit._trf.sampling.chains import Chains
from trfkit._trf.settings import Recipe
from trfkit._trf.training.journal import Metrics
from trfkit._trf.training.learners import Learner, LearntFeatures, SentenceLearner, SparseLearner

_ACCEPTED = "jumps", "classes", "words", "regrowths", "splices"  # For each of `settings.Moves`.
_FIRST_SWARMS, _FIRST_PARTICLES = 4, 16


class JointApproximation:
    """A stage of training, and the noisy problem that it solves.

    A recipe that averages has three phases: λ moves, then it moves and is averaged, and then it
    stays at its average while ζ settles there.
    """

    name = "joint SA"

    def __init__(self, run: Run, text: ShardedText, valid: Corpus | None, recipe: Recipe) -> None:
        self._run, self._valid, self._recipe = run.child(self.name), valid, recipe
        field, longest = run.field, run.lengths.longest
        # Sparse weights that the local start fitted have learnt the training text by heart.
        matched = ShardedText.of(valid) if valid is not None and not recipe.moves_features else text
        counts = np.pad(matched.length_counts, (0, longest))[: longest + 1]
        sample = text.sample(settings.SAMPLE_TOKENS, self._run.seeds.child("sample").generator())
        self.steps = recipe.iterations if counts.any() else 0
        self._last_moving = self.steps - int(recipe.settling * self.steps)
        self._first_averaged = self._last_moving - int(recipe.averaged * self.steps) + 1

        self._sampling_shares = run.lengths.sampling_shares()[1:]
        shares = counts / max(counts.sum(), 1)
        self._importances = shares[1:] / self._sampling_shares
        self._gains, movable = recipe.gains, np.zeros(len(field.tree), bool)
        self._learners: list[Learner] = []
        if recipe.moves_features:
            self._learners.append(sparse := SparseLearner(run, matched, recipe))
            movable, offset = sparse.movable, recipe.offset_a_feature * sparse.features_a_sentence
            if offset:
                offset = max(min(offset, recipe.gains[0].offset), settings.MIN_OFFSET)
                self._gains = replace(recipe.gains[0], offset=offset), recipe.gains[1]
        if field.sentence_potentials and counts.any():
            learning = 0
            if any(each.learnt for each in field.sentence_potentials):
                learning = int(settings.LEARNING_SHARE * (self._first_averaged - 1))
                self._learners.append(LearntFeatures(run, sample, learning))
            self._learners.append(SentenceLearner(run, matched, learning + 1))
        self._weights = {k: v for each in self._learners for k, v in each.weights.items()}
        self._averages = {k: v for each in self._learners for k, v in each.averages.items()}

        self._chains = Chains(field, movable, recipe.moves, sample, run.threads)
        zeta = np.arange(-1, longest) * math.log(field.layout.end)
        if field.weights.any():
            zeta = self._normalizer().log_z
        count = max(recipe.chains, int(recipe.chains_a_sentence * len(text)))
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

    def own_log_z(self) -> np.ndarray | None:
        """ln Z_l as ζ has it, which errs low wherever the chains missed some weight.

        Without jumps there is none: chains then reach length 1, on which ζ rests, too seldom.
        """
        if not self._chains.moves.jump:
            return None
        log_z0, log_z1 = exact.shortest_log_z(self._run)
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
            for learner in self._learners:
                learner.ascend(self._samples, importances, gain, step, averaged)
            if step == self._last_moving and averaged >= settings.MIN_AVERAGED:
                for name, average in self._averages.items():
                    self._weights[name][:] = average
        else:
            zeta_gain = settings.SETTLING_GAIN(step - self._last_moving)
        shares = np.bincount(lengths, minlength=len(zeta))[1:] / len(lengths)
        moves = zeta_gain * shares / self._sampling_shares
        zeta[1:] += np.minimum(moves, settings.LARGEST_ZETA_STEP)
        zeta -= zeta[1]

    def _normalizer(self) -> Normalizer:
        """Always from the same random numbers, so that validations differ only by the weights."""
        return methods.by_cheapest(self._run, self._recipe.particles)

    def _validate(self) -> Metrics:
        if self._valid is None:
            return {}
        state, best = self.state, self.state["best"]
        independent = self._normalizer()
        metrics = {"valid_perplexity": perplexity(self._run, independent, self._valid)}
        if (log_z := self.own_log_z()) is not None:
            own = Normalizer("zeta", None, log_z, np.zeros(0))
            metrics["valid_perplexity_by_zeta"] = perplexity(self._run, own, self._valid)
        # Without a local start to guide them, a few particles can miss more than the chains do.
        unguided = self._run.field.proposal is None and independent.method != "exact"
        judged = max(metrics.values()) if unguided else metrics["valid_perplexity"]
        if judged < best[0]:
            best[:] = judged, 0
            for name, array in (self._weights | {"zeta": state["zeta"]}).items():
                state[f"best_{name}"][:] = array
        else:
            best[1] = 0 if judged <= best[0] * (1 + self._recipe.tolerance) else best[1] + 1
        return metrics

    def _acceptance(self) -> Metrics:
        """Of each kind of move, since this was last asked."""
        (accepted, tried), self._tally = self._tally.tolist(), np.zeros_like(self._tally)
        rates = zip(_ACCEPTED, accepted, tried, strict=True)
        return {f"{name}_accepted": part / whole for name, part, whole in rates if whole}

    def _first_chains(self, count: int) -> np.ndarray:
        """Draws from the field, at lengths drawn from π⁰."""
        field, longest = self._run.field, self._run.lengths.longest
        seeds = self._run.seeds.child("start")
        swarms = [
            particles.grow(field, _FIRST_PARTICLES, longest, seed).picks
            for seed in seeds.take(_FIRST_SWARMS)
        ]
        chains = np.full((count, longest + 2), field.layout.end, np.int32)
        lengths = 1 + seeds.generator().choice(longest, count, p=self._sampling_shares)
        for number, length in enumerate(lengths):
            chains[number, 1 : length + 1] = swarms[number % len(swarms)][length, :length]
        return chains
