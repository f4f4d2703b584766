"""Potentials beside the sparse features: what a kind must offer, and word vectors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np

from trfkit._data.cluster import Portable
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.templates import FeatureLayout

if TYPE_CHECKING:
    from trfkit._lm.shards import ShardedText

Kind = TypeVar("Kind", bound="Potential")
Options = Mapping[str, int]
Shapes = dict[str, tuple[int, ...]]
_RANK_STEP, _UNIT_STEP, _MAX_RANK = 16, 32, 256


@dataclass(frozen=True, eq=False)
class Potential(Portable):
    """A term of ln p, as arrays that training changes in place.

    A feature file asks for it with a keyword and whole-number options, as in `vectors rank=16`.
    """

    prefix: ClassVar[str]  # Before the names of its arrays in a file.
    integers: ClassVar[tuple[str, ...]] = ()  # The arrays that are int32, and not float32.

    layout: FeatureLayout
    options: Options
    arrays: dict[str, np.ndarray]

    @classmethod
    def check(cls, options: Options) -> None:
        """Raise a ValueError that says what the options should be, if they will not do."""
        raise NotImplementedError

    @classmethod
    def shapes(cls, layout: FeatureLayout, options: Options) -> Shapes:
        raise NotImplementedError

    def check_arrays(self) -> None:
        """Raise a ValueError if a file's arrays, of the right shapes, would mislead a kernel."""

    @classmethod
    def _type_of(cls, name: str) -> type:
        return np.int32 if name in cls.integers else np.float32

    def initialize(self, rng: np.random.Generator) -> None:
        """Set the arrays that must not start at zero. The potential must still add nothing."""

    @classmethod
    def start(
        cls: type[Kind], layout: FeatureLayout, options: Options, rng: np.random.Generator
    ) -> Kind:
        shapes = cls.shapes(layout, options).items()
        made = cls(layout, options, {n: np.zeros(shape, cls._type_of(n)) for n, shape in shapes})
        made.initialize(rng)
        return made

    @classmethod
    def restore(
        cls: type[Kind], layout: FeatureLayout, options: Options, saved: Mapping[str, np.ndarray]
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

    def narrowed(self: Kind) -> Kind:
        """The same term, without the room that a compact model can do without."""
        return self


class WordPotential(Potential):
    """A term on a word and the `reach` words before it, which is part of the softmax.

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
        """Called after each pass over the text."""

    def before_self_normalizing(self, text: Corpus, rng: np.random.Generator) -> None:
        """Called before the context biases are learnt."""

    @cached_property
    def native(self) -> native.PotentialKernels:
        arrays = list(self.arrays.values())
        reach = self.options["reach"]
        return native.PotentialKernels(self.kernel, reach, self.sizes, arrays, self.square_count)


class SentencePotential(Potential):
    """Weights on features of a whole sentence, which only joint SA can fit.

    It has an array `weights`. It is also asked about the starts of sentences, and about no words.
    """

    learnt: ClassVar[tuple[str, ...]] = ()  # Arrays inside the features, which joint SA fits first.

    @property
    def weights(self) -> np.ndarray:
        return self.arrays["weights"]

    def prepare(self, text: ShardedText, rng: np.random.Generator) -> None:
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


@dataclass(frozen=True, eq=False)
class Tilt:
    """What the sentence potentials add to a sentence of l words: min(λ·f(x) − ζ_l, cap)."""

    zeta: np.ndarray = field(default_factory=lambda: np.zeros(1))  # The last serves longer lengths.
    cap: float = math.inf

    def scores(self, potentials: Sequence[Potential], corpus: Corpus) -> np.ndarray:
        terms = -self.zeta[np.minimum(corpus.lengths, len(self.zeta) - 1)]
        for each in potentials:
            if isinstance(each, SentencePotential) and len(corpus) and each.weights.any():
                terms += each.score(corpus)
        return np.minimum(terms, self.cap)

    def saved(self) -> dict[str, np.ndarray]:
        return {"zeta": self.zeta, "cap": np.array([self.cap])}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Tilt:
        if "zeta" not in arrays:
            return cls()
        [cap], zeta = arrays["cap"].tolist(), np.array(arrays["zeta"], np.float64)
        if zeta.ndim != 1 or not zeta.size or not cap >= 0:
            raise ValueError("its cap or its weights for lengths are impossible")
        return cls(zeta, cap)


class LowRank(WordPotential):
    """Word vectors. See src_c/trf/potentials/low_rank_simd.c."""

    prefix, kernel = "vector_", "low_rank"

    @classmethod
    def check(cls, options: Options) -> None:
        if options.keys() != {"rank", "reach"}:
            raise ValueError("expected a line like `vectors rank=32 reach=8`")
        rank, reach = options["rank"], options["reach"]
        if rank % _RANK_STEP or not 0 < rank <= _MAX_RANK or not 0 < reach <= native.MAX_REACH:
            raise ValueError(
                f"the rank must be a multiple of {_RANK_STEP} up to {_MAX_RANK}, "
                f"and the reach from 1 to {native.MAX_REACH}"
            )

    @classmethod
    def shapes(cls, layout: FeatureLayout, options: Options) -> Shapes:
        rank = options["rank"]
        rows = layout.end + 1 + layout.classes, rank
        units = options.get("units", min(4 * rank, _MAX_RANK))
        return {
            "inputs": rows,
            "outputs": rows,
            "gates": (options["reach"], rank),
            "slopes": rows,
            "hidden": (rank + 1, units),
            "heads": (layout.classes + 1, units),
            "fence": (rank + 1, rank),  # The penalty's whitening, under its name in model files.
            "radius": (1,),
        }

    @classmethod
    def restore(
        cls, layout: FeatureLayout, options: Options, saved: Mapping[str, np.ndarray]
    ) -> LowRank:
        units = saved[cls.prefix + "heads"].shape[-1]
        if units % _UNIT_STEP or not 0 < units <= _MAX_RANK:
            raise ValueError("its word vectors have an impossible number of hidden units")
        return super().restore(layout, {**options, "units": units}, saved)

    def narrowed(self) -> LowRank:
        units = {n: self.arrays[n][:, : settings.BIAS_UNITS].copy() for n in ("hidden", "heads")}
        return replace(self, arrays=self.arrays | units)

    def initialize(self, rng: np.random.Generator) -> None:
        inputs, gates, hidden = (self.arrays[name] for name in ("inputs", "gates", "hidden"))
        # A word's own vector is small, so that a rare word stands for its class and not for noise.
        scales = np.where(np.arange(len(inputs)) <= self.layout.end, 0.1, 1)[:, None]
        inputs[:] = rng.normal(0, 0.1, inputs.shape) * scales
        gates[:] = np.abs(rng.normal(0, 1, gates.shape)) / np.arange(1, len(gates) + 1)[:, None]
        hidden[:] = rng.normal(0, self.options["rank"] ** -0.5, hidden.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.options["rank"], self.arrays["heads"].shape[1]

    @property
    def square_count(self) -> int:
        return sum(len(self.arrays[name]) for name in ("inputs", "outputs", "gates"))

    def after_pass(self, text: ShardedText) -> None:
        """Shrink each word's own vectors, or rare words that met once would predict each other."""
        counts = text.word_counts(self.layout.end)[:, None]
        for name in ("inputs", "outputs"):
            self.arrays[name][: len(counts)] *= counts / (counts + settings.VECTOR_PRIOR_COUNT)

    def before_self_normalizing(self, text: Corpus, rng: np.random.Generator) -> None:
        """Set the penalty to start outside most of the text's values of H."""
        sample = text.take(rng.permutation(len(text))[: settings.SAMPLED_SENTENCES])
        windows = self.layout.windows(sample)[: settings.SAMPLED_WINDOWS]
        summaries = self.native.read(self.layout.native, windows, self.options["rank"])
        centre = summaries.mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(np.cov(summaries.T))
        covariance = axes * np.maximum(variances, settings.MIN_SUMMARY_VARIANCE) @ axes.T
        # Of all whitenings, a triangular one takes the fewest products to score.
        whitening = settings.PENALTY_SLOPE * np.linalg.inv(np.linalg.cholesky(covariance)).T
        self.arrays["fence"][:] = np.vstack([whitening, -centre @ whitening])
        distances = np.linalg.norm((summaries - centre) @ whitening, axis=1)
        self.arrays["radius"][:] = np.quantile(distances, settings.UNPENALIZED_SHARE)
