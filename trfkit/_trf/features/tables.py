"""The features of one shape, and their counts in a text."""

from dataclasses import dataclass

import numpy as np

from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.layout import Layout

CONTEXTS, GROUPS, WORDS = LEVELS = range(3)


@dataclass(frozen=True, eq=False)
class Table:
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
        """Those of a level's features, as shape `number`, and with other `contexts` if given."""
        pairs = (None, self.groups, self.words)[level]
        targets = None if pairs is None else symbol(pairs[chosen])
        contexts = self.contexts if contexts is None else contexts
        return native.keys(number, contexts, self.owners(level)[chosen], level, targets)

    def merged(self, new: "Table") -> "Table":
        """The features of both, with their counts added."""
        index = native.Index(len(self.contexts))
        index.add(self.keys(0, CONTEXTS))
        rows = index.add(new.keys(0, CONTEXTS))
        contexts = np.concatenate([self.contexts, new.contexts[rows >= len(self.contexts)]])
        counts = [np.pad(self.counts[0], (0, len(contexts) - len(self.contexts)))]
        counts[0][rows] += new.counts[0]
        levels = []
        for level, old, more in ((GROUPS, self.groups, new.groups), (WORDS, self.words, new.words)):
            pairs = np.concatenate([old, pair(rows[more >> 32], symbol(more))])
            order = np.argsort(pairs)
            starts = run_starts(pairs[order])
            levels.append(pairs[order][starts])
            both = np.concatenate([self.counts[level], new.counts[level]])
            counts.append(np.add.reduceat(both[order], starts))
        return Table(contexts, levels[0], levels[1], tuple(counts))

    def select(self, groups: np.ndarray, words: np.ndarray) -> "Table":
        """The groups and words that two masks keep, and their contexts. Words need their group."""
        used = np.zeros(len(self.contexts), bool)
        used[self.groups[groups] >> 32] = True
        rows = np.cumsum(used) - 1
        kept = (pairs[mask] for pairs, mask in ((self.groups, groups), (self.words, words)))
        new_groups, new_words = (pair(rows[pairs >> 32], symbol(pairs)) for pairs in kept)
        counts = self.counts[0][used], self.counts[1][groups], self.counts[2][words]
        return Table(self.contexts[used], new_groups, new_words, counts)

    def filled(self, classes: int) -> "Table":
        """With much-used contexts' rows made whole: faster, and able to say what is unlikely."""
        whole = pair(self._dense_rows(classes)[0][:, None], np.arange(classes)).ravel()
        places = np.searchsorted(self.groups, whole)
        new = self.groups[np.minimum(places, len(self.groups) - 1)] != whole
        groups = np.insert(self.groups, places[new], whole[new])
        counts = self.counts[0], np.insert(self.counts[1], places[new], 0), self.counts[2]
        return Table(self.contexts, groups, self.words, counts)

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


def group_of(layout: Layout, words: np.ndarray) -> np.ndarray:
    return pair(words >> 32, layout.class_of[symbol(words)])


def run_starts(rising: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins."""
    return np.flatnonzero(
        np.concatenate([np.ones(len(rising[:1]), bool), rising[1:] != rising[:-1]])
    )
