"""Laying out a log-linear chain's weights: for some data, for more data, and once trained."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._tagging.chain.model import Chain, arrange, make_keys
from trfkit._tagging.chain.trellis import allowed_graph, log_graph
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.training.corpus import Data, ShardedDataset
from trfkit._tagging.training.pairs import PairChoice, cancelled_keys, choose_keys, keys_of, union

_log = logging.getLogger("trfkit")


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
    data: Data,
    allowed_transitions: Any,
    choice: PairChoice,
    earlier: Chain | None,
    *,
    local: bool,
) -> tuple[Chain, Data, Move]:
    """A chain with the earlier weights and zeros for the data's new pairs, and the data for it."""
    if not data.coder.labels:
        raise InputError(f"{data.name} has no labels; give y, a list of labels for each sequence")
    if local and not data.is_complete:
        raise ParameterError("a MEMM cannot train with missing labels; use a CRF")
    data.check_graph(graph := allowed_graph(allowed_transitions, data.coder.labels))
    is_edge, labels = features.is_edge(), list(data.coder.labels)
    frequencies = data.frequencies(len(is_edge))
    keys = choose_keys(data, is_edge, frequencies, choice)
    if len(lost := cancelled_keys(data, is_edge, choice.min_count)):
        _log.warning(
            f"min_count adds up values, so it drops {len(lost):,} frequent features whose values "
            f"are negative, such as {features.name(int(lost[0] >> 32))!r:.40}; to keep them, "
            "leave --min-count out (min_count= or min_freq= in Python)"
        )
    old_keys = (
        np.zeros(0, np.int64)
        if earlier is None
        else keys_of(earlier.weights, len(is_edge), len(labels))
    )
    if earlier is not None:
        keys = union(keys, old_keys)
    weights, order, places = arrange(keys, is_edge, frequencies, log_graph(graph))
    move = Move(old_keys, len(keys))
    if earlier is not None:
        move = Move(np.argsort(places)[np.searchsorted(keys, old_keys)], len(keys))
        weights = weights.with_values(move(earlier.weights.values))
    chain = Chain(features.select(order), weights, labels, local)
    if isinstance(data, ShardedDataset):
        return chain, data.renumbered(order, len(is_edge), len(keys)), move
    return chain, data.renumbered(order, len(is_edge)), move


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
