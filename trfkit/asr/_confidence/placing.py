"""Putting a lattice's links into slices, so that every path meets its slices in order.

The best path's words open the first slices, as the pivot of Hakkani-Tür and Riccardi. Other links
follow, the likeliest first. Each node knows the last slice used before it and the first used after
it, and a link must go strictly between those of its two nodes. So no path has two words in one
slice, and a word's posterior in a slice is exactly the sum over the paths that put it there.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from trfkit.asr._confidence.lattice import Lattice

MIN_POSTERIOR = 1e-8  # Most of a big lattice's links are far below it, and are left out.
_SPACING = 1 << 64


@dataclass
class _Slice:
    key: int | Fraction  # Only its order matters. A new slice takes one between its neighbours'.
    start: float
    end: float
    words: set[str] = field(default_factory=set)


def place_links(
    lattice: Lattice, posteriors: np.ndarray, best: list[int]
) -> tuple[np.ndarray, np.ndarray, int]:
    """The links that were placed, the slice of each, and the number of slices."""
    pivot = [link for link in best if lattice.words[link]]
    placer = _Placer(lattice, posteriors, pivot)
    for link in np.argsort(-posteriors, kind="stable").tolist():
        if posteriors[link] < MIN_POSTERIOR:
            break
        if lattice.words[link] and link not in placer.key_of:
            placer.place(link)
    numbers = {part.key: number for number, part in enumerate(placer.slices)}
    slices = [numbers[key] for key in placer.key_of.values()]
    return np.array(list(placer.key_of), np.int64), np.array(slices, np.int64), len(numbers)


class _Placer:
    def __init__(self, lattice: Lattice, posteriors: np.ndarray, pivot: list[int]) -> None:
        self.lattice = lattice
        self.times = lattice.times or _expected_positions(lattice, posteriors)
        self.slices = [self._open(link, _SPACING * at) for at, link in enumerate(pivot, 1)]
        self.key_of = {link: part.key for link, part in zip(pivot, self.slices, strict=True)}
        self.before: list[int | Fraction] = [0] * lattice._node_count
        self.after: list[int | Fraction] = [_SPACING * (len(pivot) + 1)] * lattice._node_count
        self.successors: dict[int, list[int]] = defaultdict(list)
        self.predecessors: dict[int, list[int]] = defaultdict(list)
        ends = [(link, lattice.starts[link], lattice.ends[link]) for link in lattice._order]
        for link, start, end in ends:
            self.successors[start].append(end)
            self.predecessors[end].append(start)
            self.before[end] = max(self.before[end], self.key_of.get(link, self.before[start]))
        for link, start, end in reversed(ends):
            self.after[start] = min(self.after[start], self.key_of.get(link, self.after[end]))

    def place(self, link: int) -> None:
        start, end = self.lattice.starts[link], self.lattice.ends[link]
        word, began, ended = self.lattice.words[link], self.times[start], self.times[end]
        first = bisect_right(self.slices, self.before[start], key=lambda part: part.key)
        stop = bisect_left(self.slices, self.after[end], key=lambda part: part.key)
        chosen, closest = None, (False, 0.0)
        for part in self.slices[first:stop]:
            overlap = min(ended, part.end) - max(began, part.start)
            if (overlap > 0 or began == ended == part.start) and (
                (likeness := (word in part.words, overlap)) >= closest
            ):
                chosen, closest = part, likeness
        if chosen is None:
            at = first + sum(
                part.start + part.end < began + ended for part in self.slices[first:stop]
            )
            low = self.slices[at - 1].key if at else 0
            high = self.slices[at].key if at < len(self.slices) else self.after[end]
            self.slices.insert(at, chosen := self._open(link, _between(low, high)))
        chosen.words.add(word)
        self.key_of[link] = chosen.key
        self._tighten(start, end, chosen.key)

    def _open(self, link: int, key: int | Fraction) -> _Slice:
        start, end = self.lattice.starts[link], self.lattice.ends[link]
        return _Slice(key, self.times[start], self.times[end], {self.lattice.words[link]})

    def _tighten(self, start: int, end: int, key: int | Fraction) -> None:
        """Tell the nodes after and before a link which slice it has taken."""
        pending = [end]
        while pending:
            if self.before[node := pending.pop()] < key:
                self.before[node] = key
                pending += self.successors[node]
        pending = [start]
        while pending:
            if self.after[node := pending.pop()] > key:
                self.after[node] = key
                pending += self.predecessors[node]


def _between(low: int | Fraction, high: int | Fraction) -> int | Fraction:
    """Whole numbers compare much faster, so they serve while there is room."""
    return (low + high) // 2 if high - low > 2 else Fraction(low + high, 2)


def _expected_positions(lattice: Lattice, posteriors: np.ndarray) -> list[float]:
    """In place of times: the expected number of words before each node."""
    words, mass = [0.0] * lattice._node_count, [1e-300] * lattice._node_count
    for link in lattice._order:
        start, end, posterior = lattice.starts[link], lattice.ends[link], float(posteriors[link])
        words[end] += posterior * (words[start] / mass[start] + bool(lattice.words[link]))
        mass[end] += posterior
    return [count / total for count, total in zip(words, mass, strict=True)]
