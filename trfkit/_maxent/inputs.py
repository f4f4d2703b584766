"""Any `X` turned into examples: in training, and afterwards as training read its own."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import RowReader, join_rows
from trfkit._io.folders import files_of, name_of_all
from trfkit._io.layout import TableOptions
from trfkit._io.tables import TrainingLayout
from trfkit._io.text import Source
from trfkit._maxent import frames
from trfkit._maxent.examples import Examples
from trfkit._maxent.files import ExampleFile
from trfkit._native.core import Lexicon

_MIN_TO_DOUBT = 3

logger = logging.getLogger(__name__)


class FileSettings(NamedTuple):
    file_format: str
    encoding: str
    options: TableOptions


@dataclass(frozen=True)
class Schema:
    """A model's attributes, and what else it must know to read more examples."""

    lexicon: Lexicon
    width: int | None = None  # Of a matrix, whose attributes are its columns' numbers.
    names: tuple[str, ...] = ()  # The columns of a data frame, or of a file with a header.
    layout: TrainingLayout | None = None

    def __post_init__(self) -> None:
        if self.names and self.width not in (None, len(self.names)):
            raise InputError("its columns do not fit their names")

    def read(self, X: Any, general: bool, settings: FileSettings) -> Examples:
        if sources := sources_of(X, general):
            files = (self.open(path, settings) for path in files_of(sources))
            return _joined(name_of_all(sources), [x for f in files for x in self.examples(f)])
        lexicon = self.lexicon
        if frames.is_frame(X := _array_if_like(X)):
            X = frames.as_trained(X, self.names, self.width, lexicon)
        elif self.names and frames.is_rows(X) and not hasattr(X, "tocsr"):
            if self.width is None:
                X = frames.by_name(X, self.names)
            elif not hasattr(X, "dtype") or X.dtype == object:
                first = list(islice(X := iter(X), 1))
                X = chain(first, X)
                if first and isinstance(first[0], Mapping) and first[0].keys() & set(self.names):
                    lexicon = self._by_name
        examples = _read_items(X, RowReader(lexicon, grow=False, width=self.width), general)
        return examples if hasattr(X, "dtype") and self.width else _if_any_known(examples)

    def open(self, source: Source, settings: FileSettings, *, labelled: bool = True) -> ExampleFile:
        return ExampleFile(source, *settings, self.layout, self.names, labelled=labelled)

    def examples(self, file: ExampleFile) -> Iterator[Examples]:
        for batch in file.encoded(self._by_name if file.names else self.lexicon, grow=False):
            starts = np.arange(len(batch.lines) + 1)
            yield _if_any_known(Examples(file.name, batch.rows, starts, batch.labels))

    @cached_property
    def _by_name(self) -> Lexicon:
        """The same attributes, with a matrix's numbers replaced by its columns' names."""
        if self.width is None or not self.names:
            return self.lexicon
        return Lexicon(self.names[int(column)] for column in self.lexicon)


def read_training(X: Any, general: bool) -> tuple[Examples, Schema]:
    """From Python's objects."""
    reader = RowReader(lexicon := Lexicon(), grow=True)
    X, names = frames.for_training(X) if frames.is_frame(X) else (_array_if_like(X), ())
    examples = _read_items(X, reader, general)
    # Columns stand for attributes only if matrices were all the input.
    only_columns = reader.width is not None and all(map(str.isdecimal, lexicon))
    return examples, Schema(lexicon, reader.width if only_columns else None, names)


def sources_of(X: Any, general: bool) -> list[Source]:
    """The files and folders that X names. In a list, strings would more likely be texts."""
    is_list = isinstance(X, list | tuple) and all(isinstance(each, os.PathLike) for each in X)
    sources = list(X) if is_list else [X] if isinstance(X, str | os.PathLike) else []
    if sources and general:
        raise InputError("a general-form model takes lists of outcomes in Python, not a file")
    return sources


def _array_if_like(X: Any) -> Any:
    is_like = hasattr(X, "__array__") and not (frames.is_rows(X) or frames.is_frame(X))
    return np.asarray(X) if is_like else X


def _read_items(X: Any, reader: RowReader, general: bool) -> Examples:
    if not general:
        frames.check_matrix(X, reader.width)
        reader.add(frames.of_one_width(X, reader))
        starts = np.arange(len(reader) + 1)
        return Examples("X", reader.take(), starts)
    ends = [0]
    for index, outcomes in enumerate(X):
        reader.add(frames.of_one_width(outcomes, reader), f"X[{index}]")
        if len(reader) == ends[-1]:
            raise InputError(f"X[{index}] has no outcomes; give at least one")
        ends.append(len(reader))
    return Examples("X", reader.take(), np.array(ends))


def _joined(name: str, parts: list[Examples]) -> Examples:
    rows = [part.rows for part in parts] or [RowReader(Lexicon(), grow=False).take()]
    labels = [label for part in parts for label in part.labels or ()]
    return Examples(name, join_rows(rows), np.arange(len(labels) + 1), labels)


def _if_any_known(examples: Examples) -> Examples:
    """The examples, after a warning if every one of them will get the same answer."""
    if examples.size >= _MIN_TO_DOUBT and not len(examples.rows.attributes):
        logger.warning(
            f"the examples in {examples.name} have no feature that the model knows; give them "
            "the columns, the spelling and the format that training had"
        )
    return examples
