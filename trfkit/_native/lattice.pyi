from collections.abc import Callable, Sequence

import numpy as np

from trfkit._native.sentences import WordScorer

class LatticeGraph:
    """A lattice's shape. Words and scores are arrays beside the links; word 0 is none."""

    def __init__(self, starts: np.ndarray, ends: np.ndarray, nodes: int, start: int, end: int):
        """A cycle raises `graphlib.CycleError`, whose argument is one of its nodes."""
    def through(self, scores: np.ndarray, best_only: bool = False) -> tuple[np.ndarray, float]:
        """ln Σ exp(score), or the highest score, of the paths through each link, and of all."""
    def forward(self, scores: np.ndarray) -> np.ndarray:
        """The highest score of a path from the start to each node."""
    def best_paths(
        self, words: np.ndarray, scores: np.ndarray, count: int, limit: int
    ) -> list[np.ndarray] | None:
        """The links of the best paths that differ in words; None if that passes `limit`."""
    def closest_path(self, words: np.ndarray, scores: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The links of the best of the paths that have the fewest edits from `target`."""
    def expand(
        self,
        words: np.ndarray,
        scores: np.ndarray,
        models: Models,
        beam: float,
        max_states: int,
        limit: int,
    ) -> np.ndarray | None:
        """Records of start, end, link and score, from node 0 to node 1; None past `limit`."""
    def place(
        self,
        words: np.ndarray,
        times: np.ndarray | None,
        posteriors: np.ndarray,
        least: float,
        pivot: np.ndarray,
    ) -> tuple[np.ndarray, int]:
        """Each link's bin or -1, and the number of bins."""

class Models:
    """A weighted sum of language models, over the words of one lattice.

    A part is a scorer; whether to use its own states, or else its last `order - 1` words; its
    weight; and its word numbers for each of the lattice's words, with their offsets. `phrases`
    takes a state of its own, at first 0, and a word, and gives the next state and a further score.
    """

    def __init__(
        self,
        parts: Sequence[tuple[WordScorer, bool, float, np.ndarray, np.ndarray]],
        phrases: Callable[[int, int], tuple[int, float]] | None = None,
    ): ...

def split_slf(text: bytes) -> tuple[np.ndarray, list[str], list[str], int | None]:
    """Records of line, name, text and number; the names; the texts; and where a fault is."""
