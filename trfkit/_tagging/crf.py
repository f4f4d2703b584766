"""The linear-chain conditional random field, and the maximum-entropy Markov model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from trfkit._core.errors import ParameterError
from trfkit._core.progress import Callback
from trfkit._data.cluster import one_machine
from trfkit._io.text import Source
from trfkit._tagging.chain.model import Chain
from trfkit._tagging.features.encoder import Encoder
from trfkit._tagging.features.templates import TemplateLike
from trfkit._tagging.inputs.tagged_file import open_input, several_files
from trfkit._tagging.tagger import SequenceTagger

if TYPE_CHECKING:
    from trfkit._tagging.training.trainers import OnlineState

Self = TypeVar("Self", bound="LogLinearTagger")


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
            from trfkit._tagging.treebank import TreebankParts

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

    def _fit(self, *arguments: Any, **options: Any) -> None:
        from trfkit._tagging.training.fitting import fit  # Tagging alone starts sooner without it.

        fit(self, *arguments, **options)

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
