"""Swarms of particles that grow from left to right. See src_c/trf/sampling/particles.h."""

from typing import NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._trf.field import Field
from trfkit._trf.settings import Temper


class Swarm(NamedTuple):
    log_z: np.ndarray  # For each length from 0.
    picks: np.ndarray  # Row l starts with a sentence of l words.
    windows: np.ndarray  # If recorded, every step that was taken,
    log_norms: np.ndarray  # and q's two log normalisers there.


def grow(
    field: Field,
    count: int,
    longest: int,
    seed: int,
    temper: Temper = (1, 1),
    *,
    first_words: np.ndarray | None = None,
    as_if_drawn: bool = True,
    record: bool = False,
) -> Swarm:
    has_factors = field.has_sentence_terms

    def reweigh(rows: np.ndarray) -> np.ndarray | None:
        parallel.stop_if_abandoned()
        return field.sentence_terms(Corpus.from_rows(rows)) if has_factors else None

    options = *temper, first_words, as_if_drawn, record, field.guide
    return Swarm(*field.native.grow(count, longest, seed, reweigh, *options))
