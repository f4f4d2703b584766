"""Training data: encoded once, and held in shards in memory, on disk or on workers."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import add, attrgetter
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._data.reading import read_shards
from trfkit._data.shards import Shard, Shards, Whole
from trfkit._io.features import join_offsets, spans
from trfkit._metrics.plausibility import LabelsRead
from trfkit._metrics.spans import Scheme
from trfkit._native.core import Lexicon
from trfkit._native.templates import select_names
from trfkit._tagging.chain.trellis import Trellis, log_graph, pieces
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.batch import ColumnSpec, Input, TokenBatch
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import MISSING, LabelCoder
from trfkit._tagging.inputs.tagged_file import TaggedFile, open_series

WHOLE_BYTES = 48 << 20  # Data up to this size stays in memory.
# Each use of a shard costs a few passes over the weights, so shards grow with the model. At this
# size, one takes a quarter of what L-BFGS does. Two of them are better held in memory as one.
SHARD_BYTES, SHARD_BYTES_PER_WEIGHT = 24 << 20, 32
PRESET_TOKENS = 10_000  # Enough to show what kind of labels there are.

_log = logging.getLogger("trfkit")


class Census(NamedTuple):
    tokens: int
    sequences: int  # That have a token,
    useful: int  # and a weight too.
    labels: np.ndarray  # How many tokens are known to have each.


@dataclass(frozen=True)
class Dataset:
    """Encoded training data: a row and a label's code for each token, in shards."""

    shards: Shards[Shard]
    coder: LabelCoder
    name: str

    @cached_property
    def census(self) -> Census:
        count = partial(_census, len(self.coder.labels))
        return self.shards.total(count, lambda a, b: Census(*map(add, a, b)))

    @property
    def first(self) -> Shard:
        """The first shard, which is all of the data if that is held whole."""
        return self.shards.at(0, lambda shard: shard)

    @property
    def is_complete(self) -> bool:
        """Whether every label is known."""
        return bool(self.census.labels.sum() == self.census.tokens)

    def viewed(self, change: Callable[[Shard], Shard]) -> "Dataset":
        return replace(self, shards=self.shards.viewed(change))

    def frequencies(self, attributes: int) -> np.ndarray:
        return self.shards.total(partial(frequencies, attributes), np.add)

    def renumbered(self, order: np.ndarray, attributes: int, weights: int) -> "Dataset":
        """With only the attributes in `order`, in shards that suit a model of so many weights."""
        change = partial(_renumbered, order, attributes)
        if isinstance(self.shards, Whole):
            return self.viewed(change)
        limit, size = max(SHARD_BYTES, SHARD_BYTES_PER_WEIGHT * weights), attrgetter("nbytes")
        shards = self.shards.regrouped(
            size, limit, lambda run: Shard.joined(map(change, run)), Shard._make, whole=2 * limit
        )
        return replace(self, shards=shards)

    def check_graph(self, graph: np.ndarray) -> None:
        """Refuse labels that no path through the graph can give."""
        if graph.all():
            return
        is_possible = self.shards.total(partial(_is_possible, self.coder, graph), np.append)
        if not is_possible.all():
            raise InputError(
                f"the labels of sequence {is_possible.argmin()} (from 0) of {self.name} break "
                "`allowed_transitions=`; correct them, or allow more"
            )

    def span_scheme(self) -> Scheme:
        """How the labels mark spans, to judge by the first shard."""
        gold, starts = self.shards.at(0, attrgetter("gold", "starts"))
        return Scheme.of_data(self.coder.labels, np.maximum(gold, -1), starts)

    def span_count(self, scheme: Scheme) -> int:
        def count(shard: Shard) -> int:
            return len(scheme.spans(np.maximum(shard.gold, -1), shard.starts).starts)

        return self.shards.total(count, add)

    def survey(self, source: Input, features: FeatureSet) -> None:
        """Say what was read, and refuse labels that a file's author can hardly have meant."""
        labels, census, scheme = self.coder.labels, self.census, self.span_scheme()
        features.review(source, self.frequencies, census.tokens)
        shown = ", ".join(f"{label!s:.20}" for label in labels[:8]) + ", ..." * (len(labels) > 8)
        _log.info(
            f"sequences: {census.sequences:,}; tokens: {census.tokens:,}; "
            f"labels: {len(labels):,} ({shown}); "
            + (f"spans in {scheme.name.upper()}" if scheme.describes_spans else "no spans")
        )
        gold, starts = self.shards.at(0, attrgetter("gold", "starts"))
        found = LabelsRead(self.name, labels, census.labels, self.coder.places)
        if features.segments:
            words = len(scheme.spans(gold, starts).starts)
            if words == np.count_nonzero(np.diff(starts)) < len(gold) / 4:
                problem = "every line is one word; put ASCII spaces between the words"
                raise InputError(f"{self.name}: {problem}")
        elif (given := source.file) is not None:
            found.check_candidates()
            if isinstance(spec := features.spec, ColumnSpec):
                if given.label is None and self.is_complete:
                    found.check_variety()
                if given.header is None and spec.schema.field is None and gold[0] >= 0:
                    found.check_first(gold[0], is_stray=gold[0] in scheme.strays(labels))
                if given.label is None and scheme.describes_spans and scheme.name != "io":
                    found.check_spans(scheme.strays(labels), "keep it by giving `label=`")
        elif isinstance(source, DocumentInput):
            found.check_spans((), "give it a name that differs by more")
        self.coder.name_strays(scheme)


@dataclass
class DatasetReader:
    """Encodes an input for `read_shards`. With `grow`, `features` gains the input's attributes.

    `several` are the input's files, if it has more than one, for a cluster's workers to read.
    If it `picks_preset`, the first batches' labels decide which `features` it goes on with.
    """

    source: Input
    features: FeatureSet
    coder: LabelCoder
    several: Sequence[TaggedFile] = ()
    sample_weight: Any = None
    callback: Callback | None = None
    grow: bool = True
    picks_preset: bool = False
    has_phrases: bool = field(default=False, init=False)  # Spans that capitals do not set off.
    _merger: "_FeatureMerger | None" = field(default=None, init=False)

    def dataset(self, *, whole: bool = True) -> Dataset:
        """All of the input. Unless it must be held `whole`, large data goes to disk or workers."""
        # Copies of a text share their spans, so one reader must see all the documents.
        may_deal = self.sample_weight is None and not isinstance(self.source, DocumentInput)
        shards = read_shards(self, WHOLE_BYTES, may_split=not whole, may_deal=may_deal)
        data = Dataset(shards, self.coder, self.source.name)
        if self._merger is not None:
            self.features = FeatureSet.restore(*self._merger.state())
            report(self.callback, "reading tokens", data.census.tokens)
        if not data.census.tokens:
            raise InputError(f"{data.name} has no tokens; give at least one labelled sequence")
        if not data.census.useful:
            raise InputError(f"every sequence of {data.name} has the weight 0; raise one")
        return data

    @property
    def files(self) -> list[str]:
        return [os.fspath(file.path) for file in self.several]

    @property
    def attributes(self) -> int:
        return len(self.features)

    def batches(self) -> Iterator[Shard]:
        factors, sequences, tokens = _factors(self.sample_weight), 0, 0
        for batch in self._read():
            assert batch.gold is not None
            rows = self.features.encode(batch, grow=self.grow).rows
            weights = np.ones(len(batch.starts) - 1) if batch.weights is None else batch.weights
            yield Shard.of(rows, batch.starts, batch.gold, _weighted(weights, factors, sequences))
            sequences += len(weights)
            report(self.callback, "reading tokens", tokens := tokens + len(batch.gold))
        if tokens and factors is not None and len(factors) != sequences:
            raise ParameterError(f"sample_weight must be {sequences} numbers, one a sequence")

    def _read(self) -> Iterator[TokenBatch]:
        spec = self.features.spec
        if self.picks_preset and isinstance(spec, ColumnSpec):
            spec = spec._replace(by_document=True)
        batches = (job(spec) for job in self.source.jobs(spec, self.coder, grow=self.grow))
        head: list[TokenBatch] = []
        for batch in batches if self.picks_preset else ():
            head.append(batch)
            if sum(each.starts[-1] for each in head) >= PRESET_TOKENS:
                break
        if head:
            self.features, self.has_phrases = self.features.suited_to(head, self.coder.labels)
        return itertools.chain(head, batches)

    def delegate(self) -> Callable[[int, list[str]], "DatasetReader"]:
        self._merger = _FeatureMerger(self.features)
        begun, labels, files = self._merger.state(), list(self.coder.labels), self.several
        name = self.source.name

        def on_worker(first: int, paths: list[str]) -> DatasetReader:
            own = [replace(x, path=path) for x, path in zip(files[first:], paths, strict=False)]
            source = open_series(name, own, documents=False)
            return DatasetReader(source, FeatureSet.restore(*begun), LabelCoder(labels))

        return on_worker

    def findings(self) -> tuple[dict[str, np.ndarray], LabelCoder]:
        return self.features.select().state()[1], self.coder

    def merge(self, findings: Any) -> tuple[np.ndarray, np.ndarray]:
        """Take in a worker's findings. Returns our numbers for its attributes and codes."""
        assert self._merger is not None
        (arrays, other), code = findings, self.coder.code
        labels = [code(label, other.places.get(label, "a label")) for label in other.labels]
        sets = [
            code({other.labels[k] for k in np.flatnonzero(members)}, "a label")
            for members in other.candidates()[1:]
        ]
        return self._merger.add(arrays), np.array([*labels, *sets[::-1], MISSING], np.int32)


class _FeatureMerger:
    """Numbers the attributes that several workers found, as a single reader would have.

    It works on the arrays of `FeatureSet.state`. Only the first source has attributes to gain.
    """

    def __init__(self, features: FeatureSet) -> None:
        self._meta, self._arrays = features.select().state()
        self._count = len(features)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray], int]:
        """For `FeatureSet.restore`."""
        return self._meta, dict(self._arrays), self._count

    def add(self, found: dict[str, np.ndarray]) -> np.ndarray:
        """Take in a copy of the features that has grown, and give its attributes' numbers here."""
        before = len(self._arrays["name_offsets"]) - 1
        places = self._add_keys(found) if "keys" in found else self._add_names(found)
        count = len(self._arrays["name_offsets"]) - 1
        if "source_numbers" not in found:
            self._count = count
            return places
        numbers = np.insert(self._arrays["source_numbers"], before, np.full(count - before, -1))
        theirs = found["source_numbers"]
        if len(theirs) - len(places) != len(numbers) - count:
            raise NotImplementedError("workers cannot share a second feature source that grows")
        places = np.append(places, np.arange(count, len(numbers)))
        places = places[np.argsort(theirs)[np.count_nonzero(theirs < 0) :]]
        new = places[numbers[places] < 0]
        numbers[new] = self._count + np.arange(len(new))
        self._arrays["source_numbers"], self._count = numbers, self._count + len(new)
        return numbers[places]

    def _add_keys(self, found: dict[str, np.ndarray]) -> np.ndarray:
        own, keys = self._arrays, found["keys"]
        order, places = np.argsort(own["keys"]), np.full(len(keys), -1, np.int32)
        if len(order):
            nearest = order[np.searchsorted(own["keys"][order], keys).clip(max=len(order) - 1)]
            places[:] = np.where(own["keys"][nearest] == keys, nearest, -1)
        new = np.flatnonzero(places < 0)
        places[new] = len(order) + np.arange(len(new))
        text, offsets = select_names(found["names"], found["name_offsets"], new)
        own["keys"], own["names"] = np.append(own["keys"], keys[new]), np.append(own["names"], text)
        own["name_offsets"] = join_offsets([own["name_offsets"], offsets])
        return places

    def _add_names(self, found: dict[str, np.ndarray]) -> np.ndarray:
        own = self._arrays
        lexicon, theirs = (Lexicon.from_arrays(x["names"], x["name_offsets"]) for x in (own, found))
        places = np.fromiter(map(lexicon.add, theirs), np.int32, len(theirs))
        own["names"], own["name_offsets"] = lexicon.to_arrays()
        return places


def token_weights(shard: Shard) -> np.ndarray:
    return np.repeat(shard.weights, np.diff(shard.starts))


def useful_sequences(shard: Shard) -> np.ndarray:
    """The numbers of the sequences that have a token and a weight."""
    return np.flatnonzero((np.diff(shard.starts) > 0) & (shard.weights > 0))


def previous_labels(shard: Shard, at_start: int = -1) -> np.ndarray:
    """The code of the token before each."""
    before = np.roll(shard.gold, 1)
    before[shard.starts[shard.starts < len(before)]] = at_start
    return before


def take(shard: Shard, numbers: np.ndarray) -> Shard:
    """The sequences with these numbers, in that order."""
    starts, tokens = spans(shard.starts, numbers)
    return Shard.of(shard.rows.take(tokens), starts, shard.gold[tokens], shard.weights[numbers])


def frequencies(attributes: int, shard: Shard) -> np.ndarray:
    """How often each of so many attributes occurs in the sequences that have a weight."""
    shard = shard if shard.weights.all() else take(shard, useful_sequences(shard))
    result = np.zeros(attributes, np.int64)
    np.add.at(result, shard.attributes, 1)  # bincount would copy the entries, at 64 bits.
    return result


def _census(labels: int, shard: Shard) -> Census:
    counts = np.bincount(shard.gold[shard.gold >= 0], minlength=labels)
    filled = int(np.count_nonzero(np.diff(shard.starts)))
    return Census(len(shard.gold), filled, len(useful_sequences(shard)), counts)


def _renumbered(order: np.ndarray, attributes: int, shard: Shard) -> Shard:
    rows = shard.rows.restricted(order, attributes)
    # Entries of zero counted as seen, and from here on would only cost time.
    if rows.values is not None and not rows.values.all():
        rows = rows.kept(rows.values != 0)
    if rows.values is not None and (rows.values == 1).all():
        rows = rows._replace(values=None)
    return shard._replace(**rows._asdict())


def _is_possible(coder: LabelCoder, graph: np.ndarray, shard: Shard) -> np.ndarray:
    """For each sequence, whether a path through the graph fits its labels."""
    labels, scores, found = graph.shape[1], log_graph(graph), [np.ones(0, bool)]
    for first, last in pieces(shard.starts, labels):
        starts = shard.starts[first : last + 1]
        allowed = log_graph(coder.allowed(shard.gold[starts[0] : starts[-1]]))
        trellis = Trellis.of(allowed, starts - starts[0], np.zeros((labels, labels)))
        failures = np.append(0, (trellis.constrained(scores).viterbi(consume=True) < 0).cumsum())
        found.append(np.diff(failures[trellis.starts]) == 0)
    return np.concatenate(found)


def _factors(sample_weight: Any) -> np.ndarray | None:
    try:
        return None if sample_weight is None else np.fromiter(sample_weight, np.float64)
    except (TypeError, ValueError):
        return np.empty(0)


def _weighted(weights: np.ndarray, factors: np.ndarray | None, before: int) -> np.ndarray:
    """A batch's weights times their factors. Too few factors are refused at the input's end."""
    if factors is not None and len(factors) >= before + len(weights):
        weights = weights * factors[before : before + len(weights)]
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < 1e30)))):
        raise InputError(
            f"sequence {before + bad[0]} has the weight {weights[bad[0]]}; a weight "
            "(sample_weight) must be finite and at least 0"
        )
    return weights.astype(np.float32)
