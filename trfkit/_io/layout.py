"""A table's layout, which reads any part of the file as rows, or as plain text for a C parser."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trfkit._core.errors import ParameterError, at_line
from trfkit._io.cells import Quoting, Splitter
from trfkit._io.text import Block, lines_of

Line = tuple[int, str]
Column = int | str | None

SEPARATORS = {"tab": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
TOTALS = re.compile("(grand |sub)?(totals?|sum):?", re.IGNORECASE)  # Starts a row of sums.

_ROLES = ("word", "label", "id")

logger = logging.getLogger("trfkit")


@dataclass(frozen=True)
class TableOptions:
    """What the user says of a table. A column is a number from 0, or a name in the header."""

    separator: str | None = None
    header: bool | None = None
    word: Column = None
    label: Column = None
    id: Column = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            object.__setattr__(self, "separator", _separator(self.separator))
        if self.header not in (None, True, False):
            raise ParameterError(f"header must be True, False or None, not {self.header!r}")

    @property
    def columns(self) -> dict[str, int | str]:
        return {role: given for role in _ROLES if (given := getattr(self, role)) is not None}


class Roles(NamedTuple):
    """What a model wants of a table."""

    # The names that headers give each role's column, the likeliest first. A line that has those of
    # two keys is a header. A key that is not in `places` serves only for that.
    names: Mapping[str, Sequence[str]]
    # The roles. Where nothing else says which column has one, it takes the first free column (0)
    # or the last (-1), in this order, or else goes without (None).
    places: Mapping[str, int | None] = {}
    # Cells hold running text. Without a header, rows may then differ in width.
    free_text: bool = False
    # A line that starts so is always a comment. One that starts "# " is, if it cannot be a row.
    comments: tuple[str, ...] = ()
    needs_header: bool = False  # Or else options that name the columns. Rows have one width.


class Layout(NamedTuple):
    """How one file's lines become rows. It holds no open file, so it may go to a worker."""

    source: str
    roles: Roles
    options: TableOptions
    splitter: Splitter
    width: int  # The header's, or else the commonest; 0 if there is no row.
    first_line: int = 1  # A title and the header stand before it.
    names: tuple[str, ...] = ()
    header_line: str | None = None
    unused: frozenset[int] = frozenset()  # A data frame's index, or a spreadsheet's empty edge.
    text: int | None = None  # The column of running text, which may be empty or hold spaces.
    has_comments: bool = False
    markup: frozenset[str] = frozenset()  # Whole lines that only frame the rows.
    title: Line | None = None  # A line that is left out, since it cannot be a row.
    doubtful_title: Line | None = None  # One above the header that could be.
    rival: str | None = None  # Another separator, which would give other first cells.

    @property
    def separator(self) -> str:
        return self.splitter.separator

    @property
    def is_plain(self) -> bool:
        """Whether white space alone splits the rows, as the C parser does."""
        unquoted = self.separator in "\t " and self.splitter.quoting is Quoting.NONE
        has_more = self.has_comments or self.markup or (self.names and self.separator == "\t")
        return unquoted and not has_more

    def describe(self) -> str:
        header = f", under the header {', '.join(filter(None, self.names))}" if self.names else ""
        return f"columns separated by {_plural(self.separator)}{header}"

    def check(self, labelled: bool = True) -> None:
        """Refuse what is ambiguous. A text with no label before it may start with any mark."""
        if self.doubtful_title and self.options.header is None:
            number, text = self.doubtful_title
            problem = (
                f"{text!r:.60} could be a row, or a title above the header; give `header=True` to "
                "leave it out, or `header=False` if the file has no header"
            )
            raise at_line(self.source, number, problem)
        if self.rival and labelled:
            problem = (
                f"columns may be separated by white space or by {_plural(self.rival)}; choose with "
                f"`separator='{_spelt(self.rival)}'` or `separator='space'`"
            )
            raise at_line(self.source, self.first_line, problem)
        if self.title:
            number, text = self.title
            logger.warning(f"{self.source}, line {number}: the title {text!r:.60} is left out")

    def rows(self, lines: Iterable[Line]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells. An empty row has none; title, header and comments are no rows.

        Rows have `width` cells, unless they hold free text and there is no header.
        """
        if self.roles.free_text and self.splitter.quoting in (Quoting.DOUBLED, Quoting.NEEDED):
            lines = self.splitter.unbroken(lines)
        lines = iter(lines)
        split, ragged, collapses = self.splitter.split, self.is_ragged, self._collapses
        skipped, marks = {self.header_line, *self.markup}, ("# ", *self.roles.comments)
        for number, line in lines:
            if number < self.first_line or line in skipped:
                continue
            if line.startswith(marks) and self._is_comment(line):
                continue
            # Only free text may hold a line break. Elsewhere an open quote would swallow tokens.
            more = (text for _, text in lines) if self.roles.free_text and '"' in line else ()
            try:
                cells = split(line, more)
            except csv.Error as error:
                problem = (
                    f"the row cannot be split ({error}); put a cell that holds a quote between "
                    'quotes, and double it, as in """", or separate the columns with tabs'
                )
                raise at_line(self.source, number, problem) from None
            if collapses or not any(cells):
                cells = [cell for cell in cells if cell]
            if cells and len(cells) != self.width and not ragged:
                cells = self._fit(number, cells)
            yield number, cells

    def plain(self, block: Block, empty: str | None = None) -> tuple[Block, list[int] | None]:
        """The block as the C parser takes it, and the number that each of its lines had.

        If the layout `is_plain`, lines keep their places, so there are no numbers. Otherwise tabs
        separate the `width` cells, and `empty` stands in for one that has no text.
        """
        if self.is_plain:
            return self._without_headings(block), None
        text, numbers = [], []
        for number, cells in self.rows(lines_of(block)):
            for at, cell in enumerate(cells):
                if not cell and empty is None and at not in self.unused:
                    raise at_line(self.source, number, f"column {at} is empty; fill it in")
                cells[at] = cell.replace("\t", " ") or empty or "_"
            text.append("\t".join(cells) + "\n")
            numbers.append(number)
        return Block("".join(text).encode(), block.first_line), numbers

    def _without_headings(self, block: Block) -> Block:
        data = block.data
        if (above := self.first_line - block.first_line) > 0:
            *headings, rest = data.split(b"\n", above)
            data = b"\n" * len(headings) + rest
        if self.header_line and (header := self.header_line.encode()) in data:
            data = re.sub(b"(?m)^%b$" % re.escape(header), b"", data)  # Joined files repeat it.
        return Block(data, block.first_line)

    @property
    def is_ragged(self) -> bool:
        return self.roles.free_text and not self.names and not self.roles.needs_header

    @property
    def _collapses(self) -> bool:
        """Whether a run of tabs is one separator, as where tokens are lined up."""
        return self.separator == "\t" and not self.roles.free_text and not self.names

    def _is_comment(self, line: str) -> bool:
        if line.startswith(self.roles.comments):
            return True
        return self.has_comments and self.splitter.is_remark(line, self.width)

    def _fit(self, number: int, cells: list[str]) -> list[str]:
        """Allow for separators that an editor added to the end of a row, or took from it."""
        width, count, text = self.width, len(cells), self.text
        if cells[0] == "-DOCSTART-" and not self.roles.free_text:
            return []
        if count > width and self.separator == " " and text == width - 1:
            return [*cells[:text], " ".join(cells[text:])]
        if not any(cells[width:]) and set(range(count, width)) <= self.unused | {text}:
            return cells[:width] + [""] * (width - count)
        problem = (
            f"{count} column{'s' * (count != 1)}, where "
            f"{'the header has' if self.names else 'the other lines have'} {width}; separate them "
            f"all with {_plural(self.separator)} and quote a cell that holds one, or give "
            "`separator=`"
        )
        raise at_line(self.source, number, problem)


def name_key(name: str) -> str:
    """A header's name, whatever its letter case and the marks between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _separator(given: object) -> str:
    if isinstance(given, str):
        separator = (SEPARATORS | {r"\t": "\t"}).get(given.lower(), given)
        if len(separator) == 1 and separator not in '"\n\r\0':
            return separator
    raise ParameterError(
        f"separator must be {', '.join(SEPARATORS)} or one character, not {given!r}"
    )


def _spelt(separator: str) -> str:
    return next((name for name, mark in SEPARATORS.items() if mark == separator), separator)


def _plural(separator: str) -> str:
    return f"{_spelt(separator)}s" if separator in SEPARATORS.values() else repr(separator)
