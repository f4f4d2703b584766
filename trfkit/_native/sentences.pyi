import numpy as np

from trfkit._native.core import Lexicon

def encode(
    lines: bytes, lexicon: Lexicon, unknown: int, characters: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Word numbers, and the offsets between lines. A negative `unknown` lets the lexicon grow."""
