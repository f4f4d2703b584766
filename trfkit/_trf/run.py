"""A field at work."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._trf.field import Field
from trfkit._trf.lengths import Lengths
from trfkit._trf.seeds import Seeds


@dataclass(frozen=True, eq=False)
class Run:
    """What samplers, normalisers and the stages of training all need."""

    field: Field
    lengths: Lengths
    seeds: Seeds
    threads: int

    def child(self, *names: int | str) -> "Run":
        """The same, with random numbers of its own."""
        return replace(self, seeds=self.seeds.child(*names))

    def log_weights(self, corpus: Corpus) -> np.ndarray:
        """The field's, on threads."""
        parts = parallel.stream(self.field.log_weights, blocks(corpus), self.threads)
        return np.concatenate([[], *parts])


def blocks(corpus: Corpus, tokens: int = 1 << 16) -> Iterator[Corpus]:
    """The text in pieces, so that what is listed for each word needs little memory."""
    firsts = np.searchsorted(corpus.offsets[:-1], np.arange(0, len(corpus.words) + 1, tokens))
    for first, last in zip(firsts, [*firsts[1:], len(corpus)], strict=True):
        if first < last:
            yield corpus.between(first, last)
