"""A table's first lines decide its separator, its quoting, and where its rows begin.

Where spaces separate tokens, comments count only if the file begins with one. A header's repeats in
joined files, a data frame's index column, and Markdown's fences and rule are left out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, takewhile

from trfkit._core.errors import at_line
from trfkit._io.cells import FACT, Quoting, Splitter
from trfkit._io.layout import SEPARATORS, Layout, Line, Roles, TableOptions, name_key
from trfkit._io.text import ASCII_SPACE, Source, name_of, split_tokens

HEAD_LINES = 300  # The layout is decided from so many, blank ones aside.
HEADER_WITHIN = 20  # Lines; a title may stand above it.

_ROWS_TO_TELL_A_TITLE = 10
_INDEX_NAME = re.compile(r"(unnamed: ?[0-9.]+)?", re.IGNORECASE)  # What pandas calls its index.
_FENCE = re.compile(r"```[a-z]* *")  # Markdown puts these around text, and a rule under a header.
_RULE = re.compile(r"[ \t|:+]*---[- \t|:+]*")
_MARKED_TOKEN = re.compile(r"[0-9]{1,3}(,[0-9]{3})+(\.[0-9]+)?|[^\w\s]+|;-?\w")  # 1,000 or ;)
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_SPREADSHEET_HINT = re.compile(r'"?sep=(.)"?')


def find_layout(
    source: Source, lines: Iterable[Line], roles: Roles, options: TableOptions
) -> Layout:
    """The layout that the first lines show, where the options leave it open."""
    filled = (line for line in lines if line[1].strip(ASCII_SPACE))
    head = [line for line in islice(filled, HEAD_LINES) if not line[1].startswith(roles.comments)]
    separators, first_line = options.separator or "".join(SEPARATORS.values()), 1
    fences: set[str] = set()
    if len(head) > 2 and _FENCE.fullmatch(head[0][1]) and _has_columns(head[1:]):
        fences = {head[0][1], "```"}
        head = [line for line in head if line[1] not in fences]
    if len(head) > 1 and (hint := _SPREADSHEET_HINT.fullmatch(head[0][1])):
        separators, first_line = options.separator or hint[1], head.pop(0)[0] + 1
    blank = Layout(name_of(source), roles, options, Splitter(options.separator or " "), 0)
    blank = blank._replace(markup=frozenset(fences))
    if not head:
        return blank._replace(first_line=first_line)
    text = "".join(line for _, line in head)
    present = [each for each in separators if each in text or each == " " or each == separators]
    readings = {separator: _Reading(blank, separator, head) for separator in present}
    if options.header is not False:
        # A line with tabs splits at white space too, and one with ", " nearly does.
        for reading in sorted(readings.values(), key=lambda it: it.splitter.separator == " "):
            if (at := reading.named_header()) is not None:
                return reading.under_header(at)
    choose = _choose_for_text if roles.free_text else _choose_for_tokens
    reading, rival = choose(readings) if len(readings) > 1 else (readings[present[0]], None)
    names_given = any(isinstance(given, str) for given in options.columns.values())
    if options.header or (options.header is None and names_given):
        return reading.under_header(reading.start)
    return reading.without_header()._replace(rival=rival)


def _has_columns(head: Sequence[Line]) -> bool:
    """Whether any line has several cells. If none has, a Markdown fence is a token."""
    return any(re.search(r"\S[ \t,;|]+\S", text) for _, text in head)


class _Reading:
    """The first lines, as one separator splits them."""

    def __init__(self, blank: Layout, separator: str, head: Sequence[Line]) -> None:
        self.blank, self.roles = blank, blank.roles
        texts = [text for _, text in head if not text.startswith("# ")]
        self.splitter = Splitter.suiting(separator, texts, free_text=self.roles.free_text)
        if self.roles.free_text and separator != " ":
            head = list(self.splitter.unbroken(head))
        self.head = [line for line in head if line[1].strip(ASCII_SPACE + separator)] or [*head]
        self.cells = [self.splitter.filled_cells(text) for _, text in self.head]
        if self.splitter.separator == "\t" and not self.roles.free_text:
            self.widths = [sum(map(bool, cells)) for cells in self.cells]
        else:
            self.widths = list(map(len, self.cells))
        pairs = zip(self.head, self.widths, strict=True)
        counts = Counter(n for (_, text), n in pairs if not text.startswith(("# ", "-DOCSTART-")))
        if self.roles.free_text and len(counts) > 1:
            del counts[1]  # A title, or an id with no text.
        # A tie goes to the earlier line, so that an error names the later one.
        self.width = max(counts, key=counts.__getitem__, default=self.widths[0])
        self.start = len(list(takewhile(self._is_heading, range(len(self.head) - 1))))

    def fits(self, at: int) -> bool:
        text = self.head[at][1]
        if self.roles.free_text:
            # An id alone has lost its separator with the empty text after it.
            return self.splitter.separator in text or " " not in text.strip(ASCII_SPACE)
        return self.widths[at] == self.width or text.startswith("-DOCSTART-")

    def is_remark(self, at: int) -> bool:
        text = self.head[at][1]
        if self.roles.free_text and self.splitter.separator == " ":
            return FACT.match(text) is not None
        return self.splitter.is_remark(text, self.width)

    def _is_heading(self, at: int) -> bool:
        """Whether the line, if no row comes before it, is a comment or a title."""
        if self.is_remark(at):
            return True
        text, cells = self.head[at][1], self.cells[at]
        if self.width < 2 or at >= HEADER_WITHIN:
            return False
        if self.roles.free_text:
            others = range(at + 1, len(self.head))
            return not self.fits(at) and not self._resembles([at], others)
        # A row with a column too many or too few must stay, to be refused.
        labels = {row[-1] for other, row in enumerate(self.cells) if row and self.fits(other)}
        stands_apart = self._follows_blank(at + 1)
        is_phrase = len(words := text.split()) > (self.width if len(cells) > 1 else 1)
        return not self.fits(at) and (stands_apart or is_phrase) and not labels & {*words[-1:]}

    def share(self) -> float:
        """The share of the lines that are rows of several columns."""
        enough = len(self.head) - self.start >= _ROWS_TO_TELL_A_TITLE
        lines = range(self.start if enough or self.roles.free_text else 0, len(self.head))
        fitting = [self.fits(at) for at in lines if not self.is_remark(at)]
        return sum(fitting) / len(fitting) if fitting and self.width > 1 else 0.0

    def named_header(self) -> int | None:
        """The first line with the names given, two usual ones, or one usual one over numbers."""
        given = self.blank.options.columns
        wanted = {name_key(name) for name in given.values() if isinstance(name, str)}
        # Any sentence may hold a word that is a column's name.
        is_prose = self.roles.free_text and self.splitter.separator == " "
        within = self.start + 1 if wanted and is_prose else HEADER_WITHIN
        for at, cells in enumerate(self.cells[:within]):
            keys = list(map(name_key, cells))
            if len(keys) > 1 and (wanted <= {*keys} if wanted else self._has_usual_names(at, keys)):
                return at
        return None

    def _has_usual_names(self, at: int, keys: list[str]) -> bool:
        usual = self.roles.names
        if sum(not set(names).isdisjoint(keys) for names in usual.values()) < 2:
            names_label = self.roles.free_text and not {*usual.get("label", ())}.isdisjoint(keys)
            return names_label and self._heads_numbers(at)
        if self.roles.needs_header:
            return self.splitter.separator != " " or keys[-1] in usual["word"]
        return self.blank.options.header is True or not self._is_row(at, keys)

    def _heads_numbers(self, at: int) -> bool:
        """Whether the line has only words, above a column that has only numbers."""
        header, below = self.cells[at], self.cells[at + 1 :]
        if self.splitter.separator == " " or not below or any(map(_NUMBER.fullmatch, header)):
            return False
        columns = ([row[i] for row in below if any(row[i : i + 1])] for i in range(len(header)))
        return any(cells and all(map(_NUMBER.fullmatch, cells)) for cells in columns)

    def _is_row(self, at: int, keys: list[str]) -> bool:
        """Whether a line that has the names of columns is rather a row with those words."""
        header, separator, usual = self.cells[at], self.splitter.separator, self.roles.names
        below = [row for row in range(at + 1, len(self.head)) if self.cells[row] != header]
        above, known = self._rows_above(at), set(chain(*usual.values()))
        if (above and not below) or self._resembles(above, below):
            return True
        if separator == " ":
            if at - 1 in above and not self._follows_blank(at):
                return True
            if self.roles.free_text and (set(keys) - known or self._resembles([at], below)):
                return True
        elif at or set(keys) - known:
            is_prose = keys[0] not in known and len(split_tokens(header[0])) > 1
            if is_prose and self.roles.free_text and f"{separator} " in self.head[at][1]:
                return True
            due = len(header) - 1 if is_prose else 1
            if 2 * sum(self.head[row][1].count(separator) >= due for row in below) < len(below):
                return True
        # What stands where the labels do is a label if other rows have it too.
        labels = [i for i, key in enumerate(keys) if key in usual.get("label", ())]
        if not self.roles.free_text and not labels and keys[-1] not in known:
            labels = [len(keys) - 1]
        rows = (row for row in self.cells if row != header)
        return any(row[i : i + 1] == [header[i]] for row in rows for i in labels)

    def _rows_above(self, header: int) -> list[int]:
        """The lines above a header that could be rows."""
        lines = (at for at in range(header) if self.cells[at] and not self.is_remark(at))
        if self.roles.free_text and self.splitter.separator == " ":
            return list(lines)
        return [at for at in lines if self.widths[at] == self.widths[header]]

    def _follows_blank(self, at: int) -> bool:
        return at > 0 and self.head[at][0] > self.head[at - 1][0] + 1

    def _resembles(self, some: Iterable[int], others: Iterable[int]) -> bool:
        """Whether one of the lines has another's label, or its id but for the digits."""

        def marks(lines: Iterable[int]) -> set[str]:
            rows = filter(None, (self.cells[at] for at in lines))
            if not self.roles.free_text:
                return {row[-1] for row in rows}
            return {re.sub("[0-9]", "0", word) for row in rows for word in row[0].split()[:1]}

        return bool(ours := marks(some)) and not ours.isdisjoint(marks(others))

    def under_header(self, at: int) -> Layout:
        (number, line), separator = self.head[at], self.splitter.separator
        below = [text for _, text in self.head[at + 1 :] if not text.startswith("# ")]
        splitter = Splitter(separator, Quoting.ALL)
        names = splitter.filled_cells(line)
        if '"' not in line:
            splitter = Splitter.suiting(separator, below, free_text=self.roles.free_text)
        unused = {column for column, name in enumerate(names) if _INDEX_NAME.fullmatch(name)}
        named = [name for name in names if name]
        if len(set(named)) < len(named):
            raise at_line(self.blank.source, number, "two columns have the same name; rename one")
        doubtful = (
            [] if self._follows_blank(at) or self.roles.needs_header else self._rows_above(at)
        )
        return self.blank._replace(
            splitter=splitter,
            markup=self.blank.markup.union(filter(_RULE.fullmatch, below[:1])),
            doubtful_title=self.head[doubtful[0]] if doubtful else None,
            width=len(names) if below or self.roles.needs_header else 0,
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
            splitter = Splitter.suiting(separator, below, free_text=self.roles.free_text)
        # Between spaces, a short line such as "# NN" is likelier to be a row that lacks a label.
        remarks = range(self.start if separator == " " else len(self.head))
        is_ragged = self.roles.free_text and separator == " "
        collapses = separator == " " or (separator == "\t" and not self.roles.free_text)
        columns = range(0 if collapses else self.width)
        titles = (self.head[at] for at in range(self.start) if not self.is_remark(at))
        return self.blank._replace(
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
    are_tokens = all(_MARKED_TOKEN.fullmatch(text) for _, text in spaces.head)
    if (shares[best] <= 0.5 or are_tokens) and best not in "\t ":
        best = " "
    if best == "\t" and shares[" "] == 1 and spaces.width > readings[best].width:
        # `tag` adds its label after a tab, whatever separates the other columns.
        best = " " if len(spaces.head) > 1 else best
    for mark in ",;":
        if best == " " and shares.get(mark, 0) >= max(shares[" "], 0.5):
            ends = all(row[0][1:].endswith(mark) for row in spaces.cells[spaces.start :])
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
            is_shown = is_asked or suffix == "csv"
            is_shown |= all(text[0] == '"' and f'"{separator}' in text for text, _ in rows)
            is_possible = ends_first_word or (is_shown and (is_asked or reading.share() == 1))
            is_shown |= any(f'{separator}"' in text for text, _ in rows)
            if not is_possible and _ends_with_label(rows, separator):
                rival = rival or separator
        if is_possible and is_shown:
            return reading, None
        if is_possible:
            rival = rival or separator
    return spaces, rival


def _ends_with_label(rows: Sequence[tuple[str, list[str]]], separator: str) -> bool:
    """Whether each row ends in one of a few words, which the separator alone joins to its text."""
    last = {cells[-1] for _, cells in rows}
    are_joined = all(text.rstrip().endswith(separator + cells[-1]) for text, cells in rows)
    return are_joined and 2 <= len(last) <= len(rows) / 2 and all(map(str.isalnum, last))


def _first(reading: _Reading) -> int:
    """The first cells' total length: the true separator precedes any marks in the text."""
    return sum(len(cells[0]) for cells in reading.cells if cells)


def _suffix(name: str) -> str | None:
    match = re.search(r"\.([ct]sv)(\.\w+)?$", name.lower())
    return match[1] if match else None
