"""HTK's Standard Lattice Format, as HTK, SRILM, Sphinx and Kaldi's converter write it.

A word on a node ends at the node's time, and belongs to the links that enter it. Only in Sphinx's
lattices does it start there, and belong to those that leave.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.text import Source, TextFile, split_tokens
from trfkit._native.lattice import split_slf
from trfkit.asr._formats.rows import brief, score, write_lines
from trfkit.asr._lattice import ACOUSTIC, LANGUAGE, MAX_LINKS, Lattice, Links, checked_lattices
from trfkit.asr._lists import IMPOSSIBLE, MAX_SCORE

NULL = "!NULL"
_FILE_SUFFIX = re.compile(r"\.(mfc|mfcc|plp|fbk|wav|lab|rec|lat)$")

_SHORT_NAMES = {
    **{"VERSION": "V", "UTTERANCE": "U", "NODES": "N", "LINKS": "L", "SUBLAT": "S", "WORD": "W"},
    **{"START": "S", "END": "E", "time": "t", "acoustic": "a", "language": "l", "ngram": "n"},
}
# For each field: its column, the header's scale for it, and that scale's default.
_SCORES = {
    "a": (ACOUSTIC, "acscale", 1.0),
    "l": (LANGUAGE, "lmscale", 1.0),
    "n": ("ngram", "ngscale", 1.0),
    "r": ("pronunciation", "prscale", 1.0),
    "ds": ("duration", "duscale", 0.0),
    **{f"x{k}": (f"x{k}", f"x{k}scale", 0.0) for k in range(1, 10)},
}
_SPHINX_SCALE = 1 / 20  # Of the acoustic scores in its posteriors, unless -ascale was set.
_PENALTIES = "penalty"
# HTK writes a byte outside ASCII as three octal digits, and SRILM as a signed number.
_ESCAPE = re.compile(rb"""\\(?:037777777([4-7][0-7]{2})|([0-3][0-7]{2})|([\\'" ]))""")
_HEADER, _NODE, _LINK = range(3)


class _Fields:
    """The fields of one kind of line in one lattice: its header's, its nodes' or its links'."""

    def __init__(self, file: "_SlfFile", records: np.ndarray) -> None:
        self._file, self._records = file, records
        is_first = np.diff(records["line"], prepend=0) > 0
        self.lines, self._rows = records["line"][is_first], is_first.cumsum() - 1
        self._present = set(np.flatnonzero(np.bincount(records["name"])).tolist())

    def __contains__(self, name: str) -> bool:
        return self._file.names.get(name) in self._present

    def numbers(self, name: str) -> np.ndarray:
        """The field's value on each line, and NaN where a line lacks it."""
        rows, records = self._named(name)
        values = np.full(len(self.lines), np.nan)
        values[rows] = records["number"]
        for k in np.flatnonzero(~(np.abs(records["number"]) <= MAX_SCORE)).tolist():
            try:
                value = score(self._text(records[k]), name, "this line")
            except InputError as error:
                raise self.error(rows[k], str(error)) from None
            values[rows[k]] = -np.inf if value == IMPOSSIBLE else value
        return values

    def whole(self, name: str, limit: int) -> np.ndarray:
        values = self.numbers(name)
        for row in np.flatnonzero(~((values >= 0) & (values < limit) & (values == values.round()))):
            raise self.error(int(row), f"expected {name}= with a whole number below {limit:,}")
        return values.astype(np.int32)

    def texts(self, name: str) -> np.ndarray:
        """For each line, a number in the file's texts, or -1."""
        rows, records = self._named(name)
        numbers = np.full(len(self.lines), -1)
        numbers[rows] = records["text"]
        return numbers

    def setting(self, name: str, default: float) -> float:
        """The field's value on the last line that has it."""
        given = self.numbers(name)
        return max(float(given[~np.isnan(given)][-1]), IMPOSSIBLE) if name in self else default

    def text(self, name: str) -> str:
        return "".join(map(self._text, self._named(name)[1][-1:]))

    def count(self, name: str, limit: int) -> int:
        if not (0 <= (value := self.setting(name, -1.0)) < limit and value.is_integer()):
            raise self.error(0, f"expected {name}= with a whole number below {limit:,}")
        return int(value)

    def error(self, row: int, problem: str) -> InputError:
        return at_line(self._file.name, int(self.lines[row]), problem)

    def _named(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        names = self._records["name"][: None if name in self else 0]
        chosen = np.flatnonzero(names == self._file.names.get(name, -1))
        return self._rows[chosen], self._records[chosen]

    def _text(self, record: np.void) -> str:
        text = record["text"]
        return self._file.text(text) if text >= 0 else f"{record['number']:.15g}"


class _SlfFile:
    """Every NAME=VALUE of a file, as the C parser gives them."""

    def __init__(self, file: TextFile, word: Callable[[str], str]) -> None:
        self.name, self.encoding, self.word = file.name, file.encoding, word
        data = b"".join(block.data for block in file.blocks)
        self.is_sphinx = b"generated by PocketSphinx" in data[:100]
        self.records, names, self._texts, fault = split_slf(data)
        if fault is not None:
            rest = data[fault : data.index(b"\n", fault)].decode()
            problem = f"expected NAME=VALUE, as HTK's lattices have, at {brief(rest)}"
            raise at_line(self.name, data.count(b"\n", 0, fault) + 1, problem)
        self.names: dict[str, int] = {}
        short = [self.names.setdefault(_SHORT_NAMES.get(x, x), len(self.names)) for x in names]
        self.records["name"] = np.array(short, np.int32)[self.records["name"]]

    def parts(self) -> Iterator[list[_Fields]]:
        """Each lattice's header, nodes and links."""
        lines, names = self.records["line"], self.records["name"]
        kinds = np.zeros(lines.max(initial=0) + 1, np.int8)
        for kind, name in (_NODE, "I"), (_LINK, "J"):
            kinds[lines[names == self.names.get(name, -1)]] = kind
        kinds = kinds[lines]
        headers, links = np.flatnonzero(kinds == _HEADER), np.flatnonzero(kinds == _LINK)
        starts = headers[np.diff(np.searchsorted(links, headers), prepend=0) > 0]
        for first, end in pairwise([0, *starts.tolist(), len(lines)] if len(lines) else []):
            records, own = self.records[first:end], kinds[first:end]
            yield [_Fields(self, records[own == kind]) for kind in (_HEADER, _NODE, _LINK)]

    def text(self, number: int) -> str:
        """A value, unescaped if HTK could have written it so: no header says whether it did."""
        text, encoding = self._texts[number], self.encoding
        is_quoted = len(text) > 2 and text[0] == text[-1]
        if is_quoted and (text[0] == '"' or (text[0] == "'" and " " in text)):
            text = text[1:-1]
        if "\\" not in text or b"\\" in _ESCAPE.sub(b"", text.encode()):
            return text
        try:
            return _ESCAPE.sub(_unescaped, text.encode(encoding)).decode(encoding)
        except UnicodeError:
            raise InputError(
                f"{self.name}: {brief(text)} is not {encoding}; give `encoding=`"
            ) from None


def read_slf(source: TextFile, stem: str, word: Callable[[str], str]) -> Iterator[Lattice]:
    """The file's lattices, called `stem` if they have no name. `word` gives "" for a marker."""
    file = _SlfFile(source, word)
    for header, nodes, links in file.parts():
        if not len(header.lines):
            raise (nodes if len(nodes.lines) else links).error(
                0, "expected a header with N= and L="
            )
        if "S" in header or "L" in nodes:
            raise header.error(0, "sub-lattices are not read; expand them into one lattice")
        if header.text("dir")[:1] not in "f":
            raise header.error(0, "backward lattices are not read; write it with dir=f")
        if (count := header.count("L", MAX_LINKS + 1)) != len(links.lines):
            raise header.error(
                0, f"L={count}, but {len(links.lines)} links follow; is it cut short?"
            )
        yield _lattice(file, _utterance(header.text("U"), stem), header, nodes, links)


def _lattice(
    file: _SlfFile, utterance: str, header: _Fields, nodes: _Fields, links: _Fields
) -> Lattice:
    count, is_sphinx = header.count("N", MAX_LINKS + 1), file.is_sphinx
    starts, ends = (links.whole(key, count) for key in "SE")
    numbers = nodes.whole("I", count)
    # Nodes may go unlisted altogether where the links hold the words.
    if (listed := len(np.unique(numbers))) != count and (listed or "W" not in links):
        raise header.error(0, f"N={count}, but {listed} nodes follow; is it cut short?")

    def by_node(values: np.ndarray, missing: float) -> np.ndarray:
        (placed := np.full(count, missing, values.dtype))[numbers] = values
        return placed

    start, end = (header.count(key, count) if key in header else None for key in ("start", "end"))
    node_words = by_node(nodes.texts("W"), -1)
    if start is not None and node_words[start] >= 0 and "p" in links and "l" not in links:
        is_sphinx |= file.text(node_words[start]) == "!SENT_START"
    owners, own = starts if is_sphinx else ends, links.texts("W")
    used, places = np.unique(np.where(own < 0, node_words[owners], own), return_inverse=True)
    written = [NULL if number < 0 else file.text(number) for number in used.tolist()]
    spelt = Links.spelt([], [], list(map(file.word, written)), {}, {})

    given = {key: links.numbers(key) for key in _SCORES if key in links or key in nodes}
    for key, values in given.items():
        np.copyto(values, by_node(nodes.numbers(key), np.nan)[owners], where=np.isnan(values))
    found = spelt._replace(starts=starts, ends=ends, words=spelt.words[places])
    found = _scored(found, given, header, (np.array(written) != NULL)[places])
    if "l" not in given and "p" in links:
        found = _with_posteriors(found, links, _SPHINX_SCALE if is_sphinx else None)
    times = header.setting("tscale", 1.0) * by_node(nodes.numbers("t"), np.nan)
    seconds = times.tolist() if times.any() and np.isfinite(times).all() else None
    try:
        lattice = Lattice._of(utterance, found, start, end, seconds)
    except InputError as error:
        raise header.error(0, str(error)) from None
    unowned = node_words[lattice.end if is_sphinx else lattice.start]
    if unowned >= 0 and (word := file.word(file.text(unowned))):
        lattice = _with_link(lattice, word, count, at_end=is_sphinx)
    lattice._lacks_first_pass = is_sphinx and len(starts) >= count  # It has several paths.
    return lattice


def _scored(
    links: Links, given: dict[str, np.ndarray], header: _Fields, has_word: np.ndarray
) -> Links:
    """The links with their columns, and the header's scales over the LM's, as posteriors need."""
    base, unit = header.setting("base", math.e), header.setting("lmscale", 1.0) or 1.0
    if base < 0 or base == 1:
        raise header.error(0, f"base={base:g} is no base of logarithms")
    columns, scales = {}, {}
    for key, values in (given or {"a": np.full(len(has_word), np.nan)}).items():
        if not base and (values < 0).any():
            raise header.error(0, "a probability is negative; check base= in the header")
        with np.errstate(divide="ignore"):
            logs = values * math.log(base) if base else np.log(values)
        name, scale, usual = _SCORES[key]
        columns[name] = np.where(np.isnan(logs), 0, logs)
        scales[name] = header.setting(scale, usual) / unit
    penalty = header.setting("wdpenalty", 0.0) / unit * math.log(base or math.e)
    if penalty and (is_marker := has_word & (links.words == 0)).any():
        # The decoder charged for silences and sentence ends too, which are no words here.
        columns[_PENALTIES], scales[_PENALTIES] = is_marker.astype(float), penalty
    return links._replace(columns=columns, scales=scales, penalty=penalty)


def _with_posteriors(links: Links, fields: _Fields, scale: float | None) -> Links:
    """The links with the LM's scores that their posteriors imply.

    A path's log posterior is the sum of its links', each given its first node. Less the scaled
    acoustic scores, that is the LM's score, up to a constant for the utterance.
    """
    chances = fields.numbers("p")
    for row in np.flatnonzero(chances < 0)[:1]:
        raise fields.error(row, "a posterior is negative")
    if np.isnan(chances).any() or (chances == chances[0]).all():  # They were never computed.
        return links
    leaving = np.bincount(links.starts, chances)[links.starts]
    with np.errstate(divide="ignore"):
        steps = np.log(chances / np.where(leaving > 0, leaving, 1))
    acoustic = links.column(ACOUSTIC)
    scale = links.scales.get(ACOUSTIC, 1.0) if scale is None else scale
    columns = {ACOUSTIC: acoustic, LANGUAGE: steps - scale * acoustic}
    return links._replace(columns=columns, scales={ACOUSTIC: scale, LANGUAGE: 1.0}, penalty=0.0)


def _with_link(lattice: Lattice, word: str, node: int, *, at_end: bool) -> Lattice:
    """The lattice with a link for the word of its first or last node, which has none."""
    old, times = lattice._links, lattice.times
    pair = (lattice.end, node) if at_end else (node, lattice.start)
    columns = {name: np.append(column, 0) for name, column in old.columns.items()}
    nodes = np.append(old.starts, pair[0]), np.append(old.ends, pair[1])
    links = Links.spelt(*nodes, [*lattice.words, word], columns, old.scales, old.penalty)
    ends = (lattice.start, node) if at_end else (node, lattice.end)
    return Lattice._of(
        lattice.utterance, links, *ends, times and [*times, times[lattice.end] * at_end]
    )


def _unescaped(match: re.Match[bytes]) -> bytes:
    return match[3] or bytes([int(match[1] or match[2], 8) & 255])


def _utterance(given: str, stem: str) -> str:
    """An utterance's id, without the folder and suffix of the feature file HTK names."""
    name = _FILE_SUFFIX.sub("", given.rpartition("/")[2])
    return "_".join(split_tokens(name or stem))


def write_lattices(path: Source, lattices: Sequence[Lattice]) -> None:
    """Write one SLF file, in natural logarithms. `l` is all of a link's score but the acoustic."""
    for lattice in checked_lattices(lattices):
        if "/" in lattice.utterance:
            raise ParameterError(
                f"{lattice.utterance} would be read back without its folder; rename it"
            )
    write_lines(path, chain.from_iterable(map(_slf_lines, lattices)))


def _slf_lines(lattice: Lattice) -> Iterator[str]:
    links, scores, times = lattice._links, lattice._scores, lattice._times
    acoustic, scale = links.column(ACOUSTIC), links.scales.get(ACOUSTIC, 1.0)
    kept = np.flatnonzero(scores > -math.inf)
    nodes, numbers = np.unique([links.starts[kept], links.ends[kept]], return_inverse=True)
    start, end = np.searchsorted(nodes, [lattice.start, lattice.end])
    # Reading takes one such suffix off.
    name = _escaped(lattice.utterance) + ".lat" * bool(_FILE_SUFFIX.search(lattice.utterance))
    yield f"VERSION=1.1\nUTTERANCE={name}\nacscale={scale:.17g} lmscale=1"
    yield f"start={start} end={end}\nN={len(nodes)} L={len(kept)}"
    for number, node in enumerate(nodes.tolist()):
        yield f"I={number}" if times is None else f"I={number} t={times[node]:.3f}"
    words = [_escaped(word) or NULL for word in links.vocabulary]
    rest = scores - scale * acoustic
    columns = *numbers.reshape(2, -1), links.words[kept], acoustic[kept], rest[kept]
    for number, (a, b, word, am, lm) in enumerate(zip(*(x.tolist() for x in columns), strict=True)):
        yield f"J={number} S={a} E={b} W={words[word]} a={am:.6f} l={lm:.6f}"


def _escaped(word: str) -> str:
    return re.sub(r"""\\| |^['"]""", r"\\\g<0>", word)
