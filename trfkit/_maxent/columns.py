"""Which columns of a file hold the label and the features, in training and in later files."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from trfkit._core.errors import InputError, ParameterError
from trfkit._io.layout import Kind, Layout, TableOptions, lines_of, name_key
from trfkit._io.tables import HEAD_LINES, peek_layout
from trfkit._io.text import Block, Source, split_tokens

_USUAL_NAMES = {
    "label": (
        *("label", "labels", "class", "category", "target", "sentiment", "polarity", "intent"),
        *("topic", "y"),
    ),
    "word": (
        *("text", "features", "sentence", "review", "message", "question", "tweet", "utterance"),
        "content",
    ),
    "id": ("id", "idx", "uid", "index"),
}
_NEARLY_ALL = 0.9


class TrainingLayout(NamedTuple):
    """What a model remembers of its training file, so that later ones need no options."""

    separator: str
    header: list[str]
    columns: dict[str, int | str]  # For label, word and id: a name in the header, or else a number.
    no_header: bool  # The user said so, since a row looks like one.


class Columns(NamedTuple):
    layout: Layout
    label: int | None
    word: int | None  # The only one with features. Without it, all the others have them.
    id: int | None

    @classmethod
    def of(cls, layout: Layout, labelled: bool) -> "Columns":
        label, word, id = (layout.column(role) for role in _USUAL_NAMES)
        if label is None and labelled:
            label = min(set(range(len(layout.unused) + 3)) - layout.unused - {word, id})
        if label is not None and 0 < len(layout.names) <= label:
            raise InputError(
                f"{layout.source} has no column of labels; add one, or give --no-label"
            )
        if label is not None and label in (word, id):
            raise ParameterError(f"column {label} cannot hold the label and something else too")
        return cls(layout, label, word, id)

    @property
    def others(self) -> dict[str, int]:
        """The header's names that have no role, with their columns."""
        taken = self.layout.unused | {self.label, self.word, self.id}
        return {name: at for at, name in enumerate(self.layout.names) if at not in taken}

    def named(self, names: Iterable[str]) -> list[int]:
        """The columns with these names."""
        found = {name_key(name): at for at, name in enumerate(self.layout.names)}
        if missing := [name for name in names if name_key(name) not in found]:
            raise InputError(
                f"{self.layout.source} has no column {missing[0]!r}; give those that training had"
            )
        return [found[name_key(name)] for name in names]

    def remembered(self) -> TrainingLayout:
        names = self.layout.names
        roles = {"label": self.label, "word": self.word, "id": self.id}
        columns: dict[str, int | str] = {
            role: names[at] if names else at for role, at in roles.items() if at is not None
        }
        return TrainingLayout(
            self.layout.separator, list(names), columns, self.layout.options.header is False
        )


def find_columns(
    source: Source,
    blocks: Iterable[Block],
    options: TableOptions,
    trained: TrainingLayout | None,
    labelled: bool,
) -> tuple[Columns, Iterator[Block]]:
    """The columns, and all the blocks again. What the options leave open is as in training."""
    kind = _kind(trained)
    layout, blocks = peek_layout(source, blocks, kind, options)
    first = list(islice(blocks, 1))
    blocks = chain(first, blocks)
    filled = (line for block in first for line in lines_of(block) if line[1].strip())
    head = list(islice(filled, HEAD_LINES))
    if trained and head:
        trained = trained if labelled else _without_label(trained)
        if (suited := _as_trained(options, layout, trained, head)) != options:
            layout, blocks = peek_layout(source, blocks, kind, suited)
    layout = replace(layout, options=replace(layout.options, header=options.header))
    if not labelled:
        layout = replace(layout, rival=None)  # A text's first word may end in any mark.
    if layout.names and layout.separator == " " and not _fits_header(layout, head):
        layout = replace(layout, names=(), unused=frozenset())  # It is only a title.
    if trained and layout.width:
        layout = _with_trained_columns(layout, trained)
    if not layout.width:
        return Columns(replace(layout, names=()), 0, None, None), blocks
    return Columns.of(layout, labelled), blocks


def _kind(trained: TrainingLayout | None) -> Kind:
    """Any two of training's names also make a header."""
    usual = set(chain(*_USUAL_NAMES.values()))
    own = {name_key(name) for name in trained.header if name} - usual if trained else ()
    return Kind(_USUAL_NAMES | {f"column {key}": (key,) for key in own}, free_text=True)


def _without_label(trained: TrainingLayout) -> TrainingLayout:
    columns = dict(trained.columns)
    label = columns.pop("label")
    for role, at in columns.items():
        if isinstance(at, int) and isinstance(label, int):
            columns[role] = at - (0 <= label < at) + (at < label < 0)
    return trained._replace(
        header=[name for name in trained.header if name != label], columns=columns
    )


def _as_trained(
    options: TableOptions, own: Layout, trained: TrainingLayout, head: list[tuple[int, str]]
) -> TableOptions:
    # Texts without labels may be any two words, so between spaces only training shows a header.
    is_text = own.names and own.separator == " " and "label" not in trained.columns
    if options.header is None and (trained.no_header or (is_text and not trained.header)):
        options = replace(options, header=False)
    elif own.names and (trained.header or own.separator == trained.separator):
        return options
    if len(trained.header) == 1:  # Text alone, in which any separator may occur.
        is_header = options.header is None and name_key(head[0][1]) == name_key(trained.header[0])
        return replace(options, header=True) if is_header else options
    fits = sum(trained.separator in line for _, line in head) >= _NEARLY_ALL * len(head)
    if options.separator is None and trained.separator != " " and fits:
        return replace(options, separator=trained.separator)
    return options


def _fits_header(layout: Layout, head: list[tuple[int, str]]) -> bool:
    if layout.column("word") == layout.width - 1 > 0:
        return True
    rows = (line for number, line in head if number >= layout.first_line)
    fitting = [len(split_tokens(line)) == layout.width for line in rows]
    return sum(fitting) >= _NEARLY_ALL * len(fitting)


def _with_trained_columns(layout: Layout, trained: TrainingLayout) -> Layout:
    alike = layout.separator == trained.separator or layout.options.separator is not None
    if not layout.names:
        if not alike or len(trained.header) == 1:
            return layout
        if trained.header:
            unused = frozenset(at for at, name in enumerate(trained.header) if not name)
            layout = replace(
                layout, names=tuple(trained.header), width=len(trained.header), unused=unused
            )
    keys = set(map(name_key, layout.names))
    # Training's numbers do not hold under a header that says where things are.
    speaks = layout.names and any(not keys.isdisjoint(usual) for usual in _USUAL_NAMES.values())
    columns: dict[str, Any] = {
        role: at
        for role, at in trained.columns.items()
        if (name_key(at) in keys if isinstance(at, str) else not speaks)
    }
    columns.update(layout.options.columns)
    return replace(layout, options=replace(layout.options, **columns))
