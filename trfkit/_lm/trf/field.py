"""A TRF's features and weights, as the tree of src_c/trf/field.h."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from trfkit._cluster import Portable
from trfkit._errors import InputError
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.layout import Layout
from trfkit._lm.trf.tables import Table, group_of, pair, symbol
from trfkit._native import trf as native

CONTEXTS, GROUPS, WORDS = LEVELS = range(3)
_CLASS_TERM, _WORD_TERM, _TABLE_TERM = native.MULTIPLIERS[native.MAX_SLOTS :]
_TREE = ("table_starts", "symbols", "group_starts", "group_classes", "word_starts", "words")
ARRAYS = (*_TREE, "weights", "counts", "proposal")
_BUCKET_LOAD = 0.6


@dataclass(eq=False)
class Field(Portable):
    """Arrays over the features hold all the contexts, then the groups, then the words."""

    layout: Layout
    table_starts: np.ndarray  # Each shape's first context.
    symbols: np.ndarray  # Those of every context, end to end.
    group_starts: np.ndarray
    group_classes: np.ndarray
    word_starts: np.ndarray
    words: np.ndarray
    counts: np.ndarray  # In the training text.
    weights: np.ndarray
    proposal: np.ndarray | None

    @classmethod
    def from_tables(cls, layout: Layout, tables: Sequence[Table], with_proposal: bool) -> "Field":
        """A field whose weights are all zero."""
        if sum(map(len, tables)) >= 2**31:
            raise InputError("a TRF holds 2,147,483,647 features at most; raise the cut-offs")
        group_sizes = [np.bincount(t.groups >> 32, minlength=len(t.contexts)) for t in tables]
        word_sizes = (
            np.bincount(
                np.searchsorted(t.groups, group_of(layout, t.words)), minlength=len(t.groups)
            )
            for t in tables
        )
        group_classes = np.concatenate([t.groups.astype(np.uint16) for t in tables])
        counts = np.concatenate([table.counts[level] for level in LEVELS for table in tables])
        return cls(
            layout,
            _starts([np.array([len(table.contexts) for table in tables])]),
            np.concatenate([table.contexts.ravel() for table in tables]),
            _starts(group_sizes),
            group_classes,
            _starts([sizes.astype(np.int32) for sizes in word_sizes]),
            np.concatenate([symbol(table.words) for table in tables]),
            counts,
            np.zeros(len(counts), np.float32),
            np.zeros(len(group_classes), np.float32) if with_proposal else None,
        )

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def first_group(self) -> int:
        return len(self.group_starts) - 1

    @property
    def first_word(self) -> int:
        return self.first_group + len(self.group_classes)

    @property
    def table_numbers(self) -> range:
        return range(len(self.table_starts) - 1)

    def span(self, table: int, level: int) -> slice:
        """Where one level of one shape lies among the features."""
        contexts = self.table_starts[table : table + 2]
        groups = self.group_starts[contexts]
        bounds = contexts, self.first_group + groups, self.first_word + self.word_starts[groups]
        return slice(*bounds[level].tolist())

    def contexts(self, table: int) -> np.ndarray:
        """[contexts, slots]"""
        widths = np.array([len(shape.kinds) for shape in self.layout.templates.shapes])
        sizes = np.diff(self.table_starts).astype(np.int64)
        start = int(sizes[:table] @ widths[:table])
        return self.symbols[start:][: sizes[table] * widths[table]].reshape(
            sizes[table], widths[table]
        )

    def table(self, number: int) -> Table:
        first, last = self.table_starts[number : number + 2]
        rows = np.arange(last - first)
        group_bounds = self.group_starts[first : last + 1]
        groups, words = (
            pair(np.repeat(rows, np.diff(bounds)), symbols[bounds[0] : bounds[-1]])
            for bounds, symbols in (
                (group_bounds, self.group_classes),
                (self.word_starts[group_bounds], self.words),
            )
        )
        counts = tuple(self.counts[self.span(number, level)] for level in LEVELS)
        return Table(self.contexts(number), groups, words, counts)

    def keys(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The key of each of a shape's features, level by level."""
        table = self.table(number)
        contexts = context_keys(number, table.contexts)
        groups = contexts[table.groups >> 32] + term(symbol(table.groups), _CLASS_TERM)
        return contexts, groups, contexts[table.words >> 32] + term(symbol(table.words), _WORD_TERM)

    @cached_property
    def native(self) -> native.Field:
        """The kernels' view. It shares the weights, so they must be changed in place."""
        index = native.Index(self.first_group)
        for table in self.table_numbers:
            index.add(context_keys(table, self.contexts(table)))
        tree = self.group_starts, self.group_classes, self.word_starts, self.words
        return native.Field(self.layout.native, index, *tree, self.weights, self.proposal)

    def features(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """Every occurrence of a feature, and the number of the sentence that it is in."""
        features, offsets = self.native.list_features(self.layout.stream(corpus))
        return features, np.repeat(np.arange(len(corpus)), np.diff(offsets[corpus.token_offsets]))

    def ownership(self) -> list[tuple[int, int, np.ndarray]]:
        """For groups, then contexts: the first, the first that they own, and their rows."""
        return [
            (self.first_group, self.first_word, self.word_starts),
            (0, self.first_group, self.group_starts),
        ]

    def stored_bytes(self) -> np.ndarray:
        """What each feature takes of a file: see `arrays` and `buckets`."""
        sizes = np.full(len(self), 6, np.float32)
        sizes[self._scored()] += 8 / _BUCKET_LOAD
        sizes[self.first_group : self.first_word] += 6 if self.proposal is None else 10
        sizes[self.first_word :] += 4
        for number, shape in enumerate(self.layout.templates.shapes):
            sizes[self.span(number, CONTEXTS)] += 4 + 4 * len(shape.kinds)
        return sizes

    def buckets(self) -> np.ndarray:
        """The table that scoring reads: see src_c/trf/scorer.h."""
        needed = self._scored()
        size = int(np.count_nonzero(needed) / (_BUCKET_LOAD * native.BUCKET_SIZE)) + 1
        buckets = np.zeros((size + native.SPILL_BUCKETS, 2, native.BUCKET_SIZE), np.uint32)
        for span, keys in self.spans_and_keys():
            native.add_to_buckets(buckets, keys[needed[span]], self.weights[span][needed[span]])
        return buckets

    def spans_and_keys(self) -> Iterator[tuple[slice, np.ndarray]]:
        for table in self.table_numbers:
            for level, keys in enumerate(self.keys(table)):
                yield self.span(table, level), keys

    def arrays(self) -> dict[str, np.ndarray]:
        """What a file keeps. Counts only guide later steps, so large ones may be capped."""
        arrays = {name: getattr(self, name) for name in (*_TREE, "weights")}
        arrays["counts"] = np.minimum(self.counts, 2**16 - 1).astype(np.uint16)
        return arrays if self.proposal is None else arrays | {"proposal": self.proposal}

    @classmethod
    def restore(cls, layout: Layout, arrays: Mapping[str, np.ndarray]) -> "Field":
        """The inverse of `arrays`. A ValueError says that the kernels could not trust them."""
        field = cls(
            layout,
            **{name: arrays[name] for name in (*_TREE, "weights")},
            counts=arrays["counts"].astype(np.float32),
            proposal=arrays.get("proposal"),
        )
        field._check()
        return field

    def _scored(self) -> np.ndarray:
        needed = self.weights != 0
        # A feature is looked for only under its owner, so that must be there too.
        for owners, owned, starts in self.ownership():
            passed = np.zeros(starts[-1] + 1, np.int32)
            np.cumsum(needed[owned:][: starts[-1]], out=passed[1:])
            needed[owners:owned] |= np.diff(passed[starts]) > 0
        return needed

    def _check(self) -> None:
        layout = self.layout
        chain = self.table_starts, self.group_starts, self.word_starts
        sizes = (
            len(layout.templates.shapes),
            self.first_group,
            len(self.group_classes),
            len(self.words),
        )
        for starts, (owners, owned) in zip(chain, pairwise(sizes), strict=True):
            if starts.shape != (owners + 1,) or starts[0] or starts[-1] != owned:
                raise ValueError("the levels of its features do not meet")
            if (starts[1:] < starts[:-1]).any():
                raise ValueError("its features are out of order")
        for number in self.table_numbers:
            table = self.table(number)
            if any((np.diff(pairs) <= 0).any() for pairs in (table.groups, table.words)):
                raise ValueError("its features are out of order")
        if self.group_classes.max(initial=0) >= layout.classes:
            raise ValueError("a feature names a class that does not exist")
        if not 0 <= self.words.min(initial=0) <= self.words.max(initial=0) <= layout.end:
            raise ValueError("a feature names a word that does not exist")
        classes = np.repeat(self.group_classes, np.diff(self.word_starts))
        if (layout.class_of[self.words] != classes).any() or self.counts.shape != (len(self),):
            raise ValueError("a word is filed under another class")


def term(symbols: np.ndarray, multiplier: np.uint64) -> np.ndarray:
    """`trf_term` of src_c/trf/layout.h."""
    return (symbols.astype(np.uint64) + np.uint64(1)) * multiplier


def context_keys(table: int, contexts: np.ndarray) -> np.ndarray:
    keys = term(np.array([table]), _TABLE_TERM).repeat(len(contexts))
    for column, multiplier in zip(contexts.T, native.MULTIPLIERS, strict=False):
        keys += term(column, multiplier)
    return keys


def _starts(sizes: list[np.ndarray]) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *sizes], dtype=np.int32), dtype=np.int32)
