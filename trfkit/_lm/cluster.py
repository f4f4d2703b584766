"""Word classes: from exchange clustering with annealing, or from a file."""

import logging
import math
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._core.progress import Callback, report
from trfkit._io.tables import read_word_classes
from trfkit._io.text import Source, name_of
from trfkit._lm import counting
from trfkit._lm.shards import ShardedText, Workspace
from trfkit._lm.text import Text, TextSource
from trfkit._lm.training_text import read_training_text
from trfkit._lm.vocabulary import Vocabulary
from trfkit._native.cluster import Exchange

MAX_CLASSES = 4096
# Warm passes leave the poor optima in which plain exchange stops; cold ones then converge.
_TEMPERATURES = (*np.linspace(1.5, 0.3, 30), *[0.0] * 12)
_BRIEF_TEMPERATURES = (*np.linspace(1.3, 0.3, 8), *[0.0] * 3)
_ROUNDS_PER_PASS = 32
_VECTOR_PADDING = 16
_BYTES_PER_PAIR = 64  # At the peak, while the lists of neighbours are made.

logger = logging.getLogger(__name__)


def cluster_words(
    text: Text,
    classes: int = 200,
    *,
    vocab_size: int | None = None,
    characters: bool = False,
    tokenizer: Source | None = None,
    seed: int = 0,
    threads: int | None = None,
    callback: Callback | None = None,
    **reading: Any,
) -> dict[str, int]:
    """A class for each word of the vocabulary that a language model would take from `text`.

    Exchange clustering with annealing maximises the likelihood of a class bigram model. It takes up
    to 4,096 classes and 2³¹ − 1 tokens. The result depends on `seed`, and not on `threads`.
    """
    checks.integer("classes", classes, 1, MAX_CLASSES)
    source, workspace = TextSource.of(text, **reading), Workspace.of(None, threads)
    vocabulary, shards = read_training_text(
        source,
        characters=characters,
        tokenizer=tokenizer,
        vocab_size=vocab_size,
        workspace=workspace,
    )
    class_of = exchange_classes(
        shards, len(vocabulary), classes, workspace, seed=seed, callback=callback
    )
    return dict(zip(vocabulary.words, class_of.tolist(), strict=True))


def exchange_classes(
    text: ShardedText,
    vocabulary_size: int,
    classes: int,
    workspace: Workspace,
    *,
    seed: int = 0,
    is_brief: bool = False,
    callback: Callback | None = None,
) -> np.ndarray:
    """Each word's class, as int32. The result does not depend on the number of threads.

    No class is empty, so there are min(classes, vocabulary_size) of them.
    """
    classes = checks.integer("classes", classes, 1, MAX_CLASSES)
    rng, threads = np.random.default_rng(checks.seed(seed)), workspace.threads
    if classes >= vocabulary_size:
        return np.arange(vocabulary_size, dtype=np.int32)
    clustering = _Clustering(text, vocabulary_size, classes, workspace)
    temperatures = _BRIEF_TEMPERATURES if is_brief else _TEMPERATURES
    for done, temperature in enumerate(temperatures, 1):
        moved = clustering.sweep(temperature, int(rng.integers(2**63)), threads)
        total = len(temperatures) if temperature or moved else done
        report(callback, "clustering", done, total, class_bigram_perplexity=clustering.perplexity())
        if done == total:
            break
    return clustering.class_of[:-1]


class _Clustering:
    """The counts of a class bigram model. The sentence boundary is the last word and class."""

    def __init__(self, text: ShardedText, size: int, classes: int, workspace: Workspace) -> None:
        if text.tokens >= 2**31:
            raise InputError("clustering takes 2,147,483,647 words at most; use part of the text")
        first, second, seen = _bigrams(text, size, workspace)
        self._counts = np.bincount(first, seen, size + 1).astype(np.int32)
        self._ranked = np.argsort(-self._counts[:-1], kind="stable").astype(np.int32)
        self.class_of = np.full(size + 1, classes, np.int32)
        self.class_of[self._ranked] = np.arange(size) % classes

        stride = (classes // _VECTOR_PADDING + 1) * _VECTOR_PADDING
        self._totals = np.bincount(self.class_of, self._counts, stride).astype(np.int32)
        cells = self.class_of[first] * stride + self.class_of[second]
        pairs = np.bincount(cells, seen, stride**2).reshape(stride, stride)
        self._pairs = np.ascontiguousarray([pairs.T, pairs], np.int32)

        same = first == second
        repeats = np.bincount(first[same], seen[same], size + 1).astype(np.int32)
        first, second, seen = first[~same], second[~same], seen[~same]
        sides = [_grouped(first, second, seen, size), _grouped(second, first, seen, size)]
        self._exchange = Exchange(
            sides, self._counts, repeats, self.class_of, self._totals, self._pairs, classes
        )

    def sweep(self, temperature: float, seed: int, threads: int) -> int:
        """Offer every word a move, in rounds short enough that proposals stay fresh."""
        moved = 0
        for start in range(min(_ROUNDS_PER_PASS, len(self._ranked))):
            words = self._ranked[start::_ROUNDS_PER_PASS].copy()
            proposals = self._exchange.propose(words, temperature, seed, min(threads, len(words)))
            moved += self._exchange.move(words, *proposals)
        return moved

    def perplexity(self) -> float:
        """Of the training text, under p(class | previous class) p(word | class)."""
        likelihood = _x_log_x(self._pairs[0]) - 2 * _x_log_x(self._totals) + _x_log_x(self._counts)
        return math.exp(-likelihood / self._counts.sum())


def _x_log_x(counts: np.ndarray) -> float:
    seen = counts[counts > 0]
    return float((seen * np.log(seen)).sum())


def _bigrams(text: ShardedText, boundary: int, workspace: Workspace) -> np.ndarray:
    """[3, pairs] Each distinct pair of neighbours, and its count."""
    pattern, blocks = counting.Pattern(boundary, [[1, 0]], [None, None]), []
    for block in counting.count(text, pattern, workspace, lambda b: np.vstack([b[0].T, b[1]])):
        blocks.append(block)
        workspace = workspace.less(_BYTES_PER_PAIR * block.shape[1])
    return np.concatenate(blocks, axis=1)


def _grouped(
    words: np.ndarray, neighbours: np.ndarray, seen: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    order = np.argsort(words, kind="stable")
    return np.searchsorted(words[order], np.arange(size + 1)), neighbours[order], seen[order]


def read_classes(source: Source, vocabulary: Vocabulary, encoding: str = "utf-8") -> np.ndarray:
    """Each word's class, as int32 from 0 without gaps, from lines of `word class`.

    Words outside the vocabulary are passed over, and those that the file lacks share a new class.
    """
    name, labels = name_of(source), read_word_classes(source, encoding)
    found = [labels.get(word) for word in vocabulary.words]
    missing = found.count(None) - (found[vocabulary.unknown] is None)
    if 2 * missing > len(vocabulary):
        raise InputError(
            f"{name} lacks {missing:,} of the text's {len(vocabulary):,} words; "
            "give classes for this text, with the word in the first column"
        )
    if missing:
        logger.warning(f"{name} lacks {missing:,} of the text's words, which now share one class")
    # Shorter labels first, so that classes numbered from 0 keep their numbers.
    used = sorted(filter(None, set(found)), key=lambda label: (len(label), label))
    if len(used) + (None in found) > MAX_CLASSES:
        raise InputError(f"{name} has {len(used):,} classes; use at most {MAX_CLASSES:,}")
    numbers = {label: number for number, label in enumerate([*used, None])}
    return np.array([numbers[label] for label in found], np.int32)
