"""From a full model to a compact one, with a normaliser and a check of its own."""

import logging
from dataclasses import replace
from typing import Any

from trfkit._core.progress import Callback, report
from trfkit._trf import settings
from trfkit._trf.normalizers.check import check
from trfkit._trf.run import Run
from trfkit._trf.scoring import vectors
from trfkit._trf.scoring.compact import Packer
from trfkit._trf.scoring.corrected import CorrectedField
from trfkit._trf.scoring.fitted import Fitted

logger = logging.getLogger(__name__)


def compacted(full: Fitted, run: Run, room: float | None, callback: Callback | None) -> Fitted:
    """`room` is the most bytes that the table of sparse features may take."""
    field, stored = run.field, vectors.rounded(run.field.potentials)
    potentials = vectors.with_arrays(field.potentials, stored)
    report(callback, "compacting", 0, None)
    packer = Packer(field)
    plan = packer.plan(room)
    # Each table has chance matches of its own, so one that hides mass says little of the next.
    for attempt in range(settings.COMPACTINGS):
        table = packer.build(plan, run.seeds.child("table", attempt).generator())
        parts = field.tree, field.weights, field.proposal, potentials
        corrected = CorrectedField(*parts, compact=table, buckets=full.buckets)
        finding = check(replace(run, field=corrected).child("check", attempt), None, callback)
        if finding.passed or full.record["check"]["outcome"] == "failed":
            break
    outcome: dict[str, Any] = {
        "heavy_sentences": finding.harmful,
        "perplexity_shift": finding.shift,
    }
    if not finding.passed:
        outcome["outcome"] = "failed"
        logger.warning(
            "the compact model hides probability from its normaliser, so its perplexity looks "
            "better than it is; ask for a larger size, or prune the full model first"
        )
    record = {
        "history": full.record["history"],
        # A full model that failed did so with its training text to search, so that stands.
        "check": full.record["check"] | outcome,
        "sa_log_z": None,
        "features": packer.feature_count(plan),
    }
    return Fitted(field.layout, potentials, table | stored, run.lengths, finding.normalizer, record)


def empty_table(full: Fitted) -> Fitted:
    """A compact model less its table, to measure what the rest takes."""
    return replace(full, arrays=vectors.rounded(full.potentials))
