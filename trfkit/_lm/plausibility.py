"""Signs that a text is not one sentence a line. Each warning names the cause and the remedy."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

_SAMPLE_BYTES = 1 << 14  # The layout is judged by the text's start, which costs no time.
_MIN_LINES = 5  # Fewer may have a separator or a number in common by chance.
_MIN_SHORT_LINES = 50
_NEARLY_ALL = 0.9
_LONGEST_SENTENCE = {False: 1000, True: 6000}  # In words, and in characters.
_SUSPECT_UNKNOWN_RATE = 0.5

_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"[^"]*"\s*:|\["[^"]*"[,\]]|"[^"]*"\s*:\s*["\d\[{])')
_MARKUP = re.compile(r"<\?xml |<!doctype html", re.IGNORECASE)
_UNREAD_MARKER = re.compile(r"^<s>\S|\S</s>$|^<S>|</S>$")
_LETTERS_THEN_DIGITS = re.compile(r"\(?[A-Za-z][\w.-]*\d\)?")
_DIGIT = re.compile(r"\d")

logger = logging.getLogger(__name__)


def with_layout_check(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The same blocks, after a warning if the first looks like another kind of file."""
    if (first := next(blocks, None)) is None:
        return
    sample = first[: first.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    numbered = enumerate(sample.split(b"\n"), 1)
    lines = {n: line.strip()[:_SAMPLE_BYTES].decode(errors="ignore") for n, line in numbered}
    if found := next(_faults({n: line for n, line in lines.items() if line}), None):
        logger.warning(f"{name}, line {found[0]}: {found[1]}")
    yield first
    yield from blocks


def check_lengths(length_counts: np.ndarray, name: str, characters: bool) -> None:
    """Warn if a training text's lines are too long or too short to be sentences."""
    words, unit = (
        length_counts * np.arange(len(length_counts)),
        "characters" if characters else "words",
    )
    if 2 * words[_LONGEST_SENTENCE[characters] + 1 :].sum() > words.sum():
        logger.warning(
            f"{name} is mostly lines of up to {len(words) - 1:,} {unit}, and each is taken as one "
            "sentence; put each sentence on a line of its own"
        )
    lines = length_counts.sum()
    if length_counts[1] / lines >= _NEARLY_ALL and lines >= _MIN_SHORT_LINES and not characters:
        logger.warning(
            f"nearly every line of {name} is a single word; put each sentence on a line with "
            "spaces between its words, or model characters with --characters"
        )


def check_unknown(unknown: int, words: int, name: str) -> bool:
    """Warn, and say so, if the model knows too few of a text's words."""
    if suspect := unknown > _SUSPECT_UNKNOWN_RATE * words:
        logger.warning(
            f"the model does not know {unknown / words:.0%} of the words in {name}, so its scores "
            "and perplexity mean little; match the training text's case and tokenisation"
        )
    return suspect


def _faults(lines: dict[int, str]) -> Iterator[tuple[int, str]]:
    """From the lines that are not blank, by their numbers. The surest sign comes first."""
    if not lines:
        return
    start = min(lines)
    objects = [number for number, line in lines.items() if _JSON.match(line)]
    if objects and (lines[start][0] in "[{" or 2 * len(objects) > len(lines)):
        remedy = "give `lm score` --field, or take the sentences out first, as `jq -r .text` does"
        yield objects[0], f"this is JSON, whose keys and quotes are read as words; {remedy}"
    if _MARKUP.match(lines[start]):
        yield start, "this is XML or HTML, whose tags are read as words; take the text out first"
    for number, line in lines.items():
        if line == "\\data\\":
            yield number, "this is an ARPA model, where sentences are due; check the files' order"
        if _UNREAD_MARKER.search(line):
            remedy = "write <s> and </s> in lower case with a space beside them, or leave them out"
            yield number, f"a sentence marker is read as a word or part of one; {remedy}"
    if len(lines) >= _MIN_LINES:
        yield from _columns(lines)
    yield from _ids(lines)


def _columns(lines: dict[int, str]) -> Iterator[tuple[int, str]]:
    rows = {number: line for number, line in lines.items() if not line.startswith("#")}
    for separator in "\t,;|":
        widths = {number: _width(line, separator) for number, line in rows.items()}
        if (width := _shared(widths)) > 1:
            problem = f"this is a table of {width} columns split at {separator!r}"
            first = next(number for number in widths if widths[number] == width)
            yield first, f"{problem}, and all are read as words; give the sentences' column alone"
    # A tagger's file: short lines of one length, in runs with a blank line after each.
    width = _shared({number: len(line.split()) for number, line in rows.items()})
    runs = sum(number + 1 not in lines for number in lines)
    if 0 < width < 6 and 2 < runs < len(lines) / 3:
        problem = "this looks like one token a line, as for a tagger, and each line is read as a"
        yield min(rows), f"{problem} sentence; put each sentence's words on one line"


def _width(line: str, separator: str) -> int:
    """The line's number of cells. In prose, a space follows each comma or semicolon."""
    if separator == "\t":
        return line.count(separator) + 1
    if separator not in line:
        return 1
    cells = next(csv.reader([line.replace("\r", " ").replace("\0", " ")], delimiter=separator))
    return 1 + sum(not cell.startswith(" ") and cell != "" for cell in cells[1:])


def _shared(values: dict[int, int]) -> int:
    """The value that nearly all the lines have, or 0."""
    for value, count in Counter(values.values()).most_common(1):
        if count >= max(_MIN_LINES, _NEARLY_ALL * len(values)):
            return value
    return 0


def _ids(lines: dict[int, str]) -> Iterator[tuple[int, str]]:
    """Words with a digit that differ on every line, at one end of lines that hold other words."""
    split = {number: line.split() for number, line in lines.items()}
    rows = {number: words for number, words in split.items() if not all(map(_is_id, words))}
    for place, end in ((0, "starts"), (-1, "ends")):
        ids = {words[place]: n for n, words in rows.items() if _is_id(words[place])}
        # Among a few lines, only words such as u1 and (s_2) are sure enough.
        fewest = 2 if all(map(_LETTERS_THEN_DIGITS.fullmatch, ids)) else _MIN_LINES
        if len(ids) >= max(fewest, _NEARLY_ALL * len(lines)):
            example = min(ids, key=ids.__getitem__)
            problem = (
                f"each line {end} with an id, such as {example!r:.40}, which is read as a word"
            )
            yield ids[example], f"{problem}; take the ids off first"


def _is_id(word: str) -> bool:
    return word.isascii() and _DIGIT.search(word) is not None
