"""Which of a file's columns hold the word, the label and the id."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.columns import CONLLU_FIELDS, Dialect, TokenTable, detect_dialect
from trfkit._io.layout import Layout, Roles, lines_of, name_key
from trfkit._io.text import Block
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.batch import Schema

MAX_COLUMNS = 10_000

_PARTS_OF_SPEECH = ("upos", "pos", "pos_tag", "xpos")  # As often an input as the label.
TOKENS = Roles(
    {
        "word": ("word", "words", "token", "tokens", "form", "text"),
        "label": (
            *("label", "labels", "gold", "true", "ner", "ner_tag", "ner_tags", "entity", "chunk"),
            *("tag", "tags", *_PARTS_OF_SPEECH),
        ),
        "id": ("sentence_id", "sent_id", "sentence_#", "sentence", "sent", "doc_id", "id"),
        "predicted": ("predicted", "prediction", "pred", "guess"),
    }
)
_DECLARED = re.compile(rb"\s*# *global\.columns *=(.*)")
_FIRST_WORD = re.compile(
    rb"\s*(#.*\n\s*)*(?:(1-\d+|0\.\d+)\t.*\n)*1(?:\t[^\t\n]+){5}\t(?:\d+|_)(?:\t[^\t\n]+){3}\t*\n"
)


@dataclass(frozen=True)
class Plan:
    """How to split a file's lines, and what its columns are. It may travel to a worker."""

    source: str
    dialect: Dialect
    inputs: list[int]  # The word's column and those that follow it.
    label: int | None
    fields: tuple[str, ...] = ()  # CoNLL-U's.
    layout: Layout | None = None  # A column file's.
    id: int | None = None
    missing: str | None = None

    def parse(self, block: Block) -> TokenTable:
        if self.layout is None:
            masked = block if self.fields[0] == "ID" else self._marked(block)
            return self.dialect.parse(masked, self.source)._replace(text=block.data)
        plain, numbers = self.layout.plain(block, self.missing)
        table = self.dialect.parse(plain, self.source)
        if numbers is not None:
            table = table._replace(lines=np.array(numbers, int)[table.lines - block.first_line])
        if self.id is not None:
            table = table._replace(starts=np.union1d(table.starts, self._id_changes(table)))
        return table

    def schema(self, words_only: bool) -> Schema:
        """That of a file to train on."""
        assert self.label is not None
        if self.fields and words_only:
            return Schema(1, 1, self.fields[self.label], True)
        place = sum(column < self.label for column in self.inputs)
        if self.layout is None:
            return Schema(len(self.inputs), place, self.fields[self.label], True)
        marks = dict.fromkeys(self.inputs, "w") | {self.id: "i", self.label: "l"}
        roles = "".join(marks.get(column, "-") for column in range(self.dialect.columns))
        is_whole = set(roles) <= {"w", "l"}
        spaced = self.dialect.name == "tabs"
        return Schema(len(self.inputs), place, None, spaced, None if is_whole else roles)

    def describe(self) -> str:
        def called(columns: Sequence[int | None]) -> str:
            if self.fields:
                return ", ".join(self.fields[at] for at in columns if at is not None)
            numbers = [str(at) for at in columns if at is not None]
            return f"column{'s' * (len(numbers) > 1)} {', '.join(numbers):.40}" if numbers else ""

        rest = sorted({*range(self.dialect.columns)} - {*self.inputs, self.label, self.id})
        parts: dict[str, Sequence[int | None]] = {"word": self.inputs[:1], "label": [self.label]}
        if self.layout is not None:
            parts |= {"more input": self.inputs[1:], "id": [self.id], "left out": rest}
        roles = (f"{role}: {names}" for role, at in parts.items() if (names := called(at)))
        return "; ".join(["CoNLL-U" if self.layout is None else self.layout.describe(), *roles])

    def _id_changes(self, table: TokenTable) -> np.ndarray:
        """An empty cell, which has become a mark, goes on with the id above it."""
        assert self.id is not None
        blanks = Lexicon(dict.fromkeys(["_", self.missing or "_"]))
        least, ids = len(blanks), table.numbers(self.id, blanks)
        filled = np.flatnonzero(ids >= least)
        return filled[1:][np.diff(ids[filled]) != 0]

    def _marked(self, block: Block) -> Block:
        """The parser tells words from other lines by a leading ID, so they get its first mark."""
        data = re.sub(rb"(?m)^(?:[0-9]|#(?=.*\t))", b"x", block.data)
        if "ID" in self.fields:
            no_word = rb"(?m)^(?=(?:[^\t\n]*\t){%d}\d+[-.]\d)." % self.fields.index("ID")
            data = re.sub(no_word, b"#", data)
        return Block(data, block.first_line)


def declared_fields(head: bytes) -> tuple[str, ...]:
    """Those that a CoNLL-U Plus file lists on its first line."""
    match = _DECLARED.match(head)
    return tuple(match[1].decode().upper().split()) if match else ()


def looks_like_conllu(head: bytes, *, surely: bool) -> bool:
    """Ten columns that start as a treebank's do; `surely` asks for a comment or a range too."""
    match = _FIRST_WORD.match(head)
    return bool(declared_fields(head) or (match and (not surely or match[1] or match[2])))


def conllu_plan(
    source: str, head: bytes, given: Mapping[str, int | str], field: str | None
) -> Plan:
    """`field` is the label's, unless the user names another."""
    fields = declared_fields(head) or CONLLU_FIELDS
    if "id" in given:
        raise ParameterError(f"{source} is CoNLL-U, whose sentences end at empty lines; give no id")

    def find(role: str, default: str, first: int) -> int:
        wanted = given.get(role, default)
        if isinstance(wanted, int):
            return checks.integer(role, wanted, first, len(fields) - 1)
        return fields.index(checks.choice(role, wanted.upper(), fields[first:]))

    word = find("word", "FORM", 0)
    label = find("label", field or ("UPOS" if "UPOS" in fields else fields[-1]), word + 1)
    inputs = [column for column in range(word, len(fields)) if column != label]
    return Plan(source, Dialect("conllu", len(fields)), inputs, label, fields)


def column_plan(
    layout: Layout, head: Block, trained: Schema | None, labelled: bool, missing: str | None
) -> Plan:
    """Each column is found by its option, by the header, or else as in the training file."""
    dialect = _dialect(layout, head, trained)
    layout = replace(layout, width=dialect.columns)
    present = [column for column in range(dialect.columns) if column not in layout.unused]
    roles = _trained_roles(layout, head, trained, labelled)
    usual = {mark: roles.index(mark) for mark in roles}

    word, id_ = layout.column("word", usual.get("w")), layout.column("id", usual.get("i"))
    if (label := named_label(layout)) is None and usual.get("l") not in (word, id_):
        label = usual.get("l")
    if label is not None and label == word and "word" not in layout.options.columns:
        word = None
    if id_ in (word, label) and "id" not in layout.options.columns:
        id_ = None
    chosen = [column for column in (word, label, id_) if column is not None]
    if len(set(chosen)) < len(chosen):
        raise ParameterError("--word, --label and --id must name different columns")
    inputs = [column for column in present if column >= (word or 0) and column not in (id_, label)]
    if label is None and trained is None:
        label = next((column for column in present[::-1] if column not in (word, id_)), None)
    elif label is None and trained is not None and len(inputs) == trained.columns + 1:
        label = inputs[trained.label if word is None else trained.label or -1]
    elif label is None and trained is not None and trained.label == 0 and word:
        label = word - 1
    inputs = [column for column in inputs if column != label]

    # These cells may be empty: an id that only a sentence's first row has, or a label to fill.
    optional = {at for at in (id_, None if labelled else label) if at is not None}
    layout = replace(layout, unused=layout.unused | optional)
    plan = Plan(layout.source, dialect, inputs, label, (), layout, id_, missing)
    if id_ is not None and len(table := plan.parse(head).starts) - 1 == table[-1] > 2:
        return replace(plan, id=None)  # It numbers the tokens, not the sequences.
    return plan


def named_label(layout: Layout) -> int | None:
    """The label's column, if an option or the header says which it is."""
    label = layout.column("label")
    if label is None or "label" in layout.options.columns:
        return label
    return None if name_key(layout.names[label]) in _PARTS_OF_SPEECH else label


def check_width(plan: Plan, trained: Schema | None, needed: int, labelled: bool) -> None:
    assert plan.layout is not None
    count = plan.dialect.columns
    if trained is None and (not plan.inputs or plan.label is None):
        problem = "one column" if count == 1 else "no column for the word or the label"
        raise InputError(
            f"{plan.source} has {problem}; give a token and its label on each line, and "
            "--separator (separator= in Python) if they are not separated by white space"
        )
    if trained and (
        not needed <= len(plan.inputs) <= trained.columns or (labelled and plan.label is None)
    ):
        problem = (
            f"{count} column{'s' * (count != 1)}, where the model was trained on "
            f"{trained.columns} and a label; put one token on each line with the columns of the "
            "training file, or name them with --word, --label and --id"
        )
        raise at_line(plan.source, plan.layout.first_line, problem)


def _dialect(layout: Layout, head: Block, trained: Schema | None) -> Dialect:
    dialect = None
    if layout.is_plain and layout.options.separator is None and not layout.names:
        spaced = trained is not None and trained.spaced_tokens and trained.columns == 1
        is_single = spaced and not (trained and trained.roles) and not layout.options.columns
        dialect = detect_dialect(layout.plain(head)[0].data, spaced_tokens=is_single)
        splits_alike = dialect and (dialect.name == "tabs") == (layout.separator == "\t")
        if dialect and splits_alike and dialect.columns != layout.width:
            problem = (
                f"{dialect.columns} column{'s' * (dialect.columns != 1)}, where most lines have "
                f"{layout.width}; give every token the same columns, and remove any title"
            )
            raise at_line(layout.source, layout.first_line, problem)
    if dialect is None:
        width = layout.width or (trained.columns + 1 if trained else 2)
        dialect = Dialect(
            "spaces" if layout.is_plain and layout.separator == " " else "tabs", width
        )
    if dialect.columns > MAX_COLUMNS:
        raise InputError(f"{layout.source} has over {MAX_COLUMNS:,} columns; put a token on a line")
    return dialect


def _trained_roles(layout: Layout, head: Block, trained: Schema | None, labelled: bool) -> str:
    """The training file's roles, if this file has its columns, with or without the label."""
    if trained is None or trained.roles is None or {"word", "id"} & {*layout.options.columns}:
        return ""
    if layout.width == len(trained.roles):
        return trained.roles
    roles = trained.roles.replace("l", "")
    if labelled or layout.width != len(roles):
        return ""
    # Words and labels alone may be as many columns. What training left out was a number or an id.
    spare = next(at for at, mark in enumerate(roles) if mark != "w")
    cells = (row[spare] for _, row in layout.rows(lines_of(head)) if row)
    return roles if all(re.search(r"\d|^$", cell) for cell in cells) else ""
