"""Counting the features of one shape in a text, a block of contexts at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from trfkit._io.features import spans
from trfkit._lm import counting
from trfkit._lm.shards import ShardedText
from trfkit._lm.workspace import Workspace
from trfkit._trf.features.layout import Layout, distances
from trfkit._trf.features.tables import Table, group_of, pair, run_starts, symbol

_BYTES_PER_NGRAM = 100  # While a block's table is made.


class Part(NamedTuple):
    """Some of a shape's contexts, with all their features."""

    table: Table
    places: np.ndarray  # Where each context was first seen.

    def select(self, groups: np.ndarray, words: np.ndarray) -> "Part":
        used = np.zeros(len(self.places), bool)
        used[self.table.groups[groups] >> 32] = True
        return Part(self.table.select(groups, words), self.places[used])

    def common(self, layout: Layout, least: int) -> "Part":
        """What is left when contexts need `least` occurrences, and what follows them half that."""
        table = self.table
        contexts, groups, words = table.counts
        kept = (contexts[table.groups >> 32] >= least) & (groups >= least // 2)
        owners = np.searchsorted(table.groups, group_of(layout, table.words))
        return self.select(kept, kept[owners] & (words >= least // 2))


def unigram_table(layout: Layout, text: ShardedText) -> Table:
    """Every class and word, seen or not: without a weight, one would pass for average."""
    words = np.append(text.word_counts(layout.end), len(text))
    classes = np.add.reduceat(words, layout.class_starts[:-1])
    if not layout.templates.shapes[0].word_cutoff:
        words = words[:0]
    counts = tuple(
        level.astype(np.float32) for level in (classes.sum(keepdims=True), classes, words)
    )
    return Table(np.zeros((1, 0), np.int32), np.arange(len(classes)), np.arange(len(words)), counts)


def count_parts(
    layout: Layout, number: int, text: ShardedText, workspace: Workspace, least: Callable[[], int]
) -> Iterator[tuple[int, Part]]:
    """The features of shape `number` that reach its cut-offs, and are `common` for some `least`."""
    shape = layout.templates.shapes[number]
    group_cutoff = min(filter(None, (shape.class_cutoff, shape.word_cutoff)), default=1)
    placements = [[*distances(each), 0] for table, each in layout.placements if table == number]
    kinds = [*shape.kinds, "w" if shape.word_cutoff else "c"]
    maps = [None if kind == "w" else layout.class_of for kind in kinds]

    def part(block: counting.Counts) -> tuple[int, Part]:
        contexts, targets, cutoff = block.symbols[:, :-1], block.symbols[:, -1], least()
        is_new = np.arange(len(contexts)) == 0
        for column in contexts.T:
            is_new[1:] |= column[1:] != column[:-1]
        firsts, rows = np.flatnonzero(is_new), np.cumsum(is_new) - 1
        owners = pair(rows, layout.class_of[targets] if shape.word_cutoff else targets)
        starts = run_starts(owners)
        sums = [np.add.reduceat(block.counts, each, dtype=np.int64) for each in (firsts, starts)]
        counts = tuple(level.astype(np.float32) for level in (*sums, block.counts))
        table = Table(contexts[firsts], owners[starts], pair(rows, targets), counts)

        is_common = (sums[0] >= cutoff)[rows]
        groups = is_common[starts] & (sums[1] >= max(group_cutoff, cutoff // 2))
        words = is_common & (block.counts >= max(shape.word_cutoff or np.inf, cutoff // 2))
        return cutoff, Part(table, np.minimum.reduceat(block.places, firsts)).select(groups, words)

    pattern = counting.Pattern(layout.end, placements, maps, has_places=True)
    return counting.count(text, pattern, workspace, part, _BYTES_PER_NGRAM)


def joined(parts: list[Part], slots: int) -> Table:
    """One table, with its contexts in order of first sight. That keeps the common ones together."""
    if not parts:
        none = np.zeros(0, np.int64)
        return Table(np.zeros((0, slots), np.int32), none, none, (np.zeros(0, np.float32),) * 3)
    tables = [part.table for part in parts]
    order = np.argsort(np.concatenate([part.places for part in parts]), kind="stable")
    levels, counts = [], [np.concatenate([table.counts[0] for table in tables])[order]]
    for level, pairs in enumerate(([t.groups for t in tables], [t.words for t in tables]), 1):
        sizes = [
            np.bincount(own >> 32, minlength=len(table.contexts))
            for own, table in zip(pairs, tables, strict=True)
        ]
        starts, places = spans(np.cumsum(np.concatenate([[0], *sizes])), order)
        symbols = np.concatenate(list(map(symbol, pairs)))[places]
        counts.append(np.concatenate([table.counts[level] for table in tables])[places])
        del places
        levels.append(np.repeat(np.arange(len(order)) << 32, np.diff(starts)))
        levels[-1] |= symbols
    contexts = np.concatenate([table.contexts for table in tables])[order]
    return Table(contexts, levels[0], levels[1], tuple(counts))
