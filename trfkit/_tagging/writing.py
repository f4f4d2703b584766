"""Predictions written into their input, line for line or as spans, and a page to look at."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._io.columns import TokenTable
from trfkit._io.output import replacing
from trfkit._io.text import Block, Source
from trfkit._native.core import Lexicon
from trfkit._tagging.chain.decoding import Decoder, Prediction
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.batch import TokenBatch

if TYPE_CHECKING:
    from trfkit._tagging.lemmas import Lemmatizer

Marked = tuple[Any, ...]  # A text, its spans, and perhaps the class of its paragraph.

_CONFIDENCE = ("Confidence", "SpanConfidence", "SequenceConfidence")
_OWN_FIGURE = rf"({'|'.join(_CONFIDENCE)}|Best\d+(Probability)?)="
_DIGITS = 6  # All that single precision gives.
_PAGE_START = """<!doctype html>
<html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Spans</title>
<style>
body { font: 1rem/2.1 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
p { white-space: pre-wrap; overflow-wrap: anywhere; border-bottom: 1px solid #ddd;
  padding-bottom: .8em }
mark { background: hsl(var(--hue) 80% 85%); padding: .2em .3em; border-radius: .3em }
mark::after { content: attr(data-label); font-size: .7em; font-weight: bold; margin-inline: .5em 0;
  display: inline-block; line-height: 1 }
.wrong { outline: 2px solid #c00 }
.wrong::after { color: #c00; text-decoration: line-through }
.missed { outline: 2px dashed #070 }
p:has(+ .right) { border: 0; margin: 0; padding: 0 }
.right { color: #555; margin-top: 0 }
.right::before { content: "Right: "; font-weight: bold }
.right mark:not(.missed) { background: none; color: inherit }
</style>
<body>
"""
_PAGE_END = "</body>\n</html>\n"
_GOLDEN_ANGLE = 137.5  # Each new hue falls far from all the earlier ones.
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class Answer(NamedTuple):
    """What is printed for some sequences, and what a page shows of them."""

    text: bytes
    marked: Sequence[Marked] = ()
    log_probability: float | None = None  # If it is one sequence, which is to be ranked.


class Writer(NamedTuple):
    """The options of `SequenceTagger.tag_file`."""

    confidence: bool = False
    nbest: int | None = None
    misc: bool = False
    for_page: bool = False
    by_sequence: bool = False
    lemmatizer: Lemmatizer | None = None

    def answers(self, decoder: Decoder, batch: FeatureBatch) -> list[Answer]:
        read, marked = batch.read, marked_texts(decoder, batch) if self.for_page else []
        if read.characters is not None:
            return [Answer(read.characters.spaced(decoder.viterbi(batch)))]
        text, names = (
            (_json_lines(decoder, batch), []) if read.records else _lines(self, decoder, batch)
        )
        if header := _header(read, names):
            text = text if self.by_sequence else text.removeprefix(b"\n")
        if not self.by_sequence:
            return [Answer(header + text, marked)]
        pairs = enumerate(zip(_sequences(text, read), decoder.predictions(batch), strict=True))
        return [
            Answer(header),
            *(Answer(x, marked[k : k + 1], y.log_probability) for k, (x, y) in pairs),
        ]


def least_confident(answers: Iterable[Answer], count: int) -> Iterator[Answer]:
    """Any header, and then the sequences whose best labels are least likely, from the least."""
    import heapq

    headers: list[Answer] = []

    def ranked() -> Iterator[Answer]:
        for answer in answers:
            if answer.log_probability is not None:
                yield answer
            elif answer.text:
                headers.append(answer)

    chosen = heapq.nsmallest(count, ranked(), key=attrgetter("log_probability"))
    yield from headers + chosen


def _sequences(text: bytes, read: TokenBatch) -> list[bytes]:
    """A batch's answer cut into sequences. Those of CoNLL-U keep their comments."""
    lines = text.split(b"\n")
    if read.text is None:
        return [line + b"\n" for line in lines[:-1]]
    feeds = np.flatnonzero(np.frombuffer(read.text.text, np.uint8) == ord("\n"))
    ends = np.searchsorted(feeds, read.text.fields[read.starts[1:] - 1, 0, 0]) + 1
    parts = (lines[a:b] for a, b in itertools.pairwise([0, *ends.tolist()]))
    kept = ([x for x in part if x and not x.startswith(b"-DOCSTART-")] for part in parts)
    return [b"\n".join([*part, b"\n"]) for part in kept]


def _lines(writer: Writer, decoder: Decoder, batch: FeatureBatch) -> tuple[bytes, list[str]]:
    """A file's lines with their labels, and the names of any further columns."""
    read, labels, nbest, misc = batch.read, decoder.chain.labels, writer.nbest, writer.misc
    assert read.text is not None
    table, fields = read.text, read.plan.fields if read.plan else ()
    if misc and ("MISC" not in fields or fields.index("MISC") in read.plan.labels):
        raise ParameterError(
            "`misc=True` needs CoNLL-U whose MISC field is not the label; leave it out"
        )

    names: list[str] = []
    figures: list[list[str]] = []  # For each option, each token's cells with tabs between them.
    if writer.confidence:
        predictions, numbers = decoder.predictions(batch), {x: k for k, x in enumerate(labels)}
        path = np.array([numbers[x] for each in predictions for x in each.labels], np.int32)
        names += _CONFIDENCE
        figures.append([cell for each in predictions for cell in _confidence(each)])
    else:
        path = decoder.viterbi(batch)
    if nbest is not None:
        names += (f"Best{k + 1}{end}" for k in range(nbest) for end in ("", "Probability"))
        figures.append([x for each in decoder.nbest(batch, nbest) for x in _paths(each, nbest)])

    if writer.lemmatizer is not None:
        named = np.array(labels, object)[path].tolist()
        lemmas = list(map(writer.lemmatizer.lemma, read.tokens.column(0), named))
        if fields:
            table = read.plan.parse(Block(_written(table, lemmas, fields.index("LEMMA")), 1))
        else:
            names, figures = [*names, "lemma"], [*figures, lemmas]
    elif fields and read.plan.task:
        raise ParameterError("this model gives no lemmas; leave out `label=`")
    if fields:
        is_tagged = read.plan.task != "only lemmas"
        text = _with_fields(read.plan, table, labels, path) if is_tagged else table.text
        if not figures:
            return text, names
        table = read.plan.parse(Block(text, 1))
    elif not figures:
        return table.labelled(Lexicon(map(str, labels)), path), names
    else:
        figures.insert(0, [str(labels[number]) for number in path.tolist()])
    cells = map("\t".join, zip(*figures, strict=True))
    if misc:
        column = fields.index("MISC")
        merged = (
            _misc(old, names, new) for old, new in zip(table.column(column), cells, strict=True)
        )
        return _written(table, merged, column), names
    return _written(table, cells, None), names


def _with_fields(plan: Any, table: TokenTable, labels: list[Any], path: np.ndarray) -> bytes:
    """CoNLL-U with each part of the labels in its field."""
    parts = [str(label).split(" ", len(plan.labels) - 1) for label in labels]
    if any(len(own) < len(plan.labels) for own in parts):
        raise ParameterError("the model's labels have fewer fields than that; leave out `label=`")
    for k, column in enumerate(plan.labels):
        table, cells = plan.parse(Block(table.text, 1)) if k else table, Lexicon()
        numbers = np.array([cells.add(own[k]) for own in parts], np.int32)
        table = table._replace(text=table.labelled(cells, numbers[path], column))
    return table.text


def _confidence(prediction: Prediction) -> Iterator[str]:
    """The probabilities of each token's label, of its span and of its sequence."""
    spans = ["_"] * len(prediction.labels)
    for start, end, _, probability in prediction.spans:
        spans[start:end] = [f"{probability:.6g}"] * (end - start)
    for token, span in zip(prediction.token_probabilities, spans, strict=True):
        yield f"{token:.6g}\t{span}\t{prediction.probability:.6g}"


def _paths(ranked: list[tuple[list, float]], count: int) -> Iterator[str]:
    """Each token's label on each path, with the path's probability."""
    cells = [[f"{label}\t{chance:.6g}" for label in labels] for labels, chance in ranked]
    cells += [["_\t0"] * len(cells[0])] * (count - len(cells))
    return map("\t".join, zip(*cells, strict=True))


def _misc(old: str, names: list[str], cells: str) -> str:
    """The field with the figures in place of any earlier ones. A bar in a label becomes a comma."""
    kept = [item for item in old.split("|") if item != "_" and not re.match(_OWN_FIGURE, item)]
    pairs = zip(names, cells.replace("|", ",").split("\t"), strict=True)
    return "|".join([*kept, *(f"{name}={value}" for name, value in pairs if value != "_")])


def _written(table: TokenTable, cells: Iterable[str], column: int | None) -> bytes:
    lexicon = Lexicon()
    return table.labelled(lexicon, np.fromiter(map(lexicon.add, cells), np.int32), column)


def _header(read: TokenBatch, names: list[str]) -> bytes:
    """Reading left the header out. It goes back, with names for the new columns."""
    layout = read.plan and read.plan.table and read.plan.table.layout
    if not (read.is_first and layout and layout.names):
        return b""
    header = layout.header_line if layout.is_plain else "\t".join(layout.names)
    return "\t".join([header, "predicted", *names]).encode() + b"\n"


def annotated(decoder: Decoder, batch: FeatureBatch) -> list[dict[str, Any]]:
    """Each document's object, with `spans` set."""
    pairs = zip(batch.read.records, _spans(decoder, batch), strict=True)
    return [{**record.value, "spans": spans} for record, spans in pairs]


def _json_lines(decoder: Decoder, batch: FeatureBatch) -> bytes:
    """The records with their answers."""
    read = batch.read
    key, found = ("spans", _spans) if read.documents else ("predicted", Decoder.labels)
    answers: list[Any] = found(decoder, batch)
    lines = b"".join(
        record.with_keys({key: answer}, replacing=[key])
        if record.text
        # The handler gives JSON's own way to write a lone surrogate.
        else _encode({**record.value, key: answer}).encode(errors="backslashreplace") + b"\n"
        for record, answer in zip(read.records, answers, strict=True)
    )
    for separator in "\x85\u2028\u2029":  # Some readers would end the line there.
        lines = lines.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return lines


def _spans(decoder: Decoder, batch: FeatureBatch) -> list[list[dict[str, Any]]]:
    """The spans found in each sequence, as places in its text."""
    return _placed(batch.read, *decoder.spans(batch))


def marked_texts(decoder: Decoder, batch: FeatureBatch, coder: Any = None) -> list[Marked]:
    """Each sequence's text and spans. With the `coder` of its own labels, errors are marked.

    A sequence that has any is followed by itself, with the right spans.
    """
    read, scheme = batch.read, decoder.chain.span_scheme()
    if not isinstance(read.tokens, TokenTable) or read.characters:
        raise ParameterError("`html=` needs a model of words; leave it out")
    marked = list(zip(read.as_texts().texts, _spans(decoder, batch), strict=True))
    if coder is None or read.gold is None:
        return marked
    labels, gold = list(coder.labels), np.maximum(read.gold, -1)
    known = np.flatnonzero(gold >= 0)
    firsts, ends, kinds = known, known + 1, gold[known]
    if scheme.describes_spans:
        (firsts, ends, kinds), labels = (
            (scheme := scheme.over(labels)).spans(gold, read.starts),
            scheme.type_names,
        )
    rights = _placed(read, firsts, ends, np.array(labels, object)[kinds], np.ones(len(kinds)))
    result, extent = [], itemgetter("start", "end", "label")
    for (text, given), right in zip(marked, rights, strict=True):
        errors = {*map(extent, given)} ^ {*map(extent, right)}
        for kind, spans in [("wrong", given), ("missed", right)][: 1 + bool(errors)]:
            own = [x | {"error": kind * (extent(x) in errors)} for x in spans]
            result.append((text, own) if kind == "wrong" else (text, own, "right"))
    return result


def _placed(read: TokenBatch, *spans: np.ndarray) -> list[list[dict[str, Any]]]:
    """From spans' first tokens, ends, labels and probabilities."""
    (texts, offsets, *_), (firsts, ends, labels, chances) = read.as_texts(), spans
    owners = np.searchsorted(read.starts, firsts, "right") - 1
    columns = owners, offsets[firsts, 0], offsets[ends - 1, 1], labels, chances.round(_DIGITS)
    result: list[list[dict[str, Any]]] = [[] for _ in texts]
    for owner, start, end, label, chance in zip(*(x.tolist() for x in columns), strict=True):
        text = texts[owner][start:end]
        span = {"start": start, "end": end, "label": label, "text": text, "confidence": chance}
        result[owner].append(span)
    return result


def with_page(answers: Iterable[Answer], page: Source | bool) -> Iterator[bytes]:
    """The answers, while their page goes to a file; or with `page=True`, the page in their place.

    It runs no script and fetches nothing.
    """
    hues: dict[str, float] = {}
    with nullcontext() if isinstance(page, bool) else replacing(page) as file:
        parts = (
            (x, "".join(_paragraph(hues, *each) for each in marked)) for x, marked, _ in answers
        )
        for answer, markup in itertools.chain([(b"", _PAGE_START)], parts, [(b"", _PAGE_END)]):
            if file is not None:
                file.write(markup.encode(errors="replace"))
            yield markup.encode(errors="replace") if page is True else answer


def _paragraph(
    hues: dict[str, float], text: str, spans: list[dict[str, Any]], kind: str = ""
) -> str:
    import html

    done, parts = 0, list[str]()
    for span in spans:
        label = html.escape(str(span["label"]))
        hue = hues.setdefault(label, (50 + _GOLDEN_ANGLE * len(hues)) % 360)
        parts += (
            html.escape(text[done : span["start"]]),
            f'<mark class="{span.get("error", "")}" style="--hue:{hue:.0f}" data-label="{label}" '
            f'title="{label}: {span["confidence"]:.0%}">{html.escape(span["text"])}</mark>',
        )
        done = span["end"]
    return f'<p dir="auto" class="{kind}">{"".join(parts)}{html.escape(text[done:])}</p>\n'
