"""Laying out a log-linear chain: which (attribute, label) and (label, label) pairs get a weight."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._data.shards import Shard, add_by_key
from trfkit._io.features import seen_pairs
from trfkit._metrics.spans import membership, shared_parts
from trfkit._native.chain import MAX_PARTS, padded
from trfkit._tagging.chain.model import (
    MAX_WEIGHTS,
    Chain,
    ChainWeights,
    States,
    arrange,
    is_common,
    make_keys,
    pair_targets,
)
from trfkit._tagging.chain.trellis import allowed_graph, log_graph
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.labels import MISSING, LabelCoder
from trfkit._tagging.training.dataset import Dataset, previous_labels, token_weights
from trfkit._tagging.training.recipe import PairChoice

FEW_LABELS = 100  # With more, most transitions never occur, and weighing them all is slow.
UNSEEN_PART_WEIGHTS = 4_000_000  # The commonest attributes get one for every part, up to this.
SPANS_TO_SPLIT = 1000  # With fewer, each label has too few examples to share among two states.


@dataclass(frozen=True)
class Move:
    """Takes an array with a value for each of an earlier layout's weights into a later one."""

    places: np.ndarray
    size: int

    def __call__(self, values: np.ndarray, filler: float = 0.0) -> np.ndarray:
        result = np.full(self.size, filler, values.dtype)
        result[self.places] = values
        return result


def lay_out(
    features: FeatureSet,
    data: Dataset,
    allowed_transitions: Any,
    choice: PairChoice,
    earlier: Chain | None = None,
    *,
    local: bool = False,
) -> tuple[Chain, Dataset, Move]:
    """A chain with the earlier weights and zeros for the data's new pairs, and the data for it."""
    if not data.coder.labels:
        raise InputError(f"{data.name} has no labels; give y, a list of labels for each sequence")
    if local and not data.is_complete:
        raise ParameterError("a MEMM cannot train with missing labels; use a CRF")
    data.check_graph(graph := allowed_graph(allowed_transitions, data.coder.labels))
    is_edge, labels = features.is_edge(), list(data.coder.labels)
    frequencies = data.frequencies(len(is_edge))
    is_kept = earlier is not None and (earlier.splits_spans or earlier.labels == labels)
    scheme = earlier.scheme if earlier and is_kept else data.span_scheme().name or None
    is_split = earlier.splits_spans if earlier else choice.may_split and _gains_by_splitting(data)
    states = States(labels, scheme, is_split)
    new_parts = shared_parts(labels) if choice.states == "parts" else ()
    parts = list(dict.fromkeys([*(earlier.parts if earlier else ()), *new_parts]))[:MAX_PARTS]
    members = membership(labels, parts)[states.labels]
    keys = choose_keys(in_states(states, data), is_edge, frequencies, choice, members)
    if earlier is not None:
        keys = _union(keys, old_keys := _keys_of(earlier.weights, len(is_edge), members))
    weights, order, places = arrange(
        keys, is_edge, frequencies, log_graph(states.graph(graph)), members
    )
    move = Move(places[:0], len(keys))
    if earlier is not None:
        move = Move(np.argsort(places)[np.searchsorted(keys, old_keys)], len(keys))
        weights = weights.with_values(move(earlier.weights.values))
    features = features.select(order)
    chain = Chain(
        features, weights, labels, local, scheme=scheme, parts=parts, splits_spans=is_split
    )
    return chain, data.renumbered(order, len(is_edge), len(keys)), move


def in_states(states: States, data: Dataset) -> Dataset:
    """The data with states for its labels. Before a label that is not known, the state is not."""
    if not states.is_split:
        return data
    coder, codes = LabelCoder(range(len(states.labels))), np.arange(len(data.coder.labels))
    # Each code's states as a set. The negative codes, of sets of labels, count from the end.
    sets = data.coder.allowed(np.append(codes, np.arange(-len(data.coder.candidates()), MISSING)))
    loose = [coder.code({*np.flatnonzero(row[states.labels]).tolist()}, "a label") for row in sets]
    table = np.array([*loose, MISSING], np.int32)

    def recoded(shard: Shard) -> Shard:
        exact = states.of_labels(np.maximum(shard.gold, 0), shard.starts)
        is_known = (shard.gold >= 0) & (np.append(shard.gold[1:], 0) >= 0)
        return shard._replace(gold=np.where(is_known, exact, table[shard.gold]))

    return Dataset(data.shards.viewed(recoded), coder, data.name)


def choose_keys(
    data: Dataset,
    is_edge: np.ndarray,
    frequencies: np.ndarray,
    choice: PairChoice,
    members: np.ndarray,
) -> np.ndarray:
    """The rising keys of the weights to train. `members` says which parts each label has."""
    labels, columns, count = len(members), sum(members.shape), len(is_edge)
    # A cut-off is for rare pairs, so a frequent one must not fall below it by negative values.
    is_cut = choice.min_count is not None and choice.min_count > 0
    shards = (
        data.shards.viewed(_with_absolute_values)
        if is_cut and not choice.is_signed
        else data.shards
    )
    keys, sums = shards.total(
        partial(_seen_keys, is_edge, data.coder.candidates(), members), add_by_key
    )
    if choice.transitions == "none":
        keys, sums = keys[keys >> 32 < count], sums[keys >> 32 < count]
    dropped = keys[:0] if choice.min_count is None else keys[sums < choice.min_count]
    if len(dropped):
        keys = np.delete(keys, np.searchsorted(keys, dropped))
    if is_cut:  # As in CRFsuite, a pair that never occurs has the sum 0.
        return keys

    unseen, every_label = [], np.arange(columns)
    if choice.states == "all":
        if (total := int(np.where(is_edge, labels**2, labels).sum())) > MAX_WEIGHTS:
            raise ParameterError(
                f"all pairs come to {total:,} weights, and the limit is {MAX_WEIGHTS:,}; "
                "give `pairs='common'`"
            )
        unseen.append(make_keys(np.flatnonzero(~is_edge)[:, None], every_label))
        unseen.append(make_keys(np.flatnonzero(is_edge)[:, None], _every_pair(labels, columns)))
    if choice.states == "parts" and columns > labels:
        repeated = np.flatnonzero((frequencies > 1) & ~is_edge)
        repeated = repeated[np.argsort(-frequencies[repeated], kind="stable")]
        common = np.sort(repeated[: UNSEEN_PART_WEIGHTS // (columns - labels)])
        unseen.append(make_keys(common[:, None], every_label[labels:]))
    elif choice.states in ("common", "parts"):
        sizes = np.bincount(keys >> 32, minlength=count + 1)[:count]
        common = np.flatnonzero(is_common(sizes, frequencies, labels) & ~is_edge)
        unseen.append(make_keys(common[:, None], every_label))
    # Hidden labels hide transitions, which then need a weight although none was seen.
    wanted = choice.transitions == "common" or (
        choice.transitions == "seen" and not data.is_complete
    )
    if choice.transitions == "all" or (wanted and labels <= FEW_LABELS):
        unseen.append(make_keys(count, _every_pair(labels, columns)))
    if unseen:
        keys = _union(keys, *unseen)
    if unseen and len(dropped):
        keys = np.delete(keys, np.searchsorted(keys, dropped[np.isin(dropped, keys)]))
    return keys


def without_zeros(chain: Chain) -> Chain:
    """The same model, less its weights of zero and the attributes that have no other."""
    weights = chain.weights
    if 2 * np.count_nonzero(weights.values) > len(weights.values):
        return chain
    active = weights.values != 0
    keys = make_keys(weights.owners(), weights.targets)[active]
    numbers = np.arange(weights.attributes)
    # Dense rows are in order of frequency, which is all that is still known of it.
    frequencies = np.where(numbers < weights.dense, 2 * weights.attributes + 8 - numbers, 0)
    smaller, order, places = arrange(
        keys, numbers >= weights.first_edge, frequencies, weights.graph, weights.members
    )
    smaller = smaller.with_values(weights.values[active][places])
    return replace(chain, features=chain.features.select(order), weights=smaller)


def _gains_by_splitting(data: Dataset) -> bool:
    scheme, labels = data.span_scheme(), len(data.coder.labels)
    if not scheme.describes_spans or scheme.marks_ends or not data.is_complete:
        return False
    return labels <= FEW_LABELS and data.span_count(scheme) >= SPANS_TO_SPLIT


def _union(*parts: np.ndarray) -> np.ndarray:
    keys = np.sort(np.concatenate([part.ravel() for part in parts]), kind="stable")
    return keys[np.diff(keys, prepend=-1) > 0]


def _keys_of(weights: ChainWeights, attributes: int, members: np.ndarray) -> np.ndarray:
    """The keys of trained weights, once there are this many attributes, labels and parts."""
    owners, targets = weights.owners(), weights.targets.copy()
    pairs = owners >= weights.first_edge
    targets[pairs] = pair_targets(
        *divmod(targets[pairs], padded(weights.columns)), sum(members.shape)
    )
    targets[~pairs & (targets >= weights.labels)] += len(members) - weights.labels
    owners[owners == weights.attributes] = attributes
    return make_keys(owners, targets)


def _every_pair(labels: int, columns: int) -> np.ndarray:
    return pair_targets(np.arange(labels)[:, None], np.arange(labels), columns).ravel()


def _with_absolute_values(shard: Shard) -> Shard:
    return shard if shard.values is None else shard._replace(values=np.abs(shard.values))


def _seen_keys(
    is_edge: np.ndarray, sets: np.ndarray, members: np.ndarray, shard: Shard
) -> tuple[np.ndarray, np.ndarray]:
    """The keys that occur, rising, and the sum of each one's values. `sets` are the candidates."""
    weights, count = token_weights(shard), len(is_edge)
    gold, before = np.where(weights > 0, shard.gold, MISSING), previous_labels(shard)
    joined = (before >= 0) & (gold >= 0)
    pairs = np.where(joined, pair_targets(before, gold, sum(members.shape)), -1)
    states = seen_pairs(shard.rows, count, gold, weights, (is_edge, pairs))
    in_sets = _each_member(sets[1:], np.where(gold < MISSING, MISSING - 1 - gold, -1))
    for targets in itertools.chain(in_sets, _each_member(members, gold, len(members))):
        more = seen_pairs(shard.rows, count, targets, weights, (is_edge, np.full(len(gold), -1)))
        states = add_by_key(states, more)
    cells = np.flatnonzero(np.bincount(pairs[joined]))
    sums = np.bincount(pairs[joined], weights[joined])[cells]
    return np.append(states[0], make_keys(count, cells)), np.append(states[1], sums)


def _each_member(sets: np.ndarray, chosen: np.ndarray, first: int = 0) -> Iterator[np.ndarray]:
    """The first, second, ... member of each token's chosen set, numbered from `first`; or -1."""
    ranks = sets.cumsum(1) * sets
    for rank in range(1, ranks.max(initial=0) + 1):
        members = np.where((ranks == rank).any(1), first + (ranks == rank).argmax(1), -1)
        yield np.where(chosen >= 0, members[np.maximum(chosen, 0)], -1)
