"""Removing the weight that the check finds hidden."""

import itertools
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.normalizers import smc
from trfkit._trf.normalizers.check import Finding, check
from trfkit._trf.normalizers.normalizer import Normalizer
from trfkit._trf.run import Run
from trfkit._trf.training import flattening

logger = logging.getLogger(__name__)


def check_and_repair(
    run: Run, text: ShardedText | None = None, callback: Callback | None = None, gain: float = 1.0
) -> tuple[Normalizer, dict[str, Any]]:
    """The normaliser to store, and the outcome.

    `gain` is the share of perplexity that the sentence terms took off. They are given up as a last
    resort, unless it is slight.
    """
    repairs, finding = 0, check(run.child("check", 0), text, callback)
    spent = 0  # The repairs before they were given up.
    while not finding.passed:
        is_over = repairs - spent >= _most_repairs(run, finding)
        drops = (is_over or gain < settings.SLIGHT_GAIN) and _is_steadier_without_sentence_terms(
            run.child("plain", repairs + 1), finding.normalizer
        )
        if is_over and not drops:
            break
        repairs += 1
        report(callback, "repairing", repairs, None, heavy_sentences=finding.harmful)
        if drops:
            _drop_sentence_terms(run)
            spent = repairs
        elif run.field.proposal is None:
            _push_down(run, finding)
        else:
            _repair(run.child("repair", repairs), finding.heavy)
        finding = check(run.child("check", repairs), text, callback)
    if not finding.passed:
        logger.warning(
            "the model hides probability from its normaliser, so its perplexity looks better than "
            f"it is: more particles moved perplexity by {finding.shift:+.1%} and one ln Z by "
            f"{max(finding.gap, 0):.1f} past its error, and a search found {finding.harmful} heavy "
            "sentences; use the local start, or fewer long-range features"
        )
    outcome = "failed" if not finding.passed else "repaired" if repairs else "passed"
    facts = {"repairs": repairs, "heavy_sentences": finding.harmful}
    return finding.normalizer, {"outcome": outcome, **facts, "perplexity_shift": finding.shift}


def _most_repairs(run: Run, finding: Finding) -> int:
    """From zero, a few heavy sentences can be mended, but not a normaliser that is unsound."""
    if run.field.proposal is not None:
        return settings.REPAIRS
    return settings.REPAIRS_FROM_ZERO if finding.agrees else 0


def _is_steadier_without_sentence_terms(run: Run, normalizer: Normalizer) -> bool:
    is_unsteady = normalizer.standard_error.max() >= settings.UNSTEADY_ERROR
    if not (is_unsteady and run.field.has_sentence_terms and run.field.proposal is not None):
        return False
    plain = replace(run, field=replace(run.field, potentials=tuple(run.field.word_potentials)))
    return smc.normalize(plain, settings.PARTICLES).standard_error.max() < settings.STEADY_ERROR


def _drop_sentence_terms(run: Run) -> None:
    """Where the long lines of a text are all repeats, as in code, these terms make long sentences
    light. Rare loops that q seldom enters then hold the weight, and no flattening changes that.
    """
    for potential in run.field.sentence_potentials:
        potential.weights[:] = 0
    logger.warning(
        "the sentence potentials made long sentences too hard to normalise, as is usual for very "
        "repetitive text, so their weights were set to 0"
    )


def _push_down(run: Run, finding: Finding) -> None:
    """Take the step that joint SA would have taken, had a chain met each heavy sentence.

    The rarest of its features, mostly those of a loop, take most of the fall.
    """
    field, declared = run.field, run.field.tree.declared()
    for number in range(len(finding.heavy)):
        sentence = finding.heavy.take(np.array([number]))
        [excess] = run.log_weights(sentence) - finding.normalizer.log_z[sentence.lengths]
        excess -= settings.REPAIRED_SHARE_PER_WORD * len(sentence.words)
        features, uses = np.unique(field.features(sentence)[0], return_counts=True)
        steps = declared[features] * uses / np.maximum(field.tree.counts[features], 1)
        if excess > 0 and steps.any():
            field.weights[features] -= excess * steps / (steps @ uses)


def _repair(run: Run, heavy: Corpus) -> None:
    """Flatten on the heavy sentences, and on the particles that seek out their like."""
    tree, coolings = run.field.tree, settings.REPAIR_COOLINGS
    variances = settings.REPAIR_VARIANCE / np.maximum(tree.counts[: tree.first_word], 1)
    variances = np.maximum(variances, settings.MIN_VARIANCE).astype(np.float32)
    known = [flattening.examples(run, tree.layout.windows(heavy))] if len(heavy) else []
    suspects = np.unique(heavy.words) if len(heavy) else None
    for step, cooling in enumerate(coolings):
        tempers = *settings.FLATTENING_TEMPERS[:-1], *settings.SEARCH_TEMPERS[step :: len(coolings)]
        swarms = flattening.swarm_examples(run.child(step), tempers, suspects)
        flattening.flatten(run, itertools.chain(known, swarms), variances, cooling)
    flattening.finish(run)
