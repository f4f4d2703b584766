"""What training leaves, whichever the model: features, weights and labels. It never changes.

The weights are laid out as src_c/chain/linear.h describes. While a layout is being chosen, a weight
is known by its key, attribute·2³² + target. The attribute after the last is the plain transitions.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._metrics.evaluation import Calibration
from trfkit._metrics.spans import BEGIN, INSIDE, SCHEMES, Scheme, membership
from trfkit._native.chain import MAX_PARTS, ChainLayout, ChainScorer, padded
from trfkit._native.core import Lexicon
from trfkit._native.rows import read_plain
from trfkit._tagging.chain.trellis import FIRST, LAST, Trellis, log_graph, pad, pieces
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.batch import AttributeSpec
from trfkit._tagging.inputs.labels import MAX_LABELS, Label

MAX_WEIGHTS = 2**31 - 1
FEW_SEQUENCES = 1000  # About a batch: up to here, threads would have nothing to share.

_ARRAYS = {"offsets": "int32", "targets": "int32", "values": "float32"}
_ARRAYS |= {"bias": "float32", "graph": "float32"}


@dataclass(frozen=True)
class ChainWeights:
    """The weights as the kernels hold them. Their labels are the `States` of a `Chain`."""

    offsets: np.ndarray  # [attributes + 2]
    targets: np.ndarray  # [weights]: a label, a part after the labels, or from·stride + to
    values: np.ndarray  # [weights]
    bias: np.ndarray  # [labels]
    graph: np.ndarray  # [labels + 2, labels]: fixed scores, in the rows that trellis.py describes
    dense: int
    first_edge: int
    members: np.ndarray  # bool [labels, parts]: which of the parts with weights each label has

    @property
    def labels(self) -> int:
        return len(self.bias)

    @property
    def columns(self) -> int:
        """The labels and their parts."""
        return sum(self.members.shape)

    @property
    def attributes(self) -> int:
        return len(self.offsets) - 2

    @property
    def has_edges(self) -> bool:
        return self.first_edge < self.attributes

    def layout(self, *, dense_rows: bool = True) -> ChainLayout:
        dense = self.dense if dense_rows else 0
        return ChainLayout(self.members, dense, self.first_edge, self.offsets, self.targets)

    def with_values(self, values: np.ndarray) -> "ChainWeights":
        return replace(self, values=values.astype(np.float32))

    def owners(self) -> np.ndarray:
        """Each weight's attribute."""
        return np.repeat(np.arange(self.attributes + 1), np.diff(self.offsets))

    def row(self, attribute: int) -> np.ndarray:
        """An attribute's weights as [labels], or [labels, labels] if they are for pairs.

        A label's includes those of its parts.
        """
        places = slice(self.offsets[attribute], self.offsets[attribute + 1])
        shape = (self.labels,) * (attribute >= self.first_edge) + (padded(self.columns),)
        row = np.zeros(shape, np.float32)
        row.flat[self.targets[places]] = self.values[places]
        own, shared = row[..., : self.labels], row[..., self.labels : self.columns]
        return own + self.members @ shared if row.ndim == 1 else own

    def transitions(self) -> np.ndarray:
        return self.row(self.attributes) + self.graph[:FIRST]

    def scorer(self, *, local: bool) -> ChainScorer:
        bias = pad(np.pad(self.bias, (0, self.columns - self.labels)), -np.inf)
        steps, ends = (pad(x, 0, self.columns) for x in (self.transitions(), self.graph[FIRST:]))
        return ChainScorer(self.layout(), self.values, bias, steps, ends, local)

    def state(self) -> State:
        meta = {"dense": self.dense, "first_edge": self.first_edge}
        return meta, {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def restore(
        cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], members: np.ndarray
    ) -> "ChainWeights":
        labels, columns = len(members), sum(members.shape)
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
        sides = np.concatenate(divmod(pairs, padded(columns)))
        if states.max(initial=0) >= columns or sides.max(initial=0) >= labels:
            raise ValueError("a weight is for no label")
        if not (np.isfinite(values).all() and np.isfinite(bias).all() and (graph < np.inf).all()):
            raise ValueError("a weight is not finite")
        return cls(offsets, targets, values, bias, graph, dense, first_edge, members)


def make_keys(attributes: Any, targets: Any) -> np.ndarray:
    return np.left_shift(attributes, 32, dtype=np.int64) | targets


def pair_targets(before: Any, after: Any, columns: int) -> np.ndarray:
    return before * padded(columns) + after


def is_common(sizes: np.ndarray, frequencies: np.ndarray, columns: int) -> np.ndarray:
    """Which attributes are faster as whole vectors, given how many weights and uses each has."""
    stride = padded(columns)
    is_wide = 8 * (sizes + 3) >= stride
    return (4 * sizes >= stride) | (is_wide & (frequencies * (sizes + 3) >= 4 * stride))


def arrange(
    keys: np.ndarray,
    is_edge: np.ndarray,
    frequencies: np.ndarray,
    graph: np.ndarray,
    members: np.ndarray | None = None,
) -> tuple[ChainWeights, np.ndarray, np.ndarray]:
    """Weights of zero for these rising keys, each attribute's old number, and each weight's key's.

    Attributes without a weight are dropped. Common ones go first, the commonest first, and the rare
    keep their order, which is that of the data; both keep the cache warm.
    """
    labels, count = graph.shape[1], len(is_edge)
    members = np.zeros((labels, 0), bool) if members is None else members
    sizes = np.bincount(keys >> 32, minlength=count + 1)
    is_state = (sizes[:count] > 0) & ~is_edge
    scattered = (sizes[:count] - members.shape[1]).clip(min=0)  # Parts' weights go in one run.
    is_dense = is_state & is_common(scattered, frequencies, sum(members.shape))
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
        members,
    )
    return weights, order[:-1], places


NO_PATH = (
    "no labelling of a sequence is possible; check that the pinned labels fit the allowed "
    "transitions, and that feature values are not near 1e38"
)


class States:
    """The states of a chain. They are its labels, unless its spans are split.

    Then a label of spans has two: the span ends at the token, or it goes on. That makes BIOES of
    IOB2, and lets features tell of a span's end. Each labelling is still exactly one path.
    """

    def __init__(self, labels: Sequence[Label], scheme: str | None, is_split: bool) -> None:
        usual = Scheme.of(labels, "io" if scheme == "io" else None)
        self.scheme = usual._replace(name=scheme or usual.name, is_given=False)
        self.is_split, counts = is_split, 1 + is_split * np.isin(usual.roles, (BEGIN, INSIDE))
        self.labels = np.repeat(np.arange(len(labels), dtype=np.int32), counts)  # Each state's.
        self._firsts = (counts.cumsum() - counts).astype(np.int32)
        self.goes_on = np.arange(len(self.labels)) > self._firsts[self.labels]

    def of_labels(self, path: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The states on a path of labels."""
        if not self.is_split:
            return path
        goes_on = self.scheme.continues(path, np.roll(path, -1))
        goes_on[starts[starts > 0] - 1] = False
        return self._firsts[path] + goes_on

    def graph(self, of_labels: np.ndarray) -> np.ndarray:
        """A graph between labels as one between their states."""
        return of_labels[np.ix_(np.append(self.labels, [FIRST, LAST]), self.labels)]

    def consistent(self) -> np.ndarray:
        """The graph in which a span goes on exactly if the next label continues it."""
        steps = self.scheme.continues(self.labels[:, None], self.labels) == self.goes_on[:, None]
        return np.vstack([steps, np.ones(len(self.labels), bool), ~self.goes_on])

    def summed(self, marginals: np.ndarray) -> np.ndarray:
        """The labels' probabilities, from those of the states."""
        return (
            np.add.reduceat(marginals, self._firsts, 1).clip(max=1) if self.is_split else marginals
        )


@dataclass(frozen=True)
class Chain:
    """A trained tagger: it turns rows of attributes into trellises."""

    features: FeatureSet
    weights: ChainWeights
    labels: list[Label]
    local: bool = False  # Whether each step is normalised alone, as in a MEMM.
    binary: bool = False  # Whether attributes are only present or absent, as in an HMM.
    scheme: str | None = None  # How the training data marked its spans.
    calibration: Calibration | None = None  # Of the spans' probabilities.
    parts: Sequence[str] = ()  # The labels' parts that have weights of their own.
    splits_spans: bool = False  # See `States`.

    def span_scheme(self, given: str | None = None) -> Scheme:
        """How the labels mark spans: as `given`, or else as they did in training."""
        return self.states.scheme if given is None else Scheme.of(self.labels, given)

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
        trellis.add_at_ends(first=self._for_decoding.graph[FIRST])
        if self.local:
            trellis.normalize_steps()
        trellis.add_at_ends(last=self._for_decoding.graph[LAST])
        return trellis

    def viterbi(self, rows: Rows, starts: np.ndarray) -> np.ndarray:
        """The best labels."""
        path = _possible(self.scorer.paths(presence(rows) if self.binary else rows, starts))
        return self.states.labels[path] if self.splits_spans else path

    def transitions(self) -> np.ndarray:
        """The score of each label being followed by each: the best between their states."""
        if not self.splits_spans:
            return self.weights.transitions()
        scores, own = np.full((len(self.labels),) * 2, -np.inf, np.float32), self.states.labels
        np.maximum.at(scores, np.ix_(own, own), self._for_decoding.transitions())
        return scores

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
    def scorer(self) -> ChainScorer:
        return self._for_decoding.scorer(local=self.local)

    @cached_property
    def states(self) -> States:
        return States(self.labels, self.scheme, self.splits_spans)

    @cached_property
    def _for_decoding(self) -> ChainWeights:
        """The weights with split states constrained, which training's kernel cannot do."""
        if not self.splits_spans:
            return self.weights
        return replace(self.weights, graph=self.weights.graph + log_graph(self.states.consistent()))

    @cached_property
    def _names(self) -> Lexicon | None:
        """The attributes, if the tokens' own names for them are all that scoring needs."""
        spec = self.features.spec
        return spec.lexicon if isinstance(spec, AttributeSpec) and not self.binary else None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, (*self.state(), self.local)

    def state(self) -> State:
        (features, names), (weights, arrays) = self.features.state(), self.weights.state()
        meta = {
            "labels": self.labels,
            "features": features,
            "weights": weights,
            "binary": self.binary,
            "scheme": self.scheme,
            "calibration": self.calibration and list(self.calibration),
            "parts": list(self.parts),
            "splits_spans": self.splits_spans,
        }
        return meta, names | arrays

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], local: bool) -> "Chain":
        labels = list(meta["labels"])
        if not 0 < len(set(labels)) == len(labels) <= MAX_LABELS:
            raise ValueError("the labels are not a list of different names")
        if (scheme := meta.get("scheme")) is not None:
            checks.choice("scheme", scheme, SCHEMES)
        parts, is_split = list(meta.get("parts", ())), bool(meta.get("splits_spans"))
        checks.integer("the number of parts", len(parts), 0, MAX_PARTS)
        members = membership(labels, parts)
        members = members[States(labels, scheme, True).labels] if is_split else members
        weights = ChainWeights.restore(meta["weights"], arrays, members)
        features = FeatureSet.restore(meta["features"], arrays, weights.attributes)
        line, binary = meta.get("calibration"), bool(meta["binary"])
        calibration = line and Calibration(*(checks.number("calibration", x, -1e3) for x in line))
        return cls(features, weights, labels, local, binary, scheme, calibration, parts, is_split)


@dataclass(frozen=True)
class Outcome:
    """How training went."""

    features: int
    objective: float | None = None
    iterations: int = 0
    reason: str | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    steps: int = 0  # The sequences that an online trainer has seen, for it to go on from.
    tuned: dict[str, float] | None = None  # The fields of `tuning.Tuned`.

    def state(self) -> dict[str, Any]:
        """What a model file keeps: all but the times, so that equal runs give equal files."""
        lines = [{key: x for key, x in line.items() if key != "seconds"} for line in self.history]
        return vars(self) | {"history": lines}


def best_paths(trellises: Iterable[Trellis]) -> np.ndarray:
    """Viterbi's states for the trellises, end to end. Their scores are overwritten."""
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
