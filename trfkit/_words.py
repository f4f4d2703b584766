"""Raw text as tokens, at Unicode's word boundaries.

A model keeps its own table of the characters' classes, so that it cuts text as it did in training
whichever version of Unicode is installed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._data.cluster import Portable
from trfkit._io.columns import MAX_SEQUENCE_BYTES, TokenTable
from trfkit._native.templates import CODE_POINTS, cut_words

# These numbers follow the enum of src_c/templates/words.h.
_OTHER, _SPACE, _PICTOGRAPH = 0, 1, 16
_CLASSES = {
    **{"Extend": 2, "Format": 2, "ZWJ": 3, "ALetter": 4, "Hebrew_Letter": 5, "Numeric": 6},
    **{"Katakana": 7, "ExtendNumLet": 8, "MidLetter": 9, "MidNum": 10, "MidNumLet": 11},
    **{"Single_Quote": 12, "Double_Quote": 13, "Regional_Indicator": 14},
}
_ZERO_WIDTH_SPACE = 0x200B  # It separates words in Thai, Khmer and Burmese.

# Characters that Unicode keeps inside a word, and at which annotators often end a span.
TAILORINGS: dict[str, Sequence[int]] = {
    "apostrophes": [*map(ord, "'‘’＇")],
    "full stops": [*map(ord, ".．")],
    "colons": [*map(ord, ":：")],
    "commas and semicolons": [*map(ord, ",;，；")],
    "underscores": [ord("_")],
    "Hangul syllables": range(0xAC00, 0xD7A4),
    "katakana": [*range(0x30A1, 0x3100), *range(0xFF66, 0xFF9E)],
}


class Tokens(NamedTuple):
    table: TokenTable  # Each text is a sequence.
    offsets: np.ndarray  # uint32 [tokens, 2]: the code points of each within its own text


@dataclass(frozen=True)
class Tokenizer(Portable):
    ends: np.ndarray  # int32 [runs]: where each run of code points with one class ends
    classes: np.ndarray  # uint8 [runs]

    @staticmethod
    @cache
    def standard() -> "Tokenizer":
        """Unicode's default boundaries."""
        import regex

        table = np.zeros(CODE_POINTS, np.uint8)
        # The other planes hold only ideographs, private use and no characters.
        for first, end in (0, 0x20000), (0xE0000, 0xE1000):
            codes = np.arange(first, end, dtype="<u4")
            text, own = codes.tobytes().decode("utf-32-le", "surrogatepass"), table[first:end]
            for name, number in _CLASSES.items():
                for run in regex.finditer(rf"\p{{Word_Break={name}}}+", text):
                    own[run.start() : run.end()] = number
            for run in regex.finditer(r"\p{Extended_Pictographic}+", text):
                own[run.start() : run.end()] += _PICTOGRAPH
            for run in regex.finditer(
                r"[\p{White_Space}--\p{Word_Break=ExtendNumLet}]+", text, regex.V1
            ):
                own[run.start() : run.end()] = _SPACE
        table[_ZERO_WIDTH_SPACE] = _SPACE
        return Tokenizer._of(table)

    @staticmethod
    @cache
    def at_spaces() -> "Tokenizer":
        """One that cuts at white space alone."""
        table = np.full(CODE_POINTS, _CLASSES["ALetter"], np.uint8)
        table[[_ZERO_WIDTH_SPACE, *(code for code in range(0x3001) if chr(code).isspace())]] = (
            _SPACE
        )
        return Tokenizer._of(table)

    def tailored(self, name: str) -> "Tokenizer":
        """One for which each of those characters is a token."""
        table = self._table.copy()
        table[TAILORINGS[name]] = _OTHER
        return self._of(table)

    def cut(self, texts: Iterable[str]) -> Tokens:
        encoded = list(map(_utf8, texts))
        bounds = np.cumsum([0, *map(len, encoded)])
        if np.diff(bounds).max(initial=0) > MAX_SEQUENCE_BYTES:
            raise InputError(f"a text may hold {MAX_SEQUENCE_BYTES >> 20} MiB at most; split it")
        text = b"".join(encoded)
        fields, offsets, starts = cut_words(text, bounds, self._table)
        return Tokens(TokenTable(text, fields, starts, np.arange(len(fields))), offsets)

    def state(self) -> dict[str, np.ndarray]:
        return {"word_break_ends": self.ends, "word_break_classes": self.classes}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray]) -> "Tokenizer | None":
        if "word_break_ends" not in arrays:
            return None
        ends, classes = arrays["word_break_ends"], arrays["word_break_classes"]
        if (ends.dtype, classes.dtype, classes.shape) != (np.int32, np.uint8, (ends.size,)) or not (
            ends.ndim == 1 and ends[-1] == CODE_POINTS and (np.diff(ends, prepend=0) > 0).all()
        ):
            raise ValueError("the tokeniser does not cover Unicode")
        return cls(ends, classes)

    @classmethod
    def _of(cls, table: np.ndarray) -> "Tokenizer":
        ends = np.append(np.flatnonzero(np.diff(table)) + 1, CODE_POINTS).astype(np.int32)
        return cls(ends, table[ends - 1])

    @cached_property
    def _table(self) -> np.ndarray:
        return np.repeat(self.classes, np.diff(self.ends, prepend=0))


def _utf8(text: str) -> bytes:
    """Half of a surrogate pair, as JSON holds where an emoji was cut, stays one character."""
    return text.encode(errors="replace")
