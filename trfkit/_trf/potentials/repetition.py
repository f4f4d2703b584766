"""Words that a sentence uses twice. See src_c/trf/potentials/repetition.c.

A rare word is far likelier once it has been used, wherever that was. An n-gram cannot know.
"""

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._native import trf as native
from trfkit._trf.features.layout import Layout
from trfkit._trf.potentials.base import Options, SentencePotential, Shapes

# Words share weights by their rate in the text. A model file depends on the number of bands.
_BAND_EDGES = 2e-5, 6e-5, 2e-4, 6e-4, 2e-3, 6e-3, 2e-2


class Repetition(SentencePotential):
    prefix, integers = "repetition_", ("bands",)

    @classmethod
    def check(cls, options: Options) -> None:
        if options:
            raise ValueError("`repetition` takes no options")

    @classmethod
    def shapes(cls, layout: Layout, options: Options) -> Shapes:
        return {"bands": (layout.end,), "weights": ((len(_BAND_EDGES) + 1) * native.REPEAT_KINDS,)}

    def check_arrays(self) -> None:
        if not 0 <= self.arrays["bands"].min() <= self.arrays["bands"].max() <= len(_BAND_EDGES):
            raise ValueError("a word is in a band that does not exist")

    def prepare(self, text: ShardedText, rng: "np.random.Generator") -> None:
        rates = text.word_counts(self.layout.end) / text.words
        self.arrays["bands"][:] = np.searchsorted(_BAND_EDGES, rates)

    def features(self, corpus: Corpus) -> np.ndarray:
        bands, cells = self.arrays["bands"], len(self.weights)
        return native.repetitions(corpus.words, corpus.offsets, bands, cells, None)

    def score(self, corpus: Corpus) -> np.ndarray:
        bands, cells = self.arrays["bands"], len(self.weights)
        return native.repetitions(corpus.words, corpus.offsets, bands, cells, self.weights)
