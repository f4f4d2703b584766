"""The default model: a reference model, tilted by capped potentials on the whole sentence.

p(x) = q(x) · exp(min(λ·f(x) − ζ_l, cap)) / Z
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._data.cluster import spread
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import EndlessSentenceError, sample_by_rejection, sampled_z
from trfkit._lm.vocabulary import Vocabulary
from trfkit._native import trf as native
from trfkit._trf import sentence_potentials, settings
from trfkit._trf.field import Field, Run, Seeds, refusing_damage, sentence_sums
from trfkit._trf.finished import Finished, Mapped, restored_state
from trfkit._trf.lengths import Lengths, Normalizer
from trfkit._trf.potentials import Potential, Tilt
from trfkit._trf.reference import Reference, is_exact_cheap, kernels, kneser_ney, log_sums_by_length
from trfkit._trf.reshaping import token_count
from trfkit._trf.templates import FeatureLayout

Result = TypeVar("Result")

_SHORT_SENTENCE = 512  # Up to so many words, `score` needs no arrays.
_NOT_SCORED = "symbols", "counts"


class TiltedReference(Finished):
    """A finished model. Its normaliser has the same ln Z for every length."""

    is_compact = False

    @classmethod
    def of(
        cls, run: Run, reference: Reference, record: dict[str, Any], callback: Callback | None
    ) -> "TiltedReference":
        """Normalise a trained model. One whose draws find no end goes without its tilt."""
        field = reference.field
        method = "exact" if is_exact_cheap(field) or not field.has_sentence_terms else "smc"
        try:
            normalizer, bound = estimate_z(run, reference, method, None, callback)
        except EndlessSentenceError:
            return cls.of(run, replace(reference, field=field.untilted()), record, callback)
        arrays = field.tree.arrays() | field.parameters() | field.tilt.saved()
        arrays |= reference.arrays | {"index": np.asarray(field.index)}
        del arrays["proposal"]  # It is a view of the weights.
        model = cls(field.layout, field.potentials, arrays, run.lengths, normalizer, record)
        vars(model)["field"] = field  # With its index.
        return model.normalized(normalizer, bound)

    @cached_property
    def field(self) -> Field:
        return Field.restore(self.layout, self.potentials, self.arrays)

    @cached_property
    def reference(self) -> Reference:
        stored = self.arrays.get("kneser_ney")
        counted = kneser_ney(self.field.tree) if stored is None else stored
        reference = Reference(self.field, counted, self.arrays["mixing"])
        with refusing_damage():
            reference.native  # noqa: B018 (Binding checks every shape.)
        return reference

    @property
    def has_sentence_terms(self) -> bool:
        with refusing_damage():
            return Field.unchecked(self.layout, self.potentials, self.arrays).has_sentence_terms

    @cached_property
    def _kernels(self) -> Mapped[native.ReferenceKernels]:
        """For scoring. They need no pass over the tree, unless the file lacks its index."""
        arrays = self.arrays
        if "index" not in arrays:
            arrays = {**arrays, **self.reference.arrays, "index": np.asarray(self.field.index)}
        read = {name: array for name, array in arrays.items() if name not in _NOT_SCORED}
        return Mapped(partial(_saved_kernels, self.layout, self.potentials, arrays), read)

    @property
    def log_z(self) -> float:
        return float(self.normalizer.log_z[0])

    def normalized(self, normalizer: Normalizer, bound: float) -> "TiltedReference":
        record = self.record | {"check": {"outcome": "passed", "bound": bound}}
        model = replace(self, normalizer=normalizer, record=record)
        vars(model)["field"] = self.field
        return model

    def word_scores(self, corpus: Corpus) -> np.ndarray:
        """ln q for each word and sentence end."""
        return self._kernels.after(corpus.tokens).score(self.layout.stream(corpus))

    def next_words(self, histories: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
        return self.reference.next_words(histories, rng)

    def sentence_terms(self, corpus: Corpus) -> np.ndarray:
        return self.tilt.scores(self.potentials, corpus)

    def log_weights(self, corpus: Corpus) -> np.ndarray:
        """ln q(x) plus the tilt."""
        return sentence_sums(self.word_scores(corpus), corpus) + self.sentence_terms(corpus)

    def log_probabilities(self, corpus: Corpus) -> np.ndarray:
        return np.minimum(self.log_weights(corpus) - self.log_z, 0)

    def contributions(self, corpus: Corpus) -> np.ndarray:
        """ln q for each word, and for each sentence's end the rest of its log probability."""
        scores = self.word_scores(corpus).astype(np.float64)
        rest = self.sentence_terms(corpus) - self.log_z
        scores[corpus.token_offsets[1:] - 1] += np.minimum(rest, -sentence_sums(scores, corpus))
        return scores

    def scorer(self, vocabulary: Vocabulary, batches: object) -> native.FieldScorer:
        log_z, terms = np.full(_SHORT_SENTENCE + 1, self.log_z), (self.potentials, self.tilt)
        return sentence_potentials.word_scorer(
            vocabulary, batches, self._kernels.after(0), *terms, log_z, np.zeros_like(log_z)
        )

    def score_per_word(self) -> float:
        """A word's score is a log probability already, and needs nothing added."""
        return 0.0

    def next_log_probabilities(self, prefixes: Corpus) -> np.ndarray:
        return self.reference.native.next(self.layout.last_windows(prefixes))

    def sample(self, count: int, seeds: Seeds, threads: int) -> Corpus:
        """Exact samples: each draw from q is kept with the chance exp(its tilt − the cap)."""
        reference, field = self.reference, self.field
        cap = field.tilt.cap if field.has_sentence_terms else 0
        draws = count * math.exp(min(20.0, cap - self.log_z))
        size = min(int(draws) + 1, _batch_size(self.lengths))

        def propose(rng: "np.random.Generator") -> tuple[Corpus, np.ndarray]:
            return (drawn := reference.draw(size, rng)), field.sentence_terms(drawn) - cap

        return sample_by_rejection(propose, count, seeds.generator(), threads)

    @classmethod
    def restore(
        cls, layout: FeatureLayout, meta: dict[str, Any], arrays: dict[str, Any]
    ) -> "TiltedReference":
        if not {"weights", "zeta"} <= arrays.keys() or not meta["record"]["check"]["bound"] >= 0:
            raise ValueError("it lacks its weights or its bound")
        potentials = sentence_potentials.restore(layout, arrays)
        return cls(layout, potentials, arrays, *restored_state(meta, arrays), meta["record"])


def _saved_kernels(
    layout: FeatureLayout,
    potentials: tuple[Potential, ...],
    saved: Mapping[str, np.ndarray],
    copies: Mapping[str, np.ndarray],
) -> native.ReferenceKernels:
    with refusing_damage():
        field = Field.unchecked(layout, potentials, arrays := {**saved, **copies})
        vars(field)["index"] = native.KeyIndex.over(arrays["index"], field.tree.first_group)
        return kernels(field, arrays)


def from_softmax(run: Run, history: list[dict[str, Any]]) -> TiltedReference:
    """The default model that is nearest to a self-normalised field, with no text to tune it on."""
    field, mixing = run.field.copy().as_softmax(), np.full(native.MIXING_BINS, 0.1, np.float32)
    reference = Reference(field, kneser_ney(field.tree), mixing)
    if field.has_sentence_potentials and (cap := cap_for(draws := draw_count(run))):
        # ζ is the line that leaves each length about its share under q.
        drawn = reference.draw(min(draws, _batch_size(run.lengths)), run.seeds.generator())
        terms, lengths = field.sentence_terms(drawn), drawn.lengths
        slope = np.cov(terms, lengths)[0, 1] / (lengths.var() + 1)
        terms -= slope * lengths
        shift = np.log(np.exp(np.minimum(terms, np.median(terms) + cap)).mean())
        field = field.tilted(Tilt(shift + slope * np.arange(2 * run.lengths.longest), cap))
    else:
        field = field.untilted()
    return TiltedReference.of(run, replace(reference, field=field), {"history": history}, None)


def cap_for(draws: int) -> float:
    """The cap under which so many draws give a tight bound. It is 0 if they are too few."""
    return min(math.log(max(draws / settings.DRAWS_PER_WEIGHT, 1)), settings.MAX_CAP)


def draw_count(run: Run) -> int:
    """How many draws normalise a model. They cost about as much as fitting its softmax does."""
    tokens = settings.MIN_DRAWN_TOKENS + settings.DRAWN_PER_TOKEN * token_count(run.field.tree)
    return min(int(min(tokens, settings.MAX_DRAWN_TOKENS) / (run.lengths.mean + 1)), settings.DRAWS)


def map_draws(
    run: Run, reference: Reference, count: int, work: Callable[[Corpus], Result]
) -> Iterator[Result]:
    """`work` on so many independent sentences from q, a batch at a time, on threads or workers."""
    size, seeds = _batch_size(run.lengths), run.seeds.child("draws")

    def on_batch(first: int) -> Result:
        return work(reference.draw(min(size, count - first), seeds.child(first).generator()))

    return spread(on_batch, range(0, count, size), run.threads)


def estimate_z(
    run: Run, reference: Reference, method: str, draws: int | None, callback: Callback | None
) -> tuple[Normalizer, float]:
    """ln Z, and the bound on how far probabilities then sum from 1."""
    field, size = reference.field, run.lengths.longest + 1
    if method == "exact" or not field.has_sentence_terms:
        return Normalizer(method, None, np.full(size, _exact_log_z(reference)), np.zeros(size)), 0.0
    draws, tilts = draws or draw_count(run), []
    for batch in map_draws(run.child("normalise"), reference, draws, field.sentence_terms):
        tilts.append(batch)
        report(callback, "normalising", sum(map(len, tilts)), draws)
    log_z, error, bound = sampled_z(np.concatenate(tilts), field.tilt.cap)
    return Normalizer(method, draws, np.full(size, log_z), np.full(size, error)), bound


def _exact_log_z(reference: Reference) -> float:
    """For a tilt that reads only the length: Z is the sum of q(l) · exp t(l)."""
    field = reference.field
    if not field.has_sentence_terms:
        return 0.0
    weights, total, left = np.exp(np.minimum(-field.tilt.zeta, field.tilt.cap)), 0.0, 1.0
    for weight, log_q in zip(
        weights, log_sums_by_length(field, reference.native.next), strict=False
    ):
        total, left = total + weight * math.exp(log_q), left - math.exp(log_q)
        if left < 1e-6:
            break
    return math.log(total + max(left, 0) * weights[-1])


def _batch_size(lengths: Lengths) -> int:
    return math.ceil(settings.BATCH_TOKENS / (lengths.mean + 1))
