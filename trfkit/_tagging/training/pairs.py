"""Choosing which (attribute, label) and (label, label) pairs have a weight."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._data.shards import add_by_key
from trfkit._io.features import seen_pairs
from trfkit._native.chain import padded
from trfkit._tagging.chain.model import (
    MAX_WEIGHTS,
    ChainWeights,
    is_common,
    make_keys,
    pair_targets,
)
from trfkit._tagging.inputs.labels import MISSING
from trfkit._tagging.settings import FEW_LABELS
from trfkit._tagging.training.corpus import Data
from trfkit._tagging.training.dataset import Dataset


class PairChoice(NamedTuple):
    states: str  # "seen", "common" or "all"
    transitions: str  # the same, or "none"
    min_count: float | None  # The least sum of values that a pair needs.


def choose_keys(
    data: Data, is_edge: np.ndarray, frequencies: np.ndarray, choice: PairChoice
) -> np.ndarray:
    """The rising keys of the weights to train."""
    labels, count = len(data.coder.labels), len(is_edge)
    keys, sums = _all_seen_keys(data, is_edge)
    every_label = np.arange(labels)
    if choice.transitions == "none":
        keys, sums = keys[keys >> 32 < count], sums[keys >> 32 < count]
    dropped = keys[:0] if choice.min_count is None else keys[sums < choice.min_count]
    if len(dropped):
        keys = np.delete(keys, np.searchsorted(keys, dropped))

    # As in CRFsuite, a pair that never occurs has the sum 0, so a positive cut-off rules it out.
    if choice.min_count is not None and choice.min_count > 0:
        return keys
    unseen = []
    if choice.states == "all":
        if (total := int(np.where(is_edge, labels**2, labels).sum())) > MAX_WEIGHTS:
            raise ParameterError(
                f'pairs="all" needs {total:,} weights, and the limit is {MAX_WEIGHTS:,}; '
                'use "common" or "seen"'
            )
        unseen.append(make_keys(np.flatnonzero(~is_edge)[:, None], every_label))
        unseen.append(make_keys(np.flatnonzero(is_edge)[:, None], _every_pair(labels)))
    if choice.states == "common":
        sizes = np.bincount(keys >> 32, minlength=count + 1)[:count]
        common = np.flatnonzero(is_common(sizes, frequencies, labels) & ~is_edge)
        unseen.append(make_keys(common[:, None], every_label))
    # Hidden labels hide transitions, which then need a weight although none was seen.
    wanted = choice.transitions == "common" or (
        choice.transitions == "seen" and not data.is_complete
    )
    if choice.transitions == "all" or (wanted and labels <= FEW_LABELS):
        unseen.append(make_keys(count, _every_pair(labels)))
    if unseen:
        keys = union(keys, *unseen)
    if unseen and len(dropped):
        keys = np.delete(keys, np.searchsorted(keys, dropped[np.isin(dropped, keys)]))
    return keys


def cancelled_keys(data: Data, is_edge: np.ndarray, min_count: float | None) -> np.ndarray:
    """The pairs that fall below `min_count` only because they have negative values."""
    if min_count is None or min_count <= 0 or not data.total(_has_negative_values, max):
        return np.zeros(0, np.int64)
    keys, sums = _all_seen_keys(data, is_edge)
    _, sizes = _all_seen_keys(data.viewed(_with_absolute_values), is_edge)
    return keys[(sums < min_count) & (sizes >= min_count)]


def union(*parts: np.ndarray) -> np.ndarray:
    keys = np.sort(np.concatenate([part.ravel() for part in parts]), kind="stable")
    return keys[np.diff(keys, prepend=-1) > 0]


def keys_of(weights: ChainWeights, attributes: int, labels: int) -> np.ndarray:
    """The keys of trained weights, once there are this many attributes and labels."""
    owners, targets = weights.owners(), weights.targets.copy()
    pairs = owners >= weights.first_edge
    targets[pairs] = pair_targets(*divmod(targets[pairs], padded(weights.labels)), labels)
    owners[owners == weights.attributes] = attributes
    return make_keys(owners, targets)


def _every_pair(labels: int) -> np.ndarray:
    return pair_targets(np.arange(labels)[:, None], np.arange(labels), labels).ravel()


def _has_negative_values(data: Dataset) -> bool:
    return data.rows.values is not None and bool(data.rows.values.min(initial=0) < 0)


def _with_absolute_values(data: Dataset) -> Dataset:
    return replace(data, rows=data.rows._replace(values=np.abs(data.rows.explicit_values())))


def _all_seen_keys(data: Data, is_edge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return data.total(lambda shard: _seen_keys(shard, is_edge), add_by_key)


def _seen_keys(data: Dataset, is_edge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys that occur, rising, and the sum of each one's values."""
    labels, weights = len(data.coder.labels), data.token_weights()
    gold, before = np.where(weights > 0, data.gold, MISSING), data.previous()
    joined = (before >= 0) & (gold >= 0)
    pairs = np.where(joined, pair_targets(before, gold, labels), -1)
    found = [
        seen_pairs(data.rows, len(is_edge), states, weights, (is_edge, edges))
        for states, edges in [(gold, pairs), *_candidates(gold, data)]
    ]
    cells = np.flatnonzero(np.bincount(pairs[joined]))
    found.append(
        (make_keys(len(is_edge), cells), np.bincount(pairs[joined], weights[joined])[cells])
    )
    keys, sums = map(np.concatenate, zip(*found, strict=True))
    if len(found) == 2:
        return keys, sums
    keys, places = np.unique(keys, return_inverse=True)
    return keys, np.bincount(places, sums)


def _candidates(gold: np.ndarray, data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The first, second, ... member of each token's candidate set, as targets."""
    sets, none = data.coder.candidates(), np.full(len(gold), -1)
    sets[0] = False
    while sets.any():
        members = np.where(sets.any(1), sets.argmax(1), -1)
        sets[np.arange(len(sets)), members] = False
        yield np.where(gold < 0, members[np.maximum(-1 - gold, 0)], -1), none
