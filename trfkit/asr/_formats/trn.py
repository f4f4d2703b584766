"""sclite's trn: `words (id)`. Sphinx adds scores after the id."""

import re
from collections.abc import Iterator, Sequence

from trfkit._core.errors import InputError, at_line
from trfkit.asr._alternatives import parse_alternatives
from trfkit.asr._formats.rows import Lines, filled, has_digit, keyed
from trfkit.asr._lists import tidy

_ID = re.compile(r"\( ?((?:[^ ()]|\([^ ()]*\))+)(?: [-+]?[0-9.][-+0-9.eE]*){0,3} ?\)$")
_LONGEST_ID = 1_000


def read_trn(name: str, lines: Lines) -> dict[str, str]:
    transcripts = {}
    for utterance, (number, text) in keyed(name, _id_first(name, lines)).items():
        try:
            transcripts[utterance] = parse_alternatives(text)
        except InputError as error:
            raise at_line(name, number, str(error)) from None
    return transcripts


def looks_like_trn(lines: Sequence[tuple[int, str]]) -> bool | None:
    """None if it may be Kaldi text too, whose lines can end in a mark such as (laughs)."""
    if not any(text.rstrip().endswith(")") for _, text in lines):
        return False
    parts = [(text.partition(" ")[0], _split(text)) for _, text in _statements(lines)]
    ids = [split[1] for _, split in parts if split]
    numbered = sum(map(has_digit, ids))
    if all(has_digit(first) for first, _ in parts):
        if (
            len(parts) == len(ids) == 1
            and ids[0].replace(".", "").isdigit()
            and not parts[0][0].isdigit()
        ):
            return None
        may_be_spoken = len(parts) > 1 and all(first.isdigit() for first, _ in parts)
        return len(set(ids)) == len(parts) > 0 and (numbered == len(parts) or may_be_spoken)
    if 2 * numbered > len(parts) or len(set(ids)) == len(parts) > 1:
        return True
    return None if len(ids) == len(parts) == 1 else False


def _statements(lines: Lines) -> Iterator[tuple[int, str]]:
    tidied = ((number, tidy(line)) for number, line in filled(lines))
    return (line for line in tidied if not _is_comment(line[1]))


def _is_comment(text: str) -> bool:
    # A transcript may begin with a masked word, such as ****.
    return text.startswith(";;") or (text.startswith(("**", "# ")) and not _split(text))


def _split(text: str) -> tuple[str, str] | None:
    """The words and the id."""
    match = _ID.search(text, max(len(text) - _LONGEST_ID, 0)) if text.endswith(")") else None
    return (text[: match.start()], match[1]) if match else None


def _id_first(name: str, lines: Lines) -> Iterator[tuple[int, str]]:
    for number, text in _statements(lines):
        if not (split := _split(text)):
            problem = "no id at the end; a trn line is WORDS (ID), and a comment starts with ;;"
            raise at_line(name, number, problem)
        yield number, f"{split[1]} {split[0]}"
