import numpy as np

from trfkit._native.core import Lexicon

_Table = tuple[np.ndarray, np.ndarray, np.ndarray]
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray | None]

class BadLine(Exception):
    """Its arguments are the line, from 0, and its column count or the field at fault."""

def parse(text: bytes, dialect: str, columns: int) -> _Table:
    """The fields' spans, the sequences' starts, and each token's line from 0."""

def parse_crfsuite(
    text: bytes, attributes: Lexicon, grow: bool
) -> tuple[_Table, _Rows, np.ndarray]:
    """A table of the labels, the attributes' rows, and the sequences' weights."""

def number(text: bytes, fields: np.ndarray, column: int, lexicon: Lexicon) -> np.ndarray: ...
def write(
    text: bytes,
    fields: np.ndarray,
    column: int,
    labels: Lexicon,
    numbers: np.ndarray,
    replace: bool,
) -> bytes: ...
