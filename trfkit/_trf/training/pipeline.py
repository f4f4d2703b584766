"""The order of work, for the default model and for a field from zero."""

import math
from dataclasses import replace
from typing import Any

from trfkit._core.progress import report
from trfkit._native.trf import trim_heap
from trfkit._trf import settings
from trfkit._trf.potentials import SentencePotential
from trfkit._trf.reference import Reference, kneser_ney
from trfkit._trf.tilted import TiltedReference
from trfkit._trf.training import held_out
from trfkit._trf.training.job import Job, Journal
from trfkit._trf.training.softmax import SoftmaxFit
from trfkit._trf.training.tilt import fit_tilt
from trfkit._trf.unnormalized.check import check_and_repair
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
    normalizer, check = check_and_repair(run, texts.training, callback)
    if check["outcome"] != "failed":
        warn_if_zeta_disagrees(run, by_zeta, normalizer)
    record = {"history": journal.history, "check": check, "sa_log_z": by_zeta}
    return FittedField.of(run, normalizer, record)
