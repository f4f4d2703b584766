"""Reading files to train on: into memory, into shards on disk, or on a cluster's workers."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._data.cluster import current_cluster
from trfkit._data.shards import (
    Arrays,
    Local,
    Shards,
    can_deal,
    gathered,
    read_on_workers,
)
from trfkit._io.features import Rows, join_rows, read_rows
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
FIRST_SHARD_BYTES, FIRST_SHARD_BYTES_PER_ATTRIBUTE = 4 << 20, 16


def read_files(
    sources: list[Source], settings: FileSettings, y: Any, sample_weight: Any, whole: bool
) -> tuple[Data, Schema, list[str]]:
    """The examples, how they were read, and the labels in sorted order.

    Later files are read as a model trained on the first reads them.
    """
    name, paths, lexicon, census = name_of_all(sources), files_of(sources), Lexicon(), Census()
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

    def read_run(number: int, paths: list[str]) -> tuple[tuple[Lexicon, Census], Local[Arrays]]:
        found = Lexicon(), Census()
        own = _batches((ExampleFile(path, *settings) for path in paths[: not number]), found[0])
        return found, _stored(chain(own, read_later(paths[not number :], found[0])), *found, 0)

    cluster, whole = current_cluster(), whole or sample_weight is not None
    arrays: Shards[Arrays]
    if cluster and is_series and not whole and can_deal(paths):
        arrays = read_on_workers(cluster, paths, read_run, partial(_unify, lexicon, census))
    else:
        own = ((first.name, batch) for batch in chain([head], batches))
        limit = math.inf if whole or cluster else WHOLE_BYTES
        arrays = _stored(chain(own, read_later(paths[1:], lexicon)), lexicon, census, limit)
    report_training(name, first, census, len(lexicon))
    places = {label: place for place, label in enumerate(sorted(census.counts))}
    numbers = np.array([places[label] for label in census.counts], np.int32)
    data = arrays.viewed(partial(_with_targets, name, numbers, sample_weight))
    return data, Schema(lexicon, None, names, layout), list(places)


def _batches(files: Iterable[ExampleFile], lexicon: Lexicon) -> Batches:
    return ((file.name, batch) for file in files for batch in file.encoded(lexicon, grow=True))


def _stored(batches: Batches, lexicon: Lexicon, census: Census, whole: float) -> Local[Arrays]:
    """Each shard's rows, and then its labels, numbered in the order of the census."""

    def parts() -> Iterator[Arrays]:
        numbers: dict[str, int] = {}
        for name, batch in batches:
            census.add(name, batch)
            if len(numbers) < len(census.counts):
                for label in dict.fromkeys(batch.labels):
                    numbers.setdefault(label, len(numbers))
            yield *batch.rows, np.fromiter(map(numbers.__getitem__, batch.labels), np.int32)
        if not numbers:
            yield *read_rows([], lexicon, grow=False), np.zeros(0, np.int32)

    def limit() -> int:
        return max(FIRST_SHARD_BYTES, FIRST_SHARD_BYTES_PER_ATTRIBUTE * len(lexicon))

    return gathered(parts(), _joined, whole, limit)


def _joined(parts: list[Arrays]) -> Arrays:
    return *join_rows([Rows(*part[:3]) for part in parts]), np.concatenate([x[3] for x in parts])


def _unify(
    lexicon: Lexicon, census: Census, found: tuple[Lexicon, Census]
) -> Callable[[Arrays], Arrays]:
    attributes = np.fromiter(map(lexicon.add, found[0]), np.int32)
    census.merge(found[1])
    numbers = {label: number for number, label in enumerate(census.counts)}
    labels = np.array([numbers[label] for label in found[1].counts], np.int32)
    return lambda arrays: (*Rows(*arrays[:3]).renumbered(attributes), labels[arrays[3]])


def _with_targets(
    name: str, numbers: np.ndarray, sample_weight: Any, arrays: Arrays
) -> tuple[Rows, Targets]:
    rows, gold = Rows(*arrays[:3]), numbers[arrays[3]]
    examples = Examples(name, rows, np.arange(len(gold) + 1))
    return rows, Targets(examples.starts, gold, examples.weights(sample_weight), len(numbers))
