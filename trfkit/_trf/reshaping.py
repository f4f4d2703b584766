"""Pruning and extending a trained field, and what each of its features is worth on new text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Field
from trfkit._trf.tree import CONTEXTS, GROUPS, LEVELS, WORDS, FeatureTable, FeatureTree, symbol


def _rebuilt(field: Field, tables: Sequence[FeatureTable]) -> Field:
    """A field of these tables. Features that `field` has too keep their weights."""
    old, tree = field.tree, FeatureTree.from_tables(field.layout, tables)
    new = Field.blank(tree, [each.copy() for each in field.potentials], field.proposal is not None)
    new = replace(new, tilt=field.tilt)
    for (old_span, old_keys), (span, keys) in zip(
        old.spans_and_keys(), tree.spans_and_keys(), strict=True
    ):
        index = native.KeyIndex(len(old_keys))
        index.add(old_keys)
        places = index.add(keys)
        known = np.flatnonzero(places < len(old_keys))
        targets, sources = span.start + known, old_span.start + places[known]
        new.weights[targets] = field.weights[sources]
        if new.proposal is not None and tree.first_group <= span.start < tree.first_word:
            assert field.proposal is not None
            new.proposal[targets - tree.first_group] = field.proposal[sources - old.first_group]
    return new


def pruned(field: Field, spare_bytes: int, saves_proposal: bool) -> Field:
    """The field without its least useful features, which took `spare_bytes` of its file."""
    losses = _losses(field)
    order = np.argsort(losses)
    freed = np.cumsum(_stored_bytes(field, saves_proposal)[order], dtype=np.float64)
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


def extended(field: Field, tables: Sequence[FeatureTable]) -> Field:
    """The field with the features of some new text's tables too."""
    both = (field.tree.table(number).merged(table) for number, table in enumerate(tables))
    return _rebuilt(field, [table.filled(field.layout.classes) for table in both])


def without_shapes(softmax: Field, numbers: Sequence[int]) -> Field:
    """A copy of a softmax without these shapes. Each unigram takes on their average weight."""
    if not numbers:
        return softmax.copy()
    tree, weights = softmax.tree, softmax.weights.copy()
    totals = weights * expected_counts(tree) * (tree.counts > 0)
    tables = list(map(tree.table, tree.table_numbers))
    for number in numbers:
        table, unigrams = tables[number], tables[0]
        levels = (GROUPS, table.groups, unigrams.groups), (WORDS, table.words, unigrams.words)
        for level, pairs, singles in levels:
            sums = np.bincount(symbol(pairs), totals[tree.span(number, level)], tree.layout.end + 1)
            span = tree.span(0, level)
            weights[span] += sums[singles] / np.maximum(tree.counts[span], 1)
        tables[number] = table.select(*(np.zeros(len(pairs), bool) for _, pairs, _ in levels))
    groups = weights[tree.first_group : tree.first_word]
    return _rebuilt(replace(softmax, weights=weights, proposal=groups), tables)


def _stored_bytes(field: Field, saves_proposal: bool) -> np.ndarray:
    """What each feature takes of a file that holds no scoring table."""
    tree, sizes = field.tree, np.full(len(field.tree), 8, np.float32)
    sizes[tree.first_group : tree.first_word] += 10 if saves_proposal else 6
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


def expected_counts(tree: FeatureTree) -> np.ndarray:
    """How often each feature would occur in a new text as long as the training text.

    By Good and Turing's estimate, a bigram seen once is worth several times a 4-gram seen once.
    """
    expected = tree.counts.astype(np.float32)
    for number in tree.table_numbers:
        for level in LEVELS:
            counts = expected[tree.span(number, level)]
            once, twice = (np.count_nonzero(counts == count) for count in (1, 2))
            # Where pruning or a cut-off has taken the rarest, they cannot tell the discount.
            single = 2 * twice / once if once > 3 * twice > 0 else settings.USUAL_SINGLE_COUNT
            np.maximum(counts - (1 - single), settings.UNSEEN_SHARE * single, out=counts)
    return expected


def token_count(tree: FeatureTree) -> float:
    """The number of tokens in the training text. Earlier releases' capped counts give too few."""
    return max(float(tree.counts[tree.span(0, level)].sum()) for level in LEVELS)


def divergences(errors: np.ndarray) -> np.ndarray:
    """What each expected occurrence of a feature loses in ln p if its weight gains this error."""
    errors = np.minimum(errors, 30)
    return np.expm1(errors) - errors


def dropping_losses(weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What new text loses in ln p without each feature, given its expected count.

    Penalties leave weights too small, so that real text has a feature more often than the model's
    own. Hence the linear term.
    """
    return counts * (divergences(-weights) + settings.UNDERFIT_SHARE * np.maximum(weights, 0))
