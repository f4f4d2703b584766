"""The linear-chain conditional random field, and the maximum-entropy Markov model."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._data.cluster import one_machine
from trfkit._data.shards import label_arrays, row_arrays
from trfkit._io import store
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.text import Source
from trfkit._metrics.evaluation import Calibration
from trfkit._metrics.plausibility import LabelsRead
from trfkit._optim import batch
from trfkit._tagging.chain.model import Chain
from trfkit._tagging.features.combined import KINDS, FeatureSet
from trfkit._tagging.features.encoder import Encoder
from trfkit._tagging.features.templates import TemplateLike
from trfkit._tagging.inputs.batch import Input
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.tagged_file import TaggedFile, open_input, several_files
from trfkit._tagging.tagger import SequenceTagger
from trfkit._tagging.training import experts
from trfkit._tagging.training.dataset import Dataset, DatasetReader
from trfkit._tagging.training.layout import Move, lay_out, without_zeros
from trfkit._tagging.training.recipe import BY_MARGIN, PairChoice, Recipe, label_margins
from trfkit._tagging.training.trainers import Observer, OnlineState, Watcher, train
from trfkit._tagging.training.tuning import Tuned, Tuner, calibration, with_bias
from trfkit._tagging.treebank import TreebankParts

Self = TypeVar("Self", bound="LogLinearTagger")

_PICKED = "picked preset"  # The mark of a checkpoint whose run chose its preset by the labels.

_log = logging.getLogger("trfkit")


class LogLinearTagger(SequenceTagger):
    """What the CRF and the MEMM share. They differ only in where they normalise."""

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
        """Train the model, and return it.

        Data that is too large for memory waits in temporary files, at 4 bytes for each attribute of
        each token (8 with values), and twice that at first. Stochastic passes then shuffle only the
        shards and the sequences within each, so shuffle sorted data before an online trainer gets
        it. Dev data, and the data of "iis", are held whole.

        Args:
            X: A `TaggedFile`, a list of them, or any iterable of sequences. A token is a word, a
                tuple of columns, a dict or list of features, or a row of a matrix. For embeddings,
                use `pairs="all"` and add a constant column.
            y: Each sequence's labels, all strings or all ints. Files and documents bring their own.
                For a gradient trainer, a label may be None if unknown, or a set of candidates.
            sample_weight: A number for each sequence.
            X_dev: Data to score after each iteration, by span F1 or else accuracy, for `patience`.
            y_dev: Its labels.
            checkpoint: A file that training saves to about once a minute, and resumes from.
            callback: A function that is given each `Progress`.
        """
        if X_dev is None and y_dev is not None:
            raise ParameterError("y_dev needs X_dev")
        dev = None if X_dev is None else open_input(X_dev, y_dev, "y_dev")
        source, files = open_input(X, y), several_files(X)
        conllu = source.treebank() if source.asks_for_lemmas else None
        self._fit(
            source, sample_weight, dev, callback, files=files, checkpoint=checkpoint, survey=True
        )
        schema = getattr(self._chain.features.spec, "schema", None)
        if not (schema and schema.task):
            self._treebank = None
        elif conllu:  # Or else a model that trains on keeps what it has.
            self._treebank = TreebankParts.learn(conllu, schema, self._train_part)
        return self

    def _train_part(self, template: list[str], X: list[Any], y: list[Any]) -> Chain:
        """A small CRF that goes with this model's tags."""
        part = CRF(template=template, seed=self.seed, threads=self.threads)
        with one_machine():
            part._fit(open_input(X, y), None, None, None)
        return part._chain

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
        self._fit(source, sample_weight, None, callback, files=files, is_partial=True)
        return self

    @property
    def tuned_(self) -> dict[str, float] | None:
        """The `margin`, `l2` and `bias` against O that tuning chose, and the held-out `score`.

        Tuning tries margins of 0 and 5 nats, l2 in steps of 4 while the score rises, and biases
        from −1 to 6. It leaves `l2` alone if that is given, and the margin if `class_weight` is.
        The score is span F1, averaged over neighbouring biases to steady it. With under 30 spans
        nothing is tuned.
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
        is_partial: bool = False,
        survey: bool = False,
        is_signed: bool = False,
        checkpoint: Source | None = None,
        on_layout: Callable[[int], None] | None = None,
        observer: Observer | None = None,
    ) -> None:
        """Read, lay out, tune and train. An error or Ctrl-C leaves an earlier fit whole.

        `survey` checks the data; a small part of a stream may rightly look odd. `on_layout` is told
        the number of weights before they are trained. `files` are the source's, if it has several.
        `is_signed` is for `PairChoice`.
        """
        earlier = self._chain if self._is_fitted() and (is_partial or self.warm_start) else None
        is_online = self.algorithm not in batch.ALGORITHMS
        with one_machine() if is_online else nullcontext():
            reader = self._reader(source, earlier, files, sample_weight, callback)
            reader.picks_preset &= not _has_fixed_preset(checkpoint)
            data = reader.dataset(whole=self.algorithm == "iis")  # Its terms are of all the data.
            if survey:
                data.survey(source, reader.features)

            recipe = Recipe.of(vars(self), reader.features.templates, self._local)
            choice = PairChoice.of(vars(self), reader.features.templates)
            is_default = reader.picks_preset and not (is_partial or self._local)
            choice = choice._replace(
                may_split=is_default and reader.has_phrases, is_signed=is_signed
            )
            chain, data, move = lay_out(
                reader.features, data, self.allowed_transitions, choice, earlier, local=self._local
            )
            picks_preset = reader.picks_preset
            del reader  # The chain has its own features, and training needs the room.
            if on_layout is not None:
                on_layout(len(chain.weights.values))
            dev = None if dev_source is None else _read_dev(dev_source, chain, survey)

            margins = label_margins(
                self.class_weight, chain.labels, data.census.labels, recipe.algorithm
            )
            tuned, line = self._tuning(
                Tuner(chain, data, dev, margins, recipe, choice, callback),
                source,
                earlier,
                is_partial,
                is_default,
            )
            if tuned is not None:
                margins = margins + tuned.margin * self._may_add_margin()
                recipe = replace(recipe, l2=tuned.l2) if self.l2 is None and recipe.l2 else recipe

            run = vars(recipe) | {"threads": None, "kind": self._kind}
            progress = Checkpoint(checkpoint, run, _arrays(chain, margins, data, dev))
            if picks_preset:
                progress.join(_PICKED, dict)
            patience = None if tuned else self.patience  # Stopping early would be a second penalty.
            watcher = Watcher(chain, dev, patience, self.algorithm, callback, progress, observer)
            resumed = move if is_partial and earlier else None
            state = self._online_state(chain, recipe, resumed) if is_online else None
            plain = experts.without_context(chain, data)
            chain, outcome = train(
                chain, plain, margins, recipe, watcher, state, is_partial=is_partial
            )
            del plain
            if not is_partial:
                chain = experts.with_context(chain, data, margins, recipe)
            if is_default:
                chain = experts.with_first_parts(chain, data, recipe)

        if tuned is not None:
            chain = with_bias(chain, tuned.bias)
            outcome = replace(outcome, tuned=tuned._replace(l2=recipe.l2)._asdict())
        chain = replace(chain, calibration=calibration([(chain, dev)]) if dev else line)
        chain = chain if is_partial else without_zeros(chain)  # This renumbers the attributes.
        self._chain, self._online, self._outcome = chain, state if is_partial else None, outcome

    def _reader(self, source: Input, earlier: Chain | None, *how: Any) -> DatasetReader:
        """The source as a new model reads it, or as an earlier one does that trains on."""
        if earlier is None:
            features = FeatureSet.new(source, vars(self), "default")
        else:
            features = earlier.features.select()
            for kind in KINDS.keys() - features.others.keys():
                if getattr(self, kind) is not None:
                    problem = "a model that trains on keeps its features"
                    raise ParameterError(f"{problem}; leave out `{kind}=`")
        Recipe.of(vars(self), features.templates, self._local)  # Refuses bad arguments at once.
        is_default = features.templates is not None and self.template is None
        reader = DatasetReader(
            source, features, LabelCoder(earlier.labels if earlier else ()), *how
        )
        reader.picks_preset = is_default and not earlier and not features.others
        return reader

    def _tuning(
        self, tuner: Tuner, source: Input, earlier: Chain | None, is_partial: bool, is_default: bool
    ) -> tuple[Tuned | None, Calibration | None]:
        """The settings and the calibration that held-out data gives, or gave an earlier model."""
        if self.tune not in (None, False, True):
            raise ParameterError(f"tune must be True, False or None, not {self.tune!r:.40}")
        has_l2 = bool(tuner.recipe.l2)
        if earlier is not None:  # Its tuning holds if its trainer is of the same sort.
            tuned = self._outcome.tuned
            if tuned and bool(tuned["l2"]) == has_l2 and self.tune is not False:
                return Tuned(**tuned), earlier.calibration
            if self.tune and not is_partial:
                raise ParameterError("tune needs a new model: this may have seen what is held out")
        if earlier is not None or is_partial:
            return None, None
        is_usual = isinstance(source, DocumentInput) or bool(tuner.chain.features.others)
        if not (is_usual if self.tune is None else self.tune):
            return None, tuner.pilot_calibration() if is_default else None
        if tuner.has_evidence():
            may_change_l2 = self.l2 is None and has_l2
            return tuner.choose(may_change_l2=may_change_l2, may_add_margin=self._may_add_margin())
        name, level = (tuner.dev or tuner.data).name, logging.WARNING if self.tune else logging.INFO
        _log.log(level, f"{name} is too small to tune on, so the usual settings stay")
        return None, None

    def _may_add_margin(self) -> bool:
        """Whether tuning may try a margin: not beside class weights or a trainer's own."""
        return self.class_weight is None and self.algorithm not in BY_MARGIN

    def _online_state(self, chain: Chain, recipe: Recipe, move: Move | None) -> OnlineState:
        """An online trainer's state: a new one, or with `move` that of the earlier call."""
        if move and self._online and self._online.algorithm == recipe.algorithm:
            return self._online.moved(move, recipe.options.get("variance", 1.0))
        return OnlineState.start(chain.weights.values, recipe, self._outcome.steps if move else 0)

    def _saved_params(self) -> dict[str, Any]:
        params = super()._saved_params()
        for name in "class_weight", "algorithm_options":
            if isinstance(params[name], Mapping):
                params[name] = {str(key): value for key, value in params[name].items()}
        return params

    def _describe(self) -> dict[str, Any]:
        figures = {"algorithm": self.algorithm} | super()._describe()
        if others := self._chain.features.others:
            figures["knowledge"] = list(others)
        return figures | {f"tuned_{name}": x for name, x in (self._outcome.tuned or {}).items()}


class CRF(LogLinearTagger):
    """A linear-chain conditional random field, which gives each token of a sequence a label.

    Training minimises Σ −ln p(y | x) + l1·Σ|w| + l2·Σw².

    With no template and no outside knowledge, the labels of the first 10,000 tokens choose the
    preset: `default` for names, `fields` for other spans, `morphology` for labels with parts, and
    otherwise `pos`. Three more things then happen, which naming a preset turns off:

    - If the input marks documents (`-DOCSTART-`, `# newdoc`, or JSON texts) that average 100 tokens
      or more, a capitalised word sees its other mentions. The weights for that come from a second
      model, so `objective_` and the scores during training leave them out.
    - With 1,000 or more spans that are not names, each label has two states inside the model: the
      span ends here, or it goes on. Results always have your own labels.
    - If labels have parts, a classifier of the first part is trained apart and added.

    A model may have 8,192 labels, 10,000 templates and 2³¹ − 1 weights, in single precision. It
    holds tables of labels² numbers. Transitions that see the input, and very long sequences, cost
    labels² steps for each token. A template's attributes are found by hash, so an unknown one
    passes for a known one about once in 2·10⁹ look-ups.

    Args:
        template: A preset's name, a CRF++ or Wapiti file, or its lines. Without one, tokens that
            are not plain words are taken as features, so tuples of columns need a template.
        gazetteer: A file of phrases or of spaCy's patterns, a list of such files, or {name:
            phrases}. Case, the encoding of accents and tokenisation are ignored. Of patterns,
            strings and tests of ORTH, TEXT, LOWER and NORM are read, with IN and "OP": "?". There
            may be 256 labels.
        classes: A file of words and their classes, the `paths` file of Brown clusters, or a dict
            such as `cluster_words` gives. A token sees the classes of two words on each side too.
        vectors: A file in word2vec's or GloVe's text format, or {word: vector}. Like classes, they
            are looked up as written and then in lower case. Up to 1% of the rows may be bad.
        encoder: "hf:NAME", "hf:NAME@REVISION" or the folder of a Hugging Face network, which is not
            trained further. A token gets the mean over its pieces and the middle layers, and
            training holds 8 bytes for each token and dimension. A processor with bfloat16 uses it,
            which moves scores slightly; TRFKIT_SIMD=avx2 prevents that.
        tune: Whether to choose the settings in `tuned_`, on dev data or else by cross-validation.
            By default this is done for documents, and with any of the four arguments above.
        algorithm: A batch trainer: "lbfgs" (OWL-QN if l1 > 0), "owlqn", "cg-prp", "cg-fr",
            "steepest", "iis" or "gis". Or an online one, which uses one thread: "sgd", "max-margin"
            (100 passes at most), "perceptron", "pa" or "arow" (30 passes). The last four do not fit
            probabilities, so their confidences are not calibrated.
        l1: The penalty that sets weights to exactly zero.
        l2: The penalty on squared weights. By default the preset's, or 1.
        pairs: The (attribute, label) pairs that get weights: those "seen" in training, "all", or
            all for "common" attributes and the seen for the rest. With "parts", labels such as
            "NOUN Case=Nom" are split at spaces and at any of `|:;+`, and up to 512 parts share
            weights; that needs a gradient trainer. By default the preset's, or "seen".
        transitions: The same for pairs of labels, or "none". By default as `pairs`.
        min_count: Leave out pairs whose values add up to less. Above 0, absolute values count.
        allowed_transitions: "bio", "bioes" or (label, next label) pairs, with None for either end
            of the sequence. The rest are ruled out in training and in prediction.
        class_weight: "balanced", or {label: how many times an error on it counts}.
        max_iterations: The most iterations or passes.
        tolerance: Batch trainers stop provably within this fraction of the optimum. By default it
            is 1e-4, and L-BFGS also stops when it gains little; giving a value turns that off.
            "sgd" and "max-margin" stop when ten passes gain less than this, by default 1e-3.
        patience: With dev data, stop after this many iterations without a better score, and keep
            the best weights. None only records the scores.
        warm_start: Let `fit` start from the present weights and templates.
        algorithm_options: A dict of the trainer's own settings. Batch trainers stop when `period`
            (10) iterations gain less than the fraction `plateau`. L-BFGS also has `memory` (10),
            and `sgd_passes`, the stochastic passes that give it a start when l1 = 0. "sgd" and
            "max-margin" have `rate` and `period`. "pa" has `c` (1), `variant` (1) and
            `error_sensitive`, and "arow" has `variance` (1) and `gamma` (1). Online trainers but
            "sgd" have `averaging`.
        seed: The seed for shuffling.
        threads: All cores by default.
    """

    _kind = "crf"


class MEMM(LogLinearTagger):
    """A maximum-entropy Markov model, in which a classifier chooses each label given the last.

    It has the parameters and methods of `CRF`. As each step is normalised alone, a label with few
    successors pays little heed to the input that follows it: this is label bias. Training needs
    every label, and a trainer that works on the likelihood.
    """

    _kind = "memm"
    _local = True


def _has_fixed_preset(checkpoint: Source | None) -> bool:
    """Whether a run is to be resumed that began with the default preset, whatever its labels."""
    if checkpoint is None or not os.path.exists(checkpoint):
        return False
    return _PICKED not in store.read(checkpoint).meta.get("parts", ())


def _read_dev(source: Input, chain: Chain, survey: bool) -> Dataset:
    dev = DatasetReader(
        source, chain.features, coder := LabelCoder(chain.labels), grow=False
    ).dataset()
    if not dev.census.labels.any():
        raise InputError(f"{dev.name} has no labelled token; give the dev data's labels")
    if survey:
        found = LabelsRead(dev.name, coder.labels, dev.census.labels, coder.places)
        found.check_known(len(chain.labels), is_named=False)
        if len(coder.labels) > len(chain.labels):
            coder.name_strays(chain.span_scheme())
    return dev


def _arrays(chain: Chain, margins: np.ndarray, *data: Dataset | None) -> Iterator[np.ndarray]:
    """The arrays that decide what training finds, by which a checkpoint knows its run."""
    weights = chain.weights
    yield from (weights.offsets, weights.targets, weights.values, weights.graph, margins)
    for part in filter(None, data):
        yield from row_arrays(part.shards)
        yield from label_arrays(part.shards)
        yield part.coder.candidates()
