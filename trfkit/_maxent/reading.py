"""Reading files to train on: into memory, into shards on disk, or on a cluster's workers."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._data.reading import read_shards
from trfkit._data.shards import Shard, Shards
from trfkit._io.features import Rows
from trfkit._io.folders import files_of, name_of_all
from trfkit._io.text import Source
from trfkit._maxent.examples import Examples
from trfkit._maxent.files import EncodedBatch, ExampleFile
from trfkit._maxent.inputs import FileSettings, Schema
from trfkit._maxent.plausibility import Census, report_training
from trfkit._native.core import Lexicon
from trfkit._native.maxent import Targets

Data = Shards[tuple[Rows, Targets]]
Batches = Iterable[tuple[str, EncodedBatch]]  # Each with its file's name.

WHOLE_BYTES = 24 << 20  # Data up to this size stays in memory, where training needs ten times it.


@dataclass
class _Reader:
    """A `_data.reading.Reader` of examples. Labels are numbered in the order of the census."""

    encoded: Batches
    lexicon: Lexicon
    files: list[str] = field(default_factory=list)
    read_run: Any = None
    census: Census = field(default_factory=Census)

    @property
    def attributes(self) -> int:
        return len(self.lexicon)

    def batches(self) -> Iterator[Shard]:
        numbers: dict[str, int] = {}
        for name, batch in self.encoded:
            self.census.add(name, batch)
            if len(numbers) < len(self.census.counts):
                for label in dict.fromkeys(batch.labels):
                    numbers.setdefault(label, len(numbers))
            gold = np.fromiter(map(numbers.__getitem__, batch.labels), np.int32)
            yield Shard.of(batch.rows, None, gold, None)

    def delegate(self) -> Callable[[int, list[str]], "_Reader"]:
        self.census = Census()  # A worker counts the first batch again.
        return self.read_run

    def findings(self) -> tuple[Lexicon, Census]:
        return self.lexicon, self.census

    def merge(self, findings: tuple[Lexicon, Census]) -> tuple[np.ndarray, np.ndarray]:
        lexicon, census = findings
        self.census.merge(census)
        numbers = {label: number for number, label in enumerate(self.census.counts)}
        labels = np.array([numbers[label] for label in census.counts], np.int32)
        return np.fromiter(map(self.lexicon.add, lexicon), np.int32), labels


def read_files(
    sources: list[Source], settings: FileSettings, y: Any, sample_weight: Any, whole: bool
) -> tuple[Data, Schema, list[str]]:
    """The examples, how they were read, and the labels in sorted order.

    Later files are read as a model trained on the first reads them.
    """
    name, paths, lexicon = name_of_all(sources), files_of(sources), Lexicon()
    is_series = paths != [os.fspath(sources[0])]
    while True:
        if not paths:
            raise InputError(f"{name} has no examples; give at least one")
        batches = (first := ExampleFile(paths[0], *settings)).encoded(lexicon, grow=True)
        if (head := next(batches, None)) is not None:
            break
        del paths[0]
    if y is not None:
        raise InputError(f"{name} holds its own labels; leave y out")
    layout, names = first.table.remembered() if first.table else None, tuple(first.names)

    def read_later(paths: list[str], lexicon: Lexicon) -> Batches:
        return _batches((ExampleFile(path, *settings, layout, names) for path in paths), lexicon)

    def read_run(number: int, paths: list[str]) -> _Reader:
        found = Lexicon()
        own = _batches((ExampleFile(path, *settings) for path in paths[: not number]), found)
        return _Reader(chain(own, read_later(paths[not number :], found)), found)

    own = ((first.name, batch) for batch in chain([head], batches))
    encoded = chain(own, read_later(paths[1:], lexicon))
    reader = _Reader(encoded, lexicon, paths if is_series else [], read_run)
    arrays = read_shards(reader, WHOLE_BYTES, may_split=not whole and sample_weight is None)
    report_training(name, first, census := reader.census, len(lexicon))
    places = {label: place for place, label in enumerate(sorted(census.counts))}
    numbers = np.array([places[label] for label in census.counts], np.int32)
    data = arrays.viewed(partial(_with_targets, name, numbers, sample_weight))
    return data, Schema(lexicon, None, names, layout), list(places)


def _batches(files: Iterable[ExampleFile], lexicon: Lexicon) -> Batches:
    return ((file.name, batch) for file in files for batch in file.encoded(lexicon, grow=True))


def _with_targets(
    name: str, numbers: np.ndarray, sample_weight: Any, shard: Shard
) -> tuple[Rows, Targets]:
    rows, gold = shard.rows, numbers[shard.gold]
    examples = Examples(name, rows, np.arange(len(gold) + 1))
    return rows, Targets(examples.starts, gold, examples.weights(sample_weight), len(numbers))
