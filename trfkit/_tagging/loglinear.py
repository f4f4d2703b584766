"""Training that the CRF and the MEMM share. They differ only in where they normalise."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._core.progress import Callback
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.text import Source
from trfkit._optim import batch
from trfkit._tagging.chain.model import Chain, ChainWeights
from trfkit._tagging.features.combined import KINDS, FeatureSet
from trfkit._tagging.features.encoder import Encoder
from trfkit._tagging.features.template_file import TemplateLike
from trfkit._tagging.inputs.batch import Input
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.tagged_file import TaggedFile, open_input, several_files
from trfkit._tagging.tagger import Tagger
from trfkit._tagging.training.batch import train_in_batch
from trfkit._tagging.training.corpus import Data, ShardedDataset
from trfkit._tagging.training.dataset import Dataset
from trfkit._tagging.training.history import Observer, Outcome, Watcher
from trfkit._tagging.training.layout import Move, lay_out, without_zeros
from trfkit._tagging.training.objective import ChainLikelihood
from trfkit._tagging.training.online import OnlineState, OnlineTrainer
from trfkit._tagging.training.pairs import PairChoice
from trfkit._tagging.training.reading import read_training
from trfkit._tagging.training.recipe import BY_MARGIN, Recipe, label_margins, pair_choice
from trfkit._tagging.training.streamed import Likelihood, StreamedLikelihood
from trfkit._tagging.training.survey import survey_columns, survey_dev, survey_labels
from trfkit._tagging.training.tuning import Tuned, Tuner, with_bias

Self = TypeVar("Self", bound="LogLinearTagger")

_log = logging.getLogger("trfkit")


class LogLinearTagger(Tagger):
    _online: OnlineState | None = None

    def __init__(
        self,
        *,
        template: TemplateLike | None = None,
        gazetteer: Source | Sequence[Source] | Mapping[str, Collection[str]] | None = None,
        classes: Source | Mapping[str, Any] | None = None,
        vectors: Source | Mapping[str, Any] | None = None,
        encoder: Source | None = None,
        tune: bool | None = None,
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
        self.gazetteer = gazetteer
        self.classes = classes
        self.vectors = vectors
        self.encoder = encoder
        self.tune = tune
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

    def set_params(self: Self, **params: Any) -> Self:
        """Change arguments for the next `fit`. `encoder` also says where a model's own now is."""
        super().set_params(**params)
        if params.get("encoder") is not None and self._is_fitted():
            encoder = self._chain.features.others.get("encoder")
            if isinstance(encoder, Encoder):
                encoder.move(params["encoder"])
        return self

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
        """Train. Files bring their own labels; `sample_weight` has a number for each sequence.

        A label may be None if it is unknown, or a set of candidates. Dev data is scored after each
        iteration, by span F1 or else accuracy, for `patience`. Training saves to `checkpoint`
        about once a minute, and resumes from that file if it exists.
        """
        if X_dev is None and y_dev is not None:
            raise ParameterError("y_dev needs X_dev")
        dev = None if X_dev is None else open_input(X_dev, y_dev, "y_dev")
        source, files = open_input(X, y), several_files(X)
        self._fit(
            source, sample_weight, dev, callback, files=files, checkpoint=checkpoint, survey=True
        )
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
        source, files = open_input(X, y), several_files(X)
        self._fit(source, sample_weight, None, callback, files=files, partial=True)
        return self

    @property
    def tuned_(self) -> dict[str, float] | None:
        """The `margin`, `l2` and `bias` against O that tuning chose, and the held-out `score`.

        That is a mean over neighbouring biases, which is steadier than the score at one.
        """
        return self._trained.tuned

    def _fit(
        self,
        source: Input,
        sample_weight: Any,
        dev_source: Input | None,
        callback: Callback | None,
        *,
        files: Sequence[TaggedFile] = (),
        partial: bool = False,
        survey: bool = False,
        checkpoint: Source | None = None,
        on_layout: Callable[[int], None] | None = None,
        observer: Observer | None = None,
    ) -> None:
        """The model changes only at the end, so an error or Ctrl-C leaves an earlier fit whole.

        `survey` reports on the data; a small part of a stream may rightly look odd. `on_layout` is
        told the number of weights before they are trained. `files` are the source's, if it has
        several, for a cluster's workers to read.
        """
        params = vars(self)
        earlier = self._chain if self._is_fitted() and (partial or self.warm_start) else None
        features = (
            earlier.features.select() if earlier else FeatureSet.new(source, params, "default")
        )
        recipe = Recipe.of(params, features.templates, self._local)
        choice = pair_choice(params, features.templates)

        if survey:
            survey_columns(source, features)
        coder = LabelCoder(earlier.labels if earlier else ())
        features, data = read_training(
            source, files, features, coder, recipe.algorithm, sample_weight, callback
        )
        if survey:
            survey_labels(source, features, data)
        chain, data, move = lay_out(
            features, data, self.allowed_transitions, choice, earlier, local=self._local
        )
        del features  # The chain has its own, and training needs the room.
        if on_layout is not None:
            on_layout(len(chain.weights.values))
        dev = None
        if dev_source is not None:
            dev = Dataset.read(dev_source, chain.features, LabelCoder(chain.labels), grow=False)
            if survey:
                survey_dev(dev, chain.labels)

        margins, state = label_margins(self.class_weight, data, recipe.algorithm), None
        tuned = self._inherited(recipe) if earlier else None
        if tuned is None and not partial and self._tunes(source, chain, earlier):
            tuned = self._tuned(chain, data, dev, choice, recipe, margins, callback)
        if tuned is not None:
            margins = margins + tuned.margin * self._may_add_margin()
            recipe = replace(recipe, l2=tuned.l2) if self.l2 is None and recipe.l2 else recipe

        run = vars(recipe) | {"threads": None, "kind": self._kind}
        progress = Checkpoint(checkpoint, run, _arrays(chain, margins, data, dev))
        patience = None if tuned else self.patience  # Stopping early would be a second penalty.
        watcher = Watcher(chain, dev, patience, self.algorithm, callback, progress, observer)
        if recipe.algorithm not in batch.ALGORITHMS:
            state = self._online_state(chain, recipe, move if partial and earlier else None)
        values, outcome = self._train(chain.weights, data, margins, recipe, watcher, state, partial)

        chain = replace(chain, weights=chain.weights.with_values(values))
        chain = chain if partial else without_zeros(chain)
        if tuned is not None:
            chain, outcome = (
                with_bias(chain, tuned.bias),
                replace(outcome, tuned=tuned._replace(l2=recipe.l2)._asdict()),
            )
        self._chain, self._online, self._outcome = chain, state if partial else None, outcome

    def _train(
        self,
        weights: ChainWeights,
        data: Data,
        margins: np.ndarray,
        recipe: Recipe,
        watcher: Watcher,
        state: OnlineState | None = None,
        partial: bool = False,
    ) -> tuple[np.ndarray, Outcome]:
        model = weights, margins, self._local, recipe.threads
        likelihood: Likelihood = (
            StreamedLikelihood(data, *model)
            if isinstance(data, ShardedDataset)
            else ChainLikelihood(data, *model)
        )
        if recipe.algorithm in batch.ALGORITHMS:
            return train_in_batch(likelihood, recipe, watcher, anchored=partial)
        state = state or OnlineState.start(weights.values, recipe, 0)
        return OnlineTrainer(likelihood, recipe).train(state, watcher, once=partial)

    def _inherited(self, recipe: Recipe) -> Tuned | None:
        """A model's tuning holds when it trains on, if its trainer is of the same sort."""
        for kind in KINDS.keys() - self._chain.features.others.keys():
            if getattr(self, kind) is not None:
                raise ParameterError(f"a model that trains on keeps its features; leave out {kind}")
        tuned = Tuned(**self._outcome.tuned) if self._outcome.tuned else None
        is_alike = tuned is not None and bool(tuned.l2) == bool(recipe.l2)
        return tuned if is_alike and self.tune is not False else None

    def _tunes(self, source: Input, chain: Chain, earlier: Chain | None) -> bool:
        if self.tune not in (None, False, True):
            raise ParameterError(f"tune must be True, False or None, not {self.tune!r:.40}")
        if self.tune and earlier:
            raise ParameterError(
                "tune needs a new model, for this one may have seen what is held out"
            )
        is_usual = isinstance(source, DocumentInput) or bool(chain.features.others)
        return is_usual and not earlier if self.tune is None else self.tune

    def _tuned(
        self,
        chain: Chain,
        data: Data,
        dev: Dataset | None,
        choice: PairChoice,
        recipe: Recipe,
        margins: np.ndarray,
        callback: Callback | None,
    ) -> Tuned | None:
        def train(weights: ChainWeights, part: Data, margin: float, l2: float) -> np.ndarray:
            unwatched = Watcher(chain, None, None, "", None, Checkpoint(None, {}, ()))
            return self._train(weights, part, margins + margin, replace(recipe, l2=l2), unwatched)[
                0
            ]

        tuner = Tuner(chain, data, dev, choice, recipe.seed, train, callback)
        if tuner.has_evidence():
            is_fixed = self.l2 is not None or not recipe.l2
            return tuner.choose(recipe.l2, is_fixed=is_fixed, may_add_margin=self._may_add_margin())
        level = logging.WARNING if self.tune else logging.INFO
        _log.log(level, f"{(dev or data).name} is too small to tune on, so the usual settings stay")
        return None

    def _may_add_margin(self) -> bool:
        """Class weights are margins already, and some trainers have their own."""
        return self.class_weight is None and self.algorithm not in BY_MARGIN

    def _online_state(self, chain: Chain, recipe: Recipe, move: Move | None) -> OnlineState:
        """With `move`, the trainer goes on from where an earlier call left it."""
        if move and self._online and self._online.algorithm == recipe.algorithm:
            return self._online.moved(move, recipe.options.get("variance", 1.0))
        return OnlineState.start(chain.weights.values, recipe, self._outcome.steps if move else 0)

    def _saved_params(self) -> dict[str, Any]:
        params = super()._saved_params()
        for name in "class_weight", "algorithm_options":
            if isinstance(params[name], Mapping):
                params[name] = {str(key): value for key, value in params[name].items()}
        for kind in KINDS:
            if isinstance(params[kind], Mapping):  # Only what came of it is in the model's arrays.
                params[kind] = "(a dict, which was not saved)"
        # The first release refuses arguments that it does not know.
        unsaved = {name for name in (*KINDS, "tune") if params[name] is None}
        return {name: value for name, value in params.items() if name not in unsaved}

    def _describe(self) -> dict[str, Any]:
        figures = {"algorithm": self.algorithm} | super()._describe()
        if others := self._chain.features.others:
            figures["knowledge"] = list(others)
        return figures | {f"tuned_{name}": x for name, x in (self._outcome.tuned or {}).items()}


def _arrays(chain: Chain, margins: np.ndarray, *data: Data | None) -> Iterator[np.ndarray | None]:
    """Those that decide what training finds."""
    weights = chain.weights
    yield from (weights.offsets, weights.targets, weights.values, weights.graph, margins)
    for part in filter(None, data):
        yield from part.arrays()
