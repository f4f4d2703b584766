"""HTK's Standard Lattice Format, as HTK, SRILM, Sphinx and Kaldi's converter write it.

A word on a node ends at the node's time, and belongs to the links that enter it. Only in Sphinx's
lattices does it start there, and belong to those that leave.
"""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import split_tokens
from trfkit._native.lattice import split_slf
from trfkit.asr._formats.rows import brief, score
from trfkit.asr._lattices.lattice import ACOUSTIC, LANGUAGE, MAX_LINKS, Lattice, Links
from trfkit.asr._lattices.options import NULL, Options
from trfkit.asr._lists import IMPOSSIBLE, MAX_SCORE

SIGNATURE = re.compile(rb"\s*(#.*\n\s*)*(VERSION|UTTERANCE|NODES|[VUN]|base|lmscale|start)=")
FILE_SUFFIX = re.compile(r"\.(mfc|mfcc|plp|fbk|wav|lab|rec|lat)$")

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
    """Those of one kind of line in one lattice."""

    def __init__(self, file: "_File", records: np.ndarray) -> None:
        self._file, self._records = file, records
        is_first = np.diff(records["line"], prepend=0) > 0
        self.lines, self._rows = records["line"][is_first], is_first.cumsum() - 1
        self._present = set(np.flatnonzero(np.bincount(records["name"])).tolist())

    def __contains__(self, name: str) -> bool:
        return self._file.names.get(name) in self._present

    def numbers(self, name: str) -> np.ndarray:
        """One for each line, and NaN where it has none."""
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
        rows, records = self._named(name)
        values = np.full(len(self.lines), np.nan)
        values[rows] = records["number"]
        is_whole = (values >= 0) & (values < limit) & (values == np.floor(values))
        for row in np.flatnonzero(~is_whole)[:1]:
            given = brief("".join(map(self._text, records[rows == row][-1:])))
            raise self.error(
                row, f"expected {name}= with a whole number below {limit:,}, not {given}"
            )
        return values.astype(np.int32)

    def texts(self, name: str) -> np.ndarray:
        """For each line, a number in the file's texts, or -1."""
        rows, records = self._named(name)
        numbers = np.full(len(self.lines), -1)
        numbers[rows] = records["text"]
        return numbers

    def text(self, name: str, default: str = "") -> str:
        """The last that any line has."""
        records = self._named(name)[1]
        return self._text(records[-1]) if len(records) else default

    def setting(self, name: str, default: float) -> float:
        given = self.numbers(name)
        for value in given[~np.isnan(given)][-1:].tolist():
            return max(value, IMPOSSIBLE)
        return default

    def count(self, name: str, limit: int) -> int:
        """A header's whole number, on whichever of its lines."""
        line = self._named(name)[1]["line"][-1:] if name in self else self.lines[:1]
        own = self._records[self._records["line"] == line]
        return int(_Fields(self._file, own).whole(name, limit)[0])

    def error(self, row: int, problem: str) -> InputError:
        return at_line(self._file.name, int(self.lines[row]), problem)

    def refuse(self, name: str, problem: str) -> None:
        for row in self._named(name)[0][:1]:
            raise self.error(row, problem)

    def _named(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        names = self._records["name"][: None if name in self else 0]
        chosen = np.flatnonzero(names == self._file.names.get(name, -1))
        return self._rows[chosen], self._records[chosen]

    def _text(self, record: np.void) -> str:
        return (
            self._file.text(record["text"]) if record["text"] >= 0 else f"{record['number']:.15g}"
        )


class _File:
    def __init__(self, name: str, data: bytes, options: Options) -> None:
        self.name, self.options = name, options
        self.records, names, self._texts, fault = split_slf(data)
        if fault is not None:
            rest = data[fault : data.index(b"\n", fault)].decode()
            problem = f"expected NAME=VALUE, as HTK's lattices have, at {brief(rest)}"
            raise at_line(name, data.count(b"\n", 0, fault) + 1, problem)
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
        """No header says whether words are escaped, so only what HTK would write is taken so."""
        text, encoding = self._texts[number], self.options.encoding
        if (
            len(text) > 2
            and text[0] == text[-1]
            and (text[0] == '"' or (text[0] == "'" and " " in text))
        ):
            text = text[1:-1]
        if "\\" not in text or b"\\" in _ESCAPE.sub(b"", text.encode()):
            return text
        try:
            return _ESCAPE.sub(_unescaped, text.encode(encoding)).decode(encoding)
        except UnicodeError:
            raise InputError(
                f"{self.name}: {brief(text)} is not {encoding}; give --encoding"
            ) from None


def read_slf(name: str, stem: str, data: bytes, options: Options) -> Iterator[Lattice]:
    file = _File(name, data, options)
    for header, nodes, links in file.parts():
        if not len(header.lines):
            raise (nodes if len(nodes.lines) else links).error(
                0, "expected a header with N= and L="
            )
        for fields, key in (header, "S"), (nodes, "L"):
            fields.refuse(key, "sub-lattices are not read; expand them into one lattice")
        if header.text("dir", "f")[:1] != "f":
            raise header.error(0, "backward lattices are not read; write it with dir=f")
        if (count := header.count("L", MAX_LINKS + 1)) != len(links.lines):
            raise header.error(
                0, f"L={count}, but {len(links.lines)} links follow; is it cut short?"
            )
        is_sphinx = b"generated by PocketSphinx" in data[:100]
        yield _lattice(file, _utterance(header.text("U"), stem), header, nodes, links, is_sphinx)


def _lattice(
    file: _File, utterance: str, header: _Fields, nodes: _Fields, links: _Fields, is_sphinx: bool
) -> Lattice:
    count = header.count("N", MAX_LINKS + 1)
    starts, ends, numbers = (
        links.whole("S", count),
        links.whole("E", count),
        nodes.whole("I", count),
    )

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
    spelt = Links.spelt([], [], list(map(file.options.word, written)), {}, {})

    given = {
        key: np.where(
            np.isnan(own := links.numbers(key)), by_node(nodes.numbers(key), np.nan)[owners], own
        )
        for key in _SCORES
        if key in links or key in nodes
    }
    found = spelt._replace(starts=starts, ends=ends, words=spelt.words[places])
    found = _scored(found, given, header, (np.array(written) != NULL)[places])
    if "l" not in given and "p" in links:
        found = _with_posteriors(found, links, _SPHINX_SCALE if is_sphinx else None)
    found = found._replace(scales=file.options.scales(dict(found.scales)))
    times = header.setting("tscale", 1.0) * by_node(nodes.numbers("t"), np.nan)
    seconds = times.tolist() if times.any() and np.isfinite(times).all() else None
    try:
        lattice = Lattice._of(utterance, found, start, end, seconds)
    except InputError as error:
        raise header.error(0, str(error)) from None
    unowned = node_words[lattice.end if is_sphinx else lattice.start]
    if unowned >= 0 and (word := file.options.word(file.text(unowned))):
        lattice = _with_link(lattice, word, count, at_end=is_sphinx)
    lattice._lacks_first_pass = is_sphinx
    return lattice


def _scored(
    links: Links, given: dict[str, np.ndarray], header: _Fields, has_word: np.ndarray
) -> Links:
    """The scales are over the LM's, which is the one that posteriors need."""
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
        columns[name], scales[name] = (
            np.where(np.isnan(logs), 0, logs),
            header.setting(scale, usual) / unit,
        )
    penalty = header.setting("wdpenalty", 0.0) / unit * math.log(base or math.e)
    if penalty and (is_marker := has_word & (links.words == 0)).any():
        # The decoder charged for silences and sentence ends too, which are no words here.
        columns[_PENALTIES], scales[_PENALTIES] = is_marker.astype(float), penalty
    return links._replace(columns=columns, scales=scales, penalty=penalty)


def _with_posteriors(links: Links, fields: _Fields, scale: float | None) -> Links:
    """Posteriors hold the LM's scores, where the links do not.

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
    acoustic = np.maximum(links.columns.get(ACOUSTIC, 0 * chances), IMPOSSIBLE)
    scale = links.scales.get(ACOUSTIC, 1.0) if scale is None else scale
    columns = {ACOUSTIC: acoustic, LANGUAGE: steps - scale * acoustic}
    return links._replace(columns=columns, scales={ACOUSTIC: scale, LANGUAGE: 1.0}, penalty=0.0)


def _with_link(lattice: Lattice, word: str, node: int, *, at_end: bool) -> Lattice:
    """For the word of the first or last node, which has no link to belong to."""
    old, times = lattice._held, lattice.times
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
    """HTK names an utterance by its feature file, and the references do not."""
    name = FILE_SUFFIX.sub("", given.rpartition("/")[2])
    return "_".join(split_tokens(name or stem))
