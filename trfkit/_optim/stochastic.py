"""Stochastic approximation: find where an expectation is zero from noisy estimates of it.

Maximum likelihood in a random field asks for E_data[f] − E_model[f] = 0. Persistent chains stand
in for the model's expectation: each iteration moves them a little, then moves the parameters
along the estimate by a shrinking gain (Robbins and Monro; Younes for Markov chains).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Gain:
    """γ_t = scale / (offset + t^exponent) up to `switch`, after which it falls as 1/t."""

    scale: float = 1.0
    offset: float = 0.0
    exponent: float = 0.0
    switch: float = float("inf")

    def __call__(self, t: int) -> float:
        held = min(t, self.switch)
        return self.scale / (self.offset + held**self.exponent + t - held)


class NoisyProblem(Protocol):
    """Parameters in one or more blocks, and the chains that estimate their gradient."""

    def sample(self) -> None:
        """Move the chains under the present parameters."""

    def ascend(self, *gains: float) -> None:
        """Move each block along the chains' estimate of its gradient, by its gain."""


def approximate(
    problem: NoisyProblem, gains: Sequence[Callable[[int], float]], iterations: int, done: int = 0
) -> Iterator[int]:
    """Run iterations `done` + 1 to `iterations`, yielding each one's number when it is over.

    The caller reports, validates, saves or stops between iterations. The problem's state and the
    last number are all that resuming needs.
    """
    for t in range(done + 1, iterations + 1):
        problem.sample()
        problem.ascend(*(gain(t) for gain in gains))
        yield t
