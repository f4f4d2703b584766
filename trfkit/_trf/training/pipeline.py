"""The order of work: classes, features, the stages that fit them, and the final check."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from trfkit._core.progress import Callback
from trfkit._io.checkpoint import Checkpoint
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import potentials, settings
from trfkit._trf.features.templates import Templates
from trfkit._trf.field import Field
from trfkit._trf.normalizers.normalizer import Normalizer, perplexity_shift
from trfkit._trf.potentials.base import SentencePotential
from trfkit._trf.run import Run
from trfkit._trf.scoring.fitted import Fitted
from trfkit._trf.seeds import Seeds
from trfkit._trf.training import checkpoints, joint
from trfkit._trf.training.checkpoints import Schedule
from trfkit._trf.training.flattening import Flattening
from trfkit._trf.training.journal import Journal, Stage
from trfkit._trf.training.local import LocalFit
from trfkit._trf.training.repair import check_and_repair
from trfkit._trf.training.smoothing import Smoothing

logger = logging.getLogger(__name__)


def hold_out(text: ShardedText, seeds: Seeds, is_brief: bool) -> tuple[ShardedText, Corpus | None]:
    """The text to train on, and a little to stop on if there is enough."""
    if len(text) < settings.MIN_TO_HOLD_OUT:
        return text, None
    if is_brief:  # It is smoothed, and lone sentences would repeat their neighbours too often.
        passages = settings.HELD_OUT_PASSAGES
        size = math.ceil(len(text) * settings.HELD_OUT_TOKENS / (text.tokens * passages))
        firsts = (2 * np.arange(passages) + 1) * len(text) // (2 * passages)
        return text.split((firsts[:, None] + np.arange(size)).ravel())
    order = np.arange(len(text), dtype=np.min_scalar_type(len(text)))
    seeds.child("held out").generator().shuffle(order)
    count = min(round(settings.HELD_OUT_SHARE * len(text)), settings.MAX_HELD_OUT)
    order = order[:count].copy()
    return text.split(order)


def spares_index(templates: Templates, local: bool, schedule: Schedule) -> bool | None:
    """Whether joint SA will do without the conditional index. None if only a large field will."""
    kinds = (kind for kind, _ in potentials.declared(templates))
    is_regrown = schedule.moves == "all" and any(issubclass(k, SentencePotential) for k in kinds)
    return local and (is_regrown or None)


def train(
    run: Run,
    text: ShardedText,
    valid: Corpus | None,
    schedule: Schedule,
    callback: Callback | None,
) -> Fitted:
    """Fit a field, from zero or from the weights that it has. A proposal means a local start."""
    field, fresh = run.field, not run.field.weights.any()
    recipe = _recipe(field, schedule.moves)
    if schedule.iterations is not None:
        recipe = replace(recipe, iterations=schedule.iterations)
    journal = Journal(field, checkpoints.of(schedule, run, text, valid), callback)

    local_start: dict[str, Callable[[], Stage]] = {
        LocalFit.name: lambda: LocalFit(run, text, valid, fresh, schedule.is_brief)
    }
    if fresh and schedule.is_brief and valid is not None:
        local_start[Smoothing.name] = lambda: Smoothing(run, text, valid)
    local_start[Flattening.name] = lambda: Flattening(run, text, schedule.is_brief)
    for name, begin in local_start.items():
        if field.proposal is not None and not journal.is_past(name):
            journal.run(begin())
    own_log_z = _approximate(run, text, valid, recipe, journal) if recipe.iterations else None
    return _finish(run, text, journal.history, own_log_z, callback)


def _recipe(field: Field, moves: str) -> settings.Recipe:
    if field.proposal is None:
        return settings.PUBLISHED if moves == "published" else settings.FROM_ZERO
    recipe = settings.AFTER_LOCAL_START
    if field.sentence_potentials:
        recipe = settings.FOR_SENTENCE_POTENTIALS
    return replace(recipe, moves=settings.PUBLISHED.moves) if moves == "published" else recipe


def settle(run: Run, callback: Callback | None) -> Fitted:
    """Flatten and check a field that has lost some of its features."""
    journal = Journal(run.field, Checkpoint(), callback)
    if run.field.proposal is not None:
        journal.run(Flattening(run, None))
    return _finish(run, None, journal.history, None, callback)


def _finish(
    run: Run,
    text: ShardedText | None,
    history: list[dict[str, Any]],
    own_log_z: np.ndarray | None,
    callback: Callback | None,
) -> Fitted:
    steps = (step for step in history if step["stage"] == joint.JointApproximation.name)
    perplexities = [step["valid_perplexity"] for step in steps if "valid_perplexity" in step]
    gain = 1 - min(perplexities) / perplexities[0] if perplexities else 1.0
    normalizer, check = check_and_repair(run, text, callback, gain)
    # After flattening, ζ is that of another field. A repair from zero moves what no chain met.
    is_flattened = check["repairs"] and run.field.proposal is not None
    own = None if own_log_z is None or is_flattened else own_log_z.tolist()
    warn_if_zeta_disagrees(run, own, normalizer)
    return Fitted.of(run, normalizer, {"history": history, "check": check, "sa_log_z": own})


def warn_if_zeta_disagrees(run: Run, own_log_z: list[float] | None, normalizer: Normalizer) -> None:
    if own_log_z is None:
        return
    own = np.array(own_log_z, float)
    measured = np.where(np.isnan(normalizer.log_z), own, normalizer.log_z)
    shift = perplexity_shift(run, own, measured)
    if abs(shift) > settings.LARGEST_DISAGREEMENT:
        logger.warning(
            f"joint SA's ζ disagrees with the {normalizer.method} normaliser, which makes "
            f"perplexity {abs(shift):.1%} {'higher' if shift > 0 else 'lower'}; scores never use "
            "ζ, but its chains had not mixed, and more iterations may give a better model"
        )


def _approximate(
    run: Run, text: ShardedText, valid: Corpus | None, recipe: settings.Recipe, journal: Journal
) -> np.ndarray | None:
    """A function of its own, so that the stage's index is freed before the check."""
    stage = joint.JointApproximation(run, text, valid, recipe)
    journal.run(stage)
    return stage.own_log_z()
