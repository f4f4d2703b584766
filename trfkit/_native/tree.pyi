import numpy as np

class Forest:
    """Each vertex's parent, or -1. Inference overwrites `vertex`; `kinds` index `edge`."""

    on_cycles: np.ndarray
    def __init__(self, parents: np.ndarray) -> None: ...
    def sum_product(
        self, vertex: np.ndarray, edge: np.ndarray, kinds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each vertex's share of ln Z, its marginal, and the edges' marginals summed by kind."""

    def max_product(
        self, vertex: np.ndarray, edge: np.ndarray, kinds: np.ndarray
    ) -> np.ndarray: ...
