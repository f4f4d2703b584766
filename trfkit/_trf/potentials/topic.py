"""Whether a sentence keeps to one topic. See src_c/trf/potentials/topic_simd.c.

Each word has a vector, from the singular vectors of which sentences hold it. The potential is a
broken line in how well a sentence's vectors agree. It is flat at both ends, or a long sentence of
one topic's words would outweigh all others.
"""

from typing import Any

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.layout import Layout
from trfkit._trf.potentials.base import Options, SentencePotential, Shapes

_RANK_STEP = 16
_LEAST, _KNOTS = -3.0, np.array([1.0, 3.0, 6.0, 12.0])  # A model file depends on these.


class Topic(SentencePotential):
    prefix = "topic_"

    @classmethod
    def check(cls, options: Options) -> None:
        rank = options.get("rank", 0)
        if len(options) != 1 or rank % _RANK_STEP or not 0 < rank <= native.MAX_TOPICS:
            raise ValueError(
                f"expected a line like `topic rank=32`, with a multiple of {_RANK_STEP} up to "
                f"{native.MAX_TOPICS}"
            )

    @classmethod
    def shapes(cls, layout: Layout, options: Options) -> Shapes:
        return {"vectors": (layout.end, options["rank"]), "weights": _KNOTS.shape}

    def prepare(self, text: ShardedText, rng: "np.random.Generator") -> None:
        from scipy.sparse.linalg import svds

        vectors, sample = self.arrays["vectors"], text.sample(settings.SAMPLE_TOKENS, rng)
        holds = _holdings(sample, len(vectors))
        uses = np.bincount(holds.indices, minlength=len(vectors))
        scales = (uses + settings.TOPIC_SMOOTHING) ** -0.5
        holds.data = scales[holds.indices]
        # The first singular vector only says how common a word is.
        if (count := min(vectors.shape[1] + 1, min(holds.shape) - 1)) < 2:
            return
        _, values, axes = svds(
            holds,
            count,
            tol=1e-3,
            v0=rng.normal(size=min(holds.shape)),
            return_singular_vectors="vh",
        )
        directions = (axes.T * values)[:, np.argsort(-values)[1:]]
        if len(sample) < len(text):
            squares = np.maximum(np.sort(values)[-2::-1] ** 2, 1e-9)
            directions, uses = _folded_in(text, scales[:, None] * directions / squares)
        rates = text.word_counts(len(vectors)) / text.words
        sizes = np.sqrt(uses / (uses + settings.TOPIC_PRIOR_COUNT))
        sizes /= 1 + rates / settings.TOPICAL_RATE
        sizes /= np.maximum(np.linalg.norm(directions, axis=1), 1e-9)
        vectors[:, : count - 1] = directions * sizes[:, None]

    def features(self, corpus: Corpus) -> np.ndarray:
        agreements = native.agreements(corpus.words, corpus.offsets, self.arrays["vectors"])
        return np.minimum(np.maximum(agreements, _LEAST)[:, None], _KNOTS)


def _holdings(text: Corpus, words: int) -> Any:
    """A sparse matrix of ones, for the words that each sentence holds."""
    from scipy import sparse

    ones = np.ones(len(text.words), np.float32)
    holds = sparse.csr_array((ones, text.words, text.offsets), (len(text), words), copy=True)
    holds.sum_duplicates()
    holds.data[:] = 1
    return holds


def _folded_in(text: ShardedText, loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A step of power iteration on the whole text, which reaches the words that a sample lacks.

    Also gives the number of sentences that hold each word.
    """
    directions, uses = np.zeros(loadings.shape), np.zeros(len(loadings), np.int64)
    loadings = loadings.astype(np.float32)
    for shard in text:
        holds = _holdings(shard, len(loadings))
        directions += holds.T @ (holds @ loadings)
        uses += np.bincount(holds.indices, minlength=len(uses))
    return directions, uses
