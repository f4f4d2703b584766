"""Sequences from Python or from JSON, read once and turned into arrays a batch at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.columns import TokenTable
from trfkit._io.features import RowReader
from trfkit._io.records import Record
from trfkit._io.text import split_tokens
from trfkit._metrics.spans import marks_spans
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.annotations import is_pair
from trfkit._tagging.inputs.batch import (
    AttributeSpec,
    Characters,
    ColumnSpec,
    Input,
    Job,
    Schema,
    Spec,
    TokenBatch,
)
from trfkit._tagging.inputs.files import ROLES
from trfkit._tagging.inputs.labels import LabelCoder

BATCH_TOKENS = 20_000  # Enough to hide Python's cost for each batch.

_ABSENT = object()


class Sequences(Input):
    """X, and y or None, in any of the shapes that `fit` takes."""

    name = "X"

    def __init__(self, X: Any, y: Any = None, labels_name: str = "y") -> None:
        self._labels_name, self._has_labels = labels_name, y is not None
        self._sequences = _each_sequence(X, "X")
        self._labels = itertools.repeat(None) if y is None else _each_sequence(y, labels_name)

    def own_attributes(self) -> Lexicon | None:
        return None if isinstance(self._first_token(), str) else Lexicon()

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        token = self._first_token()
        columns = len(token) if isinstance(token, list | tuple | np.ndarray) else 1
        return Schema(columns, columns)

    def documents(self) -> Iterator[Any] | None:
        """X's items, if they are objects with a text, or pairs of a text and such an object."""
        head = list(itertools.islice(self._sequences, 1))
        self._sequences = itertools.chain(head, self._sequences)
        if self._has_labels or not head:
            return None
        is_object = isinstance(item := head[0], Mapping) and ("text" in item or "data" in item)
        return self._sequences if is_object or (is_pair(item) and "entities" in item[1]) else None

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        items = ((f"X[{k}]", x, f"{self._labels_name}[{k}]", y) for k, x, y in self.pairs())
        for first in items:
            batch = _batch(itertools.chain([first], items), spec, coder, grow, BATCH_TOKENS)
            if batch.characters is not None and not self._has_labels:
                batch = batch.characters.batch(coder)  # The words give the labels.
            yield batch.ready

    def pairs(self) -> Iterator[tuple[int, Any, Any]]:
        """Each sequence's index, tokens and labels."""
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


class TokenRecords(Input):
    """JSON objects with a list of tokens and a list of their tags, as Hugging Face's data sets."""

    def __init__(self, file: Any, first: Record, runs: Iterable[list[Record]], word: str) -> None:
        self.file, self.name, self._runs, self._word = file, first.source, runs, word
        self._tag_keys = [
            key
            for key, tags in first.value.items()
            if key != word and isinstance(tags, list) and all(type(x) in (str, int) for x in tags)
            if len(tags) == len(first.value[word])
        ]

    @classmethod
    def of(cls, file: Any, head: list[Record], runs: Iterable[list[Record]]) -> Input | None:
        """The input, or None if the first records are documents, with a text and no tags."""
        for record in (each for each in head[:10] if isinstance(each.value, dict)):
            fields = record.value
            lists = [k for k, x in fields.items() if type(x) is list and {*map(type, x)} == {str}]
            # Of lists with other names, the words are the most varied one that marks no spans.
            lists.sort(key=lambda key: _unlikeness_to_words(key, head))
            usual = [key for key in ROLES.names["word"] if key in lists]
            if word := next((x for x in usual + lists if file.word in (None, x)), None):
                found = cls(file, record, runs, word)
                is_document = {"text", "data", "annotations"} & (fields.keys() - lists)
                if (found._tag_keys and (usual or file.word)) or not is_document:
                    return found
        return None

    def describe(self, spec: Spec) -> str:
        return f"JSON; word: {self._word!r:.40}; label: {self._label_key()!r:.40}"

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if not isinstance(spec, ColumnSpec) or spec.characters:
            raise InputError(f"{self.name} has lists of words, which this model does not read")
        word, label = self._word, "" if coder is None else self._label_key()
        for records in self._runs:
            items = (
                (f"{x.place}: {word}", x.get(word), f"{x.place}: {label}", x.get(label) or [])
                for x in records
            )
            yield _batch(items, spec, coder, grow, math.inf)._replace(records=records).ready

    def _label_key(self) -> str:
        keys = [self.file.label] if self.file.label is not None else self._tag_keys
        keys = [key for key in ROLES.names["label"] if key in keys][:1] or keys
        if len(keys) != 1:
            problem = f"could be {' or '.join(keys):.80}" if keys else "are not there"
            raise InputError(f"{self.name}: the tokens' tags {problem}; name them with `label=`")
        return str(keys[0])


def _unlikeness_to_words(key: str, records: list[Record]) -> tuple[bool, int]:
    lists = (each.get(key) for each in records[:100])
    items = {str(item) for each in lists if isinstance(each, list) for item in each}
    return key in ROLES.names["label"] or marks_spans(items), -len(items)


def _each_sequence(sequences: Any, name: str) -> Iterator[Any]:
    if isinstance(sequences, str | bytes | Mapping) or not isinstance(sequences, Iterable):
        raise InputError(
            f"{name} must be a list of sequences, each a list with an item for each token, "
            f"not {sequences!r:.40}; for a file, give trfkit.TaggedFile(path)"
        )
    if hasattr(sequences, "tocsr"):
        raise InputError(f"{name} must be a list of sequences, with one matrix for each")
    return iter(sequences)


def _batch(
    items: Iterable[tuple[str, Any, str, Any]],
    spec: Spec,
    coder: LabelCoder | None,
    grow: bool,
    size: float,
) -> TokenBatch:
    """Of the next items, up to about `size` tokens: a place, its tokens, a place and its labels."""
    starts, gold, strings = [0], list[int](), list[str]()
    if isinstance(spec, AttributeSpec):
        reader = RowReader(spec.lexicon, grow=grow, width=spec.width)
    for place, sequence, labels_place, labels in items:
        if isinstance(spec, AttributeSpec):
            reader.add(sequence, place)
            starts.append(len(reader))
        elif spec.characters:
            strings.append(line := _line(sequence, place))
            starts.append(starts[-1] + len("".join(split_tokens(line))))
        else:
            strings += _fields(sequence, place, spec)
            starts.append(len(strings) // spec.needed)
        if coder is not None:
            gold += coder.encode(labels, starts[-1] - starts[-2], labels_place)
        if starts[-1] + len(starts) >= size:
            break
    codes, bounds = np.array(gold, np.int32) if coder else None, np.array(starts, np.int64)
    if isinstance(spec, AttributeSpec):
        spec.width = reader.width if grow else spec.width
        return TokenBatch(reader.take(), bounds, codes)
    try:
        if spec.characters:
            return Characters.of_lines(strings).batch(None)._replace(gold=codes)
        return TokenBatch(TokenTable.of(strings, spec.needed, starts), bounds, codes)
    except UnicodeEncodeError as error:
        raise InputError(f"the token {error.object!r:.40} is not valid Unicode") from None


def _fields(sequence: Any, place: str, spec: ColumnSpec) -> list[str]:
    """The columns that the templates read of each token, end to end."""
    if isinstance(sequence, str | bytes | Mapping) or not isinstance(sequence, Iterable):
        raise InputError(f"{place} must be a list of tokens, not {sequence!r:.40}")
    tokens = sequence.tolist() if isinstance(sequence, np.ndarray) else list(sequence)
    if spec.needed == 1 and set(map(type, tokens)) <= {str}:
        return tokens
    columns, fields = spec.schema.columns, list[str]()
    most = math.inf if spec.schema.is_open else columns
    for t, token in enumerate(tokens):
        own = (token,) if isinstance(token, str) else token
        fits = isinstance(own, list | tuple | np.ndarray) and spec.needed <= len(own) <= most
        if not fits or not all(isinstance(field, str) for field in own[: spec.needed]):
            shape = "a word" if columns == 1 else f"a tuple of {columns} strings"
            raise InputError(f"{place}[{t}] must be {shape} for the templates, not {token!r:.40}")
        fields.extend(own[: spec.needed])
    return fields


def _line(sequence: Any, place: str) -> str:
    try:
        return sequence if isinstance(sequence, str) else " ".join(sequence)
    except TypeError:
        raise InputError(f"{place} must be text or a list of words, not {sequence!r:.40}") from None
