"""Decoders' files, read into natural-log scores of which higher is better."""

from itertools import chain
from pathlib import Path
from typing import Any

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._io import formats
from trfkit._io.folders import files_of, is_folder
from trfkit._io.layout import TableOptions
from trfkit._io.text import Source, TextFile
from trfkit.asr._formats import decoders, lattices, table
from trfkit.asr._lattice import Lattice
from trfkit.asr._lists import NBestLists

_FROM_PATHS = {
    "kaldi": decoders.read_kaldi,
    "espnet": decoders.read_espnet,
    "srilm": decoders.read_srilm,
    "vosk": decoders.read_vosk,
}
_FROM_FILES = {
    "mlm": decoders.read_mlm,
    "hyporadise": decoders.read_hyporadise,
    "moses": decoders.read_moses,
}
_LIST_FORMATS = ("native", "jsonl", "nemo", *_FROM_PATHS, *_FROM_FILES)
_FOR_LATTICES = (
    "acoustic_scale",
    "lm_scale",
    "first_pass",
    "drop_fillers",
    "non_words",
    "frame_shift",
)


def read_nbest(
    source: Source | TextFile,
    *,
    format: str | None = None,
    beam_size: int | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    word: int | str | None = None,
    id: int | str | None = None,
) -> NBestLists:
    """Read a decoder's n-best lists from a file or folder, as `NBestLists`.

    Scores become natural logarithms, with higher meaning better. `format` is needed where the files
    do not say what they are, since the sign and base of their scores depend on it:

    - "native" and "jsonl" have a row or an object for each hypothesis, with `utt` and `text`. The
      lowest `rank` is the first pass, or else the highest `total` or sum of log probabilities.
    - "kaldi" is the folder of `words_text` (or `words` and `words.txt`) and its cost files, or of
      job folders. Costs are negated, and the acoustic one weighs 0.1 until it is tuned. Sums such
      as `lmwt.withlm` are left out beside their parts.
    - "espnet" is the decoding folder, its `logdir`, or one job's output.
    - "srilm" is a folder with a file for each utterance. Three-column lists give `am` and `lm`, and
      need the format named. NBestList1.0 gives `total`, and NBestList2.0 all three and word times.
    - "vosk" is a file or folder of results. An utterance has its file's name, and a number from 1
      if the file has several.
    - "nemo" is the beams file. It is never recognised, needs `beam_size`, and keeps the decoder's
      own base. Utterances are numbered from 0.
    - "mlm" and "hyporadise" are the JSON of mlm-scoring and HyPoradise, which hold references too.
    - "moses" gives `total` and each feature.

    Where lists have no scores, the logarithm of the rank stands in. A score of -inf is held as
    -10¹⁰. A list may have 100,000 hypotheses and 1,000 columns. The last four arguments describe a
    native table: `word` and `id` are the columns of the text and the utterance.
    """
    file = source if isinstance(source, TextFile) else TextFile(source, encoding)
    format = _format_of(file, format, _LIST_FORMATS)
    if (format == "nemo") != (beam_size is not None):
        raise ParameterError("give `format='nemo'` and `beam_size=` together")
    if format in _FROM_PATHS:
        lists = _FROM_PATHS[format](file)
    elif is_folder(file.source):
        raise InputError(f"{file.name} is a folder; give the file of {format} lists")
    elif format in _FROM_FILES:
        lists = _FROM_FILES[format](file)
    elif beam_size is not None:
        lists = decoders.read_nemo(file, checks.integer("beam_size", beam_size, 1))
    else:
        read = table.read_json_rows if format == "jsonl" else table.read_table
        lists = read(file, TableOptions(separator, header, word, None, id))
    lists._origin = f"{Path(file.name).name} ({format})"
    return lists


def read_decoded(
    source: Source, *, format: str | None = None, encoding: str = "utf-8", **options: Any
) -> NBestLists | list[Lattice]:
    """Lists or lattices, whichever the source holds. It takes the arguments of both readers."""
    file = TextFile(source, encoding)
    found = _format_of(file, format, (*_LIST_FORMATS, *lattices.FORMATS))
    own = {name: x for name in _FOR_LATTICES if (x := options.pop(name, None)) is not None}
    if found in lattices.FORMATS:
        return lattices.read_lattices(file, format=format, encoding=encoding, **own)
    for name in own:
        raise ParameterError(f"`{name}=` is for lattices, and {file.name} has lists")
    return read_nbest(file, format=found, **options)


def _format_of(file: TextFile, given: str | None, reads: tuple[str, ...]) -> str:
    if given is not None:
        return checks.choice("format", given, reads)
    if not is_folder(file.source):
        if not file.head.data:
            raise InputError(f"{file.name} is empty; give n-best lists or lattices")
        return file.format(reads, "native")
    paths = files_of([file.source])
    by_name = (formats.recognise(path, b"", {"kaldi", "espnet"}) for path in paths)
    among = {*_FROM_PATHS, *lattices.FORMATS}.intersection(reads)
    by_content = (lattices.recognised(TextFile(path, file.encoding), among) for path in paths)
    if found := next(filter(None, chain(by_name, by_content)), None):
        return found
    raise InputError(
        f"cannot tell the format of {file.name}, and so the sign of its scores; give `format=` "
        f"one of {', '.join(sorted(among))}"
    )
