"""Which classes and features a text gets, from its size and the memory that may be used."""

import logging
import math
import os
from collections.abc import Iterable

import numpy as np

from trfkit import _parallel
from trfkit._errors import InputError
from trfkit._lm.cluster import exchange_classes
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.chains import MOST_INDEXED_FEATURES
from trfkit._lm.trf.layout import SMALL_ALPHABET, Layout
from trfkit._lm.trf.tables import Table, count_table, group_of
from trfkit._lm.trf.templates import Templates
from trfkit._progress import Callback, report

# A bound on training's peak memory. Most of a feature's bytes are in the index for Gibbs sweeps.
_BASE_BYTES, _BYTES_A_TOKEN, _BYTES_A_FEATURE, _BYTES_WITHOUT_INDEX = 200 << 20, 80, 150, 50
_LARGE_TEXT = 3_000_000  # Past this many words, contexts seen once are not worth their memory.
_FEWEST_RARE, _LARGEST_RARE_CLASS = 100, 30_000  # A rare word costs a sum over its whole class.

logger = logging.getLogger(__name__)


def default_classes(templates: Templates, words: int, tokens: int) -> int:
    """About 2√V, at which picking a class and picking its word cost about the same."""
    read = any(shape.class_cutoff or "c" in shape.kinds for shape in templates.shapes)
    if not read and words <= SMALL_ALPHABET:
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
    own = math.ceil(len(rare) / _LARGEST_RARE_CLASS)
    if len(rare) < _FEWEST_RARE or classes < 4 * own or len(rare) == words:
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
    """How many features fit in so much memory, or in most of this machine's."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = int(0.8 * installed if gigabytes is None else gigabytes * 1e9)
    fixed = _BASE_BYTES + _BYTES_A_TOKEN * text.tokens
    if (least := fixed + 4 * _BYTES_A_FEATURE * words) > limit:
        raise InputError(
            f"a TRF of this text needs at least {least / 1e9:.2f} GB of memory, and may use "
            f"{limit / 1e9:.2f}; raise the limit, or train on less text"
        )
    indexed = (limit - fixed) // _BYTES_A_FEATURE
    if local and indexed >= MOST_INDEXED_FEATURES:  # A larger field then goes without the index.
        return (limit - fixed) // _BYTES_WITHOUT_INDEX
    return indexed


def select_tables(
    layout: Layout, text: Corpus, budget: int, threads: int, callback: Callback | None
) -> list[Table]:
    """Count each shape's features, raising the cut-offs whenever they pass the budget."""
    stream, numbers = layout.stream(text), range(len(layout.templates.shapes))
    usual = least = 1 + (text.tokens > _LARGE_TEXT)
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
