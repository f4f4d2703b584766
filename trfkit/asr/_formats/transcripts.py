"""One transcript for each utterance: references, and the best hypotheses."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from trfkit import _checks
from trfkit._errors import InputError, at_line
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source, name_of, read_lines
from trfkit.asr._alternatives import parse_alternatives
from trfkit.asr._formats.json_lists import parse_json
from trfkit.asr._formats.rows import Lines, filled, keyed, plain_name
from trfkit.asr._lists import tidy

_TRN_LINE = re.compile(r"(?:(.*) )?\(([^ ()]+)\)")


def read_transcripts(
    source: Source, *, format: str | None = None, encoding: str = "utf-8"
) -> dict[str, str]:
    """Each utterance's words.

    `format` is kaldi (`utt words`), trn (`words (utt)`), manifest (NeMo's JSON lines) or lines
    (words alone). The last two number their utterances from 0. All but `lines` are recognised.
    """
    name, lines = name_of(source), list(read_lines(source, encoding))
    format = _recognise(source, lines) if format is None else format
    if _checks.choice("format", format, ("kaldi", "trn", "manifest", "lines")) == "lines":
        return {str(number - 1): tidy(line) for number, line in lines}
    if format == "manifest":
        return {str(at): _manifest_text(name, *line) for at, line in enumerate(filled(lines))}
    if format == "kaldi":
        return {utterance: text for utterance, (_, text) in keyed(name, lines).items()}
    transcripts = {}
    for utterance, (number, text) in keyed(name, _id_first(name, lines)).items():
        try:
            transcripts[utterance] = parse_alternatives(text)
        except InputError as error:
            raise at_line(name, number, str(error)) from None
    return transcripts


def write_transcripts(
    path: Source, transcripts: Mapping[str, str], *, format: str | None = None
) -> None:
    """Write `utt words` (kaldi) or `words (utt)` (trn, the default for a name ending in .trn)."""
    data = format_transcripts(transcripts, format or ("trn" if _is_trn(path) else "kaldi"))
    with replacing_compressed(path) as file:
        file.write(data)


def format_transcripts(transcripts: Mapping[str, str], format: str) -> bytes:
    layout = "{1} ({0})" if _checks.choice("format", format, ("kaldi", "trn")) == "trn" else "{} {}"
    return "".join(tidy(layout.format(*item)) + "\n" for item in transcripts.items()).encode()


def _is_trn(path: Source) -> bool:
    return plain_name(Path(path)).endswith(".trn")


def _recognise(source: Source, lines: Lines) -> str:
    texts = [tidy(line) for _, line in filled(lines)]
    if texts and texts[0].startswith('{"'):
        return "manifest"
    # Kaldi text may end in a mark like (laughs), but not in a different one on every line.
    ids = {match[2] for text in texts if (match := _TRN_LINE.fullmatch(text))}
    return "trn" if _is_trn(source) or len(ids) == len(texts) > 1 else "kaldi"


def _id_first(name: str, lines: Lines) -> Iterator[tuple[int, str]]:
    for number, line in filled(lines):
        if not (match := _TRN_LINE.fullmatch(tidy(line))):
            raise at_line(name, number, "no id at the end; a trn line is WORDS (ID)")
        yield number, f"{match[2]} {match[1] or ''}"


def _manifest_text(name: str, number: int, line: str) -> str:
    entry = parse_json(name, line, number)
    if not isinstance(entry, dict) or not isinstance(entry.get("text"), str):
        raise at_line(
            name, number, 'no "text"; a manifest has one JSON object with it on each line'
        )
    return tidy(entry["text"])
