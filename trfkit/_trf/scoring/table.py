"""The hash table that scoring reads. See src_c/trf/scoring/scorer.h."""

from collections.abc import Mapping, Sequence

import numpy as np

from trfkit._io import store
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.layout import Layout
from trfkit._trf.field import Field
from trfkit._trf.potentials.base import Potential, WordPotential

_BYTES_PER_TOKEN = 256  # Copying so much costs about half of what scoring a token does.


class ScoringTable:
    """Read in place at first, and copied once enough text has come to repay that."""

    def __init__(
        self, layout: Layout, potentials: Sequence[Potential], arrays: Mapping[str, np.ndarray]
    ) -> None:
        others = [each.native for each in potentials if isinstance(each, WordPotential)]
        self._others, self._arrays = (layout.native, others), arrays
        self._table = native.Table(*self._others, arrays)
        self._tokens_left = sum(array.nbytes for array in arrays.values()) // _BYTES_PER_TOKEN

    def after(self, tokens: int) -> native.Table:
        before, self._tokens_left = self._tokens_left, self._tokens_left - tokens
        if self._tokens_left < 0 <= before:
            copies = {name: store.unmapped(array) for name, array in self._arrays.items()}
            self._table = native.Table(*self._others, copies)
        return self._table


def buckets_of(field: Field) -> np.ndarray:
    needed = scored(field)
    size = int(np.count_nonzero(needed) / (settings.BUCKET_LOAD * native.BUCKET_SIZE)) + 1
    buckets = np.zeros((size + native.SPILL_BUCKETS, 2, native.BUCKET_SIZE), np.uint32)
    for span, keys in field.tree.spans_and_keys():
        native.add_to_buckets(buckets, keys[needed[span]], field.weights[span][needed[span]])
    return buckets


def scored(field: Field) -> np.ndarray:
    """Which features the table holds."""
    needed = field.weights != 0
    # A feature is looked for only under its owner, so that must be there too.
    for owners, owned, starts in field.tree.ownership():
        passed = np.zeros(starts[-1] + 1, np.int32)
        np.cumsum(needed[owned:][: starts[-1]], out=passed[1:])
        needed[owners:owned] |= np.diff(passed[starts]) > 0
    return needed
