"""The one reader of tables. A model says which roles it wants, and gets the column of each.

A role's column is the first of these that there is: the one that an option names; the one that
the header calls so; the one that it had in the model's training file; and its usual place.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.layout import Layout, Line, Roles, TableOptions, name_key
from trfkit._io.sniffing import HEAD_LINES, find_layout
from trfkit._io.text import Block, Source, TextFile, lines_of, split_tokens

_NEARLY_ALL = 0.9
_CLASS_FILE = Roles(
    {"word": ("word", "token"), "label": ("class", "cluster", "label")}, {"word": 0, "label": 0}
)
_BROWN_PATHS = rb"([01]+\t[^\t\n]*\t[0-9]+\s+)+"  # The class, the word and its count.


class TrainingLayout(NamedTuple):
    """What a model remembers of its training file, so that later ones need no options."""

    separator: str | None
    header: list[str]
    columns: dict[str, int | str]  # For each role: a name in the header, or else a number.
    no_header: bool = False  # The user said so, since a row looks like one.
    width: int = 0  # If every row had the same.

    def without_label(self) -> "TrainingLayout":
        columns = dict(self.columns)
        label = columns.pop("label")
        for role, at in columns.items():
            if isinstance(at, int) and isinstance(label, int):
                columns[role] = at - (0 <= label < at) + (at < label < 0)
        header = [name for name in self.header if name != label]
        return self._replace(header=header, columns=columns, width=max(self.width - 1, 0))


class Table(NamedTuple):
    """How a file's lines become rows, and the column of each role. It may travel to a worker."""

    layout: Layout
    columns: Mapping[str, int]  # Negative ones count from the end of rows that differ in width.

    @classmethod
    def of(
        cls,
        file: TextFile,
        roles: Roles,
        options: TableOptions,
        trained: TrainingLayout | None = None,
        *,
        labelled: bool | None = True,
    ) -> "Table":
        """The table that a file's head shows. If `labelled` is None, its width decides."""
        head = list(islice((x for x in lines_of(file.head) if x[1].strip()), 2 * HEAD_LINES))
        if trained and labelled is False:
            trained = trained.without_label()
        layout = _layout(file.name, head, roles, options, trained)
        if trained and labelled is None and layout.width == trained.width - 1:
            trained, labelled = trained.without_label(), False
        layout.check(labelled is not False)
        if trained and not _is_like(layout, trained):
            trained = None
        elif trained and trained.header and not layout.names and roles.free_text:
            unused = frozenset(at for at, name in enumerate(trained.header) if not name)
            names = tuple(trained.header)
            layout = layout._replace(names=names, width=len(names), unused=unused)
        places = {role: at for role, at in roles.places.items() if labelled or role != "label"}
        columns = _assign(layout, places, trained) if layout.width else {}
        return cls(layout._replace(text=columns.get("word") if roles.free_text else None), columns)

    @property
    def others(self) -> list[int]:
        """The columns that hold something and have no role."""
        taken = self.layout.unused | {*self.columns.values()}
        return [at for at in range(self.layout.width) if at not in taken]

    def named(self, names: Sequence[str]) -> list[int]:
        """The columns that have these names in the header."""
        found = {name_key(name): at for at, name in enumerate(self.layout.names)}
        if missing := [name for name in names if name_key(name) not in found]:
            problem = f"has no column {missing[0]!r}; give those that training had"
            raise InputError(f"{self.layout.source} {problem}")
        return [found[name_key(name)] for name in names]

    def rows(self, blocks: Iterable[Block]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells, without the empty rows."""
        rows = self.layout.rows(chain.from_iterable(map(lines_of, blocks)))
        return (row for row in rows if row[1])

    def remembered(self) -> TrainingLayout:
        layout, names = self.layout, self.layout.names
        columns = {role: names[at] if names else at for role, at in self.columns.items()}
        width = 0 if layout.is_ragged else layout.width
        return TrainingLayout(
            layout.separator, list(names), dict(columns), layout.options.header is False, width
        )

    def describe(self) -> str:
        places = (f"{role}: column {at!r}" for role, at in self.remembered().columns.items())
        return "; ".join([self.layout.describe(), *places])


def _layout(
    name: str, head: list[Line], roles: Roles, options: TableOptions, trained: TrainingLayout | None
) -> Layout:
    """The file's layout: by the options, then by its lines, and last as in training."""
    if trained:  # Any two of its names make a header too.
        own = {name_key(name) for name in trained.header if name} - {*chain(*roles.names.values())}
        roles = roles._replace(names={**roles.names, **{f"column {key}": (key,) for key in own}})
    layout = find_layout(name, head, roles, options)
    if trained and head and (suited := _as_trained(options, layout, trained, head)) != options:
        layout = find_layout(name, head, roles, suited)._replace(options=options)
    if roles.free_text and layout.names and layout.separator == " " and not _fits(layout, head):
        layout = layout._replace(names=(), unused=frozenset())  # It is only a title.
    return layout


def _as_trained(
    options: TableOptions, own: Layout, trained: TrainingLayout, head: list[Line]
) -> TableOptions:
    # Texts without labels may be any two words, so between spaces only training shows a header.
    is_text = own.roles.free_text and own.separator == " " and "label" not in trained.columns
    if options.header is None and (
        trained.no_header or (is_text and own.names and not trained.header)
    ):
        options = replace(options, header=False)
    elif own.names and (trained.header or own.separator == trained.separator):
        return options
    if len(trained.header) == 1:  # One column, in which any separator may occur.
        is_header = options.header is None and name_key(head[0][1]) == name_key(trained.header[0])
        return replace(options, header=True) if is_header else options
    if options.separator is None and trained.separator not in (None, " "):
        fitting = sum(str(trained.separator) in line for _, line in head)
        if fitting >= _NEARLY_ALL * len(head):
            return replace(options, separator=trained.separator)
    return options


def _fits(layout: Layout, head: list[Line]) -> bool:
    """Whether rows of words have the header's width, or end in a text."""
    if layout.roles.needs_header or _assign(layout, {}, None).get("word") == layout.width - 1 > 0:
        return True
    rows = (line for number, line in head if number >= layout.first_line)
    fitting = [len(split_tokens(line)) == layout.width for line in rows]
    return sum(fitting) >= _NEARLY_ALL * len(fitting)


def _is_like(layout: Layout, trained: TrainingLayout) -> bool:
    """Whether the training file's columns say anything about this one's."""
    if layout.names:
        return True
    if not layout.roles.free_text:
        return layout.width == trained.width
    alike = layout.separator == trained.separator or layout.options.separator is not None
    return alike and len(trained.header) != 1


def _assign(
    layout: Layout, places: Mapping[str, int | None], trained: TrainingLayout | None
) -> dict[str, int]:
    columns: dict[str, int] = {}
    for role, given in layout.options.columns.items():
        if (at := _column_given(layout, role, given)) in columns.values():
            raise ParameterError(f"column {at} cannot hold the {role} and something else too")
        columns[role] = at

    def offer(role: str, candidates: Sequence[int | None]) -> None:
        free = [at for at in candidates if at is not None and at not in columns.values()]
        if free and role not in columns:
            columns[role] = free[0]

    keys, known = list(map(name_key, layout.names)), trained.columns if trained else {}
    for role, name in known.items():
        offer(role, [at for at, key in enumerate(keys) if key == name_key(str(name))])
    for role in layout.roles.places:
        offer(role, [keys.index(name) for name in layout.roles.names[role] if name in keys])
    # Training's numbers do not hold under a header that says where things are.
    if trained and not (keys and columns.keys() - layout.options.columns.keys()):
        for role, name in known.items():
            at = trained.header.index(name) if isinstance(name, str) else name
            offer(role, [at] if not keys or (at == name and at < len(keys)) else [])
    width = layout.width + len(columns) + 1 if layout.is_ragged else layout.width
    present = [at for at in range(width) if at not in layout.unused]
    for role, place in places.items():
        if place is not None:
            offer(role, present[::-1] if place < 0 else present)
    return columns


def _column_given(layout: Layout, role: str, given: int | str) -> int:
    """The column that a user names. One counted from the end stays so if rows are ragged."""
    if not isinstance(given, str):
        if layout.is_ragged:
            return checks.integer(role, given, -(2**31))
        return checks.integer(role, given, -layout.width, layout.width - 1) % layout.width
    keys = list(map(name_key, layout.names))
    if name_key(given) in keys:
        return layout.names.index(given) if given in layout.names else keys.index(name_key(given))
    found = f"its header has {', '.join(layout.names):.200}" if keys else "it has no header"
    raise ParameterError(
        f"{layout.source} has no column called {given!r}: {found}; "
        f"give `{role}=` a name in the header, or a number from 0"
    )


def read_word_classes(source: Source, encoding: str = "utf-8") -> dict[str, str]:
    file, labels, blank = TextFile(source, encoding), dict[str, str](), []
    is_brown = re.fullmatch(_BROWN_PATHS, file.head.data)
    options = TableOptions("tab", False, word=1, label=0) if is_brown else TableOptions()
    layout, columns = (table := Table.of(file, _CLASS_FILE, options)).layout, table.columns
    for number, line in file.lines():
        if number < layout.first_line or not (cells := layout.splitter.filled_cells(line)):
            continue
        if (is_brown or layout.names) and len(cells) == layout.width:
            cells = [cells[columns[role]] for role in ("word", "label") if role in columns]
        fields = split_tokens(" ".join(cells))
        if len(fields) == 1 and (not cells[0] or line[0] == " "):
            blank.append(number)
        elif len(fields) != 2:
            problem = f"expected a word and its class, but found {len(fields)} column(s)"
            raise at_line(file.name, number, f"{problem}; `trfkit lm cluster` writes such a file")
        elif labels.setdefault(*fields) != fields[1]:
            problem = f"{fields[0]!r} has a class already; keep one line for it"
            raise at_line(file.name, number, problem)
    if blank:
        problem = f"rows left out for a blank word: {len(blank):,}"
        logging.getLogger("trfkit").warning(f"{file.name}, line {blank[0]}: {problem}")
    return labels
