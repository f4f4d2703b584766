"""Fields with fewer or more features than a trained one, that start from its weights."""

from collections.abc import Sequence

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._native import trf as native
from trfkit._trf.features.tables import CONTEXTS, GROUPS, WORDS, Table
from trfkit._trf.features.tree import Tree
from trfkit._trf.field import Field
from trfkit._trf.scoring.usefulness import dropping_losses, expected_counts


def _rebuilt(field: Field, tables: Sequence[Table]) -> Field:
    """A field of these tables. Features that `field` has too keep their weights."""
    old, tree = field.tree, Tree.from_tables(field.layout, tables)
    new = Field.blank(tree, [each.copy() for each in field.potentials], field.proposal is not None)
    for (old_span, old_keys), (span, keys) in zip(
        old.spans_and_keys(), tree.spans_and_keys(), strict=True
    ):
        index = native.Index(len(old_keys))
        index.add(old_keys)
        places = index.add(keys)
        known = np.flatnonzero(places < len(old_keys))
        targets, sources = span.start + known, old_span.start + places[known]
        new.weights[targets] = field.weights[sources]
        if new.proposal is not None and tree.first_group <= span.start < tree.first_word:
            assert field.proposal is not None
            new.proposal[targets - tree.first_group] = field.proposal[sources - old.first_group]
    return new


def pruned(field: Field, spare_bytes: int) -> Field:
    """The field without its least useful features, which took `spare_bytes` of its file."""
    losses = _losses(field)
    order = np.argsort(losses)
    freed = np.cumsum(_stored_bytes(field)[order], dtype=np.float64)
    least = losses[order[np.searchsorted(freed[:-1], spare_bytes)]]
    if np.isinf(least):
        raise ParameterError(
            "the model cannot be that small even with unigrams alone; ask for more"
        )
    kept = losses > least
    tables = [
        field.tree.table(number).select(
            kept[field.tree.span(number, GROUPS)], kept[field.tree.span(number, WORDS)]
        )
        for number in field.tree.table_numbers
    ]
    return _rebuilt(field, tables)


def extended(field: Field, tables: Sequence[Table]) -> Field:
    """The field with the features of some new text's tables too."""
    both = (field.tree.table(number).merged(table) for number, table in enumerate(tables))
    return _rebuilt(field, [table.filled(field.layout.classes) for table in both])


def _stored_bytes(field: Field) -> np.ndarray:
    """What each feature takes of a file that holds no scoring table."""
    tree, sizes = field.tree, np.full(len(field.tree), 6, np.float32)
    sizes[tree.first_group : tree.first_word] += 6 if field.proposal is None else 10
    sizes[tree.first_word :] += 4
    for number, shape in enumerate(field.layout.templates.shapes):
        sizes[tree.span(number, CONTEXTS)] += 4 + 4 * len(shape.kinds)
    return sizes


def _losses(field: Field) -> np.ndarray:
    """Roughly what a new text's log-likelihood would lose without each feature.

    An owner counts for as much as the best of its row, which cannot be reached without it.
    """
    weights = field.weights.copy()
    weights[: field.tree.first_group] = 0
    if field.proposal is not None:
        weights[field.tree.first_group : field.tree.first_word] = field.proposal
    losses = dropping_losses(weights, expected_counts(field.tree))
    for level in (GROUPS, WORDS):
        losses[field.tree.span(0, level)] = np.inf
    for first_owner, first_owned, starts in field.tree.ownership():
        owners = first_owner + np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        np.maximum.at(losses, owners, losses[first_owned:][: len(owners)].copy())
    return losses
