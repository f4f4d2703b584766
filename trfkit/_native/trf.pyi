from collections.abc import Sequence

import numpy as np

MAX_SLOTS: int
MAX_PLACEMENTS: int
MAX_REACH: int
BUCKET_SIZE: int
SPILL_BUCKETS: int
UNKNOWN: int

class Index:
    def __init__(self, capacity: int = 0) -> None: ...
    def __len__(self) -> int: ...
    def add(self, keys: np.ndarray) -> np.ndarray: ...
    def add_contexts(self, layout: Layout, placement: int, stream: np.ndarray) -> np.ndarray:
        """The number of the context that a placement reads at each position, or -1 if it cannot."""

class Layout:
    def __init__(self, class_starts: np.ndarray, placements: np.ndarray, reach: int) -> None: ...
    def score(
        self, buckets: np.ndarray, potentials: Sequence[Potential], stream: np.ndarray
    ) -> np.ndarray: ...

class Potential:
    def __init__(
        self,
        kind: str,
        reach: int,
        sizes: Sequence[int],
        arrays: Sequence[np.ndarray],
        squares: int,
    ) -> None: ...
    def read(self, layout: Layout, windows: np.ndarray, size: int) -> np.ndarray:
        """The first `size` floats that it keeps of each window's history."""

def keys(
    table: int, contexts: np.ndarray, rows: np.ndarray, level: int, targets: np.ndarray | None
) -> np.ndarray:
    """Those of the features that have these rows of `contexts`, and then these classes or words."""

def add_to_buckets(buckets: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> None: ...
def pull(
    weights: np.ndarray, scales: np.ndarray, means: np.ndarray, gain: float, penalty: float
) -> None:
    """The half of joint SA's step that comes from the text and the penalty."""

class Conditionals:
    def __init__(
        self, index: Index, starts: np.ndarray, completions: np.ndarray, levels: np.ndarray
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
        potentials: Sequence[Potential],
    ) -> None: ...
    def list_features(self, stream: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features that hold, and where each position's start among them."""

    def score(self, stream: np.ndarray) -> np.ndarray: ...
    def fit(
        self,
        stream: np.ndarray,
        seed: int,
        fit_classes: bool,
        fit_words: np.ndarray,
        rate: float,
        decays: np.ndarray,
        squares: np.ndarray,
        descents: Sequence[tuple[float, float, np.ndarray]],
    ) -> float:
        """One pass of AdaGrad, and its loss. A descent is a potential's rate, dropout and sums."""

    def log_norms(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each window, ln z(h) beside ln z(h, c), and ln q."""

    def score_next(self, windows: np.ndarray) -> np.ndarray:
        """[windows, words]"""

    def flatten(
        self,
        windows: np.ndarray,
        log_norms: np.ndarray,
        *,
        variances: np.ndarray,
        noise: float,
        least_variance: float,
        potential_rate: float,
    ) -> np.ndarray:
        """Gives each level's sum of squared residuals."""

    def grow(
        self,
        count: int,
        longest: int,
        seed: int,
        *,
        power: float = 1.0,
        tempering: float = 1.0,
        first_words: np.ndarray | None = None,
        record: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each length, ln Z and a sentence; then, if recorded, windows and their log norms."""

    def walk(
        self,
        conditionals: Conditionals | None,
        sentence: np.ndarray,
        log_prior: np.ndarray,
        frequencies: Sequence[float],
        count: int,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move a chain in place. Gives its samples, and each move's acceptances and tries."""

    def anneal(
        self,
        conditionals: Conditionals,
        length: int,
        steps: int,
        class_base: np.ndarray,
        word_base: np.ndarray,
        seed: int,
    ) -> float:
        """The log weight of one run of AIS."""
