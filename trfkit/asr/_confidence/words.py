"""Words with confidences, and their files."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source
from trfkit.asr._formats.rows import plain_name

# JSON allows these as they are, but a terminal must not get them.
_UNESCAPED_CONTROLS = re.compile("[\x7f-\x9f]")


class Word(NamedTuple):
    """A word, the probability that it is right, and its times in seconds if they are known."""

    word: str
    confidence: float
    start: float | None = None
    end: float | None = None


Words = Mapping[str, Sequence[Word]]


def write_words(path: Source, words: Words, *, format: str | None = None) -> None:
    """Write json (an object a line) or ctm, which is the default for a name that ends in .ctm."""
    lines = format_words(words, format or ("ctm" if is_ctm(path) else "json"))
    with replacing_compressed(path) as file:
        file.writelines(lines)


def is_ctm(path: Source) -> bool:
    return plain_name(Path(path)).endswith(".ctm")


def format_words(words: Words, format: str) -> Iterator[bytes]:
    lines = _ctm if checks.choice("format", format, ("json", "ctm")) == "ctm" else _json
    order = sorted(words) if format == "ctm" else words  # sclite needs CTM sorted.
    return (line.encode() for utterance in order for line in lines(utterance, words[utterance]))


def _json(utterance: str, words: Sequence[Word]) -> Iterator[str]:
    entries = [
        {"word": word, "confidence": round(confidence, 6)}
        | ({} if start is None or end is None else {"start": round(start, 3), "end": round(end, 3)})
        for word, confidence, start, end in words
    ]
    text = " ".join(word.word for word in words)
    line = json.dumps({"utt": utterance, "text": text, "words": entries}, ensure_ascii=False)
    yield _UNESCAPED_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", line) + "\n"


def _ctm(utterance: str, words: Sequence[Word]) -> Iterator[str]:
    latest = 0.0
    for word, confidence, start, end in words:
        if start is None or end is None:
            raise InputError(
                f"CTM needs times, and the words of {utterance} have none; write another format"
            )
        latest = max(latest, start)  # Scorers sort by time, which must not reorder the words.
        chance = "" if math.isnan(confidence) else f" {confidence:.6f}"
        yield f"{utterance} 1 {latest:.3f} {max(end - latest, 0):.3f} {word}{chance}\n"
