"""The sparse features: a table for each shape of context, and the tree of src_c/trf/field.h."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trfkit._core.errors import InputError
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.templates import FeatureLayout

CONTEXTS, GROUPS, WORDS = LEVELS = range(3)
_ARRAYS = ("table_starts", "symbols", "group_starts", "group_classes", "word_starts", "words")


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """One shape's features. A group or a word is a `pair` of a context's row and a symbol."""

    contexts: np.ndarray  # [contexts, slots]
    groups: np.ndarray  # rising
    words: np.ndarray  # rising
    counts: tuple[np.ndarray, ...]  # Of the contexts, the groups and the words.

    def __len__(self) -> int:
        return sum(map(len, self.counts))

    def owners(self, level: int) -> np.ndarray:
        """The context's row for each feature of a level."""
        if level == CONTEXTS:
            return np.arange(len(self.contexts), dtype=np.int32)
        return symbol((self.groups if level == GROUPS else self.words) >> 32)

    def keys(
        self,
        number: int,
        level: int,
        chosen: np.ndarray | slice = slice(None),
        contexts: np.ndarray | None = None,
    ) -> np.ndarray:
        """The hash keys of a level's features as shape `number`, with other `contexts` if given."""
        pairs = (None, self.groups, self.words)[level]
        targets = None if pairs is None else symbol(pairs[chosen])
        contexts = self.contexts if contexts is None else contexts
        return native.keys(number, contexts, self.owners(level)[chosen], level, targets)

    def merged(self, new: "FeatureTable") -> "FeatureTable":
        """The features of both, with their counts added."""
        index = native.KeyIndex(len(self.contexts))
        index.add(self.keys(0, CONTEXTS))
        rows = index.add(new.keys(0, CONTEXTS))
        contexts = np.concatenate([self.contexts, new.contexts[rows >= len(self.contexts)]])
        counts = [np.pad(self.counts[0], (0, len(contexts) - len(self.contexts)))]
        counts[0][rows] += new.counts[0]
        levels = []
        for level, old, more in ((GROUPS, self.groups, new.groups), (WORDS, self.words, new.words)):
            pairs = np.concatenate([old, pair(rows[more >> 32], symbol(more))])
            order = np.argsort(pairs, kind="stable")  # It is quick on runs that rise already.
            starts = run_starts(pairs[order])
            levels.append(pairs[order][starts])
            both = np.concatenate([self.counts[level], new.counts[level]])
            counts.append(np.add.reduceat(both[order], starts))
        return FeatureTable(contexts, levels[0], levels[1], tuple(counts))

    def select(self, groups: np.ndarray, words: np.ndarray) -> "FeatureTable":
        """The groups and words that two masks keep, and their contexts. Words need their group."""
        used = np.zeros(len(self.contexts), bool)
        used[self.groups[groups] >> 32] = True
        rows = np.cumsum(used) - 1
        kept = (pairs[mask] for pairs, mask in ((self.groups, groups), (self.words, words)))
        new_groups, new_words = (pair(rows[pairs >> 32], symbol(pairs)) for pairs in kept)
        counts = self.counts[0][used], self.counts[1][groups], self.counts[2][words]
        return FeatureTable(self.contexts[used], new_groups, new_words, counts)

    def filled(self, classes: int) -> "FeatureTable":
        """The table with a group for every class after each much-used context.

        A whole row is faster to add, and can also say which classes are unlikely.
        """
        whole = pair(self._dense_rows(classes)[0][:, None], np.arange(classes)).ravel()
        places = np.searchsorted(self.groups, whole)
        new = self.groups[np.minimum(places, len(self.groups) - 1)] != whole
        groups = np.insert(self.groups, places[new], whole[new])
        counts = self.counts[0], np.insert(self.counts[1], places[new], 0), self.counts[2]
        return FeatureTable(self.contexts, groups, self.words, counts)

    def gaps(self, classes: int) -> int:
        """How many groups `filled` adds."""
        return int((classes - self._dense_rows(classes)[1]).sum())

    def _dense_rows(self, classes: int) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(self.groups >> 32)
        rows = np.flatnonzero(sizes >= settings.DENSE_SHARE * classes)
        return rows, sizes[rows]


def pair(rows: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    return rows.astype(np.int64) << 32 | symbols


def symbol(pairs: np.ndarray) -> np.ndarray:
    return pairs.astype(np.int32)


def group_of(layout: FeatureLayout, words: np.ndarray) -> np.ndarray:
    return pair(words >> 32, layout.class_of[symbol(words)])


def run_starts(rising: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins."""
    return np.flatnonzero(
        np.concatenate([np.ones(len(rising[:1]), bool), rising[1:] != rising[:-1]])
    )


@dataclass(frozen=True, eq=False)
class FeatureTree:
    """Arrays over the features hold all the contexts, then the groups, then the words."""

    layout: FeatureLayout
    table_starts: np.ndarray  # Each shape's first context.
    symbols: np.ndarray  # Those of every context, end to end.
    group_starts: np.ndarray
    group_classes: np.ndarray
    word_starts: np.ndarray
    words: np.ndarray
    counts: np.ndarray  # In the training text.

    @classmethod
    def from_tables(cls, layout: FeatureLayout, tables: Sequence[FeatureTable]) -> "FeatureTree":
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

    def table(self, number: int) -> FeatureTable:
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
        return FeatureTable(self.contexts(number), groups, words, counts)

    def context_index(self) -> native.KeyIndex:
        index = native.KeyIndex(self.first_group)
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
        """For groups and then contexts: the first owner, the first owned, and each row's start."""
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
        """What a model file keeps."""
        return {name: getattr(self, name) for name in (*_ARRAYS, "counts")}

    @classmethod
    def restore(cls, layout: FeatureLayout, arrays: Mapping[str, np.ndarray]) -> "FeatureTree":
        """The inverse of `arrays`. The rest is checked by `Field.restore`."""
        structure = {name: arrays[name] for name in _ARRAYS}
        tree = cls(layout, **structure, counts=arrays["counts"].astype(np.float32, copy=False))
        starts = tree.table_starts
        if starts.shape != (len(layout.templates.shapes) + 1,) or tree.counts.shape != (len(tree),):
            raise ValueError("the levels of its features do not meet")
        if (
            starts.dtype != np.int32
            or starts[0]
            or starts[-1] != tree.first_group
            or np.diff(starts).min() < 0
        ):
            raise ValueError("its features are out of order")
        return tree


def _starts(sizes: list[np.ndarray]) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *sizes], dtype=np.int32), dtype=np.int32)
