"""Python's objects as examples: data frames, matrices, dicts and lists, and their labels.

Examples are held as a `Shard`, in which each has one row, or in the general form one for each
outcome.
"""

import logging
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, repeat
from numbers import Integral
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._data.shards import Shard
from trfkit._io.features import RowReader, Rows
from trfkit._io.layout import name_key
from trfkit._io.records import Record
from trfkit._io.tables import TrainingLayout
from trfkit._maxent.texts import NgramHasher
from trfkit._native.core import Lexicon

MIN_TO_JUDGE = 10  # Among fewer examples, every label or feature may well be new.
_MAX_LABEL_SHARE = 0.7  # With more labels for each example, most of them occur just once.
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_ROWS = (list, tuple, np.ndarray)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schema:
    """A model's attributes, and what else it needs to read later examples as it did training's."""

    lexicon: Lexicon = field(default_factory=Lexicon)
    width: int | None = None  # Of a matrix, whose attributes are its columns' numbers.
    names: tuple[str, ...] = ()  # The columns of a data frame, or of a file with a header.
    layout: TrainingLayout | None = None
    format: str | None = None  # Of the training file.
    ngrams: NgramHasher | None = None  # Of a classifier of raw texts, which has no lexicon.
    fields: tuple[str, str] = ("text", "label")  # Of documents.

    def __post_init__(self) -> None:
        if self.names and self.width not in (None, len(self.names)):
            raise InputError("its columns do not fit their names")

    @classmethod
    def learn(cls, X: Any, general: bool) -> tuple["Schema", Shard]:
        """The schema of training data, and its examples."""
        names: tuple[str, ...] = ()
        if _is_frame(X):
            header, cells = _header(X), np.asarray(X)
            names = tuple(dict.fromkeys(map(str, header)))
            if (X := _numbers(cells)) is not None:
                names = names if list(names) == header else ()
            elif len(names) < len(header):
                raise InputError("two columns of X have the same name; rename one")
            else:
                X = _as_dicts(cells, names)
        reader = RowReader(lexicon := Lexicon(), grow=True)
        examples = _encode(X, reader, general)
        # Columns stand for attributes only if matrices were all the input.
        is_matrix = reader.width is not None and all(map(str.isdecimal, lexicon))
        return cls(lexicon, reader.width if is_matrix else None, names), examples

    def encode(self, X: Any, general: bool) -> Shard:
        """Later examples, without the attributes that training lacked."""
        lexicon = self.lexicon
        if _is_frame(X):
            X = self._matched(X)
        elif self.names and _is_rows(X) and not _is_matrix(X):
            X = X if self.width else _as_dicts(X, self.names)
            first = list(islice(X := iter(X), 1))
            X = chain(first, X)
            if first and isinstance(first[0], Mapping) and first[0].keys() & set(self.names):
                lexicon = self.named_lexicon
        examples = _encode(X, RowReader(lexicon, grow=False, width=self.width), general)
        if count_of(examples) >= MIN_TO_JUDGE and not (len(examples.attributes) or _is_matrix(X)):
            logger.warning("X has no feature that the model knows, so all its answers are the same")
        return examples

    @property
    def size(self) -> int:
        """The number of attributes."""
        return self.ngrams.size if self.ngrams else len(self.lexicon)

    def keeping(
        self, kept: np.ndarray, counts: np.ndarray
    ) -> tuple["Schema", Callable[[Rows], Rows]]:
        """The schema with only these attributes, which occur so often, and its change to rows."""
        if self.ngrams:
            ngrams = self.ngrams.keeping(kept, counts)
            return replace(self, ngrams=ngrams), ngrams.restricted
        if len(kept) == (size := self.size):
            return self, lambda rows: rows
        lexicon = Lexicon(self.lexicon[attribute] for attribute in kept)
        return replace(self, lexicon=lexicon), lambda rows: rows.restricted(kept, size)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As a model file holds it."""
        meta: dict[str, Any] = {"width": self.width, "columns": self.names, "format": self.format}
        meta["layout"] = self.layout and tuple(self.layout)
        if (own := self.ngrams) and own.buckets is not None:
            meta |= {"ngrams": (own.words, own.shortest, own.longest), "fields": self.fields}
            return meta, {"buckets": own.buckets, "idf": own.idf}
        text, offsets = self.lexicon.to_arrays()
        return meta, {"attribute_text": text, "attribute_offsets": offsets}

    @classmethod
    def restored(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Schema":
        layout = TrainingLayout(*meta["layout"]) if meta["layout"] else None
        schema = cls(Lexicon(), meta["width"], tuple(meta["columns"]), layout, meta["format"])
        if "ngrams" in meta:
            (words, shortest, longest), (text, label) = meta["ngrams"], meta["fields"]
            ngrams = NgramHasher(words, shortest, longest, arrays["buckets"], arrays["idf"])
            return replace(schema, ngrams=ngrams, fields=(text, label))
        lexicon = Lexicon.from_arrays(arrays["attribute_text"], arrays["attribute_offsets"])
        return replace(schema, lexicon=lexicon)

    @cached_property
    def named_lexicon(self) -> Lexicon:
        """The attributes, with a matrix's numbers replaced by its columns' names."""
        if self.width is None or not self.names:
            return self.lexicon
        return Lexicon(self.names[int(column)] for column in self.lexicon)

    def _matched(self, frame: Any) -> Any:
        """A data frame's cells in training's columns: a matrix, or else dicts."""
        own, cells = list(map(str, _header(frame))), np.asarray(frame)
        if self.names and own != list(self.names):
            places = {key: at for at, key in [*enumerate(map(name_key, own)), *enumerate(own)]}
            columns = [places.get(name, places.get(name_key(name), -1)) for name in self.names]
            if -1 in columns:
                missing = self.names[columns.index(-1)]
                raise InputError(f"X has no column {missing!r}; give those that training had")
            cells = cells[:, columns]
        if self.width is not None:
            if (matrix := _numbers(cells)) is None:
                raise InputError("X has text or gaps in a column; give numbers, as training had")
            return matrix
        # Without names, training had lists of features such as these cells, or else dicts.
        words = () if self.names else (cell for cell in cells.flat if isinstance(cell, str))
        are_lists = any(self.lexicon.find(word) >= 0 for word in words)
        return cells if are_lists else _as_dicts(cells, self.names or own)


def sorted_out(X: Any, y: Any, fields: tuple[str, str]) -> tuple[Any, bool]:
    """X, whole though its start has been looked at, and whether it is raw texts or documents.

    Dicts or frames with a text are features, unless they bring labels or have nothing else.
    """
    if _is_frame(X):
        return X, fields[0] in (names := {*_header(X)}) and (y is None or names <= {*fields})
    if _is_matrix(X) or not _is_rows(X) or getattr(X, "ndim", 1) != 1:
        return X, False
    first = next(items := iter(X), None)
    X = chain([first], items) if first is not None and not isinstance(X, Sized) else X
    if isinstance(first, dict) and isinstance(Record(first, "", "X", 0).get(fields[0]), str):
        return X, y is None or first.keys() <= {*fields}
    return X, isinstance(first, str)


def texts_of(X: Any, y: Any, fields: tuple[str, str]) -> tuple[list[str], Any]:
    """The texts of strings or documents. Where y is None, documents give their labels for it."""
    if _is_frame(X):
        X = _as_dicts(np.asarray(X, object), list(map(str, _header(X))))
    if not _is_rows(X):
        raise InputError(f"X must be a list of texts or of documents, not {X!r:.40}")
    if {*map(type, items := list(X))} <= {str}:
        return items, y
    records = [Record(item, "", "X", index) for index, item in enumerate(items)]
    texts = [x.value if isinstance(x.value, str) else x.get(fields[0]) for x in records]
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            expected = f"a string, or a dict with one under {fields[0]!r}"
            raise InputError(f"X[{index}] is {items[index]!r:.40}; expected {expected}")
    has_labels = y is None and records[0].get(fields[1]) is not None
    return texts, [record.get(fields[1]) for record in records] if has_labels else y


def unlabelled(rows: Rows) -> Shard:
    """An example for each row."""
    count = len(rows.offsets) - 1
    return Shard.of(rows, np.arange(count + 1), np.zeros(count, np.int32), None)


def count_of(examples: Shard) -> int:
    return len(examples.starts) - 1


def labels_of(y: Any, count: int) -> list[Any]:
    """The labels of `count` examples, as the strings or finite numbers that a model file holds."""
    if getattr(y, "shape", ())[1:] == (1,) and not hasattr(y, "tocsr"):
        theirs = sys.modules.get("sklearn.utils")  # Its users expect its warning.
        y = theirs.column_or_1d(y, warn=True) if theirs else np.asarray(y)[:, 0]
    labels = [x.item() if isinstance(x, np.generic) else x for x in _one_each(y, count, "y")]
    kind = str if isinstance(labels[0], str) else (int, float)
    for index, label in enumerate(labels):
        if not isinstance(label, kind) or (isinstance(label, float) and not math.isfinite(label)):
            raise InputError(
                f"y[{index}] is {label!r:.40}; expected one label for each example, all strings or "
                "all finite numbers"
            )
    return labels


def weights_of(sample_weight: Any, count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    weights = _amounts(_one_each(sample_weight, count, "sample_weight"), "sample_weight")
    if not weights.any():
        raise InputError("sample_weight is all zeros; give some example a weight")
    return weights


def are_too_many(labels: int, examples: int) -> bool:
    """Whether what was taken for classes is more like ids, words or measurements."""
    return examples >= MIN_TO_JUDGE and labels > _MAX_LABEL_SHARE * examples


def with_answers(
    examples: Shard, y: Any, sample_weight: Any, general: bool
) -> tuple[Shard, list[Any]]:
    """The examples with their labels and weights, and the classes in sorted order."""
    if general:
        return _with_counts(examples, y, sample_weight), []
    labels = labels_of(y, count_of(examples))
    numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    has_fractions = any(isinstance(label, float) and label % 1 for label in numbers)
    if has_fractions and are_too_many(len(numbers), len(labels)):
        raise InputError(f"y is continuous, with {len(numbers):,} values; group them into classes")
    gold = np.array([numbers[label] for label in labels], np.int32)
    weights = weights_of(sample_weight, count_of(examples))
    return examples._replace(gold=gold, weights=weights), list(numbers)


def _with_counts(examples: Shard, y: Any, sample_weight: Any) -> Shard:
    """Weigh each outcome by its count. Each of y is a position, or a count for each outcome."""
    sizes, counts = np.diff(examples.starts), np.zeros(examples.starts[-1])
    for index, answer in enumerate(_one_each(y, count_of(examples), "y")):
        start, size = examples.starts[index], sizes[index]
        if isinstance(answer, Integral) and 0 <= int(answer) < size:
            counts[start + answer] = 1
        elif isinstance(answer, _ROWS) and len(answer) == size:
            counts[start : start + size] = _amounts(list(answer), f"y[{index}]")
        else:
            raise InputError(
                f"y[{index}] is {answer!r:.40}; expected a position from 0 to {size - 1}, "
                f"or {size} counts"
            )
    counts *= np.repeat(weights_of(sample_weight, count_of(examples)), sizes)
    if not counts.any():
        raise InputError("y observes no outcome; give a count above 0")
    return examples._replace(weights=counts)


def _one_each(items: Any, count: int, name: str) -> list[Any]:
    if count == 0:
        raise InputError("X has no examples; give at least one")
    if items is None:  # In scikit-learn's words, as are the messages about a matrix.
        raise InputError("X requires y to be passed, but the target y is None")
    if not _is_rows(items := _array_if_like(items)):
        raise InputError(f"{name} must have an item for each example, not be {items!r:.40}")
    listed = items.tolist() if isinstance(items, np.ndarray) else list(items)
    if len(listed) != count:
        raise InputError(
            f"X has {count} examples but {name} has {len(listed)}; expected the shape ({count},)"
        )
    return listed


def _amounts(values: list[Any], name: str) -> np.ndarray:
    for index, value in enumerate(values):
        if not (isinstance(value, _NUMBERS) and 0 <= value < math.inf):
            raise InputError(f"{name}[{index}] is {value!r:.40}; give a finite number, at least 0")
    return np.array(values, np.float64)


def _encode(X: Any, reader: RowReader, general: bool) -> Shard:
    if not general:
        _check_matrix(X := _array_if_like(X), reader.width)
        reader.add(_of_one_width(X, reader))
        return unlabelled(reader.take())
    ends = [0]
    for index, outcomes in enumerate(X):
        reader.add(_of_one_width(outcomes, reader), f"X[{index}]")
        if len(reader) == ends[-1]:
            raise InputError(f"X[{index}] has no outcomes; give at least one")
        ends.append(len(reader))
    return unlabelled(reader.take())._replace(starts=np.array(ends))


def _check_matrix(X: Any, width: int | None) -> None:
    if getattr(getattr(X, "dtype", None), "kind", None) == "c":
        raise InputError("Complex data not supported; give X as real numbers")
    if not (_is_matrix(X) and X.shape and X.shape[0]):
        return
    if len(X.shape) != 2:
        raise InputError(f"X has the shape {X.shape}. Reshape your data to (rows, features)")
    if not X.shape[1]:
        raise InputError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if width not in (None, X.shape[1]):
        raise InputError(
            f"X has {X.shape[1]} features, but MaxEnt is expecting {width} features as input"
        )
    if isinstance(X, np.ndarray) and X.size and np.isnan(X.min()):
        row, column = np.argwhere(np.isnan(X))[0]
        raise InputError(f"X[{row}]: feature '{column}' is NaN; give a number, or 0 for none")


def _of_one_width(items: Any, reader: RowReader) -> Any:
    """The items, with rows of numbers held to one width, as those of a matrix are."""

    def checked(row: Any) -> Any:
        reader.width = reader.width or len(row)
        if len(row) != reader.width:
            raise InputError(
                f"{len(row)} number(s), where {reader.width} are expected; give every row one for "
                "each column, or give categories as strings"
            )
        return row

    are_named = type(items) is list and not (reader.width or (items and _is_numbers(items[0])))
    if are_named or _is_matrix(items) or _is_frame(items) or not _is_rows(items):
        return items
    return (checked(row) if _is_numbers(row) else row for row in items)


def _as_dicts(rows: Iterable[Any], names: Sequence[str]) -> Iterator[Any]:
    for row in rows:
        if isinstance(row, _ROWS) and len(row) != len(names):
            raise InputError(f"{len(row)} cell(s), where training had {', '.join(names):.200}")
        yield dict(zip(names, row, strict=True)) if isinstance(row, _ROWS) else row


def _header(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def _numbers(cells: np.ndarray) -> np.ndarray | None:
    """The cells as a matrix, if they are all numbers."""
    if _is_matrix(cells):
        return cells
    return cells.astype(float) if all(isinstance(c, _NUMBERS) for c in cells.flat) else None


def _array_if_like(X: Any) -> Any:
    return np.asarray(X) if hasattr(X, "__array__") and not _is_rows(X) else X


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _is_matrix(X: Any) -> bool:
    return hasattr(X, "tocsr") or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")


def _is_rows(X: Any) -> bool:
    return isinstance(X, Iterable) and not isinstance(X, str | bytes | Mapping)


def _is_numbers(row: Any) -> bool:
    row = row.tolist() if isinstance(row, np.ndarray) else row
    return isinstance(row, _ROWS) and bool(row) and all(map(isinstance, row, repeat(_NUMBERS)))
