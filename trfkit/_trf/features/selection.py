"""Which classes and features a text gets, from its size and the memory that may be used."""

import logging
import math
from collections.abc import Callable

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._lm.shards import ShardedText
from trfkit._lm.workspace import Workspace
from trfkit._native.trf import trim_heap
from trfkit._trf import settings
from trfkit._trf.features.counting import Part, count_parts, joined, unigram_table
from trfkit._trf.features.layout import Layout
from trfkit._trf.features.repeats import with_repeats
from trfkit._trf.features.tables import Table
from trfkit._trf.features.templates import Templates
from trfkit._trf.features.tree import Tree

logger = logging.getLogger(__name__)


def default_classes(templates: Templates, words: int, tokens: int) -> int:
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
    own = math.ceil(len(rare) / settings.LARGEST_RARE_CLASS)
    if len(rare) < settings.MIN_RARE or classes < 4 * own or len(rare) == words:
        return exchange(text, words, classes)
    numbers = np.where(is_rare, 0, np.cumsum(~is_rare))
    class_of = exchange(text.renumbered(numbers), words - len(rare) + 1, classes - own)[numbers]
    class_of[rare] = classes - own + np.arange(len(rare)) % own
    return np.unique(class_of, return_inverse=True)[1].astype(np.int32)


def feature_budget(tokens: int, words: int, workspace: Workspace, spares_index: bool | None) -> int:
    """How many features fit beside so many tokens, which are in memory at once.

    With `spares_index` None, only a large field goes without the conditional index.
    """
    limit, fixed = workspace.limit, settings.BASE_BYTES + settings.BYTES_PER_TOKEN * tokens
    if (least := fixed + 4 * settings.BYTES_PER_FEATURE * words) > limit:
        raise workspace.too_small(least)
    if spares_index:  # Then no sample of the text is in memory beside the features.
        fixed = settings.BASE_BYTES + int(settings.TEXT_MEMORY * limit)
    indexed = (limit - fixed) // settings.BYTES_PER_FEATURE
    if spares_index is None:
        spares_index = indexed >= settings.MAX_INDEXED_FEATURES
    return (limit - fixed) // settings.BYTES_WITHOUT_INDEX if spares_index else indexed


def select_tree(
    layout: Layout,
    text: ShardedText,
    budget: int,
    local: bool,
    workspace: Workspace,
    callback: Callback | None,
) -> Tree:
    """A local start also needs room for counterweights where the text has no features."""
    tables = select_tables(layout, text, budget, workspace, callback)
    if local:
        tables = with_repeats(layout, tables)
        for number in range(len(tables)):  # In place, so that only one is there twice.
            tables[number] = tables[number].filled(layout.classes)
    tree = Tree.from_tables(layout, tables)
    del tables
    trim_heap()
    return tree


def select_tables(
    layout: Layout, text: ShardedText, budget: int, workspace: Workspace, callback: Callback | None
) -> list[Table]:
    """Count each shape's features, raising the cut-offs whenever they pass the budget."""
    shapes, unigrams = layout.templates.shapes, unigram_table(layout, text)
    usual = least = 1 + (text.tokens > settings.LARGE_TEXT)
    room, size = max(budget - _size(layout, unigrams), 0), 0
    counted: list[list[Part]] = []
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
        report(callback, "counting features", number + 1, len(shapes))
    if least > usual:
        logger.warning(
            f"to fit in memory, contexts seen fewer than {least} times were left out; "
            "a higher limit would give a better model"
        )
    tables = [unigrams, *(joined(counted.pop(0), len(shape.kinds)) for shape in shapes[1:])]
    trim_heap()  # The parts were small blocks, whose room the tree's arrays cannot use.
    return tables


def _size(layout: Layout, table: Table) -> int:
    return len(table) + table.gaps(layout.classes)
