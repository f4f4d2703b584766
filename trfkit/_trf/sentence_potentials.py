"""The kinds of potential on whole sentences. A kind is a class here, and its entry in `KINDS`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from trfkit._core.errors import ParameterError, at_line
from trfkit._lm.corpus import Corpus
from trfkit._lm.vocabulary import Vocabulary
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Run, Seeds
from trfkit._trf.potentials import LowRank, Options, Potential, SentencePotential, Shapes, Tilt
from trfkit._trf.templates import Declaration, FeatureFile, FeatureLayout

if TYPE_CHECKING:
    from trfkit._lm.shards import ShardedText

# Words share weights by their rate in the text. A model file depends on the number of bands.
_BAND_EDGES = 2e-5, 6e-5, 2e-4, 6e-4, 2e-3, 6e-3, 2e-2
_RANK_STEP = 16
_MIN_AGREEMENT, _KNOTS = -3.0, np.array([1.0, 3.0, 6.0, 12.0])  # A model file depends on these.
_LINE_VALUE = 3.0  # Likewise. Under the usual prior, a line may then gain about as much as the cap.
_UNIT_STEP, _MAX_UNITS, _MAX_WORDS = 16, 256, 4096
SentenceFunction = Callable[[list[list[str]]], ArrayLike]

MAX_FEATURES = 1000  # Training inverts their covariance.
_PROBES, _PROBE_LENGTH = 128, 48


class Repetition(SentencePotential):
    """Words that a sentence uses twice: see src_c/trf/potentials/repetition.c.

    A rare word is far likelier once it has been used, wherever that was. An n-gram cannot know.
    """

    prefix, integers = "repetition_", ("bands",)

    @classmethod
    def check(cls, options: Options) -> None:
        if options:
            raise ValueError("`repetition` takes no options")

    @classmethod
    def shapes(cls, layout: FeatureLayout, options: Options) -> Shapes:
        return {"bands": (layout.end,), "weights": ((len(_BAND_EDGES) + 1) * native.REPEAT_KINDS,)}

    def check_arrays(self) -> None:
        if not 0 <= self.arrays["bands"].min() <= self.arrays["bands"].max() <= len(_BAND_EDGES):
            raise ValueError("a word is in a band that does not exist")

    def prepare(self, text: ShardedText, rng: np.random.Generator) -> None:
        rates = np.maximum(text.word_counts(self.layout.end), 1) / text.words
        self.arrays["bands"][:] = np.searchsorted(_BAND_EDGES, rates)

    def features(self, corpus: Corpus) -> np.ndarray:
        bands, cells = self.arrays["bands"], len(self.weights)
        return native.repetitions(corpus.words, corpus.offsets, bands, cells, None)

    def score(self, corpus: Corpus) -> np.ndarray:
        bands, cells = self.arrays["bands"], len(self.weights)
        return native.repetitions(corpus.words, corpus.offsets, bands, cells, self.weights)


class Topic(SentencePotential):
    """Whether a sentence keeps to one topic: see src_c/trf/potentials/topic_simd.c.

    Each word has a vector, from the singular vectors of which sentences hold it. The potential is a
    broken line in how well a sentence's vectors agree, and is flat at both ends.
    """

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
    def shapes(cls, layout: FeatureLayout, options: Options) -> Shapes:
        return {"vectors": (layout.end, options["rank"]), "weights": _KNOTS.shape}

    def prepare(self, text: ShardedText, rng: np.random.Generator) -> None:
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
        return np.minimum(np.maximum(agreements, _MIN_AGREEMENT)[:, None], _KNOTS)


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


class CommonLines(SentencePotential):
    """A feature for each line that makes up much of the text, as commands and log messages do.

    Where a line's own n-grams recur in it, as in a row of zeros, q cannot tell where it is in the
    line. So q gives most of that line's probability to longer and shorter ones.
    """

    prefix, integers = "lines_", ("hashes",)

    @classmethod
    def check(cls, options: Options) -> None:
        if options and not (len(options) == 1 and 0 < options.get("count", 0) <= MAX_FEATURES):
            raise ValueError("expected `lines`, whose count training finds")

    @classmethod
    def shapes(cls, layout: FeatureLayout, options: Options) -> Shapes:
        return {"hashes": (2 * options["count"],), "weights": (options["count"],)}

    @staticmethod
    def found_in(text: ShardedText) -> tuple[Corpus, np.ndarray]:
        """The common lines, and each one's share of all lines."""
        sample = text.sample(settings.SAMPLE_TOKENS, np.random.default_rng(0))
        _, firsts, counts = np.unique(sample.hashes(), return_index=True, return_counts=True)
        common = counts >= settings.COMMON_LINE_SHARE * len(sample) + settings.CHANCE_LINES
        return sample.take(firsts[common]), counts[common] / len(sample)

    def prepare(self, text: ShardedText, rng: np.random.Generator) -> None:
        self.arrays["hashes"][:] = self.found_in(text)[0].hashes().view(np.int32)

    def features(self, corpus: Corpus) -> np.ndarray:
        is_line = corpus.hashes()[:, None] == self.arrays["hashes"].view(np.uint64)
        return _LINE_VALUE * is_line


class Network(SentencePotential):
    """A small network over a sentence's bag of words: F(x) = Σ_j v_j tanh(b_j + Σ_t E[x_t, j]).

    Only the commonest words have rows of their own, so it cannot learn the text by heart.
    """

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
    def shapes(cls, layout: FeatureLayout, options: Options) -> Shapes:
        units = options["units"]
        return {
            "rows": (layout.end,),
            "inputs": (layout.classes + options["words"], units),
            "biases": (units,),
            "outputs": (units,),
            "weights": (1,),
        }

    def check_arrays(self) -> None:
        rows = self.arrays["rows"]
        if not 0 <= rows.min() <= rows.max() < len(self.arrays["inputs"]):
            raise ValueError("a word names a row that does not exist")

    def prepare(self, text: ShardedText, rng: np.random.Generator) -> None:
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


@dataclass(frozen=True, eq=False)
class Function(SentencePotential):
    """A user's own features.

    A model file holds no code, so it keeps some sentences with their features instead. A function
    that is given after loading must agree with them.
    """

    prefix, integers = "function_", ("probes",)

    given: dict[str, Any] = field(default_factory=dict)  # The function, and the words' spellings.

    @classmethod
    def check(cls, options: Options) -> None:
        if options.keys() != {"features"} or not 0 < options["features"] <= MAX_FEATURES:
            raise ValueError(f"sentence_features may give from 1 to {MAX_FEATURES} features")

    @classmethod
    def shapes(cls, layout: FeatureLayout, options: Options) -> Shapes:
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

    def prepare(self, text: ShardedText, rng: np.random.Generator) -> None:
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
        """The user's features. Those of the empty sentence are 0, and are not asked for."""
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


# By the keyword that asks for one in a feature file.
KINDS: dict[str, type[Potential]] = {
    "vectors": LowRank,
    "repetition": Repetition,
    "topic": Topic,
    "lines": CommonLines,
    "network": Network,
    "function": Function,
}


def declared(templates: FeatureFile) -> Iterator[tuple[type[Potential], Declaration]]:
    """The kinds that a feature file asks for. A bad line is named."""
    for line in templates.declarations:
        try:
            if line.keyword not in KINDS:
                raise ValueError(
                    f"cannot read {line.keyword[:60]!r}; expected a pattern such as w[1:3], "
                    f"or one of {', '.join(word for word in KINDS if word != 'function')}"
                )
            KINDS[line.keyword].check(line.options)
        except ValueError as error:
            raise at_line(*line.place, str(error)) from None
        yield KINDS[line.keyword], line


def start(layout: FeatureLayout, seeds: Seeds) -> tuple[Potential, ...]:
    """New potentials for the layout's templates. They add nothing yet."""
    return tuple(
        kind.start(layout, line.options, seeds.child(line.keyword).generator())
        for kind, line in declared(layout.templates)
    )


def restore(layout: FeatureLayout, arrays: Mapping[str, np.ndarray]) -> tuple[Potential, ...]:
    """The potentials of a saved model. Raises a ValueError if its arrays are unsound."""
    return tuple(
        kind.restore(layout, line.options, arrays) for kind, line in declared(layout.templates)
    )


class LearntFeatures:
    """Adam on the arrays inside sentence potentials, against the training text."""

    def __init__(self, run: Run, text: Corpus, steps: int) -> None:
        self._run, self._steps = run.child("learnt features"), steps
        self._text = text.take(np.argsort(text.lengths, kind="stable"))
        self._potentials = [each for each in run.field.sentence_potentials if each.learnt]
        self.weights = {p.prefix + n: p.arrays[n] for p in self._potentials for n in p.learnt}
        self.averages: dict[str, np.ndarray] = {}
        self.state = {
            f"moments_{name}": np.zeros((2, *array.shape), np.float32)
            for name, array in self.weights.items()
        }

    def ascend(
        self, drawn: Corpus, importances: np.ndarray, gain: float, step: int, averaged: int
    ) -> None:
        if step > self._steps:
            return
        # Each sample meets a sentence of its own length, so that ζ's errors cancel.
        lengths = self._text.lengths
        firsts, lasts = (
            np.searchsorted(lengths, drawn.lengths, side) for side in ("left", "right")
        )
        counts = lasts - firsts
        places = self._run.seeds.child(step).generator().random(len(drawn)) * counts
        real = self._text.take(np.minimum(firsts + places.astype(int), len(self._text) - 1))
        importances = importances * (counts > 0)
        both, signed = Corpus.concatenate([real, drawn]), np.append(importances, -importances)
        rate = settings.ADAM_RATE * (1 - (step - 1) / self._steps)
        memories = np.array(settings.ADAM_MEMORIES)
        for potential in self._potentials:
            potential.weights[:] = 1
            for name, slope in potential.gradient(both, signed).items():
                array = potential.arrays[name]
                moments = self.state[f"moments_{potential.prefix}{name}"]
                for moment, value, memory in zip(moments, (slope, slope**2), memories, strict=True):
                    moment += (1 - memory) * (value - moment)
                mean, square = (moments.T / (1 - memories**step)).T
                array += rate * (mean / (np.sqrt(square) + 1e-8) - settings.WEIGHT_DECAY * array)


def word_scorer(
    vocabulary: Vocabulary,
    batches: object,
    words: native.TableKernels | native.ReferenceKernels,
    potentials: Sequence[Potential],
    tilt: Tilt,
    log_z: np.ndarray,
    log_shares: np.ndarray,
) -> native.FieldScorer:
    """A scorer of single words and sentences. What C cannot score, it leaves to `batches`."""
    used = [p for p in potentials if isinstance(p, SentencePotential) and p.weights.any()]
    log_z = log_z if all(isinstance(each, Repetition | Topic) for each in used) else log_z[:0]
    scorer = native.FieldScorer(vocabulary, batches, words, log_z, log_shares, tilt.zeta, tilt.cap)
    for each in used:
        if isinstance(each, Repetition):
            scorer.add_repetition(np.array(each.arrays["bands"]), each.weights)
        elif isinstance(each, Topic):
            bounds = np.append(_MIN_AGREEMENT, _KNOTS)
            scorer.add_topic(each.arrays["vectors"], each.weights, bounds)
    return scorer
