"""A TRF's features, weights and potentials (src_c/trf/field.h), and what work on them needs."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trfkit._core import parallel
from trfkit._data.cluster import Portable
from trfkit._io import store
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf.lengths import Lengths
from trfkit._trf.potentials import Potential, SentencePotential, Tilt, WordPotential
from trfkit._trf.templates import FeatureLayout
from trfkit._trf.tree import FeatureTree

Metrics = dict[str, float]  # What a step of training measured.


@dataclass(frozen=True, eq=False)
class Field(Portable):
    """Training changes the weights and the potentials in place."""

    tree: FeatureTree
    weights: np.ndarray  # λ, for each node of the tree.
    proposal: np.ndarray | None  # The softmax's weight for each group, if it has one.
    potentials: tuple[Potential, ...]
    tilt: Tilt = Tilt()  # noqa: RUF009 (It is frozen.)
    look_ahead: np.ndarray | None = None  # Weights that particles follow: see `with_look_ahead`.

    @classmethod
    def blank(
        cls, tree: FeatureTree, potentials: Sequence[Potential], with_proposal: bool
    ) -> "Field":
        proposal = np.zeros(len(tree.group_classes), np.float32) if with_proposal else None
        return cls(tree, np.zeros(len(tree), np.float32), proposal, tuple(potentials))

    @property
    def layout(self) -> FeatureLayout:
        return self.tree.layout

    @property
    def word_potentials(self) -> list[WordPotential]:
        return [each for each in self.potentials if isinstance(each, WordPotential)]

    @property
    def sentence_potentials(self) -> list[SentencePotential]:
        return [each for each in self.potentials if isinstance(each, SentencePotential)]

    @property
    def has_sentence_potentials(self) -> bool:
        return any(each.weights.any() for each in self.sentence_potentials)

    @property
    def has_sentence_terms(self) -> bool:
        return self.has_sentence_potentials or bool(self.tilt.zeta.any())

    @cached_property
    def index(self) -> native.KeyIndex:
        """The number of each context."""
        return self.tree.context_index()

    def _bound(self, layout: native.LayoutKernels) -> native.FieldKernels:
        tree, others = self.tree, [each.native for each in self.word_potentials]
        rows = tree.group_starts, tree.group_classes, tree.word_starts, tree.words
        return native.FieldKernels(layout, self.index, *rows, self.weights, self.proposal, others)

    @cached_property
    def native(self) -> native.FieldKernels:
        return self._bound(self.layout.native)

    def free_index(self) -> None:
        """Free the index of contexts, which is made again when it is next needed."""
        for name in ("native", "index"):
            vars(self).pop(name, None)

    def as_softmax(self) -> "Field":
        """The field with no context biases, whose proposal is a view of its groups' weights.

        The two share their weights, so this one must not be used again.
        """
        groups = self.weights[self.tree.first_group : self.tree.first_word]
        self.weights[: self.tree.first_group], groups[:] = 0, self.proposal
        return replace(self, proposal=groups)

    def tilted(self, tilt: Tilt) -> "Field":
        """The same field under another tilt. The two share their index."""
        field = replace(self, tilt=tilt)
        vars(field)["index"] = self.index
        return field

    def untilted(self) -> "Field":
        """The field with no tilt. The weights of its sentence potentials are set to 0, in place."""
        for each in self.sentence_potentials:
            each.weights[:] = 0
        return self.tilted(Tilt())

    def copy(self) -> "Field":
        """A field with weights of its own, in which context biases can be learnt."""
        proposal = None if self.proposal is None else self.proposal.copy()
        others = tuple(each.copy() for each in self.potentials)
        return replace(self, weights=self.weights.copy(), proposal=proposal, potentials=others)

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
        return self.tilt.scores(self.potentials, corpus)

    def log_q(self, corpus: Corpus) -> np.ndarray:
        """Each sentence's log probability under the softmax."""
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
        cls,
        layout: FeatureLayout,
        potentials: Sequence[Potential],
        arrays: Mapping[str, np.ndarray],
    ) -> "Field":
        """The field of a saved model. Raises a ModelFileError if its arrays are unsound."""
        with refusing_damage():
            field = cls.unchecked(layout, potentials, arrays)
            if (
                not 0
                <= field.tree.counts.min(initial=0)
                <= field.tree.counts.max(initial=0)
                < 2**32
            ):
                raise ValueError("its counts are out of range")
            if not field.native.is_sound():
                raise ValueError("its features are out of order")
        return field

    @classmethod
    def unchecked(
        cls,
        layout: FeatureLayout,
        potentials: Sequence[Potential],
        arrays: Mapping[str, np.ndarray],
    ) -> "Field":
        """The same with no pass over its arrays, for a kernel that checks what it reads."""
        tree, weights = FeatureTree.restore(layout, arrays), arrays["weights"]
        groups = weights[tree.first_group : tree.first_word]
        proposal = groups if "mixing" in arrays else arrays.get("proposal")
        return cls(tree, weights, proposal, tuple(potentials), Tilt.restore(arrays))


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turn the errors of arrays that do not fit together into a ModelFileError."""
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise store.damaged("the model", error) from None


def sentence_sums(scores: np.ndarray, corpus: Corpus) -> np.ndarray:
    """Each sentence's total, from a score for each word and sentence end."""
    return np.add.reduceat(scores, corpus.token_offsets[:-1], dtype=np.float64)


@dataclass(frozen=True)
class Seeds:
    """Random numbers named by a path, so that resuming needs no generator's state."""

    path: tuple[int, ...]

    def child(self, *names: int | str) -> "Seeds":
        numbers = (int.from_bytes(n.encode(), "little") if isinstance(n, str) else n for n in names)
        return Seeds((*self.path, *(number + 1 for number in numbers)))

    def take(self, count: int) -> list[int]:
        """So many seeds, one for each stream that a kernel draws from."""
        return np.random.SeedSequence(self.path).generate_state(count, np.uint64).tolist()

    def generator(self) -> "np.random.Generator":
        return np.random.default_rng(self.path)


@dataclass(frozen=True, eq=False)
class Run:
    """What samplers, normalisers and the stages of training all need."""

    field: Field
    lengths: Lengths
    seeds: Seeds
    threads: int

    def child(self, *names: int | str) -> "Run":
        """The same run, with random numbers of its own."""
        return replace(self, seeds=self.seeds.child(*names))

    def log_weights(self, corpus: Corpus) -> np.ndarray:
        """`Field.log_weights`, on threads."""
        parts = parallel.stream(self.field.log_weights, blocks(corpus), self.threads)
        return np.concatenate([[], *parts])


def blocks(corpus: Corpus, tokens: int = 1 << 16) -> Iterator[Corpus]:
    """The text in pieces, so that what is listed for each word needs little memory."""
    firsts = np.searchsorted(corpus.offsets[:-1], np.arange(0, len(corpus.words) + 1, tokens))
    for first, last in zip(firsts, [*firsts[1:], len(corpus)], strict=True):
        if first < last:
            yield corpus.between(first, last)
