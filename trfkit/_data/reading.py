"""Reading training data into shards: here, or on workers that each read some of the files."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, Protocol, TypeVar

import numpy as np
import xxhash

from trfkit._core.errors import InputError
from trfkit._data.cluster import check_on_worker, current_cluster
from trfkit._data.shards import Local, Remote, Shard, Shards, Whole
from trfkit._io.text import is_stream

Item = TypeVar("Item")
Findings = TypeVar("Findings")

# Finding a shard's pairs takes twice its size, and adding them to the rest a pass over all pairs.
# So a shard is this share of what may stay in memory, and grows with the number of attributes.
SHARD_SHARE, ATTRIBUTES_PER_SHARD = 1 / 6, 1 << 18


class Reader(Protocol):
    """How a model encodes its input. It numbers attributes and labels as it meets them."""

    @property
    def files(self) -> Sequence[str]:
        """The input's files, if it has several."""

    @property
    def attributes(self) -> int:
        """The number of attributes met so far."""

    def batches(self) -> Iterator[Shard]:
        """All of the input. If workers read it, only the first batch is taken here."""

    def delegate(self) -> Callable[[int, list[str]], "Reader"]:
        """What makes a worker's reader, given its first file's number and the paths of its own."""

    def findings(self) -> Any:
        """What a worker's reader has met and numbered."""

    def merge(self, findings: Any) -> tuple[np.ndarray | None, np.ndarray]:
        """Take in a worker's `findings`. Returns our numbers for its attributes and labels."""


def read_shards(
    reader: Reader, whole_bytes: int, *, may_split: bool = True, may_deal: bool = True
) -> Shards[Shard]:
    """The reader's input: in memory up to `whole_bytes`, and else on disk or on workers.

    Without `may_split` it is always one shard, and without `may_deal` it is always read here.
    """
    if not (may_split and may_deal and workers_can_read(reader.files)):
        # For a cluster, data is held whole, and then divided among the workers.
        limit = whole_bytes if may_split and current_cluster() is None else math.inf
        return _gathered(reader, limit, whole_bytes)
    next(reader.batches(), None)  # It may settle something, on which all workers must agree.
    delegate = reader.delegate()

    def read(first: int, paths: list[str]) -> tuple[Any, Local[Shard]]:
        shards = _gathered(own := delegate(first, paths), 0, whole_bytes)
        return own.findings(), shards

    return read_on_workers(reader.files, read, lambda own: partial(_renumbered, *reader.merge(own)))


def workers_can_read(files: Sequence[str]) -> bool:
    """Whether a cluster is in use, whose workers could read these files, and read them again."""
    return current_cluster() is not None and bool(files) and not any(map(is_stream, files))


def read_on_workers(
    files: Sequence[str],
    read: Callable[[int, list[str]], tuple[Findings, Local[Any]]],
    merge: Callable[[Findings], Callable[[Any], Item]],
) -> Remote[Item]:
    """Give each worker a run of the files, so that things are numbered as one reader would.

    There, `read` takes the first file's number and the paths. It gives what it found and numbered,
    and shards. Here, `merge` takes each run's findings in turn, and gives the change that puts a
    shard of that run into the numbering of them all.
    """
    cluster = current_cluster()
    assert cluster is not None
    workers, sizes = cluster.workers(), list(map(os.path.getsize, files))
    sized = list(zip(map(os.path.abspath, files), sizes, strict=True))
    ends = np.cumsum([0, *sizes])
    cuts = {int(np.abs(ends - end).argmin()) for end in np.linspace(0, ends[-1], len(workers) + 1)}
    bounds = pairwise(sorted(cuts - {int(ends.argmax())} | {0, len(sized)}))
    held = cluster.hold([partial(_read_run, read, a, sized[a:b]) for a, b in bounds])
    found = held.each(lambda run, _: run[:2])
    changes = [partial(_merged_run, digests, merge(findings)) for digests, findings in found]
    # The runs are about equal, so the worker with the fewest threads sets the pace.
    return Remote(held.derive(changes), min(workers.values()))


def _gathered(reader: Reader, limit: float, whole_bytes: int) -> Local[Shard]:
    """The batches as one shard in memory if they take up to `limit` bytes, or else on disk."""
    batches, head, size = reader.batches(), [], 0
    for batch in batches:
        head.append(batch)
        if (size := size + batch.nbytes) > limit and len(head) > 1:
            break
    else:
        return Whole(Shard.joined(head) if head else Shard.empty())

    def run(first: Shard, rest: Iterable[Shard]) -> Iterator[Shard]:
        room = SHARD_SHARE * whole_bytes * max(1, reader.attributes / ATTRIBUTES_PER_SHARD)
        for batch in chain([first], rest):
            yield batch
            if (room := room - batch.nbytes) <= 0:
                return

    rest = chain((head.pop(0) for _ in range(len(head))), batches)
    return Local.stored(Shard.joined(run(first, rest)) for first in rest).viewed(Shard._make)


def _renumbered(attributes: np.ndarray | None, labels: np.ndarray, shard: Shard) -> Shard:
    rows = shard.rows if attributes is None else shard.rows.renumbered(attributes)
    return Shard.of(rows, shard.starts, labels[shard.gold], shard.weights)


def _read_run(read: Callable[..., Any], first: int, files: list[tuple[str, int]]) -> Any:
    for file in files:
        check_on_worker(*file)
    found = read(first, paths := [path for path, _ in files])
    return {path: _digest(path) for path in paths}, *found


def _merged_run(digests: dict[str, int], change: Callable[[Any], Any], run: Any) -> Local[Any]:
    """A worker's shards as `change` gives them, once its files are known to be unchanged."""
    again, _, shards = run
    for path in digests:
        if again[path] != digests[path]:
            raise InputError(f"{path} changed during training, or differs between the workers")
    return shards.viewed(change)


def _digest(path: str) -> int:
    digest = xxhash.xxh3_64()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.intdigest()
