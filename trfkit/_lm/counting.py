"""Counting n-grams in bounded memory. See src_c/counting/records.h.

Each shard of the text is sorted into a run, which can wait on disk. The runs are then cut at the
same keys, and the pieces between two cuts are sorted into a block. Threads share both steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._data.cluster import Portable
from trfkit._data.spool import Spool
from trfkit._lm import shards
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import Workspace
from trfkit._native.counting import RecordFormat

Result = TypeVar("Result")

BLOCK_RECORDS = 1 << 18  # So many are sorted in the cache,
_PIECE_RECORDS = 1 << 12  # but a smaller piece of a run is not worth fetching.
_SAMPLES_PER_PIECE = 4
_COUNT = np.uint64(2**32 - 1)


class NgramCounts(NamedTuple):
    """Distinct n-grams in order, and all that share their contexts."""

    symbols: np.ndarray  # [n-grams, columns]
    counts: np.ndarray  # int32
    places: np.ndarray  # Where each was first seen, if that was asked for.


@dataclass(frozen=True, eq=False)
class Pattern(Portable):
    """Which n-grams to count. The columns are a context and then a word."""

    boundary: int  # The symbol around sentences: the number of words.
    placements: Sequence[Sequence[int]]  # For each, how far back each column is read.
    maps: Sequence[np.ndarray | None]  # For each column, its symbol for each word, if not that.
    is_padded: bool = False  # Whether a context may reach back past the start of its sentence.
    has_places: bool = False  # They go through the whole text for each placement in turn.

    @cached_property
    def bits(self) -> list[int]:
        largest = (self.boundary if each is None else int(each.max()) for each in self.maps)
        return [max(symbol.bit_length(), 1) for symbol in largest]

    @cached_property
    def format(self) -> RecordFormat:
        return RecordFormat(self.bits, self.has_places)

    def run(self, placement: int, tokens: int, shard: Corpus, first: int) -> np.ndarray:
        """The sorted n-grams of a shard, which starts at token `first` of `tokens`."""
        stream, distances = (
            np.insert(shard.words, shard.offsets, self.boundary),
            self.placements[placement],
        )
        place = placement * tokens + first
        return self.format.sort(
            self.format.pack(stream, distances, self.maps, self.is_padded, place)
        )


def count(
    text: shards.ShardedText,
    pattern: Pattern,
    workspace: Workspace,
    work: Callable[[NgramCounts], Result],
    work_bytes: int = 0,
    callback: Callback | None = None,
) -> Iterator[Result]:
    """`work` on each block, in order. It and its caller need `work_bytes` for each n-gram."""
    record_bytes, runs = 8 * pattern.format.width, Spool(workspace.allowance)
    threads = workspace.threads_for(min(text.tokens, shards.SHARD_TOKENS) * (12 + 2 * record_bytes))
    for placement in range(len(pattern.placements)):
        for run in text.map(partial(pattern.run, placement, text.tokens), threads):
            runs.append(run)
            done = min(len(runs) * shards.SHARD_TOKENS, text.tokens)
            report(callback, "counting n-grams", done, text.tokens)

    each = 3 * record_bytes + 4 * len(pattern.bits) + 12 + work_bytes
    size = max(BLOCK_RECORDS, len(runs) * _PIECE_RECORDS)
    size = max(min(size, workspace.spare // (2 * each * (workspace.threads + 1))), _PIECE_RECORDS)
    cuts = _cuts(pattern, runs, size)

    def block(number: int) -> Result:
        records = _merged(pattern.format, runs, cuts[:, number], cuts[:, number + 1], size)
        last = records[:, -1]
        places = (last >> np.uint64(32)).astype(np.uint32) if pattern.has_places else last[:0]
        return work(
            NgramCounts(pattern.format.unpack(records), (last & _COUNT).astype(np.int32), places)
        )

    filled = np.flatnonzero(np.diff(cuts).any(axis=0)).tolist()
    threads = min(workspace.threads, max(workspace.spare // (2 * each * size) - 1, 1))
    return parallel.stream(block, filled, threads if len(filled) > 1 else 1)


def _cuts(pattern: Pattern, runs: Spool, size: int) -> np.ndarray:
    """[runs, blocks + 1] Where blocks of about `size` records begin, never inside a context."""
    step, bits = max(size // (_SAMPLES_PER_PIECE * len(runs)), 1), sum(pattern.bits[:-1])
    samples = np.concatenate([run[step // 2 :: step].copy() for run in runs])
    samples[:, -1] = samples[:, -1] & ~_COUNT | np.uint64(1)
    samples = pattern.format.sort(samples)
    totals = np.cumsum(samples[:, -1] & _COUNT, dtype=np.int64) * step
    keys = samples[1:][np.diff(totals // size) > 0]
    return np.array(
        [[0, *(pattern.format.search(run, keys, bits) if bits else ()), len(run)] for run in runs]
    )


def _merged(
    format: RecordFormat, runs: Spool, firsts: np.ndarray, ends: np.ndarray, size: int
) -> np.ndarray:
    """One sorted block from pieces of runs. It merges as it goes, to bound its memory."""
    pieces: list[np.ndarray] = []
    waiting = 0
    for number in np.flatnonzero(ends > firsts).tolist():
        if waiting > 2 * size:
            pieces, waiting = [format.sort(np.concatenate(pieces))], 0
        pieces.append(runs[number][firsts[number] : ends[number]].copy())
        waiting += len(pieces[-1])
    if len(pieces) == 1:
        return pieces[0]
    records = np.concatenate(pieces)
    pieces.clear()
    return format.sort(records)
