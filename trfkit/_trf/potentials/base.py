"""What a kind of potential must offer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np

from trfkit._data.cluster import Portable
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._native import trf as native
from trfkit._trf.features.layout import Layout

Kind = TypeVar("Kind", bound="Potential")
Options = Mapping[str, int]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Potential(Portable):
    """A term of ln p, as arrays that training changes in place.

    A feature file asks for it with a keyword and whole-number options, as in `vectors rank=16`.
    """

    prefix: ClassVar[str]  # Before the names of its arrays in a file.
    integers: ClassVar[tuple[str, ...]] = ()  # The arrays that are int32, and not float32.

    layout: Layout
    options: Options
    arrays: dict[str, np.ndarray]

    @classmethod
    def check(cls, options: Options) -> None:
        """Raise a ValueError that says what the options should be, if they will not do."""
        raise NotImplementedError

    @classmethod
    def shapes(cls, layout: Layout, options: Options) -> Shapes:
        raise NotImplementedError

    def check_arrays(self) -> None:
        """Raise a ValueError if a file's arrays, of the right shapes, would mislead a kernel."""

    @classmethod
    def _type_of(cls, name: str) -> type:
        return np.int32 if name in cls.integers else np.float32

    def initialize(self, rng: "np.random.Generator") -> None:
        """Leave zero where symmetry must be broken. The potential must still add nothing."""

    @classmethod
    def start(
        cls: type[Kind], layout: Layout, options: Options, rng: "np.random.Generator"
    ) -> Kind:
        shapes = cls.shapes(layout, options).items()
        made = cls(layout, options, {n: np.zeros(shape, cls._type_of(n)) for n, shape in shapes})
        made.initialize(rng)
        return made

    @classmethod
    def restore(
        cls: type[Kind], layout: Layout, options: Options, saved: Mapping[str, np.ndarray]
    ) -> Kind:
        shapes = cls.shapes(layout, options)
        arrays = {name: saved[cls.prefix + name] for name in shapes}
        if any((a.shape, a.dtype) != (shapes[n], cls._type_of(n)) for n, a in arrays.items()):
            raise ValueError("its potentials do not have the sizes that its features ask for")
        restored = cls(layout, options, arrays)
        restored.check_arrays()
        return restored

    def saved(self) -> dict[str, np.ndarray]:
        return {self.prefix + name: array for name, array in self.arrays.items()}

    def copy(self: Kind) -> Kind:
        return replace(self, arrays={name: np.array(a) for name, a in self.arrays.items()})


class WordPotential(Potential):
    """A term on a word and the `reach` words before it, which the local start fits.

    Its arithmetic is a kind of src_c/trf/potentials/potential.h, which gets the arrays in order.
    """

    kernel: ClassVar[str]

    @property
    def sizes(self) -> tuple[int, ...]:
        """What the kernel needs beside the arrays and the reach."""
        raise NotImplementedError

    @property
    def square_count(self) -> int:
        """How many sums the kernel keeps for AdaGrad."""
        raise NotImplementedError

    def after_pass(self, text: ShardedText) -> None:
        """Called after each pass of the local start."""

    def before_flattening(self, text: ShardedText, rng: "np.random.Generator") -> None:
        """Called once q is fitted."""

    @cached_property
    def native(self) -> native.Potential:
        arrays = list(self.arrays.values())
        reach = self.options["reach"]
        return native.Potential(self.kernel, reach, self.sizes, arrays, self.square_count)


class SentencePotential(Potential):
    """Weights on features of a whole sentence, which only joint SA can fit.

    It has an array `weights`. It is also asked about the starts of sentences, and about no words.
    """

    learnt: ClassVar[tuple[str, ...]] = ()  # Arrays inside the features, which joint SA fits first.

    @property
    def weights(self) -> np.ndarray:
        return self.arrays["weights"]

    def prepare(self, text: ShardedText, rng: "np.random.Generator") -> None:
        """Take from the training text whatever the features are made of."""

    def features(self, corpus: Corpus) -> np.ndarray:
        """[sentences, weights]"""
        raise NotImplementedError

    def gradient(self, corpus: Corpus, importances: np.ndarray) -> dict[str, np.ndarray]:
        """Of Σ importance · the sum of a sentence's features, for each of the `learnt` arrays."""
        raise NotImplementedError

    def moving(self) -> dict[str, np.ndarray]:
        """The arrays that joint SA changes, by their names in a file."""
        return {self.prefix + name: self.arrays[name] for name in (*self.learnt, "weights")}

    def score(self, corpus: Corpus) -> np.ndarray:
        return self.features(corpus) @ self.weights
