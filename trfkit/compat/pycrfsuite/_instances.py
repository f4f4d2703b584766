"""The sequences that a trainer has been given, held as arrays."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import RowReader, Rows, join_rows
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.batch import AttributeSpec, Input, Job, Spec, TokenBatch
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit.compat.pycrfsuite._items import plain_items, plain_labels


class Instances:
    def __init__(self) -> None:
        self._lexicon = Lexicon()
        self._reader = RowReader(self._lexicon, grow=True)
        self._parts: list[Rows] = []
        self._labels: list[list[str]] = []
        self._groups: list[int] = []

    def add(self, xseq: Any, yseq: Any, group: int) -> None:
        """Take in a sequence. One that is refused leaves no trace."""
        before, labels = len(self._reader), plain_labels(yseq, "yseq")
        try:
            self._reader.add(plain_items(xseq), "xseq")
            if (tokens := len(self._reader) - before) != len(labels):
                raise InputError(
                    f"yseq has {len(labels)} labels for {tokens} tokens; give one each"
                )
        except BaseException:
            self._parts.append(self._reader.take().between(0, before))
            raise
        self._labels.append(labels)
        self._groups.append(group)

    def split(self, holdout: int) -> tuple["Subset", "Subset | None"]:
        """The sequences to train on, and those of the group that is held out, if it has tokens."""
        if len(self._reader) or not self._parts:
            self._parts.append(self._reader.take())
        self._parts = [join_rows(self._parts)]
        is_held = (np.array(self._groups, int) == holdout) & (holdout >= 0)
        held = self._subset("the holdout group", is_held)
        return self._subset("the training data", ~is_held), held if any(held.labels) else None

    def _subset(self, name: str, chosen: np.ndarray) -> "Subset":
        [rows] = self._parts
        if not chosen.any():
            rows = rows.between(0, 0)
        elif not chosen.all():
            tokens = np.repeat(chosen, list(map(len, self._labels)))
            rows = rows.kept(np.repeat(tokens, np.diff(rows.offsets)))
            rows = rows._replace(offsets=rows.offsets[np.append(tokens, True)])
        return Subset(name, self._lexicon, rows, list(itertools.compress(self._labels, chosen)))


@dataclass
class Subset(Input):
    """Some of the sequences, as the `Input` that a `CRF` reads."""

    name: str
    lexicon: Lexicon
    rows: Rows
    labels: list[list[str]]

    def own_attributes(self) -> Lexicon:
        return self.lexicon

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        assert coder is not None
        assert isinstance(spec, AttributeSpec)
        rows = self.rows if spec.lexicon is self.lexicon else self._rows_over(spec.lexicon)
        labels = list(itertools.chain.from_iterable(self.labels))
        for label in dict.fromkeys(labels):
            coder.code(label, "a label")
        gold = np.array(coder.encode(labels, len(labels), "y"), np.int32)
        yield lambda _: TokenBatch(rows, np.cumsum([0, *map(len, self.labels)]), gold)

    def _rows_over(self, lexicon: Lexicon) -> Rows:
        used, places = np.unique(self.rows.attributes, return_inverse=True)
        numbers = np.array([lexicon.find(self.lexicon[a]) for a in used.tolist()], np.int32)
        return self.rows._replace(attributes=places).renumbered(numbers)
