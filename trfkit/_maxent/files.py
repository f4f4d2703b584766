"""Files with a label and its features on each row.

C parses every line. A table's rows are first written again as plain lines.
"""

import re
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.cells import Quoting
from trfkit._io.features import Rows
from trfkit._io.layout import Line, Roles, TableOptions
from trfkit._io.tables import Table
from trfkit._io.text import Block, TextFile, count_lines, lines_of, split_tokens
from trfkit._maxent.schema import ExampleBatch, LabelledText, ReadOptions, hashed, spelt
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
# Longer than a word of Japanese or Chinese; or of Thai, Lao, Tibetan, Burmese or Khmer.
_UNSPACED = re.compile(r"[\u3040-\u9fff]{6,}|[\u0e00-\u109f\u1780-\u17ff]{20,}")
_SAMPLE_ROWS = 500
SVMLIGHT_TABLES = TableOptions(), TableOptions(label=0)  # The options that its layout suits.


class _Lines(NamedTuple):
    """Plain lines for C. If they are `tabbed`, a label may hold spaces and runs to the tab."""

    block: Block
    labelled: bool
    tabbed: bool


class ExampleFile:
    """A file of lines or a table. Its first rows show what the options and the schema leave open.

    With several named columns of features, each feature starts with its column's name and a colon.
    """

    def __init__(self, file: TextFile, format: str, options: ReadOptions) -> None:
        self._file, self.name, self.options = file, file.name, options
        schema = options.schema
        known = options.format or ("text" if schema.ngrams else schema.format)
        self.format = known or format
        self.table = self._find_table()
        self.names = self._feature_columns()
        self.lexicon = schema.named_lexicon if self.names else schema.lexicon
        # With no cycle of references, a refused file is closed at once, and Windows unlocks it.
        lines = ExampleFile._plain_lines(weakref.proxy(self))
        self._lines: Iterator[_Lines] = (x for x in lines if x.block.data.strip())
        self.first_labels, self.first_rows = self._peek()
        if self.format == "text" and not known:
            self.format = self._format_of_numbers()
        if not options.is_settled:
            schema = options.text_schema if not known and self._is_unspaced() else schema
            layout = self.table.remembered() if self.table else None
            schema = replace(schema, names=self.names, layout=layout, format=self.format)
        self.schema = schema

    def batches(self) -> Iterator[ExampleBatch]:
        """The examples as they arrive. Only training adds to the lexicon."""
        reader = ExampleReader(self.format, self.lexicon, grow=self.options.job == "train")
        for plain in self._lines:
            if self.schema.ngrams:
                if texts := self._texts(plain):
                    yield hashed(self.schema, self.name, texts)._replace(file=self)
                continue
            labels, gold, rows, lines = self._parsed(reader, plain)
            lines = lines + plain.block.first_line
            for at, label in enumerate(labels if self.format == "svmlight" else ()):
                if ":" in label or "," in label:
                    problem = f"expected one label first, not {label!r:.40}"
                    raise at_line(self.name, lines[gold == at][0], problem)
                # +1, 1 and 1.0 are one label.
                labels[at] = spelt(float(label)) if re.fullmatch(_NUMBER, label) else label
            if len(lines):
                yield ExampleBatch(
                    self.schema, Rows(*rows), labels, gold, self.name, lines, file=self
                )

    def _find_table(self) -> Table | None:
        options, labelled = self.options, self.options.has_labels
        if self.format == "svmlight":
            if options.table not in SVMLIGHT_TABLES:
                raise ParameterError("svmlight has a fixed layout; leave out options for columns")
            return None
        table = Table.of(self._file, ROLES, options.table, options.schema.layout, labelled=labelled)
        if labelled and table.layout.width and "label" not in table.columns:
            raise InputError(f"{self.name} has no column of labels; add one, or give `label=False`")
        return table

    def _feature_columns(self) -> tuple[str, ...]:
        """The names of the columns, if those are to be put before their features."""
        table, schema = self.table, self.options.schema
        if not (table and table.layout.names) or schema.ngrams:
            return ()
        if schema.names or schema.format:
            return schema.names
        are_several = "word" not in table.columns and len(table.others) > 1
        return tuple(table.layout.names[at] for at in table.others if are_several)

    def _texts(self, plain: _Lines) -> list[LabelledText]:
        texts = []
        for number, line in (each for each in lines_of(plain.block) if each[1].strip()):
            line = line if plain.labelled else f"?\t{line}"
            label, *text = line.split("\t" if plain.tabbed and "\t" in line else None, 1)
            if not label.strip():
                raise at_line(self.name, number, self._fault(""))
            texts.append((label.strip(), "".join(text), number))
        return texts

    def _is_unspaced(self) -> bool:
        """Whether the features are mostly whole sentences, in a script that has no spaces."""
        text = " ".join(chain(*self.first_rows))
        return not self.names and 2 * len("".join(_UNSPACED.findall(text))) > len(text)

    def _peek(self) -> tuple[list[str], list[list[str]]]:
        """The labels and the tokens of the first rows, which `batches` still gives."""
        if (first := next(self._lines, None)) is None:
            return [], []
        self._lines = chain([first], self._lines)
        reader = ExampleReader("text", tokens := Lexicon(), grow=True)
        labels, gold, (offsets, entries, _), _ = self._parsed(reader, first)
        rows = np.split(entries, offsets[1 : _SAMPLE_ROWS + 1])[:-1]
        first_labels = [labels[at] for at in gold[:_SAMPLE_ROWS] if self.options.has_labels]
        return first_labels, [[tokens[entry] for entry in row.tolist()] for row in rows]

    def _format_of_numbers(self) -> str:
        """Under a header, columns of numbers hold values. Elsewhere numbers are in doubt."""
        tokens, numbers = [*chain(*self.first_rows)], defaultdict(set)
        for match in (matches := [*filter(None, map(_VALUED.fullmatch, tokens))]):
            numbers[match[1] or match[2] or ""].add(match[3])
        if self.options.is_settled:  # On Python's objects, which showed what has a value.
            find = self.options.schema.named_lexicon.find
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
        table, labelled = self.table, self.options.has_labels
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
            if not (label := cells[columns["label"]] if self.options.has_labels else "?"):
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
