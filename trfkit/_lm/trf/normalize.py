"""Estimates of ln Z_l that owe nothing to training."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trfkit import _checks, _parallel
from trfkit._cluster import Portable
from trfkit._errors import ParameterError
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import exact
from trfkit._lm.trf.field import WORDS, Field
from trfkit._lm.trf.holes import index_holes
from trfkit._lm.trf.layout import SMALL_ALPHABET
from trfkit._lm.trf.stages import Run, blocks
from trfkit._native.trf import Holes
from trfkit._progress import Callback, report

PARTICLES = 20_000
_AIS_RUNS, _AIS_STEPS = 16, 1000
_CHEAP_AIS_RUNS = 128  # A sweep over a small alphabet costs little.
_MOST_PARTICLES = _MOST_STEPS = 10_000_000
_SWARMS = 10
_LARGEST_SWARM = 20_000
_CHEAP_TRANSITIONS = 1 << 20


@dataclass(frozen=True, eq=False)
class Normalizer:
    """ln Z_l and its standard error for each l from 0, with NaN where it was not asked for."""

    method: str
    particles: int | None
    log_z: np.ndarray
    standard_error: np.ndarray

    def extended(self, lengths: np.ndarray) -> np.ndarray:
        """ln Z_l for any lengths, going on along the slope of the later half."""
        longest = len(self.log_z) - 1
        slope = (self.log_z[longest] - self.log_z[longest // 2]) / (longest - longest // 2)
        return self.log_z[np.minimum(lengths, longest)] + slope * np.maximum(lengths - longest, 0)


def by_method(
    run: Run,
    method: str,
    lengths: Sequence[int],
    particles: int | None,
    steps: int | None,
    callback: Callback | None,
) -> Normalizer:
    """As a user asks. Only AIS is quicker for wanting fewer lengths."""
    _checks.choice("method", method, ("exact", "smc", "ais"))
    if steps is not None and method != "ais":
        raise ParameterError("steps applies only to the method ais")
    if particles is not None:
        _checks.integer("particles", particles, 2, _MOST_PARTICLES)
    if method == "ais":
        steps = _AIS_STEPS if steps is None else _checks.integer("steps", steps, 1, _MOST_STEPS)
        runs = particles or (
            _CHEAP_AIS_RUNS if run.field.layout.end <= SMALL_ALPHABET else _AIS_RUNS
        )
        return by_ais(run, runs, steps, [size for size in lengths if size], callback)
    return by_exact(run) if method == "exact" else by_smc(run, particles or PARTICLES, callback)


def by_cheapest(run: Run, particles: int, callback: Callback | None = None) -> Normalizer:
    """Exact where that costs no more than the particles would."""
    if exact.transitions(run.field.layout) <= _CHEAP_TRANSITIONS:
        return by_exact(run)
    return by_smc(run, particles, callback)


def by_exact(run: Run) -> Normalizer:
    log_z = exact.exact_log_z(run.field, run.lengths.longest)
    return Normalizer("exact", None, log_z, np.zeros_like(log_z))


def by_smc(run: Run, particles: int, callback: Callback | None = None) -> Normalizer:
    """Independent swarms, whose spread gives the error. See src_c/trf/particles_simd.c."""
    swarms = max(min(_SWARMS, particles), math.ceil(particles / _LARGEST_SWARM))
    size = math.ceil(particles / swarms)
    estimates = _parallel.spread(
        lambda seed: run.field.native.grow(size, run.lengths.longest, seed)[0],
        (run.dice / "smc").seeds(swarms),
        run.threads,
    )
    log_z, error = _pooled(_gathered(estimates, swarms, "normalising by SMC", callback))
    log_z[1], error[1] = exact_log_z1(run.field), 0
    return Normalizer("smc", particles, log_z, error)


def by_ais(
    run: Run, runs: int, steps: int, lengths: Sequence[int], callback: Callback | None = None
) -> Normalizer:
    """Annealed importance sampling from independent words, afresh for each length."""
    field = run.field
    jobs = [(size, seed) for size in lengths for seed in (run.dice / "ais" / size).seeds(runs)]
    estimates = _parallel.spread(_Annealing(field, steps).log_weight, jobs, run.threads)
    log_weights = _gathered(estimates, len(jobs), "normalising by AIS", callback)
    log_z, error = np.full((2, run.lengths.longest + 1), np.nan)
    log_z[lengths], error[lengths] = _pooled(log_weights.reshape(-1, runs).T)
    log_z[0], error[0] = exact_log_z0(field), 0
    return Normalizer("ais", runs, log_z, error)


@dataclass(frozen=True, eq=False)
class _Annealing(Portable):
    field: Field
    steps: int

    @cached_property
    def _tables(self) -> tuple[Holes, np.ndarray, np.ndarray]:
        return index_holes(self.field, self.field.weights != 0), *_unigrams(self.field)

    def log_weight(self, job: tuple[int, int]) -> float:
        (length, seed), (holes, *base) = job, self._tables
        return self.field.native.anneal(holes, length, self.steps, base[0], base[1], seed)


def exact_log_z0(field: Field) -> float:
    return float(log_weights_of(field, Corpus.from_lengths([], [0]))[0])


def exact_log_z1(field: Field) -> float:
    words = np.arange(field.layout.end)
    singles = Corpus.from_lengths(words, np.ones_like(words))
    return float(
        np.logaddexp.reduce(np.concatenate([log_weights_of(field, b) for b in blocks(singles)]))
    )


def log_weights_of(field: Field, corpus: Corpus) -> np.ndarray:
    """λ·f(x) for each sentence, from a field that has no scoring table yet."""
    potentials = field.native.potentials(field.layout.stream(corpus))
    return np.add.reduceat(potentials, corpus.token_offsets[:-1], dtype=np.float64)


def perplexity(run: Run, normalizer: Normalizer, text: Corpus) -> float:
    weights = _parallel.stream(
        lambda b: log_weights_of(run.field, b).sum(), blocks(text), run.threads
    )
    lengths = text.lengths
    total = sum(weights) + (run.lengths.log_shares(lengths) - normalizer.extended(lengths)).sum()
    return math.exp(min(-total / text.tokens, 700))


def perplexity_shift(run: Run, old: np.ndarray, new: np.ndarray) -> float:
    """How far, as a fraction, perplexity rises if `new` takes the place of `old` as ln Z."""
    shares = run.lengths.shares[1:-1]
    entropy = shares @ (new - old)[1:] / (shares @ np.arange(2, len(shares) + 2))
    return math.expm1(min(entropy, 700))


def _gathered(
    estimates: Iterable[object], count: int, stage: str, callback: Callback | None
) -> np.ndarray:
    gathered = []
    for estimate in estimates:
        gathered.append(estimate)
        report(callback, stage, len(gathered), count)
    return np.array(gathered)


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


def _unigrams(field: Field) -> tuple[np.ndarray, np.ndarray]:
    """ln u(c) and ln u(w | c), in proportion to the counts in training."""
    layout = field.layout
    counts = np.ones(layout.end + 1)
    counts[field.table(0).words] += field.counts[field.span(0, WORDS)]
    totals = np.add.reduceat(counts, layout.class_starts[:-1])
    classes, words = totals / totals[:-1].sum(), counts / totals[layout.class_of]
    return np.log(classes, dtype=np.float32), np.log(words, dtype=np.float32)
