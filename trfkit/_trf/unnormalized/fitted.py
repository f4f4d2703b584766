"""A finished unnormalised field, as a model file holds it, and the hash table that scores it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from trfkit._core import parallel
from trfkit._core.errors import ParameterError
from trfkit._io.store import aligned_bytes
from trfkit._lm.corpus import Corpus
from trfkit._lm.vocabulary import Vocabulary
from trfkit._native import trf as native
from trfkit._trf import sentence_potentials, settings
from trfkit._trf.field import Field, Run, Seeds, sentence_sums
from trfkit._trf.finished import Finished, Mapped, restored_state
from trfkit._trf.lengths import Normalizer
from trfkit._trf.potentials import Potential, WordPotential
from trfkit._trf.templates import FeatureLayout

_COMPACT_TABLE = ("patterns", "cells", "levels")
_SCALES = "_scales"

# A model file depends on these. The second half of the lengths gives the slope to about 0.002.
MORE_LENGTHS, _STRETCH = 128, 64


class LongLines:
    """How a compact model scores a line past the longest length that its check covered, L.

    Every word has its whole history, and the sentence potentials read the first L words. So each
    further word multiplies Z_l by about the same factor, as in any field of bounded reach.
    Particles estimate Z_l for some more lengths, and a straight line through ln Z_l does the rest.

    ln Z_l for every length, from the estimates up to L and the `MORE_LENGTHS` after it.
    """

    def __init__(self, log_z: np.ndarray, more_log_z: np.ndarray) -> None:
        if more_log_z.shape != (MORE_LENGTHS,) or not np.isfinite(more_log_z).all():
            raise ValueError("its normalisers for long lines are impossible")
        self._longest, self._log_z = len(log_z) - 1, np.append(log_z, more_log_z)
        settled = self._log_z[-MORE_LENGTHS // 2 :]
        steps = np.arange(len(settled)) - (len(settled) - 1) / 2
        self._slope = steps @ settled / (steps @ steps)
        self._log_z[-1] = settled.mean() + self._slope * steps[-1]

    def log_z(self, lengths: np.ndarray) -> np.ndarray:
        listed = np.minimum(lengths, len(self._log_z) - 1)
        return self._log_z[listed] + self._slope * (lengths - listed)

    def excesses(self, corpus: Corpus, word_scores: np.ndarray) -> np.ndarray:
        """For each sentence, how far its stretches past L outweigh all words of their length.

        No stretch truly can. One that seems to is a loop that the particles missed, and without
        this deduction it would pay for the rest of its line.
        """
        excesses, starts = np.zeros(len(corpus)), corpus.token_offsets + self._longest
        counts = (corpus.lengths - self._longest) // _STRETCH
        for line in np.flatnonzero(counts > 0):
            stretches = word_scores[starts[line] :][: counts[line] * _STRETCH].reshape(-1, _STRETCH)
            weights = stretches.sum(axis=1, dtype=np.float64)
            excesses[line] = np.maximum(weights - self._slope * _STRETCH, 0).sum()
        return excesses


class FittedField(Finished):
    """p(l, x) = π_l · exp(λ·f(x)) / Z_l, for x of l words.

    Scoring has a table of its own, so the tree is made ready only for sums and samples. A pruned
    model keeps no such table, and makes it on first use. A compact one keeps no tree.
    """

    @classmethod
    def of(cls, run: Run, normalizer: Normalizer, record: dict[str, Any]) -> "FittedField":
        field = run.field
        field.free_index()  # Memory peaks with the table, so that comes last.
        saved = field.tree.arrays() | field.parameters()
        arrays = {"buckets": buckets_of(field)} | saved
        return cls(field.layout, field.potentials, arrays, run.lengths, normalizer, record)

    @property
    def is_compact(self) -> bool:
        return "patterns" in self.arrays

    @cached_property
    def buckets(self) -> np.ndarray:
        return self.arrays["buckets"] if "buckets" in self.arrays else buckets_of(self.field)

    @cached_property
    def field(self) -> Field:
        if self.is_compact:
            raise ParameterError(
                "this TRF is compact, so it can only score; give the full model that it was made "
                "from, to sample, normalise, adapt, prune or compact"
            )
        return Field.restore(self.layout, self.potentials, self.arrays)

    def word_scores(self, corpus: Corpus) -> np.ndarray:
        """s(w | h) for each word and sentence end."""
        return self._table.after(corpus.tokens).score(self.layout.stream(corpus))

    @cached_property
    def _table(self) -> Mapped[native.TableKernels]:
        if self.is_compact:
            arrays = {name: self.arrays[name] for name in _COMPACT_TABLE}
        else:
            arrays = {"buckets": self.buckets}
        others = [each.native for each in self.potentials if isinstance(each, WordPotential)]
        return Mapped(partial(native.TableKernels, self.layout.native, others), arrays)

    def scorer(self, vocabulary: Vocabulary, batches: object) -> native.FieldScorer:
        log_z = np.array(self.normalizer.log_z, np.float64)
        log_shares = self.lengths.log_shares(np.arange(len(log_z)))
        terms = self._table.after(0), self.potentials, self.tilt
        return sentence_potentials.word_scorer(vocabulary, batches, *terms, log_z, log_shares)

    def score_per_word(self) -> float:
        """The slope of ln π_l − ln Z_l, which stands in for those until the length is known."""
        lengths = np.flatnonzero(np.isfinite(self.normalizer.log_z))
        terms = self.lengths.log_shares(lengths) - self.normalizer.log_z[lengths]
        weights = np.sqrt(self.lengths.shares[lengths])
        return float(np.polyfit(lengths, terms, 1, w=weights)[0]) if len(lengths) > 1 else 0.0

    def next_log_probabilities(self, prefixes: Corpus) -> np.ndarray:
        return native.ReferenceKernels(self.field.native).next(self.layout.last_windows(prefixes))

    def sample(self, count: int, seeds: Seeds, threads: int) -> Corpus:
        """Draw each length from π, and then pick its sentence from a particle set of its own."""
        from trfkit._trf.unnormalized.sampling import grow

        field, shares = self.field, self.lengths.shares[:-1]
        lengths = seeds.generator().choice(len(shares), count, p=shares / shares.sum())
        picks = parallel.stream(
            lambda job: grow(field, settings.SAMPLING_PARTICLES, *job).picks[-1].copy(),
            zip(lengths.tolist(), seeds.child("swarms").take(count), strict=True),
            threads,
        )
        return Corpus.from_lengths(np.concatenate(list(picks)), lengths)

    @cached_property
    def _long_lines(self) -> LongLines | None:
        """None for a field that scores a long line as the product of its pieces."""
        more = self.arrays.get("more_log_z")
        return None if more is None else LongLines(self.normalizer.log_z, more)

    def log_weights(self, corpus: Corpus) -> np.ndarray:
        """λ·f(x)"""
        scores, long_lines = self.word_scores(corpus), self._long_lines
        weights = sentence_sums(scores, corpus)
        if long_lines:
            weights -= long_lines.excesses(corpus, scores)
            corpus = corpus.first_words(self.lengths.longest)
        return weights + self.tilt.scores(self.potentials, corpus)

    def log_probabilities(self, corpus: Corpus) -> np.ndarray:
        if not self._long_lines:
            return self.normalizer.log_probabilities(corpus, self.lengths, self.log_weights)
        given_length = self.log_weights(corpus) - self._long_lines.log_z(corpus.lengths)
        return np.minimum(given_length, 0) + self.lengths.log_shares(corpus.lengths)

    def contributions(self, corpus: Corpus) -> np.ndarray:
        """s(w | h) for each word, and for each sentence's end the rest of its log probability."""
        pieces = corpus if self._long_lines else self.lengths.pieces(corpus)[0]
        words = np.delete(self.word_scores(pieces), pieces.token_offsets[1:] - 1)
        scores = np.insert(words.astype(np.float64), corpus.offsets[1:], 0)
        rest = self.log_probabilities(corpus) - sentence_sums(scores, corpus)
        scores[corpus.token_offsets[1:] - 1] = rest
        return scores

    @classmethod
    def restore(
        cls, layout: FeatureLayout, meta: dict[str, Any], arrays: dict[str, Any]
    ) -> "FittedField":
        (lengths, normalizer), record = restored_state(meta, arrays), meta["record"]
        if (
            record["sa_log_z"] is not None
            and np.array(record["sa_log_z"], float).shape != arrays["log_z"].shape
        ):
            raise ValueError("its normalisers do not match its lengths")
        if not {"weights", "patterns"} & arrays.keys():
            raise ValueError("it lacks its weights")
        potentials = sentence_potentials.restore(layout, expanded(arrays))
        fitted = cls(layout, potentials, arrays, lengths, normalizer, record)
        if fitted.is_compact:
            fitted._table, fitted.tilt, fitted._long_lines, int(record["features"])
        return fitted


def buckets_of(field: Field) -> np.ndarray:
    needed = scored(field)
    size = int(np.count_nonzero(needed) / (settings.BUCKET_LOAD * native.BUCKET_SIZE)) + 1
    buckets = np.zeros((size + native.SPILL_BUCKETS, 2, native.BUCKET_SIZE), np.uint32)
    for span, keys in field.tree.spans_and_keys():
        native.add_to_buckets(buckets, keys[needed[span]], field.weights[span][needed[span]])
    return buckets


def scored(field: Field) -> np.ndarray:
    """Which features the table holds."""
    needed = field.weights != 0
    # A feature is looked for only under its owner, so that must be there too.
    for owners, owned, starts in field.tree.ownership():
        passed = np.zeros(starts[-1] + 1, np.int32)
        np.cumsum(needed[owned:][: starts[-1]], out=passed[1:])
        needed[owners:owned] |= np.diff(passed[starts]) > 0
    return needed


def rounded(potentials: Sequence[Potential]) -> dict[str, np.ndarray]:
    """The potentials' arrays for a compact file: word vectors as bytes, with a scale for each."""
    arrays: dict[str, np.ndarray] = {}
    for potential in potentials:
        for name, array in potential.saved().items():
            by_word = array.ndim == 2 and len(array) >= potential.layout.end
            if by_word and array.dtype == np.float32 and "rank" in potential.options:
                scales = np.maximum(np.abs(array).max(axis=1, keepdims=True), 1e-20) / 127
                arrays |= {name: np.rint(array / scales).astype(np.int8), name + _SCALES: scales}
            else:
                arrays[name] = array
    return arrays


def expanded(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The inverse of `rounded`."""
    floats = dict(arrays)
    for name in (name.removesuffix(_SCALES) for name in arrays if name.endswith(_SCALES)):
        # NumPy's own arrays start inside a cache line, which would split every load of a vector.
        rows = aligned_bytes(4 * arrays[name].size).view(np.float32).reshape(arrays[name].shape)
        floats[name] = np.multiply(arrays[name], arrays[name + _SCALES], out=rows)
    return floats


def with_arrays(
    potentials: Sequence[Potential], stored: Mapping[str, np.ndarray]
) -> tuple[Potential, ...]:
    """The same potentials, as they will be once these arrays are read back."""
    arrays = expanded(stored)
    return tuple(
        replace(each, arrays={name: arrays[each.prefix + name] for name in each.arrays})
        for each in potentials
    )
