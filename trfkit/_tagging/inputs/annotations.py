"""Texts and their spans in the JSON that Prodigy, doccano, spaCy and Label Studio export.

Tools disagree on which key holds the text and on what an offset counts, and say neither. Both are
settled by checking the spans against the text.
"""

import itertools
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._io.records import Record

EXAMPLE = '{"text": "Ada wrote", "spans": [{"start": 0, "end": 3, "label": "PER"}]}'

_SPAN_KEYS = ("spans", "ents", "entities", "label", "labels", "annotations")
_LABEL_KEYS = ("label", "labels", "entity", "entity_group", "type", "tag")
_BOOKKEEPING = ("annotator", "created_at", "updated_at")  # In Label Studio's JSON-MIN.
_ADDRESS = re.compile(r"(/data/|(https?|s3|gs|azure-blob)://)\S+")
_LETTER = r"(?![\u0e00-\u1dff\u2000-\U0010ffff])[^\W_]"  # Of a script that has spaces.
_IN_WORD = f"(?<={_LETTER}){_LETTER}"  # Slow to compile, so that waits until it is needed.
# For each unit: the strings that it counts otherwise than code points do, and their length in it.
_UNITS: dict[str, tuple[str, Callable[[str], int]]] = {
    "characters": ("(?!)", len),
    "utf-16": ("[\U00010000-\U0010ffff]", lambda _: 2),
    "lf": ("\r\n", lambda _: 1),
    "utf-16-lf": ("\r\n|[\U00010000-\U0010ffff]", lambda found: 3 - len(found)),
    "crlf": ("(?<!\r)\n", lambda _: 2),
    "bytes": ("[^\0-\x7f]", lambda found: len(found.encode(errors="surrogatepass"))),
}
_NEARLY_ALL = 0.9


class TextSpan(NamedTuple):
    start: int
    end: int
    label: str
    quote: str | None = None  # Its own copy of its text.


class AnnotatedText(NamedTuple):
    place: str
    text: str
    spans: list[TextSpan]
    line: int


class Counting(NamedTuple):
    """A way to count offsets. Python's is the default."""

    unit: str = "characters"
    from_1: bool = False
    inclusive: bool = False

    @classmethod
    def named(cls, name: str) -> "Counting":
        names = [*_UNITS, "tokens", "from-1", "inclusive"]
        parts = [checks.choice("offsets", part, names) for part in str(name).split(",")]
        unit = next((part for part in parts if part in names[:-2]), "characters")
        return cls(unit, "from-1" in parts, "inclusive" in parts)

    def __str__(self) -> str:
        return self.unit + ",from-1" * self.from_1 + ",inclusive" * self.inclusive

    def apply(self, spans: list[TextSpan], text: str, tokens: Any) -> list[TextSpan]:
        """The spans in code points. An offset that cannot be one becomes -1."""
        to_start = to_end = _converter(text, self.unit) if self.unit != "tokens" else int
        if self.unit == "tokens" and (places := _token_places(text, tokens)):
            to_start = lambda at: places[at][0] if 0 <= at < len(places) else -1  # noqa: E731
            to_end = lambda at: places[at - 1][1] if 0 < at <= len(places) else -1  # noqa: E731
        elif to_start is int and not (self.from_1 or self.inclusive):
            return spans
        back, more = self.from_1, self.inclusive - self.from_1
        return [TextSpan(to_start(a - back), to_end(b + more), x, y) for a, b, x, y in spans]


_RIVALS = [
    Counting(unit, from_1, inclusive)
    for from_1, inclusive in itertools.product((False, True), repeat=2)
    for unit in (*_UNITS, "tokens")
][1:]


class SpanReader:
    """Reads one file's documents, by the options of its `TaggedFile` if it is not Python's list."""

    def __init__(self, name: str, file: Any = None) -> None:
        self.name, self._file, self.notes = name, file, Counter[str]()
        self._text_key: str | None = file and file.word
        self._is_key_settled = self._text_key is not None
        self._given = Counting.named(file.offsets) if file and file.offsets else None
        if file and file.unannotated is not None:
            checks.choice("unannotated", file.unannotated, ("skip", "empty"))
        # For each rival, of the spans that it moves: how many, and how many fit moved and unmoved.
        self._evidence = {} if self._given else {rival: [0, 0, 0] for rival in _RIVALS}

    def texts(self, records: Iterable[Record]) -> list[tuple[Record, str]]:
        """Each document as an object, and its text."""
        found = [document for record in records for document in _unwrapped(record)]
        if not self._is_key_settled:
            self._settle_text_key(found)
        return [(record, self._text_of(record)) for record in found]

    def annotated(self, runs: Iterable[list[Record]]) -> Iterator[AnnotatedText]:
        """The documents that were not turned down, with their spans in code points."""
        total, inside_words = 0, list[str]()
        for run in runs:
            read = [(record, text, self._spans_of(record)) for record, text in self.texts(run)]
            listed = [(record, text, spans) for record, text, spans in read if spans is not None]
            counting = self._given or self._likeliest_counting(listed)
            for record, text, spans in listed:
                spans = self._checked(record, text, spans, counting)
                total += len(spans)
                inside_words += (_place(record) for x in spans if not x.quote and _cuts(x, text))
                yield AnnotatedText(_place(record), text, spans, record.line)
        if 2 * len(inside_words) > total and not self._given:
            option = ", or give `offsets='characters'`" * bool(self._file)
            raise InputError(
                f"{inside_words[0]}: {len(inside_words):,} of {total:,} spans start or end inside "
                "a word, however their offsets are counted; correct them, or if they are meant, "
                f'give each span its "text"{option}'
            )

    def _settle_text_key(self, records: list[Record]) -> None:
        """The text is under the key that best holds what the spans quote."""
        votes = Counter[str]()
        for record in records[:100]:
            items = itertools.chain(_task_results(record.value)[0] or (), *_lists(record).values())
            quoting = [x for x in items if isinstance(x, Mapping) and type(x.get("text")) is str]
            for (key, text), item in itertools.product(_strings(record).items(), quoting):
                is_there = text.find(item["text"]) == item.get("start")
                votes[key] += is_there + (_squeezed(item["text"]) in _squeezed(text))
        usual = max(votes[key] for key in ("text", "data", "data.text"))
        self._text_key = next((key for key, count in votes.most_common(1) if count > usual), None)
        self._is_key_settled = bool(records)

    def _text_of(self, record: Record) -> str:
        fields, key = record.value, self._text_key
        if key is None and isinstance(text := fields.get("text"), str):
            return text
        strings = _strings(record)
        usual = [] if self._file and self._file.word else ["text", "data", "data.text"]
        for each in [f"{key}", f"data.{key}", *usual]:
            if each in strings:
                return strings[each]
        if not key and _is_task(fields) and len(strings) == 1:  # The project chooses its name.
            return strings.popitem()[1]
        option = ", or name the text's key with `word=`" * bool(self._file)
        raise InputError(
            f'{_place(record)}: this has no string under "{key or "text"}"; a document is '
            f"{EXAMPLE}{option}"
        )

    def _spans_of(self, record: Record) -> list[TextSpan] | None:
        """A document's spans, or None if the document is left out."""
        fields, notes = record.value, self.notes
        if (answer := fields.get("answer")) in ("reject", "ignore"):
            notes[f'documents left out for the answer "{answer}"'] += 1
            return None
        if isinstance(fields.get("data"), Mapping) and "spans" not in fields:
            items, passed_over = _task_results(fields)
            notes["tasks left out as skipped or not annotated"] += items is None
            notes["annotations passed over for a later one, or the ground truth"] += passed_over
        else:
            items = self._listed(record)
        if items is None:
            return None
        kept = [x for x in items if not _is_turned_down(x)]
        notes["rejected spans left out"] += len(items) - len(kept)
        return [span for item in kept for span in _spans(item, record)]

    def _listed(self, record: Record) -> list[Any] | None:
        key, treatment = (self._file.label, self._file.unannotated) if self._file else (None, None)
        lists = _lists(record, key)
        filled = {key: items for key, items in lists.items() if items}
        extents = ({x[:3] for y in xs for x in _spans(y, record)} for xs in filled.values())
        if len(filled) > 1 and len({*map(frozenset, extents)}) > 1:
            option = ", or choose with `label=`" * bool(self._file)
            problem = f"{' and '.join(map(repr, filled))} hold different spans; keep one{option}"
            raise InputError(f"{_place(record)}: {problem}")
        # Prodigy and Label Studio's JSON-MIN leave out a list that would be empty.
        if lists or treatment == "empty" or record.value.keys() & {"answer", "annotation_id"}:
            return next(iter(filled.values()), [])
        for name in "ents", "entities":
            if unread := record.value.get(name):
                raise _bad_span(unread[0] if isinstance(unread, list) else unread, record)
        if treatment is None:
            option = ", or give `unannotated='skip'` or `unannotated='empty'`" * bool(self._file)
            raise InputError(
                f"{_place(record)}: this has no list of spans, as in {EXAMPLE}; remove it if it "
                f"was not annotated, or else give it an empty list{option}"
            )
        self.notes["documents left out for having no list of spans"] += 1
        return None

    def _likeliest_counting(self, read: list[tuple[Record, str, list[TextSpan]]]) -> Counting:
        """Code points, unless a rival fits nearly all the spans that it moves, and far more."""
        evidence, doubted = self._evidence, None
        for record, text, spans in (each for each in read if each[2]):
            tokens, fitting = record.value.get("tokens"), [_fits(span, text) for span in spans]
            units = {unit for unit, (pattern, _) in _UNITS.items() if re.search(pattern, text)}
            units |= {"tokens"} if _token_places(text, tokens) else set()
            tallies: dict[Counting, list[int]] = {}
            for rival, counts in evidence.items():
                same = rival if rival.unit in units else rival._replace(unit="characters")
                if same not in tallies:
                    pairs = zip(same.apply(spans, text, tokens), spans, fitting, strict=True)
                    moved = [(1, _fits(new, text), fits) for new, old, fits in pairs if new != old]
                    tallies[same] = [*map(sum, zip((0, 0, 0), *moved, strict=True))]
                counts[:] = map(sum, zip(counts, tallies[same], strict=True))
            if tallies.get(Counting("utf-16"), [0])[0] and _is_doccanos(record.value):
                doubted = doubted or record
        # Rivals that have lost are tried no further.
        self._evidence = {x: n for x, n in evidence.items() if n[0] < 50 or 2 * n[1] > n[0]}
        gains = {
            rival: fits - unmoved
            for rival, (moved, fits, unmoved) in evidence.items()
            if fits >= max(_NEARLY_ALL * moved, 2 * unmoved, 1)
        }
        _, fits, unmoved = evidence.get(Counting("utf-16"), (0, 0, 0))
        if self._file and doubted and not gains and fits >= unmoved > 0:
            raise InputError(
                f"{doubted.place}: after an emoji, the spans fit as well in doccano's UTF-16 units "
                "as in code points; give `offsets='utf-16'` or `offsets='characters'`"
            )
        return max(gains, key=gains.__getitem__, default=Counting())

    def _checked(
        self, record: Record, text: str, spans: list[TextSpan], counting: Counting
    ) -> list[TextSpan]:
        """The spans in code points, checked to lie within the text, and trimmed of spaces."""
        if not spans:
            return spans
        tokens, quoting = record.value.get("tokens"), [x for x in spans if x.quote is not None]
        is_address = _ADDRESS.fullmatch(text) and (_is_task(record.value) or text.endswith(".txt"))
        if is_address and not any(_fits(span, text) for span in quoting):
            problem = "the text is a path or URL; put what it leads to in its place"
            raise InputError(f"{_place(record)}: {problem}")
        if quoting and not self._given:  # They speak for their own document.
            others = (counting._replace(unit=unit) for unit in (counting.unit, *_UNITS))
            agreeing = (
                x for x in others if all(_fits(y, text) for y in x.apply(quoting, text, tokens))
            )
            counting = next(agreeing, counting)
        if counting != Counting():
            self.notes[f"documents read with `offsets='{counting}'`"] += 1
        kept = []
        for given, span in zip(spans, counting.apply(spans, text, tokens), strict=True):
            own = text[span.start : span.end]
            if not 0 <= span.start < span.end:
                problem = "must end after it starts, from 0"
            elif span.end > len(text):
                problem = f"ends beyond the text, which has {len(text):,} characters"
            elif span.quote is not None and not _fits(span, text):
                problem = f"is {span.quote!r:.40}, where the text has {own!r:.40}"
            else:
                start, end = span.end - len(own.lstrip()), span.start + len(own.rstrip())
                self.notes["spans left out for holding only white space"] += start >= end
                kept += [TextSpan(start, end, span.label, span.quote)] * (start < end)
                continue
            raise InputError(
                f"{_place(record)}: the span from {given.start} to {given.end} {problem}; count "
                "code points from 0, up to the first after the span"
            )
        return kept


def _place(record: Record) -> str:
    return record.place if record.line else record.source  # Python's have no line.


def _unwrapped(record: Record) -> Iterator[Record]:
    """The documents in a record, as objects. One that has to be rebuilt loses its written form."""
    value = record.value
    if isinstance(value, str):
        yield record._replace(value={"text": value}, text="")
    elif is_pair(value):
        yield record._replace(value={**value[1], "text": value[0]}, text="")
    elif not isinstance(value, Mapping):
        raise InputError(f'{_place(record)}: this has no string under "text", as in {EXAMPLE}')
    elif "text" not in value and (lists := list(filter(_lists_documents, value.values()))):
        for item in filter(None, itertools.chain(*lists)):
            yield from _unwrapped(record._replace(value=item, text=""))
    else:
        yield record


def is_pair(value: Any) -> bool:
    """Whether it is a text and its annotations, as spaCy trains on."""
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and isinstance(value[0], str) and isinstance(value[1], Mapping)


def _lists_documents(value: Any) -> bool:
    first = next(filter(None, value), None) if isinstance(value, list) else None
    is_object = isinstance(first, Mapping) and "text" in first
    return is_pair(first) or (is_object and not {"spans", "entities"}.isdisjoint(first or ()))


def _is_task(fields: Mapping[str, Any]) -> bool:
    """Whether it is Label Studio's, in JSON or in JSON-MIN."""
    return isinstance(fields.get("data"), Mapping) or "annotation_id" in fields


def _is_doccanos(fields: Mapping[str, Any]) -> bool:
    items = fields.get("label") or fields.get("labels") or fields.get("entities")
    if not isinstance(items, list) or isinstance(items[0], Mapping):
        return isinstance(items, list) and "start_offset" in items[0]
    return "entities" not in fields


def _is_turned_down(item: Any) -> bool:
    return isinstance(item, Mapping) and item.get("answer") in ("reject", "ignore")


def _strings(record: Record) -> dict[str, str]:
    """The fields that could be the text, by their paths."""
    fields = record.value
    if isinstance(data := fields.get("data"), Mapping):
        fields = {"text": fields.get("text")} | {f"data.{key}": x for key, x in data.items()}
    return {key: x for key, x in fields.items() if isinstance(x, str) and key not in _BOOKKEEPING}


def _lists(record: Record, key: str | None = None) -> dict[str, list[Any]]:
    """The lists of spans, by their keys. Beside spans, the same keys serve for categories."""
    fields = record.value if key is None else {"spans": record.get(str(key))}
    lists = {
        name: list(x) for name in _SPAN_KEYS if isinstance(x := fields.get(name), list | tuple)
    }
    lists = {name: x for name, x in lists.items() if name == "spans" or all(map(_has_start, x[:1]))}
    # Label Studio's JSON-MIN has a list for each of the project's controls, under its name.
    others = (x for name, x in fields.items() if isinstance(x, list) and name != "spans")
    if regions := [item for x in others if x and _is_region(x[0]) for item in x]:
        lists = {name: x for name, x in lists.items() if name == "spans"} | {"regions": regions}
    if isinstance(groups := fields.get("spans"), Mapping) and not any(lists.values()):  # spaCy's.
        lists["spans"] = [y for x in groups.values() for y in (x if isinstance(x, list) else [x])]
    return lists


def _has_start(item: Any) -> bool:
    if isinstance(item, Mapping):
        return "start" in item or "start_offset" in item
    return isinstance(item, list | tuple)


def _is_region(value: Any) -> bool:
    return isinstance(value, Mapping) and "start" in value and "labels" in value


def _task_results(task: Mapping[str, Any]) -> tuple[list[Any] | None, int]:
    """The spans of a task's ground truth or last annotation, and how many others it has."""

    def objects(items: Any) -> list[Mapping[str, Any]]:
        return [x for x in items if isinstance(x, Mapping)] if isinstance(items, list) else []

    annotations = objects(task.get("annotations", task.get("completions")))
    if not (done := [each for each in annotations if not each.get("was_cancelled")]):
        return None, 0
    chosen = max(reversed(done), key=lambda each: bool(each.get("ground_truth")))
    values = (result.get("value") for result in objects(chosen.get("result")))
    return list(filter(_is_region, values)), len(done) - 1


def _spans(item: Any, record: Record) -> list[TextSpan]:
    """The spans that an annotation gives: one for each of its labels."""
    start = end = labels = quote = None
    if isinstance(item, Mapping):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        labels = next((item[key] for key in _LABEL_KEYS if key in item), None)
        quote = item["text"] if isinstance(item.get("text"), str) else None
    elif isinstance(item, list | tuple) and len(item) == 3:
        start, end, labels = item
    ends: list[Any] = [int(x) if type(x) is float and x.is_integer() else x for x in (start, end)]
    labels = labels if isinstance(labels, list) and labels else [labels]
    if not (
        all(isinstance(at, Integral) and not isinstance(at, bool) for at in ends)
        and all(isinstance(label, str | Integral) and label != "" for label in labels)
    ):
        raise _bad_span(item, record)
    names = (str(label).encode(errors="replace").decode() for label in labels)
    return [TextSpan(int(ends[0]), int(ends[1]), name, quote) for name in names]


def _bad_span(item: Any, record: Record) -> InputError:
    problem = f"the span {item!r:.80} needs two whole numbers and a label, as in {EXAMPLE}"
    return InputError(f"{_place(record)}: {problem}")


def _converter(text: str, unit: str) -> Callable[[int], int]:
    """From an offset in that unit to one in code points; -1 if it falls inside a character."""
    pattern, length_of = _UNITS[unit]
    if not (found := list(re.finditer(pattern, text))):
        return int
    extras = [0, *itertools.accumulate(length_of(x[0]) - len(x[0]) for x in found)]
    ends = [x.end() + extra for x, extra in zip(found, extras[1:], strict=True)]

    def convert(offset: int) -> int:
        at = offset - extras[passed := bisect_right(ends, offset)]
        return at if passed == len(found) or at <= found[passed].start() else -1

    return convert


def _token_places(text: str, tokens: Any) -> list[tuple[int, int]]:
    """Where a document's own list of tokens stands in its text. Empty if it does not."""
    places, end = [], 0
    for token in tokens if isinstance(tokens, list) else ():
        if not isinstance(token, str) or (start := text.find(token, end)) < 0:
            return []
        places.append((start, end := start + len(token)))
    return places


def _fits(span: TextSpan, text: str) -> bool:
    """Whether it agrees with its quote, or else starts and ends with a word."""
    if not 0 <= span.start < span.end <= len(text):
        return False
    own = text[span.start : span.end]
    if span.quote is not None:
        return own == span.quote or _squeezed(own) == _squeezed(span.quote)
    return own == own.strip() and not _cuts(span, text)


def _cuts(span: TextSpan, text: str) -> bool:
    match = re.compile(_IN_WORD).match
    return bool(match(text, span.start) or match(text, span.end))


def _squeezed(text: str) -> str:
    """The text without white space, which tools change. Label Studio writes a line end as \n."""
    return "".join(text.replace("\\n", "").split())
