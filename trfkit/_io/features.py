"""Features as Python programs hold them, turned into one sparse matrix.

Names follow CRFsuite's, so that its users' programs and models carry over:

    {"w": "a"}             w:a = 1          ["a", "b"]         a = 1, b = 1
    {"w": 0.5}             w = 0.5          [0.5, 0, 2]        0 = 0.5, 2 = 2
    {"w": ["a", "b"]}      w:a, w:b = 1     {"w": [0.5, 2]}    w:0 = 0.5, w:1 = 2
    {"w": {"a": "b"}}      w:a:b = 1

A matrix's columns are named by their numbers. A repeated attribute stays repeated, so it adds up.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._native.chain import count_pairs
from trfkit._native.core import Lexicon
from trfkit._native.rows import RowBuilder, RowStore, merge


class Rows(NamedTuple):
    """Compressed sparse rows: row r has the entries from `offsets[r]` to `offsets[r + 1]`."""

    offsets: np.ndarray  # int64 [rows + 1]
    attributes: np.ndarray  # int32 [entries]
    values: np.ndarray | None  # float32 [entries]; None when every value is 1

    @classmethod
    def of_dense(cls, matrix: np.ndarray) -> "Rows":
        count, width = matrix.shape
        columns = np.tile(np.arange(width, dtype=np.int32), count)
        return cls(width * np.arange(count + 1), columns, matrix.astype(np.float32).ravel())

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Rows":
        """From [rows, slots] attributes of the value 1, with -1 for an empty slot."""
        is_filled = numbers >= 0
        offsets = np.append(0, is_filled.sum(1).cumsum())
        return cls(offsets, numbers[is_filled].astype(np.int32), None)

    def between(self, first: int, last: int) -> "Rows":
        """The rows from `first` up to `last`, sharing this matrix's entries."""
        entries = slice(self.offsets[first], self.offsets[last])
        values = None if self.values is None else self.values[entries]
        return Rows(
            self.offsets[first : last + 1] - entries.start, self.attributes[entries], values
        )

    def explicit_values(self) -> np.ndarray:
        return np.ones(len(self.attributes), np.float32) if self.values is None else self.values

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows with these numbers, in that order."""
        offsets, entries = spans(self.offsets, chosen)
        return self._entries(offsets, entries)

    def kept(self, keep: np.ndarray) -> "Rows":
        """Only the entries that `keep` marks."""
        offsets = self.offsets - np.searchsorted(np.flatnonzero(~keep), self.offsets)
        return self._entries(offsets, keep)

    def renumbered(self, numbers: np.ndarray) -> "Rows":
        """With each attribute's number in the int32 `numbers`, less those whose number is -1."""
        rows = self._replace(attributes=numbers[self.attributes])
        return rows if rows.attributes.min(initial=0) >= 0 else rows.kept(rows.attributes >= 0)

    def restricted(self, chosen: np.ndarray, count: int) -> "Rows":
        """With only the chosen attributes, out of `count`, numbered by their places in `chosen`."""
        numbers = np.full(count, -1, np.int32)
        numbers[chosen] = np.arange(len(chosen))
        return self.renumbered(numbers)

    def _entries(self, offsets: np.ndarray, entries: np.ndarray) -> "Rows":
        values = None if self.values is None else self.values[entries]
        return Rows(offsets, self.attributes[entries], values)


def seen_pairs(
    rows: Rows,
    attributes: int,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    edges: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that occur, as rising keys attribute·2³² + target, and each one's Σ weight·value.

    Each row has a target, negative for none. `edges` marks some attributes, and gives each row
    another target for those.
    """
    is_edge, others = edges or (np.zeros(attributes, bool), targets)
    weights = np.ones(len(targets), np.float32) if weights is None else weights
    return count_pairs(rows, np.stack([targets, others], 1, dtype=np.int32), weights, is_edge)


def spans(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen rows' entries end to end: where each row's begin, and their old places."""
    sizes = np.diff(starts)[chosen]
    packed = np.r_[0, np.cumsum(sizes)]
    return packed, np.arange(packed[-1]) + np.repeat(starts[chosen] - packed[:-1], sizes)


class RowReader:
    """Collects rows over a lexicon. Unless `grow`, attributes that it lacks are left out.

    `width` is the number of columns that matrices must have; the first matrix sets it.
    """

    def __init__(self, lexicon: Lexicon, *, grow: bool, width: int | None = None) -> None:
        self._builder = RowBuilder(lexicon, grow)
        self.width = width

    def __len__(self) -> int:
        return len(self._builder)

    def add(self, items: Any, place: str = "X") -> None:
        """Add a row for each of `items`: any iterable, read once, or a dense or sparse matrix."""
        is_list = type(items) is list  # The usual case, which is spared the slower tests.
        if not is_list and (
            isinstance(items, str | bytes | Mapping)
            or not (isinstance(items, Iterable) or hasattr(items, "tocsr"))
        ):
            raise InputError(
                f"{place} must be a list of feature dicts or lists, or a matrix, not {items!r:.40}"
            )
        if hasattr(items, "columns"):  # Iterating over a data frame would give its header.
            items = np.asarray(items)
        is_dense = isinstance(items, np.ndarray) and items.dtype.kind in "biuf" and len(items) > 0
        is_sparse = hasattr(items, "tocsr")
        if is_dense or is_sparse:
            self._check_shape(items.shape, place)
        before = len(self)
        try:
            if is_dense:
                self._builder.add_dense(np.asarray(items, np.float64))
            elif is_sparse:
                self._add_sparse(items.tocsr())
            else:
                self._builder.add_items(items)
        except (InputError, UnicodeError, OverflowError) as error:
            raise InputError(f"{place}[{len(self) - before}]: {error}") from None

    @property
    def store(self) -> RowStore:
        """The rows that `take` would give, where they are."""
        return self._builder

    def take(self) -> Rows:
        """The rows added since the last call."""
        return Rows(*self._builder.take())

    def _add_sparse(self, matrix: Any) -> None:
        self._builder.add_sparse(
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, np.float64),
            matrix.shape[1],
        )

    def _check_shape(self, shape: tuple[int, ...], place: str) -> None:
        if len(shape) != 2:
            raise InputError(f"{place} has the shape {shape}; expected (rows, features)")
        if self.width is None:
            self.width = shape[1]
        if shape[1] != self.width:
            raise InputError(f"{place} has {shape[1]} columns; expected {self.width}, as before")


def read_rows(items: Any, lexicon: Lexicon, *, grow: bool) -> Rows:
    """One row for each of `items`."""
    reader = RowReader(lexicon, grow=grow)
    reader.add(items)
    return reader.take()


def join_offsets(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The offsets of several runs of rows laid end to end."""
    return np.cumsum(np.concatenate([[0], *map(np.diff, parts)]), dtype=np.int64)


def join_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    has_values = any(part.values is not None for part in parts)
    return Rows(
        join_offsets([part.offsets for part in parts]),
        np.concatenate([part.attributes for part in parts]),
        np.concatenate([part.explicit_values() for part in parts]) if has_values else None,
    )


def side_by_side(parts: Sequence[Rows], numbers: Sequence[np.ndarray]) -> Rows:
    """Each row with the entries that it has in every part, each part `renumbered` by its own."""
    return Rows(*merge(parts, numbers))
