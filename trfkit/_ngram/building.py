"""Building one order's table from blocks of n-grams, in bounded memory. See src_c/ngram/build.h.

A block's rows are a context's slot, a word, and weights. What is too large for memory is made a
section at a time, each from a pass over all the blocks. The result is the same either way.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._core.errors import InputError
from trfkit._data.spool import Spool, joined_on_disk
from trfkit._lm.workspace import Workspace
from trfkit._native import ngram as native

_KEYS_PER_BUCKET = 3
_LOAD = 0.9
_MIN_SECTION = 64  # More keys than any bucket has.
_FREE_SLOT = np.array([-1, -1, 0, 0], np.int32).view("V16")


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
