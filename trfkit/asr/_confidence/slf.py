"""HTK's Standard Lattice Format."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from trfkit._errors import InputError, at_line
from trfkit._io.text import ASCII_SPACE, Source, name_of, read_lines, split_tokens
from trfkit.asr._confidence.lattice import Lattice
from trfkit.asr._formats.rows import brief, filled, plain_name, score, visible_files

MAX_LINKS = 5_000_000

_FIELD = re.compile(
    r"""\s*(\w+)=("(?:[^"\\]|\\.)*"(?!\S)|'(?:[^'\\=]|\\.)*'(?!\S)|(?:[^\s\\]|\\.?)*)""", re.ASCII
)
_ESCAPE = re.compile(rb"\\([0-3][0-7][0-7]|.)")
_SHORT_NAMES = {
    **{"VERSION": "V", "UTTERANCE": "U", "NODES": "N", "LINKS": "L", "SUBLAT": "S", "WORD": "W"},
    **{"START": "S", "END": "E", "time": "t", "acoustic": "a", "language": "l", "ngram": "n"},
}
_SCALES = {"a": "acscale", "l": "lmscale", "n": "ngscale", "r": "prscale"}
_NULL = "!NULL"
_NOT_WORDS = {
    *(_NULL, "!ENTER", "!EXIT", "!SENT_START", "!SENT_END"),
    *("<s>", "</s>", "<eps>", "<sil>", "-pau-"),
}
_NO_SUBLATTICES = "sub-lattices are not read; expand them into one lattice"

Fields = dict[str, str]


@dataclass
class _Parts:
    """One lattice's lines."""

    line: int
    header: Fields = field(default_factory=dict)
    nodes: dict[int, Fields] = field(default_factory=dict)
    links: list[tuple[int, Fields]] = field(default_factory=list)


def read_lattices(source: Source, *, encoding: str = "utf-8") -> list[Lattice]:
    """The lattices in an SLF file, or in a folder of them.

    A link scores (acscale·a + lmscale·l + prscale·r + wdpenalty) / lmscale, in natural logarithms:
    posteriors need the LM's scale, not the acoustic one.
    """
    path, lattices = Path(source), []
    for file in visible_files(path) if source != "-" and path.is_dir() else [source]:
        name, stem = name_of(file), re.sub(r"\.(slf|lat|htk)$", "", plain_name(Path(file)))
        lattices += [_lattice(name, stem, parts) for parts in _split(file, encoding)]
    if not lattices:
        raise InputError(f"{name_of(source)} holds no lattice; give HTK SLF files")
    return lattices


def looks_like_slf(source: Source, encoding: str) -> bool:
    """Whether the file, or the first in the folder, begins as a lattice does."""
    path = Path(source)
    for file in visible_files(path)[:1] if path.is_dir() else [path] * path.is_file():
        first = next(_statements(file, encoding), (0, ""))[1]
        return bool(re.match(r"(VERSION|UTTERANCE|NODES|[VUN]|base|lmscale)=", first))
    return False


def _statements(source: Source, encoding: str) -> Iterator[tuple[int, str]]:
    lines = (
        (number, line.strip(ASCII_SPACE)) for number, line in filled(read_lines(source, encoding))
    )
    return ((number, line) for number, line in lines if line[0] != "#" and line != ".")


def _split(source: Source, encoding: str) -> Iterator[_Parts]:
    parts = None
    for number, line in _statements(source, encoding):
        try:
            fields = _fields(line, encoding)
            if parts and parts.links and not fields.keys() & {"I", "J"}:
                yield parts
                parts = None
            parts = parts or _Parts(number)
            _add(parts, number, fields)
        except InputError as error:
            raise at_line(name_of(source), number, str(error)) from None
    if parts:
        yield parts


def _add(parts: _Parts, number: int, fields: Fields) -> None:
    if "J" in fields:
        parts.links.append((number, fields))
    elif ("L" if "I" in fields else "S") in fields:
        raise InputError(_NO_SUBLATTICES)
    elif "I" in fields:
        parts.nodes[_whole(fields, "I", MAX_LINKS)] = fields
    else:
        parts.header |= fields
    if len(parts.links) > MAX_LINKS:
        raise InputError(f"a lattice may have {MAX_LINKS:,} links at most; prune it")


def _fields(line: str, encoding: str) -> Fields:
    fields, at = {}, 0
    while at < len(line):
        if not (match := _FIELD.match(line, at)):
            raise InputError(f"expected NAME=VALUE, as HTK's lattices have, at {brief(line[at:])}")
        name, value, at = match[1], match[2], match.end()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        fields[_SHORT_NAMES.get(name, name)] = (
            _unescape(value, encoding) if "\\" in value else value
        )
    return fields


def _unescape(value: str, encoding: str) -> str:
    """HTK writes each byte outside ASCII as a backslash and three octal digits."""
    try:
        data = value.encode(encoding)
        raw = _ESCAPE.sub(lambda m: bytes([int(m[1], 8)]) if len(m[1]) == 3 else m[1], data)
        return raw.decode(encoding)
    except UnicodeError:
        raise InputError(f"{brief(value)} is not {encoding}; give --encoding") from None


def _lattice(name: str, stem: str, parts: _Parts) -> Lattice:
    header, line = parts.header, parts.line
    utterance = _utterance(header.get("U", ""), stem)
    try:
        nodes = _whole(header, "N", MAX_LINKS + 1)
        if _whole(header, "L", MAX_LINKS + 1) != len(parts.links):
            raise InputError(
                f"L={header['L']}, but {len(parts.links)} links follow; is it cut short?"
            )
        if header.get("dir", "f")[:1] != "f":
            raise InputError("backward lattices are not read; write it with dir=f")
        weigh, links = _Weigher(parts, utterance), []
        for line, fields in parts.links:  # noqa: B007 - The handler names the line.
            start, end = _whole(fields, "S", nodes), _whole(fields, "E", nodes)
            word = fields.get("W", parts.nodes.get(end, {}).get("W", _NULL))
            links.append((start, end, _word(word), weigh(fields, word)))
        line = parts.line
        given = {key: _whole(header, key, nodes) for key in ("start", "end") if key in header}
        times = _times(parts, nodes, utterance)
        lattice = Lattice(utterance, links, times=times, **given)
    except InputError as error:
        raise at_line(name, line, str(error)) from None
    if first := _word(parts.nodes.get(lattice.start, {}).get("W", _NULL)):
        # No link ends at the first node, so its word needs one.
        links.append((nodes, lattice.start, first, 0.0))
        return Lattice(utterance, links, start=nodes, end=lattice.end, times=times and [*times, 0])
    return lattice


class _Weigher:
    """Turns a link's fields into its score."""

    def __init__(self, parts: _Parts, utterance: str) -> None:
        def setting(key: str, default: float) -> float:
            return score(parts.header.get(key, default), key, utterance)

        self.utterance, self.base = utterance, setting("base", math.e)
        if self.base < 0 or self.base == 1:
            raise InputError(f"base={self.base:g} is no base of logarithms")
        unit = setting("lmscale", 1.0) or 1.0
        self.scales = {key: setting(scale, 1.0) / unit for key, scale in _SCALES.items()}
        self.penalty = setting("wdpenalty", 0.0) / unit * math.log(self.base or math.e)
        # Some decoders write posteriors and no LM scores; the posteriors then say more.
        self.leaving: dict[str, float] = defaultdict(float)
        if all("p" in fields and "l" not in fields for _, fields in parts.links):
            for _, fields in parts.links:
                self.leaving[fields.get("S", "")] += score(fields["p"], "p", utterance)

    def __call__(self, fields: Fields, word: str) -> float:
        if self.leaving:
            return _log(float(fields["p"]) / (self.leaving[fields["S"]] or 1))
        total = 0.0 if word == _NULL else self.penalty
        for key, scale in self.scales.items():
            if key in fields and scale:
                value = score(fields[key], key, self.utterance)
                total += scale * (value * math.log(self.base) if self.base else _log(value))
        return total


def _times(parts: _Parts, nodes: int, utterance: str) -> list[float] | None:
    if not all("t" in parts.nodes.get(node, ()) for node in range(nodes)):
        return None
    unit = score(parts.header.get("tscale", 1.0), "tscale", utterance)
    times = [unit * score(parts.nodes[node]["t"], "a time", utterance) for node in range(nodes)]
    return times if any(times) else None


def _utterance(given: str, stem: str) -> str:
    """HTK names an utterance by its feature file, and the references do not."""
    name = re.sub(r"\.(mfc|mfcc|plp|fbk|wav|lab|rec|lat)$", "", given.rpartition("/")[2])
    return "_".join(split_tokens(name or stem))


def _word(word: str) -> str:
    return "" if word in _NOT_WORDS else "_".join(split_tokens(word))


def _whole(fields: Fields, key: str, limit: int) -> int:
    text = fields.get(key, "")
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) >= limit:
        raise InputError(f"expected {key}= with a whole number below {limit:,}, not {brief(text)}")
    return int(text)


def _log(probability: float) -> float:
    if probability < 0:
        raise InputError("a probability is negative; check base= in the header")
    return math.log(probability) if probability else -math.inf
