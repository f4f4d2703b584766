"""What training leaves, and a model file holds."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trfkit._core.errors import ModelFileError, ParameterError
from trfkit._estimator import State
from trfkit._lm.corpus import Corpus
from trfkit._lm.vocabulary import Vocabulary
from trfkit._native import trf as native
from trfkit._trf import potentials
from trfkit._trf.features.layout import Layout
from trfkit._trf.field import Field, sentence_sums, sentence_terms
from trfkit._trf.lengths import Lengths
from trfkit._trf.normalizers.normalizer import Normalizer
from trfkit._trf.potentials.base import Potential, SentencePotential
from trfkit._trf.potentials.repetition import Repetition
from trfkit._trf.potentials.topic import _KNOTS, _LEAST, Topic
from trfkit._trf.run import Run
from trfkit._trf.scoring import vectors
from trfkit._trf.scoring.table import ScoringTable, buckets_of

_OUTCOMES = ("passed", "repaired", "failed")
_COMPACT_TABLE = ("patterns", "cells", "levels")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Fitted:
    """The tree is made ready only for what must sum or sample, since scoring has its own table.

    A pruned model keeps no such table, and makes it on first use. A compact one keeps no tree.
    """

    layout: Layout
    potentials: tuple[Potential, ...]
    arrays: Mapping[str, np.ndarray]  # As a file has them.
    lengths: Lengths
    normalizer: Normalizer
    record: dict[str, Any]  # The history, the check's outcome, and ln Z as joint SA had it.

    @classmethod
    def of(cls, run: Run, normalizer: Normalizer, record: dict[str, Any]) -> "Fitted":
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

    def without_buckets(self) -> "Fitted":
        return replace(self, arrays={k: a for k, a in self.arrays.items() if k != "buckets"})

    @cached_property
    def field(self) -> Field:
        if self.is_compact:
            raise ParameterError(
                "this TRF is compact, so it can only score; give the full model that it was made "
                "from, to sample, normalise, adapt, prune or compact"
            )
        try:
            return Field.restore(self.layout, self.potentials, self.arrays)
        except (LookupError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"the model is damaged ({error}); copy or train it again"
            ) from None

    def normalized(self, normalizer: Normalizer) -> "Fitted":
        return replace(self, normalizer=normalizer)

    def word_scores(self, corpus: Corpus) -> np.ndarray:
        """s(w | h) for each word and sentence end."""
        return self._table.after(corpus.tokens).score(self.layout.stream(corpus))

    @cached_property
    def _table(self) -> ScoringTable:
        if self.is_compact:
            arrays = {name: self.arrays[name] for name in _COMPACT_TABLE}
        else:
            arrays = {"buckets": self.buckets}
        return ScoringTable(self.layout, self.potentials, arrays)

    def scorer(self, vocabulary: Vocabulary, batches: object) -> native.FieldScorer:
        """`batches` scores the sentences that it cannot: see `Scorer`."""
        whole = [p for p in self.potentials if isinstance(p, SentencePotential) and p.weights.any()]
        log_z = np.array(self.normalizer.log_z, np.float64)
        log_z = log_z if all(isinstance(each, Repetition | Topic) for each in whole) else log_z[:0]
        log_shares = self.lengths.log_shares(np.arange(len(log_z)))
        scorer = native.FieldScorer(vocabulary, batches, self._table.after(0), log_z, log_shares)
        for each in whole:
            if isinstance(each, Repetition):
                scorer.add_repetition(np.array(each.arrays["bands"]), each.weights)
            elif isinstance(each, Topic):
                scorer.add_topic(each.arrays["vectors"], each.weights, np.append(_LEAST, _KNOTS))
        return scorer

    def log_weights(self, corpus: Corpus) -> np.ndarray:
        """λ·f(x)"""
        words = sentence_sums(self.word_scores(corpus), corpus)
        return words + sentence_terms(self.potentials, corpus)

    def log_probabilities(self, corpus: Corpus) -> np.ndarray:
        if corpus.lengths.max(initial=0) > self.lengths.longest:
            self._warning  # noqa: B018 (Cached, so it is given once.)
        return self.normalizer.log_probabilities(corpus, self.lengths, self.log_weights)

    def contributions(self, corpus: Corpus) -> np.ndarray:
        """s(w | h) for each word, and for each sentence's end the rest of its log probability."""
        pieces = self.lengths.pieces(corpus)[0]
        words = np.delete(self.word_scores(pieces), pieces.token_offsets[1:] - 1)
        scores = np.insert(words.astype(np.float64), corpus.offsets[1:], 0)
        rest = self.log_probabilities(corpus) - sentence_sums(scores, corpus)
        scores[corpus.token_offsets[1:] - 1] = rest
        return scores

    @cached_property
    def _warning(self) -> None:
        logger.warning(
            f"the model was normalised for sentences of up to {self.lengths.longest} words, so "
            "longer lines are scored in pieces, each as if it were a sentence"
        )

    def describe(self) -> dict[str, Any]:
        check = self.record["check"]
        return {
            "classes": self.layout.classes - 1,
            "features": self.record["features"] if self.is_compact else len(self.arrays["weights"]),
            **({"compact": True} if self.is_compact else {}),
            "templates": list(self.layout.templates.lines),
            "normalizer": self.normalizer.method,
            "particles": self.normalizer.particles,
            "longest_normalized": self.lengths.longest,
            "hidden_mass_check": check,
        }

    def state(self) -> State:
        meta = {
            "templates": self.layout.templates.lines,
            "mean_length": self.lengths.mean,
            "normalizer": self.normalizer.method,
            "particles": self.normalizer.particles,
            "record": self.record,
        }
        arrays = {
            "class_starts": self.layout.class_starts,
            "length_counts": self.lengths.counts,
            "log_z": self.normalizer.log_z,
            "standard_error": self.normalizer.standard_error,
        }
        return meta, {**self.arrays, **arrays}

    @classmethod
    def restore(cls, words: int, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Fitted":
        lengths = Lengths.restore(arrays["length_counts"], meta["mean_length"])
        log_z, errors, record = arrays["log_z"], arrays["standard_error"], meta["record"]
        by_zeta = log_z if record["sa_log_z"] is None else np.array(record["sa_log_z"], float)
        if not log_z.shape == errors.shape == by_zeta.shape == (lengths.longest + 1,):
            raise ValueError("its normalisers do not match its lengths")
        if (
            record["check"]["outcome"] not in _OUTCOMES
            or not {"weights", "patterns"} & arrays.keys()
        ):
            raise ValueError("it lacks its weights or its check")
        layout = Layout.restore(meta["templates"], words, arrays)
        fitted = cls(
            layout,
            potentials.restore(layout, vectors.expanded(arrays)),
            arrays,
            lengths,
            Normalizer(meta["normalizer"], meta["particles"], log_z, errors),
            record,
        )
        if fitted.is_compact:
            fitted._table, int(record["features"])
        return fitted
