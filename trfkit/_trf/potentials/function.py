"""A user's own features of whole sentences.

A model file holds no code, so it keeps some sentences with their features instead. A function that
is given after loading must agree with them, since the weights and normalisers are for that one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trfkit._core.errors import ParameterError
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf.features.layout import Layout
from trfkit._trf.potentials.base import Options, SentencePotential, Shapes

SentenceFunction = Callable[[list[list[str]]], ArrayLike]

MAX_FEATURES = 1000  # Training inverts their covariance.
_PROBES, _PROBE_LENGTH = 128, 48


@dataclass(frozen=True, eq=False)
class Function(SentencePotential):
    prefix, integers = "function_", ("probes",)

    given: dict[str, Any] = field(default_factory=dict)  # The function, and the words' spellings.

    @classmethod
    def check(cls, options: Options) -> None:
        if options.keys() != {"features"} or not 0 < options["features"] <= MAX_FEATURES:
            raise ValueError(f"sentence_features may give from 1 to {MAX_FEATURES} features")

    @classmethod
    def shapes(cls, layout: Layout, options: Options) -> Shapes:
        count = options["features"]
        probes = _PROBES, _PROBE_LENGTH
        return {"probes": probes, "answers": (_PROBES, count), "weights": (count,)}

    def check_arrays(self) -> None:
        if not 0 <= self.arrays["probes"].min() <= self.arrays["probes"].max() <= self.layout.end:
            raise ValueError("a sentence names a word that does not exist")

    def use(self, function: SentenceFunction | None, words: Sequence[str]) -> None:
        if function is None:
            raise ParameterError(
                "this model was trained with sentence_features, and a file holds no code; give the "
                "function again in Python, with trfkit.load(path).set_params(sentence_features=...)"
            )
        if self.given.get("function") is function:
            return
        spellings, probes = np.array(words, object), self.layout.sentences(self.arrays["probes"])
        if self.weights.any():
            answers, known = features_of(function, spellings, probes), self.arrays["answers"]
            if answers.shape != known.shape or not np.allclose(answers, known, 1e-4, 1e-6):
                raise ParameterError(
                    "sentence_features does not give the features that this model was trained "
                    "with; give the same function, or fit again"
                )
        self.given.update(spellings=spellings, function=function)

    def prepare(self, text: ShardedText, rng: "np.random.Generator") -> None:
        probes, shard = self.arrays["probes"], text.shard(0)
        probes[:] = self.layout.end
        for row, number in zip(probes, rng.choice(len(shard), _PROBES), strict=True):
            words = shard.between(number, number + 1).words[:_PROBE_LENGTH]
            row[: len(words)] = words
        sentences = self.layout.sentences(probes)
        self.arrays["answers"][:] = self.features(sentences)
        backward = self.features(sentences.take(np.arange(_PROBES)[: _PROBES // 2 : -1]))
        if not np.allclose(backward, self.arrays["answers"][: _PROBES // 2 : -1], 1e-4, 1e-6):
            raise ParameterError(
                "sentence_features gave one sentence different features in two calls; they must "
                "depend on that sentence alone"
            )

    def features(self, corpus: Corpus) -> np.ndarray:
        """The function is spared empty sentences. There is only one, so its weight cancels."""
        features, used = np.zeros((len(corpus), len(self.weights))), corpus.lengths > 0
        if used.any():
            found = features_of(
                self.given["function"], self.given["spellings"], corpus.without_empty()
            )
            if found.shape[1] != len(self.weights):
                raise ParameterError(
                    f"sentence_features gave {len(self.weights)} features a sentence, and then "
                    f"{found.shape[1]}; it must always give as many"
                )
            features[used] = found
        return features


def features_of(function: SentenceFunction, spellings: np.ndarray, corpus: Corpus) -> np.ndarray:
    """[sentences, features]"""
    words = spellings[corpus.words].tolist()
    sentences = [words[first:last] for first, last in pairwise(corpus.offsets.tolist())]
    given = function(sentences)
    try:
        features = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        features = np.zeros(())
    if features.ndim not in (1, 2) or len(features) != len(corpus) or not features.size:
        raise ParameterError(
            "sentence_features gets a list of sentences, each a list of words, and must give a "
            "number, or a row of numbers, for each sentence"
        )
    features = features.reshape(len(corpus), -1)
    if len(bad := np.flatnonzero(~(np.abs(features) < 1e30).all(axis=1))):
        sentence = " ".join(sentences[bad[0]])[:200]
        raise ParameterError(
            f"sentence_features must give finite numbers, and did not for {sentence!r}"
        )
    return features
