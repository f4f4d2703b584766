"""Which classes and features a text gets, from its size and the memory that may be used."""

import logging
import math
from collections.abc import Iterable

import numpy as np

from trfkit import _memory, _parallel
from trfkit._errors import InputError
from trfkit._lm.cluster import exchange_classes
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import settings
from trfkit._lm.trf.features.layout import Layout
from trfkit._lm.trf.features.repeats import with_repeats
from trfkit._lm.trf.features.tables import Table, count_table, group_of
from trfkit._lm.trf.features.templates import Templates
from trfkit._lm.trf.features.tree import Tree
from trfkit._progress import Callback, report

logger = logging.getLogger(__name__)


def default_classes(templates: Templates, words: int, tokens: int) -> int:
    """About 2√V, at which picking a class and picking its word cost about the same."""
    read = any(shape.class_cutoff or "c" in shape.kinds for shape in templates.shapes)
    if not read and words <= settings.SMALL_ALPHABET:
        return 1
    return max(1, round(min(2 * math.sqrt(words), math.sqrt(tokens) / 4)))


def word_classes(
    text: Corpus, words: int, classes: int, seed: int, threads: int, callback: Callback | None
) -> np.ndarray:
    """Exchange classes, except that the words seen only once share classes of their own.

    Clustering would put each where it best fits its one context, and the model would then trust
    that. Together they show where a rare or unknown word is due, and what follows one.
    """
    is_rare = np.bincount(text.words, minlength=words) <= 1
    rare = np.flatnonzero(is_rare)
    own = math.ceil(len(rare) / settings.LARGEST_RARE_CLASS)
    if len(rare) < settings.FEWEST_RARE or classes < 4 * own or len(rare) == words:
        return exchange_classes(text, words, classes, seed=seed, threads=threads, callback=callback)
    numbers = np.where(is_rare, 0, np.cumsum(~is_rare))
    class_of = exchange_classes(
        text.renumbered(numbers),
        words - len(rare) + 1,
        classes - own,
        seed=seed,
        threads=threads,
        callback=callback,
    )[numbers]
    class_of[rare] = classes - own + np.arange(len(rare)) % own
    return np.unique(class_of, return_inverse=True)[1].astype(np.int32)


def feature_budget(text: Corpus, words: int, gigabytes: float | None, local: bool) -> int:
    """How many features fit in so much memory, or in most of what this process may use."""
    available = _memory.available_bytes()
    wanted = settings.USABLE_MEMORY * available if gigabytes is None else gigabytes * 1e9
    limit = int(min(wanted, available))
    fixed = settings.BASE_BYTES + settings.BYTES_A_TOKEN * text.tokens
    if (least := fixed + 4 * settings.BYTES_A_FEATURE * words) > limit:
        raise InputError(
            f"a TRF of this text needs at least {least / 1e9:.2f} GB of memory, and may use "
            f"{limit / 1e9:.2f}; raise the limit, or train on less text"
        )
    indexed = (limit - fixed) // settings.BYTES_A_FEATURE
    if local and indexed >= settings.MOST_INDEXED_FEATURES:  # A larger field goes without it.
        return (limit - fixed) // settings.BYTES_WITHOUT_INDEX
    return indexed


def select_tree(
    layout: Layout, text: Corpus, budget: int, local: bool, threads: int, callback: Callback | None
) -> Tree:
    """A local start also needs room for counterweights where the text has no features."""
    tables = select_tables(layout, text, budget, threads, callback)
    if local:
        tables = [table.filled(layout.classes) for table in with_repeats(layout, tables)]
    return Tree.from_tables(layout, tables)


def select_tables(
    layout: Layout, text: Corpus, budget: int, threads: int, callback: Callback | None
) -> list[Table]:
    """Count each shape's features, raising the cut-offs whenever they pass the budget."""
    stream, numbers = layout.stream(text), range(len(layout.templates.shapes))
    usual = least = 1 + (text.tokens > settings.LARGE_TEXT)
    tables: list[Table] = []
    counted = _parallel.stream(
        lambda number: count_table(layout, number, stream, usual), numbers, min(threads, 2)
    )
    for table in counted:
        tables.append(_common(layout, table, least) if tables and least > usual else table)
        while len(tables) > 1 and _size(layout, tables) > max(budget, _size(layout, tables[:1])):
            least += max(1, least // 3)
            tables[1:] = (_common(layout, table, least) for table in tables[1:])
        report(callback, "counting features", len(tables), len(numbers))
    if least > usual:
        logger.warning(
            f"to fit in memory, contexts seen fewer than {least} times were left out; "
            "a higher limit would give a better model"
        )
    return tables


def _size(layout: Layout, tables: Iterable[Table]) -> int:
    return sum(len(table) + table.gaps(layout.classes) for table in tables)


def _common(layout: Layout, table: Table, least: int) -> Table:
    """What is left when contexts need `least` occurrences, and what follows them half as many."""
    contexts, groups, words = table.counts
    kept = (contexts[table.groups >> 32] >= least) & (groups >= least // 2)
    owners = np.searchsorted(table.groups, group_of(layout, table.words))
    return table.select(kept, kept[owners] & (words >= least // 2))
