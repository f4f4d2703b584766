"""Raw text as input: its tokens, and a label for each from the spans of its characters."""

import itertools
import logging
import pickle
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._io.records import Record
from trfkit._io.text import TextFile
from trfkit._metrics.evaluation import Misfits
from trfkit._metrics.spans import BEGIN, END, INSIDE, SINGLE, Scheme
from trfkit._tagging.inputs.annotations import EXAMPLE, AnnotatedText, SpanReader, TextSpan
from trfkit._tagging.inputs.batch import ColumnSpec, Input, Job, Schema, Spec, Texts, TokenBatch
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._words import TAILORINGS, Tokenizer, Tokens

# A file's reader and its records, in runs that end wherever the writer may wait for an answer.
Part = tuple[SpanReader, Iterable[list[Record]]]

BATCH_CHARACTERS = 100_000  # Enough to hide Python's cost for each batch.
_FITTED_BATCHES = 50  # A million tokens show where spans end.
_TAILORING_SHARE = 0.005  # A finer tokeniser must mend more spans than slips of the mouse spoil.
_HELD_BYTES = 16 << 20  # More annotated text than this waits on disk.
_CUT = "start or end inside a token; training widens them, and scoring counts them as missed"
_OVERLAP = "overlap a longer or earlier one; training leaves them out, and scoring misses them"
_NAMED = 5

_log = logging.getLogger("trfkit")


class DocumentInput(Input):
    """JSON documents, plain lines, or the same from Python."""

    def __init__(self, name: str, runs: Iterable[list[Record]], file: Any = None) -> None:
        self.name = name
        self._parts: Iterable[Part] = [(SpanReader(name, file), runs)]

    @classmethod
    def of_lines(cls, file: TextFile) -> "DocumentInput":
        runs = (block.data.decode().split("\n")[:-1] for block in file.blocks)
        records = ([Record({"text": x}, "", file.name, 0) for x in run] for run in runs)
        return cls(file.name, records)

    @classmethod
    def of_objects(cls, name: str, values: Iterable[Any]) -> "DocumentInput":
        records = (Record(x, "", f"{name}[{index}]", 0) for index, x in enumerate(values))
        return cls(name, iter(lambda: list(itertools.islice(records, 1000)), []))

    def followed_by(self, name: str, rest: Iterable["DocumentInput"]) -> "DocumentInput":
        later = (part for each in rest for part in each._parts)
        self.name, self._parts = name, itertools.chain(self._parts, later)
        return self

    def describe(self, spec: Spec) -> str:
        return "raw text, cut at Unicode's word boundaries"

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        return Schema(1, 1, is_text=True)

    def tokenizer(self) -> Tokenizer:
        """Unicode's word boundaries, and more of them where the spans show the need."""

        def misfits(tokenizer: Tokenizer, chosen: Sequence[AnnotatedText]) -> list[AnnotatedText]:
            tokens = tokenizer.cut(document.text for document in chosen)
            return [document for document, *_, is_exact in _placed(chosen, tokens) if not is_exact]

        marked = filter(None, ([x for x in xs if x.spans] for xs in self._corpus.batches()))
        head = [x for batch in itertools.islice(marked, _FITTED_BATCHES) for x in batch]
        if not head:
            raise InputError(f"{self.name} has no accepted span; give JSON lines such as {EXAMPLE}")
        cut = misfits(tokenizer := Tokenizer.standard(), head)
        doubtful = list({id(document): document for document in cut}.values())
        min_gain = _TAILORING_SHARE * sum(len(document.spans) for document in head)
        for name in TAILORINGS if cut else ():
            fewer = misfits(finer := tokenizer.tailored(name), doubtful)
            if (gain := len(cut) - len(fewer)) > min_gain:
                _log.info(f"words are also split at {name}, where {gain:,} spans end")
                tokenizer, cut = finer, fewer
        return tokenizer

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if not isinstance(spec, ColumnSpec) or spec.needed > 1:
            raise ParameterError(
                f"{self.name} is raw text, and the model reads more than the words; give it "
                "tokens as in training, or train on the words alone"
            )
        if spec.characters:
            raise ParameterError(
                f"{self.name} is read as documents, which a segmenter does not take; give it plain "
                "lines with no `format=`, or call segment"
            )
        if coder is not None:
            return self._labelled_jobs(spec.tokenizer or Tokenizer.standard(), coder)
        return (partial(_plain_batch, batch) for batch in self.texts())

    def texts(self) -> Iterator[list[tuple[Record, str]]]:
        """Batches of the documents and their texts, as they come."""
        runs = (reader.texts(run) for reader, own in self._parts for run in own)
        return (batch for run in runs for batch in _batches(run))

    @cached_property
    def _corpus(self) -> "_AnnotatedCorpus":
        return _AnnotatedCorpus(self.name, self._parts)

    def _labelled_jobs(self, tokenizer: Any, coder: LabelCoder) -> Iterator[Job]:
        total, faults = 0, {_CUT: list[str](), _OVERLAP: list[str]()}
        # Labellings that are to be pinned or compared may well differ for one text.
        for documents in self._corpus.batches(merge=coder.grows):
            tokens = tokenizer.cut(texts := [document.text for document in documents])
            gold, misfits = self._coded(documents, tokens, coder, faults)
            total += sum(len(document.spans) for document in documents)
            lines = [document.line for document in documents]
            yield _batch(tokens, texts, misfits, lines)._replace(gold=gold).ready
        self._corpus.close()
        for problem, names in faults.items():
            if names:
                summary = f"{self.name}: {len(names):,} of {total:,} spans {problem}"
                _log.warning("\n  ".join([summary, *names[:_NAMED]]))

    def _coded(
        self,
        documents: Sequence[AnnotatedText],
        tokens: Tokens,
        coder: LabelCoder,
        faults: dict[str, list[str]],
    ) -> tuple[np.ndarray, Misfits]:
        """The tokens' labels, in the scheme of those that the coder has, or else in BIO."""
        scheme = Scheme.of(coder.labels or ["B-", "I-"])
        if not scheme.describes_spans and coder.labels != ["O"]:
            raise InputError(f"{self.name} has spans, and the model's labels mark none")
        marks_starts = scheme.name not in ("io", "ioe1", "ioe2") or not scheme.describes_spans
        marks_ends, label_of = scheme.marks_ends, cache(scheme.label)
        gold = np.full(len(tokens.offsets), coder.code("O", self.name), np.int32)
        is_taken, known = np.zeros(len(gold), bool), list(coder.labels)
        widened, omitted = [], []
        for document, span, first, end, is_exact in _placed(documents, tokens):
            is_omitted = first >= end or is_taken[first:end].any()
            if is_omitted or not is_exact:
                quoted = f"{document.text[span.start : span.end]!r:.40}"
                name = f"{document.place}: {quoted} ({span.label:.40}, {span.start} to {span.end})"
                faults[_OVERLAP if is_omitted else _CUT].append(name)
            if is_omitted:
                omitted.append(span.label)
                continue
            widened += [first] * (not is_exact)
            roles = [BEGIN if marks_starts else INSIDE] + [INSIDE] * (end - first - 1)
            if marks_ends:
                roles[-1] = SINGLE if len(roles) == 1 and marks_starts else END
            labels = (label_of(role, span.label, *known) for role in roles)
            gold[first:end] = [coder.code(label, document.place) for label in labels]
            is_taken[first:end] = True
        return gold, Misfits(widened, omitted)


class _AnnotatedCorpus:
    """All the documents, read before any is used, since a later copy of a text may add spans."""

    def __init__(self, name: str, parts: Iterable[Part]) -> None:
        import tempfile

        self._name, self._places = name, list[int]()
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self.close, hashes, labels = self._file.close, array("q"), set[str]()
        for reader, runs in parts:
            for batch in _batches(reader.annotated(runs)):
                self._places.append(self._file.tell())
                pickle.dump(batch, self._file)
                hashes.extend(hash(document.text) for document in batch)
                labels.update(span.label for document in batch for span in document.spans)
            for note, count in (+reader.notes).items():
                _log.info(f"{reader.name}: {note}: {count:,}")
        values, counts = np.unique(hashes, return_counts=True)
        self._repeated = set(values[counts > 1].tolist())
        # Spans that are one token each, with labels such as B-PER, I-PER and O, mark longer ones.
        self._tags, scheme = sorted(labels), Scheme.of(sorted(labels))
        are_tags = scheme.describes_spans and any(scheme.type_names)
        self._scheme = scheme if are_tags and len(scheme.type_names) < len(labels) else None

    def batches(self, *, merge: bool = False) -> Iterator[list[AnnotatedText]]:
        """With `merge`, each copy of a text has the spans of all. A repeated span counts once."""
        merged: dict[str, dict[TextSpan, None]] = {}
        for batch in self.batches() if merge and self._repeated else ():
            for _, text, spans, _ in (x for x in batch if hash(x.text) in self._repeated):
                merged.setdefault(text, {}).update(dict.fromkeys(spans))
        gaining = 0
        for place in self._places:
            self._file.seek(place)
            batch = pickle.load(self._file)
            for _, text, spans, _ in batch:
                own = dict.fromkeys(self._joined(spans, text))
                spans[:] = merged.get(text, own)
                gaining += len(spans) > len(own)
            yield batch
        if gaining:
            _log.info(
                f"{self._name}: documents given the spans of a copy of their text: {gaining:,}"
            )

    def _joined(self, spans: list[TextSpan], text: str) -> Iterator[TextSpan]:
        if self._scheme is None or not spans:
            return (TextSpan(*span[:3]) for span in spans)
        spans = sorted({TextSpan(*span[:3]) for span in spans})
        numbers = np.array([self._tags.index(span.label) for span in spans])
        gaps = [bool(text[a.end : b.start].strip()) for a, b in itertools.pairwise(spans)]
        found = self._scheme.spans(numbers, np.flatnonzero([True, *gaps, True]))
        return (
            TextSpan(spans[first].start, spans[end - 1].end, self._scheme.type_names[kind])
            for first, end, kind in zip(*found, strict=True)
        )


def _batches(documents: Iterable[Any]) -> Iterator[list[Any]]:
    """Group documents, as tuples whose second item is the text, into batches."""
    batch, size = [], 0
    for document in documents:
        batch.append(document)
        if (size := size + len(document[1]) + 1) >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _plain_batch(read: list[tuple[Record, str]], spec: ColumnSpec) -> TokenBatch:
    records, texts = zip(*read, strict=True)
    tokens = (spec.tokenizer or Tokenizer.standard()).cut(texts)
    return _batch(tokens, texts)._replace(records=records)


def _batch(tokens: Tokens, texts: Sequence[str], *of_labels: Any) -> TokenBatch:
    table, own = tokens.table, Texts(texts, tokens.offsets, *of_labels)
    return TokenBatch(table, table.starts, documents=own, document_starts=np.arange(len(texts)))


def _placed(
    documents: Sequence[AnnotatedText], tokens: Tokens
) -> Iterator[tuple[AnnotatedText, TextSpan, int, int, bool]]:
    """Each document's spans, the longest first, with their tokens and whether those are exact."""
    starts, ends = tokens.offsets.T.tolist()
    bounds = tokens.table.starts.tolist()
    for document, low, high in zip(documents, bounds, bounds[1:], strict=False):
        for span in sorted(document.spans, key=lambda span: (span.start - span.end, span.start)):
            first = bisect_right(ends, span.start, low, high)
            end = bisect_left(starts, span.end, low, high)
            is_exact = first < end and (starts[first], ends[end - 1]) == span[:2]
            yield document, span, first, end, is_exact
