"""A training text as word numbers in parts that can wait on disk, and the memory for it."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from trfkit._core import checks, memory, parallel
from trfkit._core.errors import InputError
from trfkit._data.reading import read_on_workers, workers_can_read
from trfkit._data.shards import Arrays, Local, Shards
from trfkit._data.spool import Allowance
from trfkit._lm.corpus import Corpus
from trfkit._native.core import Lexicon

_USABLE_MEMORY = 0.8  # Of the machine's. The rest is for threads' stacks and for other programs.
_BASE_BYTES = 70 << 20  # Python, NumPy, and a shard that is being read.
_USABLE_SPARE = 0.6  # The allocator keeps some of what is freed.
Result = TypeVar("Result")

SHARD_TOKENS = 1 << 20
BYTES_PER_WORD = 120  # While the vocabulary is chosen, for each distinct word of the text.
_SLICES = 256  # A shuffled shard draws on so many places in the text.


@dataclass(frozen=True)
class Workspace:
    limit: int
    threads: int
    allowance: Allowance  # For what could wait on disk.
    used: int  # That, and whatever must stay in memory.

    @classmethod
    def of(
        cls, gigabytes: float | None = None, threads: int | None = None, held_share: float = 0.3
    ) -> "Workspace":
        available = memory.available_bytes()
        wanted = _USABLE_MEMORY * available
        if gigabytes is not None:
            wanted = checks.number("memory_limit", gigabytes) * 1e9
        limit = int(min(wanted, available))
        held = int(held_share * limit)
        return cls(limit, parallel.thread_count(threads), Allowance(held), _BASE_BYTES + held)

    @classmethod
    def unlimited(cls) -> "Workspace":
        """A workspace of one thread and no limit, for data that is in memory already."""
        return cls(1 << 62, 1, Allowance(1 << 61), 0)

    @property
    def spare(self) -> int:
        """The bytes for blocks of work."""
        return int(_USABLE_SPARE * (self.limit - self.used))

    def less(self, size: float) -> "Workspace":
        """What is left beside so many bytes. An InputError if they do not fit."""
        if (used := self.used + int(size)) >= self.limit:
            raise self.too_small(used)
        return replace(self, used=used)

    def threads_for(self, size: float) -> int:
        """How many threads can have so many bytes each."""
        self.less(size / _USABLE_SPARE)
        return max(1, min(self.threads, int(self.spare / size) - 1))

    def too_small(self, needed: int) -> InputError:
        return InputError(
            f"training on this text needs at least {needed / 1e9:.2f} GB of memory, and may use "
            f"{self.limit / 1e9:.2f}; raise the limit, or use less text or a smaller vocabulary"
        )


class ShardedText:
    """The sentences, and what is known of them without reading them again."""

    def __init__(self, parts: Iterable[Corpus], allowance: Allowance) -> None:
        self.sizes: list[int] = []  # Each shard's tokens.
        self.length_counts, self._word_counts = np.zeros(1, np.int64), np.zeros(0, np.int64)
        self._allowance = allowance
        self._numbers: np.ndarray | None = None

        def tallied(shard: Corpus) -> Arrays:
            self._tally([shard.tokens], np.bincount(shard.lengths), np.bincount(shard.words))
            return shard.words, shard.offsets

        self._shards: Shards[Arrays] = Local.stored(map(tallied, _regrouped(parts)), allowance)

    @classmethod
    def of(cls, corpus: Corpus) -> "ShardedText":
        """A text that is in memory already."""
        return cls([corpus], Allowance(1 << 62))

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
        """Each word's count, padded with zeros to `size` words."""
        return np.pad(self._word_counts, (0, max(size - len(self._word_counts), 0)))

    def renumbered(self, numbers: np.ndarray) -> "ShardedText":
        """The same sentences, with word w replaced by `numbers[w]`."""
        new, numbers = copy.copy(self), np.asarray(numbers, np.int32)
        new._numbers = numbers if self._numbers is None else numbers[self._numbers]
        new._word_counts = np.bincount(numbers, self.word_counts(len(numbers))).astype(np.int64)
        return new

    def __iter__(self) -> Iterator[Corpus]:
        return map(self.shard, range(len(self.sizes)))

    def shard(self, number: int, start: float = 0, end: float = 1) -> Corpus:
        """Its sentences, or those between two fractions of them."""
        return self._shards.at(number, partial(_sentences, self._numbers, start=start, end=end))

    def map(self, work: Callable[[Corpus, int], Result], threads: int) -> Iterator[Result]:
        """`work` on each shard and the number of tokens before it. See `Shards.map`."""
        firsts, numbers = list(accumulate(self.sizes, initial=0)), self._numbers
        return self._shards.map(lambda own, k: work(_sentences(numbers, own), firsts[k]), threads)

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
        """The numbers of a shard's slices that hold a sentence. Long lines leave some empty."""
        sentences = self._shards.at(number, lambda arrays: len(arrays[1]) - 1)
        bounds = np.arange(_SLICES + 1) * sentences // _SLICES
        return number * _SLICES + np.flatnonzero(np.diff(bounds))

    def _slices(self, numbers: np.ndarray) -> Corpus:
        places = (divmod(number, _SLICES) for number in sorted(numbers.tolist()))
        return Corpus.concatenate(
            [self.shard(shard, part / _SLICES, (part + 1) / _SLICES) for shard, part in places]
        )

    def _tally(self, sizes: list[int], length_counts: np.ndarray, word_counts: np.ndarray) -> None:
        self.sizes += sizes
        self.length_counts = _added(self.length_counts, length_counts)
        self._word_counts = _added(self._word_counts, word_counts)


def read_divided(
    read: Callable[[Any, Workspace], tuple[Lexicon, ShardedText]],
    text: Any,
    files: Sequence[str],
    workspace: Workspace,
) -> tuple[Lexicon, ShardedText]:
    """`read(text, workspace)`, or the same result from workers that share the text's files.

    `read` gives the words in order of first sight, and the text in those numbers.
    """
    if len(files) < 2 or not workers_can_read(files):
        return read(text, workspace)
    seen, whole = Lexicon(), ShardedText([], workspace.allowance)

    def read_run(_: int, paths: list[str]) -> tuple[Any, Any]:
        words, run = read(list(map(Path, paths)), Workspace.of(held_share=0))
        return (words, run.word_counts(len(words)), run.sizes, run.length_counts), run._shards

    def merge(findings: Any) -> Callable[[Arrays], Arrays]:
        words, counts, sizes, length_counts = findings
        numbers = np.fromiter(map(seen.add, words), np.int32, len(words))
        workspace.less(BYTES_PER_WORD * len(seen))
        whole._tally(sizes, length_counts, np.bincount(numbers, counts).astype(np.int64))
        return lambda arrays: (numbers[arrays[0]], arrays[1])

    whole._shards = read_on_workers(files, read_run, merge)
    return seen, whole


def _sentences(
    numbers: np.ndarray | None, arrays: Arrays, start: float = 0, end: float = 1
) -> Corpus:
    """A copy of part of a shard's sentences, so that the shard need not stay mapped."""
    whole = Corpus(*arrays)
    part = whole.between(int(start * len(whole)), int(end * len(whole)))
    return Corpus(part.words.copy(), part.offsets) if numbers is None else part.renumbered(numbers)


def _regrouped(parts: Iterable[Corpus]) -> Iterator[Corpus]:
    """Cut a text into full shards, at the same sentences however the text arrives."""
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
