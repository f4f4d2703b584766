"""Word segmentation as tagging: a character begins, continues or ends a word, or is one alone."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trfkit._io.columns import TokenTable
from trfkit._io.text import ASCII_SPACE
from trfkit._tagging.inputs.labels import LabelCoder

# By 2·(whether a word starts at the character) + (whether one ends there).
LABELS = ("I", "E", "B", "S")


class Characters(NamedTuple):
    """Lines of text as sequences of characters. White space is no token; it marks a break."""

    table: TokenTable
    breaks: np.ndarray  # bool [tokens + 1]: whether white space comes before the character

    @classmethod
    def of(cls, text: bytes, first_line: int = 1) -> "Characters":
        data = np.frombuffer(text, np.uint8)
        bounds = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
        leads = data[bounds[:-1]]
        is_space = np.isin(leads, list(ASCII_SPACE.encode()))
        kept = np.flatnonzero(~is_space)
        fields = np.stack([bounds[kept], bounds[kept + 1]], 1).astype(np.uint32)[:, None]
        starts = np.append(0, np.searchsorted(kept, np.flatnonzero(leads == ord("\n"))))
        lines = first_line + np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        breaks = np.append(np.append(True, is_space)[kept], True)
        return cls(TokenTable(text, fields, starts, lines), breaks)

    @classmethod
    def of_lines(cls, lines: Iterable[str]) -> "Characters":
        return cls.of("".join(line.replace("\n", " ") + "\n" for line in lines).encode())

    def gold(self, coder: LabelCoder) -> np.ndarray:
        codes = np.array([coder.code(label, "a label") for label in LABELS], np.int32)
        return codes[2 * self.breaks[:-1] + self.breaks[1:]]

    def spaced(self, path: np.ndarray) -> bytes:
        """Each line with one space between its words. `path` holds places in LABELS."""
        table, breaks = self.table, self.breaks[1:].copy()
        breaks[:-1] |= (path[1:] >= 2) | (path[:-1] % 2 == 1)
        breaks[table.starts[table.starts > 0] - 1] = False
        data = np.frombuffer(table.text, np.uint8)
        ends = table.fields[breaks, 0, 1].astype(np.intp)
        text = np.insert(data, ends, 0xFF).tobytes()  # Never in UTF-8.
        return text.translate(None, ASCII_SPACE.replace("\n", "").encode()).replace(b"\xff", b" ")
