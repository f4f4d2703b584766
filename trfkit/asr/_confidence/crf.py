"""A linear-chain CRF over a sausage, on the tagger's kernels.

    score(slice, state) = slice features · W[kind of state] + rival features · v

The states of a slice differ, so those that it lacks score -inf.
"""

from dataclasses import dataclass

import numpy as np

from trfkit._tagging.chain.trellis import Trellis
from trfkit.asr._confidence.encoding import Features
from trfkit.asr._confidence.states import KINDS, NONE, RIVAL, STATES

_KIND_OF = np.minimum(np.arange(STATES), RIVAL)


def weight_count(slice_width: int, rival_width: int) -> int:
    return slice_width * KINDS + rival_width + STATES * STATES


@dataclass(frozen=True)
class SausageChains:
    starts: np.ndarray  # [utterances + 1]
    present: np.ndarray  # bool [slices, STATES]
    slices: Features
    rivals: Features

    @classmethod
    def of(
        cls, starts: np.ndarray, table: np.ndarray, slices: Features, rivals: Features
    ) -> "SausageChains":
        present = table >= 0
        present[:, NONE] = True
        return cls(starts, present, slices, rivals)

    def scores(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[slices, STATES] for the states, and [STATES, STATES] for the transitions."""
        by_kind, by_rival, transitions = np.split(
            weights, [self.slices.width * KINDS, -(STATES**2)]
        )
        scores = self.slices.times(by_kind.reshape(-1, KINDS))[:, _KIND_OF]
        scores[:, RIVAL:][self.present[:, RIVAL:]] += self.rivals.times(by_rival)
        return np.where(self.present, scores, np.float32(-np.inf)), transitions.reshape(STATES, -1)

    def marginals(self, weights: np.ndarray) -> np.ndarray:
        scores, transitions = self.scores(weights)
        return Trellis.of(scores, self.starts, transitions).posteriors(count_pairs=False).marginals


class SausageLikelihood:
    """The negative log probability of the right states, for `minimize`."""

    def __init__(self, chains: SausageChains, states: np.ndarray) -> None:
        self.chains = chains
        self.right = np.arange(len(states)), states
        follows = np.setdiff1d(self.right[0], chains.starts, assume_unique=False)
        self.pairs = np.zeros((STATES, STATES))
        np.add.at(self.pairs, (states[follows - 1], states[follows]), 1)

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        chains = self.chains
        scores, transitions = chains.scores(weights)
        log_z, excess, pairs = Trellis.of(scores, chains.starts, transitions).posteriors()
        excess[self.right] -= 1  # Expected counts less observed ones.
        by_kind = excess @ np.eye(KINDS, dtype=np.float32)[_KIND_OF]
        by_rival = excess[:, RIVAL:][chains.present[:, RIVAL:]]
        parts = chains.slices.transposed_times(by_kind), chains.rivals.transposed_times(by_rival)
        np.concatenate([*map(np.ravel, parts), (pairs - self.pairs).ravel()], out=gradient)
        observed = scores[self.right].sum(dtype=np.float64) + (self.pairs * transitions).sum()
        return float(log_z.sum() - observed)
