from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trfkit._native.sentences import WordScorer

MAX_SLOTS: int
MAX_PLACEMENTS: int
MAX_REACH: int
BUCKET_SIZE: int
SPILL_BUCKETS: int
PATTERN_SLOTS: int
MAX_CELL_BITS: int
LINE_BYTES: int
UNKNOWN: int
MIXING_BINS: int
PIECE_ORDER: int
REPEAT_KINDS: int
MAX_TOPICS: int
HASHED: int
IN_BASE: int

class KeyIndex:
    def __init__(self, capacity: int = 0) -> None: ...
    def __len__(self) -> int: ...
    def add(self, keys: np.ndarray) -> np.ndarray: ...
    @staticmethod
    def over(buckets: np.ndarray, count: int) -> KeyIndex:
        """The index whose buckets `np.asarray` gave, once it held all its keys."""

class LayoutKernels:
    def __init__(self, class_starts: np.ndarray, placements: np.ndarray, reach: int) -> None: ...

class PotentialKernels:
    def __init__(
        self,
        kind: str,
        reach: int,
        sizes: Sequence[int],
        arrays: Sequence[np.ndarray],
        squares: int,
    ) -> None: ...
    def read(self, layout: LayoutKernels, windows: np.ndarray, size: int) -> np.ndarray:
        """The first `size` floats that it keeps of each window's history."""

def repetitions(
    words: np.ndarray,
    offsets: np.ndarray,
    bands: np.ndarray,
    cells: int,
    weights: np.ndarray | None,
) -> np.ndarray:
    """Each sentence's count in each cell or, with weights, its score."""

def agreements(words: np.ndarray, offsets: np.ndarray, vectors: np.ndarray) -> np.ndarray: ...
def row_sums(
    words: np.ndarray, offsets: np.ndarray, rows: np.ndarray, inputs: np.ndarray
) -> np.ndarray: ...
def trim_heap() -> None:
    """Give freed memory back to the system, where the allocator would keep it for small blocks."""

def keys(
    table: int, contexts: np.ndarray, rows: np.ndarray, level: int, targets: np.ndarray | None
) -> np.ndarray:
    """Those of the features that have these rows of `contexts`, and then these classes or words."""

def add_to_buckets(buckets: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> None: ...

class Pieces:
    def __init__(
        self, columns: np.ndarray, word_starts: np.ndarray, smoothings: Sequence[float]
    ) -> None: ...

class Conditionals:
    def __init__(
        self, index: KeyIndex, starts: np.ndarray, completions: np.ndarray, levels: np.ndarray
    ) -> None: ...

class FieldKernels:
    def __init__(
        self,
        layout: LayoutKernels,
        contexts: KeyIndex,
        group_starts: np.ndarray,
        group_classes: np.ndarray,
        word_starts: np.ndarray,
        words: np.ndarray,
        weights: np.ndarray,
        proposal: np.ndarray | None,
        potentials: Sequence[PotentialKernels],
    ) -> None: ...
    def is_sound(self) -> bool: ...
    def list_features(self, stream: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features that hold, and where each position's start among them."""

    def score(self, stream: np.ndarray) -> np.ndarray: ...
    def fit(
        self,
        stream: np.ndarray,
        seed: int,
        done: int,
        rate: float,
        decays: np.ndarray,
        squares: np.ndarray,
        descents: Sequence[tuple[float, float, np.ndarray]],
        threads: int,
    ) -> float:
        """One pass of AdaGrad, and its loss. A descent is a potential's rate, dropout and sums."""

    def smoothed_loss(
        self, stream: np.ndarray, bands: np.ndarray, changes: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """q's loss if its weights were changed, and the slope for each change."""

    def log_norms(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each window, ln z(h) beside ln z(h, c), and ln q."""

    def score_next(self, windows: np.ndarray) -> np.ndarray:
        """[windows, words]"""

    def regress(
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

    def solve(self, contexts: np.ndarray, histories: np.ndarray) -> None:
        """Give exact biases to these contexts, whose words those are."""

    def grow(
        self,
        count: int,
        longest: int,
        seed: int,
        function: Callable[[np.ndarray], np.ndarray | None],
        power: float,
        tempering: float,
        first_words: np.ndarray | None,
        as_if_drawn: bool,
        record: bool,
        look_ahead: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each length, ln Z and a sentence; then, if recorded, windows and their log norms."""

    def move(
        self,
        conditionals: Conditionals | None,
        pieces: Pieces | None,
        sentences: np.ndarray,
        log_prior: np.ndarray,
        frequencies: Sequence[float],
        paths: int,
        span: int,
        seed: int,
        first: int,
        threads: int,
    ) -> np.ndarray:
        """Move the chains in place. Gives each move's acceptances, and its tries."""

    def ascend(
        self,
        sentences: np.ndarray,
        importances: np.ndarray,
        *,
        gain: float,
        scales: np.ndarray,
        pulls: np.ndarray,
        decays: np.ndarray,
        slice: int,
        slices: int,
        averages: np.ndarray | None,
        share: float,
        threads: int,
    ) -> None: ...
    def anneal(
        self,
        conditionals: Conditionals,
        class_base: np.ndarray,
        word_base: np.ndarray,
        sentence: np.ndarray,
        done: int,
        until: int,
        steps: int,
        seed: int,
    ) -> tuple[float, int]:
        """Some steps of AIS, in place. Gives what they add to the log weight, and the next seed."""

class ReferenceKernels:
    def __init__(
        self,
        field: FieldKernels,
        places: np.ndarray | None = None,
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None: ...
    def score(self, stream: np.ndarray, parts: np.ndarray | None = None) -> np.ndarray: ...
    def draw(self, windows: np.ndarray, seed: int) -> None:
        """Replace the last symbol of each window with a draw."""

    def next(self, windows: np.ndarray) -> np.ndarray:
        """[windows, words]"""

def padded(count: int) -> int:
    """The size of a row of so many floats, in whole vectors."""

def fill_cells(
    pattern: np.ndarray, symbols: np.ndarray, codes: np.ndarray, cells: np.ndarray
) -> bool:
    """Whether the pattern's seed gave a solution. See src_c/trf/scoring/compact.h."""

class TableKernels:
    def __init__(
        self,
        layout: LayoutKernels,
        potentials: Sequence[PotentialKernels],
        arrays: Mapping[str, object],
    ) -> None: ...
    def score(self, stream: np.ndarray) -> np.ndarray: ...

class FieldScorer(WordScorer):
    def __init__(
        self,
        vocabulary: object,
        model: object,
        words: TableKernels | ReferenceKernels,
        log_z: np.ndarray,
        log_shares: np.ndarray,
        zeta: np.ndarray,
        cap: float,
    ) -> None: ...
    def add_repetition(self, bands: np.ndarray, weights: np.ndarray) -> None: ...
    def add_topic(self, vectors: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> None: ...
