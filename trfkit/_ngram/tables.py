"""A back-off model's n-grams, in the form that is both stored and queried.

With V words in the vocabulary, word V is the sentence's end and word V + 1 its beginning.

An order's table is built from blocks of rows: a context's slot, a word, and weights. What is too
large for memory is made a section at a time, each from a pass over all the blocks, with the same
result. See src_c/ngram/build.h.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._core.errors import InputError, ModelFileError
from trfkit._data.spool import Spool, joined_on_disk
from trfkit._native import ngram as native

if TYPE_CHECKING:
    from trfkit._lm.shards import Workspace

_SLOTS_AT_ONCE = 1 << 16  # So that a pass over a mapped table needs little memory.
_KEYS_PER_BUCKET = 3
_LOAD = 0.9
_MIN_SECTION = 64  # More keys than any bucket has.
_FREE_SLOT = np.array([-1, -1, 0, 0], np.int32).view("V16")


class NgramListing(NamedTuple):
    """One order's n-grams, sorted by their words."""

    contexts: np.ndarray  # Places in the listing one order down.
    words: np.ndarray
    weights: np.ndarray  # [count, 2] Log probability and back-off.


class BackoffTables:
    """A hash table for each order, built from the unigrams up. See src_c/ngram/table.h."""

    def __init__(self) -> None:
        self.native = native.Tables()
        self.counts: list[int] = []

    @property
    def order(self) -> int:
        return len(self.counts)

    @property
    def unpacked(self) -> BackoffTables:
        return self

    def add(self, contexts: np.ndarray, words: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Add the next order, and return its slots, by which the order after it names contexts.

        Unigrams come in the order of their words.
        """
        from trfkit._lm.shards import Workspace

        ngrams = np.column_stack([contexts, words, weights.view(np.int32)])
        if not self.order:
            self.append(ngrams, np.zeros(1, np.uint16), len(words))
            return words
        workspace = Workspace.unlimited()
        blocks = Spool(workspace.allowance, [ngrams])
        hashing = perfect_hash(blocks, workspace)
        self.append(entries_of(blocks, hashing, None, workspace), hashing.pilots, len(words))
        return hashing.slots(*ngrams.T[:2])

    def append(self, entries: np.ndarray, pilots: np.ndarray, count: int) -> None:
        """Add the next order's finished table."""
        self.native.append(entries, pilots)
        self.counts.append(count)

    def ngrams(self, order: int, slots: np.ndarray) -> np.ndarray:
        """[len(slots), order] The words of the n-grams in these slots."""
        words = np.empty((len(slots), order), np.int32)
        for column in reversed(range(order)):
            slots, words[:, column] = self.native.entries[column][slots, :2].T
        return words

    def slots_of(self, ngrams: np.ndarray) -> np.ndarray:
        """Each row's slot, or -1. The empty context has slot 0."""
        if not ngrams.size:
            return np.zeros(len(ngrams), np.int32)
        return self.native.locate(np.ascontiguousarray(ngrams), ngrams.shape[1])

    def log_probabilities(self, ngrams: np.ndarray) -> np.ndarray:
        """ln p of each row's last word after its others."""
        slots = self.slots_of(ngrams)
        found = self.native.entries[ngrams.shape[1] - 1][slots, 2].view(np.float32)
        if (lacking := slots < 0).any():
            found[lacking] = self.backed_off(ngrams[lacking])
        return found

    def backed_off(self, ngrams: np.ndarray) -> np.ndarray:
        """ln p of each row's last word by backing off, as if that n-gram were not listed."""
        slots = self.slots_of(ngrams[:, :-1])
        weights = self.native.entries[ngrams.shape[1] - 2][slots, 3].view(np.float32)
        return np.where(slots < 0, np.float32(0), weights) + self.log_probabilities(ngrams[:, 1:])

    def with_contexts(self, contexts: np.ndarray) -> BackoffTables:
        """The same distribution, in tables that list each row of `order` words.

        A table names a context by its slot, so every context needs one. Those that are added have
        the probability that backing off gave them, and a back-off weight of 1.
        """
        completed = BackoffTables()
        for order, (entries, slots) in enumerate(self.filled(), 1):
            lacking = np.unique(contexts[self.slots_of(contexts[:, :order]) < 0, :order], axis=0)
            added = np.zeros((len(lacking), 2), np.float32)
            added[:, 0] = self.log_probabilities(lacking)
            ngrams = np.vstack([self.ngrams(order, slots), lacking])
            weights = np.vstack([entries[slots, 2:].view(np.float32), added])
            completed.add(completed.slots_of(ngrams[:, :-1]), ngrams[:, -1].copy(), weights)
        return completed

    def context_marks(self) -> list[np.ndarray]:
        """For each order but the last, whether each slot is the context of a longer n-gram."""
        marks = []
        for below, entries in pairwise(self.native.entries):
            marks.append(np.zeros(len(below), bool))
            for start in range(0, len(entries), _SLOTS_AT_ONCE):
                contexts = entries[start : start + _SLOTS_AT_ONCE, 0].view(np.uint32)
                marks[-1][contexts[contexts < len(below)]] = True  # A free slot has -1.
        return marks

    def listings(self) -> Iterator[NgramListing]:
        ranks = np.zeros(1, np.int64)
        for entries, slots in self.filled():
            keys = ranks[entries[slots, 0]] << 32 | entries[slots, 1]
            order = np.argsort(keys)
            rows = entries[slots[order]]
            yield NgramListing(keys[order] >> 32, rows[:, 1], rows[:, 2:].view(np.float32))
            ranks = np.zeros(len(entries), np.int64)
            ranks[slots[order]] = np.arange(len(slots))

    def draw(self, histories: np.ndarray, seed: int) -> np.ndarray:
        """A word after each row of at least order - 1 words."""
        recent = histories[:, histories.shape[1] - self.order + 1 :]
        return self.native.draw(self._successors, np.ascontiguousarray(recent), seed)

    def next_log_probabilities(self, histories: np.ndarray) -> np.ndarray:
        """[histories, words + 1], after each row of order - 1 words."""
        return self.native.next(self._successors, histories)

    @cached_property
    def _successors(self) -> list[tuple[np.ndarray, ...]]:
        """Each context's words, for src_c/ngram/sample.h. Scoring does not need them."""
        begin, contexts = self.counts[0] - 1, 1
        successors: list[tuple[np.ndarray, ...]] = []
        for entries, slots in self.filled():
            rows = entries[slots[entries[slots, 1] != begin]]
            rows = rows[np.argsort(rows[:, 0].astype(np.int64) << 32 | rows[:, 1])]
            starts = np.insert(np.cumsum(np.bincount(rows[:, 0], minlength=contexts)), 0, 0)
            logs = rows[:, 2].copy().view(np.float32)
            cumulative = np.insert(np.exp(logs, dtype=np.float64).cumsum(), 0, 0)
            successors.append((starts, rows[:, 1].copy(), logs, cumulative))
            contexts = len(entries)
        return successors

    def filled(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each order's entries and the slots in use, checked so that keys may serve as indices."""
        contexts = 1
        for entries, count in zip(self.native.entries, self.counts, strict=True):
            slots = np.flatnonzero(entries[:, 1] >= 0)
            keys = entries[slots, :2].view(np.uint32)
            if len(slots) != count or (keys >= (contexts, self.counts[0])).any():
                raise ModelFileError("the model's n-grams are damaged; copy or train it again")
            yield entries, slots
            contexts = len(entries)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {f"entries_{n}": entries for n, entries in enumerate(self.native.entries, 1)}
        return arrays | {f"pilots_{n}": pilots for n, pilots in enumerate(self.native.pilots, 1)}

    @classmethod
    def restore(
        cls, counts: list[int], arrays: Mapping[str, np.ndarray], vocabulary_size: int
    ) -> BackoffTables:
        tables = cls()
        for n, count in enumerate(counts, 1):
            tables.append(arrays[f"entries_{n}"], arrays[f"pilots_{n}"], int(count))
        if not tables.counts[0] == len(arrays["entries_1"]) == vocabulary_size + 2:
            raise ValueError("the unigrams do not match the vocabulary")
        return tables


def table_bytes(counts: Sequence[int]) -> int:
    """What the arrays for so many n-grams of each order take."""
    sizes = map(slots_and_buckets, counts[1:])
    return 16 * counts[0] + sum(16 * slots + 2 * buckets for slots, buckets in sizes)


class PerfectHash(NamedTuple):
    pilots: np.ndarray
    size: int  # The number of slots.

    def slots(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The slots of n-grams, which must be among those that the hash was made for."""
        return native.slots_of(self.pilots, self.size, contexts, words)


def slots_and_buckets(count: int) -> tuple[int, int]:
    return int(count / _LOAD) + 16, count // _KEYS_PER_BUCKET + 1


def perfect_hash(blocks: Spool, workspace: Workspace) -> PerfectHash:
    """A perfect hash of the n-grams. Raises an InputError if one is given twice."""
    count = sum(map(len, blocks))
    size, buckets = slots_and_buckets(count)
    if size >= 2**31:
        raise InputError("a model holds 1,900,000,000 n-grams of one order at most; prune more")
    workspace = workspace.less(4 * buckets)
    counters = np.zeros(buckets, np.uint32)
    for block in blocks:
        native.tally(block, counters, False)
    native.rank_buckets(counters)
    places = Spool(workspace.allowance, (native.tally(block, counters, True) for block in blocks))
    del counters

    pilots, taken = np.zeros(buckets, np.uint16), np.zeros(size // 64 + 1, np.uint64)
    room, done = np.empty((min(_section(workspace, 8), count), 2), np.int32), 0
    while done < count:
        keys = room[: count - done]
        pairs = ((block[:, :2], own) for block, own in zip(blocks, places, strict=True))
        _scatter(pairs, keys, done, workspace.threads)
        done += native.choose_pilots(keys, done + len(keys) == count, taken, size, pilots)
    return PerfectHash(pilots, size)


def entries_of(
    blocks: Spool, hashing: PerfectHash, backoffs: Spool | None, workspace: Workspace
) -> np.ndarray:
    """The table. Rows of `backoffs` are a slot and its last weight, where the blocks lack that."""
    threads = workspace.threads if len(blocks) > 1 else 1
    found = parallel.stream(lambda block: hashing.slots(*block.T[:2]), blocks, threads)
    slots = Spool(workspace.allowance, found)

    def filled(section: np.ndarray, first: int) -> np.ndarray:
        section.view(_FREE_SLOT.dtype)[:] = _FREE_SLOT
        if len(blocks):
            target = section[:, : blocks[0].shape[1]]
            _scatter(zip(blocks, slots, strict=True), target, first, threads)
        pairs = ((rows[:, 1:], rows[:, 0].copy()) for rows in backoffs or ())
        _scatter(pairs, section[:, 3:], first, threads)
        return section

    def sections() -> Iterator[np.ndarray]:
        room = np.empty((min(_section(workspace, 16), hashing.size), 4), np.int32)
        for first in range(0, hashing.size, len(room)):
            yield filled(room[: hashing.size - first], first)

    if workspace.allowance.has_room(16 * hashing.size):
        whole = np.empty((hashing.size, 4), np.int32)
        if workspace.allowance.admit(whole):
            return filled(whole, 0)
    return joined_on_disk(sections())


def _section(workspace: Workspace, row_bytes: int) -> int:
    """How many rows to fill at once. Half of the spare memory is left for reading."""
    return max(workspace.spare // (2 * row_bytes), _MIN_SECTION)


def _scatter(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], target: np.ndarray, first: int, threads: int
) -> None:
    """Copy rows to their places in `target`. No two share a place, so threads may write."""
    deque(parallel.stream(lambda pair: native.scatter(*pair, target, first), pairs, threads), 0)
