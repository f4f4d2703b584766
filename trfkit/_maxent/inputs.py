"""The one way in: any X, for any job, becomes batches of examples.

`objects` reads Python's own, and `files` reads lines and tables. The formats of raw texts are here.
"""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io import documents, formats
from trfkit._io.documents import DocumentReader
from trfkit._io.folders import files_of, is_folder, name_of_all
from trfkit._io.layout import TableOptions, name_key
from trfkit._io.records import Record
from trfkit._io.text import Block, Source, TextFile, lines_of, read_blocks, start_of
from trfkit._maxent.doubts import check_later_file
from trfkit._maxent.files import ROLES, SVMLIGHT_TABLES, ExampleFile
from trfkit._maxent.objects import read_objects, weights_of
from trfkit._maxent.schema import ExampleBatch, LabelledText, ReadOptions, hashed
from trfkit._native import maxent as native

TEXT_FORMATS = (*documents.FORMATS, "fasttext", "folders", "lines")
FORMATS = (*native.FORMATS, *TEXT_FORMATS)
FILES_PER_BATCH, _CHARACTERS_PER_BATCH = 256, 1 << 20
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_FIRST_WORD = re.compile(rb"(?m)^[ \t]*([^\s,;|]+)")
_CELL_BREAK = re.compile(r'"?[\t,;|]"?')

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExampleInput:
    """Files, or else Python's objects. Some of the files may be given to a worker."""

    X: Any
    y: Any
    sample_weight: Any
    options: ReadOptions
    name: str
    paths: list[str]
    folders: Mapping[str, str]  # See `_folder_labels`.

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any, options: ReadOptions) -> "ExampleInput":
        """In a list, `Path`s name files and strings are texts."""
        is_list = isinstance(X, list | tuple) and all(isinstance(each, os.PathLike) for each in X)
        sources = list(X) if is_list else [X] if isinstance(X, str | os.PathLike) else []
        if not sources:
            return cls(X, y, sample_weight, options, "X", [], {})
        if options.is_general:
            raise InputError("a general-form model takes lists of outcomes in Python, not a file")
        name = name_of_all(sources)
        if options.needs_labels and (y is not None or not options.has_labels):
            raise InputError(f"{name} must hold its own labels; leave out y and `label=False`")
        if folders := _folder_labels(sources, options):
            options = replace(options, schema=options.text_schema)
        return cls(X, y, sample_weight, options, name, files_of(sources), folders)

    @property
    def is_divisible(self) -> bool:
        """Whether this is a folder or several files, which may be read apart."""
        is_one = isinstance(self.X, str | os.PathLike) and not is_folder(self.X)
        return bool(self.paths) and not is_one and self.sample_weight is None

    def batches(self) -> Iterator[ExampleBatch]:
        batches = self._of_files() if self.paths else read_objects(self.X, self.y, self.options)
        return batches if self.sample_weight is None else _weighted([*batches], self.sample_weight)

    def _of_files(self) -> Iterator[ExampleBatch]:
        """Later files are read as a model that is trained on the first reads them."""
        options, folders = self.options, self.folders
        for has_label, run in groupby(self.paths, lambda path: os.path.abspath(path) in folders):
            if has_label:
                labelled = [(path, y) for path in run if (y := folders[os.path.abspath(path)])]
                batches = _whole_files(labelled, options)
            else:
                batches = (x for path in run for x in read_file(*open_file(path, options), options))
            for batch in batches:
                options = options if options.is_settled else options.settled(batch.schema)
                yield batch


def open_file(source: Source, options: ReadOptions) -> tuple[TextFile, str]:
    """The file and its format. For plain lines that is "text", though they may hold values."""
    file, schema = TextFile(source, options.encoding, skip_bad=options.skip_bad), options.schema
    reads = ["text", *(TEXT_FORMATS if schema.ngrams or not options.is_settled else ())]
    if not schema.ngrams and (options.format or options.table in SVMLIGHT_TABLES):
        reads += native.FORMATS
    found = file.format(reads, "text", options.format, "file_format")
    if options.is_settled and schema.ngrams and found == "text" and not options.format:
        is_table = schema.layout if options.job == "train" else _is_table(file, options)
        return file, "text" if is_table else "lines"
    return file, found


def read_file(file: TextFile, format: str, options: ReadOptions) -> Iterator[ExampleBatch]:
    if format not in TEXT_FORMATS:
        examples = ExampleFile(file, format, options)
        if options.job != "train" and not options.schema.ngrams:
            check_later_file(examples)
        return examples.batches()
    runs: Iterable[list[LabelledText]]
    if format in documents.FORMATS:
        runs = document_reader(options).items(file, format)
    elif format == "fasttext":
        runs = ([*_fasttext(block, file.name, options)] for block in file.blocks)
    elif options.needs_labels and file.head.data:
        raise InputError(
            f"{file.name} has no labels that suit; give documents, a folder for each class, or "
            "`file_format='text'` if each line starts with its label"
        )
    elif format == "folders":
        return _whole_files([(os.fspath(file.source), "?")], options)
    else:
        runs = ([("?", line, number) for number, line in lines_of(block)] for block in file.blocks)
    schema = replace(options.text_schema, format=format)
    return (hashed(schema, file.name, run) for run in runs if run)


def document_reader(options: ReadOptions) -> DocumentReader[LabelledText]:
    fields = options.fields if options.needs_labels else options.fields[:1]
    return DocumentReader(partial(_document, fields), fields, options.skip_bad)


def _weighted(batches: list[ExampleBatch], sample_weight: Any) -> Iterator[ExampleBatch]:
    ends = np.cumsum([0, *(batch.size for batch in batches)])
    weights, total = weights_of(sample_weight, ends[-1]), 0.0
    for batch, own in zip(batches, np.split(weights, ends[1:-1]), strict=True):
        if batch.starts is not None:
            own = batch.weights * np.repeat(own, np.diff(batch.starts))
        total += own.sum()
        yield batch._replace(weights=own)
    if not total:
        raise InputError("sample_weight is all zeros; give some example a weight")


def _document(fields: tuple[str, ...], record: Record) -> LabelledText:
    text, label = documents.text_of(fields[0], record), record.get(fields[1]) if fields[1:] else "?"
    label = label[0] if isinstance(label, list) and len(label) == 1 else label  # As doccano has it.
    if (isinstance(label, str) and label) or (isinstance(label, int | float) and isfinite(label)):
        return label, text, record.line
    raise record.fault(
        f"this document has {label!r:.40} under {fields[1]!r}; give it one label, a string or a "
        f"number, or name the labels' field with `label=` (it has {list(record.value)!r:.200})"
    )


def _fasttext(block: Block, name: str, options: ReadOptions) -> Iterator[LabelledText]:
    for number, line in (each for each in lines_of(block) if each[1].strip()):
        if len(labels := {*_FASTTEXT_LABEL.findall(line)}) != 1 and options.needs_labels:
            problem = f"{len(labels)} labels in fastText's format; give each text exactly one"
            raise at_line(name, number, problem)
        yield min(labels, default="?"), _FASTTEXT_LABEL.sub("", line), number


def _whole_files(labelled: list[tuple[str, str]], options: ReadOptions) -> Iterator[ExampleBatch]:
    """Each of these files, given with its label, is one text."""
    schema, run, size = replace(options.text_schema, format="folders"), list[LabelledText](), 0
    for count, (path, label) in enumerate(labelled, 1):
        text = b"".join(block.data for block in read_blocks(path, options.encoding)).decode()
        run.append((label, text, 1))
        size += len(text)
        if len(run) == FILES_PER_BATCH or size > _CHARACTERS_PER_BATCH or count == len(labelled):
            yield hashed(schema, path, run)
            run, size = [], 0


def _folder_labels(sources: list[Source], options: ReadOptions) -> dict[str, str]:
    """Each file's label, by its whole path, where a folder has a subfolder for each class.

    A file beside those subfolders has an empty one.
    """
    labels: dict[str, str] = {}
    if options.format not in (None, "folders") or not options.text_schema.ngrams:
        return labels
    for folder in filter(is_folder, sources):
        parts = {file: Path(file).relative_to(folder).parts for file in files_of([folder])}
        firsts = {own[0]: file for file, own in reversed(parts.items()) if len(own) > 1}
        if firsts and (options.format or _are_classes(folder, firsts, options)):
            if loose := [file for file, own in parts.items() if len(own) == 1]:
                logger.warning(f"{name_of_all(loose)} is in no class's folder, and is left out")
            for file, own in parts.items():
                labels[os.path.abspath(file)] = own[0] if len(own) > 1 else ""
    return labels


def _are_classes(folder: Source, firsts: dict[str, str], options: ReadOptions) -> bool:
    """Whether the subfolders, whose first files these are, are classes and not parts."""
    signed = *documents.FORMATS, "fasttext", "svmlight"
    if options.table != TableOptions() or any(
        _is_named_as_table(file) or formats.recognise(file, start_of(file), signed)
        for file in firsts.values()
    ):
        return False
    if firsts.keys() <= options.places.keys():
        return True
    heads = (TextFile(file, options.encoding).head.data for file in firsts.values())
    if len(starts := list(filter(None, map(_FIRST_WORD.findall, heads)))) < 2:
        return False
    # Files of examples have several lines, which start with one label or with the others' labels.
    files_with, lines = Counter(x for own in starts for x in set(own)), sum(map(len, starts))
    fitting = sum(files_with[x] > 1 or own.count(x) == len(own) for own in starts for x in own)
    if lines > len(starts) and fitting >= 0.9 * lines:
        return False
    if 2 * files_with.total() > lines:
        return True
    raise InputError(
        f"the folders in {folder}, such as {min(firsts)} and {max(firsts)}, may be classes; give "
        "`file_format='folders'` if each file is one text, or `file_format='text'` if each line "
        "starts with its label"
    )


def _is_table(file: TextFile, options: ReadOptions) -> bool:
    """Whether a text classifier's later file has columns, and not just a text on each line."""
    if options.table != TableOptions() or _is_named_as_table(file.name):
        return True
    rows = [_CELL_BREAK.split(line.strip()) for _, line in lines_of(file.head) if line.strip()]
    layout = options.schema.layout
    names = {*ROLES.names["word"], *map(name_key, layout.header if layout else ())}
    if rows and len(rows[0]) > 1 and not names.isdisjoint(map(name_key, rows[0])):
        return True
    known, at = {"?", *options.places}, layout.columns.get("label") if layout else 0
    marks = ({*row, *row[-1].split()[-1:]} if at else {row[0], *row[0].split()[:1]} for row in rows)
    return options.has_labels and 2 * sum(map(known.isdisjoint, marks)) < len(rows)


def _is_named_as_table(name: str) -> bool:
    return formats.plain_name(name.lower()).endswith((".csv", ".tsv"))
