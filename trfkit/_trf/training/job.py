"""Setting up a training run: its texts, classes and features, its history and its checkpoints."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from trfkit import _migrations
from trfkit._core import checks, parallel
from trfkit._core.errors import ParameterError
from trfkit._core.progress import Callback, report
from trfkit._data.shards import end_to_end
from trfkit._io import folders, store
from trfkit._io.checkpoint import KIND, Checkpoint, fill
from trfkit._io.output import check_writable
from trfkit._io.text import Source
from trfkit._lm import cluster
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText, Workspace
from trfkit._lm.text import TextSource
from trfkit._lm.training_text import read_training_text
from trfkit._lm.vocabulary import Encoded, Vocabulary
from trfkit._trf import reshaping, selection, sentence_potentials, settings
from trfkit._trf.field import Field, Metrics, Run, Seeds
from trfkit._trf.lengths import Lengths
from trfkit._trf.potentials import Potential, SentencePotential, WordPotential
from trfkit._trf.reference import MAX_TRANSITIONS
from trfkit._trf.sentence_potentials import CommonLines, Function
from trfkit._trf.templates import FeatureFile, FeatureLayout, parse_templates, read_templates
from trfkit._trf.training import held_out
from trfkit._trf.training.held_out import TrainingTexts

RELEASE = 3  # A run keeps the features and the held-out lines of the release that began it.


logger = logging.getLogger(__name__)


class Schedule(NamedTuple):
    """What a user chose about the course of training, and what follows from the text's size."""

    iterations: int | None
    moves: str
    checkpoint: Source | None
    threads: int
    preset: str | None = None
    release: int = RELEASE
    is_brief: bool = False  # A large text needs less work for each word.


class Job(NamedTuple):
    """All that `pipeline.train` needs."""

    start: Callable[[ShardedText], Field]  # Gives a field that has a text's features.
    is_local: bool  # Whether it has a reference model.
    texts: TrainingTexts
    lengths: Lengths
    seeds: Seeds
    schedule: Schedule
    callback: Callback | None

    def run(self, text: ShardedText) -> Run:
        return Run(self.start(text), self.lengths, self.seeds, self.schedule.threads)


def to_fit(
    model: Any,
    text: TextSource,
    valid: TextSource | None,
    checkpoint: Source | None,
    callback: Callback | None,
) -> tuple[Vocabulary, Job]:
    """The vocabulary and the job for a new TRF with the parameters of `model`."""
    seeds, workspace = _checked_settings(model, checkpoint)
    local = checks.choice("init", model.init, ("local", "zero")) == "local"
    is_preset = isinstance(model.features, str) and model.features in folders.presets("features")
    preset = str(model.features) if is_preset else None
    release, lines = begun_run(checkpoint, preset)
    asked = parse_templates(lines, str(preset)) if lines else read_templates(model.features)
    for kind, line in sentence_potentials.declared(asked):
        if issubclass(kind, WordPotential) and not local:
            raise ParameterError(f"{line.keyword} need a reference model; give `init='local'`")
    vocabulary, shards = read_training_text(
        text,
        characters=model.characters,
        tokenizer=model.tokenizer,
        vocab_size=model.vocab_size,
        vocab=model.vocab,
        workspace=workspace,
        has_stand_ins=release == RELEASE,
    )
    schedule = _schedule(model, checkpoint, workspace, shards, release)._replace(preset=preset)
    texts = _split(vocabulary, shards, valid, model.as_is, local, seeds, schedule)
    templates = _templates(model, asked, vocabulary, texts.training, schedule)
    budget = _budget(templates, local, shards, len(vocabulary), workspace, schedule)
    class_of = _word_classes(
        model, templates, vocabulary, texts.training, text.encoding, workspace, schedule, callback
    )
    layout, order = FeatureLayout.of(templates, class_of)
    vocabulary, texts = vocabulary.reordered(order), texts.renumbered(np.argsort(order))
    potentials = cache(partial(_potentials, model, layout, vocabulary, texts.training, seeds))

    def start(text: ShardedText) -> Field:
        select = partial(selection.select_tree, layout, text, budget, local, workspace, callback)
        # Much of each is on one thread. But a large text may have memory for only one at a time.
        if workspace.threads > 1 and not schedule.is_brief:
            both: list[Callable[[], Any]] = [select, potentials]
            tree, prepared = parallel.run(lambda work: work(), both)
        else:
            prepared, tree = potentials(), select()
        return Field.blank(tree, [each.copy() for each in prepared], local)

    lengths = Lengths.count(texts.training.length_counts)
    return vocabulary, Job(start, local, texts, lengths, seeds, schedule, callback)


def to_adapt(
    model: Any,
    old: Run,
    vocabulary: Vocabulary,
    text: TextSource,
    valid: TextSource | None,
    checkpoint: Source | None,
    callback: Callback | None,
) -> Job:
    """The job that goes on training the `old` field, with the features of a new text added."""
    seeds, workspace = _checked_settings(model, checkpoint)
    release = begun_run(checkpoint, None)[0]
    parts = _sentences(vocabulary, text, model.as_is or release < RELEASE)
    shards = ShardedText((part.corpus.without_empty() for part in parts), workspace.allowance)
    if unknown := shards.word_counts(len(vocabulary))[vocabulary.unknown]:
        logger.info(
            f"{unknown / shards.words:.1%} of the words in {text.name} count as "
            "<unk>, since this keeps the vocabulary; `trfkit.adapt` learns new words"
        )
    schedule = _schedule(model, checkpoint, workspace, shards, release)
    tree, local = old.field.tree, old.field.proposal is not None
    budget = _budget(tree.layout.templates, local, shards, len(tree) // 4, workspace, schedule)
    texts = _split(vocabulary, shards, valid, model.as_is, local, seeds, schedule)

    def start(text: ShardedText) -> Field:
        more = selection.select_tables(tree.layout, text, budget - len(tree), workspace, callback)
        return reshaping.extended(old.field, more)

    lengths = Lengths.count(texts.training.length_counts, at_least=old.lengths.longest)
    return Job(start, local, texts, lengths, seeds.child("adapt"), schedule, callback)


def _checked_settings(model: Any, checkpoint: Source | None) -> tuple[Seeds, Workspace]:
    checks.choice("moves", model.moves, ("all", "published"))
    if model.max_iterations is not None:
        checks.integer("max_iterations", model.max_iterations)
    if not isinstance(model.classes, str | os.PathLike | None):
        checks.integer("classes", model.classes, 1, cluster.MAX_CLASSES)
    if not (model.sentence_features is None or callable(model.sentence_features)):
        given = model.sentence_features
        raise ParameterError(f"sentence_features must be a function, not {given!r}")
    if checkpoint is not None:
        check_writable(checkpoint)
    workspace = Workspace.of(model.memory_limit, model.threads, settings.TEXT_MEMORY)
    return Seeds((checks.seed(model.seed),)), workspace


def _schedule(
    model: Any, checkpoint: Source | None, workspace: Workspace, text: ShardedText, release: int
) -> Schedule:
    is_brief = text.tokens > settings.LARGE_TEXT and release > 1
    chosen = model.max_iterations, model.moves, checkpoint, workspace.threads
    return Schedule(*chosen, release=release, is_brief=is_brief)


def _templates(
    model: Any, asked: FeatureFile, vocabulary: Vocabulary, text: ShardedText, schedule: Schedule
) -> FeatureFile:
    """The features to train. A preset's sentence potentials need a reference model, and
    would cost a tiny alphabet its exact normaliser.
    """
    pays = model.init == "local" and (len(vocabulary) + 1) ** 5 > MAX_TRANSITIONS
    unwanted = {
        line.keyword
        for kind, line in sentence_potentials.declared(asked)
        if kind is Function
        or (issubclass(kind, SentencePotential) and schedule.preset and not pays)
    }
    lines = [line for line in asked.lines if line.split()[0] not in unwanted]
    if any(line.split()[0] == "lines" for line in lines):
        lines = [line for line in lines if line.split()[0] != "lines"]
        lines += [f"lines count={count}"] if (count := len(CommonLines.found_in(text)[0])) else []
    is_very_large = schedule.is_brief and text.tokens > settings.VERY_LARGE_TEXT
    if is_very_large and schedule.preset == "default":
        lines += [line for line in settings.FURTHER_FEATURES if line not in lines]
    if (function := model.sentence_features) is not None:
        words, first = np.array(vocabulary.words, object), text.shard(0).take([0])
        count = sentence_potentials.features_of(function, words, first).shape[1]
        lines.append(f"function features={min(count, 9999)}")
    return parse_templates(lines, "the features")


def _potentials(
    model: Any, layout: FeatureLayout, vocabulary: Vocabulary, text: ShardedText, seeds: Seeds
) -> tuple[Potential, ...]:
    potentials = sentence_potentials.start(layout, seeds)
    for potential in potentials:
        if isinstance(potential, Function):
            potential.use(model.sentence_features, vocabulary.words)
        if isinstance(potential, SentencePotential):
            potential.prepare(text, seeds.child(potential.prefix).generator())
    return potentials


def _word_classes(
    model: Any,
    templates: FeatureFile,
    vocabulary: Vocabulary,
    text: ShardedText,
    encoding: str,
    workspace: Workspace,
    schedule: Schedule,
    callback: Callback | None,
) -> np.ndarray:
    if isinstance(model.classes, str | os.PathLike):
        return cluster.read_classes(model.classes, vocabulary, encoding)
    count = model.classes or selection.default_classes(templates, len(vocabulary), text.tokens)
    exchange = partial(
        cluster.exchange_classes,
        workspace=workspace,
        seed=model.seed,
        is_brief=schedule.is_brief,
        callback=callback,
    )
    return selection.word_classes(text, len(vocabulary), count, exchange)


def _sentences(vocabulary: Vocabulary, text: TextSource, as_is: bool) -> Iterator[Encoded]:
    words = 0
    for block in text.blocks(vocabulary.characters):
        yield (read := vocabulary.read(block, as_is))
        words += len(read.corpus.words)
    if not words:
        raise text.empty()


def held_text(vocabulary: Vocabulary, text: TextSource, as_is: bool) -> tuple[Corpus, float]:
    """A text's sentences, and what its unknown words pay for their spelling, for each token."""
    parts = list(_sentences(vocabulary, text, as_is))
    corpus = Corpus.concatenate([part.corpus for part in parts]).without_empty()
    return corpus, -sum(float(part.spellings.sum()) for part in parts) / corpus.tokens


def _split(
    vocabulary: Vocabulary,
    text: ShardedText,
    valid: TextSource | None,
    as_is: bool,
    local: bool,
    seeds: Seeds,
    schedule: Schedule,
) -> TrainingTexts:
    is_old = schedule.release < RELEASE
    held, spelling = held_text(vocabulary, valid, as_is or is_old) if valid else (None, 0.0)
    if local and not is_old:
        texts = held_out.for_tuning(text, held, vocabulary.unknown, schedule.threads)
        return texts._replace(spelling=spelling) if texts.held is held else texts
    return held_out.for_stopping(text, held, seeds, schedule.is_brief)


def _budget(
    templates: FeatureFile,
    local: bool,
    text: ShardedText,
    words: int,
    workspace: Workspace,
    schedule: Schedule,
) -> int:
    """How many features there is memory for."""
    tokens = text.tokens if schedule.release == 1 else min(text.tokens, settings.SAMPLE_TOKENS)
    indexed, plain = (selection.feature_budget(tokens, words, workspace, x) for x in (True, False))
    was_indexed = _migrations.trf_was_indexed(schedule.release, templates.lines, indexed)
    return indexed if was_indexed or not local else plain


class Stage(Protocol):
    """A loop that can stop after any step, and go on from the field's weights and its `state`."""

    name: str
    steps: int
    state: dict[str, np.ndarray]  # Changed in place.

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        """Take the steps after `done`, yielding the number of each and what it measured."""


def begun_run(checkpoint: Source | None, preset: str | None) -> tuple[int, list[str] | None]:
    """The release that began a checkpoint's run, and the lines that its preset had then."""
    if checkpoint is None or not os.path.exists(checkpoint):
        return RELEASE, None
    if (saved := store.read(checkpoint)).kind != KIND:
        return RELEASE, None
    begun = _migrations.trf_preset(saved.meta["parts"], preset)
    return begun["release"], begun["lines"] if preset and begun["name"] == preset else None


class Journal:
    """A checkpoint keeps the run's one long stage. What follows that is done again on resuming."""

    def __init__(self, job: Job, run: Run) -> None:
        schedule, text, held = job.schedule, job.texts.training, job.texts.held
        field, seeds = run.field, {"path": run.seeds.path}
        lines, is_local = field.layout.templates.lines, field.proposal is not None
        # A run is named by what its user chose, so that it resumes when the recipes have changed.
        arrays = chain(
            (shard.words for shard in text),
            end_to_end(shard.offsets for shard in text),
            (held.words, held.offsets) if held else (),
            (field.layout.class_starts, field.weights),
            (each.arrays["answers"] for each in field.potentials if isinstance(each, Function)),
        )
        chosen = lines, is_local, schedule.iterations, schedule.moves, seeds
        earlier = _migrations.first_trf_settings(*chosen[:3], seeds, run.threads)
        self._checkpoint = Checkpoint(schedule.checkpoint, chosen, arrays, [earlier])
        preset = {"name": schedule.preset, "lines": lines, "release": schedule.release}
        self._checkpoint.join("preset", lambda: preset)
        self._saved, self._callback = self._checkpoint.join("field", dict), job.callback
        self.history: list[dict[str, Any]] = self._saved.get("history", [])

    def restore(self, field: Field) -> None:
        """Give the field the checkpoint's weights, if there are any."""
        if self._saved:
            fill(field.parameters(), self._saved)

    def run(self, stage: Stage, kept: Field | None) -> None:
        """Take the stage's steps. Checkpoints hold the field that is `kept`, if there is one."""
        done, checkpoint = 0, Checkpoint() if kept is None else self._checkpoint
        saved = checkpoint.join("stage", lambda: stage.state)
        if kept is not None:
            checkpoint.join("field", lambda: {"history": self.history, **kept.parameters()})
            done = _migrations.trf_steps_done(self.history, stage.name, stage.steps)
        # Under another release's recipe, whatever no longer fits starts afresh.
        fitting = (k for k, v in stage.state.items() if k in saved and saved[k].shape == v.shape)
        fill({name: stage.state[name] for name in fitting}, saved)
        report(self._callback, stage.name, done, stage.steps)
        for step, metrics in stage.run(done):
            self.history.append({"stage": stage.name, "step": step, **metrics})
            if step:
                (checkpoint.save if step == stage.steps else checkpoint.offer)()
            report(self._callback, stage.name, step, stage.steps, **metrics)
        self._checkpoint, self._saved = Checkpoint(), {}  # Frees the field and the stage's arrays.
