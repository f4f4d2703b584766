"""Files with one example a row: a label and its features."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, at_line
from trfkit._io.cells import Quoting
from trfkit._io.features import RowReader, Rows
from trfkit._io.layout import Layout, Line, Roles, TableOptions, lines_of
from trfkit._io.tables import Table, TrainingLayout
from trfkit._io.text import Block, Source, TextFile, count_lines, name_of
from trfkit._native.core import Lexicon
from trfkit._native.maxent import FORMATS, ExampleReader

_NUMBER = rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
NUMBER = re.compile(_NUMBER)
INDEXED_VALUE = re.compile(rb"(\d+):(%b)" % _NUMBER)
_SPOILT_NUMBER = re.compile(rb"[-+]?(nan|inf|infinity|[\d.]+(,[\d.]+)+)", re.IGNORECASE)
_LARGEST_VALUE = 3e38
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
    # Without a column of text, all the others hold features.
    {"label": 0, "word": None, "id": None},
    free_text=True,
)


class ExampleBatch(NamedTuple):
    labels: list[str]
    features: list[Any]
    lines: list[int]


class EncodedBatch(NamedTuple):
    labels: list[str]
    rows: Rows
    lines: np.ndarray


class ExampleFile:
    """The examples, in batches as they arrive. Blank lines are none.

    With several named columns of features, each feature starts with its column's name and a colon.
    `names` are those columns; None, in training, takes them from the header.
    """

    def __init__(
        self,
        source: Source,
        file_format: str,
        encoding: str,
        options: TableOptions,
        trained: TrainingLayout | None = None,
        names: Sequence[str] | None = None,
        *,
        labelled: bool = True,
    ) -> None:
        self.name, self.labelled = name_of(source), labelled
        self.format = checks.choice("file_format", file_format, FORMATS)
        self._file = TextFile(source, encoding)
        self.table: Table | None = None
        self.names: Sequence[str] = ()
        self.first: ExampleBatch | None = None  # Once it has come, for judging what the file is.
        if file_format == "svmlight":
            return
        self.table = table = Table.of(self._file, ROLES, options, trained, labelled=labelled)
        if labelled and table.layout.width and "label" not in table.columns:
            raise InputError(f"{self.name} has no column of labels; add one, or give `label=False`")
        if table.layout.names and names is not None:
            self.names = names
        elif table.layout.names and "word" not in table.columns and len(table.others) > 1:
            self.names = [table.layout.names[at] for at in table.others]

    def encoded(self, lexicon: Lexicon, *, grow: bool) -> Iterator[EncodedBatch]:
        """Batches that are not empty. C reads plain lines, and Python tables and faults."""
        tabbed = self.table is not None and self.table.layout.separator == "\t"
        quick = ExampleReader(
            self.format, lexicon, labelled=self.labelled, tabbed=tabbed, grow=grow
        )
        for block in self._file.blocks:
            found = self._read_quickly(block, quick) if self._is_plain(block) else None
            if found is None or self.first is None:
                if not (batch := self._batch(block)).lines:
                    continue
                self.first = self.first or batch
            if found is None:
                reader = RowReader(lexicon, grow=grow)
                reader.add(batch.features, self.name)
                found = EncodedBatch(batch.labels, reader.take(), np.array(batch.lines))
            if len(found.lines):
                yield found

    def _is_plain(self, block: Block) -> bool:
        """Whether this is the usual file: the label first, white space, and no quotes."""
        if (table := self.table) is None:
            return True
        layout = table.layout
        return (
            table.columns == ({"label": 0} if self.labelled else {})
            and layout.separator in " \t"
            and not (layout.names or layout.has_comments or layout.markup)
            and (layout.splitter.quoting is Quoting.NONE or b'"' not in block.data)
        )

    def _read_quickly(self, block: Block, reader: ExampleReader) -> EncodedBatch | None:
        data, first = block
        if self.table and (skipped := self.table.layout.first_line - first) > 0:
            data, first = data.split(b"\n", skipped)[-1], first + skipped
        if (found := reader.read(data)) is None:
            return None
        labels, gold, rows, lines = found
        try:
            labels = labels if self.table else list(map(_svmlight_label, labels))
        except ValueError:
            return None
        return EncodedBatch(np.array(labels, object)[gold].tolist(), Rows(*rows), lines + first)

    def _batch(self, block: Block) -> ExampleBatch:
        if self.table is None:
            return self._parsed(self._svmlight(block))
        split = self._split_plainly if self._is_plain(block) else self._split
        batch = split(block, self.table)
        return self._parsed(batch) if self.format == "values" else batch

    def _split_plainly(self, block: Block, table: Table) -> ExampleBatch:
        lines = block.data.split(b"\n")
        first = max(block.first_line, table.layout.first_line)
        rows = list(map(bytes.split, lines := lines[first - block.first_line :]))
        numbers = list(compress(count(first), rows))
        if self.labelled and table.layout.separator == "\t":
            for number in numbers:
                label, tab, rest = lines[at := number - first].partition(b"\t")
                if tab and label != rows[at][0]:
                    rows[at] = [self._label(label.strip().decode(), number).encode(), *rest.split()]
        rows = list(filter(None, rows))
        return ExampleBatch([row.pop(0).decode() for row in rows if self.labelled], rows, numbers)

    def _split(self, block: Block, table: Table) -> ExampleBatch:
        batch, layout = ExampleBatch([], [], []), table.layout
        places = table.named(self.names)
        named = [(at, f"{name}:".encode()) for at, name in zip(places, self.names, strict=True)]
        roles = [*table.columns.values()]
        needed = max((at + 1 if at >= 0 else -at for at in roles), default=0)
        for number, cells in self._rows(block, layout):
            if not cells:
                continue
            while len(cells) > layout.width and not cells[-1]:
                cells.pop()
            if len(cells) < needed:
                problem = f"{len(cells)} column(s), where {needed} are needed; add the others"
                raise at_line(self.name, number, problem)
            if self.labelled:
                batch.labels.append(self._label(cells[table.columns["label"]], number))
            if named:
                tokens = [
                    name + token for at, name in named for token in cells[at].encode().split()
                ]
            elif "word" in table.columns:
                tokens = cells[table.columns["word"]].encode().split()
            else:
                for at in (*roles, *(layout.unused if layout.names else ())):
                    cells[at] = ""
                tokens = " ".join(cells).encode().split()
            batch.features.append(tokens)
            batch.lines.append(number)
        return batch

    def _rows(self, block: Block, layout: Layout) -> Iterator[tuple[int, list[str]]]:
        """The block's rows, and the next block's too if a quoted cell goes on into that."""
        last = 0

        def lines() -> Iterator[Line]:
            nonlocal last
            for more in chain([block], self._file.blocks):
                last = more.first_line + count_lines(more.data) - 1
                yield from lines_of(more)

        # To see whether a quote closes, the layout reads ahead of the row that it gives.
        for row in layout.rows(lines()):
            yield row
            if row[0] == last:
                return

    def _label(self, cell: str, line: int) -> str:
        if not cell:
            problem = "the label is empty; fill it in, with ? if it is to be predicted"
            raise at_line(self.name, line, problem)
        return cell

    def _svmlight(self, block: Block) -> ExampleBatch:
        batch = ExampleBatch([], [], [])
        for number, line in enumerate(block.data.split(b"\n"), block.first_line):
            if fields := line.partition(b"#")[0].split():
                if self.labelled:
                    batch.labels.append(fields.pop(0).decode())
                batch.features.append(fields)
                batch.lines.append(number)
        return batch

    def _parsed(self, batch: ExampleBatch) -> ExampleBatch:
        """The same batch, with each row's tokens turned into values."""
        is_svmlight = self.format == "svmlight"
        parse = _svmlight_features if is_svmlight else _valued_features
        for row, number in enumerate(batch.lines):
            try:
                if is_svmlight and self.labelled:
                    batch.labels[row] = _svmlight_label(batch.labels[row])
                batch.features[row] = parse(batch.features[row])
            except ValueError as error:
                raise at_line(self.name, number, str(error)) from None
        return batch


def spelt(label: object) -> str:
    """A label as a file has it."""
    return repr(label + 0).removesuffix(".0") if isinstance(label, float) else str(label)


def _svmlight_label(field: str) -> str:
    if ":" in field or "," in field:
        raise ValueError(f"expected one label first, not {field!r:.40}")
    # +1, 1 and 1.0 are one label.
    return spelt(float(field)) if NUMBER.fullmatch(field.encode()) else field


def _svmlight_features(fields: list[bytes]) -> dict[bytes, float]:
    features: dict[bytes, float] = {}
    for field in fields:
        pair = INDEXED_VALUE.fullmatch(field)
        if pair and abs(value := float(pair[2])) <= _LARGEST_VALUE:
            name = pair[1].lstrip(b"0") or b"0"
            features[name] = features.get(name, 0.0) + value
        elif not field.startswith(b"qid:"):
            raise ValueError(
                f"expected INDEX:VALUE with a finite value, such as 7:0.5, not "
                f"{field.decode()!r:.40}; for named features use --format text or --format values"
            )
    return features


def _valued_features(fields: list[bytes]) -> dict[bytes, float]:
    """NAME:NUMBER has that value, a bare number is named by its place, and the rest count 1."""
    features: dict[bytes, float] = {}
    for place, field in enumerate(fields):
        name, _, number = field.rpartition(b":")
        value = float(number) if (is_number := NUMBER.fullmatch(number)) else 1.0
        if abs(value) > _LARGEST_VALUE or (not is_number and _SPOILT_NUMBER.fullmatch(number)):
            raise ValueError(
                f"{field.decode()!r:.40} has no finite value; write numbers as in 1234.5, and "
                "leave a missing one out"
            )
        name = (name or b"%d" % place) if is_number else field
        features[name] = features.get(name, 0.0) + value
    return features
