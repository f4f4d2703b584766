"""What a TRF looks at: word classes and shapes of context. See src_c/trf/features/layout.h."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trfkit._data.cluster import Portable
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._native.trf import Layout as NativeLayout
from trfkit._trf.features.templates import Templates, parse_templates


@dataclass(frozen=True, eq=False)
class Layout(Portable):
    """Words are numbered so that each class is a range. The end symbol is the last of both."""

    templates: Templates
    class_starts: np.ndarray

    @classmethod
    def of(cls, templates: Templates, class_of: np.ndarray) -> tuple["Layout", np.ndarray]:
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
    def native(self) -> native.Layout:
        return self.native_without(())

    def native_without(self, tables: Container[int]) -> NativeLayout:
        placements = [each for each in self.placements if each[0] not in tables]
        rows = np.zeros((len(placements), 4 + 2 * native.MAX_SLOTS), np.int32)
        for row, (table, placement) in zip(rows, placements, strict=True):
            shape, slots = self.templates.shapes[table], distances(placement)
            row[:4] = table, shape.word_cutoff > 0, len(placement), len(slots)
            row[4:][: len(slots)] = slots
            row[4 + native.MAX_SLOTS :][: len(slots)] = [kind == "w" for kind in shape.kinds]
        return native.Layout(self.class_starts, rows, self.templates.reach)

    @classmethod
    def restore(cls, lines: list[str], words: int, arrays: Mapping[str, np.ndarray]) -> "Layout":
        """From a saved model. A ValueError says that the kernels could not trust it."""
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
        """From rows that each hold one between end symbols."""
        words = rows != self.end
        return Corpus.from_lengths(rows[words], np.count_nonzero(words, axis=1))

    def windows(self, corpus: Corpus) -> np.ndarray:
        """Each word and sentence end, after the symbols before it."""
        reach = self.templates.reach
        padded = np.pad(self.stream(corpus), (reach - 1, 0), constant_values=self.end)
        return sliding_window_view(padded, reach + 1).copy()


def distances(placement: str) -> list[int]:
    """How far back each symbol of the context lies."""
    return [len(placement) - place for place, kind in enumerate(placement) if kind != "-"]
