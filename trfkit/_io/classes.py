"""Files with a word and its class on each line, and the paths of Brown clusters."""

import logging
import re

from trfkit._core.errors import at_line
from trfkit._io.layout import Roles, TableOptions
from trfkit._io.tables import Table
from trfkit._io.text import Source, TextFile, split_tokens

_CLASS_FILE = Roles(
    {"word": ("word", "token"), "label": ("class", "cluster", "label")}, {"word": 0, "label": 0}
)
_BROWN_PATHS = re.compile(rb"([01]+\t[^\t\n]*\t[0-9]+\s+)+")  # The class, the word and its count.


def read_word_classes(source: Source, encoding: str = "utf-8") -> dict[str, str]:
    file, labels, blank = TextFile(source, encoding), dict[str, str](), []
    is_brown = _BROWN_PATHS.fullmatch(file.head.data)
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
