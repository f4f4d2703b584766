"""A fitted model's answers: scores, labels, accuracy, and the files that the command writes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._data.answering import answer_documents
from trfkit._data.cluster import spread
from trfkit._data.reading import workers_can_read
from trfkit._io.documents import FORMATS, Columns
from trfkit._io.text import Source
from trfkit._maxent import inputs
from trfkit._maxent.inputs import ExampleInput
from trfkit._maxent.likelihood import with_intercept
from trfkit._maxent.schema import ExampleBatch, LabelledText, ReadOptions, spelt
from trfkit._native import maxent as native

_SCORES_AT_ONCE = 1 << 21  # Examples times labels, so that prediction takes flat memory.


@dataclass(frozen=True)
class Predictor:
    """What `MaxEnt` has learnt, with the options of one call. It may travel to a worker."""

    options: ReadOptions
    pairs: native.Pairs
    weights: np.ndarray

    def best(self, X: Any) -> np.ndarray:
        """The place of each example's likeliest label or outcome."""
        return np.concatenate([np.zeros(0, int), *map(self._best, self._read(X))])

    def log_probabilities(self, X: Any) -> Any:
        batches = list(self._read(X))
        if self.options.is_general:
            return list(map(_log_softmax, self._outcome_scores(batches[0])))
        result, done = np.empty((sum(batch.size for batch in batches), self.pairs.labels)), 0
        for scores in (scores for batch in batches for scores in self._scores(batch)):
            result[done : done + len(scores)] = _log_softmax(scores)
            done += len(scores)
        return result

    def write(self, source: Source, top: int | None, keep: Any, prefix: str) -> Iterator[bytes]:
        """See `MaxEnt.predict_file`."""
        options = ExampleInput.of(source, None, None, self.options).options
        file, format = inputs.open_file(source, options)
        if format in FORMATS:
            if top is not None:
                raise ParameterError(f"{file.name} is documents, so leave out `top=`")
            kept_label, min_probability = self._kept(keep)
            yield from answer_documents(
                inputs.document_reader(options),
                file,
                format,
                partial(self._on_one_thread()._answer, kept_label),
                options.threads,
                keep=lambda columns: columns["_keep"] >= min_probability,
                prefix=prefix,
            )
        elif keep is not None or prefix:
            raise ParameterError(f"{file.name} is not documents; leave out `keep=` and `prefix=`")
        else:
            for batch in inputs.read_file(file, format, options):
                yield from ("".join(self._lines(x, top)).encode() for x in self._scores(batch))

    def evaluate(self, given: ExampleInput) -> dict[str, Any]:
        """The files of a folder are shared among threads, or among a cluster's workers."""
        if len(paths := given.paths) < 2 or not given.is_divisible:
            return figures_of(self.tally(given.batches()), given)
        paths = list(map(os.path.abspath, paths)) if workers_can_read(paths) else paths
        size, alone = inputs.FILES_PER_BATCH if given.folders else 1, self._on_one_thread()
        runs = (paths[first : first + size] for first in range(0, len(paths), size))
        tallies = spread(
            lambda run: alone.tally(replace(given, paths=run).batches()), runs, self.options.threads
        )
        return figures_of(sum(tallies, np.zeros(4)), given)

    def tally(self, batches: Iterable[ExampleBatch]) -> np.ndarray:
        """The weight of the right answers and of all, the examples, and those with a new label."""
        total, places = np.zeros(4), self.options.places
        places = places | {label: at for at, label in enumerate(self.options.classes)}
        for batch in batches:
            weights = np.ones(batch.size) if batch.weights is None else batch.weights
            if batch.starts is None:
                own = [places.get(label, places.get(spelt(label), -1)) for label in batch.labels]
                gold = np.array(own)[batch.gold]
                right, unseen = self._best(batch) == gold, (gold < 0).sum()
            else:
                right, unseen = batch.starts[:-1] + self._best(batch), 0
            total += weights[right].sum(), weights.sum(), batch.size, unseen
        return total

    def _read(self, X: Any) -> Iterator[ExampleBatch]:
        if self.options.schema.ngrams and isinstance(X, str) and X != "-" and not os.path.exists(X):
            raise InputError(f"there is no file {X!r:.60}; put a single text in a list")
        return ExampleInput.of(X, None, None, self.options).batches()

    def _on_one_thread(self) -> "Predictor":
        return replace(self, options=replace(self.options, threads=1))

    def _scores(self, batch: ExampleBatch) -> Iterator[np.ndarray]:
        """[rows, labels] for one run of rows after another; at least one, which may be empty."""
        pairs, count = self.pairs, len(batch.rows.offsets) - 1
        step = max(1, _SCORES_AT_ONCE // pairs.labels)
        for first in range(0, max(count, 1), step):
            rows = batch.rows.between(first, min(first + step, count))
            if pairs.attributes > batch.schema.size:
                rows = with_intercept(rows, batch.schema.size)
            matrix = native.Sparse(*rows, pairs.attributes)
            yield native.score(matrix, pairs, self.weights, self.options.threads)

    def _outcome_scores(self, batch: ExampleBatch) -> list[np.ndarray]:
        """In the general form, the scores of each example's outcomes."""
        assert batch.starts is not None
        return np.split(np.concatenate([*self._scores(batch)])[:, 0], batch.starts)[1:-1]

    def _best(self, batch: ExampleBatch) -> np.ndarray:
        if self.options.is_general:
            return np.array([each.argmax() for each in self._outcome_scores(batch)], int)
        return np.concatenate([scores.argmax(1) for scores in self._scores(batch)])

    def _lines(self, scores: np.ndarray, top: int | None) -> list[str]:
        names = list(self.options.places)
        if top is None:
            return list(map([f"{name}\n" for name in names].__getitem__, scores.argmax(1).tolist()))
        top, lines = min(checks.integer("top", top, 1), len(names)), []
        for row in np.exp(_log_softmax(scores)):
            best = np.flatnonzero(row >= np.partition(row, -top)[-top])  # Far faster than a sort.
            best = best[np.argsort(-row[best], kind="stable")[:top]]
            lines.append("\t".join(f"{names[y]}\t{row[y]:.6g}" for y in best) + "\n")
        return lines

    def _kept(self, keep: Any) -> tuple[int, float]:
        """The place of the label that documents are kept by, and the probability that it needs."""
        if keep is None:
            return 0, 0.0
        if not isinstance(keep, tuple | list) or len(keep) != 2:
            raise ParameterError(f"keep must be a label and a probability, not {keep!r:.40}")
        if (place := self.options.places.get(spelt(keep[0]))) is None:
            known = ", ".join(self.options.places)
            raise ParameterError(f"the model has no label {keep[0]!r:.40}; it has {known:.200}")
        return place, checks.number("the probability to keep", keep[1], 0, 1)

    def _answer(self, kept_label: int, items: list[LabelledText]) -> Columns:
        p = np.exp(self.log_probabilities([text for _, text, _ in items]))
        return {
            "predicted": as_array(self.options.classes)[p.argmax(1)],
            "probability": p.max(1),
            "_keep": p[:, kept_label],
        }


def figures_of(tally: np.ndarray, given: ExampleInput) -> dict[str, Any]:
    """What `MaxEnt.evaluate` gives. A file with mostly new labels is likely to be misread."""
    right, total, count, unseen = tally.tolist()
    if not count:
        raise InputError(f"{given.name} has no examples; give at least one")
    if given.paths and given.options.table.label is None and 2 * unseen > count:
        raise InputError(
            f"training never saw the labels of {unseen / count:.0%} of {given.name}; check their "
            "spelling and `separator=`, or name their column with `label=` to count them as errors"
        )
    return {"accuracy": right / total, "examples": int(count), "unseen_labels": int(unseen)}


def as_array(labels: Sequence[Any]) -> np.ndarray:
    return np.array(labels, object if not labels or isinstance(labels[0], str) else None)


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
