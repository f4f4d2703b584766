"""The trans-dimensional random field language model."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.progress import Callback
from trfkit._estimator import State
from trfkit._io.output import check_writable
from trfkit._io.text import Source
from trfkit._lm import cluster, sizes
from trfkit._lm.base import LanguageModel, ThroughBatches
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._lm.text import Text, TextSource
from trfkit._lm.training_text import read_training_text
from trfkit._lm.vocabulary import Vocabulary, WordList
from trfkit._lm.workspace import Workspace
from trfkit._native.sentences import Scorer
from trfkit._trf import settings
from trfkit._trf.features import selection
from trfkit._trf.features.layout import Layout
from trfkit._trf.features.templates import Templates
from trfkit._trf.field import Field
from trfkit._trf.lengths import Lengths
from trfkit._trf.normalizers.methods import by_method
from trfkit._trf.normalizers.normalizer import Normalizer
from trfkit._trf.potentials.function import Function, SentenceFunction
from trfkit._trf.run import Run
from trfkit._trf.sampling.particles import grow
from trfkit._trf.scoring import compacting
from trfkit._trf.scoring.fitted import Fitted
from trfkit._trf.seeds import Seeds
from trfkit._trf.training import checkpoints, choice, pipeline, reshaping
from trfkit._trf.training.checkpoints import Schedule

# More than a file's header takes for a new history, and for a compact table's arrays.
_HISTORY_BYTES, _TABLE_HEADER_BYTES = 1 << 14, 1 << 9

logger = logging.getLogger(__name__)


class TRFLanguageModel(LanguageModel):
    """A trans-dimensional random field: p(l, x) = π_l · exp(λ·f(x)) / Z_l, for x of l words.

    Args:
        features: A preset (default, large or paper), or a file in the TRF papers' notation.
        sentence_features: A function from a list of sentences, each a list of words, to a number
            or a row of numbers for each. Training finds their weights. A file holds no code, so
            after `load` give it again with `set_params`.
        classes: A number of word classes, or a file of `word class` lines. By default the number
            follows from the size of the text.
        vocab_size: Keep this many of the commonest words, besides `<unk>`.
        vocab: The model's words, as a list or a file. Any others become `<unk>`.
        characters: Model characters instead of words.
        tokenizer: "words", "pieces:N", a SentencePiece file, or "hf:NAME". The model keeps it.
        as_is: Score words as they are written, and an unknown one as `<unk>` alone, like KenLM.
        init: "local" fits a locally normalised model before joint stochastic approximation;
            "zero" trains by that alone, from λ = 0.
        moves: "published" leaves out splices and regrowth, and from zero runs the papers' recipe.
        max_iterations: Of joint stochastic approximation: by default 1,000 after the local start
            (400 with no sentence potentials), and 10,000 from zero (20,000 as published).
        memory_limit: In GB. The text waits in temporary files, and cut-offs rise until training
            fits. By default, most of the machine's.

    Attributes:
        log_z_: ln Z_l for each length that was normalised, from 0.
        standard_error_: Of each of those.
        normalizer_: The method behind them: exact, smc or ais.
        history_: A record for each step of training.
        check_: The outcome of the search for hidden mass.
    """

    _kind = "trf"

    def __init__(
        self,
        features: Source = "default",
        *,
        sentence_features: SentenceFunction | None = None,
        classes: int | Source | None = None,
        vocab_size: int | None = None,
        vocab: WordList | None = None,
        characters: bool = False,
        tokenizer: Source | None = None,
        as_is: bool = False,
        init: str = "local",
        moves: str = "all",
        max_iterations: int | None = None,
        memory_limit: float | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.features = features
        self.sentence_features = sentence_features
        self.classes = classes
        self.vocab_size = vocab_size
        self.vocab = vocab
        self.characters = characters
        self.tokenizer = tokenizer
        self.as_is = as_is
        self.init = init
        self.moves = moves
        self.max_iterations = max_iterations
        self.memory_limit = memory_limit
        self.seed = seed
        self.threads = threads

    def fit(
        self,
        text: Text,
        valid: Text | None = None,
        *,
        checkpoint: Source | None = None,
        callback: Callback | None = None,
        **reading: Any,
    ) -> "TRFLanguageModel":
        """Train on sentences, or on the `pathlib.Path`s of files or folders.

        Training stops on `valid`, or else on a little of the text. It saves its state to
        `checkpoint` about once a minute, and resumes from that file if it exists.
        """
        seeds, workspace = self._checked_settings(checkpoint)
        text = TextSource.of(text, **reading)
        valid = None if valid is None else TextSource.of(valid, **reading)
        local = checks.choice("init", self.init, ("local", "zero")) == "local"
        request = choice.Request(self.features, local, self.sentence_features, checkpoint)
        vocabulary, shards = read_training_text(
            text,
            characters=self.characters,
            tokenizer=self.tokenizer,
            vocab_size=self.vocab_size,
            vocab=self.vocab,
            workspace=workspace,
        )
        schedule = Schedule(self.max_iterations, self.moves, checkpoint, request.preset)
        schedule, in_memory = checkpoints.fitted_to(schedule, shards)
        shards, held = _split(vocabulary, shards, valid, seeds, schedule)
        templates = request.templates(vocabulary.words, shards, held, schedule.is_brief)
        spares_index = pipeline.spares_index(templates, local, schedule)
        budget = selection.feature_budget(in_memory, len(vocabulary), workspace, spares_index)
        class_of = self._word_classes(
            templates, vocabulary, shards, text.encoding, workspace, schedule.is_brief, callback
        )
        layout, order = Layout.of(templates, class_of)
        numbers, vocabulary = np.argsort(order), vocabulary.reordered(order)
        shards, held = shards.renumbered(numbers), held and held.renumbered(numbers)
        others = request.potentials(layout, vocabulary.words, shards, seeds)
        tree = selection.select_tree(layout, shards, budget, local, workspace, callback)
        lengths = Lengths.count(shards.length_counts)
        run = Run(Field.blank(tree, others, local), lengths, seeds, workspace.threads)
        self._fitted = pipeline.train(run, shards, held, schedule, callback)
        self._vocabulary = vocabulary
        return self

    def adapt(
        self,
        text: Text,
        valid: Text | None = None,
        *,
        checkpoint: Source | None = None,
        callback: Callback | None = None,
        **reading: Any,
    ) -> "TRFLanguageModel":
        """Go on training on new text, whose features are added. The vocabulary stays as it is."""
        seeds, workspace = self._checked_settings(checkpoint)
        text = TextSource.of(text, **reading)
        valid = None if valid is None else TextSource.of(valid, **reading)
        old, vocabulary = self._run(self.seed), self._vocabulary
        shards = ShardedText(_sentences(vocabulary, text), workspace.allowance)
        if unknown := shards.word_counts(len(vocabulary))[vocabulary.unknown]:
            logger.warning(
                f"{unknown / shards.words:.1%} of the words in {text.name} count as "
                "<unk>, since adapting keeps the model's vocabulary"
            )
        schedule, tree = Schedule(self.max_iterations, self.moves, checkpoint), old.field.tree
        schedule, in_memory = checkpoints.fitted_to(schedule, shards)
        local = old.field.proposal is not None
        budget = selection.feature_budget(
            in_memory, len(tree) // 4, workspace, None if local else False
        )
        shards, held = _split(vocabulary, shards, valid, seeds, schedule)
        tables = selection.select_tables(
            tree.layout, shards, budget - len(tree), workspace, callback
        )
        lengths = Lengths.count(shards.length_counts, at_least=old.lengths.longest)
        field = reshaping.extended(old.field, tables)
        run = Run(field, lengths, seeds.child("adapt"), workspace.threads)
        self._fitted = pipeline.train(run, shards, held, schedule, callback)
        return self

    def prune(self, size: float, *, callback: Callback | None = None) -> "TRFLanguageModel":
        """Drop the least useful features, and normalise again.

        `size` is the most that the saved model may take: a fraction up to 1, or a number of bytes.
        """
        run, wanted = self._run(self.seed).child("prune"), sizes.wanted_bytes(size, self._state())
        if wanted >= sizes.saved_bytes(self._state()):
            return self
        # The scoring table takes half of a file, and can be made again from the rest.
        fitted = self._fitted.without_buckets()
        if (spare := self._bytes_with(fitted) - wanted) > 0:
            field = reshaping.pruned(run.field, int(spare) + _HISTORY_BYTES)
            fitted = pipeline.settle(replace(run, field=field), callback).without_buckets()
        self._fitted = fitted
        return self

    def compact(
        self, size: float | None = None, *, callback: Callback | None = None
    ) -> "TRFLanguageModel":
        """Keep only what scoring needs, rounded and hashed, and normalise that.

        `size` is as for `prune`. By default perplexity rises by less than one percent.
        """
        run, room = self._run(self.seed).child("compact"), None
        if size is not None:
            rest = self._bytes_with(compacting.empty_table(self._fitted))
            room = sizes.wanted_bytes(size, self._state()) - rest - _TABLE_HEADER_BYTES
        self._fitted = compacting.compacted(self._fitted, run, room, callback)
        return self

    def normalize(
        self,
        method: str = "smc",
        *,
        particles: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        callback: Callback | None = None,
    ) -> "TRFLanguageModel":
        """Estimate every ln Z_l again, as `estimate_log_z` does, and score by the result."""
        normalizer = self._estimate(method, None, particles, steps, seed, callback)
        self._fitted = self._fitted.normalized(normalizer)
        return self

    def estimate_log_z(
        self,
        method: str = "smc",
        *,
        lengths: Iterable[int] | None = None,
        particles: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        callback: Callback | None = None,
    ) -> tuple[dict[int, float], dict[int, float]]:
        """ln Z_l and its standard error for these lengths, or all. The model is not changed.

        `method` is exact, smc (with 20,000 `particles`) or ais (with 16 `particles` for each
        length, or 128 if there are few symbols, each annealed in 1,000 `steps`).
        """
        wanted = self._wanted(lengths)
        normalizer = self._estimate(method, wanted, particles, steps, seed, callback)
        columns = normalizer.log_z, normalizer.standard_error
        log_z, errors = ({size: float(column[size]) for size in wanted} for column in columns)
        return log_z, errors

    @property
    def log_z_(self) -> np.ndarray:
        self._require_fitted()
        return self._fitted.normalizer.log_z.copy()

    @property
    def standard_error_(self) -> np.ndarray:
        self._require_fitted()
        return self._fitted.normalizer.standard_error.copy()

    @property
    def normalizer_(self) -> str:
        self._require_fitted()
        return self._fitted.normalizer.method

    @property
    def history_(self) -> list[dict[str, Any]]:
        self._require_fitted()
        return [dict(entry) for entry in self._fitted.record["history"]]

    @property
    def check_(self) -> dict[str, Any]:
        self._require_fitted()
        return dict(self._fitted.record["check"])

    def _checked_settings(self, checkpoint: Source | None) -> tuple[Seeds, Workspace]:
        checks.choice("moves", self.moves, ("all", "published"))
        if self.max_iterations is not None:
            checks.integer("max_iterations", self.max_iterations)
        if not isinstance(self.classes, str | os.PathLike | None):
            checks.integer("classes", self.classes, 1, cluster.MAX_CLASSES)
        if checkpoint is not None:
            check_writable(checkpoint)
        workspace = Workspace.of(self.memory_limit, self.threads, settings.TEXT_MEMORY)
        return Seeds((checks.seed(self.seed),)), workspace

    def _word_classes(
        self,
        templates: Templates,
        vocabulary: Vocabulary,
        text: ShardedText,
        encoding: str,
        workspace: Workspace,
        is_brief: bool,
        callback: Callback | None,
    ) -> np.ndarray:
        if isinstance(self.classes, str | os.PathLike):
            return cluster.read_classes(self.classes, vocabulary, encoding)
        count = self.classes or selection.default_classes(templates, len(vocabulary), text.tokens)
        exchange = partial(
            cluster.exchange_classes,
            workspace=workspace,
            seed=self.seed,
            is_brief=is_brief,
            callback=callback,
        )
        return selection.word_classes(text, len(vocabulary), count, exchange)

    def _run(self, seed: int) -> Run:
        fitted = self._scoring()
        seeds, threads = Seeds((checks.seed(seed),)), parallel.thread_count(self.threads)
        return Run(fitted.field, fitted.lengths, seeds, threads)

    def _wanted(self, lengths: Iterable[int] | None) -> list[int]:
        longest = len(self.log_z_) - 1
        given = range(longest + 1) if lengths is None else lengths
        return sorted({checks.integer("a length", size, 0, longest) for size in given})

    def _estimate(
        self,
        method: str,
        lengths: list[int] | None,
        particles: int | None,
        steps: int | None,
        seed: int,
        callback: Callback | None,
    ) -> Normalizer:
        run, lengths = self._run(seed), lengths or self._wanted(None)
        normalizer = by_method(run, method, lengths, particles, steps, callback)
        pipeline.warn_if_zeta_disagrees(run, self._fitted.record["sa_log_z"], normalizer)
        return normalizer

    def _scoring(self) -> Fitted:
        """The fitted model, with any function of the user's in place."""
        self._require_fitted()
        for potential in self._fitted.potentials:
            if isinstance(potential, Function):
                potential.use(self.sentence_features, self._vocabulary.words)
        return self._fitted

    def _bytes_with(self, fitted: Fitted) -> int:
        """The size of the file, if it held this."""
        return sizes.saved_bytes(self._state_with(fitted))

    def _word_scorer(self, short_states: bool = False) -> Scorer:
        return self._scoring().scorer(self._vocabulary, ThroughBatches(self))

    def _stepper(self) -> tuple[Scorer, bool, float]:
        """The slope of ln π_l − ln Z_l stands in for those terms, until the length is known."""
        fitted = self._scoring()
        lengths = np.flatnonzero(np.isfinite(fitted.normalizer.log_z))
        terms = fitted.lengths.log_shares(lengths) - fitted.normalizer.log_z[lengths]
        weights = np.sqrt(fitted.lengths.shares[lengths])
        slope = np.polyfit(lengths, terms, 1, w=weights)[0] if len(lengths) > 1 else 0
        return self._word_scorer(), False, float(slope)

    def _word_scores(self, corpus: Corpus) -> np.ndarray:
        return self._scoring().contributions(corpus)

    def _sentence_scores(self, corpus: Corpus) -> np.ndarray:
        return self._scoring().log_probabilities(corpus)

    def _unnormalized_scores(self, corpus: Corpus) -> np.ndarray:
        return self._scoring().log_weights(corpus)

    def _sample(self, count: int, seed: int) -> Corpus:
        """A length from π, then a sentence picked from a swarm of its own."""
        run = self._run(seed)
        shares = run.lengths.shares[:-1]
        lengths = run.seeds.generator().choice(len(shares), count, p=shares / shares.sum())
        picks = parallel.stream(
            lambda job: grow(run.field, settings.SAMPLING_PARTICLES, *job).picks[-1].copy(),
            zip(lengths.tolist(), run.seeds.child("swarms").take(count), strict=True),
            run.threads,
        )
        return Corpus.from_lengths(np.concatenate(list(picks)), lengths)

    def _evaluation_facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"normalizer": self.normalizer_}
        if self.check_["outcome"] == "failed":
            facts["note"] = "this model failed its check for hidden mass, so its scores flatter it"
        return facts

    def _describe(self) -> dict[str, Any]:
        return {"vocabulary": len(self._vocabulary), **self._fitted.describe()}

    def _saved_params(self) -> dict[str, Any]:
        return super()._saved_params() | {"sentence_features": None}

    def _state(self) -> State:
        return self._state_with(self._fitted)

    def _state_with(self, fitted: Fitted) -> State:
        (meta, arrays), (more_meta, more_arrays) = self._vocabulary.state(), fitted.state()
        return meta | more_meta, arrays | more_arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        vocabulary = Vocabulary.restore(meta, arrays)
        self._fitted = Fitted.restore(len(vocabulary), meta, arrays)
        self._vocabulary = vocabulary


def _sentences(vocabulary: Vocabulary, text: TextSource) -> Iterator[Corpus]:
    words = 0
    for block in text.blocks(vocabulary.characters):
        yield (corpus := vocabulary.encode_block(block).without_empty())
        words += len(corpus.words)
    if not words:
        raise text.empty()


def _split(
    vocabulary: Vocabulary,
    text: ShardedText,
    valid: TextSource | None,
    seeds: Seeds,
    schedule: Schedule,
) -> tuple[ShardedText, Corpus | None]:
    if valid is None:
        return pipeline.hold_out(text, seeds, schedule.is_brief)
    return text, Corpus.concatenate(list(_sentences(vocabulary, valid)))
