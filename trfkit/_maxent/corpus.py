"""The likelihoods of a corpus's shards: stored for training, and known again by a checkpoint."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from trfkit._data.shards import Local, Shards, Whole, end_to_end
from trfkit._io.features import Rows, join_offsets, join_rows
from trfkit._maxent.features import starts_of
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._native.maxent import Pairs, Sparse, Targets
from trfkit._optim.sharded import SummedLikelihood, sharded

# What a shard may take while it is in use. Each use costs a few passes over the weights.
SHARD_BYTES, SHARD_BYTES_PER_WEIGHT = 64 << 20, 32


def stored(parts: Shards[MaxEntLikelihood]) -> Shards[MaxEntLikelihood]:
    """With the work of making and transposing each shard done once and for all."""
    return parts.derived(_stored)


def summed(parts: Shards[MaxEntLikelihood]) -> Any:
    """The problem to minimise."""
    if isinstance(parts, Whole):
        return sharded(parts.get(0))
    return SummedLikelihood(parts, MaxEntLikelihood.precision, _reach)


def arrays(parts: Shards[MaxEntLikelihood], pairs: Pairs) -> Iterator[np.ndarray | None]:
    """Those that decide what training finds, in pieces: the same however the data is cut."""
    yield from end_to_end(parts.each(lambda part: part.rows.offsets))
    yield from parts.each(lambda part: part.rows.indices)
    if parts.total(lambda part: part.rows.values is not None, max):
        yield from parts.each(lambda part: _rows(part).explicit_values().astype(np.float64))
    yield from (pairs.starts, pairs.label_of)
    yield from end_to_end(parts.each(lambda part: part.targets.starts))
    yield from parts.each(lambda part: part.targets.gold)
    yield from parts.each(lambda part: part.targets.counts)


def _stored(parts: Local[MaxEntLikelihood]) -> Local[MaxEntLikelihood]:
    if len(parts) == 1:
        return Whole(parts.get(0))
    pairs, threads = parts.at(0, lambda part: (part.pairs, part.threads))
    runs = list(parts.runs(_size, max(SHARD_BYTES, SHARD_BYTES_PER_WEIGHT * pairs.size)))
    if len(runs) == 1:
        return Whole(_joined(runs[0]))
    shards = Local.stored(_joined(run).arrays() for run in runs)
    return shards.viewed(MaxEntLikelihood.maker(pairs, threads))


def _size(part: MaxEntLikelihood) -> int:
    entry = 8 if part.rows.values is None else 24
    return entry * len(part.rows.indices) + (28 + 8 * part.pairs.labels) * len(part.rows)


def _joined(run: Iterable[MaxEntLikelihood]) -> MaxEntLikelihood:
    parts = list(run)
    pairs, targets = parts[0].pairs, [part.targets for part in parts]
    rows = Sparse(*join_rows(list(map(_rows, parts))), pairs.attributes)
    starts = join_offsets([own.starts for own in targets])
    gold = np.concatenate([own.gold for own in targets])
    counts = np.concatenate([own.counts for own in targets])
    return MaxEntLikelihood(
        rows, pairs, Targets(starts, gold, counts, pairs.labels), parts[0].threads
    )


def _rows(part: MaxEntLikelihood) -> Rows:
    return Rows(part.rows.offsets, part.rows.indices, part.rows.values)


def _reach(part: MaxEntLikelihood) -> np.ndarray:
    is_used = np.zeros(part.pairs.attributes, bool)
    is_used[part.rows.indices] = True
    return np.repeat(is_used, np.diff(starts_of(part.pairs)))
