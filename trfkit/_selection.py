"""Choosing the part of a pool that is most like a sample (Moore and Lewis, 2010).

A text's merit is its cross-entropy under a model of the pool, less that under a model of the
sample. Both are of bags of hashed n-grams, and know just the sample's, so that junk is unknown to
both and the pool takes no memory.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any, BinaryIO

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._data.answering import map_documents, twice
from trfkit._io.documents import Parsed, Written, file_bytes, joined, taken
from trfkit._io.folders import files_of
from trfkit._io.text import Source, TextFile, name_of
from trfkit._lm.text import Text, TextSource
from trfkit._maxent.schema import NgramHasher

HASHER = NgramHasher(words=2, shortest=4, longest=5)
# The sample's model is mixed with the pool's, so that one n-gram that it lacks cannot sink a text.
POOL_SHARE = 0.5
# A gain is averaged over the n-grams of two more sentences, so that lucky words cannot carry it.
EXTRA_NGRAMS = 250

Ranked = tuple[np.ndarray, Written]  # Some texts' merits, and those texts.


def select_text(
    pool: Source,
    output: BinaryIO,
    *,
    like: Text,
    keep: float,
    threads: int | None = None,
    **reading: Any,
) -> Counter[str]:
    """Write the lines or documents of a file or folder that are most `like` a text, best first.

    `keep` is their number if it is an int, or else their fraction. `reading` is as for a language
    model, and serves both texts. This gives the counts `documents` and `kept`.

    A text with n n-grams has the merit Σ ln(½ + ½ · p_sample / p_pool) / (n + 250), over its words,
    pairs of words, and runs of 4 and 5 characters. The halves keep one rare word from sinking a
    text, and the 250 keeps two lucky words from carrying a short one. Word order counts for little.
    The pool is read twice, and at most twice what is kept is held in memory.
    """
    if not (isinstance(keep, Integral) or checks.number("keep", keep) <= 1) or keep <= 0:
        raise ParameterError(f"`keep=` takes a whole number or a fraction above 0, not {keep!r}")
    numbers, in_sample = _sample_counts(TextSource.of(like, **reading))
    source, in_pool, counts = TextSource([], **reading), np.zeros(len(in_sample)), Counter[str]()

    def count(parsed: Parsed) -> tuple[np.ndarray, int]:
        ngrams, _ = _ngrams(parsed.items)
        return np.bincount(numbers[ngrams], None, len(in_sample)), len(parsed.items)

    def rank(parsed: Parsed) -> Ranked:
        ngrams, sizes = _ngrams(parsed.items)
        owners = np.arange(len(sizes)).repeat(sizes)
        sums = np.bincount(owners, log_ratios[numbers[ngrams]], len(sizes))
        merits = sums / np.where(sums > 0, sizes + EXTRA_NGRAMS, sizes.clip(min=1))
        return np.where(sizes > 0, merits, -np.inf), parsed.written({})

    def mapped(file: TextFile, format: str, work: Any, report: bool) -> Iterator[Any]:
        reader = (replace(source, field=None) if format == "text" else source).documents
        return map_documents(reader, file, format, work, threads, report=report)

    files, formats = [], set()
    for file, format in map(source.open, files_of([pool])):
        if format == "parquet" or file.head.data:
            first, second = twice(file)
            for own, size in mapped(first, format, count, True):
                in_pool += own
                counts["documents"] += size
            files.append(second)
            formats.add(format)
        if len(formats) > 1:
            raise InputError(f"{file.name} is in another format than the files before it; move it")
    if not in_pool.any():
        raise InputError(f"{name_of(pool)} holds no text; give lines or documents to choose from")
    [format], log_ratios = formats, _log_ratios(in_sample, in_pool)
    ranked = (part for file in files for part in mapped(file, format, rank, False))
    best = _best(ranked, keep if isinstance(keep, Integral) else round(keep * counts["documents"]))
    for piece in file_bytes([best], format):
        output.write(piece)
    counts["kept"] = len(best)
    return counts


def _ngrams(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The buckets of each line's n-grams, end to end, and how many each text has."""
    lines = [[line for line in text.split("\n") if line.strip()] for text in texts]
    rows = HASHER.rows(list(chain.from_iterable(lines)))
    return rows.attributes, np.diff(rows.offsets[np.cumsum([0, *map(len, lines)])])


def _sample_counts(sample: TextSource) -> tuple[np.ndarray, np.ndarray]:
    """A number for each bucket, and each number's count. Those that the sample lacks share 0."""
    counts = np.zeros(HASHER.size, np.int64)
    for block in sample.blocks(False):
        np.add.at(counts, _ngrams([block.decode()])[0], 1)
    if not counts.any():
        raise sample.empty()
    numbers, seen = np.zeros(HASHER.size, np.int32), np.flatnonzero(counts)
    numbers[seen] = 1 + np.arange(len(seen))
    return numbers, np.append(0, counts[seen])


def _log_ratios(in_sample: np.ndarray, in_pool: np.ndarray) -> np.ndarray:
    expected = in_pool * in_sample.sum() / in_pool.sum()
    ratios = (in_sample + 1) / (expected + 1)
    # Good and Turing: more such text would have as many new n-grams as this has single ones.
    ratios[0] = min(np.count_nonzero(in_sample == 1) / (expected[0] + 1), 1)
    return np.log(POOL_SHARE + (1 - POOL_SHARE) * ratios)


def _best(parts: Iterable[Ranked], count: Any) -> Written:
    """Of equal merits, the earliest goes first. At most twice so many texts are held."""

    def reduced(held: list[Ranked]) -> Ranked:
        merits = np.concatenate([merits for merits, _ in held])
        order = np.argsort(-merits, kind="stable")[:count]
        return merits[order], taken(joined([texts for _, texts in held]), order)

    held, size, least = list[Ranked](), 0, -np.inf
    for merits, texts in parts:
        if len(better := np.flatnonzero(merits > least)) or not held:
            held.append((merits[better], taken(texts, better)))
        if (size := size + len(better)) > 2 * count:
            held, size = [reduced(held)], count
            least = held[0][0].min(initial=np.inf)
    return reduced(held)[1]
