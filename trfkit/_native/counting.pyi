from collections.abc import Sequence

import numpy as np

class RecordFormat:
    width: int
    def __init__(self, bits: Sequence[int], has_place: bool) -> None: ...
    def pack(
        self,
        stream: np.ndarray,
        distances: Sequence[int],
        maps: Sequence[np.ndarray | None],
        is_padded: bool,
        place: int,
    ) -> np.ndarray:
        """The stream opens with its boundary symbol, which is the largest."""

    def sort(self, records: np.ndarray) -> np.ndarray:
        """In place. The result is the start of `records`, with one row for each key."""

    def unpack(self, records: np.ndarray) -> np.ndarray: ...
    def search(self, records: np.ndarray, keys: np.ndarray, bits: int) -> np.ndarray: ...
