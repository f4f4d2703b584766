"""What training leaves, whichever the model: features, weights and labels. It never changes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._native.chain import Scorer
from trfkit._native.core import Lexicon
from trfkit._native.rows import read_plain
from trfkit._tagging.chain.graph import FIRST, LAST
from trfkit._tagging.chain.trellis import Trellis, pieces
from trfkit._tagging.chain.weights import ChainWeights
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.batch import AttributeSpec
from trfkit._tagging.inputs.labels import MAX_LABELS, Label
from trfkit._tagging.settings import FEW_SEQUENCES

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
            yield slice(a, b), self.trellis(rows.between(a, b), starts[first : last + 1] - a)

    def trellis(self, rows: Rows, starts: np.ndarray) -> Trellis:
        scores, transitions = self.scorer.scores(presence(rows) if self.binary else rows)
        trellis = Trellis(scores, starts, transitions)
        trellis.add_at_ends(first=self.weights.graph[FIRST])
        if self.local:
            trellis.normalize_steps()
        trellis.add_at_ends(last=self.weights.graph[LAST])
        return trellis

    def viterbi(self, rows: Rows, starts: np.ndarray) -> np.ndarray:
        return _possible(self.scorer.paths(presence(rows) if self.binary else rows, starts))

    def label_plainly(self, sequences: Any) -> list[list[Label]] | None:
        """The labels of a few lists of feature dicts or lists, without the cost of making a batch.

        None for any other input, and for one with a fault, which the longer way then explains.
        """
        if type(sequences) is not list or len(sequences) > FEW_SEQUENCES or self._names is None:
            return None
        result = []
        for sequence in sequences:
            store = read_plain(sequence, self._names)
            if store is None or (labels := self.scorer.labels(store, self.labels)) is None:
                return None
            result.append(labels)
        return result

    @cached_property
    def scorer(self) -> Scorer:
        return self.weights.scorer(local=self.local)

    @cached_property
    def _names(self) -> Lexicon | None:
        """The attributes, if the tokens' own names for them are all that scoring needs."""
        spec = self.features.spec
        return spec.lexicon if isinstance(spec, AttributeSpec) and not self.binary else None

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
    paths = [np.empty(0, np.int32), *(x.viterbi(consume=True) for x in trellises)]
    return _possible(np.concatenate(paths))


def _possible(paths: np.ndarray) -> np.ndarray:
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
