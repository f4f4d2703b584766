"""Kaldi's text archives of lattices, compact or not.

A lattice is its key, then its arcs and final states, then an empty line. A weight is the graph's
cost and the unscaled acoustic cost, and in a compact lattice also a transition id for each frame.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import split_tokens
from trfkit.asr._formats.rows import brief, read_keyed
from trfkit.asr._lattices.lattice import ACOUSTIC, LANGUAGE, MAX_LINKS, Lattice, Links
from trfkit.asr._lattices.options import Options

SYMBOLS = "words.txt"
SIGNATURE = re.compile(
    rb"\s*\S+[ \t]*\n(\d+[ \t]+\d+([ \t]+\S+){1,2}[ \t]*\n){0,99}"
    rb"\d+[ \t]+(\d+([ \t]+\S+){1,2}[ \t]+)?[-+.e\d]+,[-+.e\d]+(,[\d_]*)?[ \t]*\n"
)
_USUAL_SCALE = 0.1
_FINAL = -1

# Its states, word, two costs and frames. A final state is an arc to _FINAL.
Arc = tuple[int, int, str, float, float, int]


def read_kaldi(name: str, folder: Path, data: bytes, options: Options) -> Iterator[Lattice]:
    @cache
    def spelling() -> dict[str, str]:
        if not (symbols := folder / SYMBOLS).exists():
            raise InputError(f"{name} holds word numbers; put the decoder's {SYMBOLS} beside it")
        return {number: word for word, (_, number) in read_keyed(symbols, options.encoding).items()}

    for line, key, arcs in _lattices(name, data):
        words = dict.fromkeys(arc[2] for arc in arcs)
        is_numbered = any(words) and all(word.isdigit() for word in words if word)
        if is_numbered and (unknown := words.keys() - spelling().keys() - {"", "0"}):
            raise at_line(
                name, line, f"{SYMBOLS} has no word {min(unknown)}; give the decoder's own"
            )
        table = spelling() | {"0": ""} if is_numbered else {}
        try:
            yield _lattice(key, arcs, {x: options.word(table.get(x, x)) for x in words}, options)
        except InputError as error:
            raise at_line(name, line, str(error)) from None


def _lattices(name: str, data: bytes) -> Iterator[tuple[int, str, list[Arc]]]:
    first, key, arcs = 0, None, list[Arc]()
    for number, line in enumerate(data.decode().split("\n"), 1):
        fields = split_tokens(line)
        if key is None and len(fields) == 1:
            first, key, arcs = number, fields[0], []
        elif key is not None and not fields:
            yield first, key, arcs or [_arc(["0"])]  # Where decoding failed, nothing was heard.
            key = None
        elif fields:
            try:
                arcs.append(_arc(fields if key else []))
            except ValueError:
                wanted = "an arc or a final state" if key else "an utterance's id alone"
                problem = f"expected {wanted}, as `lattice-copy ark,t:` writes, not {brief(line)}"
                raise at_line(name, number, problem) from None
            if len(arcs) > MAX_LINKS:
                raise at_line(
                    name, first, f"a lattice may have {MAX_LINKS:,} links at most; prune it"
                )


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


def _lattice(key: str, arcs: list[Arc], spelt: dict[str, str], options: Options) -> Lattice:
    if not any(arc[1] == _FINAL for arc in arcs):
        raise InputError(f"the lattice of {key} has no final state; is it cut short?")
    starts, ends, words, graph, acoustic, frames = zip(*arcs, strict=True)
    last = max(*starts, *ends) + 1
    columns = {ACOUSTIC: -np.array(acoustic), LANGUAGE: -np.array(graph)}
    scales = options.scales({ACOUSTIC: _USUAL_SCALE, LANGUAGE: 1.0})
    targets = [last if end == _FINAL else end for end in ends]
    links = Links.spelt(starts, targets, [spelt[word] for word in words], columns, scales)
    lattice = Lattice._of(key, links, starts[0], last, None)
    if any(frames):  # Only a compact lattice has them, and only there is a word one arc.
        reached = lattice._graph.forward(np.array(frames, float))
        lattice.times = (options.frame_shift * reached.clip(min=0)).tolist()
    return lattice
