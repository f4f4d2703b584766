"""Files with a word and its class on each line."""

from collections.abc import Iterator

from trfkit._core.errors import at_line
from trfkit._io.layout import Roles, TableOptions
from trfkit._io.sniffing import find_layout
from trfkit._io.text import Source, name_of, read_lines, split_tokens

_CLASS_FILE = Roles({"word": ("word", "token"), "label": ("class", "cluster", "label")})


def read_word_classes(source: Source, encoding: str = "utf-8") -> dict[str, str]:
    labels: dict[str, str] = {}
    for number, fields in _class_rows(source, encoding):
        if labels.setdefault(*fields) != fields[1]:
            problem = f"{fields[0]!r} has a class already; keep one line for it"
            raise at_line(name_of(source), number, problem)
    return labels


def _class_rows(source: Source, encoding: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its word and class."""
    lines = list(read_lines(source, encoding))
    layout = find_layout(source, lines, _CLASS_FILE, TableOptions())
    layout.check()
    named = [layout.column("word"), layout.column("label")] if layout.names else []
    for number, line in lines[layout.first_line - 1 :]:
        cells = layout.splitter.filled_cells(line)
        if named and len(cells) == layout.width:
            cells = [cells[column] for column in named if column is not None]
        if len(fields := split_tokens(" ".join(cells))) == 2:
            yield number, fields
        elif fields:
            problem = f"expected a word and its class, but found {len(fields)} column(s)"
            raise at_line(
                layout.source, number, f"{problem}; `trfkit lm cluster` writes such a file"
            )
