"""A fitted model's answers: scores, labels, accuracy, and the files that the command writes."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._data.answering import answer_documents
from trfkit._data.cluster import spread
from trfkit._data.reading import workers_can_read
from trfkit._data.shards import Shard
from trfkit._io.documents import FORMATS, Columns
from trfkit._io.folders import files_of, name_of_all
from trfkit._io.text import Source
from trfkit._maxent import documents, examples, texts
from trfkit._maxent.examples import Schema, count_of, unlabelled
from trfkit._maxent.files import ExampleFile, FileSettings, LabelledText, sources_of, spelt
from trfkit._maxent.likelihood import with_intercept
from trfkit._native import maxent as native

_SCORES_AT_ONCE = 1 << 21  # Examples times labels, so that prediction takes flat memory.


@dataclass(frozen=True)
class Predictor:
    """What `MaxEnt` has learnt, with the settings of one call. It may travel to a worker."""

    schema: Schema
    classes: np.ndarray  # The general form has none.
    pairs: native.Pairs
    weights: np.ndarray
    settings: FileSettings
    threads: int

    @property
    def is_general(self) -> bool:
        return not len(self.classes)

    def predict(self, X: Any) -> np.ndarray:
        best = np.concatenate([np.zeros(0, int), *map(self._best, self._read(X))])
        return best if self.is_general else self.classes[best]

    def log_probabilities(self, X: Any) -> Any:
        batches = list(self._read(X))
        if self.is_general:
            return list(map(_log_softmax, self._outcome_scores(batches[0])))
        result, done = np.empty((sum(map(count_of, batches)), self.pairs.labels)), 0
        for scores in (scores for batch in batches for scores in self._scores(batch)):
            result[done : done + len(scores)] = _log_softmax(scores)
            done += len(scores)
        return result

    def write(self, source: Source, top: int | None, keep: Any, prefix: str) -> Iterator[bytes]:
        """See `MaxEnt.predict_file`."""
        sources_of(source, self.is_general)
        file, format = documents.open_file(source, self.settings, self.schema, self._places)
        if format in FORMATS:
            if top is not None:
                raise ParameterError(f"{file.name} is documents, so leave out `top=`")
            reader = documents.document_reader(self.schema, self.settings)
            kept_label, min_probability = self._kept(keep)
            answer = partial(replace(self, threads=1)._answer, kept_label)
            yield from answer_documents(
                reader,
                file,
                format,
                answer,
                self.threads,
                keep=lambda columns: columns["_keep"] >= min_probability,
                prefix=prefix,
            )
            return
        if keep is not None or prefix:
            raise ParameterError(f"{file.name} is not documents; leave out `keep=` and `prefix=`")
        batches = self._batches([documents.reader_of(file, format, self.settings, self.schema)])
        for scores in (scores for batch in batches for scores in self._scores(batch)):
            yield "".join(self._lines(scores, top)).encode()

    def evaluate(self, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        """The files of a folder are shared among threads, or among a cluster's workers."""
        sources = sources_of(X, self.is_general, labelled=self.settings.labelled, y=y)
        if not sources or sample_weight is not None or len(paths := files_of(sources)) == 1:
            return self.figures(self.tally(self.answered(X, y, sample_weight)), X)
        labels = self._folder_labels(sources)
        paths = list(map(os.path.abspath, paths)) if workers_can_read(paths) else paths
        size = documents.FILES_PER_BATCH if labels else 1
        runs = (paths[first : first + size] for first in range(0, len(paths), size))
        alone = replace(self, threads=1)
        tallies = spread(lambda run: alone.tally(alone._files(run, labels)), runs, self.threads)
        return self.figures(sum(tallies, np.zeros(4)), X)

    def answered(self, X: Any, y: Any, sample_weight: Any) -> Iterable[Shard]:
        """X in batches, with its labels' places in `classes` or -1, and any weights."""
        if sources_of(X, self.is_general, labelled=self.settings.labelled, y=y):
            if sample_weight is None:
                return self._read(X)
            shard = Shard.joined([unlabelled(Shard.empty().rows), *self._read(X)])
        else:
            if self.schema.ngrams:
                X, y = examples.texts_of(X, y, self.settings.fields(self.schema))
            shard = Shard.joined(self._read(X))
            if self.is_general:
                return [examples.with_answers(shard, y, sample_weight, True)[0]]
            places = {label: at for at, label in enumerate(self.classes.tolist())}
            gold = [places.get(label, -1) for label in examples.labels_of(y, count_of(shard))]
            shard = shard._replace(gold=np.array(gold))
        return [shard._replace(weights=examples.weights_of(sample_weight, count_of(shard)))]

    def tally(self, batches: Iterable[Shard]) -> np.ndarray:
        """The weight of the right answers and of all, the examples, and those with a new label."""
        total = np.zeros(4)
        for shard in batches:
            weights = np.ones(len(shard.gold)) if shard.weights is None else shard.weights
            best = self._best(shard)
            right = weights[shard.starts[:-1] + best if self.is_general else best == shard.gold]
            total += right.sum(), weights.sum(), len(best), (shard.gold < 0).sum()
        return total

    def figures(self, tally: np.ndarray, X: Any) -> dict[str, Any]:
        """X's figures from its tally. A file with mostly new labels is likely to be misread."""
        right, total, count, unseen = tally.tolist()
        if (sources := sources_of(X, self.is_general)) and not count:
            raise InputError(f"{name_of_all(sources)} has no examples; give at least one")
        if sources and self.settings.options.label is None and 2 * unseen > count:
            raise InputError(
                f"training never saw the labels of {unseen / count:.0%} of {name_of_all(sources)}; "
                "check their spelling and `separator=`, or name their column with `label=` to "
                "count them as errors"
            )
        return {"accuracy": right / total, "examples": int(count), "unseen_labels": int(unseen)}

    @property
    def _places(self) -> dict[str, int]:
        """Each class's place, by its spelling in a file."""
        return {spelt(label): at for at, label in enumerate(self.classes.tolist())}

    def _read(self, X: Any) -> Iterator[Shard]:
        is_lone_text = isinstance(X, str) and self.schema.ngrams and not self.settings.labelled
        if is_lone_text and X != "-" and not os.path.exists(X):
            raise InputError(f"there is no file {X!r:.60}; put a single text in a list")
        if sources := sources_of(X, self.is_general):
            return self._files(files_of(sources), self._folder_labels(sources))
        if (ngrams := self.schema.ngrams) is None:
            return iter([self.schema.encode(X, self.is_general)])
        given, _ = examples.texts_of(X, (), self.settings.fields(self.schema))
        batches = list(texts.in_batches(given))
        threads = min(self.threads, len(batches))
        return map(unlabelled, parallel.stream(ngrams.rows, batches, threads))

    def _folder_labels(self, sources: list[Source]) -> dict[str, str]:
        if self.schema.ngrams is None:
            return {}
        return documents.folder_labels(sources, self.settings, self._places)

    def _files(self, paths: list[str], labels: dict[str, str]) -> Iterator[Shard]:
        return self._batches(
            documents.opened(paths, self.settings, self.schema, labels, self._places)
        )

    def _batches(self, files: Iterable[Any]) -> Iterator[Shard]:
        places = self._places
        for file in files:
            if isinstance(file, ExampleFile) and self.schema.ngrams is None:
                file.check_for_prediction(places, self.schema)
            for batch in file.batches(self.schema, grow=False):
                gold = np.array([places.get(spelt(label), -1) for label in batch.labels], np.int32)
                shard = unlabelled(batch.rows)
                yield shard._replace(gold=gold[batch.gold]) if len(batch.gold) else shard

    def _scores(self, shard: Shard) -> Iterator[np.ndarray]:
        """[rows, labels] for one run of rows after another; at least one, which may be empty."""
        pairs, count = self.pairs, len(shard.gold)
        step = max(1, _SCORES_AT_ONCE // pairs.labels)
        for first in range(0, max(count, 1), step):
            rows = shard.rows.between(first, min(first + step, count))
            if pairs.attributes > self.schema.size:
                rows = with_intercept(rows, self.schema.size)
            matrix = native.Sparse(*rows, pairs.attributes)
            yield native.score(matrix, pairs, self.weights, self.threads)

    def _outcome_scores(self, shard: Shard) -> list[np.ndarray]:
        """In the general form, the scores of each example's outcomes."""
        return np.split(np.concatenate([*self._scores(shard)])[:, 0], shard.starts)[1:-1]

    def _best(self, shard: Shard) -> np.ndarray:
        if self.is_general:
            return np.array([each.argmax() for each in self._outcome_scores(shard)], int)
        return np.concatenate([scores.argmax(1) for scores in self._scores(shard)])

    def _lines(self, scores: np.ndarray, top: int | None) -> Iterator[str]:
        names = list(self._places)
        if top is None:
            yield from (f"{names[y]}\n" for y in scores.argmax(1).tolist())
            return
        top = min(checks.integer("top", top, 1), len(names))
        for row in np.exp(_log_softmax(scores)):
            best = np.flatnonzero(row >= np.partition(row, -top)[-top])  # Far faster than a sort.
            best = best[np.argsort(-row[best], kind="stable")[:top]]
            yield "\t".join(f"{names[y]}\t{row[y]:.6g}" for y in best) + "\n"

    def _kept(self, keep: Any) -> tuple[int, float]:
        """The place of the label that documents are kept by, and the probability that it needs."""
        if keep is None:
            return 0, 0.0
        if not isinstance(keep, tuple | list) or len(keep) != 2:
            raise ParameterError(f"keep must be a label and a probability, not {keep!r:.40}")
        if (place := self._places.get(spelt(keep[0]))) is None:
            known = ", ".join(self._places)
            raise ParameterError(f"the model has no label {keep[0]!r:.40}; it has {known:.200}")
        return place, checks.number("the probability to keep", keep[1], 0, 1)

    def _answer(self, kept_label: int, items: list[LabelledText]) -> Columns:
        p = np.exp(self.log_probabilities([item.text for item in items]))
        return {
            "predicted": self.classes[p.argmax(1)],
            "probability": p.max(1),
            "_keep": p[:, kept_label],
        }


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
