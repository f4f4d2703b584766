"""Transcripts as rows of an id and a text: Kaldi's `utt words`, and tables of any separator."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from trfkit._core.errors import InputError, at_line
from trfkit._io.layout import Layout, Line, Roles, TableOptions, name_key
from trfkit._io.sniffing import HEAD_LINES, HEADER_WITHIN, find_layout
from trfkit.asr._formats.rows import FILE_NAMES, ID_NAMES, brief, has_digit
from trfkit.asr._lists import tidy
from trfkit.asr._pairing import NO_IDS_REMEDY, PREDICTION_NAMES, Transcript, rival_of

_REFERENCE_NAMES = ("reference", "ref", "ref_text", "reference_text", "ground_truth", "gold")
_TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "words", "wrd")
_KIND = Roles(
    {
        "id": (*ID_NAMES, *FILE_NAMES),
        "word": (*_REFERENCE_NAMES, *_TEXT_NAMES, "target"),
        "predicted": PREDICTION_NAMES,
    },
    free_text=True,
    comments=("# ", ";;"),
)
_TIMES = re.compile(r"(\S+ ){0,2}[0-9]+\.[0-9]+ [0-9]+\.[0-9]+ ")  # As in STM and CTM.
_OTHER_QUOTES = re.compile("'.*'|‘.*’|“.*”")
_WORD = re.compile(r"\W*[^\W\d_]+(['’-][^\W\d_]+)?\W*")
_AUDIO = re.compile(r".*\.(wav|flac|mp3|ogg|opus|m4a|sph)", re.IGNORECASE)

logger = logging.getLogger(__name__)


def read_transcript_table(
    name: str, lines: Sequence[Line], options: TableOptions
) -> dict[str, str]:
    layout = _layout(name, lines, options)
    layout.check()
    transcripts: dict[str, str] = {}
    numbers: dict[str, int] = {}
    for number, utterance, text in _rows(layout, lines):
        if not utterance:
            raise at_line(name, number, "the id is empty; give every row its utterance's id")
        if numbers.setdefault(utterance, number) != number:
            problem = (
                f"{brief(utterance)} is also on line {numbers[utterance]}; give each its own id"
            )
            raise at_line(name, number, f"{problem}; {NO_IDS_REMEDY}")
        transcripts[utterance] = text
    if numbers and not layout.names:
        _warn_of_odd_ids(layout, numbers, transcripts.values())
        _warn_of_odd_texts(layout, transcripts.values())
    return transcripts


def _layout(name: str, lines: Sequence[Line], options: TableOptions) -> Layout:
    """A command gives all its files the same options, which leave Kaldi text as it is."""
    if options.separator not in (None, " ") and not any(options.separator in t for _, t in lines):
        options = replace(options, separator=None)
    layout = find_layout(name, lines, _KIND, TableOptions(options.separator, options.header))
    if layout.rival and _is_separator(layout.rival, layout, lines):
        options = replace(options, separator=layout.rival)
    elif not options.columns or _is_kaldi_text(layout, lines, options):
        return layout
    return find_layout(name, lines, _KIND, options)


def _is_kaldi_text(layout: Layout, lines: Sequence[Line], options: TableOptions) -> bool:
    """Whether the file has none of the columns that the options ask for."""
    if layout.names or layout.rival or layout.separator not in " \t":
        return False
    given = options.columns.values()
    if names := {name_key(name) for name in given if isinstance(name, str)}:
        head = [text for _, text in lines[layout.first_line - 1 :][:HEADER_WITHIN]]
        cells = [cell.strip('" ') for text in head for cell in re.split("[\t,;|]", text)]
        if head and not has_digit(head[0]):
            cells += head[0].split()
        return names.isdisjoint(map(name_key, cells)) and (
            layout.separator == " " or layout.width < 3
        )
    if layout.separator == " ":
        return options.separator is None
    return layout.width < 3 and not set(given) <= {0, 1, -1, -2}


def _is_separator(mark: str, layout: Layout, lines: Sequence[Line]) -> bool:
    """Whether the mark ends the id, as in `a.wav|red fox`, or is in it, as in `a|1 red fox`."""
    head = [line for _, line in lines[layout.first_line - 1 :][:HEAD_LINES] if mark in line]
    if mark == "\t":
        return all(_AUDIO.fullmatch(line.partition(mark)[0]) for line in head)
    parts = (line.partition(mark) for line in head)
    return any(
        _AUDIO.fullmatch(first) or (has_digit(first) and not has_digit(rest.partition(" ")[0]))
        for first, _, rest in parts
    )


def _rows(layout: Layout, lines: Sequence[Line]) -> Iterator[tuple[int, str, str]]:
    """Each row's line, id and text."""
    rows = [row for row in layout.rows(lines) if row[1]]
    if not rows:
        return
    used = [at for at in range(layout.width) if at not in layout.unused]
    used = used if len(used) > 1 else [0, 1]
    id_at, text_at = layout.column("id"), layout.column("word", layout.column("predicted"))
    predicted, is_numbered = _prediction_columns(layout), False
    if id_at is None:
        # With texts alone, the rows are numbered.
        id_at = next((at for at in used if at != text_at and at not in predicted.values()), -1)
        is_numbered = id_at < 0
    others = [at for at in used if at != id_at]
    runs_on = text_at is None and not layout.names and _has_running_text(layout, rows)
    if text_at is None and not runs_on and len(others) > 1:
        raise _too_many_columns(layout, rows[0][0], len(used))
    unread = {name: at for at, name in enumerate(layout.names) if at not in (id_at, text_at)}
    for row, (number, cells) in enumerate(rows):
        if text_at is None and not runs_on and any(cells[others[0] + 1 :]) and id_at < others[0]:
            raise _too_many_columns(layout, number, len(cells))
        try:
            utterance = str(row) if is_numbered else cells[id_at]
            if runs_on:
                del cells[id_at]
                text = " ".join(cells)
            elif text_at is None:
                text = "".join(cells[others[0] : others[0] + 1])
            elif layout.separator == " " and not layout.names and 0 <= id_at < text_at:
                text = " ".join(cells[text_at:])
            else:
                text = cells[text_at]
        except IndexError:
            problem = f"{len(cells)} columns are too few; check --id, --word and --label"
            raise at_line(layout.source, number, problem) from None
        text = tidy(text)
        if predicted or unread:
            text = Transcript(text)
            text.predictions = {key: cells[at] for key, at in predicted.items()}
            text.rival = rival_of(text, {name: cells[at] for name, at in unread.items()})
        yield number, utterance, text


def _prediction_columns(layout: Layout) -> dict[str, int]:
    """Those that hold what a recogniser wrote. Beside a `reference`, so does a `text`."""
    keys = list(map(name_key, layout.names)) if layout.options.word is None else []
    names: Sequence[str] = PREDICTION_NAMES
    if set(keys).isdisjoint(names) and set(keys) & set(_REFERENCE_NAMES):
        names = _TEXT_NAMES
    return {layout.names[at]: at for at, key in enumerate(keys) if key in names}


def _has_running_text(layout: Layout, rows: Sequence[tuple[int, list[str]]]) -> bool:
    """Whether the text is all that follows the id. Between words, tabs are white space too."""
    if layout.separator != "\t":
        return layout.separator == " "
    if layout.width <= 2 or all(sum(map(bool, cells)) <= 2 for _, cells in rows):
        return True
    return not any(" " in cell for _, cells in rows for cell in cells)


def _too_many_columns(layout: Layout, number: int, count: int) -> InputError:
    problem = (
        f"{count} columns, where an id and a text are due; say which holds the text with --word, "
        "or for references alone --label (word= in Python), and quote a text that holds the "
        "separator"
    )
    return at_line(layout.source, number, problem)


def _warn_of_odd_ids(layout: Layout, numbers: dict[str, int], texts: Collection[str]) -> None:
    first, *rest = numbers
    place = f"{layout.source}, line {numbers[first]}: {brief(first)} is taken for an id"
    if any(" " in key for key in numbers) and all(has_digit(it) and " " not in it for it in texts):
        logger.warning(f"{place}, but it looks like the text; name the id's column with --id")
    elif len(rest) > 1 and not has_digit(first) and all(map(has_digit, rest)):
        if layout.options.header is None:
            logger.warning(f"{place}; for a header give --header, and start a title with #")
    elif layout.separator == " " and not layout.options.separator:
        words = [key for key in numbers if _WORD.fullmatch(key)]
        are_letters = all(len(key) == 1 and key.isascii() for key in numbers)
        if 2 * len(words) > len(numbers) and not (are_letters and set(numbers) - set("aAiI")):
            logger.warning(f"{place}, but it looks like a word; {NO_IDS_REMEDY}")


def _warn_of_odd_texts(layout: Layout, texts: Collection[str]) -> None:
    place = f"{layout.source}, line {layout.first_line}"
    if layout.options.word is None and all(map(_TIMES.match, texts)):
        logger.warning(
            f"{place}: what seem to be times are read as words; give --separator space, and the "
            "text's first column with --word for the hypotheses and --label for the references"
        )
    elif all(map(_OTHER_QUOTES.fullmatch, texts)):
        logger.warning(
            f'{place}: the quotes around each text are read as parts of words; write them as ", '
            "or give --strip-punctuation"
        )
