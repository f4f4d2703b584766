"""Raw texts as hashed word and character n-grams. The loops are in src_c/maxent/ngrams.c."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._data.cluster import Portable
from trfkit._io.features import Rows
from trfkit._native import maxent as native

_BATCH_CHARACTERS = 1 << 15  # So that a batch's rows stay in the cache until they are scored.


@dataclass(frozen=True, eq=False)
class NgramHasher(Portable):
    """Turns texts into rows. Once it has `buckets`, those are the attributes, in that order."""

    words: int = 2  # The longest word n-gram.
    shortest: int = 1  # Of the character n-grams. Both are 0 for none.
    longest: int = 4
    buckets: np.ndarray | None = None  # int32, rising
    idf: Any = None  # float32 [buckets] 1 + ln(texts / those that have it)

    def __post_init__(self) -> None:
        checks.integer("ngrams", self.words, 1, native.MAX_NGRAM)
        checks.integer("char_ngrams", self.longest, 0, native.MAX_NGRAM)
        checks.integer("char_ngrams", self.shortest, min(self.longest, 1), self.longest)
        if self.buckets is not None:
            steps = np.diff(self.buckets, prepend=-1, append=native.BUCKETS)
            if self.buckets.dtype != np.int32 or steps.ndim != 1 or steps.min() <= 0:
                raise InputError("its n-grams are out of order")
            is_sound = self.idf.dtype == np.float32 and self.idf.shape == self.buckets.shape
            if not (is_sound and np.all((self.idf >= 1) & (self.idf < 100))):
                raise InputError("its n-grams' frequencies do not fit them")

    @classmethod
    def of(cls, ngrams: Any, char_ngrams: Any) -> "NgramHasher":
        """From `MaxEnt`'s arguments."""
        lengths = (cls.shortest, cls.longest) if char_ngrams is None else char_ngrams or (0, 0)
        if not isinstance(lengths, tuple | list) or len(lengths) != 2:
            raise ParameterError(f"char_ngrams must be (shortest, longest) or 0, not {lengths!r}")
        return cls(cls.words if ngrams is None else ngrams, *lengths)

    @property
    def size(self) -> int:
        return native.BUCKETS if self.buckets is None else len(self.buckets)

    def keeping(self, buckets: np.ndarray, counts: np.ndarray) -> "NgramHasher":
        """The hasher with only these buckets, and an idf from how many texts have each."""
        idf = 1 + np.log(counts.max(initial=1) / counts)
        return replace(self, buckets=buckets.astype(np.int32), idf=idf.astype(np.float32))

    def rows(self, texts: Sequence[str]) -> Rows:
        """A row for each text. Before there are `buckets`, it has every bucket, and no idf."""
        # Normal forms make a text the same however it was typed. A NUL ends each for C.
        clean = [*map(partial(unicodedata.normalize, "NFKC"), texts), ""]
        if (joined := "\0".join(clean)).count("\0") > len(texts):
            joined = "\0".join(text.replace("\0", " ") for text in clean)
        data, lengths = joined.casefold().encode(errors="replace"), (self.shortest, self.longest)
        rows = Rows(*native.hash_ngrams(data, self.words, *lengths, self._numbers))
        return rows if self.buckets is None else self._weighed(rows)

    def restricted(self, rows: Rows) -> Rows:
        """Rows that were hashed before there were `buckets`, as `rows` would now give them."""
        assert self._numbers is not None
        return self._weighed(rows.renumbered(self._numbers))

    def _weighed(self, rows: Rows) -> Rows:
        offsets, attributes, values = rows.offsets, rows.attributes, rows.explicit_values()
        return Rows(offsets, attributes, native.weigh_ngrams(offsets, attributes, values, self.idf))

    @cached_property
    def _numbers(self) -> np.ndarray | None:
        """Each bucket's attribute, or -1."""
        if self.buckets is None:
            return None
        numbers = np.full(native.BUCKETS, -1, np.int32)
        numbers[self.buckets] = np.arange(len(self.buckets))
        return numbers


def runs_of(texts: list[str]) -> list[slice]:
    """Runs of the texts that are of about equal size; at least one, which may be empty."""
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    cuts = (np.flatnonzero(np.diff(ends // _BATCH_CHARACTERS)) + 1).tolist()
    return list(map(slice, [0, *cuts], [*cuts, len(texts)]))
