"""What CRF, MEMM and HMM share: everything but training."""

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.parallel import thread_count
from trfkit._core.progress import Callback
from trfkit._data.cluster import spread
from trfkit._estimator import Estimator, State
from trfkit._io.folders import name_alone
from trfkit._io.text import Source, is_stream, split_tokens
from trfkit._metrics.evaluation import Evaluation
from trfkit._tagging import inspection, scoring, writing
from trfkit._tagging.chain.decoding import Decoder, Prediction
from trfkit._tagging.chain.model import Chain, Outcome
from trfkit._tagging.chain.trellis import MAX_NBEST, allowed_graph, listed_pairs
from trfkit._tagging.features.combined import KINDS, FeatureBatch, FeatureSet
from trfkit._tagging.inputs.batch import ColumnSpec, Input, TokenBatch
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import Label, LabelCoder
from trfkit._tagging.inputs.sequences import Sequences, TokenRecords
from trfkit._tagging.inputs.tagged_file import TaggedFile, open_file, open_input, several_files
from trfkit._tagging.treebank import SplitText, TreebankParts

Result = TypeVar("Result")


class SequenceTagger(Estimator):
    """A model that gives each token of a sequence a label.

    `X` is a `TaggedFile`, or any iterable of sequences. A token is a word, a tuple of columns, a
    dict or list of features, or a row of a dense or sparse matrix. In place of sequences and
    their labels, `X` may hold documents: {"text": ..., "spans": [{"start", "end", "label"}]}.

    The `predict` methods can be told what is known beforehand, and probabilities are then
    conditional on it:

    pinned: like `y`, with None where the label is free and a set where there is a choice. For a
        file, True pins its own labels.
    allowed_transitions: "bio", "bioes" or (label, next label) pairs, with None for either end.
    """

    _local: ClassVar[bool] = False
    _chain: Chain
    _outcome: Outcome
    _treebank: TreebankParts | None = None
    allowed_transitions: Any
    threads: int | None

    def predict(
        self, X: Any, *, pinned: Any = None, allowed_transitions: Any = None
    ) -> list[list[Label]]:
        """Each sequence's likeliest labels."""
        is_free = pinned is None and allowed_transitions is None
        if is_free and (labels := self._fitted.label_plainly(X)) is not None:
            return labels
        return self._each_sequence(Decoder.labels, X, pinned, allowed_transitions)

    def predict_marginals(
        self, X: Any, *, pinned: Any = None, allowed_transitions: Any = None
    ) -> list[np.ndarray]:
        """For each sequence, the probabilities as (tokens, `classes_`)."""
        return self._each_sequence(Decoder.marginals, X, pinned, allowed_transitions)

    def predict_nbest(
        self, X: Any, n: int, *, pinned: Any = None, allowed_transitions: Any = None
    ) -> list[list[tuple[list[Label], float]]]:
        """For each sequence, up to `n` (labels, probability) pairs, the likeliest first."""
        work = partial(Decoder.nbest, count=checks.integer("n", n, 1, MAX_NBEST))
        return self._each_sequence(work, X, pinned, allowed_transitions)

    def predict_confidence(
        self, X: Any, *, pinned: Any = None, allowed_transitions: Any = None
    ) -> list[Prediction]:
        """The likeliest labels, with the probability of each token, span and sequence."""
        return self._each_sequence(Decoder.predictions, X, pinned, allowed_transitions)

    def log_probability(self, X: Any, y: Any = None) -> np.ndarray:
        """ln p(y | x) for each sequence. Missing labels are summed over."""

        def work(decoder: Decoder, batch: FeatureBatch) -> np.ndarray:
            return np.minimum(decoder.log_z(batch) - Decoder(decoder.chain).log_z(batch), 0)

        return np.array(self._each_sequence(work, X, True if y is None else y, None, "y"))

    def annotate(self, texts: Any, *, allowed_transitions: Any = None) -> list[dict[str, Any]]:
        """For each raw text or document, an object with its other keys and the `spans` found.

        A span has `start` and `end` in code points, `label`, `text` and `confidence`. Where the
        labels mark no spans, as with parts of speech, each token is one. A model of all of
        a treebank also gives each word's `lemma`, and the number of its `sentence`.
        """
        if isinstance(texts, TaggedFile | os.PathLike):
            source = self._open(texts)
        elif isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
            raise InputError(f"texts must be a list of texts or documents, not {texts!r:.40}")
        else:
            source = DocumentInput.of_objects("texts", texts)
        if not isinstance(source, DocumentInput):
            raise InputError(f'{source.name} is not JSON; for plain lines, give `format="raw"`')
        if self._treebank and self._treebank.splitter:
            predict = partial(self.predict_confidence, allowed_transitions=allowed_transitions)
            pairs = itertools.chain.from_iterable(source.texts())
            return [{**x.value, "spans": self._treebank.spans(text, predict)} for x, text in pairs]
        work = partial(writing.annotated, self._decoder(allowed_transitions))
        return list(itertools.chain.from_iterable(self._map(work, source, None)))

    def lemmatize(self, X: Any) -> list[list[str]]:
        """Each sequence's lemmas, by a model of CoNLL-U whose label has LEMMA, or is "all"."""
        self._require_fitted()
        if (parts := self._treebank) is None:
            raise ParameterError('lemmatize needs a model trained with label="LEMMA" or "all"')

        def work(decoder: Decoder, batch: FeatureBatch) -> list[list[str]]:
            words = iter(batch.read.tokens.column(0))
            return [
                [parts.lemmatizer.lemma(next(words), str(x)) for x in own]
                for own in decoder.labels(batch)
            ]

        return self._each_sequence(work, X, None, None)

    def segment(self, texts: Iterable[str]) -> list[list[str]]:
        """Each text's words, by a model trained with a template for segmentation."""
        if not self._fitted.features.segments:
            raise ParameterError('segment needs a model trained with template="segment"')

        def work(decoder: Decoder, batch: FeatureBatch) -> list[list[str]]:
            text = writing.Writer().answers(decoder, batch)[0].text.decode()
            return list(map(split_tokens, text.split("\n")[:-1]))

        return self._each_sequence(work, texts, None, None)

    def tag_file(
        self,
        file: TaggedFile | Source,
        *,
        confidence: bool = False,
        nbest: int | None = None,
        misc: bool = False,
        html: Source | bool = False,
        least_confident: int | None = None,
        pinned: bool = False,
        allowed_transitions: Any = None,
    ) -> Iterator[bytes]:
        """What `trfkit tagger tag` prints, as UTF-8, a block at a time.

        With `misc`, the figures go into CoNLL-U's MISC field, and not into more columns. With
        `html`, a page of highlighted spans comes in place of the lines; or, if it names a file,
        beside them. `least_confident` keeps only so many sequences, the least sure first.
        """
        if nbest is not None:
            checks.integer("nbest", nbest, 1, MAX_NBEST)
        if least_confident is not None:
            checks.integer("least_confident", least_confident, 1)
        if self._fitted.features.segments and (confidence or nbest or pinned or least_confident):
            raise ParameterError("a segmenter prints only words; use predict_confidence in Python")
        source, parts = self._open(file), self._treebank
        if parts and parts.splitter and isinstance(source, DocumentInput):
            source = SplitText(source, parts.splitter)
        if isinstance(source, DocumentInput | TokenRecords) and (nbest or misc or pinned):
            raise ParameterError("`nbest=`, `misc=True` and `pinned=True` are for columns")
        writer = writing.Writer(
            confidence, nbest, misc, bool(html), bool(least_confident), parts and parts.lemmatizer
        )
        batches = self._each_batch(writer.answers, source, pinned or None, allowed_transitions)
        answers: Iterable[writing.Answer] = itertools.chain.from_iterable(batches)
        if least_confident:
            answers = writing.least_confident(answers, least_confident)
        return writing.with_page(answers, html) if html else (x.text for x in answers)

    def score(self, X: Any, y: Any = None) -> float:
        """The fraction of tokens that get the right label."""
        scores, source = scoring.Scoring(self._fitted), open_input(X, y, known=self.classes_)
        scores.add(self._map, self._decoder(None), source, with_confidence=False)
        return scores.result(source).accuracy

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        strict: bool = False,
        scheme: str | None = None,
        allowed_transitions: Any = None,
        html: Source | None = None,
    ) -> Evaluation:
        """Scores by token, label and span. Spans are read as conlleval does, unless `strict`.

        scheme: "io", "iob1", "iob2", "ioe1", "ioe2" or "bioes", for what counts as well formed.
            By default that of the training data.
        html: a file for a page of the sequences, with the errors marked.
        """
        scores = scoring.Scoring(self._fitted, scheme, strict)
        source = open_input(X, y, known=self.classes_)
        conllu, marked = self._treebank and source.treebank(), list[Any]() if html else None
        scores.add(self._map, self._decoder(allowed_transitions), source, marked=marked)
        result = scores.result(source)
        if html and marked:
            list(writing.with_page([writing.Answer(b"", marked)], html))
        if self._treebank and conllu:
            return self._treebank.scored(result, conllu, self._chain.features.spec, self.predict)
        return result

    def cross_validate(
        self,
        X: Any,
        y: Any = None,
        *,
        folds: int = 5,
        strict: bool = False,
        scheme: str | None = None,
        callback: Callback | None = None,
    ) -> Evaluation:
        """`evaluate`'s scores, with each part of X tagged by a copy that is trained on the rest.

        The parts are runs of sequences, so that few documents lie on both sides.
        """
        X, y = _rereadable(X, y)
        spec = FeatureSet.new(
            source := open_input(X, y), {"template": vars(self)["template"]}, "default"
        ).spec
        count = sum(len(job(spec).starts) - 1 for job in source.jobs(spec, LabelCoder(), grow=True))
        cuts, scores = (
            np.linspace(0, count, 1 + checks.integer("folds", folds, 2, max(count, 2))),
            None,
        )
        for first, end in itertools.pairwise(cuts.round().astype(int).tolist()):
            weights = np.repeat([1, 0, 1], [first, end - first, count - end])
            model = self._unfitted().fit(X, y, weights, callback=callback)
            scores = scores or scoring.Scoring(model._chain, scheme, strict)
            scores.add(model._map, model._decoder(None), open_input(X, y), range(first, end))
        assert scores is not None
        return scores.result(source)

    def check(
        self, X: Any, y: Any = None, *, n: int = 100, callback: Callback | None = None
    ) -> list[scoring.Suspect]:
        """The `n` sequences whose labels are likeliest to be wrong, the worst first.

        A copy is trained on X, and they have the labels to which it gives the least probability.
        """
        (X, y), count = _rereadable(X, y), checks.integer("n", n, 1)
        model = self._unfitted().fit(X, y, callback=callback)
        return scoring.suspects(model._map, model._chain, open_input(X, y), count)

    def strongest_weights(
        self, n: int | None = 20, *, label: Label | None = None
    ) -> list[inspection.Weight]:
        """The `n` weights of largest size (None for all): (attribute, previous, label, weight)."""
        count = None if n is None else checks.integer("n", n, 1)
        return inspection.named_weights(self._fitted, count, label)

    def explain(
        self, sequence: Any, position: int, *, rival: Label | None = None
    ) -> inspection.Explanation:
        """Why one token got its label and not `rival`, by default the next likeliest.

        A token of several columns or features may be one string, with spaces between them.
        """
        features = self._fitted.features
        is_word = isinstance(features.spec, ColumnSpec) and features.spec.schema.columns == 1
        if isinstance(sequence, list) and not is_word:
            sequence = [split_tokens(x) if isinstance(x, str) else x for x in sequence]
        [job] = Sequences([sequence]).jobs(features.spec, None, grow=False)
        return inspection.explain(self._chain, features.encode(job(features.spec)), position, rival)

    @property
    def classes_(self) -> list[Label]:
        """The labels, in the order in which training met them."""
        return list(self._fitted.labels)

    @property
    def transitions_(self) -> np.ndarray:
        """The score of each label (row) being followed by each (column); -inf if not allowed."""
        return self._fitted.transitions()

    @property
    def history_(self) -> list[dict[str, float]]:
        """The figures of each iteration of the latest training."""
        return self._trained.history

    @property
    def stop_reason_(self) -> str | None:
        """One of converged, plateau, precision, early_stopping, max_iterations and counted."""
        return self._trained.reason

    @property
    def objective_(self) -> float | None:
        return self._trained.objective

    @property
    def n_iter_(self) -> int:
        return self._trained.iterations

    @property
    def _fitted(self) -> Chain:
        self._require_fitted()
        return self._chain

    @property
    def _trained(self) -> Outcome:
        self._require_fitted()
        return self._outcome

    def _open(self, file: TaggedFile | Source) -> Input:
        file = file if isinstance(file, TaggedFile) else TaggedFile(file)
        if several_files(file):
            raise InputError(f"{file.path} is not one file; give the files to label one at a time")
        return open_file(file, self._fitted.labels, self._fitted.features.spec)

    def _unfitted(self) -> Any:
        return type(self)(**self.get_params())

    def _decoder(self, allowed_transitions: Any, pins: LabelCoder | None = None) -> Decoder:
        chain = self._fitted
        if allowed_transitions is None:
            return Decoder(chain, None, pins)
        return Decoder(chain, allowed_graph(allowed_transitions, chain.labels), pins)

    def _each_batch(
        self,
        work: Callable[[Decoder, FeatureBatch], Result],
        source: Input,
        pinned: Any,
        allowed_transitions: Any,
    ) -> Iterator[Result]:
        chain = self._fitted
        pins = None if pinned is None else LabelCoder(chain.labels, grow=False)
        decoder = self._decoder(allowed_transitions, pins)
        if pins is None:
            return self._map(partial(work, decoder), source, None)
        # Each batch adds to the pins' coder, which the decoder reads, so they take turns.
        features = chain.features
        jobs = source.jobs(features.spec, pins, grow=False)
        return (work(decoder, features.encode(job(features.spec))) for job in jobs)

    def _map(
        self, work: Callable[[FeatureBatch], Result], source: Input, coder: LabelCoder | None
    ) -> Iterator[Result]:
        """The work's result for each batch, in order. A coder brings the input's labels too."""
        chain, threads = self._fitted, thread_count(self.threads)
        jobs = source.jobs(chain.features.spec, coder, grow=False)
        if threads > 1:
            first = list(itertools.islice(jobs, 2))
            jobs, threads = itertools.chain(first, jobs), threads if len(first) == 2 else 1

        def finish(batch: TokenBatch) -> Result:
            return work(chain.features.encode(batch))

        if coder is None:
            return spread(lambda job: finish(job(chain.features.spec)), jobs, threads)
        # Only one thread may add labels.
        return spread(finish, (job(chain.features.spec) for job in jobs), threads)

    def _each_sequence(
        self,
        work: Callable[[Decoder, FeatureBatch], Any],
        X: Any,
        pinned: Any,
        allowed_transitions: Any,
        name: str = "pinned",
    ) -> list[Any]:
        chain = self._fitted
        source = open_input(X, None if pinned is True else pinned, name, chain.labels)
        if pinned is True and isinstance(source, Sequences) and not chain.features.segments:
            raise ParameterError(f"{name} must hold a list of labels for each sequence")
        batches = self._each_batch(work, source, pinned, allowed_transitions)
        return list(itertools.chain.from_iterable(batches))

    def _is_fitted(self) -> bool:
        return hasattr(self, "_chain")

    def __reduce__(self) -> tuple[Any, ...]:
        build, (kind, params, state) = super().__reduce__()
        return build, (kind, params if state is None else _without_sources(params), state)

    def __deepcopy__(self, memo: dict[int, Any]) -> "SequenceTagger":
        """Unlike a pickle, a copy stays with its author, and can be fitted again."""
        state = self._whole_state() if self._is_fitted() else None
        return self._build(*copy.deepcopy((self.get_params(), state), memo))

    def _saved_params(self) -> dict[str, Any]:
        params = _without_sources(super()._saved_params())
        if not isinstance(self.allowed_transitions, str | os.PathLike | None):
            params["allowed_transitions"] = listed_pairs(self.allowed_transitions)
        return params

    def _whole_state(self) -> State:
        meta, arrays = self._chain.state()
        if self._treebank is not None:
            meta["treebank"], more = self._treebank.state()
            arrays |= more
        return meta | {"training": self._outcome.state()}, arrays

    def _state(self) -> State:
        meta, arrays = self._whole_state()
        for kind, source in meta["features"].get("sources", ()):
            if kind == "encoder":  # Until now it had its whole path, for a cluster's workers.
                source["name"] = name_alone(source["name"])
        return meta, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        tuned = dict(meta["training"].get("tuned") or {}) or None
        self._outcome = Outcome(**meta["training"] | {"tuned": tuned})
        self._chain = Chain.restore(meta, arrays, self._local)
        if "treebank" in meta:
            if not all(isinstance(label, str) for label in self._chain.labels):
                raise ValueError("a treebank's labels are strings")
            self._treebank = TreebankParts.restore(meta["treebank"], arrays)

    def _describe(self) -> dict[str, Any]:
        chain, outcome = self._fitted, self._outcome
        templates = chain.features.templates
        return {
            "labels": len(chain.labels),
            "templates": None if templates is None else len(templates),
            "attributes": chain.weights.attributes,
            "features": outcome.features,
            "active_features": int(np.count_nonzero(chain.weights.values)),
            "objective": outcome.objective,
            "iterations": outcome.iterations,
            "stop_reason": outcome.reason,
        }


def _without_sources(params: dict[str, Any]) -> dict[str, Any]:
    """The arguments as a fitted model keeps them: with no folders and no dicts' contents."""
    for name in params.keys() & {"template", "allowed_transitions", *KINDS}:
        if isinstance(given := params[name], Mapping):
            params[name] = "(a dict, which was not saved)"
        elif isinstance(given, str | os.PathLike):
            params[name] = name_alone(given)
        elif name == "gazetteer" and given is not None:
            params[name] = list(map(name_alone, given))
    return params


def _rereadable(X: Any, y: Any) -> tuple[Any, Any]:
    """X and y, fit to be read several times."""
    for file in several_files(X) or (X if isinstance(X, list) else [X])[:1]:
        path = file.path if isinstance(file, TaggedFile) else file
        if (path is not file or isinstance(path, os.PathLike)) and is_stream(path):
            raise InputError("the data is read several times, so it cannot be a pipe; give a file")
    return (list(X) if isinstance(X, Iterator) else X), (list(y) if isinstance(y, Iterator) else y)
