"""Interpolated modified Kneser-Ney, from the unigrams up. See src_c/ngram/kneser_ney.h."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from trfkit._errors import InputError
from trfkit._lm.corpus import Corpus
from trfkit._lm.ngram.tables import NEVER, BackoffTables
from trfkit._native import ngram as native
from trfkit._progress import Callback, report

Discounts = tuple[float, float, float]
Item = TypeVar("Item")

logger = logging.getLogger(__name__)


class _Counts(NamedTuple):
    """One order's distinct n-grams. Contexts and suffixes are places in the order below."""

    contexts: np.ndarray
    suffixes: np.ndarray
    words: np.ndarray
    counts: np.ndarray


class _Smoothed(NamedTuple):
    contexts: np.ndarray
    words: np.ndarray
    kept: np.ndarray | slice
    probabilities: np.ndarray
    context_backoffs: np.ndarray
    discounts: Discounts


def estimate(
    corpus: Corpus, vocabulary_size: int, prune: Sequence[int], callback: Callback | None
) -> tuple[BackoffTables, list[Discounts]]:
    """A model with an order for each threshold in `prune`, or as many as the sentences fill."""
    if corpus.tokens + len(corpus) >= 2**31:
        raise InputError("Kneser-Ney takes 2,147,483,647 tokens at most; use part of the text")
    prune = prune[: corpus.lengths.max() + 2]
    tables, discounts = BackoffTables(), []
    slots = np.zeros(1, np.int32)
    report(callback, "Kneser-Ney orders", 0, len(prune))
    orders = _smooth(_count(corpus, vocabulary_size, len(prune)), vocabulary_size, prune)
    for ngrams, longer in _with_next(orders):
        weights = np.ones((len(ngrams.words), 2), np.float32)
        weights[:, 0] = ngrams.probabilities
        if longer:
            weights[:, 1] = longer.context_backoffs
        # Rounding may carry a probability, or a weight, just past 1.
        np.log(weights.clip(np.finfo(np.float32).tiny, 1, out=weights), out=weights)
        if not tables.order:
            weights[-1, 0] = NEVER
        kept = ngrams.kept
        contexts, slots = slots[ngrams.contexts[kept]], np.empty(len(weights), np.int32)
        slots[kept] = tables.add(contexts, ngrams.words[kept], weights[kept])
        discounts.append(ngrams.discounts)
        report(callback, "Kneser-Ney orders", tables.order, len(prune), ngrams=sum(tables.counts))
    return tables, discounts


def _count(corpus: Corpus, vocabulary_size: int, order: int) -> Iterator[_Counts]:
    end, begin = vocabulary_size, vocabulary_size + 1
    markers = np.tile([end, begin], len(corpus.offsets))[1:-1]
    tokens = np.insert(corpus.words, corpus.offsets.repeat(2)[1:-1], markers)
    counts = np.bincount(tokens).astype(np.int32)
    words, empty = np.arange(len(counts), dtype=np.int32), np.zeros_like(counts)
    yield _Counts(empty, empty, words, counts * (words != begin))  # <s> is never predicted.
    ending = tokens.copy()
    for _ in range(1, order):
        ngrams = _Counts(*native.count(tokens, begin, ending, counts))
        counts = ngrams.counts
        yield ngrams


def _smooth(
    orders: Iterator[_Counts], vocabulary_size: int, prune: Sequence[int]
) -> Iterator[_Smoothed]:
    probabilities = np.array([1 / (vocabulary_size + 1)], np.float32)
    fixed = []
    for n, (ngrams, longer) in enumerate(_with_next(orders)):
        suffixes = longer.suffixes if longer else np.zeros(0, np.int32)
        probabilities, backoffs, discounts, estimated = native.smooth(
            ngrams, suffixes, prune[n], probabilities
        )
        if not estimated:
            fixed.append(str(n + 1))
        kept = ngrams.counts > prune[n] if prune[n] else slice(None)
        yield _Smoothed(ngrams.contexts, ngrams.words, kept, probabilities, backoffs, discounts)
    if fixed:
        logger.warning(
            f"too few rare n-grams to estimate discounts at order {', '.join(fixed)}, as is usual "
            "for tiny or character-level text; using the fixed discounts 0.5, 1 and 1.5 there"
        )


def _with_next(items: Iterator[Item]) -> Iterator[tuple[Item, Item | None]]:
    """Each item and the one after it, so that only two orders are in memory at once."""
    current = next(items, None)
    while current is not None:
        following = next(items, None)
        yield current, following
        current = following
