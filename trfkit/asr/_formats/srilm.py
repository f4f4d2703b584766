"""SRILM's lists: a file for each utterance, in one of three layouts."""

import math
import re
from itertools import chain
from pathlib import Path

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import read_lines, split_tokens
from trfkit.asr._formats.rows import Rows, filled, plain_name, score, visible_files
from trfkit.asr._lists import IMPOSSIBLE, TOTAL, NBestLists, Span, tidy

HEADERS = ("NBestList1.0", "NBestList2.0")

_BYTELOG = 1024 * math.log(1.0001)  # In nats.
_COLUMNS = {"": ["am", "lm"], HEADERS[0]: [TOTAL], HEADERS[1]: [TOTAL, "am", "lm"]}
_NOT_WORDS = ("<s>", "</s>", "-pau-")
_ENTRY_LAYOUT = ["(", "st:", "et:", "g:", "a:", ")"]
_ENTRY_TOKENS = 11
_FRAME_SECONDS = 0.01  # `et:` is where a word's last frame starts.


def read_srilm(path: Path, encoding: str) -> NBestLists:
    """`path` is one utterance's file, or a folder of them."""
    rows, silent = None, []
    for utterance, file in _files_by_utterance(path).items():
        lines = filled(read_lines(file, encoding))
        first = next(lines, None)
        layout = tidy(first[1]) if first and tidy(first[1]) in HEADERS else ""
        if not (first := next(lines, None) if layout else first):
            silent.append(utterance)
            continue
        rows = rows or Rows(str(path), _COLUMNS[layout])
        if rows.columns != _COLUMNS[layout]:
            raise at_line(str(file), 1, "its header differs from the other files'; use one layout")
        for number, line in chain([first], lines):
            try:
                _add(rows, utterance, layout, split_tokens(line))
            except InputError as error:
                raise at_line(str(file), number, str(error)) from None
    if rows is None:
        raise InputError(f"{path} holds no hypotheses; check the folder and its format")
    for utterance in silent:  # The decoder heard nothing.
        rows.add(utterance, None, "", [0.0] * len(rows.columns))
        rows.times.append([])
    return rows.finish()


def read_score_folder(folder: Path, lists: NBestLists, encoding: str) -> list[float]:
    """A further column: for each utterance a file, with a line for each hypothesis."""
    files, column = _files_by_utterance(folder), []
    for utterance, rows in lists._rows():
        if utterance not in files:
            raise InputError(f"{folder} has no file for {utterance}; it needs one for each list")
        name, scores = str(files[utterance]), []
        for number, line in filled(read_lines(files[utterance], encoding)):
            try:
                scores.append(score(line, "the score", utterance))
            except InputError as error:
                raise at_line(name, number, str(error)) from None
        if not scores and lists.texts[rows] == [""]:
            scores = [0.0]  # The decoder heard nothing.
        if len(scores) != (wanted := rows.stop - rows.start):
            raise InputError(f"{name} has {len(scores):,} scores for {wanted:,} hypotheses")
        column += scores
    return column


def _files_by_utterance(path: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in visible_files(path) if path.is_dir() else [path]:
        utterance = re.sub(r"\.(score|nbest|txt)$", "", plain_name(file))
        if files.setdefault(utterance, file) != file:
            raise InputError(f"{path} has two files for {utterance}; remove one")
    return files


def _add(rows: Rows, utterance: str, layout: str, tokens: list[str]) -> None:
    if not layout:
        if len(tokens) < 3 or not tokens[2].isdigit():
            raise InputError("expected an acoustic score, an LM score, a word count and the words")
        values = zip(tokens, rows.columns, strict=False)
        scores = [score(value, column, utterance, math.log(10)) for value, column in values]
        words = tokens[3:]
    else:
        if tokens[0][0] + tokens[0][-1] != "()":
            raise InputError(f"expected a score in parentheses first, as {layout} has")
        scores, words = [score(tokens[0][1:-1], "the score", utterance)], tokens[1:]
        if layout == HEADERS[1]:
            words, spans, am, lm = _backtrace(words, utterance)
            scores += [am, lm]
            rows.times.append(spans)
        scores = [IMPOSSIBLE if value <= IMPOSSIBLE else _BYTELOG * value for value in scores]
    rows.add(utterance, None, " ".join(word for word in words if word not in _NOT_WORDS), scores)


def _backtrace(tokens: list[str], utterance: str) -> tuple[list[str], list[Span], float, float]:
    """The words, their times, and the sums of their acoustic and LM scores."""
    words, spans, am, lm = [], [], 0.0, 0.0
    last = (math.inf, -math.inf)
    for at in range(0, len(tokens), _ENTRY_TOKENS):
        word, *entry = tokens[at : at + _ENTRY_TOKENS]
        if entry[:1] + entry[1::2] != _ENTRY_LAYOUT:
            raise InputError("expected each word as WORD ( st: T et: T g: LM a: AC )")
        start, end, word_lm, word_am = (score(value, word, utterance) for value in entry[2::2])
        if last[0] <= start and end <= last[1]:
            continue  # A phone or a state of the word before.
        last, am, lm = (start, end), am + word_am, lm + word_lm
        if word not in _NOT_WORDS:
            words.append(word)
            spans.append((start, round(end + _FRAME_SECONDS, 6)))
    return words, spans, am, lm
