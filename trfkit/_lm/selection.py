"""Choosing the part of a pool that is most like a sample (Moore and Lewis, 2010).

A text's merit is its cross-entropy under a model of the pool, less that under a model of the
sample. Both models know just the words that the sample has twice, so that junk is `<unk>` to both.
They are of single words: longer n-grams chose worse, and would take memory for the pool's.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, BinaryIO

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._data.answering import map_documents, twice
from trfkit._io.documents import Parsed, Written, file_bytes, joined
from trfkit._io.folders import files_of
from trfkit._io.text import Source, TextFile, name_of
from trfkit._lm.text import Text, TextSource, lines_of_texts
from trfkit._lm.training_text import read_training_text
from trfkit._lm.vocabulary import Vocabulary

# The sample's model is mixed with the pool's, so that one word that it lacks cannot sink a text.
POOL_SHARE = 0.5
# A text's merit is averaged over so many more tokens, so that two lucky words cannot carry one.
EXTRA_TOKENS = 10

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
    """
    if not (isinstance(keep, Integral) or checks.number("keep", keep) <= 1) or keep <= 0:
        raise ParameterError(f"`keep=` takes a whole number or a fraction above 0, not {keep!r}")
    vocabulary, in_sample = _sample_counts(TextSource.of(like, **reading))
    source, in_pool, counts = TextSource([], **reading), np.ones(len(in_sample)), Counter[str]()

    def count(parsed: Parsed) -> tuple[np.ndarray, int]:
        corpus = vocabulary.encode_block(lines_of_texts(parsed.items))
        words = np.bincount(corpus.words, None, len(vocabulary))
        return np.append(words, np.count_nonzero(corpus.lengths)), len(parsed.items)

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
    if not counts["documents"]:
        raise InputError(f"{name_of(pool)} holds no text; give lines or documents to choose from")
    [format] = formats
    ratios = (in_sample / in_sample.sum()) / (in_pool / in_pool.sum())
    rank = _ranker(vocabulary, np.log(POOL_SHARE + (1 - POOL_SHARE) * ratios))
    ranked = (part for file in files for part in mapped(file, format, rank, False))
    best = _best(ranked, keep if isinstance(keep, Integral) else round(keep * counts["documents"]))
    for piece in file_bytes([best], format):
        output.write(piece)
    counts["kept"] = len(best)
    return counts


def _sample_counts(sample: TextSource) -> tuple[Vocabulary, np.ndarray]:
    """The words that are seen twice, and the counts of those, of `<unk>` and then of the ends."""
    # A size keeps every word as itself. Without one, some rare words would stand in for <unk>.
    seen, text = read_training_text(sample, tokenizer="words", vocab_size=2**31)
    counts = text.word_counts(len(seen))
    vocabulary = seen.reordered(np.flatnonzero(counts > 1))
    if len(vocabulary) == 1:
        raise InputError(f"no word occurs twice in {sample.name}; give a larger sample")
    return vocabulary, np.append(np.bincount(vocabulary.numbers(seen.words), counts), len(text))


def _ranker(vocabulary: Vocabulary, log_ratios: np.ndarray) -> Callable[[Parsed], Ranked]:
    def rank(parsed: Parsed) -> Ranked:
        texts = parsed.items
        corpus = vocabulary.encode_block(lines_of_texts(texts))
        of_lines = np.arange(len(texts)).repeat([text.count("\n") + 1 for text in texts])
        owners = np.append(of_lines.repeat(corpus.lengths), of_lines[corpus.lengths > 0])
        tokens = np.append(corpus.words, np.full(len(owners) - len(corpus.words), len(vocabulary)))
        sums, sizes = (np.bincount(owners, each, len(texts)) for each in (log_ratios[tokens], None))
        return np.where(sizes > 0, sums / (sizes + EXTRA_TOKENS), -np.inf), parsed.written({})

    return rank


def _best(parts: Iterable[Ranked], count: Any) -> Written:
    """Of equal merits, the earliest goes first. At most twice so many texts are held."""

    def reduced(held: list[Ranked]) -> Ranked:
        merits = np.concatenate([merits for merits, _ in held])
        order = np.argsort(-merits, kind="stable")[:count]
        return merits[order], joined([texts for _, texts in held]).take(order)

    held, size, least = list[Ranked](), 0, -np.inf
    for merits, texts in parts:
        if len(better := np.flatnonzero(merits > least)) or not held:
            held.append((merits[better], texts.take(better)))
        if (size := size + len(better)) > 2 * count:
            held, size = [reduced(held)], count
            least = held[0][0].min(initial=np.inf)
    return reduced(held)[1]
