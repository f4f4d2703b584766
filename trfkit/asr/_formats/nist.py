"""NIST's files: trn has `words (id)`, STM references by segment, and CTM a word on each line."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from trfkit._core.errors import InputError
from trfkit._io.text import TextFile
from trfkit.asr._formats.rows import brief, filled, located
from trfkit.asr._sclite import Alternatives, parse_alternatives
from trfkit.asr._transcripts import Segment, Transcript, Words, tidy

# Sphinx adds scores after the id.
_TRN_ID = re.compile(r"\( ?((?:[^ ()]|\([^ ()]*\))+)(?: [-+]?[0-9.][-+0-9.eE]*){0,3} ?\)$")
_MAX_ID_LENGTH = 1_000
_IGNORED = re.compile("IGNORE_?TIME_?SEGMENT_?IN_?SCORING", re.IGNORECASE)
_TAGS = re.compile(r"(?<=[^\s\\;]);\S*")


def read_trn(file: TextFile) -> dict[str, str]:
    texts = {}
    with located(file.name, _statements(file)) as lines:
        for line in lines:
            if not (match := _TRN_ID.search(line, max(len(line) - _MAX_ID_LENGTH, 0))):
                if line.startswith(("**", "# ")):  # With an id, **** is a masked word.
                    continue
                raise InputError("no id at the end; a trn line is WORDS (ID), and a comment has ;;")
            if match[1] in texts:
                raise InputError(f"{brief(match[1])} is there twice; give each line its own id")
            texts[match[1]] = parse_alternatives(line[: match.start()].rstrip(" "))
    return texts


def read_ctm(file: TextFile) -> dict[str, str]:
    """Each channel's words, under its recording's id, and its name if there are several."""
    channels = defaultdict(list)
    with located(file.name, _statements(file)) as lines:
        for fields in (line.split(" ") for line in lines):
            if len(fields) >= 5 and fields[4].upper().startswith("<ALT"):
                raise InputError("a CTM's <ALT> is not read; give one reading, or { } in an STM")
            start, duration = _times(fields, 2, "FILE CHANNEL START DURATION WORD")
            channels[fields[0], fields[1]].append((_untagged(fields[4]), start, start + duration))
    counts, texts = Counter(recording for recording, _ in channels), dict[str, str]()
    for (recording, channel), words in channels.items():
        timed = sorted((word for word in words if word[0] != "@"), key=lambda word: word[1])
        text = _with(
            Transcript.of_timed(timed), timed=timed, channel=(recording.lower(), channel.lower())
        )
        texts[recording if counts[recording] == 1 else f"{recording}-{channel}"] = text
    return texts


def read_stm(file: TextFile) -> dict[str, str]:
    """Each segment's text, under its recording's id, with channel and number if needed."""
    channels, counts = defaultdict(list), Counter[str]()
    with located(file.name, _statements(file)) as lines:
        for fields in (line.split(" ") for line in lines):
            start, end = _times(fields, 3, "FILE CHANNEL SPEAKER START END WORDS")
            words = fields[5:]
            if words and words[0][0] + words[0][-1] == "<>" and words[0].lower() != "<unk>":
                words = words[1:]  # The segment's labels.
            text = parse_alternatives(" ".join(map(_untagged, words)))
            counts[fields[0]] += 1
            channels[fields[0].lower(), fields[1].lower()].append((start, end, fields[:3], text))
    texts = {}
    for channel, segments in channels.items():
        segments.sort(key=lambda segment: segment[0])
        after = -math.inf
        for place, (_, end, (recording, side, speaker), text) in enumerate(segments, 1):
            # As in sclite, a word between two segments goes to the later one.
            before = math.inf if place == len(segments) else max(end, after)
            segment, after = Segment(channel, speaker, after, before), before
            if not _IGNORED.search(text):
                key = recording if counts[recording] == 1 else f"{recording}-{side}-{place}"
                texts[key] = _with(text, segment=segment)
    return texts


def ctm_lines(words: Words) -> Iterator[str]:
    """Sorted, as sclite needs them. A confidence of NaN is left out."""
    for utterance in sorted(words):
        latest = 0.0
        for word, confidence, start, end in words[utterance]:
            if start is None or end is None:
                raise InputError(f"CTM needs times, and {utterance} has none; write another format")
            latest = max(latest, start)  # Scorers sort by time, which must not reorder the words.
            chance = "" if math.isnan(confidence) else f" {confidence:.6f}"
            yield f"{utterance} 1 {latest:.3f} {max(end - latest, 0):.3f} {word}{chance}"


def _with(text: str, **facts: object) -> str:
    """The text, as an object that has these attributes."""
    parsed = text if isinstance(text, Alternatives) else parse_alternatives(text, braces=False)
    text = parsed if isinstance(parsed, Alternatives) else Transcript(text)
    vars(text).update(facts)
    return text


def _statements(file: TextFile) -> Iterator[tuple[int, str]]:
    lines = ((number, tidy(line)) for number, line in filled(file))
    return (line for line in lines if not line[1].startswith(";;"))


def _times(fields: list[str], at: int, layout: str) -> tuple[float, float]:
    try:
        first, second = map(float, fields[at : at + 2])
        if len(fields) >= 5 and math.isfinite(first) and 0 <= second < math.inf:
            return first, second
    except ValueError:
        pass
    raise InputError(f"expected {layout}, with times in seconds, not {brief(' '.join(fields))}")


def _untagged(word: str) -> str:
    """The word without what follows a semicolon, which sclite takes for a tag."""
    return _TAGS.sub("", word).replace("\\;", ";") if ";" in word else word
