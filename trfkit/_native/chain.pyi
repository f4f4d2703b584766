from typing import TypeVar

import numpy as np

from trfkit._native.rows import RowStore

_Name = TypeVar("_Name")
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray | None]

RULES: tuple[str, ...]

GROUP: int
MAX_PARTS: int

def padded(labels: int) -> int:
    """The length of a row over this many labels."""

class Chains:
    """Sequences over padded scores, which every method overwrites; see src_c/chain/chain.h."""

    def __init__(self, scores: np.ndarray, starts: np.ndarray, transitions: np.ndarray) -> None: ...
    def posteriors(
        self,
        count_pairs: bool,
        weights: np.ndarray | None = None,
        filtered: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each sequence's ln Z, and the expected transitions. Scores become marginals."""

    def viterbi(self) -> np.ndarray: ...
    def nbest(self, number: int, wanted: int) -> np.ndarray: ...
    def normalize_steps(self) -> None: ...

class ChainLayout:
    """Which weights exist; see src_c/chain/linear.h. The caller has checked the arrays' values.

    `members` is bool [labels, parts].
    """

    def __init__(
        self,
        members: np.ndarray,
        dense: int,
        first_edge: int,
        offsets: np.ndarray,
        targets: np.ndarray,
    ) -> None: ...

class ChainScorer:
    """Trained weights; see trf_chain_model in src_c/chain/decode.h. Threads may share it."""

    def __init__(
        self,
        layout: ChainLayout,
        weights: np.ndarray,
        bias: np.ndarray,
        transitions: np.ndarray,
        ends: np.ndarray,
        local: bool,
    ) -> None: ...
    def scores(self, rows: _Rows) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the transitions: one matrix for each token if they depend on it."""

    def paths(self, rows: _Rows, starts: np.ndarray) -> np.ndarray:
        """Each token's label on its sequence's best path; -1 where no path is allowed."""

    def labels(self, store: RowStore, names: list[_Name]) -> list[_Name] | None:
        """The same for one sequence, by name; None if no path is allowed."""

class Examples:
    """Training data; see trf_examples in src_c/chain/train.h."""

    def __init__(
        self,
        layout: ChainLayout,
        rows: _Rows,
        starts: np.ndarray,
        weights: np.ndarray,
        gold: np.ndarray,
        candidates: np.ndarray,
        margins: np.ndarray,
        graph: np.ndarray,
        local: bool,
    ) -> None: ...

class LikelihoodKernel:
    def __init__(self, examples: Examples, threads: int, memo_bytes: int) -> None: ...
    def evaluate(
        self, weights: np.ndarray, order: np.ndarray, statistic: str, result: np.ndarray
    ) -> float:
        """The loss over the sequences in `order`, and their gradient, observed or curvature."""
    def descend(
        self,
        weights: np.ndarray,
        order: np.ndarray,
        bounds: np.ndarray,
        gain: float,
        decay: float,
        chances: np.ndarray | None,
        seed: int,
        has_beam: bool,
        threads: int = 1,
    ) -> float:
        """Step `weights` down the gradient of each part of `order` in turn; see trf_steps."""

def online_epoch(
    examples: Examples,
    order: np.ndarray,
    rule: str,
    weights: np.ndarray,
    variances: np.ndarray | None,
    totals: np.ndarray | None,
    *,
    steps: int,
    rate: float,
    decay: float,
    c: float,
    variant: int,
    error_sensitive: bool,
) -> float: ...
def count_pairs(
    rows: _Rows, targets: np.ndarray, weights: np.ndarray, is_edge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that occur and their sums; see src_c/chain/pairs.h."""
