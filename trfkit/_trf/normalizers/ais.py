"""Annealed importance sampling from independent words, afresh for each length."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback
from trfkit._data.cluster import Portable, spread
from trfkit._native.trf import Conditionals
from trfkit._trf.features.tables import WORDS
from trfkit._trf.features.tree import Tree
from trfkit._trf.field import Field
from trfkit._trf.normalizers import exact
from trfkit._trf.normalizers.normalizer import Normalizer, gathered, pooled
from trfkit._trf.run import Run
from trfkit._trf.sampling.conditionals import conditional_index

_WORDS_PER_CALL = 4096  # Between two calls, Ctrl-C is heard.


def normalize(
    run: Run, runs: int, steps: int, lengths: Sequence[int], callback: Callback | None = None
) -> Normalizer:
    jobs = [(size, seed) for size in lengths for seed in run.seeds.child("ais", size).take(runs)]
    estimates = spread(_Annealing(run.field, steps).log_weight, jobs, run.threads)
    log_weights = gathered(estimates, len(jobs), "normalising by AIS", callback)
    log_z, error = np.full((2, run.lengths.longest + 1), np.nan)
    log_z[lengths], error[lengths] = pooled(log_weights.reshape(-1, runs).T)
    log_z[0], error[0] = exact.shortest_log_z(run)[0], 0
    return Normalizer("ais", runs, log_z, error)


@dataclass(frozen=True, eq=False)
class _Annealing(Portable):
    field: Field
    steps: int

    @cached_property
    def _tables(self) -> tuple[Conditionals, np.ndarray, np.ndarray]:
        tree = self.field.tree
        return conditional_index(tree, self.field.weights != 0), *_unigrams(tree)

    def log_weight(self, job: tuple[int, int]) -> float:
        (length, seed), field, log_weight = job, self.field, 0.0
        sentence = np.pad(np.zeros(length, np.int32), 1, constant_values=field.layout.end)
        stride = _WORDS_PER_CALL // length
        for done in range(0, self.steps, stride):
            parallel.stop_if_abandoned()
            steps = done, min(done + stride, self.steps), self.steps
            gained, seed = field.native.anneal(*self._tables, sentence, *steps, seed)
            log_weight += gained
        # Annealing ends at the field without its sentence potentials. One more step adds them.
        return log_weight + field.sentence_terms(field.layout.sentences(sentence[None]))[0]


def _unigrams(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """ln u(c) and ln u(w | c), in proportion to the counts in training."""
    layout = tree.layout
    counts = np.ones(layout.end + 1)
    counts[tree.table(0).words] += tree.counts[tree.span(0, WORDS)]
    totals = np.add.reduceat(counts, layout.class_starts[:-1])
    classes, words = totals / totals[:-1].sum(), counts / totals[layout.class_of]
    return np.log(classes, dtype=np.float32), np.log(words, dtype=np.float32)
