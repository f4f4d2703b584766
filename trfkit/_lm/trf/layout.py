"""What a TRF looks at: word classes, shapes of context and vectors. See src_c/trf/layout.h."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trfkit._cluster import Portable
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.templates import Templates, parse_templates
from trfkit._native import trf as native

SMALL_ALPHABET = 256  # A sum over so few symbols is cheap.
_UNITS_A_RANK = 4


class Vectors(NamedTuple):
    """The low-rank pair potentials and their counterweights. See src_c/trf/vectors.h."""

    inputs: np.ndarray
    outputs: np.ndarray
    gates: np.ndarray
    slopes: np.ndarray
    hidden: np.ndarray
    heads: np.ndarray
    fence: np.ndarray
    radius: np.ndarray

    @classmethod
    def start(
        cls, words: int, classes: int, rank: int, reach: int, rng: "np.random.Generator"
    ) -> "Vectors":
        """Random where symmetry must be broken, and elsewhere zero: they add nothing yet."""
        rows = words + classes, rank
        inputs = rng.normal(0, 0.1, rows)
        inputs[:words] *= 0.1  # A rare word then stands for its class, not for noise.
        gates = np.abs(rng.normal(0, 1, (reach, rank))) / np.arange(1, reach + 1)[:, None]
        units = min(_UNITS_A_RANK * rank, native.MAX_RANK)
        hidden = rng.normal(0, rank**-0.5, (rank + 1, units))
        heads = np.zeros((classes + 1, units))
        fence = np.zeros((rank + 1, rank)), np.zeros(1)
        arrays = inputs, np.zeros(rows), gates, np.zeros(rows), hidden, heads, *fence
        return cls(*(array.astype(np.float32) for array in arrays))


@dataclass(frozen=True, eq=False)
class Layout(Portable):
    """Words are numbered so that each class is a range. The end symbol is the last of both."""

    templates: Templates
    class_starts: np.ndarray
    vectors: Vectors | None = None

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
    def taps(self) -> list[tuple[int, str]]:
        """Every placement with the number of its shape, the shortest first."""
        shapes = enumerate(self.templates.shapes)
        taps = [(table, placement) for table, shape in shapes for placement in shape.placements]
        return sorted(taps, key=lambda tap: len(tap[1]))

    @cached_property
    def native(self) -> native.Layout:
        rows = np.zeros((len(self.taps), 4 + 2 * native.MAX_SLOTS), np.int32)
        for row, (table, placement) in zip(rows, self.taps, strict=True):
            shape, slots = self.templates.shapes[table], distances(placement)
            row[:4] = table, shape.word_cutoff > 0, len(placement), len(slots)
            row[4:][: len(slots)] = slots
            row[4 + native.MAX_SLOTS :][: len(slots)] = [kind == "w" for kind in shape.kinds]
        return native.Layout(self.class_starts, rows, self.templates.reach, self.vectors)

    def vector_arrays(self) -> dict[str, np.ndarray]:
        named = {} if self.vectors is None else self.vectors._asdict()
        return {f"vector_{name}": array for name, array in named.items()}

    @classmethod
    def restore(cls, lines: list[str], words: int, arrays: Mapping[str, np.ndarray]) -> "Layout":
        """From a saved model. A ValueError says that the kernels could not trust it."""
        templates, starts = parse_templates(lines, "its features"), arrays["class_starts"]
        if starts[0] or starts[-2:].tolist() != [words, words + 1] or np.diff(starts).min() < 1:
            raise ValueError("its classes do not divide its words")
        vectors = None
        if templates.rank:
            vectors = Vectors(*(arrays[f"vector_{name}"] for name in Vectors._fields))
        layout = cls(templates, starts, vectors)
        layout.native  # noqa: B018 (Binding checks every shape.)
        return layout

    def stream(self, corpus: Corpus) -> np.ndarray:
        """The words, with the end symbol before and after each sentence."""
        return np.insert(corpus.words, corpus.offsets, self.end)

    def corpus(self, stream: np.ndarray) -> Corpus:
        """The inverse of `stream`."""
        ends = stream == self.end
        return Corpus.from_lengths(stream[~ends], np.diff(np.flatnonzero(ends)) - 1)

    def windows(self, corpus: Corpus) -> np.ndarray:
        """Each word and sentence end, after the symbols before it."""
        reach = self.templates.reach
        padded = np.pad(self.stream(corpus), (reach - 1, 0), constant_values=self.end)
        return sliding_window_view(padded, reach + 1).copy()

    def summaries(self, windows: np.ndarray) -> np.ndarray:
        """H for each window."""
        assert self.vectors is not None
        inputs, gates = self.vectors.inputs, self.vectors.gates
        behind = windows[:, -2::-1][:, : len(gates)]
        ends = behind == self.end
        repeated = np.tril(behind[:, :, None] == behind[:, None, :], -1).any(axis=2)
        counted = (np.cumsum(ends, axis=1) == ends) & ~repeated
        rows = inputs[behind] + inputs[self.end + 1 + self.class_of[behind]]
        return np.einsum("nd,ndr,dr->nr", counted, rows, gates)


def distances(placement: str) -> list[int]:
    """How far back each symbol of the context lies."""
    return [len(placement) - place for place, kind in enumerate(placement) if kind != "-"]
