"""Predictions written into their input, line for line or as spans, and a page to look at."""

import html
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._io.columns import TokenTable
from trfkit._io.output import replacing
from trfkit._io.text import Block, Source
from trfkit._native.core import Lexicon
from trfkit._tagging.chain.decoding import Decoder, Prediction
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.batch import TokenBatch

Marked = tuple[str, list[dict[str, Any]]]  # A text and its spans.

_CONFIDENCE = ("Confidence", "SpanConfidence", "SequenceConfidence")
_OWN_FIGURE = re.compile(rf"({'|'.join(_CONFIDENCE)}|Best\d+(Probability)?)=")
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
</style>
<body>
"""
_PAGE_END = "</body>\n</html>\n"
_GOLDEN_ANGLE = 137.5  # Each new hue falls far from all the earlier ones.
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def tagged_text(
    decoder: Decoder,
    batch: FeatureBatch,
    *,
    confidence: bool,
    nbest: int | None,
    misc: bool = False,
) -> bytes:
    read, labels = batch.read, decoder.chain.labels
    if read.characters is not None:
        return read.characters.spaced(decoder.viterbi(batch))
    assert read.text is not None
    table, fields = read.text, read.plan.fields if read.plan else ()
    if misc and ("MISC" not in fields or fields.index("MISC") in read.plan.labels):
        raise ParameterError(
            "`misc=True` needs CoNLL-U whose MISC field is not the label; leave it out"
        )

    names: list[str] = []
    figures: list[list[str]] = []  # For each option, each token's cells with tabs between them.
    if confidence:
        predictions, numbers = decoder.predictions(batch), {x: k for k, x in enumerate(labels)}
        path = np.array([numbers[x] for each in predictions for x in each.labels], np.int32)
        names += _CONFIDENCE
        figures.append([cell for each in predictions for cell in _confidence(each)])
    else:
        path = decoder.viterbi(batch)
    if nbest is not None:
        names += (f"Best{k + 1}{end}" for k in range(nbest) for end in ("", "Probability"))
        figures.append([x for each in decoder.nbest(batch, nbest) for x in _paths(each, nbest)])

    if fields:
        text = _with_fields(read.plan, table, labels, path)
        if not figures:
            return text
        table = read.plan.parse(Block(text, 1))
    elif not figures:
        return _with_header(table.labelled(Lexicon(map(str, labels)), path), read, names)
    else:
        figures.insert(0, [str(labels[number]) for number in path.tolist()])
    cells = map("\t".join, zip(*figures, strict=True))
    if misc:
        column = fields.index("MISC")
        merged = (
            _misc(old, names, new) for old, new in zip(table.column(column), cells, strict=True)
        )
        return _written(table, merged, column)
    return _with_header(_written(table, cells, None), read, names)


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
    kept = [item for item in old.split("|") if item != "_" and not _OWN_FIGURE.match(item)]
    pairs = zip(names, cells.replace("|", ",").split("\t"), strict=True)
    return "|".join([*kept, *(f"{name}={value}" for name, value in pairs if value != "_")])


def _written(table: TokenTable, cells: Iterable[str], column: int | None) -> bytes:
    lexicon = Lexicon()
    return table.labelled(lexicon, np.fromiter(map(lexicon.add, cells), np.int32), column)


def _with_header(text: bytes, read: TokenBatch, names: list[str]) -> bytes:
    """Reading left the header out. It goes back, with names for the new columns."""
    layout = read.plan and read.plan.table and read.plan.table.layout
    if not (read.is_first and layout and layout.names):
        return text
    header = layout.header_line if layout.is_plain else "\t".join(layout.names)
    return "\t".join([header, "predicted", *names]).encode() + b"\n" + text.removeprefix(b"\n")


def annotated(decoder: Decoder, batch: FeatureBatch) -> list[dict[str, Any]]:
    """Each document's object, with `spans` set."""
    pairs = zip(batch.read.records, _spans(decoder, batch), strict=True)
    return [{**record.value, "spans": spans} for record, spans in pairs]


def json_lines(decoder: Decoder, batch: FeatureBatch, *, page: bool) -> tuple[bytes, list[Marked]]:
    """The records with their answers, and for a `page` their texts with the spans."""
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
    return lines, [
        *zip(read.documents.texts, answers, strict=True)
    ] if read.documents and page else []


def _spans(decoder: Decoder, batch: FeatureBatch) -> list[list[dict[str, Any]]]:
    """The spans found in each raw text."""
    assert batch.read.documents is not None
    texts, offsets, *_ = batch.read.documents
    firsts, ends, labels, chances = decoder.spans(batch)
    owners = np.searchsorted(batch.read.starts, firsts, "right") - 1
    columns = owners, offsets[firsts, 0], offsets[ends - 1, 1], labels, chances.round(_DIGITS)
    result: list[list[dict[str, Any]]] = [[] for _ in texts]
    for owner, start, end, label, chance in zip(*(x.tolist() for x in columns), strict=True):
        text = texts[owner][start:end]
        span = {"start": start, "end": end, "label": label, "text": text, "confidence": chance}
        result[owner].append(span)
    return result


def with_page(
    answers: Iterable[tuple[bytes, list[Marked]]], page: Source | bool
) -> Iterator[bytes]:
    """The answers, while their page goes to a file; or with `page=True`, the page in their place.

    It runs no script and fetches nothing.
    """
    hues: dict[str, float] = {}
    with nullcontext() if isinstance(page, bool) else replacing(page) as file:
        parts = ((x, "".join(_paragraph(*each, hues) for each in marked)) for x, marked in answers)
        for answer, markup in itertools.chain([(b"", _PAGE_START)], parts, [(b"", _PAGE_END)]):
            if file is not None:
                file.write(markup.encode(errors="replace"))
            yield markup.encode(errors="replace") if page is True else answer


def _paragraph(text: str, spans: list[dict[str, Any]], hues: dict[str, float]) -> str:
    done, parts = 0, list[str]()
    for span in spans:
        label = html.escape(str(span["label"]))
        hue = hues.setdefault(label, (50 + _GOLDEN_ANGLE * len(hues)) % 360)
        parts += (
            html.escape(text[done : span["start"]]),
            f'<mark style="--hue:{hue:.0f}" data-label="{label}" '
            f'title="{label}: {span["confidence"]:.0%}">{html.escape(span["text"])}</mark>',
        )
        done = span["end"]
    return f'<p dir="auto">{"".join(parts)}{html.escape(text[done:])}</p>\n'
