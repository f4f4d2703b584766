"""Interpolated modified Kneser-Ney, in bounded memory. See src_c/ngram/kneser_ney.h."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._data.spool import Spool
from trfkit._lm import counting
from trfkit._lm.shards import ShardedText, Workspace
from trfkit._native.ngram import KneserNey
from trfkit._ngram.tables import BackoffTables, PerfectHash, entries_of, perfect_hash

Discounts = tuple[float, float, float]

_FIXED_DISCOUNTS = 0.5, 1.0, 1.5

logger = logging.getLogger(__name__)


class _SmoothedOrder(NamedTuple):
    """The blocks that the second pass gives."""

    contexts: Spool  # Rows of words, a number of n-grams, and a back-off weight.
    ngrams: Spool  # Rows of a word and its log probability.


def estimate(
    text: ShardedText,
    vocabulary_size: int,
    prune: Sequence[int],
    workspace: Workspace,
    callback: Callback | None,
) -> tuple[BackoffTables, list[Discounts]]:
    """A model with an order for each threshold in `prune`, or as many as the sentences fill."""
    prune = prune[: text.longest + 2]
    orders, discounts = _smoothed(text, vocabulary_size, prune, workspace, callback)
    return _tables(orders, vocabulary_size, workspace, callback), discounts


def _smoothed(
    text: ShardedText,
    words: int,
    prune: Sequence[int],
    workspace: Workspace,
    callback: Callback | None,
) -> tuple[list[_SmoothedOrder], list[Discounts]]:
    order = len(prune)
    workspace = workspace.less(20 * order * words)
    passes, items, sizes = KneserNey(words, prune), Spool(workspace.allowance), []

    def adjust(rows: np.ndarray, counts: np.ndarray) -> None:
        listed, size = passes.adjust(rows, counts)
        items.append(listed)
        sizes.append(size)

    pattern = counting.Pattern(words, [[*range(1, order), 0]], [None] * order, is_padded=True)
    work_bytes = (16 + 2 * order) * order
    for block in counting.count(text, pattern, workspace, lambda b: b, work_bytes, callback):
        adjust(block.symbols, block.counts)
    adjust(np.zeros((0, order), np.int32), np.zeros(0, np.int32))

    passes.discounts[:, 1:] = discounts = _discounts(passes.tallies[:, 2:].tolist())
    orders = [_SmoothedOrder(Spool(workspace.allowance), Spool(workspace.allowance)) for _ in prune]
    for done, (listed, size) in enumerate(zip(items.drain(), sizes[::-1], strict=True), 1):
        for own, (contexts, ngrams) in zip(orders, passes.smooth(listed, size), strict=True):
            if len(contexts):
                own.contexts.append(contexts)
                own.ngrams.append(ngrams)
        report(callback, "smoothing", done, len(sizes))
    return orders, discounts


def discounts_for(n: list[int]) -> Discounts:
    """One order's discounts, given that n[k] of its n-grams have the adjusted count k."""
    if not all(n[1:4]):
        return _FIXED_DISCOUNTS
    y = n[1] / (n[1] + 2 * n[2])
    found: Any = tuple(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))
    return found if min(found) > 0 else _FIXED_DISCOUNTS


def _discounts(with_counts: list[list[int]]) -> list[Discounts]:
    discounts = list(map(discounts_for, with_counts))
    fixed = [str(order) for order, own in enumerate(discounts, 1) if own is _FIXED_DISCOUNTS]
    if fixed:
        logger.info(
            f"too few rare n-grams to estimate discounts at order {', '.join(fixed)}, as is usual "
            "for tiny or character-level text; using the fixed discounts 0.5, 1 and 1.5 there"
        )
    return discounts


def _tables(
    orders: list[_SmoothedOrder], words: int, workspace: Workspace, callback: Callback | None
) -> BackoffTables:
    """Build the hash tables from the unigrams up, since contexts are slots one below."""
    tables, total = BackoffTables(), len(orders)
    hashes: list[PerfectHash] = []
    unigrams, below = _unigrams(orders.pop(0), words), Spool(workspace.allowance)

    def finish(backoffs: Spool | None, workspace: Workspace) -> None:
        if hashes:
            entries = entries_of(below, hashes[-1], backoffs, workspace)
            tables.append(entries, hashes[-1].pilots, sum(map(len, below)))
        else:
            for rows in backoffs or ():
                unigrams[rows[:, 0], 3] = rows[:, 1]
            tables.append(unigrams, np.zeros(1, np.uint16), len(unigrams))

    while orders:
        report(callback, "Kneser-Ney orders", tables.order, total, ngrams=sum(tables.counts))
        blocks, backoffs = _linked(orders.pop(0), hashes, workspace)
        # The search for pilots takes one thread, so the others finish the order below meanwhile.
        half = workspace.less((workspace.limit - workspace.used) // 2)
        steps: list[Callable[[], Any]] = [
            partial(perfect_hash, blocks, half),
            partial(finish, backoffs, half),
        ]
        hashing, _ = parallel.stream(lambda step: step(), steps, min(workspace.threads, 2))
        hashes.append(hashing)
        below, workspace = blocks, workspace.less(hashing.pilots.nbytes)
        del steps, backoffs
    finish(None, workspace)
    report(callback, "Kneser-Ney orders", total, total, ngrams=sum(tables.counts))
    return tables


def _unigrams(order: _SmoothedOrder, words: int) -> np.ndarray:
    """The unigrams' table. A word that the text lacks gets only the uniform share."""
    [contexts], [ngrams] = order
    entries = np.zeros((words + 2, 4), np.int32)
    entries[:, 1] = np.arange(len(entries))
    weights = entries.view(np.float32)[:, 2]
    # As in KenLM, <s> costs nothing, so that a caller may write it as a sentence's first word.
    weights[:-1] = contexts.view(np.float32)[0, 1] - np.log(words + 1)
    entries[ngrams[:, 0], 2] = ngrams[:, 1]
    return entries


def _linked(
    order: _SmoothedOrder, hashes: Sequence[PerfectHash], workspace: Workspace
) -> tuple[Spool, Spool]:
    """Blocks for `building`, and the back-offs of the order below."""

    def link(pair: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        contexts, ngrams = pair
        slots = contexts[:, 0]
        for column, hashing in enumerate(hashes, 1):
            slots = hashing.slots(slots, contexts[:, column])
        block = np.column_stack([np.repeat(slots, contexts[:, -2]), *ngrams.T])
        return block, np.column_stack([slots, contexts[:, -1]])

    blocks, backoffs = Spool(workspace.allowance), Spool(workspace.allowance)
    pairs = zip(order.contexts.drain(), order.ngrams.drain(), strict=True)
    for block, rows in parallel.stream(link, pairs, workspace.threads):
        blocks.append(block)
        backoffs.append(rows)
    return blocks, backoffs
