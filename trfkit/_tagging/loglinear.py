"""Training that the CRF and the MEMM share. They differ only in where they normalise."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from trfkit import _checks
from trfkit._checkpoint import Checkpoint
from trfkit._errors import InputError, ParameterError
from trfkit._io.text import Source
from trfkit._optim import batch
from trfkit._parallel import thread_count
from trfkit._progress import Callback
from trfkit._tagging import building, training
from trfkit._tagging.chain import Chain
from trfkit._tagging.data import Data
from trfkit._tagging.features import Features, templates_of
from trfkit._tagging.files import open_input
from trfkit._tagging.graph import allowed_graph
from trfkit._tagging.history import Observer, Watcher
from trfkit._tagging.labels import LabelCoder
from trfkit._tagging.online import OnlineState, OnlineTrainer
from trfkit._tagging.pairs import Choice
from trfkit._tagging.tagger import Tagger
from trfkit._tagging.templates import Templates, TemplateSource

Self = TypeVar("Self", bound="LogLinearTagger")

_PAIRS = ("seen", "common", "all")


class LogLinearTagger(Tagger):
    _online: OnlineState | None = None

    def __init__(
        self,
        *,
        template: TemplateSource | None = None,
        algorithm: str = "lbfgs",
        l1: float = 0.0,
        l2: float | None = None,
        pairs: str | None = None,
        transitions: str | None = None,
        min_count: float | None = None,
        allowed_transitions: Any = None,
        class_weight: Mapping[Any, float] | str | None = None,
        max_iterations: int | None = None,
        tolerance: float | None = None,
        patience: int | None = 10,
        warm_start: bool = False,
        algorithm_options: Mapping[str, Any] | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.template = template
        self.algorithm = algorithm
        self.l1 = l1
        self.l2 = l2
        self.pairs = pairs
        self.transitions = transitions
        self.min_count = min_count
        self.allowed_transitions = allowed_transitions
        self.class_weight = class_weight
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.patience = patience
        self.warm_start = warm_start
        self.algorithm_options = algorithm_options
        self.seed = seed
        self.threads = threads

    def fit(
        self: Self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_dev: Any = None,
        y_dev: Any = None,
        checkpoint: Source | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train. A file brings its own labels; `sample_weight` has a number for each sequence.

        A label may be None if it is unknown, or a set of candidates. Dev data is scored after each
        iteration, by span F1 or else accuracy, for `patience`. Training saves to `checkpoint`
        about once a minute, and resumes from that file if it exists.
        """
        if X_dev is None and y_dev is not None:
            raise ParameterError("y_dev needs X_dev")
        dev = None if X_dev is None else open_input(X_dev, y_dev, "y_dev")
        self._fit(open_input(X, y), sample_weight, dev, callback, checkpoint=checkpoint)
        return self

    def partial_fit(
        self: Self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        callback: Callback | None = None,
    ) -> Self:
        """Learn from more data, which may bring new attributes and labels.

        An online trainer makes one pass. A batch trainer converges on this data, with its penalty
        measured from the present weights, so that what was learnt is kept.
        """
        self._fit(open_input(X, y), sample_weight, None, callback, partial=True)
        return self

    def _fit(
        self,
        source: Any,
        sample_weight: Any,
        dev_source: Any,
        callback: Callback | None,
        *,
        partial: bool = False,
        observer: Observer | None = None,
        checkpoint: Source | None = None,
    ) -> None:
        """The model changes only at the end, so an error or Ctrl-C leaves an earlier fit whole."""
        earlier = self._chain if self._is_fitted() and (partial or self.warm_start) else None
        if earlier is None:
            templates = None if self.template is None else Templates.open(self.template)
            features = source.new_features(templates, "default")
        else:
            features = earlier.features.select()
        settings, choice = self._settings(features), self._choice(features)
        chain, data, move = self._lay_out(
            source, sample_weight, features, choice, earlier, callback
        )
        del features  # The chain has its own, and training needs the room.

        dev = None
        if dev_source is not None:
            dev = Data.read(dev_source, chain.features, LabelCoder(chain.labels), grow=False)
        margins, state = self._margins(data), None
        run = vars(settings) | {"threads": None, "kind": self._kind, "patience": self.patience}
        progress = Checkpoint(checkpoint, run, _arrays(chain, margins, data, dev))
        watcher = Watcher(chain, dev, self.patience, self.algorithm, callback, progress, observer)
        if self.algorithm in batch.ALGORITHMS:
            values, outcome = training.train_in_batch(
                chain, data, margins, settings, watcher, anchored=partial
            )
        else:
            resumes = partial and earlier is not None
            if resumes and self._online and self._online.algorithm == self.algorithm:
                state = self._online.moved(move, settings.options.get("variance", 1.0))
            else:
                steps = self._outcome.steps if resumes else 0
                state = OnlineState.start(chain.weights.values, settings, steps)
            trainer = OnlineTrainer(chain, data, margins, settings)
            values, outcome = trainer.train(state, watcher, once=partial)
        chain = replace(chain, weights=chain.weights.with_values(values))
        self._online, self._outcome = state if partial else None, outcome
        self._chain = chain if partial else building.without_zeros(chain)

    def _lay_out(
        self,
        source: Any,
        sample_weight: Any,
        features: Features,
        choice: Choice,
        earlier: Chain | None,
        callback: Callback | None,
    ) -> tuple[Chain, Data, building.Move]:
        coder = LabelCoder(earlier.labels if earlier else ())
        data = Data.read(
            source, features, coder, grow=True, sample_weight=sample_weight, callback=callback
        )
        if not coder.labels:
            raise InputError(
                f"{data.name} has no labels; give y, a list of labels for each sequence"
            )
        if self._local and not data.is_complete:
            raise ParameterError("a MEMM cannot train with missing labels; use a CRF")
        data.check_graph(graph := allowed_graph(self.allowed_transitions, coder.labels))
        weights = earlier.weights if earlier else None
        chain, data, move = building.lay_out(features, data, graph, choice, weights)
        return replace(chain, local=self._local), data, move

    def _settings(self, features: Features) -> training.Settings:
        algorithm = _checks.choice("algorithm", self.algorithm, training.OPTIONS)
        if self._local and algorithm in training.BY_MARGIN:
            raise ParameterError(f"{algorithm} normalises nothing, so it cannot train a MEMM")
        l2 = 0.0 if algorithm in training.UNPENALIZED else float(_preset(features, "l2", "1"))
        l1, l2 = (
            _checks.number("l1", self.l1),
            l2 if self.l2 is None else _checks.number("l2", self.l2),
        )
        if l1 and algorithm not in ("lbfgs", "owlqn"):
            raise ParameterError(f"{algorithm} cannot train with an L1 penalty; use owlqn, or l1=0")
        if l2 and algorithm in training.UNPENALIZED:
            raise ParameterError(f"{algorithm} takes no penalty; leave l2 out, or use max-margin")
        for name, least in ("max_iterations", 1), ("patience", 1):
            if getattr(self, name) is not None:
                _checks.integer(name, getattr(self, name), least)
        return training.Settings(
            algorithm,
            l1,
            l2,
            None if self.tolerance is None else _checks.number("tolerance", self.tolerance),
            self.max_iterations,
            training.checked_options(algorithm, self.algorithm_options),
            float(_preset(features, "plateau", "0")),
            _checks.seed(self.seed),
            thread_count(self.threads),
        )

    def _choice(self, features: Features) -> Choice:
        templates, usual = templates_of(features), _preset(features, "pairs", "seen")
        states = _checks.choice("pairs", usual if self.pairs is None else self.pairs, _PAIRS)
        transitions = self.transitions
        if transitions is None:
            transitions = states if templates is None or templates.has_transitions else "none"
        return Choice(
            states,
            _checks.choice("transitions", transitions, (*_PAIRS, "none")),
            None
            if self.min_count is None
            else _checks.number("min_count", self.min_count, -np.inf),
        )

    def _margins(self, data: Data) -> np.ndarray:
        """By how much each gold label should win.

        In the likelihood, a margin of ln c counts every rival labelling c times for each such token
        that it gets wrong. Max-margin's is the cost of the error itself.
        """
        labels, given = data.coder.labels, self.class_weight
        costs = np.ones(len(labels))
        if isinstance(given, str) and given == "balanced":
            counts = np.bincount(data.gold[data.gold >= 0], minlength=len(labels)).clip(min=1)
            costs = counts.mean() / counts
        elif isinstance(given, Mapping):
            names = list(map(str, labels))  # A saved model's keys are strings.
            for label, cost in given.items():
                number = names.index(_checks.choice("a key of class_weight", str(label), names))
                costs[number] = _checks.number(f"class_weight[{label!r}]", cost, 1e-6, 1e6)
        elif given is not None:
            raise ParameterError(f'class_weight must be a dict or "balanced", not {given!r:.40}')
        return costs if self.algorithm == "max-margin" else np.log(costs)

    def _saved_params(self) -> dict[str, Any]:
        params = super()._saved_params()
        for name in "class_weight", "algorithm_options":
            if isinstance(params[name], Mapping):
                params[name] = {str(key): value for key, value in params[name].items()}
        return params

    def _describe(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm} | super()._describe()


def _arrays(chain: Chain, margins: np.ndarray, *data: Data | None) -> Iterator[np.ndarray | None]:
    """Those that decide what training finds."""
    weights = chain.weights
    yield from (weights.offsets, weights.targets, weights.values, weights.graph, margins)
    for part in filter(None, data):
        yield from part.arrays()


def _preset(features: Features, setting: str, default: str) -> str:
    templates = templates_of(features)
    return default if templates is None else templates.settings.get(setting, default)
