"""The potentials' large arrays, at a byte for each number. They are expanded on opening."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from trfkit._trf.potentials.base import Potential

_SCALES = "_scales"


def rounded(potentials: Sequence[Potential]) -> dict[str, np.ndarray]:
    """What a compact file keeps. An array with a row for each word has a scale for each row."""
    arrays: dict[str, np.ndarray] = {}
    for potential in potentials:
        for name, array in potential.saved().items():
            by_word = array.ndim == 2 and len(array) >= potential.layout.end
            if by_word and array.dtype == np.float32 and "rank" in potential.options:
                scales = np.maximum(np.abs(array).max(axis=1, keepdims=True), 1e-20) / 127
                arrays |= {name: np.rint(array / scales).astype(np.int8), name + _SCALES: scales}
            else:
                arrays[name] = array
    return arrays


def expanded(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    scaled = (name.removesuffix(_SCALES) for name in arrays if name.endswith(_SCALES))
    return {**arrays, **{name: arrays[name] * arrays[name + _SCALES] for name in scaled}}


def with_arrays(
    potentials: Sequence[Potential], stored: Mapping[str, np.ndarray]
) -> tuple[Potential, ...]:
    """The same potentials, as they will be once these arrays are read back."""
    arrays = expanded(stored)
    return tuple(
        replace(each, arrays={name: arrays[each.prefix + name] for name in each.arrays})
        for each in potentials
    )
