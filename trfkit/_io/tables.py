"""The one reader of tables: column files, n-best lists, references and maxent data.

The first lines decide the separator, the quoting, and where the rows begin. The `Layout` that
says so then reads the rest.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile

from trfkit._errors import at_line
from trfkit._io.cells import FACT, Quoting, Splitter
from trfkit._io.layout import SEPARATORS, Kind, Layout, Line, TableOptions, lines_of, name_key
from trfkit._io.text import ASCII_SPACE, Block, Source, name_of, split_tokens

HEAD_LINES = 300  # The layout is decided from so many, blank ones aside.
HEADER_WITHIN = 20  # Lines; a title may stand above it.

_ROWS_TO_TELL_A_TITLE = 10
_INDEX_NAME = re.compile(r"(unnamed: ?[0-9]+)?", re.IGNORECASE)  # What pandas calls its index.
_SPREADSHEET_HINT = re.compile(r'"?sep=(.)"?')


def peek_layout(
    source: Source, blocks: Iterable[Block], kind: Kind, options: TableOptions
) -> tuple[Layout, Iterator[Block]]:
    """The layout, and all the blocks again. It waits for no block after the first with a row."""
    blocks, read = iter(blocks), []
    layout = find_layout(source, (), kind, options)
    for block in blocks:
        read.append(block)
        if block.data.strip():
            lines = chain.from_iterable(map(lines_of, read))
            layout = find_layout(source, lines, kind, options)
            if layout.width or len(read) > HEADER_WITHIN:
                break
    return layout, chain(read, blocks)


def find_layout(source: Source, lines: Iterable[Line], kind: Kind, options: TableOptions) -> Layout:
    """The layout that the first lines show, where the options leave it open."""
    filled = (line for line in lines if line[1].strip(ASCII_SPACE))
    head = [line for line in islice(filled, HEAD_LINES) if not line[1].startswith(kind.comments)]
    separators, first_line = options.separator or "".join(SEPARATORS.values()), 1
    if head and (hint := _SPREADSHEET_HINT.fullmatch(head[0][1])):
        separators, first_line = options.separator or hint[1], head.pop(0)[0] + 1
    blank = Layout(name_of(source), kind, options, Splitter(options.separator or " "), 0)
    if not head:
        return replace(blank, first_line=first_line)
    text = "".join(line for _, line in head)
    present = [each for each in separators if each in text or each == " " or each == separators]
    readings = {separator: _Reading(blank, separator, head) for separator in present}
    if options.header is not False:
        # A line with tabs splits at white space too, and one with ", " nearly does.
        for reading in sorted(readings.values(), key=lambda it: it.splitter.separator == " "):
            if (at := reading.named_header()) is not None:
                return reading.under_header(at)
    choose = _choose_for_text if kind.free_text else _choose_for_tokens
    reading, rival = choose(readings) if len(readings) > 1 else (readings[present[0]], None)
    names_given = any(isinstance(given, str) for given in options.columns.values())
    if options.header or (options.header is None and names_given):
        return reading.under_header(reading.start)
    return replace(reading.without_header(), rival=rival)


class _Reading:
    """The first lines, as one separator splits them."""

    def __init__(self, blank: Layout, separator: str, head: Sequence[Line]) -> None:
        self.blank, self.kind = blank, blank.kind
        texts = [text for _, text in head if not text.startswith("# ")]
        self.splitter = Splitter.suiting(separator, texts, free_text=self.kind.free_text)
        if self.kind.free_text and separator != " ":
            head = list(self.splitter.unbroken(head))
        self.head = [line for line in head if line[1].strip(ASCII_SPACE + separator)] or [*head]
        self.cells = [self.splitter.filled_cells(text) for _, text in self.head]
        if self.splitter.separator == "\t" and not self.kind.free_text:
            self.widths = [sum(map(bool, cells)) for cells in self.cells]
        else:
            self.widths = list(map(len, self.cells))
        pairs = zip(self.head, self.widths, strict=True)
        counts = Counter(n for (_, text), n in pairs if not text.startswith(("# ", "-DOCSTART-")))
        if self.kind.free_text and len(counts) > 1:
            del counts[1]  # A title, or an id with no text.
        # A tie goes to the earlier line, so that an error names the later one.
        self.width = max(counts, key=counts.__getitem__, default=self.widths[0])
        self.start = len(list(takewhile(self._is_heading, range(len(self.head) - 1))))

    def fits(self, at: int) -> bool:
        text = self.head[at][1]
        if self.kind.free_text:
            # An id alone has lost its separator with the empty text after it.
            return self.splitter.separator in text or " " not in text.strip(ASCII_SPACE)
        return self.widths[at] == self.width or text.startswith("-DOCSTART-")

    def is_remark(self, at: int) -> bool:
        text = self.head[at][1]
        if self.kind.free_text and self.splitter.separator == " ":
            return FACT.match(text) is not None
        return self.splitter.is_remark(text, self.width)

    def _is_heading(self, at: int) -> bool:
        """Whether the line, if no row comes before it, is a comment or a title."""
        if self.is_remark(at):
            return True
        (number, text), cells = self.head[at], self.cells[at]
        if self.width < 2 or at >= HEADER_WITHIN:
            return False
        if self.kind.free_text:
            return not self.fits(at)
        # A row with a column too many or too few must stay, to be refused.
        labels = {row[-1] for other, row in enumerate(self.cells) if row and self.fits(other)}
        stands_apart = self.head[at + 1][0] > number + 1
        is_phrase = len(words := text.split()) > (self.width if len(cells) > 1 else 1)
        return not self.fits(at) and (stands_apart or is_phrase) and not labels & {*words[-1:]}

    def share(self) -> float:
        """The share of the lines that are rows of several columns."""
        enough = len(self.head) - self.start >= _ROWS_TO_TELL_A_TITLE
        lines = range(self.start if enough or self.kind.free_text else 0, len(self.head))
        fitting = [self.fits(at) for at in lines if not self.is_remark(at)]
        return sum(fitting) / len(fitting) if fitting and self.width > 1 else 0.0

    def named_header(self) -> int | None:
        """The first line that holds the names given, or two of the usual ones."""
        given = self.blank.options.columns
        wanted = {name_key(name) for name in given.values() if isinstance(name, str)}
        # Any sentence may hold a word that is a column's name.
        is_prose = self.kind.free_text and self.splitter.separator == " "
        within = self.start + 1 if wanted and is_prose else HEADER_WITHIN
        for at, cells in enumerate(self.cells[:within]):
            keys = list(map(name_key, cells))
            if len(keys) > 1 and (wanted <= {*keys} if wanted else self._has_usual_names(at, keys)):
                return at
        return None

    def _has_usual_names(self, at: int, keys: list[str]) -> bool:
        usual = self.kind.names
        if sum(not set(names).isdisjoint(keys) for names in usual.values()) < 2:
            return False
        if self.kind.needs_header:
            return self.splitter.separator != " " or keys[-1] in usual["word"]
        is_sentence = not set(keys) <= set(chain(*usual.values()))
        if self.kind.free_text and self.splitter.separator == " " and is_sentence:
            return False
        # A label may be called "label", but then other rows have it too.
        header = self.cells[at]
        labels = [(i, header[i]) for i, key in enumerate(keys) if key in usual.get("label", ())]
        rows = (row for row in self.cells if row != header)
        return not any(row[i : i + 1] == [label] for row in rows for i, label in labels)

    def under_header(self, at: int) -> Layout:
        (number, line), separator = self.head[at], self.splitter.separator
        below = [text for _, text in self.head[at + 1 :] if not text.startswith("# ")]
        splitter = Splitter(separator, Quoting.ALL)
        names = splitter.filled_cells(line)
        if '"' not in line:
            splitter = Splitter.suiting(separator, below, free_text=self.kind.free_text)
        unused = {column for column, name in enumerate(names) if _INDEX_NAME.fullmatch(name)}
        named = [name for name in names if name]
        if len(set(named)) < len(named):
            raise at_line(self.blank.source, number, "two columns have the same name; rename one")
        return replace(
            self.blank,
            splitter=splitter,
            width=len(names) if below or self.kind.needs_header else 0,
            first_line=number + 1,
            names=tuple(names),
            header_line=line,
            unused=frozenset(unused),
            has_comments=any(splitter.is_remark(text, len(names)) for _, text in self.head),
        )

    def without_header(self) -> Layout:
        separator, rows = self.splitter.separator, self.cells[self.start :]
        splitter = self.splitter
        if self.start:
            below = [text for _, text in self.head[self.start :] if not text.startswith("# ")]
            splitter = Splitter.suiting(separator, below, free_text=self.kind.free_text)
        # Between spaces, a short line such as "# NN" is likelier to be a row that lacks a label.
        remarks = range(self.start if separator == " " else len(self.head))
        is_ragged = self.kind.free_text and separator == " "
        columns = range(self.width if separator not in " \t" else 0)
        titles = (self.head[at] for at in range(self.start) if not self.is_remark(at))
        return replace(
            self.blank,
            splitter=splitter,
            width=0 if self.is_remark(self.start) else self.width,
            first_line=self.head[self.start][0],
            unused=frozenset(at for at in columns if not any(any(r[at : at + 1]) for r in rows)),
            has_comments=not is_ragged and any(map(self.is_remark, remarks)),
            title=next(titles, None),
        )


def _choose_for_tokens(readings: Mapping[str, _Reading]) -> tuple[_Reading, None]:
    """The separator that gives the most lines one width. A tie goes to white space."""
    spaces, shares = readings[" "], {key: reading.share() for key, reading in readings.items()}
    best = max(shares, key=shares.__getitem__)
    if shares[best] <= 0.5 and best not in "\t ":
        best = " "
    if best == "\t" and shares[" "] == 1 and spaces.width > readings[best].width:
        # `tag` adds its label after a tab, whatever separates the other columns.
        best = " " if len(spaces.head) > 1 else best
    for mark in ",;":
        if best == " " and shares.get(mark, 0) >= max(shares[" "], 0.5):
            ends = all(row[0].endswith(mark) for row in spaces.cells[spaces.start :])
            best = mark if ends or _suffix(spaces.blank.source) == "csv" else best
    return readings[best], None


def _choose_for_text(readings: Mapping[str, _Reading]) -> tuple[_Reading, str | None]:
    """White space, unless something shows another separator, since text may hold any of them."""
    spaces, rival = readings[" "], None
    suffix, wants_columns = _suffix(spaces.blank.source), bool(spaces.blank.options.columns)
    fitting = [it for key, it in readings.items() if key != " " and it.share() > 0.5]
    for reading in sorted(fitting, key=lambda it: (it.splitter.separator != "\t", _first(it))):
        separator = reading.splitter.separator
        lines = list(zip(reading.head, reading.cells, strict=True))[reading.start :]
        rows = [(text, cells) for (_, text), cells in lines if cells and not text.startswith("# ")]
        ends_first_word = all(len(split_tokens(cells[0])) == 1 for _, cells in rows)
        if separator == "\t":
            is_possible = reading.share() == 1 and (not reading.start or suffix == "tsv")
            is_shown = ends_first_word or suffix == "tsv" or wants_columns
        else:
            is_asked = wants_columns and separator in ",;"
            is_asked &= all(len(cells) == reading.width for _, cells in rows)
            is_asked &= not all(f"{separator} " in text for text, _ in rows)
            is_possible = ends_first_word or is_asked or (suffix == "csv" and reading.share() == 1)
            is_shown = is_asked or suffix == "csv" or any(f'{separator}"' in it for it, _ in rows)
        if is_possible and is_shown:
            return reading, None
        if is_possible:
            rival = rival or separator
    return spaces, rival


def _first(reading: _Reading) -> int:
    """The length of the first cells: the separator comes before the marks in the text."""
    return sum(len(cells[0]) for cells in reading.cells if cells)


def _suffix(name: str) -> str | None:
    match = re.search(r"\.([ct]sv)(\.\w+)?$", name.lower())
    return match[1] if match else None
