"""Raw text as input: JSON documents, plain lines, or the same from Python."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from trfkit._core.errors import InputError, ParameterError
from trfkit._io.text import Block
from trfkit._tagging import settings
from trfkit._tagging.inputs import annotations
from trfkit._tagging.inputs.alignment import Aligner, fitted_tokenizer
from trfkit._tagging.inputs.annotations import Annotated, Record
from trfkit._tagging.inputs.batch import ColumnSpec, Documents, Job, Schema, Spec, TokenBatch
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.tokenizer import Tokenizer

Read = tuple[str, Record, str]  # A document's place, its object and its text.

_CHARACTERS_TO_FIT = 5_000_000  # A million tokens show where spans end, and the rest can stream.


class DocumentInput:
    """`runs` end wherever the writer may be waiting for an answer."""

    def __init__(self, name: str, runs: Iterable[Iterable[Read]], kind: str) -> None:
        self.name, self._runs, self._kind = name, runs, kind
        self._aligner = Aligner(name)
        self._annotated: Iterable[Annotated] = self._read_annotations()

    @classmethod
    def of_json(cls, name: str, blocks: Iterable[Block]) -> "DocumentInput":
        return cls(name, map(_read, annotations.json_values(blocks, name)), "JSON documents")

    @classmethod
    def of_lines(cls, name: str, blocks: Iterable[Block]) -> "DocumentInput":
        lines = (block.data.decode().split("\n")[:-1] for block in blocks)
        return cls(name, ([(name, {"text": x}, x) for x in run] for run in lines), "raw lines")

    @classmethod
    def of_objects(cls, name: str, values: Iterable[Any]) -> "DocumentInput":
        places = ((f"{name}[{index}]", value) for index, value in enumerate(values))
        return cls(name, [_read(places)], "Python's documents")

    @classmethod
    def of_several(
        cls, name: str, first: "DocumentInput", rest: Iterable["DocumentInput"]
    ) -> "DocumentInput":
        runs = (run for each in itertools.chain([first], rest) for run in each._runs)
        return cls(name, runs, first._kind)

    def describe(self, spec: Spec) -> str:
        return f"{self._kind}, cut at Unicode's word boundaries"

    def own_attributes(self) -> None:
        return None

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        return Schema(1, 1, spaced_tokens=True)

    def tokenizer(self) -> Tokenizer:
        head, size, has_spans, documents = [], 0, False, iter(self._annotated)
        for document in documents:
            head.append(document)
            size, has_spans = size + len(document.text), has_spans or bool(document.spans)
            if has_spans and size >= _CHARACTERS_TO_FIT:
                break
        if not has_spans:
            raise self._no_spans()
        self._annotated = itertools.chain(head, documents)
        return fitted_tokenizer(head)

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if not isinstance(spec, ColumnSpec) or spec.needed > 1:
            raise ParameterError(
                f"{self.name} is raw text, and the model reads more than the words; give it "
                "tokens as in training, or train on the words alone"
            )
        if spec.characters:
            raise ParameterError(
                f"{self.name} is read as documents, which a segmenter does not take; give it plain "
                "lines with no --format, or call segment"
            )
        if coder is None:
            batches = (batch for run in self._runs for batch in _batches(run, 2))
            return (partial(_plain_batch, batch) for batch in batches)
        return self._labelled_jobs(spec.tokenizer or Tokenizer.standard(), coder)

    def _labelled_jobs(self, tokenizer: Tokenizer, coder: LabelCoder) -> Iterator[Job]:
        for documents in _batches(self._annotated, 1):
            tokens = tokenizer.cut(texts := [document.text for document in documents])
            gold, misfits = self._aligner.code(documents, tokens, coder)
            read = Documents([], texts, tokens.offsets, misfits)
            yield partial(
                _given, TokenBatch(tokens.table, tokens.table.starts, gold, documents=read)
            )
        self._aligner.report()

    def _read_annotations(self) -> Iterator[Annotated]:
        notes = self._aligner.notes
        for run in self._runs:
            for place, record, text in run:
                if document := annotations.annotation_of(record, text, place, notes):
                    yield self._aligner.in_code_points(document)
        if not notes.pop("annotated", 0):
            raise self._no_spans()

    def _no_spans(self) -> InputError:
        return InputError(
            f"{self.name} has no accepted span; give JSON lines such as {annotations.EXAMPLE}"
        )


def _read(values: Iterable[tuple[str, Any]]) -> Iterator[Read]:
    return ((place, *annotations.record_of(value, place)) for place, value in values)


def _batches(items: Iterable[Any], text_at: int) -> Iterator[list[Any]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + len(item[text_at]) + 1) >= settings.BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _plain_batch(read: list[Read], spec: ColumnSpec) -> TokenBatch:
    _, records, texts = zip(*read, strict=True)
    table, offsets = (spec.tokenizer or Tokenizer.standard()).cut(texts)
    return TokenBatch(table, table.starts, documents=Documents(records, texts, offsets))


def _given(batch: TokenBatch, _: Spec) -> TokenBatch:
    return batch
