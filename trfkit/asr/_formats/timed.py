"""NIST's time-marked files: STM has references by segment, and CTM a word on each line."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import split_tokens
from trfkit.asr._alternatives import Alternatives, parse_alternatives
from trfkit.asr._formats.rows import Lines, brief, filled

_SIGNATURES = {
    "ctm": re.compile(r"(\S+ ){2}[\d.]+ [\d.]+ \S+( \S+){0,3}"),
    "stm": re.compile(r"(\S+ ){3}[\d.]+ [\d.]+( .*)?"),
}
_IGNORED = re.compile("IGNORE_?TIME_?SEGMENT_?IN_?SCORING", re.IGNORECASE)
_TAGS = re.compile(r"(?<=[^\s\\;]);\S*")

Channel = tuple[str, str]  # A recording and one of its channels, in lower case as sclite has them.

logger = logging.getLogger(__name__)


class Segment(NamedTuple):
    channel: Channel
    speaker: str
    after: float  # Words whose middles lie from here
    before: float  # to here belong to it.


class TimedText(str):
    """The words of a CTM's channel, or of an STM's segment."""

    channel: Channel
    timed: list[tuple[str, float, float]]
    segment: Segment


def format_of(name: str, lines: Lines) -> str | None:
    """Lines of `utt words` can hold numbers too, but no id twice."""
    rows = [fields for _, fields in islice(_rows(lines), 1000)]
    for format, signature in _SIGNATURES.items():
        if name.lower().endswith(f".{format}") and (
            not rows or signature.fullmatch(" ".join(rows[0]))
        ):
            return format
    if len({fields[0] for fields in rows}) < len(rows):
        for format, signature in _SIGNATURES.items():
            if all(signature.fullmatch(" ".join(fields)) for fields in rows):
                return format
    return None


def read_ctm(name: str, lines: Lines) -> dict[str, str]:
    channels = defaultdict(list)
    for number, fields in _rows(lines):
        if len(fields) >= 5 and fields[4].upper().startswith("<ALT"):
            raise at_line(
                name, number, "alternatives are read only in references; give one reading"
            )
        start, duration = _times(name, number, fields, 2, "FILE CHANNEL START DURATION WORD", 5)
        channels[fields[0], fields[1]].append((_untagged(fields[4]), start, start + duration))
    counts, texts = Counter(recording for recording, _ in channels), {}
    for (recording, channel), words in channels.items():
        words.sort(key=lambda word: word[1])
        text = TimedText(" ".join(word for word, _, _ in words))
        text.channel, text.timed = (recording.lower(), channel.lower()), words
        texts[recording if counts[recording] == 1 else f"{recording}-{channel}"] = text
    return dict(texts)


def read_stm(name: str, lines: Lines) -> dict[str, str]:
    """A segment's id is its recording's, with its channel and number if there are several."""
    channels, counts = defaultdict(list), Counter[str]()
    for number, fields in _rows(lines):
        start, end = _times(name, number, fields, 3, "FILE CHANNEL SPEAKER START END WORDS", 5)
        words = fields[5:]
        if words and words[0][0] + words[0][-1] == "<>" and words[0].lower() != "<unk>":
            words = words[1:]  # The segment's labels.
        counts[fields[0]] += 1
        channels[fields[0].lower(), fields[1].lower()].append((start, end, number, fields, words))
    texts = {}
    for channel, segments in channels.items():
        segments.sort(key=lambda segment: segment[0])
        after = -math.inf
        for place, (_, end, number, fields, words) in enumerate(segments, 1):
            # As in sclite, a word between two segments goes to the later one.
            before = math.inf if place == len(segments) else max(end, after)
            segment, after = Segment(channel, fields[2], after, before), before
            if _IGNORED.search(text := " ".join(map(_untagged, words))):
                continue
            try:
                parsed = parse_alternatives(text)
            except InputError as error:
                raise at_line(name, number, str(error)) from None
            reference = parsed if isinstance(parsed, Alternatives) else TimedText(parsed)
            vars(reference)["segment"] = segment
            texts[fields[0] if counts[fields[0]] == 1 else f"{fields[0]}-{fields[1]}-{place}"] = (
                reference
            )
    return dict(texts)


def speakers_of(references: Mapping[str, str]) -> dict[str, str] | None:
    """None unless the references are an STM's."""
    segments = {key: getattr(text, "segment", None) for key, text in references.items()}
    return {key: x.speaker for key, x in segments.items() if x} if all(segments.values()) else None


def ignores_case(references: Mapping[str, str], fold_case: bool) -> bool:
    """Against an STM, case never counts, as in sclite."""
    return fold_case or bool(speakers_of(references))


def by_segment(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> Mapping[str, str]:
    """A CTM's words under the ids of an STM's segments. Other hypotheses stay as they are."""
    timed = [
        text
        for text in hypotheses.values()
        if isinstance(text, TimedText) and hasattr(text, "timed")
    ]
    if not timed or not speakers_of(references):
        return hypotheses
    segments: dict[str, Segment] = {key: vars(text)["segment"] for key, text in references.items()}
    known = {segment.channel for segment in segments.values()}
    heard: dict[Channel, list[tuple[str, float, float]]] = defaultdict(list)
    for text in timed:
        heard[text.channel] += text.timed
    if strays := sorted(heard.keys() - known):
        raise InputError(
            f"recording {strays[0][0]} has no segment on channel {strays[0][1]}; the references "
            f"begin with {' '.join(next(iter(segments.values())).channel)}"
        )
    if silent := sorted(known - heard.keys()):
        logger.warning(
            f"{len(silent):,} of {len(known):,} channels have no word, such as "
            f"{' '.join(silent[0])}; their references count as deleted"
        )
    words, used = {}, Counter[Channel]()
    for key, (channel, _, after, before) in segments.items():
        own, found = heard[channel], list[str]()
        while used[channel] < len(own) and (middle := sum(own[used[channel]][1:]) / 2) < before:
            found += [own[used[channel]][0]] * (middle >= after or bool(found))
            used[channel] += 1
        words[key] = " ".join(found)
    return words


def _rows(lines: Lines) -> Iterator[tuple[int, list[str]]]:
    rows = ((number, split_tokens(line)) for number, line in filled(lines))
    return (row for row in rows if not row[1][0].startswith(";;"))


def _times(
    name: str, number: int, fields: list[str], at: int, layout: str, least: int
) -> list[float]:
    try:
        times = [float(field) for field in fields[at : at + 2]]
        if len(fields) >= least and all(0 <= time < math.inf for time in times):
            return times
    except ValueError:
        pass
    raise at_line(
        name, number, f"expected {layout}, with times in seconds, not {brief(' '.join(fields))}"
    )


def _untagged(word: str) -> str:
    """sclite takes what follows a semicolon for a tag."""
    return _TAGS.sub("", word).replace("\\;", ";") if ";" in word else word
