"""`TaggedFile`, and the choice of a reader for it or for any other X."""

import itertools
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._core.public import public
from trfkit._io.columns import CONLLU_FIELDS, TokenTable
from trfkit._io.folders import files_of, is_folder, name_of_all
from trfkit._io.layout import Column, TableOptions
from trfkit._io.records import record_blocks
from trfkit._io.tables import Table
from trfkit._io.text import Block, Source, TextFile
from trfkit._metrics.evaluation import Evaluation, Tally
from trfkit._metrics.spans import Scheme
from trfkit._tagging.inputs.batch import ColumnSpec, Input, Job, Spec
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.files import ROLES, ColumnPlan, FileInput
from trfkit._tagging.inputs.labels import Label, LabelCoder
from trfkit._tagging.inputs.sequences import Sequences, TokenRecords

FORMATS = ("columns", "conllu", "crfsuite", "jsonl", "raw")

# A program that waits for an answer need send only one line of JSON, or one sequence.
_ONE_SEQUENCE = rb'\A\s*[{[].*"|\S[ \t]*\n[ \t]*\n'

_log = logging.getLogger("trfkit")


@public
@dataclass(frozen=True)
class TaggedFile:
    """A file that stands in for X and y. It is streamed, and never becomes Python objects.

    In a file of **tokens**, only ASCII white space separates, `#` is a token, and `-DOCSTART-`
    lines are passed through. CoNLL-U's ranges and empty nodes are not tagged, and CoNLL-U Plus
    follows `global.columns`. A sequence may take 256 MiB. Training refuses columns that can hardly
    be meant, such as words that count 1, 2, 3, `word/label` pairs, one label only or a misspelt
    label. Giving `word` and `label` lets such a file through.

    A file of **documents** is JSON lines, or one JSON array, which is held whole. It may come from:

    - Prodigy: `text` and `spans`. Whatever was rejected or ignored is left out.
    - doccano: `text` or `data`, with `label` as triples or `entities` with offsets.
    - spaCy: the `ents` or span groups of `Doc.to_json()`, or pairs of a text and its `entities`.
    - Label Studio: JSON, of which the ground truth or else the last annotation counts, or JSON-MIN.
      Skipped tasks and predictions are left out.

    A span's label may also be under `entity`, `entity_group`, `type` or `tag`. Spans labelled
    B-PER, I-PER and O are joined, and copies of one text get the spans of all. White space at a
    span's ends is trimmed. In training, a span that cuts a token is widened, and one that overlaps
    a longer or earlier span is left out. In scoring, both count as missed.

    Args:
        path: The file. To train or evaluate it may be a folder, and X may be a list of these. The
            first file then settles the columns.
        format: "columns", "conllu", "crfsuite" (a label and `name:value` attributes between tabs,
            with a backslash before any other colon), "jsonl" (documents, or lists of tokens and
            tags), or "raw" (a text on each line). By default the file or the model shows which.
        label: The label's column, as a number from 0 or a name in the header; fields of CoNLL-U, as
            in "UPOS,FEATS" or "all"; or a key of JSON. By default the header's, the last, UPOS, or
            what the model was trained on.
        missing: The mark of an unknown label. With it, `A|B` is a label known to be A or B.
            CoNLL-U's lists, labels like `Case=Nom|Number=Plur` and a bar after a backslash stay
            whole.
        encoding: The file's encoding.
        word: The word's column, or the key of the tokens or text. Columns before it are left out,
            and templates do not count them.
        id: A column that changes where a new sequence starts. An empty cell continues a sequence.
        separator: What separates the columns, if that is not to be recognised.
        header: Whether a row names the columns, if that is not to be recognised.
        offsets: What spans' offsets count: "characters", "utf-16", "bytes", "lf" or "crlf" (a line
            end counts 1 or 2), "utf-16-lf" or "tokens", perhaps followed by ",from-1" or
            ",inclusive". By default characters, unless another count clearly fits the spans better.
        unannotated: "skip" the documents that have no list of spans, or take them as "empty".
    """

    path: Source
    _: KW_ONLY
    format: str | None = None
    label: int | str | None = None
    missing: str | None = None
    encoding: str = "utf-8"
    word: int | str | None = None
    id: int | str | None = None
    separator: str | None = None
    header: bool | None = None
    offsets: str | None = None
    unannotated: str | None = None

    def read(self) -> tuple[list[list[Any]], list[list[Any]]]:
        """X and y as lists. A token is a word, or a tuple if there are several columns."""
        source, X, y = _open_columns(self, "read"), [], []
        plan, coder = source.plan(), LabelCoder()
        plan = plan.with_lemmas_as_labels()
        for table in map(plan.parse, source.sequences(plan)):
            fields = [table.column(at) for at in (plan.inputs[:1] if plan.fields else plan.inputs)]
            tokens = fields[0] if len(fields) == 1 else list(zip(*fields, strict=True))
            labels = coder.decode(plan.gold(table, coder))
            X += [tokens[a:b] for a, b in itertools.pairwise(table.starts.tolist())]
            y += [labels[a:b] for a, b in itertools.pairwise(table.starts.tolist())]
        return X, y

    def evaluate(
        self,
        predicted: "int | str | TaggedFile | None" = None,
        *,
        strict: bool = False,
        scheme: str | None = None,
    ) -> Evaluation:
        """Score predictions that are already made, as a model's `evaluate` scores its own.

        Args:
            predicted: Their column, by default the last, with the right labels before it. Or
                another `TaggedFile` with the same tokens, whose labels they are. Between CoNLL-U
                files, the fields that differ are scored.
        """
        source, coder = _open_columns(self, "evaluate"), LabelCoder()
        if isinstance(predicted, TaggedFile):
            sides, treebank = _two_files(source, _open_columns(predicted, "evaluate"))
        else:
            sides, treebank = _two_columns(source, predicted), None
        gold, guesses = (plan.gold(table, coder) for plan, table in sides)
        (_, right), (other, given) = sides
        for line in given.lines[(guesses < 0) & (gold >= 0)][:1]:
            raise at_line(other.source, line, "this token has no predicted label; give it one")
        if gold.max(initial=-1) < 0:
            raise InputError(f"{source.name} has no labelled token to score; give the right labels")
        if not np.isin(guesses, gold).any() and self.label is None:
            raise InputError(
                f"{source.name}: the right and the predicted labels have none in common; name "
                "their columns with `label=` and `predicted=`"
            )
        spans = Scheme.of([coder.labels[code] for code in np.unique(gold[gold >= 0])], scheme)
        spans = spans if spans.describes_spans else Scheme.of(coder.labels)
        if scheme is None and spans.describes_spans:
            spans = spans.over(coder.labels).fitted(np.maximum(gold, -1), right.starts)
        tally = Tally(coder.labels, spans, strict=strict)
        tally.add(gold, guesses, right.starts, lambda at: f"{source.name}, line {right.lines[at]}")
        coder.name_strays(spans)
        return replace(tally.result(), treebank=treebank)


def open_input(
    X: Any, y: Any = None, labels_name: str = "y", known: Collection[Label] = ()
) -> Input:
    """The reader for X. `known` are the labels of the model that will take it."""
    if not (given := _given_files(X)):
        documents = (sequences := Sequences(X, y, labels_name)).documents()
        return sequences if documents is None else DocumentInput.of_objects("X", documents)
    if y is not None:
        raise ParameterError(f"{labels_name} cannot go with a file, which holds its own labels")
    if files := several_files(X):
        return open_series(name_of_all([each.path for each in given]), files, known)
    return open_file(given[0], known)


def open_file(file: TaggedFile, known: Collection[Label] = (), spec: Spec | None = None) -> Input:
    """The reader for one file. For a model of raw text, plain lines are raw text too."""
    is_text = isinstance(spec, ColumnSpec) and (spec.schema.is_text or spec.schema.task == "all")
    by_line = is_text or (isinstance(spec, ColumnSpec) and spec.characters)
    text = TextFile(file.path, file.encoding, rb"\S" if by_line else _ONE_SEQUENCE)
    is_table = file.separator is not None or file.header is not None
    format = text.format(FORMATS, "columns", file.format or ("columns" if is_table else None))
    if is_text and format == "columns" and file == TaggedFile(file.path, encoding=file.encoding):
        ends = re.findall(r'[ \t,;"]([^\s,;"]+)"?[ \t]*\n', text.head.data.decode())
        format = format if {*ends} & {*known} else "raw"
    if format not in ("jsonl", "raw"):
        return FileInput(file, text, format, known)
    if is_table or file.id is not None or file.missing is not None:
        raise ParameterError(f"{text.name} is not a table; give no option that is for columns")
    if format == "raw":
        return DocumentInput.of_lines(text)
    parsed = (list(block.parse()) for block in record_blocks(text.blocks, text.name))
    runs = itertools.chain([first := next(parsed, [])], parsed)
    return TokenRecords.of(file, first, runs) or DocumentInput(text.name, runs, file)


class FileSeries(Input):
    """Several files of tokens. Later ones are read as a model trained on the first reads them."""

    def __init__(self, name: str, first: Input, rest: Iterator[Input]) -> None:
        self.name, self.file, self._inputs = name, first.file, itertools.chain([first], rest)
        self.asks_for_lemmas = first.asks_for_lemmas
        for method in "describe", "own_attributes", "schema":
            setattr(self, method, getattr(first, method))

    def treebank(self) -> bytes | None:
        self._inputs = itertools.chain(inputs := list(self._inputs))
        texts = [each.treebank() for each in inputs]
        return None if None in texts else b"\n".join(filter(None, texts))

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if coder is None:
            raise InputError(f"{self.name} is not one file; give the files to label one at a time")
        return (job for each in self._inputs for job in each.jobs(spec, coder, grow=grow))


def open_series(
    name: str, files: Sequence[Any], known: Collection[Label] = (), documents: bool | None = None
) -> Input:
    """One reader for several files, opened in turn. All hold `documents`, or none does."""

    def opened(file: TaggedFile) -> Any:
        nonlocal documents
        is_text = isinstance(found := open_file(file, known), DocumentInput)
        if documents not in (None, is_text):
            kinds = ("documents", "tokens") if is_text else ("tokens", "documents")
            raise InputError(
                f"{found.name} is read as {kinds[0]}, and the first file as {kinds[1]}; "
                "give files of one kind"
            )
        documents = is_text
        return found

    filled = [f for f in files if not os.path.isfile(f.path) or os.path.getsize(f.path)]
    inputs = map(opened, filled or files)
    if isinstance(first := next(inputs), DocumentInput):
        return first.followed_by(name, inputs)
    return FileSeries(name, first, inputs)


def several_files(X: Any) -> list[TaggedFile]:
    """The files, if X names a folder or more than one."""
    given = _given_files(X)
    if len(given) == 1 and not is_folder(given[0].path):
        return []
    return [replace(each, path=path) for each in given for path in files_of([each.path])]


def _given_files(X: Any) -> list[TaggedFile]:
    items: Sequence[Any] = X if isinstance(X, list | tuple) else [X]
    if not all(isinstance(item, TaggedFile | os.PathLike) for item in items):
        return []
    return [item if isinstance(item, TaggedFile) else TaggedFile(item) for item in items]


def _open_columns(file: TaggedFile, method: str) -> FileInput:
    source = open_file(file)
    if not isinstance(source, FileInput) or source.format == "crfsuite":
        raise ParameterError(f"{method} takes columns and CoNLL-U; give {source.name} to a model")
    return source


Side = tuple[ColumnPlan, TokenTable]  # The right or the predicted labels.


@dataclass(frozen=True)
class _PredictionOptions(TableOptions):
    predicted: Column = None

    @property
    def columns(self) -> dict[str, int | str]:
        return super().columns | ({} if self.predicted is None else {"predicted": self.predicted})


def _whole(source: FileInput, plan: ColumnPlan) -> Side:
    """Parse a file in one piece, since all its labels decide the scheme."""
    return plan, plan.parse(Block(b"".join(block.data for block in source.text.blocks), 1))


def _two_columns(source: FileInput, predicted: Column) -> list[Side]:
    if source.format == "conllu":
        raise ParameterError(f"{source.name} is CoNLL-U; give the file of right labels too")
    roles = ROLES._replace(places={"predicted": -1, "label": None, "word": None, "id": None})
    options = _PredictionOptions(**vars(source.options), predicted=predicted)
    plan, table = _whole(source, source.table_plan(found := Table.of(source.text, roles, options)))
    if found.layout.width < 2:
        raise InputError(f"{source.name} needs a right and a predicted label on each line")
    guess = found.columns["predicted"]
    if predicted is None and any(re.fullmatch(r"0\.\d+|.*e-\d+", x) for x in table.column(guess)):
        raise InputError(
            f"{source.name} has probabilities in its last column, {guess}; name the column of "
            "the predicted labels with `predicted=`"
        )
    gold = plan.labels or [(guess - 1) % found.layout.width]
    return [(replace(plan, labels=gold), table), (replace(plan, labels=[guess]), table)]


def _two_files(*sources: FileInput) -> tuple[list[Side], dict[str, float] | None]:
    """The two sides, and the scores of one analysis of a treebank's text against the other."""
    from trfkit._metrics.treebank import aligned_words, read_sentences, treebank_scores

    def side(source: FileInput) -> Side:
        if source.format == "conllu":
            return _whole(source, source.conllu_plan().with_lemmas_as_labels())
        return _whole(source, source.table_plan(Table.of(source.text, ROLES, source.options)))

    (plan, right), (other, given) = sides = list(map(side, sources))
    scores = None
    if plan.fields == other.fields == CONLLU_FIELDS:
        texts = read_sentences(right.text), read_sentences(given.text)
        if scores := treebank_scores(*texts):  # Only words that correspond have labels to compare.
            own, theirs = np.array(aligned_words(*texts)).T
            starts = np.unique(np.searchsorted(own, right.starts))
            right = TokenTable(right.text, right.fields[own], starts, right.lines[own])
            given = TokenTable(given.text, given.fields[theirs], starts, given.lines[theirs])
            sides = [(plan, right), (other, given)]
    faults = np.setxor1d(right.starts, given.starts).tolist()
    if plan.inputs and other.inputs and not scores:
        pairs = zip(right.column(plan.inputs[0]), given.column(other.inputs[0]), strict=False)
        faults += (at for at, (a, b) in enumerate(pairs) if a != b)
    if not len(right.lines) or not len(given.lines):
        raise InputError(f"{plan.source} or {other.source} has no tokens; give both the same")
    if faults:
        lines = [each.lines[min(*faults, len(each.lines) - 1)] for each in (given, right)]
        problem = f"this differs from {plan.source}, line {lines[1]}; give both the same tokens"
        raise at_line(other.source, lines[0], f"{problem} and breaks")
    if plan.fields and plan.fields == other.fields and sources[0].options.label is None:
        # Fields that were not tagged passed through, and would score 1; or they were left empty.
        differing = [at for at in plan.inputs[1:] if plan.fields[at] != "MISC"] + [*plan.labels]
        differing = [at for at in differing if right.column(at) != given.column(at)]
        if tagged := sorted(at for at in differing if {*given.column(at)} != {"_"}):
            sides = [(replace(each, labels=tagged), table) for each, table in sides]
        _log.info(f"the field scored: {', '.join(plan.fields[at] for at in sides[0][0].labels)}")
    return sides, scores
