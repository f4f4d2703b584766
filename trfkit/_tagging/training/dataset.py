"""Training data, held whole as arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._data.shards import Arrays
from trfkit._io.features import Rows, join_offsets, join_rows, spans
from trfkit._tagging import settings
from trfkit._tagging.chain.trellis import FIRST, LAST, Trellis, pieces
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.batch import Input
from trfkit._tagging.inputs.labels import LabelCoder

Result = TypeVar("Result")


class Census(NamedTuple):
    tokens: int
    sequences: int  # That have a token,
    useful: int  # and a weight too.
    labels: np.ndarray  # How many tokens are known to have each.

    def plus(self, other: "Census") -> "Census":
        return Census(*map(add, self, other))

    @property
    def is_large(self) -> bool:
        return self.tokens >= settings.LARGE_TOKENS and self.useful >= settings.LARGE_SEQUENCES

    def check(self, name: str) -> None:
        if not self.tokens:
            raise InputError(f"{name} has no tokens; give at least one labelled sequence")
        if not self.useful:
            raise InputError(f"every sequence of {name} has the weight 0; raise one")


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    starts: np.ndarray  # int64 [sequences + 1]
    gold: np.ndarray  # int32 [tokens]: the coder's codes
    weights: np.ndarray  # float32 [sequences]
    coder: LabelCoder
    name: str

    @classmethod
    def read(
        cls,
        source: Input,
        features: FeatureSet,
        coder: LabelCoder,
        *,
        grow: bool,
        sample_weight: Any = None,
        callback: Callback | None = None,
    ) -> "Dataset":
        parts = encoded(source, features, coder, grow, sample_weight, callback)
        data = cls.of(joined(list(parts)), coder, source.name)
        data.census.check(data.name)
        return data

    @classmethod
    def of(cls, arrays: Arrays, coder: LabelCoder, name: str) -> "Dataset":
        starts, gold, weights = arrays[3:]
        return cls(Rows(*arrays[:3]), starts, gold, weights, coder, name)

    def own_arrays(self) -> Arrays:
        return *self.rows, self.starts, self.gold, self.weights

    # A `ShardedDataset` has these for its shards. A dataset is its own one shard.
    def total(self, work: Callable[["Dataset"], Result], add: object) -> Result:
        return work(self)

    def each(self, work: Callable[["Dataset"], Result]) -> Iterator[Result]:
        yield work(self)

    def viewed(self, change: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        return change(self)

    @cached_property
    def census(self) -> Census:
        labels = np.bincount(self.gold[self.gold >= 0], minlength=len(self.coder.labels))
        filled = int(np.count_nonzero(np.diff(self.starts)))
        return Census(len(self.gold), filled, len(self.sequence_numbers()), labels)

    @property
    def is_complete(self) -> bool:
        return bool(self.gold.min(initial=0) >= 0)

    @property
    def is_large(self) -> bool:
        return self.census.is_large

    def token_weights(self) -> np.ndarray:
        return np.repeat(self.weights, np.diff(self.starts))

    def arrays(self) -> tuple[np.ndarray | None, ...]:
        return *self.own_arrays(), self.coder.candidates()

    def sequence_numbers(self) -> np.ndarray:
        """The sequences that can teach anything: those with a token and a weight."""
        return np.flatnonzero((np.diff(self.starts) > 0) & (self.weights > 0))

    def frequencies(self, count: int) -> np.ndarray:
        """How often each of `count` attributes occurs."""
        result = np.zeros(count, np.int64)
        np.add.at(result, self.rows.attributes, 1)  # bincount would copy the entries, at 64 bits.
        return result

    def previous(self) -> np.ndarray:
        """The code of the token before each; negative where there is none."""
        before = np.roll(self.gold, 1)
        before[self.starts[self.starts < len(before)]] = -1
        return before

    def take(self, numbers: np.ndarray) -> "Dataset":
        """The sequences with these numbers, in that order."""
        starts, tokens = spans(self.starts, numbers)
        rows, gold = self.rows.take(tokens), self.gold[tokens]
        return replace(self, rows=rows, starts=starts, gold=gold, weights=self.weights[numbers])

    def renumbered(self, order: np.ndarray, count: int) -> "Dataset":
        """With only the attributes in `order`, out of `count`, numbered by their places in it.

        Entries of zero go too: they counted as seen, and from here on would only cost time.
        """
        rows = self.rows.restricted(order, count)
        if rows.values is not None and not rows.values.all():
            rows = rows.kept(rows.values != 0)
        if rows.values is not None and (rows.values == 1).all():
            rows = rows._replace(values=None)
        return replace(self, rows=rows)

    def check_graph(self, graph: np.ndarray) -> None:
        check_graph(self, graph)

    def first_breach(self, graph: np.ndarray) -> int | None:
        """The first sequence whose labels no path through the graph can give."""
        scores = np.where(graph, 0, -np.inf)
        for first, last in pieces(self.starts, graph.shape[1]):
            starts = self.starts[first : last + 1]
            allowed = self.coder.allowed(self.gold[starts[0] : starts[-1]])
            trellis = Trellis.of(np.where(allowed, 0, -np.inf), starts - starts[0], scores[:FIRST])
            trellis.add_at_ends(first=scores[FIRST], last=scores[LAST])
            if (failed := trellis.viterbi(consume=True) < 0).any():
                return int(np.searchsorted(self.starts, starts[0] + failed.argmax(), "right") - 1)
        return None


def check_graph(data: Any, graph: np.ndarray) -> None:
    """Refuse a dataset or a corpus with labels that break the graph."""
    if graph.all():
        return
    before = 0
    for count, number in data.total(lambda d: [(len(d.weights), d.first_breach(graph))], add):
        if number is not None:
            raise InputError(
                f"the labels of sequence {before + number} (from 0) of {data.name} break "
                "allowed_transitions; correct them, or allow more"
            )
        before += count


def encoded(
    source: Input,
    features: FeatureSet,
    coder: LabelCoder,
    grow: bool,
    sample_weight: Any = None,
    callback: Callback | None = None,
) -> Iterator[Arrays]:
    """Each batch as a dataset's own arrays, or one without sequences if there is none."""
    factors, sequences, tokens = _factors(sample_weight), 0, 0
    for job in source.jobs(features.spec, coder, grow=grow):
        batch = job(features.spec)
        assert batch.gold is not None
        rows = features.encode(batch, grow=grow).rows
        weights = np.ones(len(batch.starts) - 1) if batch.weights is None else batch.weights
        yield *rows, batch.starts, batch.gold, _weighted(weights, factors, sequences)
        sequences += len(weights)
        report(callback, "reading tokens", tokens := tokens + len(batch.gold))
    if tokens and factors is not None and len(factors) != sequences:
        raise ParameterError(f"sample_weight must be {sequences} numbers, one a sequence")
    if not sequences:
        start, none = np.zeros(1, np.int64), np.zeros(0, np.int32)
        yield start, none, None, start, none, np.zeros(0, np.float32)


def joined(parts: list[Arrays]) -> Arrays:
    starts, gold, weights = zip(*(part[3:] for part in parts), strict=True)
    rows = join_rows([Rows(*part[:3]) for part in parts])
    return *rows, join_offsets(starts), np.concatenate(gold), np.concatenate(weights)


def _factors(sample_weight: Any) -> np.ndarray | None:
    try:
        return None if sample_weight is None else np.fromiter(sample_weight, np.float64)
    except (TypeError, ValueError):
        return np.empty(0)


def _weighted(weights: np.ndarray, factors: np.ndarray | None, before: int) -> np.ndarray:
    """Too few factors are refused later, once it is known how many are needed."""
    if factors is not None and len(factors) >= before + len(weights):
        weights = weights * factors[before : before + len(weights)]
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < 1e30)))):
        raise InputError(
            f"sequence {before + bad[0]} has the weight {weights[bad[0]]}; a weight "
            "(sample_weight) must be finite and at least 0"
        )
    return weights.astype(np.float32)
