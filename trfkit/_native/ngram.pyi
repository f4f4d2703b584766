from collections.abc import Sequence

import numpy as np

from trfkit._native.core import Lexicon
from trfkit._native.sentences import WordScorer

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

    def next(
        self, successors: Sequence[tuple[np.ndarray, ...]], histories: np.ndarray
    ) -> np.ndarray:
        """[histories, words + 1] The log probability of every word, and of the end."""

    def draw(
        self, successors: Sequence[tuple[np.ndarray, ...]], histories: np.ndarray, seed: int
    ) -> np.ndarray:
        """A word after each history; see src_c/ngram/sample.h."""

class NgramScorer(WordScorer):
    def __init__(
        self, vocabulary: object, tables: Tables, is_context: Sequence[np.ndarray]
    ) -> None: ...

def scramble(keys: np.ndarray, bits: int, undo: bool) -> None: ...
def pack(values: np.ndarray, bits: int) -> np.ndarray: ...
def tally(ngrams: np.ndarray, counters: np.ndarray, with_places: bool) -> np.ndarray: ...
def rank_buckets(sizes: np.ndarray) -> None: ...
def choose_pilots(
    keys: np.ndarray, is_last: bool, taken: np.ndarray, slots: int, pilots: np.ndarray
) -> int:
    """The number of keys that are done. InputError if one is given twice."""

def slots_of(
    pilots: np.ndarray, slots: int, contexts: np.ndarray, words: np.ndarray
) -> np.ndarray: ...
def scatter(values: np.ndarray, places: np.ndarray, target: np.ndarray, first: int) -> None: ...

class KneserNey:
    tallies: np.ndarray  # [order, 8], as trf_kn_tally has them.
    discounts: np.ndarray  # [order, 4], to be set between the passes.
    def __init__(self, boundary: int, prune: Sequence[int]) -> None: ...
    def adjust(self, rows: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items, and the number of contexts and of n-grams that they keep in each order."""

    def smooth(self, items: np.ndarray, sizes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """From what `adjust` gave: each order's contexts and n-grams."""

def parse_arpa(
    text: bytes, line: int, order: int, lexicon: Lexicon
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int] | None]:
    """Each row's words, weights and line number; then the first fault and its line, if any."""

def format_arpa(lexicon: Lexicon, words: np.ndarray, weights: np.ndarray) -> bytes: ...
