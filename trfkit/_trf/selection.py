"""Choosing a text's word classes and features, from its counts and the memory that may be used."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._io.features import spans
from trfkit._lm import counting
from trfkit._lm.shards import ShardedText, Workspace
from trfkit._native.trf import trim_heap
from trfkit._trf import settings
from trfkit._trf.templates import FeatureFile, FeatureLayout, distances
from trfkit._trf.tree import FeatureTable, FeatureTree, group_of, pair, run_starts, symbol

_BYTES_PER_NGRAM = 100  # While a block's table is made.

logger = logging.getLogger(__name__)


class _ContextBlock(NamedTuple):
    """Some of a shape's contexts, with all their features."""

    table: FeatureTable
    places: np.ndarray  # Where each context was first seen.

    def select(self, groups: np.ndarray, words: np.ndarray) -> "_ContextBlock":
        used = np.zeros(len(self.places), bool)
        used[self.table.groups[groups] >> 32] = True
        return _ContextBlock(self.table.select(groups, words), self.places[used])

    def common(self, layout: FeatureLayout, least: int) -> "_ContextBlock":
        """What is left when contexts need `least` occurrences, and what follows them half that."""
        table = self.table
        contexts, groups, words = table.counts
        kept = (contexts[table.groups >> 32] >= least) & (groups >= least // 2)
        owners = np.searchsorted(table.groups, group_of(layout, table.words))
        return self.select(kept, kept[owners] & (words >= least // 2))


def default_classes(templates: FeatureFile, words: int, tokens: int) -> int:
    """About 2√V, at which picking a class and picking its word cost about the same."""
    read = any(shape.class_cutoff or "c" in shape.kinds for shape in templates.shapes)
    if not read and words <= settings.SMALL_ALPHABET:
        return 1
    return max(1, round(min(2 * math.sqrt(words), math.sqrt(tokens) / 4)))


def word_classes(
    text: ShardedText,
    words: int,
    classes: int,
    exchange: Callable[[ShardedText, int, int], np.ndarray],
) -> np.ndarray:
    """Exchange classes, except that the words seen only once share classes of their own.

    Clustering would put each where it best fits its one context, and the model would then trust
    that. Together they show where a rare or unknown word is due, and what follows one.
    """
    is_rare = text.word_counts(words) <= 1
    rare = np.flatnonzero(is_rare)
    own = math.ceil(len(rare) / settings.MAX_RARE_CLASS)
    if len(rare) < settings.MIN_RARE or classes < 4 * own or len(rare) == words:
        return exchange(text, words, classes)
    numbers = np.where(is_rare, 0, np.cumsum(~is_rare))
    class_of = exchange(text.renumbered(numbers), words - len(rare) + 1, classes - own)[numbers]
    class_of[rare] = classes - own + np.arange(len(rare)) % own
    return np.unique(class_of, return_inverse=True)[1].astype(np.int32)


def feature_budget(tokens: int, words: int, workspace: Workspace, is_indexed: bool) -> int:
    """How many features fit beside so many tokens, with or without the Gibbs sampler's index."""
    limit, fixed = workspace.limit, settings.BASE_BYTES + settings.BYTES_PER_TOKEN * tokens
    if (least := fixed + 4 * settings.BYTES_PER_FEATURE * words) > limit:
        raise workspace.too_small(least)
    if is_indexed:
        return (limit - fixed) // settings.BYTES_PER_FEATURE
    fixed = settings.BASE_BYTES + int(settings.TEXT_MEMORY * limit)
    return (limit - fixed) // settings.BYTES_WITHOUT_INDEX


def select_tree(
    layout: FeatureLayout,
    text: ShardedText,
    budget: int,
    local: bool,
    workspace: Workspace,
    callback: Callback | None,
) -> FeatureTree:
    """The tree of a text's features. A `local` one has whole rows, and room for context biases."""
    tables = select_tables(layout, text, budget, workspace, callback)
    if local:
        tables = with_repeats(layout, tables)
        for number in range(len(tables)):  # In place, so that only one is there twice.
            tables[number] = tables[number].filled(layout.classes)
    tree = FeatureTree.from_tables(layout, tables)
    del tables
    trim_heap()
    return tree


def select_tables(
    layout: FeatureLayout,
    text: ShardedText,
    budget: int,
    workspace: Workspace,
    callback: Callback | None,
) -> list[FeatureTable]:
    """Count each shape's features, raising the cut-offs whenever they pass the budget."""
    shapes, unigrams = layout.templates.shapes, unigram_table(layout, text)
    usual = least = 1 + (text.tokens > settings.LARGE_TEXT)
    room, size = max(budget - _size(layout, unigrams), 0), 0
    counted: list[list[_ContextBlock]] = []
    for number in range(1, len(shapes)):
        counted.append([])
        beside = workspace.less(settings.BYTES_WHILE_COUNTING * min(room, size + text.tokens))
        for cutoff, part in count_parts(layout, number, text, beside, lambda: least):  # noqa: B023
            counted[-1].append(part if cutoff == least else part.common(layout, least))
            size += _size(layout, counted[-1][-1].table)
            while size > room:
                least += max(1, least // 3)
                for parts in counted:
                    parts[:] = (each.common(layout, least) for each in parts)
                size = sum(_size(layout, each.table) for parts in counted for each in parts)
        trim_heap()
        report(callback, "counting features", number + 1, len(shapes))
    if least > usual:
        logger.warning(
            f"to fit in memory, contexts seen fewer than {least} times were left out; "
            "a higher limit would give a better model"
        )
    tables, jobs = [unigrams], ((counted.pop(0), len(shape.kinds)) for shape in shapes[1:])
    # Several tables are then there twice, so threads need room for all of them again.
    threads = workspace.threads if 2 * size < room else 1
    for table in parallel.stream(lambda job: joined(*job), jobs, threads):
        tables.append(table)
        trim_heap()  # The parts were small blocks, whose room a table's arrays cannot use.
    return tables


def _size(layout: FeatureLayout, table: FeatureTable) -> int:
    return len(table) + table.gaps(layout.classes)


def unigram_table(layout: FeatureLayout, text: ShardedText) -> FeatureTable:
    """The table of the empty context, with every class and word, seen or not."""
    words = np.append(text.word_counts(layout.end), len(text))
    classes = np.add.reduceat(words, layout.class_starts[:-1])
    if not layout.templates.shapes[0].word_cutoff:
        words = words[:0]
    counts = tuple(
        level.astype(np.float32) for level in (classes.sum(keepdims=True), classes, words)
    )
    return FeatureTable(
        np.zeros((1, 0), np.int32), np.arange(len(classes)), np.arange(len(words)), counts
    )


def count_parts(
    layout: FeatureLayout,
    number: int,
    text: ShardedText,
    workspace: Workspace,
    least: Callable[[], int],
) -> Iterator[tuple[int, _ContextBlock]]:
    """The features of shape `number` that reach its cut-offs, and are `common` for some `least`."""
    shape = layout.templates.shapes[number]
    group_cutoff = min(filter(None, (shape.class_cutoff, shape.word_cutoff)), default=1)
    placements = [[*distances(each), 0] for table, each in layout.placements if table == number]
    kinds = [*shape.kinds, "w" if shape.word_cutoff else "c"]
    maps = [None if kind == "w" else layout.class_of for kind in kinds]

    def part(block: counting.NgramCounts) -> tuple[int, _ContextBlock]:
        contexts, targets, cutoff = block.symbols[:, :-1], block.symbols[:, -1], least()
        is_new = np.arange(len(contexts)) == 0
        for column in contexts.T:
            is_new[1:] |= column[1:] != column[:-1]
        firsts, rows = np.flatnonzero(is_new), np.cumsum(is_new) - 1
        owners = pair(rows, layout.class_of[targets] if shape.word_cutoff else targets)
        starts = run_starts(owners)
        sums = [np.add.reduceat(block.counts, each, dtype=np.int64) for each in (firsts, starts)]
        counts = tuple(level.astype(np.float32) for level in (*sums, block.counts))
        table = FeatureTable(contexts[firsts], owners[starts], pair(rows, targets), counts)

        is_common = (sums[0] >= cutoff)[rows]
        groups = is_common[starts] & (sums[1] >= max(group_cutoff, cutoff // 2))
        words = is_common & (block.counts >= max(shape.word_cutoff or np.inf, cutoff // 2))
        return cutoff, _ContextBlock(table, np.minimum.reduceat(block.places, firsts)).select(
            groups, words
        )

    pattern = counting.Pattern(layout.end, placements, maps, has_places=True)
    return counting.count(text, pattern, workspace, part, _BYTES_PER_NGRAM)


def joined(parts: list[_ContextBlock], slots: int) -> FeatureTable:
    """One table, with its contexts in order of first sight. That keeps the common ones together."""
    if not parts:
        none = np.zeros(0, np.int64)
        return FeatureTable(
            np.zeros((0, slots), np.int32), none, none, (np.zeros(0, np.float32),) * 3
        )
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
    return FeatureTable(contexts, levels[0], levels[1], tuple(counts))


def with_repeats(layout: FeatureLayout, tables: Sequence[FeatureTable]) -> list[FeatureTable]:
    """The tables, with a context of count 0 for each repeated word that the text lacks.

    In `x x x x` all the skip features push together, and self-normalisation needs a context whose
    bias can cancel that.
    """
    tables = list(tables)
    if (number := longest_ngram(layout)) is not None:
        words, none = np.arange(layout.end, dtype=np.int32), np.zeros(0, np.int64)
        contexts = words[:, None].repeat(tables[number].contexts.shape[1], axis=1)
        counts = tuple(np.zeros(size, np.float32) for size in (len(words), len(words), 0))
        repeats = FeatureTable(contexts, pair(words, layout.class_of[words]), none, counts)
        tables[number] = tables[number].merged(repeats)
    return tables


def longest_ngram(layout: FeatureLayout) -> int | None:
    """The shape whose context is the most words in a row, if that is two or more."""
    return next((number for size, number in layout.templates.ngrams[::-1] if size > 1), None)
