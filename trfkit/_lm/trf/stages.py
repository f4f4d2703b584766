"""What the stages of training share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.field import Field
from trfkit._lm.trf.lengths import Lengths

Metrics = dict[str, float]


@dataclass(frozen=True)
class Dice:
    """Random numbers named by a path, so that resuming needs no generator's state."""

    path: tuple[int, ...]

    def __truediv__(self, name: int | str) -> "Dice":
        number = int.from_bytes(name.encode(), "little") if isinstance(name, str) else name
        return Dice((*self.path, number + 1))

    def seeds(self, count: int) -> list[int]:
        """One for each stream that a kernel draws from."""
        return np.random.SeedSequence(self.path).generate_state(count, np.uint64).tolist()

    def generator(self) -> "np.random.Generator":
        return np.random.default_rng(self.path)


@dataclass(frozen=True, eq=False)
class Run:
    """A field at work, whose weights the stages change in place."""

    field: Field
    lengths: Lengths
    dice: Dice
    threads: int

    def __truediv__(self, name: int | str) -> "Run":
        """The same, with random numbers of its own."""
        return replace(self, dice=self.dice / name)


class Stage(Protocol):
    """A loop that can stop after any step, and go on from the field's weights and its `state`."""

    name: str
    steps: int
    state: dict[str, np.ndarray]  # Changed in place.

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        """Take the steps after `done`, yielding the number of each and what it measured."""


def blocks(corpus: Corpus, tokens: int = 1 << 16) -> Iterator[Corpus]:
    """The text in pieces, so that what is listed for each word needs little memory."""
    firsts = np.unique(
        np.searchsorted(corpus.offsets[:-1], np.arange(0, len(corpus.words), tokens))
    )
    for first, last in zip(firsts, [*firsts[1:], len(corpus)], strict=True):
        offsets = corpus.offsets[first : last + 1]
        if first < last:
            yield Corpus(corpus.words[offsets[0] : offsets[-1]], offsets - offsets[0])
