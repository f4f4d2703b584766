"""The maximum-entropy estimator."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._core.parallel import thread_count
from trfkit._core.progress import Callback
from trfkit._estimator import Estimator, State
from trfkit._io.layout import Column, TableOptions
from trfkit._io.text import Source
from trfkit._maxent.inputs import FORMATS, ExampleInput
from trfkit._maxent.likelihood import owners_of
from trfkit._maxent.prediction import Predictor, as_array, figures_of
from trfkit._maxent.schema import ExampleSchema, Job, NgramHasher, ReadOptions
from trfkit._native.maxent import Pairs

_HISTORY_KEYS = ("objective", "gradient_norm", "evaluations", "seconds")
_TABLE_OPTIONS = tuple(asdict(TableOptions()))
_FILE_OPTIONS = (*_TABLE_OPTIONS, "field", "skip_bad")
_TEXT_OPTIONS = ("ngrams", "char_ngrams")


@dataclass(eq=False, repr=False, kw_only=True)
class MaxEnt(Estimator):
    """A conditional maximum-entropy classifier, also known as multinomial logistic regression.

    It minimises Σ −ln p(y | x) + l1·Σ|w| + l2·Σw², so a Gaussian prior of variance σ² is l2 =
    1/(2σ²). `X` is a file's or a folder's name, a list of `Path`s, a data frame, a dense or sparse
    matrix, or any iterable of feature dicts or lists, raw texts or documents. In a dict, a number
    is a value and not a category. Labels are all strings or all numbers.

    A **raw text** is put in NFKC form and one case, and cut into words and marks; in scripts
    without spaces each character is a word. Its features are word n-grams, pairs with one word
    between, and the character n-grams of its first 512 bytes. Each kind is hashed to 2²¹ buckets.
    Values are weighted by inverse document frequency, and each text is scaled to length 1.

    In a **table**, the features are the tokens of the `word` column, or else of all columns but the
    label's and the id's. If a header names several, each token starts with its column's name, as in
    `from:Paris`. A file that is likely to be misread is refused, with the argument that lets it
    through.

    There may be 2³¹ − 1 weights, and as many examples in memory times labels. Large files wait on
    disk, at about 30 bytes for each feature of each example. "iis", `compare`, `sample_weight` and
    Python's own objects need all the data in memory.

    Args:
        algorithm: "lbfgs" (the default; OWL-QN if l1 > 0), "owlqn", conjugate gradient as "cg-prp"
            or "cg-fr", "steepest", or iterative scaling as "iis" or "gis". Only the first two take
            l1, and iterative scaling refuses negative values. Texts default to "sdca", dual
            coordinate ascent on one thread. On large data with l1 = 0 and no `max_iterations`,
            stochastic passes (SVRG) may precede L-BFGS, depending on `threads`.
        l1: The penalty that sets weights to exactly zero.
        l2: By default 1. For texts it is chosen on a held-out fifth, from 1 down to 1/256; under
            about a hundred texts it is 1/64.
        ngrams: A text's longest word n-gram, by default 2 and at most 8.
        char_ngrams: Its shortest and longest character n-grams, by default (1, 4), or 0 for none.
            With this or `ngrams`, any file is raw text.
        form: "labels" has a weight for each (attribute, label) pair. In the "general" form each
            outcome brings its own features: `X[i]` lists example i's outcomes, and `y[i]` is the
            position of the one observed, or a count for each.
        intercept: Give each label a weight of its own, without a penalty.
        pairs: "all", or only those "seen" in training.
        min_count: Leave out attributes that occur less often; with "seen", pairs. Sample weights do
            not scale the count. By default 1, or 2 from a thousand texts on.
        tolerance: Stop once the objective is provably within this fraction of its optimum. With l2
            = 0, stop once the gradient's norm is this fraction of the objective. By default 1e-6,
            and for texts 0.01.
        max_iterations: Stop with a warning after this many; by default 100,000.
        file_format: "text" (each feature is a name), "values" (NAME:NUMBER has that value, and a
            bare number is named by its place) or "svmlight"; for raw texts "jsonl", "parquet",
            "fasttext", "folders" or "lines". By default it is recognised.
        separator: What splits a file's rows.
        header: Whether a row names the columns.
        label: The label's column, by number or name, or its key in a document. False says that a
            file has no labels. Later files are read as training's was, unless they have a header.
        word: The text's column.
        id: A column of ids, which are not features.
        field: The key of a document's text, such as "meta.body".
        skip_bad: Count bad documents and leave them out, and do not stop.
        threads: All cores by default.

    Attributes:
        algorithm_: The trainer that was used.
        l2_: The penalty that was used.
        objective_: The objective where training ended.
        n_iter_: The number of iterations, stochastic passes included.
        stop_reason_: "converged", "max_iterations", or "precision" if rounding hid any more
            descent.
        history_: Each iteration's figures. It is not saved with the model.
    """

    _kind = "maxent"

    algorithm: str | None = None
    l1: float = 0.0
    l2: float | None = None
    ngrams: int | None = None
    char_ngrams: tuple[int, int] | int | None = None
    form: str = "labels"
    intercept: bool = False
    pairs: str = "all"
    min_count: int | None = None
    tolerance: float | None = None
    max_iterations: int | None = None
    file_format: str | None = None
    separator: str | None = None
    header: bool | None = None
    label: Column = None
    word: Column = None
    id: Column = None
    field: str | None = None
    skip_bad: bool = False
    threads: int | None = None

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
        from trfkit._io.checkpoint import Checkpoint
        from trfkit._maxent.training import MaxEntTraining

        given = ExampleInput.of(X, y, sample_weight, self._options("train", encoding))
        # IIS's terms are of all the data at once.
        training = MaxEntTraining(self.get_params(), given, self.algorithm == "iis", callback)
        del given  # It holds the names of attributes that `min_count` may have left out.
        schema, params = training.schema, training.params
        run = {k: v for k, v in params.items() if k not in (*_FILE_OPTIONS, *_TEXT_OPTIONS)}
        run |= {"threads": None, "file_format": self.file_format or schema.format or "text"}
        result = training.run(Checkpoint(checkpoint, run, training.deciding_arrays()))
        # Only now does the model change, so an error or Ctrl-C leaves an earlier fit whole.
        self._schema, self._labels, self._pairs = schema, training.labels, training.pairs
        self._weights = np.asarray(np.asarray(result.weights, self._precision), np.float64)
        self.history_ = [{key: getattr(x, key) for key in _HISTORY_KEYS} for x in result.history]
        self.objective_, self.n_iter_ = result.objective, result.iterations
        self.stop_reason_ = result.reason
        self.algorithm_, self.l2_ = params["algorithm"], params["l2"]
        return self

    def predict(self, X: Any, *, encoding: str = "utf-8") -> np.ndarray:
        """Each example's likeliest label; in the general form, its likeliest outcome's position."""
        best = self._predictor("predict", encoding).best(X)
        return self.classes_[best] if self._labels else best

    def predict_log_proba(self, X: Any, *, encoding: str = "utf-8") -> Any:
        """Return the natural logarithms of `predict_proba`."""
        return self._predictor("predict", encoding).log_probabilities(X)

    def predict_proba(self, X: Any, *, encoding: str = "utf-8") -> Any:
        """Return the probabilities, with a row for each example and a column for each of
        `classes_`.

        In the general form, it is an array for each example.
        """
        log_p = self.predict_log_proba(X, encoding=encoding)
        return np.exp(log_p, out=log_p) if self._labels else list(map(np.exp, log_p))

    def predict_file(
        self,
        source: Source,
        *,
        top: int | None = None,
        keep: tuple[Any, float] | None = None,
        prefix: str = "",
        encoding: str = "utf-8",
    ) -> Iterator[bytes]:
        """What `trfkit maxent predict` prints, in pieces, as the file is read.

        Each example gets a line with its label, or its `top` likeliest and their probabilities.
        Documents come back in their own format, with the keys `predicted` and `probability` after
        `prefix`. `keep` is a label and the probability of it that a document needs to come back.
        """
        return self._predictor("predict", encoding).write(source, top, keep, prefix)

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, encoding: str = "utf-8"
    ) -> dict[str, Any]:
        """The accuracy, the number of examples, and how many have a label that training lacked."""
        predictor = self._predictor("evaluate", encoding)
        return predictor.evaluate(ExampleInput.of(X, y, sample_weight, predictor.options))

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

        L-BFGS runs here without its preconditioner and stochastic start. The divergence is KL(data
        ‖ model) on the training data, in nats for each example.
        """
        from trfkit._maxent.training import MaxEntTraining
        from trfkit._plots import check_picture

        limit = math.inf if max_seconds is None else checks.number("max_seconds", max_seconds)
        names = [algorithms] if isinstance(algorithms, str) else [*dict.fromkeys(algorithms or ())]
        if plot is not None:
            check_picture(plot)
        given = ExampleInput.of(X, y, None, self._options("train", encoding))
        training = MaxEntTraining(self.get_params() | {"algorithm": None}, given, True, callback)
        if X_test is None:
            return training.compare(names, limit, lambda _: None, plot)
        options = replace(given.options.settled(training.schema), job="evaluate")
        test = ExampleInput.of(X_test, y_test, None, replace(options, classes=training.labels))
        batches = list(test.batches())

        def accuracy(weights: np.ndarray) -> float:
            tally = Predictor(test.options, training.pairs, weights).tally(batches)
            return figures_of(tally, test)["accuracy"]

        accuracy(np.zeros(training.pairs.size))  # A test that will be refused is so at once.
        return training.compare(names, limit, accuracy, plot)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted. The general form has none."""
        self._require_fitted()
        return as_array(self._labels)

    @property
    def attributes_(self) -> list[str]:
        """The names of `coef_`'s columns. A matrix's columns and hashed n-grams have numbers."""
        self._require_fitted()
        schema = self._schema
        if schema.ngrams and schema.ngrams.buckets is not None:
            return list(map(str, schema.ngrams.buckets.tolist()))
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
            table[owners_of(pairs)] = self._weights
        table = table[: self._schema.size].T
        if (width := self._schema.width) is None:
            return table
        by_column = np.zeros((len(table), width))
        by_column[:, list(map(int, self._schema.lexicon))] = table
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
    def _has_intercept(self) -> bool:
        return self._pairs.attributes > self._schema.size

    @property
    def _precision(self) -> Any:
        """Of the weights in a file."""
        return np.float32 if self._schema.ngrams else np.float64

    def _saved_params(self) -> dict[str, Any]:
        """Without the options for files: later ones go by the layout that those led to."""
        params = {k: v for k, v in super()._saved_params().items() if k not in _FILE_OPTIONS}
        is_for_texts = self._is_fitted() and self._schema.ngrams
        return params | {"file_format": None} if is_for_texts else params

    def _options(self, job: Job, encoding: str) -> ReadOptions:
        is_settled = job != "train"
        schema = text_schema = self._schema if is_settled else ExampleSchema()
        table = {name: getattr(self, name) for name in _TABLE_OPTIONS}
        text, label = schema.fields
        fields = self.field or text, self.label if isinstance(self.label, str) else label
        if not is_settled:
            text_schema = ExampleSchema(
                ngrams=NgramHasher.of(self.ngrams, self.char_ngrams), fields=fields
            )
        wants_texts = any(each is not None for each in (self.ngrams, self.char_ngrams, self.field))
        return ReadOptions(
            job,
            text_schema if wants_texts else schema,
            text_schema,
            is_settled,
            is_general=not self._labels if is_settled else self.form == "general",
            classes=self._labels if is_settled else (),
            format=self.file_format and checks.choice("file_format", self.file_format, FORMATS),
            encoding=encoding,
            table=TableOptions(**table | ({"label": None} if self.label is False else {})),
            has_labels=self.label is not False,
            fields=fields,
            skip_bad=bool(self.skip_bad),
            threads=thread_count(self.threads),
        )

    def _predictor(self, job: Job, encoding: str) -> Predictor:
        self._require_fitted()
        return Predictor(self._options(job, encoding), self._pairs, self._weights)

    def _is_fitted(self) -> bool:
        return hasattr(self, "_weights")

    def _state(self) -> State:
        meta, arrays = self._schema.state()
        arrays["weights"] = np.asarray(self._weights, self._precision)
        if self._pairs.starts is not None and self._pairs.label_of is not None:
            arrays |= {"pair_starts": self._pairs.starts, "pair_labels": self._pairs.label_of}
        meta |= {"labels": self._labels, "intercept": self._has_intercept}
        return meta | self._outcome(), arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._schema, self._labels = ExampleSchema.restored(meta, arrays), list(meta["labels"])
        self._pairs = Pairs(
            self._schema.size + bool(meta["intercept"]),
            max(len(self._labels), 1),
            arrays.get("pair_starts"),
            arrays.get("pair_labels"),
        )
        weights = arrays["weights"]
        if weights.dtype != self._precision or weights.shape != (self._pairs.size,):
            raise InputError("its weights do not fit its features")
        if len(set(self._labels)) != len(self._labels):
            raise InputError("its labels repeat")
        self._weights, self.history_ = np.asarray(weights, np.float64), []
        self.objective_, self.n_iter_ = meta["objective"], meta["iterations"]
        self.stop_reason_, self.algorithm_ = meta["stop_reason"], meta["algorithm"]
        self.l2_ = meta["l2"]

    def _describe(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm_,
            "labels": len(self._labels),
            "attributes": self._schema.size,
            "features": self._pairs.size,
            "active_features": int(np.count_nonzero(self._weights)),
        } | self._outcome()

    def _outcome(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm_,
            "l2": self.l2_,
            "objective": self.objective_,
            "iterations": self.n_iter_,
            "stop_reason": self.stop_reason_,
        }
