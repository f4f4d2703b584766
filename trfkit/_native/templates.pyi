import numpy as np

from trfkit._native.core import Lexicon

CODE_POINTS: int
MAX_REACH: int
MAX_STEPS: int

class Index:
    """Numbers for attributes' keys. Any number of threads may read it while none adds."""

    def __init__(self, keys: np.ndarray) -> None: ...
    def __len__(self) -> int: ...
    def keys(self) -> np.ndarray: ...
    def new_names(self) -> tuple[np.ndarray, np.ndarray]:
        """The names of the attributes that expanding added, end to end, and their offsets."""

class Program:
    """Templates as rows of the structs in src_c/templates/expand.h."""

    def __init__(
        self,
        templates: np.ndarray,
        macros: np.ndarray,
        views: np.ndarray,
        steps: np.ndarray,
        texts: Lexicon,
        edges: int,
        keys: int,
    ) -> None: ...
    def expand(
        self, text: bytes, fields: np.ndarray, starts: np.ndarray, index: Index, grow: bool
    ) -> tuple[np.ndarray, np.ndarray]: ...

def select_names(
    text: np.ndarray, offsets: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]: ...
def name_keys(names: list[bytes]) -> np.ndarray: ...
def cut_words(
    text: bytes, bounds: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The texts between `bounds` as a table's fields, each token's code points, and the starts."""

def phrase_keys(phrases: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The keys of each phrase's beginnings and of its whole, and where each phrase's keys end."""

def mark_phrases(
    text: bytes, fields: np.ndarray, starts: np.ndarray, index: Index, lists: np.ndarray, count: int
) -> np.ndarray:
    """uint8 [tokens, count]: the bits of src_c/templates/phrases.h."""
