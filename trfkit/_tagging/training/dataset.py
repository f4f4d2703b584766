"""Training data, held whole as arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trfkit._errors import InputError, ParameterError
from trfkit._io.features import Rows, join_offsets, join_rows, spans
from trfkit._progress import Callback, report
from trfkit._tagging import settings
from trfkit._tagging.chain.graph import FIRST, LAST
from trfkit._tagging.chain.trellis import Trellis, pieces
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.batch import Input
from trfkit._tagging.inputs.labels import LabelCoder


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
        rows, starts, gold, weights, tokens = [], [], [], [], 0
        for job in source.jobs(features.spec, coder, grow=grow):
            batch = job(features.spec)
            assert batch.gold is not None
            rows.append(features.encode(batch, grow=grow).rows)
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
        return (
            len(self.gold) >= settings.LARGE_TOKENS
            and len(self.sequence_numbers()) >= settings.LARGE_SEQUENCES
        )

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
        """Refuse labels that no path through the graph can give."""
        if graph.all():
            return
        scores = np.where(graph, 0, -np.inf)
        for first, last in pieces(self.starts, graph.shape[1]):
            starts = self.starts[first : last + 1]
            allowed = self.coder.allowed(self.gold[starts[0] : starts[-1]])
            trellis = Trellis.of(np.where(allowed, 0, -np.inf), starts - starts[0], scores[:FIRST])
            trellis.add_at_ends(first=scores[FIRST], last=scores[LAST])
            if (failed := trellis.viterbi(consume=True) < 0).any():
                number = np.searchsorted(self.starts, starts[0] + failed.argmax(), "right") - 1
                raise InputError(
                    f"the labels of sequence {number} (from 0) of {self.name} break "
                    "allowed_transitions; correct them, or allow more"
                )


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
