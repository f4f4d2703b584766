"""What the two kinds of finished model share: their file, and scoring straight from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from trfkit._data.cluster import Portable
from trfkit._estimator import State
from trfkit._io import store
from trfkit._trf.field import refusing_damage
from trfkit._trf.lengths import Lengths, Normalizer
from trfkit._trf.potentials import Potential, Tilt
from trfkit._trf.templates import FeatureLayout

Kernels = TypeVar("Kernels")
Model = TypeVar("Model", bound="Finished")

_BYTES_PER_TOKEN = 256  # Copying so much costs about half of what scoring a token does.
_DERIVED = "buckets", "kneser_ney", "index", "listed", "bases", "unigrams"


@dataclass(frozen=True, eq=False)
class Finished(Portable):
    """A trained and normalised TRF."""

    layout: FeatureLayout
    potentials: tuple[Potential, ...]
    arrays: Mapping[str, np.ndarray]  # As a file has them.
    lengths: Lengths  # The training text's.
    normalizer: Normalizer
    record: dict[str, Any]  # The history, the check's outcome, and figures for `describe`.

    @cached_property
    def tilt(self) -> Tilt:
        with refusing_damage():
            return Tilt.restore(self.arrays)

    def lightened(self: Model) -> Model:
        """The model without what can be made again from the rest of its file."""
        return replace(self, arrays={k: a for k, a in self.arrays.items() if k not in _DERIVED})

    def state(self) -> State:
        """What its file holds beside the vocabulary."""
        layout, lengths, normalizer = self.layout, self.lengths, self.normalizer
        meta = {"templates": layout.templates.lines, "mean_length": lengths.mean}
        meta |= {"record": self.record, "normalizer": normalizer.method}
        meta |= {"particles": normalizer.particles}
        arrays = {"log_z": normalizer.log_z, "standard_error": normalizer.standard_error}
        arrays |= {"length_counts": lengths.counts, "class_starts": layout.class_starts}
        return meta, {**self.arrays, **arrays}


def restored_state(meta: dict[str, Any], arrays: Mapping[str, Any]) -> tuple[Lengths, Normalizer]:
    """The inverse of `Finished.state`. Raises a ValueError if the parts do not agree."""
    lengths = Lengths.restore(arrays["length_counts"], meta["mean_length"])
    log_z, errors = arrays["log_z"], arrays["standard_error"]
    if not log_z.shape == errors.shape == (lengths.longest + 1,):
        raise ValueError("its normalisers do not match its lengths")
    if meta["record"]["check"]["outcome"] not in ("passed", "repaired", "failed"):
        raise ValueError("it lacks its check")
    return lengths, Normalizer(meta["normalizer"], meta["particles"], log_z, errors)


class Mapped(Generic[Kernels]):
    """Kernels that read their arrays from the model's file, until a copy would pay."""

    def __init__(
        self, bind: Callable[[Mapping[str, np.ndarray]], Kernels], arrays: Mapping[str, np.ndarray]
    ) -> None:
        self._bind, self._arrays, self._kernels = bind, arrays, bind(arrays)
        self._tokens_left = sum(array.nbytes for array in arrays.values()) // _BYTES_PER_TOKEN

    def after(self, tokens: int) -> Kernels:
        before, self._tokens_left = self._tokens_left, self._tokens_left - tokens
        if self._tokens_left < 0 <= before:
            self._kernels = self._bind({k: store.unmapped(a) for k, a in self._arrays.items()})
        return self._kernels
