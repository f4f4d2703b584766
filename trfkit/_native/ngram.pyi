from collections.abc import Sequence

import numpy as np

from trfkit._native.core import Lexicon
from trfkit._native.sentences import Scorer

MAX_ORDER: int
PACKED_CODES: int
PACKED_BLOCK: int

class Tables:
    """One table for each order, as src_c/ngram/table.h describes. An entry is a row of 4 int32."""

    entries: list[np.ndarray]
    pilots: list[np.ndarray]

    def append(self, entries: np.ndarray, pilots: np.ndarray) -> None: ...
    def append_packed(
        self, arrays: Sequence[np.ndarray], count: int, bits: tuple[int, int, int]
    ) -> None:
        """Add an order as src_c/ngram/packed.h describes, after the unigrams or another such."""

    def records(self, order: int) -> np.ndarray: ...
    def locate(self, rows: np.ndarray, length: int) -> np.ndarray:
        """The slot of the n-gram in the first `length` words of each row, or -1."""

    def score(
        self,
        words: np.ndarray,
        offsets: np.ndarray,
        begin: bool = True,
        matched: np.ndarray | None = None,
    ) -> np.ndarray:
        """ln p of each word and sentence end. `matched` gets the lengths of their n-grams."""

    def draw(
        self, successors: Sequence[tuple[np.ndarray, ...]], histories: np.ndarray, seed: int
    ) -> np.ndarray:
        """A word after each history; see src_c/ngram/sample.h."""

class NgramScorer(Scorer):
    def __init__(
        self, vocabulary: object, tables: Tables, is_context: Sequence[np.ndarray]
    ) -> None: ...

def scramble(keys: np.ndarray, bits: int, undo: bool) -> None: ...
def pack(values: np.ndarray, bits: int) -> np.ndarray: ...
def build_table(
    ngrams: np.ndarray, slots: int, buckets: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries, the pilots and each n-gram's slot. InputError if one is given twice."""

def count(
    tokens: np.ndarray, begin: int, ending: np.ndarray, shorter: np.ndarray
) -> list[np.ndarray]:
    """The contexts, suffixes, last words and counts of the next order. Updates `ending`."""

def smooth(
    columns: Sequence[np.ndarray], longer_suffixes: np.ndarray, prune: int, lower: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[float, float, float], bool]:
    """Probabilities, the contexts' back-off weights, discounts, and whether those are estimates."""

def parse_arpa(
    text: bytes, line: int, order: int, lexicon: Lexicon
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int] | None]:
    """Each row's words, weights and line number; then the first fault and its line, if any."""

def format_arpa(lexicon: Lexicon, words: np.ndarray, weights: np.ndarray) -> bytes: ...
