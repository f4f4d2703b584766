"""The n-gram model that proposes a splice's pieces. See src_c/trf/sampling/pieces.h."""

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.layout import Layout


def piece_model(layout: Layout, text: Corpus) -> native.Pieces:
    stream = layout.stream(text)[:-1]  # Read in a circle, so that every position has followers.
    columns = [np.roll(stream, -ahead) for ahead in range(native.PIECE_ORDER)]
    order = np.lexsort(columns[::-1])
    starts = np.searchsorted(stream[order], np.arange(layout.end + 2)).astype(np.int32)
    return native.Pieces(np.stack([c[order] for c in columns]), starts, settings.PIECE_SMOOTHINGS)
