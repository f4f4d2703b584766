"""Data frames, arrays and rows of numbers, matched with the columns that training had."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import RowReader
from trfkit._native.core import Lexicon

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_ROWS = (list, tuple, np.ndarray)

logger = logging.getLogger(__name__)


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def for_training(frame: Any) -> tuple[Any, tuple[str, ...]]:
    """A matrix if every cell is a number, and otherwise dicts; and the columns' names, if any."""
    names, cells = _header(frame), np.asarray(frame)
    distinct = tuple(dict.fromkeys(map(str, names)))
    if (matrix := _numbers(cells)) is not None:
        return matrix, distinct if list(distinct) == names else ()
    if len(distinct) < len(names):
        raise InputError("two columns of X have the same name; rename one")
    return by_name(cells, distinct), distinct


def as_trained(frame: Any, names: Sequence[str], width: int | None, attributes: Lexicon) -> Any:
    """The frame for a model whose training had columns of those names, or a matrix so wide."""
    own, cells = list(map(str, _header(frame))), np.asarray(frame)
    if names and own != list(names):
        cells = cells[:, _places(own, names)]
    if width is not None:
        if (matrix := _numbers(cells)) is None:
            raise InputError("X has text or gaps in a column; give numbers, as training had")
        return matrix
    if names:
        return by_name(cells, names)
    # Training had dicts, whose keys the columns may be, or else lists, which the rows then are.
    keyed = (
        f"{name}:{cell}" if isinstance(cell, str) else name
        for row in cells
        for name, cell in zip(own, row, strict=True)
    )
    return by_name(cells, own) if any(attributes.find(key) >= 0 for key in keyed) else cells


def by_name(rows: Iterable[Any], names: Sequence[str]) -> Iterator[Any]:
    """Each row of cells as a dict. One that is a dict already stays."""
    for row in rows:
        if not isinstance(row, _ROWS):
            yield row
        elif len(row) == len(names):
            yield dict(zip(names, row, strict=True))
        else:
            raise InputError(f"{len(row)} cell(s), where training had {', '.join(names):.200}")


def of_one_width(items: Any, reader: RowReader) -> Any:
    """The items, with rows of numbers held to one width, as those of a matrix are."""
    if type(items) is list and reader.width is None and not (items and _is_numbers(items[0])):
        return items
    is_matrix = hasattr(items, "tocsr") or (
        isinstance(items, np.ndarray) and items.dtype.kind in "biuf"
    )
    if is_matrix or is_frame(items) or not is_rows(items):
        return items
    return (_checked(row, reader) if _is_numbers(row) else row for row in items)


def is_rows(items: Any) -> bool:
    return isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping)


def check_matrix(X: Any, width: int | None) -> None:
    """Refuse what is no matrix for this model, in the words that scikit-learn's users know."""
    kind, shape = getattr(getattr(X, "dtype", None), "kind", "O"), getattr(X, "shape", ())
    if kind == "c":
        raise InputError("Complex data not supported; give X as real numbers")
    if kind not in "biuf" or not shape or not shape[0]:
        return
    if len(shape) != 2:
        raise InputError(f"X has the shape {shape}. Reshape your data to (rows, features)")
    if width not in (None, shape[1]):
        raise InputError(
            f"X has {shape[1]} features, but MaxEnt is expecting {width} features as input"
        )
    if isinstance(X, np.ndarray) and X.size and np.isnan(X.min()):
        row, column = np.argwhere(np.isnan(X))[0]
        raise InputError(
            f"X[{row}]: feature '{column}' is NaN; give a finite number, or 0 for none"
        )


def _is_numbers(row: Any) -> bool:
    if isinstance(row, np.ndarray):
        row = row.tolist()
    if not (isinstance(row, _ROWS) and row and isinstance(row[0], _NUMBERS)):
        return False
    return all(map(isinstance, row, repeat(_NUMBERS)))


def _checked(row: Any, reader: RowReader) -> Any:
    if reader.width is None:
        reader.width = len(row)
    if len(row) != reader.width:
        raise InputError(
            f"{len(row)} number(s), where {reader.width} are expected; give every row one for "
            "each column, or give categories as strings"
        )
    return row


def _header(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def _numbers(cells: np.ndarray) -> np.ndarray | None:
    if cells.dtype.kind in "biuf":
        return cells
    return cells.astype(float) if all(isinstance(c, _NUMBERS) for c in cells.flat) else None


def _places(own: list[str], names: Sequence[str]) -> list[int]:
    places = {name: at for at, name in enumerate(own)}
    missing = [name for name in names if name not in places]
    if len(missing) == len(names) == len(own):
        logger.warning("X's columns have other names than in training, so they are taken in order")
        return list(range(len(own)))
    if missing:
        raise InputError(f"X has no column {missing[0]!r}; give those that training had")
    return [places[name] for name in names]
