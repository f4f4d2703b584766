"""Training data, held whole as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trfkit._errors import InputError, ParameterError
from trfkit._io.features import Rows, join_offsets, join_rows, spans
from trfkit._progress import Callback, report
from trfkit._tagging.batches import Input
from trfkit._tagging.features import Features
from trfkit._tagging.graph import FIRST, LAST
from trfkit._tagging.labels import LabelCoder
from trfkit._tagging.lattice import Lattice

_LATTICE_CELLS = 1 << 20


@dataclass(frozen=True)
class Data:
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
        features: Features,
        coder: LabelCoder,
        *,
        grow: bool,
        sample_weight: Any = None,
        callback: Callback | None = None,
    ) -> "Data":
        rows, starts, gold, weights, tokens = [], [], [], [], 0
        for job in source.jobs(features, coder, grow=grow):
            batch = job(features)
            assert batch.gold is not None
            rows.append(batch.rows)
            starts.append(batch.starts)
            gold.append(batch.gold)
            weights.append(
                np.ones(len(batch.starts) - 1) if batch.weights is None else batch.weights
            )
            report(callback, "reading tokens", tokens := tokens + len(batch.gold))
        if not tokens:
            raise InputError(f"{source.name} has no tokens; give at least one labelled sequence")
        combined = _weighted(np.concatenate(weights), sample_weight)
        data = cls(
            join_rows(rows),
            join_offsets(starts),
            np.concatenate(gold),
            combined,
            coder,
            source.name,
        )
        if not data.token_weights().any():
            raise InputError(f"every sequence of {source.name} has the weight 0; raise one")
        return data

    @property
    def is_complete(self) -> bool:
        return bool(self.gold.min() >= 0)

    @property
    def is_large(self) -> bool:
        return len(self.gold) >= 20_000 and len(self.sequence_numbers()) >= 500

    def token_weights(self) -> np.ndarray:
        return np.repeat(self.weights, np.diff(self.starts))

    def arrays(self) -> tuple[np.ndarray | None, ...]:
        return *self.rows, self.starts, self.gold, self.weights, self.coder.candidates()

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

    def take(self, numbers: np.ndarray) -> "Data":
        """The sequences with these numbers, in that order."""
        starts, tokens = spans(self.starts, numbers)
        offsets, entries = spans(self.rows.offsets, tokens)
        values = None if self.rows.values is None else self.rows.values[entries]
        rows = Rows(offsets, self.rows.attributes[entries], values)
        return replace(
            self, rows=rows, starts=starts, gold=self.gold[tokens], weights=self.weights[numbers]
        )

    def renumbered(self, order: np.ndarray, count: int) -> "Data":
        """With only the attributes in `order`, out of `count`, numbered by their places in it.

        Entries of zero go too: they counted as seen, and from here on would only cost time.
        """
        numbers = np.full(count, -1, np.int32)
        numbers[order] = np.arange(len(order))
        rows = self.rows._replace(attributes=numbers[self.rows.attributes])
        if len(order) < count:
            rows = kept(rows, rows.attributes >= 0)
        if rows.values is not None and not rows.values.all():
            rows = kept(rows, rows.values != 0)
        if rows.values is not None and (rows.values == 1).all():
            rows = rows._replace(values=None)
        return replace(self, rows=rows)

    def check_graph(self, graph: np.ndarray) -> None:
        """Refuse labels that no path through the graph can give."""
        if graph.all():
            return
        scores = np.where(graph, 0, -np.inf)
        for first, last in pieces(self.starts, graph.shape[1]):
            starts = self.starts[first : last + 1]
            allowed = self.coder.allowed(self.gold[starts[0] : starts[-1]])
            lattice = Lattice.of(np.where(allowed, 0, -np.inf), starts - starts[0], scores[:FIRST])
            lattice.add_at_ends(first=scores[FIRST], last=scores[LAST])
            if (failed := lattice.viterbi(consume=True) < 0).any():
                number = np.searchsorted(self.starts, starts[0] + failed.argmax(), "right") - 1
                raise InputError(
                    f"the labels of sequence {number} (from 0) of {self.name} break "
                    "allowed_transitions; correct them, or allow more"
                )


def kept(rows: Rows, keep: np.ndarray) -> Rows:
    """Only the entries that `keep` marks."""
    offsets = rows.offsets - np.searchsorted(np.flatnonzero(~keep), rows.offsets)
    return Rows(offsets, rows.attributes[keep], None if rows.values is None else rows.values[keep])


def pieces(starts: np.ndarray, cells_per_token: int) -> Iterator[tuple[int, int]]:
    """Runs of sequences whose lattices are of a modest size."""
    first, tokens = 0, _LATTICE_CELLS // cells_per_token
    while first < len(starts) - 1:
        last = max(int(np.searchsorted(starts, starts[first] + tokens, "right")) - 1, first + 1)
        yield first, last
        first = last


def _weighted(weights: np.ndarray, sample_weight: Any) -> np.ndarray:
    if sample_weight is not None:
        try:
            factors = np.fromiter(sample_weight, np.float64)
        except (TypeError, ValueError):
            factors = np.empty(0)
        if factors.shape != weights.shape:
            raise ParameterError(f"sample_weight must be {len(weights)} numbers, one a sequence")
        weights = weights * factors
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < 1e30)))):
        raise InputError(
            f"sequence {bad[0]} has the weight {weights[bad[0]]}; a weight (sample_weight) must be "
            "finite and at least 0"
        )
    return weights.astype(np.float32)
