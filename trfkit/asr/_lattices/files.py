"""Reading and writing files and folders of lattices."""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source, is_stream, name_of, read_blocks, split_tokens
from trfkit.asr._formats.rows import plain_name, visible_files
from trfkit.asr._formats.transcripts import read_transcripts
from trfkit.asr._lattices import kaldi, slf
from trfkit.asr._lattices.lattice import ACOUSTIC, Lattice, checked_lattices
from trfkit.asr._lattices.options import NULL, Options

FORMATS = ("slf", "kaldi-lattice")
DECODER_OUTPUT = "decoder.ctm"

_SUFFIX = re.compile(r"\.(slf|lat|htk)$")
_TIME_REWARD = 1e4  # For a link at the decoder's own times: more than scores ever differ by.

logger = logging.getLogger(__name__)


def read_lattices(
    source: Source,
    *,
    encoding: str = "utf-8",
    format: str | None = None,
    acoustic_scale: float | None = None,
    lm_scale: float | None = None,
    first_pass: Source | Mapping[str, str] | None = None,
    drop_fillers: bool = False,
    frame_shift: float = 0.01,
) -> list[Lattice]:
    """The lattices in a file or a folder: slf, or kaldi-lattice with words.txt beside them.

    A link scores `acoustic_scale` · am + `lm_scale` · lm, and any other terms of the header. The
    LM's scale is 1 by default, as posteriors need, and the other is the header's or Kaldi's 0.1.
    `first_pass` is the decoder's own output, by default a folder's decoder.ctm. With
    `drop_fillers`, words like [noise] are no words. `frame_shift` is Kaldi's, in seconds.
    """
    if format is not None:
        checks.choice("format", format, FORMATS)
    acoustic, lm = (
        None if scale is None else checks.number(name, scale, 0, 1e6)
        for name, scale in (("acoustic_scale", acoustic_scale), ("lm_scale", lm_scale))
    )
    shift = checks.number("frame_shift", frame_shift, 1e-6, 1e3)
    options, lattices = Options(encoding, acoustic, lm, drop_fillers, shift), list[Lattice]()
    is_folder = source != "-" and Path(source).is_dir()
    for file in _lattice_files(Path(source), encoding) if is_folder else [source]:
        lattices += _read(file, format, options)
    if not lattices:
        raise InputError(f"{name_of(source)} holds no lattice; give SLF, or Kaldi's text lattices")
    if first_pass is None and is_folder:
        first_pass = next(
            (x for x in visible_files(Path(source)) if plain_name(x) == DECODER_OUTPUT), None
        )
    if first_pass is not None:
        if not isinstance(first_pass, Mapping):
            first_pass = read_transcripts(first_pass, encoding=encoding)
        _follow(lattices, first_pass, options)
    return lattices


def looks_like_lattices(source: Source, encoding: str) -> bool:
    """Whether the file, or one of the first in the folder, begins as a lattice does."""
    if not Path(source).exists() or is_stream(source):
        return False
    files = visible_files(Path(source))[:4] if Path(source).is_dir() else [Path(source)]
    return any(_format_of_file(file, encoding) for file in files)


def write_lattices(path: Source, lattices: Sequence[Lattice]) -> None:
    """Write one SLF file, in natural logarithms. `l` is all of a link's score but the acoustic."""
    for lattice in checked_lattices(lattices):
        if "/" in lattice.utterance:
            raise ParameterError(
                f"{lattice.utterance} would be read back without its folder; rename it"
            )
    with replacing_compressed(path) as file:
        for lattice in lattices:
            file.write("".join(_slf_lines(lattice)).encode())


def _format_of(data: bytes) -> str | None:
    head = data[: 1 << 16]
    return (
        "slf"
        if slf.SIGNATURE.match(head)
        else "kaldi-lattice"
        if kaldi.SIGNATURE.match(head)
        else None
    )


def _format_of_file(path: Path, encoding: str) -> str | None:
    try:
        return next((_format_of(block.data) for block in read_blocks(path, encoding)), None)
    except InputError:
        return None  # Whichever reader gets it says what is wrong.


def _lattice_files(folder: Path, encoding: str) -> list[Path]:
    """A decoder leaves other files beside its lattices."""
    files = [
        x for x in visible_files(folder) if plain_name(x) not in (kaldi.SYMBOLS, DECODER_OUTPUT)
    ]
    named = re.compile(rf"{_SUFFIX.pattern}|^lat\.\d+$")
    others = [
        x for x in files if not named.search(plain_name(x)) and not _format_of_file(x, encoding)
    ]
    if len(others) == len(files):
        return files
    if others:
        logger.info(
            f"{folder}: no lattices, and so left out: {', '.join(x.name for x in others):.200}"
        )
    return sorted({*files} - {*others})


def _read(source: Source, format: str | None, options: Options) -> Iterator[Lattice]:
    name, path = name_of(source), Path(source)
    try:
        data = b"".join(block.data for block in read_blocks(source, options.encoding))
    except InputError as error:
        raise InputError(
            f"{error}; if it is Kaldi's binary, give it to `lattice-copy` with ark,t:"
        ) from None
    if (format or _format_of(data)) == "kaldi-lattice":
        return kaldi.read_kaldi(name, path.parent, data, options)
    return slf.read_slf(name, _SUFFIX.sub("", plain_name(path)), data, options)


def _follow(lattices: Sequence[Lattice], outputs: Mapping[str, str], options: Options) -> None:
    """Mark in each lattice the path that the decoder chose."""
    if not any(lattice.utterance in outputs for lattice in lattices):
        raise InputError(
            f"the first pass has none of the lattices' ids, such as {lattices[0].utterance}"
        )
    strays, is_ctm = [], any(hasattr(text, "timed") for text in outputs.values())
    for lattice in lattices:
        if lattice.utterance not in outputs and not is_ctm:  # CTM has no line for silence.
            raise InputError(f"utterance {lattice.utterance} is missing from the first pass")
        text, scores = outputs.get(lattice.utterance, ""), lattice._scores
        if (times := lattice._times) is not None:
            links = lattice._links
            for _, start, end in getattr(text, "timed", ()):
                is_same = (
                    np.abs(times[links.starts] - start) + np.abs(times[links.ends] - end) < 5e-3
                )
                scores = scores + _TIME_REWARD * (is_same & (links.words > 0))
        words = list(filter(None, map(options.word, split_tokens(text))))
        lattice._first_pass, lattice._lacks_first_pass = lattice._closest(words, scores), False
        if lattice._spell([lattice._first_pass])[0] != " ".join(words):
            strays.append(lattice.utterance)
    if strays:
        logger.warning(
            f"the first pass is no path of {len(strays):,} of the lattices, such as {strays[0]}, "
            "so the closest path stands for it"
        )


def warn_if_first_pass_is_unknown(lattices: Sequence[Lattice]) -> None:
    if any(lattice._lacks_first_pass for lattice in lattices):
        logger.warning(
            "Sphinx's lattices lack the scores by which it chose, so the first pass here is their "
            "likeliest path, and worse than the decoder's output; give that with --first-pass"
        )


def _slf_lines(lattice: Lattice) -> Iterator[str]:
    links, scores, times = lattice._links, lattice._scores, lattice._times
    acoustic, scale = links.columns.get(ACOUSTIC, 0 * links.words), links.scales.get(ACOUSTIC, 1.0)
    kept = np.flatnonzero(scores > -math.inf)
    nodes, numbers = np.unique([links.starts[kept], links.ends[kept]], return_inverse=True)
    start, end = np.searchsorted(nodes, [lattice.start, lattice.end])
    # Reading takes one such suffix off.
    name = _escaped(lattice.utterance) + ".lat" * bool(slf.FILE_SUFFIX.search(lattice.utterance))
    yield f"VERSION=1.1\nUTTERANCE={name}\nacscale={scale:.17g} lmscale=1\n"
    yield f"start={start} end={end}\nN={len(nodes)} L={len(kept)}\n"
    for number, node in enumerate(nodes.tolist()):
        yield f"I={number}\n" if times is None else f"I={number} t={times[node]:.3f}\n"
    words = [_escaped(word) or NULL for word in links.vocabulary]
    acoustic = np.maximum(acoustic[kept], -1e10)
    columns = *numbers.reshape(2, -1), links.words[kept], acoustic, scores[kept] - scale * acoustic
    for number, (a, b, word, am, lm) in enumerate(zip(*(x.tolist() for x in columns), strict=True)):
        yield f"J={number} S={a} E={b} W={words[word]} a={am:.6f} l={lm:.6f}\n"


def _escaped(word: str) -> str:
    return re.sub(r"""\\| |^['"]""", r"\\\g<0>", word)
