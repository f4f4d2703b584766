"""sklearn-crfsuite's estimator."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._estimator import Estimator
from trfkit._io.output import check_writable, replacing
from trfkit._io.text import Source
from trfkit._tagging import crf
from trfkit._tagging.inputs.sequences import Sequences
from trfkit.compat.pycrfsuite import Tagger
from trfkit.compat.pycrfsuite._dump import ParsedDump
from trfkit.compat.pycrfsuite._items import plain_items, plain_labels
from trfkit.compat.sklearn_crfsuite import _eli5
from trfkit.compat.sklearn_crfsuite._model_file import ModelFile
from trfkit.compat.sklearn_crfsuite.metrics import flat_accuracy_score
from trfkit.compat.sklearn_crfsuite.trainer import LinePerIterationTrainer

__all__ = ["CRF"]

_NOT_FOR_THE_TRAINER = "algorithm", "verbose", "model_filename", "keep_tempfiles", "trainer_cls"
_TRAINER_NAMES = {
    "min_freq": "feature.minfreq",
    "all_possible_states": "feature.possible_states",
    "all_possible_transitions": "feature.possible_transitions",
    "pa_type": "type",
}


class CRF(Estimator):
    """A linear-chain CRF with sklearn-crfsuite's arguments. None stands for CRFsuite's default.

    `X` is a list of sequences, each with a dict or list of features for every token. With
    `model_filename`, `fit` writes that file, and a model that was never fitted reads it.
    """

    # A fitted model is its file's bytes. The other three are made from those on first use.
    _data: bytes | None = None
    _tagger: Tagger | None = None
    _info: ParsedDump | None = None
    _file: ModelFile | None = None
    training_log_: Any = None

    def __init__(
        self,
        algorithm: str | None = None,
        min_freq: float | None = None,
        all_possible_states: bool | None = None,
        all_possible_transitions: bool | None = None,
        c1: float | None = None,
        c2: float | None = None,
        max_iterations: int | None = None,
        num_memories: int | None = None,
        epsilon: float | None = None,
        period: int | None = None,
        delta: float | None = None,
        linesearch: str | None = None,
        max_linesearch: int | None = None,
        calibration_eta: float | None = None,
        calibration_rate: float | None = None,
        calibration_samples: int | None = None,
        calibration_candidates: int | None = None,
        calibration_max_trials: int | None = None,
        pa_type: int | None = None,
        c: float | None = None,
        error_sensitive: bool | None = None,
        averaging: bool | None = None,
        variance: float | None = None,
        gamma: float | None = None,
        verbose: bool = False,
        model_filename: Source | None = None,
        keep_tempfiles: bool = False,
        trainer_cls: type | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.min_freq = min_freq
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.c1 = c1
        self.c2 = c2
        self.max_iterations = max_iterations
        self.num_memories = num_memories
        self.epsilon = epsilon
        self.period = period
        self.delta = delta
        self.linesearch = linesearch
        self.max_linesearch = max_linesearch
        self.calibration_eta = calibration_eta
        self.calibration_rate = calibration_rate
        self.calibration_samples = calibration_samples
        self.calibration_candidates = calibration_candidates
        self.calibration_max_trials = calibration_max_trials
        self.pa_type = pa_type
        self.c = c
        self.error_sensitive = error_sensitive
        self.averaging = averaging
        self.variance = variance
        self.gamma = gamma
        self.verbose = verbose
        self.model_filename = model_filename
        self.keep_tempfiles = keep_tempfiles
        self.trainer_cls = trainer_cls

    def fit(self, X: Any, y: Any, X_dev: Any = None, y_dev: Any = None) -> "CRF":
        """Train afresh. Dev data is scored into `training_log_`, and does not steer training."""
        if (X_dev is None) != (y_dev is None) or y is None:
            raise ParameterError("give y with X, and both X_dev and y_dev or neither")
        if self.model_filename is not None:
            check_writable(self.model_filename)
        trainer = self._get_trainer()
        _append(trainer, X, y, group=0)
        if X_dev is not None:
            _append(trainer, X_dev, y_dev, group=1)
        # A search's jobs share one model_filename, so each trains into a file of its own.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.crfsuite")
            trainer.train(os.fspath(path), holdout=-1 if X_dev is None else 1)
            data = path.read_bytes()
        self._data, self.training_log_ = data, trainer.logparser
        self._tagger = self._info = self._file = None
        if self.model_filename is not None:
            with replacing(self.model_filename) as file:
                file.write(data)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each sequence's labels: an array of lists, or a matrix if the lengths are equal."""
        model = (self._tagger or self._fitted_tagger)._opened
        return np.array(model.chain.label_plainly(X) or model.crf.predict(_plain(X)), object)

    def predict_single(self, xseq: Any) -> list[str]:
        tagger = self._tagger or self._fitted_tagger
        return tagger.tag(xseq if type(xseq) is list else plain_items(xseq))

    def predict_marginals(self, X: Any) -> np.ndarray:
        """Like `predict`, with a {label: probability} dict for each token."""
        return np.array(self._marginals(X), object)

    def predict_marginals_single(self, xseq: Any) -> list[dict[str, float]]:
        return self._marginals([xseq])[0]

    def score(self, X: Any, y: Any) -> float:
        """The fraction of tokens that get the right label."""
        labels = (plain_labels(yseq, f"y[{index}]") for index, yseq in enumerate(y))
        return flat_accuracy_score(labels, self.predict(X))

    def save(self, path: Source) -> None:
        """Write the model for `trfkit.load`, which opens it as a `trfkit.CRF`."""
        self._crf.save(path)

    @property
    def tagger_(self) -> Tagger | None:
        if self._tagger is None and self._is_fitted():
            tagger = Tagger()
            if self._data is not None:
                tagger.open_inmemory(self._data)
            elif self.model_filename is not None:
                tagger.open(self.model_filename)
            self._tagger, self._data = tagger, tagger._opened.data
        return self._tagger

    @property
    def modelfile(self) -> ModelFile:
        """Its `name` is the path of a CRFsuite file that holds the model."""
        if self._file is None or self.model_filename is not None:
            self._file = ModelFile(self.model_filename, self._data, self.keep_tempfiles)
        return self._file

    @property
    def classes_(self) -> list[str] | None:
        """The labels, in the order in which training met them."""
        return self.tagger_.labels() if self.tagger_ else None

    @property
    def size_(self) -> int | None:
        """The bytes that the model's file takes."""
        return len(self.tagger_._opened.data) if self.tagger_ else None

    @property
    def num_attributes_(self) -> int | None:
        return len(self._contents.attributes) if self._contents else None

    @property
    def attributes_(self) -> list[str] | None:
        """The attributes that have a weight other than zero."""
        return list(self._contents.attributes) if self._contents else None

    @property
    def state_features_(self) -> dict[tuple[str, str], float] | None:
        """{(attribute, label): weight}"""
        return self._contents.state_features if self._contents else None

    @property
    def transition_features_(self) -> dict[tuple[str, str], float] | None:
        """{(label, next label): weight}"""
        return self._contents.transitions if self._contents else None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """eli5 asks this to choose its explainer, and is often imported only after training."""
        _eli5.introduce(CRF)
        return type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Every field is kept, with those that a subclass adds, but for what `_data` gives back."""
        state = vars(self) | {"_tagger": None, "_info": None, "_file": None}
        return object.__new__, (type(self),), state

    @property
    def _contents(self) -> ParsedDump | None:
        if self._info is None and self.tagger_ is not None:
            self._info = self.tagger_.info()
        return self._info

    @property
    def _fitted_tagger(self) -> Tagger:
        self._require_fitted()
        assert self.tagger_ is not None
        return self.tagger_

    @property
    def _crf(self) -> crf.CRF:
        return self._fitted_tagger._opened.crf

    def _is_fitted(self) -> bool:
        return self._data is not None or self.model_filename is not None

    def _marginals(self, X: Any) -> list[list[dict[str, float]]]:
        labels = self._fitted_tagger.labels()
        return [
            [dict(zip(labels, row, strict=True)) for row in marginals.tolist()]
            for marginals in self._crf.predict_marginals(_plain(X))
        ]

    def _get_trainer(self) -> Any:
        params = {
            _TRAINER_NAMES.get(name, name.replace("calibration_", "calibration.")): value
            for name in CRF._parameters()
            if name not in _NOT_FOR_THE_TRAINER and (value := getattr(self, name)) is not None
        }
        trainer_class = self.trainer_cls or LinePerIterationTrainer
        return trainer_class(algorithm=self.algorithm, params=params, verbose=self.verbose)


def _append(trainer: Any, X: Any, y: Any, group: int) -> None:
    suffix = "_dev" if group else ""
    for index, xseq, yseq in Sequences(X, y, f"y{suffix}").pairs():
        try:
            trainer.append(xseq, yseq, group)
        except InputError as error:  # The trainer calls every sequence xseq or yseq.
            text = re.sub("^xseq", f"X{suffix}[{index}]", str(error))
            raise type(error)(re.sub("^yseq", f"y{suffix}[{index}]", text)) from None


def _plain(X: Iterable[Any]) -> Iterator[Any]:
    return (plain_items(xseq) for _, xseq, _ in Sequences(X).pairs())
