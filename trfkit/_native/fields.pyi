from typing import Any

import numpy as np

class Graph:
    """A factor graph's structure. Rows are int32 states, with -1 for what is unobserved."""

    cells: int
    def __init__(
        self, states: np.ndarray, scope_offsets: np.ndarray, scopes: np.ndarray
    ) -> None: ...
    def table_offsets(self) -> np.ndarray: ...
    def count(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight of the complete rows that select each cell."""

    def score(self, tables: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each complete row's ln p + ln Z."""

    def eliminate(
        self,
        tables: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        counts: np.ndarray | None = None,
        *,
        max_table: int,
    ) -> np.ndarray:
        """Each row's ln Z. Adds weight × p(cell | row) to `counts`."""

    def complete(
        self, tables: np.ndarray, row: np.ndarray, count: int, stream: int | None, *, max_table: int
    ) -> np.ndarray | None:
        """Exact draws or, with no stream, the most probable row. None if the row is impossible."""

    def gibbs(
        self,
        tables: np.ndarray,
        betas: np.ndarray,
        chains: np.ndarray,
        evidence: np.ndarray,
        rngs: np.ndarray,
        log_weights: np.ndarray | None = None,
    ) -> None:
        """A sweep for each of `betas` but the first."""

    def pseudo_likelihood(
        self,
        tables: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        gradient: np.ndarray | None = None,
    ) -> np.ndarray: ...
    def mean_field(self, tables: np.ndarray, row: np.ndarray, beliefs: np.ndarray) -> float:
        """One sweep, and the energy functional after it."""

class Spins:
    """An Ising model, from a symmetric SciPy CSR matrix, in which only the `free` spins move."""

    def __init__(self, couplings: Any, fields: np.ndarray, free: np.ndarray) -> None: ...
    def sweep(self, chains: np.ndarray, rngs: np.ndarray, sweeps: int) -> None: ...

class Machine:
    """A view of an RBM's float32 arrays. `down` goes from the hidden layer to the visible."""

    def __init__(
        self, weights: np.ndarray, visible_bias: np.ndarray, hidden_bias: np.ndarray
    ) -> None: ...
    def activate(self, rows: np.ndarray) -> np.ndarray:
        """The probability that each unit of the other layer is on."""

    def sum_out(self, rows: np.ndarray, *, down: bool = False) -> np.ndarray:
        """What summing the other layer out adds to each row's ln p."""

    def sweep(
        self,
        visible: np.ndarray,
        hidden: np.ndarray,
        rngs: np.ndarray,
        sweeps: int,
        base: np.ndarray | None = None,
        betas: np.ndarray | None = None,
        log_weights: np.ndarray | None = None,
    ) -> None:
        """Move chains that are held as p(h | v). With `base`, anneal them."""

def update_weights(
    weights: np.ndarray, keep: float, visible: np.ndarray, hidden: np.ndarray
) -> None:
    """weights = keep × weights + visibleᵀ hidden, in place."""
