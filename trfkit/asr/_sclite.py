"""sclite's conventions: its alignment, and its notation for references with several readings.

`{ a / b / @ }` allows any of them, `@` is no word, and `(a)` is optional.
"""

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
_MAX_ALIGNED_CELLS = 1_000_000_000  # Likewise, where each takes a byte.
GAP, SUBSTITUTION = 3, 4  # sclite's weights.
# In choosing a reading, fewer errors come first. Among equals, sclite's weights decide.
_GAP, _SUBSTITUTION, _OMISSION = (1 << 24) + GAP, (1 << 24) + SUBSTITUTION, 2
_DIAGONAL, _DELETION, _INSERTION = range(3)


class Alternatives(str):
    """A reference that allows several readings. As a string, it is the notation."""

    slots: list[Slot]

    def closest(self, units: Sequence[str], split: Callable[[str], Sequence[str]]) -> list[str]:
        """The reading with the fewest errors against `units`. `split` gives a word's units."""
        slots: list[Slot] = []
        for slot in self.slots:
            if slot[1:] == [[OMITTED]] and len(slot[0]) == 1:  # Each of its units is optional.
                slots += [[[unit], [OMITTED]] for unit in split(slot[0][0])]
            else:
                slots.append([[x for w in p for x in (split(w) if w else [w])] for p in slot])
        if sum(len(phrase) for slot in slots for phrase in slot) * len(units) > _MAX_CELLS:
            raise InputError("a reference with alternatives is too long; split the utterance")
        numbers = defaultdict(count(1).__next__, {OMITTED: 0})
        numbered = [[[numbers[unit] for unit in phrase] for phrase in slot] for slot in slots]
        target = np.array([numbers[unit] for unit in units], np.int32)
        spelling = list(numbers)
        return [spelling[number] for number in _choose(numbered, target)]


def parse_alternatives(text: str, *, braces: bool = True) -> str:
    """The text itself, or `Alternatives` if it uses the notation. A CTM's has no braces."""
    if not any(mark in text for mark in "{}(@"):
        return text
    slots = _parse(iter(_BRACES.split(text)), 0)[0] if braces else _word_slots(text)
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


def sclite_alignment(
    said: Sequence[str], written: Sequence[str]
) -> list[tuple[str | None, str | None]]:
    """The alignment that is cheapest by sclite's weights, which may not have the fewest errors.

    Of equals, it is one that ends in a pair, and then one that ends in an insertion.
    """
    if len(said) * len(written) > _MAX_ALIGNED_CELLS:
        raise InputError("a segment is too long to align as sclite does; split it")
    numbers = {word: number for number, word in enumerate(written)}
    target = np.array([numbers[word] for word in written], np.int32)
    moves = np.full((len(said) + 1, len(written) + 1), _INSERTION, np.int8)
    moves[1:, 0] = _DELETION
    row = inserted = GAP * np.arange(len(written) + 1)
    for own, word in zip(moves[1:], said, strict=True):
        diagonal, row = row[:-1] + SUBSTITUTION * (target != numbers.get(word, -1)), row + GAP
        np.minimum(row[1:], diagonal, out=row[1:])
        row = np.minimum.accumulate(row - inserted) + inserted
        gap = np.where(row[1:] == row[:-1] + GAP, _INSERTION, _DELETION)
        own[1:] = np.where(row[1:] == diagonal, _DIAGONAL, gap)
    pairs, i, j = [], len(said), len(written)
    while i or j:
        move = int(moves[i, j])
        i, j = i - (move != _INSERTION), j - (move != _DELETION)
        pairs.append(
            (None if move == _INSERTION else said[i], None if move == _DELETION else written[j])
        )
    return pairs[::-1]
