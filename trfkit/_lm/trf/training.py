"""The order of work: classes, features, the stages that fit them, and the final check."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from trfkit._checkpoint import Checkpoint
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import hidden, joint, normalize
from trfkit._lm.trf.fitted import Fitted
from trfkit._lm.trf.flatten import Flattening
from trfkit._lm.trf.journal import Journal
from trfkit._lm.trf.layout import Layout, Vectors
from trfkit._lm.trf.local import LocalFit
from trfkit._lm.trf.stages import Dice, Run, Stage
from trfkit._lm.trf.templates import Templates
from trfkit._progress import Callback

_HELD_OUT_SHARE, _MOST_HELD_OUT, _LEAST_TO_HOLD_OUT = 0.01, 2000, 2000  # Sentences.
_LARGEST_DISAGREEMENT = 0.01  # In perplexity, between ζ and the independent estimate.

logger = logging.getLogger(__name__)


def hold_out(text: Corpus, dice: Dice) -> tuple[Corpus, Corpus | None]:
    """The text to train on, and a little to stop on if there is enough."""
    if len(text) < _LEAST_TO_HOLD_OUT:
        return text, None
    order = (dice / "held out").generator().permutation(len(text))
    count = min(round(_HELD_OUT_SHARE * len(text)), _MOST_HELD_OUT)
    return text.take(np.sort(order[count:])), text.take(np.sort(order[:count]))


def lay_out(templates: Templates, class_of: np.ndarray, dice: Dice) -> tuple[Layout, np.ndarray]:
    """The layout, and the order of the old word numbers that makes each class a range."""
    sizes = [*np.bincount(class_of), 1]
    vectors = None
    if templates.rank:
        shape = sum(sizes), len(sizes), templates.rank, templates.vector_reach
        vectors = Vectors.start(*shape, (dice / "vectors").generator())
    starts = np.cumsum([0, *sizes], dtype=np.int32)
    return Layout(templates, starts, vectors), np.argsort(class_of, kind="stable")


def train(
    run: Run,
    text: Corpus,
    valid: Corpus | None,
    iterations: int | None,
    checkpoint: Source | None,
    callback: Callback | None,
) -> Fitted:
    """Fit a field, from zero or from the weights that it has. A proposal means a local start."""
    field, fresh = run.field, not run.field.weights.any()
    recipe = joint.PUBLISHED if field.proposal is None else joint.AFTER_LOCAL_START
    if iterations is not None:
        recipe = replace(recipe, iterations=iterations)
    chains = joint.chain_count(run.threads)
    settings = field.layout.templates.lines, asdict(recipe), asdict(run.dice), chains
    texts = [array for part in (text, valid) if part for array in (part.words, part.offsets)]
    arrays = *texts, field.layout.class_starts, field.weights
    journal = Journal(field, Checkpoint(checkpoint, settings, arrays), callback)

    local_start: dict[str, Callable[[], Stage]] = {
        LocalFit.name: lambda: LocalFit(run, text, valid, fresh),
        Flattening.name: lambda: Flattening(run, text),
    }
    for name, begin in local_start.items():
        if field.proposal is not None and not journal.is_past(name):
            journal.run(begin())
    own_log_z = _approximate(run, text, valid, recipe, journal) if recipe.iterations else None
    return _finish(run, journal.history, own_log_z, callback)


def settle(run: Run, callback: Callback | None) -> Fitted:
    """Flatten and check a field that has lost some of its features."""
    journal = Journal(run.field, Checkpoint(), callback)
    if run.field.proposal is not None:
        journal.run(Flattening(run, None))
    return _finish(run, journal.history, None, callback)


def _finish(
    run: Run, history: list[dict[str, Any]], own_log_z: np.ndarray | None, callback: Callback | None
) -> Fitted:
    normalizer, check = hidden.check_and_repair(run, callback)
    # After a repair, ζ is that of another field.
    own = None if own_log_z is None or check["repairs"] else own_log_z.tolist()
    warn_if_zeta_disagrees(run, own, normalizer)
    return Fitted.of(run, normalizer, {"history": history, "check": check, "sa_log_z": own})


def warn_if_zeta_disagrees(
    run: Run, own_log_z: list[float] | None, normalizer: normalize.Normalizer
) -> None:
    if own_log_z is None:
        return
    own = np.array(own_log_z, float)
    measured = np.where(np.isnan(normalizer.log_z), own, normalizer.log_z)
    shift = normalize.perplexity_shift(run, own, measured)
    if abs(shift) > _LARGEST_DISAGREEMENT:
        logger.warning(
            f"joint SA's ζ disagrees with the {normalizer.method} normaliser, which makes "
            f"perplexity {abs(shift):.1%} {'higher' if shift > 0 else 'lower'}; scores never use "
            "ζ, but its chains had not mixed, and more iterations may give a better model"
        )


def _approximate(
    run: Run, text: Corpus, valid: Corpus | None, recipe: joint.Recipe, journal: Journal
) -> np.ndarray:
    """A function of its own, so that the stage's index is freed before the check."""
    stage = joint.JointApproximation(run, text, valid, recipe)
    journal.run(stage)
    return stage.own_log_z()
