"""Files with a label and its features on each row.

C parses every line. A table's rows are first written again as plain lines.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.cells import Quoting
from trfkit._io.features import Rows
from trfkit._io.folders import name_of_all
from trfkit._io.layout import Line, Roles, TableOptions
from trfkit._io.tables import Table
from trfkit._io.text import Block, Source, TextFile, count_lines, lines_of, split_tokens
from trfkit._maxent.examples import MIN_TO_JUDGE, Schema
from trfkit._maxent.texts import NgramHasher
from trfkit._native.core import Lexicon
from trfkit._native.maxent import BadField, ExampleReader

ROLES = Roles(
    {
        "label": (
            *("label", "labels", "class", "category", "target", "sentiment", "polarity", "intent"),
            *("topic", "y"),
        ),
        "word": (
            *("text", "features", "sentence", "review", "message", "question", "tweet"),
            *("utterance", "content"),
        ),
        "id": ("id", "idx", "uid", "index"),
    },
    {"label": 0, "word": None, "id": None},  # Without a column of text, all others hold features.
    free_text=True,
)
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
# A number, alone, or after NAME: or, if it has a fraction, NAME=. But 10:30 is a time.
_VALUED = re.compile(rf"(?:(\D.*)?:|([^=]+)=(?=-?\d+\.\d))?({_NUMBER}|-?\d+,\d+)")
_SAMPLE_ROWS = 500


class FileSettings(NamedTuple):
    format: str | None
    encoding: str
    options: TableOptions
    labelled: bool | None  # None if any labels are passed over.
    ngrams: NgramHasher  # For raw texts.
    wants_texts: bool  # Even plain lines and tables are raw texts.
    field: str | None
    skip_bad: bool

    @property
    def has_no_columns(self) -> bool:
        return self.options in (TableOptions(), TableOptions(label=0))

    def fields(self, trained: Schema | None) -> tuple[str, str]:
        """The keys of a document's text and of its label."""
        text, label = trained.fields if trained else Schema.fields
        given = self.options.label
        return self.field or text, given if isinstance(given, str) else label


class LabelledText(NamedTuple):
    label: Any
    text: str
    line: int


class LabelledRows(NamedTuple):
    """Some of a file's examples."""

    rows: Rows
    labels: list[Any]  # Those that occur,
    gold: np.ndarray  # and each example's place among them.
    source: str
    lines: np.ndarray


class _Lines(NamedTuple):
    """Plain lines for C. If they are `tabbed`, a label may hold spaces and runs to the tab."""

    block: Block
    labelled: bool
    tabbed: bool


class ExampleFile:
    """A file's examples. `trained` says how the training file, or the first of several, was read.

    With several named columns of features, each feature starts with its column's name and a colon.
    """

    def __init__(self, file: TextFile, format: str, settings: FileSettings, trained: Schema | None):
        self._file, self.name, self.settings = file, file.name, settings
        self._labelled = settings.labelled is not False
        self._is_raw = bool(trained.ngrams if trained else settings.wants_texts)
        known = "text" if self._is_raw else trained and trained.format
        self.format = settings.format or known or format
        self.table: Table | None = None
        self.names: tuple[str, ...] = ()
        if self.format != "svmlight":
            self._find_columns(trained)
        elif not settings.has_no_columns:
            raise ParameterError("svmlight has a fixed layout; leave out the options for columns")
        self._lines: Iterator[_Lines] = (x for x in self._plain_lines() if x.block.data.strip())
        self.first_labels, self.first_rows = self._peek()
        self.is_empty = not self.first_rows
        if self.format == "text" and not (settings.format or known):
            self.format = self._format_of_numbers(trained)

    @property
    def schema(self) -> Schema:
        """How it is read, with no attributes yet."""
        layout = self.table.remembered() if self.table else None
        ngrams = self.settings.ngrams if self._is_raw else None
        return Schema(names=self.names, layout=layout, format=self.format, ngrams=ngrams)

    def describe(self) -> str:
        return f"{self.format} in {self.table.describe()}" if self.table else self.format

    def batches(self, schema: Schema, *, grow: bool) -> Iterator[LabelledRows]:
        """The examples as they arrive. Unless `grow`, attributes not in `schema` are left out."""
        if self._is_raw:
            yield from (hashed(self._texts(plain), schema, self.name) for plain in self._lines)
            return
        reader = ExampleReader(self.format, self._lexicon(schema), grow=grow)
        for plain in self._lines:
            labels, gold, rows, lines = self._parsed(reader, plain)
            lines = lines + plain.block.first_line
            for at, label in enumerate(labels if self.table is None else ()):
                if ":" in label or "," in label:
                    problem = f"expected one label first, not {label!r:.40}"
                    raise at_line(self.name, lines[gold == at][0], problem)
                # In svmlight's format, +1, 1 and 1.0 are one label.
                labels[at] = spelt(float(label)) if re.fullmatch(_NUMBER, label) else label
            if len(lines):
                yield LabelledRows(Rows(*rows), labels, gold, self.name, lines)

    def check_for_prediction(self, classes: Collection[str], schema: Schema) -> None:
        """Refuse a later file whose first rows do not suit the model, unless an option says so."""
        lexicon = self._lexicon(schema)
        features = [x for x in self.first_labels if x not in classes and lexicon.find(x) >= 0]
        if self.settings.options.label is None and 2 * len(features) > len(self.first_labels):
            raise InputError(
                f"{self.name}: what is read as the label, such as {features[0]!r:.40}, is mostly "
                "one of the model's features; give `label=False` if there is none, or its column, "
                "as in `label=0`"
            )
        is_judged = self.format == "text" and not self.settings.format and len(lexicon)
        is_known = (lexicon.find(token) >= 0 for row in self.first_rows for token in row)
        if is_judged and len(self.first_rows) >= MIN_TO_JUDGE and not any(is_known):
            raise InputError(
                f"{self.name} starts with no feature that the model knows; give it the columns "
                "and the spelling that training had, or `file_format='text'` to go on"
            )

    def _lexicon(self, schema: Schema) -> Lexicon:
        return schema.named_lexicon if self.names else schema.lexicon

    def _texts(self, plain: _Lines) -> list[LabelledText]:
        texts = []
        for number, line in (each for each in lines_of(plain.block) if each[1].strip()):
            label, *text = line.split("\t" if plain.tabbed and "\t" in line else None, 1)
            if not label.strip() and plain.labelled:
                raise at_line(self.name, number, self._fault(""))
            own = (label.strip(), "".join(text)) if plain.labelled else ("?", line)
            texts.append(LabelledText(*own, number))
        return texts

    def _find_columns(self, trained: Schema | None) -> None:
        options, labelled = self.settings.options, self._labelled
        layout = trained.layout if trained else None
        self.table = table = Table.of(self._file, ROLES, options, layout, labelled=labelled)
        if labelled and table.layout.width and "label" not in table.columns:
            raise InputError(f"{self.name} has no column of labels; add one, or give `label=False`")
        if self._is_raw:
            return
        if table.layout.names and trained and (trained.names or trained.format):
            self.names = trained.names
        elif table.layout.names and "word" not in table.columns and len(table.others) > 1:
            self.names = tuple(table.layout.names[at] for at in table.others)

    def _peek(self) -> tuple[list[str], list[list[str]]]:
        """The labels and the tokens of the first rows, which `batches` still gives."""
        if (first := next(self._lines, None)) is None:
            return [], []
        self._lines = chain([first], self._lines)
        reader = ExampleReader("text", tokens := Lexicon(), grow=True)
        labels, gold, (offsets, entries, _), _ = self._parsed(reader, first)
        rows = np.split(entries, offsets[1 : _SAMPLE_ROWS + 1])[:-1]
        first_labels = [labels[at] for at in gold[:_SAMPLE_ROWS] if self._labelled]
        return first_labels, [[tokens[entry] for entry in row.tolist()] for row in rows]

    def _format_of_numbers(self, trained: Schema | None) -> str:
        """Under a header, columns of numbers hold values. Elsewhere numbers are in doubt."""
        tokens, numbers = [*chain(*self.first_rows)], defaultdict(set)
        for match in (matches := [*filter(None, map(_VALUED.fullmatch, tokens))]):
            numbers[match[1] or match[2] or ""].add(match[3])
        if trained:  # On Python's objects, which showed what has a value.
            find = trained.named_lexicon.find
            is_valued = (find(x[1] or "0") >= 0 > find(x[0]) for x in matches if not x[2])
            return "values" if any(is_valued) else "text"
        varied = [name for name, own in numbers.items() if len(own) > 2 or "." in "".join(own)]
        named = [match[0] for match in matches if (match[1] or match[2]) in varied]
        bare = [match[0] for match in matches if "." in match[0] == match[3]]
        if varied and self.table and self.table.layout.names and "word" not in self.table.columns:
            column = (token.partition(":")[0] if self.names else "" for token in tokens)
            if sum(map(numbers.__contains__, column)) == len(matches):
                return "values"
        if 2 * len(named) > len(self.first_rows) or 2 * len(bare) > len(tokens):
            raise InputError(
                f"{self.name}: features such as {(named or bare)[0]!r:.40} may be names or values; "
                "give `file_format='text'`, or `file_format='values'` with each as NAME:NUMBER"
            )
        return "text"

    def _parsed(self, reader: ExampleReader, lines: _Lines) -> Any:
        try:
            return reader.read(lines.block.data, lines.labelled, lines.tabbed)
        except BadField as error:
            line, text = error.args
            raise at_line(self.name, lines.block.first_line + line, self._fault(text)) from None

    def _plain_lines(self) -> Iterator[_Lines]:
        table, labelled = self.table, self._labelled
        if table is None:
            yield from (_Lines(block, labelled, False) for block in self._file.blocks)
            return
        layout = table.layout
        is_usual = table.columns == ({"label": 0} if labelled else {}) and layout.separator in " \t"
        is_usual &= not (layout.names or layout.has_comments or layout.markup)
        for data, first in self._file.blocks:
            if is_usual and (layout.splitter.quoting is Quoting.NONE or b'"' not in data):
                if (title := layout.first_line - first) > 0:
                    data, first = data.split(b"\n", title)[-1], first + title
                yield _Lines(Block(data, first), labelled, layout.separator == "\t")
            else:
                yield _Lines(self._rewritten(Block(data, first), table), True, True)

    def _rewritten(self, block: Block, table: Table) -> Block:
        """Each row as its label, a tab and its features, on the line where the row starts."""
        layout, columns, lines = table.layout, table.columns, list[str]()
        named = list(zip(table.named(self.names), self.names, strict=True))
        needed = max((at + 1 if at >= 0 else -at for at in columns.values()), default=0)
        for number, cells in self._rows(block, table):
            while len(cells) > layout.width and not cells[-1]:
                cells.pop()
            if len(cells) < needed:
                problem = f"{len(cells)} column(s), where {needed} are needed; add the others"
                raise at_line(self.name, number, problem)
            if not (label := cells[columns["label"]] if self._labelled else "?"):
                raise at_line(self.name, number, self._fault(label))
            if named:
                cells = [f"{name}:{x}" for at, name in named for x in split_tokens(cells[at])]
            elif "word" in columns:
                cells = [cells[columns["word"]]]
            else:
                for at in (*columns.values(), *(layout.unused if layout.names else ())):
                    cells[at] = ""
            lines += ["\n"] * (number - block.first_line - len(lines))
            lines.append(label.replace("\t", " ") + "\t" + " ".join(cells) + "\n")
        return Block("".join(lines).encode(), block.first_line)

    def _rows(self, block: Block, table: Table) -> Iterator[tuple[int, list[str]]]:
        """The block's rows, and the next block's too if a quoted cell goes on into that."""
        last = 0

        def lines() -> Iterator[Line]:
            nonlocal last
            for more in chain([block], self._file.blocks):
                last = more.first_line + count_lines(more.data) - 1
                yield from lines_of(more)

        # To see whether a quote closes, the layout reads ahead of the row that it gives.
        for number, cells in table.layout.rows(lines()):
            if cells:
                yield number, cells
            if number == last:
                return

    def _fault(self, text: str) -> str:
        if not text:
            return "the label is empty; fill it in, with ? if it is to be predicted"
        if self.format == "svmlight":
            return (
                f"expected INDEX:VALUE with a finite value, such as 7:0.5, not {text!r:.40}; for "
                "named features give `file_format='text'` or `file_format='values'`"
            )
        return f"{text!r:.40} has no finite value; write it as in 1234.5, or leave it out"


def sources_of(
    X: Any, general: bool, *, labelled: bool | None = None, y: Any = None
) -> list[Source]:
    """The files and folders that X names. In a list, strings are not names of files."""
    is_list = isinstance(X, list | tuple) and all(isinstance(each, os.PathLike) for each in X)
    sources = list(X) if is_list else [X] if isinstance(X, str | os.PathLike) else []
    if sources and general:
        raise InputError("a general-form model takes lists of outcomes in Python, not a file")
    if sources and (y is not None or labelled is False):
        problem = "must hold its own labels; leave out y and `label=False`"
        raise InputError(f"{name_of_all(sources)} {problem}")
    return sources


def hashed(texts: list[LabelledText], schema: Schema, source: str) -> LabelledRows:
    assert schema.ngrams is not None
    places: dict[Any, int] = {}
    gold = np.array([places.setdefault(each.label, len(places)) for each in texts], np.int32)
    rows = schema.ngrams.rows([each.text for each in texts])
    return LabelledRows(rows, list(places), gold, source, np.array([each.line for each in texts]))


def spelt(label: object) -> str:
    """A label as a file has it."""
    return repr(label + 0).removesuffix(".0") if isinstance(label, float) else str(label)
