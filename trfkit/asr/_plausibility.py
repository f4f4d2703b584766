"""What training understood of a decoder's output, and warnings where that is hard to believe."""

import logging
from collections.abc import Mapping

import numpy as np

from trfkit.asr._error_rates import ErrorRate
from trfkit.asr._lists import TOTAL, NBestLists, spread
from trfkit.asr._units import warn_of_case, warn_of_punctuation

_MIN_TO_JUDGE = 10  # Utterances.
_NEARLY_ALL = 0.9

logger = logging.getLogger(__name__)


def review_lists(
    lists: NBestLists, references: Mapping[str, str], unit: str, fold_case: bool
) -> None:
    columns = f"the scores {', '.join(lists.scores):.200}" if lists.scores else "no scores"
    what = f"{lists._origin}: {len(lists):,} lists, {len(lists.texts):,} hypotheses, {columns}"
    review_first_pass(what, lists.first_pass(), references, unit, fold_case)
    if len(lists.texts) == len(lists) >= _MIN_TO_JUDGE:
        logger.warning(
            f"{lists._origin}: every list has one hypothesis, so there is nothing to choose from; "
            "an utterance's hypotheses must share its id (--id names the column)"
        )


def review_first_pass(
    what: str,
    first_pass: Mapping[str, str],
    references: Mapping[str, str],
    unit: str,
    fold_case: bool,
) -> None:
    scored = ErrorRate(references, first_pass, unit=unit, fold_case=fold_case)
    noun = "words" if unit == "word" else "characters"
    logger.info(f"{what}; {scored.length:,} reference {noun}, {scored.rate:.2%} errors at first")
    if not fold_case:
        warn_of_case(references, first_pass)
    warn_of_punctuation(references, first_pass, "take it out of the file")
    if len(references) < _MIN_TO_JUDGE:
        return
    if scored.rate >= _NEARLY_ALL:
        logger.warning(
            f"the first pass has {scored.rate:.0%} errors; check that the references are those of "
            "this speech, and that --id, --word and --label name the right columns"
        )
    elif not scored.errors:
        logger.warning(
            "the first pass has no errors to learn from; check that the references are not the "
            "decoder's own output"
        )


def warn_of_costs(source: str, lists: NBestLists) -> None:
    """Ranked lists whose first hypothesis nearly always has the lowest sum hold costs."""
    if not lists.scores:
        return
    totals = lists.scores[TOTAL] if TOTAL in lists.scores else np.sum([*lists.scores.values()], 0)
    firsts = lists.offsets[:-1]
    gains = totals - spread(totals[firsts], lists.offsets)
    some_higher, some_lower = (np.logical_or.reduceat(it, firsts) for it in (gains > 0, gains < 0))
    varied = np.sum(some_higher | some_lower)
    if varied >= _MIN_TO_JUDGE and np.sum(some_higher & ~some_lower) > _NEARLY_ALL * varied:
        logger.warning(
            f"{source}: the first of nearly every list has its lowest score, but higher "
            "must be better; if these are costs, negate them or give --weight NAME=-1"
        )
