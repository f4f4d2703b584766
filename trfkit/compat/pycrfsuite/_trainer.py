"""python-crfsuite's trainers, and their log, which has CRFsuite's names and layout."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._io import crfsuite
from trfkit._io.features import RowReader, Rows, join_rows
from trfkit._io.output import check_writable, replacing
from trfkit._io.text import Source
from trfkit._metrics.evaluation import Evaluation
from trfkit._native.core import Lexicon
from trfkit._tagging.crf import CRF
from trfkit._tagging.imported import to_crfsuite
from trfkit._tagging.inputs.batch import AttributeSpec, Input, Job, Spec, TokenBatch
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit.compat.pycrfsuite import _parameters
from trfkit.compat.pycrfsuite._tagger import plain_items, plain_labels

# For each figure: its name in `CRF.history_`, and its title in the log.
_FIGURES = {
    "loss": ("objective", "Loss"),
    "feature_norm": ("weight_norm", "Feature norm"),
    "error_norm": ("gradient_norm", "Error norm"),
    "active_features": ("active", "Active features"),
    "linesearch_trials": ("evaluations", "Line search trials"),
    "linesearch_step": ("step", "Line search step"),
    "time": ("seconds", "Seconds required for this iteration"),
}


class Instances:
    def __init__(self) -> None:
        self._lexicon = Lexicon()
        self._reader = RowReader(self._lexicon, grow=True)
        self._parts: list[Rows] = []
        self._labels: list[list[str]] = []
        self._groups: list[int] = []

    def add(self, xseq: Any, yseq: Any, group: int) -> None:
        """Take in a sequence. One that is refused leaves no trace."""
        before, labels = len(self._reader), plain_labels(yseq, "yseq")
        try:
            self._reader.add(plain_items(xseq), "xseq")
            if (tokens := len(self._reader) - before) != len(labels):
                raise InputError(
                    f"yseq has {len(labels)} labels for {tokens} tokens; give one each"
                )
        except BaseException:
            self._parts.append(self._reader.take().between(0, before))
            raise
        self._labels.append(labels)
        self._groups.append(group)

    def split(self, holdout: int) -> tuple["Subset", "Subset | None"]:
        """The sequences to train on, and those of the group that is held out, if it has tokens."""
        if len(self._reader) or not self._parts:
            self._parts.append(self._reader.take())
        self._parts = [join_rows(self._parts)]
        is_held = (np.array(self._groups, int) == holdout) & (holdout >= 0)
        held = self._subset("the holdout group", is_held)
        return self._subset("the training data", ~is_held), held if any(held.labels) else None

    def _subset(self, name: str, chosen: np.ndarray) -> "Subset":
        [rows] = self._parts
        if not chosen.any():
            rows = rows.between(0, 0)
        elif not chosen.all():
            tokens = np.repeat(chosen, list(map(len, self._labels)))
            rows = rows.kept(np.repeat(tokens, np.diff(rows.offsets)))
            rows = rows._replace(offsets=rows.offsets[np.append(tokens, True)])
        return Subset(name, self._lexicon, rows, list(itertools.compress(self._labels, chosen)))


@dataclass
class Subset(Input):
    """Some of the sequences, as the `Input` that a `CRF` reads."""

    name: str
    lexicon: Lexicon
    rows: Rows
    labels: list[list[str]]

    def own_attributes(self) -> Lexicon:
        return self.lexicon

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        assert coder is not None
        assert isinstance(spec, AttributeSpec)
        rows = self.rows if spec.lexicon is self.lexicon else self._rows_over(spec.lexicon)
        labels = list(itertools.chain.from_iterable(self.labels))
        for label in dict.fromkeys(labels):
            coder.code(label, "a label")
        gold = np.array(coder.encode(labels, len(labels), "y"), np.int32)
        yield lambda _: TokenBatch(rows, np.cumsum([0, *map(len, self.labels)]), gold)

    def _rows_over(self, lexicon: Lexicon) -> Rows:
        used, places = np.unique(self.rows.attributes, return_inverse=True)
        numbers = np.array([lexicon.find(self.lexicon[a]) for a in used.tolist()], np.int32)
        return self.rows._replace(attributes=places).renumbered(numbers)


class LabelScore(NamedTuple):
    """Tokens that are right, predicted and in the data. A label not in the data has no rates."""

    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


class TrainLog:
    """A training run's figures, under the names that python-crfsuite parses out of the log."""

    def __init__(self) -> None:
        self.log: list[str] = []
        self.last_log = ""
        self.iterations: list[dict[str, Any]] = []
        self.last_iteration: dict[str, Any] | None = None
        self.featgen_percent = 0
        self.featgen_num_features: int | None = None
        self.featgen_seconds: float | None = None
        self.training_seconds: float | None = None
        self.storing_seconds: float | None = None
        self._totals: dict[str, float] = {"linesearch_trials": 1, "time": 0.0}

    def _add_iteration(self, line: Mapping[str, float], held_out: Evaluation | None) -> str:
        """Record a line of `CRF.history_`, and give its text."""
        info: dict[str, Any] = {"num": line["iteration"], "scores": {}}
        info |= {key: line[name] for key, (name, _) in _FIGURES.items() if name in line}
        for key in self._totals.keys() & info.keys():  # The history adds these up.
            info[key], self._totals[key] = info[key] - self._totals[key], info[key]
        if held_out is not None:
            info |= _holdout_figures(held_out)
        self.iterations.append(info)
        self.last_iteration = info
        return "\n".join([*_lines(info, held_out), "", ""])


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

        model._fit(
            training, None, held_out, None, is_signed=True, on_layout=prepared, observer=observe
        )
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

    on_featgen_end = on_prepared = on_optimization_end = on_end = on_start

    def on_featgen_progress(self, log: str, percent: int) -> None:
        print(log, end="")

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        print(log, end="")

    def on_prepare_error(self, log: str) -> None:
        """Never called: a trainer that cannot start raises an error."""


def _holdout_figures(result: Evaluation) -> dict[str, Any]:
    confusion = result.confusion
    counts = zip(confusion.diagonal().tolist(), confusion.sum(0).tolist(), strict=True)
    scores = {}
    for (label, own), (match, model) in zip(result.by_label.items(), counts, strict=True):
        rates = own[:3] if own.support else (None, None, None)
        scores[label] = LabelScore(match, model, own.support, *rates)
    right_sequences = round(result.sequence_accuracy * result.sequences)
    averages = {
        f"avg_{rate}": sum(getattr(own, rate) for own in result.by_label.values()) / len(scores)
        for rate in ("precision", "recall", "f1")
    }
    return averages | {
        "scores": scores,
        "item_accuracy": Fraction(int(confusion.trace()), result.tokens),
        "item_accuracy_float": result.accuracy,
        "instance_accuracy": Fraction(right_sequences, result.sequences),
        "instance_accuracy_float": result.sequence_accuracy,
    }


def _lines(info: Mapping[str, Any], held_out: Evaluation | None) -> Iterator[str]:
    yield f"***** Iteration #{info['num']} *****"
    for key, (_, title) in _FIGURES.items():
        if key in info:
            yield f"{title}: {info[key]:{'d' if isinstance(info[key], int) else 'f'}}"
    if held_out is None:
        return
    yield "Performance by label (#match, #model, #ref) (precision, recall, F1):"
    for label, score in info["scores"].items():
        rates = ", ".join("******" if rate is None else f"{rate:.4f}" for rate in score[3:])
        yield f"    {label}: {score[:3]} ({rates})"
    averages = "({avg_precision:f}, {avg_recall:f}, {avg_f1:f})".format_map(info)
    yield f"Macro-average precision, recall, F1: {averages}"
    for unit, total in ("Item", held_out.tokens), ("Instance", held_out.sequences):
        share = info[f"{unit.lower()}_accuracy"]
        yield f"{unit} accuracy: {share * total} / {total} ({float(share):.4f})"
