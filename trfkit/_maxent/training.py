"""One training: its data, the pairs that get weights, the defaults that suit, and its trainers."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._data.reading import read_shards
from trfkit._data.shards import Shard, Shards, add_by_key, label_arrays, row_arrays
from trfkit._data.sum import summed
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.features import seen_pairs
from trfkit._io.text import Source
from trfkit._maxent.aids import MergedTwins, SvrgWarmStart, moments
from trfkit._maxent.doubts import LabelCensus, misreadings
from trfkit._maxent.dual import DualAscent
from trfkit._maxent.inputs import ExampleInput
from trfkit._maxent.likelihood import MaxEntLikelihood, curvature_of, stored, with_intercept
from trfkit._maxent.schema import ExampleBatch, ExampleSchema
from trfkit._native.core import Lexicon
from trfkit._native.maxent import Pairs
from trfkit._optim.batch import ALGORITHMS, Result, check_algorithm, minimize
from trfkit._plots import plot_convergence

MAX_WEIGHTS = 2**31 - 1
_FOR_FEATURES = {"algorithm": "lbfgs", "l2": 1.0, "min_count": 1, "tolerance": 1e-6}
_FOR_TEXTS = {"algorithm": "sdca", "l2": None, "min_count": 2, "tolerance": 1e-2}
_MIN_TEXTS_TO_PRUNE = 1000  # In fewer, an n-gram that one text has may be all there is to go by.
WHOLE_BYTES = 24 << 20  # Data up to this size stays in memory, where training needs ten times it.
_LABELS_SHOWN = 8

logger = logging.getLogger(__name__)


class MaxEntTraining:
    """`params` are `MaxEnt`'s, with the defaults filled in. With `whole`, the data is one shard."""

    def __init__(
        self, params: Mapping[str, Any], given: ExampleInput, whole: bool, callback: Callback | None
    ) -> None:
        _check(params)
        data, schema, self.labels = read_training(given, whole)
        sizes, labels = data.total(lambda shard: [len(shard.gold)], add), max(len(self.labels), 1)
        self.params = params = _with_defaults(params, bool(schema.ngrams), sum(sizes))
        kept, counts, pairs = _choose_pairs(data, schema.size, labels, params)
        if max(pairs.size, max(sizes) * labels) > MAX_WEIGHTS:
            raise InputError(
                f"{labels:,} labels are too many for {sum(sizes):,} examples and "
                f"{pairs.size:,} weights; check that the labels are right, or raise `min_count=`"
            )
        self.schema, restricted = schema.keeping(kept, counts[kept])
        threads = data.threads(given.options.threads)

        def likelihood(shard: Shard) -> MaxEntLikelihood:
            rows = restricted(shard.rows)
            rows = with_intercept(rows, len(kept)) if pairs.attributes > len(kept) else rows
            return MaxEntLikelihood.of(Shard.of(rows, *shard[3:]), pairs, threads)

        self.pairs, self._parts, self._callback = pairs, data.viewed(likelihood), callback
        self._unpenalized = labels if params["intercept"] else 0

    def deciding_arrays(self) -> Iterator[np.ndarray | None]:
        """The arrays that decide what training finds, by which a checkpoint knows its data."""
        shards = self._parts.viewed(lambda part: part.shard)
        yield from row_arrays(shards, np.float64)
        yield from (self.pairs.starts, self.pairs.label_of)
        yield from label_arrays(shards)

    def run(self, checkpoint: Checkpoint) -> Result:
        """Train, with the aids that suit the trainer. This settles `params["l2"]`."""
        params, parts, pairs = self.params, self._parts, self.pairs
        if params["algorithm"] == "sdca":
            dual = DualAscent(parts, self._callback)
            limits = params["tolerance"], params["max_iterations"]
            result = dual.minimize(params["l2"], *limits, checkpoint)
            params["l2"] = dual.l2
            return result
        l2, options = self._l2(), dict[str, Any](checkpoint=checkpoint)
        if params["algorithm"] not in ("lbfgs", "owlqn"):
            return self._minimize(summed(stored(parts)), pairs, **options)
        if params["l1"]:  # Merging twins would change Σ|w|.
            options["curvature"] = curvature_of(pairs, *parts.total(moments, add))
            return self._minimize(summed(stored(parts)), pairs, **options)
        twins = MergedTwins.of(parts, pairs, params["intercept"])
        parts, pairs = stored(parts.viewed(twins.merged)), twins.pairs
        problem, (counts, squares) = summed(parts), parts.total(moments, add)
        options["curvature"] = curvature_of(pairs, counts, squares)
        if params["max_iterations"] is None:  # A limit is on the trainer that was named.
            svrg = SvrgWarmStart(parts, problem, pairs, float(squares.sum()), l2, self._unpenalized)
            options["warm_start"] = svrg.points(checkpoint)
        result = self._minimize(problem, pairs, **options)
        return replace(result, weights=twins.expand(result.weights))

    def compare(
        self,
        names: list[str],
        max_seconds: float,
        accuracy: Callable[[np.ndarray], float | None],
        plot: Source | None,
    ) -> list[dict[str, Any]]:
        """Each trainer's figures. The divergence is KL(data ‖ model), in nats for each example."""
        [whole], figures, curves = self._parts.each(lambda part: part), [], {}
        min_loss, count = whole.min_loss(), float(whole.targets.counts.sum())
        for name in self._able(names, whole):
            result = self._minimize(
                summed(self._parts),
                self.pairs,
                algorithm=name,
                monitor=lambda line, _: line.seconds >= max_seconds,
            )
            last = result.history[-1]
            curves[name] = [(line.seconds, line.objective) for line in result.history]
            figures.append(
                {
                    "algorithm": name,
                    "divergence": (last.loss - min_loss) / count,
                    "objective": last.objective,
                    "iterations": last.number,
                    "evaluations": last.evaluations,
                    "seconds": last.seconds,
                    "accuracy": accuracy(result.weights),
                    "stop_reason": "max_seconds" if result.reason == "stopped" else result.reason,
                }
            )
        if plot is not None:
            plot_convergence(curves, plot)
        return figures

    def _able(self, names: list[str], whole: MaxEntLikelihood) -> list[str]:
        """The named trainers, all of which must suit the data; or else those that do."""
        # L-BFGS and OWL-QN are one trainer, named by whether there is an L1 penalty.
        l1, able = self.params["l1"], []
        for name in names or (x for x in ALGORITHMS if x != ("lbfgs" if l1 else "owlqn")):
            try:
                check_algorithm(name, l1, self._l2(), whole)
                able.append(name)
            except ParameterError as error:
                if names:
                    raise
                logger.warning("left out of the comparison: %s", error)
        return able

    def _l2(self) -> float:
        if self.params["l2"] is None:
            self.params["l2"] = DualAscent(self._parts, self._callback).choose_penalty()
        return float(self.params["l2"])

    def _minimize(self, problem: Any, pairs: Pairs, **options: Any) -> Result:
        names = "algorithm", "l1", "l2", "tolerance", "max_iterations", "threads"
        options = {name: self.params[name] for name in names} | options
        options |= {"unpenalized": self._unpenalized, "callback": self._callback}
        return minimize(problem, np.zeros(pairs.size), **options)


def _check(params: Mapping[str, Any]) -> None:
    """Before any data is read."""
    own = _FOR_FEATURES | {name: value for name, value in params.items() if value is not None}
    algorithm = "lbfgs" if own["algorithm"] == "sdca" else own["algorithm"]
    check_algorithm(algorithm, params["l1"], own["l2"])
    checks.choice("form", params["form"], ("labels", "general"))
    checks.choice("pairs", params["pairs"], ("all", "seen"))
    checks.integer("min_count", own["min_count"], 1)
    if not isinstance(intercept := params["intercept"], bool | np.bool_):
        raise ParameterError(f"intercept must be True or False, not {intercept!r}")
    if intercept and params["form"] == "general":
        raise ParameterError("an intercept cancels out in the general form; leave it off")


def _with_defaults(params: Mapping[str, Any], are_texts: bool, examples: int) -> dict[str, Any]:
    defaults: dict[str, Any] = dict(_FOR_TEXTS if are_texts else _FOR_FEATURES)
    if examples < _MIN_TEXTS_TO_PRUNE:
        defaults["min_count"] = 1
    is_plain = params["pairs"] == "all" and not params["intercept"] and not params["l1"]
    if not (are_texts and is_plain and params["l2"] != 0):
        defaults["algorithm"] = "lbfgs"
        if params["algorithm"] == "sdca":
            raise ParameterError("sdca is for texts, with l2 alone, all pairs and no intercept")
    return {name: defaults.get(name) if own is None else own for name, own in params.items()}


def _choose_pairs(
    data: Shards[Shard], attributes: int, labels: int, params: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray, Pairs]:
    """The attributes that keep a weight, every attribute's count, and the pairs of those kept."""
    min_count, intercept = params["min_count"], bool(params["intercept"])
    if not attributes and not intercept:
        raise InputError(
            "the examples have no features; in a file, white space must separate the label and "
            "each feature, or else give `separator=`"
        )
    if params["pairs"] == "seen":
        keys, counts = data.total(lambda shard: _seen_pairs(shard, attributes), add_by_key)
        owners, label_of = np.divmod(keys[counts >= min_count], 1 << 32)
        kept, sizes = np.unique(owners, return_counts=True)
        counts = np.bincount(keys >> 32, counts, attributes)
        if intercept:
            sizes, label_of = np.r_[sizes, labels], np.r_[label_of, :labels]
        pairs = Pairs(len(sizes), labels, np.r_[0, np.cumsum(sizes)], label_of)
    else:
        counts = data.total(lambda shard: np.bincount(shard.attributes, None, attributes), add)
        kept = np.flatnonzero(counts >= min_count)
        pairs = Pairs(len(kept) + intercept, labels)
    if pairs.size == 0:
        raise InputError(f"no feature occurs {min_count} times; lower `min_count=`")
    return kept, counts, pairs


def _seen_pairs(shard: Shard, attributes: int) -> tuple[np.ndarray, np.ndarray]:
    observed = np.where(shard.weights > 0, shard.gold, -1)
    return seen_pairs(shard.rows._replace(values=None), attributes, observed)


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
