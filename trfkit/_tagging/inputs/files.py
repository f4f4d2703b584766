"""Files with a token on each line, as batches: tables, CoNLL-U and CRFsuite's text format."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io import columns
from trfkit._io.columns import Dialect, TokenTable
from trfkit._io.layout import Roles, TableOptions
from trfkit._io.tables import Table, TrainingLayout
from trfkit._io.text import Block, TextFile, lines_of
from trfkit._metrics.plausibility import ONE_A_LINE, VOTING_LINES, check_columns, first_of_most
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.batch import (
    AttributeSpec,
    Characters,
    Input,
    Job,
    Schema,
    Spec,
    TokenBatch,
)
from trfkit._tagging.inputs.labels import Label, LabelCoder, candidates

MAX_COLUMNS = 10_000
ROLES = Roles(
    {
        "word": ("word", "words", "token", "tokens", "form", "text"),
        "label": (
            *("label", "labels", "gold", "true", "ner", "ner_tag", "ner_tags", "entity", "chunk"),
            *("tag", "tags"),
        ),
        "id": ("sentence_id", "sent_id", "sentence_#", "sentence", "sent", "doc_id", "id"),
        "predicted": ("predicted", "prediction", "pred", "guess"),
        "part of speech": ("upos", "pos", "pos_tag", "xpos"),  # As often an input as the label.
    },
    {"label": -1, "word": 0, "id": None},
)

_NOT_TOKENS = (
    f"this is text, or has columns that the model does not know; {ONE_A_LINE}, or give "
    "`format='raw'` for text, `word=0` for columns, or `separator='tab'` for tokens with spaces"
)
_TAGS, _LEMMA = "UPOS,XPOS,FEATS", columns.CONLLU_FIELDS.index("LEMMA")
_NEVER_EMPTY = ("UPOS", "XPOS", "DEPREL")  # In other fields, _ is a value like any other.
# Five words, or four characters and the full stop of a script that has no spaces.
_SENTENCE = re.compile(rb"(?m)^(?!# ) *(\S+ +){4}\S|\xe3\x80\x82(?<=\S{15})")


@dataclass(frozen=True)
class ColumnPlan:
    """How to split a file's lines, and what its columns are. It may travel to a worker."""

    source: str
    dialect: Dialect
    inputs: Sequence[int]  # The word's column and those that follow it.
    labels: Sequence[int]  # Several fields of CoNLL-U make one label, with spaces between them.
    missing: str | None
    fields: tuple[str, ...] = ()  # CoNLL-U's.
    table: Table | None = None  # Any other file's.
    id: int | None = None
    task: str | None = None  # As in `Schema`.

    def parse(self, block: Block) -> TokenTable:
        if self.table is None:
            return columns.parse_conllu(block, self.source, self.fields)
        plain, numbers = self.table.layout.plain(block, self.missing)
        tokens = self.dialect.parse(plain, self.source)
        if numbers is not None:
            tokens = tokens._replace(lines=np.array(numbers, int)[tokens.lines - block.first_line])
        if self.id is None:
            return tokens
        # An empty cell, which has become a mark, goes on with the id above it.
        blanks = Lexicon(dict.fromkeys(["_", self.missing or "_"]))
        first_id, ids = len(blanks), tokens.numbers(self.id, blanks)
        filled = np.flatnonzero(ids >= first_id)
        changes = filled[1:][np.diff(ids[filled]) != 0]
        return tokens._replace(starts=np.union1d(tokens.starts, changes))

    def with_lemmas_as_labels(self) -> "ColumnPlan":
        """The plan that reads lemmas as labels, for use where no model is to learn them."""
        labels = [_LEMMA, *self.labels][: 1 if self.task == "only lemmas" else None]
        return replace(self, labels=labels) if self.task else self

    def gold(self, tokens: TokenTable, coder: LabelCoder) -> np.ndarray:
        return _coded(tokens, self.labels, self.source, coder, self._meaning)

    def _meaning(self, cell: str, _: str) -> str | set[str] | None:
        field = self.fields and self.fields[self.labels[0]]
        if (cell == "_" and field in _NEVER_EMPTY) or (field == "UPOS" and cell[:2] == "_ "):
            return None
        has_own_bars = len(self.labels) > 1 or field in ("FEATS", "DEPS", "MISC")
        return cell if has_own_bars and cell != self.missing else candidates(cell, self.missing)


class FileInput(Input):
    """A `TaggedFile` in one of those formats. `known` are the labels of the model that takes it."""

    def __init__(self, file: Any, text: TextFile, format: str, known: Collection[Label]) -> None:
        self.file, self.text, self.name, self.format = file, text, text.name, format
        self.options = TableOptions(file.separator, file.header, file.word, file.label, file.id)
        self._known = {*map(str, known)}
        self._plan: ColumnPlan | None = None  # Training's, once `schema` has made it.
        is_named = format == "conllu" and file.label is not None
        self.asks_for_lemmas = is_named and self.conllu_plan().task is not None

    def describe(self, spec: Spec) -> str:
        if (plan := self._plan) is None:
            return "CRFsuite's text format" if self.format == "crfsuite" else "words, as characters"
        if plan.table is None:
            return f"CoNLL-U; label: {', '.join(plan.fields[at] for at in plan.labels)}"
        rest = {"more input": plan.inputs[1:], "left out": {*plan.table.others} - {*plan.inputs}}
        parts = (f"{k}: column {', '.join(map(str, sorted(x))):.40}" for k, x in rest.items() if x)
        return "; ".join([plan.table.describe(), *parts])

    def own_attributes(self) -> Lexicon | None:
        return Lexicon() if self.format == "crfsuite" else None

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        if self.format == "crfsuite":
            raise ParameterError("CRFsuite's format holds its own features; give no template")
        if characters:
            return Schema(1, 1)
        plan = self._plan = self.plan()
        count, place = len(plan.inputs), sum(at < plan.labels[0] for at in plan.inputs)
        if plan.table is not None:
            return Schema(count, place, layout=plan.table.remembered())
        field = ",".join(plan.fields[at] for at in plan.labels)
        count, place = (1, 1) if words_only else (count, place)
        return Schema(count, place, field, task=plan.task)

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        is_named = isinstance(spec, AttributeSpec)
        if is_named != (self.format == "crfsuite") and (self.file.format or not is_named):
            kind = "named features" if is_named else "templates"
            raise InputError(f"{self.name} is in the {self.format} format; the model uses {kind}")
        if isinstance(spec, AttributeSpec):
            blocks = columns.whole_sequences(self.text.blocks, self.name)
            missing = self.file.missing
            return (partial(_named_batch, self.name, b, missing, coder, grow) for b in blocks)
        if spec.characters:
            texts = self._characters(" " if coder else "")
            return (partial(text.batch, coder) for text in texts)
        plan = self._plan or self.plan(spec.schema, spec.needed, labelled=coder is not None)
        by_document = spec.by_document and bool(columns.DOCUMENT_MARK.search(self.text.head.data))
        blocks = self.sequences(plan, by_document)
        if plan.dialect == ("tabs", 1) and self.options.separator is None:
            blocks = map(self._without_sentences, blocks)
        return (partial(column_batch, block, plan, coder, by_document) for block in blocks)

    def sequences(self, plan: ColumnPlan, by_document: bool = False) -> Iterator[Block]:
        separator = plan.table.layout.separator if plan.table else ""
        blocks = columns.whole_sequences(self.text.blocks, self.name, separator)
        return columns.whole_documents(blocks) if by_document else blocks

    def plan(
        self, trained: Schema | None = None, needed: int = 1, *, labelled: bool = True
    ) -> ColumnPlan:
        """How to read the file: for training, or for a model with the schema `trained`."""
        if self.format == "conllu" and (needed == 1 or (trained and trained.field)):
            plan = self.conllu_plan(trained)
            if trained and needed > 1 and len(plan.inputs) != trained.columns:
                raise InputError(f"{self.name} is CoNLL-U; the model reads {needed} other columns")
            return plan
        if trained:
            return self._plan_for_model(trained, needed, labelled)
        plan = self.table_plan(Table.of(self.text, ROLES, self.options))
        if not plan.parse(self.text.head).lines.size:
            raise InputError(f"{self.name} has no tokens; give a token and its label on each line")
        if not plan.inputs or not plan.labels:
            raise InputError(
                f"{self.name} has one column for the word and the label; give both on each line, "
                "and `separator=` if they are not separated by white space"
            )
        self._check_columns(plan)
        return plan

    def conllu_plan(self, trained: Schema | None = None) -> ColumnPlan:
        fields = columns.conllu_fields(self.text.head.data)
        return conllu_plan(self.name, fields, self.options.columns, self.file.missing, trained)

    def treebank(self) -> bytes | None:
        if self.format != "conllu" or self.conllu_plan().fields != columns.CONLLU_FIELDS:
            return None
        self.text.blocks = iter(blocks := list(self.text.blocks))
        return b"".join(block.data for block in blocks)

    def table_plan(self, table: Table, *, labelled: bool = True) -> ColumnPlan:
        layout, roles = table.layout, table.columns
        if layout.width > MAX_COLUMNS:
            raise InputError(f"{self.name} has over {MAX_COLUMNS:,} columns; put a token on a line")
        word, id_ = roles.get("word"), roles.get("id")
        inputs = [] if word is None else [word, *(at for at in table.others if at > word)]
        labels = [roles["label"]] if "label" in roles else []
        # These cells may be empty: an id that only a sentence's first row has, or a label to fill.
        optional = {at for at in (id_, None if labelled else roles.get("label")) if at is not None}
        table = table._replace(layout=layout._replace(unused=layout.unused | optional))
        is_spaced = layout.is_plain and layout.separator == " "
        dialect = Dialect("spaces" if is_spaced else "tabs", max(layout.width, 1))
        plan = ColumnPlan(self.name, dialect, inputs, labels, self.file.missing, (), table, id_)
        if id_ is not None and len(starts := plan.parse(self.text.head).starts) - 1 == starts[-1]:
            return replace(plan, id=None) if starts[-1] > 2 else plan  # It numbers the tokens.
        return plan

    def _plan_for_model(self, trained: Schema, needed: int, labelled: bool) -> ColumnPlan:
        count, roles = trained.columns, {"word": int(trained.label == 0), "label": trained.label}
        usual = trained.layout or TrainingLayout(None, [], {**roles}, width=count + 1)
        if usual.separator == "\t":  # `tag` puts a tab in every line, whatever separates the rest.
            usual = usual._replace(separator=None)

        def read(known: TrainingLayout | None, options: TableOptions, has_label: Any) -> Any:
            table = Table.of(self.text, ROLES, options, known, labelled=has_label)
            return self.table_plan(table, labelled=labelled), table.layout

        plan, layout = read(usual, self.options, labelled or None)
        if not layout.width:  # There is no token.
            return replace(plan, dialect=Dialect("tabs", needed), inputs=range(needed), labels=[0])
        is_told = bool(layout.names or self.options != TableOptions())
        last = max({*range(layout.width)} - layout.unused, default=0)
        is_last_label = layout.width > 1 and self._holds_labels(layout, last)
        if not plan.labels and (is_last_label or len(plan.inputs) > count):
            labelled_plan = read(None, self.options, True)[0]
            plan = labelled_plan if len(labelled_plan.inputs) >= count else plan
        is_remembered = layout.width > 1 and (plan.inputs[:1] != [0] or layout.separator == "\t")
        if count == 1 and not (labelled or is_told or is_last_label or is_remembered):
            # Any line can pass for a word and its label, so the labels had to show.
            if line := first_of_most(self.text.head, re.compile(r"\S +\S").search):
                raise at_line(self.name, line, _NOT_TOKENS)
            mark = "space" if usual.separator == " " else "tab"
            return read(None, replace(self.options, separator=mark, header=False), False)[0]

        if len(plan.inputs) > count and not (is_told or trained.is_open):
            if count == 1 and is_last_label and not self._holds_labels(layout, plan.inputs[-1]):
                self._check_columns(plan)
            else:
                needed = MAX_COLUMNS + 1  # Nothing shows which of the columns are the model's.
        if len(plan.inputs) < needed or (labelled and not plan.labels):
            problem = (
                f"{layout.width} column{'s' * (layout.width != 1)}, where the model was trained on "
                f"{count} and a label; put one token on each line with the columns of the "
                "training file, or name them with `word=` and `label=`"
            )
            raise at_line(self.name, layout.first_line, problem)
        return plan

    def _holds_labels(self, layout: Any, column: int) -> bool:
        """Whether most of a column is the model's labels, or marks that wait for them."""
        lines = (x for x in lines_of(self.text.head) if x[0] >= layout.first_line and x[1].strip())
        rows = itertools.islice(lines, VOTING_LINES)
        cells = [x for _, text in rows for x in layout.splitter.filled_cells(text)[column:][:1]]
        marks = self._known | {"_", "?", self.file.missing}
        found = [x for x in cells if x in marks or not marks.isdisjoint(x.split("|"))]
        # Sentences end in full stops, which are parts of speech too.
        return 2 * len(found) >= len(cells) and bool({*found} - {".", "!"})

    def _without_sentences(self, block: Block) -> Block:
        """The block, once it is known to hold single tokens and no whole sentence."""
        data = block.data
        if (b" " in data or b"\xe3" in data) and (found := _SENTENCE.search(data)):
            line = block.first_line + data.count(b"\n", 0, found.start())
            raise at_line(self.name, line, _NOT_TOKENS)
        return block

    def _check_columns(self, plan: ColumnPlan) -> None:
        head, word = plan.parse(self.text.head), plan.inputs[0]
        check_columns(self.text, self.options, head, word, plan.labels[0], len(plan.inputs) > 1)

    def _characters(self, between: str) -> Iterator[Characters]:
        if self.format != "conllu":
            yield from starmap(Characters.of, self.text.blocks)
            return
        plan = self.conllu_plan()
        for tokens in map(plan.parse, self.sequences(plan)):
            words, bounds = tokens.column(plan.inputs[0]), pairwise(tokens.starts.tolist())
            yield Characters.of_lines(between.join(words[a:b]) for a, b in bounds)


def conllu_plan(
    source: str,
    fields: tuple[str, ...],
    given: Mapping[str, int | str],
    missing: str | None,
    trained: Schema | None,
) -> ColumnPlan:
    """The label's fields are those that are `given`, or else those of training."""
    if "id" in given:
        raise ParameterError(f"{source} is CoNLL-U, which ends its sentences; give no `id=`")

    def find(role: str, wanted: int | str, first: int) -> int:
        if isinstance(wanted, int):
            return checks.integer(role, wanted, first, len(fields) - 1)
        return fields.index(checks.choice(role, wanted.strip().upper(), fields[first:]))

    word, task = find("word", given.get("word", "FORM"), 0), trained and trained.task
    usual = "UPOS" if "UPOS" in fields else fields[-1]
    label = given.get("label", (trained and trained.field) or usual)
    if str(label).lower() == "all":
        label, task = _TAGS, "all"
    wanted: Sequence[int | str] = label.split(",") if isinstance(label, str) else [label]
    labels = sorted({find("label", each, word + 1) for each in wanted})
    # A model of an earlier release has each lemma as a label.
    if fields == columns.CONLLU_FIELDS and _LEMMA in labels and (task or not trained):
        labels.remove(_LEMMA)
        task = "lemmas" if labels else "only lemmas"
        tags = (trained and trained.field) or _TAGS
        labels = labels or [find("label", each, 0) for each in tags.split(",")]
    if task and fields != columns.CONLLU_FIELDS:
        raise InputError(f"{source} needs CoNLL-U's ten fields, for the lemmas; convert it")
    inputs = sorted({*range(word, len(fields))} - {*labels, *[_LEMMA] * bool(task)})
    dialect = Dialect("conllu", len(fields))
    return ColumnPlan(source, dialect, inputs, labels, missing, fields, task=task)


def _coded(
    tokens: TokenTable,
    places: Sequence[int],
    source: str,
    coder: LabelCoder,
    meaning: Callable[[str, str], Any],
) -> np.ndarray:
    """The codes of the labels in those columns. `meaning` is asked once for each spelling."""
    names = Lexicon()
    if len(places) == 1:
        numbers = tokens.numbers(places[0], names)
    else:
        cells = map(" ".join, zip(*map(tokens.column, places), strict=True))
        numbers = np.fromiter(map(names.add, cells), np.int32)
    # Numbers rise by first sight, so their running maximum finds where each is first.
    firsts = np.searchsorted(np.maximum.accumulate(numbers), np.arange(len(names)))
    known, codes = {str(label): label for label in coder.labels}, []
    for name, line in zip(names, tokens.lines[firsts].tolist(), strict=True):
        place = f"{source}, line {line}"
        label = name if name in known else meaning(name, place)
        codes.append(coder.code(known.get(label, label) if type(label) is str else label, place))
    return np.array(codes, np.int32)[numbers]


def column_batch(
    block: Block, plan: ColumnPlan, coder: LabelCoder | None, by_document: bool, spec: Any
) -> TokenBatch:
    text = plan.parse(block)
    tokens = text.select(plan.inputs[: spec.needed])
    gold = plan.gold(text, coder) if coder else None
    batch = TokenBatch(tokens, text.starts, gold, None, text, plan, block.first_line == 1)
    return batch._replace(document_starts=text.document_starts(block)) if by_document else batch


def _named_batch(
    source: str, block: Block, missing: str | None, coder: LabelCoder | None, grow: bool, spec: Any
) -> TokenBatch:
    def meaning(field: str, place: str) -> Any:
        if re.search(r".:|:.", re.sub(r"\\[:\\]", "-", field)):
            raise InputError(rf"{place}: CRFsuite would end {field!r:.40} at its colon; write \:")
        return candidates(re.sub(r"\\([:\\])", r"\1", field), missing)

    tokens, rows, weights = columns.parse_crfsuite(block, source, spec.lexicon, grow=grow)
    for at in np.flatnonzero(np.diff(rows.offsets) == 0) if grow else ():
        if tokens.lines[at] == 1 or b" " in tokens.text[slice(*tokens.fields[at, 0])]:
            problem = "this would be a label with no attribute; put tabs between the fields"
            raise at_line(source, tokens.lines[at], f"{problem}, and remove any title")
    gold = _coded(tokens, [0], source, coder, meaning) if coder else None
    return TokenBatch(rows, tokens.starts, gold, weights, tokens)
