"""Reading the training data: into memory, into shards on disk, or on a cluster's workers."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._data.cluster import Cluster, current_cluster
from trfkit._data.shards import Arrays, Local, Whole, can_deal, gathered, read_on_workers
from trfkit._io.features import Rows
from trfkit._optim.batch import ALGORITHMS
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.batch import Input
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.series import open_series
from trfkit._tagging.inputs.tagged_file import TaggedFile
from trfkit._tagging.training.corpus import Data, ShardedDataset
from trfkit._tagging.training.dataset import Dataset, encoded, joined
from trfkit._tagging.training.merging import FeatureMerger, merge_labels

WHOLE_BYTES = 48 << 20  # Data up to this size stays in memory.
# Finding a shard's pairs takes twice its size, and adding them to the rest a pass over all pairs.
FIRST_SHARD_BYTES, FIRST_SHARD_BYTES_PER_ATTRIBUTE = 8 << 20, 32


def read_training(
    source: Input,
    files: Sequence[TaggedFile],
    features: FeatureSet,
    coder: LabelCoder,
    algorithm: str,
    sample_weight: Any,
    callback: Callback | None,
) -> tuple[FeatureSet, Data]:
    """The data, and the features with its attributes. The coder gains its labels."""
    cluster = current_cluster() if algorithm in ALGORITHMS else None
    paths = [os.fspath(file.path) for file in files]
    may_stream = algorithm != "iis"  # Its terms are of all the data at once.
    data: Data
    if cluster and may_stream and paths and sample_weight is None and can_deal(paths):
        features, data = _read_remotely(cluster, source, files, features, coder)
        report(callback, "reading tokens", data.census.tokens)
    else:
        whole = WHOLE_BYTES if may_stream and not cluster else math.inf
        arrays = _read(source, features, coder, whole, sample_weight, callback)
        shards = arrays.viewed(partial(Dataset.of, coder=coder, name=source.name))
        data = (
            shards.get(0)
            if isinstance(shards, Whole)
            else ShardedDataset(shards, coder, source.name)
        )
    data.census.check(data.name)
    return features, data


def _read(
    source: Input, features: FeatureSet, coder: LabelCoder, whole: float, *more: Any
) -> Local[Arrays]:
    def limit() -> int:
        return max(FIRST_SHARD_BYTES, FIRST_SHARD_BYTES_PER_ATTRIBUTE * len(features))

    return gathered(encoded(source, features, coder, True, *more), joined, whole, limit)


def _read_remotely(
    cluster: Cluster,
    source: Input,
    files: Sequence[TaggedFile],
    features: FeatureSet,
    coder: LabelCoder,
) -> tuple[FeatureSet, ShardedDataset]:
    # A feature source may settle something on its first batch, and all workers must agree on that.
    next(encoded(source, features, coder, True))
    merger, name = FeatureMerger(features), source.name
    begun, labels = merger.state(), list(coder.labels)
    documents = isinstance(source, DocumentInput)

    def read(first: int, paths: list[str]) -> tuple[Any, Local[Arrays]]:
        own = [replace(file, path=path) for file, path in zip(files[first:], paths, strict=False)]
        grown, coded = FeatureSet.restore(*begun), LabelCoder(labels)
        shards = _read(open_series(name, own, (), documents), grown, coded, 0)
        return (grown.select().state()[1], coded), shards

    def unify(found: Any) -> Callable[[Arrays], Arrays]:
        return partial(_in_common_numbers, merger.add(found[0]), merge_labels(coder, found[1]))

    arrays = read_on_workers(cluster, [os.fspath(file.path) for file in files], read, unify)
    shards = arrays.viewed(partial(Dataset.of, coder=coder, name=name))
    return FeatureSet.restore(*merger.state()), ShardedDataset(shards, coder, name)


def _in_common_numbers(attributes: np.ndarray, codes: np.ndarray, arrays: Arrays) -> Arrays:
    starts, gold, weights = arrays[3:]
    return *Rows(*arrays[:3]).renumbered(attributes), starts, codes[gold], weights
