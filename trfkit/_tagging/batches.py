"""Sequences from Python, read once and turned into arrays a batch at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from trfkit._errors import InputError
from trfkit._io.columns import Table
from trfkit._io.features import RowReader, Rows
from trfkit._tagging.features import Features, NamedFeatures, Schema, TemplateFeatures, segments
from trfkit._tagging.labels import LabelCoder
from trfkit._tagging.segmentation import Characters
from trfkit._tagging.templates import Templates

_BATCH_TOKENS = 20_000
_ABSENT = object()


class Batch(NamedTuple):
    """Whole sequences. A file's also come with their text, for messages and for writing back."""

    rows: Rows
    starts: np.ndarray
    gold: np.ndarray | None = None
    weights: np.ndarray | None = None
    table: Table | None = None
    label_column: int | None = None  # The column that a prediction fills, if it is not appended.
    characters: Characters | None = None


# Makes a batch. It is given the features, so that it can travel to a worker without them.
Job = Callable[[Any], Batch]


class Input(Protocol):
    """Python's sequences or a file. Either can be read only once."""

    name: str

    def new_features(self, templates: Templates | None, for_words: Any) -> Features:
        """Features that suit the data. Text without `templates` gets those named `for_words`."""

    def jobs(self, features: Features, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        """The work of making each batch. With no coder and no growth, threads may share it."""


class Sequences:
    """X, and y or None, in any of the shapes that `fit` takes."""

    name = "X"

    def __init__(self, X: Any, y: Any = None, labels_name: str = "y") -> None:
        self._labels_name, self._has_labels = labels_name, y is not None
        self._sequences = _each_sequence(X, "X")
        self._labels = itertools.repeat(None) if y is None else _each_sequence(y, labels_name)

    def new_features(self, templates: Templates | None, for_words: Any) -> Features:
        token = self._first_token()
        if templates is None and not isinstance(token, str):
            return NamedFeatures()
        templates = templates or Templates.open(for_words)
        columns = len(token) if isinstance(token, list | tuple | np.ndarray) else 1
        return TemplateFeatures(templates, Schema(columns, columns, spaced_tokens=columns == 1))

    def jobs(self, features: Features, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if isinstance(features, NamedFeatures):
            collector: _Collector = _NamedCollector(features, grow)
        elif segments(features):
            collector = _CharacterCollector(features, grow, None if self._has_labels else coder)
        else:
            collector = _ColumnCollector(features, grow)
        starts, gold = [0], []
        for index, sequence, labels in self._pairs():
            length = collector.add(sequence, f"X[{index}]")
            starts.append(starts[-1] + length)
            if coder is not None:
                gold += coder.encode(labels, length, f"{self._labels_name}[{index}]")
            if starts[-1] + len(starts) >= _BATCH_TOKENS:
                yield collector.take(starts, None if coder is None else np.array(gold, np.int32))
                starts, gold = [0], []
        if len(starts) > 1:
            yield collector.take(starts, None if coder is None else np.array(gold, np.int32))

    def _pairs(self) -> Iterator[tuple[int, Any, Any]]:
        for index in itertools.count():
            sequence, labels = next(self._sequences, _ABSENT), next(self._labels, _ABSENT)
            if sequence is _ABSENT and (labels is _ABSENT or not self._has_labels):
                return
            if sequence is _ABSENT or labels is _ABSENT:
                shorter = "X" if sequence is _ABSENT else self._labels_name
                raise InputError(
                    f"X and {self._labels_name} differ in length: there is no {shorter}[{index}]; "
                    "give one list of labels for each sequence"
                )
            yield index, sequence, labels

    def _first_token(self) -> Any:
        """The first token, or None if it is a row of a matrix. What was read is put back."""
        read, token = [], None
        for sequence in self._sequences:
            read.append(sequence := list(sequence) if isinstance(sequence, Iterator) else sequence)
            if hasattr(sequence, "columns") or not isinstance(sequence, Iterable):
                break
            if (token := next(iter(sequence), None)) is not None:
                break
        self._sequences = itertools.chain(read, self._sequences)
        return token


def _each_sequence(sequences: Any, name: str) -> Iterator[Any]:
    if isinstance(sequences, str | bytes | Mapping) or not isinstance(sequences, Iterable):
        raise InputError(
            f"{name} must be a list of sequences, each a list with an item for each token, "
            f"not {sequences!r:.40}; for a file, give trfkit.TaggedFile(path)"
        )
    if hasattr(sequences, "tocsr"):
        raise InputError(f"{name} must be a list of sequences, with one matrix for each")
    return iter(sequences)


class _Collector(Protocol):
    def add(self, sequence: Any, place: str) -> int:
        """Take in a sequence, and give its length."""

    def take(self, starts: list[int], gold: np.ndarray | None) -> Job: ...


class _NamedCollector:
    def __init__(self, features: NamedFeatures, grow: bool) -> None:
        self._features, self._grow = features, grow
        self._reader = RowReader(features.lexicon, grow=grow, width=features.width)

    def add(self, sequence: Any, place: str) -> int:
        before = len(self._reader)
        self._reader.add(sequence, place)
        return len(self._reader) - before

    def take(self, starts: list[int], gold: np.ndarray | None) -> Job:
        if self._grow:
            self._features.width = self._reader.width
        batch = Batch(self._reader.take(), np.array(starts, np.int64), gold)
        return lambda _: batch


class _ColumnCollector:
    def __init__(self, features: TemplateFeatures, grow: bool) -> None:
        self._features, self._grow = features, grow
        self._fields: list[str] = []

    def add(self, sequence: Any, place: str) -> int:
        if isinstance(sequence, str | bytes | Mapping) or not isinstance(sequence, Iterable):
            raise InputError(f"{place} must be a list of tokens, not {sequence!r:.40}")
        tokens = sequence.tolist() if isinstance(sequence, np.ndarray) else list(sequence)
        if self._features.needed_columns == 1 and set(map(type, tokens)) <= {str}:
            self._fields += tokens
        else:
            for t, token in enumerate(tokens):
                self._fields += self._columns(token, place, t)
        return len(tokens)

    def take(self, starts: list[int], gold: np.ndarray | None) -> Job:
        try:
            table = Table.of(self._fields, self._features.needed_columns, starts)
        except UnicodeEncodeError as error:
            raise InputError(f"the token {error.object!r:.40} is not valid Unicode") from None
        self._fields = []
        grow = self._grow
        return lambda features: Batch(features.rows(table, grow=grow), table.starts, gold)

    def _columns(self, token: Any, place: str, t: int) -> Any:
        needed, columns = self._features.needed_columns, self._features.schema.columns
        fields = (token,) if isinstance(token, str) else token
        if isinstance(fields, list | tuple | np.ndarray) and needed <= len(fields) <= columns:
            fields = fields[:needed]
            if all(isinstance(field, str) for field in fields):
                return list(fields)
        shape = "a word" if columns == 1 else f"a tuple of {columns} strings"
        raise InputError(f"{place}[{t}] must be {shape} for the templates, not {token!r:.40}")


class _CharacterCollector:
    """Takes raw text, or lists of words. With a coder, the words give the labels."""

    def __init__(self, features: TemplateFeatures, grow: bool, coder: LabelCoder | None) -> None:
        self._features, self._grow, self._coder = features, grow, coder
        self._lines: list[str] = []

    def add(self, sequence: Any, place: str) -> int:
        try:
            line = sequence if isinstance(sequence, str) else " ".join(sequence)
            length = len(b"".join(line.encode().split()).decode())
        except (TypeError, UnicodeError):
            raise InputError(
                f"{place} must be text or a list of words, not {sequence!r:.40}"
            ) from None
        self._lines.append(line)
        return length

    def take(self, starts: list[int], gold: np.ndarray | None) -> Job:
        characters, self._lines = Characters.of_lines(self._lines), []
        batch = character_batch(characters, self._features, self._coder, self._grow)
        if self._coder is None:
            batch = batch._replace(gold=gold)
        return lambda _: batch


def character_batch(
    characters: Characters, features: TemplateFeatures, coder: LabelCoder | None, grow: bool
) -> Batch:
    gold = None if coder is None else characters.gold(coder)
    rows = features.rows(characters.table, grow=grow)
    return Batch(rows, characters.table.starts, gold, characters=characters)
