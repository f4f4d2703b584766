"""One transcript for each utterance: references, and the best hypotheses."""

import logging
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from trfkit._core import checks
from trfkit._io.layout import Line, TableOptions
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source, name_of, read_lines
from trfkit.asr._formats import manifests, timed, trn
from trfkit.asr._formats.rows import filled, keyed, plain_name
from trfkit.asr._formats.transcript_tables import read_transcript_table
from trfkit.asr._lists import tidy

FORMATS = ("kaldi", "trn", "manifest", "lines", "table", "stm", "ctm")

logger = logging.getLogger(__name__)


def read_transcripts(
    source: Source,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    word: int | str | None = None,
    id: int | str | None = None,
) -> dict[str, str]:
    """Each utterance's words.

    `format` is kaldi (`utt words`), table (CSV and the like), trn (`words (utt)`), manifest (NeMo's
    JSON lines), lines (words alone), stm or ctm. A manifest and lines number their utterances from
    0. All but `lines` are recognised.
    `word` and `id` are a table's columns, by name or by number from 0, or a
    manifest's fields.
    """
    options = TableOptions(separator, header, word, None, id)
    name, lines = name_of(source), list(read_lines(source, encoding))
    format = _recognise(source, lines) if format is None else format
    if checks.choice("format", format, FORMATS) == "lines":
        return {str(number - 1): tidy(line) for number, line in lines}
    if format == "manifest":
        return manifests.read_manifest(name, lines, options)
    if format == "kaldi":
        return {utterance: text for utterance, (_, text) in keyed(name, lines).items()}
    if format in ("stm", "ctm"):
        return (timed.read_stm if format == "stm" else timed.read_ctm)(name, lines)
    if format == "trn":
        return trn.read_trn(name, lines)
    return read_transcript_table(name, lines, options)


def write_transcripts(
    path: Source, transcripts: Mapping[str, str], *, format: str | None = None
) -> None:
    """Write `utt words` (kaldi) or `words (utt)` (trn, the default for a name ending in .trn)."""
    data = format_transcripts(transcripts, format or ("trn" if _is_trn(path) else "kaldi"))
    with replacing_compressed(path) as file:
        file.write(data)


def format_transcripts(transcripts: Mapping[str, str], format: str) -> bytes:
    layout = "{1} ({0})" if checks.choice("format", format, ("kaldi", "trn")) == "trn" else "{} {}"
    return "".join(tidy(layout.format(*item)) + "\n" for item in transcripts.items()).encode()


def _is_trn(path: Source) -> bool:
    return plain_name(Path(path)).lower().endswith(".trn")


def _recognise(source: Source, lines: Sequence[Line]) -> str:
    if format := timed.format_of(plain_name(Path(source)), lines):
        return format
    head = [tidy(text[:99]) for _, text in islice(filled(lines), 4)]
    if any(manifests.SIGNATURE.match(" ".join(head[at:])) for at in (0, 1)):
        return "manifest"
    if (is_trn := _is_trn(source) or trn.looks_like_trn(lines)) is None:
        logger.warning(
            f"{name_of(source)}, line 1: the first word is taken for the id; if that stands in "
            'the parentheses, give --ref-format trn or --hyp-format trn (format="trn" in Python)'
        )
    return "trn" if is_trn else "table"
