"""Laying out a log-linear chain: for some data, for more data, or from weights made elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trfkit._native.core import Lexicon
from trfkit._tagging.chain import Chain
from trfkit._tagging.data import Data
from trfkit._tagging.features import Features, NamedFeatures
from trfkit._tagging.graph import log_graph
from trfkit._tagging.labels import Label, LabelCoder
from trfkit._tagging.pairs import Choice, choose_keys, keys_of, union
from trfkit._tagging.weights import Weights, arrange, make_keys, pair_targets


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
    features: Features, data: Data, graph: np.ndarray, choice: Choice, earlier: Weights | None
) -> tuple[Chain, Data, Move]:
    """A chain with the earlier weights and zeros for the data's new pairs, and the data for it."""
    is_edge, labels = features.is_edge(), list(data.coder.labels)
    frequencies = data.frequencies(len(is_edge))
    keys = choose_keys(data, is_edge, frequencies, choice)
    old_keys = keys[:0] if earlier is None else keys_of(earlier, len(is_edge), len(labels))
    if earlier is not None:
        keys = union(keys, old_keys)
    weights, order, places = arrange(keys, is_edge, frequencies, log_graph(graph))
    move = Move(old_keys, len(keys))
    if earlier is not None:
        move = Move(np.argsort(places)[np.searchsorted(keys, old_keys)], len(keys))
        weights = weights.with_values(move(earlier.values))
    return (
        Chain(features.select(order), weights, labels),
        data.renumbered(order, len(is_edge)),
        move,
    )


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
        keys, numbers >= weights.first_edge, frequencies, weights.graph
    )
    smaller = smaller.with_values(weights.values[active][places])
    return replace(chain, features=chain.features.select(order), weights=smaller)


def from_weights(
    labels: Sequence[Label],
    attributes: Lexicon,
    states: tuple[np.ndarray, np.ndarray, np.ndarray],
    transitions: np.ndarray,
) -> Chain:
    """`states` are attribute numbers, label numbers and weights; `transitions` is [from, to]."""
    coder, count = LabelCoder(), len(attributes)
    for label in labels:
        coder.code(label, "a label")
    owners, targets, values = (np.asarray(part) for part in states)
    if not (
        0 < len(coder.labels) == len(labels)
        and transitions.shape == (len(labels), len(labels))
        and ((owners >= 0) & (owners < count) & (targets >= 0) & (targets < len(labels))).all()
    ):
        raise ValueError("a weight is for no attribute or no label")
    before, after = np.nonzero(transitions)
    keys = make_keys(owners.astype(np.int64), targets.astype(np.int64))
    keys = np.concatenate([keys, make_keys(count, pair_targets(before, after, len(labels)))])
    keys, repeats = np.unique(keys, return_inverse=True)
    sums = np.bincount(repeats, np.concatenate([values, transitions[before, after]]), len(keys))
    if not (np.abs(sums) < np.finfo(np.float32).max).all():
        raise ValueError("a weight is not finite")
    graph = np.zeros((len(labels) + 2, len(labels)), np.float32)
    weights, order, places = arrange(keys, np.zeros(count, bool), np.zeros(count, int), graph)
    features = NamedFeatures(attributes).select(order)
    return Chain(features, weights.with_values(sums[places]), coder.labels)
