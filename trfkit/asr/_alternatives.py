"""References in sclite's notation: `{ a / b / @ }` allows any of them, and `(a)` is optional."""

import re
from collections.abc import Iterable

import numpy as np

from trfkit._errors import InputError
from trfkit._io.text import split_tokens

_PART = re.compile(r"\{([^{}]*)\}|([^ {}]+)|([{}])")
_OPTIONAL = re.compile(r"\((.+)\)")
_MAX_CELLS = 50_000_000


class Alternatives(str):
    """A reference that allows several readings. As a string, it is the notation."""

    slots: list[list[list[str]]]  # For each place, the phrases that may stand there.

    def closest(self, words: list[str], fold_case: bool) -> list[str]:
        """The reading with the fewest errors against `words`; of equals, the earlier phrases."""
        if len(self.slots) * len(words) > _MAX_CELLS:
            raise InputError("a reference with alternatives is too long; split the utterance")
        fold = str.casefold if fold_case else str
        target = np.array([fold(word) for word in words], object)
        # remaining[i][j]: the fewest errors of slots i.. against words j..
        remaining = [np.arange(len(words), -1, -1, dtype=np.int32)]
        for slot in reversed(self.slots):
            rows = (_extend(remaining[-1][::-1], map(fold, p[::-1]), target[::-1]) for p in slot)
            remaining.append(np.min(list(rows), 0)[::-1])
        remaining.reverse()
        reading, done = [], np.arange(len(words) + 1, dtype=np.int32)
        for slot, rest in zip(self.slots, remaining[1:], strict=True):
            options = [_extend(done, map(fold, phrase), target) for phrase in slot]
            choice = int(np.argmin([(row + rest).min() for row in options]))
            reading += slot[choice]
            done = options[choice]
        return reading


def parse_alternatives(text: str) -> str:
    """The text itself, or `Alternatives` if it uses the notation."""
    slots = []
    for match in _PART.finditer(text):
        if match[3]:
            raise InputError("a brace has no partner; write { a / b }, without nesting")
        if match[2] is None:
            phrases = (split_tokens(phrase) for phrase in match[1].split("/"))
            slots.append([[word for word in phrase if word != "@"] for phrase in phrases])
        elif optional := _OPTIONAL.fullmatch(match[2]):
            slots.append([[optional[1]], []])
        else:
            slots.append([[match[2]]])
    if "{" not in text and all(len(slot) == 1 for slot in slots):
        return text
    reference = Alternatives(text)
    reference.slots = slots
    return reference


def _extend(row: np.ndarray, phrase: Iterable[str], target: np.ndarray) -> np.ndarray:
    """Levenshtein's row after further reference words. A running minimum makes the insertions."""
    steps = np.arange(len(row), dtype=np.int32)
    for word in phrase:
        diagonal = np.minimum(row[1:] + 1, row[:-1] + (target != word))
        row = np.minimum.accumulate(np.concatenate([row[:1] + 1, diagonal]) - steps) + steps
    return row
