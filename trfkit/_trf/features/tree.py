"""A TRF's sparse features, as the tree of src_c/trf/field.h."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trfkit._core.errors import InputError
from trfkit._native import trf as native
from trfkit._trf.features.layout import Layout
from trfkit._trf.features.tables import (
    CONTEXTS,
    GROUPS,
    LEVELS,
    WORDS,
    Table,
    group_of,
    pair,
    symbol,
)

_ARRAYS = ("table_starts", "symbols", "group_starts", "group_classes", "word_starts", "words")


@dataclass(frozen=True, eq=False)
class Tree:
    """Arrays over the features hold all the contexts, then the groups, then the words."""

    layout: Layout
    table_starts: np.ndarray  # Each shape's first context.
    symbols: np.ndarray  # Those of every context, end to end.
    group_starts: np.ndarray
    group_classes: np.ndarray
    word_starts: np.ndarray
    words: np.ndarray
    counts: np.ndarray  # In the training text.

    @classmethod
    def from_tables(cls, layout: Layout, tables: Sequence[Table]) -> "Tree":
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
        )

    def __len__(self) -> int:
        return self.first_word + len(self.words)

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

    def context_index(self) -> native.Index:
        index = native.Index(self.first_group)
        for number in self.table_numbers:
            contexts = self.contexts(number)
            rows = np.arange(len(contexts), dtype=np.int32)
            index.add(native.keys(number, contexts, rows, CONTEXTS, None))
        return index

    def declared(self) -> np.ndarray:
        """The features that the templates name, as against those that only lead to them."""
        declared = np.zeros(len(self), bool)
        for number, shape in enumerate(self.layout.templates.shapes):
            for level, cutoff in ((GROUPS, shape.class_cutoff), (WORDS, shape.word_cutoff)):
                span = self.span(number, level)
                if cutoff:
                    declared[span] = self.counts[span] >= (cutoff if number else 0)
        return declared

    def ownership(self) -> list[tuple[int, int, np.ndarray]]:
        """For groups, then contexts: the first, the first that they own, and their rows."""
        return [
            (self.first_group, self.first_word, self.word_starts),
            (0, self.first_group, self.group_starts),
        ]

    def spans_and_keys(self) -> Iterator[tuple[slice, np.ndarray]]:
        for number in self.table_numbers:
            table = self.table(number)
            for level in LEVELS:
                yield self.span(number, level), table.keys(number, level)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a file keeps. Counts only guide later steps, so large ones may be capped."""
        counts = np.minimum(self.counts, 2**16 - 1).astype(np.uint16)
        return {name: getattr(self, name) for name in _ARRAYS} | {"counts": counts}

    @classmethod
    def restore(cls, layout: Layout, arrays: Mapping[str, np.ndarray]) -> "Tree":
        """The inverse of `arrays`. A ValueError says that the kernels could not trust them."""
        structure = {name: arrays[name] for name in _ARRAYS}
        tree = cls(layout, **structure, counts=arrays["counts"].astype(np.float32))
        tree._check()
        return tree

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


def _starts(sizes: list[np.ndarray]) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *sizes], dtype=np.int32), dtype=np.int32)
