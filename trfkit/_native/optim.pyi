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
