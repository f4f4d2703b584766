"""The order of work, and its first stage: fitting the softmax. See src_c/trf/training/local.h."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import report
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._native.trf import trim_heap
from trfkit._trf import settings
from trfkit._trf.field import Metrics, Run, blocks
from trfkit._trf.potentials import SentencePotential
from trfkit._trf.reference import Reference, kneser_ney
from trfkit._trf.tilted import TiltedReference
from trfkit._trf.training import held_out
from trfkit._trf.training.job import Job, Journal
from trfkit._trf.training.tilt import fit_tilt, match_common_lines
from trfkit._trf.tree import CONTEXTS, GROUPS, FeatureTree
from trfkit._trf.unnormalized.check import check_and_repair, lower_lists
from trfkit._trf.unnormalized.fitted import FittedField
from trfkit._trf.unnormalized.joint import JointApproximation
from trfkit._trf.unnormalized.normalizers import warn_if_zeta_disagrees


def train(job: Job) -> TiltedReference | FittedField:
    return _tilted(job) if job.is_local else _from_zero(job)


def _tilted(job: Job) -> TiltedReference:
    """The softmax; its smoothing and mixing; the tilt; every line, if some were held out; and Z."""
    texts, schedule, callback = job.texts, job.schedule, job.callback
    journal = Journal(job, run := job.run(texts.training))
    is_new = not run.field.weights.any()
    journal.restore(run.field)
    run = replace(run, field=run.field.as_softmax())
    journal.run(SoftmaxFit(run, texts.training, texts.held, is_new, schedule.is_brief), run.field)
    trim_heap()  # Or the allocator would keep AdaGrad's sums.

    # The few weights that held-out text decides.
    halves = held_out.halves(texts.held)
    tokens = sum(half.tokens for half in halves)

    def log(stage: str, steps: int, loss: float) -> dict[str, Any]:
        metrics = {"valid_perplexity": math.exp(min(loss / tokens, 700))} if tokens else {}
        journal.history.append({"stage": stage, "step": steps, **metrics})
        report(callback, stage, steps, steps, **metrics)
        spelt = math.exp(texts.spelling) * metrics.get("valid_perplexity", 0)
        return {texts.held_name: spelt} if tokens else {}

    changes, optimism = held_out.fit_smoothing(run, halves)
    held_out.smooth(run.field, changes)
    reference, loss = held_out.fit_mixing(run.field, halves)
    trim_heap()
    log("smoothing", 1, loss + optimism)
    iterations = settings.TILT_ITERATIONS if schedule.iterations is None else schedule.iterations
    tilt, gain = fit_tilt(run, reference, texts.training, halves, iterations)
    trim_heap()
    record = log("joint SA", iterations, loss + optimism - gain) | {"history": journal.history}

    if texts.whole is not None:  # The held-out lines are too large a part of it to go unlearnt.
        tuned, mixing = run.field.potentials, reference.mixing
        del run, reference  # So that two fields are never in memory at once.
        trim_heap()
        field = (run := job.run(texts.whole)).field.as_softmax()
        pairs = zip(tuned, field.potentials, strict=True)
        kept = tuple(old if isinstance(old, SentencePotential) else new for old, new in pairs)
        run = replace(run, field=replace(field, potentials=kept))
        journal.run(SoftmaxFit(run, texts.whole, None, is_new, name="every line"), None)
        trim_heap()
        held_out.smooth(run.field, changes)
        reference = Reference(run.field, kneser_ney(field.tree), mixing)
    reference = replace(reference, field=run.field.tilted(tilt))
    if texts.whole is not None:
        match_common_lines(reference, texts.whole)
    return TiltedReference.of(run, reference, record, callback)


def _from_zero(job: Job) -> FittedField:
    """Fit all of a field's weights by joint SA, then normalise and check it."""
    texts, schedule, callback = job.texts, job.schedule, job.callback
    run = job.run(texts.training)
    recipe = settings.PUBLISHED if schedule.moves == "published" else settings.FROM_ZERO
    if schedule.iterations is not None:
        recipe = replace(recipe, iterations=schedule.iterations)
    journal, by_zeta = Journal(job, run), None
    journal.restore(run.field)
    if recipe.iterations:
        stage = JointApproximation(run, texts.training, texts.held, recipe)
        journal.run(stage, run.field)
        by_zeta = stage.own_log_z().tolist()
        del stage  # Its index is larger than the field.
        if recipe.moves.repeat:
            lower_lists(run, texts.training, np.array(by_zeta))
    normalizer, check = check_and_repair(run, texts.training, callback)
    if check["outcome"] != "failed":
        warn_if_zeta_disagrees(run, by_zeta, normalizer)
    record = {"history": journal.history, "check": check, "sa_log_z": by_zeta}
    return FittedField.of(run, normalizer, record)


class SoftmaxFit:
    """Passes of AdaGrad at falling rates. A field that is not new gets only the last two."""

    def __init__(
        self,
        run: Run,
        text: ShardedText,
        valid: Corpus | None,
        fresh: bool = True,
        is_brief: bool = False,
        name: str = "reference model",
    ) -> None:
        self._run, self._text, self._valid, self.name = run.child("softmax"), text, valid, name
        field, potentials = run.field, run.field.word_potentials
        self._usual = settings.RATES_BESIDE_POTENTIALS if potentials else settings.SOFTMAX_RATES
        rates = list(self._usual if fresh else self._usual[-2:])
        if fresh and potentials:
            rates[:0] = [0.0] * settings.PASSES_ALONE
        self._rates = [(rate, rate) for rate in rates]  # At the start and the end of each pass.
        if fresh and is_brief and not potentials:
            is_very_large = text.tokens > settings.VERY_LARGE_TEXT
            bounds = settings.VERY_LARGE_RATES if is_very_large else settings.BRIEF_RATES
            self._rates = list(pairwise(bounds))
        self.steps = len(self._rates)
        self._decays = _decays(field.tree)
        sizes = {"": len(field.tree)} | {each.prefix: each.square_count for each in potentials}
        self.state = {
            f"{prefix}squares": np.full(size, settings.FIRST_SQUARE, np.float32)
            for prefix, size in sizes.items()
        }

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        for step in range(done + 1, self.steps + 1):
            metrics = {"train_perplexity": self._pass(self._run.child(step), step - 1)}
            if self._valid:
                metrics["valid_perplexity"] = _perplexity(self._run, self._valid)
            yield step, metrics

    def _pass(self, run: Run, earlier: int) -> float:
        field, text, (rate, last_rate) = run.field, self._text, self._rates[earlier]
        squares, *potential_squares = self.state.values()
        potential_rate = settings.POTENTIAL_RATE * (min(1, rate / self._usual[0]) or 1)
        descents = [(potential_rate, settings.DROPOUT, each) for each in potential_squares]

        # Batches grow as a kind of weight is fitted, and features start after the potentials.
        done = text.tokens * sum(bool(each) == bool(rate) for each, _ in self._rates[:earlier])
        shuffled, loss = text.shuffled(run.seeds.generator()), 0.0
        for piece in (each for shard in shuffled for each in blocks(shard, settings.PIECE_TOKENS)):
            stream, [seed] = field.layout.stream(piece), run.seeds.child(done).take(1)
            threads = run.threads if done + piece.tokens > settings.TOKENS_BEFORE_THREADS else 1
            now = rate + (last_rate - rate) * (done % text.tokens) / text.tokens
            loss += field.native.fit(
                stream, seed, done, now, self._decays, squares, descents, threads
            )
            done += piece.tokens
        for potential in field.word_potentials:
            potential.after_pass(text)
        return math.exp(loss / text.tokens)


def _perplexity(run: Run, text: Corpus) -> float:
    """Perplexity of the text under the softmax alone."""
    parts = parallel.stream(run.field.log_q, blocks(text, 1 << 13), run.threads)
    return math.exp(-sum(part.sum() for part in parts) / text.tokens)


def _decays(tree: FeatureTree) -> np.ndarray:
    """The penalty that each row takes at each step, so that over a pass it takes it once."""
    decays = np.empty(tree.first_word, np.float32)
    for number, shape in enumerate(tree.layout.templates.shapes):
        for level in (CONTEXTS, GROUPS):
            span = tree.span(number, level)
            decays[span] = shape.penalty / np.maximum(tree.counts[span], 1)
    return decays
