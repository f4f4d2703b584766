"""Fields with fewer or more features than a trained one, that start from its weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trfkit._errors import ParameterError
from trfkit._lm.trf.field import GROUPS, WORDS, Field, context_keys
from trfkit._lm.trf.layout import Vectors
from trfkit._lm.trf.tables import Table, pair, run_starts, symbol
from trfkit._native import trf as native


def rebuilt(field: Field, tables: Sequence[Table]) -> Field:
    """A field of these tables. Features that `field` has too keep their weights."""
    layout = field.layout
    if layout.vectors is not None:
        layout = replace(layout, vectors=Vectors(*map(np.array, layout.vectors)))
    new = Field.from_tables(layout, tables, field.proposal is not None)
    for (old_span, old_keys), (span, keys) in zip(
        field.spans_and_keys(), new.spans_and_keys(), strict=True
    ):
        index = native.Index(len(old_keys))
        index.add(old_keys)
        places = index.add(keys)
        known = np.flatnonzero(places < len(old_keys))
        targets, sources = span.start + known, old_span.start + places[known]
        new.weights[targets] = field.weights[sources]
        if new.proposal is not None and new.first_group <= span.start < new.first_word:
            assert field.proposal is not None
            new.proposal[targets - new.first_group] = field.proposal[sources - field.first_group]
    return new


def pruned(field: Field, spare_bytes: int) -> Field:
    """The field without its least useful features, which took `spare_bytes` of its file."""
    losses = _losses(field)
    order = np.argsort(losses)
    freed = np.cumsum(field.stored_bytes()[order], dtype=np.float64)
    least = losses[order[np.searchsorted(freed[:-1], spare_bytes)]]
    if np.isinf(least):
        raise ParameterError(
            "the model cannot be that small even with unigrams alone; ask for more"
        )
    kept = losses > least
    tables = [
        field.table(number).select(
            kept[field.span(number, GROUPS)], kept[field.span(number, WORDS)]
        )
        for number in field.table_numbers
    ]
    return rebuilt(field, tables)


def merged(number: int, old: Table, new: Table) -> Table:
    """The features of both, with their counts added."""
    index = native.Index(len(old.contexts))
    index.add(context_keys(number, old.contexts))
    rows = index.add(context_keys(number, new.contexts))
    contexts = np.concatenate([old.contexts, new.contexts[rows >= len(old.contexts)]])
    counts = [np.pad(old.counts[0], (0, len(contexts) - len(old.contexts)))]
    counts[0][rows] += new.counts[0]
    levels = []
    for level, first, second in ((GROUPS, old.groups, new.groups), (WORDS, old.words, new.words)):
        pairs = np.concatenate([first, pair(rows[second >> 32], symbol(second))])
        order = np.argsort(pairs)
        starts = run_starts(pairs[order])
        levels.append(pairs[order][starts])
        both = np.concatenate([old.counts[level], new.counts[level]])
        counts.append(np.add.reduceat(both[order], starts))
    return Table(contexts, levels[0], levels[1], tuple(counts))


def extended(field: Field, tables: Sequence[Table]) -> Field:
    """The field with the features of some new text's tables too."""
    both = (merged(number, field.table(number), table) for number, table in enumerate(tables))
    return rebuilt(field, [table.filled(field.layout.classes) for table in both])


def _losses(field: Field) -> np.ndarray:
    """Roughly what the training text's log-likelihood would lose without each feature.

    An owner counts for as much as the best of its row, which cannot be reached without it.
    """
    weights = field.weights.copy()
    weights[: field.first_group] = 0
    if field.proposal is not None:
        weights[field.first_group : field.first_word] = field.proposal
    losses = np.maximum(field.counts, 0.5) * weights**2
    for level in (GROUPS, WORDS):
        losses[field.span(0, level)] = np.inf
    for first_owner, first_owned, starts in field.ownership():
        owners = first_owner + np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        np.maximum.at(losses, owners, losses[first_owned:][: len(owners)].copy())
    return losses
