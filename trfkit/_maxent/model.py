"""The maximum-entropy estimator."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.parallel import thread_count
from trfkit._core.progress import Callback
from trfkit._data.shards import Shard, Shards, Whole
from trfkit._estimator import Estimator, State
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.folders import name_of_all
from trfkit._io.layout import Column, TableOptions
from trfkit._io.tables import TrainingLayout
from trfkit._io.text import Source
from trfkit._maxent import examples, files, likelihood, training
from trfkit._maxent.examples import Schema, count_of
from trfkit._maxent.files import FileSettings, spelt
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._maxent.reading import read_files
from trfkit._native import maxent as native
from trfkit._native.core import Lexicon
from trfkit._optim import batch
from trfkit._plots.canvas import check_picture

_HISTORY_KEYS = ("objective", "gradient_norm", "evaluations", "seconds")
_TABLE_OPTIONS = tuple(asdict(TableOptions()))
_SCORES_AT_ONCE = 1 << 21  # Examples times labels, so that prediction takes flat memory.


class MaxEnt(Estimator):
    """A conditional maximum-entropy model, also known as multinomial logistic regression.

    It minimises Σ −ln p(y | x) + l1·Σ|w| + l2·Σw². `X` is a file's or a folder's name, a list of
    `Path`s, a data frame, a dense or sparse matrix, or any iterable of feature dicts or lists.

    algorithm: "lbfgs", "owlqn", "cg-prp", "cg-fr", "steepest", "iis" or "gis".
    form: "labels" has a weight for each (attribute, label) pair. In the "general" form each outcome
        brings its own features: `X[i]` lists example i's outcomes, and `y[i]` is the position of
        the one observed, or a count for each.
    intercept: give each label a weight of its own, without a penalty.
    pairs: "all", or only those "seen" in training.
    min_count: leave out attributes that occur less often; with "seen", pairs.
    tolerance: stop once the objective is provably within this fraction of its optimum. With l2 = 0,
        stop once the gradient's norm is this fraction of the objective.
    max_iterations: stop with a warning after this many; by default 100,000.
    file_format: "text", "values" (NAME:NUMBER) or "svmlight"; by default it is recognised.
    separator, header: how a file's rows are split, and whether one names the columns.
    label, word, id: a file's columns of the label, the text and an id, by number or name. Later
        files are read as training's was, unless they have a layout of their own. `label=False`
        says that they have no labels.
    """

    _kind = "maxent"

    def __init__(
        self,
        *,
        algorithm: str = "lbfgs",
        l1: float = 0.0,
        l2: float = 1.0,
        form: str = "labels",
        intercept: bool = False,
        pairs: str = "all",
        min_count: int = 1,
        tolerance: float = 1e-6,
        max_iterations: int | None = None,
        file_format: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        label: Column = None,
        word: Column = None,
        id: Column = None,
        threads: int | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.l1 = l1
        self.l2 = l2
        self.form = form
        self.intercept = intercept
        self.pairs = pairs
        self.min_count = min_count
        self.tolerance = tolerance
        self.max_iterations = max_iterations
        self.file_format = file_format
        self.separator = separator
        self.header = header
        self.label = label
        self.word = word
        self.id = id
        self.threads = threads

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        encoding: str = "utf-8",
        checkpoint: Source | None = None,
        callback: Callback | None = None,
    ) -> "MaxEnt":
        """Train afresh. A file brings its own labels.

        Training saves to `checkpoint` about once a minute, and resumes from that file if it exists.
        """
        # A copy learns, so that an error or Ctrl-C leaves an earlier fit whole.
        learner = type(self)(**self.get_params())
        # IIS's terms are of all the data at once.
        parts = learner._prepare(X, y, sample_weight, encoding, whole=self.algorithm == "iis")
        run = self._saved_params() | {
            "threads": None,
            "file_format": self.file_format or learner._schema.format or "text",
        }
        progress = Checkpoint(checkpoint, run, likelihood.deciding_arrays(parts, learner._pairs))
        learner._train(training.train_quickly, parts, callback, self.algorithm, checkpoint=progress)
        vars(self).update(vars(learner))
        return self

    def predict(self, X: Any, *, encoding: str = "utf-8") -> np.ndarray:
        """Each example's likeliest label; in the general form, its likeliest outcome's position."""
        best = np.concatenate([np.zeros(0, int), *map(self._best, self._read(X, encoding))])
        return best if self._general else self.classes_[best]

    def predict_log_proba(self, X: Any, *, encoding: str = "utf-8") -> Any:
        """ln p as (examples, classes); in the general form, an array for each example."""
        batches = list(self._read(X, encoding))
        if self._general:
            return list(map(_log_softmax, self._outcome_scores(batches[0])))
        result, done = np.empty((sum(map(count_of, batches)), self._pairs.labels)), 0
        for scores in (scores for each in batches for scores in self._scores(each)):
            result[done : done + len(scores)] = _log_softmax(scores)
            done += len(scores)
        return result

    def predict_proba(self, X: Any, *, encoding: str = "utf-8") -> Any:
        """p as (examples, classes); in the general form, an array for each example."""
        log_p = self.predict_log_proba(X, encoding=encoding)
        return list(map(np.exp, log_p)) if self._general else np.exp(log_p, out=log_p)

    def predict_file(
        self, source: Source, *, top: int | None = None, encoding: str = "utf-8"
    ) -> Iterator[bytes]:
        """What `trfkit maxent predict` prints, in pieces, as the file is read.

        Each example gets a line with its label, or its `top` likeliest and their probabilities.
        """
        names = list(map(spelt, self.classes_.tolist()))
        count = min(checks.integer("top", 1 if top is None else top, 1), len(names))
        for scores in (x for each in self._read(source, encoding) for x in self._scores(each)):
            if top is None:
                yield "".join(f"{names[y]}\n" for y in scores.argmax(1).tolist()).encode()
                continue
            lines = []
            for row in np.exp(_log_softmax(scores)):
                # Sorting all of the labels would take far longer.
                best = np.flatnonzero(row >= np.partition(row, -count)[-count])
                best = best[np.argsort(-row[best], kind="stable")[:count]]
                lines.append("\t".join(f"{names[y]}\t{row[y]:.6g}" for y in best) + "\n")
            yield "".join(lines).encode()

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, encoding: str = "utf-8"
    ) -> dict[str, Any]:
        """The accuracy, the number of examples, and how many have a label that training lacked."""
        return self._evaluate(self._answered(X, y, sample_weight, encoding))

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, encoding: str = "utf-8"
    ) -> float:
        """Accuracy. A label that training never saw is an error."""
        return self.evaluate(X, y, sample_weight, encoding=encoding)["accuracy"]

    def compare(
        self,
        X: Any,
        y: Any = None,
        X_test: Any = None,
        y_test: Any = None,
        *,
        algorithms: Iterable[str] | None = None,
        max_seconds: float | None = None,
        plot: Source | None = None,
        encoding: str = "utf-8",
        callback: Callback | None = None,
    ) -> list[dict[str, Any]]:
        """Malouf's comparison (CoNLL 2002): train from zero with each of `algorithms`.

        It gives each one's figures, and leaves this model as it is.
        By default, all that suit the data and the penalty take part. `max_seconds` limits each,
        and `plot` names a picture of their convergence against time.
        """
        limit = math.inf if max_seconds is None else checks.number("max_seconds", max_seconds)
        names = [algorithms] if isinstance(algorithms, str) else [*dict.fromkeys(algorithms or ())]
        if plot is not None:
            check_picture(plot)
        learner = type(self)(**self.get_params()).set_params(algorithm="lbfgs")
        parts = learner._prepare(X, y, None, encoding, whole=True)
        [whole] = parts.each(lambda part: part)
        tests = [] if X_test is None else list(learner._answered(X_test, y_test, None, encoding))
        for name in names:
            batch.check_algorithm(name, self.l1, self.l2, whole)
        train = partial(learner._train, training.train_plainly, parts, callback)
        return training.compare_trainers(
            whole,
            names or list(training.suitable_trainers(whole, self.l1, self.l2)),
            partial(train, monitor=lambda line, _: line.seconds >= limit),
            lambda: learner._evaluate(tests)["accuracy"] if tests else None,
            plot,
        )

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted. The general form has none."""
        self._require_fitted()
        is_text = not self._labels or isinstance(self._labels[0], str)
        return np.array(self._labels, object if is_text else None)

    @property
    def attributes_(self) -> list[str]:
        """The names of the columns of `coef_`. A matrix's columns are named by their numbers."""
        self._require_fitted()
        schema = self._schema
        if schema.width is None:
            return list(schema.lexicon)
        return list(schema.names or map(str, range(schema.width)))

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns of the data frame, or the file's named columns, that training had."""
        self._require_fitted()
        if not self._schema.names:
            raise AttributeError("feature_names_in_ needs training on named columns")
        return np.array(self._schema.names, object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that training had."""
        self._require_fitted()
        if not (columns := self._schema.width or len(self._schema.names)):
            raise AttributeError("n_features_in_ needs training on columns")
        return columns

    @property
    def coef_(self) -> np.ndarray:
        """The weights as (classes, attributes); one row in the general form."""
        self._require_fitted()
        pairs = self._pairs
        if pairs.starts is None:
            table = self._weights.reshape(pairs.attributes, pairs.labels).copy()
        else:
            table = np.zeros((pairs.attributes, pairs.labels))
            owners = np.repeat(np.arange(pairs.attributes), np.diff(pairs.starts))
            table[owners, pairs.label_of] = self._weights
        table = table[: len(self._lexicon)].T
        if (width := self._schema.width) is None:
            return table
        by_column = np.zeros((len(table), width))
        by_column[:, list(map(int, self._lexicon))] = table
        return by_column

    @property
    def intercept_(self) -> np.ndarray:
        """Each label's own weight; zeros without `intercept`."""
        self._require_fitted()
        labels = self._pairs.labels
        return self._weights[-labels:].copy() if self._has_intercept else np.zeros(labels)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.dict = True
        if self.form == "labels":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def _general(self) -> bool:
        return not self._labels

    @property
    def _lexicon(self) -> Lexicon:
        return self._schema.lexicon

    @property
    def _has_intercept(self) -> bool:
        return self._pairs.attributes > len(self._lexicon)

    def _saved_params(self) -> dict[str, Any]:
        """Without the table's options: later files go by the layout that those led to."""
        params = super()._saved_params()
        return {name: value for name, value in params.items() if name not in _TABLE_OPTIONS}

    def _file_settings(self, encoding: str) -> FileSettings:
        options = TableOptions(**{name: getattr(self, name) for name in _TABLE_OPTIONS})
        if self.label is False:
            options = replace(options, label=None)
        return FileSettings(self.file_format, encoding, options, self.label is not False)

    def _check_params(self) -> None:
        batch.check_algorithm(self.algorithm, self.l1, self.l2)
        checks.choice("form", self.form, ("labels", "general"))
        checks.choice("pairs", self.pairs, ("all", "seen"))
        checks.choice("file_format", self.file_format or "text", native.FORMATS)
        checks.integer("min_count", self.min_count, 1)
        if not isinstance(self.intercept, bool | np.bool_):
            raise ParameterError(f"intercept must be True or False, not {self.intercept!r}")
        if self.intercept and self.form == "general":
            raise ParameterError("an intercept cancels out in the general form; leave it off")

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, encoding: str, *, whole: bool
    ) -> Shards[MaxEntLikelihood]:
        """Read the data, and fix the labels and the pairs that have weights."""
        self._check_params()
        general, intercept = self.form == "general", bool(self.intercept)
        if sources := files.sources_of(X, general, labelled=self.label is not False, y=y):
            settings = self._file_settings(encoding)
            data, schema, self._labels = read_files(sources, settings, sample_weight, whole=whole)
        else:
            schema, shard = Schema.learn(X, general)
            shard, self._labels = examples.with_answers(shard, y, sample_weight, general)
            data = Whole(shard)
        if not len(schema.lexicon) and not intercept:
            raise InputError(
                f"{name_of_all(sources) if sources else 'X'} has no features; in a file, white "
                "space must separate the label and each feature, or else give `separator=`"
            )
        parts, self._schema, self._pairs = likelihood.likelihoods(
            data,
            schema,
            max(len(self._labels), 1),
            seen=self.pairs == "seen",
            min_count=self.min_count,
            intercept=intercept,
            threads=data.threads(thread_count(self.threads)),
        )
        return parts

    def _train(
        self,
        train: Callable[..., batch.Result],
        parts: Shards[MaxEntLikelihood],
        callback: Callback | None,
        algorithm: str,
        **options: Any,
    ) -> batch.Result:
        result = train(
            parts,
            self._pairs,
            algorithm,
            l1=self.l1,
            l2=self.l2,
            unpenalized=self._pairs.labels if self._has_intercept else 0,
            tolerance=self.tolerance,
            max_iterations=self.max_iterations,
            threads=self.threads,
            callback=callback,
            **options,
        )
        self._weights = result.weights
        self.history_ = [
            {key: getattr(line, key) for key in _HISTORY_KEYS} for line in result.history
        ]
        self.objective_, self.n_iter_ = result.objective, result.iterations
        self.stop_reason_ = result.reason
        return result

    def _read(self, X: Any, encoding: str) -> Iterator[Shard]:
        """X in batches. Those of a file have their labels' places in `classes_`, or -1."""
        if not hasattr(self, "_schema"):
            self._require_fitted()
        if sources := files.sources_of(X, self._general):
            classes = list(map(spelt, self._labels))
            return files.read_later(sources, self._file_settings(encoding), self._schema, classes)
        return iter([self._schema.encode(X, self._general)])

    def _answered(self, X: Any, y: Any, sample_weight: Any, encoding: str) -> Iterator[Shard]:
        """X in batches with their labels, and weights unless those are all 1."""
        batches = self._read(X, encoding)
        if sources := files.sources_of(X, self._general, labelled=self.label is not False, y=y):
            batches = files.checked_tests(batches, name_of_all(sources), self.label is None)
            if sample_weight is None:
                return batches
            shard = Shard.joined(batches)
        elif self._general:
            return iter([examples.with_answers(next(batches), y, sample_weight, True)[0]])
        else:
            shard, places = next(batches), {label: at for at, label in enumerate(self._labels)}
            gold = [places.get(label, -1) for label in examples.labels_of(y, count_of(shard))]
            shard = shard._replace(gold=np.array(gold))
        return iter([shard._replace(weights=examples.weights_of(sample_weight, count_of(shard)))])

    def _evaluate(self, batches: Iterable[Shard]) -> dict[str, Any]:
        right, total, count, unseen = 0.0, 0.0, 0, 0
        for shard in batches:
            weights = np.ones(len(shard.gold)) if shard.weights is None else shard.weights
            best = self._best(shard)
            right += weights[
                shard.starts[:-1] + best if self._general else best == shard.gold
            ].sum()
            total, count = total + weights.sum(), count + len(best)
            unseen += int((shard.gold < 0).sum())
        return {"accuracy": float(right / total), "examples": count, "unseen_labels": unseen}

    def _scores(self, shard: Shard) -> Iterator[np.ndarray]:
        """[rows, labels] for one run of rows after another; at least one, which may be empty."""
        pairs, count = self._pairs, len(shard.gold)
        step = max(1, _SCORES_AT_ONCE // pairs.labels)
        for first in range(0, max(count, 1), step):
            rows = shard.rows.between(first, min(first + step, count))
            if self._has_intercept:
                rows = likelihood.with_intercept(rows, pairs.attributes - 1)
            matrix = native.Sparse(*rows, pairs.attributes)
            yield native.score(matrix, pairs, self._weights, thread_count(self.threads))

    def _outcome_scores(self, shard: Shard) -> list[np.ndarray]:
        """In the general form, the scores of each example's outcomes."""
        return np.split(np.concatenate([*self._scores(shard)])[:, 0], shard.starts)[1:-1]

    def _best(self, shard: Shard) -> np.ndarray:
        if self._general:
            return np.array([each.argmax() for each in self._outcome_scores(shard)], int)
        return np.concatenate([scores.argmax(1) for scores in self._scores(shard)])

    def _is_fitted(self) -> bool:
        return hasattr(self, "_weights")

    def _state(self) -> State:
        text, offsets = self._lexicon.to_arrays()
        arrays = {"weights": self._weights, "attribute_text": text, "attribute_offsets": offsets}
        if self._pairs.starts is not None and self._pairs.label_of is not None:
            arrays |= {"pair_starts": self._pairs.starts, "pair_labels": self._pairs.label_of}
        meta = {
            "labels": self._labels,
            "intercept": self._has_intercept,
            "width": self._schema.width,
            "columns": self._schema.names,
            "layout": self._schema.layout and tuple(self._schema.layout),
            "format": self._schema.format,
            "objective": self.objective_,
            "iterations": self.n_iter_,
            "stop_reason": self.stop_reason_,
        }
        return meta, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        lexicon = Lexicon.from_arrays(arrays["attribute_text"], arrays["attribute_offsets"])
        layout = TrainingLayout(*meta["layout"]) if meta["layout"] else None
        self._schema = Schema(
            lexicon,
            meta["width"],
            tuple(meta["columns"]),
            layout,
            meta["format"],
        )
        self._labels = list(meta["labels"])
        self._pairs = native.Pairs(
            len(self._lexicon) + bool(meta["intercept"]),
            max(len(self._labels), 1),
            arrays.get("pair_starts"),
            arrays.get("pair_labels"),
        )
        weights = arrays["weights"]
        if weights.dtype != np.float64 or weights.shape != (self._pairs.size,):
            raise InputError("its weights do not fit its features")
        if len(set(self._labels)) != len(self._labels):
            raise InputError("its labels repeat")
        self._weights, self.history_ = weights, []
        self.objective_, self.n_iter_ = meta["objective"], meta["iterations"]
        self.stop_reason_ = meta["stop_reason"]

    def _describe(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm,
            "labels": len(self._labels),
            "attributes": len(self._lexicon),
            "features": self._pairs.size,
            "active_features": int(np.count_nonzero(self._weights)),
            "objective": self.objective_,
            "iterations": self.n_iter_,
            "stop_reason": self.stop_reason_,
        }


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
