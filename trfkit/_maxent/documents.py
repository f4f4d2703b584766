"""Files of raw texts: documents, fastText's lines, and a folder for each class.

`opened` also says which files are read so, and which as rows of a label and its features.
"""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, groupby, islice
from math import isfinite
from pathlib import Path
from typing import Any

from trfkit._core.errors import InputError, at_line
from trfkit._io import documents, formats
from trfkit._io.documents import DocumentReader
from trfkit._io.folders import files_of, is_folder, name_of_all
from trfkit._io.layout import TableOptions, name_key
from trfkit._io.records import Record
from trfkit._io.text import Source, TextFile, lines_of, read_blocks, start_of
from trfkit._maxent.examples import Schema
from trfkit._maxent.files import (
    ROLES,
    ExampleFile,
    FileSettings,
    LabelledRows,
    LabelledText,
    hashed,
)
from trfkit._native import maxent as native

TEXT_FORMATS = (*documents.FORMATS, "fasttext", "folders", "lines")
FORMATS = (*native.FORMATS, *TEXT_FORMATS)
FILES_PER_BATCH = 256
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_FIRST_WORD = re.compile(rb"(?m)^[ \t]*([^\s,;|]+)")
_CELL_BREAK = re.compile(r'"?[\t,;|]"?')

logger = logging.getLogger(__name__)


class RawTextFile:
    """Labelled texts, offered as an `ExampleFile` offers its rows."""

    table = None

    def __init__(
        self, name: str, format: str, runs: Iterable[list[LabelledText]], schema: Schema
    ) -> None:
        self.name, self.format, self.schema = name, format, schema
        runs = filter(None, runs)
        first = list(islice(runs, 1))
        self.is_empty, self._runs = not first, chain(first, runs)

    def describe(self) -> str:
        return self.format

    def batches(self, schema: Schema, *, grow: bool) -> Iterator[LabelledRows]:
        return (hashed(run, schema, self.name) for run in self._runs)


def opened(
    paths: Iterable[str],
    settings: FileSettings,
    trained: Schema | None,
    labels: Mapping[str, str],
    classes: Collection[str] = (),
) -> Iterator[ExampleFile | RawTextFile]:
    """A reader for each file, or for each run of the files that have their folders' `labels`."""
    for by_folder, run in groupby(paths, lambda path: os.path.abspath(path) in labels):
        if by_folder:
            own = [path for path in run if labels[os.path.abspath(path)]]
            texts = _whole_files(own, labels, settings.encoding)
            yield RawTextFile(
                "".join(own[:1]), "folders", texts, _schema("folders", settings, trained)
            )
            continue
        for path in run:
            yield reader_of(*open_file(path, settings, trained, classes), settings, trained)


def open_file(
    source: Source, settings: FileSettings, trained: Schema | None, classes: Collection[str]
) -> tuple[TextFile, str]:
    """The file and its format. For plain lines that is "text", though they may hold values."""
    file = TextFile(source, settings.encoding, skip_bad=settings.skip_bad)
    is_for_texts = bool(trained.ngrams if trained else settings.wants_texts)
    reads = ["text", *(TEXT_FORMATS if is_for_texts or not trained else ())]
    if not is_for_texts and (settings.format or settings.has_no_columns):
        reads += native.FORMATS
    found = file.format(reads, "text", settings.format, "file_format")
    if trained and trained.ngrams and found == "text" and not settings.format:
        is_table = _is_table(file, settings, trained, classes) if classes else trained.layout
        return file, "text" if is_table else "lines"
    return file, found


def reader_of(
    file: TextFile, format: str, settings: FileSettings, trained: Schema | None
) -> ExampleFile | RawTextFile:
    if format not in TEXT_FORMATS:
        return ExampleFile(file, format, settings, trained)
    schema = _schema(format, settings, trained)
    runs: Iterable[list[LabelledText]]
    if format in documents.FORMATS:
        runs = document_reader(schema, settings).items(file, format)
    elif format == "fasttext":
        runs = (_fasttext(lines_of(block), file.name, settings) for block in file.blocks)
    elif settings.labelled and file.head.data:
        raise InputError(
            f"{file.name} has no labels that suit; give documents, a folder for each class, or "
            "`file_format='text'` if each line starts with its label"
        )
    elif format == "folders":
        runs = _whole_files([os.fspath(file.source)], {}, settings.encoding)
    else:
        runs = ([LabelledText("?", x, n) for n, x in lines_of(block)] for block in file.blocks)
    return RawTextFile(file.name, format, runs, schema)


def document_reader(schema: Schema, settings: FileSettings) -> DocumentReader[LabelledText]:
    fields = settings.fields(schema)[: 2 if settings.labelled else 1]
    return DocumentReader(partial(_document, fields), fields, settings.skip_bad)


def folder_labels(
    sources: list[Source], settings: FileSettings, classes: Collection[str] = ()
) -> dict[str, str]:
    """Each file's label, by its whole path, where a folder has a subfolder for each class.

    A file beside those subfolders has an empty one.
    """
    labels: dict[str, str] = {}
    for folder in filter(is_folder, sources):
        parts = {file: Path(file).relative_to(folder).parts for file in files_of([folder])}
        firsts = {own[0]: file for file, own in reversed(parts.items()) if len(own) > 1}
        if not firsts or settings.format not in (None, "folders"):
            continue
        if settings.format or _hold_texts(folder, firsts, settings, classes):
            if loose := [file for file, own in parts.items() if len(own) == 1]:
                logger.warning(f"{name_of_all(loose)} is in no class's folder, and is left out")
            labels |= {
                os.path.abspath(file): own[0] * (len(own) > 1) for file, own in parts.items()
            }
    return labels


def _hold_texts(
    folder: Source, firsts: dict[str, str], settings: FileSettings, classes: Collection[str]
) -> bool:
    """Whether the subfolders, whose first files these are, are classes and not parts."""
    signed = *documents.FORMATS, "fasttext", "svmlight"
    if settings.options != TableOptions() or any(
        _is_named_as_table(file) or formats.recognise(file, start_of(file), signed)
        for file in firsts.values()
    ):
        return False
    if firsts.keys() <= set(classes):
        return True
    heads = (TextFile(file, settings.encoding).head.data for file in firsts.values())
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


def _is_table(
    file: TextFile, settings: FileSettings, trained: Schema, classes: Collection[str]
) -> bool:
    """Whether a text classifier's later file has columns, and not just a text on each line."""
    if settings.options != TableOptions() or _is_named_as_table(file.name):
        return True
    rows = [_CELL_BREAK.split(line.strip()) for _, line in lines_of(file.head) if line.strip()]
    names = {*ROLES.names["word"], *map(name_key, trained.layout.header if trained.layout else ())}
    if rows and len(rows[0]) > 1 and not names.isdisjoint(map(name_key, rows[0])):
        return True
    known, at = {"?", *classes}, trained.layout.columns.get("label") if trained.layout else 0
    marks = ({*row, *row[-1].split()[-1:]} if at else {row[0], *row[0].split()[:1]} for row in rows)
    return settings.labelled is not False and 2 * sum(map(known.isdisjoint, marks)) < len(rows)


def _is_named_as_table(name: str) -> bool:
    return formats.plain_name(name.lower()).endswith((".csv", ".tsv"))


def _schema(format: str, settings: FileSettings, trained: Schema | None) -> Schema:
    return Schema(format=format, ngrams=settings.ngrams, fields=settings.fields(trained))


def _document(fields: tuple[str, ...], record: Record) -> LabelledText:
    text = documents.text_of(fields[0], record)
    return LabelledText(_label(fields[1], record) if fields[1:] else "?", text, record.line)


def _label(field: str, record: Record) -> Any:
    label = record.get(field)
    label = label[0] if isinstance(label, list) and len(label) == 1 else label  # As doccano has it.
    if (isinstance(label, str) and label) or (isinstance(label, int | float) and isfinite(label)):
        return label
    raise record.fault(
        f"this document has {label!r:.40} under {field!r}; give it one label, a string or a "
        f"number, or name the labels' field with `label=` (it has {list(record.value)!r:.200})"
    )


def _fasttext(
    lines: Iterable[tuple[int, str]], name: str, settings: FileSettings
) -> list[LabelledText]:
    texts = []
    for number, line in lines:
        if (
            len(labels := {*_FASTTEXT_LABEL.findall(line)}) != 1
            and settings.labelled
            and line.strip()
        ):
            problem = f"{len(labels)} labels in fastText's format; give each text exactly one"
            raise at_line(name, number, problem)
        if line.strip():
            texts.append(
                LabelledText(min(labels, default="?"), _FASTTEXT_LABEL.sub("", line), number)
            )
    return texts


def _whole_files(
    paths: list[str], labels: Mapping[str, str], encoding: str
) -> Iterator[list[LabelledText]]:
    run, size = list[LabelledText](), 0
    for path in paths:
        text = b"".join(block.data for block in read_blocks(path, encoding)).decode()
        run.append(LabelledText(labels.get(os.path.abspath(path), "?"), text, 1))
        if len(run) == FILES_PER_BATCH or (size := size + len(text)) > 1 << 20:
            yield run
            run, size = [], 0
    yield run
