"""Python's objects as examples: texts, documents, data frames, matrices, dicts and lists."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain, islice, repeat
from numbers import Integral
from typing import Any

import numpy as np

from trfkit._core import parallel
from trfkit._core.errors import InputError
from trfkit._io.features import RowReader
from trfkit._io.layout import name_key
from trfkit._io.records import Record
from trfkit._maxent.schema import (
    MIN_TO_JUDGE,
    ExampleBatch,
    ExampleSchema,
    ReadOptions,
    are_too_many,
    numbered,
    runs_of,
)
from trfkit._native.core import Lexicon

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_ROWS = (list, tuple, np.ndarray)

logger = logging.getLogger(__name__)


def read_objects(X: Any, y: Any, options: ReadOptions) -> Iterator[ExampleBatch]:
    """X in at least one batch, with the labels in y if the job needs them."""
    X, are_texts = (X, False) if options.is_settled else _look_for_texts(X, y, options.fields)
    if options.is_general or not (are_texts or options.schema.ngrams):
        yield _features(X, y, options)
        return
    schema, (texts, y) = options.text_schema, _texts(X, y, options)
    assert schema.ngrams is not None
    labels, gold = _labels(y, len(texts), options)
    runs = runs_of(texts)
    threads = min(options.threads, len(runs))
    hashed = parallel.stream(schema.ngrams.rows, map(texts.__getitem__, runs), threads)
    for run, rows in zip(runs, hashed, strict=True):
        yield ExampleBatch(schema, rows, labels, gold[run])


def weights_of(sample_weight: Any, count: int) -> np.ndarray:
    return _amounts(_one_each(sample_weight, count, "sample_weight"), "sample_weight")


def _look_for_texts(X: Any, y: Any, fields: tuple[str, str]) -> tuple[Any, bool]:
    """X, whole though its start has been looked at, and whether it is raw texts or documents.

    Dicts or frames with a text are features, unless they bring labels or have nothing else.
    """
    if _is_frame(X):
        return X, fields[0] in (names := {*_header(X)}) and (y is None or names <= {*fields})
    if _is_matrix(X) or not _is_rows(X) or getattr(X, "ndim", 1) != 1:
        return X, False
    first, X = _peek(X)
    if isinstance(first, dict) and isinstance(Record(first, "", "X", 0).get(fields[0]), str):
        return X, y is None or first.keys() <= {*fields}
    return X, isinstance(first, str)


def _texts(X: Any, y: Any, options: ReadOptions) -> tuple[list[str], Any]:
    """The texts of strings or documents. Where y is None, documents give their labels for it."""
    text_key, label_key = options.fields
    if _is_frame(X):
        X = _as_dicts(np.asarray(X, object), list(map(str, _header(X))))
    if not _is_rows(X):
        raise InputError(f"X must be a list of texts or of documents, not {X!r:.40}")
    if {*map(type, items := list(X))} <= {str}:
        return items, y
    records = [Record(item, "", "X", index) for index, item in enumerate(items)]
    texts = [x.value if isinstance(x.value, str) else x.get(text_key) for x in records]
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            expected = f"a string, or a dict with one under {text_key!r}"
            raise InputError(f"X[{index}] is {items[index]!r:.40}; expected {expected}")
    has_labels = options.needs_labels and y is None and records[0].get(label_key) is not None
    return texts, [record.get(label_key) for record in records] if has_labels else y


def _features(X: Any, y: Any, options: ReadOptions) -> ExampleBatch:
    """Once the schema is settled, the attributes that it lacks are left out."""
    schema, is_new = options.schema, not options.is_settled
    X, names = _without_frame(X) if is_new else (X, schema.names)
    X, lexicon = (X, schema.lexicon) if is_new else _as_trained(X, schema)
    reader, starts = RowReader(lexicon, grow=is_new, width=schema.width), None
    if options.is_general:
        starts = _add_outcomes(X, reader)
    else:
        _check_matrix(X := _array_if_like(X), reader.width)
        reader.add(_of_one_width(X, reader))
    if is_new:  # Columns stand for attributes only if matrices were all the input.
        is_matrix = reader.width is not None and all(map(str.isdecimal, lexicon))
        schema = ExampleSchema(lexicon, reader.width if is_matrix else None, names)
    count, rows = len(reader), reader.take()
    if count >= MIN_TO_JUDGE and not (is_new or len(rows.attributes) or _is_matrix(X)):
        logger.warning("X has no feature that the model knows, so all its answers are the same")
    if starts is None:
        return ExampleBatch(schema, rows, *_labels(y, count, options))
    counts = _outcome_counts(y, starts) if options.needs_labels else None
    return ExampleBatch(schema, rows, *numbered([None] * count), starts=starts, weights=counts)


def _without_frame(X: Any) -> tuple[Any, tuple[str, ...]]:
    """A data frame as a matrix or else as dicts, and its columns' names. Any other X as it is."""
    if not _is_frame(X):
        return X, ()
    header, cells = _header(X), np.asarray(X)
    names = tuple(dict.fromkeys(map(str, header)))
    if (matrix := _numbers(cells)) is not None:
        return matrix, names if list(names) == header else ()
    if len(names) < len(header):
        raise InputError("two columns of X have the same name; rename one")
    return _as_dicts(cells, names), names


def _as_trained(X: Any, schema: ExampleSchema) -> tuple[Any, Lexicon]:
    """Later examples in the form that training's had, and the lexicon of their attributes."""
    if _is_frame(X):
        return _matched(X, schema), schema.lexicon
    if not schema.names or _is_matrix(X) or not _is_rows(X):
        return X, schema.lexicon
    first, X = _peek(X if schema.width else _as_dicts(X, schema.names))
    is_named = isinstance(first, Mapping) and first.keys() & set(schema.names)
    return X, schema.named_lexicon if is_named else schema.lexicon


def _matched(frame: Any, schema: ExampleSchema) -> Any:
    """A data frame's cells in training's columns: a matrix, or else dicts."""
    own, names, cells = list(map(str, _header(frame))), schema.names, np.asarray(frame)
    if names and own != list(names):
        places = {key: at for at, key in [*enumerate(map(name_key, own)), *enumerate(own)]}
        columns = [places.get(name, places.get(name_key(name), -1)) for name in names]
        if -1 in columns:
            missing = names[columns.index(-1)]
            raise InputError(f"X has no column {missing!r}; give those that training had")
        cells = cells[:, columns]
    if schema.width is not None:
        if (matrix := _numbers(cells)) is None:
            raise InputError("X has text or gaps in a column; give numbers, as training had")
        return matrix
    # Without names, training had lists of features such as these cells, or else dicts.
    words = () if names else (cell for cell in cells.flat if isinstance(cell, str))
    are_lists = any(schema.lexicon.find(word) >= 0 for word in words)
    return cells if are_lists else _as_dicts(cells, names or own)


def _add_outcomes(X: Any, reader: RowReader) -> np.ndarray:
    """Add a row for each outcome of each example, and give where each example's rows start."""
    starts = [0]
    for index, outcomes in enumerate(X):
        reader.add(_of_one_width(outcomes, reader), f"X[{index}]")
        if len(reader) == starts[-1]:
            raise InputError(f"X[{index}] has no outcomes; give at least one")
        starts.append(len(reader))
    return np.array(starts)


def _labels(y: Any, count: int, options: ReadOptions) -> tuple[list[Any], np.ndarray]:
    """The labels, `numbered`, as the strings or finite numbers that a model file holds."""
    if not options.needs_labels:
        return [None], np.zeros(count, np.int32)
    if getattr(y, "shape", ())[1:] == (1,) and not hasattr(y, "tocsr"):
        theirs = sys.modules.get("sklearn.utils")  # Its users expect its warning.
        y = theirs.column_or_1d(y, warn=True) if theirs else np.asarray(y)[:, 0]
    given = [x.item() if isinstance(x, np.generic) else x for x in _one_each(y, count, "y")]
    kind = str if isinstance(given[0], str) else (int, float)
    for index, label in enumerate(given):
        if not isinstance(label, kind) or (isinstance(label, float) and not math.isfinite(label)):
            raise InputError(
                f"y[{index}] is {label!r:.40}; expected one label for each example, all strings or "
                "all finite numbers"
            )
    labels, gold = numbered(given)
    has_fractions = any(isinstance(label, float) and label % 1 for label in labels)
    if options.job == "train" and has_fractions and are_too_many(len(labels), count):
        raise InputError(f"y is continuous, with {len(labels):,} values; group them into classes")
    return labels, gold


def _outcome_counts(y: Any, starts: np.ndarray) -> np.ndarray:
    """How often each outcome was observed. Each of y is a position, or a count for each outcome."""
    sizes, counts = np.diff(starts), np.zeros(starts[-1])
    for index, answer in enumerate(_one_each(y, len(sizes), "y")):
        start, size = starts[index], sizes[index]
        if isinstance(answer, Integral) and 0 <= int(answer) < size:
            counts[start + answer] = 1
        elif isinstance(answer, _ROWS) and len(answer) == size:
            counts[start : start + size] = _amounts(list(answer), f"y[{index}]")
        else:
            raise InputError(
                f"y[{index}] is {answer!r:.40}; expected a position from 0 to {size - 1}, "
                f"or {size} counts"
            )
    if not counts.any():
        raise InputError("y observes no outcome; give a count above 0")
    return counts


def _peek(items: Any) -> tuple[Any, Any]:
    """The first item or None, and all the items."""
    first = list(islice(rest := iter(items), 1))
    return next(iter(first), None), items if isinstance(items, Sized) else chain(first, rest)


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
