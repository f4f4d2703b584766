"""A linear model's weights, laid out as src_c/chain/linear.h describes.

While a layout is being chosen, a weight is known by its key, attribute·2³² + target. The attribute
after the last is the plain transitions.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._estimator import State
from trfkit._native.chain import Layout, Scorer, padded
from trfkit._tagging.chain.graph import FIRST
from trfkit._tagging.chain.trellis import pad

MAX_WEIGHTS = 2**31 - 1

_ARRAYS = {"offsets": "int32", "targets": "int32", "values": "float32"}
_ARRAYS |= {"bias": "float32", "graph": "float32"}


@dataclass(frozen=True)
class ChainWeights:
    offsets: np.ndarray  # [attributes + 2]
    targets: np.ndarray  # [weights]: a label, or from·stride + to
    values: np.ndarray  # [weights]
    bias: np.ndarray  # [labels]
    graph: np.ndarray  # [labels + 2, labels]: fixed scores, in the rows that graph.py describes
    dense: int
    first_edge: int

    @property
    def labels(self) -> int:
        return len(self.bias)

    @property
    def attributes(self) -> int:
        return len(self.offsets) - 2

    @property
    def has_edges(self) -> bool:
        return self.first_edge < self.attributes

    def layout(self, *, dense_rows: bool = True) -> Layout:
        dense = self.dense if dense_rows else 0
        return Layout(self.labels, dense, self.first_edge, self.offsets, self.targets)

    def with_values(self, values: np.ndarray) -> "ChainWeights":
        return replace(self, values=values.astype(np.float32))

    def owners(self) -> np.ndarray:
        """Each weight's attribute."""
        return np.repeat(np.arange(self.attributes + 1), np.diff(self.offsets))

    def row(self, attribute: int) -> np.ndarray:
        """An attribute's weights as [labels], or [labels, labels] if they are for pairs."""
        places = slice(self.offsets[attribute], self.offsets[attribute + 1])
        shape = (self.labels,) * (attribute >= self.first_edge) + (padded(self.labels),)
        row = np.zeros(shape, np.float32)
        row.flat[self.targets[places]] = self.values[places]
        return row[..., : self.labels]

    def transitions(self) -> np.ndarray:
        return self.row(self.attributes) + self.graph[:FIRST]

    def scorer(self, *, local: bool) -> Scorer:
        tables = pad(self.bias, -np.inf), pad(self.transitions()), pad(self.graph[FIRST:])
        return Scorer(self.layout(), self.values, *tables, local)

    def state(self) -> State:
        meta = {"dense": self.dense, "first_edge": self.first_edge}
        return meta, {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def restore(
        cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], labels: int
    ) -> "ChainWeights":
        if any(arrays[name].dtype != dtype for name, dtype in _ARRAYS.items()):
            raise ValueError("an array has the wrong type")
        offsets, targets, values, bias, graph = (arrays[name] for name in _ARRAYS)
        first_edge = checks.integer("first_edge", meta["first_edge"], 0, len(offsets) - 2)
        dense = checks.integer("dense", meta["dense"], 0, first_edge)
        if not (
            offsets.ndim == 1
            and offsets[0] == 0
            and (offsets[1:] >= offsets[:-1]).all()
            and targets.shape == values.shape == (offsets[-1],)
            and (bias.shape, graph.shape) == ((labels,), (labels + 2, labels))
        ):
            raise ValueError("the weights' arrays do not fit together")
        states, pairs = np.split(targets.view(np.uint32), [offsets[first_edge]])
        if max(part.max(initial=0) for part in (states, *divmod(pairs, padded(labels)))) >= labels:
            raise ValueError("a weight is for no label")
        if not (np.isfinite(values).all() and np.isfinite(bias).all() and (graph < np.inf).all()):
            raise ValueError("a weight is not finite")
        return cls(offsets, targets, values, bias, graph, dense, first_edge)


def make_keys(attributes: Any, targets: Any) -> np.ndarray:
    return np.left_shift(attributes, 32, dtype=np.int64) | targets


def pair_targets(before: Any, after: Any, labels: int) -> np.ndarray:
    return before * padded(labels) + after


def is_common(sizes: np.ndarray, frequencies: np.ndarray, labels: int) -> np.ndarray:
    """Which attributes are faster as whole vectors, given how many weights and uses each has."""
    stride = padded(labels)
    is_wide = 8 * (sizes + 3) >= stride
    return (4 * sizes >= stride) | (is_wide & (frequencies * (sizes + 3) >= 4 * stride))


def arrange(
    keys: np.ndarray,
    is_edge: np.ndarray,
    frequencies: np.ndarray,
    graph: np.ndarray,
) -> tuple[ChainWeights, np.ndarray, np.ndarray]:
    """Weights of zero for these rising keys, each attribute's old number, and each weight's key's.

    Attributes without a weight are dropped. Common ones go first, the commonest first, and the rare
    keep their order, which is that of the data; both keep the cache warm.
    """
    labels, count = graph.shape[1], len(is_edge)
    sizes = np.bincount(keys >> 32, minlength=count + 1)
    is_state = (sizes[:count] > 0) & ~is_edge
    is_dense = is_state & is_common(sizes[:count], frequencies, labels)
    dense = np.flatnonzero(is_dense)
    dense = dense[np.argsort(-frequencies[dense], kind="stable")]
    edges = np.flatnonzero((sizes[:count] > 0) & is_edge)
    order = np.concatenate([dense, np.flatnonzero(is_state & ~is_dense), edges, [count]])

    offsets = np.append(0, sizes[order].cumsum())
    checks.integer("the number of weights", offsets[-1], 0, MAX_WEIGHTS)
    moves = (sizes.cumsum() - sizes)[order] - offsets[:-1]
    places = np.repeat(moves, sizes[order]) + np.arange(len(keys))
    weights = ChainWeights(
        offsets.astype(np.int32),
        keys.astype(np.int32)[places],
        np.zeros(len(keys), np.float32),
        np.zeros(labels, np.float32),
        graph,
        len(dense),
        int(is_state.sum()),
    )
    return weights, order[:-1], places
