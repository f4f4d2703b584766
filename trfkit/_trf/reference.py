"""The reference model q, a softmax mixed with Kneser-Ney, and exact sums over all its sentences.

See src_c/trf/reference.h.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._data.cluster import Portable
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import grow_sentences
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Field
from trfkit._trf.templates import FeatureFile, FeatureLayout, distances
from trfkit._trf.tree import CONTEXTS, GROUPS, WORDS, FeatureTable, FeatureTree, symbol

MAX_TRANSITIONS = 1 << 27
_CONTEXTS_PER_CELL = 8  # A model file depends on this.


@dataclass(frozen=True, eq=False)
class Reference(Portable):
    """A model of the next word whose probabilities sum to 1 exactly, whatever its weights."""

    field: Field
    kneser_ney: np.ndarray  # As `kneser_ney` gives it.
    mixing: np.ndarray  # Kneser-Ney's weight, for each bin of histories.

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """What the kernels read beside the field."""
        tree, end = self.field.tree, self.field.layout.end
        unigrams = np.full(end + 1, 1 / (end + 1), np.float32)
        if ngram_shapes(tree.layout.templates) and tree.table_starts[1]:
            words = tree.words[: tree.span(0, WORDS).stop - tree.first_word]
            unigrams *= self.kneser_ney[0]
            unigrams[words] += self.kneser_ney[1:][: len(words)]
        shortcuts = {"listed": _listed(tree), "bases": _bases(self.field), "unigrams": unigrams}
        return {"kneser_ney": self.kneser_ney, "mixing": self.mixing, **shortcuts}

    @cached_property
    def native(self) -> native.ReferenceKernels:
        return kernels(self.field, self.arrays)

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


def kernels(field: Field, arrays: Mapping[str, np.ndarray]) -> native.ReferenceKernels:
    """Bind a field and its `Reference.arrays`. Raises a ValueError if they do not fit together."""
    tree, ngrams, listed = field.tree, 0, 0
    sizes = tree.first_group, len(tree.group_classes), len(tree.words)
    contexts = tree.table_starts.astype(np.int64)
    groups = tree.group_starts[contexts]
    starts = np.column_stack([contexts, groups, tree.word_starts[groups]])  # [shapes + 1, levels]
    if starts[0].any() or np.diff(starts, axis=0).min() < 0 or tuple(starts[-1]) != sizes:
        raise ValueError("its features are out of order")
    # A row of trf_places for each shape: see src_c/trf/reference.h.
    places = np.column_stack([starts[:-1], starts[1:], np.zeros((len(starts) - 1, 4), np.int64)])
    for number in ngram_shapes(tree.layout.templates):
        first, last = starts[number : number + 2]
        shares = ngrams + last[CONTEXTS] - first[CONTEXTS]
        places[number, 6:9] = 1, ngrams - first[CONTEXTS], shares - first[WORDS]
        ngrams = shares + last[WORDS] - first[WORDS]
    places[:, 9] = native.HASHED
    for number, shape in _listed_shapes(tree).items():
        places[number, 9], listed = listed, listed + math.prod(shape)
    places[_base_shapes(tree.layout, len(arrays["bases"]) > 1), 9] = native.IN_BASE
    if arrays["kneser_ney"].shape != (ngrams,) or arrays["listed"].shape != (listed,):
        raise ValueError("its n-grams do not match its features")
    places = places[[number for number, _ in tree.layout.placements]]
    return native.ReferenceKernels(field.native, places, arrays)


def _base_shapes(layout: FeatureLayout, with_class: bool) -> list[int]:
    """The shapes that are summed in advance: the empty context, and the last word's class."""
    shapes = enumerate(layout.templates.shapes)
    return [0, *(number for number, shape in shapes if with_class and shape.placements == ("c",))]


def _bases(field: Field) -> np.ndarray:
    """Their rows, with one for each class if that takes at most half of the weights' room."""
    tree, layout = field.tree, field.layout
    numbers = _base_shapes(layout, 2 * layout.classes * (layout.classes + layout.end) <= len(tree))
    first_word, rows = native.padded(layout.classes), layout.classes + 1 if numbers[1:] else 1
    bases = np.zeros((rows, first_word + native.padded(layout.end + 1)), np.float32)
    for number in numbers:
        table = tree.table(number)
        for level, pairs, first in ((GROUPS, table.groups, 0), (WORDS, table.words, first_word)):
            owners = 1 + table.contexts[table.owners(level), 0] if number else slice(None)
            bases[owners, first + symbol(pairs)] += field.weights[tree.span(number, level)]
    return bases


def _listed_shapes(tree: FeatureTree) -> dict[int, list[int]]:
    """The shapes with so few possible contexts that a list beats the index, and their alphabets."""
    sizes, shapes = {"w": tree.layout.end + 1, "c": tree.layout.classes}, {}
    for number, shape in enumerate(tree.layout.templates.shapes):
        alphabets = [sizes[kind] for kind in shape.kinds]
        if number and math.prod(alphabets) * _CONTEXTS_PER_CELL <= tree.first_group:
            shapes[number] = alphabets
    return shapes


def _listed(tree: FeatureTree) -> np.ndarray:
    """For each of those, the number of the context for all values of its symbols, or -1."""
    lists = [np.zeros(0, np.int32)]
    for number, alphabets in _listed_shapes(tree).items():
        lists.append(np.full(math.prod(alphabets), -1, np.int32))
        cells = np.ravel_multi_index(tuple(tree.contexts(number).T), alphabets)
        lists[-1][cells] = np.arange(*tree.table_starts[number : number + 2])
    return np.concatenate(lists)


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
    from trfkit._ngram.kneser_ney import discounts_for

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
