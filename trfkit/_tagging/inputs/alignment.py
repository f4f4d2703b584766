"""From spans of characters to a label on each token, with an account of those that do not fit."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from trfkit._core.errors import InputError
from trfkit._metrics.evaluation import Misfits
from trfkit._metrics.spans import BEGIN, END, INSIDE, SINGLE, Scheme
from trfkit._tagging import settings
from trfkit._tagging.inputs.annotations import UNLABELLED, UNLISTED, Annotated, TextSpan, from_utf16
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.tokenizer import TAILORINGS, Tokenizer, Tokens

_CUT = (
    "start or end inside a token",
    "training widens them to whole tokens, and scoring counts them as missed; check the offsets",
)
_OVERLAP = (
    "overlap a longer or earlier one",
    "a token has one label, so training leaves them out, and scoring counts them as missed",
)
_BLANK = ("hold only white space", "they are left out; check the offsets")
_UNSURE = (
    "follow an emoji, and fit the tokens as well in doccano's UTF-16 units as in code points",
    'they are read as code points; to settle it, write them as "spans" with their "text"',
)
_NAMED = 5

_log = logging.getLogger("trfkit")


class Aligner:
    """Codes one input's documents, and then reports on all of them."""

    def __init__(self, source: str) -> None:
        self.notes: Counter[str] = Counter()
        self._source, self._spans = source, 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._named: list[tuple[tuple[str, str], str]] = []

    def in_code_points(self, document: Annotated) -> Annotated:
        """With its offsets in code points and within its text, and no white space at their ends."""
        text, spans = document.text, document.spans
        if document.may_count_utf16 and not text.isascii():
            spans = self._likelier_units(document)
        kept = []
        for span in spans:
            if span.end > len(text):
                raise InputError(
                    f"{document.place}: a span ends at {span.end}, and the text has {len(text):,} "
                    "characters; count code points, not bytes"
                )
            own = text[span.start : span.end]
            start, end = span.end - len(own.lstrip()), span.start + len(own.rstrip())
            if start < end:
                kept.append(TextSpan(start, end, span.label))
            else:
                self._count(_BLANK, document, span)
        self._spans += len(spans)
        self.notes["repeated spans counted once"] += len(kept) - len(once := [*dict.fromkeys(kept)])
        return Annotated(document.place, text, once)

    def code(
        self, documents: Sequence[Annotated], tokens: Tokens, coder: LabelCoder
    ) -> tuple[np.ndarray, Misfits]:
        """The tokens' labels, in the scheme of those that the coder has, or else in BIO."""
        scheme = Scheme.of(coder.labels or ["B-", "I-"])
        if not scheme.describes_spans and coder.labels != ["O"]:
            raise InputError(f"{self._source} has spans, and the model's labels mark none")
        marks_starts = scheme.name not in ("io", "ioe1", "ioe2") or not scheme.describes_spans
        marks_ends, label_of = scheme.marks_ends, cache(scheme.label)
        gold = np.full(len(tokens.offsets), coder.code("O", self._source), np.int32)
        is_taken, known = np.zeros(len(gold), bool), list(coder.labels)
        widened, omitted = [], []
        for document, span, first, end, is_exact in _placed(documents, tokens):
            if first >= end or is_taken[first:end].any():
                self._count(_OVERLAP if first < end else _BLANK, document, span)
                omitted.append(span.label)
                continue
            if not is_exact:
                self._count(_CUT, document, span)
                widened.append(first)
            roles = [BEGIN if marks_starts else INSIDE] + [INSIDE] * (end - first - 1)
            if marks_ends:
                roles[-1] = SINGLE if len(roles) == 1 and marks_starts else END
            labels = (label_of(role, span.label, *known) for role in roles)
            gold[first:end] = [coder.code(label, document.place) for label in labels]
            is_taken[first:end] = True
        return gold, Misfits(widened, omitted)

    def report(self) -> None:
        for note, count in (+self.notes).items():
            level = logging.WARNING if note in (UNLISTED, UNLABELLED) else logging.INFO
            _log.log(level, f"{self._source}: {note}: {count:,}")
        for (problem, remedy), count in self._counts.items():
            named = [name for kind, name in self._named if kind[0] == problem]
            more = [f"and {count - len(named):,} more"] * (count > len(named))
            summary = f"{self._source}: {count:,} of {self._spans:,} spans {problem}; {remedy}"
            _log.warning("\n  ".join([summary, *named, *more]))

    def _count(self, kind: tuple[str, str], document: Annotated, span: TextSpan) -> None:
        self._counts[kind] += 1
        if self._counts[kind] <= _NAMED:
            quoted = f"{document.text[span.start : span.end]!r:.40}"
            name = f"{document.place}: {quoted} ({span.label:.40}, {span.start} to {span.end})"
            self._named.append((kind, name))

    def _likelier_units(self, document: Annotated) -> list[TextSpan]:
        """Of the two readings of its offsets, that with more of them at the edges of tokens."""
        converted = [from_utf16(span, document.text) for span in document.spans]
        moved = [span for span in converted if span is not None]
        if len(moved) < len(converted) or moved == document.spans:
            return document.spans
        starts, ends = map(set, Tokenizer.standard().cut([document.text]).offsets.T.tolist())
        as_points, as_units = (
            sum((span.start in starts) + (span.end in ends) for span in spans)
            for spans in (document.spans, moved)
        )
        if as_units > as_points or max(span.end for span in document.spans) > len(document.text):
            self.notes["documents whose offsets count UTF-16 units"] += 1
            return moved
        for span, other in zip(document.spans, moved, strict=True):
            if as_units == as_points and span != other:
                self._count(_UNSURE, document, span)
        return document.spans


def fitted_tokenizer(documents: Sequence[Annotated]) -> Tokenizer:
    """Unicode's word boundaries, and more of them where these spans show the need."""

    def misfits(tokenizer: Tokenizer, chosen: Sequence[Annotated]) -> list[Annotated]:
        tokens = tokenizer.cut(document.text for document in chosen)
        return [document for document, *_, is_exact in _placed(chosen, tokens) if not is_exact]

    tokenizer = Tokenizer.standard()
    cut = misfits(tokenizer, [document for document in documents if document.spans])
    doubtful = list({id(document): document for document in cut}.values())
    least = settings.TAILORING_SHARE * sum(len(document.spans) for document in documents)
    for name in TAILORINGS if cut else ():
        fewer = misfits(finer := tokenizer.tailored(name), doubtful)
        if len(cut) - len(fewer) > least:
            _log.info(f"words are also split at {name}, where {len(cut) - len(fewer):,} spans end")
            tokenizer, cut = finer, fewer
    return tokenizer


def _placed(
    documents: Sequence[Annotated], tokens: Tokens
) -> Iterator[tuple[Annotated, TextSpan, int, int, bool]]:
    """Each document's spans, the longest first, with their tokens and whether those are exact."""
    starts, ends = tokens.offsets.T.tolist()
    bounds = tokens.table.starts.tolist()
    for document, low, high in zip(documents, bounds, bounds[1:], strict=False):
        for span in sorted(document.spans, key=lambda span: (span.start - span.end, span.start)):
            first = bisect_right(ends, span.start, low, high)
            end = bisect_left(starts, span.end, low, high)
            is_exact = first < end and (starts[first], ends[end - 1]) == span[:2]
            yield document, span, first, end, is_exact
