"""What all the samplers share: random streams, threads and importance weights."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trfkit._core import parallel

# Work is counted in multiplications or table look-ups.
_WORTH_A_THREAD = 500_000
_BETWEEN_INTERRUPTS = 200_000_000


class Estimate(NamedTuple):
    """An estimate of ln Z by annealed importance sampling.

    The standard error can be trusted only if `effective_chains` is well above a handful.
    """

    value: float
    standard_error: float
    effective_chains: float


def summarise(log_weights: np.ndarray) -> Estimate:
    """ln of the mean weight, with the delta method's error."""
    weights = np.exp(log_weights - log_weights.max())
    return Estimate(
        float(log_weights.max() + math.log(weights.mean())),
        float(weights.std(ddof=1) / weights.mean() / math.sqrt(len(weights))),
        float(weights.sum() ** 2 / (weights @ weights)),
    )


def streams(rng: np.random.Generator, count: int) -> np.ndarray:
    """One for each chain, so that results do not depend on the number of threads."""
    return rng.integers(0, 2**64, count, np.uint64)


def shares(count: int, cost: int, threads: int) -> list[slice]:
    """`count` items, of `cost` each, split between as many threads as are worth starting."""
    parts = max(1, min(threads, count, count * cost // _WORTH_A_THREAD))
    return [slice(*ends) for ends in pairwise(count * k // parts for k in range(parts + 1))]


def advance(
    work: Callable[[slice, int, int], None], chains: int, sweeps: int, cost: int, threads: int
) -> None:
    """Call `work(some chains, first sweep, last sweep)`, in steps short enough for Ctrl-C."""
    stride = max(1, _BETWEEN_INTERRUPTS // max(1, chains * cost))

    def step(first: int, last: int) -> None:
        parts = shares(chains, (last - first) * cost, threads)
        parallel.run(lambda part: work(part, first, last), parts)

    for first in range(0, sweeps, stride):
        step(first, min(first + stride, sweeps))
