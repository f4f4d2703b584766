"""A small network over a sentence's bag of words: F(x) = Σ_j v_j tanh(b_j + Σ_t E[x_t, j]).

It learns which kinds of word go together in one sentence, however far apart, and which exclude each
other. Only the commonest words have rows of their own, so it cannot learn the text by heart.
"""

import numpy as np

from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.layout import Layout
from trfkit._trf.potentials.base import Options, SentencePotential, Shapes

_UNIT_STEP, _MAX_UNITS, _MAX_WORDS = 16, 256, 4096


class Network(SentencePotential):
    prefix, integers, learnt = "network_", ("rows",), ("inputs", "biases", "outputs")

    @classmethod
    def check(cls, options: Options) -> None:
        units, words = options.get("units", 0), options.get("words", _MAX_WORDS + 1)
        if (
            len(options) != 2
            or units % _UNIT_STEP
            or not 0 < units <= _MAX_UNITS
            or words > _MAX_WORDS
        ):
            raise ValueError(
                "expected a line like `network units=32 words=400`, with a multiple of "
                f"{_UNIT_STEP} up to {_MAX_UNITS}, and up to {_MAX_WORDS} words"
            )

    @classmethod
    def shapes(cls, layout: Layout, options: Options) -> Shapes:
        units = options["units"]
        return {
            "rows": (layout.end,),
            "inputs": (layout.classes + options["words"], units),
            "biases": (units,),
            "outputs": (units,),
            "weights": (1,),
        }

    def check_arrays(self) -> None:
        if (
            not 0
            <= self.arrays["rows"].min()
            <= self.arrays["rows"].max()
            < len(self.arrays["inputs"])
        ):
            raise ValueError("a word names a row that does not exist")

    def prepare(self, text: ShardedText, rng: "np.random.Generator") -> None:
        rows, inputs = self.arrays["rows"], self.arrays["inputs"]
        counts = text.word_counts(len(rows))
        common = np.argsort(-counts, kind="stable")[: self.options["words"]]
        common = common[counts[common] >= settings.MIN_OWN_COUNT]
        rows[:] = self.layout.class_of[:-1]
        rows[common] = self.layout.classes + np.arange(len(common))
        inputs[:] = rng.normal(0, settings.FIRST_INPUT_SIZE, inputs.shape)

    def _activations(self, corpus: Corpus) -> np.ndarray:
        rows, inputs = self.arrays["rows"], self.arrays["inputs"]
        sums = native.row_sums(corpus.words, corpus.offsets, rows, inputs)
        return np.tanh(np.add(sums, self.arrays["biases"], out=sums), out=sums)

    def features(self, corpus: Corpus) -> np.ndarray:
        # Unlike BLAS, this gives a sentence the same sum in any batch.
        return np.einsum("nu,u->n", self._activations(corpus), self.arrays["outputs"])[:, None]

    def gradient(self, corpus: Corpus, importances: np.ndarray) -> dict[str, np.ndarray]:
        from scipy import sparse

        activations, arrays = self._activations(corpus), self.arrays
        slopes = importances[:, None] * arrays["outputs"] * (1 - activations**2)
        places = np.ones(len(corpus.words)), arrays["rows"][corpus.words], corpus.offsets
        counts = sparse.csc_array(places, (len(arrays["inputs"]), len(corpus)))
        return {
            "inputs": counts @ slopes,
            "biases": slopes.sum(axis=0),
            "outputs": importances @ activations,
        }
