"""A feature source: the tagger's unit of extension.

A source turns tokens into rows over attributes of its own. The weights, the trainers and the
decoders see only those rows. To add a kind, subclass `FeatureSource`, list it in `combined.KINDS`,
and give the estimators an argument of that name.
"""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._native.core import Lexicon
from trfkit._native.templates import select_names
from trfkit._tagging.inputs.batch import AttributeSpec, TokenBatch


class FeatureSource(ABC):
    """Gives tokens attributes, numbered from 0. Threads may share it, unless it grows."""

    columns: Collection[int] = (0,)  # Those of a token's columns that it reads. 0 is the word.

    @classmethod
    def open(cls, argument: Any) -> "FeatureSource":
        """From the estimator's argument, such as a file's name."""
        raise NotImplementedError

    @abstractmethod
    def __len__(self) -> int:
        """The number of attributes."""

    @abstractmethod
    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        """A row for each token, with any real values. With `grow`, it may add attributes."""

    @abstractmethod
    def name(self, attribute: int) -> str:
        """What lists of weights and explanations call it."""

    @abstractmethod
    def state(self) -> State:
        """All that `restore` needs. It is stored in the model."""

    @classmethod
    @abstractmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "FeatureSource":
        """A file may be damaged or forged: raise ValueError where the state does not fit."""

    def review(self, counts: np.ndarray, tokens: int) -> None:  # noqa: B027
        """Learn from how often training met each attribute, or refuse a source of no use."""

    def is_edge(self) -> np.ndarray:
        """Which attributes go with a pair of labels, and not with one."""
        return np.zeros(len(self), bool)

    def select(self, attributes: np.ndarray | None = None) -> "FeatureSource":
        """A source that grows gives a copy with these attributes in this order; by default, all.

        Any other gives itself, and keeps its numbers.
        """
        return self


def stored_names(arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Attributes' names end to end, and their offsets, once checked."""
    text, offsets = arrays["names"], arrays["name_offsets"]
    if text.dtype != np.uint8 or offsets.dtype != np.int64 or offsets.ndim != 1:
        raise ValueError("the names have the wrong type")
    if offsets[0] != 0 or text.shape != (offsets[-1],) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("a name lies outside its table")
    return text, offsets


@contextlib.contextmanager
def utf8_only(remedy: str = "save it as UTF-8") -> Iterator[None]:
    """For reading a source's file, to which the `encoding` of the data does not apply."""
    try:
        yield
    except InputError as error:
        raise InputError(re.sub("give the file's encoding with.*", remedy, str(error))) from None


class NamedSource(FeatureSource):
    """Attributes that come named, in dicts, lists, matrices or CRFsuite's text format.

    The input numbers them as it reads, so that no token's dict has to be kept.
    """

    def __init__(self, lexicon: Lexicon, width: int | None = None) -> None:
        self.spec = AttributeSpec(lexicon, width)

    def __len__(self) -> int:
        return len(self.spec.lexicon)

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        return batch.tokens

    def name(self, attribute: int) -> str:
        return self.spec.lexicon[attribute]

    def select(self, attributes: np.ndarray | None = None) -> "NamedSource":
        names = self.spec.lexicon.to_arrays()
        if attributes is not None:
            names = select_names(*names, attributes)
        return NamedSource(Lexicon.from_arrays(*names), self.spec.width)

    def state(self) -> State:
        text, offsets = self.spec.lexicon.to_arrays()
        return {"width": self.spec.width}, {"names": text, "name_offsets": offsets}

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "NamedSource":
        return cls(Lexicon.from_arrays(*stored_names(arrays)), meta["width"])
