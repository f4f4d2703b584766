"""Training data as shards: in memory, on disk or on workers."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._data.reading import read_shards
from trfkit._data.shards import Shard, Shards
from trfkit._maxent.doubts import LabelCensus, misreadings
from trfkit._maxent.inputs import ExampleInput
from trfkit._maxent.schema import ExampleBatch, ExampleSchema
from trfkit._native.core import Lexicon

WHOLE_BYTES = 24 << 20  # Data up to this size stays in memory, where training needs ten times it.
_LABELS_SHOWN = 8

logger = logging.getLogger(__name__)


def read_training(
    given: ExampleInput, whole: bool
) -> tuple[Shards[Shard], ExampleSchema, list[Any]]:
    """The examples, how they were read, and the labels in sorted order.

    Unless it must be `whole`, the data of large files waits on disk.
    """
    reader = _ShardReader(given)
    may_split = bool(given.paths) and not whole and given.sample_weight is None
    shards = read_shards(reader, WHOLE_BYTES, may_split=may_split)
    if (first := reader.first) is None:
        raise InputError(f"{given.name} has no examples; give at least one")
    if given.paths:
        logger.info(f"{given.name}: {_summary(first, reader.census)}")
        if (layout := first.schema.layout) and "word" in layout.columns and not first.schema.ngrams:
            logger.info("Its texts are only split at white space; for raw text give `ngrams=2`.")
        if problem := next(misreadings(first, reader.census, given.options), None):
            raise InputError(problem)
    places = {label: place for place, label in enumerate(sorted(reader.numbers))}
    numbers = np.array([places[label] for label in reader.numbers], np.int32)
    data = shards.viewed(partial(_completed, numbers))
    return data, first.schema, [] if given.options.is_general else list(places)


class _ShardReader:
    """The input as `read_shards` takes it. Labels are numbered as they are met."""

    def __init__(self, given: ExampleInput) -> None:
        self._given, self._lexicon = given, given.options.schema.lexicon
        self.files = given.paths if given.is_divisible else []
        self.first: ExampleBatch | None = None
        self.census, self.numbers = LabelCensus(), dict[Any, int]()

    @property
    def attributes(self) -> int:
        return len(self._lexicon)

    def batches(self) -> Iterator[Shard]:
        for batch in self._given.batches():
            self.first = self.first or batch
            self.census.add(batch)
            gold = self._numbered(batch.labels)[batch.gold]
            yield Shard.of(batch.rows, batch.starts, gold, batch.weights)

    def delegate(self) -> Callable[[int, list[str]], "_ShardReader"]:
        self.census, given = LabelCensus(), self._given  # A worker counts the first batch again.
        schema = self.first.schema if self.first else given.options.schema

        def on_worker(_: int, paths: list[str]) -> "_ShardReader":
            options = given.options.settled(replace(schema, lexicon=Lexicon()))
            return _ShardReader(replace(given, paths=paths, options=options))

        return on_worker

    def findings(self) -> Any:
        return self._lexicon, list(self.numbers), self.census

    def merge(self, findings: Any) -> tuple[np.ndarray | None, np.ndarray]:
        lexicon, labels, census = findings
        self.census.merge(census)
        attributes = np.fromiter(map(self._lexicon.add, lexicon), np.int32)
        return attributes if len(lexicon) else None, self._numbered(labels)

    def _numbered(self, labels: list[Any]) -> np.ndarray:
        return np.array([self.numbers.setdefault(x, len(self.numbers)) for x in labels], np.int32)


def _completed(numbers: np.ndarray, shard: Shard) -> Shard:
    """With its labels in sorted order, and with the arrays that were not worth storing."""
    count = len(shard.gold)
    starts = np.arange(count + 1) if shard.starts is None else shard.starts
    weights = np.ones(count) if shard.weights is None else shard.weights
    return Shard.of(shard.rows, starts, numbers[shard.gold], weights)


def _summary(first: ExampleBatch, census: LabelCensus) -> str:
    counts, table = census.counts, first.file and first.file.table
    how = f"{first.schema.format} in {table.describe()}" if table else first.schema.format
    commonest = ", ".join(f"{y!r:.24} {n:,}" for y, n in counts.most_common(_LABELS_SHOWN))
    return (
        f"{counts.total():,} examples ({'raw ' * bool(table and first.schema.ngrams)}{how}); "
        f"{len(counts):,} labels: {commonest}{', ...' * (len(counts) > _LABELS_SHOWN)}"
    )
