"""What CRF, MEMM and HMM share: labelling, and scoring the labels."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.parallel import thread_count
from trfkit._core.progress import Callback
from trfkit._data.cluster import spread
from trfkit._io.text import Source, is_stream, split_tokens
from trfkit._metrics.evaluation import Evaluation
from trfkit._tagging import writing
from trfkit._tagging.chain.decoding import Decoder, Prediction
from trfkit._tagging.chain.trellis import MAX_NBEST, allowed_graph
from trfkit._tagging.features.combined import FeatureBatch, FeatureSet
from trfkit._tagging.fitted import FittedTagger
from trfkit._tagging.inputs.batch import ColumnSpec, Input, Job
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import Label, LabelCoder
from trfkit._tagging.inputs.sequences import Sequences, TokenRecords
from trfkit._tagging.inputs.tagged_file import TaggedFile, open_file, open_input, several_files

if TYPE_CHECKING:
    from trfkit._tagging import inspection, scoring

Result = TypeVar("Result")


class SequenceTagger(FittedTagger):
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

    threads: int | None

    def predict(
        self, X: Any, *, pinned: Any = None, allowed_transitions: Any = None
    ) -> list[list[Label]]:
        """Return each sequence's likeliest labels.

        Args:
            X: Sequences of the kind that the model was trained on, or a `TaggedFile`.
            pinned: Labels to keep, in the shape of `y`, with None where the label is free and a set
                where there is a choice.
            allowed_transitions: "bio", "bioes" or (label, next label) pairs, with None for either
                end. In the other `predict` methods, probabilities are conditional on both
                constraints.
        """
        is_free = pinned is None and allowed_transitions is None
        if is_free and (labels := self._fitted.label_plainly(X)) is not None:
            return labels
        return self._each_sequence(Decoder.labels, X, pinned, allowed_transitions)

    def predict_marginals(
        self, X: Any, *, pinned: Any = None, allowed_transitions: Any = None
    ) -> list[np.ndarray]:
        """Return an array for each sequence: each token's probability of each of `classes_`."""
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
        """The likeliest labels, with the probability of each token, span and sequence.

        A span's probability is that of its exact extent and type. If training held data out, it is
        calibrated on that data, unless labels are `pinned`. A default model that learnt
        1,000 spans or more is calibrated with no option.
        """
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

        A model of documents cuts text at Unicode's word boundaries, and by character in scripts
        without spaces. A mark inside a word, as in `Levi's`, becomes a token if over 0.5% of the
        training spans end at it. A model of tokens cuts text as its corpus was cut, if it has a
        template such as `Uword:%x[0,0]`. It finds no sentences, so give it one at a time.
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
        batches = self._each_batch(writing.annotated, source, allowed_transitions)
        return list(itertools.chain.from_iterable(batches))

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

        return self._each_sequence(work, X)

    def segment(self, texts: Iterable[str]) -> list[list[str]]:
        """Each text's words, by a model trained with a template for segmentation."""
        if not self._fitted.features.segments:
            raise ParameterError('segment needs a model trained with template="segment"')

        def work(decoder: Decoder, batch: FeatureBatch) -> list[list[str]]:
            text = writing.Writer().answers(decoder, batch)[0].text.decode()
            return list(map(split_tokens, text.split("\n")[:-1]))

        return self._each_sequence(work, texts)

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
        """Yield what `trfkit tagger tag` prints for a `TaggedFile`, as blocks of UTF-8.

        Args:
            confidence: Add the probabilities of each label, its span and its sequence.
            nbest: Add so many of the best labellings, with their probabilities.
            misc: Put those figures into CoNLL-U's MISC field, and not into more columns.
            html: True yields a page of highlighted spans instead. A file's name writes the page
                too.
            least_confident: Keep only so many sequences, the least sure first.
            pinned: Keep the labels that the file already has.
        """
        if nbest is not None:
            checks.integer("nbest", nbest, 1, MAX_NBEST)
        if least_confident is not None:
            checks.integer("least_confident", least_confident, 1)
        if self._fitted.features.segments and (confidence or nbest or pinned or least_confident):
            raise ParameterError("a segmenter prints only words; use predict_confidence in Python")
        source, parts = self._open(file), self._treebank
        if parts and parts.splitter and isinstance(source, DocumentInput):
            from trfkit._tagging.treebank import SplitText

            source = SplitText(source, parts.splitter)
        if isinstance(source, DocumentInput | TokenRecords) and (nbest or misc or pinned):
            raise ParameterError("`nbest=`, `misc=True` and `pinned=True` are for columns")
        writer = writing.Writer(
            confidence, nbest, misc, bool(html), bool(least_confident), parts and parts.lemmatizer
        )
        batches = self._each_batch(writer.answers, source, allowed_transitions, is_pinned=pinned)
        answers: Iterable[writing.Answer] = itertools.chain.from_iterable(batches)
        if least_confident:
            answers = writing.least_confident(answers, least_confident)
        return writing.with_page(answers, html) if html else (x.text for x in answers)

    def score(self, X: Any, y: Any = None) -> float:
        """The fraction of tokens that get the right label."""
        from trfkit._tagging import scoring

        scores, source = scoring.Scoring(self._fitted), open_input(X, y, known=self.classes_)
        scores.add(self._each_batch, source, with_confidence=False)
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
        """Compare the predictions with the right labels, and return an `Evaluation`.

        Labels such as B-PER, PER-B or b-per also get span scores, as do plain labels that mostly
        come in runs. A label that the model never saw counts as an error. `calibration_error` is
        the mean gap between the confidence and the precision of spans, over ten bins.

        Args:
            strict: Count only well-formed spans. By default any label but O may open a span, as in
                conlleval.
            scheme: What is well formed; by default the scheme of the training data. In "io" any
                span is. In "iob2" a span starts with B, and in "ioe2" it ends with E. In "iob1" and
                "ioe1" those letters only part two spans of one type. "bioes" also covers BILOU and
                BMES. "suffix" is for labels such as PER-B that are not recognised unaided.
            html: A file for a page of the sequences, with the errors marked.
        """
        from trfkit._tagging import scoring

        scores = scoring.Scoring(self._fitted, scheme, strict)
        source = open_input(X, y, known=self.classes_)
        conllu, marked = self._treebank and source.treebank(), list[Any]() if html else None
        scores.add(self._each_batch, source, allowed_transitions, marked=marked)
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
        from trfkit._tagging import scoring

        X, y = _rereadable(X, y)
        source, scores = open_input(X, y), None
        spec = FeatureSet.new(source, {"template": vars(self)["template"]}, "default").spec
        count = sum(len(job(spec).starts) - 1 for job in source.jobs(spec, LabelCoder(), grow=True))
        cuts = np.linspace(0, count, 1 + checks.integer("folds", folds, 2, max(count, 2)))
        for first, end in itertools.pairwise(cuts.round().astype(int).tolist()):
            weights = np.repeat([1, 0, 1], [first, end - first, count - end])
            model = self._unfitted().fit(X, y, weights, callback=callback)
            scores = scores or scoring.Scoring(model._chain, scheme, strict)
            scores.add(model._each_batch, open_input(X, y), sequences=range(first, end))
        assert scores is not None
        return scores.result(source)

    def check(
        self, X: Any, y: Any = None, *, n: int = 100, callback: Callback | None = None
    ) -> list[scoring.Suspect]:
        """Return the `n` sequences whose labels are likeliest to be wrong, the worst first.

        A copy of the model is trained on X, and these hold the labels that it finds least probable.
        X is read several times, so it cannot be a pipe.
        """
        from trfkit._tagging import scoring

        (X, y), count = _rereadable(X, y), checks.integer("n", n, 1)
        model = self._unfitted().fit(X, y, callback=callback)
        return scoring.suspects(model._each_batch, model.classes_, open_input(X, y), count)

    def strongest_weights(
        self, n: int | None = 20, *, label: Label | None = None
    ) -> list[inspection.Weight]:
        """The `n` weights of largest size (None for all): (attribute, previous, label, weight)."""
        from trfkit._tagging import inspection

        count = None if n is None else checks.integer("n", n, 1)
        return inspection.named_weights(self._fitted, count, label)

    def explain(
        self, sequence: Any, position: int, *, rival: Label | None = None
    ) -> inspection.Explanation:
        """Why one token got its label and not `rival`, by default the next likeliest.

        A token of several columns or features may be one string, with spaces between them.
        """
        from trfkit._tagging import inspection

        features = self._fitted.features
        is_word = isinstance(features.spec, ColumnSpec) and features.spec.schema.columns == 1
        if isinstance(sequence, list) and not is_word:
            sequence = [split_tokens(x) if isinstance(x, str) else x for x in sequence]
        [job] = Sequences([sequence]).jobs(features.spec, None, grow=False)
        return inspection.explain(self._chain, features.encode(job(features.spec)), position, rival)

    def _open(self, file: TaggedFile | Source) -> Input:
        file = file if isinstance(file, TaggedFile) else TaggedFile(file)
        if several_files(file):
            raise InputError(f"{file.path} is not one file; give the files to label one at a time")
        return open_file(file, self._fitted.labels, self._fitted.features.spec)

    def _unfitted(self) -> Any:
        return type(self)(**self.get_params())

    def _each_batch(
        self,
        work: Callable[[Decoder, FeatureBatch], Result],
        source: Input,
        allowed_transitions: Any = None,
        coder: LabelCoder | None = None,
        *,
        is_pinned: bool = False,
    ) -> Iterator[Result]:
        """The work's result for each batch, in order. A coder brings the input's labels too."""
        chain, threads, graph = self._fitted, thread_count(self.threads), None
        if allowed_transitions is not None:
            graph = allowed_graph(allowed_transitions, chain.labels)
        pins = LabelCoder(chain.labels, grow=False) if is_pinned else None
        decoder, spec = Decoder(chain, graph, pins), chain.features.spec

        def finish(job: Job) -> Result:
            return work(decoder, chain.features.encode(job(spec)))

        jobs = source.jobs(spec, coder or pins, grow=False)
        if is_pinned:  # Each batch adds to the pins' coder, which the decoder reads.
            return map(finish, jobs)
        if coder is not None:  # Only one thread may add labels.
            jobs = (job(spec).ready for job in jobs)
        first = list(itertools.islice(jobs, 2 if threads > 1 else 0))
        return spread(finish, itertools.chain(first, jobs), threads if len(first) == 2 else 1)

    def _each_sequence(
        self,
        work: Callable[[Decoder, FeatureBatch], Any],
        X: Any,
        pinned: Any = None,
        allowed_transitions: Any = None,
        name: str = "pinned",
    ) -> list[Any]:
        chain = self._fitted
        source = open_input(X, None if pinned is True else pinned, name, chain.labels)
        if pinned is True and isinstance(source, Sequences) and not chain.features.segments:
            raise ParameterError(f"{name} must hold a list of labels for each sequence")
        batches = self._each_batch(work, source, allowed_transitions, is_pinned=pinned is not None)
        return list(itertools.chain.from_iterable(batches))


def _rereadable(X: Any, y: Any) -> tuple[Any, Any]:
    """X and y, fit to be read several times."""
    for file in several_files(X) or (X if isinstance(X, list) else [X])[:1]:
        path = file.path if isinstance(file, TaggedFile) else file
        if (path is not file or isinstance(path, os.PathLike)) and is_stream(path):
            raise InputError("the data is read several times, so it cannot be a pipe; give a file")
    return (list(X) if isinstance(X, Iterator) else X), (list(y) if isinstance(y, Iterator) else y)
