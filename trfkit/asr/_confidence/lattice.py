"""Word lattices, and the posteriors of their links.

forward[v] = ln Σ exp(forward[u] + score) over links u→v, and backward likewise. Acoustic scores
run to many thousands, so everything stays in logarithms.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from trfkit import _checks
from trfkit._errors import InputError

Link = tuple[int, int, str, float]


class Lattice:
    """A graph without cycles, whose paths from `start` to `end` are an utterance's hypotheses.

    A link is (from node, to node, word or "", natural-log score), with nodes numbered from 0.
    `start` and `end` default to the only nodes that no link enters and leaves. `times` gives each
    node's time in seconds.

    Attributes:
        starts, ends, words, scores: The parts of each link, in the order given.
    """

    def __init__(
        self,
        utterance: str,
        links: Iterable[Link],
        *,
        start: int | None = None,
        end: int | None = None,
        times: Sequence[float] | None = None,
    ) -> None:
        self.utterance, self.times = utterance, times
        if not (rows := list(links)):
            raise InputError(f"the lattice of {utterance} has no links")
        self.starts, self.ends, self.words, self.scores = (list(p) for p in zip(*rows, strict=True))
        self._node_count = max(*self.starts, *self.ends) + 1
        if min(*self.starts, *self.ends) < 0 or (times and len(times) < self._node_count):
            raise InputError(f"the lattice of {utterance} has a link to a node that it lacks")
        if not all(score < math.inf for score in self.scores):
            raise InputError(f"the lattice of {utterance} has a score that is NaN or infinite")
        self._order = self._sorted_links()
        self.start = self._only(start, {*self.starts} - {*self.ends}, "start")
        self.end = self._only(end, {*self.ends} - {*self.starts}, "end")
        if self._forward(self.scores, max)[self.end] == -math.inf:
            raise InputError(f"no path leads from start to end in the lattice of {utterance}")

    def __repr__(self) -> str:
        return f"<Lattice of {self.utterance}: {len(self.words)} links>"

    def posteriors(self, *, scale: float = 1.0) -> np.ndarray:
        """The probability of each link, when a path's goes with exp(`scale` · its score)."""
        scale = _checks.number("scale", scale, 0, 1e6)
        scores = [scale * score if score > -math.inf else score for score in self.scores]
        forward = np.array(self._forward(scores, _log_add))
        backward = np.array(self._backward(scores, _log_add))
        return np.exp(forward[self.starts] + scores + backward[self.ends] - forward[self.end])

    def best_path(self) -> str:
        """The words of the path with the highest score."""
        return " ".join(filter(None, (self.words[link] for link in self._best_links())))

    def _best_links(self) -> list[int]:
        backward = self._backward(self.scores, max)
        path, node = [], self.start
        for link in self._order:
            through = self.scores[link] + backward[self.ends[link]]
            if self.starts[link] == node != self.end and through == backward[node]:
                path.append(link)
                node = self.ends[link]
        return path

    def _forward(self, scores: list[float], add: Callable[[float, float], float]) -> list[float]:
        return self._sweep(self.start, self._order, self.starts, self.ends, scores, add)

    def _backward(self, scores: list[float], add: Callable[[float, float], float]) -> list[float]:
        return self._sweep(self.end, self._order[::-1], self.ends, self.starts, scores, add)

    def _sweep(
        self,
        origin: int,
        order: list[int],
        sources: list[int],
        targets: list[int],
        scores: list[float],
        add: Callable[[float, float], float],
    ) -> list[float]:
        totals = [-math.inf] * self._node_count
        totals[origin] = 0.0
        for link in order:
            totals[targets[link]] = add(totals[targets[link]], totals[sources[link]] + scores[link])
        return totals

    def _sorted_links(self) -> list[int]:
        """The links, each after all those that lead to it."""
        graph: TopologicalSorter[int] = TopologicalSorter()
        for start, end in zip(self.starts, self.ends, strict=True):
            graph.add(end, start)
        try:
            place = {node: at for at, node in enumerate(graph.static_order())}
        except CycleError as error:
            raise InputError(
                f"the lattice of {self.utterance} has a cycle through node {error.args[1][0]}; "
                "give a decoder's output, not a grammar"
            ) from None
        return sorted(range(len(self.starts)), key=lambda link: place[self.starts[link]])

    def _only(self, given: int | None, candidates: set[int], role: str) -> int:
        if given is None and len(candidates) == 1:
            return candidates.pop()
        if given is None or not 0 <= given < self._node_count:
            raise InputError(
                f"the lattice of {self.utterance} could {role} at any of the nodes "
                f"{sorted(candidates)[:5]}; name one with {role}="
            )
        return given


def _log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))
