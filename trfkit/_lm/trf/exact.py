"""ln Z_l by dynamic programming, for fields whose histories are few enough to list."""

import math

import numpy as np

from trfkit._errors import ParameterError
from trfkit._lm.trf.field import Field
from trfkit._lm.trf.layout import Layout, distances

MAX_TRANSITIONS = 1 << 27


def transitions(layout: Layout) -> int:
    """The size of the table: every history that the features tell apart, times every word."""
    return math.prod(map(len, _alphabets(layout))) * (layout.end + 1)


def exact_log_z(field: Field, longest: int) -> np.ndarray:
    """The forward recursion over histories, rescaled at each word."""
    layout = field.layout
    if (size := transitions(layout)) > MAX_TRANSITIONS:
        raise ParameterError(
            f"the exact normaliser would sum over about 10^{math.log10(size):.0f} pairs of history "
            f"and word, and allows {MAX_TRANSITIONS:,}; use the method smc or ais"
        )
    alphabets = _alphabets(layout)
    shape = tuple(map(len, alphabets))
    grid = np.meshgrid(*alphabets, [0], indexing="ij")
    windows = np.stack(grid, axis=-1, dtype=np.int32).reshape(-1, len(shape) + 1)
    weights = field.native.next_potentials(windows)
    shifts = weights.max(axis=1)
    np.exp(np.subtract(weights, shifts[:, None], out=weights), out=weights)
    weights = weights.reshape(shape[0], -1, layout.end + 1)

    log_forward = np.full(shape, -np.inf)
    log_forward.flat[-1] = 0  # Nothing but end symbols behind.
    log_z = np.empty(longest + 1)
    for length in range(longest + 1):
        logs = log_forward.reshape(shape[0], -1) + shifts.reshape(shape[0], -1)
        scale = logs.max()
        forward = np.einsum("ab,abw->bw", np.exp(logs - scale), weights).reshape(*shape[1:], -1)
        log_z[length] = scale + np.log(forward[..., -1].sum())
        forward[..., -1] = 0
        # Each symbol moves one place back, where only its class may matter.
        for axis, size in enumerate(shape):
            if forward.shape[axis] != size:
                forward = np.add.reduceat(forward, layout.class_starts[:-1], axis)
        with np.errstate(divide="ignore"):
            log_forward = scale + np.log(forward)
    return log_z


def _alphabets(layout: Layout) -> list[np.ndarray]:
    """For each place in a history, oldest first: every word, or one to stand for each class."""
    read_as_words = [layout.templates.vector_reach]
    for _, placement in layout.taps:
        kinds = placement.replace("-", "")
        read_as_words += [
            d for d, kind in zip(distances(placement), kinds, strict=True) if kind == "w"
        ]
    return [
        np.arange(layout.end + 1) if distance <= max(read_as_words) else layout.class_starts[:-1]
        for distance in range(layout.templates.reach, 0, -1)
    ]
