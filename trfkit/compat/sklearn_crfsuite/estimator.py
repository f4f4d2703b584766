"""sklearn-crfsuite's estimator."""

import importlib
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._estimator import Estimator
from trfkit._io.output import check_writable, replacing
from trfkit._io.text import Source
from trfkit._tagging import crf
from trfkit._tagging.inputs.sequences import Sequences
from trfkit.compat.pycrfsuite import ParsedDump, Tagger
from trfkit.compat.pycrfsuite._tagger import plain_items, plain_labels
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


class ModelFileName:
    """`CRF.modelfile`. Its `name` is the user's file, or else a temporary one, made on demand."""

    def __init__(self, path: Source | None, data: bytes | None, keep: bool) -> None:
        self._path, self._data, self._keep = path, data, keep

    @property
    def name(self) -> Source | None:
        if self._path is None and self._data is not None:
            descriptor, path = tempfile.mkstemp(".crfsuite", "model")
            if not self._keep:
                weakref.finalize(self, _remove, Path(path), os.getpid())
            with open(descriptor, "wb") as file:
                file.write(self._data)
            self._path = path
        return self._path


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's file.
        path.unlink(missing_ok=True)


@dataclass(eq=False, repr=False)
class CRF(Estimator):
    """A linear-chain CRF with sklearn-crfsuite's arguments. None stands for CRFsuite's default.

    `X` is a list of sequences, each with a dict or list of features for every token. With
    `model_filename`, `fit` writes that file, and a model that was never fitted reads it.
    """

    algorithm: str | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    num_memories: int | None = None
    epsilon: float | None = None
    period: int | None = None
    delta: float | None = None
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    verbose: bool = False
    model_filename: Source | None = None
    keep_tempfiles: bool = False
    trainer_cls: type | None = None

    # A fitted model is its file's bytes. The next three are made from those on first use.
    _data: bytes | None = field(default=None, init=False)
    _tagger: Tagger | None = field(default=None, init=False)
    _info: ParsedDump | None = field(default=None, init=False)
    _file: ModelFileName | None = field(default=None, init=False)
    training_log_: Any = field(default=None, init=False)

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
    def modelfile(self) -> ModelFileName:
        """Its `name` is the path of a CRFsuite file that holds the model."""
        if self._file is None or self.model_filename is not None:
            self._file = ModelFileName(self.model_filename, self._data, self.keep_tempfiles)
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
        """The class. eli5 reads this to choose an explainer, so ours is registered just in time."""
        _introduce_to_eli5()
        return type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle every attribute, a subclass's too, but for those that are made from `_data`."""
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


def _introduce_to_eli5() -> None:
    """Register eli5's own explainer of CRFs for the adapter, if the program has imported eli5."""
    explain = getattr(sys.modules.get("eli5"), "explain_weights", None)
    if explain is None or CRF in explain.registry:
        return
    # The explainer imports the real package's class, for which the adapter stands in meanwhile.
    real = sys.modules.get("sklearn_crfsuite")
    sys.modules["sklearn_crfsuite"] = real or sys.modules[__name__.rpartition(".")[0]]
    try:
        module = importlib.import_module("eli5.sklearn_crfsuite.explain_weights")
    finally:
        if real is None:
            del sys.modules["sklearn_crfsuite"]
    explain.register(CRF)(module.explain_weights_sklearn_crfsuite)
