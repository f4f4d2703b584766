from collections.abc import Callable
from typing import Any

import numpy as np

from trfkit._native.core import Lexicon

FORM_CODES: int
FORM_MARK: int
FORM_SPLITS: int

def printed_scores(scores: np.ndarray) -> bytes:
    """Each score on a line, with six decimals."""

class TextEncoder:
    """Text to word numbers. See src_c/sentences/encode.h."""

    def __init__(
        self,
        lexicon: Lexicon,
        unknown: int,
        characters: bool,
        cut: Callable[[bytes], bytes] | None = None,
        find_form: Callable[[], tuple[np.ndarray | None, bool]] | None = None,
        is_subword: bool = False,
    ) -> None:
        """A negative `unknown` lets the lexicon grow. `cut` puts spaces between lines' tokens.

        Without `find_form`, words stay as they are written, and pay nothing for their spelling.
        """

    def encode(
        self, lines: bytes, is_prose: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Word numbers, the offsets between lines, and unknown words' places and spellings."""

    def reform(self, lines: bytes) -> bytes:
        """The lines in the model's form, without any lone marks, as text to learn from."""

    def score(
        self, scorer: WordScorer, sentence: object, begin: bool = True, end: bool = True
    ) -> float | None:
        """A short sentence's log probability. None leaves anything else to the batch code."""

    def tokens(self, text: str, is_prose: bool) -> tuple[list[int], float]:
        """The numbers of a word or a line, and what its unknown words pay for their spelling."""

class State:
    foreign: Any

class WordScorer:
    order: int
    def __init__(self, vocabulary: object, order: int, model: object = None) -> None: ...
    def last_word_score(self, words: np.ndarray) -> float: ...
