"""The native table, as text or as JSON rows: `utt`, `text`, perhaps `rank`, and score columns."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.layout import TOTALS, Roles, TableOptions, name_key
from trfkit._io.sniffing import HEAD_LINES
from trfkit._io.tables import Table
from trfkit._io.text import Source, TextFile
from trfkit.asr._error_rates import MIN_UTTERANCES
from trfkit.asr._formats.rows import (
    FILE_NAMES,
    ID_NAMES,
    ListBuilder,
    brief,
    located,
    score,
    values_of,
    write_lines,
)
from trfkit.asr._lists import TOTAL, NBestLists, gaps

_ROLES = Roles(
    {"id": ID_NAMES, "word": ("text", "hypothesis", "hyp", "transcript", "sentence")},
    {"id": None, "word": None},
    free_text=True,
    needs_header=True,
)
# Numbers that say where a row stands, or how it compares with the reference.
_NO_SCORE = re.compile(
    r"(\w+_)?(id|idx|index|rank|[wc]er|errors?|errs|edits?|edit_dist\w*|levenshtein)(_rate|_pct|_count)?"
    r"|unnamed:.*|#|row|line|no\.?|level_0|(n_|num_)?(sub|del|ins)(s|stitutions|etions|ertions)?"
)
_LOG_PROBABILITY = re.compile(
    r"(\w+_)?(am|lm|ac|acoustic|score|total|log_?(p|prob|lik)[a-z]*)(_?\d)?"
)
_AVERAGE = re.compile(r"avg|average|mean|norm|per_|conf")
_COST = re.compile(r"cost|loss|nll|neg")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"\d+([-/.:])\d+\1\d+([ T].*)?")
# However badly it is spelt, a number must be refused rather than left out as a remark.
_NUMBER_LIKE = re.compile(r"\W*(tensor\(.*|nan|inf\w*|\d[\W\de]*\w{0,4}\W*)", re.IGNORECASE)
_FORMULA_MARKS = ("=", "+", "-", "@")
_NEARLY_ALL = 0.9

logger = logging.getLogger(__name__)


def read_table(file: TextFile, options: TableOptions) -> NBestLists:
    table = Table.of(file, _ROLES, options)
    names = table.layout.names or [f"column_{at}" for at in range(table.layout.width)]
    return _read(file.name, names, table.columns, table.rows(file.blocks))


def read_json_rows(file: TextFile, options: TableOptions) -> NBestLists:
    """An object for each hypothesis. The first one's keys are the columns."""
    first = list(islice(values := values_of(file), 1))
    names = [key for _, row in first if isinstance(row, dict) for key in row]
    keys, columns = list(map(name_key, names)), {}
    for role, usual in {"id": (*ID_NAMES, *FILE_NAMES), "word": _ROLES.names["word"]}.items():
        wanted = [name_key(str(options.columns[role]))] if role in options.columns else usual
        if found := [keys.index(name) for name in wanted if name in keys]:
            columns[role] = found[0]

    def cells(row: Any) -> list[str]:
        found = (row.get(name) if isinstance(row, dict) else None for name in names)
        return ["" if x is None or isinstance(x, list | dict) else str(x) for x in found]

    return _read(file.name, names, columns, ((line, cells(x)) for line, x in chain(first, values)))


def write_nbest(path: Source, lists: NBestLists) -> None:
    """Write lists as the native table. If they have a `total` column, it sets the ranks."""
    header = "\t".join(["utt", "rank", *map(_cell, lists.scores), "text"])
    write_lines(path, chain([header], _table_rows(lists._ranked(lists.scores.get(TOTAL, 0)))))


def _read(
    source: str,
    names: Sequence[str],
    roles: Mapping[str, int],
    numbered: Iterator[tuple[int, list[str]]],
) -> NBestLists:
    if len(roles) < 2:
        raise InputError(
            f"{source} has no columns called utt and text; say which they are with `id=` and "
            "`word=`, or give `format=` if it is a decoder's own, since its sign depends on that"
        )
    head = list(islice(numbered, HEAD_LINES))
    others = {at: name for at, name in enumerate(names) if name and at not in roles.values()}
    columns = _number_columns(others, [cells for _, cells in head])
    rank_at = next((at for at, name in others.items() if name_key(name) == "rank"), None)
    columns = {at: name for at, name in columns.items() if at != rank_at}
    rows = ListBuilder(source, list(columns.values()))
    with located(source, chain(head, numbered)) as lines:
        for cells in lines:
            utterance, text = cells[roles["id"]], cells[roles["word"]]
            if not utterance:
                raise InputError("utt is empty; give every row its utterance's id")
            if not text and TOTALS.fullmatch(utterance):
                raise InputError("this row holds totals, not a hypothesis; delete it")
            scores = [score(cells[at], name, utterance) for at, name in columns.items()]
            rows.add(utterance, None if rank_at is None else _rank(cells[rank_at]), text, scores)
    lists = rows.finish()
    places = [name for name, column in lists.scores.items() if _counts_up(name, column, lists)]
    spare = [name for name in lists.scores if name in places or _NO_SCORE.fullmatch(name_key(name))]
    lists._spare = {name: lists.scores.pop(name) for name in spare}
    lists._doubts = {x: why for x in lists.scores if (why := _doubt(x, lists, rank_at is not None))}
    if left_out := spare + [x for at, x in others.items() if at not in columns and at != rank_at]:
        logger.warning(f"{source}: left out {', '.join(map(brief, left_out)):.200}, as no scores")
    if rank_at is not None:
        return lists
    trusted = [x for name, x in lists.scores.items() if name not in lists._doubts]
    return lists._ranked(lists.scores.get(TOTAL, sum(trusted)) if TOTAL not in lists._doubts else 0)


def _number_columns(others: Mapping[int, str], head: Sequence[list[str]]) -> dict[int, str]:
    """Those that hold numbers, and not remarks or dates."""
    columns = {}
    for at, name in others.items():
        cells = [row[at] for row in head if row[at]]
        if _NO_SCORE.fullmatch(name_key(name)):
            has_numbers = all(_NUMBER.fullmatch(row[at]) for row in head)
        else:
            count = sum(bool(_NUMBER_LIKE.fullmatch(x)) and not _DATE.fullmatch(x) for x in cells)
            has_numbers = 2 * count > len(cells)
        if has_numbers:
            is_total = name_key(name) == TOTAL and TOTAL not in others.values()
            columns[at] = TOTAL if is_total else name
    return columns


def _counts_up(name: str, column: np.ndarray, lists: NBestLists) -> bool:
    """Whether the column numbers the rows from 0 or 1, through the file or afresh in each list."""
    if _LOG_PROBABILITY.fullmatch(name_key(name)) or _COST.search(name.lower()):
        return False
    counted = (lists._ranks(), np.arange(len(column)))
    return column[0] in (0, 1) and any(np.array_equal(column - column[0], x) for x in counted)


def _doubt(name: str, lists: NBestLists, is_ranked: bool) -> str | None:
    """Why the column should not be added up as a log probability, if there is a reason."""
    column, key, starts = lists.scores[name], name_key(name), lists.offsets[:-1]
    varies = np.add.reduceat(gaps(column, lists.offsets), starts) > 0
    if not varies.any():
        return None

    def rises(values: Any) -> bool:
        is_lowest = gaps(-values, lists.offsets)[starts] == 0
        return bool(is_lowest[varies].mean() > _NEARLY_ALL)

    if not (column.max() < 0 or _LOG_PROBABILITY.fullmatch(key) or _COST.search(key)):
        return "is no known score"
    is_shown = is_ranked and varies.sum() >= MIN_UTTERANCES and rises(sum(lists.scores.values()))
    if _COST.search(key) or (rises(column) and (column.min() >= 0 or is_shown)):
        return "seems to hold costs, but higher must be better"
    if _AVERAGE.search(key) or 0 <= column.min() <= column.max() <= 1:
        return "seems to hold averages or probabilities, not a sentence's log probability"
    return None


def _table_rows(lists: NBestLists) -> Iterator[str]:
    for utterance, rows in lists._rows():
        columns = (map(repr, column[rows].tolist()) for column in lists.scores.values())
        for rank, cells in enumerate(zip(*columns, map(_cell, lists.texts[rows]), strict=True), 1):
            yield "\t".join([_cell(utterance), str(rank), *cells])


def _cell(text: str) -> str:
    """Quoted as `csv` expects. A space in front keeps a spreadsheet from running it."""
    if text.startswith(_FORMULA_MARKS):
        text = f" {text}"
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def _rank(text: str) -> int:
    try:
        if (value := float(text)).is_integer():
            return int(value)
    except ValueError:
        pass
    raise InputError(f"rank is {brief(text)}; give a whole number, lowest for the best")
