"""A tagger's answers against an input's own labels: its scores, and likely errors."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._core.public import public
from trfkit._io.columns import TokenTable
from trfkit._metrics.evaluation import Evaluation, Misfits, Tally
from trfkit._metrics.plausibility import LabelsRead
from trfkit._tagging.chain.decoding import Decoder
from trfkit._tagging.chain.model import Chain
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.batch import ColumnSpec, Input
from trfkit._tagging.inputs.labels import MISSING, Label, LabelCoder
from trfkit._tagging.writing import Marked, marked_texts

Mapper = Callable[..., Iterable[Any]]  # A tagger's `_each_batch`.


@public
class Suspect(NamedTuple):
    """A sequence whose labels a model doubts, and the token that it doubts most.

    `line` is the sequence's first in its file, from 1. `sequence` and `token` count from 0.
    `probability` is what the model gives to that token's `label`.
    """

    line: int | None  # The sequence's first in its file, from 1.
    sequence: int  # From 0,
    token: int  # as is this, within the sequence.
    word: str | None
    label: Label
    probability: float  # Of that label.
    suggestion: Label  # The likeliest other label.


class Scoring:
    """Adds up the scores of one model, or those of each fold's model on what it held out."""

    def __init__(self, chain: Chain, scheme: str | None = None, strict: bool = False) -> None:
        self._chain, self._scheme = chain, chain.span_scheme(scheme)
        self._coder = LabelCoder(chain.labels)
        self._tally = Tally(self._coder.labels, self._scheme, strict=strict)

    def add(
        self,
        mapper: Mapper,
        source: Input,
        allowed_transitions: Any = None,
        *,
        sequences: range | None = None,
        with_confidence: bool = True,
        marked: list[Marked] | None = None,
    ) -> None:
        """Score the input, or only these sequences of it. `marked` gains them, for a page."""
        # Confidences are of the model's own spans, which another scheme may cut differently.
        with_confidence &= self._scheme.form is self._chain.span_scheme().form

        def work(decoder: Decoder, batch: FeatureBatch) -> tuple[Any, ...]:
            read = batch.read
            answers = decoder.answers(batch) if with_confidence else (decoder.viterbi(batch), None)
            misfits = (read.documents and read.documents.misfits) or Misfits()
            texts = [] if marked is None else marked_texts(decoder, batch, self._coder)
            return read.gold, read.starts, read.text and read.text.lines, misfits, texts, *answers

        done, batches = 0, mapper(work, source, allowed_transitions, self._coder)
        for gold, starts, lines, misfits, texts, path, chances in batches:
            if marked is not None:
                marked += texts
            place = partial(_place, source.name, lines, starts, done)
            numbers = np.arange(done, done := done + len(starts) - 1)
            if sequences is not None:
                is_held = (sequences.start <= numbers) & (numbers < sequences.stop)
                gold = np.where(np.repeat(is_held, np.diff(starts)), gold, MISSING)
                # Spans that have no tokens count once in all, with the first fold.
                misfits = misfits._replace(omitted=()) if sequences.start else misfits
            self._tally.add(gold, path, starts, place, misfits, chances)

    def result(self, source: Input) -> Evaluation:
        spec, coder = self._chain.features.spec, self._coder
        fields = spec.schema.field if isinstance(spec, ColumnSpec) else None
        if not (result := self._tally.result(fields.split(",") if fields else ())).tokens:
            raise InputError(f"{source.name} has no labelled token to score; give the right labels")
        found = LabelsRead(source.name, result.labels, result.confusion.sum(1), coder.places)
        is_named = source.file is not None and source.file.label is not None
        found.check_known(len(self._chain.labels), is_named=is_named)
        coder.name_strays(self._scheme)
        return result


def suspects(mapper: Mapper, labels: list[Label], source: Input, count: int) -> list[Suspect]:
    """The sequences with the least probable labels, by the token in each that is worst."""

    def each() -> Iterator[Suspect]:
        done = 0
        for sequences, found in mapper(_worst_tokens, source, None, LabelCoder(labels, grow=False)):
            yield from (x._replace(sequence=done + x.sequence) for x in found)
            done += sequences

    return heapq.nsmallest(count, each(), key=lambda suspect: suspect.probability)


def _worst_tokens(decoder: Decoder, batch: FeatureBatch) -> tuple[int, list[Suspect]]:
    """The number of sequences, and a suspect for each that has a known label."""
    read, labels, found = batch.read, decoder.chain.labels, []
    assert read.gold is not None
    words = read.tokens.column(0) if isinstance(read.tokens, TokenTable) else None
    lines = read.documents.lines if read.documents else [each.line for each in read.records]
    for number, marginals in enumerate(decoder.marginals(batch)):
        first = int(read.starts[number])
        gold = read.gold[first : first + len(marginals)]
        if not len(known := np.flatnonzero(gold >= 0)):
            continue
        t = int(known[marginals[known, gold[known]].argmin()])
        rival = np.where(np.arange(len(labels)) == gold[t], -1, marginals[t]).argmax()
        line = int(read.text.lines[first]) if read.text else lines[number] if lines else None
        word, chance = words[first + t] if words else None, float(marginals[t, gold[t]])
        found.append(Suspect(line or None, number, t, word, labels[gold[t]], chance, labels[rival]))
    return len(read.starts) - 1, found


def _place(name: str, lines: np.ndarray | None, starts: np.ndarray, done: int, token: int) -> str:
    """Where a token stands, in a batch that comes after `done` sequences."""
    if lines is not None:
        return f"{name}, line {lines[token]}"
    number = np.searchsorted(starts, token, "right") - 1
    return f"y[{done + number}][{token - starts[number]}]"
