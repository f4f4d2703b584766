"""The scores of every labelling of some sequences, and all that can be inferred from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trfkit._native.chain import Chains, padded
from trfkit._tagging.settings import TRELLIS_CELLS


class Posteriors(NamedTuple):
    log_z: np.ndarray
    """float64 [sequences]; not finite where no path is allowed."""
    marginals: np.ndarray
    """float32 [tokens, labels]"""
    pair_counts: np.ndarray
    """float64 [labels, labels]: expected transitions, summed over all the sequences."""


@dataclass(frozen=True)
class Trellis:
    """Rows are padded as the kernels want them; what is ruled out scores -inf.

    Inference works on a copy of the scores, unless it is told that it may `consume` them.
    """

    scores: np.ndarray  # float32 [tokens, stride]
    starts: np.ndarray  # int64 [sequences + 1]
    transitions: np.ndarray  # float32 [labels, stride], or one such into each token

    @classmethod
    def of(cls, scores: np.ndarray, starts: np.ndarray, transitions: np.ndarray) -> "Trellis":
        """From plain [tokens, labels] scores and [labels, labels] transitions."""
        return cls(pad(scores, -np.inf), np.ascontiguousarray(starts, np.int64), pad(transitions))

    @property
    def labels(self) -> int:
        return self.transitions.shape[-2]

    def into(self, tokens: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """[tokens, targets, labels]: the transitions from every label into each token's targets."""
        if self.transitions.ndim == 3:
            return self.transitions[tokens[:, None], :, targets]
        return self.transitions.T[targets]

    def viterbi(self, *, consume: bool = False) -> np.ndarray:
        """Each token's label on its sequence's best path; -1 where no path is allowed."""
        scores = self.scores if consume else self.scores.copy()
        return Chains(scores, self.starts, self.transitions).viterbi()

    def nbest(self, count: int) -> list[np.ndarray]:
        """For each sequence, up to `count` paths as rows, the best first."""
        chains = Chains(self.scores.copy(), self.starts, self.transitions)
        return [chains.nbest(number, count) for number in range(len(self.starts) - 1)]

    def posteriors(
        self,
        *,
        count_pairs: bool = True,
        weights: np.ndarray | None = None,
        filtered: np.ndarray | None = None,
    ) -> Posteriors:
        """Each sequence's marginals and transitions count as often as its weight says.

        `filtered`, shaped like the scores, gets ln p(y_t | the scores up to t) plus a constant.
        """
        marginals = self.scores.copy()
        own = self.transitions.copy() if self.transitions.ndim == 3 else self.transitions
        chains = Chains(marginals, self.starts, own)
        log_z, pairs = chains.posteriors(count_pairs, weights, filtered)
        return Posteriors(log_z, marginals[:, : self.labels], pairs[:, : self.labels])

    def log_z(self) -> np.ndarray:
        return np.nan_to_num(self.posteriors(count_pairs=False).log_z, nan=-np.inf, neginf=-np.inf)

    def normalize_steps(self) -> None:
        """Make each step a distribution of its own, as in a MEMM."""
        Chains(self.scores, self.starts, self.transitions).normalize_steps()

    def add_at_ends(
        self, *, first: np.ndarray | None = None, last: np.ndarray | None = None
    ) -> None:
        """Add a score for each label to the first or the last token of every sequence."""
        for scores, tokens in (first, self.starts[:-1]), (last, self.starts[1:] - 1):
            if scores is not None and scores.any():
                self.scores[tokens[np.diff(self.starts) > 0], : self.labels] += scores

    def restricted(self, allowed: np.ndarray) -> "Trellis":
        """With only the labels that `allowed` [tokens, labels] marks."""
        return replace(self, scores=np.where(pad(allowed) > 0, self.scores, np.float32(-np.inf)))

    def path_scores(self, paths: np.ndarray, first: int) -> np.ndarray:
        """The score of each row of `paths`, for the sequence that starts at token `first`."""
        tokens = first + np.arange(paths.shape[1])
        pairs = paths[:, :-1], paths[:, 1:]
        steps = self.transitions[(tokens[1:], *pairs) if self.transitions.ndim == 3 else pairs]
        return self.scores[tokens, paths].sum(1, np.float64) + steps.sum(1, np.float64)


def pieces(starts: np.ndarray, cells_per_token: int) -> Iterator[tuple[int, int]]:
    """Runs of sequences whose trellises are of a modest size."""
    first, tokens = 0, TRELLIS_CELLS // cells_per_token
    while first < len(starts) - 1:
        last = max(int(np.searchsorted(starts, starts[first] + tokens, "right")) - 1, first + 1)
        yield first, last
        first = last


def pad(rows: np.ndarray, filler: float = 0.0) -> np.ndarray:
    """A float32 copy whose last axis, over labels, has the length that the kernels want."""
    labels = rows.shape[-1]
    result = np.full((*rows.shape[:-1], padded(labels)), filler, np.float32)
    result[..., :labels] = rows
    return result
