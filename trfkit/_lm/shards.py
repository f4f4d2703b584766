"""A training text as word numbers, in parts that can wait on disk."""

import copy
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import TypeVar

import numpy as np

from trfkit._core import parallel
from trfkit._data.spool import Allowance, Spool
from trfkit._lm.corpus import Corpus

Result = TypeVar("Result")
Self = TypeVar("Self", bound="Tallied")

SHARD_TOKENS = 1 << 20
_SLICES = 256  # A shuffled shard draws on so many places in the text.


class Tallied:
    """What is known of a text without reading it again."""

    def __init__(self) -> None:
        self.length_counts, self._word_counts = np.zeros(1, np.int64), np.zeros(0, np.int64)
        self._numbers: np.ndarray | None = None

    def __len__(self) -> int:
        return int(self.length_counts.sum())

    @property
    def words(self) -> int:
        return int(self.length_counts @ np.arange(len(self.length_counts)))

    @property
    def tokens(self) -> int:
        return self.words + len(self)

    @property
    def longest(self) -> int:
        return len(self.length_counts) - 1

    def word_counts(self, size: int = 0) -> np.ndarray:
        """For at least so many words."""
        return np.pad(self._word_counts, (0, max(size - len(self._word_counts), 0)))

    def renumbered(self: Self, numbers: np.ndarray) -> Self:
        """The same sentences, with word w replaced by `numbers[w]`."""
        new, numbers = copy.copy(self), np.asarray(numbers, np.int32)
        new._numbers = numbers if self._numbers is None else numbers[self._numbers]
        new._word_counts = np.bincount(numbers, self.word_counts(len(numbers))).astype(np.int64)
        return new

    def map(self, work: Callable[[Corpus, int], Result], threads: int) -> Iterator[Result]:
        """`work` on each shard and the number of tokens before it."""
        raise NotImplementedError

    def _tally(self, length_counts: np.ndarray, word_counts: np.ndarray) -> None:
        self.length_counts = _added(self.length_counts, length_counts)
        self._word_counts = _added(self._word_counts, word_counts)


class ShardedText(Tallied):
    def __init__(self, parts: Iterable[Corpus], allowance: Allowance) -> None:
        super().__init__()
        self._allowance, self._words, self._offsets = allowance, Spool(allowance), Spool(allowance)
        self.sizes: list[int] = []  # Each shard's tokens.
        for shard in _regrouped(parts):
            self._words.append(shard.words)
            self._offsets.append(shard.offsets)
            self.sizes.append(shard.tokens)
            self._tally(np.bincount(shard.lengths), np.bincount(shard.words))

    @classmethod
    def of(cls, corpus: Corpus) -> "ShardedText":
        """A text that is in memory already."""
        return cls([corpus], Allowance(1 << 62))

    def __iter__(self) -> Iterator[Corpus]:
        return map(self.shard, range(len(self.sizes)))

    def shard(self, number: int, start: float = 0, end: float = 1) -> Corpus:
        """Its sentences, or those between two fractions of them."""
        offsets = self._offsets[number]
        count = len(offsets) - 1
        offsets = offsets[int(start * count) : int(end * count) + 1]
        words = self._words[number][offsets[0] : offsets[-1]]
        words = words.copy() if self._numbers is None else self._numbers[words]
        return Corpus(words, offsets - offsets[0])

    def map(self, work: Callable[[Corpus, int], Result], threads: int) -> Iterator[Result]:
        firsts = list(accumulate(self.sizes, initial=0))
        return parallel.stream(
            lambda number: work(self.shard(number), firsts[number]),
            range(len(self.sizes)),
            min(threads, max(len(self.sizes), 1)),
        )

    def split(self, numbers: np.ndarray) -> tuple["ShardedText", Corpus]:
        """The text without the sentences that have these numbers, and those."""
        taken: list[Corpus] = []

        def rest() -> Iterator[Corpus]:
            first = 0
            for shard in self:
                chosen = np.isin(np.arange(first, first := first + len(shard)), numbers)
                taken.append(shard.take(np.flatnonzero(chosen)))
                yield shard.take(np.flatnonzero(~chosen))

        return ShardedText(rest(), self._allowance), Corpus.concatenate(taken)

    def shuffled(self, rng: "np.random.Generator") -> Iterator[Corpus]:
        """As many shards, each of slices from all over the text, and shuffled in itself."""
        if len(self.sizes) == 1:
            mixed: Iterable[Corpus] = self
        else:
            mixed = map(
                self._slices, rng.permutation(_SLICES * len(self.sizes)).reshape(-1, _SLICES)
            )
        return (shard.take(rng.permutation(len(shard))) for shard in mixed if len(shard))

    def sample(self, tokens: int, rng: "np.random.Generator") -> Corpus:
        """The whole text, or slices from all over it that come to about so many tokens."""
        if self.tokens <= tokens or len(self.sizes) == 1:
            return Corpus.concatenate(list(self))
        count = _SLICES * len(self.sizes)
        filled = np.concatenate([self._filled_slices(number) for number in range(len(self.sizes))])
        return self._slices(rng.permutation(filled)[: count * tokens // self.tokens + 1])

    def _filled_slices(self, number: int) -> np.ndarray:
        """A shard of a few very long lines has slices with no sentence."""
        bounds = np.arange(_SLICES + 1) * (len(self._offsets[number]) - 1) // _SLICES
        return number * _SLICES + np.flatnonzero(np.diff(bounds))

    def _slices(self, numbers: np.ndarray) -> Corpus:
        places = (divmod(number, _SLICES) for number in sorted(numbers.tolist()))
        return Corpus.concatenate(
            [self.shard(shard, part / _SLICES, (part + 1) / _SLICES) for shard, part in places]
        )


def _regrouped(parts: Iterable[Corpus]) -> Iterator[Corpus]:
    """Each shard ends with the sentence that fills it, however the text arrives."""
    waiting: list[Corpus] = []
    tokens = 0
    for part in parts:
        waiting.append(part)
        tokens += part.tokens
        while tokens >= SHARD_TOKENS:
            joined = Corpus.concatenate(waiting)
            end = int(np.searchsorted(joined.token_offsets, SHARD_TOKENS))
            yield joined.between(0, end)
            waiting = [joined.between(end, len(joined))]
            tokens = waiting[0].tokens
    if tokens:
        yield Corpus.concatenate(waiting)


def _added(counts: np.ndarray, more: np.ndarray) -> np.ndarray:
    shorter, longer = sorted((counts, more), key=len)
    longer = longer.astype(np.int64, copy=longer is more)
    longer[: len(shorter)] += shorter
    return longer
