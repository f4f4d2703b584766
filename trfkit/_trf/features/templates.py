"""Feature files in the TRF papers' notation, and the shapes of context that they ask for."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from trfkit._core import resources
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.text import Source, read_lines
from trfkit._native import trf as native

_PIECE = re.compile(r"([wc-])\[([0-9]{1,3})(?::([0-9]{1,3}))?\]")
_TEMPLATE = re.compile(rf"(?P<pattern>(?:{_PIECE.pattern})+)(?:\s+(?P<cutoffs>[0-9]+))?")
_DECLARATION = re.compile(r"([a-z]{2,})((?:\s+[a-z]+=[0-9]{1,4})*)")


@dataclass(frozen=True)
class Shape:
    """A kind of context, and the least count of a feature that ends in a class or a word after it.

    A placement is written oldest first, with w for a word, c for a class and - for a skipped
    place. Several placements share their weights. A cut-off of 0 means no such features.
    """

    placements: tuple[str, ...]
    class_cutoff: int = 0
    word_cutoff: int = 0

    @property
    def kinds(self) -> str:
        return self.placements[0].replace("-", "")

    @property
    def reach(self) -> int:
        return max(map(len, self.placements))


@dataclass(frozen=True)
class Declaration:
    """A line such as `vectors rank=32 reach=8`, which asks for another kind of potential."""

    keyword: str
    options: dict[str, int]
    place: tuple[str, int]  # The file and the line.


@dataclass(frozen=True)
class Templates:
    """What a feature file asks for. The first shape is the empty context."""

    lines: tuple[str, ...]
    shapes: tuple[Shape, ...]
    declarations: tuple[Declaration, ...]

    @property
    def potential_reach(self) -> int:
        return max((line.options.get("reach", 0) for line in self.declarations), default=0)

    @property
    def reach(self) -> int:
        return max(1, self.potential_reach, *(shape.reach for shape in self.shapes))

    @property
    def ngrams(self) -> list[tuple[int, int]]:
        """The size and the number of each shape that is a run of words, the shortest first."""
        shapes = enumerate(self.shapes)
        return sorted((s.reach, n) for n, s in shapes if s.placements == ("w" * max(s.reach, 1),))


def read_templates(source: Source) -> Templates:
    """A preset by its name, or a file."""
    presets = resources.presets("features")
    if not isinstance(source, str | os.PathLike):
        raise ParameterError(f"features must be a preset's name or a file's, not {source!r}")
    if source not in presets and not os.path.exists(source):
        raise ParameterError(
            f"features must be one of {', '.join(presets)}, or a file; there is no {source}"
        )
    path = presets.get(source, source) if isinstance(source, str) else source
    return parse_templates((line for _, line in read_lines(path)), os.fspath(source))


def parse_templates(lines: Iterable[str], name: str) -> Templates:
    shapes: dict[tuple[str, ...], Shape] = {("",): Shape(("",))}
    kept, declarations = [], {}
    for number, line in enumerate(lines, 1):
        if not (text := line.partition("//")[0].strip()):
            continue
        try:
            if match := _DECLARATION.fullmatch(text):
                pairs = (option.split("=") for option in match[2].split())
                options = {option: int(value) for option, value in pairs}
                declarations[match[1]] = Declaration(match[1], options, (name, number))
            else:
                for placements, cutoff in _patterns(text):
                    _add(shapes, placements, cutoff)
        except ValueError as error:
            raise at_line(name, number, str(error)) from None
        kept.append(text)
    if not kept:
        raise InputError(f"{name} holds no features; add a line such as w[1:3]")
    return Templates(tuple(kept), tuple(shapes.values()), tuple(declarations.values()))


def _patterns(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """Each pattern of a line, as its tied placements with the last symbol, and its cut-off."""
    if not (match := _TEMPLATE.fullmatch(text)):
        raise ValueError(
            f"cannot read {text[:60]!r}; expected pieces such as w[2], c[1:4] or -[1] with no "
            "space between them, then any cut-offs as digits; or a line like `vectors rank=32 "
            "reach=8`"
        )
    pieces = [
        (kind, range(int(low), int(high or low) + 1))
        for kind, low, high in _PIECE.findall(match["pattern"])
    ]
    if any(not sizes or not sizes[0] for _, sizes in pieces):
        raise ValueError("a size must be at least 1, and a range must rise")
    if "-" in (pieces[0][0], pieces[-1][0]):
        raise ValueError("a pattern cannot begin or end with a skip")
    if sum(len(sizes) > 1 for _, sizes in pieces) > 1:
        raise ValueError("a pattern may hold one range; write the others on lines of their own")
    spelt = ([kind * size for size in sizes] for kind, sizes in pieces)
    variants = ["".join(parts) for parts in itertools.product(*spelt)]
    cutoffs = match["cutoffs"] or "1"
    for symbols, tied in itertools.groupby(variants, lambda variant: variant.replace("-", "")):
        yield tuple(tied), max(1, int(cutoffs[: len(symbols)][-1]))


def _add(shapes: dict[tuple[str, ...], Shape], patterns: tuple[str, ...], cutoff: int) -> None:
    placements = tuple(pattern[:-1] for pattern in patterns)
    shape = shapes.get(placements, Shape(placements))
    if len(shape.kinds) > native.MAX_SLOTS or shape.reach > native.MAX_REACH:
        raise ValueError(
            f"a pattern may read {native.MAX_SLOTS + 1} symbols, over {native.MAX_REACH + 1} places"
        )
    field = "word_cutoff" if patterns[0].endswith("w") else "class_cutoff"
    shapes[placements] = replace(shape, **{field: cutoff})  # type: ignore[arg-type]
    if sum(map(len, shapes)) > native.MAX_PLACEMENTS:
        raise ValueError(
            f"there may be {native.MAX_PLACEMENTS} patterns, counting each tied distance"
        )
