"""References in sclite's notation: `{ a / b / @ }` allows any of them, and `(a)` is optional."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, product

import numpy as np

from trfkit._core.errors import InputError

Slot = list[list[str]]  # The phrases that may stand at one place.

OMITTED = ""  # In a phrase: an optional word that was not said. sclite counts it as right.

_BRACES = re.compile(r"([{}])")
_OPTIONAL = re.compile(r"\((.+)\)")
_MAX_DEPTH = 20
_MAX_PHRASES = 10_000  # In one pair of braces.
_MAX_CELLS = 2_500_000_000  # Reference words times hypothesis words.
# Fewer errors come first. Among equals, sclite's weights decide.
_ERROR = 1 << 24
_GAP, _SUBSTITUTION, _OMISSION = _ERROR + 3, _ERROR + 4, 2


class Alternatives(str):
    """A reference that allows several readings. As a string, it is the notation."""

    slots: list[Slot]

    def closest(self, words: Sequence[str], normalise: Callable[[str], str]) -> list[str]:
        """The reading with the fewest errors against `words`, which are normalised already."""
        if sum(len(phrase) for slot in self.slots for phrase in slot) * len(words) > _MAX_CELLS:
            raise InputError("a reference with alternatives is too long; split the utterance")
        numbers = defaultdict(count(1).__next__, {OMITTED: 0})
        slots = [
            [[numbers[word] for word in _normalised(phrase, normalise)] for phrase in slot]
            for slot in self.slots
        ]
        target = np.array([numbers[word] for word in words], np.int32)
        spelling = list(numbers)
        return [spelling[number] for number in _choose(slots, target)]


def parse_alternatives(text: str) -> str:
    """The text itself, or `Alternatives` if it uses the notation."""
    if not any(mark in text for mark in "{}(@"):
        return text
    [slots] = _parse(iter(_BRACES.split(text)), 0)
    if slots == [[[word]] for word in text.split(" ")]:
        return text
    reference = Alternatives(text)
    reference.slots = slots
    return reference


def _parse(parts: Iterator[str], depth: int) -> list[list[Slot]]:
    """The slots of each branch, up to the brace that closes this depth."""
    branches: list[list[Slot]] = [[]]
    for part in parts:
        if part == "{":
            if depth == _MAX_DEPTH:
                raise InputError(f"braces may be nested {_MAX_DEPTH} deep at most")
            branches[-1].append(_phrases(_parse(parts, depth + 1)))
        elif part == "}":
            if depth:
                return branches
            break
        else:
            first, *others = part.split("/") if depth else [part]
            branches[-1] += _word_slots(first)
            branches += map(_word_slots, others)
    else:
        if not depth:
            return branches
    raise InputError("a brace has no partner; write { a / b }")


def _word_slots(text: str) -> list[Slot]:
    words = (word for word in text.split(" ") if word not in ("", "@"))
    return [[[match[1]], [OMITTED]] if (match := _OPTIONAL.fullmatch(w)) else [[w]] for w in words]


def _phrases(branches: list[list[Slot]]) -> Slot:
    if sum(math.prod(map(len, slots)) for slots in branches) > _MAX_PHRASES:
        raise InputError(f"a pair of braces may allow {_MAX_PHRASES:,} readings at most; split it")
    return [list(chain(*parts)) for slots in branches for parts in product(*slots)]


def _normalised(phrase: list[str], normalise: Callable[[str], str]) -> Iterator[str]:
    return (new for word in phrase if (new := normalise(word)) or word == OMITTED)


def _choose(slots: Sequence[list[list[int]]], target: np.ndarray) -> list[int]:
    """Hirschberg's division, which keeps two rows: find where the middle slot meets the target."""
    if all(len(slot) == 1 for slot in slots):
        return [word for slot in slots for word in slot[0]]
    if len(slots) == 1:
        return min(slots[0], key=lambda phrase: _costs([[phrase]], target)[-1])
    left, right = slots[: len(slots) // 2], slots[len(slots) // 2 :]
    backwards = [[phrase[::-1] for phrase in slot] for slot in reversed(right)]
    cut = np.argmin(_costs(left, target) + _costs(backwards, target[::-1])[::-1])
    return _choose(left, target[:cut]) + _choose(right, target[cut:])


def _costs(slots: Sequence[list[list[int]]], target: np.ndarray) -> np.ndarray:
    """The least cost of the slots against each beginning of the target.

    Rows are kept less the cost of inserting that beginning, so a running minimum makes insertions.
    """

    def extend(row: np.ndarray, phrase: list[int]) -> np.ndarray:
        for word in phrase:
            if not word:
                row = row + _OMISSION
                continue
            diagonal = row[:-1] + np.where(target == word, -_GAP, _SUBSTITUTION - _GAP)
            row = row + _GAP
            np.minimum(row[1:], diagonal, out=row[1:])
            np.minimum.accumulate(row, out=row)
        return row

    row = np.zeros(len(target) + 1, np.int64)
    for first, *others in slots:
        above, row = row, extend(row, first)
        for phrase in others:
            row = np.minimum(row, extend(above, phrase))
    return row + _GAP * np.arange(len(row))
