import numpy as np

from trfkit._native.core import Lexicon

def encode(
    lines: bytes, lexicon: Lexicon, unknown: int, characters: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Word numbers, and the offsets between lines. A negative `unknown` lets the lexicon grow."""

class State: ...

class Scorer:
    order: int
    def __init__(self, vocabulary: object, order: int, model: object = None) -> None: ...
    def last_word_score(self, words: np.ndarray) -> float: ...
    def score(self, sentence: object) -> float | None: ...
