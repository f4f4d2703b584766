"""A file as batches of tokens: its format is recognised, and it is read a block at a time."""

import itertools
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io import columns
from trfkit._io.layout import TableOptions, lines_of
from trfkit._io.sniffing import find_layout
from trfkit._io.text import Block, name_of, read_blocks
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs import doubts, plans
from trfkit._tagging.inputs.annotations import STARTS_AS_JSON
from trfkit._tagging.inputs.batch import AttributeSpec, ColumnSpec, Job, Schema, Spec, TokenBatch
from trfkit._tagging.inputs.cells import candidates, code_column, label_codes
from trfkit._tagging.inputs.characters import Characters
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import Label, LabelCoder
from trfkit._tagging.inputs.plans import Plan
from trfkit._tagging.settings import HEAD_BYTES

FORMATS = ("columns", "conllu", "crfsuite", "jsonl", "raw")

_CONLLU_NAME = re.compile(r"\.conllup?(\.\w+)?$", re.IGNORECASE)
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_OPENS_JSON = re.compile(rb'\A\s*([{["]|\Z)|\n\{"')
_ENDED_SEQUENCE = re.compile(rb"\S[ \t]*\n[ \t]*\n")

_log = logging.getLogger("trfkit")


class FileInput:
    """Reads a `TaggedFile`. `known` are the labels of the model that will take it."""

    def __init__(self, file: Any, known: Collection[Label] = ()) -> None:
        self.name, self._missing, self._known = name_of(file.path), file.missing, {*map(str, known)}
        self.options = TableOptions(file.separator, file.header, file.word, file.label, file.id)
        self.format = "conllu" if _CONLLU_NAME.search(self.name) else None
        if file.format is not None:
            self.format = checks.choice("format", file.format, FORMATS)
        self._blocks = read_blocks(file.path, file.encoding)
        self._plan: Plan | None = None

    def documents(self) -> DocumentInput | None:
        """The file as raw text, if it is that and not tokens."""
        if self.format is None and self.options == TableOptions():
            first = self._first_block()
            is_named = _JSON_NAME.search(self.name) and _OPENS_JSON.search(first)
            self.format = "jsonl" if is_named or STARTS_AS_JSON.match(first) else None
        if self.format not in ("jsonl", "raw"):
            return None
        if self.options != TableOptions() or self._missing is not None:
            raise ParameterError(f"{self.name} is raw text; give no option that is for columns")
        read = DocumentInput.of_json if self.format == "jsonl" else DocumentInput.of_lines
        return read(self.name, self._blocks)

    def tokenizer(self) -> None:
        return None

    def describe(self, spec: Spec) -> str:
        if isinstance(spec, AttributeSpec):
            return "CRFsuite's text format"
        return "words, as characters" if spec.characters else self.plan_for(spec).describe()

    def plan_for(self, spec: ColumnSpec, *, labelled: bool = True) -> Plan:
        self._plan = self._plan or self.plan(spec.schema, spec.needed, labelled=labelled)
        return self._plan

    def own_attributes(self) -> Lexicon | None:
        return Lexicon() if self.format == "crfsuite" else None

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        if self.format == "crfsuite":
            raise ParameterError("CRFsuite's format holds its own features; give no template")
        if characters:
            return Schema(1, 1)
        self._plan = self.plan(None, words_only=words_only)
        return self._plan.schema(words_only)

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if isinstance(spec, AttributeSpec) != (self.format == "crfsuite") and self.format:
            kind = "templates" if self.format == "crfsuite" else "named features"
            raise InputError(f"{self.name} is in the {self.format} format; the model uses {kind}")
        if isinstance(spec, AttributeSpec):
            blocks = self.sequences(None)
            return (partial(_named_batch, self.name, b, self._missing, coder, grow) for b in blocks)
        if spec.characters:
            texts = self._characters(keep_breaks=coder is not None)
            return (partial(_character_batch, text, coder) for text in texts)
        plan = self.plan_for(spec, labelled=coder is not None)
        blocks = self.sequences(plan)
        if plan.dialect == ("tabs", 1) and self.options.separator is None:
            blocks = doubts.watching_for_sentences(blocks, self.name)
        return (partial(_column_batch, block, plan, coder) for block in blocks)

    @cached_property
    def head(self) -> Block:
        """The first lines. A program that waits for an answer need send only one sequence."""
        read, data = [], b""
        for block in self._blocks:
            read.append(block)
            data += block.data if data or block.data.strip() else b""
            if len(data) >= HEAD_BYTES or _ENDED_SEQUENCE.search(data):
                break
        self._blocks = itertools.chain(read, self._blocks)
        first_line = next((block.first_line for block in read if block.data.strip()), 1)
        end = data.find(b"\n", len(data) - len(data.lstrip()) + HEAD_BYTES)
        return Block(data[: end + 1 or None], first_line)

    def sequences(self, plan: Plan | None) -> Iterator[Block]:
        separator = plan.layout.separator if plan and plan.layout else ""
        return columns.whole_sequences(self._blocks, self.name, separator)

    def plan(
        self,
        trained: Schema | None,
        needed: int = 1,
        *,
        labelled: bool = True,
        words_only: bool = True,
    ) -> Plan:
        """For a file to train on, or one to give a model that was `trained` so."""
        # Ten bare columns stay columns for a template of one's own, which numbers them so.
        surely = trained.columns == 9 if trained else not words_only and self._has_bare_label()
        if self.is_conllu(surely):
            field = trained and trained.field
            plan = plans.conllu_plan(self.name, self.head.data, self.options.columns, field)
            if trained and needed > 1 and (not field or len(plan.inputs) != trained.columns):
                raise InputError(f"{self.name} is CoNLL-U; the model reads {needed} other columns")
            return replace(plan, missing=self._missing)
        if trained and trained.is_open:
            columns = max(self.column_plan(self.options, None, False).dialect.columns - 1, needed)
            trained = Schema(columns, columns)
        plan = self.column_plan(self.options, trained, labelled)
        if trained is None and not plan.parse(self.head).lines.size:
            raise InputError(f"{self.name} has no tokens; give a token and its label on each line")
        if trained and trained.columns == 1 and not labelled:
            plan = self._plan_for_words(plan, trained)
        plans.check_width(plan, trained, needed, labelled)
        assert plan.layout is not None
        plan.layout.check()
        return plan

    def is_conllu(self, surely: bool = False) -> bool:
        if self.format is None and self.options.separator is None and not self.options.header:
            return plans.looks_like_conllu(self.head.data, surely=surely)
        return self.format == "conllu"

    def column_plan(self, options: TableOptions, trained: Schema | None, labelled: bool) -> Plan:
        doubts.refuse_json(self.name, self.head)
        if labelled and options == TableOptions():
            doubts.name_joined_pairs(self.name, self.head)
        layout = find_layout(self.name, lines_of(self.head), plans.TOKENS, options)
        return plans.column_plan(layout, self.head, trained, labelled, self._missing)

    def _has_bare_label(self) -> bool:
        """Whether the label's number is given, or the last column is nothing like MISC."""
        like_misc = re.search(rb"\t(_|\S+=\S+)\n", self.head.data)
        return isinstance(self.options.label, int) or not like_misc

    def _plan_for_words(self, plan: Plan, trained: Schema) -> Plan:
        """Any line can pass for a word, or a word and a label, so look at what the lines hold."""
        assert plan.layout is not None
        if self.options != TableOptions() or plan.layout.names:
            return plan
        remedy = doubts.ONE_A_LINE
        as_words = replace(self.options, separator="tab", header=False)
        is_trained_layout = trained.roles and len(plan.inputs) == 1 and plan.dialect.columns > 2
        if not is_trained_layout and (line := doubts.sentence_line(self.head)):
            if not trained.spaced_tokens:
                problem = "this is a sentence, or has more columns than the training file"
                raise at_line(self.name, line, f"{problem}; {remedy}, or give --word")
            return self.column_plan(as_words, trained, False)
        if len(plan.inputs) == 1 and doubts.has_no_label(
            plan, table := plan.parse(self.head), self._known
        ):
            if plan.layout.separator not in " \t":  # A token such as 1,000.
                return self.column_plan(replace(as_words, separator="space"), trained, False)
            _log.warning(
                f"{self.name}, line {table.lines[0]}: column {plan.label} is passed over as the "
                f"labels, but has none of the model's; if it holds words, {remedy}"
            )
        return plan

    def _first_block(self) -> bytes:
        """Text is answered line by line, so only a block that has come is looked at."""
        first = list(itertools.islice(self._blocks, 1))
        self._blocks = itertools.chain(first, self._blocks)
        return first[0].data if first else b""

    def _characters(self, *, keep_breaks: bool) -> Iterator[Characters]:
        head = self._first_block()
        if self.format != "conllu" and (
            self.format or not plans.looks_like_conllu(head, surely=False)
        ):
            yield from itertools.starmap(Characters.of, self._blocks)
            return
        plan = plans.conllu_plan(self.name, head, {}, None)
        for table in map(plan.parse, self.sequences(plan)):
            words, between = table.column(plan.inputs[0]), " " if keep_breaks else ""
            bounds = itertools.pairwise(table.starts.tolist())
            yield Characters.of_lines(between.join(words[a:b]) for a, b in bounds)


def _column_batch(block: Block, plan: Plan, coder: LabelCoder | None, spec: Any) -> TokenBatch:
    table = plan.parse(block)
    gold = None if coder is None else label_codes(table, plan, plan.label or 0, coder)
    tokens = table.select(plan.inputs[: spec.needed])
    return TokenBatch(tokens, table.starts, gold, None, table, plan, None, block.first_line == 1)


def _named_batch(
    source: str, block: Block, missing: str | None, coder: LabelCoder | None, grow: bool, spec: Any
) -> TokenBatch:
    def meaning(field: str, place: str) -> Any:
        cut, whole = columns.crfsuite_label(field)
        if coder is None or whole in coder.labels:
            return whole
        if cut != whole and cut not in coder.labels:
            _log.warning(
                f"{place}: the label {whole!r:.40} ends at its colon, as in CRFsuite; "
                r"to keep it whole, write the colon as \:"
            )
        return candidates(cut, missing)

    table, rows, weights = columns.parse_crfsuite(block, source, spec.lexicon, grow=grow)
    if grow and len(bare := table.lines[np.diff(rows.offsets) == 0]):
        _log.warning(
            f"{source}, line {bare[0]}: this is read as a label with no attribute; put tabs "
            "between the fields, and remove any title or comment"
        )
    gold = None if coder is None else code_column(table, 0, source, coder, meaning)
    return TokenBatch(rows, table.starts, gold, weights, table)


def _character_batch(characters: Characters, coder: LabelCoder | None, _: Spec) -> TokenBatch:
    return TokenBatch.of_characters(characters, coder)
