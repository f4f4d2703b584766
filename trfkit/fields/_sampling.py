"""Gibbs sampling on a factor graph, annealed importance sampling, and chains shared by threads."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError
from trfkit.fields._graph import UNOBSERVED, Potentials

# Work is counted in multiplications or table look-ups.
_MIN_WORK_PER_THREAD = 500_000
_BETWEEN_INTERRUPTS = 200_000_000
_START_TABLE = 1 << 16
_START_CHAINS = 32
_START_SWEEPS = 500


class Estimate(NamedTuple):
    """An estimate of ln Z by annealed importance sampling: its `value` and `standard_error`.

    The standard error can be trusted only if `effective_chains` is well above a handful.
    """

    value: float
    standard_error: float
    effective_chains: float


def summarise(log_weights: np.ndarray) -> Estimate:
    """ln Z from importance weights: ln of their mean, with the delta method's standard error."""
    weights = np.exp(log_weights - log_weights.max())
    return Estimate(
        float(log_weights.max() + math.log(weights.mean())),
        float(weights.std(ddof=1) / weights.mean() / math.sqrt(len(weights))),
        float(weights.sum() ** 2 / (weights @ weights)),
    )


def generator(seed: int | None, default: int) -> np.random.Generator:
    return np.random.default_rng(checks.seed(default if seed is None else seed))


def streams(rng: np.random.Generator, count: int) -> np.ndarray:
    """A random stream for each chain, so that results do not depend on the number of threads."""
    return rng.integers(0, 2**64, count, np.uint64)


def shares(count: int, cost: int, threads: int | None) -> list[slice]:
    """`count` items, of `cost` each, split between as many threads as are worth starting."""
    parts = max(1, min(parallel.thread_count(threads), count, count * cost // _MIN_WORK_PER_THREAD))
    return [slice(*ends) for ends in pairwise(count * k // parts for k in range(parts + 1))]


def advance(
    work: Callable[[slice, int, int], None],
    chains: int,
    sweeps: int,
    cost: int,
    threads: int | None,
) -> None:
    """Call `work(some chains, first sweep, last sweep)`, in steps short enough for Ctrl-C."""
    stride = max(1, _BETWEEN_INTERRUPTS // max(1, chains * cost))

    def step(first: int, last: int) -> None:
        parts = shares(chains, (last - first) * cost, threads)
        parallel.run(lambda part: work(part, first, last), parts)

    for first in range(0, sweeps, stride):
        step(first, min(first + stride, sweeps))


class GibbsChains:
    """One chain for each row of `evidence`, which it holds fixed. They start uniformly."""

    def __init__(
        self,
        potentials: Potentials,
        evidence: np.ndarray,
        rng: np.random.Generator,
        threads: int | None,
    ) -> None:
        self._potentials, self._rng, self._threads = potentials, rng, threads
        self._evidence = np.ascontiguousarray(evidence)
        self._streams = streams(rng, len(evidence))
        drawn = rng.integers(0, potentials.states, evidence.shape, np.int32)
        self.rows = np.ascontiguousarray(np.where(evidence == UNOBSERVED, drawn, evidence))

    def sweep(self, tables: np.ndarray, sweeps: int = 1) -> None:
        self._run(tables, np.ones(sweeps + 1), None)

    def anneal(self, tables: np.ndarray, sweeps: int) -> np.ndarray:
        """Anneal from the uniform distribution to `tables`, and return the log weights."""
        free = self._evidence == UNOBSERVED
        log_weights = free @ np.log(self._potentials.states)
        # A zero would kill a chain at its first step, so on the way it is only very unlikely.
        floor = tables.min(where=tables > -np.inf, initial=0) - 30
        betas = np.linspace(0, 1, sweeps + 1)
        self._run(np.maximum(tables, floor), betas, log_weights)
        return np.where(
            self._potentials.graph.score(tables, self.rows) > -np.inf, log_weights, -np.inf
        )

    def avoid_zeros(self, tables: np.ndarray) -> None:
        """Move to rows of positive probability, which single updates might never find."""
        if not np.isneginf(tables).any():
            return
        distinct, kinds = np.unique(self._evidence, axis=0, return_inverse=True)
        for kind, evidence in enumerate(distinct):
            chains = np.flatnonzero(kinds.ravel() == kind)
            self.rows[chains] = self._completions(tables, evidence, len(chains))

    def _completions(self, tables: np.ndarray, evidence: np.ndarray, count: int) -> np.ndarray:
        """Possible rows that fit the evidence: drawn exactly if that is cheap, or by annealing."""
        stream = int(streams(self._rng, 1)[0])
        try:
            rows = self._potentials.graph.complete(
                tables, evidence, count, stream, max_table=_START_TABLE
            )
        except InputError:
            copies = np.tile(evidence, (max(count, _START_CHAINS), 1))
            scouts = GibbsChains(self._potentials, copies, self._rng, self._threads)
            survivors = scouts.rows[scouts.anneal(tables, _START_SWEEPS) > -np.inf]
            if not len(survivors):
                raise nothing_found() from None
            return survivors[np.arange(count) % len(survivors)]
        if rows is None:
            raise impossible(evidence)
        return rows

    def _run(self, tables: np.ndarray, betas: np.ndarray, log_weights: np.ndarray | None) -> None:
        def work(part: slice, first: int, last: int) -> None:
            self._potentials.graph.gibbs(
                tables,
                betas[first : last + 1],
                self.rows[part],
                self._evidence[part],
                self._streams[part],
                None if log_weights is None else log_weights[part],
            )

        cost = 4 * (len(self._potentials.factors.scopes) + len(self._potentials.states))
        advance(work, len(self.rows), len(betas) - 1, cost, self._threads)


def impossible(evidence: np.ndarray) -> InputError:
    if (evidence == UNOBSERVED).all():
        return InputError("every assignment is impossible: the tables' zeros rule them all out")
    return InputError("the evidence is impossible: the tables' zeros give it probability 0")


def nothing_found() -> InputError:
    return InputError(
        "no chain found an assignment that avoids the tables' zeros; the evidence may be "
        "impossible, or the zeros too many for sampling"
    )
