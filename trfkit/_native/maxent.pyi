from typing import Any

import numpy as np

from trfkit._native.core import Lexicon

FORMATS: tuple[str, ...]

class Sparse:
    """Compressed sparse lines, each with `width` places; see maxent/maxent.h."""

    offsets: np.ndarray
    indices: np.ndarray
    values: np.ndarray | None
    width: int

    def __init__(
        self, offsets: np.ndarray, indices: np.ndarray, values: np.ndarray | None, width: int
    ) -> None: ...
    def __len__(self) -> int: ...

class Pairs:
    """The (attribute, label) pairs that have weights: all of them, unless `starts` is given."""

    attributes: int
    labels: int
    size: int
    starts: np.ndarray | None
    label_of: np.ndarray | None

    def __init__(
        self,
        attributes: int,
        labels: int,
        starts: np.ndarray | None = None,
        label_of: np.ndarray | None = None,
    ) -> None: ...

class Targets:
    """The groups of rows that are normalised together, and each row's observed label and count."""

    starts: np.ndarray
    gold: np.ndarray
    counts: np.ndarray
    labels: int

    def __init__(
        self, starts: np.ndarray, gold: np.ndarray, counts: np.ndarray, labels: int
    ) -> None: ...

def score(rows: Sparse, pairs: Pairs, weights: np.ndarray, threads: int) -> np.ndarray: ...
def expect(
    rows: Sparse,
    pairs: Pairs,
    targets: Targets,
    weights: np.ndarray,
    cells: np.ndarray,
    threads: int,
    *,
    subtract: bool,
) -> float:
    """Fill `cells` with expected counts, less the observed ones if `subtract`. Gives the loss."""

def collect(
    columns: Sparse, pairs: Pairs, cells: np.ndarray, sums: np.ndarray, threads: int
) -> None:
    """Fill `sums` with each pair's sum of value times cell over the rows."""

def descend(
    rows: Sparse,
    pairs: Pairs,
    targets: Targets,
    cells: np.ndarray | None,
    order: np.ndarray,
    gain: float,
    moves: np.ndarray,
    drifts: np.ndarray,
    decays: np.ndarray,
) -> None:
    """A classifier's stochastic steps, which change `moves`; see maxent/maxent.h."""

BUCKETS: int
MAX_NGRAM: int
DUAL_BLOCK: int

def ascend(
    rows: Sparse,
    targets: Targets,
    order: np.ndarray,
    l2: float,
    weights: np.ndarray,
    distributions: np.ndarray,
) -> tuple[float, float]:
    """Dual steps, which change the last two. Gives the loss and the gap; see maxent/maxent.h."""

def hash_ngrams(
    texts: bytes, words: int, shortest: int, longest: int, numbers: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Rows`' arrays for texts that each end in a NUL; see maxent/ngrams.h."""

def weigh_ngrams(
    offsets: np.ndarray, attributes: np.ndarray, values: np.ndarray, idf: np.ndarray
) -> np.ndarray:
    """Those values times their attributes' `idf`, in rows of length 1."""

class BadField(Exception):
    """Its arguments are the line, from 0, and the field, which is empty for a missing label."""

class ExampleReader:
    """For one thread; see maxent/examples.h."""

    def __init__(self, file_format: str, attributes: Lexicon, *, grow: bool) -> None: ...
    def read(
        self, text: bytes, labelled: bool, tabbed: bool
    ) -> tuple[list[str], np.ndarray, Any, np.ndarray]:
        """The labels, each example's place among them, `Rows`' arrays and the lines from 0."""
