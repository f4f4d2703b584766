"""A field as its compact table scores it, for the normaliser and the check for hidden mass.

The table cannot be summed over or drawn from. So particles are still drawn from the tree, and the
difference between the two is one more term on a whole sentence, by which they are reweighed.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf.field import Field, sentence_sums


@dataclass(frozen=True, eq=False)
class CorrectedField(Field):
    compact: Mapping[str, np.ndarray] = field(default_factory=dict)
    buckets: np.ndarray | None = None  # The tree's weights, where they are quicker to find.

    @property
    def has_sentence_terms(self) -> bool:
        return True

    def sentence_terms(self, corpus: Corpus) -> np.ndarray:
        return super().sentence_terms(corpus) + self._corrections(corpus)

    @cached_property
    def _tables(self) -> list[native.Table]:
        both = self.compact, {"buckets": self.buckets}
        return [native.Table(self.layout.native, [], arrays) for arrays in both]

    @cached_property
    def _last_swarm(self) -> threading.local:
        return threading.local()

    def _differences(self, corpus: Corpus) -> np.ndarray:
        stream, (compact, full) = self.layout.stream(corpus), self._tables
        return compact.score(stream).astype(np.float64) - full.score(stream)

    def _corrections(self, corpus: Corpus) -> np.ndarray:
        """A swarm asks again after every word, so the sums for its last rows are kept."""
        if not len(corpus) or np.ptp(corpus.lengths):
            return sentence_sums(self._differences(corpus), corpus) if len(corpus) else np.zeros(0)
        rows, window = corpus.words.reshape(len(corpus), -1), self.layout.templates.reach + 1
        before = self._sums_before(rows) if rows.shape[1] > window else None
        tails = corpus if before is None else Corpus.from_rows(rows[:, -window:].copy())
        differences = self._differences(tails).reshape(len(rows), -1)
        sums = differences[:, :-1].sum(axis=1) if before is None else before + differences[:, -2]
        self._last_swarm.sums = dict(zip(_as_bytes(rows), sums.tolist(), strict=True))
        return sums + differences[:, -1]

    def _sums_before(self, rows: np.ndarray) -> np.ndarray | None:
        """For each row less its last word, if all those are known."""
        try:
            return np.array(list(map(self._last_swarm.sums.__getitem__, _as_bytes(rows[:, :-1]))))
        except (AttributeError, KeyError):
            return None


def _as_bytes(rows: np.ndarray) -> list[bytes]:
    if not rows.size:
        return [b""] * len(rows)
    return np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist()
