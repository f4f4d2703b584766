"""A back-off model's n-grams in the form that `compact` gives them. See src_c/ngram/packed.h."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from trfkit._core.errors import InputError, ModelFileError
from trfkit._lm.sizes import levels_for, nearest
from trfkit._native import ngram as native
from trfkit._ngram.tables import BackoffTables, NgramListing

_PARTS = ("bases", "offsets", "records", "levels")
_MAX_PER_BUCKET = 6  # On average. Halving that saves a bit of each key, and doubles the offsets.
_CODE_BITS = 8


class PackedTables:
    """A compact model's tables, which scoring reads in place. All else uses `unpacked`."""

    def __init__(self, counts: Sequence[int], arrays: Mapping[str, np.ndarray], words: int) -> None:
        self.counts = [int(count) for count in counts]
        self.native = native.Tables()
        self.native.append(arrays["entries_1"], np.zeros(1, np.uint16))
        if not self.counts[0] == len(arrays["entries_1"]) == words + 2:
            raise ValueError("the unigrams do not match the vocabulary")
        self._arrays = {"entries_1": arrays["entries_1"]}
        for n in range(2, self.order + 1):
            parts = {f"{part}_{n}": arrays[f"{part}_{n}"] for part in _PARTS}
            bits = _bits(self.counts, n)
            self.native.append_packed(tuple(parts.values()), self.counts[n - 1], bits)
            self._arrays |= parts

    @classmethod
    def of(cls, tables: BackoffTables) -> "PackedTables":
        unigrams, marks = tables.native.entries[0], [*tables.context_marks(), None]
        arrays = {"entries_1": unigrams}
        places = np.arange(len(unigrams), dtype=np.uint64)  # The new slot for each old one.
        for n, (entries, slots) in enumerate(tables.filled(), 1):
            if n == 1:
                continue
            key_bits, low_bits, record_bits = _bits(tables.counts, n)
            keys = places[entries[slots, 0]] * len(unigrams) + entries[slots, 1].astype(np.uint64)
            native.scramble(keys, key_bits, False)
            order = np.argsort(keys)
            keys, slots = keys[order], slots[order]
            is_context = None if (mark := marks[n - 1]) is None else mark[slots]
            levels, codes = _rounded(entries[slots, 2:].view(np.float32), is_context)
            records = native.pack(keys & (1 << low_bits) - 1 | codes << low_bits, record_bits)
            parts = *_starts(keys >> low_bits, 1 << key_bits - low_bits), records, levels
            arrays |= {f"{name}_{n}": part for name, part in zip(_PARTS, parts, strict=True)}
            places = np.zeros(len(entries), np.uint64)
            places[slots] = np.arange(len(slots))
        return cls(tables.counts, arrays, len(unigrams) - 2)

    @property
    def order(self) -> int:
        return len(self.counts)

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)

    def context_marks(self) -> list[np.ndarray]:
        """Which unigrams are contexts. For longer n-grams a record's code says so."""
        marks = np.zeros(self.counts[0], bool)
        if self.order > 1:
            marks[self._listed(2)[0]] = True
        return [marks]

    @cached_property
    def unpacked(self) -> BackoffTables:
        tables, unigrams = BackoffTables(), self._arrays["entries_1"]
        words = np.arange(len(unigrams), dtype=np.int32)
        slots = tables.add(np.zeros_like(words), words, unigrams[:, 2:].view(np.float32))
        for n in range(2, self.order + 1):
            contexts, words, weights = self._listed(n)
            slots = tables.add(slots[contexts], words, weights)
        return tables

    def _listed(self, n: int) -> NgramListing:
        """The n-grams of order n, in the order of their slots."""
        key_bits, low_bits, _ = _bits(self.counts, n)
        bases, offsets, _, levels = (self._arrays[f"{part}_{n}"] for part in _PARTS)
        sizes = np.diff(
            bases.astype(np.int64).repeat(native.PACKED_BLOCK)[: len(offsets)] + offsets
        )
        records = self.native.records(n)
        damaged = ModelFileError("the model's n-grams are damaged; copy or train it again")
        if sizes.min() < 0 or sizes.sum() != len(records):
            raise damaged
        keys = np.arange(len(sizes), dtype=np.uint64).repeat(sizes) << low_bits
        keys |= records & (1 << low_bits) - 1
        native.scramble(keys, key_bits, True)
        contexts, words = np.divmod(keys.view(np.int64), self.counts[0])
        if contexts.max(initial=-1) >= self.counts[n - 2]:
            raise damaged
        backoffs, probabilities = np.divmod(records >> low_bits, native.PACKED_CODES)
        weights = np.column_stack([levels[0, probabilities], levels[1, backoffs]])
        return NgramListing(contexts, words.astype(np.int32), weights)


def packed_bytes(counts: Sequence[int]) -> int:
    """What the arrays for so many n-grams of each order take."""
    return 16 * counts[0] + sum(_order_bytes(counts))


def _order_bytes(counts: Sequence[int]) -> Iterator[int]:
    for n in range(2, len(counts) + 1):
        key_bits, low_bits, record_bits = _bits(counts, n)
        buckets, levels = 1 << key_bits - low_bits, 2 * 4 * native.PACKED_CODES
        yield (
            counts[n - 1] * record_bits // 8 + buckets + 4 * buckets // native.PACKED_BLOCK + levels
        )


def _bits(counts: Sequence[int], n: int) -> tuple[int, int, int]:
    """The bits of a key of order n, of the part of it that is stored, and of a record."""
    key_bits = (max(counts[n - 2], 1) * counts[0] - 1).bit_length()
    bucket_bits = (counts[n - 1] // _MAX_PER_BUCKET).bit_length()
    low_bits = max(key_bits - bucket_bits, 0)
    return key_bits, low_bits, low_bits + _CODE_BITS * (1 if n == len(counts) else 2)


def _rounded(weights: np.ndarray, is_context: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The levels, and each n-gram's two codes as one number."""
    levels = np.zeros((2, native.PACKED_CODES), np.float32)
    levels[0] = levels_for(weights[:, 0], None, native.PACKED_CODES)
    codes = nearest(levels[0], weights[:, 0])
    if is_context is not None:
        matters = is_context | (weights[:, 1] != 0)
        levels[1, 1:] = levels_for(weights[matters, 1], None, native.PACKED_CODES - 1)
        codes[matters] += 1 + nearest(levels[1, 1:], weights[matters, 1]) << _CODE_BITS
    return levels, codes.astype(np.uint64)


def _starts(buckets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    starts = np.insert(np.bincount(buckets.view(np.int64), minlength=count).cumsum(), 0, 0)
    bases = starts[:: native.PACKED_BLOCK]
    offsets = starts - bases.repeat(native.PACKED_BLOCK)[: len(starts)]
    if offsets.max() > 255:  # Some fifteen standard deviations above the mean.
        raise InputError("these n-grams crowd too few buckets to be packed; prune a few of them")
    return bases.astype(np.uint32), offsets.astype(np.uint8)
