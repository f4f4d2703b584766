"""The maximum-entropy estimator."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from trfkit import _checks
from trfkit._checkpoint import Checkpoint
from trfkit._errors import InputError, ParameterError
from trfkit._estimator import Estimator, State
from trfkit._io.features import RowReader
from trfkit._io.text import Source
from trfkit._maxent import comparison, features
from trfkit._maxent.examples import (
    Examples,
    label_targets,
    outcome_targets,
    plain_labels,
    read_examples,
)
from trfkit._maxent.files import FORMATS, spelt
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._maxent.training import train_plainly, train_quickly
from trfkit._native import maxent as native
from trfkit._native.core import Lexicon
from trfkit._optim import batch
from trfkit._parallel import thread_count
from trfkit._progress import Callback

_HISTORY_KEYS = ("objective", "gradient_norm", "evaluations", "seconds")


class MaxEnt(Estimator):
    """A conditional maximum-entropy model, also known as multinomial logistic regression.

    It minimises Σ −ln p(y | x) + l1·Σ|w| + l2·Σw². `X` is a file's name, a dense or sparse matrix,
    or any iterable of feature dicts or lists.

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
    file_format: how files are read, "text" or "svmlight".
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
        likelihood = learner._prepare(X, y, sample_weight, encoding)
        run = self.get_params() | {"threads": None}
        progress = Checkpoint(checkpoint, run, likelihood.arrays())
        learner._train(train_quickly, likelihood, self.algorithm, callback, checkpoint=progress)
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
        likelihood = learner._prepare(X, y, None, encoding)
        accuracy = None
        if X_test is not None:
            accuracy = learner._scorer(learner._read(X_test, encoding), y_test, None)

        def train(algorithm: str, monitor: batch.Monitor) -> batch.Result:
            return learner._train(train_plainly, likelihood, algorithm, callback, monitor=monitor)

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
        return list(self._lexicon if self._width is None else map(str, range(self._width)))

    @property
    def coef_(self) -> np.ndarray:
        """The weights as (classes, attributes); one row in the general form."""
        self._require_fitted()
        table = self._table()[: len(self._lexicon)].T
        if self._width is None:
            return table
        by_column = np.zeros((len(table), self._width))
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
    def _has_intercept(self) -> bool:
        return self._pairs.attributes > len(self._lexicon)

    def _check_params(self) -> None:
        batch.check_algorithm(self.algorithm, self.l1, self.l2)
        _checks.choice("form", self.form, ("labels", "general"))
        _checks.choice("pairs", self.pairs, ("all", "seen"))
        _checks.choice("file_format", self.file_format, FORMATS)
        _checks.integer("min_count", self.min_count, 1)
        if not isinstance(self.intercept, bool | np.bool_):
            raise ParameterError(f"intercept must be True or False, not {self.intercept!r}")
        if self.intercept and self.form == "general":
            raise ParameterError("an intercept cancels out in the general form; leave it off")

    def _prepare(self, X: Any, y: Any, sample_weight: Any, encoding: str) -> MaxEntLikelihood:
        """Read the data, and fix the labels and the pairs that have weights."""
        self._check_params()
        threads, general = thread_count(self.threads), self.form == "general"
        lexicon = Lexicon()
        reader = RowReader(lexicon, grow=True)
        examples = read_examples(
            X, reader, general=general, file_format=self.file_format, encoding=encoding
        )
        self._labels: list[Any] = []
        if general:
            targets = outcome_targets(examples, y, sample_weight)
        else:
            targets, self._labels = label_targets(examples, y, sample_weight)
        if len(lexicon) == 0 and not self.intercept:
            raise InputError(
                f"{examples.name} has no features; in a file, white space must separate the label "
                "and each feature"
            )
        kept, rows, self._pairs = features.select(
            examples.rows,
            len(lexicon),
            targets,
            seen=self.pairs == "seen",
            min_count=self.min_count,
            intercept=bool(self.intercept),
        )
        self._lexicon = lexicon if len(kept) == len(lexicon) else Lexicon(lexicon[a] for a in kept)
        # Columns stand for attributes only if matrices were all the input.
        only_columns = reader.width is not None and all(map(str.isdecimal, self._lexicon))
        self._width = reader.width if only_columns else None
        return MaxEntLikelihood(rows, self._pairs, targets, threads)

    def _train(
        self,
        train: Callable[..., batch.Result],
        likelihood: MaxEntLikelihood,
        algorithm: str,
        callback: Callback | None,
        **options: Any,
    ) -> batch.Result:
        result = train(
            likelihood,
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
        reader = RowReader(self._lexicon, grow=False, width=self._width)
        return read_examples(
            X, reader, general=self._general, file_format=self.file_format, encoding=encoding
        )

    def _scores(self, examples: Examples) -> np.ndarray:
        rows = features.design(examples.rows, len(self._lexicon), self._has_intercept)
        return native.score(rows, self._pairs, self._weights, thread_count(self.threads))

    def _best(self, examples: Examples) -> np.ndarray:
        scores = self._scores(examples)
        if not self._general:
            return scores.argmax(1)
        return np.array([each.argmax() for each in np.split(scores, examples.starts)[1:-1]], int)

    def _distributions(
        self, X: Any, encoding: str, finish: Callable[[np.ndarray], np.ndarray]
    ) -> Any:
        self._require_fitted()
        examples = self._read(X, encoding)
        scores = self._scores(examples)
        if not self._general:
            return finish(_log_softmax(scores))
        return [
            finish(_log_softmax(each)) for each in np.split(scores[:, 0], examples.starts)[1:-1]
        ]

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
        return np.array([numbers.get(label, -1) for label in plain_labels(examples.answers(y))])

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
            "width": self._width,
            "objective": self.objective_,
            "iterations": self.n_iter_,
            "stop_reason": self.stop_reason_,
        }
        return meta, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._lexicon = Lexicon.from_arrays(arrays["attribute_text"], arrays["attribute_offsets"])
        self._labels, self._width = list(meta["labels"]), meta["width"]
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
