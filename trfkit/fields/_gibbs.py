"""Gibbs chains on any factor graph, and annealed importance sampling with them."""

import numpy as np

from trfkit._core.errors import InputError
from trfkit.fields import _chains
from trfkit.fields._potentials import UNOBSERVED, Potentials

_START_TABLE = 1 << 16
_START_CHAINS = 32
_START_SWEEPS = 500


class Chains:
    """One chain for each row of `evidence`, which it holds fixed. They start uniformly."""

    def __init__(
        self, potentials: Potentials, evidence: np.ndarray, rng: np.random.Generator, threads: int
    ) -> None:
        self._potentials, self._rng, self._threads = potentials, rng, threads
        self._evidence = np.ascontiguousarray(evidence)
        self._streams = _chains.streams(rng, len(evidence))
        drawn = rng.integers(0, potentials.states, evidence.shape, np.int32)
        self.rows = np.ascontiguousarray(np.where(evidence == UNOBSERVED, drawn, evidence))

    def sweep(self, tables: np.ndarray, sweeps: int = 1) -> None:
        self._run(tables, np.ones(sweeps + 1), None)

    def anneal(self, tables: np.ndarray, sweeps: int) -> np.ndarray:
        """Go from the uniform distribution to `tables`. Each weight's expectation is Z."""
        free = self._evidence == UNOBSERVED
        log_weights = free @ np.log(self._potentials.states)
        # A zero would kill a chain at its first step, so on the way it is only very unlikely.
        floor = tables.min(where=tables > -np.inf, initial=0) - 30
        betas = np.linspace(0, 1, sweeps + 1)
        self._run(np.maximum(tables, floor), betas, log_weights)
        return np.where(self._possible(tables), log_weights, -np.inf)

    def avoid_zeros(self, tables: np.ndarray) -> None:
        """Move to rows of positive probability, which single updates might never find."""
        if not np.isneginf(tables).any():
            return
        distinct, kinds = np.unique(self._evidence, axis=0, return_inverse=True)
        for kind, evidence in enumerate(distinct):
            chains = np.flatnonzero(kinds.ravel() == kind)
            self.rows[chains] = self._completions(tables, evidence, len(chains))

    def _completions(self, tables: np.ndarray, evidence: np.ndarray, count: int) -> np.ndarray:
        """Exact draws where they are cheap, and otherwise the survivors of annealing."""
        stream = int(_chains.streams(self._rng, 1)[0])
        try:
            rows = self._potentials.graph.complete(
                tables, evidence, count, stream, max_table=_START_TABLE
            )
        except InputError:
            copies = np.tile(evidence, (max(count, _START_CHAINS), 1))
            scouts = Chains(self._potentials, copies, self._rng, self._threads)
            survivors = scouts.rows[scouts.anneal(tables, _START_SWEEPS) > -np.inf]
            if not len(survivors):
                raise nothing_found() from None
            return survivors[np.arange(count) % len(survivors)]
        if rows is None:
            raise impossible(evidence)
        return rows

    def _possible(self, tables: np.ndarray) -> np.ndarray:
        return self._potentials.graph.score(tables, self.rows) > -np.inf

    def _run(self, tables: np.ndarray, betas: np.ndarray, log_weights: np.ndarray | None) -> None:
        def work(part: slice, first: int, last: int) -> None:
            self._potentials.graph.gibbs(
                tables,
                betas[first : last + 1],
                self.rows[part],
                self._evidence[part],
                self._streams[part],
                None if log_weights is None else log_weights[part],
            )

        cost = 4 * (len(self._potentials.factors.scopes) + len(self._potentials.states))
        _chains.advance(work, len(self.rows), len(betas) - 1, cost, self._threads)


def impossible(evidence: np.ndarray) -> InputError:
    if (evidence == UNOBSERVED).all():
        return InputError("every assignment is impossible: the tables' zeros rule them all out")
    return InputError("the evidence is impossible: the tables' zeros give it probability 0")


def nothing_found() -> InputError:
    return InputError(
        "no chain found an assignment that avoids the tables' zeros; the evidence may be "
        "impossible, or the zeros too many for sampling"
    )
