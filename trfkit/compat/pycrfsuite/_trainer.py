"""python-crfsuite's trainers."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._io import crfsuite
from trfkit._io.output import check_writable, replacing
from trfkit._io.text import Source
from trfkit._metrics.evaluation import Evaluation
from trfkit._tagging.crf import CRF
from trfkit._tagging.crfsuite_model import to_crfsuite
from trfkit.compat.pycrfsuite import _parameters
from trfkit.compat.pycrfsuite._instances import Instances
from trfkit.compat.pycrfsuite._log import TrainLog


class BaseTrainer:
    """Collects sequences and trains a CRF on them. Each line of its log goes to `message`."""

    verbose = True
    logparser: Any = None

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        # As in python-crfsuite, a subclass need not call __init__.
        trainer = super().__new__(cls)
        BaseTrainer.clear(trainer)
        BaseTrainer.select(trainer, "lbfgs")
        return trainer

    def __init__(
        self,
        algorithm: str | None = None,
        params: Mapping[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        if algorithm is not None:
            self.select(algorithm)
        self.set_params(params or {})
        self.verbose = verbose

    def append(self, xseq: Any, yseq: Any, group: int = 0) -> None:
        """Add a sequence of features and its labels. `train` can hold one group out."""
        self._instances.add(xseq, yseq, group)

    def clear(self) -> None:
        """Forget every sequence."""
        self._instances = Instances()

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        """Choose lbfgs, l2sgd, ap, pa or arow. Every parameter goes back to its default."""
        checks.choice("type", type, ["crf1d"])
        self._algorithm = _parameters.algorithm_name(algorithm)
        self._params = dict(_parameters.DEFAULTS[self._algorithm])

    def params(self) -> list[str]:
        """The names of the algorithm's parameters."""
        return list(self._params)

    def get(self, name: str) -> Any:
        if name not in self._params:
            raise ParameterError(
                f"{self._algorithm} has no parameter {name!r}; it has {', '.join(self._params)}"
            )
        return self._params[name]

    def set(self, name: str, value: Any) -> None:
        self._params[name] = _parameters.converted(name, value, self.get(name))

    def get_params(self) -> dict[str, Any]:
        return dict(self._params)

    def set_params(self, params: Mapping[str, Any]) -> None:
        for name, value in params.items():
            self.set(name, value)

    def help(self, name: str) -> str:
        self.get(name)
        return _parameters.HELP.get(name, _parameters.NO_EFFECT)

    def message(self, message: str) -> None:
        """Receives each line of the log."""

    def train(self, model: Source, holdout: int = -1) -> None:
        """Train afresh, and write the file `model` unless its name is empty.

        The group `holdout` is not trained on, but scored after each iteration.
        """
        if model:
            check_writable(model)
        self.logparser = log = TrainLog()
        trained = self._trained(log, holdout)
        began = time.perf_counter()
        if model:
            data = crfsuite.serialize(to_crfsuite(trained))
            with replacing(model) as file:
                file.write(data)
        log.storing_seconds = time.perf_counter() - began
        self._report("on_end", f"Storing the model\nSeconds required: {log.storing_seconds:.3f}\n")

    def _trained(self, log: TrainLog, holdout: int) -> CRF:
        algorithm, params, began = self._algorithm, dict(self._params), time.perf_counter()
        model = CRF(**_parameters.crf_arguments(algorithm, params))
        training, held_out = self._instances.split(holdout)
        self._report("on_start", "Feature generation\n")

        def prepared(features: int) -> None:
            log.featgen_percent, log.featgen_num_features = 100, features
            log.featgen_seconds = seconds = time.perf_counter() - began
            self._report("on_featgen_progress", "type: CRF1d\n", log.featgen_percent)
            text = f"Number of features: {features}\nSeconds required: {seconds:.3f}\n"
            self._report("on_featgen_end", text)
            settings = "".join(f"{name}: {value}\n" for name, value in params.items())
            self._report("on_prepared", f"\nTraining with {algorithm}\n{settings}\n")

        def observe(line: dict[str, float], scores: Evaluation | None) -> bool:
            text = log._add_iteration(line, scores)
            self._report("on_iteration", text, log.last_iteration)
            return _parameters.should_stop(algorithm, params, line)

        model._fit(training, None, held_out, None, on_layout=prepared, observer=observe)
        log.training_seconds = seconds = time.perf_counter() - began - (log.featgen_seconds or 0)
        self._report("on_optimization_end", f"Total seconds required for training: {seconds:.3f}\n")
        return model

    def _report(self, hook: str, text: str, *details: Any) -> None:
        """Send a stage's text to `message`. Its hook is due with the last line."""
        *lines, last = [f"{line}\n" for line in text.split("\n")[:-1]]
        self.logparser.log += [*lines, last]
        self.logparser.last_log = text
        self._due: Callable[[], object] | None = None
        for line in lines:
            self.message(line)
        self._due = lambda: getattr(self, hook)(text, *details)
        try:
            self.message(last)
        finally:
            self._due = None


class Trainer(BaseTrainer):
    """A trainer that, if `verbose`, calls a hook at each stage. The hooks print the log."""

    _due = None

    def message(self, message: str) -> None:
        due, self._due = self._due, None
        if self.verbose and due is not None:
            due()

    def on_start(self, log: str) -> None:
        print(log, end="")

    def on_featgen_progress(self, log: str, percent: int) -> None:
        print(log, end="")

    def on_featgen_end(self, log: str) -> None:
        print(log, end="")

    def on_prepared(self, log: str) -> None:
        print(log, end="")

    def on_prepare_error(self, log: str) -> None:
        """Never called: a trainer that cannot start raises an error."""

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        print(log, end="")

    def on_optimization_end(self, log: str) -> None:
        print(log, end="")

    def on_end(self, log: str) -> None:
        print(log, end="")
