"""Files to train on, tag or score, read a block at a time."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from trfkit import _checks
from trfkit._errors import InputError, ParameterError, at_line
from trfkit._io import columns
from trfkit._io.columns import CONLLU, CONLLU_FIELDS, Dialect, Table
from trfkit._io.text import Block, Source, name_of, read_blocks
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.batch import AttributeSpec, Input, Job, Schema, Spec, TokenBatch
from trfkit._tagging.inputs.characters import Characters
from trfkit._tagging.inputs.labels import MISSING, LabelCoder
from trfkit._tagging.inputs.sequences import Sequences

FORMATS = ("columns", "conllu", "crfsuite")
MAX_COLUMNS = 10_000

_FORM = CONLLU_FIELDS.index("FORM")
_CONLLU_WORD = re.compile(rb"^1(\t[^\t\n]+){9}$", re.MULTILINE)
_NEVER_EMPTY = ("UPOS", "XPOS", "DEPREL")  # Elsewhere, _ is a value like any other.


@dataclass(frozen=True)
class TaggedFile:
    """A file that stands in for X and y. It is streamed, and never becomes Python objects.

    format: "columns", "conllu" or "crfsuite". By default the name or the model decides.
    label: the label's column, from 0, or its CoNLL-U field. By default the last column, or UPOS,
        or what the model was trained on.
    missing: the mark of an unknown label. With it, `A|B` is a label known to be A or B.
    """

    path: Source
    _: KW_ONLY
    format: str | None = None
    label: int | str | None = None
    missing: str | None = None
    encoding: str = "utf-8"

    def read(self) -> tuple[list[list[Any]], list[list[Any]]]:
        """X and y as lists. A token is a word, or a tuple if there are several columns."""
        return _Reader(self).read()


def open_input(X: Any, y: Any = None, labels_name: str = "y") -> Input:
    if hasattr(X, "jobs") and hasattr(X, "own_attributes"):
        return X
    if not isinstance(X, TaggedFile | os.PathLike):
        return Sequences(X, y, labels_name)
    if y is not None:
        raise ParameterError(f"{labels_name} cannot go with a file, which holds its own labels")
    return _Reader(X if isinstance(X, TaggedFile) else TaggedFile(X))


@dataclass(frozen=True)
class _Plan:
    """Which of a file's columns are which."""

    dialect: Dialect
    inputs: list[int]
    label: int | None


class _Reader:
    def __init__(self, file: TaggedFile) -> None:
        self._file, self.name = file, name_of(file.path)
        self._format = "conllu" if columns.is_conllu(file.path) else None
        if file.format is not None:
            self._format = _checks.choice("format", file.format, FORMATS)
        self._blocks = columns.read_sequence_blocks(file.path, file.encoding)

    def __getstate__(self) -> dict[str, Any]:
        """A job takes the reader to a worker, but leaves the open file behind."""
        return vars(self) | {"_blocks": None}

    def own_attributes(self) -> Lexicon | None:
        return Lexicon() if self._format == "crfsuite" else None

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        if self._format == "crfsuite":
            raise ParameterError("CRFsuite's format holds its own features; give no template")
        return Schema(1, 1) if characters else self._schema(words_only)

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if isinstance(spec, AttributeSpec) != (self._format == "crfsuite") and self._format:
            kind = "templates" if self._format == "crfsuite" else "named features"
            raise InputError(f"{self.name} is in the {self._format} format; the model uses {kind}")
        if isinstance(spec, AttributeSpec):
            return (partial(self._named, block, coder, grow) for block in self._blocks)
        if spec.characters:
            texts = self._characters(keep_breaks=coder is not None)
            return (partial(_character_batch, text, coder) for text in texts)
        plan = self._plan(spec.schema, spec.needed, labelled=coder is not None)
        return (partial(self._columns, block, plan, coder) for block in self._blocks)

    def read(self) -> tuple[list[list[Any]], list[list[Any]]]:
        if self._format == "crfsuite":
            raise ParameterError("read takes columns and CoNLL-U; give this file to fit as it is")
        schema, X, y = self._schema(form_only=True), [], []
        plan = self._plan(schema, schema.columns, labelled=True)
        for block in self._blocks:
            table = plan.dialect.parse(block, self._file.path)
            fields = [table.column(column) for column in plan.inputs]
            tokens = fields[0] if len(fields) == 1 else list(zip(*fields, strict=True))
            labels = [self._meaning(name, plan.label) for name in table.column(plan.label or 0)]
            X += [tokens[a:b] for a, b in itertools.pairwise(table.starts.tolist())]
            y += [labels[a:b] for a, b in itertools.pairwise(table.starts.tolist())]
        return X, y

    def _dialect(self, spaced_tokens: bool = False) -> Dialect | None:
        if self._format == "conllu":
            return CONLLU
        read, dialect = [], None
        for block in self._blocks:
            read.append(block)
            if dialect := columns.detect_dialect(block.data, spaced_tokens=spaced_tokens):
                break
        self._blocks = itertools.chain(read, self._blocks)
        if dialect and dialect.columns > MAX_COLUMNS:
            raise InputError(f"{self.name} has over {MAX_COLUMNS:,} columns; put a token on a line")
        return dialect

    def _schema(self, form_only: bool) -> Schema:
        if self._format == "conllu":
            label = self._conllu_label(None)
            shape = (1, 1) if form_only else (len(CONLLU_FIELDS) - 2, label - _FORM)
            return Schema(*shape, CONLLU_FIELDS[label], True)
        if (dialect := self._dialect()) is None:
            raise InputError(f"{self.name} has no tokens; give a token and its label on each line")
        if dialect.columns < 2:
            raise InputError(f"{self.name} has one column; give a token and its label on each line")
        label = self._label_column(dialect.columns, dialect.columns - 1)
        return Schema(dialect.columns - 1, label, None, dialect.name == "tabs")

    def _plan(self, schema: Schema, needed: int, *, labelled: bool) -> _Plan:
        if self._format is None and schema.field is not None:
            # Standard input has no name to show that it is CoNLL-U, as the training file was.
            head = list(itertools.islice(self._blocks, 1))
            self._blocks = itertools.chain(head, self._blocks)
            if head and _CONLLU_WORD.search(head[0].data):
                self._format = "conllu"
        if self._format == "conllu":
            if needed > 1 and schema.field is None:
                raise InputError(f"{self.name} is CoNLL-U; the model reads {needed} plain columns")
            field = self._conllu_label(schema.field)
            others = [column for column in range(_FORM, CONLLU.columns) if column != field]
            return _Plan(CONLLU, others[:needed], field)
        full = schema.columns + 1
        dialect = self._dialect(schema.spaced_tokens and full == 2) or Dialect("spaces", full)
        label = None
        if dialect.columns == full or self._file.label is not None:
            label = self._label_column(dialect.columns, schema.label)
        inputs = [column for column in range(dialect.columns) if column != label]
        if not needed <= len(inputs) <= schema.columns or (labelled and label is None):
            block = next(self._blocks)
            line = block.first_line + block.data[: -len(block.data.lstrip()) or None].count(b"\n")
            problem = (
                f"{dialect.columns} column{'s' * (dialect.columns != 1)}, where the model was "
                f"trained on {schema.columns} and a label; give the columns of the training file"
            )
            raise at_line(self.name, line, problem)
        return _Plan(dialect, inputs[:needed], label)

    def _label_column(self, count: int, default: int) -> int:
        if self._file.label is None:
            return default
        return _checks.integer("label", self._file.label, -count, count - 1) % count

    def _conllu_label(self, default: str | None) -> int:
        label = (default or "UPOS") if self._file.label is None else self._file.label
        if isinstance(label, int):
            return _checks.integer("label", label, _FORM + 1, CONLLU.columns - 1)
        return CONLLU_FIELDS.index(_checks.choice("label", label.upper(), CONLLU_FIELDS[2:]))

    def _columns(self, block: Block, plan: _Plan, coder: LabelCoder | None, _: Spec) -> TokenBatch:
        table = plan.dialect.parse(block, self._file.path)
        gold = None if coder is None else self._gold(table, plan.label or 0, coder, str)
        filled = plan.label if plan.dialect is CONLLU else None
        return TokenBatch(table.select(plan.inputs), table.starts, gold, None, table, filled)

    def _named(
        self, block: Block, coder: LabelCoder | None, grow: bool, spec: AttributeSpec
    ) -> TokenBatch:
        table, rows, weights = columns.parse_crfsuite(
            block, self._file.path, spec.lexicon, grow=grow
        )
        gold = None if coder is None else self._gold(table, 0, coder, columns.unescape_crfsuite)
        return TokenBatch(rows, table.starts, gold, weights, table)

    def _characters(self, *, keep_breaks: bool) -> Iterator[Characters]:
        if self._format != "conllu":
            yield from itertools.starmap(
                Characters.of, read_blocks(self._file.path, self._file.encoding)
            )
            return
        for block in self._blocks:
            table = CONLLU.parse(block, self._file.path)
            words, between = table.column(_FORM), " " if keep_breaks else ""
            bounds = itertools.pairwise(table.starts.tolist())
            yield Characters.of_lines(between.join(words[a:b]) for a, b in bounds)

    def _gold(
        self, table: Table, column: int, coder: LabelCoder, unescape: Callable[[str], str]
    ) -> np.ndarray:
        names = Lexicon()
        numbers = table.numbers(column, names)
        # Numbers rise by first sight, so their running maximum finds where each is first.
        firsts = np.searchsorted(np.maximum.accumulate(numbers), np.arange(len(names)))
        known = {str(label): label for label in coder.labels}
        codes = np.full(len(names), MISSING, np.int32)
        for number, line in enumerate(table.lines[firsts].tolist()):
            meaning = self._meaning(unescape(names[number]), column)
            label = known.get(meaning, meaning) if isinstance(meaning, str) else meaning
            codes[number] = coder.code(label, f"{self.name}, line {line}")
        return codes[numbers]

    def _meaning(self, name: str, column: int | None) -> str | set[str] | None:
        if self._format == "conllu" and name == "_" and CONLLU_FIELDS[column or 0] in _NEVER_EMPTY:
            return None
        if self._file.missing is None:
            return name
        members = name.split("|")
        if name == self._file.missing:
            return None
        return set(members) if len(members) > 1 and all(members) else name


def _character_batch(characters: Characters, coder: LabelCoder | None, _: Spec) -> TokenBatch:
    return TokenBatch.of_characters(characters, coder)
