from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_PAIRS: int

class Vectors:
    """The vectors of a gradient method, and the passes over them; see optim/descent.h."""

    weights: np.ndarray
    gradient: np.ndarray
    trial: np.ndarray
    trial_gradient: np.ndarray
    ascent: np.ndarray
    direction: np.ndarray
    steps: np.ndarray
    changes: np.ndarray

    def __init__(
        self,
        start: np.ndarray,
        *,
        l1: float,
        l2: float,
        unpenalized: int,
        slots: int,
        curvature: np.ndarray | None,
        threads: int,
    ) -> None: ...
    def move(self, step: float) -> tuple[float, float]: ...
    def slope(self) -> float: ...
    def accept(self, slots: Sequence[int]) -> tuple[Any, ...]:
        """Also makes the trial the accepted point."""

    def first_loop(self, slots: Sequence[int], factors: Any, scale: float) -> np.ndarray: ...
    def second_loop(self, slots: Sequence[int], factors: Any) -> float: ...

class Scaler:
    """The vectors of iterative scaling; see optim/scaling.h."""

    weights: np.ndarray
    expected: np.ndarray

    def __init__(
        self,
        start: np.ndarray,
        observed: np.ndarray,
        offsets: np.ndarray | None,
        totals: np.ndarray,
        *,
        l2: float,
        unpenalized: int,
        threads: int,
    ) -> None: ...
    def step(self) -> tuple[float, float, float, float]:
        """Make `weights` the next ones. Gives the sums at those it replaces, which stay intact."""
