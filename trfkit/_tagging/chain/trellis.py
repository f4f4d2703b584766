"""The scores of every labelling of some sequences, and all that can be inferred from them.

A graph says which label may follow which. It is bool [labels + 2, labels]: a row for each label's
successors, then the labels that may come first, then those that may come last.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._metrics.spans import BEGIN, END, INSIDE, Scheme
from trfkit._native.chain import Chains, padded
from trfkit._tagging.inputs.labels import Label, read_label_pairs

FIRST, LAST = -2, -1
MAX_NBEST = 10_000
TRELLIS_CELLS = 1 << 20  # 4 MB of scores at a time, however many labels there are.

_EXPECTED = 'allowed_transitions must be "bio", "bioes" or a list of (label, next label) pairs'


def allowed_graph(allowed: Any, labels: Sequence[Label]) -> np.ndarray:
    """The allowed steps, from None, a scheme's name, or pairs with None for either end."""
    if allowed is None:
        return np.ones((len(labels) + 2, len(labels)), bool)
    if isinstance(allowed, str) and allowed in ("bio", "bioes"):
        return _legal_graph(allowed, labels)
    return _listed_graph(listed_pairs(allowed), labels)


def listed_pairs(allowed: Any) -> list[list[Any]]:
    allowed = read_label_pairs(allowed) if isinstance(allowed, os.PathLike) else allowed
    pairs = list(allowed) if isinstance(allowed, Iterable) else [allowed]
    if not pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise ParameterError(f"{_EXPECTED}, not {allowed!r:.60}")
    return sorted(map(list, pairs), key=repr)


def log_graph(graph: np.ndarray) -> np.ndarray:
    return np.where(graph, 0, -np.inf).astype(np.float32)


def _legal_graph(name: str, labels: Sequence[Label]) -> np.ndarray:
    scheme = Scheme.of(labels)
    if not scheme.describes_spans or scheme.marks_ends != (name == "bioes"):
        shown = ", ".join(map(str, labels[:8]))
        raise ParameterError(f"the labels ({shown}) do not follow the {name.upper()} scheme")
    is_open = np.isin(scheme.roles, (BEGIN, INSIDE))
    continues = np.isin(scheme.roles, (INSIDE, END))
    must_go_on = is_open if name == "bioes" else np.zeros(len(labels), bool)
    joined = is_open[:, None] & (scheme.types[:, None] == scheme.types)
    return np.vstack([np.where(continues, joined, ~must_go_on[:, None]), ~continues, ~must_go_on])


def _listed_graph(pairs: list[list[Any]], labels: Sequence[Label]) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(labels)}
    graph = np.zeros((len(labels) + 2, len(labels)), bool)
    for pair in pairs:
        if unknown := [label for label in pair if label is not None and label not in labels]:
            raise ParameterError(f"allowed_transitions names {unknown[0]!r:.40}, which is no label")
        before, after = map(numbers.get, pair)
        if after is not None:
            graph[FIRST if before is None else before, after] = True
        elif before is not None:
            graph[LAST, before] = True
    for end in FIRST, LAST:
        graph[end] |= not graph[end].any()
    return graph


class Posteriors(NamedTuple):
    log_z: np.ndarray
    """float64 [sequences]; not finite where no path is allowed."""
    marginals: np.ndarray
    """float32 [tokens, labels]"""
    pair_counts: np.ndarray
    """float64 [labels, labels]: expected transitions, summed over all the sequences."""


@dataclass(frozen=True)
class Trellis:
    """The scores of a batch of sequences, padded for the kernels. -inf rules a label out.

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

    def likeliest(self, count: int, log_z: np.ndarray) -> list[list[tuple[list[int], float]]]:
        """For each sequence, those paths with their probabilities."""
        result = []
        for paths, first, own in zip(self.nbest(count), self.starts, log_z, strict=False):
            chances = np.exp(np.minimum(self.path_scores(paths, first) - own, 0))
            result.append(list(zip(paths.tolist(), chances.tolist(), strict=True)))
        return result

    def posteriors(
        self,
        *,
        count_pairs: bool = True,
        weights: np.ndarray | None = None,
        filtered: np.ndarray | None = None,
    ) -> Posteriors:
        """Run forward-backward. Each sequence counts as often as its weight says.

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

    def constrained(self, graph: np.ndarray) -> "Trellis":
        """With the graph's scores added. It shares this one's scores, and changes them."""
        self.add_at_ends(first=graph[FIRST], last=graph[LAST])
        return replace(
            self, transitions=self.transitions + pad(graph[:FIRST], columns=self.scores.shape[1])
        )

    def restricted(self, allowed: np.ndarray) -> "Trellis":
        """With only the labels that `allowed` [tokens, labels] marks."""
        marks = pad(allowed, columns=self.scores.shape[1])
        return replace(self, scores=np.where(marks > 0, self.scores, np.float32(-np.inf)))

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


def pad(rows: np.ndarray, filler: float = 0.0, columns: int = 0) -> np.ndarray:
    """A float32 copy whose last axis, over labels, has the length that the kernels want.

    A model whose labels have parts needs room for more `columns`.
    """
    labels = rows.shape[-1]
    result = np.full((*rows.shape[:-1], padded(max(labels, columns))), filler, np.float32)
    result[..., :labels] = rows
    return result
