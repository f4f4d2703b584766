"""ln Z_l by dynamic programming, for fields whose histories are few enough to list."""

import math

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._lm.corpus import Corpus
from trfkit._trf.features.layout import Layout, distances
from trfkit._trf.field import Field
from trfkit._trf.normalizers.normalizer import Normalizer
from trfkit._trf.run import Run

MAX_TRANSITIONS = 1 << 27


def transitions(field: Field) -> int:
    """The size of the table: every history that the features tell apart, times every word."""
    return math.prod(map(len, _alphabets(field.layout))) * (field.layout.end + 1)


def shortest_log_z(run: Run) -> tuple[float, float]:
    """ln Z_0 and ln Z_1, which any field can list."""
    words = np.arange(run.field.layout.end)
    weights = run.log_weights(Corpus.from_lengths(words, np.append(0, np.ones_like(words))))
    return float(weights[0]), float(np.logaddexp.reduce(weights[1:]))


def normalize(run: Run) -> Normalizer:
    """The forward recursion over histories, rescaled at each word."""
    field, layout, longest = run.field, run.field.layout, run.lengths.longest
    if field.has_sentence_terms:
        raise ParameterError(
            "the exact normaliser cannot sum over sentence potentials; use the method smc or ais"
        )
    if (size := transitions(field)) > MAX_TRANSITIONS:
        raise ParameterError(
            f"the exact normaliser would sum over about 10^{math.log10(size):.0f} pairs of history "
            f"and word, and allows {MAX_TRANSITIONS:,}; use the method smc or ais"
        )
    alphabets = _alphabets(layout)
    shape = tuple(map(len, alphabets))
    grid = np.meshgrid(*alphabets, [0], indexing="ij")
    windows = np.stack(grid, axis=-1, dtype=np.int32).reshape(-1, len(shape) + 1)
    weights = field.native.score_next(windows)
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
    return Normalizer("exact", None, log_z, np.zeros_like(log_z))


def _alphabets(layout: Layout) -> list[np.ndarray]:
    """For each place in a history, oldest first: every word, or one to stand for each class."""
    read_as_words = [layout.templates.potential_reach]
    for _, placement in layout.placements:
        kinds = placement.replace("-", "")
        read_as_words += [
            d for d, kind in zip(distances(placement), kinds, strict=True) if kind == "w"
        ]
    return [
        np.arange(layout.end + 1) if distance <= max(read_as_words) else layout.class_starts[:-1]
        for distance in range(layout.templates.reach, 0, -1)
    ]
