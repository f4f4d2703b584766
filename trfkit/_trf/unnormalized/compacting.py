"""From a full model to a compact one, with a normaliser and a check of its own."""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Field, Run, sentence_sums
from trfkit._trf.lengths import Lengths
from trfkit._trf.reshaping import token_count, without_shapes
from trfkit._trf.tilted import TiltedReference, map_draws
from trfkit._trf.unnormalized.check import check_and_repair
from trfkit._trf.unnormalized.compact_table import Packer, loss_of
from trfkit._trf.unnormalized.fitted import (
    MORE_LENGTHS,
    FittedField,
    buckets_of,
    rounded,
    with_arrays,
)
from trfkit._trf.unnormalized.normalizers import by_smc
from trfkit._trf.unnormalized.self_normalization import self_normalize

# Skips that reach further back than the presets' n-grams are left out. A far word changes ln z(h)
# only through the word that the near ones call for, which biases that add up cannot follow. On the
# Penn Treebank they gain 2%, and what is left uncancelled costs 10% or more.
_LONGEST_SKIP = 4


def compacted(
    full: FittedField | TiltedReference, run: Run, room: float | None, callback: Callback | None
) -> FittedField:
    """A compact model, which may have failed its check. `room` is the most bytes for its table."""
    if isinstance(full, FittedField):
        run = replace(run, field=run.field.copy())
    else:
        shapes = enumerate(full.layout.templates.shapes)
        skips = [n for n, s in shapes if s.reach > _LONGEST_SKIP and "-" in s.placements[-1]]
        narrow = replace(run.field, potentials=tuple(each.narrowed() for each in full.potentials))
        run = replace(run, field=without_shapes(narrow, skips))
        # Its own sentences stand for the text: they meet its contexts, and have its lengths.
        tokens = min(
            max(token_count(run.field.tree), settings.BATCH_TOKENS), settings.SAMPLE_TOKENS
        )
        count = math.ceil(tokens / (run.lengths.mean + 1))
        text = Corpus.concatenate(list(map_draws(run, full.reference, count, lambda drawn: drawn)))
        weights = np.exp(run.field.sentence_terms(text) - full.log_z)
        counts = np.rint(np.bincount(text.lengths, weights)).astype(np.int64)
        lengths = Lengths.count(counts, at_least=run.lengths.longest)
        self_normalize(run := replace(run, lengths=lengths), text, callback)
    made: dict[str, Any] = {}

    def as_compact(run: Run) -> Run:
        """Each table has chance matches of its own, so each is checked."""
        field, stored = run.field, rounded(run.field.potentials)
        report(callback, "compacting", 0, None)
        made.clear()
        plan = (packer := Packer(field)).plan(room)
        table = packer.build(plan, run.seeds.child("table").generator())
        potentials = with_arrays(field.potentials, stored)
        made.update(potentials=potentials, arrays=table | stored | field.tilt.saved())
        made.update(features=packer.feature_count(plan), loss=loss_of(plan))
        del packer
        parts = field.tree, field.weights, field.proposal, potentials, field.tilt
        made["field"] = CorrectedField(
            *parts, compact=table, buckets=buckets_of(field), tilted_words=run.lengths.longest
        )
        return replace(run, field=made["field"])

    normalizer, check = check_and_repair(run, None, callback, as_compact)
    if full.record["check"]["outcome"] == "failed":  # That check had the training text to search.
        check["outcome"] = "failed"
    if run.field.proposal is not None:  # Without a softmax, particles cannot be trusted so far.
        longer = Lengths.count(run.lengths.counts, at_least=run.lengths.longest + MORE_LENGTHS)
        further = replace(run.child("long lines"), field=made["field"], lengths=longer)
        log_z = by_smc(further, settings.PARTICLES // settings.FEWER_PARTICLES).log_z
        made["arrays"]["more_log_z"] = log_z[-MORE_LENGTHS:]
    record = {"history": full.record["history"], "check": check, "sa_log_z": None}
    record |= {"features": made["features"], "perplexity_cost": math.expm1(made["loss"])}
    parts = made["potentials"], made["arrays"], run.lengths, normalizer, record
    return FittedField(full.layout, *parts)


def empty_table(full: FittedField | TiltedReference) -> FittedField:
    """A compact model less its table, to measure what the rest takes."""
    arrays = rounded(full.potentials) | full.field.tilt.saved()
    arrays["more_log_z"] = np.zeros(MORE_LENGTHS)
    parts = full.potentials, arrays, full.lengths, full.normalizer, full.record
    return FittedField(full.layout, *parts)


@dataclass(frozen=True, eq=False)
class CorrectedField(Field):
    """A field as its compact table scores it, for the normaliser and the check for hidden mass.

    The table cannot be summed over or drawn from. So particles are still drawn from the tree, and
    the difference between the two is one more term on a whole sentence.
    """

    compact: Mapping[str, np.ndarray] = field(default_factory=dict)
    buckets: np.ndarray | None = None  # The tree's weights, where they are quicker to find.
    tilted_words: int = settings.MAX_LONGEST  # The sentence potentials read no further.

    @property
    def has_sentence_potentials(self) -> bool:
        return True

    def sentence_terms(self, corpus: Corpus) -> np.ndarray:
        tilts = super().sentence_terms(corpus.first_words(self.tilted_words))
        return tilts + self._corrections(corpus)

    @cached_property
    def _tables(self) -> list[native.TableKernels]:
        both = self.compact, {"buckets": self.buckets}
        return [native.TableKernels(self.layout.native, [], arrays) for arrays in both]

    @cached_property
    def _last_particles(self) -> threading.local:
        return threading.local()

    def _differences(self, corpus: Corpus) -> np.ndarray:
        stream, (compact, full) = self.layout.stream(corpus), self._tables
        return compact.score(stream).astype(np.float64) - full.score(stream)

    def _corrections(self, corpus: Corpus) -> np.ndarray:
        """Each sentence's difference. Particles ask after every word, so the last sums are kept."""
        if not len(corpus) or np.ptp(corpus.lengths):
            return sentence_sums(self._differences(corpus), corpus) if len(corpus) else np.zeros(0)
        rows, window = corpus.words.reshape(len(corpus), -1), self.layout.templates.reach + 1
        before = self._sums_before(rows) if rows.shape[1] > window else None
        tails = corpus if before is None else Corpus.from_rows(rows[:, -window:].copy())
        differences = self._differences(tails).reshape(len(rows), -1)
        sums = differences[:, :-1].sum(axis=1) if before is None else before + differences[:, -2]
        self._last_particles.sums = dict(zip(_as_bytes(rows), sums.tolist(), strict=True))
        return sums + differences[:, -1]

    def _sums_before(self, rows: np.ndarray) -> np.ndarray | None:
        """The kept sum for each row less its last word, if all those are known."""
        try:
            return np.array(
                list(map(self._last_particles.sums.__getitem__, _as_bytes(rows[:, :-1])))
            )
        except (AttributeError, KeyError):
            return None


def _as_bytes(rows: np.ndarray) -> list[bytes]:
    if not rows.size:
        return [b""] * len(rows)
    return np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist()
