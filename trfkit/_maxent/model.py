"""The maximum-entropy estimator."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.parallel import thread_count
from trfkit._core.progress import Callback
from trfkit._data.shards import Shards
from trfkit._estimator import Estimator, State
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.layout import Column, TableOptions
from trfkit._io.tables import TrainingLayout
from trfkit._io.text import Source
from trfkit._maxent import comparison, features
from trfkit._maxent.examples import Examples, one_column, outcome_targets, plain_labels
from trfkit._maxent.files import spelt
from trfkit._maxent.inputs import FileSettings, Schema
from trfkit._maxent.likelihood import MaxEntLikelihood, deciding_arrays
from trfkit._maxent.preparation import TrainingSet
from trfkit._maxent.training import train_plainly, train_quickly
from trfkit._native import maxent as native
from trfkit._native.core import Lexicon
from trfkit._optim import batch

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
    file_format: how files are read: "text", "values" (NAME:NUMBER) or "svmlight".
    separator, header: how a file's rows are split, and whether one names the columns.
    label, word, id: a file's columns of the label, the text and an id, by number or name. Later
        files are read as training's was, unless they have a layout of their own.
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
        file_format: str = "text",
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
        run = self._saved_params() | {"threads": None}
        progress = Checkpoint(checkpoint, run, deciding_arrays(parts, learner._pairs))
        learner._train(train_quickly, parts, self.algorithm, callback, checkpoint=progress)
        vars(self).update(vars(learner))
        return self

    def predict(self, X: Any, *, encoding: str = "utf-8") -> np.ndarray:
        """Each example's likeliest label; in the general form, its likeliest outcome's position."""
        self._require_fitted()
        best = self._best(self._read(X, encoding))
        return best if self._general else self.classes_[best]

    def predict_log_proba(self, X: Any, *, encoding: str = "utf-8") -> Any:
        """ln p as (examples, classes); in the general form, an array for each example."""
        return self._distributions(X, encoding, lambda log_p: log_p)

    def predict_proba(self, X: Any, *, encoding: str = "utf-8") -> Any:
        """p as (examples, classes); in the general form, an array for each example."""
        return self._distributions(X, encoding, np.exp)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, encoding: str = "utf-8"
    ) -> float:
        """Accuracy. A label that training never saw is an error."""
        self._require_fitted()
        return self._scorer(self._read(X, encoding), y, sample_weight)()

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
        """Train with each of `algorithms` and give its figures. This model is left as it is.

        By default, all that suit the data and the penalty take part. `max_seconds` limits each,
        and `plot` names a picture of their convergence against time.
        """
        names = comparison.check_request(algorithms, self.l1, self.l2, max_seconds, plot)
        learner = type(self)(**self.get_params()).set_params(algorithm="lbfgs")
        parts = learner._prepare(X, y, None, encoding, whole=True)
        [likelihood], accuracy = parts.each(lambda part: part), None
        if X_test is not None:
            accuracy = learner._scorer(learner._read(X_test, encoding), y_test, None)

        def train(algorithm: str, monitor: batch.Monitor) -> batch.Result:
            return learner._train(train_plainly, parts, algorithm, callback, monitor=monitor)

        names = comparison.choose(names, self.l1, self.l2, likelihood)
        return comparison.run(names, train, accuracy, likelihood, max_seconds, plot)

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
            raise AttributeError(
                "n_features_in_ needs training on columns, not on sets of features"
            )
        return columns

    @property
    def coef_(self) -> np.ndarray:
        """The weights as (classes, attributes); one row in the general form."""
        self._require_fitted()
        table = self._table()[: len(self._lexicon)].T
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
        """What a table's options led to is saved as state, which binds later files less."""
        params = super()._saved_params()
        return {name: value for name, value in params.items() if name not in _TABLE_OPTIONS}

    def _file_settings(self, encoding: str) -> FileSettings:
        options = TableOptions(**{name: getattr(self, name) for name in _TABLE_OPTIONS})
        if self.file_format == "svmlight" and options != TableOptions():
            raise ParameterError("svmlight has a fixed layout; leave out the options for columns")
        return FileSettings(self.file_format, encoding, options)

    def _check_params(self) -> None:
        batch.check_algorithm(self.algorithm, self.l1, self.l2)
        checks.choice("form", self.form, ("labels", "general"))
        checks.choice("pairs", self.pairs, ("all", "seen"))
        checks.choice("file_format", self.file_format, native.FORMATS)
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
        general, settings = self.form == "general", self._file_settings(encoding)
        threads = thread_count(self.threads)
        training = TrainingSet.read(X, y, sample_weight, settings, general, whole)
        self._labels = training.labels
        parts, self._schema, self._pairs = training.likelihoods(
            seen=self.pairs == "seen",
            min_count=self.min_count,
            intercept=bool(self.intercept),
            threads=threads,
        )
        return parts

    def _train(
        self,
        train: Callable[..., batch.Result],
        parts: Shards[MaxEntLikelihood],
        algorithm: str,
        callback: Callback | None,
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

    def _read(self, X: Any, encoding: str) -> Examples:
        return self._schema.read(X, self._general, self._file_settings(encoding))

    def _scores(self, examples: Examples) -> Iterator[np.ndarray]:
        """[rows, labels] for one run of rows after another; at least one, which may be empty."""
        count, step = int(examples.starts[-1]), max(1, _SCORES_AT_ONCE // self._pairs.labels)
        for first in range(0, max(count, 1), step):
            part = examples.rows.between(first, min(first + step, count))
            rows = features.design(part, len(self._lexicon), self._has_intercept)
            yield native.score(rows, self._pairs, self._weights, thread_count(self.threads))

    def _outcome_scores(self, examples: Examples) -> list[np.ndarray]:
        """In the general form, for each example."""
        return np.split(np.concatenate([*self._scores(examples)])[:, 0], examples.starts)[1:-1]

    def _best(self, examples: Examples) -> np.ndarray:
        if self._general:
            return np.array([each.argmax() for each in self._outcome_scores(examples)], int)
        return np.concatenate([scores.argmax(1) for scores in self._scores(examples)])

    def _likeliest(self, examples: Examples, top: int) -> Iterator[list[tuple[int, float]]]:
        """For each example, the numbers and probabilities of its `top` likeliest labels."""
        for scores in self._scores(examples):
            p = np.exp(_log_softmax(scores))
            floors = np.partition(p, -(top := min(top, p.shape[1])))[:, -top]
            for row, floor in zip(p, floors, strict=True):
                labels = np.flatnonzero(row >= floor)  # Sorting all of them would take far longer.
                labels = labels[np.argsort(-row[labels], kind="stable")[:top]]
                yield list(zip(labels.tolist(), row[labels].tolist(), strict=True))

    def _distributions(
        self, X: Any, encoding: str, finish: Callable[[np.ndarray], np.ndarray]
    ) -> Any:
        self._require_fitted()
        examples = self._read(X, encoding)
        if self._general:
            return [finish(_log_softmax(each)) for each in self._outcome_scores(examples)]
        result, done = np.empty((examples.size, self._pairs.labels)), 0
        for scores in self._scores(examples):
            result[done : done + len(scores)] = finish(_log_softmax(scores))
            done += len(scores)
        return result

    def _scorer(self, examples: Examples, y: Any, sample_weight: Any) -> Callable[[], float]:
        """Check the answers now; the result gives the accuracy of whatever weights are then set."""
        if self._general:
            counts = outcome_targets(examples, y, sample_weight).counts
            firsts = examples.starts[:-1]
            return lambda: float(counts[firsts + self._best(examples)].sum() / counts.sum())
        gold = self._label_numbers(examples, y)
        weights = examples.weights(sample_weight)
        return lambda: float(np.average(self._best(examples) == gold, weights=weights))

    def _label_numbers(self, examples: Examples, y: Any) -> np.ndarray:
        """Each answer's place in `classes_`, or -1."""
        numbers = {label: number for number, label in enumerate(self._labels)}
        if examples.labels is not None:  # A file spells numbers out.
            numbers = {spelt(label): number for label, number in numbers.items()}
        return np.array(
            [numbers.get(label, -1) for label in plain_labels(examples.answers(one_column(y)))]
        )

    def _table(self) -> np.ndarray:
        pairs = self._pairs
        if pairs.starts is None:
            return self._weights.reshape(pairs.attributes, pairs.labels).copy()
        table = np.zeros((pairs.attributes, pairs.labels))
        owners = np.repeat(np.arange(pairs.attributes), np.diff(pairs.starts))
        table[owners, pairs.label_of] = self._weights
        return table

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
            "objective": self.objective_,
            "iterations": self.n_iter_,
            "stop_reason": self.stop_reason_,
        }
        return meta, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        lexicon = Lexicon.from_arrays(arrays["attribute_text"], arrays["attribute_offsets"])
        layout = TrainingLayout(*meta["layout"]) if meta.get("layout") else None
        self._schema = Schema(lexicon, meta["width"], tuple(meta.get("columns", ())), layout)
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
