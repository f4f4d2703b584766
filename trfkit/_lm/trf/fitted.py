"""What training leaves, and a model file holds."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trfkit import _store
from trfkit._errors import ModelFileError
from trfkit._estimator import State
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.field import ARRAYS, Field
from trfkit._lm.trf.layout import Layout
from trfkit._lm.trf.lengths import Lengths
from trfkit._lm.trf.normalize import Normalizer
from trfkit._lm.trf.stages import Run

_BYTES_A_TOKEN = 256  # Copying so much costs about half of what scoring a token does.
_OUTCOMES = ("passed", "repaired", "failed")

logger = logging.getLogger(__name__)


class _Table:
    """The buckets: read in place at first, and copied once enough text has come to repay that."""

    def __init__(self, buckets: np.ndarray) -> None:
        self._buckets, self._tokens_left = buckets, buckets.nbytes // _BYTES_A_TOKEN

    def after(self, tokens: int) -> np.ndarray:
        before, self._tokens_left = self._tokens_left, self._tokens_left - tokens
        if self._tokens_left < 0 <= before:
            self._buckets = _store.unmapped(self._buckets)
        return self._buckets


@dataclass(frozen=True, eq=False)
class Fitted:
    """Scoring reads `buckets` alone. The tree is made ready only for what must sum or sample."""

    layout: Layout
    buckets: np.ndarray
    tree: Mapping[str, np.ndarray]
    lengths: Lengths
    normalizer: Normalizer
    record: dict[str, Any]  # The history, the check's outcome, and ln Z as joint SA had it.

    @classmethod
    def of(cls, run: Run, normalizer: Normalizer, record: dict[str, Any]) -> "Fitted":
        field = run.field
        return cls(field.layout, field.buckets(), field.arrays(), run.lengths, normalizer, record)

    @cached_property
    def field(self) -> Field:
        try:
            return Field.restore(self.layout, self.tree)
        except (LookupError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"the model is damaged ({error}); copy or train it again"
            ) from None

    def normalized(self, normalizer: Normalizer) -> "Fitted":
        return replace(self, normalizer=normalizer)

    def potentials(self, corpus: Corpus) -> np.ndarray:
        """s(w | h) for each word and sentence end."""
        return self.layout.native.potentials(
            self._table.after(corpus.tokens), self.layout.stream(corpus)
        )

    @cached_property
    def _table(self) -> "_Table":
        return _Table(self.buckets)

    def length_scores(self, lengths: np.ndarray) -> np.ndarray:
        """ln π_l − ln Z_l"""
        if lengths.max(initial=0) > self.lengths.longest:
            self._warning  # noqa: B018 (Cached, so it is given once.)
        return self.lengths.log_shares(lengths) - self.normalizer.extended(lengths)

    @cached_property
    def _warning(self) -> None:
        logger.warning(
            f"the model was normalised for sentences of up to {self.lengths.longest} words; "
            "the scores of longer ones are approximate"
        )

    def describe(self) -> dict[str, Any]:
        check = self.record["check"]
        return {
            "classes": self.layout.classes - 1,
            "features": len(self.tree["weights"]),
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
            "buckets": self.buckets,
        }
        return meta, {**arrays, **self.layout.vector_arrays(), **self.tree}

    @classmethod
    def restore(cls, words: int, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Fitted":
        lengths = Lengths.restore(arrays["length_counts"], meta["mean_length"])
        log_z, errors, record = arrays["log_z"], arrays["standard_error"], meta["record"]
        by_zeta = log_z if record["sa_log_z"] is None else np.array(record["sa_log_z"], float)
        if not log_z.shape == errors.shape == by_zeta.shape == (lengths.longest + 1,):
            raise ValueError("its normalisers do not match its lengths")
        if record["check"]["outcome"] not in _OUTCOMES or "weights" not in arrays:
            raise ValueError("it lacks its weights or its check")
        return cls(
            Layout.restore(meta["templates"], words, arrays),
            arrays["buckets"],
            {name: arrays[name] for name in ARRAYS if name in arrays},
            lengths,
            Normalizer(meta["normalizer"], meta["particles"], log_z, errors),
            record,
        )
