"""The native table: a header with `utt`, `text`, perhaps `rank`, and score columns."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.layout import Layout, Roles, name_key
from trfkit._io.output import replacing_compressed
from trfkit._io.sniffing import HEAD_LINES
from trfkit._io.text import Source
from trfkit.asr._formats.rows import ID_NAMES, Lines, Rows, brief, score
from trfkit.asr._lists import TOTAL, NBestLists
from trfkit.asr._plausibility import warn_of_costs

KIND = Roles(
    {"id": ID_NAMES, "word": ("text", "hypothesis", "hyp", "transcript", "sentence")},
    free_text=True,
    needs_header=True,
)

# Numbers that say where a row stands, or how it compares with the reference.
_NO_SCORE = re.compile(r"(\w+_)?(id|idx|index|rank)|#|row|line|no\.?|level_0|[wc]er|errors")
_ROWS_TO_TELL_A_COUNT = 20
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"\d+([-/.:])\d+\1\d+([ T].*)?")
_TOTALS = re.compile("(grand |sub)?(totals?|sum):?", re.IGNORECASE)
# However badly it is spelt, a number must be refused rather than left out as a remark.
_NUMBER_LIKE = re.compile(r"\W*(tensor\(.*|nan|inf\w*|\d[\W\de]*\w{0,4}\W*)", re.IGNORECASE)
_FORMULA_MARKS = ("=", "+", "-", "@")

logger = logging.getLogger(__name__)


def read_table(layout: Layout, lines: Lines) -> NBestLists:
    name, filled = layout.source, (row for row in layout.rows(lines) if row[1])
    head = list(islice(filled, HEAD_LINES))
    names = layout.names or [f"column_{at}" for at in range(layout.width)]
    utt_at, text_at = layout.column("id"), layout.column("word")
    if utt_at is None or text_at is None:
        problem = (
            "no header with the columns utt and text; add one, or say which they are with --id "
            "and --word (id= and word= in Python)"
        )
        raise at_line(name, 1, problem)
    others = {at: names[at] for at in range(len(names)) if at not in (utt_at, text_at)}
    rank_at = next((at for at, column in others.items() if name_key(column) == "rank"), None)
    others = {at: column for at, column in others.items() if at != rank_at}
    columns, spare = _score_columns(layout, others, [cells for _, cells in head])
    rows = Rows(name, list(columns.values()))
    for number, cells in chain(head, filled):
        try:
            if not (utterance := cells[utt_at]):
                raise InputError("utt is empty; give every row its utterance's id")
            if not cells[text_at] and _TOTALS.fullmatch(utterance):
                raise InputError("this row holds totals, not a hypothesis; delete it")
            rank = None if rank_at is None else _rank(cells[rank_at])
            scores = [score(cells[at], column, utterance) for at, column in columns.items()]
            rows.add(utterance, rank, cells[text_at], scores)
        except InputError as error:
            raise at_line(name, number, str(error)) from None
    if rank_at is None:
        summed = [column for column in rows.columns if column not in spare]
        return rows.finish(rank_by=[TOTAL] if TOTAL in summed else summed, spare=spare)
    warn_of_costs(name, lists := rows.finish(spare=spare))
    return lists


def write_nbest(path: Source, lists: NBestLists) -> None:
    """Write lists as the native table. If they have a `total` column, it sets the ranks."""
    with replacing_compressed(path) as file:
        file.write("\t".join(["utt", "rank", *map(_cell, lists.scores), "text\n"]).encode())
        file.writelines(line.encode() for line in _table_rows(lists))


def _score_columns(
    layout: Layout, others: dict[int, str], head: Sequence[list[str]]
) -> tuple[dict[int, str], list[str]]:
    """The columns of numbers, and those of them that are no scores. What is left out is named."""
    columns, spare, left_out = {}, [], []
    for at, name in others.items():
        cells = [row[at] for row in head if row[at]]
        numbers = sum(bool(_NUMBER_LIKE.fullmatch(it)) and not _DATE.fullmatch(it) for it in cells)
        if at in layout.unused or _NO_SCORE.fullmatch(name_key(name)) or _counts(cells):
            if name and all(_NUMBER.fullmatch(row[at]) for row in head):
                columns[at] = name
                spare.append(name)
        elif 2 * numbers > len(cells) or not head:
            is_total = name_key(name) == TOTAL and TOTAL not in others.values()
            columns[at] = TOTAL if is_total else name
            continue
        if name:
            left_out.append(brief(name))
    if left_out:
        unless = ", but numbers still count if --weight or --weights names them" if spare else ""
        logger.warning(
            f"{layout.source}, line {max(layout.first_line - 1, 1)}: left out "
            f"{', '.join(left_out):.200}; a score column needs numbers, and a name of its own"
            f"{unless}"
        )
    return columns, spare


def _counts(cells: Sequence[str]) -> bool:
    """Whether the cells number the rows, through the file or afresh in each list."""
    if len(cells) < _ROWS_TO_TELL_A_COUNT or not all(
        it.isdecimal() and len(it) < 10 for it in cells
    ):
        return False
    steps = list(pairwise(numbers := list(map(int, cells))))
    rises = sum(after == before + 1 for before, after in steps)
    restarts = sum(after == numbers[0] for _, after in steps)
    return numbers[0] <= 1 and rises + restarts == len(steps) and rises >= restarts


def _table_rows(lists: NBestLists) -> Iterator[str]:
    totals = lists.scores.get(TOTAL, np.zeros(len(lists.texts)))
    for utterance, rows in lists._rows():
        order = rows.start + np.argsort(-totals[rows], kind="stable")
        columns = (map(repr, column[order].tolist()) for column in lists.scores.values())
        texts = (_cell(lists.texts[row]) for row in order)
        for rank, cells in enumerate(zip(*columns, texts, strict=True), 1):
            yield "\t".join([_cell(utterance), str(rank), *cells]) + "\n"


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
