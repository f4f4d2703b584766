"""Decoders' files, read into natural-log scores of which higher is better."""

import re
from itertools import chain, islice
from pathlib import Path

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._io.layout import TableOptions
from trfkit._io.sniffing import HEAD_LINES, HEADER_WITHIN, find_layout
from trfkit._io.text import Source, name_of, read_lines
from trfkit.asr._formats import folders, json_lists, lines, srilm, table
from trfkit.asr._formats.rows import filled, plain_name, visible_files
from trfkit.asr._lists import NBestLists, tidy

FORMATS = ("native", "kaldi", "espnet", "srilm", "nemo", "mlm", "hyporadise", "moses")

_FROM_PATHS = {
    "kaldi": folders.read_kaldi,
    "espnet": folders.read_espnet,
    "srilm": srilm.read_srilm,
}
_FROM_LINES = {
    "mlm": json_lists.read_mlm,
    "hyporadise": json_lists.read_hyporadise,
    "moses": lines.read_moses,
}
_SIGNATURES = {
    "mlm": re.compile(r'\{ ?"[^"]*" ?: ?\{ ?"(hyp_[0-9]+|ref)"'),
    "hyporadise": re.compile(r'\[ ?\{ ?"'),
    "moses": re.compile(r"[0-9]+ ?\|\|\|"),
    "srilm": re.compile("|".join(map(re.escape, srilm.HEADERS))),
}


def read_nbest(
    source: Source,
    *,
    format: str | None = None,
    beam_size: int | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    word: int | str | None = None,
    id: int | str | None = None,
) -> NBestLists:
    """Read a decoder's file or folder.

    `format` is native, kaldi, espnet, srilm, nemo, mlm, hyporadise or moses. It is needed where
    the files do not say what they are, since the sign and base of their scores depend on it.
    NeMo's files need `beam_size` too. The last four arguments describe a native table: `word` and
    `id` are the columns of the text and the utterance, by name or by number from 0.
    """
    options = TableOptions(separator, header, word, None, id)
    if format is not None:
        checks.choice("format", format, FORMATS)
    if (format == "nemo") != (beam_size is not None):
        raise ParameterError("give --format nemo and --beam-size together (beam_size= in Python)")
    format, lists = _read(source, format, beam_size, encoding, options)
    lists._origin = f"{name_of(source)} ({format})"
    return lists


def _read(
    source: Source, format: str | None, beam_size: int | None, encoding: str, options: TableOptions
) -> tuple[str, NBestLists]:
    """The format that it has, and the lists."""
    name, path = name_of(source), Path(source)
    if source != "-" and path.is_dir():
        format = format or _folder_format(path, encoding)
        if format not in _FROM_PATHS:
            raise InputError(f"{name} is a folder; give the file of {format} lists")
        return format, _FROM_PATHS[format](path, encoding)
    rest = read_lines(source, encoding)
    head = [] if format in _FROM_PATHS else list(islice(filled(rest), HEAD_LINES))
    format = format or _signed_format(name, [line for _, line in head[:HEADER_WITHIN]])
    if format is None or format == "native":
        layout = find_layout(source, head, table.KIND, options)
        if format is None and not (layout.names or options.columns):
            reason = "it has no header with the columns utt and text, nor --id and --word for them"
            raise _ambiguous(name, reason)
        return layout.describe(), table.read_table(layout, chain(head, rest))
    if format in _FROM_PATHS:
        if source == "-":
            raise ParameterError(f"{format} lists cannot come from standard input; give a folder")
        return format, _FROM_PATHS[format](path, encoding)
    if beam_size is not None:
        size = checks.integer("beam_size", beam_size, 1)
        return format, lines.read_nemo(name, chain(head, rest), size)
    return format, _FROM_LINES[format](name, chain(_with_blanks(head), rest))


def _with_blanks(head: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """The lines as they stood, since JSON's errors count them."""
    known = dict(head)
    return [(number, known.get(number, "")) for number in range(1, max(known, default=0) + 1)]


def _signed_format(name: str, head: list[str]) -> str | None:
    if not head:
        raise InputError(f"{name} is empty; give n-best lists")
    start = tidy(" ".join(line[:1000] for line in head))
    for format, signature in _SIGNATURES.items():
        if signature.match(start):
            return format
    return None


def _folder_format(folder: Path, encoding: str) -> str:
    if folders.espnet_folders(folder):
        return "espnet"
    if any(plain_name(words) == "words_text" for words in folders.kaldi_jobs(folder)):
        return "kaldi"
    for file in visible_files(folder)[:1]:
        if tidy(next(filled(read_lines(file, encoding)), (0, ""))[1]) in srilm.HEADERS:
            return "srilm"
    raise _ambiguous(str(folder), "it has no words_text, 1best_recog or NBestList header")


def _ambiguous(name: str, reason: str) -> InputError:
    return InputError(
        f"cannot tell the format of {name}, and so the sign of its scores: {reason}; "
        f"give --format ({', '.join(FORMATS)}; for lattices, slf or kaldi-lattice)"
    )
