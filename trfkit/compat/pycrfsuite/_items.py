"""Sequences of features and of labels, in the forms that python-crfsuite takes."""

import copy
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from trfkit._core.errors import InputError
from trfkit._io.features import RowReader, read_rows
from trfkit._native.core import Lexicon

_PLAIN_ITEMS = frozenset([dict, list])


class LabelTypeError(InputError, TypeError):
    """A label is no string. It is a TypeError too, as python-crfsuite's users expect."""


class ItemSequence:
    """A checked copy of one sequence's features."""

    def __init__(self, pyseq: Any) -> None:
        items = plain_items(pyseq)
        RowReader(Lexicon(), grow=False).add(items, "xseq")
        self._items = list(map(_copied, items))

    def items(self) -> list[dict[str, float]]:
        """For each token, its attributes' names and values."""
        lexicon = Lexicon()
        rows, names = read_rows(self._items, lexicon, grow=True), list(lexicon)
        # Going through text gives back the 0.1 that single precision would show as 0.100000001.
        values = map(float, rows.explicit_values().astype(str))
        entries = list(zip(rows.attributes.tolist(), values, strict=True))
        tokens: list[dict[str, float]] = [{} for _ in self._items]
        for token, (first, last) in zip(tokens, pairwise(rows.offsets.tolist()), strict=True):
            for attribute, value in entries[first:last]:
                token[names[attribute]] = token.get(names[attribute], 0.0) + value
        return tokens

    def __iter__(self) -> Iterator[dict[str, float]]:
        return iter(self.items())

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"


def _copied(item: Any) -> Any:
    if isinstance(item, dict | list):
        values = item.values() if isinstance(item, dict) else item
        if set(map(type, values)) <= {str, float, int, bool}:
            return item.copy()  # A deep copy is far slower.
    if isinstance(item, Mapping):  # Some cannot be copied as they are, such as a read-only view.
        return {key: _copied(value) for key, value in item.items()}
    return copy.deepcopy(item)


def plain_items(xseq: Any) -> Any:
    """The sequence as `RowReader` takes it. Anything else is left for that to refuse."""
    if type(xseq) is list and _PLAIN_ITEMS.issuperset(map(type, xseq)):
        return xseq
    if isinstance(xseq, ItemSequence):
        return xseq._items
    is_matrix = getattr(xseq, "ndim", 1) != 1
    if is_matrix or isinstance(xseq, str | bytes | Mapping) or not isinstance(xseq, Iterable):
        return xseq
    items = list(xseq)
    return items if _PLAIN_ITEMS.issuperset(map(type, items)) else list(map(_plain_item, items))


def _plain_item(item: Any) -> Any:
    if isinstance(item, str) and len(item) > 1:
        warnings.warn(
            "a token's features are one string, so each character is an attribute, as in "
            "python-crfsuite; for a single attribute, put the string in a list",
            stacklevel=1,  # One place, so it is shown once.
        )
    is_names = isinstance(item, Collection) and not isinstance(item, bytes | Mapping | set)
    return list(item) if is_names else item


def plain_labels(yseq: Any, place: str) -> list[str]:
    if not isinstance(yseq, (list, Iterable)):
        raise LabelTypeError(f"{place} must be a list of labels, not {yseq!r:.40}")
    labels = list(yseq)
    if set(map(type, labels)) <= {str}:
        return labels
    return [plain_label(label, f"{place}[{t}]") for t, label in enumerate(labels)]


def plain_label(label: Any, place: str) -> str:
    if not isinstance(label, str | bytes):
        raise LabelTypeError(f"{place} is {label!r:.40}; a label must be a string, so use str()")
    return label.decode() if isinstance(label, bytes) else str.__str__(label)
