"""Writing ARPA files, with each order sorted by its words, as the strictest readers want."""

import os
import re
from collections.abc import Iterator

import numpy as np

from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source
from trfkit._lm.vocabulary import BEGIN, END, Vocabulary
from trfkit._native.core import Lexicon
from trfkit._native.ngram import format_arpa
from trfkit._ngram.tables import BackoffTables, Listing

# ARPA has no field for this, and other readers pass over comments.
CHARACTER_LEVEL = b"# trfkit: character-level model"
_ROWS_AT_ONCE = 1 << 15
_ARPA_NAME = re.compile(r"\.arpa(\.gz|\.bz2|\.xz)?$", re.IGNORECASE)


def is_arpa_name(path: Source) -> bool:
    return _ARPA_NAME.search(os.fspath(path)) is not None


def write_arpa(path: Source, vocabulary: Vocabulary, tables: BackoffTables) -> None:
    with replacing_compressed(path, is_model=True) as file:
        file.writelines(arpa_text(vocabulary, tables))


def arpa_text(vocabulary: Vocabulary, tables: BackoffTables) -> Iterator[bytes]:
    lexicon = Lexicon([*vocabulary.words, END, BEGIN])
    # KenLM refuses a model of order 1, but takes one with no bigrams.
    counts = tables.counts if tables.order > 1 else [*tables.counts, 0]
    if vocabulary.characters:
        yield CHARACTER_LEVEL + b"\n"
    yield b"\\data\\\n"
    yield from (b"ngram %d=%d\n" % pair for pair in enumerate(counts, 1))
    listings: list[Listing] = []
    for listing in tables.listings():
        listings.append(listing)
        yield b"\n\\%d-grams:\n" % len(listings)
        yield from _lines(lexicon, listings)
    if tables.order == 1:
        yield b"\n\\2-grams:\n"
    yield b"\n\\end\\\n"


def _lines(lexicon: Lexicon, listings: list[Listing]) -> Iterator[bytes]:
    """The section for the last of the listings."""
    count = len(listings[-1].words)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
        weights, words = listings[-1].weights[rows], np.empty((len(rows), len(listings)), np.int32)
        for column, listing in reversed(list(enumerate(listings))):
            words[:, column], rows = listing.words[rows], listing.contexts[rows]
        yield format_arpa(lexicon, words, weights)
