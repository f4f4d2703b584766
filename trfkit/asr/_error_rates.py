"""Word and character error rates, alignments, and the bootstrap."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from rapidfuzz.distance import Levenshtein

from trfkit import _checks
from trfkit._errors import InputError
from trfkit.asr._alternatives import Alternatives
from trfkit.asr._lists import NBestLists, best_rows, tidy, words_of

# `char` counts the space between two words, as jiwer does; `nonspace` suits Chinese and Japanese.
UNITS = ("word", "char", "nonspace")
MAX_UNITS = 200_000  # In one utterance: alignment takes time in proportion to the square.
_RESAMPLES = 2_000
_TAILS = (0.025, 0.975)

Pair = tuple[str | None, str | None]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """One system's error rate minus another's, with a 95% paired bootstrap interval."""

    difference: float
    interval: tuple[float, float]
    probability_better: float  # The share of resamples in which it makes fewer errors.


class ErrorRate:
    """The errors of `hypotheses`, pooled over utterances. Both arguments map ids to text.

    `unit` is word, char (the spaces between words count) or nonspace (they do not).

    Attributes:
        errors: The sum of `substitutions`, `deletions` and `insertions`.
        length: The number of units in the references.
        rate: Errors over length.
    """

    def __init__(
        self,
        references: Mapping[str, str],
        hypotheses: Mapping[str, str],
        *,
        unit: str = "word",
        fold_case: bool = False,
    ) -> None:
        _checks.choice("unit", unit, UNITS)
        check_transcripts("hypotheses", hypotheses)
        check_references(references, hypotheses)
        self._pairs = {}
        for utterance, reference in references.items():
            text = tidy(hypotheses[utterance])
            self._pairs[utterance] = (
                reference_units(utterance, reference, text, unit, fold_case),
                _units(utterance, text, unit, fold_case),
            )
        edits = [Levenshtein.editops(*pair) for pair in self._pairs.values()]
        kinds = Counter(edit.tag for some in edits for edit in some)
        self._errors = np.array([len(some) for some in edits])
        self._lengths = np.array([len(reference) for reference, _ in self._pairs.values()])
        self.substitutions = kinds["replace"]
        self.deletions = kinds["delete"]
        self.insertions = kinds["insert"]
        self.errors, self.length = int(self._errors.sum()), int(self._lengths.sum())
        self.rate = self.errors / self.length if self.length else math.inf if self.errors else 0.0

    def __repr__(self) -> str:
        return f"<ErrorRate {self.rate:.2%}: {self.errors} of {self.length}>"

    def interval(self, *, seed: int = 0) -> tuple[float, float]:
        """A 95% interval for the rate, from resampling the utterances."""
        return _middle(_bootstrap(self._errors, self._lengths, seed))

    def compare(self, baseline: "ErrorRate", *, seed: int = 0) -> Comparison:
        """This rate minus the baseline's, resampling the same utterances for both."""
        if self._pairs.keys() != baseline._pairs.keys():
            raise InputError("the two systems must be scored on the same utterances")
        theirs = dict(zip(baseline._pairs, baseline._errors.tolist(), strict=True))
        extra = self._errors - np.array([theirs[utterance] for utterance in self._pairs])
        samples = _bootstrap(extra, self._lengths, seed)
        difference = float(extra.sum() / max(self.length, 1))
        return Comparison(difference, _middle(samples), float(np.mean(samples < 0)))

    def alignments(self) -> Iterator[tuple[str, list[Pair]]]:
        """Each utterance's pairs of reference and hypothesis, with None across from a gap."""
        return ((utterance, align(*pair)) for utterance, pair in self._pairs.items())

    def confusions(self, count: int = 10) -> list[tuple[str | None, str | None, int]]:
        """The commonest errors: what was said, what was written instead, and how often."""
        errors = Counter(
            pair for _, pairs in self.alignments() for pair in pairs if pair[0] != pair[1]
        )
        return [(*pair, n) for pair, n in errors.most_common(_checks.integer("count", count))]


def oracle(
    lists: NBestLists, references: Mapping[str, str], *, unit: str = "word", fold_case: bool = False
) -> dict[str, str]:
    """Each list's hypothesis with the fewest errors: the best that rescoring could do."""
    errors = hypothesis_errors(lists, references, unit, fold_case)
    return lists._transcripts(best_rows(-errors, lists.offsets))


def hypothesis_errors(
    lists: NBestLists, references: Mapping[str, str], unit: str, fold_case: bool
) -> np.ndarray:
    """The edit distance of every hypothesis from its reference."""
    _checks.choice("unit", unit, UNITS)
    check_references(references, lists.utterances)
    errors = []
    for utterance, rows in lists._rows():
        reference, right = references[utterance], None
        for text in lists.texts[rows]:
            if right is None or isinstance(reference, Alternatives):
                right = reference_units(utterance, reference, text, unit, fold_case)
            errors.append(Levenshtein.distance(right, _units(utterance, text, unit, fold_case)))
    return np.array(errors, np.float64)


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Pair]:
    pairs: list[Pair] = []
    for run in Levenshtein.opcodes(reference, hypothesis):
        said = reference[run.src_start : run.src_end]
        pairs += zip_longest(said, hypothesis[run.dest_start : run.dest_end])
    return pairs


def reference_units(
    utterance: str, reference: str, hypothesis: str, unit: str, fold_case: bool
) -> Sequence[str]:
    if isinstance(reference, Alternatives):
        reference = " ".join(reference.closest(words_of(hypothesis), fold_case))
    return _units(utterance, tidy(reference), unit, fold_case)


def check_transcripts(name: str, transcripts: object) -> None:
    if not isinstance(transcripts, Mapping) or not transcripts:
        raise InputError(f"there are no {name}; give each utterance's id and its text")
    for utterance, text in transcripts.items():
        if not isinstance(text, str):
            raise InputError(f"the {name} must be strings, and that of {utterance} is not")


def check_references(references: Mapping[str, str], utterances: Collection[str]) -> None:
    """Refuse to score a part: leaving out hard utterances would flatter the result."""
    check_transcripts("references", references)
    for some, others, lacking in (
        (utterances, references, "references"),
        (references, set(utterances), "hypotheses"),
    ):
        if missing := [utterance for utterance in some if utterance not in others]:
            more = f" (and {len(missing) - 1:,} more)" if len(missing) > 1 else ""
            raise InputError(
                f"utterance {missing[0]}{more} is missing from the {lacking}; "
                "references and hypotheses must have the same ids"
            )


def warn_of_case(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> None:
    if " ".join(references.values()).isupper() != " ".join(hypotheses.values()).isupper():
        logger.warning(
            "only one of the references and the hypotheses is in upper case, so their words "
            "differ; give --fold-case (fold_case=True in Python)"
        )


def _units(utterance: str, text: str, unit: str, fold_case: bool) -> Sequence[str]:
    text = text.casefold() if fold_case else text
    units = words_of(text) if unit == "word" else text if unit == "char" else text.replace(" ", "")
    if len(units) > MAX_UNITS:
        raise InputError(f"{utterance} has over {MAX_UNITS:,} words or characters; split it")
    return units


def _bootstrap(errors: np.ndarray, lengths: np.ndarray, seed: int) -> np.ndarray:
    """Pooled rates of resampled corpora.

    Utterances with the same errors and length are interchangeable, so one multinomial draw over
    those kinds is a resample, whatever the size of the corpus.
    """
    rng = np.random.default_rng(_checks.seed(seed))
    kinds, counts = np.unique(np.column_stack([errors, lengths]), axis=0, return_counts=True)
    totals = rng.multinomial(len(errors), counts / len(errors), _RESAMPLES) @ kinds
    return totals[:, 0] / np.maximum(totals[:, 1], 1)


def _middle(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(samples, _TAILS).tolist()
    return low, high
