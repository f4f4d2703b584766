"""Three ways to find ln Z_l: the forward recursion, sequential Monte Carlo and annealing."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._data.cluster import Portable, spread
from trfkit._lm.corpus import Corpus
from trfkit._native.trf import Conditionals
from trfkit._trf import settings
from trfkit._trf.field import Field, Run
from trfkit._trf.lengths import Normalizer
from trfkit._trf.reference import is_exact_cheap, log_sums_by_length
from trfkit._trf.tree import WORDS, FeatureTree
from trfkit._trf.unnormalized.sampling import conditional_index, grow, with_look_ahead

_WORDS_PER_CALL = 4096  # Between two calls, Ctrl-C is heard.

logger = logging.getLogger(__name__)


def by_method(
    run: Run,
    method: str,
    lengths: Sequence[int],
    particles: int | None,
    steps: int | None,
    callback: Callback | None,
) -> Normalizer:
    """Estimate ln Z_l by the method that a user names. Only AIS leaves out unwanted lengths."""
    if method == "exact":
        return by_recursion(run)
    if method == "smc":
        particles = particles or settings.PARTICLES
        return by_smc(with_look_ahead(run, particles, callback), particles, callback)
    steps = steps or settings.AIS_STEPS
    is_cheap = run.field.layout.end <= settings.SMALL_ALPHABET
    runs = particles or (settings.CHEAP_AIS_RUNS if is_cheap else settings.AIS_RUNS)
    return by_ais(run, runs, steps, [size for size in lengths if size], callback)


def by_cheapest(run: Run, particles: int, text: Corpus | None = None) -> Normalizer:
    """The exact normaliser if it costs no more than particles would, and otherwise SMC's."""
    if is_exact_cheap(run.field):
        return by_recursion(run)
    return by_smc(with_look_ahead(run, particles, text=text), particles)


def shortest_log_z(run: Run) -> tuple[float, float]:
    """ln Z_0 and ln Z_1, which any field can list."""
    words = np.arange(run.field.layout.end)
    weights = run.log_weights(Corpus.from_lengths(words, np.append(0, np.ones_like(words))))
    return float(weights[0]), float(np.logaddexp.reduce(weights[1:]))


def by_recursion(run: Run) -> Normalizer:
    """The exact normaliser, by the forward recursion."""
    field = run.field
    sums = log_sums_by_length(field, field.native.score_next)
    log_z = np.fromiter(sums, float, run.lengths.longest + 1)
    return Normalizer("exact", None, log_z, np.zeros_like(log_z))


def by_smc(run: Run, particles: int, callback: Callback | None = None) -> Normalizer:
    """Sequential Monte Carlo, in independent particle sets whose spread gives the error."""
    sets = max(min(settings.PARTICLE_SETS, particles), math.ceil(particles / settings.MAX_SET_SIZE))
    size = math.ceil(particles / sets)
    estimates = spread(
        lambda seed: grow(run.field, size, run.lengths.longest, seed).log_z,
        run.seeds.child("smc").take(sets),
        run.threads,
    )
    log_z, error = _pooled(_gathered(estimates, sets, "normalising by SMC", callback))
    log_z[1], error[1] = shortest_log_z(run)[1], 0
    return Normalizer("smc", particles, log_z, error)


def by_ais(
    run: Run, runs: int, steps: int, lengths: Sequence[int], callback: Callback | None = None
) -> Normalizer:
    """Annealed importance sampling from independent words, afresh for each length."""
    jobs = [(size, seed) for size in lengths for seed in run.seeds.child("ais", size).take(runs)]
    estimates = spread(_Annealing(run.field, steps).log_weight, jobs, run.threads)
    log_weights = _gathered(estimates, len(jobs), "normalising by AIS", callback)
    log_z, error = np.full((2, run.lengths.longest + 1), np.nan)
    log_z[lengths], error[lengths] = _pooled(log_weights.reshape(-1, runs).T)
    log_z[0], error[0] = shortest_log_z(run)[0], 0
    return Normalizer("ais", runs, log_z, error)


@dataclass(frozen=True, eq=False)
class _Annealing(Portable):
    field: Field
    steps: int

    @cached_property
    def _tables(self) -> tuple[Conditionals, np.ndarray, np.ndarray]:
        tree = self.field.tree
        return conditional_index(tree, self.field.weights != 0), *unigrams(tree)

    def log_weight(self, job: tuple[int, int]) -> float:
        (length, seed), field, log_weight = job, self.field, 0.0
        sentence = np.pad(np.zeros(length, np.int32), 1, constant_values=field.layout.end)
        stride = _WORDS_PER_CALL // length
        for done in range(0, self.steps, stride):
            parallel.stop_if_abandoned()
            steps = done, min(done + stride, self.steps), self.steps
            gained, seed = field.native.anneal(*self._tables, sentence, *steps, seed)
            log_weight += gained
        # Annealing ends at the field without its sentence potentials. One more step adds them.
        return log_weight + field.sentence_terms(field.layout.sentences(sentence[None]))[0]


def unigrams(tree: FeatureTree) -> tuple[np.ndarray, np.ndarray]:
    """ln u(c) and ln u(w | c), in proportion to the counts in training."""
    layout = tree.layout
    counts = np.ones(layout.end + 1)
    counts[tree.table(0).words] += tree.counts[tree.span(0, WORDS)]
    totals = np.add.reduceat(counts, layout.class_starts[:-1])
    classes, words = totals / totals[:-1].sum(), counts / totals[layout.class_of]
    return np.log(classes, dtype=np.float32), np.log(words, dtype=np.float32)


def perplexity(run: Run, normalizer: Normalizer, text: Corpus) -> float:
    total = normalizer.log_probabilities(text, run.lengths, run.log_weights).sum()
    return math.exp(min(-total / text.tokens, 700))


def perplexity_shift(run: Run, old: np.ndarray, new: np.ndarray) -> float:
    """How far, as a fraction, perplexity rises if `new` takes the place of `old` as ln Z."""
    shares = run.lengths.shares[1:-1]
    entropy = shares @ (new - old)[1:] / (shares @ np.arange(2, len(shares) + 2))
    return math.expm1(min(entropy, 700))


def _gathered(
    estimates: Iterable[object], count: int, stage: str, callback: Callback | None
) -> np.ndarray:
    found = []
    for estimate in estimates:
        found.append(estimate)
        report(callback, stage, len(found), count)
    return np.array(found)


def _pooled(log_estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each column's mean, and its standard error by the jackknife.

    It is Z that is estimated without bias, so the mean is of Z, not of its logarithm.
    """
    count = len(log_estimates)
    nothing = np.full_like(log_estimates[:1], -np.inf)
    before = np.logaddexp.accumulate(np.concatenate([nothing, log_estimates]))
    after = np.logaddexp.accumulate(np.concatenate([nothing, log_estimates[::-1]]))[::-1]
    leaving_one_out = np.logaddexp(before[:-1], after[1:])
    return before[-1] - math.log(count), leaving_one_out.std(axis=0) * math.sqrt(count - 1)


def warn_if_zeta_disagrees(run: Run, own_log_z: list[float] | None, normalizer: Normalizer) -> None:
    if own_log_z is None:
        return
    own = np.array(own_log_z, float)
    measured = np.where(np.isnan(normalizer.log_z), own, normalizer.log_z)
    if abs(shift := perplexity_shift(run, own, measured)) > settings.MAX_DISAGREEMENT:
        logger.warning(
            f"joint SA's ζ disagrees with the {normalizer.method} normaliser, which makes "
            f"perplexity {abs(shift):.1%} {'higher' if shift > 0 else 'lower'}; scores never use "
            "ζ, but its chains had not mixed, and more iterations may give a better model"
        )
