"""Making a model smaller: the size that a user asks for, and rounding weights to a few levels."""

import json

import numpy as np

from trfkit._core import checks
from trfkit._estimator import State
from trfkit._io import store

_BYTES_PER_ARRAY, _OTHER_BYTES = 256, 1024  # Its two lines in the header, and its padding.
_BINS, _ROUNDS = 1 << 14, 30


def saved_bytes(state: State) -> int:
    """A close bound on the size of the file that holds this."""
    meta, arrays = state
    header = len(json.dumps(json.dumps(meta, default=store.plain))) + _OTHER_BYTES
    return header + sum(array.nbytes + _BYTES_PER_ARRAY for array in arrays.values())


def wanted_bytes(size: float, state: State) -> float:
    """`size` is a number of bytes, or up to 1 a fraction of the model that has this state."""
    size = checks.number("size", size)
    if size >= 1:
        return size if size > 1 else saved_bytes(state)
    return size * sum(array.nbytes for array in state[1].values())


def levels_for(values: np.ndarray, importance: np.ndarray | None, count: int) -> np.ndarray:
    """`count` rising levels that make the weighted squared error of rounding small.

    The best levels are as dense as the cube root of the values' density (Panter and Dite, 1951).
    Lloyd's iteration, which alone would stick near its start, then refines those.
    """
    if len(distinct := np.unique(values[: 4 * count])) <= count:
        distinct = np.unique(values)
    if len(distinct) <= count:
        return np.pad(distinct if len(distinct) else [0], (0, count), "edge")[:count].astype("f4")
    low, high = float(values.min()), float(values.max())
    bins = ((values - np.float64(low)) * ((_BINS - 1) / (high - low))).astype(np.int32)
    masses = np.bincount(bins, importance, _BINS).astype(np.float64)
    sums = np.bincount(bins, values if importance is None else values * importance, _BINS)
    used = masses > 0
    # A moving sum bridges gaps in the tails. One much wider than this would blur the peak.
    span = min(6 * _BINS // count, _BINS // 12) + 1
    running = np.cumsum(np.pad(masses, (span // 2 + 1, (span - 1) // 2)))
    steps = np.cumsum(np.cbrt(running[span:] - running[:-span]))
    places = np.searchsorted(steps, (np.arange(count) + 0.5) / count * steps[-1])
    levels = low + places * ((high - low) / (_BINS - 1))
    masses, sums = masses[used], sums[used]
    for _ in range(_ROUNDS):
        codes = nearest(levels, sums / masses)
        totals = np.bincount(codes, masses, count)
        np.divide(np.bincount(codes, sums, count), totals, out=levels, where=totals > 0)
        levels.sort()
    return levels.astype(np.float32)


def nearest(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The place of the level that is nearest to each value."""
    return np.searchsorted((levels[1:].astype(np.float64) + levels[:-1]) / 2, values)
