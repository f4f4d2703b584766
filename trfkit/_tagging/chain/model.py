"""What training leaves, whichever the model: features, weights and labels. It never changes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._errors import InputError
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._tagging.chain.trellis import Trellis, pieces
from trfkit._tagging.chain.weights import ChainWeights
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.labels import MAX_LABELS, Label

NO_PATH = (
    "no labelling of a sequence is possible; check that the pinned labels fit the allowed "
    "transitions, and that feature values are not near 1e38"
)


@dataclass(frozen=True)
class Chain:
    features: FeatureSet
    weights: ChainWeights
    labels: list[Label]
    local: bool = False  # Whether each step is normalised alone, as in a MEMM.
    binary: bool = False  # Whether attributes are only present or absent, as in an HMM.

    def trellises(self, rows: Rows, starts: np.ndarray) -> Iterator[tuple[slice, Trellis]]:
        """The trellis of each run of sequences, and the tokens that it covers."""
        weights = self.weights
        cells = weights.labels * (weights.labels if weights.has_edges else 1)
        for first, last in pieces(starts, max(cells, 16)):
            a, b = starts[first], starts[last]
            own = presence(rows.between(a, b)) if self.binary else rows.between(a, b)
            yield slice(a, b), weights.trellis(own, starts[first : last + 1] - a, local=self.local)

    def viterbi(self, rows: Rows, starts: np.ndarray) -> np.ndarray:
        return best_paths(trellis for _, trellis in self.trellises(rows, starts))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, (*self.state(), self.local)

    def state(self) -> State:
        (features, names), (weights, arrays) = self.features.state(), self.weights.state()
        meta = {"labels": self.labels, "features": features, "weights": weights}
        return meta | {"binary": self.binary}, names | arrays

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], local: bool) -> "Chain":
        labels = list(meta["labels"])
        if not 0 < len(set(labels)) == len(labels) <= MAX_LABELS:
            raise ValueError("the labels are not a list of different names")
        weights = ChainWeights.restore(meta["weights"], arrays, len(labels))
        features = FeatureSet.restore(meta["features"], arrays, weights.attributes)
        return cls(features, weights, labels, local, bool(meta["binary"]))


def best_paths(trellises: Iterable[Trellis]) -> np.ndarray:
    """Viterbi's labels for the trellises, end to end. It uses their scores up."""
    paths = np.concatenate([np.empty(0, np.int32), *(x.viterbi(consume=True) for x in trellises)])
    if paths.min(initial=0) < 0:
        raise InputError(NO_PATH)
    return paths


def presence(rows: Rows) -> Rows:
    """Each row's attributes, once each. Their values must be 0 or 1."""
    values = rows.explicit_values()
    if len(others := values[(values != 0) & (values != 1)]):
        raise InputError(f"Bernoulli emissions need values of 0 or 1, not {others[0]:g}; use a CRF")
    tokens = np.repeat(np.arange(len(rows.offsets) - 1), np.diff(rows.offsets))
    keys = np.sort((tokens << 32 | rows.attributes)[values == 1])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    offsets = np.searchsorted(keys >> 32, np.arange(len(rows.offsets)))
    return Rows(offsets, keys.astype(np.int32), None)
