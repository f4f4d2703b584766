"""The native table: a header with `utt`, `text`, perhaps `rank`, and score columns."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from trfkit._errors import InputError, at_line
from trfkit._io.output import replacing_compressed
from trfkit._io.text import ASCII_SPACE, Source
from trfkit.asr._formats.rows import Lines, Rows, brief, filled, score
from trfkit.asr._lists import RESERVED, TOTAL, NBestLists, tidy

HEADER_WITHIN = 20  # Lines; a title may stand above it.
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TOTALS = re.compile("(grand |sub)?(totals?|sum):?", re.IGNORECASE)

Splitter = Callable[[str], list[str]]


def parse_header(line: str) -> tuple[list[str], Splitter] | None:
    """If the line is a header, its names and the way to split the rows under it."""
    for separator in "\t,; ":
        cells = (tidy(line) if separator == " " else line).split(separator)
        names = [cell.strip(' "') for cell in cells]
        names = [name.lower() if name.lower() in RESERVED else name for name in names]
        if "utt" in names and "text" in names:
            break
    else:
        return None
    if separator == " ":
        if names[-1] != "text":
            return None
        return names, lambda row: tidy(row).split(" ", len(names) - 1)
    if separator == "\t" and '"' not in line:
        return names, _split_at_tabs
    return names, lambda row: next(csv.reader([row], delimiter=separator, strict=True))


def read_table(name: str, lines: Lines) -> NBestLists:
    rest = filled(lines)
    header, names, split = _find_header(name, rest)
    # A column without a name is a spreadsheet's empty edge, or a data frame's index.
    columns = [(column, at) for at, column in enumerate(names) if column and column not in RESERVED]
    rows = Rows(name, [column for column, _ in columns])
    utt_at, text_at = names.index("utt"), names.index("text")
    rank_at = names.index("rank") if "rank" in names else None
    for number, line in rest:
        if line == header or not line.strip(ASCII_SPACE + ',;"'):
            continue
        try:
            cells = split(line)
            if len(cells) != len(names):
                cells = _fit(cells, names)
            if not (utterance := cells[utt_at].strip(" ")):
                raise InputError("utt is empty; give every row its utterance's id")
            if not cells[text_at] and _TOTALS.fullmatch(utterance):
                raise InputError("this row holds totals, not a hypothesis; delete it")
            rank = None if rank_at is None else _rank(cells[rank_at])
            scores = [score(cells[at], column, utterance) for column, at in columns]
            rows.add(utterance, rank, cells[text_at], scores)
        except InputError as error:
            raise at_line(name, number, str(error)) from None
        except csv.Error as error:
            problem = f"the row cannot be split ({error}); separate columns with tabs, unquoted"
            raise at_line(name, number, problem) from None
    if rank_at is not None:
        return rows.finish()
    return rows.finish(rank_by=[TOTAL] if TOTAL in names else rows.columns)


def write_nbest(path: Source, lists: NBestLists) -> None:
    """Write lists as the native table. If they have a `total` column, it sets the ranks."""
    with replacing_compressed(path) as file:
        file.write("\t".join(["utt", "rank", *lists.scores, "text\n"]).encode())
        file.writelines(line.encode() for line in _table_rows(lists))


def _table_rows(lists: NBestLists) -> Iterator[str]:
    totals = lists.scores.get(TOTAL, np.zeros(len(lists.texts)))
    for utterance, rows in lists._rows():
        order = rows.start + np.argsort(-totals[rows], kind="stable")
        columns = (map(repr, column[order].tolist()) for column in lists.scores.values())
        texts = (_quote(lists.texts[row]) for row in order)
        for rank, cells in enumerate(zip(*columns, texts, strict=True), 1):
            yield "\t".join([utterance, str(rank), *cells]) + "\n"


def _find_header(name: str, lines: Iterator[tuple[int, str]]) -> tuple[str, list[str], Splitter]:
    for number, line in islice(lines, HEADER_WITHIN):
        if parsed := parse_header(line):
            named = [column for column in parsed[0] if column]
            if len(set(named)) < len(named):
                raise at_line(name, number, "two columns have the same name; rename one")
            return line, *parsed
    raise at_line(name, 1, "no header; name the columns utt, text and any scores, between tabs")


def _split_at_tabs(line: str) -> list[str]:
    cells = line.split("\t")
    if '""' not in line:
        return cells
    return [cell[1:-1].replace('""', '"') if _is_escaped(cell) else cell for cell in cells]


def _is_escaped(cell: str) -> bool:
    """Quotes are text, except as a spreadsheet writes them: doubled, inside a further pair."""
    return '""' in cell and _QUOTED.fullmatch(cell) is not None


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _is_escaped(text) else text


def _fit(cells: list[str], names: list[str]) -> list[str]:
    """Allow for separators that an editor added to the end of a row, or took from it."""
    lost = set(names[len(cells) :])
    if lost - {"", "text"} or any(cell.strip(" ") for cell in cells[len(names) :]):
        raise InputError(
            f"{len(cells)} columns, where the header has {len(names)}; separate them as it does"
        )
    return cells + [""] * (len(names) - len(cells))


def _rank(text: str) -> int:
    try:
        if (value := float(text)).is_integer():
            return int(value)
    except ValueError:
        pass
    raise InputError(f"rank is {brief(text)}; give a whole number, lowest for the best")
