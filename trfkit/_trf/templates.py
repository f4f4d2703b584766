"""Feature files in the TRF papers' notation, and the layout of classes and contexts that they give.

See src_c/trf/features/layout.h.
"""

import itertools
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._data.cluster import Portable
from trfkit._io import folders
from trfkit._io.text import Source, read_lines
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._native.trf import LayoutKernels
from trfkit._trf import settings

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

    @property
    def penalty(self) -> float:
        """The L2 penalty on this shape's weights."""
        has_classes, is_single = "c" in self.kinds, len(self.kinds) == 1
        if "-" not in self.placements[0]:
            kind = "bigram" if has_classes and is_single else "n-gram"
        else:
            kind = "short skip" if self.reach <= 3 and (has_classes or is_single) else "long skip"
        return (settings.CLASS_PENALTIES if has_classes else settings.WORD_PENALTIES)[kind]


@dataclass(frozen=True)
class Declaration:
    """A line such as `vectors rank=32 reach=8`, which asks for another kind of potential."""

    keyword: str
    options: dict[str, int]
    place: tuple[str, int]  # The file and the line.


@dataclass(frozen=True)
class FeatureFile:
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


def read_templates(source: Source) -> FeatureFile:
    """A preset by its name, or a file."""
    presets = folders.presets("features")
    if not isinstance(source, str | os.PathLike):
        raise ParameterError(f"features must be a preset's name or a file's, not {source!r}")
    if source not in presets and not os.path.exists(source):
        raise ParameterError(
            f"features must be one of {', '.join(presets)}, or a file; there is no {source}"
        )
    path = presets.get(source, source) if isinstance(source, str) else source
    return parse_templates((line for _, line in read_lines(path)), os.fspath(source))


def parse_templates(lines: Iterable[str], name: str) -> FeatureFile:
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
    return FeatureFile(tuple(kept), tuple(shapes.values()), tuple(declarations.values()))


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


@dataclass(frozen=True, eq=False)
class FeatureLayout(Portable):
    """Words are numbered so that each class is a range. The end symbol is the last of both."""

    templates: FeatureFile
    class_starts: np.ndarray

    @classmethod
    def of(cls, templates: FeatureFile, class_of: np.ndarray) -> tuple["FeatureLayout", np.ndarray]:
        """The layout, and the order of the old word numbers that makes each class a range."""
        starts = np.cumsum([0, *np.bincount(class_of), 1], dtype=np.int32)
        return cls(templates, starts), np.argsort(class_of, kind="stable")

    @property
    def end(self) -> int:
        return int(self.class_starts[-1]) - 1

    @property
    def classes(self) -> int:
        return len(self.class_starts) - 1

    @cached_property
    def class_of(self) -> np.ndarray:
        return np.repeat(np.arange(self.classes, dtype=np.int32), np.diff(self.class_starts))

    @cached_property
    def placements(self) -> list[tuple[int, str]]:
        """Every placement with the number of its shape, the shortest first."""
        shapes = enumerate(self.templates.shapes)
        listed = [(table, placement) for table, shape in shapes for placement in shape.placements]
        return sorted(listed, key=lambda each: len(each[1]))

    @cached_property
    def native(self) -> native.LayoutKernels:
        return self.native_without(())

    def native_without(self, tables: Container[int]) -> LayoutKernels:
        placements = [each for each in self.placements if each[0] not in tables]
        rows = np.zeros((len(placements), 4 + 2 * native.MAX_SLOTS), np.int32)
        for row, (table, placement) in zip(rows, placements, strict=True):
            shape, slots = self.templates.shapes[table], distances(placement)
            row[:4] = table, shape.word_cutoff > 0, len(placement), len(slots)
            row[4:][: len(slots)] = slots
            row[4 + native.MAX_SLOTS :][: len(slots)] = [kind == "w" for kind in shape.kinds]
        return native.LayoutKernels(self.class_starts, rows, self.templates.reach)

    @classmethod
    def restore(
        cls, lines: list[str], words: int, arrays: Mapping[str, np.ndarray]
    ) -> "FeatureLayout":
        """The layout of a saved model. Raises a ValueError if its arrays are unsound."""
        templates, starts = parse_templates(lines, "its features"), arrays["class_starts"]
        if starts[0] or starts[-2:].tolist() != [words, words + 1] or np.diff(starts).min() < 1:
            raise ValueError("its classes do not divide its words")
        layout = cls(templates, starts)
        layout.native  # noqa: B018 (Binding checks every shape.)
        return layout

    def stream(self, corpus: Corpus) -> np.ndarray:
        """The words, with the end symbol before and after each sentence."""
        return np.insert(corpus.words, corpus.offsets, self.end)

    def sentences(self, rows: np.ndarray) -> Corpus:
        """The sentences of rows that each hold one, padded with end symbols."""
        words = rows != self.end
        return Corpus.from_lengths(rows[words], np.count_nonzero(words, axis=1))

    def last_windows(self, corpus: Corpus) -> np.ndarray:
        """For each sentence, the window whose last symbol is its end."""
        histories = corpus.last_words(self.templates.reach, self.end)
        return np.column_stack([histories, np.full(len(corpus), self.end, np.int32)])

    def windows(self, corpus: Corpus) -> np.ndarray:
        """Each word and sentence end, after the symbols before it."""
        reach = self.templates.reach
        padded = np.pad(self.stream(corpus), (reach - 1, 0), constant_values=self.end)
        return sliding_window_view(padded, reach + 1).copy()


def distances(placement: str) -> list[int]:
    """How far back each symbol of the context lies."""
    return [len(placement) - place for place, kind in enumerate(placement) if kind != "-"]
