"""Files and folders of lattices, and Kaldi's text archives of them.

In an archive, a lattice is its key, then its arcs and final states, then an empty line. A weight is
the graph's cost and the unscaled acoustic cost, and in a compact lattice also a transition id for
each frame.
"""

import logging
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, at_line
from trfkit._io import formats
from trfkit._io.folders import files_of, is_folder
from trfkit._io.text import Source, TextFile, split_tokens, start_of
from trfkit.asr._formats import slf
from trfkit.asr._formats.decoders import KALDI_ACOUSTIC_SCALE, SYMBOLS, spelling_of
from trfkit.asr._formats.rows import base_name, brief, located
from trfkit.asr._formats.transcripts import read_transcripts
from trfkit.asr._lattice import ACOUSTIC, LANGUAGE, MAX_LINKS, Lattice, Links

FORMATS = ("slf", "kaldi-lattice")

_DECODER_OUTPUT = "decoder.ctm"
_SUFFIX = re.compile(r"\.(slf|lat|htk)$")
_NAME = re.compile(rf"{_SUFFIX.pattern}|^lat\.\d+$")
_MARKER = re.compile(
    r"!(null|enter|exit|sil)|!?sent[-_](start|end)|</?s>|<(eps|sil)>|-pau-|\[?sil\]?|sp",
    re.IGNORECASE,
)
_FILLER = re.compile(r"\[.*\]|\+\+.*\+\+|<(?!unk>).*>", re.IGNORECASE)
_TIME_REWARD = 1e4  # For a link at the decoder's own times: more than scores ever differ by.
_FINAL = -1

# Of Kaldi's: its states, word, two costs and frames. A final state is an arc to _FINAL.
Arc = tuple[int, int, str, float, float, int]

logger = logging.getLogger(__name__)


def read_lattices(
    source: Source | TextFile,
    *,
    encoding: str = "utf-8",
    format: str | None = None,
    acoustic_scale: float | None = None,
    lm_scale: float | None = None,
    first_pass: Source | Mapping[str, str] | None = None,
    drop_fillers: bool = False,
    non_words: Collection[str] = (),
    frame_shift: float = 0.01,
) -> list[Lattice]:
    """The lattices in a file or a folder: slf, or kaldi-lattice with words.txt beside them.

    A link scores `acoustic_scale` · am + `lm_scale` · lm, and any other terms of the header. The
    LM's scale is 1 by default, as posteriors need, and the other is the header's or Kaldi's 0.1.
    `first_pass` is the decoder's own output, by default a folder's decoder.ctm. Silences, sentence
    markers and `non_words` are no words, nor with `drop_fillers` are those like [noise].
    `frame_shift` is Kaldi's, in seconds.

    In **SLF**, HTK's `base`, `acscale`, `lmscale`, `prscale` and `wdpenalty` count, as do SRILM's
    `ds` and `x1` to `x9` where the header scales them. The header's scales are divided by its
    `lmscale`, and other terms keep their ratio to the acoustic scale. Sphinx's lattices have no LM
    scores, so `lm` is what their posteriors hold besides the acoustic scores at 1/20. Kaldi's
    `convert_slf.pl` writes no scale, so give one. Sub-lattices and backward ones are refused.

    **Kaldi's** are text, from `lattice-copy` with `ark,t:`. Only compact lattices have times, which
    are those of words after `lattice-align-words`.

    A lattice may have 5,000,000 links, and 20,000,000 once a search has expanded it.
    """
    if format is not None:
        checks.choice("format", format, FORMATS)
    scales = [
        None if scale is None else checks.number(name, scale, 0, 1e6)
        for name, scale in (("acoustic_scale", acoustic_scale), ("lm_scale", lm_scale))
    ]
    frame_shift = checks.number("frame_shift", frame_shift, 1e-6, 1e3)
    dropped = {non_words} if isinstance(non_words, str) else set(non_words)

    @cache
    def word(written: str) -> str:
        is_none = _MARKER.fullmatch(written) or (drop_fillers and _FILLER.fullmatch(written))
        return "" if is_none or written in dropped else "_".join(split_tokens(written))

    whole = source if isinstance(source, TextFile) else TextFile(source, encoding)
    paths = files_of([whole.source]) if is_folder(whole.source) else []
    lattices: list[Lattice] = []
    for file in _lattice_files(paths, encoding) if paths else [whole]:
        found = _read(file, format, word, frame_shift)
        lattices += [each._rescaled(*scales) for each in found] if scales != [None] * 2 else found
    if not lattices:
        raise InputError(f"{whole.name} holds no lattice; give SLF, or Kaldi's text lattices")
    if not isinstance(first_pass, Mapping):
        own = [path for path in paths if base_name(path) == _DECODER_OUTPUT]
        read = (
            read_transcripts(x, encoding=encoding) for x in ([first_pass] if first_pass else own)
        )
        first_pass = dict(ChainMap(*read)) if first_pass or own else None
    if first_pass is not None:
        _follow(lattices, first_pass, word)
    return lattices


def recognised(file: TextFile, among: Collection[str]) -> str | None:
    """The format of a file in a folder, where a decoder also leaves some that are not text."""
    try:
        return formats.recognise(file.name, file.head.data, among)
    except InputError:
        return None


def _lattice_files(paths: Sequence[str], encoding: str) -> Iterator[TextFile]:
    """Those that are named as lattices or begin as they do, and empty ones named like those."""
    paths = [path for path in paths if base_name(path) not in (SYMBOLS, _DECODER_OUTPUT)]
    chosen = {
        x for x in paths if _NAME.search(base_name(x)) or recognised(TextFile(x, encoding), FORMATS)
    } or set(paths)
    suffixes = {Path(path).suffix for path in chosen}
    for path in paths:
        if path in chosen or (Path(path).suffix in suffixes and not start_of(path).strip()):
            yield TextFile(path, encoding)
        else:
            logger.info(f"{path} holds no lattice, and is left out")


def _read(
    file: TextFile, format: str | None, word: Callable[[str], str], frame_shift: float
) -> list[Lattice]:
    try:
        head = file.head.data
    except InputError as error:
        remedy = "if it is Kaldi's binary, give it to `lattice-copy` with ark,t:"
        raise InputError(f"{error}; {remedy}") from None
    if (format or formats.recognise(file.name, head, FORMATS)) == "kaldi-lattice":
        lattices = _read_kaldi(file, word, frame_shift)
    else:
        lattices = list(slf.read_slf(file, _SUFFIX.sub("", base_name(file.source)), word))
    if not lattices:
        raise InputError(f"{file.name} holds no lattice; decode it again, or take it away")
    return lattices


def _follow(
    lattices: Sequence[Lattice], outputs: Mapping[str, str], word: Callable[[str], str]
) -> None:
    """Mark in each lattice the path that the decoder chose."""
    if not any(lattice.utterance in outputs for lattice in lattices):
        raise InputError(
            f"the first pass has none of the lattices' ids, such as {lattices[0].utterance}"
        )
    strays, is_ctm = [], any(getattr(text, "channel", None) for text in outputs.values())
    for lattice in lattices:
        if lattice.utterance not in outputs and not is_ctm:  # CTM has no line for silence.
            raise InputError(f"utterance {lattice.utterance} is missing from the first pass")
        text, scores = outputs.get(lattice.utterance, ""), lattice._scores
        if (times := lattice._times) is not None:
            links = lattice._links
            for _, start, end, *_ in getattr(text, "timed", None) or ():
                apart = np.abs(times[links.starts] - start) + np.abs(times[links.ends] - end)
                scores = scores + _TIME_REWARD * ((apart < 5e-3) & (links.words > 0))
        words = list(filter(None, map(word, split_tokens(text))))
        lattice._first_pass, lattice._lacks_first_pass = lattice._closest(words, scores), False
        lattice._output = " ".join(words)
        if lattice._spell([lattice._first_pass])[0] != lattice._output:
            strays.append(lattice.utterance)
    if strays:
        logger.warning(
            f"the first pass is no path of {len(strays):,} of the lattices, such as {strays[0]}, "
            "so confidences are for the closest path"
        )


def _read_kaldi(file: TextFile, word: Callable[[str], str], frame_shift: float) -> list[Lattice]:
    """The archive's lattices. Only all of it shows if words are numbered: one may just say 2."""
    with located(file.name, _kaldi_arcs(file)) as archive:
        lattices = [_kaldi_lattice(key, arcs, frame_shift) for key, arcs in archive]
    spelling = spelling_of({x for each in lattices for x in each._links.vocabulary[1:]}, file)
    for lattice in lattices:
        links = lattice._links
        spelt = Links.spelt([], [], [word(spelling.get(x, x)) for x in links.vocabulary], {}, {})
        lattice._links = links._replace(words=spelt.words[links.words], vocabulary=spelt.vocabulary)
    return lattices


def _kaldi_arcs(file: TextFile) -> Iterator[tuple[int, tuple[str, list[Arc]]]]:
    """Each lattice's first line, key and arcs."""
    first, key, arcs = 0, None, list[Arc]()
    for number, line in chain(file.lines(), [(0, "")]):
        fields = split_tokens(line)
        if key is None and len(fields) == 1:
            first, key, arcs = number, fields[0], []
        elif key is not None and not fields:
            yield first, (key, arcs or [_arc(["0"])])  # Where decoding failed, nothing was heard.
            key = None
        elif fields:
            try:
                arcs.append(_arc(fields if key else []))
            except ValueError:
                wanted = "an arc or a final state" if key else "an utterance's id alone"
                problem = f"expected {wanted}, as `lattice-copy ark,t:` writes, not {brief(line)}"
                raise at_line(file.name, number, problem) from None
            if len(arcs) > MAX_LINKS:
                raise at_line(file.name, first, f"a lattice may have {MAX_LINKS:,} links; prune it")


def _arc(fields: list[str]) -> Arc:
    has_weight = len(fields) in (2, 5) or (len(fields) == 4 and fields[3].count(",") == 2)
    graph, acoustic, *ids = (fields.pop() if has_weight else "0,0").split(",")
    frames = ids[0].count("_") + 1 if ids and ids[0] else 0
    start, end, word = (
        [fields[0], str(_FINAL), ""] if len(fields) == 1 else [*fields[:2], *fields[2:][-1:]]
    )
    if len(fields) > 4 or not 0 <= int(start) < MAX_LINKS or not -1 <= int(end) < MAX_LINKS:
        raise ValueError
    return int(start), int(end), word, float(graph), float(acoustic), frames


def _kaldi_lattice(key: str, arcs: list[Arc], frame_shift: float) -> Lattice:
    if not any(arc[1] == _FINAL for arc in arcs):
        raise InputError(f"the lattice of {key} has no final state; is it cut short?")
    starts, ends, words, graph, acoustic, frames = zip(*arcs, strict=True)
    last = max(*starts, *ends) + 1
    columns = {ACOUSTIC: -np.array(acoustic), LANGUAGE: -np.array(graph)}
    scales = {ACOUSTIC: KALDI_ACOUSTIC_SCALE, LANGUAGE: 1.0}
    targets = [last if end == _FINAL else end for end in ends]
    links = Links.spelt(starts, targets, words, columns, scales)
    lattice = Lattice._of(key, links, starts[0], last, None)
    if any(frames):  # Only a compact lattice has them, and only there is a word one arc.
        reached = lattice._graph.forward(np.array(frames, float))
        lattice.times = (frame_shift * reached.clip(min=0)).tolist()
    return lattice
