"""A table's lines split into cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple

from trfkit._io.text import ASCII_SPACE, split_tokens

FACT = re.compile(r"# +[^\W\d][\w ]*(:| =) +\S")  # As in "# Source: X" or "# sent_id = 1".
_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_QUOTED_NAME = re.compile(r'"([^ "]+ ){0,2}[^ "]*[^ ",.?!]"')


class Quoting(Enum):
    """Which pairs of quotes enclose a cell, and so are not its text.

    Programs that write tabs seldom quote, while spreadsheets quote where they must.
    """

    NONE = "none"
    DOUBLED = "those around doubled quotes"
    NEEDED = "those around a quote or a separator"
    ALL = "all"


_CAUSE_TO_QUOTE = {Quoting.DOUBLED: re.compile('"|^$'), Quoting.NEEDED: re.compile('[",;|\t]|^$')}


class Splitter(NamedTuple):
    separator: str  # A space stands for any run of ASCII white space.
    quoting: Quoting = Quoting.NONE

    @classmethod
    def suiting(cls, separator: str, lines: Sequence[str], *, free_text: bool) -> "Splitter":
        """The splitter with the quoting that the lines show. A token may well be a quote."""
        if separator in ",;":
            return cls(separator, Quoting.ALL)
        lines = [line for line in lines if separator in line or separator == " "]
        with_quotes = [line for line in lines if '"' in line]
        if free_text:
            with_quotes = [line for line in with_quotes if not _opens_cell(line, separator)]
        rows = [_raw_cells(line, separator) for line in with_quotes]
        stray = None in rows
        quoted = [{at for at, cell in enumerate(row) if cell[:1] == '"'} for row in rows if row]
        always = set.intersection(*quoted) if len(quoted) == len(lines) > 0 else set()
        # Two columns that are both the token " enclose nothing.
        always = {at for at in always if any(row and row[at].strip('" \t') for row in rows)}
        if separator == " " and free_text and any(len(row or ()) != 2 for row in rows):
            # Among other words, quoted ones are a quotation, unless they are a label or an id.
            is_cell = all(row and (len(row) <= 2 or _QUOTED_NAME.fullmatch(row[0])) for row in rows)
            always &= {0} if is_cell else set()
        if always:
            return cls(separator, Quoting.ALL)
        if separator == " ":
            return cls(separator)
        if free_text:
            return cls(separator, Quoting.DOUBLED if stray else Quoting.NEEDED)
        needed = cls(separator, Quoting.NEEDED)
        shown = any(needed._is_quoted(line) and all(needed.split(line)) for line in with_quotes)
        return needed if shown and not stray else cls(separator)

    def split(self, line: str, more: Iterable[str] = ()) -> list[str]:
        """The cells, trimmed. One whose quotes stay open goes on into `more`, or is a csv.Error."""
        if '"' in line and self._is_quoted(line):
            if self.separator == " ":
                line = line.replace("\t", " ").strip(" ")
            text = _continued(line.rstrip(" "), more)
            cells = next(
                csv.reader(text, delimiter=self.separator, skipinitialspace=True, strict=True)
            )
        elif self.separator == " ":
            return split_tokens(line)
        else:
            cells = line.split(self.separator)
        return [cell.strip(ASCII_SPACE) for cell in cells]

    def unbroken(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """The lines, with a last cell that a spreadsheet wrote over several put on one.

        A quote may be mere text, so the cell must close before another line has a separator.
        """
        held: list[tuple[int, str]] = []
        for line in lines:
            if held and self.separator in line[1]:
                yield from held
                held = []
            if not held and ('"' not in line[1] or not _opens_cell(line[1], self.separator)):
                yield line
                continue
            held.append(line)
            if len(held) > 1 and line[1].count('"') % 2 and line[1].endswith('"'):
                start, _, cell = " ".join(text for _, text in held).rpartition(self.separator)
                yield held[0][0], start + self.separator + (cell if '""' in cell else cell[1:-1])
                held = []
        yield from held

    def filled_cells(self, line: str) -> list[str]:
        """The cells, less empty ones at the end. Bad quotes count as text."""
        try:
            cells = self.split(line)
        except csv.Error:
            cells = Splitter(self.separator).split(line)
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def is_remark(self, line: str, width: int) -> bool:
        """Whether the line is a comment, and not a row whose first cell is `#`."""
        if not line.startswith("# "):
            return False
        if self.separator == " ":
            return bool(FACT.match(line)) or 1 < len(split_tokens(line)) != width > 1
        first, *rest = self.filled_cells(line)
        return first != "#" and (not rest or (self.separator != "\t" and 1 + len(rest) != width))

    def _is_quoted(self, line: str) -> bool:
        if self.quoting in (Quoting.NONE, Quoting.ALL):
            return self.quoting is Quoting.ALL
        cause, cells = _CAUSE_TO_QUOTE[self.quoting], _raw_cells(line, self.separator) or ()
        return any(cell[:1] == '"' and cause.search(cell[1:-1]) for cell in cells)


def _opens_cell(line: str, separator: str) -> bool:
    _, found, last = line.rpartition(separator)
    return bool(found) and separator != " " and last[:1] == '"' and last.count('"') % 2 == 1


def _continued(line: str, more: Iterable[str]) -> Iterator[str]:
    yield line
    yield from (f" {text}" for text in more)


def _raw_cells(line: str, separator: str) -> list[str] | None:
    """The cells with their quotes on, or None if a quote stands where `csv` would write none."""
    if separator == " ":
        line = " ".join(split_tokens(line))
    line = line.rstrip(" ") + separator
    cells, at, pattern = [], 0, _cell_pattern(separator)
    while match := pattern.match(line, at):
        cells.append(match[1] or match[2])
        at = match.end()
    return cells if at == len(line) else None


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    end = re.escape(separator)
    return re.compile(f'(?: *({_QUOTED})|([^"{end}]*)){end}')
