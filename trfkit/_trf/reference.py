"""The reference model q, a softmax mixed with Kneser-Ney, and exact sums over all its sentences.

See src_c/trf/reference.h.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._data.cluster import Portable
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import grow_sentences
from trfkit._native import trf as native
from trfkit._ngram.kneser_ney import discounts_for
from trfkit._trf import settings
from trfkit._trf.field import Field
from trfkit._trf.templates import FeatureFile, FeatureLayout, distances
from trfkit._trf.tree import CONTEXTS, WORDS, FeatureTable, FeatureTree

MAX_TRANSITIONS = 1 << 27


@dataclass(frozen=True, eq=False)
class Reference(Portable):
    """A model of the next word whose probabilities sum to 1 exactly, whatever its weights."""

    field: Field
    kneser_ney: np.ndarray  # As `kneser_ney` gives it.
    mixing: np.ndarray  # Kneser-Ney's weight, for each bin of histories.

    @cached_property
    def native(self) -> native.ReferenceKernels:
        tree, size = self.field.tree, 0
        places = np.zeros((len(tree.table_numbers), 3), np.int64)
        for number in ngram_shapes(tree.layout.templates):
            contexts, words = (tree.span(number, level) for level in (CONTEXTS, WORDS))
            shares = size + contexts.stop - contexts.start
            places[number] = 1, size - contexts.start, shares - words.start + tree.first_word
            size = shares + words.stop - words.start
        if self.kneser_ney.shape != (size,):
            raise ValueError("its n-grams do not match its features")
        places = places[[number for number, _ in tree.layout.placements]]
        return native.ReferenceKernels(self.field.native, self.kneser_ney, places, self.mixing)

    def word_scores(self, corpus: Corpus) -> np.ndarray:
        """ln q for each word and sentence end."""
        return self.native.score(self.field.layout.stream(corpus))

    def parts(self, corpus: Corpus) -> np.ndarray:
        """[tokens, 3]: the softmax's probability, Kneser-Ney's, and the bin that mixes them."""
        parts = np.empty((corpus.tokens, 3), np.float32)
        self.native.score(self.field.layout.stream(corpus), parts)
        return parts

    def next_words(self, histories: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
        """Draw a word after each row, as `grow_sentences` asks."""
        layout = self.field.layout
        windows = np.empty((len(histories), layout.templates.reach + 1), np.int32)
        np.minimum(histories[:, -layout.templates.reach :], layout.end, out=windows[:, :-1])
        self.native.draw(windows, int(rng.integers(2**63)))
        return windows[:, -1]

    def draw(self, count: int, rng: "np.random.Generator") -> Corpus:
        """Independent sentences."""
        layout = self.field.layout
        return grow_sentences(self.next_words, count, rng, layout.templates.reach, layout.end)


def ngram_shapes(templates: FeatureFile) -> list[int]:
    """The numbers of the shapes for w[1], w[2] and so on, as far as no order is lacking."""
    numbers: list[int] = []
    for size, number in [(0, 0), *templates.ngrams]:
        if size == len(numbers) and templates.shapes[number].word_cutoff:
            numbers.append(number)
    return numbers


def kneser_ney(tree: FeatureTree) -> np.ndarray:
    """Interpolated modified Kneser-Ney on the tree's n-grams: for each order, γ and then u."""
    numbers, parts = ngram_shapes(tree.layout.templates), [np.zeros(0, np.float32)]
    unigrams = tree.counts[tree.span(0, WORDS)].astype(np.float64)
    for size, number in enumerate(numbers):
        table = tree.table(number)
        counts = table.counts[WORDS]
        if size + 1 < len(numbers):
            counts = _continuation_counts(table, tree.table(numbers[size + 1]))
        places = unigrams.sum() - unigrams[-1] * max(size - 1, 0)  # That have so long a context.
        parts += _discounted(table, counts, places)
    return np.concatenate(parts)


def _continuation_counts(table: FeatureTable, longer: FeatureTable) -> np.ndarray:
    """For each n-gram, the number of distinct words before it.

    An occurrence that no longer n-gram holds, through cut-offs or pruning, counts as one of them.
    """
    seen = table.counts[WORDS]
    endings = longer.keys(0, WORDS, contexts=longer.contexts[:, 1:].copy())
    keys = table.keys(0, WORDS)
    native.trim_heap()  # Memory peaks with the index.
    (index := native.KeyIndex(len(seen))).add(keys)
    rows = index.add(endings)
    del index, keys, endings
    native.trim_heap()
    extended = np.bincount(rows, longer.counts[WORDS], len(seen))[: len(seen)]
    return np.maximum(seen - extended, 0) + np.bincount(rows, minlength=len(seen))[: len(seen)]


def _discounted(table: FeatureTable, counts: np.ndarray, places: float) -> list[np.ndarray]:
    """One order's γ and u, from its counts and the number of its n-grams in the text."""
    seen, owners = table.counts[WORDS], table.owners(WORDS)
    tallies = np.bincount(np.minimum(counts, 5).astype(np.uint8), minlength=6)
    # Those that a cut-off took were mostly seen once.
    tallies[1] += max(places - seen.sum(dtype=np.float64), 0)
    discounts = np.array([0, *discounts_for(tallies.tolist())])
    shares = counts - discounts[np.minimum(counts, 3).astype(np.uint8)]
    by_context = partial(np.bincount, owners, minlength=len(table.contexts))
    totals = by_context(counts) + np.maximum(table.counts[CONTEXTS] - by_context(seen), 0)
    shares /= np.maximum(totals, 1)[owners]
    return [(1 - by_context(shares)).astype(np.float32), shares.astype(np.float32)]


def is_exact_cheap(field: Field) -> bool:
    """Whether `log_sums_by_length` serves the field, at less cost than sampling."""
    return _transitions(field) <= settings.CHEAP_TRANSITIONS and not field.has_sentence_potentials


def log_sums_by_length(
    field: Field, score_next: Callable[[np.ndarray], np.ndarray]
) -> Iterator[float]:
    """For l = 0, 1, ...: the log of the total weight of all sentences of l words.

    This is the forward recursion over all histories, rescaled at each word. `score_next` gives
    every word's log weight after some windows.
    """
    layout, size = field.layout, _transitions(field)
    if field.has_sentence_potentials:
        raise ParameterError("no exact sum takes in sentence potentials; use `method='smc'`")
    if size > MAX_TRANSITIONS:
        raise ParameterError(
            f"the exact normaliser would sum over about 10^{math.log10(size):.0f} pairs of history "
            f"and word, and allows {MAX_TRANSITIONS:,}; use `method='smc'`"
        )
    alphabets = _alphabets(layout)
    shape = tuple(map(len, alphabets))
    grid = np.meshgrid(*alphabets, [0], indexing="ij")
    windows = np.stack(grid, axis=-1, dtype=np.int32).reshape(-1, len(shape) + 1)
    weights = score_next(windows)
    shifts = weights.max(axis=1)
    np.exp(np.subtract(weights, shifts[:, None], out=weights), out=weights)
    weights = weights.reshape(shape[0], -1, layout.end + 1)

    log_forward = np.full(shape, -np.inf)
    log_forward.flat[-1] = 0  # Nothing but end symbols behind.
    while True:
        logs = log_forward.reshape(shape[0], -1) + shifts.reshape(shape[0], -1)
        scale = logs.max()
        forward = np.einsum("ab,abw->bw", np.exp(logs - scale), weights).reshape(*shape[1:], -1)
        yield scale + np.log(forward[..., -1].sum())
        forward[..., -1] = 0
        # Each symbol moves one place back, where only its class may matter.
        for axis, size in enumerate(shape):
            if forward.shape[axis] != size:
                forward = np.add.reduceat(forward, layout.class_starts[:-1], axis)
        with np.errstate(divide="ignore"):
            log_forward = scale + np.log(forward)


def _transitions(field: Field) -> int:
    """The size of that table: every history that the features tell apart, times every word."""
    return math.prod(map(len, _alphabets(field.layout))) * (field.layout.end + 1)


def _alphabets(layout: FeatureLayout) -> list[np.ndarray]:
    """For each place in a history, oldest first: every word, or one to stand for each class."""
    read_as_words = [layout.templates.potential_reach]
    for _, placement in layout.placements:
        kinds = placement.replace("-", "")
        read_as_words += [
            d for d, kind in zip(distances(placement), kinds, strict=True) if kind == "w"
        ]
    return [
        np.arange(layout.end + 1) if distance <= max(read_as_words) else layout.class_starts[:-1]
        for distance in range(layout.templates.reach, 0, -1)
    ]
