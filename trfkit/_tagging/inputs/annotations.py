"""Texts and their spans in the JSON that Prodigy, doccano, spaCy and Label Studio export."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import Block

Record = Mapping[str, Any]

# An object, perhaps in an array, or after its text as in spaCy's training pairs.
STARTS_AS_JSON = re.compile(rb'\s*(\[\s*){0,2}("([^"\\]|\\.)*"\s*,\s*)?\{\s*"[^"\n]*"\s*:')

_STARTS_WHOLE_FILE = re.compile(rb'\s*(\[\s*[^\s"]|[\[{][ \t]*\n)')
_SPAN_KEYS = ("ents", "entities", "label", "labels", "annotations")
# These notes are warnings.
UNLISTED = "documents that have no list of spans, and are taken to have no span"
UNLABELLED = 'regions left out for having no "labels"'
_BOOKKEEPING = ("annotator", "created_at", "updated_at")  # In Label Studio's JSON-MIN.
EXAMPLE = '{"text": "Ada wrote", "spans": [{"start": 0, "end": 3, "label": "PER"}]}'


class TextSpan(NamedTuple):
    start: int
    end: int
    label: str


class Annotated(NamedTuple):
    place: str
    text: str
    spans: list[TextSpan]
    # doccano counts UTF-16 units unless it is told otherwise, and its export does not say which.
    may_count_utf16: bool = False


def json_values(blocks: Iterable[Block], source: str) -> Iterator[list[tuple[str, Any]]]:
    """Runs of (place, value), from JSON lines as they come, or from one array, which is held."""
    filled = itertools.dropwhile(lambda block: block.data.isspace(), blocks)
    for number, block in enumerate(filled):
        if number == 0 and _STARTS_WHOLE_FILE.match(block.data):
            whole = b"".join(part.data for part in itertools.chain([block], filled))
            value = _parse(whole, source, block.first_line)
            items = value if isinstance(value, list) else [value]
            yield [(f"{source}, item {k}", item) for k, item in enumerate(items, 1)]
            return
        yield [
            (f"{source}, line {line}", _parse(data, source, line))
            for line, data in enumerate(block.data.split(b"\n"), block.first_line)
            if data.strip()
        ]


def record_of(value: Any, place: str) -> tuple[Record, str]:
    """The document as an object, and its text."""
    if isinstance(value, str):
        return {"text": value}, value
    if isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], Mapping):
        value = {**value[1], "text": value[0]}
    if isinstance(value, Mapping):
        text = value.get("text", value.get("data"))
        if text is None and "annotation_id" in value:
            text = {key: item for key, item in value.items() if key not in _BOOKKEEPING}
        if isinstance(text, Mapping):  # Label Studio's, under a name that the project chooses.
            texts = [item for item in text.values() if isinstance(item, str)]
            text = text.get("text", texts[0] if len(texts) == 1 else None)
        if isinstance(text, str):
            return value, text
    raise InputError(f'{place}: this has no string under "text"; a document is {EXAMPLE}')


def annotation_of(record: Record, text: str, place: str, notes: Counter[str]) -> Annotated | None:
    """None if the document was turned down. `notes` counts what is left out or altered."""
    if (answer := record.get("answer")) in ("reject", "ignore"):
        notes[f'documents left out for the answer "{answer}"'] += 1
        return None
    key: str | None
    if isinstance(record.get("data"), Mapping) and "spans" not in record:
        key, items = "result", _task_results(record, notes)
        if items is None:
            return None
    else:
        key, items = _listed_spans(record)
    notes["annotated"] += key is not None or answer is not None
    notes[UNLISTED] += key is None and answer is None and "annotation_id" not in record
    spans = []
    for item in items:
        if isinstance(item, Mapping) and item.get("answer") in ("reject", "ignore"):
            notes["rejected spans left out"] += 1
        else:
            spans += _spans(item, text, place)
    is_doccano = bool(items) and (
        "start_offset" in items[0] if isinstance(items[0], Mapping) else key in ("label", "labels")
    )
    return Annotated(place, text, spans, is_doccano)


def from_utf16(span: TextSpan, text: str) -> TextSpan | None:
    """The span, were its offsets UTF-16 units, as JavaScript's are. None if they cannot be."""
    units = text.encode("utf-16-le", "surrogatepass")
    if 2 * span.end > len(units):
        return None
    start, end = (len(units[: 2 * at].decode("utf-16-le", "surrogatepass")) for at in span[:2])
    return TextSpan(start, end, span.label)


def _parse(data: bytes, source: str, line: int) -> Any:
    try:
        return json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        problem = (
            f"this is not JSON ({getattr(error, 'msg', error)}); put one object on each line, "
            "or give plain text with --format raw"
        )
        raise at_line(source, line + getattr(error, "lineno", 1) - 1, problem) from None


def _listed_spans(record: Record) -> tuple[str | None, list[Any]]:
    """The key and the spans. `spans` comes first, since tagging sets it; then any that has some."""
    if isinstance(items := record.get("spans"), list | tuple):
        return "spans", list(items)
    # Label Studio's JSON-MIN has a list for each of the project's controls, under its name.
    lists = {key: x for key, x in record.items() if isinstance(x, list) and any(map(_is_region, x))}
    if lists:
        return "result", [item for items in lists.values() for item in items]
    for key in _SPAN_KEYS:
        # Beside spans, the same names serve for a whole text's categories.
        if isinstance(items := record.get(key), list | tuple) and not (
            key in ("label", "labels") and items and isinstance(items[0], str)
        ):
            lists[key] = list(items)
    if isinstance(groups := record.get("spans"), Mapping):  # spaCy's span groups.
        parts = (group if isinstance(group, list) else [group] for group in groups.values())
        lists["spans"] = list(itertools.chain.from_iterable(parts))
    return max(lists.items(), key=lambda pair: bool(pair[1]), default=(None, []))


def _is_region(value: Any) -> bool:
    return isinstance(value, Mapping) and {"start", "labels"} <= value.keys()


def _task_results(task: Record, notes: Counter[str]) -> list[Any] | None:
    """The spans of a Label Studio task: its ground truth's, or its last annotation's."""
    done = [
        each
        for each in _objects(task.get("annotations", task.get("completions")))
        if not each.get("was_cancelled")
    ]
    if not done:
        notes["tasks left out as skipped or not annotated"] += 1
        return None
    notes["annotations passed over for a later one, or the ground truth"] += len(done) - 1
    chosen = max(reversed(done), key=lambda each: bool(each.get("ground_truth")))
    values = _objects([result.get("value") for result in _objects(chosen.get("result"))])
    notes[UNLABELLED] += sum("start" in value and not _is_region(value) for value in values)
    return list(filter(_is_region, values))


def _objects(items: Any) -> list[Record]:
    return [item for item in items if isinstance(item, Mapping)] if isinstance(items, list) else []


def _spans(item: Any, text: str, place: str) -> list[TextSpan]:
    """One for each of the item's labels."""
    start = end = labels = quoted = None
    if isinstance(item, Mapping):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        labels, quoted = item.get("label", item.get("labels")), item.get("text")
    elif isinstance(item, list | tuple) and len(item) == 3:
        start, end, labels = item
    start, end = (
        int(at) if isinstance(at, float) and at.is_integer() else at for at in (start, end)
    )
    labels = labels if isinstance(labels, list) and labels else [labels]
    if not (
        all(isinstance(at, Integral) and not isinstance(at, bool) for at in (start, end))
        and all(isinstance(label, str | Integral) and label != "" for label in labels)
    ):
        raise InputError(
            f"{place}: the span {item!r:.80} needs two whole numbers and a label, as in {EXAMPLE}"
        )
    assert start is not None
    assert end is not None
    span = TextSpan(int(start), int(end), "")
    if not 0 <= span.start < span.end:
        raise InputError(f"{place}: the span {item!r:.80} must end after it starts, from 0")
    if isinstance(quoted, str) and not _agrees(text[span.start : span.end], quoted):
        moved = from_utf16(span, text)
        if moved is None or not _agrees(text[moved.start : moved.end], quoted):
            raise InputError(
                f"{place}: the span {quoted!r:.40} has the offsets {start} to {end}, where the "
                f"text has {text[span.start : span.end]!r:.40}; count code points from 0, up to "
                "the first after the span"
            )
        span = moved
    return [span._replace(label=str(label).encode(errors="replace").decode()) for label in labels]


def _agrees(found: str, quoted: str) -> bool:
    """Tools change the white space of a span's text, and Label Studio writes a line end as \\n."""
    return "".join(found.replace("\\n", "").split()) == "".join(quoted.replace("\\n", "").split())
