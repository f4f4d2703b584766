from collections.abc import Sequence

import numpy as np

class Exchange:
    """Works in place on the arrays that src_c/cluster/exchange.h describes."""

    def __init__(
        self,
        neighbours: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]],
        counts: np.ndarray,
        repeats: np.ndarray,
        class_of: np.ndarray,
        totals: np.ndarray,
        pairs: np.ndarray,
        classes: int,
    ) -> None: ...
    def propose(
        self, words: np.ndarray, temperature: float, seed: int, threads: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """A class for each word, and the loss that moving there may cause."""

    def move(self, words: np.ndarray, targets: np.ndarray, allowances: np.ndarray) -> int:
        """Make the moves that still pay, and count them."""
