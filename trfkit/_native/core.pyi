from collections.abc import Iterable, Iterator

import numpy as np

def usable_widths() -> tuple[str, ...]:
    """The vector widths that this processor has and TRFKIT_SIMD allows, narrowest first."""

class Lexicon:
    """Numbers for strings, in order of first sight."""

    def __init__(self, strings: Iterable[str] = ()) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, number: int) -> str: ...
    def __iter__(self) -> Iterator[str]: ...
    def add(self, text: str) -> int: ...
    def find(self, text: str) -> int:
        """The string's number, or -1."""

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The strings end to end as UTF-8, and the offsets between them."""

    @classmethod
    def from_arrays(cls, text: np.ndarray, offsets: np.ndarray) -> Lexicon: ...
