from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_SLOTS: int
MAX_TAPS: int
MAX_REACH: int
MAX_RANK: int
BUCKET_SIZE: int
SPILL_BUCKETS: int
HOLE: int
MULTIPLIERS: np.ndarray

class Index:
    def __init__(self, capacity: int = 0) -> None: ...
    def __len__(self) -> int: ...
    def add(self, keys: np.ndarray) -> np.ndarray: ...
    def add_contexts(self, layout: Layout, tap: int, stream: np.ndarray) -> np.ndarray:
        """The number of the context that a tap reads at each position, or -1 if it cannot."""

class Layout:
    def __init__(
        self, class_starts: np.ndarray, taps: np.ndarray, reach: int, vectors: Any = None
    ) -> None: ...
    def potentials(self, buckets: np.ndarray, stream: np.ndarray) -> np.ndarray: ...

def add_to_buckets(buckets: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> None: ...
def pull(
    weights: np.ndarray, scales: np.ndarray, means: np.ndarray, gain: float, penalty: float
) -> None:
    """The half of joint SA's step that comes from the text and the penalty."""

class Holes:
    def __init__(
        self, index: Index, starts: np.ndarray, fillers: np.ndarray, levels: np.ndarray
    ) -> None: ...

class Field:
    def __init__(
        self,
        layout: Layout,
        contexts: Index,
        group_starts: np.ndarray,
        group_classes: np.ndarray,
        word_starts: np.ndarray,
        words: np.ndarray,
        weights: np.ndarray,
        proposal: np.ndarray | None,
    ) -> None: ...
    def list_features(self, stream: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features that hold, and where each position's start among them."""

    def potentials(self, stream: np.ndarray) -> np.ndarray: ...
    def fit(
        self,
        stream: np.ndarray,
        *,
        fit_classes: bool,
        fit_words: np.ndarray,
        rate: float,
        decays: np.ndarray,
        squares: np.ndarray,
        vector_rate: float,
        dropout: float,
        vector_squares: np.ndarray,
        seed: int,
    ) -> float:
        """One pass of AdaGrad. Gives the loss that it met."""

    def log_norms(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each window, ln z(h) beside ln z(h, c), and ln q."""

    def next_potentials(self, windows: np.ndarray) -> np.ndarray:
        """[windows, words]"""

    def flatten(
        self,
        windows: np.ndarray,
        log_norms: np.ndarray,
        *,
        variances: np.ndarray,
        noise: float,
        least_variance: float,
        vector_rate: float,
    ) -> np.ndarray:
        """Gives each level's sum of squared residuals."""

    def grow(
        self,
        count: int,
        longest: int,
        seed: int,
        *,
        sharpness: float = 1.0,
        greed: float = 1.0,
        openers: np.ndarray | None = None,
        record: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each length, ln Z and a sentence; then, if recorded, windows and their log norms."""

    def walk(
        self,
        holes: Holes | None,
        sentence: np.ndarray,
        log_prior: np.ndarray,
        frequencies: Sequence[float],
        count: int,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move a chain in place. Gives its samples, and each move's acceptances and tries."""

    def anneal(
        self,
        holes: Holes,
        length: int,
        steps: int,
        class_base: np.ndarray,
        word_base: np.ndarray,
        seed: int,
    ) -> float:
        """The log weight of one run of AIS."""
