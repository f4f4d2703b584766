"""Backing off by whole n-grams, for the ARPA files that leave some of that to their reader."""

import numpy as np

from trfkit._ngram.tables import BackoffTables


def with_contexts(tables: BackoffTables, contexts: np.ndarray) -> BackoffTables:
    """The same distribution, in tables that list each row of `tables.order` words.

    A table names a context by its slot, so every context needs one. Those that are added have the
    probability that backing off gave them, and a back-off weight of 1.
    """
    completed = BackoffTables()
    for order, entries in enumerate(tables.native.entries, 1):
        slots = np.flatnonzero(entries[:, 1] >= 0)
        lacking = np.unique(contexts[slots_of(tables, contexts[:, :order]) < 0, :order], axis=0)
        added = np.zeros((len(lacking), 2), np.float32)
        added[:, 0] = log_probabilities(tables, lacking)
        ngrams = np.vstack([tables.ngrams(order, slots), lacking])
        weights = np.vstack([entries[slots, 2:].view(np.float32), added])
        completed.add(slots_of(completed, ngrams[:, :-1]), ngrams[:, -1].copy(), weights)
    return completed


def interpolated(tables: BackoffTables, ngrams: np.ndarray, own: np.ndarray) -> np.ndarray:
    """ln(f(w | h) + γ(h) p(w | h less its first word)), where `own` is ln f for the next order."""
    lower = _backoffs(tables, ngrams[:, :-1]) + log_probabilities(tables, ngrams[:, 1:])
    return np.logaddexp(own, lower).clip(max=0)


def log_probabilities(tables: BackoffTables, ngrams: np.ndarray) -> np.ndarray:
    """Of each row's last word after its others."""
    slots = slots_of(tables, ngrams)
    found = tables.native.entries[ngrams.shape[1] - 1][slots, 2].view(np.float32)
    if (lacking := slots < 0).any():
        rest = ngrams[lacking]
        found[lacking] = _backoffs(tables, rest[:, :-1]) + log_probabilities(tables, rest[:, 1:])
    return found


def _backoffs(tables: BackoffTables, contexts: np.ndarray) -> np.ndarray:
    slots = slots_of(tables, contexts)
    listed = tables.native.entries[contexts.shape[1] - 1][slots, 3].view(np.float32)
    return np.where(slots < 0, np.float32(0), listed)


def slots_of(tables: BackoffTables, ngrams: np.ndarray) -> np.ndarray:
    """Each row's slot, or -1. The empty context has slot 0."""
    if not ngrams.size:
        return np.zeros(len(ngrams), np.int32)
    return tables.native.locate(np.ascontiguousarray(ngrams), ngrams.shape[1])
