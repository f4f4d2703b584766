"""Attributes that come named, in dicts, lists, matrices or CRFsuite's text format."""

from typing import Any

import numpy as np

from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._native.core import Lexicon
from trfkit._native.templates import select_names
from trfkit._tagging.features.source import FeatureSource, stored_names
from trfkit._tagging.inputs.batch import AttributeSpec, TokenBatch


class NamedSource(FeatureSource):
    """The input numbers them as it reads, so that no token's dict has to be kept."""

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
