"""A TRF's features, weights and other potentials. See src_c/trf/field.h."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trfkit._data.cluster import Portable
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf.features.layout import Layout
from trfkit._trf.features.tree import Tree
from trfkit._trf.potentials.base import Potential, SentencePotential, WordPotential


@dataclass(frozen=True, eq=False)
class Field(Portable):
    """Training changes the weights and the potentials in place."""

    tree: Tree
    weights: np.ndarray  # λ, for each node of the tree.
    proposal: np.ndarray | None  # With a local start, q's weight for each group.
    potentials: tuple[Potential, ...]
    guide: np.ndarray | None = None  # Weights that particles follow: see `sampling.guide`.

    @classmethod
    def blank(cls, tree: Tree, potentials: Sequence[Potential], with_proposal: bool) -> "Field":
        proposal = np.zeros(len(tree.group_classes), np.float32) if with_proposal else None
        return cls(tree, np.zeros(len(tree), np.float32), proposal, tuple(potentials))

    @property
    def layout(self) -> Layout:
        return self.tree.layout

    @property
    def word_potentials(self) -> list[WordPotential]:
        return [each for each in self.potentials if isinstance(each, WordPotential)]

    @property
    def sentence_potentials(self) -> list[SentencePotential]:
        return [each for each in self.potentials if isinstance(each, SentencePotential)]

    @property
    def has_sentence_terms(self) -> bool:
        return any(each.weights.any() for each in self.sentence_potentials)

    @cached_property
    def _context_index(self) -> native.Index:
        return self.tree.context_index()

    def _bound(self, layout: native.Layout) -> native.Field:
        tree, others = self.tree, [each.native for each in self.word_potentials]
        rows = tree.group_starts, tree.group_classes, tree.word_starts, tree.words
        return native.Field(layout, self._context_index, *rows, self.weights, self.proposal, others)

    @cached_property
    def native(self) -> native.Field:
        return self._bound(self.layout.native)

    def free_index(self) -> None:
        """It is made again when it is next needed."""
        for name in ("native", "_context_index"):
            vars(self).pop(name, None)

    def without(self, tables: Container[int]) -> "Field":
        """A view of the same weights, in which these shapes never hold. It cannot travel."""
        view = replace(self)
        vars(view)["native"] = self._bound(self.layout.native_without(tables))
        return view

    def log_weights(self, corpus: Corpus) -> np.ndarray:
        """λ·f(x) for each sentence."""
        return self.word_terms(corpus) + self.sentence_terms(corpus)

    def word_terms(self, corpus: Corpus) -> np.ndarray:
        """Each sentence's sum of s(w | h)."""
        return sentence_sums(self.native.score(self.layout.stream(corpus)), corpus)

    def sentence_terms(self, corpus: Corpus) -> np.ndarray:
        return sentence_terms(self.potentials, corpus)

    def log_q(self, corpus: Corpus) -> np.ndarray:
        """Each sentence's log probability under the local model."""
        return sentence_sums(self.native.log_norms(self.layout.windows(corpus))[1], corpus)

    def features(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """Every occurrence of a feature, and the number of the sentence that it is in."""
        features, offsets = self.native.list_features(self.layout.stream(corpus))
        return features, np.repeat(np.arange(len(corpus)), np.diff(offsets[corpus.token_offsets]))

    def parameters(self) -> dict[str, np.ndarray]:
        """Every array that training changes, by its name in a file."""
        arrays = {"weights": self.weights}
        for potential in self.potentials:
            arrays |= potential.saved()
        return arrays if self.proposal is None else arrays | {"proposal": self.proposal}

    @classmethod
    def restore(
        cls, layout: Layout, potentials: Sequence[Potential], arrays: Mapping[str, np.ndarray]
    ) -> "Field":
        """From a saved model. A ValueError says that the kernels could not trust it."""
        tree = Tree.restore(layout, arrays)
        return cls(tree, arrays["weights"], arrays.get("proposal"), tuple(potentials))


def sentence_terms(potentials: Sequence[Potential], corpus: Corpus) -> np.ndarray:
    """What the sentence potentials among these give to each sentence."""
    terms = np.zeros(len(corpus))
    for each in potentials:
        if isinstance(each, SentencePotential) and len(corpus) and each.weights.any():
            terms += each.score(corpus)
    return terms


def sentence_sums(scores: np.ndarray, corpus: Corpus) -> np.ndarray:
    """From a score for each word and sentence end."""
    return np.add.reduceat(scores, corpus.token_offsets[:-1], dtype=np.float64)
