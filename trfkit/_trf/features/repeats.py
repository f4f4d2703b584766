"""Counterweights for a word that is repeated.

Skip features each predict a word again, so in `x x x x` they all push together, and q's normaliser
is far larger than the sum of their counterweights. The text has no such context to learn from, and
real sentences need the counterweights that there are. So every word gets one more in advance.
"""

from collections.abc import Sequence

import numpy as np

from trfkit._trf.features.layout import Layout
from trfkit._trf.features.tables import Table, pair


def with_repeats(layout: Layout, tables: Sequence[Table]) -> list[Table]:
    """The tables, with a context of count 0 for each repeated word that the text lacks."""
    tables = list(tables)
    if (number := longest_ngram(layout)) is not None:
        words, none = np.arange(layout.end, dtype=np.int32), np.zeros(0, np.int64)
        contexts = words[:, None].repeat(tables[number].contexts.shape[1], axis=1)
        counts = tuple(np.zeros(size, np.float32) for size in (len(words), len(words), 0))
        repeats = Table(contexts, pair(words, layout.class_of[words]), none, counts)
        tables[number] = tables[number].merged(repeats)
    return tables


def longest_ngram(layout: Layout) -> int | None:
    """The shape whose context is the most words in a row, if that is two or more."""
    return next((number for size, number in layout.templates.ngrams[::-1] if size > 1), None)
